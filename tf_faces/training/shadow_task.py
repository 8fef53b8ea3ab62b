"""Training a generator: its batches, and its validation on synthetic and real shadows."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from tf_faces.geometry.maps import face_maps
from tf_faces.inference.config import GeneratorConfig
from tf_faces.networks.generator import Generator
from tf_faces.networks.network import Network
from tf_faces.networks.trainer import Trainer
from tf_faces.runtime.litert import Arrays, stack_examples
from tf_faces.runtime.model_file import ModelFile
from tf_faces.training.config import RunConfig
from tf_faces.training.loop import Task
from tf_faces.training.monitor import ValidationResult
from tf_faces.training.pair_data import Pair, read_pairs, split_pairs
from tf_faces.training.pair_sampler import PairSampler
from tf_faces.training.shadow_batches import ShadowBatchSampler
from tf_faces.training.shadow_trainer import ShadowTrainer, compute_psnr
from tf_faces.training.task_configs import ShadowTrainingConfig

_VALIDATION_BATCH_SIZE = 8  # TensorBoard shows the first batch.
_ADDED_PREFIXES = ("deep", "exposure_", "attenuation/", "downsample/")  # Weights that `--start_from` may lack.


class ShadowTask(Task):
    """Trains a generator.

    Args:
        score_pairs: returns a generator's scores on `config.pairs`, which each validation then includes.
        generator_config: by default, that of `config`.
        pairs: the result of `read_pairs` for `config.paired_data`, if the caller has it.
    """

    config: ShadowTrainingConfig

    def __init__(
        self,
        run_config: RunConfig,
        config: ShadowTrainingConfig,
        score_pairs: Callable[[Network], dict[str, float]] | None = None,
        generator_config: GeneratorConfig | None = None,
        pairs: Sequence[Pair] | None = None,
    ) -> None:
        super().__init__(run_config, config)
        self._generator_config = generator_config or config.generator_config
        self.group_size = config.group_size if self._generator_config.sharing else 1
        pairs = read_pairs(config.paired_data) if pairs is None else pairs
        training_pairs, self._held_out_pairs = split_pairs(pairs, config.held_out_fraction)
        self.validates_initial_weights = bool(self._held_out_pairs and run_config.start_from)
        self._sampler = ShadowBatchSampler(config, run_config.data, self._generator_config, training_pairs)
        self._score_pairs = score_pairs
        self._validation_batches = []
        if run_config.validation:
            synthetic_config = dataclasses.replace(config, cast=(), harsh=(), paired_data=(), rendered_share=0)
            sampler = ShadowBatchSampler(synthetic_config, run_config.validation, self._generator_config)
            rng = np.random.default_rng(0)
            self._validation_batches = [
                sampler(rng, min(_VALIDATION_BATCH_SIZE, run_config.validation_size - offset), grouped=False)
                for offset in range(0, run_config.validation_size, _VALIDATION_BATCH_SIZE)
            ]

    def create_trainer(self) -> Trainer:
        generator = Generator.create(self._generator_config, self.style)
        if self.config.pretrained:
            generator.encoder.load_pretrained(self.config.pretrained)
        if self.config.frozen_encoder:
            generator.encoder.trainable = False
        return ShadowTrainer(generator, self.config, self.style)

    def load_initial_weights(self, trainer: Trainer, model_file: ModelFile) -> None:
        """The blocks of `--deep` and the layers of `--add_exposure_inputs` keep their initial weights."""
        current_arrays = trainer.network.to_file().arrays
        added_arrays = {name: array for name, array in current_arrays.items() if name.startswith(_ADDED_PREFIXES)}
        trainer.network.assign(added_arrays | model_file.arrays)

    def create_batch(self, step: int, replica_index: int, batch_size: int) -> Arrays:
        # Seeded by the step alone, so that all replicas have batches of the same shape.
        is_grouped = self._generator_config.sharing and self.rng(step).random() < self.config.sharing_share
        return self._sampler(self.rng(step, replica_index), batch_size, is_grouped)

    def run_validation(self, trainer: Trainer) -> ValidationResult:
        """Score the synthetic examples and, with the prefix `held_out/`, the held-out pairs.

        If there are both, `error` is the mean of their errors.
        """
        assert isinstance(trainer, ShadowTrainer)
        validation = ValidationResult()
        errors = []
        for prefix, batches in (("", self._validation_batches), ("held_out/", self._held_out_batches)):
            if batches:
                scores, comparison = _score_batches(trainer, batches)
                validation.scores |= {prefix + name: value for name, value in scores.items()}
                validation.images[f"{prefix}input_result_truth"] = comparison
                errors.append(scores["error"])
        if errors:
            validation.scores["error"] = float(np.mean(errors))
        if self._score_pairs:
            validation.scores |= self._score_pairs(trainer.network)
        return validation

    @functools.cached_property
    def _held_out_batches(self) -> list[Arrays]:
        sampler = PairSampler(self._held_out_pairs, self._generator_config)
        map_size = self._generator_config.map_size
        examples = (
            {"image": example.shadowed, "clean": example.clean} | face_maps(example.landmarks, map_size)
            for example in map(sampler.create_example, self._held_out_pairs[: self.run_config.validation_size])
        )
        return [
            stack_examples(list(batch))
            for batch in itertools.batched(examples, _VALIDATION_BATCH_SIZE)  # noqa: B911
        ]


def _score_batches(trainer: ShadowTrainer, batches: list[Arrays]) -> tuple[dict[str, float], np.ndarray]:
    """Run the generator on `batches`.

    Returns:
        The mean absolute error and the PSNR of the outputs, and with the suffix `_untouched` of the inputs; and an
        image of the first batch's inputs, outputs and targets.
    """
    results = [trainer.run_generator(batch) for batch in batches]
    outputs = np.concatenate([np.clip(generated["rgb"], 0, 1) for generated, _ in results])
    inputs = np.concatenate([batch["image"] for _, batch in results])
    targets = np.concatenate([batch["clean"] for _, batch in results])
    scores = {}
    for suffix, images in (("", outputs), ("_untouched", inputs)):
        scores[f"error{suffix}"] = float(np.abs(images - targets).mean())
        scores[f"psnr{suffix}"] = float(np.mean(np.array(compute_psnr(images, targets))))
    rows = [np.hstack(list(images[:_VALIDATION_BATCH_SIZE])) for images in (inputs, outputs, targets)]
    return scores, np.vstack(rows)
