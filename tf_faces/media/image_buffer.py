"""The interface that photos and video frames share: reading and editing regions, in upright coordinates."""

import abc
from collections.abc import Callable, Sequence

import cv2
import numpy as np

Box = tuple[int, int, int, int]
"""(left, top, right, bottom), in pixels of the upright image. `right` and `bottom` are exclusive."""

Rectangle = Sequence[float]
"""(x, y, width, height), in pixels of the upright image: the form that the public API uses."""

Size = tuple[int, int]
"""(width, height), in pixels."""

PixelTransform = Callable[[np.ndarray], np.ndarray]
"""A function from float32 sRGB pixels, (H, W, 3), to a new array of the same shape."""


class ImageBuffer(abc.ABC):
    """An image that stores its native pixels, and is read and edited as upright sRGB."""

    width: int
    height: int

    @abc.abstractmethod
    def read_region(self, box: Box, size: Size | None = None) -> np.ndarray:
        """Read a region of the upright image.

        Args:
            box: The region, which must lie within the image.
            size: The (width, height) to resize the region to, or None to keep its size.

        Returns:
            uint8 sRGB pixels, (H, W, 3).
        """

    def read_full_image(self, size: Size | None = None) -> np.ndarray:
        """Return the upright image as uint8 sRGB, (H, W, 3), resized to `size` if given."""
        return self.read_region((0, 0, self.width, self.height), size)

    @abc.abstractmethod
    def edit_region(self, box: Box, transform: PixelTransform) -> None:
        """Replace a region by `transform(region)`, in place.

        Args:
            box: The region, which must lie within the image.
            transform: Maps upright float32 sRGB, (H, W, 3), to a new array of that shape. Values are in [0, 1],
                except for colours outside sRGB. Pixels that it returns unchanged stay bit-identical.
        """


def compute_halving_scale(max_reduction: float) -> float:
    """Return the smallest of 1, 1/2, 1/4, ... that downscales by a factor of at most `max_reduction`.

    `resize_pixels` is fastest at these scales. The result is 1 if `max_reduction` is below 2.
    """
    return 0.5 ** max(0, int(np.log2(max_reduction)))


def resize_pixels(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Downscale by area averaging, or upscale bilinearly.

    Args:
        pixels: An image, (H, W) or (H, W, C).
        size: The (width, height) of the result.

    Returns:
        An array of the same dtype: (height, width, C), or (height, width) if there is one channel.
    """
    height, width = pixels.shape[:2]
    # OpenCV downscales several times faster by a factor of 2 than by any other.
    while width >= 2 * size[0] and height >= 2 * size[1]:
        interpolation = cv2.INTER_AREA if width % 2 == height % 2 == 0 else cv2.INTER_LINEAR
        width = (width + 1) // 2
        height = (height + 1) // 2
        pixels = cv2.resize(pixels, (width, height), interpolation=interpolation)
    is_downscaling = size[0] < width or size[1] < height
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if is_downscaling else cv2.INTER_LINEAR)
