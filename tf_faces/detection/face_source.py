"""The source of a job's faces: the built-in locator, face-alignment, or landmark files."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tf_faces.detection.face import Face, remove_duplicate_faces
from tf_faces.detection.face_locator import FaceLocator, select_faces_in_rectangle
from tf_faces.detection.fan import FanLandmarkFitter
from tf_faces.detection.options import FaceOptions
from tf_faces.detection.tracker import FaceTracker, TrackedFrame
from tf_faces.errors import InputError
from tf_faces.geometry.landmark_files import find_unambiguous_sidecar, read_landmarks
from tf_faces.media.image_buffer import ImageBuffer, Rectangle
from tf_faces.media.still_image import Photo

if TYPE_CHECKING:
    from tf_faces.media.frame import Frame

Rectangles = Sequence[Rectangle]


class FaceSource:
    """Provides the faces of photos and videos.

    Args:
        landmarks: "auto" detects faces. "fan" also refits their landmarks with face-alignment. "sidecar" reads the
            landmark file beside each photo. Any other value is the path of one landmark file for all images.
        model: The landmark network: a bundled model's name, a model file or a run directory.
        min_face_size: The smallest face to search for, in pixels. 0 derives it from each image's size.

    Attributes:
        accepts_preview: Whether a preview of SEARCH_SIDE_LENGTH pixels is sufficient to find the faces.
        locator: The face locator, or None if the landmarks come from files.
    """

    def __init__(self, landmarks: str | Path = "auto", model: str | Path = "landmarks", min_face_size: int = 0) -> None:
        self.accepts_preview = landmarks == "auto" and not min_face_size
        self._landmarks = landmarks
        self._fan_fitter = FanLandmarkFitter() if landmarks == "fan" else None
        self.locator = FaceLocator(model, min_face_size) if landmarks in ("auto", "fan") else None
        self._fixed_faces = None if self.locator or landmarks == "sidecar" else _read_faces(Path(landmarks))

    @classmethod
    def from_options(cls, options: FaceOptions) -> Self:
        return cls(options.landmarks, options.landmark_model, options.min_face_size)

    def __call__(
        self, image: ImageBuffer, path: Path | None = None, rectangles: Rectangles = (), preview: Photo | None = None
    ) -> list[Face]:
        """Return all faces of an image, in full-size coordinates.

        Args:
            image: The image.
            path: The image's file, which is needed to find a landmark sidecar.
            rectangles: Regions that should each contain a face. One that contains none gets a more sensitive search.
            preview: A downscaled copy to search instead of `image`.

        Raises:
            InputError: The landmark file is missing or invalid, or its landmarks lie outside `image`.
        """
        if self.locator is None:
            faces = self._fixed_faces if self._fixed_faces is not None else _read_sidecar_faces(path)
            if len(select_faces_in_rectangle(faces, (0, 0, image.width, image.height))) < len(faces):
                raise InputError(f"the landmarks lie outside this {image.width} × {image.height} image")
            return faces
        if preview:
            preview_faces = self.locator(preview, 1 / preview.downscale_factor)
            faces = [face.scale_landmarks(preview.downscale_factor) for face in preview_faces]
        else:
            faces = self.locator(image)
        for rectangle in rectangles:
            if not select_faces_in_rectangle(faces, rectangle):
                faces = remove_duplicate_faces(faces + self.locator.search_rectangle(image, rectangle))
        return [self._fan_fitter(image, face) for face in faces] if self._fan_fitter else faces

    def track_faces(self, frames: Iterable["Frame"], rectangles: Rectangles = ()) -> Iterator[TrackedFrame["Frame"]]:
        """Yield each of `frames` with its tracked faces. `rectangles` applies to every detection."""
        if self.locator is None or self._fan_fitter:
            raise InputError(f"videos need --landmarks=auto; received --landmarks={self._landmarks}")
        tracker: FaceTracker[Frame] = FaceTracker(
            lambda frame: self(frame, None, rectangles), self.locator.landmark_fitter
        )
        return tracker((frame, frame.time) for frame in frames)


def is_face_selected(face: Face, rectangles: Rectangles) -> bool:
    """Return whether `face` is centred in one of `rectangles`. Without rectangles, every face is selected."""
    return not rectangles or any(select_faces_in_rectangle([face], rectangle) for rectangle in rectangles)


def _read_faces(landmark_path: Path) -> list[Face]:
    return [Face(landmarks) for landmarks in read_landmarks(landmark_path)]


def _read_sidecar_faces(photo_path: Path | None) -> list[Face]:
    sidecar_path = None if photo_path is None else find_unambiguous_sidecar(photo_path)
    if sidecar_path is None:
        raise InputError("no .npy or .pts landmark file beside the photo")
    return _read_faces(sidecar_path)
