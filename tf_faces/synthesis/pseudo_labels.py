"""Pseudo-labels for real photos, without a network: the log gain from a face to the same face in uniform light.

The labels are maps on the mean face. They are too inaccurate to apply to a photo, but they suffice for a
low-resolution loss, and they provide the shapes of real shadows.
"""

import functools

import cv2
import numpy as np

from tf_faces.geometry import mean_face
from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.geometry.images import blur_image, smoothstep, to_rgb
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.synthesis.portraits import Portrait, PortraitSampler

Rng = np.random.Generator
_LIT_PERCENTILE = 64  # Skin above this percentile of brightness counts as lit.
_MAXIMUM_SKIN_GREEN = 0.68  # In sRGB. Brighter skin is overexposed, and a label's target is limited to this.
_REFERENCE_FACE_COUNT = 96  # The number of portraits in the mean evenly lit face.


def sample_evenly_lit_portrait(rng: Rng, portraits: PortraitSampler) -> Portrait:
    """Sample a portrait, rejecting most asymmetric ones. A target with a real shadow teaches a network to keep it."""
    while True:
        portrait = portraits.draw_sample(rng)
        if rng.random() < np.interp(_compute_asymmetry(portrait), (0.1, 0.24), (1, 0.03)):
            return portrait


class PseudoLabeler:
    """Compares faces with the mean of evenly lit samples from `portraits`."""

    def __init__(self, portraits: PortraitSampler) -> None:
        rng = np.random.default_rng(0)
        log_faces = [
            _compute_log_face(sample_evenly_lit_portrait(rng, portraits)) for _ in range(_REFERENCE_FACE_COUNT)
        ]
        self._reference_log_face = np.mean(log_faces, axis=0)
        self.estimate_log_gain = functools.lru_cache(maxsize=2000)(self._estimate_log_gain)

    def _estimate_log_gain(self, portrait: Portrait) -> np.ndarray:
        """Estimate the log gain that brightens all skin to the level of the face's lit skin.

        Returns:
            mean_face.SIZE × mean_face.SIZE × 3, float32. It is interpolated across the eyes, brows and lips.
        """
        log_face = _compute_log_face(portrait)
        skin_mask = get_labelled_skin_mask()
        log_ratio = _inpaint_values(log_face - self._reference_log_face, skin_mask)
        brightness = log_ratio.mean(axis=2)
        is_lit = (skin_mask > 0) & (brightness >= np.percentile(brightness[skin_mask > 0], _LIT_PERCENTILE))
        overexposure = max(0, np.median(log_face[is_lit, 1]) - np.log(_MAXIMUM_SKIN_GREEN))
        log_gain = np.median(log_ratio[is_lit], axis=0) - log_ratio - overexposure
        return (log_gain * to_rgb(smoothstep(log_gain.mean(axis=2), 0.1, 0.4))).astype(np.float32)

    def transfer_shadow_mask(self, source: Portrait, target: Portrait) -> np.ndarray:
        """Warp the real shadow of `source`, thresholded at half its depth, onto `target`. Returns a mask in [0, 1]."""
        log_gain = self.estimate_log_gain(source)[..., 1]
        threshold = max(0.5 * float(np.percentile(log_gain[get_labelled_skin_mask() > 0], 92)), 0.15)
        mask = smoothstep(log_gain, 0.75 * threshold, 1.25 * threshold)
        return mean_face.warp_to_face(mask, target.landmarks, len(target.depth))


@functools.cache
def get_labelled_skin_mask() -> np.ndarray:
    """Return the mask of the mean face's skin, and of a strip above the brows that a hat seldom covers."""
    brows = mean_face.get_landmarks_2d()[17:27]
    shape = (mean_face.SIZE, mean_face.SIZE)
    strip = draw_hull_mask(np.r_[brows - (0, 6), brows - (0, 3)], shape) * (1 - draw_hull_mask(brows - (0, 2), shape))
    return np.maximum(cv2.erode(mean_face.get_skin_mask(), np.ones((3, 3), np.uint8)), strip)


@functools.lru_cache(maxsize=12_000)
def _compute_asymmetry(portrait: Portrait) -> float:
    """Return the mean absolute log ratio of the face's two sides, which side light raises and a beard does not."""
    log_green = blur_image(_compute_log_face(portrait)[..., 1].copy(), 2)
    return float(np.abs(log_green - log_green[:, ::-1])[mean_face.get_skin_mask() > 0].mean())


def _compute_log_face(portrait: Portrait) -> np.ndarray:
    """Return the logarithm of the portrait's sRGB, warped onto the mean face."""
    rgb = mean_face.warp_from_face(portrait.rgba, portrait.landmarks)[..., :3]
    return np.log(rgb * np.float32(1 / 255) + LOG_EPSILON)


def _inpaint_values(values: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Fill RGB `values` where `valid_mask` is 0, by multi-scale normalised convolution, which blurs the rest."""
    weighted = np.dstack([values * to_rgb(valid_mask), valid_mask])
    scales = ((1, 1), (4, 0.05), (12, 0.002), (30, 1e-4))
    total = np.asarray(sum(weight * blur_image(weighted, sigma) for sigma, weight in scales))
    return total[..., :3] / (total[..., 3:] + 1e-12)
