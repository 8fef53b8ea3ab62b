"""The status and the mask for synthetic gains, which can darken whatever the bundled model does."""

import numpy as np
import pytest

from tf_faces.geometry.crop import Crop
from tf_faces.inference.compositing import Correction
from tf_faces.web.measurement import MEASUREMENT_SIZE, measure_level_change
from tf_faces.web.previews import Region, render_layer
from tf_faces.web.status import describe_level_change

SHAPE = (MEASUREMENT_SIZE, MEASUREMENT_SIZE, 3)
GREY_LEVEL = 95  # With LOG_EPSILON, a gain of 1.01 adds one level.


def create_correction(top_levels, bottom_levels):
    gain_minus_one = np.full(SHAPE, top_levels / 100, np.float32)
    gain_minus_one[MEASUREMENT_SIZE // 2 :] = bottom_levels / 100
    return Correction(Crop(0, 0, MEASUREMENT_SIZE), gain_minus_one, delta_e=1)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ((3, -3), ("No visible change", "The face changes by less than 4 levels of 255.")),
        ((30, 0), ("Made lighter", "Up to 30 levels lighter, of 255.")),
        ((2, -30), ("Made darker", "Up to 30 levels darker, of 255.")),
        ((30, -5), ("Made lighter", "Up to 30 levels lighter and 5 levels darker, of 255.")),
        ((30, -20), ("Made lighter and darker", "Up to 30 levels lighter and 20 levels darker, of 255.")),
    ],
)
def test_status_states_direction_and_size_of_change(levels, expected):
    before = np.full(SHAPE, GREY_LEVEL / 255, np.float32)
    assert describe_level_change(measure_level_change(before, create_correction(*levels))) == expected


def test_mask_is_orange_where_lighter_and_blue_where_darker():
    region = Region((0, 0, MEASUREMENT_SIZE, MEASUREMENT_SIZE), zoom=1)
    mask = render_layer(np.full(SHAPE, GREY_LEVEL, np.uint8), region, [create_correction(40, -40)], "mask")
    assert mask[10, 10].tolist() == [223, 131, 19]
    assert mask[-10, 10].tolist() == [19, 115, 223]
