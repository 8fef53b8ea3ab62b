"""The training loop, shared by every task and backend."""

import dataclasses
import functools
import json
import math
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tf_faces.errors import InputError, UsageError
from tf_faces.files import write_text
from tf_faces.networks.blocks import LayerStyle
from tf_faces.networks.trainer import Batch, Trainer
from tf_faces.options import Options
from tf_faces.runtime.model_file import ModelFile
from tf_faces.training.backends import TrainingBackend, create_backend
from tf_faces.training.checkpoint import restore_checkpoint, save_checkpoint
from tf_faces.training.config import RunConfig
from tf_faces.training.data_loader import prefetch_batches
from tf_faces.training.ema import WeightAverage
from tf_faces.training.monitor import Monitor, ValidationResult
from tf_faces.training.optimizers import create_optimizer

# Options that may differ from the checkpoint's when a run is resumed.
_OVERRIDABLE_OPTIONS = {
    *("run_dir", "cache_dir", "data", "validation", "pairs", "paired_data", "cast", "harsh", "hard_negatives"),
    *("sharp_data", "silhouettes", "face_model", "environments", "skins", "labels", "synthetic"),
    *(
        "start_from",
        "pretrained",
        "vgg_weights",
        "shadow_model",
        "teacher",
        "screener",
        "backbone",
        "backbone_revision",
    ),
    *("steps", "threshold", "whole_face_threshold"),
    *("log_every", "save_every", "threads", "data_threads", "data_processes", "prefetch"),
}


class Task:
    """Defines what to train: a trainer, its batches and its validation. Checkpoints store the subclass's name.

    Args:
        run_config: the task-independent options.
        config: the task's options, from `task_configs`.
    """

    group_size = 1  # The number of consecutive images that must be on the same replica.
    validates_initial_weights = False  # Whether the initial weights are a candidate for the best model.

    def __init__(self, run_config: RunConfig, config: Options) -> None:
        self.run_config = run_config
        self.config = config
        self.style = LayerStyle(run_config.init, run_config.sync_batch_norm)

    def create_trainer(self) -> Trainer:
        raise NotImplementedError

    def compile_trainer(self, trainer: Trainer) -> None:
        trainer.compile(create_optimizer(self.run_config))

    def load_initial_weights(self, trainer: Trainer, model_file: ModelFile) -> None:
        """Assign the weights of `--start_from` to the trainer's network."""
        trainer.network.assign(model_file.arrays)

    def create_batch(self, step: int, replica_index: int, batch_size: int) -> Batch:
        """Return one replica's batch of `batch_size` images.

        It must be a pure function of the seed and the arguments, which makes resuming exact. Use `rng`.
        """
        raise NotImplementedError

    def prepare_step(self, step: int, trainer: Trainer) -> None:
        """A hook that runs before each step, for training in stages."""

    def run_validation(self, trainer: Trainer) -> ValidationResult:
        """Score the network. It runs on the chief before each checkpoint, with the averaged weights."""
        raise NotImplementedError

    def rng(self, *keys: int) -> np.random.Generator:
        """Return a new random generator, seeded by the run's seed and `keys`."""
        return np.random.default_rng([self.run_config.seed, len(keys), *keys])


def run_training(
    task: Task,
    resolved_flags: str = "",
    initial_model: ModelFile | None = None,
    backend: TrainingBackend | None = None,
    task_factory: Callable[[], Task] | None = None,
) -> Trainer:
    """Train until `task.run_config.steps`, resuming from the run directory's checkpoint if there is one.

    Args:
        resolved_flags: the text to write to RUN_DIR/resolved.flags.
        initial_model: the initial weights. A checkpoint takes precedence.
        backend: by default, the one for Keras's active backend.
        task_factory: creates the task in each of `data_processes`; by default, the task's class on its two configs.

    Returns:
        The trainer, with the weights of the last step rather than their moving average.

    Raises:
        UsageError: if the batch cannot be split among the replicas, or the checkpoint has other settings.
        InputError: if a loss or a weight is not finite.
    """
    run_config = task.run_config
    run_directory = run_config.run_dir
    backend = backend or create_backend(run_config.threads)
    task_factory = task_factory or functools.partial(type(task), run_config, task.config)
    if run_config.batch_size % (backend.replica_count * task.group_size):
        raise UsageError(
            f"batch_size must divide into groups of {task.group_size} on each of {backend.replica_count} replica(s); "
            f"received batch_size={run_config.batch_size}"
        )
    settings = _get_fixed_settings(task)
    keras.utils.set_random_seed(run_config.seed)
    keras.config.set_dtype_policy(run_config.precision)
    try:
        with backend.create_variable_scope():
            trainer = task.create_trainer()
            task.compile_trainer(trainer)
            if initial_model is not None:
                task.load_initial_weights(trainer, initial_model)
            average = WeightAverage(trainer.network, run_config.average_over)
            progress = restore_checkpoint(run_directory, trainer, average, settings)
    finally:
        keras.config.set_dtype_policy("float32")
    if backend.is_chief:
        write_text(run_directory / "resolved.flags", resolved_flags)
        print(f"tf-faces: training on {backend.device_description}", file=sys.stderr)

    run_step = backend.compile_step(trainer)
    remaining_steps = range(progress.step, run_config.steps)
    with Monitor(run_config, progress.step, backend.is_chief) as monitor:

        def validate_and_save() -> None:
            with average.use_averaged_weights():
                validation = task.run_validation(trainer)
            save_checkpoint(run_directory, trainer, average, settings, progress, validation.scores.get("error"))
            monitor.record_validation(progress.step, validation)

        if backend.is_chief and progress.step == 0 and task.validates_initial_weights:
            validate_and_save()
        for batches, wait_seconds in prefetch_batches(task, task_factory, run_config, backend, remaining_steps):
            task.prepare_step(progress.step, trainer)
            losses = run_step(batches)
            progress.step += 1
            average.update_average(progress.step)
            if not all(map(math.isfinite, losses.values())):
                raise InputError(f"the loss is not finite at step {progress.step}; the last checkpoint is preserved")
            monitor.record_step(progress.step, losses, wait_seconds)
            is_save_step = progress.step % run_config.save_every == 0 or progress.step == run_config.steps
            if backend.is_chief and is_save_step:
                validate_and_save()
    backend.wait_for_workers()  # A worker that exited while the chief was saving would count as crashed.
    return trainer


def _get_fixed_settings(task: Task) -> dict[str, Any]:
    """Return the options that a resumed run must not change, as they read back from JSON."""
    options = dataclasses.asdict(task.run_config) | dataclasses.asdict(task.config) | {"task": type(task).__name__}
    return json.loads(json.dumps({name: value for name, value in options.items() if name not in _OVERRIDABLE_OPTIONS}))
