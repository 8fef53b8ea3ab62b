"""Training a lighting network: the paper's ResNet, or a head on a generator's encoder."""

from pathlib import Path
from typing import Any

import numpy as np

from tf_faces.geometry import light_subspace
from tf_faces.geometry.lighting_metrics import compute_direction_error, compute_shading_error
from tf_faces.inference.lighting_crop import LightingCropConfig
from tf_faces.networks.lighting import LightingNetwork, create_encoder
from tf_faces.networks.network import assign_variables, get_named_weights
from tf_faces.networks.regressor import Regressor
from tf_faces.networks.trainer import Trainer
from tf_faces.runtime.litert import Arrays
from tf_faces.runtime.model_file import ModelFile
from tf_faces.training.adaptation_configs import LightingTrainingConfig
from tf_faces.training.adaptation_task import AdaptationTask, BatchSampler
from tf_faces.training.config import RunConfig
from tf_faces.training.lighting_batches import RealBatchSampler, RenderedBatchSampler
from tf_faces.training.monitor import ValidationResult


class LightingTask(AdaptationTask):
    """Trains on rendered pairs, real faces or both, according to `config.method`.

    Args:
        model_config: the network's config, as a model file stores it. Its `encoder` is None for the ResNet.
        encoder_arrays: the weights of a head's encoder; empty for the ResNet.
    """

    config: LightingTrainingConfig
    group_size = 2  # A rendered pair.

    def __init__(
        self,
        run_config: RunConfig,
        config: LightingTrainingConfig,
        model_config: dict[str, Any],
        encoder_arrays: Arrays,
    ) -> None:
        super().__init__(run_config, config)
        self._encoder_type = model_config["encoder"]
        self._encoder_arrays = encoder_arrays
        self._crop_config = LightingCropConfig.from_model_config(model_config)
        if config.method != "real":
            self.samplers["synthetic"] = self.create_sampler("synthetic")
        if config.method != "synthetic":
            self.samplers["real"] = self.create_sampler("real")
        self._validation_batch = self.create_validation_batch() if run_config.validation else None

    def get_directories(self, split: str) -> tuple[Path, ...]:
        """Return the portraits of `split`: `synthetic`, `real` or `validation`. Rendered faces take their skin."""
        if split == "validation":
            return self.run_config.validation
        return self.config.skins if split == "synthetic" and self.config.skins else self.run_config.data

    def create_sampler(self, split: str) -> BatchSampler:
        directories = self.get_directories(split)
        if split == "real":
            return RealBatchSampler(directories, self.config.labels, self._crop_config)
        return RenderedBatchSampler(self.config, directories, self._crop_config, held_out=split == "validation")

    def create_validation_batch(self) -> Arrays:
        return self.create_sampler("validation")(np.random.default_rng(0), self.run_config.validation_size)

    def create_network(self) -> Regressor:
        encoder = create_encoder(self._encoder_type, self.config.train_encoder)
        network = LightingNetwork(encoder, self._crop_config, self.config.dropout, self.style)
        if encoder is not None:
            assign_variables(get_named_weights(encoder), self._encoder_arrays)
        return network

    def load_initial_weights(self, trainer: Trainer, model_file: ModelFile) -> None:
        """Keep the encoder of --shadow_model. From a head on another encoder, skip the arrays of another shape."""
        arrays = model_file.arrays
        if model_file.config.get("encoder") and self._encoder_arrays:
            current_arrays = trainer.network.to_file().arrays
            compatible_arrays = {
                name: array for name, array in arrays.items() if current_arrays.get(name, array).shape == array.shape
            }
            arrays = current_arrays | compatible_arrays
        trainer.network.assign(arrays | self._encoder_arrays)

    def run_validation(self, trainer: Trainer) -> ValidationResult:
        """Score rendered faces. They select the best model only if the run trains on rendered faces alone."""
        batch = self._validation_batch
        if batch is None:
            return ValidationResult()
        inputs = {name: array for name, array in batch.items() if name != "label"}
        shading_errors = []
        direction_errors = []
        for predicted_light, label in zip(np.array(trainer.network(inputs)["sh"]), batch["label"], strict=True):
            true_light = light_subspace.reconstruct_from_subspace(label)
            true_direction = light_subspace.fit_key_light(true_light).apparent_direction
            shading_errors.append(compute_shading_error(predicted_light, true_light))
            direction_errors.append(compute_direction_error(predicted_light, true_direction))
        error_name = "error" if self.config.method == "synthetic" else "rendered_error"
        scores = {error_name: float(np.mean(shading_errors)), "degrees": float(np.median(direction_errors))}
        return ValidationResult(scores)
