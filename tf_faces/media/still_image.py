"""A photo in memory: its pixels as the file stores them, with its metadata and encoding parameters."""

import copy
import dataclasses
from typing import Any, Self

import numpy as np
from PIL import ExifTags, Image

from tf_faces.errors import InputError
from tf_faces.media.attachments import Attachments
from tf_faces.media.colour import (
    SRGB,
    ColourSpace,
    are_tags_supported,
    convert_dtype,
    get_full_scale,
    get_tagged_colour_space,
)
from tf_faces.media.icc import get_profile_colour_space
from tf_faces.media.image_buffer import Box, ImageBuffer, PixelTransform, Size, resize_pixels
from tf_faces.media.metadata import Metadata
from tf_faces.media.orientation import Orientation

_PILLOW_STRIP_ROWS = 64  # Rows copied from a Pillow image at a time.


@dataclasses.dataclass(frozen=True)
class SourceEncoding:
    """How the source file was encoded, so that a result can be encoded with the same parameters."""

    format: str = ""
    """A key of `photo_encoders.FORMATS`, or "" if the photo did not come from a file."""
    suffix: str = ""
    """The file's extension in lower case, which need not match `format`."""
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Parameters for the encoder of `format`."""
    is_profile_implied: bool = False
    """Whether the profile was derived from EXIF tags, and was not embedded in the file."""


@dataclasses.dataclass(eq=False, repr=False)
class Photo(ImageBuffer):
    """A still image.

    Attributes:
        pixels: The native values in their stored orientation, (H, W, C): grey, RGB or CMYK, then optionally alpha.
            They are uint8, uint16, or float with white at 1.
        metadata: The colour profile, EXIF, XMP and other metadata.
        origin: The encoding of the source file.
        dropped_features: The names of the source's features that no rewritten file preserves, such as "layers".
        is_cmyk: Whether the first four channels are CMYK.
        attachments: Gain maps, depth maps and motion clips.
        downscale_factor: The source's width divided by that of `pixels`. Above 1, the photo must not be written.
        colour_model: "L", "RGB" or "CMYK". Its length is the number of colour channels.
    """

    pixels: np.ndarray
    metadata: Metadata = dataclasses.field(default_factory=Metadata)
    origin: SourceEncoding = dataclasses.field(default_factory=SourceEncoding)
    dropped_features: list[str] = dataclasses.field(default_factory=list)
    is_cmyk: bool = False
    attachments: Attachments = dataclasses.field(default_factory=Attachments)
    downscale_factor: int = 1

    def __post_init__(self) -> None:
        self._has_channel_axis = self.pixels.ndim == 3
        self.pixels = np.atleast_3d(self.pixels)
        self.colour_model = "CMYK" if self.is_cmyk else "L" if self.pixels.shape[2] < 3 else "RGB"
        self.orientation = Orientation.from_exif(self.metadata.get_orientation())
        self.width, self.height = self.orientation.transform_size((self.pixels.shape[1], self.pixels.shape[0]))

    @classmethod
    def from_array(cls, array: np.ndarray) -> Self:
        """Create a photo from a copy of an sRGB array.

        Args:
            array: (H, W), or (H, W, C) with 1 to 4 channels; uint8, uint16, or float in [0, 1].

        Raises:
            InputError: If `array` has another shape, dtype or range.
        """
        if array.ndim not in (2, 3) or array.size == 0 or np.atleast_3d(array).shape[2] > 4:
            raise InputError(f"an image has the shape HxW or HxWxC with 1 to 4 channels; received shape={array.shape}")
        if array.dtype not in (np.uint8, np.uint16, np.float16, np.float32, np.float64):
            raise InputError(f"an image has the dtype uint8, uint16 or float; received dtype={array.dtype}")
        if array.dtype.kind == "f" and not (array.min() >= 0 and array.max() <= 1):
            raise InputError(f"a float image has values from 0 to 1; received min={array.min():g}, max={array.max():g}")
        return cls(np.array(array, order="C"))

    @classmethod
    def from_pil(cls, image: Image.Image) -> Self:
        """Create a photo from a copy of a Pillow image, with its EXIF orientation and its ICC profile."""
        pixels = read_pillow_pixels(image)  # Before reading EXIF: loading a TIFF applies its orientation tag.
        tags = Image.Exif()
        tags[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
        metadata = Metadata(profile=image.info.get("icc_profile") or b"", exif=tags.tobytes())
        return cls(pixels, metadata, is_cmyk=image.mode == "CMYK")

    @property
    def has_alpha(self) -> bool:
        return int(self.pixels.shape[2]) > len(self.colour_model)

    @property
    def colour_space(self) -> ColourSpace:
        tags = self.metadata.colour_tags
        if tags and (not self.metadata.profile or are_tags_supported(*tags)):
            return get_tagged_colour_space(*tags)
        return get_profile_colour_space(self.metadata.profile, self.colour_model)

    def read_region(self, box: Box, size: Size | None = None) -> np.ndarray:
        native = self._get_stored_region(box)
        if native.dtype.kind == "f":
            native = clip_to_unit_range(native)
        native = np.atleast_3d(resize_pixels(native, self.orientation.transform_size(size))) if size else native.copy()
        if self.colour_space is not SRGB:
            native = self.colour_space.to_srgb(convert_dtype(native, np.float32))
        return self.orientation.to_upright(SRGB.to_srgb(convert_dtype(native, np.uint8)))

    def edit_region(self, box: Box, transform: PixelTransform) -> None:
        region = self._get_stored_region(box)
        is_float = region.dtype.kind == "f"
        native = clip_to_unit_range(region) if is_float else convert_dtype(region, np.float32)
        source_srgb = self.colour_space.to_srgb(native)
        transformed = transform(self.orientation.to_upright(source_srgb)).astype(np.float32, copy=False)
        delta = self.colour_space.compute_native_delta(native, source_srgb, self.orientation.to_stored(transformed))
        if is_float:  # A float TIFF may have values outside [0, 1], which must not be clipped.
            region[...] = (region + delta).clip(np.minimum(region, 0), np.maximum(region, 1))
        else:
            region[...] = convert_dtype(np.add(delta, native, out=delta), region.dtype)

    def to_array(self) -> np.ndarray:
        """Return an upright copy of the native values. It is (H, W) if the photo was created from such an array."""
        upright = self.orientation.to_upright(self.pixels).copy()
        return upright if self._has_channel_axis else upright[..., 0]

    def to_pil(self) -> Image.Image:
        """Return an upright copy with the ICC profile. Pillow supports more than 8 bits for a single channel only."""
        pixels = np.atleast_3d(self.to_array())
        if pixels.shape[2] > 1 and pixels.dtype != np.uint8:
            pixels = convert_dtype(pixels.astype(np.float32), np.uint8, 255 / get_full_scale(pixels.dtype))
        if pixels.dtype.kind == "f":
            pixels = pixels.astype(np.float32)
        image = create_pillow_image(pixels, self.colour_model)
        if self.metadata.profile:
            image.info["icc_profile"] = self.metadata.profile
        return image

    def flatten_alpha(self) -> "Photo":
        """Return an 8-bit sRGB copy that is composited over white, or this photo itself if it has no alpha channel."""
        if not self.has_alpha:
            return self
        opacity = convert_dtype(self.orientation.to_upright(self.pixels[..., -1:]), np.float32)
        opacity = clip_to_unit_range(np.atleast_3d(opacity))
        return Photo(np.rint(255 + (self.read_full_image() - np.float32(255)) * opacity).astype(np.uint8))

    def copy(self) -> Self:
        """Return a copy that can be edited independently."""
        duplicate = copy.copy(self)
        duplicate.pixels = self.pixels.copy()
        duplicate.dropped_features = list(self.dropped_features)
        return duplicate

    def _get_stored_region(self, box: Box) -> np.ndarray:
        """Return a writable view of the colour channels within the upright `box`, in the stored orientation."""
        left, top, right, bottom = self.orientation.to_stored_box(box, (self.width, self.height))
        return self.pixels[top:bottom, left:right, : len(self.colour_model)]


def clip_to_unit_range(values: np.ndarray) -> np.ndarray:
    """Return a float32 copy of `values` in [0, 1], with NaN replaced by 0."""
    return np.asarray(np.fmin(np.fmax(values, 0), 1), np.float32)


def read_pillow_pixels(image: Image.Image) -> np.ndarray:
    """Decode `image` to a writable array for `Photo.pixels`, with palettes and colour keys expanded."""
    image.load()
    if image.mode == "F":
        return Photo.from_array(np.asarray(image)).pixels
    if image.mode.startswith("I"):
        return np.asarray(image).clip(0, 65535).astype(np.uint16)
    target_mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        target_mode += "A"
    if image.mode not in ("CMYK", target_mode):
        image = image.convert(target_mode)
    # Converting the full image at once makes two more copies, and takes twice as long.
    pixels = np.empty((image.height, image.width, len(image.mode)), np.uint8)
    for top in range(0, image.height, _PILLOW_STRIP_ROWS):
        bottom = min(top + _PILLOW_STRIP_ROWS, image.height)
        pixels[top:bottom] = np.atleast_3d(np.asarray(image.crop((0, top, image.width, bottom))))
    return pixels


def create_pillow_image(pixels: np.ndarray, colour_model: str) -> Image.Image:
    """Convert `pixels`, (H, W, C), whose `colour_model` is "L", "RGB" or "CMYK". CMYK loses its alpha channel."""
    if colour_model == "CMYK":
        return Image.frombytes("CMYK", (pixels.shape[1], pixels.shape[0]), pixels[..., :4].tobytes())
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
