"""Publishing a complete output with its provenance record, and backing up any file that tf-faces may not delete."""

import contextlib
import dataclasses
import errno
import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tf_faces.extended_attributes import read_user_attributes
from tf_faces.files import (
    create_partial_file,
    get_file_status,
    is_file,
    is_read_only,
    publish_directory,
    publish_file,
    remove_file,
    reserve_partial_path,
)
from tf_faces.jobs.provenance import (
    Fingerprint,
    ProvenanceRecord,
    compute_content_digest,
    compute_stat_signature,
    find_record,
    lock_records,
    read_records,
    save_records,
)
from tf_faces.media.media_types import get_media_type
from tf_faces.media.xmp_sidecar import find_sidecars, get_sidecar_path, is_stem_shared

_LOGGER = logging.getLogger(__name__)
_TIME_STEP_SECONDS = 2  # The resolution of FAT, the coarsest that a copy of the output may have.
_EMPTY_RECORD = ProvenanceRecord(Fingerprint("", ""), {})  # For an output that has no single source file.


@contextlib.contextmanager
def write_recorded_file(
    output: Path, source: Path | None = None, record: ProvenanceRecord = _EMPTY_RECORD, replace: bool = True
) -> Iterator[Path]:
    """Yield a temporary path, and publish it as `output` if the block succeeds.

    At every point at which the process may be killed, a stored record matches the file at `output`.

    Args:
        output: The final path.
        source: The input whose permissions and modification time the output inherits.
        record: The input and the settings from which the output is made.
        replace: Whether an existing file may be replaced. Unless it is exactly as it was written, it is backed up.

    Raises:
        FileExistsError: If `replace` is False and a file of different provenance has appeared at `output`.
    """
    with create_partial_file(output, source) as partial:
        yield partial
        record = dataclasses.replace(record, result=Fingerprint.from_path(partial))
        with lock_records(output):
            if not replace and os.path.lexists(output):
                if _is_equivalent(find_record(output), record):  # An identical job finished first.
                    return
                raise OSError(errno.EEXIST, "Another file was created at this path while the job ran", str(output))
            if source:
                record = dataclasses.replace(record, time_offset=_compute_time_offset(output, source, record))
            with _guard_replacement(output, source, record):
                publish_file(partial, output, source, replace, record.time_offset)


@contextlib.contextmanager
def write_recorded_directory(output: Path) -> Iterator[Path]:
    """`write_recorded_file` for a directory, which the block must create."""
    with reserve_partial_path(output) as partial:
        yield partial
        record = dataclasses.replace(_EMPTY_RECORD, result=Fingerprint.from_path(partial))
        with lock_records(output), _guard_replacement(output, None, record):
            publish_directory(partial, output)


def discard_stale_output(output: Path, source: Path) -> None:
    """Delete `output`, which belongs to an earlier result of `source`, or back it up if the user has modified it."""
    with lock_records(output):
        if not is_file(output):  # An identical job removed it first.
            return
        if reason := _get_backup_reason(output, source):
            _move_to_backup(output, f"it belongs to the previous result and {reason}")
        else:
            remove_file(output)
            _LOGGER.warning("%s: removed, because it belongs to the previous result", output)


@contextlib.contextmanager
def _guard_replacement(output: Path, source: Path | None, record: ProvenanceRecord) -> Iterator[None]:
    """Back up `output` if necessary, and keep its records valid while the block renames the new file to it."""
    if _has_content(output) and (reason := _get_backup_reason(output, source)):
        _move_to_backup(output, reason)
    previous = find_record(output)
    save_records(output, record, *([previous] if previous and previous.result else []))
    yield
    assert record.result is not None
    save_records(
        output, dataclasses.replace(record, result=Fingerprint(record.result.content, compute_stat_signature(output)))
    )


def _has_content(path: Path) -> bool:
    """An empty file or directory, such as one from `mktemp`, needs no backup."""
    status = get_file_status(path)
    return status is not None and (status.st_size > 0 if is_file(path) else any(path.iterdir()))


def _is_equivalent(existing: ProvenanceRecord | None, record: ProvenanceRecord) -> bool:
    if existing is None or existing.result is None:
        return False
    return (existing.source.content, existing.settings) == (record.source.content, record.settings)


def _compute_time_offset(output: Path, source: Path, record: ProvenanceRecord) -> int:
    """Return the seconds to add to the source's modification time, so that `cp -u` and rsync copy a remade output."""
    assert record.result is not None
    offset = 0
    previous = next(iter(read_records(output)), None)  # It outlives an output that the user has deleted.
    if previous and previous.result and previous.source.content == record.source.content:
        is_identical = previous.result.content == record.result.content
        offset = previous.time_offset + (0 if is_identical else _TIME_STEP_SECONDS)
    if is_file(output):
        lead_seconds = -((source.stat().st_mtime_ns - output.stat().st_mtime_ns) // 10**9)  # Rounded up.
        is_identical = compute_content_digest(output) == record.result.content
        offset = max(offset, lead_seconds + (0 if is_identical else _TIME_STEP_SECONDS))
    return offset


def _get_backup_reason(path: Path, source: Path | None) -> str | None:
    """Return why the output `path` must be preserved, or None if it is exactly as tf-faces wrote it.

    Args:
        path: An existing file, or the directory of an export.
        source: The input whose permissions and extended attributes `path` inherits, if there is one.
    """
    fingerprints = [record.result for record in read_records(path) if record.result]
    if not fingerprints:
        return "it has no record of being written by tf-faces"
    # The stat signature is not trusted here: on Windows and FAT it does not reveal every edit.
    if compute_content_digest(path) not in (fingerprint.content for fingerprint in fingerprints):
        return "it was modified after it was written"
    if is_read_only(path) and not (source and is_read_only(source)):
        return "it is read-only"
    inherited_attributes = read_user_attributes(source) if source else {}
    has_new_attributes = not read_user_attributes(path).items() <= inherited_attributes.items()
    recorded_signatures = [fingerprint.stat_signature for fingerprint in fingerprints]
    if has_new_attributes and compute_stat_signature(path) not in recorded_signatures:
        return "its extended attributes were modified"
    return None


def _move_to_backup(path: Path, reason: str) -> None:
    """Rename `path` to the first unused NAME.backup-N.EXT, with its XMP sidecars, and log a warning with `reason`."""
    sidecars = find_sidecars(path) if get_media_type(path) != "other" else {}
    for number in itertools.count(1):
        backup = path.with_stem(f"{path.stem}.backup-{number}")
        sidecar_backups = {style: get_sidecar_path(backup, style) for style in sidecars}
        if not any(map(os.path.lexists, (backup, *sidecar_backups.values()))):
            break
    path.rename(backup)
    _LOGGER.warning("%s: moved to %s, because %s", path, backup, reason)
    for style, sidecar in sidecars.items():
        if style == "stem" and is_stem_shared(path):
            shutil.copy2(sidecar, sidecar_backups[style])
        else:
            sidecar.rename(sidecar_backups[style])
            _LOGGER.warning("%s: moved to %s, beside the file that it describes", sidecar, sidecar_backups[style])
