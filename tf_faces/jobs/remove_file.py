"""Removing the shadows from one photo or video, and writing its result and side files."""

import contextlib
import itertools
import operator
import shutil
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from tf_faces.detection.face_locator import SEARCH_SIDE_LENGTH
from tf_faces.errors import InputError
from tf_faces.inference.compositing import Correction, FaceResult, apply_corrections, create_shadow_mask
from tf_faces.inference.image_processor import ImageProcessor, get_corrections
from tf_faces.jobs.atomic_outputs import create_provenance_record, write_job_outputs
from tf_faces.jobs.edited_correction import PhotoCorrector
from tf_faces.jobs.edits import compute_content_key
from tf_faces.jobs.outcome import FaceChange, save_outcome
from tf_faces.jobs.outcome import Outcome as Outcome
from tf_faces.jobs.plan import Job
from tf_faces.jobs.provenance import ProvenanceRecord
from tf_faces.media.blend_layer import create_linear_light_layer
from tf_faces.media.media_types import PHOTO_SUFFIXES, PSD_SUFFIX, VIDEO_SUFFIXES, get_media_type
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.photo_writer import write_photo
from tf_faces.media.still_image import Photo

_CHANGE_SORT_KEY = operator.attrgetter("changed", "delta_e", "confidence")


class _UnchangedVideoError(Exception):
    """Discards the temporary outputs of a video that `--changed_only` omits."""


def process_file(
    processor: ImageProcessor, job: Job, on_frame: Callable[[int | None], object] = lambda _: None
) -> Outcome:
    """Remove the shadows from `job.source`, and write the job's outputs atomically.

    Args:
        processor: The models and correction settings.
        job: The input and output paths.
        on_frame: Called after each frame of a video with the total frame count, or None if the file states none.

    Returns:
        The change to each face, and what the output could not preserve.
    """
    is_video = get_media_type(job.source) == "video"
    writable_suffixes = VIDEO_SUFFIXES if is_video else {*PHOTO_SUFFIXES, PSD_SUFFIX}
    if job.source.suffix != job.result.suffix and job.result.suffix.lower() not in writable_suffixes:
        media_type = "video" if is_video else "photo"
        raise InputError(f"a {media_type} cannot be saved as {job.result.suffix or job.result.name}")
    record = create_provenance_record(job)
    if job.edit and job.edit_store:  # First, so that no result depends on an edit that is lost.
        job.edit_store.save(compute_content_key(job.source), job.edit)
    if not is_video:
        return _process_photo(processor, job, record)
    try:
        with write_job_outputs(job, record) as partial_job:
            outcome = _process_video(processor, partial_job, on_frame)
            if job.changed_only and not outcome.changed:
                raise _UnchangedVideoError
    except _UnchangedVideoError:
        with write_job_outputs(job.omit_unchanged_outputs(), record):
            pass  # It only removes the outputs of an earlier run.
    if record:
        save_outcome(job.result, job.source, record, outcome)
    return outcome


def _process_photo(processor: ImageProcessor, job: Job, record: ProvenanceRecord | None) -> Outcome:
    if job.edit and job.edit.affects_result:
        photo = read_photo(job.source)
        return write_results(photo, PhotoCorrector(processor, photo, job.source).compute_results(job.edit), job, record)
    # Most photos have no shadow and are only copied, so a large JPEG is first classified from a reduced decode.
    may_be_copied = processor.accepts_preview and (_has_same_format(job) or job.keeps_result or job.changed_only)
    photo = read_photo(job.source, SEARCH_SIDE_LENGTH if may_be_copied else 0)
    faces = None
    if photo.downscale_factor > 1:
        face_results, may_have_shadow = processor.classify_preview(photo)
        if not may_have_shadow:
            return write_results(photo, face_results, job, record)
        photo = read_photo(job.source)
        faces = [result.face for result in face_results]
    return write_results(photo, processor.process_image(photo, job.source, faces), job, record)


def write_results(
    photo: Photo, face_results: list[FaceResult], job: Job, record: ProvenanceRecord | None = None
) -> Outcome:
    """Apply the corrections to a photo, and write the job's outputs atomically.

    Args:
        photo: The decoded `job.source`. It is modified in place.
        face_results: The result for each face of `photo`.
        job: The input and output paths.
        record: The provenance record to save with each output, if any.

    Returns:
        The change to each face, and what the output could not preserve.
    """
    corrections = get_corrections(face_results)
    if not corrections:
        job = job.omit_unchanged_outputs()
    is_psd = job.result.suffix.lower() == PSD_SUFFIX
    original = photo.copy() if job.compare or job.gain_layer or is_psd else photo
    apply_corrections(photo, corrections if job.outputs else [])
    not_kept: list[str] = []
    untreated: list[str] = []
    with write_job_outputs(job, record) as partial_job:
        _write_side_files(original, photo, corrections, partial_job)
        if job.keeps_result:
            pass
        elif is_psd:
            not_kept = _write_layers(original, photo, face_results, partial_job.result)
        elif corrections or not _has_same_format(job):
            not_kept = write_photo(photo, partial_job.result)
            if corrections and not set(photo.attachments.names) & set(not_kept):
                untreated = photo.attachments.get_unedited_names()
        else:
            _copy_source(partial_job)
    outcome = Outcome([summarise_face(result) for result in face_results], bool(corrections), not_kept, untreated)
    if record:
        save_outcome(job.result, job.source, record, outcome)
    return outcome


def _write_side_files(original: Photo, result: Photo, corrections: list[Correction], job: Job) -> None:
    if job.mask:
        write_photo(Photo.from_array(create_shadow_mask(result, corrections)), job.mask)
    if job.compare:
        halves = [photo.flatten_alpha().read_full_image() for photo in (original, result)]
        write_photo(Photo.from_array(np.hstack(halves)), job.compare)
    if job.gain_layer:
        write_photo(create_linear_light_layer(original, result), job.gain_layer)


def _write_layers(original: Photo, result: Photo, face_results: list[FaceResult], path: Path) -> list[str]:
    """Write a PSD with a layer for each corrected face, and return the features that it does not preserve."""
    from tf_faces.media.psd_writer import write_psd

    # A layer holds the result, which fades out by itself, so a grey mask would weaken it.
    masks = (
        (f"Face {face.number}", (create_shadow_mask(result, [face.correction]) > 0) * np.uint8(255))
        for face in face_results
        if face.correction
    )
    return write_psd(original, result, masks, path)


def _process_video(processor: ImageProcessor, job: Job, on_frame: Callable[[int | None], object]) -> Outcome:
    from tf_faces.media.video_reader import VideoReader
    from tf_faces.media.video_writer import VideoWriter

    largest_changes: dict[int, FaceChange] = {}
    is_changed = False
    result_writer = None
    mask_writer = None
    compare_writer = None
    with VideoReader(job.source) as reader, contextlib.ExitStack() as stack:
        if job.mask:
            mask_writer = stack.enter_context(VideoWriter(reader, job.mask, size=(reader.width, reader.height)))
        if job.compare:
            compare_size = (2 * reader.width, reader.height)
            compare_writer = stack.enter_context(VideoWriter(reader, job.compare, compare_size, include_audio=True))
        for frame_index, (frame, face_results) in enumerate(processor.process_video(reader)):
            corrections = get_corrections(face_results)
            # The comparison has no alpha channel, so it would otherwise show the transparent pixels' colours.
            original = frame.flatten_alpha().read_full_image().copy() if compare_writer else None
            apply_corrections(frame, corrections)
            if mask_writer:
                mask = cv2.cvtColor(create_shadow_mask(frame, corrections), cv2.COLOR_GRAY2RGB)
                mask_writer.write_array(mask, source_frame=frame)
            if compare_writer and original is not None:
                comparison = np.hstack([original, frame.flatten_alpha().read_full_image()])
                compare_writer.write_array(comparison, source_frame=frame)
            is_changed |= bool(corrections)
            # Most videos have no shadow and are only copied, so encoding starts at the first corrected frame.
            if not (result_writer or job.keeps_result) and (
                is_changed or not (_has_same_format(job) or job.changed_only)
            ):
                result_writer = stack.enter_context(VideoWriter(reader, job.result))
                with VideoReader(job.source) as second_reader:
                    for earlier_frame in itertools.islice(second_reader, frame_index):
                        result_writer.write(earlier_frame)
            if result_writer:
                result_writer.write(frame)
            for change in map(summarise_face, face_results):
                previous = largest_changes.get(change.number, change)
                largest_changes[change.number] = max(previous, change, key=_CHANGE_SORT_KEY)
            on_frame(reader.frame_count)
    if not (result_writer or job.keeps_result or job.changed_only) and _has_same_format(job):
        _copy_source(job)
    not_kept = result_writer.dropped_features if result_writer else []
    untreated = result_writer.unprocessed_previews if result_writer and is_changed else []
    return Outcome(list(largest_changes.values()), is_changed, not_kept, untreated)


def _has_same_format(job: Job) -> bool:
    return job.source.suffix.lower().replace("jpeg", "jpg") == job.result.suffix.lower().replace("jpeg", "jpg")


def _copy_source(job: Job) -> None:
    # shutil.copyfile raises SameFileError for any two files on a network drive where st_ino is 0.
    with job.source.open("rb") as source, job.result.open("wb") as result:
        shutil.copyfileobj(source, result)


def summarise_face(result: FaceResult) -> FaceChange:
    delta_e = result.correction.delta_e if result.correction else 0.0
    return FaceChange(
        result.number, result.face.box, delta_e, result.confidence, result.has_shadow, bool(result.correction)
    )
