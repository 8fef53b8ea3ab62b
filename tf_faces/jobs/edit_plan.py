"""Which saved edit applies to a photo, and how flags that are given for that photo alone change it."""

import contextlib
import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tf_faces.errors import UsageError
from tf_faces.files import is_directory, is_file
from tf_faces.jobs.destinations import RESULT_STEM_SUFFIX
from tf_faces.jobs.edits import Edit, EditStore, compute_content_key, get_default_edit_directory
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.outcome import load_outcome
from tf_faces.jobs.plan import Job
from tf_faces.jobs.provenance import (
    EDIT_SETTING,
    Settings,
    compute_stat_signature,
    create_shared_directory,
    find_record,
)
from tf_faces.media.media_types import get_media_type

# The flags that an edit can replace, each with its field of `Edit`.
EDIT_FIELDS = {"strength": "strength", "fill": "fill", "force": "force", "threshold": "threshold", "box": "selection"}
_FACE_EDIT_FIELDS = {"strength", "fill", "force"}
_RECURSIVE_MARKER_FILENAME = ".recursive"  # In the store of a job that scanned a directory and its subdirectories.


def open_edit_store(directory: Path) -> EditStore:
    """Return the store that `--edits` names: a directory of edits, or an output directory that has a default one."""
    default_directory = get_default_edit_directory(directory)
    return EditStore(default_directory if is_directory(default_directory) else directory)


def check_edit_directory(directory: Path | None) -> None:
    """Raise UsageError for a misspelt `--edits`, which would otherwise give unedited results."""
    if directory and not is_directory(directory):
        raise UsageError(f"edits must be an existing directory; received edits={directory}")


def find_edit_store(output_directory: Path, input_directory: Path) -> EditStore:
    """Return the default store of the job that mirrors `input_directory` in `output_directory`.

    If `output_directory` has none, and both are the same subdirectory of an earlier job, it is that job's store.
    """
    directory = get_default_edit_directory(output_directory)
    output_directory = output_directory.absolute()
    input_directory = input_directory.absolute()
    while not is_directory(directory) and output_directory.name == input_directory.name != "":
        output_directory = output_directory.parent
        input_directory = input_directory.parent
        if is_file(get_default_edit_directory(output_directory) / _RECURSIVE_MARKER_FILENAME):
            return EditStore(get_default_edit_directory(output_directory))
    return EditStore(directory)


def create_default_store(store: EditStore, is_recursive: bool) -> None:
    """Create the default store of a job of several files. Its existence identifies the results as a job's."""
    with contextlib.suppress(OSError):  # The results may be up to date in a read-only directory.
        store.directory.parent.parent.mkdir(parents=True, exist_ok=True)
        create_shared_directory(store.directory.parent)
        create_shared_directory(store.directory)
        if is_recursive and not is_file(store.directory / _RECURSIVE_MARKER_FILENAME):
            (store.directory / _RECURSIVE_MARKER_FILENAME).touch()


def load_job_edit(job: Job, store: EditStore) -> Edit | None:
    """Return the saved edit of `job.source`, or None. Raises InputError if its file is invalid."""
    if get_media_type(job.source) == "video":
        return None
    record = find_record(job.result)  # Its digest saves reading every photo of a finished job.
    if record and record.source.stat_signature == compute_stat_signature(job.source):
        return store.load(record.source.content)
    return store.load(compute_content_key(job.source))


def apply_given_flags(job: Job, store: EditStore, options: RemoveOptions, given_flags: Collection[str]) -> Job:
    """Give the flags of a command on one photo precedence over its edit.

    Args:
        job: The photo's job, with its saved edit and this command's settings.
        store: The store of that edit.
        options: This command's options.
        given_flags: The names of the options that were given explicitly.

    Returns:
        For a photo of a finished job, a job with that job's settings and a new edit to save, which together give the
        result of this command. For any other photo, a job whose edit inherits the given flags.
    """
    flags = EDIT_FIELDS.keys() & given_flags
    if not flags or get_media_type(job.source) == "video":
        return job
    assert job.settings is not None
    edit = _clear_overrides(job.edit or Edit(), flags)
    job_settings = _find_finished_job_settings(job, store)
    if job_settings is not None:
        differing_flags = {name for name, _ in job_settings.items() ^ job.settings.items()}
        # An edit can replace neither a model, nor a job's threshold with the gate's own.
        if differing_flags <= EDIT_FIELDS.keys() and (options.threshold or "threshold" not in differing_flags):
            values: dict[str, Any] = vars(options) | {"box": options.rectangles}
            overrides = {name: values[name] for name in differing_flags if getattr(edit, EDIT_FIELDS[name]) is None}
            edit = dataclasses.replace(edit, **{EDIT_FIELDS[name]: value for name, value in overrides.items()})
            if edit == (job.edit or Edit()):
                return dataclasses.replace(job, settings=job_settings)
            return dataclasses.replace(job, settings=job_settings, edit=edit, edit_store=store)
    return dataclasses.replace(job, edit=edit if job.edit else None)


def _clear_overrides(edit: Edit, flags: Collection[str]) -> Edit:
    """Return `edit` with the values of `flags` inherited, by the photo and by each face."""
    face_fields: dict[str, Any] = dict.fromkeys(_FACE_EDIT_FIELDS.intersection(flags))
    faces = tuple(dataclasses.replace(face_edit, **face_fields) for face_edit in edit.faces)
    photo_fields: dict[str, Any] = dict.fromkeys(EDIT_FIELDS[name] for name in flags)
    return dataclasses.replace(edit, faces=faces, **photo_fields)


def _find_finished_job_settings(job: Job, store: EditStore) -> Settings | None:
    """Return the flags with which a job of several files made `job.result` from `job.source`, or None."""
    job_names = (job.source.name, job.source.with_stem(job.source.stem + RESULT_STEM_SUFFIX).name)
    if job.result.name not in job_names or not is_directory(store.directory):
        return None
    saved = load_outcome(job.result)  # With `--changed_only`, an unchanged photo has no other record.
    record = saved[0] if saved and not is_file(job.result) else find_record(job.result)
    if record is None or not record.source.matches_file(job.source):
        return None
    return {name: digest for name, digest in record.settings.items() if name != EDIT_SETTING}
