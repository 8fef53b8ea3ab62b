"""Writing result files in the background, so that they follow the saved edits."""

import collections
import dataclasses
import math
import threading
import time
from collections.abc import Collection
from typing import Self

from tf_faces.errors import InputError
from tf_faces.files import is_file
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.jobs.edited_correction import PhotoCorrector
from tf_faces.jobs.edits import Edit
from tf_faces.jobs.outcome import Outcome, load_outcome
from tf_faces.jobs.provenance import find_record
from tf_faces.jobs.remove_file import summarise_face
from tf_faces.media.photo_reader import read_photo
from tf_faces.web.photo_state import PhotoState, WriteResult
from tf_faces.web.tasks import run_task

_DEBOUNCE_SECONDS = 1.0  # The delay from a photo's latest change to its write.
_THROTTLE_SECONDS = 1.5  # For this long after an interactive operation, only one thread starts new work.
_RETRY_SECONDS = 2.0  # The delay before a failed write is retried. It doubles with each failure of that photo.


class ResultWriter:
    """A queue of photos whose results may be out of date, and the threads that set their `write_result`."""

    def __init__(self, processor: ImageProcessor, thread_count: int) -> None:
        self._processor = processor
        self._condition = threading.Condition()
        # The earliest `time.monotonic()` at which each queued photo is written, in order of priority.
        self._start_times: collections.OrderedDict[PhotoState, float] = collections.OrderedDict()
        self._active_states: set[PhotoState] = set()
        self._failure_counts: collections.Counter[str] = collections.Counter()  # By `PhotoState.key`.
        self._throttle_end_time = 0.0
        self._is_stopped = False
        self._threads = [threading.Thread(target=self._run_thread, args=[index]) for index in range(thread_count)]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._is_stopped = True
            self._condition.notify_all()
        for thread in self._threads:
            thread.join()

    def enqueue_photos(self, states: Collection[PhotoState]) -> None:
        """Write `states` after the photos that are already queued."""
        with self._condition:
            self._start_times.update(dict.fromkeys(states, 0.0))
            self._condition.notify_all()

    def prioritise_photo(self, state: PhotoState, delay_seconds: float = _DEBOUNCE_SECONDS) -> None:
        """Write `state` before the other photos, once `delay_seconds` pass without another call for it."""
        with self._condition:
            self._start_times[state] = time.monotonic() + delay_seconds
            self._start_times.move_to_end(state, last=False)
            self._condition.notify_all()

    def throttle_threads(self) -> None:
        """Leave a core free for interactive operations."""
        self._throttle_end_time = time.monotonic() + _THROTTLE_SECONDS

    def flush_photos(self, states: Collection[PhotoState]) -> None:
        """Write those of `states` that are pending without delay, and block until that has been attempted."""

        def is_flushed() -> bool:
            pending_states = [state for state in states if state.is_pending]
            return not any(state in self._start_times or state in self._active_states for state in pending_states)

        with self._condition:
            for state in reversed(list(states)):
                if state.is_pending:
                    self.prioritise_photo(state, delay_seconds=0)
            self._condition.wait_for(lambda: self._is_stopped or is_flushed())

    def cancel_photos(self, states: Collection[PhotoState]) -> None:
        """Remove `states` from the queue, and block until none of them is being written."""

        def dequeue_states() -> bool:
            for state in states:  # Repeated after each write, since a failed one is queued again.
                self._start_times.pop(state, None)
            return self._active_states.isdisjoint(states)

        with self._condition:
            self._condition.wait_for(dequeue_states)
            self._condition.notify_all()

    def _run_thread(self, thread_index: int) -> None:
        while state := self._take_photo(thread_index):
            write_result = self._write_photo(state)
            with self._condition:
                state.write_result = write_result
                self._active_states.remove(state)
                if write_result.error:
                    delay_seconds = _RETRY_SECONDS * 2 ** min(self._failure_counts[state.key], 20)
                    self._failure_counts[state.key] += 1
                    self._start_times.setdefault(state, time.monotonic() + delay_seconds)
                self._condition.notify_all()

    def _take_photo(self, thread_index: int) -> PhotoState | None:
        """Block until a queued photo may be written, and mark it as active. Returns None once stopped."""
        with self._condition:
            while not self._is_stopped:
                now = time.monotonic()
                minimum_time = self._throttle_end_time if thread_index else 0.0
                wake_time = math.inf
                for state, start_time in self._start_times.items():
                    if state not in self._active_states:
                        wake_time = min(wake_time, max(start_time, minimum_time))
                    if wake_time <= now:
                        del self._start_times[state]
                        self._active_states.add(state)
                        return state
                self._condition.wait(None if wake_time == math.inf else wake_time - now)
            return None

    def _write_photo(self, state: PhotoState) -> WriteResult:
        revision = state.revision
        try:
            edit, revision = run_task(state.load_edit)
            previous = state.write_result
            if previous and previous.outcome and previous.revision == revision and is_file(state.result_path):
                return previous
            return WriteResult(revision, run_task(lambda: self._write_result(state, edit)))
        except InputError as error:
            return WriteResult(max(revision, state.revision), error=str(error))

    def _write_result(self, state: PhotoState, edit: Edit) -> Outcome:
        if outcome := state.job.write_result(state.item, edit, self._processor):
            return outcome
        # The result is up to date. A saved outcome has only the faces, so the warnings are the previous write's.
        outcome = _load_current_outcome(state) or self._compute_outcome(state, edit)
        if previous := state.write_result and state.write_result.outcome:
            return dataclasses.replace(outcome, not_kept=previous.not_kept, untreated=previous.untreated)
        return outcome

    def _compute_outcome(self, state: PhotoState, edit: Edit) -> Outcome:
        corrector = PhotoCorrector(self._processor, read_photo(state.item.path), state.item.path)
        faces = [summarise_face(result) for result in corrector.compute_results(edit)]
        return Outcome(faces, any(face.changed for face in faces), [])


def _load_current_outcome(state: PhotoState) -> Outcome | None:
    """Return the saved outcome if it belongs to the existing result file."""
    saved = load_outcome(state.result_path)
    result_record = find_record(state.result_path)
    if saved is None or result_record is None:
        return None
    record, outcome = saved
    return outcome if (record.source.content, record.settings) == (state.content_key, result_record.settings) else None
