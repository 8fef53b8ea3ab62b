"""The input crop of the landmark network, shared by inference, training and export."""

import numpy as np

from tf_faces.geometry.crop import Crop
from tf_faces.geometry.landmarks import compute_bounding_box, compute_roll, rotate_points

# The side length of the network's input, in pixels.
LANDMARK_CROP_SIZE = 64
# The crop's side length over the longer side of the upright landmarks' bounding box.
LANDMARK_CROP_SCALE = 1.45


def compute_landmark_crop(landmarks: np.ndarray) -> Crop:
    """Return the crop in which a face is upright and centred. `landmarks` is 68 × 2, in pixels."""
    angle = compute_roll(landmarks)
    upright_box = compute_bounding_box(rotate_points(landmarks, -angle))
    centre = rotate_points((upright_box[:2] + upright_box[2:]) / 2, angle)
    return Crop.from_centre(centre, LANDMARK_CROP_SCALE * float(max(upright_box[2:] - upright_box[:2])), angle)
