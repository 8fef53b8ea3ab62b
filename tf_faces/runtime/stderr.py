"""Suppressing the messages that native libraries write to standard error."""

import contextlib
import os
import sys
from collections.abc import Iterator

_STDERR_DESCRIPTOR = 2


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """Redirect file descriptor 2 to the null device, for all threads.

    Some messages of TensorFlow and LiteRT ignore every logging setting. Under `pythonw`, `sys.stderr` is None and the
    descriptor may be closed; a closed descriptor is left as it is.
    """
    _flush_stderr()
    try:
        saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
    except OSError:
        saved_descriptor = None
    if saved_descriptor is None:
        yield
        return
    try:
        with open(os.devnull, "wb") as null_device:  # noqa: PTH123
            os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
        yield
    finally:
        _flush_stderr()
        os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
        os.close(saved_descriptor)


def _flush_stderr() -> None:
    if sys.stderr is not None:
        sys.stderr.flush()
