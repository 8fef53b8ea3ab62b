"""The paper's landmark network, FAN (Bulat and Tzimiropoulos 2017), from the optional face-alignment package."""

import threading
import warnings

import numpy as np

from tf_faces.detection.face import Face
from tf_faces.detection.landmark_crop import compute_landmark_crop
from tf_faces.errors import InputError
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.media.colour import convert_dtype
from tf_faces.media.image_buffer import ImageBuffer

_INSTALL_COMMAND = 'pip install ".[fan]" && pip install --no-deps face-alignment'
# The side length of the crop that is passed to face-alignment, in pixels.
_CROP_SIZE = 384
# That crop's extent relative to the landmark crop.
_CROP_SCALE = 1.4
# The box that face-alignment's detector would return for that crop.
_FACE_BOX = np.array([0.27, 0.18, 0.73, 0.76]) * _CROP_SIZE


class FanLandmarkFitter:
    """Refits the landmarks of located faces. Raises InputError if the package or its weights are unavailable."""

    def __init__(self) -> None:
        try:
            import face_alignment
        except ImportError as error:
            raise InputError(f"--landmarks=fan needs the extra: {_INSTALL_COMMAND} ({error})") from error
        try:
            self._network = face_alignment.FaceAlignment(
                face_alignment.LandmarksType.TWO_D, device="cpu", face_detector="folder", compile=False
            )
        except OSError as error:
            raise InputError(f"face-alignment could not download its weights: {error}") from error
        self._lock = threading.Lock()

    def __call__(self, image: ImageBuffer, face: Face) -> Face:
        """Return `face` with FAN's landmarks and its original confidence."""
        landmark_crop = compute_landmark_crop(face.landmarks)
        centre = landmark_crop.to_image(np.full(2, 0.5))
        crop = Crop.from_centre(centre, _CROP_SCALE * landmark_crop.side_length, landmark_crop.angle)
        pixels = convert_dtype(read_crop(image, crop, _CROP_SIZE), np.uint8)
        with self._lock, warnings.catch_warnings(action="ignore"):
            (landmarks,) = self._network.get_landmarks_from_image(pixels, detected_faces=[_FACE_BOX])
        return Face(crop.to_image(landmarks / _CROP_SIZE), face.confidence)
