"""Remove cast shadows from faces in photos and videos, and estimate their lighting."""

import importlib
from typing import TYPE_CHECKING, Any

from tf_faces.errors import InputError, UsageError

if TYPE_CHECKING:
    from tf_faces.api import (
        FaceFinder,
        LightEstimator,
        ShadowRemover,
        estimate_lighting,
        find_faces,
        load_edit,
        remove_shadows,
        remove_shadows_from_file,
        remove_shadows_with_outcome,
        save_edit,
    )
    from tf_faces.detection.face import Face
    from tf_faces.geometry.maps import face_maps
    from tf_faces.inference.lighting_result import Lighting
    from tf_faces.jobs.edits import Edit, FaceEdit, Stroke
    from tf_faces.jobs.outcome import Outcome

__version__ = "0.3.0"
__all__ = [
    "Edit",
    "Face",
    "FaceEdit",
    "FaceFinder",
    "InputError",
    "LightEstimator",
    "Lighting",
    "Outcome",
    "ShadowRemover",
    "Stroke",
    "UsageError",
    "estimate_lighting",
    "face_maps",
    "find_faces",
    "load_edit",
    "remove_shadows",
    "remove_shadows_from_file",
    "remove_shadows_with_outcome",
    "save_edit",
]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that `import tf_faces` loads neither NumPy nor a model.
    if name in ("models", "losses"):
        return importlib.import_module(f"tf_faces.{name}")
    if name in __all__:
        return getattr(importlib.import_module("tf_faces.api"), name)
    raise AttributeError(f"module 'tf_faces' has no attribute {name!r}")
