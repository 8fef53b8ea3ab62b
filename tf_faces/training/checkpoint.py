"""Saving and restoring a run directory: the checkpoint, and the best and last models."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from tf_faces.errors import InputError, UsageError
from tf_faces.inference.config import GeneratorConfig
from tf_faces.networks.network import assign_variables
from tf_faces.networks.trainer import Trainer
from tf_faces.options import Options
from tf_faces.runtime.model_file import BEST_FILENAME, LAST_FILENAME, ModelFile
from tf_faces.training.ema import WeightAverage

CHECKPOINT_FILENAME = "checkpoint.npz"
_AVERAGE_PREFIX = "average/"  # Of the moving average's arrays in a checkpoint.
_ARCHITECTURE_OPTIONS = ("encoder", "refiner_architecture")  # Their defaults differ between releases.


@dataclasses.dataclass
class Progress:
    """The number of completed steps and the lowest validation error. Checkpoints store the field names."""

    step: int = 0
    best_error: float = math.inf


def apply_saved_architecture[T: Options](config: T, run_directory: Path) -> T:
    """Return `config` with the architecture of the checkpoint in `run_directory`, if there is one."""
    path = run_directory / CHECKPOINT_FILENAME
    if not path.exists():
        return config
    settings = ModelFile.load(path, "checkpoint").config["settings"]
    overrides = {name: settings[name] for name in _ARCHITECTURE_OPTIONS if name in settings and hasattr(config, name)}
    return dataclasses.replace(config, **overrides)


def read_saved_generator_config(run_directory: Path) -> GeneratorConfig | None:
    """Return the config of the generator that the checkpoint in `run_directory` trains, if there is one."""
    path = run_directory / LAST_FILENAME
    if not (path.exists() and (run_directory / CHECKPOINT_FILENAME).exists()):
        return None
    return GeneratorConfig(**ModelFile.load(path, "shadow").config)


def restore_checkpoint(
    run_directory: Path, trainer: Trainer, average: WeightAverage, settings: dict[str, Any]
) -> Progress:
    """Load the checkpoint in `run_directory`, if there is one, into `trainer` and `average`.

    Args:
        settings: the options that must equal the checkpoint's. One that the checkpoint lacks is not compared.

    Returns:
        The saved progress, or step 0 if there is no checkpoint.

    Raises:
        UsageError: if a value in `settings` differs from the saved one.
    """
    path = run_directory / CHECKPOINT_FILENAME
    if not path.exists():
        return Progress()
    checkpoint = ModelFile.load(path, "checkpoint")
    for name, value in settings.items():
        saved_value = checkpoint.config["settings"].get(name, value)
        if saved_value != value:
            raise UsageError(
                f"{run_directory} contains a run with {name}={saved_value}; received {name}={value}. "
                "Choose another run_dir"
            )
    # A lighting head's checkpoint from release 0.2 lacks its frozen encoder, which the task has loaded.
    variables = {
        name: variable
        for name, variable in trainer.get_state_variables().items()
        if variable.trainable or name in checkpoint.arrays
    }
    assign_variables(variables, checkpoint.arrays)
    average.arrays = {
        name.removeprefix(_AVERAGE_PREFIX): array
        for name, array in checkpoint.arrays.items()
        if name.startswith(_AVERAGE_PREFIX)
    }
    return Progress(**checkpoint.config["progress"])


def save_checkpoint(
    run_directory: Path,
    trainer: Trainer,
    average: WeightAverage,
    settings: dict[str, Any],
    progress: Progress,
    validation_error: float | None,
) -> None:
    """Write the models, then the checkpoint. A run killed in between repeats these steps and writes the same files.

    Args:
        settings: the options that `restore_checkpoint` compares.
        validation_error: if it is below `progress.best_error`, it replaces that, and the best model is written too.

    Raises:
        InputError: if a weight is not finite. Nothing is written then.
    """
    arrays = {name: np.array(variable.numpy()) for name, variable in trainer.get_state_variables().items()}
    arrays |= {_AVERAGE_PREFIX + name: array for name, array in average.arrays.items()}
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise InputError(f"the weights are not finite at step {progress.step}; the last checkpoint is preserved")
    with average.use_averaged_weights():
        model_file = trainer.network.to_file()
    model_file.save(run_directory / LAST_FILENAME)
    if validation_error is not None and validation_error < progress.best_error:
        progress.best_error = validation_error
        model_file.save(run_directory / BEST_FILENAME)
    config = {"settings": settings, "progress": dataclasses.asdict(progress)}
    ModelFile("checkpoint", config, arrays).save(run_directory / CHECKPOINT_FILENAME)
