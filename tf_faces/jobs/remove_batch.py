"""Removing shadows from many files, with a progress bar, a message for each notable file, and a summary."""

import contextlib
import functools
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from tf_faces.detection.face_source import FaceSource
from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError
from tf_faces.files import escape_control_characters, is_directory, remove_abandoned_partials, resolve_path
from tf_faces.inference.face_corrector import CorrectionSettings
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.inference.litert_backend import LiteRtBackend
from tf_faces.jobs.atomic_outputs import copy_sidecars
from tf_faces.jobs.edit_plan import EDIT_FIELDS, check_edit_directory
from tf_faces.jobs.edits import Edit
from tf_faces.jobs.inputs import RESULTS_MARKER_FILENAME, SKIPPED, Input
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.plan import Job, Plan
from tf_faces.jobs.provenance import RECORD_DIRECTORY_NAME
from tf_faces.jobs.removal_plan import RemovalPlanner
from tf_faces.jobs.remove_file import Outcome, process_file
from tf_faces.jobs.report import RemovalSummary, check_report_path
from tf_faces.jobs.summary import Summary
from tf_faces.media.media_types import get_media_type
from tf_faces.workers import capture_errors, map_in_parallel


def run_removal_job(
    paths: Sequence[Path], options: RemoveOptions, face_options: FaceOptions, given_flags: Collection[str] = ()
) -> RemovalSummary:
    """Process the files and directories in `paths`. The models are loaded only if a file needs them.

    Args:
        given_flags: The names of the options that were given explicitly. They override the edit of a single photo.
    """
    check_edit_directory(options.edits)
    if options.report_json:
        check_report_path(options.report_json)
    planner = RemovalPlanner(paths, options, face_options, given_flags)
    plan = planner.create_plan()
    summary = RemovalSummary()
    summary.report_excluded(plan.excluded)
    if not options.dry_run:
        _tidy_up_to_date_outputs(planner, plan)
    for job in plan.pending.values():
        if not job.outputs:
            _update_sidecars(job, summary, options.dry_run)
    jobs = {item: job for item, job in plan.pending.items() if job.outputs}
    skipped_jobs = [job for job in (*plan.up_to_date.values(), *plan.pending.values()) if not job.outputs]
    if not (options.report or options.report_json):
        skipped_jobs = []
    summary.faces += [(job, face) for job in skipped_jobs if job.saved_outcome for face in job.saved_outcome.faces]
    unreported_jobs = [job for job in skipped_jobs if not job.saved_outcome]  # Results of an earlier release.
    if jobs or unreported_jobs:
        processor = create_processor(options, face_options)
        _process_jobs(processor, planner, jobs, summary)
        for job, outcome in _run_jobs(processor, unreported_jobs, is_dry_run=True):
            summary.faces += [(job, face) for face in outcome.faces] if isinstance(outcome, Outcome) else []
    if options.report_json:
        summary.write_json(options.report_json)
    return summary


def create_processor(options: RemoveOptions, face_options: FaceOptions) -> ImageProcessor:
    """Load the models that the options name, with their settings."""
    face_source = FaceSource.from_options(face_options)
    backend = LiteRtBackend.load(options.model, options.gate, options.refiner)
    settings = CorrectionSettings(options.strength, options.fill, options.force, options.threshold)
    return ImageProcessor(backend, face_source, settings, options.rectangles)


def prepare_output_directories(planner: RemovalPlanner) -> None:
    """Write what must precede the job's first result or edit."""
    _mark_results_directory(planner.paths, planner.options.output)


def _tidy_up_to_date_outputs(planner: RemovalPlanner, plan: Plan[Job]) -> None:
    """Remove the temporary files of a killed run, and create the edit store that an earlier release did not."""
    for directory in plan.result_directories:
        remove_abandoned_partials(directory)
        remove_abandoned_partials(directory / RECORD_DIRECTORY_NAME)
    for item in planner.claims.pending:
        if item.path in plan.up_to_date:
            planner.create_edit_store(item)


def _process_jobs(
    processor: ImageProcessor, planner: RemovalPlanner, jobs: dict[Input, Job], summary: RemovalSummary
) -> None:
    options = planner.options
    if not options.dry_run:
        prepare_output_directories(planner)
    items = {item.path: item for item in jobs}
    is_single_job = len(jobs) <= 1
    outcomes = _run_jobs(processor, list(jobs.values()), options.dry_run)
    for job, outcome in tqdm(outcomes, total=len(jobs), unit="file", disable=is_single_job or None):
        if isinstance(outcome, InputError):
            summary.report_failure(job.source, str(outcome))
            continue
        if not options.dry_run:
            planner.create_edit_store(items[job.source])
        summary.faces += [(job, face) for face in outcome.faces]
        if job.modification_error:
            summary.report_failure(job.source, job.modification_error)
        else:
            _report_outcome(summary, job, outcome, options, is_single_job)


def _report_outcome(
    summary: RemovalSummary, job: Job, outcome: Outcome, options: RemoveOptions, is_single_job: bool
) -> None:
    remarks = f" (not kept: {', '.join(outcome.not_kept)})" if outcome.not_kept else ""
    remarks += "".join(f"; its {name} is kept and still has the shadow" for name in outcome.untreated)
    if job.edit and job.edit_store:
        remarks += f"; {'would save' if options.dry_run else 'saved'} its edit: {_describe_overrides(job.edit)}"
    if outcome.changed:
        message = f"{'would write' if options.dry_run else 'wrote'} {job.outputs[0]}{remarks}"
        summary.report_status("changed", job.source, message if remarks or is_single_job or options.dry_run else "")
        return
    outputs = job.omit_unchanged_outputs().outputs
    if not outputs:
        action = "nothing to write"
    elif job.keeps_result:
        action = f"{'would write' if options.dry_run else 'wrote'} {outputs[0]}"
    else:
        action = f"{'would copy' if options.dry_run else 'copied'} to {job.result}"
    summary.report_status("unchanged", job.source, f"{_get_unchanged_reason(job, outcome, options)}; {action}{remarks}")


def _describe_overrides(edit: Edit) -> str:
    """Return the photo's overrides in the form of flags."""
    values = {name: getattr(edit, field) for name, field in EDIT_FIELDS.items() if name != "box"}
    flags = [f"--{name}={json.dumps(value)}" for name, value in values.items() if value is not None]
    flags += [f"--box={','.join(f'{value:g}' for value in rectangle)}" for rectangle in edit.selection or ()]
    return " ".join(flags) or "the job's flags"


def _update_sidecars(job: Job, summary: Summary, is_dry_run: bool) -> None:
    """Run a job whose result is up to date, which needs no model."""
    error = None if is_dry_run else capture_errors(copy_sidecars, job)
    if isinstance(error, InputError):
        summary.report_failure(job.source, str(error))
    else:
        outputs = ", ".join(str(copy.output) for copy in job.sidecars)
        action = "would write" if is_dry_run else "wrote"
        summary.report_status(SKIPPED, job.source, f"{job.result} is up to date; {action} {outputs}")


def _get_unchanged_reason(job: Job, outcome: Outcome, options: RemoveOptions) -> str:
    if not outcome.faces:
        return "no face found"
    if job.edit and job.edit.affects_result:
        return "nothing to correct with its edit"
    if not options.strength:
        return "strength is 0"
    if options.force:
        return "nothing to correct"
    if any(face.has_shadow for face in outcome.faces):
        return "shadow found, but the face is too small or the model has no correction for it"
    return "no shadow found (--force corrects it anyway)"


def _run_jobs(
    processor: ImageProcessor, jobs: list[Job], is_dry_run: bool
) -> Iterator[tuple[Job, Outcome | InputError]]:
    """Process the photos in parallel, and then the videos one at a time, since an encoder uses every core."""

    def run_job(job: Job, on_frame: Callable[[int | None], object] = lambda _: None) -> Outcome:
        if is_dry_run:
            job = Job(job.source, job.result, keeps_result=True, edit=job.edit)
        return process_file(processor, job, on_frame)

    video_jobs = {job.source: job for job in jobs if get_media_type(job.source) == "video"}
    yield from map_in_parallel(run_job, (job for job in jobs if job.source not in video_jobs))
    for job in video_jobs.values():
        with _show_frame_progress(job.source) as on_frame:
            outcome = capture_errors(functools.partial(run_job, on_frame=on_frame), job)
        yield job, outcome


@contextlib.contextmanager
def _show_frame_progress(video: Path) -> Iterator[Callable[[int | None], None]]:
    with tqdm(desc=escape_control_characters(video.name), unit="frame", leave=False, disable=None) as progress_bar:

        def update_progress(frame_count: int | None) -> None:
            progress_bar.total = frame_count
            progress_bar.update()

        yield update_progress


def _mark_results_directory(paths: Sequence[Path], output: Path | None) -> None:
    """Mark an empty output directory inside an input directory, so that later scans exclude its files."""
    if output and any(resolve_path(path) in resolve_path(output).parents for path in filter(is_directory, paths)):
        with contextlib.suppress(OSError):  # Each file then reports its own write error.
            output.mkdir(parents=True, exist_ok=True)
            if not any(output.iterdir()):
                (output / RESULTS_MARKER_FILENAME).touch()
