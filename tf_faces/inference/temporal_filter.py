"""Temporal smoothing of a video's log gain: a corrected face should match the corrected face in nearby frames."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from tf_faces.geometry.crop import warp_image
from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.geometry.images import smoothstep, to_rgb
from tf_faces.inference.generator_runtime import Prediction
from tf_faces.inference.tuning import TUNING

_RIGID_LANDMARKS = np.r_[17:48]  # Brows, nose and eyes, which speech does not move.


@dataclasses.dataclass(frozen=True, eq=False)
class CorrectedCrop:
    """One frame's corrected face, in the form that the filter compares.

    Attributes:
        log_image: size × size × 4. The log of the corrected RGB values, then a confidence weight, which is highest
            where the pixel needed no correction.
        centre: the mean of the rigid landmarks, in the crop's pixels, as x + iy.
        landmark_offsets: the rigid landmarks relative to `centre`, as complex numbers.
    """

    log_image: np.ndarray
    centre: complex
    landmark_offsets: np.ndarray

    @classmethod
    def from_prediction(cls, prediction: Prediction) -> "CorrectedCrop":
        uncertainty = cv2.dilate(np.abs(prediction.log_gain[..., 1]), np.ones((5, 5), np.uint8))
        log_rgb = cv2.GaussianBlur(np.log(prediction.image + LOG_EPSILON) + prediction.log_gain, (3, 3), 0.6)
        pixel_landmarks = prediction.crop.to_crop(prediction.landmarks[_RIGID_LANDMARKS]) * len(log_rgb) - 0.5
        points = pixel_landmarks @ (1, 1j)
        return cls(np.dstack([log_rgb, 1 / (0.1 + uncertainty)]), points.mean(), points - points.mean())


def smooth_gain_temporally(
    prediction: Prediction, current: CorrectedCrop, window: Sequence[CorrectedCrop]
) -> Prediction:
    """Adjust a frame's log gain so that its corrected face approaches the weighted mean of the aligned window.

    Only pixels that are in shadow in this frame change, so a moving shadow leaves no ghosting.

    Args:
        prediction: the generator's result for the frame.
        current: the corrected crop of `prediction`.
        window: the corrected crops of the nearby frames, including `current`.

    Returns:
        A copy of `prediction` with the smoothed `log_gain`.
    """
    size = len(prediction.image)
    coordinates = np.arange(size, dtype=np.float32)
    pixel_grid = np.dstack(np.meshgrid(coordinates, coordinates))
    optical_flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    log_exposure = _compute_log_exposure(current.log_image)
    current_grey = _convert_to_grey(current.log_image, log_exposure)

    difference_sum = np.zeros_like(current.log_image)
    weight_sum = np.zeros((size, size), np.float32)
    for neighbour in window:
        aligned = warp_image(neighbour.log_image, _fit_similarity_transform(current, neighbour), (size, size))
        if neighbour is not current:
            # Optical flow aligns the non-rigid motion. It runs on corrected crops, so it does not follow the shadow.
            flow = optical_flow.calc(current_grey, _convert_to_grey(aligned, log_exposure), np.zeros(0))
            aligned = cv2.remap(aligned, pixel_grid + flow, None, cv2.INTER_LINEAR)
        difference = aligned - current.log_image
        weight = aligned[..., 3] * np.exp(np.square(difference[..., 1]) * (-1 / TUNING.motion_difference**2))
        cv2.accumulateProduct(difference, cv2.merge([weight] * 4), difference_sum)
        weight_sum += weight

    shadow_mask = smoothstep(
        cv2.GaussianBlur(np.abs(prediction.log_gain[..., 1]), (0, 0), 3), *TUNING.smoothed_gain_range
    )
    adjustment = difference_sum[..., :3] * to_rgb(shadow_mask / weight_sum)
    return dataclasses.replace(prediction, log_gain=prediction.log_gain + adjustment)


def _compute_log_exposure(log_image: np.ndarray) -> float:
    """Return the mean of the green channel over the central third of the crop."""
    margin = len(log_image) // 3
    return float(log_image[margin:-margin, margin:-margin, 1].mean())


def _convert_to_grey(log_image: np.ndarray, log_exposure: float) -> np.ndarray:
    """Return the green channel as uint8, scaled so that `log_exposure` becomes 140."""
    return cv2.convertScaleAbs(np.exp(log_image[..., 1] - log_exposure), alpha=140)


def _fit_similarity_transform(source: CorrectedCrop, target: CorrectedCrop) -> np.ndarray:
    """Return the 2 × 3 least-squares rotation, scale and translation from `source`'s landmarks to `target`'s."""
    offsets = source.landmark_offsets
    factor = np.vdot(offsets, target.landmark_offsets) / np.vdot(offsets, offsets)  # scale · exp(i · rotation)
    translation = target.centre - factor * source.centre
    return np.array([[factor.real, -factor.imag, translation.real], [factor.imag, factor.real, translation.imag]])
