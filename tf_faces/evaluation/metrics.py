"""Image quality and shadow segmentation metrics."""

import cv2
import numpy as np
from scipy.stats import rankdata
from skimage.metrics import structural_similarity

from tf_faces.inference.config import GeneratorConfig

_MAX_PSNR = 60.0  # dB. Identical images would otherwise score infinity.
_PAPER_CONFIG = GeneratorConfig.named("paper")


def compute_psnr(result: np.ndarray, target: np.ndarray) -> float:
    """Return the PSNR in dB, capped at 60, of two arrays of the same shape with values in [0, 255]."""
    mean_squared_error = np.mean(np.square(result.astype(np.float64) - target))
    return min(float(10 * np.log10(255**2 / max(mean_squared_error, 1e-12))), _MAX_PSNR)


def compute_ssim(result: np.ndarray, target: np.ndarray) -> float:
    """Return the SSIM of two height × width × 3 uint8 images, with the Gaussian window of Wang et al. 2004."""
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return float(structural_similarity(result, target, channel_axis=2, **options))


def extract_padded_crop(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Extract the region that the paper scores.

    Args:
        image: height × width × 3.
        landmarks: 68 × 2, in image pixels.

    Returns:
        The network's crop, downscaled to the scale of `image` and padded with zeros to 256 × 256 × 3.
    """
    crop = _PAPER_CONFIG.get_crop(landmarks)
    side_length = min(int(crop.side_length), _PAPER_CONFIG.size)
    pixels = cv2.resize(crop.extract_crop(image, _PAPER_CONFIG.size), (side_length, side_length))
    padding = _PAPER_CONFIG.size - side_length
    return np.pad(pixels, [(0, padding), (0, padding), (0, 0)])


def compute_shadow_score(result: np.ndarray, image: np.ndarray, face_mask: np.ndarray) -> np.ndarray:
    """Compute the per-pixel score from which shadows are segmented.

    Args:
        result: the corrected image, height × width × 3, float32 sRGB in [0, 1].
        image: the input, in the same format.
        face_mask: height × width, in [0, 1].

    Returns:
        The increase in luma multiplied by `face_mask`, height × width.
    """
    return cv2.cvtColor(result - image, cv2.COLOR_RGB2GRAY) * face_mask


def compute_auc(scores: np.ndarray, labels: np.ndarray) -> float:
    """Compute the area under the ROC curve.

    As in the paper, a positive with score 1 and a negative with score 0 are appended, so it is always defined.

    Args:
        scores: any shape; higher means more likely to be positive.
        labels: boolean, of the same shape.

    Returns:
        The area, in [0, 1].
    """
    ranks = rankdata(np.r_[scores.ravel(), 1, 0])
    is_positive = np.r_[labels.ravel(), True, False]
    positive_count = is_positive.sum()
    negative_count = len(ranks) - positive_count
    u_statistic = ranks[is_positive].sum() - positive_count * (positive_count + 1) / 2
    return float(u_statistic / (positive_count * negative_count))
