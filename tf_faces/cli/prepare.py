"""Convert photos of people to training data: a crop and landmarks for each face, and a report of what was skipped.

Usage:   tf-faces prepare INPUT... --output=DIR [FLAGS]
Example: tf-faces prepare ffhq/ --output=faces --drop_shadowed
"""

from tf_faces.cli.flags import CommandLine
from tf_faces.detection.options import FaceOptions
from tf_faces.jobs.options import PrepareOptions


def run_command(arguments: list[str]) -> int:
    command_line = CommandLine(__doc__, PrepareOptions, FaceOptions)
    paths = command_line.parse_arguments(arguments)
    options = command_line.get_options(PrepareOptions)
    face_options = command_line.get_options(FaceOptions)
    from tf_faces.jobs.prepare import KEPT, REPORT_FILENAME, UNREADABLE, prepare_portraits

    counts = prepare_portraits(paths, options, face_options)
    summary = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()) or "no photos"
    print(f"{summary}; see {options.output / REPORT_FILENAME}")
    return 0 if counts[KEPT] and not counts[UNREADABLE] else 1
