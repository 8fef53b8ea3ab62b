"""Reading a crop from an image of any size."""

import math

import cv2
import numpy as np

from tf_faces.geometry.crop import Crop, warp_image
from tf_faces.media.colour import convert_dtype
from tf_faces.media.image_buffer import ImageBuffer, compute_halving_scale

_MAXIMUM_UNFILTERED_REDUCTION = 1.25  # Bilinear sampling aliases if it reduces the size by a larger factor.


def read_crop(image: ImageBuffer, crop: Crop, size: int) -> np.ndarray:
    """Read a crop. A large face is first downscaled by averaging, to prevent aliasing.

    Returns:
        size × size × 3, float32 sRGB. Pixels outside the image are 0.
    """
    box = crop.get_bounds(image.width, image.height)
    left, top, right, bottom = box
    if right <= left or bottom <= top:
        return np.zeros((size, size, 3), np.float32)
    zoom = compute_halving_scale(crop.side_length / size)
    width = math.ceil((right - left) * zoom)
    height = math.ceil((bottom - top) * zoom)
    region = convert_dtype(image.read_region(box, (width, height)), np.float32)
    remaining_reduction = crop.side_length * zoom / size
    if remaining_reduction > _MAXIMUM_UNFILTERED_REDUCTION:
        region = cv2.GaussianBlur(region, (3, 3), 0.25 + 0.2 * remaining_reduction)
    matrix = crop.get_matrix(size, (left, top), (width / (right - left), height / (bottom - top)))
    return warp_image(region, matrix, (size, size))
