"""Draft corrections for previews, whose shadow gain stops at 1,024 px. Editing a full gain costs four times as much."""

import dataclasses
import types
from typing import Any

import numpy as np

from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.inference.litert_backend import ImageCrops, LiteRtBackend
from tf_faces.inference.tuning import TUNING
from tf_faces.runtime.litert import Arrays

_DRAFT_SIZE = 1024  # The maximum side length of a draft's gain.
MAX_DRAFT_CROP_SIZE = TUNING.maximum_enlargement * _DRAFT_SIZE  # A crop that is displayed larger needs the full gain.


class _DraftBackend:
    """Delegates to `backend`, and refines a large face as if its crop were MAX_DRAFT_CROP_SIZE."""

    def __init__(self, backend: LiteRtBackend) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def refine_shadow_gain(self, inputs: Arrays, crops: ImageCrops) -> np.ndarray:
        side_length = min(crops.side_length, MAX_DRAFT_CROP_SIZE)
        draft_crops: Any = types.SimpleNamespace(
            side_length=side_length, read_crop=crops.read_crop, read_tile=crops.read_tile
        )
        return self._backend.refine_shadow_gain(inputs, draft_crops)


def create_draft_processor(processor: ImageProcessor) -> ImageProcessor:
    """Return a processor that shares the models of `processor`. Its results must never be written to a file."""
    backend: Any = _DraftBackend(processor.backend)
    return dataclasses.replace(processor, backend=backend)
