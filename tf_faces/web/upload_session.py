"""The review of dropped photos, whose copies, edits and results are temporary."""

import dataclasses
import itertools
import re
import shutil
import threading
import zipfile
from collections.abc import Sequence
from pathlib import Path

from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError
from tf_faces.files import write_atomically
from tf_faces.jobs.destinations import RESULT_STEM_SUFFIX
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.review_job import ReviewJob
from tf_faces.web.photo_state import PhotoState
from tf_faces.web.result_writer import ResultWriter
from tf_faces.web.session import ReviewSession
from tf_faces.web.upload_queue import VIDEO_MESSAGE, Upload, UploadQueue


class UploadSession(ReviewSession):
    """Stores each photo in its own subdirectory of `directory`, so that two copies of a file have separate edits."""

    def __init__(
        self, writer: ResultWriter, directory: Path, options: RemoveOptions, face_options: FaceOptions
    ) -> None:
        super().__init__(writer)
        self.uploads = UploadQueue()
        self.zip_path = directory / "deshadowed.zip"
        self._directory = directory
        self._options = options
        self._face_options = face_options
        self._lock = threading.Lock()
        self._removed_photo: tuple[int, PhotoState] | None = None  # The latest one, with its former index.

    def get_upload_path(self, upload: Upload) -> Path:
        return self._directory / upload.id / f"photo{upload.suffix}"

    def create_photo(self, upload: Upload) -> PhotoState:
        """Return the state of the complete file at `get_upload_path(upload)`."""
        path = self.get_upload_path(upload)
        job = ReviewJob([path], dataclasses.replace(self._options, edits=path.parent / "edits"), self._face_options)
        if not job.photos:
            raise InputError(job.excluded[0].reason if job.excluded else VIDEO_MESSAGE)
        return PhotoState(upload.id, upload.name, job, job.photos[0])

    def add_photo(self, state: PhotoState) -> None:
        with self._lock:
            self.photos = self.photos | {state.key: state}
        self.writer.enqueue_photos([state])

    def remove_photo(self, key: str) -> None:
        """Remove a photo from the gallery. Its files stay for `restore_photo` until the next removal."""
        with self._lock:
            state = self.get_photo(key)
            previous_states = self._take_removed_photos()
            self._removed_photo = (list(self.photos).index(key), state)
            self.photos = {other.key: other for other in self.photos.values() if other is not state}
        self._delete_files(previous_states)

    def restore_photo(self, key: str) -> None:
        with self._lock:
            if self._removed_photo is None or self._removed_photo[1].key != key:
                raise InputError("that photo has been deleted; add it again")
            states = list(self.photos.values())
            states.insert(*self._removed_photo)
            self._removed_photo = None
            self.photos = {state.key: state for state in states}

    def delete_removed_photo(self, key: str) -> None:
        with self._lock:
            states = self._take_removed_photos() if self._removed_photo and self._removed_photo[1].key == key else []
        self._delete_files(states)

    def delete_all_photos(self) -> None:
        with self._lock:
            states = [*self.photos.values(), *self._take_removed_photos()]
            self.photos = {}
        self._delete_files(states)

    def write_result(self, state: PhotoState) -> None:
        """Bring the result file up to date, or raise InputError."""
        self.writer.flush_photos([state])
        if state.write_result is None or state.write_result.error:
            raise InputError(f"{state.name}: {state.write_result.error if state.write_result else 'not written'}")

    def write_zip(self) -> list[str]:
        """Archive the up-to-date results at `zip_path`. Returns the names of the photos that failed."""
        self.writer.flush_photos(self.photos.values())
        states = list(self.photos.values())
        written_states = [state for state in states if state.write_result and state.write_result.outcome]
        _write_archive(written_states, self.zip_path)
        return [state.name for state in states if state not in written_states]

    def _take_removed_photos(self) -> list[PhotoState]:
        states = [self._removed_photo[1]] if self._removed_photo else []
        self._removed_photo = None
        return states

    def _delete_files(self, states: Sequence[PhotoState]) -> None:
        self.writer.cancel_photos(states)
        for state in states:
            shutil.rmtree(state.item.path.parent, ignore_errors=True)
        if states:
            self.zip_path.unlink(missing_ok=True)  # It may contain them.


def get_result_name(state: PhotoState, copy_number: int = 1) -> str:
    """Return the file name that `remove` would use, with path separators and control characters replaced."""
    suffix = state.result_path.suffix
    stem = re.sub(r"[/\\:\x00-\x1f\ud800-\udfff]", "_", state.name.removesuffix(suffix))
    copy_label = f" ({copy_number})" if copy_number > 1 else ""
    return f"{stem}{RESULT_STEM_SUFFIX}{copy_label}{suffix}"


def _write_archive(states: Sequence[PhotoState], path: Path) -> None:
    """Archive the result files of `states`, under names that are unique on case-insensitive file systems."""
    used_names: set[str] = set()
    with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
        for state in states:
            candidates = (get_result_name(state, copy_number) for copy_number in itertools.count(1))
            name = next(candidate for candidate in candidates if candidate.lower() not in used_names)
            used_names.add(name.lower())
            archive.write(state.result_path, name)
