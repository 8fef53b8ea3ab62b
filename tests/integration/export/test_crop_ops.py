"""The graph's crop resampling, compared with the library's."""

import keras
import numpy as np
import pytest

from tf_faces.export.crop_ops import CropTransform
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.media.still_image import Photo


def compute_crop_difference(pixels, crop, size):
    """Return the absolute difference between the graph's crop and the library's, in 8-bit levels."""
    values = ([crop.left, crop.top], crop.side_length, np.radians(crop.angle))
    transform = CropTransform(*(keras.ops.convert_to_tensor(value, "float32") for value in values))
    actual = np.array(transform.extract_crop(keras.ops.convert_to_tensor(pixels), size))[0]
    return 255 * np.abs(actual - read_crop(Photo.from_array(pixels), crop, size))


@pytest.mark.parametrize(
    ("crop", "size"),
    [
        pytest.param(Crop(51, 40, 100), 128, id="enlarged"),
        pytest.param(Crop(31, 20, 230), 128, id="blurred"),
        pytest.param(Crop(11, 7, 280), 128, id="halved"),
        pytest.param(Crop(-31, -20, 356), 128, id="halved_and_blurred_across_the_border"),
        pytest.param(Crop(-31, -20, 356), 256, id="merged_taps_across_the_border"),
        pytest.param(Crop(90, -70, 270, 25), 128, id="rotated"),
        pytest.param(Crop(900, 900, 200), 128, id="outside"),
    ],
)
def test_extract_crop_matches_read_crop(clean, crop, size):
    assert compute_crop_difference(clean, crop, size).max() < 1


def test_extract_crop_approximates_read_crop_for_a_large_reduction(clean):
    assert compute_crop_difference(clean, Crop(5, 5, 290), 64).mean() < 2
