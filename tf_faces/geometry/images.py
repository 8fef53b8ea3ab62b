"""Elementary operations on float32 images."""

from collections.abc import Callable

import cv2
import numpy as np

from tf_faces.geometry.crop_config import LOG_EPSILON

GAMMA = 2.2  # The exponent of the power law that approximates the sRGB transfer function.


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur of `sigma` pixels. If `sigma` is below 0.3, return `image` itself."""
    if sigma < 0.3:
        return image
    kernel_size = 2 * int(2.5 * sigma + 1) + 1
    return cv2.GaussianBlur(image, (kernel_size, kernel_size), sigma)


def to_linear(srgb: np.ndarray) -> np.ndarray:
    """Convert non-negative sRGB values to linear light, by the GAMMA approximation."""
    return np.power(srgb, np.float32(GAMMA))


def to_srgb(linear: np.ndarray) -> np.ndarray:
    """Convert linear light to sRGB in (0, 1], by the GAMMA approximation. Values outside are clipped."""
    return np.power(np.clip(linear, 1e-8, 1), np.float32(1 / GAMMA))


def compute_log_gain(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the natural log gain with which `apply_log_gain` maps the sRGB values `before` to `after`."""
    return np.log((after + LOG_EPSILON) / (before + LOG_EPSILON))


def apply_log_gain(image: np.ndarray, log_gain: np.ndarray, exp: Callable[..., np.ndarray] = np.exp) -> np.ndarray:
    """Apply a natural log gain to sRGB values, without clipping. For tensors, pass Keras's `exp`."""
    return (image + LOG_EPSILON) * exp(log_gain) - LOG_EPSILON


def scale_channels(image: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return `image * gains`, with one gain for each channel. NumPy's broadcasting is several times slower."""
    return cv2.transform(image, np.diag(gains))


def to_rgb(plane: np.ndarray) -> np.ndarray:
    """Repeat a height × width array over three channels."""
    return cv2.merge([plane] * 3)


def smoothstep(x: np.ndarray, low: float, high: float, clip: Callable[..., np.ndarray] = np.clip) -> np.ndarray:
    """Interpolate cubically from 0 at `low` to 1 at `high`, as GLSL does. For tensors, pass Keras's `clip`."""
    t = clip((x - low) / (high - low), 0, 1)
    return t * t * (3 - 2 * t)
