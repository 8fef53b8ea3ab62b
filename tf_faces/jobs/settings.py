"""The digests by which a provenance record identifies the options and models of a result."""

import functools
import os
from pathlib import Path

from tf_faces.detection.options import FaceOptions
from tf_faces.files import is_directory, is_file
from tf_faces.geometry.landmark_files import find_unambiguous_sidecar
from tf_faces.jobs.provenance import (
    Settings,
    compute_digest,
    compute_file_digest,
    compute_stat_signature,
)
from tf_faces.options import Options
from tf_faces.runtime.model_file import resolve_model_path

# These options select which files are written, and where. Every other one, even a new one, counts as a setting.
_NON_SETTING_OPTIONS = {"output", "preview", "mask", "compare", "report", "overwrite", "shard"}
_NON_SETTING_OPTIONS |= {"edits", "gain_layer", "report_json", "dry_run", "changed_only"}


def compute_settings(*option_groups: Options) -> Settings:
    """Return a digest of each option that affects the result. For an option that names a file, it is the content's."""
    settings = {}
    for name, value in _get_setting_values(option_groups).items():
        path = _find_option_file(value)
        if path:
            settings[name] = _compute_cached_digest(path, compute_stat_signature(path))
        else:
            text = repr(float(value) if isinstance(value, int | float) else value)
            settings[name] = compute_digest(os.fsencode(text))
    return settings


def add_landmark_digest(settings: Settings, source: Path, face_options: FaceOptions) -> Settings:
    """With `--landmarks=sidecar`, return `settings` with the digest of the landmark file of `source`."""
    path = find_unambiguous_sidecar(source) if face_options.landmarks == "sidecar" else None
    return settings | {"landmarks": compute_file_digest(path)} if path else settings


def list_dependencies(*option_groups: Options) -> list[Path]:
    """Return the model and landmark files that the options name."""
    paths = map(_find_option_file, _get_setting_values(option_groups).values())
    return [path for path in paths if path]


@functools.lru_cache
def _compute_cached_digest(path: Path, _stat_signature: str) -> str:
    """The second argument is only a cache key."""
    return compute_file_digest(path)


def _get_setting_values(option_groups: tuple[Options, ...]) -> dict[str, object]:
    """False, zero and empty values are omitted, so that adding such an option leaves existing records valid."""
    return {
        name: value
        for options in option_groups
        for name, value in vars(options).items()
        if value and name not in _NON_SETTING_OPTIONS
    }


def _find_option_file(value: object) -> Path | None:
    """Return the model or landmark file that an option's value names, if there is one."""
    if not isinstance(value, str | Path):
        return None
    path = resolve_model_path(value)
    # A TensorFlow checkpoint's index file contains the checksums of its weights.
    candidates = sorted(path.glob("*.index")) if is_directory(path) else [path, Path(f"{path}.index")]
    return next(filter(is_file, candidates), None)
