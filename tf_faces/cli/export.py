"""Write a model as a TensorFlow SavedModel or, to a .tflite file, for LiteRT.

To a .npz file, it writes a converted model, which tf-faces runs without TensorFlow.

Usage:   tf-faces export [--model=NAME|PATH] --output=DIR|FILE.tflite|FILE.npz
Example: tf-faces export --output=serving/shadow/1
         tf-faces export --model=runs/tuned --output=tuned.npz
"""

from tf_faces.cli.flags import CommandLine
from tf_faces.jobs.options import ExportOptions
from tf_faces.jobs.output_flags import check_export_output
from tf_faces.networks.startup import start_keras


def run_command(arguments: list[str]) -> int:
    command_line = CommandLine(__doc__, ExportOptions)
    command_line.parse_arguments(arguments, takes_inputs=False)
    options = command_line.get_options(ExportOptions)
    from tf_faces.jobs.convert_model import CONVERTED_MODEL_SUFFIX, convert_model  # Imports NumPy; `--help` must not.

    if options.output.suffix == CONVERTED_MODEL_SUFFIX:
        convert_model(options)
    else:
        check_export_output(options.output, options.overwrite)  # Fails before the slow import of TensorFlow.
        start_keras()
        from tf_faces.jobs.export import export_model

        export_model(options)
    print(f"wrote {options.output}")
    return 0
