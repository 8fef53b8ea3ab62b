"""The frontal mean face of the ICT Face Model (Li et al. 2020; MIT licence), and its fit to landmarks."""

import functools
from pathlib import Path

import cv2
import numpy as np

from tf_faces.geometry.crop import Crop
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.geometry.spline import interpolate_spline

SIZE = 128  # The resolution of the mean face's maps.
FRAME = Crop(-1.0, -1.1, 2.0)  # The area that the maps cover, in face widths, with y down.
PATH = Path(__file__).parent.parent / "assets" / "mean_face.npz"
# The spline's control points. They exclude the inner lips, which coincide in the mean face.
_CONTROL_INDICES = np.r_[0:17:2, 17:27:2, 27:60]
_POSE_INDICES = np.r_[17:48, 0, 16, 48, 54]  # Brows, nose and eyes, the ends of the jaw, and the mouth's corners.
_SPLINE_GRID_SIZE = 24  # The spline is evaluated at this resolution, and upsampled bilinearly.


@functools.cache
def load_arrays() -> dict[str, np.ndarray]:
    """Return float32 `landmarks` (68 × 3, y up) and `depth` (SIZE × SIZE), in face widths, and `normals`."""
    with np.load(PATH) as arrays:
        return {name: arrays[name].astype(np.float32) for name in arrays.files}


def get_landmarks_2d() -> np.ndarray:
    """Return the mean face's 68 × 2 landmarks, in the pixels of its maps."""
    return FRAME.to_crop(load_arrays()["landmarks"][:, :2] * (1, -1)) * SIZE


@functools.cache
def get_skin_mask() -> np.ndarray:
    """Return a SIZE × SIZE mask that is 1 on the face, except on its brows, eyes and lips."""
    landmarks = get_landmarks_2d()
    shape = (SIZE, SIZE)
    feature_ranges = ((17, 22), (22, 27), (36, 42), (42, 48), (48, 60))
    feature_mask = np.max([draw_hull_mask(landmarks[start:stop], shape) for start, stop in feature_ranges], 0)
    return cv2.erode(draw_hull_mask(landmarks, shape) * (1 - feature_mask), np.ones((3, 3), np.uint8))


def warp_to_face(values: np.ndarray, landmarks: np.ndarray, size: int) -> np.ndarray:
    """Warp a SIZE × SIZE map of the mean face onto the face with `landmarks`, in pixels, in a size × size image."""
    return _warp_with_spline(values, get_landmarks_2d(), landmarks, size)


def warp_from_face(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Warp the face with `landmarks`, in pixels of `image`, onto the mean face. Returns SIZE × SIZE × channels."""
    return _warp_with_spline(image, landmarks, get_landmarks_2d(), SIZE)


def estimate_pose(landmarks: np.ndarray) -> np.ndarray:
    """Return the 3 × 3 rotation from the mean face to the face with 68 × 2 `landmarks`, for an orthographic camera."""
    model_points = load_arrays()["landmarks"][_POSE_INDICES]
    image_points = landmarks[_POSE_INDICES] * (1, -1)
    camera = np.linalg.lstsq(model_points - model_points.mean(axis=0), image_points - image_points.mean(axis=0))[0].T
    left_vectors, _, right_vectors = np.linalg.svd(camera, full_matrices=False)
    x_axis, y_axis = left_vectors @ right_vectors
    return np.stack([x_axis, y_axis, np.cross(x_axis, y_axis)])


def _warp_with_spline(image: np.ndarray, source: np.ndarray, target: np.ndarray, size: int) -> np.ndarray:
    """Move `source` landmarks to `target` by a thin-plate spline. A triangle mesh would leave creases in normals."""
    # The grid extends one cell beyond each edge, so that upsampling never has to extrapolate.
    steps = (np.arange(-1, _SPLINE_GRID_SIZE + 1) + 0.5) / _SPLINE_GRID_SIZE
    grid = np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    positions = interpolate_spline(target[_CONTROL_INDICES] / size, source[_CONTROL_INDICES] - 0.5, grid, 2e-4)
    coarse_positions = positions.reshape(len(steps), len(steps), 2)
    scale = _SPLINE_GRID_SIZE / size
    upsampling = np.array([[scale, 0, 0.5 + scale / 2], [0, scale, 0.5 + scale / 2]])
    positions = cv2.warpAffine(
        coarse_positions.astype(np.float32), upsampling, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    )
    return cv2.remap(image, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
