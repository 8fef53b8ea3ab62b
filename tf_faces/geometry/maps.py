"""Dense maps that locate the face for the networks: UV, offsets to and from the canonical face, and the face region."""

import functools

import cv2
import numpy as np

from tf_faces.geometry.landmarks import CANONICAL_XY, UV_XYZ, add_forehead
from tf_faces.geometry.triangulation import Triangulator, locate_grid_points, triangulate_with_scipy

FULL_SIZE = 256  # The resolution at which the paper defines the maps.
MAP_CHANNELS = {"uv": 3, "to_canonical": 2, "from_canonical": 2}

_BORDER_COORDINATES = (0, 63, 127, 191, 255)  # In pixels, along each edge.
# 16 × 2 points on the crop's border, in crop coordinates, at which the offsets are 0.
BORDER = (
    np.array([(x, y) for x in _BORDER_COORDINATES for y in _BORDER_COORDINATES if {x, y} & {0, 255}], np.float32) / 255
)


class Mesh:
    """Linear interpolation over a Delaunay triangulation, evaluated at fixed sample points.

    Args:
        vertices: n × 2.
        sample_points: a grid, as from `get_sample_grid`. The result is 0 outside the convex hull of `vertices`.
    """

    def __init__(
        self, vertices: np.ndarray, sample_points: np.ndarray, triangulate: Triangulator = triangulate_with_scipy
    ) -> None:
        self._vertex_indices, weights = locate_grid_points(vertices, triangulate(vertices), sample_points)
        self._weights = weights[:, None]
        self._shape = sample_points.shape[:-1]

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """Interpolate n × channels `values` at the vertices. Returns ... × channels, float32."""
        return (self._weights @ values.astype(np.float32)[self._vertex_indices]).reshape(*self._shape, -1)


def face_maps(
    crop_landmarks: np.ndarray, size: int = FULL_SIZE, triangulate: Triangulator = triangulate_with_scipy
) -> dict[str, np.ndarray]:
    """Compute the maps that the networks read. They equal the 256 px maps, resized bilinearly to `size`.

    Args:
        crop_landmarks: 68 × 2, (x, y) in crop coordinates.
        size: the maps' resolution, a divisor of 256.
        triangulate: the Delaunay implementation.

    Returns:
        float32 arrays: `uv`, size × size × 3; and `to_canonical` and `from_canonical`, size × size × 2, which are
        (y, x) offsets in crop coordinates.
    """
    face = np.concatenate([crop_landmarks, BORDER])
    canonical = np.concatenate([CANONICAL_XY, BORDER])
    to_canonical = get_canonical_mesh(size, triangulate).interpolate((face - canonical)[:, ::-1])
    from_canonical = Mesh(face, get_sample_grid(size), triangulate).interpolate((canonical - face)[:, ::-1])
    return {
        "uv": compute_uv_map(crop_landmarks, size, triangulate),
        "to_canonical": cv2.resize(to_canonical, (size, size)),
        "from_canonical": cv2.resize(from_canonical, (size, size)),
    }


def compute_uv_map(
    crop_landmarks: np.ndarray, size: int, triangulate: Triangulator = triangulate_with_scipy
) -> np.ndarray:
    """Compute only the `uv` map of `face_maps`."""
    mesh = Mesh(crop_landmarks, get_sample_grid(size), triangulate)
    return cv2.resize(mesh.interpolate(UV_XYZ[:, [1, 0, 2]]), (size, size))


def compute_face_region(crop_landmarks: np.ndarray) -> np.ndarray:
    """Return the paper's soft mask of the face and forehead: 256 × 256, float32 in [0, 1]."""
    vertices = add_forehead(crop_landmarks)
    is_inside = Mesh(vertices, get_sample_grid(FULL_SIZE)).interpolate(np.ones((len(vertices), 1))) > 0.5
    return cv2.GaussianBlur(is_inside[..., 0].astype(np.float32), (5, 5), 0)


def draw_hull_mask(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a float32 mask of `shape[:2]` that is 1 inside the convex hull of n × 2 points, rounded to pixels."""
    mask = np.zeros(shape[:2], np.float32)
    cv2.fillConvexPoly(mask, cv2.convexHull(np.rint(points).astype(np.int32)), (1.0,))
    return mask


@functools.cache
def get_sample_grid(size: int) -> np.ndarray:
    """Return the (x, y) crop coordinates of those pixels of the full grid that a bilinear resize to `size` reads."""
    stride = FULL_SIZE // size
    indices = np.arange(FULL_SIZE)
    if stride > 1:
        indices = (np.arange(size)[:, None] * stride + stride // 2 + (-1, 0)).ravel()
    return np.stack(np.meshgrid(indices, indices), axis=-1) / (FULL_SIZE - 1)


@functools.cache
def get_canonical_mesh(size: int, triangulate: Triangulator = triangulate_with_scipy) -> Mesh:
    """Return the mesh over the canonical landmarks and BORDER, evaluated at `get_sample_grid(size)`."""
    return Mesh(np.concatenate([CANONICAL_XY, BORDER]), get_sample_grid(size), triangulate)
