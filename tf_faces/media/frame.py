"""A decoded video frame. Edits are added to its planes, because a round trip through RGB would alter every pixel."""

import functools
import re
from typing import Self

import av
import av.filter
import cv2
import numpy as np

from tf_faces.errors import InputError
from tf_faces.media.colour import SRGB, convert_dtype, get_tagged_colour_space
from tf_faces.media.image_buffer import Box, ImageBuffer, PixelTransform, Size, resize_pixels
from tf_faces.media.orientation import Orientation

# The attributes of a PyAV frame or codec context that describe its colours.
COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
# Values of AVColorRange.
LIMITED_RANGE = 1
FULL_RANGE = 2
# Codes of ITU-T H.273.
BT709 = 1
UNSPECIFIED = 2
BT601 = 6

# The luma coefficients of red and blue, keyed by H.273 matrix code.
_LUMA_COEFFICIENTS = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),  # FCC.
    5: (0.299, 0.114),  # BT.470 B/G.
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),  # SMPTE 240M.
    9: (0.2627, 0.0593),  # BT.2020.
}


def get_bit_depth(pixel_format: av.VideoFormat) -> int:
    return max(component.bits for component in pixel_format.components)


def has_alpha(pixel_format: av.VideoFormat) -> bool:
    return pixel_format.has_palette or any(component.is_alpha for component in pixel_format.components)


def get_planar_format(pixel_format: av.VideoFormat) -> str:
    """Return the name of the nearest format that `Frame` supports. For most video it is `pixel_format` itself."""
    if re.fullmatch(r"(yuv[ja]?4\d\dp|gbra?p|gray)(\d+le)?", pixel_format.name):
        return pixel_format.name
    alpha = "a" if has_alpha(pixel_format) else ""
    bit_depth = next((depth for depth in (8, 10, 12) if get_bit_depth(pixel_format) <= depth), 16)
    suffix = f"{bit_depth}le" if bit_depth > 8 else ""
    if pixel_format.is_rgb or pixel_format.has_palette:
        return f"gbr{alpha}p{suffix}"
    if len(pixel_format.components) == 1:
        return f"gray{suffix}"
    chroma_size = (pixel_format.chroma_width(4), pixel_format.chroma_height(4))
    subsampling = {(2, 4): "422", (2, 2): "420"}.get(chroma_size, "444")
    return f"yuv{alpha}{subsampling}p{suffix}"


def get_default_matrix(width: int, height: int) -> int:
    """Return the colour matrix that players assume for untagged video: BT.709 for HD, and BT.601 below."""
    return BT709 if width >= 1280 or height > 576 else BT601


def has_transparency(image: av.VideoFrame) -> bool:
    """Return whether any pixel of `image`, which is in a format from `get_planar_format`, is not opaque."""
    if not has_alpha(image.format):
        return False
    return bool(_get_planes(image)[-1].min() >> (get_bit_depth(image.format) - 8) < 255)


def create_filter_graph(image: av.VideoFrame, filter_name: str, arguments: str) -> av.filter.Graph:
    """Return a graph of one FFmpeg filter, for frames of the size and format of `image`."""
    graph = av.filter.Graph()
    graph.threads = 1
    format_options = f"pix_fmt={image.format.name}:colorspace={image.colorspace}:range={image.color_range}"
    source = graph.add("buffer", f"video_size={image.width}x{image.height}:time_base=1:{format_options}")
    return graph.link_nodes(source, graph.add(filter_name, arguments), graph.add("buffersink"))


class Frame(ImageBuffer):
    """A video frame with its timestamp. `width`, `height` and all boxes refer to the frame as it is displayed.

    Args:
        image: The stored pixels, in a format from `get_planar_format`.
        orientation: The transform from the stored to the upright frame.
        pts: The presentation timestamp, in the stream's time base.
        duration: The duration, in the stream's time base.
        time: The presentation timestamp, in seconds.
        pixel_aspect_ratio: A pixel's width over its height. One axis is stretched until the pixels are square.
    """

    def __init__(
        self,
        image: av.VideoFrame,
        orientation: Orientation,
        pts: int,
        duration: int,
        time: float,
        pixel_aspect_ratio: float = 1,
    ) -> None:
        self.image = image
        self.orientation = orientation
        self.pts = pts
        self.duration = duration
        self.time = time
        self._pixel_aspect_ratio = pixel_aspect_ratio
        width = 2 * round(image.width * pixel_aspect_ratio / 2) if pixel_aspect_ratio > 1 else image.width
        height = 2 * round(image.height / pixel_aspect_ratio / 2) if pixel_aspect_ratio < 1 else image.height
        self.width, self.height = orientation.transform_size((width, height))
        self._display_scale = (width / image.width, height / image.height)

        pixel_format = image.format
        self._bit_depth = get_bit_depth(pixel_format)
        self._colour_space = get_tagged_colour_space(image.color_primaries, image.color_trc)
        is_untagged = image.colorspace in (0, UNSPECIFIED)
        matrix_code = get_default_matrix(image.width, image.height) if is_untagged else image.colorspace
        self._to_rgb_matrix, self._from_rgb_matrix = _compute_colour_matrices(
            pixel_format.name, matrix_code, image.color_range == FULL_RANGE
        )
        chroma_subsampling = (4 // pixel_format.chroma_width(4), 4 // pixel_format.chroma_height(4))
        # The horizontal and vertical subsampling factor of each colour plane.
        self._subsampling = [(1, 1), chroma_subsampling, chroma_subsampling][: len(self._from_rgb_matrix)]

    def read_region(self, box: Box, size: Size | None = None) -> np.ndarray:
        stored_box = self._to_stored_box(box)
        if size is None and self._display_scale == (1, 1):
            samples = self._read_samples(stored_box)
        else:
            stored_size = self.orientation.transform_size(size or (box[2] - box[0], box[3] - box[1]))
            samples = cv2.merge([resize_pixels(region, stored_size) for region in self._get_plane_regions(stored_box)])
        if self._colour_space is SRGB and self._bit_depth == 8:
            srgb = cv2.transform(samples, self._to_rgb_matrix * 255)
        else:
            srgb = convert_dtype(self._colour_space.to_srgb(self._convert_to_rgb(samples)), np.uint8)
        return self.orientation.to_upright(srgb)

    def edit_region(self, box: Box, transform: PixelTransform) -> None:
        stored_box = self._to_stored_box(box)
        left, top, right, bottom = stored_box
        native_rgb = self._convert_to_rgb(self._read_samples(stored_box))
        original = self._colour_space.to_srgb(native_rgb)
        displayed = _resize_nearest(self.orientation.to_upright(original), (box[2] - box[0], box[3] - box[1]))
        edited = self.orientation.to_stored(transform(displayed).astype(np.float32, copy=False))
        edited = _resize_nearest(edited, (right - left, bottom - top))
        rgb_delta = self._colour_space.compute_native_delta(native_rgb, original, edited)
        plane_deltas = cv2.split(cv2.transform(rgb_delta, self._from_rgb_matrix))

        self.image.make_writable()  # The decoder predicts later frames from the original buffer.
        regions = self._get_plane_regions(stored_box)
        for region, delta, (x_step, y_step) in zip(regions, plane_deltas, self._subsampling, strict=True):
            if (x_step, y_step) != (1, 1):
                padding = (top % y_step, -bottom % y_step, left % x_step, -right % x_step)
                delta = cv2.copyMakeBorder(delta, *padding, cv2.BORDER_CONSTANT)
                delta = resize_pixels(delta, (region.shape[1], region.shape[0]))
            samples = cv2.add(region, delta, dtype=cv2.CV_8U if self._bit_depth == 8 else cv2.CV_16U)
            np.minimum(samples, 2**self._bit_depth - 1, out=region)

    def to_rgba(self) -> np.ndarray:
        """Return the frame as upright uint8 sRGB with alpha, H × W × 4."""
        rgba = cv2.cvtColor(self.read_full_image(), cv2.COLOR_RGB2RGBA)
        if has_alpha(self.image.format):
            alpha = _get_planes(self.image)[-1] >> (self._bit_depth - 8)
            rgba[..., 3] = _resize_nearest(self.orientation.to_upright(alpha), (self.width, self.height))
        return rgba

    def flatten_alpha(self) -> Self:
        """Return a copy that is composited over white, or this frame itself if it is opaque."""
        if not has_transparency(self.image):
            return self
        flattened = self.copy()
        *colour_planes, alpha_plane = _get_planes(flattened.image)
        max_value = 2**self._bit_depth - 1
        opacity = alpha_plane.astype(np.float32) / max_value
        white_samples = self._from_rgb_matrix @ (1 - self._to_rgb_matrix[:, -1])
        for plane, white in zip(colour_planes, white_samples, strict=True):
            plane[...] = np.rint(white + (plane - white) * resize_pixels(opacity, plane.shape[::-1]))
        alpha_plane[...] = max_value
        return flattened

    def copy(self) -> Self:
        """Return a frame that shares no pixels with this one."""
        image = av.VideoFrame(self.image.width, self.image.height, self.image.format.name)
        for target, source in zip(_get_planes(image), _get_planes(self.image), strict=True):
            target[...] = source
        for tag in COLOUR_TAGS:
            setattr(image, tag, getattr(self.image, tag))
        return type(self)(image, self.orientation, self.pts, self.duration, self.time, self._pixel_aspect_ratio)

    def _to_stored_box(self, box: Box) -> Box:
        """Map a box from displayed to stored coordinates. The result contains at least one pixel."""
        stretched_box = self.orientation.to_stored_box(box, (self.width, self.height))
        scales = self._display_scale * 2
        left, top, right, bottom = (round(edge / scale) for edge, scale in zip(stretched_box, scales, strict=True))
        left = min(left, self.image.width - 1)
        top = min(top, self.image.height - 1)
        return left, top, max(right, left + 1), max(bottom, top + 1)

    def _get_plane_regions(self, stored_box: Box) -> list[np.ndarray]:
        """Return a view of each colour plane, of the samples that overlap `stored_box`."""
        left, top, right, bottom = stored_box
        return [
            plane[top // y_step : -(-bottom // y_step), left // x_step : -(-right // x_step)]
            for plane, (x_step, y_step) in zip(_get_planes(self.image), self._subsampling, strict=False)
        ]

    def _read_samples(self, stored_box: Box) -> np.ndarray:
        """Return the samples of `stored_box` with upsampled chroma: H × W × 3, or H × W for grey."""
        left, top, right, bottom = stored_box
        channels = []
        for region, (x_step, y_step) in zip(self._get_plane_regions(stored_box), self._subsampling, strict=True):
            upsampled = cv2.resize(region, None, fx=x_step, fy=y_step, interpolation=cv2.INTER_NEAREST)
            channels.append(upsampled[top % y_step :, left % x_step :][: bottom - top, : right - left])
        return cv2.merge(channels)

    def _convert_to_rgb(self, samples: np.ndarray) -> np.ndarray:
        """Return float32 RGB in [0, 1], in the frame's own colour space."""
        rgb = cv2.transform(samples.astype(np.float32), self._to_rgb_matrix)
        return rgb.clip(0, 1, out=rgb)


def _resize_nearest(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize by nearest neighbour, so that enlarging and shrinking back is lossless."""
    return pixels if pixels.shape[1::-1] == size else cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _get_planes(image: av.VideoFrame) -> list[np.ndarray]:
    """Return a uint8 or uint16 view of each plane."""
    dtype = np.dtype(np.uint8 if get_bit_depth(image.format) == 8 else np.uint16)
    return [
        np.ndarray((plane.height, plane.width), dtype, memoryview(plane), strides=(plane.line_size, dtype.itemsize))
        for plane in image.planes
    ]


@functools.cache
def _compute_colour_matrices(format_name: str, matrix_code: int, is_full_range: bool) -> tuple[np.ndarray, np.ndarray]:
    """Compute the conversions between the samples of C colour planes and RGB in [0, 1].

    Returns:
        The affine map from samples to RGB, 3 × (C + 1), and the linear map from a difference in RGB to a difference
        in samples, C × 3.
    """
    bit_depth = get_bit_depth(av.VideoFormat(format_name))
    max_value = 2**bit_depth - 1
    depth_scale = 2 ** (bit_depth - 8)
    if format_name.startswith("gbr"):
        from_rgb = max_value * np.eye(3)[[1, 2, 0]]
        black_samples = np.zeros(3)
    else:
        if matrix_code not in _LUMA_COEFFICIENTS:
            raise InputError(f"its colour matrix (H.273 code {matrix_code}) is not supported")
        red, blue = _LUMA_COEFFICIENTS[matrix_code]
        luma = np.array([red, 1 - red - blue, blue])
        rgb_to_ycbcr = np.array([luma, ((0, 0, 1) - luma) / (2 - 2 * blue), ((1, 0, 0) - luma) / (2 - 2 * red)])
        is_full_range = is_full_range or format_name.startswith("yuvj")
        from_rgb = rgb_to_ycbcr * (max_value if is_full_range else depth_scale * np.array([[219], [224], [224]]))
        black_samples = depth_scale * np.array([0 if is_full_range else 16, 128, 128])
    plane_count = 1 if format_name.startswith("gray") else 3
    to_rgb = np.linalg.inv(from_rgb)[:, :plane_count]
    return np.column_stack([to_rgb, -to_rgb @ black_samples[:plane_count]]), from_rgb[:plane_count]
