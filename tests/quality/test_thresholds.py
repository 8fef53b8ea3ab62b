"""The release thresholds of the bundled models. `make quality` runs them."""

import math
import runpy
from pathlib import Path

import pytest

MEASUREMENTS = runpy.run_path(str(Path(__file__).with_name("measurements.py")))


def require_at_least(value, tolerance=0):
    return value - tolerance, math.inf


def require_at_most(value, tolerance=0):
    return -math.inf, value + tolerance


# For each function `measure_NAME`, the range of each figure. A tolerance allows for another CPU's rounding, which can
# move a face across the gate's threshold.
THRESHOLDS = {
    "wild": {
        "cast_corrected": require_at_least(67, 2),
        "ordinary_harmed": require_at_most(1),
        "hard_harmed": require_at_most(7),
        "no_face": require_at_most(10, 3),
    },
    "ucb": {
        "psnr": require_at_least(22.94, 0.1),
        "ssim": require_at_least(0.76, 0.003),
        "worst_gain": require_at_least(0, 0.5),
        "targets_unchanged": require_at_least(42),
    },
    "detection": {"landmark_error": require_at_most(0.045), "deep_shadow_faces": require_at_least(7)},
    "skin_colour": {
        "london_faces": require_at_least(52),
        "london_delta_e": require_at_most(1),
        "classroom_faces": require_at_least(12),
        "classroom_delta_e": require_at_most(1),
    },
    "vitiligo": {
        "changed": require_at_most(0),
        "fill_contrast_median": require_at_least(0.85),
        "fill_contrast_p10": require_at_least(0.5),
    },
    "fill_on_lit_skin": {"unchanged_fraction": require_at_least(0.95)},
    "cast_shadows": {
        "skin_beyond_3_delta_e": require_at_most(6, 1),
        "background_over_3_percent": require_at_most(7, 1),
        "hat_over_3_percent": require_at_most(33, 2),
    },
    "fill_on_real_light": {
        "softened_fraction": require_at_least(0.64, 0.03),
        "hue_within_8_degrees": require_at_least(0.58, 0.03),
        "clean_median_delta_e": require_at_most(1),
    },
    "fill_on_yale": {"error_ratio": require_at_most(0.6)},
    "edge": {"line_contrast": require_at_most(0.051, 0.005)},
    "video": {
        "frame_by_frame_psnr_gain": require_at_least(0.1),
        "psnr_over_frame_by_frame": require_at_least(0.1),
        "auc_over_frame_by_frame": require_at_least(0.001),
        "flicker_over_frame_by_frame": require_at_most(-0.01),
        "clean_clips_unchanged": require_at_least(2),
    },
    "lighting": {
        "lighting_head_lights": require_at_least(45),
        "lighting_head_top1": require_at_least(80),
        "lighting_head_degrees": require_at_most(12),
        "lighting_lights": require_at_least(45),
        "lighting_top1": require_at_least(80),
        "lighting_degrees": require_at_most(12),
        "worst_error_over_least_squares": require_at_most(1),
    },
    "export": {
        "ucb_changed": require_at_least(8),
        "ucb_fraction_within_42_db": require_at_least(1),
        "wild_changed": require_at_least(14),
        "wild_fraction_within_42_db": require_at_least(0.95),
    },
}


@pytest.mark.parametrize("name", THRESHOLDS)
def test_bundled_models_meet_thresholds(data, cli, record_property, name):
    figures = MEASUREMENTS[f"measure_{name}"](data, cli)
    record_property(name, str(figures))
    violations = {
        figure: (figures[figure], (minimum, maximum))
        for figure, (minimum, maximum) in THRESHOLDS[name].items()
        if not minimum <= figures[figure] <= maximum
    }
    assert violations == {}
