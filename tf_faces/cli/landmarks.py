"""Find faces in photos. Prints one JSON line for each: file, face, box (x, y, w, h), confidence, landmarks.

Usage:   tf-faces landmarks INPUT... [FLAGS]
Example: tf-faces landmarks photo.jpg --sidecar
"""

import dataclasses
import json

from tf_faces.cli.flags import CommandLine
from tf_faces.detection.options import FaceOptions
from tf_faces.options import Options, option


@dataclasses.dataclass(frozen=True)
class LandmarkOptions(Options):
    sidecar: bool = option(
        False,
        "Also write NAME.npy beside each photo that has no landmark file yet; NAME.EXT.npy if photos share a NAME.",
    )


def run_command(arguments: list[str]) -> int:
    command_line = CommandLine(__doc__, LandmarkOptions, FaceOptions)
    paths = command_line.parse_arguments(arguments)
    options = command_line.get_options(LandmarkOptions)
    face_options = command_line.get_options(FaceOptions)
    from tf_faces.detection.face import Face
    from tf_faces.detection.face_source import FaceSource
    from tf_faces.errors import InputError
    from tf_faces.geometry.landmark_files import write_landmarks
    from tf_faces.jobs.inputs import Input
    from tf_faces.jobs.plan import plan_landmarks
    from tf_faces.jobs.summary import DONE, Summary
    from tf_faces.media.photo_reader import read_photo
    from tf_faces.workers import map_in_parallel

    face_source = FaceSource.from_options(face_options)
    plan = plan_landmarks(paths, options.sidecar)
    summary = Summary()
    summary.report_excluded(plan.excluded)

    def process_photo(item: Input) -> list[Face]:
        faces = face_source(read_photo(item.path), item.path)
        sidecar_path = plan.pending[item]
        if faces and sidecar_path:
            write_landmarks(sidecar_path, [face.landmarks for face in faces], item.path)
        return faces

    for item, faces in map_in_parallel(process_photo, plan.pending):
        if isinstance(faces, InputError):
            summary.report_failure(item.path, str(faces))
            continue
        summary.report_status(DONE, item.path, "" if faces else "no face found")
        for face_index, face in enumerate(faces):
            row = {
                "file": str(item.path),
                "face": face_index,
                "box": face.box,
                "confidence": round(face.confidence, 3),
                "landmarks": face.landmarks.astype(float).round(2).tolist(),
            }
            print(json.dumps(row))
    return summary.exit_status
