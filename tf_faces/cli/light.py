"""Estimate the light on each face. Writes one JSON line for each: file, face, box, sh (3 x 9), direction, convention.

Usage:   tf-faces light INPUT... [FLAGS]
Example: tf-faces light photo.jpg --preview=previews/
"""

from tf_faces.cli.flags import CommandLine
from tf_faces.detection.options import FaceOptions
from tf_faces.jobs.options import LightOptions


def run_command(arguments: list[str]) -> int:
    command_line = CommandLine(__doc__, LightOptions, FaceOptions)
    paths = command_line.parse_arguments(arguments)
    options = command_line.get_options(LightOptions)
    face_options = command_line.get_options(FaceOptions)
    from tf_faces.jobs.light import run_lighting_job

    return run_lighting_job(paths, options, face_options).exit_status
