"""The review of a directory's photos where they lie."""

import contextlib
import json
import os
import threading
from pathlib import Path

from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError, UsageError
from tf_faces.files import is_directory, is_file, resolve_path, write_text
from tf_faces.jobs.inputs import SKIPPED
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.provenance import compute_digest
from tf_faces.jobs.review_job import ReviewJob
from tf_faces.jobs.summary import Summary
from tf_faces.web.photo_state import PhotoState
from tf_faces.web.result_writer import ResultWriter
from tf_faces.web.session import ReviewSession
from tf_faces.workers import capture_errors

_POSITION_FILENAME = "review-position.json"  # In the edit directory.
_POSITION_VERSION = 1
_MAX_POSITION_BYTES = 1000


def scan_directory(directory: Path, options: RemoveOptions, face_options: FaceOptions) -> list[PhotoState]:
    """List the photos that `remove` would process, except links that leave `directory`. The others are logged."""
    if not is_directory(directory):
        raise UsageError(f"{directory} is not a directory")
    job = ReviewJob([directory], options, face_options)
    root = resolve_path(directory)
    states = []
    excluded = list(job.excluded)
    for item in job.photos:
        if resolve_path(item.path).is_relative_to(root):
            name = item.relative_path.as_posix()
            states.append(PhotoState(compute_digest(os.fsencode(name)), name, job, item))
        else:
            excluded.append(item.mark_excluded(SKIPPED, f"skipped: a link to a file outside {directory}"))
    Summary().report_excluded(excluded)
    if not states:
        raise InputError(f"{directory} has no photo to review")
    return states


class DirectorySession(ReviewSession):
    """Reviews `states`, the result of `scan_directory`, and saves which photo was opened last."""

    def __init__(self, writer: ResultWriter, directory: Path, states: list[PhotoState]) -> None:
        super().__init__(writer)
        self.directory = directory
        self.photos = {state.key: state for state in states}
        self._position_path = states[0].edit_store.directory / _POSITION_FILENAME
        saved_key = _read_position(self._position_path)
        self.current_key = saved_key if saved_key in self.photos else states[0].key

    def start_writing(self) -> None:
        """Queue every photo, starting at the current one."""
        states = list(self.photos.values())
        current_index = list(self.photos).index(self.current_key)
        self.writer.enqueue_photos(states[current_index:] + states[:current_index])
        if states[0].edit_store.list_keys():
            threading.Thread(target=self._load_edits, daemon=True).start()

    def set_current_photo(self, key: str) -> None:
        if key != self.current_key:
            super().set_current_photo(key)
            write_text(self._position_path, json.dumps({"version": _POSITION_VERSION, "photo": key}))

    def _load_edits(self) -> None:
        """Show which photos are reviewed before the writer reaches them."""
        for state in self.photos.values():
            capture_errors(PhotoState.load_edit, state)  # The writer reports an error.


def _read_position(path: Path) -> str:
    """Return the saved key; empty if the file is missing, damaged or of an unknown version."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if is_file(path) and path.stat().st_size <= _MAX_POSITION_BYTES:
            position = json.loads(path.read_bytes())
            return str(position["photo"]) if position["version"] == _POSITION_VERSION else ""
    return ""
