"""The files that a tab has announced but not yet uploaded, so that closing the tab drops none unnoticed."""

import contextlib
import dataclasses
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from tf_faces.errors import InputError
from tf_faces.media.media_types import PHOTO_SUFFIXES, VIDEO_SUFFIXES, get_skip_reason

VIDEO_MESSAGE = "this page takes photos only; for a video, run tf-faces remove"
_MAX_UPLOAD_BYTES = 2 * 10**9  # The largest supported photo is smaller, even as uncompressed 16-bit samples.
_IDLE_TIMEOUT_SECONDS = 3.0  # Without an upload for this long, the queued ones count as interrupted.


@dataclasses.dataclass
class Upload:
    id: str
    name: str  # Untrusted, and never used in a path.
    byte_count: int
    is_interrupted: bool = False

    @property
    def suffix(self) -> str:
        """The extension of `name` if it is alphanumeric, and otherwise an empty string."""
        match = re.search(r"\.[A-Za-z0-9]{1,10}\Z", self.name)
        return match[0] if match else ""


class UploadQueue:
    """For the event loop's thread only."""

    def __init__(self) -> None:
        self._uploads: dict[str, Upload] = {}
        self._active_count = 0
        self._activity_time = 0.0

    def announce_upload(self, name: str, byte_count: int) -> Upload:
        """Queue a file, in place of an interrupted one with its name and size.

        Raises:
            InputError: If the extension of `name` is unsupported or `byte_count` exceeds the limit.
        """
        upload = Upload(uuid.uuid4().hex, name, byte_count)
        suffix = upload.suffix.lower()
        if suffix in VIDEO_SUFFIXES - PHOTO_SUFFIXES:
            raise InputError(VIDEO_MESSAGE)
        if reason := get_skip_reason(Path(f"photo{suffix}"), is_explicit=True):
            raise InputError(reason)
        if byte_count > _MAX_UPLOAD_BYTES:
            raise InputError(f"larger than the limit of {_MAX_UPLOAD_BYTES // 10**9} GB; received {byte_count:,} bytes")
        interrupted_uploads = self.list_interrupted_uploads()
        self.discard_uploads(
            other.id for other in interrupted_uploads if (other.name, other.byte_count) == (name, byte_count)
        )
        self._uploads[upload.id] = upload
        self._activity_time = time.monotonic()
        return upload

    def get_upload(self, upload_id: str) -> Upload:
        if upload_id not in self._uploads:
            raise InputError("its upload was cancelled")
        return self._uploads[upload_id]

    @contextlib.contextmanager
    def track_transfer(self, upload_id: str) -> Iterator[Upload]:
        """Count the block as activity, and yield the queued upload."""
        upload = self.get_upload(upload_id)
        self._active_count += 1
        try:
            yield upload
        finally:
            self._active_count -= 1
            self._activity_time = time.monotonic()

    def list_interrupted_uploads(self) -> list[Upload]:
        if not self._active_count and time.monotonic() - self._activity_time > _IDLE_TIMEOUT_SECONDS:
            for upload in self._uploads.values():
                upload.is_interrupted = True
        return [upload for upload in self._uploads.values() if upload.is_interrupted]

    def discard_uploads(self, upload_ids: Iterable[str] | None = None) -> None:
        """Remove the given uploads, or by default all of them. A transfer in progress then fails."""
        for upload_id in list(self._uploads if upload_ids is None else upload_ids):
            self._uploads.pop(upload_id, None)
