"""Measuring how much lighter and darker a correction makes its pixels."""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.inference.compositing import Correction
from tf_faces.media.image_buffer import resize_pixels

MEASUREMENT_SIZE = 128  # The side length of the measured crop. Averaging to it excludes changes of single pixels.


@dataclasses.dataclass(frozen=True)
class LevelChange:
    """The largest increase and the largest decrease of any pixel, in 8-bit sRGB levels. Neither is negative."""

    lighter: int = 0
    darker: int = 0


def measure_level_change(before: np.ndarray, correction: Correction) -> LevelChange:
    """Measure `correction` on `before`, its crop of the photo at MEASUREMENT_SIZE, as float32 sRGB."""
    gain_minus_one = resize_pixels(correction.gain_minus_one, (MEASUREMENT_SIZE, MEASUREMENT_SIZE))
    after = np.clip(before + (before + LOG_EPSILON) * gain_minus_one, 0, 1)
    difference = 255 * compute_signed_difference(before, after)
    return LevelChange(round(max(float(difference.max()), 0)), round(max(-float(difference.min()), 0)))


def compute_signed_difference(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return float32 height × width: `after` − `before`, in the channel of each RGB pixel that changes most."""
    channels = cv2.split(cv2.subtract(after, before, dtype=cv2.CV_32F))
    increase = cv2.max(cv2.max(channels[0], channels[1]), channels[2])
    decrease = cv2.min(cv2.min(channels[0], channels[1]), channels[2])
    return np.where(increase >= -decrease, increase, decrease)
