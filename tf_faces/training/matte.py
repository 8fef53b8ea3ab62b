"""Estimating a shadow matte for real pairs, which have no ground-truth matte."""

from collections.abc import Callable
from typing import Any


def estimate_matte(image: Any, clean: Any, clip: Callable[..., Any]) -> Any:
    """Estimate the shadow matte from the brightness ratio of a pair.

    Args:
        image: the shadowed sRGB image in [0, 1], as an array or a tensor.
        clean: its ground truth, of the same shape.
        clip: `np.clip` or `keras.ops.clip`.

    Returns:
        A matte of the same shape: 1 where the ratio is at most 0.5, falling linearly to 0 at 0.9.
    """
    brightness_ratio = (image + 0.05) / (clean + 0.05)
    return clip(2.5 * (0.9 - brightness_ratio), 0, 1)
