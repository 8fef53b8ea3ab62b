"""The decoded pixels and the cached corrections of a photo that is open in the web UI."""

import dataclasses
import functools
from pathlib import Path

from tf_faces.geometry.crop_reader import read_crop
from tf_faces.inference.compositing import FaceResult
from tf_faces.inference.image_processor import ImageProcessor, get_corrections
from tf_faces.jobs.edited_correction import PhotoCorrector
from tf_faces.jobs.edits import Edit, FaceEdit
from tf_faces.media.photo_reader import read_photo
from tf_faces.web.draft_backend import create_draft_processor
from tf_faces.web.measurement import MEASUREMENT_SIZE, LevelChange, measure_level_change
from tf_faces.web.previews import Layer, Region, encode_jpeg, render_layer

_REGION_CACHE_SIZE = 2  # The overview and the zoomed detail.
_CROP_CACHE_SIZE = 64  # One for each face.


@dataclasses.dataclass(frozen=True)
class FaceDetail:
    """One face under an edit."""

    result: FaceResult
    settings: FaceEdit  # The effective settings, none of which is None.
    level_change: LevelChange


class DecodedPhoto:
    """Not thread-safe.

    Attributes:
        photo: The full-size pixels, which are never modified.
        corrector: Computes draft corrections, whose resolution is limited.
    """

    def __init__(self, path: Path, processor: ImageProcessor) -> None:
        self.photo = read_photo(path)
        self.corrector = PhotoCorrector(create_draft_processor(processor), self.photo, path)
        self._exact_corrector = PhotoCorrector(processor, self.photo, path)  # It computes nothing until it is used.
        self._read_region = functools.lru_cache(_REGION_CACHE_SIZE)(self.photo.read_region)
        self._read_crop = functools.lru_cache(_CROP_CACHE_SIZE)(functools.partial(read_crop, self.photo))

    def describe_faces(self, edit: Edit) -> list[FaceDetail]:
        pairs = zip(self.corrector.compute_results(edit), self.corrector.resolve_face_edits(edit), strict=True)
        return [FaceDetail(result, settings, self._measure_face(result)) for result, settings in pairs]

    def render_preview(self, edit: Edit, layer: Layer, region: Region, is_exact: bool) -> bytes:
        """Return `region` of `layer` as a JPEG file. `is_exact` selects the full-resolution gains over the draft."""
        corrector = self._exact_corrector if is_exact else self.corrector
        corrections = [] if layer == "before" else get_corrections(corrector.compute_results(edit))
        return encode_jpeg(render_layer(self._read_region(region.box, region.size), region, corrections, layer))

    def _measure_face(self, result: FaceResult) -> LevelChange:
        if result.correction is None:
            return LevelChange()
        return measure_level_change(self._read_crop(result.correction.crop, MEASUREMENT_SIZE), result.correction)
