"""The rules that decide how bright a corrected face is. They shape the training targets, and never run on a photo."""

from typing import NamedTuple

import numpy as np

from tf_faces.geometry.images import smoothstep

SKIN_PERCENTILE = 60  # A level is this percentile of the skin's sRGB green.
_LOG_GAIN_KNEE = 1.3  # Above this the input has too little signal, so the slope of the log gain is halved.
# Each range is the (low, high) of a smoothstep. Coverage is the fraction of the skin that is in shadow.
_OVEREXPOSED_RANGE = (0.72, 0.9)  # The level of lit skin at which the photo is exposed for the shadow.
_HALF_COVERAGE_RANGE = (0.2, 0.5)  # The coverage at which overexposed skin is darkened.
_WELL_EXPOSED_LEVEL = 0.68  # The level to which it is darkened.
_FULL_COVERAGE_RANGE = (0.76, 0.92)  # The coverage at which the lit skin is only a patch of sun.
_SHADED_FACE_LEVEL = 0.48  # The level above which a face with such a patch is not brightened.


class TargetExposure(NamedTuple):
    """The brightness of a corrected face.

    Attributes:
        level: the level of its skin.
        attenuation: the position of `level` on a log scale from the lit skin's (0) to the shadowed skin's (1).
    """

    level: float
    attenuation: float


def compute_target_exposure(lit_level: float, shadow_level: float, coverage: float) -> TargetExposure:
    """Choose the corrected skin's level, which is always between `shadow_level` and `lit_level`."""
    if not 0 < shadow_level < lit_level:
        return TargetExposure(lit_level, 0.0)
    overexposure = smoothstep(np.array(lit_level), *_OVEREXPOSED_RANGE)
    level = lit_level + overexposure * smoothstep(np.array(coverage), *_HALF_COVERAGE_RANGE) * (
        _WELL_EXPOSED_LEVEL - lit_level
    )
    level += smoothstep(np.array(coverage), *_FULL_COVERAGE_RANGE) * min(_SHADED_FACE_LEVEL - float(level), 0)
    level = np.clip(level, shadow_level, lit_level)
    return TargetExposure(float(level), float(np.log(lit_level / level) / np.log(lit_level / shadow_level)))


def compute_excess_log_gain(green_log_gain: np.ndarray) -> np.ndarray:
    """Return what to subtract from each channel of a target's log gain, so that it does not amplify noise."""
    return 0.5 * np.maximum(green_log_gain - _LOG_GAIN_KNEE, 0)
