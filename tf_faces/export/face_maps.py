"""The graph version of `geometry.maps`. A graph cannot call SciPy, so it has its own Delaunay interpolation."""

import numpy as np
from keras import ops

from tf_faces.geometry import maps
from tf_faces.geometry.landmarks import CANONICAL_XY, UV_XYZ
from tf_faces.networks.blocks import Tensor, resize_images

# The initial triangle, as (x, y, z). It contains the crop, and lies so far above the paraboloid that a sample point
# keeps one of these vertices only if it is outside the convex hull.
_SUPER_TRIANGLE = np.array([[-6, -4, 500], [6, -4, 500], [0, 7, 500]], np.float32)
_PIVOT_COUNT = 20  # Iterations of the simplex method. A face needs about 12.


def compute_face_maps(crop_landmarks: Tensor, size: int) -> dict[str, Tensor]:
    """Compute the generator's face maps.

    Args:
        crop_landmarks: 68 × 2, in crop units.
        size: the maps' side length.

    Returns:
        `uv`, 1 × size × size × 3, and `to_canonical` and `from_canonical`, 1 × size × size × 2, as (dy, dx).
    """
    points = ops.concatenate([crop_landmarks, maps.BORDER])
    offsets = ops.flip(points - np.concatenate([CANONICAL_XY, maps.BORDER]), 1)
    sample_points = maps.get_sample_grid(size)
    canonical_weights = maps.get_canonical_mesh(size).interpolate(np.eye(points.shape[0]))
    samples = {
        "uv": _interpolate_delaunay(crop_landmarks, UV_XYZ[:, [1, 0, 2]], sample_points),
        "to_canonical": ops.matmul(canonical_weights, offsets),
        "from_canonical": _interpolate_delaunay(points, -offsets, sample_points),
    }
    grid_shape = (1, *sample_points.shape[:2], -1)
    return {name: resize_images(ops.reshape(values, grid_shape), size) for name, values in samples.items()}


def _interpolate_delaunay(points: Tensor, values: Tensor, sample_points: np.ndarray) -> Tensor:
    """Interpolate linearly over the Delaunay triangles of `points`.

    With the points projected onto the paraboloid z = x² + y², a sample point's Delaunay triangle is the lowest
    triangle that contains it. The simplex method finds it: each pivot exchanges a vertex for the point that lies
    furthest below the triangle's plane, until no point lies below it.

    Args:
        points: points × 2, in crop units.
        values: points × channels.
        sample_points: ... × 2, in crop units.

    Returns:
        samples × channels; 0 outside the convex hull of `points`.
    """
    points = points - 0.5
    sample_points = sample_points.reshape(-1, 2).astype(np.float32) - 0.5
    paraboloid_points = ops.concatenate([points, ops.sum(points * points, 1, keepdims=True)], axis=1)
    vertices = ops.concatenate([_SUPER_TRIANGLE, paraboloid_points])

    def pivot_triangles(_: Tensor, triangles: Tensor) -> Tensor:
        corners = ops.take(vertices, triangles, axis=0)
        normal = _compute_cross_product(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normal = normal / normal[:, 2:]
        heights = ops.matmul(normal, ops.transpose(vertices)) - ops.sum(normal * corners[:, 0], axis=1, keepdims=True)
        depth, entering_index = ops.top_k(-heights, 1)  # Keras's argmin needs an op that LiteRT lacks.
        # The ratio test selects the vertex to replace, so that the new triangle still contains the sample point.
        entering_point = ops.take(vertices[:, :2], entering_index[:, 0], axis=0)
        entering_weights = _compute_barycentric_weights(corners, entering_point)
        sample_weights = _compute_barycentric_weights(corners, sample_points)
        ratios = ops.where(entering_weights > 1e-6, sample_weights / ops.maximum(entering_weights, 1e-6), 1e9)
        is_leaving = ops.equal(ops.top_k(-ratios, 1)[1], np.arange(3, dtype=np.int32))
        return ops.where(ops.logical_and(is_leaving, depth > 1e-6), entering_index, triangles)

    initial_triangles = ops.convert_to_tensor(np.tile([0, 1, 2], (len(sample_points), 1)), "int32")
    triangles = ops.fori_loop(0, _PIVOT_COUNT, pivot_triangles, initial_triangles)
    weights = _compute_barycentric_weights(ops.take(vertices, triangles, axis=0), sample_points)
    is_inside = ops.cast(ops.min(triangles, axis=1, keepdims=True) >= len(_SUPER_TRIANGLE), "float32")
    vertex_values = ops.pad(values, [(len(_SUPER_TRIANGLE), 0), (0, 0)])
    return is_inside * ops.sum(weights[..., None] * ops.take(vertex_values, triangles, axis=0), axis=1)


def _compute_barycentric_weights(corners: Tensor, points: Tensor) -> Tensor:
    """Return n × 3 weights for n × 2 `points`, each in its triangle of `corners`, n × 3 vertices × (x, y, z)."""
    areas = _compute_cross_product(corners[..., 0] - points[:, :1], corners[..., 1] - points[:, 1:])
    return areas / ops.sum(areas, axis=1, keepdims=True)


def _compute_cross_product(first: Tensor, second: Tensor) -> Tensor:
    """Return the cross products of two n × 3 tensors. LiteRT has no op for it."""
    first_yzx, first_zxy = (ops.take(first, order, axis=1) for order in ([1, 2, 0], [2, 0, 1]))
    second_yzx, second_zxy = (ops.take(second, order, axis=1) for order in ([1, 2, 0], [2, 0, 1]))
    return first_yzx * second_zxy - first_zxy * second_yzx
