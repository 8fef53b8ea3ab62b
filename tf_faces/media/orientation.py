"""The eight EXIF orientations: rotations and reflections between stored and displayed (upright) pixels."""

from typing import NamedTuple

import cv2
import numpy as np

from tf_faces.media.image_buffer import Box, Size


class Orientation(NamedTuple):
    """The transform from stored to upright pixels: first transpose, then mirror."""

    transposed: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @staticmethod
    def from_exif(value: object) -> "Orientation":
        """Convert an EXIF orientation from 1 to 8. Any other `value` gives the identity, as it does in viewers."""
        return Orientation(value in (5, 6, 7, 8), value in (2, 3, 6, 7), value in (3, 4, 7, 8))

    def transform_size(self, size: Size) -> Size:
        """Convert a stored size to an upright size, or the reverse."""
        return (size[1], size[0]) if self.transposed else size

    def to_stored_box(self, box: Box, upright_size: Size) -> Box:
        """Convert `box`, in an upright image of `upright_size`, to the coordinates of the stored pixels."""
        width, height = upright_size
        if self.mirror_x:
            box = (width - box[2], box[1], width - box[0], box[3])
        if self.mirror_y:
            box = (box[0], height - box[3], box[2], height - box[1])
        left, top, right, bottom = box
        return (top, left, bottom, right) if self.transposed else (left, top, right, bottom)

    def to_upright(self, pixels: np.ndarray) -> np.ndarray:
        return self._mirror_pixels(self._transpose_pixels(pixels))

    def to_stored(self, pixels: np.ndarray) -> np.ndarray:
        return self._transpose_pixels(self._mirror_pixels(pixels))

    def _transpose_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return cv2.transpose(pixels).reshape(pixels.swapaxes(0, 1).shape) if self.transposed else pixels

    def _mirror_pixels(self, pixels: np.ndarray) -> np.ndarray:
        flip_code = -1 if self.mirror_x and self.mirror_y else int(self.mirror_x)
        return cv2.flip(pixels, flip_code).reshape(pixels.shape) if self.mirror_x or self.mirror_y else pixels
