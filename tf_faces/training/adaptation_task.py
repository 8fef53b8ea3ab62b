"""The base task for LDAN's training on exact synthetic labels and noisy real ones."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tf_faces.errors import UsageError
from tf_faces.networks.regressor import HIDDEN_UNIT_COUNT, Regressor
from tf_faces.networks.trainer import Batch, Trainer
from tf_faces.papers.adaptation import STAGE_DOMAINS, AdaptationTrainer
from tf_faces.papers.config import AdaptationRecipe
from tf_faces.runtime.litert import Arrays
from tf_faces.training.config import RunConfig
from tf_faces.training.loop import Task
from tf_faces.training.optimizers import create_optimizer

# From a random generator and a batch size to a batch of the network's inputs and `label`.
BatchSampler = Callable[[np.random.Generator, int], Arrays]


class AdaptationTask(Task):
    """A subclass implements `create_network` and `run_validation`, and fills in `samplers`.

    Attributes:
        samplers: a `BatchSampler` for each domain that the method uses: `synthetic` and `real`.
    """

    config: AdaptationRecipe

    def __init__(self, run_config: RunConfig, config: AdaptationRecipe) -> None:
        super().__init__(run_config, config)
        self.samplers: dict[str, BatchSampler] = {}

    def create_network(self) -> Regressor:
        raise NotImplementedError

    def create_trainer(self) -> Trainer:
        return AdaptationTrainer(self.create_network(), self.config, self.style)

    def compile_trainer(self, trainer: Trainer) -> None:
        config = self.config
        run_config = self.run_config
        if run_config.batch_uses > 1 and config.method not in ("real", "synthetic"):
            raise UsageError(
                f"batch_uses must be 1 with method={config.method}, whose stages alternate; "
                f"received batch_uses={run_config.batch_uses}"
            )
        optimizer_configs = {
            "adapted": dataclasses.replace(
                run_config, optimizer=config.second_optimizer, learning_rate=config.second_learning_rate
            ),
            "critic": dataclasses.replace(run_config, optimizer="rmsprop", learning_rate=config.critic_learning_rate),
        }
        additional_optimizers = {
            f"{loss_name}_optimizer": create_optimizer(optimizer_config)
            for loss_name, optimizer_config in optimizer_configs.items()
            if loss_name in trainer.get_trained_layers()
        }
        trainer.compile(create_optimizer(run_config), **additional_optimizers)

    def prepare_step(self, step: int, trainer: Trainer) -> None:
        """Copy the feature network to the synthetic one: at LDAN's second stage, or if model C has initial weights."""
        assert isinstance(trainer, AdaptationTrainer)
        is_second_stage_start = self.config.method == "ldan" and step == self.config.first_stage_steps
        is_pretrained_start = self.config.method == "model_c" and step == 0 and self.run_config.start_from
        if is_second_stage_start or is_pretrained_start:
            trainer.freeze_synthetic_features()

    def create_batch(self, step: int, replica_index: int, batch_size: int) -> Batch:
        rng = self.rng(step, replica_index)
        stage = self.config.get_stage(step)
        dropout_noise = rng.random((batch_size, 4, HIDDEN_UNIT_COUNT), np.float32)
        domain_batches = {domain: self.samplers[domain](rng, batch_size) for domain in STAGE_DOMAINS[stage]}
        return {stage: {"noise": dropout_noise} | domain_batches}
