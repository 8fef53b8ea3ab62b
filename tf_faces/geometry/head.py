"""An approximate head from 68 landmarks: its depth map, its mask, and its rotation about the vertical axis."""

import cv2
import numpy as np

from tf_faces.geometry import mean_face
from tf_faces.geometry.landmarks import add_forehead, compute_face_size
from tf_faces.geometry.maps import draw_hull_mask


def estimate_head_depth(landmarks: np.ndarray, size: int) -> np.ndarray:
    """Warp the mean face's depth map onto a face.

    Args:
        landmarks: 68 × 2, in the pixels of a size × size image.

    Returns:
        size × size: the distance toward the camera, in face sizes. It is 0 away from the head.
    """
    depth = mean_face.warp_to_face(mean_face.load_arrays()["depth"], landmarks, size)
    return cv2.GaussianBlur(depth, (0, 0), compute_face_size(landmarks) / 90)


def estimate_person_mask(landmarks: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Approximate the mask of the head, hair and neck, for a portrait that has no mask file.

    Args:
        landmarks: 68 × 2, in pixels.
        shape: the image's shape.

    Returns:
        height × width, float32 in [0, 1].
    """
    face_points = add_forehead(landmarks)
    centre = face_points.mean(axis=0)
    face_size = compute_face_size(landmarks)
    head_points = np.concatenate([face_points, centre + 1.22 * (face_points[68:] - centre)])
    neck_points = np.concatenate([face_points[[3, 13]], face_points[[2, 14]] + (0, 1.5 * face_size)])
    mask = np.maximum(draw_hull_mask(head_points, shape), draw_hull_mask(neck_points, shape))
    return cv2.GaussianBlur(mask, (0, 0), face_size / 60)


def rotate_head(
    layers: list[np.ndarray], height: np.ndarray, landmarks: np.ndarray, degrees: float
) -> tuple[list[np.ndarray], np.ndarray]:
    """Rotate a head about the vertical axis, toward the image's right.

    Args:
        layers: square images of the same size as `height`.
        height: the distance of each pixel toward the camera, in pixels.
        landmarks: 68 × 2, in pixels.
        degrees: the yaw angle.

    Returns:
        The rotated layers and landmarks. Occluded landmarks move to the head's contour, as in the iBUG convention.
    """
    size = len(height)
    columns, rows = np.meshgrid(*[np.arange(size, dtype=np.float32)] * 2)
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    x, y = np.clip(np.rint(landmarks), 0, size - 1).astype(int).T
    axis_x = landmarks[:, 0].mean()
    axis_height = 0.6 * height[y, x].mean()
    target_columns = axis_x + (columns - axis_x) * cos + (height - axis_height) * sin
    # Near surfaces occlude far ones, so the mapping must increase strictly along each row.
    target_columns = np.maximum.accumulate(target_columns, axis=1) + 1e-3 * columns
    target_columns[:, 0] = -size
    target_columns[:, -1] = 2 * size
    # The offsets keep the rows disjoint, so that one interpolation inverts all of them.
    row_offsets = 8.0 * size * rows.astype(np.float64)
    source_columns = np.array(
        np.interp(columns + row_offsets, (target_columns + row_offsets).ravel(), columns.ravel()), np.float32
    )
    rotated_landmarks = landmarks.copy()
    rotated_landmarks[:, 0] += np.where((x > 0) & (x < size - 1), target_columns[y, x] - x, 0)
    return [cv2.remap(layer, source_columns, rows, cv2.INTER_LINEAR) for layer in layers], rotated_landmarks
