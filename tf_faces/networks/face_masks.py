"""Face masks that are computed inside a graph. Landmarks are batch × 68 × 2, in units of the crop's side length."""

import numpy as np
from keras import ops

from tf_faces.geometry.landmarks import add_forehead
from tf_faces.networks.blocks import Tensor

_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)  # A convex hull is approximated by this many half-planes.
_NORMALS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)


def add_forehead_points(landmarks: Tensor, scale: float = 1.0) -> Tensor:
    """Return the landmarks and the forehead's points, scaled by `scale` about their centroid."""
    # `add_forehead` is linear, so applying it to unit vectors gives its matrix.
    matrix = np.stack([add_forehead(np.outer(unit, (1, 1))) for unit in np.eye(68)]).astype(np.float32)
    points = ops.stack([ops.matmul(landmarks[..., axis], matrix[..., axis]) for axis in (0, 1)], axis=-1)
    centroid = ops.mean(points, axis=1, keepdims=True)
    return centroid + scale * (points - centroid)


def compute_signed_distance(points: Tensor, size: int) -> Tensor:
    """Compute each pixel's distance to the boundary of a convex hull.

    Args:
        points: batch × count × 2, in crop units.
        size: the side length of the result, in pixels.

    Returns:
        batch × size × size × 1, in crop units: positive inside the hull, negative outside.
    """
    pixel_centres = (np.arange(size, dtype=np.float32) + 0.5) / size
    extents = ops.reshape(ops.max(ops.matmul(points, _NORMALS), axis=1), (-1, 1, 1, len(_ANGLES)))
    x_projection = pixel_centres[None, None, :, None] * _NORMALS[0]
    y_projection = pixel_centres[None, :, None, None] * _NORMALS[1]
    return ops.min(extents - x_projection - y_projection, axis=-1, keepdims=True)
