"""The server's state for one photo. Pixels stay on disk, so memory hardly grows with the photo count."""

import collections
import dataclasses
import threading
from collections.abc import Callable

from tf_faces.jobs.edits import Edit, EditStore, compute_content_key
from tf_faces.jobs.inputs import Input
from tf_faces.jobs.outcome import Outcome
from tf_faces.jobs.provenance import compute_stat_signature, read_records
from tf_faces.jobs.review_job import ReviewJob

_MAX_UNDO_COUNT = 1000  # For each photo.


@dataclasses.dataclass(frozen=True)
class WriteResult:
    """The latest attempt to write a photo's result file. It has either an `outcome` or an `error`."""

    revision: int  # The `PhotoState.revision` that was written.
    outcome: Outcome | None = None
    error: str = ""


class PhotoState:
    """A photo of a `ReviewJob`, with its edit and the undo history. Thread-safe.

    The edit store is authoritative: each change first reads it, since `remove` or another server may have saved to it.

    Attributes:
        key: The photo's identifier in URLs.
        name: The displayed file name. It is untrusted, and never used in a path.
        content_key: The key of the edit; empty before the first `load_edit`.
        edit: The edit as it was last loaded or saved.
        revision: Incremented whenever the photo's content or its edit changes in a way that can affect the result.
        write_result: None before the first attempt.
    """

    def __init__(self, key: str, name: str, job: ReviewJob, item: Input) -> None:
        self.key = key
        self.name = name
        self.job = job
        self.item = item
        self.result_path = job.get_result_path(item)
        self.content_key = ""
        self.edit = Edit()
        self.revision = 0
        self.write_result: WriteResult | None = None
        self._stat_signature = ""
        self._lock = threading.RLock()
        self._undo_stack: collections.deque[Edit] = collections.deque(maxlen=_MAX_UNDO_COUNT)
        self._redo_stack: list[Edit] = []
        self._gesture: str | None = None  # That of the latest change.

    @property
    def is_pending(self) -> bool:
        """Whether no attempt has been made to write the current revision."""
        return self.write_result is None or self.write_result.revision != self.revision

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_stack or self.edit.strokes)

    @property
    def can_redo(self) -> bool:
        return bool(self._redo_stack)

    @property
    def edit_store(self) -> EditStore:
        return self.job.get_edit_store(self.item)

    def load_edit(self) -> tuple[Edit, int]:
        """Return the saved edit and its `revision`. Raises InputError if the edit file is invalid."""
        with self._lock:
            self._update_content_key()
            edit = self.edit_store.load(self.content_key) or Edit()
            if edit != self.edit:  # Otherwise the history keeps sharing the strokes of `self.edit`.
                self._set_edit(edit)
            return self.edit, self.revision

    def change_edit(self, transform: Callable[[Edit], Edit], gesture: str | None = None) -> None:
        """Save `transform(edit)`. Consecutive changes with the same `gesture` are one undo step."""
        with self._lock:
            previous_edit, previous_revision = self.load_edit()
            self._save_edit(transform(previous_edit))
            if self.revision == previous_revision:
                return
            if gesture is None or gesture != self._gesture:
                self._undo_stack.append(previous_edit)
            self._redo_stack.clear()
            self._gesture = gesture

    def undo_change(self, gesture: str | None = None) -> None:
        """Revert the latest change. If `gesture` is given, do so only if it is that change's.

        The history is not stored, so after a restart this removes the latest stroke.
        """
        with self._lock:
            edit, _ = self.load_edit()
            if not self.can_undo or gesture not in (None, self._gesture):
                return
            self._restore_edit(self._undo_stack or [dataclasses.replace(edit, strokes=edit.strokes[:-1])])
            self._redo_stack.append(edit)

    def redo_change(self) -> None:
        with self._lock:
            edit, _ = self.load_edit()
            if self.can_redo:
                self._restore_edit(self._redo_stack)
                self._undo_stack.append(edit)

    def _restore_edit(self, stack: collections.deque[Edit] | list[Edit]) -> None:
        """Save and pop the top of `stack`. `reviewed` is not part of the history."""
        self._save_edit(dataclasses.replace(stack[-1], reviewed=self.edit.reviewed))
        stack.pop()
        self._gesture = None

    def _save_edit(self, edit: Edit) -> None:
        if edit != self.edit:
            self.edit_store.save(self.content_key, edit)
            self._set_edit(edit)

    def _set_edit(self, edit: Edit) -> None:
        affects_result = edit != dataclasses.replace(self.edit, reviewed=edit.reviewed)
        self.edit = edit
        self.revision += affects_result

    def _update_content_key(self) -> None:
        signature = compute_stat_signature(self.item.path)
        if signature == self._stat_signature:
            return
        # The digest in a result's record saves reading every photo of a finished job.
        sources = [record.source for record in read_records(self.result_path)]
        recorded_keys = [source.content for source in sources if source.stat_signature == signature]
        content_key = recorded_keys[0] if recorded_keys else compute_content_key(self.item.path)
        self._stat_signature = signature
        if content_key != self.content_key:
            self.content_key = content_key
            self.revision += 1
            self._undo_stack.clear()
            self._redo_stack.clear()
