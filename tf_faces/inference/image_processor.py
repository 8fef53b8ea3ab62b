"""Finding and correcting the faces of a photo or a stream of frames."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tf_faces.detection.face import Face
from tf_faces.detection.face_locator import SEARCH_SIDE_LENGTH
from tf_faces.detection.face_source import FaceSource, Rectangles, is_face_selected
from tf_faces.errors import UsageError
from tf_faces.inference.compositing import Correction, FaceResult, create_correction
from tf_faces.inference.face_corrector import CorrectionSettings, FaceCorrector
from tf_faces.inference.litert_backend import ImageCrops, LiteRtBackend
from tf_faces.inference.video_corrector import VideoCorrector
from tf_faces.media.image_buffer import ImageBuffer
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.still_image import Photo
from tf_faces.workers import map_on_shared_pool

if TYPE_CHECKING:
    from tf_faces.media.frame import Frame

# How far below its threshold the screener's logit on a preview still leads to a full decode. Of 133 real faces with a
# cast shadow, each halved from 48 px and from 96 px, none that passes the screener at full size falls further.
_PREVIEW_LOGIT_MARGIN = 1.5


@dataclasses.dataclass(frozen=True)
class ImageProcessor:
    """Computes the corrections of an image without modifying it. `apply_corrections` then applies them.

    Attributes:
        backend: the networks.
        face_source: detects the faces, or reads their landmarks from files.
        settings: the requested correction.
        rectangles: each (x, y, width, height) in pixels. If there are any, only faces centred in one are processed.
    """

    backend: LiteRtBackend
    face_source: FaceSource
    settings: CorrectionSettings = dataclasses.field(default_factory=CorrectionSettings)
    rectangles: Rectangles = ()

    def __post_init__(self) -> None:
        if self.settings.fill and not self.backend.generator_config.has_fill:
            raise UsageError(
                f"this model has no fill light, unlike the default model; received fill={self.settings.fill}"
            )

    def process_image(
        self, image: ImageBuffer, path: Path | None = None, faces: list[Face] | None = None
    ) -> list[FaceResult]:
        """Compute the correction of each selected face.

        Args:
            image: a photo or a video frame.
            path: the file of `image`, if it has one.
            faces: every face in `image`; None finds them.

        Returns:
            One result for each face that `rectangles` selects, whether or not it has a shadow.
        """
        if faces is None:
            faces = self.find_faces(image, path, self.rectangles)
        indexes = [index for index, face in enumerate(faces) if is_face_selected(face, self.rectangles)]
        process_face = functools.partial(self.process_face, image, faces)
        return list(map_on_shared_pool(process_face, indexes) if len(indexes) > 1 else map(process_face, indexes))

    def process_face(self, image: ImageBuffer, faces: list[Face], index: int, logit: float | None = None) -> FaceResult:
        """Compute the correction of `faces[index]`.

        Args:
            image: a photo or a video frame.
            faces: every face in `image`. The other faces are masked out of the gain.
            index: the face to correct.
            logit: the gate's logit from an earlier result for this face; None runs the gate.
        """
        corrector = FaceCorrector(self.backend)
        face = faces[index]
        crops = self.create_crops(image, faces, index)
        log_gain, face_logit = corrector.correct_face(crops, self.settings, logit)
        has_shadow = face_logit >= corrector.get_threshold_logit(self.settings)
        correction = create_correction(image, crops.crop, face.landmarks, log_gain[0])
        return FaceResult(index, face, face_logit, has_shadow, correction)

    def create_crops(self, image: ImageBuffer, faces: list[Face], index: int) -> ImageCrops:
        """Return the pixels and geometry of `faces[index]`, with the other faces as its neighbours."""
        other_landmarks = [other.landmarks for other in faces if other is not faces[index]]
        return ImageCrops(image, faces[index].landmarks, self.backend.generator_config, other_landmarks)

    def process_video(
        self, frames: Iterable["Frame"], use_sharing: bool = True, use_temporal_filter: bool = True
    ) -> Iterator[tuple["Frame", list[FaceResult]]]:
        """Track the faces of one video, and compute their corrections. `VideoCorrector` describes the two options.

        Yields:
            Each frame, in order, with the results of its selected faces. Once a face has been centred in one of
            `rectangles`, it stays selected until its track ends.
        """
        corrector = VideoCorrector(self.backend, self.settings, use_sharing, use_temporal_filter)
        selected_numbers: set[int] = set()
        for frame, results in corrector(self.face_source.track_faces(frames, self.rectangles)):
            selected_results = [
                result
                for result in results
                if result.number in selected_numbers or is_face_selected(result.face, self.rectangles)
            ]
            selected_numbers = {result.number for result in selected_results}
            yield frame, selected_results

    def find_faces(self, image: ImageBuffer, path: Path | None, rectangles: Rectangles) -> list[Face]:
        """Return every face in `image`. Each of `rectangles` that contains none is searched again, in more detail.

        A large JPEG is searched in the reduced decode that `classify_preview` gets, so that both find the same faces.
        """
        is_jpeg = isinstance(image, Photo) and image.origin.format == "JPEG"
        is_large = max(image.width, image.height) >= 2 * SEARCH_SIDE_LENGTH
        preview = None
        if path and is_jpeg and is_large and self.face_source.accepts_preview:
            preview = read_photo(path, SEARCH_SIDE_LENGTH)
        return self.face_source(image, path, rectangles, preview)

    @property
    def accepts_preview(self) -> bool:
        """Whether `classify_preview` can establish that a photo stays unchanged, which saves its full decode."""
        return self.face_source.accepts_preview and not (self.rectangles or self.settings.force or self.settings.fill)

    def classify_preview(self, preview: Photo) -> tuple[list[FaceResult], bool]:
        """Run only the gate's screener, on a reduced decode of a photo.

        Returns:
            The faces, in the full image's pixels and without corrections, and whether any of them may have a shadow.
            If none may, the classifier would not run on the full image either, so each logit is the gate's.
        """
        config = self.backend.gate_config
        results = []
        for index, face in enumerate(self.face_source(preview, preview=preview)):
            crops = ImageCrops(preview, face.landmarks / preview.downscale_factor, self.backend.generator_config)
            results.append(FaceResult(index, face, self.backend.screen_face(crops.read_crop(config, config.size))))
        # A logit below `screener_threshold` is final, and can still reach a low `settings.threshold`.
        minimum_logit = min(config.screener_threshold, config.get_threshold_logit(self.settings.threshold))
        return results, any(result.logit >= minimum_logit - _PREVIEW_LOGIT_MARGIN for result in results)


def get_corrections(results: list[FaceResult]) -> list[Correction]:
    """Return the corrections of the faces that change."""
    return [result.correction for result in results if result.correction]
