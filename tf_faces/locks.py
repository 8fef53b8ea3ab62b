"""Inter-process locks that the operating system releases when their holder is killed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def acquire_lock(path: Path, blocking: bool = True) -> Iterator[bool]:
    """Lock the file `path` for the duration of the block, then delete it.

    Args:
        path: The lock file, which is created if it does not exist.
        blocking: Whether to wait for another holder.

    Yields:
        False if another process holds the lock and `blocking` is False, or if the file cannot be locked.
    """
    import filelock  # Deferred, since `--help` imports this module.

    lock = filelock.FileLock(path, blocking=blocking)
    try:
        with contextlib.suppress(OSError):  # Includes filelock.Timeout.
            lock.acquire()
        yield lock.is_locked
    finally:
        if lock.is_locked:
            # Deleted before the release: a waiter detects the unlinked inode and opens the path again.
            with contextlib.suppress(OSError):
                path.unlink()
            lock.release()
