"""Tracking faces through a video."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tf_faces.detection.face import Face
from tf_faces.detection.landmark_crop import compute_landmark_crop
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.media.image_buffer import ImageBuffer

# The longest time between two detections.
_DETECTION_INTERVAL_SECONDS = 1.0
# The number of frames through which a newly detected face can be tracked backward.
_BUFFERED_FRAME_COUNT = 30
# A fit below this confidence is a missed frame.
_MIN_CONFIDENCE = 0.4
# A track ends after more consecutive missed frames than this.
_MAX_MISSED_FRAMES = 2
# The motion, in face sizes per frame, from which landmarks are no longer smoothed.
_MAX_SMOOTHED_MOTION = 0.03
# The weight of a new fit in the smoothed landmarks of a stationary face.
_MIN_UPDATE_WEIGHT = 0.25
# The width and height at which consecutive frames are compared, in pixels.
_THUMBNAIL_SIZE = (32, 18)
# A scene cut is a frame difference, in 8-bit levels, above this plus _CUT_FACTOR times the recent mean difference.
_CUT_THRESHOLD = 14
_CUT_FACTOR = 3


@dataclasses.dataclass(frozen=True)
class TrackedFrame[ImageT: ImageBuffer]:
    image: ImageT
    faces: dict[int, Face]
    """Keyed by track ID."""
    is_cut: bool
    """Whether this is the first frame of a scene."""


@dataclasses.dataclass
class _Track:
    face: Face
    missed_frame_count: int = 0


class SceneCutDetector:
    """Detects frame differences that are large both absolutely and relative to the preceding ones."""

    def __init__(self) -> None:
        self._previous_thumbnail: np.ndarray | None = None
        self._recent_distances = collections.deque([0.0], maxlen=5)

    def __call__(self, image: ImageBuffer) -> bool:
        """Return whether `image`, the next frame of the video, starts a scene. The first frame does."""
        thumbnail = image.read_full_image(_THUMBNAIL_SIZE).astype(np.float32)
        previous_thumbnail = self._previous_thumbnail
        self._previous_thumbnail = thumbnail
        if previous_thumbnail is None:
            return True
        difference = thumbnail - previous_thumbnail
        # Chroma has extra weight, because a moving shadow changes mostly brightness.
        distance = float(np.abs(difference).mean() + 2 * np.abs(np.diff(difference, axis=2)).mean())
        is_cut = distance > _CUT_THRESHOLD + _CUT_FACTOR * np.mean(self._recent_distances)
        if not is_cut:
            self._recent_distances.append(distance)
        return bool(is_cut)


class FaceTracker[ImageT: ImageBuffer]:
    """Detects faces at scene cuts, when a track ends and once a second, and refits their landmarks in between.

    Args:
        find_faces: Returns all faces of a frame.
        fit_landmarks: Returns the face in a crop of a frame.
    """

    def __init__(
        self, find_faces: Callable[[ImageBuffer], list[Face]], fit_landmarks: Callable[[ImageBuffer, Crop], Face]
    ) -> None:
        self._find_faces = find_faces
        self._fit_landmarks = fit_landmarks

    def __call__(self, frames: Iterable[tuple[ImageT, float]]) -> Iterator[TrackedFrame[ImageT]]:
        """Track the faces of one video.

        Args:
            frames: Each frame with its time in seconds.

        Yields:
            Each frame with its faces, _BUFFERED_FRAME_COUNT frames after it was read. A track ID is never reused,
            and no track continues across a scene cut.
        """
        cut_detector = SceneCutDetector()
        track_ids = itertools.count()
        detection_time = -np.inf
        tracks: dict[int, _Track] = {}
        buffer: collections.deque[TrackedFrame[ImageT]] = collections.deque()
        for image, time in frames:
            frame = TrackedFrame(image, {}, cut_detector(image))
            previous_tracks = {} if frame.is_cut else tracks
            tracks = {}
            for track_id, track in previous_tracks.items():
                if self._update_track(track, image) and _is_new_face(track.face, frame):
                    tracks[track_id] = track
                    frame.faces[track_id] = track.face

            has_lost_track = len(tracks) < len(previous_tracks)
            if frame.is_cut or has_lost_track or abs(time - detection_time) >= _DETECTION_INTERVAL_SECONDS:
                detection_time = time
                for face in self._find_faces(image):
                    if _is_new_face(face, frame):
                        track_id = next(track_ids)
                        tracks[track_id] = _Track(face)
                        frame.faces[track_id] = face
                        self._extend_track_backward(track_id, face, () if frame.is_cut else reversed(buffer))

            buffer.append(frame)
            if len(buffer) > _BUFFERED_FRAME_COUNT:
                yield buffer.popleft()
        yield from buffer

    def _extend_track_backward(self, track_id: int, face: Face, earlier_frames: Iterable[TrackedFrame[ImageT]]) -> None:
        """Add the face to `earlier_frames`, latest first, until the track is lost or the scene starts."""
        track = _Track(face)
        for frame in earlier_frames:
            if not self._update_track(track, frame.image) or not _is_new_face(track.face, frame):
                return
            frame.faces[track_id] = track.face
            if frame.is_cut:
                return

    def _update_track(self, track: _Track, image: ImageBuffer) -> bool:
        """Refit `track` in an adjacent frame, and return whether it continues."""
        previous_landmarks = track.face.landmarks
        face = self._fit_landmarks(image, compute_landmark_crop(previous_landmarks))
        displacement = float(np.linalg.norm((face.landmarks - previous_landmarks).mean(axis=0)))
        motion = displacement / compute_face_size(previous_landmarks)
        if motion > 2 * _MAX_SMOOTHED_MOTION:
            face = self._fit_landmarks(image, compute_landmark_crop(face.landmarks))
        if face.confidence < _MIN_CONFIDENCE:
            track.missed_frame_count += 1
            return track.missed_frame_count <= _MAX_MISSED_FRAMES
        weight = float(np.clip(motion / _MAX_SMOOTHED_MOTION, _MIN_UPDATE_WEIGHT, 1))
        track.face = Face(previous_landmarks + weight * (face.landmarks - previous_landmarks), face.confidence)
        track.missed_frame_count = 0
        return True


def _is_new_face(face: Face, frame: TrackedFrame) -> bool:
    return not any(face.is_duplicate_of(other) for other in frame.faces.values())
