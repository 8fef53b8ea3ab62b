"""Planning `remove`: the outputs and the edit of each input. Planning writes nothing."""

import dataclasses
import functools
import os
import unicodedata
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError
from tf_faces.files import is_directory, is_file, resolve_link_target
from tf_faces.jobs.destinations import (
    RESULT_STEM_PATTERN,
    RESULT_STEM_SUFFIX,
    Destinations,
    ModifiedResultError,
    WriteAction,
)
from tf_faces.jobs.edit_plan import (
    apply_given_flags,
    check_edit_directory,
    create_default_store,
    find_edit_store,
    load_job_edit,
    open_edit_store,
)
from tf_faces.jobs.edits import Edit, EditStore
from tf_faces.jobs.inputs import FAILED, SKIPPED, Input, find_inputs
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.outcome import Outcome, load_outcome
from tf_faces.jobs.output_flags import check_output_directory, is_output_file
from tf_faces.jobs.plan import SIDE_FILE_LABELS, Job, Plan
from tf_faces.jobs.provenance import (
    EDIT_SETTING,
    Settings,
    compute_name_digest,
    find_record,
)
from tf_faces.jobs.settings import add_landmark_digest, compute_settings, list_dependencies
from tf_faces.jobs.sidecar_plan import (
    claim_sidecars,
    is_unmodified_copy,
    resolve_sidecar,
    select_outdated_sidecars,
)
from tf_faces.media.media_types import get_media_type, get_skip_reason
from tf_faces.media.xmp_sidecar import find_sidecars


class RemovalPlanner:
    """Assigns output paths to all inputs of `tf-faces remove`, and decides for each one what must be written.

    Args:
        given_flags: The names of the options that were given explicitly. They override the edit of a single photo.

    Attributes:
        paths: The files and directories.
        options: The command's options.
        is_single_file: Whether `paths` is one file.
        claims: Each input's job with all its output paths, whether or not they are up to date.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        options: RemoveOptions,
        face_options: FaceOptions,
        given_flags: Collection[str] = (),
    ) -> None:
        self.is_single_file = len(paths) == 1 and not is_directory(paths[0])
        self._given_flags = given_flags if self.is_single_file else ()
        self._created_stores: set[Path] = set()
        self.paths = paths
        self.options = options
        self._face_options = face_options
        self._is_file_output = is_output_file(paths, options.output)
        if options.edits:
            check_output_directory("edits", options.edits)
        inputs = sorted(find_inputs(paths, options.output, self._is_named_like_result), key=lambda item: item.path)
        self._input_count = len(inputs)
        self._destinations = Destinations(paths, inputs, list_dependencies(options, face_options))
        self._settings = compute_settings(options, face_options)
        self._find_edit_store = functools.cache(find_edit_store)
        self._has_edits = functools.cache(lambda directory: bool(EditStore(directory).list_keys()))
        # Every shard claims the outputs of all inputs, so that the shards agree on the names. Results are claimed
        # first, because only a side file has an alternative name.
        results = Plan.from_inputs(inputs, self._claim_result)
        self.claims = Plan.from_inputs(
            [*results.excluded, *results.pending], lambda item: self._claim_side_files(results.pending[item])
        )

    def create_plan(self) -> Plan[Job]:
        """Return the plan of this shard's inputs, with their saved edits."""
        shard_index, shard_count = self.options.parse_shard()
        shard_inputs = [
            item
            for item in (*self.claims.excluded, *self.claims.pending)
            if get_shard_index(item.relative_path, shard_count) == shard_index
        ]
        up_to_date: dict[Path, Job] = {}

        def plan_input(item: Input) -> Job | Input:
            store = self.get_edit_store(item)
            edit = load_job_edit(self.claims.pending[item], store) if self._has_edits(store.directory) else None
            job = self.resolve_job(item, edit)
            if job.outputs or job.sidecars:
                return job
            if job.modification_error:
                return item.mark_excluded(FAILED, job.modification_error)
            up_to_date[item.path] = job
            reason = f"{job.result} is up to date" if is_file(job.result) else "no face changes"
            hint = f"skipped: {reason}; use --overwrite to make it again"
            return item.mark_excluded(SKIPPED, hint if self._input_count == 1 else "")

        plan = Plan.from_inputs(shard_inputs, plan_input)
        plan.up_to_date = up_to_date
        plan.result_directories = {job.result.parent for job in self.claims.pending.values()}
        return plan

    def resolve_job(self, item: Input, edit: Edit | None) -> Job:
        """Return the job of `item` under `edit`, without the outputs that are up to date.

        Raises:
            InputError: If an output may not be replaced.
        """
        settings = add_landmark_digest(self._settings, item.path, self._face_options)
        job = dataclasses.replace(self.claims.pending[item], edit=edit, settings=settings)
        job = apply_given_flags(job, self.get_edit_store(item), self.options, self._given_flags)
        return _resolve_outputs(job, self._destinations, self.options.overwrite)

    def get_edit_store(self, item: Input) -> EditStore:
        """Return the store of `--edits`, or else the default one for the result of `item`."""
        if self.options.edits:
            return open_edit_store(self.options.edits)
        result = self.claims.pending[item].result
        root = result.parent
        if self.options.output and not self._is_file_output:
            root = self.options.output
        elif not (self.options.output or item.is_explicit):
            root = next(path for path in self.paths if path in item.path.parents)
        input_directories = item.path.absolute().parents
        return self._find_edit_store(
            root, input_directories[min(result.parents.index(root), len(input_directories) - 1)]
        )

    def create_edit_store(self, item: Input) -> None:
        """In a job of several files, create the default store of `item`, once it has been processed or skipped."""
        store = self.get_edit_store(item)
        if not (self.is_single_file or self.options.edits or store.directory in self._created_stores):
            self._created_stores.add(store.directory)
            create_default_store(store, is_recursive=any(map(is_directory, self.paths)))

    def _is_named_like_result(self, item: Input) -> bool:
        is_only_argument = item.is_explicit and len(self.paths) == 1
        return bool(RESULT_STEM_PATTERN.search(item.path.stem)) and not is_only_argument

    def _claim_result(self, item: Input) -> Job:
        job = Job(
            item.path,
            _get_result_path(item, self.options.output, self._is_file_output),
            changed_only=self.options.changed_only,
        )
        self._destinations.claim_output(job.result, item.path)
        return job

    def _claim_side_files(self, job: Job) -> Job:
        fields = [field for field in SIDE_FILE_LABELS if getattr(self.options, field)]
        if get_media_type(job.source) == "video":
            fields = [field for field in fields if field != "gain_layer"]
        paths = {field: _claim_side_file(job, SIDE_FILE_LABELS[field], self._destinations) for field in fields}
        sidecars = claim_sidecars(job.source, job.result, self._destinations)
        return dataclasses.replace(job.replace_side_files(paths), sidecars=sidecars)


def plan_removal(paths: Sequence[Path], options: RemoveOptions, face_options: FaceOptions) -> Plan[Job]:
    """Plan `tf-faces remove` for the files and directories in `paths`. The plan has only this shard's inputs."""
    return RemovalPlanner(paths, options, face_options).create_plan()


def get_shard_index(relative_path: PurePath, shard_count: int) -> int:
    """Return an index in [0, shard_count) that depends only on the path, and is the same on every platform."""
    return zlib.crc32(os.fsencode(unicodedata.normalize("NFC", relative_path.as_posix()))) % shard_count


def plan_file(
    source: Path, options: RemoveOptions, face_options: FaceOptions, given_flags: Collection[str] = ()
) -> Job:
    """Plan one file for the Python interface, where the output is always a file and is never skipped."""
    if not is_file(source):
        raise InputError(f"{source}: no such file")
    if get_media_type(source) == "raw":
        raise InputError(f"{source}: {get_skip_reason(source)}")
    item = Input(source, Path(source.name), is_explicit=True)
    result = _get_result_path(item, options.output, is_file_output=True)
    destinations = Destinations([], [item], list_dependencies(options, face_options))
    job = Job(source, result, sidecars=claim_sidecars(source, result, destinations))
    if destinations.is_occupied(job.result) and not options.overwrite:
        raise InputError(f"{job.result} exists; pass overwrite=True to replace it")
    settings = add_landmark_digest(compute_settings(options, face_options), source, face_options)
    check_edit_directory(options.edits)
    store = open_edit_store(options.edits) if options.edits else find_edit_store(result.parent, source.parent)
    edit = load_job_edit(job, store) if is_directory(store.directory) else None
    job = apply_given_flags(dataclasses.replace(job, edit=edit, settings=settings), store, options, given_flags)
    return _resolve_outputs(job, destinations, options.overwrite)


def _get_result_path(item: Input, output: Path | None, is_file_output: bool) -> Path:
    if output is None:
        return item.path.with_stem(item.path.stem + RESULT_STEM_SUFFIX)
    return resolve_link_target(output) if is_file_output else output / item.relative_path


def _get_side_file_paths(job: Job, label: str) -> tuple[Path, Path]:
    """Return the path of the side file with `label`, and the alternative for when another input claims that."""
    result = job.result
    suffix = result.suffix
    if label == "gain":
        suffix = ".tif"
    elif get_media_type(job.source) != "video":
        is_lossy = suffix.lower() in (".jpg", ".jpeg", ".heic", ".heif", ".avif")
        suffix = ".jpg" if label == "compare" and is_lossy else ".png"
    elif suffix.lower() in (".dv", ".mxf"):  # These support only standard camera frame sizes and audio formats.
        suffix = ".mp4"
    return (
        result.with_name(f"{result.stem}_{label}{suffix}"),
        result.with_name(f"{result.stem}_{result.suffix[1:]}_{label}{suffix}"),
    )


def _claim_side_file(job: Job, label: str, destinations: Destinations) -> Path:
    preferred, alternative = _get_side_file_paths(job, label)
    path = alternative if destinations.is_claimed(preferred) else preferred
    destinations.claim_output(path, job.source)
    return path


def _find_stale_outputs(job: Job, settings: Settings, destinations: Destinations) -> list[Path]:
    """Return the side files and sidecars of the previous result that would not match the new one."""
    previous = find_record(job.result)
    if previous is None:
        return []

    def is_stale(path: Path) -> bool:
        record = find_record(path) if is_file(path) and not path.is_symlink() else None
        if record is None:
            return False
        if record.owner:
            is_owned = record.owner == compute_name_digest(job.result)
        else:  # Record version 1.
            is_owned = record.source.content == previous.source.content
        return is_owned and not (record.settings == settings and record.source.matches_file(job.source))

    paths = [path for label in SIDE_FILE_LABELS.values() for path in _get_side_file_paths(job, label) if is_stale(path)]
    paths += [path for path in find_sidecars(job.result).values() if is_unmodified_copy(path, job.result)]
    return [path for path in paths if not (destinations.is_claimed(path) or destinations.is_input(path))]


def _find_saved_outcome(job: Job, settings: Settings) -> Outcome | None:
    if saved := load_outcome(job.result):
        record, outcome = saved
        if record.settings == settings and record.source.matches_file(job.source):
            return outcome
    return None


def _resolve_outputs(job: Job, destinations: Destinations, overwrite: bool) -> Job:
    """Return `job` without the outputs that stay as they are. Raises InputError if one may not be replaced."""
    settings = job.settings or {}
    if job.edit and job.edit.affects_result:
        settings = settings | {EDIT_SETTING: job.edit.compute_digest()}
    saved_outcome = _find_saved_outcome(job, settings)
    if saved_outcome and not saved_outcome.changed and not overwrite:
        job = job.omit_unchanged_outputs()
    actions = {job.result: WriteAction.KEEP}
    modification_error = ""
    for path in job.outputs:
        try:
            actions[path] = destinations.resolve_write_action(
                path, job.source, settings, overwrite, job.edit is not None
            )
        except ModifiedResultError as error:  # The job still writes its missing outputs.
            actions[path] = WriteAction.KEEP
            modification_error = str(error)
    keeps_result = actions[job.result] is WriteAction.KEEP
    if keeps_result:
        sidecars = [] if modification_error else select_outdated_sidecars(job.sidecars, job.result)
    else:
        sidecars = [resolve_sidecar(copy, job.result, destinations, overwrite) for copy in job.sidecars]
    side_files = {field: path for field, path in job.side_files.items() if actions[path] is not WriteAction.KEEP}
    return dataclasses.replace(
        job.replace_side_files(side_files),
        saved_outcome=saved_outcome,
        settings=settings,
        replaced_outputs=[path for path in job.outputs if actions[path] is WriteAction.REPLACE],
        keeps_result=keeps_result,
        modification_error=modification_error,
        sidecars=sidecars,
        stale_outputs=[] if keeps_result else _find_stale_outputs(job, settings, destinations),
        copies_attributes=True,
    )
