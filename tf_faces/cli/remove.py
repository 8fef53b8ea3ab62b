"""Remove cast shadows from the faces in photos, videos and directories. No input is ever overwritten.

Usage:   tf-faces remove INPUT... [FLAGS]
Example: tf-faces remove holiday/ --output=fixed/ --strength=0.8
"""

import sys

from tf_faces.cli.flags import CommandLine
from tf_faces.detection.options import FaceOptions
from tf_faces.files import is_directory
from tf_faces.jobs.options import RemoveOptions


def run_command(arguments: list[str]) -> int:
    command_line = CommandLine(__doc__, RemoveOptions, FaceOptions)
    paths = command_line.parse_arguments(arguments)
    options = command_line.get_options(RemoveOptions)
    face_options = command_line.get_options(FaceOptions)
    from tf_faces.jobs.remove_batch import run_removal_job

    summary = run_removal_job(paths, options, face_options, command_line.get_given_flags())
    if options.report:
        for line in summary.format_rows():
            print(line)
    if summary.counts.total() != 1 or is_directory(paths[0]):
        print(f"tf-faces: {summary}{' (dry run)' if options.dry_run else ''}", file=sys.stderr)
    return summary.exit_status
