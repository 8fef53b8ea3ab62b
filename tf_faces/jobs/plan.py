"""Choosing each command's output paths. Planning writes nothing, and gives every input a job or a status."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError, UsageError
from tf_faces.files import is_directory, is_file, is_stream, resolve_link_target, resolve_path
from tf_faces.geometry.landmark_files import get_new_sidecar_path
from tf_faces.geometry.portrait_directories import MANIFEST, MASK_SUFFIX
from tf_faces.jobs.destinations import (
    Destinations,
    WriteAction,
)
from tf_faces.jobs.edits import Edit, EditStore
from tf_faces.jobs.inputs import FAILED, LEFT_OUT, Input, find_inputs
from tf_faces.jobs.options import LightOptions, PrepareOptions
from tf_faces.jobs.outcome import Outcome
from tf_faces.jobs.output_flags import check_json_lines_name, check_output_directory
from tf_faces.jobs.provenance import (
    Settings,
    find_record,
)
from tf_faces.jobs.settings import list_dependencies
from tf_faces.jobs.sidecar_plan import (
    SidecarCopy,
)
from tf_faces.media.media_types import get_media_type
from tf_faces.workers import capture_errors

# The end of the stem of each side file, by its field in `Job` and `RemoveOptions`.
SIDE_FILE_LABELS = {"mask": "mask", "compare": "compare", "gain_layer": "gain"}
_PHOTO_PREVIEW_SUFFIX = ".light.png"  # Appended to a photo's name for its lighting preview.
_VIDEO_PREVIEW_SUFFIX = ".light.mp4"  # Appended to a video's name for its lighting preview.
_LIGHT_OUTPUT_PREFIX = b'{"file": '  # The first bytes of a JSON lines file that `light` wrote.


@dataclasses.dataclass(frozen=True, slots=True)
class Job:
    """The files to write for one input.

    Attributes:
        source: The input file.
        result: The main output.
        mask: The shadow mask, if one is to be written.
        compare: The side-by-side comparison, if one is to be written.
        settings: The option digests for the provenance record. If None, no record is saved.
        replaced_outputs: The outputs that already exist and may be replaced.
        keeps_result: Whether `result` is left as it is, so that only the other outputs are written.
        modification_error: The message for an output that is left as it is because the user has modified it.
        sidecars: The XMP sidecars to copy.
        stale_outputs: The side files of the previous result that this job does not write again.
        copies_attributes: Whether `result` gets the source's `user.*` extended attributes.
        edit: The photo's edit, if it has one.
        edit_store: The store in which to save `edit` first, if flags have changed it.
        gain_layer: The 16-bit correction layer, if one is to be written.
        changed_only: Whether to write nothing if no face changes.
        saved_outcome: The outcome of an earlier run with this source and these settings, if there was one.
    """

    source: Path
    result: Path
    mask: Path | None = None
    compare: Path | None = None
    settings: Settings | None = None
    replaced_outputs: Collection[Path] = ()
    keeps_result: bool = False
    modification_error: str = ""
    sidecars: Sequence[SidecarCopy] = ()
    stale_outputs: Collection[Path] = ()
    copies_attributes: bool = False
    edit: Edit | None = None
    edit_store: EditStore | None = None
    gain_layer: Path | None = None
    changed_only: bool = False
    saved_outcome: Outcome | None = None

    @property
    def outputs(self) -> list[Path]:
        """The image or video files that the job writes."""
        return [*([] if self.keeps_result else [self.result]), *self.side_files.values()]

    @property
    def side_files(self) -> dict[str, Path]:
        """The outputs other than `result`, by field name."""
        return {field: path for field in SIDE_FILE_LABELS if (path := getattr(self, field))}

    def replace_side_files(self, paths: Mapping[str, Path]) -> "Job":
        """Return a copy that has only the side files in `paths`, by field name."""
        changes: dict[str, Any] = {field: paths.get(field) for field in SIDE_FILE_LABELS}
        return dataclasses.replace(self, **changes)

    def omit_unchanged_outputs(self) -> "Job":
        """Return the job for a source in which no face changes: a photo has no side files, and maybe no result."""
        job = self
        if self.changed_only or get_media_type(self.source) != "video":
            job = job.replace_side_files({})
        if self.changed_only:
            job = dataclasses.replace(job, keeps_result=True, sidecars=())
        omitted = [path for path in self.replaced_outputs if path not in job.outputs and find_record(path)]
        return dataclasses.replace(job, stale_outputs=[*self.stale_outputs, *omitted])


@dataclasses.dataclass
class Plan[Work]:
    """A command's inputs, partitioned.

    Attributes:
        pending: The work for each input that is to be processed.
        excluded: The other inputs, each with a status.
        result_directories: For `remove`, the directories of all results, including those of skipped inputs.
        up_to_date: For `remove`, the job of each input that is skipped because it is up to date, by its path.
    """

    pending: dict[Input, Work] = dataclasses.field(default_factory=dict)
    excluded: list[Input] = dataclasses.field(default_factory=list)
    result_directories: set[Path] = dataclasses.field(default_factory=set)
    up_to_date: dict[Path, Job] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_inputs(cls, inputs: Sequence[Input], plan_input: Callable[[Input], Work | Input]) -> "Plan[Work]":
        """Call `plan_input` on each input without a status. It returns the work or an excluded input, or raises."""
        plan = cls()
        for item in inputs:
            work = item if item.status else capture_errors(plan_input, item)
            if isinstance(work, InputError):
                plan.excluded.append(item.mark_excluded(FAILED, str(work)))
            elif isinstance(work, Input):
                plan.excluded.append(work)
            else:
                plan.pending[item] = work
        return plan


def plan_light(paths: Sequence[Path], options: LightOptions, face_options: FaceOptions) -> Plan[Job | None]:
    """Plan `tf-faces light`. An input's work is the job that writes its preview, or None without `--preview`."""

    def is_named_like_result(item: Input) -> bool:
        is_requested = item.is_explicit and (len(paths) == 1 or not options.preview)
        return item.path.name.endswith((_PHOTO_PREVIEW_SUFFIX, _VIDEO_PREVIEW_SUFFIX)) and not is_requested

    def plan_preview(item: Input) -> Job | None:
        if options.preview is None:
            return None
        suffix = _VIDEO_PREVIEW_SUFFIX if get_media_type(item.path) == "video" else _PHOTO_PREVIEW_SUFFIX
        path = options.preview / f"{item.relative_path}{suffix}"
        destinations.claim_output(path, item.path)
        # The settings are empty and KEEP also replaces, so an input's earlier preview is always redrawn.
        action = destinations.resolve_write_action(path, item.path, {}, options.overwrite)
        return Job(item.path, path, settings={}, replaced_outputs=() if action is WriteAction.CREATE else (path,))

    if options.preview:
        check_output_directory("preview", options.preview)
    inputs = find_inputs(paths, None, is_named_like_result)
    explicit_paths = [item.path for item in inputs if item.is_explicit]
    destinations = Destinations(paths, inputs, [*explicit_paths, *list_dependencies(options, face_options)])
    if options.output:
        _check_light_output(options.output, destinations, options.overwrite)
    return Plan.from_inputs(inputs, plan_preview)


def plan_landmarks(paths: Sequence[Path], write_sidecars: bool) -> Plan[Path | None]:
    """Plan `tf-faces landmarks`. An input's work is the landmark file to write, or None."""

    def plan_sidecar(item: Input) -> Path | None:
        path = get_new_sidecar_path(item.path) if write_sidecars else None
        if path is None:
            return None
        destinations.claim_output(path, item.path)
        return None if destinations.is_occupied(path) else path

    inputs = find_inputs(paths, include_videos=False)
    destinations = Destinations(paths, inputs)
    return Plan.from_inputs(inputs, plan_sidecar)


def plan_prepare(
    paths: Sequence[Path], options: PrepareOptions, reported_faces: Collection[tuple[str, str]]
) -> Plan[Path]:
    """Plan `tf-faces prepare`.

    Args:
        paths: Photos, and directories to scan.
        options: The output and mask directories.
        reported_faces: (photo path, face path) for each face in the previous report.

    Returns:
        A plan whose work is the stem of each photo's outputs: face N is written to STEM-N.jpg.
    """
    output = options.output

    def is_available(stem: Path, item: Input) -> bool:
        if destinations.is_claimed(stem):
            return False
        if record := find_record(stem):
            return record.source.matches_file(item.path)
        # Release 0.2 kept no records, but its report names the photos.
        return resolve_path(stem) not in used_stems or (str(item.path), resolve_path(stem)) in reported_stems

    def claim_stem(item: Input) -> Path:
        # The stem includes the extension, so that a.jpg and a.png do not collide.
        parent_name = resolve_path(item.path).parent.name if item.is_explicit else ""
        preferred = output / parent_name / item.relative_path
        candidates = itertools.chain([preferred], (Path(f"{preferred}~{number}") for number in itertools.count(2)))
        stem = next(candidate for candidate in candidates if is_available(candidate, item))
        destinations.claim_output(stem, item.path)
        return stem

    def is_portrait(item: Input) -> bool:
        is_mask = item.path.name.endswith(MASK_SUFFIX) or _is_inside(item.path, options.masks)
        return not (is_mask or (item.status == LEFT_OUT and _is_inside(item.path, output)))

    check_output_directory("output", output)
    if is_directory(output) and not is_file(output / MANIFEST) and any(output.iterdir()):
        raise UsageError(f"{output} contains other files; --output must be new, empty, or made by `prepare`")
    inputs = list(filter(is_portrait, find_inputs(paths, output, include_videos=False)))
    if any(_is_inside(path, output) for path in (*paths, *(item.path for item in inputs if not item.status))):
        raise UsageError(f"the photos are inside --output={output}")
    destinations = Destinations(paths, inputs)
    used_stems = {_remove_face_index(path) for path in resolve_path(output).rglob("*-*.npy")}
    reported_stems = {(photo, _remove_face_index(resolve_path(Path(face)))) for photo, face in reported_faces}
    return Plan.from_inputs(inputs, claim_stem)


def _check_light_output(output: Path, destinations: Destinations, overwrite: bool) -> None:
    """Raise UsageError if `light` may not write its JSON lines to `output`."""
    check_json_lines_name(output)
    if is_stream(output):
        return
    try:
        is_occupied = destinations.is_occupied(resolve_link_target(output))
    except InputError as error:
        raise UsageError(f"--output: {error}") from error
    if is_occupied and output.stat().st_size:
        with output.open("rb") as file:
            is_light_output = file.read(len(_LIGHT_OUTPUT_PREFIX)) == _LIGHT_OUTPUT_PREFIX
        if not is_light_output and destinations.is_in_input_directory(output):
            raise UsageError(f"{output} is in an input directory and was not written by `light`; use another --output")
        if not overwrite:
            raise UsageError(f"{output} exists; use --overwrite to replace it")


def _remove_face_index(face_path: Path) -> Path:
    """Return STEM for STEM-N.EXT."""
    return face_path.parent / face_path.name.rpartition("-")[0]


def _is_inside(path: Path, directory: Path | None) -> bool:
    return directory is not None and resolve_path(path).is_relative_to(resolve_path(directory))
