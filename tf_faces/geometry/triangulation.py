"""Delaunay triangulation, and point location on a grid.

The two triangulations differ only where four vertices are cocircular, and either diagonal is valid. SciPy's is the
reference implementation's. The bundled models run on OpenCV's, so that the inference-only install can omit SciPy.
"""

from collections.abc import Callable

import cv2
import numpy as np

# OpenCV's tolerances are absolute, so vertices are scaled up. A power of two scales exactly.
_VERTEX_SCALE = 2**10
# OpenCV omits a triangle whose circumcircle contains one of its virtual vertices, which lie outside this rectangle.
_BOUNDS = (-(2**27), -(2**27), 2**28, 2**28)
_EDGE_TOLERANCE = 1e-12  # A point is inside a triangle if no barycentric weight is further below 0 than this.


Triangulator = Callable[[np.ndarray], np.ndarray]  # From n × 2 vertices to triangles × 3 indices.


def triangulate_with_scipy(vertices: np.ndarray) -> np.ndarray:
    from scipy.spatial import Delaunay

    # Centring breaks ties between cocircular points as the reference implementation does.
    return Delaunay(vertices - vertices.astype(np.float64).mean(axis=0)).simplices


def triangulate_with_opencv(vertices: np.ndarray) -> np.ndarray:
    """Return triangles × 3 indices into n × 2 `vertices`, in crop coordinates. Of equal vertices, one is used."""
    points = np.ascontiguousarray(vertices * _VERTEX_SCALE, np.float32)
    subdivision = cv2.Subdiv2D(_BOUNDS)
    subdivision.insert(points.tolist())
    corners = np.array(subdivision.getTriangleList(), np.float32).reshape(-1, 3, 2)
    # OpenCV returns coordinates, not indices. As complex numbers, they can be sorted and searched.
    unique_points, indices = np.unique(points.view(np.complex64), return_index=True)
    return indices[np.searchsorted(unique_points, corners.view(np.complex64)[..., 0])]


def locate_grid_points(vertices: np.ndarray, triangles: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the Delaunay triangle of each grid point, by intersecting every triangle with every row.

    Args:
        vertices: n × 2, in crop coordinates.
        triangles: the result of a `Triangulator`.
        grid: rows × columns × (x, y). x depends only on the column, in ascending order, and y only on the row.

    Returns:
        The vertex indices and the float32 barycentric weights, each rows · columns × 3. The weights are 0 outside the
        convex hull of `vertices`.
    """
    column_x = grid[0, :, 0]
    row_y = grid[:, 0, 1]
    x, y = vertices.astype(np.float64)[triangles].transpose(2, 1, 0)  # Each is 3 × triangles.
    next_x, next_y = x[[1, 2, 0]], y[[1, 2, 0]]
    last_x, last_y = x[[2, 0, 1]], y[[2, 0, 1]]
    cross_products = next_x * last_y - last_x * next_y
    double_areas = cross_products.sum(axis=0)

    # In each row, a weight is slope · x + intercept. It is positive on one side of its root.
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = ((next_y - last_y) / double_areas)[..., None]
        intercepts = ((last_x - next_x)[..., None] * row_y + cross_products[..., None]) / double_areas[:, None]
        roots = -(intercepts + _EDGE_TOLERANCE) / slopes
    starts = np.searchsorted(column_x, np.where(slopes > 0, roots, -np.inf).max(axis=0))
    stops = np.searchsorted(column_x, np.where(slopes < 0, roots, np.inf).min(axis=0), side="right")
    is_row_crossed = ((slopes != 0) | (intercepts >= -_EDGE_TOLERANCE)).all(axis=0) & (double_areas != 0)[:, None]
    triangle_indices, rows = np.nonzero(is_row_crossed & (stops > starts))

    # Expand each (triangle, row) span into its points.
    starts = starts[triangle_indices, rows]
    lengths = stops[triangle_indices, rows] - starts
    columns = np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    point_weights = np.repeat(slopes[:, triangle_indices, 0], lengths, axis=1) * column_x[columns]
    point_weights += np.repeat(intercepts[:, triangle_indices, rows], lengths, axis=1)
    point_indices = np.repeat(rows * len(column_x), lengths) + columns

    vertex_indices = np.zeros((len(row_y) * len(column_x), 3), np.intp)
    weights = np.zeros(vertex_indices.shape, np.float32)
    vertex_indices[point_indices] = np.repeat(triangles[triangle_indices], lengths, axis=0)
    weights[point_indices] = point_weights.T
    return vertex_indices, weights
