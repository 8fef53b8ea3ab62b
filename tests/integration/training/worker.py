"""One worker of a two-worker run. It saves its final weights, which the run itself does only on the chief.

Usage: worker.py PORTRAIT_DIRECTORY RUN_DIRECTORY OUTPUT_PATH
"""

import sys
from pathlib import Path

import tensorflow as tf

from tf_faces.inference.config import GeneratorConfig
from tf_faces.training.config import RunConfig
from tf_faces.training.loop import run_training
from tf_faces.training.shadow_task import ShadowTask
from tf_faces.training.task_configs import ShadowTrainingConfig


class SmallGeneratorTrainingConfig(ShadowTrainingConfig):
    """The paper's generator at 32 px, which is the quickest to trace. It has batch normalisation and sharing."""

    generator_config = GeneratorConfig("paper", sharing=True, size=32, margin=1.4, map_size=4)


if __name__ == "__main__":
    # Each graph runs once or twice, so Grappler would cost more time than it saves.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    portrait_directory, run_directory, output_path = map(Path, sys.argv[1:])
    run_config = RunConfig(
        run_dir=run_directory,
        data=(portrait_directory,),
        validation=(portrait_directory,),
        validation_size=2,
        steps=2,
        save_every=1,
        batch_size=4,
    )
    config = SmallGeneratorTrainingConfig(alpha_perceptual=0, sharing_share=1)
    run_training(ShadowTask(run_config, config)).network.to_file().save(output_path)
