"""The 68 iBUG landmarks: constant tables, and measurements and transforms of (x, y) points."""

import json
from pathlib import Path

import numpy as np

_TABLES = json.loads(Path(__file__).with_name("landmark_tables.json").read_text())
UV_XYZ = np.array(_TABLES["uv_xyz"], np.float32)  # 68 × 3: the value of the UV map at each landmark.
CANONICAL_XY = np.array(_TABLES["canonical_xy"], np.float32)  # 68 × 2: the canonical face, in crop coordinates.

JAW = slice(0, 17)
EYES = slice(36, 48)
MOUTH = slice(48, 68)
# For each landmark, the index of its counterpart on the other side of the face.
MIRROR_ORDER = np.r_[
    16:-1:-1, 26:16:-1, 27:31, 35:30:-1, 45:41:-1, 47, 46, 39:35:-1, 41, 40, 54:47:-1, 59:54:-1, 64:59:-1, 67:64:-1
]


def mirror_landmarks(landmarks: np.ndarray, width: float) -> np.ndarray:
    """Return the 68 × 2 landmarks of a horizontally flipped image of `width`, with left and right points swapped."""
    return (landmarks * np.array([-1, 1], np.float32) + np.array([width, 0], np.float32))[MIRROR_ORDER]


def compute_bounding_box(points: np.ndarray) -> np.ndarray:
    """Return (left, top, right, bottom) of n × 2 points."""
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def compute_face_size(landmarks: np.ndarray) -> float:
    """Return the square root of the area of the landmarks' bounding box."""
    return float(np.sqrt(np.ptp(landmarks, axis=0).prod()))


def compute_roll(landmarks: np.ndarray) -> float:
    """Return the face's clockwise rotation from upright, in degrees.

    It uses the line from the eyes to the mouth, because the line between the eyes is degenerate in profile.
    """
    x, y = landmarks[MOUTH].mean(axis=0) - landmarks[EYES].mean(axis=0)
    return float(np.degrees(np.arctan2(-x, y)))


def add_forehead(landmarks: np.ndarray) -> np.ndarray:
    """Append 17 forehead points, the jaw reflected upward, to 68 × 2 landmarks. Returns 85 × 2."""
    forehead = landmarks[JAW].copy()
    forehead[:, 1] = forehead[0, 1] - 0.8 * (forehead[:, 1] - forehead[0, 1])
    return np.concatenate([landmarks, forehead])


def rotate_points(points: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate ... × 2 points about the origin, clockwise in image coordinates (y down)."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return points @ np.array([[cos, sin], [-sin, cos]])
