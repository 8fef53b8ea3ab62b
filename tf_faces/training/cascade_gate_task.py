"""Training the cascade gate's head on cached features. Calibration and threshold come from cross-validation."""

import dataclasses
import functools
import math

import keras
import numpy as np
import scipy.optimize
import scipy.special
from keras import ops
from tqdm import tqdm

from tf_faces.errors import UsageError
from tf_faces.inference.config import FOLD_COUNT, CascadeGateConfig
from tf_faces.inference.model_source import extract_screener
from tf_faces.networks.blocks import Tensor
from tf_faces.networks.cascade_gate import SCREENER_WEIGHT, CascadeGate
from tf_faces.networks.trainer import Batch, Trainer
from tf_faces.runtime.litert import Arrays
from tf_faces.runtime.model_file import ModelFile, resolve_model_path
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.training.config import RunConfig
from tf_faces.training.example_cache import ExampleCache
from tf_faces.training.gate_examples import CROP_COUNTS, ExampleType, GateExamples
from tf_faces.training.loop import Task
from tf_faces.training.monitor import ValidationResult
from tf_faces.training.task_configs import CascadeGateTrainingConfig

_SHARD_SIZE = 32  # Examples in each file of the cache.
_L2_PENALTY = 0.055  # On the head's kernel.
# For each ExampleType: the labels, then the loss weights, of (cast shadow, harsh light). Correcting a face in harsh
# light does no harm, so it is a weak positive for the first output. Changing a face with vitiligo is the worst error.
_LABELS = np.array([(0, 0), (0, 0), (1, 1), (1, 0), (1, 0), (0, 0), (0, 0)], np.float32)
_LOSS_WEIGHTS = np.array([(0.5, 1), (3, 1), (0.1, 0.5), (0.5, 0), (0.2, 0), (3, 0), (20, 0)], np.float32)


@keras.saving.register_keras_serializable("tf_faces")
class CascadeGateTrainer(Trainer):
    """Trains the head of a `CascadeGate`.

    A batch has:
        features: batch × FEATURE_WIDTH, from `CascadeGate.extract_features`.
        label: batch × 2; 0 or 1, for a cast shadow and for harsh light.
        weight: batch × FOLD_COUNT × 2, the loss weights. They are 0 for the fold that holds the example out.
    """

    def get_trained_layers(self) -> dict[str, list[keras.Layer]]:
        return {"total": [self.network.head]}

    def compute_losses(self, batch: Batch, training: bool = True) -> dict[str, Tensor]:
        head = self.network.head
        logits = head(batch["features"])
        errors = ops.softplus(logits) - batch["label"][:, None] * logits
        cross_entropy = ops.sum(ops.mean(batch["weight"] * errors, axis=0))
        return {"total": cross_entropy + _L2_PENALTY / 2 * ops.sum(ops.square(head.kernel)), "decision": cross_entropy}


class CascadeGateTask(Task):
    """Extracts the features of a fixed set of examples once, and trains one logistic regression for each fold."""

    config: CascadeGateTrainingConfig

    def __init__(self, run_config: RunConfig, config: CascadeGateTrainingConfig) -> None:
        super().__init__(run_config, config)
        if not config.cast:
            raise UsageError("cast must name a directory of faces with a cast shadow; received none")
        if run_config.data_processes:
            raise UsageError(
                "data_processes must be 0, since the cascade trains on cached features; "
                f"received data_processes={run_config.data_processes}"
            )
        self._gate_config = CascadeGateConfig(threshold=0.5, screener_threshold=config.screener_threshold)
        self._screener_file = extract_screener(ModelFile.load(resolve_model_path(config.screener), "gate"))
        directories = {
            ExampleType.CLEAN: run_config.data,
            ExampleType.HARD_NEGATIVE: config.hard_negatives,
            ExampleType.HARSH: config.harsh,
            ExampleType.CAST: config.cast,
        }
        occluders = OccluderSampler(config.silhouettes)
        self._examples = GateExamples(
            directories, config.synthetic_count, self._gate_config, occluders, run_config.seed
        )
        cache_key = [run_config.seed, self._examples.real_photos, config.synthetic_count, config.silhouettes]
        cache_key += [config.backbone, config.backbone_revision, self._screener_file.compute_digest()]
        self._cache = ExampleCache(config.cache_dir or run_config.run_dir / "cache", cache_key)
        self._columns: Arrays = {}

    def create_trainer(self) -> Trainer:
        gate = CascadeGate(self._gate_config)
        gate.screener.assign(self._screener_file.arrays)
        gate.backbone.load_pretrained(self.config.backbone, self.config.backbone_revision)
        shard_count = math.ceil(len(self._examples) / _SHARD_SIZE)
        shards = [
            self._cache.load_or_compute(index, functools.partial(self.compute_shard, gate, index))
            for index in tqdm(range(shard_count), "features", mininterval=2)
        ]
        self._columns = {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}
        gate.head.feature_mean.assign(self._columns["features"].mean(axis=0))
        gate.head.feature_std.assign(self._columns["features"].std(axis=0) + 1e-6)
        return CascadeGateTrainer(gate)

    def compute_shard(self, gate: CascadeGate, shard_index: int) -> Arrays:
        """Return `features`, `screener_logit`, `example_type` and `fold`, with a row for each example in a shard."""
        indexes = range(len(self._examples))[shard_index * _SHARD_SIZE :][:_SHARD_SIZE]
        examples = [self._examples[index] for index in indexes]
        images = ops.convert_to_tensor(np.array([example.image for example in examples], np.float32))
        return {
            "features": np.array(gate.extract_features(images)),
            "screener_logit": np.array(gate.screener({"image": images})["logit"])[:, 0],
            "example_type": np.array([example.example_type for example in examples]),
            "fold": np.array([example.fold for example in examples]),
        }

    def create_batch(self, step: int, replica_index: int, batch_size: int) -> Batch:
        rows = self.rng(step, replica_index).integers(len(self._examples), size=batch_size)
        example_types = self._columns["example_type"][rows]
        is_training_fold = self._columns["fold"][rows, None] != np.arange(FOLD_COUNT)
        return {
            "features": self._columns["features"][rows],
            "label": _LABELS[example_types],
            "weight": _LOSS_WEIGHTS[example_types, None] * is_training_fold[..., None],
        }

    def run_validation(self, trainer: Trainer) -> ValidationResult:
        """Score each example with the regression that did not train on it, and store the calibration and threshold."""
        gate = trainer.network
        example_types = self._columns["example_type"]
        screener_logits = self._columns["screener_logit"]
        fold_logits = np.array(gate.head(self._columns["features"]))
        cast_logits, harsh_logits = fold_logits[np.arange(len(fold_logits)), self._columns["fold"]].T
        scores = cast_logits + SCREENER_WEIGHT * screener_logits
        passes_screener = screener_logits > self._gate_config.screener_threshold

        scale, bias = _fit_calibration(scores[passes_screener], example_types[passes_screener])
        probabilities = scipy.special.expit(np.where(passes_screener, scale * scores + bias, screener_logits))
        threshold = np.quantile(probabilities[example_types == ExampleType.CLEAN], 1 - self.config.false_positive_rate)
        threshold = float(np.clip(round(threshold, 2), 0.01, 0.99))
        gate.config = dataclasses.replace(
            self._gate_config, threshold=threshold, calibration_scale=scale, calibration_bias=bias
        )

        results = {"threshold": gate.config.threshold}
        for example_type in map(ExampleType, np.unique(example_types)):
            rows = example_types == example_type
            results[f"{example_type.name.lower()}/cast"] = float(np.mean(probabilities[rows] >= gate.config.threshold))
            results[f"{example_type.name.lower()}/harsh"] = float(np.mean(harsh_logits[rows] > 0))
        return ValidationResult(results)


def _fit_calibration(scores: np.ndarray, example_types: np.ndarray) -> tuple[float, float]:
    """Return the scale and bias of Platt scaling. Each real photo counts once, except those in harsh light."""
    weights = np.zeros(len(scores))
    for example_type in (ExampleType.CLEAN, ExampleType.HARD_NEGATIVE, ExampleType.CAST):
        weights[example_types == example_type] = 1 / CROP_COUNTS[example_type]
    labels = example_types == ExampleType.CAST

    def compute_loss(parameters: np.ndarray) -> float:
        logits = parameters[0] * scores + parameters[1]
        prior = np.square(parameters - (1, 0)).sum() / 2  # Keeps the fit finite if the classes are separable.
        return float(weights @ (np.logaddexp(0, logits) - labels * logits) + prior)

    scale, bias = scipy.optimize.minimize(compute_loss, np.array([1.0, 0.0]), method="Nelder-Mead").x
    return float(scale), float(bias)
