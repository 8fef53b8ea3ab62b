"""Rasterising brush strokes at the resolution of a face's gain, so that the cost is independent of the photo's size."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from tf_faces.geometry.crop import Crop, warp_image
from tf_faces.jobs.edits import Stroke

_MAX_GRID_RADIUS = 64  # The distances to a stroke with a larger radius, in pixels, are computed on a coarser grid.


def draw_strokes(weights: np.ndarray, crop: Crop, strokes: Iterable[Stroke]) -> None:
    """Apply strokes, in order and in place.

    Args:
        weights: float32 size × size over `crop`: the factor on the log gain, from 0 (erased) to 1.
        crop: The square of the photo that `weights` covers.
        strokes: In the photo's pixels.
    """
    size = len(weights)
    photo_to_weights = cv2.invertAffineTransform(crop.get_matrix(size))
    for stroke in strokes:
        # The matrix takes pixel indices, and the centre of the pixel with index 0 has the coordinate 0.5.
        points = (np.array(stroke.points) - 0.5) @ photo_to_weights[:, :2].T + photo_to_weights[:, 2]
        radius = stroke.radius * size / crop.side_length
        left, top = np.floor(points.min(axis=0) - radius - 1).clip(0, size).astype(int).tolist()
        right, bottom = np.ceil(points.max(axis=0) + radius + 2).clip(0, size).astype(int).tolist()
        if right <= left or bottom <= top:
            continue
        distances = _compute_distances(points - (left, top), radius, right - left, bottom - top)
        # A fade of at least one pixel antialiases a hard edge.
        coverage = ((radius + 0.5 - distances) / max(stroke.softness * radius, 1)).clip(0, 1)
        coverage *= coverage * (3 - 2 * coverage)
        region = weights[top:bottom, left:right]
        region += coverage * ((stroke.mode == "restore") - region)


def _compute_distances(points: np.ndarray, radius: float, width: int, height: int) -> np.ndarray:
    """Return float32 height × width: each pixel's distance to the polyline `points`, valid up to `radius` + 1."""
    cell_size = math.ceil(radius / _MAX_GRID_RADIUS)
    padding = math.ceil(radius / cell_size) + 3  # A path outside the region can still cover part of it.
    grid = np.ones((height // cell_size + 2 * padding, width // cell_size + 2 * padding), np.uint8)
    vertices = np.rint(points / cell_size + padding).astype(np.int32)
    cv2.polylines(grid, [np.vstack([vertices[:1], vertices])], isClosed=False, color=0)
    distances = cv2.distanceTransform(grid, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    distances = np.minimum(distances, padding) * np.float32(cell_size)
    matrix = np.array([[1 / cell_size, 0, padding], [0, 1 / cell_size, padding]])
    return warp_image(distances, matrix, (width, height))
