"""Expanding the command-line paths to a list of input files, with a reason for each one that is excluded."""

import dataclasses
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from tf_faces.exclusions import describe_managed_directory, is_hidden, read_hidden_names
from tf_faces.files import PARTIAL_PREFIX, get_file_identity, is_directory, resolve_path
from tf_faces.jobs.provenance import RECORD_DIRECTORY_NAME, is_unmodified_output
from tf_faces.media.media_types import PHOTO_SUFFIXES, VIDEO_SUFFIXES, get_media_type, get_skip_reason

RESULTS_MARKER_FILENAME = ".tf-faces-results"  # Created in an output directory that is inside an input directory.
FAILED = "failed"  # The status of an input that cannot be processed; the exit status is then 1.
SKIPPED = "skipped"  # The status of an input that is up to date, hidden or in an unsupported format.
LEFT_OUT = "left out"  # The status of a file that appears to be an earlier result.
MEDIA_SUFFIXES = PHOTO_SUFFIXES | VIDEO_SUFFIXES
_IGNORED_PREFIXES = ("._", PARTIAL_PREFIX, RECORD_DIRECTORY_NAME)  # "._" starts a macOS resource fork.


@dataclasses.dataclass(frozen=True, slots=True)
class Input:
    """A path that the user named, or that a directory scan found.

    Attributes:
        path: The file, or a directory that was not scanned.
        relative_path: Its path under an output directory.
        is_explicit: Whether the user named it.
        status: FAILED, SKIPPED or LEFT_OUT; empty if the input is to be processed.
        reason: The message that explains `status`; empty if none is printed.
        is_hidden: Whether a directory scan found it to be hidden.
    """

    path: Path
    relative_path: Path
    is_explicit: bool
    status: str = ""
    reason: str = ""
    is_hidden: bool = False

    def mark_excluded(self, status: str, reason: str) -> "Input":
        """Return a copy with `status` and `reason`."""
        return dataclasses.replace(self, status=status, reason=reason)


def find_inputs(
    paths: Sequence[Path],
    output: Path | None = None,
    is_named_like_result: Callable[[Input], bool] = lambda _: False,
    include_videos: bool = True,
) -> list[Input]:
    """List the photos and videos under `paths`.

    Args:
        paths: Files, and directories to scan recursively.
        output: The output directory, whose files get the status LEFT_OUT.
        is_named_like_result: Selects further inputs that get the status LEFT_OUT.
        include_videos: If False, videos are excluded.

    Returns:
        Each file once, in a deterministic order, including the excluded ones. A link to a file is a separate input.
    """
    inputs_by_entry: dict[Path, Input] = {}
    for path in paths:
        # With several arguments, each directory keeps its name under the output, so that the files do not collide.
        relative_root = Path(resolve_path(path).name if len(paths) > 1 else "")
        argument = Input(path, Path(path.name), is_explicit=True)
        candidates: Iterable[tuple[Input, bool]]
        if not is_directory(path):
            candidates = [(argument, False)]
        elif len(paths) > 1 and (description := describe_managed_directory(path)):  # `Pictures/*` matches these too.
            candidates = [(_skip_managed_directory(argument, description), False)]
        else:
            candidates = _scan_directory(path, relative_root, output)
        for candidate, is_in_results in candidates:
            item = candidate if candidate.status else _classify_file(candidate, include_videos)
            if item is None:
                continue
            if item.status != FAILED and (is_in_results or is_named_like_result(item)):
                item = _exclude_earlier_result(item, is_in_results)
            entry = resolve_path(item.path.parent) / item.path.name
            previous = inputs_by_entry.setdefault(entry, item)
            if previous.status and (item.is_explicit or not item.status):
                inputs_by_entry[entry] = item
    inputs = list(inputs_by_entry.values())
    if any(not item.status for item in inputs):
        return inputs
    # A named RAW file is tolerated only beside an input that is processed, as in `remove *`.
    return [
        item.mark_excluded(FAILED, item.reason) if item.is_explicit and item.status == SKIPPED else item
        for item in inputs
    ]


def has_media_suffix(path: Path) -> bool:
    """Whether `path` has the extension of a photo or video format, supported or not."""
    return path.suffix.lower() in MEDIA_SUFFIXES or get_skip_reason(path, is_explicit=True) is not None


def _scan_directory(root: Path, relative_root: Path, output: Path | None) -> Iterator[tuple[Input, bool]]:
    """Yield each file and each excluded directory under `root`, with whether it is in a directory of results."""
    output_identity = get_file_identity(output) if output else None
    stack = [(Input(root, relative_root, is_explicit=False), False)]
    while stack:
        directory, is_in_results = stack.pop()
        try:
            names = sorted(path.name for path in directory.path.iterdir())
        except OSError as error:
            yield directory.mark_excluded(FAILED, str(error.strerror)), is_in_results
            continue
        is_in_results |= RESULTS_MARKER_FILENAME in names and directory.path != root
        hidden_names = read_hidden_names(directory.path)
        subdirectories = []
        for name in names:
            if name.startswith(_IGNORED_PREFIXES):
                continue
            item = Input(directory.path / name, directory.relative_path / name, is_explicit=False)
            is_item_hidden = name in hidden_names or is_hidden(item.path)
            if not is_directory(item.path):
                yield dataclasses.replace(item, is_hidden=is_item_hidden), is_in_results
            elif item.path.is_symlink() or item.path.is_junction():
                yield item.mark_excluded(SKIPPED, "skipped: a link to a directory; name it to have it searched"), False
            elif not name.startswith(".") and (description := describe_managed_directory(item.path)):
                yield _skip_managed_directory(item, description), False
            elif not is_item_hidden:
                is_output = output_identity is not None and get_file_identity(item.path) == output_identity
                subdirectories.append((item, is_in_results or is_output))
            elif any(has_media_suffix(Path(file)) for _, _, files in os.walk(item.path) for file in files):
                yield item.mark_excluded(SKIPPED, "skipped: a hidden directory; name it to have it searched"), False
        stack += reversed(subdirectories)


def _skip_managed_directory(item: Input, description: str) -> Input:
    return item.mark_excluded(SKIPPED, f"skipped: {description}; name it alone to have it searched")


def _classify_file(item: Input, include_videos: bool) -> Input | None:
    """Return `item`, marked as excluded if necessary; or None for a scanned file that is not a photo or video."""
    is_expected = item.is_explicit or has_media_suffix(item.path)
    try:
        if not stat.S_ISREG(item.path.stat().st_mode):  # Opening a pipe would block.
            return item.mark_excluded(FAILED, "not a regular file") if is_expected else None
        media_type = get_media_type(item.path)
        skip_reason = get_skip_reason(item.path, item.is_explicit)
    except FileNotFoundError:
        return item.mark_excluded(FAILED, "no such file") if is_expected else None
    except OSError as error:  # Reported whatever its name is, since it may be a directory of photos.
        return item.mark_excluded(FAILED, str(error.strerror))
    if media_type == "video" and not include_videos:
        skip_reason = "skipped: a video; this command takes photos"
    if skip_reason:
        # `remove *` also matches the RAW file beside each JPEG, which is not an error.
        is_error = item.is_explicit and not (media_type == "raw" and include_videos)
        return item.mark_excluded(FAILED if is_error else SKIPPED, skip_reason)
    if item.is_explicit:
        return item
    if media_type == "other":
        return None
    return item.mark_excluded(SKIPPED, "skipped: a hidden file; name it to have it read") if item.is_hidden else item


def _exclude_earlier_result(item: Input, is_in_results: bool) -> Input:
    """Mark `item` as LEFT_OUT, with a message unless its record shows that tf-faces wrote it."""
    if not item.is_explicit and is_unmodified_output(item.path):
        return item.mark_excluded(LEFT_OUT, "")
    reason = "in a directory of results" if is_in_results else "named like an earlier result"
    return item.mark_excluded(LEFT_OUT, f"left out: {reason}; name it alone to have it read")
