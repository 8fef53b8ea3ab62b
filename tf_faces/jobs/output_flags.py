"""Validating `--output`: whether it names a file or a directory, and whether the command can write it."""

import mimetypes
import re
from collections.abc import Sequence
from pathlib import Path

from tf_faces.errors import UsageError
from tf_faces.files import get_file_status, is_directory, is_file, resolve_link_target
from tf_faces.jobs.inputs import MEDIA_SUFFIXES, has_media_suffix
from tf_faces.media.media_types import PSD_SUFFIX

# Extensions of file formats that `mimetypes` does not list.
_DATA_SUFFIXES = {".npy", ".npz", ".pts", ".pkl", ".parquet", ".xlsx", ".yaml", ".yml", ".gz", ".tgz", ".7z", ".jsonl"}
_JSON_LINES_SUFFIXES = {".jsonl", ".json", ".txt"}
_EXTENSION_PATTERN = re.compile(r"\.(?!v\d+$)[a-z][a-z0-9]*", re.IGNORECASE)  # Not the end of `run.v2` or `2024.05`.
_SAVED_MODEL_ENTRIES = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


def is_output_file(paths: Sequence[Path], output: Path | None) -> bool:
    """Whether the `--output` of `remove` is a file rather than a directory. Raises UsageError if it can be neither."""
    if output is None or is_directory(output):
        return False
    is_single_file = len(paths) == 1 and not is_directory(paths[0])
    is_media = output.suffix.lower() in {*MEDIA_SUFFIXES, PSD_SUFFIX}
    if not is_single_file and (is_media or get_file_status(output)):
        raise UsageError(f"--output={output} is one file; several inputs need a directory")
    if not is_media:
        file_requirement = "a photo or video extension that can be written" if is_single_file else ""
        check_output_directory("output", output, file_requirement)
    return is_media


def check_output_directory(flag: str, directory: Path, file_requirement: str = "") -> None:
    """Raise UsageError if `directory` is a file, or does not exist and is named like one.

    Args:
        flag: The name of the flag, for the message.
        directory: The value of the flag.
        file_requirement: If the flag also accepts files, the extension that they need, for the message. A name with
            any extension is then rejected, not only one with the extension of a known format.
    """
    if is_directory(directory):
        return
    message = f"--{flag}={directory} must be a directory"
    if file_requirement:
        message += f", or have {file_requirement}"
    if get_file_status(directory):
        raise UsageError(message)
    if _has_known_extension(directory) or (file_requirement and _EXTENSION_PATTERN.fullmatch(directory.suffix)):
        raise UsageError(f"{message}; to use this name for a directory, create it first")


def check_json_lines_name(output: Path) -> None:
    """Raise UsageError if `output` or its link target is a directory or has the extension of another format."""
    has_other_format = any(
        _has_known_extension(path) and path.suffix.lower() not in _JSON_LINES_SUFFIXES
        for path in (output, resolve_link_target(output))
    )
    if is_directory(output) or has_other_format:
        raise UsageError(f"--output={output} must name a file for JSON lines, such as lights.jsonl")


def check_export_output(output: Path, overwrite: bool) -> None:
    """Raise UsageError unless `output` is unused, or is an earlier export and `overwrite` is set."""
    if output.suffix == ".tflite":
        is_occupied = get_file_status(output) is not None
        is_export = is_file(output) and resolve_link_target(output).suffix == ".tflite"
    else:
        check_output_directory("output", output, "the extension .tflite")
        entries = {path.name for path in output.iterdir()} if is_directory(output) else set()
        is_occupied = bool(entries)
        is_export = "saved_model.pb" in entries and entries <= _SAVED_MODEL_ENTRIES
    if is_occupied and not is_export:
        raise UsageError(f"{output} exists and is not an earlier export")
    if is_occupied and not overwrite:
        raise UsageError(f"{output} exists; use --overwrite to replace it")


def _has_known_extension(path: Path) -> bool:
    # Python's built-in table, since the system's differs between machines.
    known_suffixes = {*_DATA_SUFFIXES, *mimetypes.MimeTypes().types_map[True]}
    return path.suffix.lower() in known_suffixes or has_media_suffix(path)
