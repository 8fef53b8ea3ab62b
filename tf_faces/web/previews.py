"""Preview images. Only the visible region is rendered, so latency hardly depends on the size of the photo."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np

from tf_faces.errors import UsageError
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.images import to_rgb
from tf_faces.geometry.landmarks import rotate_points
from tf_faces.inference.compositing import Correction, apply_corrections
from tf_faces.inference.lighting_preview import draw_light
from tf_faces.inference.lighting_result import Lighting
from tf_faces.media.image_buffer import Box, Size
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.still_image import Photo
from tf_faces.web.measurement import compute_signed_difference

Layer = Literal["before", "after", "mask"]

_THUMBNAIL_SIZE = 320  # Pixels, on the longer side.
_SPHERE_SIZE = 128  # The side length of the lighting sphere's image, in pixels.
_LIGHTER_COLOUR = (255, 140, 0)  # RGB. Orange and blue stay distinct under the common colour vision deficiencies.
_DARKER_COLOUR = (0, 120, 255)
_MASK_OPACITY = 0.8  # For a change of _MASK_SATURATION or more.
_MASK_SATURATION = 32  # In 8-bit levels.
_JPEG_OPTIONS = (cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)


@dataclasses.dataclass(frozen=True)
class Region:
    box: Box  # In photo pixels.
    zoom: float  # Preview pixels per photo pixel, in (0, 1].

    @classmethod
    def from_request(cls, box: Sequence[int], zoom: float, photo_size: Size) -> Self:
        """Create a region from untrusted values. Raises `UsageError` if `box` or `zoom` is out of range."""
        left, top, right, bottom = box
        width, height = photo_size
        if not (0 <= left < right <= width and 0 <= top < bottom <= height and 0 < zoom <= 1):
            raise UsageError(
                f"box must lie within the {width}x{height} image and zoom must be in (0, 1]; "
                f"received box={box}, zoom={zoom}"
            )
        return cls((left, top, right, bottom), zoom)

    @property
    def size(self) -> Size:
        """The width and height of the preview, in pixels."""
        left, top, right, bottom = self.box
        return max(1, round((right - left) * self.zoom)), max(1, round((bottom - top) * self.zoom))

    def transform_correction(self, correction: Correction) -> Correction:
        """Convert `correction` from photo coordinates to preview coordinates."""
        crop = correction.crop
        region_origin = rotate_points(np.array(self.box[:2]), -crop.angle)
        left, top = (np.array([crop.left, crop.top]) - region_origin) * self.zoom
        return dataclasses.replace(correction, crop=Crop(left, top, crop.side_length * self.zoom, crop.angle))


def render_layer(pixels: np.ndarray, region: Region, corrections: Sequence[Correction], layer: Layer) -> np.ndarray:
    """Render one layer of a preview.

    Args:
        pixels: the uncorrected pixels of `region`, height × width × 3, uint8 RGB. They are not modified.
        region: the part of the photo that `pixels` shows.
        corrections: in photo coordinates.
        layer: `mask` colours a grey copy by the sign and size of the change; the other layers apply `corrections`.

    Returns:
        An array with the shape and dtype of `pixels`.
    """
    preview = Photo.from_array(pixels)
    apply_corrections(preview, [region.transform_correction(correction) for correction in corrections])
    return _render_mask(pixels, preview.pixels) if layer == "mask" else preview.pixels


def render_thumbnail(path: Path) -> bytes:
    """Return a small JPEG file of the photo at `path`."""
    photo = read_photo(path, _THUMBNAIL_SIZE)
    zoom = min(1, _THUMBNAIL_SIZE / max(photo.width, photo.height))
    return encode_jpeg(photo.read_full_image(Region((0, 0, photo.width, photo.height), zoom).size))


def render_lighting_sphere(lighting: Lighting) -> np.ndarray:
    image = np.zeros((_SPHERE_SIZE, _SPHERE_SIZE, 3), np.uint8)
    draw_light(image, lighting)
    return image


def encode_jpeg(pixels: np.ndarray) -> bytes:
    """Encode height × width × 3 uint8 RGB `pixels`."""
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), _JPEG_OPTIONS)[1].tobytes()


def _render_mask(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    difference = compute_signed_difference(before, after)
    image = to_rgb(cv2.cvtColor(before, cv2.COLOR_RGB2GRAY))
    is_changed = difference != 0
    levels = difference[is_changed][:, None]
    opacity = _MASK_OPACITY * np.minimum(np.abs(levels) / _MASK_SATURATION, 1)
    colours = np.where(levels > 0, *np.array([_LIGHTER_COLOUR, _DARKER_COLOUR], np.float32))
    image[is_changed] = np.rint(opacity * colours + (1 - opacity) * image[is_changed])
    return image
