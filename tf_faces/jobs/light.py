"""Estimating the lighting of every face in many photos and videos."""

import contextlib
import dataclasses
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from tf_faces.detection.face_source import FaceSource
from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError
from tf_faces.files import is_stream, resolve_link_target
from tf_faces.inference.lighting_estimator import LightingRuntime
from tf_faces.inference.lighting_models import load_lighting_runtime
from tf_faces.inference.lighting_preview import compute_preview_size, draw_preview
from tf_faces.inference.lighting_result import Lighting
from tf_faces.jobs.atomic_outputs import create_provenance_record, write_job_outputs
from tf_faces.jobs.inputs import Input
from tf_faces.jobs.options import LightOptions
from tf_faces.jobs.plan import Job, plan_light
from tf_faces.jobs.publishing import write_recorded_file
from tf_faces.jobs.summary import DONE, Summary
from tf_faces.media.media_types import get_media_type
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.photo_writer import write_photo
from tf_faces.media.still_image import Photo
from tf_faces.workers import capture_errors, map_in_parallel

_Row = dict[str, Any]  # One line of the JSON output.


class _AllInputsFailedError(Exception):
    """Aborts the atomic write of `--output`, so that an earlier file is preserved."""


def run_lighting_job(paths: Sequence[Path], options: LightOptions, face_options: FaceOptions) -> Summary:
    """Write one JSON line for each face, and any previews, for the files and directories in `paths`."""
    plan = plan_light(paths, options, face_options)
    summary = Summary()
    summary.report_excluded(plan.excluded)
    videos = [item for item in plan.pending if get_media_type(item.path) == "video"]
    photos = [item for item in plan.pending if get_media_type(item.path) != "video"]
    with contextlib.suppress(_AllInputsFailedError), _open_output(options.output) as file:
        face_source = FaceSource.from_options(face_options)
        runtime = load_lighting_runtime(options.model, options.shadow_model)
        job = _LightingJob(runtime, face_source, options.convention, plan.pending)

        def write_rows(rows: Iterable[_Row]) -> int:
            row_count = 0
            for row in rows:
                print(json.dumps(row), file=file)
                row_count += 1
            return row_count

        def report_result(item: Input, row_count: int | InputError) -> None:
            if isinstance(row_count, InputError):
                summary.report_failure(item.path, str(row_count))
            else:
                summary.report_status(DONE, item.path, "" if row_count else "no face found")

        for item, rows in map_in_parallel(job.process_photo, photos):
            report_result(item, rows if isinstance(rows, InputError) else write_rows(rows))
        for item in videos:
            report_result(item, capture_errors(lambda item: write_rows(job.process_video(item)), item))
        if summary.exit_status and not summary.counts[DONE]:
            raise _AllInputsFailedError
    return summary


@dataclasses.dataclass(frozen=True)
class _LightingJob:
    runtime: LightingRuntime
    face_source: FaceSource
    convention: str
    preview_jobs: dict[Input, Job | None]

    def process_photo(self, item: Input) -> list[_Row]:
        preview_job = self.preview_jobs[item]
        record = create_provenance_record(preview_job) if preview_job else None
        photo = read_photo(item.path)
        lights = [self.runtime(photo, face) for face in self.face_source(photo, item.path)]
        if lights and preview_job:
            with write_job_outputs(preview_job, record) as partial_job:
                write_photo(Photo.from_array(draw_preview(photo.flatten_alpha(), lights)), partial_job.result)
        return [self._create_row(item, face_index, light) for face_index, light in enumerate(lights)]

    def process_video(self, item: Input) -> Iterator[_Row]:
        from tf_faces.media.video_reader import VideoReader
        from tf_faces.media.video_writer import VideoWriter

        preview_job = self.preview_jobs[item]
        with VideoReader(item.path) as reader, contextlib.ExitStack() as stack:
            preview_writer = None
            if preview_job:
                size = compute_preview_size(reader.width, reader.height)
                partial_job = stack.enter_context(write_job_outputs(preview_job, create_provenance_record(preview_job)))
                preview_writer = stack.enter_context(VideoWriter(reader, partial_job.result, size, include_audio=True))
            for frame_index, tracked in enumerate(self.face_source.track_faces(reader)):
                frame = tracked.image
                lights = {track_id: self.runtime(frame, face) for track_id, face in sorted(tracked.faces.items())}
                if preview_writer:
                    # The preview has no alpha channel, so it would otherwise show the transparent pixels' colours.
                    preview = draw_preview(frame.flatten_alpha(), list(lights.values()))
                    preview_writer.write_array(preview, source_frame=frame)
                for track_id, light in lights.items():
                    yield self._create_row(item, track_id, light) | {"frame": frame_index, "time": round(frame.time, 4)}

    def _create_row(self, item: Input, face_index: int, light: Lighting) -> _Row:
        return {
            "file": str(item.path),
            "face": face_index,
            "box": light.face.box,
            "sh": light.in_convention(self.convention).round(5).tolist(),
            "direction": light.direction.round(5).tolist(),
            "convention": self.convention,
            "directionality": round(light.directionality, 3),
        }


@contextlib.contextmanager
def _open_output(output: Path | None) -> Iterator[TextIO]:
    """Open standard output for None, a stream in place, and any other path atomically."""
    if output is None:
        yield sys.stdout
    elif is_stream(output):
        with output.open("a", encoding="utf-8") as file:
            yield file
    else:
        with write_recorded_file(resolve_link_target(output)) as partial, partial.open("w", encoding="utf-8") as file:
            yield file
