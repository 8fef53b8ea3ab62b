"""A training step of the `paper` generator, compared with an unoptimised one."""

import os
from pathlib import Path

from benchmarks.common import measure_median_seconds, print_row, run_in_subprocess
from tf_faces.networks.startup import start_keras
from tf_faces.training.config import RunConfig
from tf_faces.training.task_configs import ShadowTrainingConfig

_BATCH_SIZE = 2
_TIMED_STEP_COUNT = 3
_PORTRAIT_SUBDIRECTORY = "faces/val/london"
_VGG_FILENAME = "vgg19.weights.h5"  # Written by measure_baseline_step, and read by both measurements.


def run_benchmarks(data_directory: Path, work_directory: Path) -> None:
    reference = run_in_subprocess(measure_baseline_step, data_directory, work_directory)
    measurement = run_in_subprocess(measure_training_step, data_directory, work_directory)
    print_row(f"`train`, a step of `paper`, batch of {_BATCH_SIZE}", measurement, "A plain step", reference)


def measure_baseline_step(data_directory: str, work_directory: str) -> dict[str, float]:
    """Time a step with all five losses and a randomly initialised VGG19, under TensorFlow's default settings."""
    import keras
    import tensorflow as tf

    from benchmarks.baseline import disable_optimisations
    from tf_faces.training.shadow_task import ShadowTask

    vgg_path = Path(work_directory, _VGG_FILENAME)
    keras.applications.VGG19(include_top=False, weights=None).save_weights(vgg_path)
    disable_optimisations()
    config = ShadowTrainingConfig(synthesis="released", losses="released", vgg_weights=vgg_path)
    task = ShadowTask(RunConfig(data=(Path(data_directory, _PORTRAIT_SUBDIRECTORY),), batch_size=_BATCH_SIZE), config)
    trainer = task.create_trainer()
    task.compile_trainer(trainer)
    train_step = tf.function(trainer.train_step, autograph=False)
    batch = task.create_batch(0, 0, _BATCH_SIZE)
    return {"seconds": measure_median_seconds(lambda: train_step(batch)["loss"].numpy(), _TIMED_STEP_COUNT)}


def measure_training_step(data_directory: str, work_directory: str) -> dict[str, float]:
    """Run the training loop for two logging intervals, and derive the step time from the second."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    start_keras(onednn=True)
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from tf_faces.jobs.train import create_task
    from tf_faces.training.backends import TensorFlowBackend
    from tf_faces.training.loop import run_training

    config = ShadowTrainingConfig(vgg_weights=Path(work_directory, _VGG_FILENAME))
    run_directory = Path(work_directory, "run")
    run_config = RunConfig(
        run_directory,
        (Path(data_directory, _PORTRAIT_SUBDIRECTORY),),
        batch_size=_BATCH_SIZE,
        steps=2 * _TIMED_STEP_COUNT,
        log_every=_TIMED_STEP_COUNT,
    )
    run_training(create_task(run_config, config), backend=TensorFlowBackend())
    images_per_second = EventAccumulator(f"{run_directory}/logs").Reload().Scalars("images_per_second")[-1].value
    return {"seconds": _BATCH_SIZE / images_per_second}
