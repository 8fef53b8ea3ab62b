"""Train a model. Repeating the command resumes the run.

Usage:   tf-faces train [--flagfile=FILE] --data=DIR[,DIR...] --run_dir=DIR
Example: tf-faces train --flagfile=flags/compact.flags --data=faces --run_dir=runs/mine
         tf-faces train --flagfile=flags/finetune.flags --paired_data=my_pairs --run_dir=runs/tuned

--task=lighting and --task=keypoints replace some defaults below with the LDAN supplement's; see RUN_DIR/resolved.flags.
"""

import dataclasses

from tf_faces.cli.flags import CommandLine, format_flag_file
from tf_faces.errors import UsageError
from tf_faces.networks.startup import start_keras
from tf_faces.options import Options, option
from tf_faces.training.adaptation_configs import (
    KeypointRunConfig,
    KeypointTrainingConfig,
    LightingRunConfig,
    LightingTrainingConfig,
)
from tf_faces.training.config import RunConfig
from tf_faces.training.task_configs import (
    CascadeGateTrainingConfig,
    GateTrainingConfig,
    LandmarkTrainingConfig,
    RefinerTrainingConfig,
    ShadowTrainingConfig,
)

TASK_CONFIG_TYPES: dict[str, type[Options]] = {
    "shadow": ShadowTrainingConfig,
    "gate": GateTrainingConfig,
    "cascade_gate": CascadeGateTrainingConfig,
    "refiner": RefinerTrainingConfig,
    "landmarks": LandmarkTrainingConfig,
    "keypoints": KeypointTrainingConfig,
    "lighting": LightingTrainingConfig,
}
# The tasks whose run options have other defaults than `RunConfig`'s.
RUN_CONFIG_TYPES: dict[str, type[RunConfig]] = {"lighting": LightingRunConfig, "keypoints": KeypointRunConfig}


@dataclasses.dataclass(frozen=True)
class TaskOptions(Options):
    task: str = option("shadow", "What to train.", choices=tuple(TASK_CONFIG_TYPES))


def run_command(arguments: list[str]) -> int:
    command_line = CommandLine(__doc__, TaskOptions, RunConfig, *TASK_CONFIG_TYPES.values())
    command_line.parse_arguments(arguments, takes_inputs=False)
    task_options = command_line.get_options(TaskOptions)
    run_config = command_line.get_options(RUN_CONFIG_TYPES.get(task_options.task, RunConfig))
    task_config = command_line.get_options(TASK_CONFIG_TYPES[task_options.task])
    reason = f"is not used by --task={task_options.task}"
    command_line.reject_unused_flags(TaskOptions, RunConfig, type(task_config), reason=reason)
    if not (run_config.data or getattr(task_config, "paired_data", ())):
        raise UsageError("give a directory of portraits as --data or, for a generator, of pairs as --paired_data")
    start_keras(onednn=run_config.batch_size > 1)
    from tf_faces.jobs.train import train_model

    train_model(run_config, task_config, format_flag_file(task_options, run_config, task_config))
    return 0
