"""The photos under review, which every tab shares."""

import dataclasses
import functools
import uuid

from tf_faces.errors import InputError
from tf_faces.jobs.edits import Edit
from tf_faces.web.edit_changes import set_photo_value
from tf_faces.web.photo_state import PhotoState
from tf_faces.web.result_writer import ResultWriter
from tf_faces.workers import capture_errors


class ReviewSession:
    """The part that `DirectorySession` and `UploadSession` share. Thread-safe.

    Attributes:
        photos: By key, in gallery order. It is replaced and never modified, so other threads can iterate over it.
        current_key: The key of the photo that was opened last.
    """

    def __init__(self, writer: ResultWriter) -> None:
        self.writer = writer
        self.photos: dict[str, PhotoState] = {}
        self.current_key = ""

    def get_photo(self, key: str) -> PhotoState:
        state = self.photos.get(key)
        if state is None:
            raise InputError("it has been removed")
        return state

    def set_current_photo(self, key: str) -> None:
        self.current_key = self.get_photo(key).key

    def set_reviewed(self, state: PhotoState, is_reviewed: bool) -> None:
        state.change_edit(lambda edit: dataclasses.replace(edit, reviewed=is_reviewed))
        self.schedule_write(state)

    def schedule_write(self, state: PhotoState) -> None:
        """Have the writer check the result of `state`, and those of identical photos, which share its edit."""
        for other in self.photos.values():
            if other is not state and other.content_key and other.content_key == state.content_key:
                capture_errors(PhotoState.load_edit, other)  # The writer reports an error.
                self.writer.prioritise_photo(other)
        self.writer.prioritise_photo(state)

    def apply_setting(self, name: str, value: float) -> tuple[str, int]:
        """Set `strength` or `fill` in the edit of every photo. One whose edit cannot be loaded or saved is omitted.

        Returns:
            The gesture for `undo_setting`, and the number of photos that have the setting.
        """
        transform = functools.partial(set_photo_value, name=name, value=value)
        transform(Edit())  # Validates `name` and `value`.
        gesture = uuid.uuid4().hex
        states = list(self.photos.values())
        results = [capture_errors(lambda state: state.change_edit(transform, gesture), state) for state in states]
        self.writer.enqueue_photos(states)
        errors = [result for result in results if isinstance(result, InputError)]
        if errors and len(errors) == len(states):
            raise errors[0]
        return gesture, len(states) - len(errors)

    def undo_setting(self, gesture: str) -> None:
        """Revert `apply_setting` in each photo that has not been changed since."""
        states = list(self.photos.values())
        for state in states:
            capture_errors(lambda state: state.undo_change(gesture), state)
        self.writer.enqueue_photos(states)
