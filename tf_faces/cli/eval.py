"""Score a model, or any method's results. Prints a JSON summary; per-image scores go to --output.

Usage:   tf-faces eval --pairs=DIR | --clean=DIR | --clips=DIR | --yale=DIR | ... [FLAGS]
Example: tf-faces eval --pairs=data/ucb --model=runs/mine
"""

from tf_faces.cli.flags import CommandLine
from tf_faces.detection.options import FaceOptions
from tf_faces.jobs.options import EvalOptions
from tf_faces.jobs.output_flags import check_output_directory


def run_command(arguments: list[str]) -> int:
    command_line = CommandLine(__doc__, EvalOptions, FaceOptions)
    command_line.parse_arguments(arguments, takes_inputs=False)
    options = command_line.get_options(EvalOptions)
    face_options = command_line.get_options(FaceOptions)
    check_output_directory("output", options.output)
    from tf_faces.jobs.evaluate import format_json, run_evaluations

    print(format_json(run_evaluations(options, face_options), indent=2))
    return 0
