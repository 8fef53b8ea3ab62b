"""The layouts of training data: a directory of portraits, as `prepare` writes it, and a directory of pairs."""

import collections
import json
import logging
from pathlib import Path

from tf_faces.errors import InputError
from tf_faces.exclusions import describe_managed_directory, is_hidden
from tf_faces.geometry.landmark_files import find_sidecar
from tf_faces.media.media_types import get_media_type, get_skip_reason

DATA_FORMAT = 1  # The layout's version, which is stored in the manifest.
MANIFEST = "dataset.json"
MASK_SUFFIX = ".mask.png"  # Of a portrait's person mask.
MARGIN = 2.1  # The crop margin of a portrait. It contains the widest training crop, with jitter.
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
_LOGGER = logging.getLogger(__name__)


def list_portrait_paths(directory: Path) -> list[Path]:
    """Return the sorted paths of the images with landmarks under `directory`, which must not contain paired data."""
    paths = _list_images_with_landmarks(directory)
    for parent in {parent for path in paths for parent in path.parents}:
        if parent.name == "input" and parent.with_name("gt").is_dir():
            raise InputError(f"{parent} contains the shadowed inputs of pairs; train on them with --paired_data")
    return paths


def list_pair_paths(directory: Path) -> list[tuple[Path, Path]]:
    """Return (input, ground truth) paths: each photo in input/, and the one of the same name in gt/.

    Their formats may differ. A photo in a format that cannot be read is skipped with a warning.

    Raises:
        InputError: there is no input, or an input does not have exactly one ground truth.
    """
    input_directory = directory / "input"
    target_directory = directory / "gt"
    for subdirectory in (input_directory, target_directory):
        if not subdirectory.is_dir():
            raise InputError(f"{subdirectory}: no such directory; a directory of pairs must contain input/ and gt/")
    targets_by_stem = collections.defaultdict(list)
    for path in _list_photos(target_directory):
        targets_by_stem[path.with_suffix("")].append(path)
    pairs = []
    for input_path in _list_photos(input_directory):
        expected_path = target_directory / input_path.relative_to(input_directory)
        candidates = targets_by_stem[expected_path.with_suffix("")]
        matches = [expected_path] if expected_path in candidates else candidates
        if not matches:
            raise InputError(f"{expected_path} is missing: every input needs a ground truth image of the same name")
        if len(matches) > 1:
            raise InputError(f"{input_path} must have one ground truth; received {', '.join(map(str, matches))}")
        pairs.append((input_path, matches[0]))
    if not pairs:
        raise InputError(f"{input_directory} has no photos")
    return pairs


def _list_photos(directory: Path) -> list[Path]:
    """Return the sorted photos under `directory`, except hidden ones and person masks."""
    paths = []
    for path in sorted(directory.iterdir()):
        if is_hidden(path) or path.name.endswith(MASK_SUFFIX):
            continue
        if path.is_dir():
            if not (path.is_symlink() or describe_managed_directory(path)):
                paths += _list_photos(path)
        elif get_media_type(path) == "photo":
            paths.append(path)
        elif reason := get_skip_reason(path):
            _LOGGER.warning("%s: %s", path, reason)
    return paths


def _list_images_with_landmarks(directory: Path) -> list[Path]:
    manifest_path = directory / MANIFEST
    if manifest_path.exists():
        data_format = json.loads(manifest_path.read_text())["format"]
        if data_format > DATA_FORMAT:
            raise InputError(
                f"{directory} was prepared by a newer tf-faces (format {data_format}; this release reads up to "
                f"{DATA_FORMAT}); upgrade to read it"
            )
    paths = sorted(
        path for path in directory.rglob("*") if path.suffix.lower() in _IMAGE_SUFFIXES and find_sidecar(path)
    )
    if not paths:
        raise InputError(f"{directory} has no portraits with landmarks; create them with `tf-faces prepare`")
    return paths
