"""The corrections of a photo under an `Edit`. `remove`, the Python interface and the web UI all compute them here."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tf_faces.detection.face import Face
from tf_faces.detection.face_locator import select_faces_in_rectangle
from tf_faces.detection.face_source import Rectangles, is_face_selected
from tf_faces.errors import InputError
from tf_faces.geometry.images import to_rgb
from tf_faces.inference.compositing import FaceResult, create_correction, is_all_zero
from tf_faces.inference.face_corrector import CorrectionSettings, FaceCorrector
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.jobs.brush import draw_strokes
from tf_faces.jobs.edits import Edit, FaceEdit, Stroke
from tf_faces.media.still_image import Photo


class PhotoCorrector:
    """Computes the `FaceResult`s of one decoded photo under any number of edits. Not thread-safe.

    Keep the instance while the photo is being edited. It caches the faces, each face's logit, the generator's and the
    refiner's unit-strength shadow gain, and the rasterised strokes. After a face's first correction, a change of
    strength or strokes runs no network, unless fill is on: then a change of strength or fill reruns the fill's
    refiner. A face whose settings and strokes are unchanged returns its previous result. No result depends on the
    order of calls.

    Args:
        processor: The models, and the settings and `--box` rectangles that an edit inherits.
        photo: The full-size photo, from `read_photo`. It must not be modified: apply corrections to `photo.copy()`.
        path: The photo's file. Without it, a large JPEG is searched differently than by `remove`.
        faces: Every face in the photo; None finds them.
    """

    def __init__(
        self, processor: ImageProcessor, photo: Photo, path: Path | None = None, faces: list[Face] | None = None
    ) -> None:
        self.photo = photo
        self._processor = processor
        self._given_faces = faces
        self._search_faces = functools.lru_cache(2)(functools.partial(processor.find_faces, photo, path))
        self._faces: list[Face] = []
        self._face_caches: list[_FaceCache] = []

    def find_faces(self, edit: Edit) -> list[Face]:
        """Return the detected faces, largest first, and then those found only in the rectangles of `edit`."""
        if self._given_faces is not None:
            return self._given_faces
        faces = self._search_faces(())
        enabled_boxes = [face_edit.box for face_edit in edit.faces if face_edit.enabled]
        rectangles = [*self._get_selection(edit), *edit.marked_faces, *enabled_boxes]
        empty_rectangles = [tuple(box) for box in rectangles if not select_faces_in_rectangle(faces, box)]
        return self._search_faces(tuple(empty_rectangles)) if empty_rectangles else faces

    def resolve_face_edits(self, edit: Edit) -> list[FaceEdit]:
        """Return the effective settings of each face of `find_faces(edit)`, with its present box and without None."""
        faces = self.find_faces(edit)
        selection = self._get_selection(edit)
        rectangles = [*selection, *edit.marked_faces] if selection else []
        resolved_edits = []
        for face, match in zip(faces, edit.match_face_edits([face.box for face in faces]), strict=True):
            sources = [source for source in (match, edit, self._processor.settings) if source]
            values = {name: _get_first_value(sources, name) for name in ("strength", "fill", "force")}
            is_enabled = match.enabled if match else is_face_selected(face, rectangles)
            resolved_edits.append(FaceEdit(face.box, is_enabled, **values))
        return resolved_edits

    def compute_results(self, edit: Edit) -> list[FaceResult]:
        """Return a result for each face of `find_faces(edit)`. One that is off or fully erased has no correction.

        Raises:
            InputError: If `edit` sets a fill, and the model has no fill light.
        """
        faces = self.find_faces(edit)
        if faces is not self._faces:  # Each gain masks out the other faces, so a new face invalidates all of them.
            self._faces = faces
            self._face_caches = [_FaceCache(self._processor, self.photo, faces, index) for index in range(len(faces))]
        threshold = _get_first_value([edit, self._processor.settings], "threshold")
        results = []
        for cache, face_edit in zip(self._face_caches, self.resolve_face_edits(edit), strict=True):
            settings = CorrectionSettings(strength=0, threshold=threshold)
            if face_edit.enabled:
                settings = CorrectionSettings(
                    face_edit.strength or 0, face_edit.fill or 0, bool(face_edit.force), threshold
                )
            if settings.fill and not self._processor.backend.generator_config.has_fill:
                raise InputError(f"its edit has fill={settings.fill}, but this model has no fill light")
            results.append(cache.compute_result(settings, edit.strokes))
        return results

    def _get_selection(self, edit: Edit) -> Rectangles:
        return self._processor.rectangles if edit.selection is None else edit.selection


class _FaceCache:
    """`ImageProcessor.process_face` for one face, with strokes, and with a cache after each step."""

    def __init__(self, processor: ImageProcessor, photo: Photo, faces: list[Face], index: int) -> None:
        self._photo = photo
        self._face = faces[index]
        self._index = index
        crops = processor.create_crops(photo, faces, index)
        self._crops: Any = _CachingProxy(crops, "get_generator_inputs")
        vars(self._crops)["read_crop"] = functools.cache(crops.read_crop)
        # For one face, none of these methods' results depends on the settings.
        backend: Any = _CachingProxy(processor.backend, "classify_light", "generate_gains", "refine_shadow_gain")
        self._corrector = FaceCorrector(backend)
        self._logit = self._corrector.compute_logit(self._crops)
        self._gain: tuple[CorrectionSettings, np.ndarray] | None = None
        self._weights = np.ones((0, 0), np.float32)
        self._drawn_strokes: tuple[Stroke, ...] = ()
        self._result: tuple[CorrectionSettings, tuple[Stroke, ...], FaceResult] | None = None

    def compute_result(self, settings: CorrectionSettings, strokes: tuple[Stroke, ...]) -> FaceResult:
        if self._result and self._result[:2] == (settings, strokes):
            return self._result[2]
        if self._gain is None or self._gain[0] != settings:
            log_gains, _ = self._corrector.correct_face(self._crops, settings, self._logit)
            self._gain = (settings, log_gains[0])
        log_gain = self._gain[1]
        if strokes and not is_all_zero(log_gain):
            weighted_gain = to_rgb(self._update_weights(len(log_gain), strokes))
            weighted_gain *= log_gain
            log_gain = weighted_gain
        correction = create_correction(self._photo, self._crops.crop, self._face.landmarks, log_gain)
        has_shadow = self._logit >= self._corrector.get_threshold_logit(settings)
        result = FaceResult(self._index, self._face, self._logit, has_shadow, correction)
        self._result = (settings, strokes, result)
        return result

    def _update_weights(self, size: int, strokes: tuple[Stroke, ...]) -> np.ndarray:
        """Return the size × size weights of `strokes`. If they extend the previous ones, only the new are drawn."""
        if len(self._weights) != size or strokes[: len(self._drawn_strokes)] != self._drawn_strokes:
            self._weights = np.ones((size, size), np.float32)
            self._drawn_strokes = ()
        draw_strokes(self._weights, self._crops.crop, strokes[len(self._drawn_strokes) :])
        self._drawn_strokes = strokes
        return self._weights


class _CachingProxy:
    """Delegates to `target`. Each of the named methods runs once, and then returns that result for any arguments."""

    def __init__(self, target: object, *method_names: str) -> None:
        self._target = target
        for name in method_names:
            setattr(self, name, _cache_first_result(getattr(target, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)


def _cache_first_result(function: Callable[..., Any]) -> Callable[..., Any]:
    results: list[Any] = []

    def get_result(*arguments: Any) -> Any:
        if not results:
            results.append(function(*arguments))
        return results[0]

    return get_result


def _get_first_value(sources: list[Any], name: str) -> Any:
    """Return the first attribute `name` of `sources` that is not None; or None."""
    return next((value for source in sources if (value := getattr(source, name)) is not None), None)
