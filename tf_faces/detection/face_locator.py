"""Locating faces of any size and roll angle: detection, landmark fitting and verification."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tf_faces.detection.detector import ONET_SIZE, Detections, FaceDetector
from tf_faces.detection.face import Face, remove_duplicate_faces
from tf_faces.detection.landmark_crop import compute_landmark_crop
from tf_faces.detection.landmark_fitter import LandmarkFitter
from tf_faces.geometry.crop import Crop, warp_image
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.landmarks import rotate_points
from tf_faces.media.image_buffer import Box, ImageBuffer, Rectangle, compute_halving_scale, resize_pixels
from tf_faces.media.still_image import Photo

# The landmark network's logit above which a candidate can be a face.
_LANDMARK_THRESHOLD = 2.5
# The threshold for the sum of that logit and the detector's. A deep shadow lowers only the detector's.
_JOINT_THRESHOLD = 6.9
# A face is large above this fraction of the image's longer side.
_LARGE_FACE_FRACTION = 0.4
# A large upright candidate is rarely a false positive, and scores less in profile or when occluded.
_LARGE_FACE_LANDMARK_THRESHOLD = 1.5
_LARGE_FACE_JOINT_THRESHOLD = 4.5
# The detector's logit above which a detection in a rotated image is a candidate.
_ROTATED_DETECTION_THRESHOLD = 1.4

# The detector's input is downscaled no further than leaves the smallest face this size, in pixels.
_DETECTOR_FACE_SIZE = 20
# By default, the smallest face is the larger of this size in pixels and this fraction of the image's longer side.
_DEFAULT_MIN_FACE_SIZE = 40
_DEFAULT_MIN_FACE_FRACTION = 0.02
# An image that is downscaled to this longer side, in pixels, is large enough for the default search.
SEARCH_SIDE_LENGTH = round(_DEFAULT_MIN_FACE_SIZE / _DEFAULT_MIN_FACE_FRACTION)
# The detector's box includes the forehead, so its minimum size can exceed that of the landmarks by this factor.
_DETECTOR_SIZE_FACTOR = 1.1
# The number of landmark fits for each candidate. Each uses the crop of the previous fit.
_FIT_ITERATION_COUNT = 3
# The maximum side length of the image with equalised contrast, in pixels.
_EQUALIZED_SIDE_LENGTH = 1000
# The detector's input is brightened until its 98th percentile has this 8-bit level.
_TARGET_BRIGHTNESS = 200

# The (roll angle in degrees, factor on the minimum face size) of each image in one detector call.
_SearchPass = Sequence[tuple[float, float]]
# Rotated faces are rare, so the first pass includes only large ones.
_PRIMARY_PASS = ((0, 1), (90, 3), (-90, 3))
_FALLBACK_PASS = ((90, 1.25), (-90, 1.25), (45, 1.5), (-45, 1.5), (180, 2))
_UPRIGHT_PASS = ((0, 1),)
_EQUALIZED_PASS = ((0, 1.5),)


@dataclasses.dataclass(frozen=True)
class _RotatedImage:
    """A detector input in which faces with a roll of `angle` degrees are upright.

    Attributes:
        angle: The roll angle.
        pixels: The rotated and downscaled image, uint8 RGB.
        min_face_size: The smallest face to detect, in pixels of `pixels`.
        scale: The size of `pixels` relative to the source image.
        origin: The position (x, y) of the top left corner of `pixels` in the downscaled source image.
    """

    angle: float
    pixels: np.ndarray
    min_face_size: float
    scale: float
    origin: np.ndarray

    @classmethod
    def from_image(cls, image: np.ndarray, angle: float, min_face_size: float) -> "_RotatedImage":
        if not angle:
            return cls(0, image, min_face_size, 1, np.zeros(2))
        scale = compute_halving_scale(min_face_size / _DETECTOR_FACE_SIZE)
        size = np.ceil(np.array(image.shape[1::-1]) * scale)
        axes = rotate_points(np.eye(2), angle)
        rotated_size = np.rint(np.abs(axes) @ size)
        origin = size / 2 - rotated_size / 2 @ axes
        downscaled = resize_pixels(image, (int(size[0]), int(size[1])))
        matrix = np.column_stack([axes.T, origin])
        pixels = warp_image(downscaled, matrix, (int(rotated_size[0]), int(rotated_size[1])))
        return cls(angle, pixels, min_face_size * scale, scale, origin)

    def compute_candidates(self, detections: Detections) -> list[tuple[np.ndarray, float, float]]:
        """Return the centre and side length of each initial landmark crop in the source image, and its score."""
        boxes, scores = detections
        if self.angle:
            is_candidate = scores > _ROTATED_DETECTION_THRESHOLD
            boxes = boxes[is_candidate]
            scores = scores[is_candidate]
        # The detector's box includes the forehead, so the landmarks' centre is below the box's.
        centres = np.stack([(boxes[:, 0] + boxes[:, 2]) / 2, 0.4 * boxes[:, 1] + 0.6 * boxes[:, 3]], axis=1)
        centres = (rotate_points(centres, self.angle) + self.origin) / self.scale
        side_lengths = 1.15 * (boxes[:, 2:] - boxes[:, :2]).max(axis=1) / self.scale
        return list(zip(centres, side_lengths.tolist(), scores.tolist(), strict=True))


class FaceLocator:
    """Detects faces and fits their landmarks.

    Args:
        model: The landmark network: a bundled model's name, a model file or a run directory.
        min_face_size: The smallest face to search for, in pixels. 0 derives it from each image's size.
    """

    def __init__(self, model: str | Path = "landmarks", min_face_size: int = 0) -> None:
        self._detector = FaceDetector()
        self.landmark_fitter = LandmarkFitter(model)
        self._min_face_size = min_face_size

    def __call__(self, image: ImageBuffer, scale: float = 1) -> list[Face]:
        """Find all faces.

        Args:
            image: The image to search.
            scale: If `image` is a preview, its size relative to the full image, to which the size limits apply.

        Returns:
            The faces in the coordinates of `image`, largest first.
        """
        region = (0, 0, image.width, image.height)
        relative_size = _DEFAULT_MIN_FACE_FRACTION * max(region)
        min_size = self._min_face_size * scale or max(_DEFAULT_MIN_FACE_SIZE * scale, relative_size)
        faces = self._search_region(image, region, min_size) or self._search_equalized_image(image, min_size)
        # A face near the limit indicates a group photo. The finer search takes up to four times as long.
        finer_size = max(_DEFAULT_MIN_FACE_SIZE * scale, relative_size / 2)
        if not self._min_face_size and finer_size < min_size and faces and max(faces[-1].box[2:]) < 2 * min_size:
            faces = self._search_region(image, region, finer_size, (_UPRIGHT_PASS,), faces)
        return faces

    def search_rectangle(self, image: ImageBuffer, rectangle: Rectangle) -> list[Face]:
        """Return the faces centred in `rectangle`. If none is detected, landmarks are fitted to `rectangle` itself."""
        size = np.array(rectangle[2:])
        centre = np.array(rectangle[:2]) + size / 2
        region = Crop.from_centre(centre, 2 * float(size.max())).get_bounds(image.width, image.height)
        left, top, right, bottom = region
        if right <= left or bottom <= top:
            return []
        relative_size = _DEFAULT_MIN_FACE_FRACTION * max(right - left, bottom - top)
        min_size = max(min(_DEFAULT_MIN_FACE_SIZE, size.min() / 2), relative_size, 4)
        faces = select_faces_in_rectangle(self._search_region(image, region, min_size), rectangle)
        if faces:
            return faces
        face = self._fit_landmarks(image, Crop.from_centre(centre, 1.3 * size.max()), min_confidence=0)
        return select_faces_in_rectangle([face], rectangle) if face and face.confidence > 0.3 else []

    def _search_equalized_image(self, image: ImageBuffer, min_size: float) -> list[Face]:
        """Search a copy with locally equalised contrast (CLAHE), in which a deep shadow hides less of a face."""
        scale = min(_EQUALIZED_SIDE_LENGTH / max(image.width, image.height), 1)
        width = math.ceil(scale * image.width)
        height = math.ceil(scale * image.height)
        lightness, *chroma = cv2.split(cv2.cvtColor(image.read_full_image((width, height)), cv2.COLOR_RGB2Lab))
        lab = cv2.merge([cv2.createCLAHE(3, (4, 4)).apply(lightness), *chroma])
        equalized = Photo.from_array(cv2.cvtColor(lab, cv2.COLOR_Lab2RGB))
        scaled_min_size = max(scale * min_size, _DETECTOR_FACE_SIZE)
        faces = self._search_region(equalized, (0, 0, width, height), scaled_min_size, (_EQUALIZED_PASS,))
        return [face.scale_landmarks(1 / scale) for face in faces]

    def _search_region(
        self,
        image: ImageBuffer,
        region: Box,
        min_size: float,
        passes: Sequence[_SearchPass] = (_PRIMARY_PASS, _FALLBACK_PASS),
        known_faces: Sequence[Face] = (),
    ) -> list[Face]:
        """Run `passes` in order until there is a face.

        Args:
            image: The image to search.
            region: The part of `image` to run the detector on.
            min_size: The smallest face to search for, in pixels of `image`.
            passes: The rotations of each detector call.
            known_faces: Faces that need not be fitted again.

        Returns:
            `known_faces` and the new faces, largest first.
        """
        origin = np.array(region[:2])
        size = np.subtract(region[2:], region[:2])
        scale = compute_halving_scale(min_size / _DETECTOR_FACE_SIZE)
        width, height = np.ceil(size * scale).astype(int).tolist()
        preview = _normalise_exposure(image.read_region(region, (width, height)))
        faces = list(known_faces)
        for search_pass in passes:
            rotations = [
                _RotatedImage.from_image(preview, angle, size_factor * _DETECTOR_SIZE_FACTOR * min_size * scale)
                for angle, size_factor in search_pass
            ]
            detections_by_rotation = self._detector(
                [rotation.pixels for rotation in rotations], [rotation.min_face_size for rotation in rotations]
            )
            for rotation, detections in zip(rotations, detections_by_rotation, strict=True):
                for preview_centre, preview_length, score in rotation.compute_candidates(detections):
                    centre = origin + preview_centre * size / (width, height)
                    side_length = preview_length / scale
                    central_rectangle = (*(centre - side_length / 4), side_length / 2, side_length / 2)
                    if select_faces_in_rectangle(faces, central_rectangle):
                        continue
                    crop = Crop.from_centre(centre, side_length, rotation.angle)
                    face = self._fit_landmarks(image, crop, min_confidence=0.1)
                    # Each rotation adds false positives, so `min_size` is a strict limit for rotated faces.
                    if not face or (rotation.angle and max(face.box[2:]) < min_size):
                        continue
                    if self._is_confirmed(image, face, -np.inf if rotation.angle else score):
                        faces.append(face)
            if faces:
                break
        return sorted(remove_duplicate_faces(faces), key=lambda face: -face.box[2] * face.box[3])

    def _is_confirmed(self, image: ImageBuffer, face: Face, detection_logit: float) -> bool:
        """Verify `face` with the landmark network's logit and O-Net's on an upright crop of the full-size image.

        `detection_logit` is the score of the original detection, or -inf if that was in a rotated image.
        """
        crop = compute_landmark_crop(face.landmarks)
        head_crop = Crop.from_centre(crop.to_image(np.array([0.5, 0.42])), 0.9 * crop.side_length, crop.angle)
        head_pixels = cv2.convertScaleAbs(read_crop(image, head_crop, ONET_SIZE), alpha=255)
        onet_logit = self._detector.score_crop(_normalise_exposure(head_pixels))
        landmark_logit = np.log(face.confidence / (1 - face.confidence + 1e-6))
        is_large = max(face.box[2:]) > _LARGE_FACE_FRACTION * max(image.width, image.height)
        if not (is_large and np.isfinite(detection_logit)):
            return landmark_logit > _LANDMARK_THRESHOLD and landmark_logit + onet_logit > _JOINT_THRESHOLD
        joint_logit = landmark_logit + max(onet_logit, detection_logit)
        if landmark_logit > _LARGE_FACE_LANDMARK_THRESHOLD:
            return joint_logit > _LARGE_FACE_JOINT_THRESHOLD
        return landmark_logit > 0 and joint_logit > _JOINT_THRESHOLD

    def _fit_landmarks(self, image: ImageBuffer, crop: Crop, min_confidence: float) -> Face | None:
        """Fit iteratively, starting from `crop`. Returns None as soon as a fit is below `min_confidence`."""
        for _ in range(_FIT_ITERATION_COUNT):
            face = self.landmark_fitter(image, crop)
            if face.confidence < min_confidence:
                return None
            crop = compute_landmark_crop(face.landmarks)
        return face


def select_faces_in_rectangle(faces: list[Face], rectangle: Rectangle) -> list[Face]:
    """Return the faces whose mean landmark lies in `rectangle` (x, y, width, height), edges included."""
    selected_faces = []
    for face in faces:
        offset = face.landmarks.mean(axis=0) - rectangle[:2]
        if ((offset >= 0) & (offset <= rectangle[2:])).all():
            selected_faces.append(face)
    return selected_faces


def _normalise_exposure(pixels: np.ndarray) -> np.ndarray:
    """Brighten underexposed uint8 RGB, in which the detector misses faces, by a factor of at most 10."""
    brightness = float(np.percentile(np.maximum.reduce(cv2.split(pixels[::4, ::4])), 98))
    if brightness >= _TARGET_BRIGHTNESS:
        return pixels
    return cv2.convertScaleAbs(pixels, alpha=_TARGET_BRIGHTNESS / max(brightness, 20))
