"""Training the refiner on patches from a cached set of synthetic shadows, behind any generator."""

import functools

import keras
import numpy as np
from keras import ops

from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.images import apply_log_gain
from tf_faces.inference.config import PATCH_SIZE
from tf_faces.networks.blocks import Tensor, compute_luma
from tf_faces.networks.losses import compute_forward_difference
from tf_faces.networks.octave_refiner import OctaveRefiner
from tf_faces.networks.refiner import Refiner
from tf_faces.networks.trainer import Batch, Trainer
from tf_faces.runtime.litert import Arrays, stack_examples
from tf_faces.synthesis.refiner_sampler import LogGainPredictor, RefinerExampleSampler, sample_patch
from tf_faces.training.config import RunConfig
from tf_faces.training.example_cache import ExampleCache
from tf_faces.training.loop import Task
from tf_faces.training.monitor import ValidationResult
from tf_faces.training.task_configs import RefinerTrainingConfig

# Multiplies the chroma of an RGB error by 2: a coloured line is visible at a small RGB difference.
_CHROMA_EMPHASIS = (2 * np.eye(3) - 1 / 3).astype(np.float32)
_GRADIENT_STRIDES = (1, 2, 4, 8)  # The scales of the gradient loss, in pixels.
_SIMPLE_PROBABILITY = 0.5  # That a patch comes from a simple example rather than a relit one.


@keras.saving.register_keras_serializable("tf_faces")
class RefinerTrainer(Trainer):
    """Trains a refiner.

    A batch has:
        image: batch × size × size × 3, sRGB in [0, 1].
        change: the log gain to refine, of the same shape.
        clean: the target sRGB image, of the same shape.
        weight: optional; batch × size × size × 1, the loss weight of each pixel.

    The `metrics` of `compile` compare `clean` with the corrected image.
    """

    supports_metrics = True

    def compute_losses(self, batch: Batch, training: bool = True) -> dict[str, Tensor]:
        inputs = {name: batch[name] for name in self.network.input_shapes()}
        corrected = apply_log_gain(batch["image"], self.network(inputs, training=training)["change"], ops.exp)
        self.update_metrics(batch["clean"], corrected)
        brightness = ops.mean(compute_luma(batch["clean"]), axis=(1, 2), keepdims=True) + 0.08
        error = ops.matmul((corrected - batch["clean"]) / brightness, _CHROMA_EMPHASIS)
        weight = batch.get("weight", ops.ones_like(error[..., :1]))
        colour_loss = ops.mean(weight * ops.abs(error))
        gradient_loss = 0.0
        for stride in _GRADIENT_STRIDES:
            if stride > 1:
                error = ops.average_pool(error, 2, 2)
                weight = ops.average_pool(weight, 2, 2)
            for axis in (1, 2):
                gradient_loss += ops.mean(weight * ops.abs(compute_forward_difference(error, axis))) / 2
        return {"total": colour_loss + gradient_loss, "colour": colour_loss, "gradient": gradient_loss}


class RefinerTask(Task):
    """Samples patches from a cached set of examples.

    Args:
        crop_config: the generator's crop geometry.
        predict_log_gain: runs the generator.
        generator_digest: identifies the generator's weights in the cache key.
    """

    config: RefinerTrainingConfig

    def __init__(
        self,
        run_config: RunConfig,
        config: RefinerTrainingConfig,
        crop_config: CropConfig,
        predict_log_gain: LogGainPredictor,
        generator_digest: str,
    ) -> None:
        super().__init__(run_config, config)
        sampler = RefinerExampleSampler(
            run_config.data, config.sharp_data or run_config.data, crop_config, predict_log_gain
        )
        cache_key = ["refiner", run_config.seed, run_config.data, config.sharp_data, generator_digest]
        cache_directory = config.cache_dir or run_config.run_dir / "cache"
        relit_cache = ExampleCache(cache_directory, cache_key)
        simple_cache = ExampleCache(cache_directory, [*cache_key, "simple"])

        def load_example(index: int, is_simple: bool) -> Arrays:
            if is_simple:
                return simple_cache.load_or_compute(index, lambda: sampler.sample_simple_example(self.rng(index, 0, 0)))
            return relit_cache.load_or_compute(index, lambda: sampler.sample_relit_example(self.rng(index)))

        self._load_example = functools.cache(load_example)
        self._validation_batch = None
        if run_config.validation:
            held_out = RefinerExampleSampler(
                run_config.validation, run_config.validation, crop_config, predict_log_gain
            )
            rng = np.random.default_rng(0)
            patches = []
            for index in range(run_config.validation_size):
                example = held_out.sample_simple_example(rng) if index % 2 else held_out.sample_relit_example(rng)
                patches.append(sample_patch(rng, example, PATCH_SIZE))
            self._validation_batch = stack_examples(patches)

    def create_trainer(self) -> Trainer:
        network_class = Refiner if self.config.refiner_architecture == "unet" else OctaveRefiner
        return RefinerTrainer(network_class(self.style))

    def create_batch(self, step: int, replica_index: int, batch_size: int) -> Batch:
        rng = self.rng(step, replica_index)
        # The set grows by one example every other step, so training starts before all of it has been rendered.
        available_count = min(batch_size + step // 2, self.config.example_count)
        patches = []
        for index in rng.integers(available_count, size=batch_size).tolist():
            is_simple = rng.random() < _SIMPLE_PROBABILITY
            # There are two simple examples for every five relit ones.
            example = self._load_example(index * 2 // 5 if is_simple else index, is_simple)
            patches.append(sample_patch(rng, example, PATCH_SIZE))
        return stack_examples(patches)

    def run_validation(self, trainer: Trainer) -> ValidationResult:
        if self._validation_batch is None:
            return ValidationResult()
        losses = trainer.compute_losses(self._validation_batch, training=False)
        return ValidationResult({"error": float(losses["total"])})
