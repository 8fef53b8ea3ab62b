"""The private directory for dropped photos, and the removal of those that a killed server left behind."""

import contextlib
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from tf_faces.locks import acquire_lock

_PREFIX = "tf-faces-ui-"
_NAME_PATTERN = re.compile(rf"{_PREFIX}[0-9a-f]{{32}}")


@contextlib.contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a new directory that only this user can read, and delete it afterwards. It is locked while in use."""
    directory = Path(tempfile.gettempdir(), f"{_PREFIX}{uuid.uuid4().hex}")
    with acquire_lock(directory.with_suffix(".lock")):  # Before the directory exists, so it never looks stale.
        directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def remove_stale_directories() -> None:
    """Delete each directory of `create_temporary_directory` whose process has ended."""
    for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        if _NAME_PATTERN.fullmatch(directory.name):
            with acquire_lock(directory.with_suffix(".lock"), blocking=False) as is_stale:
                if is_stale:
                    shutil.rmtree(directory, ignore_errors=True)
