"""A mask of the hat or hair above a forehead, without a network. In hard light it often includes some forehead."""

import numpy as np

from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.geometry.images import blur_image, smoothstep
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.synthesis.portraits import Portrait

_BROWS = slice(17, 27)
# The log differences from the skin at which a pixel is half headwear. A forehead darkens toward a brim.
_BRIGHTER_TOLERANCE = 0.45
_DARKER_TOLERANCE = 0.8
_CHROMA_TOLERANCE = 0.3
_TOLERANCE_FALLOFF = 4  # Per face size above the brows. The higher a pixel is, the more likely it is a hat.


def estimate_headwear_mask(portrait: Portrait) -> np.ndarray:
    """Return size × size in [0, 1]: 1 from where each column, going up from the brows, stops resembling their skin."""
    face_size = compute_face_size(portrait.landmarks)
    brows = portrait.landmarks[_BROWS]
    log_image = np.log(blur_image(portrait.rgba[..., :3] * np.float32(1 / 255), 0.7) + 2 * LOG_EPSILON)
    # The skin between the brows and the eyes, which has the forehead's light.
    reference_mask = draw_hull_mask(np.r_[brows[[2, 7]], portrait.landmarks[[28]]], portrait.depth.shape) > 0
    if not reference_mask.any():
        return np.zeros_like(portrait.depth)
    difference = log_image - np.median(log_image[reference_mask], axis=0)
    brightness = difference.mean(axis=2)
    chroma_distance = np.hypot(difference[..., 0] - difference[..., 1], difference[..., 2] - difference[..., 1])
    distance = np.maximum.reduce(
        [brightness / _BRIGHTER_TOLERANCE, -brightness / _DARKER_TOLERANCE, chroma_distance / _CHROMA_TOLERANCE]
    )
    size = len(distance)
    order = np.argsort(brows[:, 0])
    brow_rows = np.interp(np.arange(size), brows[order, 0], brows[order, 1]) - 0.06 * face_size
    height = (brow_rows - np.arange(size)[:, None]) / face_size
    is_above_brows = height > 0
    distance = distance * (1 + _TOLERANCE_FALLOFF * height)
    mask = np.maximum(smoothstep(distance, 0.8, 1.2), 1 - portrait.face_mask) * is_above_brows
    return blur_image(np.maximum.accumulate(mask[::-1], axis=0)[::-1].astype(np.float32), face_size / 80)
