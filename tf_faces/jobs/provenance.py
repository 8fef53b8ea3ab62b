"""Provenance records: the input and settings of each result, stored in a hidden directory beside it.

A record contains only digests, so a shared directory reveals no path, date or location. Each result has a separate
record file, so concurrent jobs contend only when they write the same result.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_faces.files import is_directory, is_file, write_text
from tf_faces.locks import acquire_lock

RECORD_DIRECTORY_NAME = ".tf-faces"
_FORMAT_VERSION = 2  # Version 1 was a bare list of records, without `owner` and `time_offset`.
Settings = dict[str, str]  # A digest of each option's value.
EDIT_SETTING = "edit"  # The key of the edit's digest in `Settings`, if the photo has an edit that affects its result.


def compute_digest(data: bytes) -> str:
    """Return the first 128 bits of the SHA-256 digest, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:32]


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def compute_content_digest(path: Path) -> str:
    """Return the digest of a file, or of the names and contents of all files under a directory."""
    if not is_directory(path):
        return compute_file_digest(path)
    entries = {
        file.relative_to(path).as_posix(): is_file(file) and compute_file_digest(file) for file in path.rglob("*")
    }
    return compute_digest(json.dumps(entries, sort_keys=True).encode())


def compute_name_digest(path: Path) -> str:
    return compute_digest(os.fsencode(path.name))


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """Identifies the content of a file.

    Attributes:
        content: The digest of the content.
        stat_signature: The result of `compute_stat_signature`. While it matches, the content need not be read.
    """

    content: str
    stat_signature: str

    @classmethod
    def from_path(cls, path: Path) -> "Fingerprint":
        return cls(stat_signature=compute_stat_signature(path), content=compute_content_digest(path))

    def matches_file(self, path: Path) -> bool:
        return self.stat_signature == compute_stat_signature(path) or self.content == compute_file_digest(path)


@dataclasses.dataclass(frozen=True)
class ProvenanceRecord:
    """How one output was made.

    Attributes:
        source: The input file.
        settings: The digest of each option that affects the output.
        result: The output as it was written. `find_record` sets it to None if the file has been modified since.
        owner: `compute_name_digest` of the result that this output is, or belongs to.
        time_offset: Seconds from the source's modification time to the output's.
    """

    source: Fingerprint
    settings: Settings
    result: Fingerprint | None = None
    owner: str = ""
    time_offset: int = 0


def read_records(result: Path) -> list[ProvenanceRecord]:
    """Return the stored records, newest first; empty if they are missing, damaged or of an unknown version."""
    try:
        stored = json.loads(_get_record_path(result).read_bytes())
        if isinstance(stored, list):
            return [_parse_record(row) for row in stored]
        return [_parse_record(row) for row in stored["records"]] if stored["version"] == _FORMAT_VERSION else []
    except (OSError, ValueError, LookupError, TypeError):  # fmt: skip
        return []


def find_record(result: Path) -> ProvenanceRecord | None:
    """Return the record that matches the file, or else the newest one with `result` set to None."""
    records = read_records(result)
    try:
        for record in records:
            if record.result and is_file(result) and record.result.matches_file(result):
                return record
    except OSError:
        return None
    return dataclasses.replace(records[0], result=None) if records else None


def is_unmodified_output(result: Path) -> bool:
    record = find_record(result)
    return record is not None and record.result is not None


def save_records(result: Path, *records: ProvenanceRecord) -> None:
    create_shared_directory(_get_record_path(result).parent)
    rows = [_serialise_record(record) for record in records]
    write_text(_get_record_path(result), json.dumps({"version": _FORMAT_VERSION, "records": rows}))


@contextlib.contextmanager
def lock_records(result: Path) -> Iterator[None]:
    """Exclude other jobs from replacing `result` and its records."""
    create_shared_directory(_get_record_path(result).parent)
    with acquire_lock(Path(f"{_get_record_path(result)}.lock")):
        yield


def _serialise_record(record: ProvenanceRecord) -> dict[str, Any]:
    return {
        "source": _serialise_fingerprint(record.source),
        "settings": record.settings,
        "result": _serialise_fingerprint(record.result) if record.result else None,
        "owner": record.owner,
        "time_offset": record.time_offset,
    }


def _serialise_fingerprint(fingerprint: Fingerprint) -> dict[str, str]:
    return {"content": fingerprint.content, "stamp": fingerprint.stat_signature}


def _parse_fingerprint(row: dict[str, str]) -> Fingerprint:
    return Fingerprint(content=row["content"], stat_signature=row["stamp"])


def _parse_record(row: dict[str, Any]) -> ProvenanceRecord:
    return ProvenanceRecord(
        source=_parse_fingerprint(row["source"]),
        settings=dict(row["settings"]),
        result=_parse_fingerprint(row["result"]) if row["result"] else None,
        owner=str(row.get("owner", "")),
        time_offset=int(row.get("time_offset", 0)),
    )


def create_shared_directory(directory: Path) -> None:
    """Create `directory` with its parent's mode, so that the same users can write in it. Errors are ignored."""
    with contextlib.suppress(OSError):
        directory.mkdir()
        shutil.copymode(directory.parent, directory)


def _get_record_path(result: Path) -> Path:
    return result.parent / RECORD_DIRECTORY_NAME / f".{compute_name_digest(result)}"


def compute_stat_signature(path: Path) -> str:
    """Return a digest of the inode, size, mtime and ctime. An editor can restore the mtime, but not the ctime."""
    status = path.stat()
    return compute_digest(f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode())
