"""The changes that the controls make to an `Edit`. Each function returns a new edit, or raises a one-line error."""

import dataclasses
from typing import Any

from tf_faces.errors import InputError, UsageError
from tf_faces.jobs.edited_correction import PhotoCorrector
from tf_faces.jobs.edits import Edit, FaceEdit, Stroke

_PHOTO_SETTINGS = ("strength", "fill")  # Those that can be applied to all photos.


def apply_change(edit: Edit, change: dict[str, Any], corrector: PhotoCorrector) -> Edit:
    """Apply `change`, a request body from static/photo.js, to the edit of the photo of `corrector`."""
    match change:
        case {"type": "face", "faceIndex": int(face_index), "values": dict(values)}:
            return _set_face_values(edit, corrector, face_index, values)
        case {"type": "stroke", "stroke": dict(fields)}:
            return dataclasses.replace(edit, strokes=(*edit.strokes, Stroke(**fields)))
        case {"type": "mark", "rectangle": rectangle}:
            return _mark_face(edit, corrector, rectangle)
        case {"type": "reset"}:
            return Edit(reviewed=edit.reviewed)
    raise UsageError("a change must have the type face, stroke, mark, reset, undo or redo, and that type's fields")


def set_photo_value(edit: Edit, name: str, value: float) -> Edit:
    """Set the setting `name` for every face of the photo, including any that is marked later."""
    if name not in _PHOTO_SETTINGS:
        raise UsageError(f"name must be one of {_PHOTO_SETTINGS}; received name={name!r}")
    inherited: dict[str, Any] = {name: None}
    faces = tuple(dataclasses.replace(face_edit, **inherited) for face_edit in edit.faces)
    values: dict[str, Any] = {name: value, "faces": faces}
    return dataclasses.replace(edit, **values)


def _set_face_values(edit: Edit, corrector: PhotoCorrector, face_index: int, values: dict[str, Any]) -> Edit:
    resolved_edits = corrector.resolve_face_edits(edit)
    if not 0 <= face_index < len(resolved_edits):
        raise InputError(f"it has no face {face_index + 1}; its faces were changed in another tab")
    resolved_edit = resolved_edits[face_index]
    saved_edit = edit.match_face_edits([face_edit.box for face_edit in resolved_edits])[face_index]
    face_edit = saved_edit or FaceEdit(resolved_edit.box, resolved_edit.enabled)
    other_edits = [other for other in edit.faces if other is not saved_edit]
    return dataclasses.replace(edit, faces=(*other_edits, dataclasses.replace(face_edit, **values)))


def _mark_face(edit: Edit, corrector: PhotoCorrector, rectangle: Any) -> Edit:
    face_count = len(corrector.find_faces(edit))
    marked_edit = dataclasses.replace(edit, marked_faces=(*edit.marked_faces, rectangle))
    if len(corrector.find_faces(marked_edit)) <= face_count:
        raise InputError("no new face in that box; draw it closely around one face")
    return marked_edit
