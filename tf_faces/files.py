"""Path queries that never raise, and atomic writes that preserve the permissions of the input."""

import contextlib
import errno
import functools
import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from tf_faces.locks import acquire_lock

PARTIAL_PREFIX = ".partial-"  # Starts the name of an output that is still being written.
_LOCK_PREFIX = ".tf-faces-lock-"  # Locked while the partial file with the same identifier is in use.
_TEMPORARY_NAME = re.compile(rf"(?:{re.escape(PARTIAL_PREFIX)}|{re.escape(_LOCK_PREFIX)})([0-9a-f]{{12}})(?:\.[^.]*)?")
_OUT_OF_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ACL_ATTRIBUTE = "system.posix_acl_access"


def get_file_status(path: Path) -> os.stat_result | None:
    """Return `path.stat()`, or None if that raises an OSError."""
    try:
        return path.stat()
    except OSError:
        return None


def is_file(path: Path) -> bool:
    status = get_file_status(path)
    return status is not None and stat.S_ISREG(status.st_mode)


def is_directory(path: Path) -> bool:
    status = get_file_status(path)
    return status is not None and stat.S_ISDIR(status.st_mode)


def is_read_only(path: Path) -> bool:
    status = get_file_status(path)
    return status is not None and not status.st_mode & stat.S_IWUSR


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a character device or a file descriptor, which must be written in place."""
    status = get_file_status(path)
    is_descriptor = path.as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return status is not None and (is_descriptor or stat.S_IFMT(status.st_mode) in (stat.S_IFIFO, stat.S_IFCHR))


def resolve_path(path: Path) -> Path:
    """Return the canonical absolute path, without raising for a loop of symbolic links."""
    return Path(os.path.realpath(path))


def get_file_identity(path: Path) -> tuple[int, int] | str | None:
    """Return a value that is equal for two paths of one file, or None if `path` cannot be reached."""
    if (status := get_file_status(path)) is None:
        return None
    # Network drives on Windows report st_ino == 0 for every file.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(resolve_path(path))


def resolve_link_target(path: Path) -> Path:
    """Return the target of a symbolic link, so that writing preserves the link; or else `path` unchanged."""
    return resolve_path(path) if os.path.islink(path) else path  # noqa: PTH114 (Path.is_symlink raises at a long name)


def escape_control_characters(text: str) -> str:
    """Escape the line breaks and terminal control codes that a file name may contain."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode() for character in text
    )


def format_os_error(error: OSError) -> str:
    return f"{error.strerror}: {error.filename}" if error.filename else str(error)


@contextlib.contextmanager
def write_atomically(path: Path, template: Path | None = None) -> Iterator[Path]:
    """Write a file that appears at `path` only if the block succeeds.

    Args:
        path: The final path. Missing parent directories are created.
        template: The file whose permissions and times the output gets. If None, the output gets the permissions of
            the file that it replaces.

    Yields:
        The path of an empty temporary file in the same directory.
    """
    with create_partial_file(path, template) as partial:
        yield partial
        publish_file(partial, path, template)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def reserve_partial_path(path: Path, template: Path | None = None) -> Iterator[Path]:
    """Yield an unused path beside `path`, and delete it afterwards. An OSError about it is reported for `path`."""
    create_parent_directories(path, template)
    _remove_abandoned_partials_once(path.parent.absolute())
    identifier = uuid.uuid4().hex[:12]
    partial = path.parent / f"{PARTIAL_PREFIX}{identifier}{path.suffix}"
    with acquire_lock(path.parent / f"{_LOCK_PREFIX}{identifier}"):
        try:
            yield partial
        except OSError as error:
            mentions_partial = partial.name in f"{error.filename} {error.filename2}"
            if mentions_partial or (error.errno in _OUT_OF_SPACE_ERRORS and not error.filename):
                raise OSError(error.errno, error.strerror, str(path)) from error
            raise
        finally:
            _remove_partial(partial)


@contextlib.contextmanager
def create_partial_file(path: Path, template: Path | None = None) -> Iterator[Path]:
    """`reserve_partial_path` with an empty file, which has mode 0o600 if it will inherit its permissions."""
    if get_file_status(path) and not is_file(path):
        raise OSError(errno.EEXIST, "Not a regular file", str(path))
    with reserve_partial_path(path, template) as partial:
        partial.touch(0o600 if template or is_file(path) else 0o666, exist_ok=False)
        yield partial


def publish_file(partial: Path, path: Path, template: Path | None, replace: bool = True, time_offset: int = 0) -> None:
    """Rename `partial` to `path` atomically.

    Args:
        partial: The complete file.
        path: Its final name.
        template: The file whose permissions and times it gets. If None, it gets the permissions of the replaced file.
        replace: If False, raise FileExistsError if `path` exists.
        time_offset: Seconds to add to the modification time of `template`.
    """
    if template:
        status = template.stat()
        with contextlib.suppress(OSError):  # Some network shares and phones set their own times.
            os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns + time_offset * 10**9))
    permission_source = template or (path if is_file(path) else None)
    must_be_read_only = permission_source is not None and is_read_only(permission_source)
    if permission_source:
        _copy_permissions(permission_source, partial)
    if replace:
        _retry_if_read_only(path, lambda: partial.replace(path))
    else:
        _rename_without_replacing(partial, path)
    if must_be_read_only:  # Last, because Windows cannot unlink the temporary name of a read-only file.
        with contextlib.suppress(OSError):
            path.chmod(path.stat().st_mode & ~stat.S_IWUSR)


def publish_directory(partial: Path, path: Path) -> None:
    """Rename the directory `partial` to `path`, and then delete the directory that had that name."""
    with reserve_partial_path(path) as previous:
        if is_directory(path):
            shutil.copymode(path, partial)
            path.replace(previous)
        partial.replace(path)


def remove_file(path: Path) -> None:
    """Delete `path` if it exists, even if it is read-only."""
    _retry_if_read_only(path, lambda: path.unlink(missing_ok=True))


def remove_abandoned_partials(directory: Path) -> None:
    """Delete the temporary files in `directory` whose process was killed. Those of a running process are locked."""
    try:
        matches = [match for path in directory.iterdir() if (match := _TEMPORARY_NAME.fullmatch(path.name))]
    except OSError:
        return
    for match in matches:
        with acquire_lock(directory / f"{_LOCK_PREFIX}{match[1]}", blocking=False) as is_abandoned:
            if is_abandoned and match[0].startswith(PARTIAL_PREFIX):
                _remove_partial(directory / match[0])


# Listing a directory for every file that is written to it would take quadratic time.
_remove_abandoned_partials_once = functools.lru_cache(maxsize=1024)(remove_abandoned_partials)


def _remove_partial(partial: Path) -> None:
    if is_directory(partial):
        shutil.rmtree(partial, ignore_errors=True)
    with contextlib.suppress(OSError):
        remove_file(partial)


def _retry_if_read_only(path: Path, operation: Callable[[], object]) -> None:
    """Run `operation`, which deletes or replaces `path`. On Windows that fails while `path` is read-only."""
    try:
        operation()
    except PermissionError:
        if not is_read_only(path):
            raise
        mode = path.stat().st_mode
        path.chmod(mode | stat.S_IWUSR)
        try:
            operation()
        except OSError:
            path.chmod(mode)
            raise


def create_parent_directories(path: Path, template: Path | None) -> None:
    """Create the parents of `path`. One that mirrors a parent of `template` by name gets that parent's mode."""
    if is_directory(path.parent):
        return
    template_parents = dict(zip(path.parents, template.absolute().parents, strict=False)) if template else {}
    for directory in reversed(path.parents):
        template_parent = template_parents.get(directory)
        mode = 0o777
        if template_parent and template_parent.name == directory.name:
            mode = template_parent.stat().st_mode | 0o700
        directory.mkdir(mode, exist_ok=True)


def _copy_permissions(source: Path, path: Path) -> None:
    """Copy the owner, group and mode, except that `path` stays writable by its owner."""
    source_status = source.stat()
    mode = source_status.st_mode & 0o777
    for owner in (source_status.st_uid, -1) if hasattr(os, "chown") else ():  # Only root may change the owner.
        with contextlib.suppress(OSError):
            os.chown(path, owner, source_status.st_gid)
            break
    with contextlib.suppress(OSError, AttributeError):  # With an ACL, the group bits are the ACL's mask.
        os.setxattr(path, _ACL_ATTRIBUTE, os.getxattr(source, _ACL_ATTRIBUTE))
    if path.stat().st_gid != source_status.st_gid:  # A different group gets only the permissions of "other".
        mode = mode & 0o707 | (mode & 0o007) << 3
    with contextlib.suppress(OSError):  # FAT has no permissions.
        path.chmod(mode | stat.S_IWUSR)


def _rename_without_replacing(partial: Path, path: Path) -> None:
    try:
        path.hardlink_to(partial)  # Unlike a rename, this fails if another job has just created `path`.
    except OSError:
        if os.path.lexists(path):
            raise OSError(errno.EEXIST, "Another file was created at this path while the job ran", str(path)) from None
        partial.replace(path)  # Not every file system has hard links.
    _remove_partial(partial)
