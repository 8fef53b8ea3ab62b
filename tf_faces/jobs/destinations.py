"""The rules for every command's outputs: which paths may be written, and which files may be replaced."""

import enum
import os
import re
import stat
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from tf_faces.errors import InputError
from tf_faces.files import get_file_identity, get_file_status, is_directory, resolve_path
from tf_faces.jobs.inputs import FAILED, LEFT_OUT, Input
from tf_faces.jobs.provenance import EDIT_SETTING, ProvenanceRecord, Settings, find_record

RESULT_STEM_SUFFIX = "_deshadowed"  # Appended to the input's stem when there is no --output.
# Matches the end of the stem of a result, of its side files, and of their backups.
RESULT_STEM_PATTERN = re.compile(rf"{RESULT_STEM_SUFFIX}((_\w+)?(_mask|_compare|_gain))?(\.backup-\d+)?$")
_EDIT_MISMATCH = "was made with another edit"


class WriteAction(enum.Enum):
    CREATE = enum.auto()
    REPLACE = enum.auto()
    KEEP = enum.auto()  # The existing file was made from this input with these settings.


class ModifiedResultError(InputError):
    """The existing output was made from this input with these settings, and has been modified since."""


class Destinations:
    """The output paths of one command. A method raises InputError to fail only the input concerned.

    Args:
        paths: The command's positional arguments.
        inputs: The result of `find_inputs` for `paths`.
        dependencies: Other files that the command reads, such as models.
    """

    def __init__(self, paths: Sequence[Path], inputs: Sequence[Input], dependencies: Sequence[Path] = ()) -> None:
        self._input_directories = {get_file_identity(path) for path in paths if is_directory(path)}
        read_paths = [*dependencies, *(item.path for item in inputs if item.status != LEFT_OUT)]
        explicit_paths = [item.path for item in inputs if item.is_explicit and item.status != FAILED]
        self._read_entries = {_get_entry_identity(path) for path in read_paths if get_file_status(path)}
        self._explicit_entries = {_get_entry_identity(path) for path in explicit_paths}
        self._owners: dict[str, Path] = {}

    def is_claimed(self, output: Path) -> bool:
        return _normalise_path(output) in self._owners

    def claim_output(self, output: Path, owner: Path) -> None:
        """Reserve `output` for the input `owner`, or raise InputError if another input has reserved it."""
        key = _normalise_path(output)
        if key in self._owners:
            raise InputError(f"{output} is already the result of {self._owners[key]}; use another name or directory")
        self._owners[key] = owner

    def is_input(self, path: Path) -> bool:
        identity = _get_entry_identity(path)
        return identity in self._read_entries or identity in self._explicit_entries

    def is_occupied(self, output: Path) -> bool:
        """Whether `output` exists. Raises InputError if it is an input or is not a regular file."""
        try:
            mode = output.lstat().st_mode
        except FileNotFoundError:
            return False
        except OSError as error:
            raise InputError(f"cannot write {output}: {error.strerror}") from error
        if _get_entry_identity(output) in self._read_entries:
            raise _create_overwrite_error(output)
        if not stat.S_ISREG(mode):
            file_type = {stat.S_IFLNK: "link", stat.S_IFDIR: "directory"}.get(stat.S_IFMT(mode), "pipe or device")
            raise InputError(f"{output} is a {file_type}; move it away, or write elsewhere")
        return True

    def is_in_input_directory(self, output: Path) -> bool:
        # The unresolved path counts too, since a link inside an input directory may point outside it.
        unresolved = Path(os.path.normpath(output.absolute()))
        parents = {*unresolved.parents, *resolve_path(output).parents}
        return any(get_file_identity(parent) in self._input_directories for parent in parents)

    def resolve_write_action(
        self, output: Path, source: Path, settings: Settings, overwrite: bool, has_edit: bool = False
    ) -> WriteAction:
        """Decide whether to create, replace or keep an output that gets a provenance record.

        Args:
            output: The output path.
            source: The input from which it is made.
            settings: The digests of the options with which it is made.
            overwrite: The value of `--overwrite`.
            has_edit: Whether `source` has an edit, even an empty one. An unmodified output that differs only in its
                edit is then replaced.

        Raises:
            ModifiedResultError: If the file would be up to date, but has been modified and may not be replaced.
            InputError: If any other file exists at `output` and may not be replaced.
        """
        if not self.is_occupied(output):
            return WriteAction.CREATE
        record = find_record(output)
        is_unmodified = record is not None and record.result is not None
        is_explicit_input = _get_entry_identity(output) in self._explicit_entries
        mismatch = _describe_mismatch(record, source, settings)
        if is_unmodified and not mismatch and (is_explicit_input or not overwrite):
            return WriteAction.KEEP
        if is_explicit_input:
            raise _create_overwrite_error(output)
        if is_unmodified and has_edit and mismatch == _EDIT_MISMATCH:
            return WriteAction.REPLACE
        # Without RESULT_STEM_SUFFIX, a modified result is indistinguishable from an original that replaced it.
        is_result = is_unmodified or (record is not None and bool(RESULT_STEM_PATTERN.search(output.stem)))
        if not is_result and self.is_in_input_directory(output):
            advice = "it may be an original, so move or delete it, or write elsewhere"
        elif overwrite:
            return WriteAction.REPLACE
        elif is_unmodified and mismatch == _EDIT_MISMATCH:
            advice = "name the directory of that edit with --edits, or use --overwrite to replace it"
        elif is_unmodified:
            advice = "write elsewhere to keep both, or use --overwrite to replace it"
        else:
            advice = "write elsewhere, or use --overwrite to move it to a backup name"
        if mismatch == _EDIT_MISMATCH and not is_unmodified:
            mismatch = "has been changed since it was written, so its new edit is not applied"
        if mismatch:
            raise InputError(f"{output} exists and {mismatch}; {advice}")
        raise ModifiedResultError(f"{output} exists and has been changed since it was written; {advice}")


def _describe_mismatch(record: ProvenanceRecord | None, source: Path, settings: Settings) -> str:
    """Return how `record` differs from `source` and `settings`; empty if it matches both."""
    if record is None:
        return "has no record of how it was made"
    if not record.source.matches_file(source):
        return "was made from another file, or from this one before it was edited"
    changed_names = sorted({name for name, _ in record.settings.items() ^ settings.items()})
    if flag_names := [name for name in changed_names if name != EDIT_SETTING]:
        return f"was made with another --{', --'.join(flag_names)}"
    return _EDIT_MISMATCH if changed_names else ""


def _create_overwrite_error(output: Path) -> InputError:
    return InputError(f"its result would overwrite the input {output}; omit that input, or write elsewhere")


def _get_entry_identity(path: Path) -> object:
    """Identify a directory entry regardless of symbolic links, mounts and letter case.

    The parent is included because a hard link in another directory can be replaced without affecting this one.
    """
    return get_file_identity(path), get_file_identity(resolve_path(path).parent)


def _normalise_path(path: Path) -> str:
    """Return a key that is equal for two paths of one file, which need not exist."""
    resolved = str(resolve_path(path.parent) / path.name)
    return unicodedata.normalize("NFC", resolved).casefold() if sys.platform in ("darwin", "win32") else resolved
