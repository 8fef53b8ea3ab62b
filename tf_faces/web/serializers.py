"""The JSON representations of photos, for static/photo.js and static/session.js."""

from typing import Any

from tf_faces.files import escape_control_characters
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.runtime.litert import compute_sigmoid
from tf_faces.web.decoded_photo import FaceDetail
from tf_faces.web.draft_backend import MAX_DRAFT_CROP_SIZE
from tf_faces.web.editor import PhotoDetail
from tf_faces.web.photo_state import PhotoState
from tf_faces.web.session import ReviewSession
from tf_faces.web.status import NO_FACE_HINT, NO_FACE_STATUS, describe_face, list_warnings, summarise_outcome

_DOUBTFUL_LOGIT_MARGIN = 1.5  # A face is doubtful if the gate's logit is within this distance of the threshold.


class SessionSerializer:
    """Serializes only the photos that have changed since a client's last poll. For the event loop's thread only."""

    def __init__(self, session: ReviewSession, processor: ImageProcessor) -> None:
        self._session = session
        self._processor = processor
        self._version = 0
        self._keys_version = 0  # The version at which the list of photos last changed.
        # For each photo's key: the values from which it was serialized, the version at that time, and the result.
        self._entries: dict[str, tuple[object, int, dict[str, Any]]] = {}

    def serialize_changes(self, since_version: int) -> dict[str, Any]:
        """Return the current `version`, the `photos` that are newer than `since_version`, and `keys` if it is."""
        states = self._session.photos
        self._version += 1
        if list(states) != list(self._entries):
            self._keys_version = self._version
        self._entries = {key: self._update_entry(state) for key, state in states.items()}
        return {
            "version": self._version,
            "keys": list(states) if self._keys_version > since_version else None,
            "photos": [fields for _, version, fields in self._entries.values() if version > since_version],
            "currentKey": self._session.current_key,
            "hasFill": self._processor.backend.generator_config.has_fill,
        }

    def _update_entry(self, state: PhotoState) -> tuple[object, int, dict[str, Any]]:
        inputs = (state.revision, state.edit.reviewed, state.write_result)
        entry = self._entries.get(state.key)
        return entry if entry and entry[0] == inputs else (inputs, self._version, self._serialize_state(state))

    def _serialize_state(self, state: PhotoState) -> dict[str, Any]:
        write_result = state.write_result
        outcome = write_result.outcome if write_result else None
        threshold = state.edit.threshold or self._processor.settings.threshold
        threshold_logit = self._processor.backend.gate_config.get_threshold_logit(threshold)
        low, high = (compute_sigmoid(threshold_logit + sign * _DOUBTFUL_LOGIT_MARGIN) for sign in (-1, 1))
        is_doubtful = outcome is not None and any(low <= face.confidence <= high for face in outcome.faces)
        summary = summarise_outcome(outcome) if outcome else "Error" if write_result else "Waiting…"
        return {
            "key": state.key,
            "name": escape_control_characters(state.name),
            "resultPath": escape_control_characters(str(state.result_path)),
            "revision": state.revision,
            "reviewed": state.edit.reviewed,
            "pending": state.is_pending,
            "error": escape_control_characters(write_result.error) if write_result else "",
            "changed": outcome is not None and outcome.changed,
            "doubtful": is_doubtful,
            "summary": f"{summary}, doubtful" if is_doubtful else summary,
            "warnings": list_warnings(outcome) if outcome else [],
            "thumbnailVersion": write_result.revision if write_result and outcome and outcome.changed else "original",
        }


def serialize_detail(state: PhotoState, detail: PhotoDetail) -> dict[str, Any]:
    width, height = detail.size
    crop_sizes = [face.result.correction.crop.side_length for face in detail.faces if face.result.correction]
    return {
        "revision": detail.revision,
        "width": width,
        "height": height,
        "maxDraftZoom": MAX_DRAFT_CROP_SIZE / max(crop_sizes, default=1),
        "faces": [_serialize_face(face) for face in detail.faces],
        "status": "" if detail.faces else NO_FACE_STATUS,
        "hint": "" if detail.faces else NO_FACE_HINT,
        "isEdited": state.edit.affects_result,
        "canUndo": state.can_undo,
        "canRedo": state.can_redo,
    }


def _serialize_face(face: FaceDetail) -> dict[str, Any]:
    status, hint = describe_face(face)
    return {
        "rectangle": face.result.face.box,
        "edit": {name: getattr(face.settings, name) for name in ("enabled", "strength", "fill", "force")},
        "changed": face.result.correction is not None,
        "status": status,
        "hint": hint,
    }
