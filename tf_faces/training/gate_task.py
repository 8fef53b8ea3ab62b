"""Training the gate's screener, on real faces, synthetic shadows and hard negatives."""

import cv2
import keras
import numpy as np
from keras import ops

from tf_faces.inference.config import GateConfig
from tf_faces.inference.model_source import extract_screener
from tf_faces.networks.blocks import Tensor
from tf_faces.networks.gate import Gate
from tf_faces.networks.trainer import Batch, Trainer
from tf_faces.runtime.litert import Arrays, stack_examples
from tf_faces.runtime.model_file import ModelFile
from tf_faces.synthesis.gate_sampler import GateExampleSampler
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import PortraitSampler
from tf_faces.training.config import RunConfig
from tf_faces.training.loop import Task
from tf_faces.training.monitor import ValidationResult
from tf_faces.training.task_configs import GateTrainingConfig

# The cycle of example types in a batch. `harsh` is a face from --harsh; `GateExampleSampler` defines the others.
_TRAINING_TYPES = (
    *("cast", "plain", "shadowed", "disguised", "shadowed", "harsh", "shadowed", "plain"),
    *("lit", "disguised", "shadowed", "plain", "shadowed", "disguised", "shadowed", "lit"),
)
_VALIDATION_TYPES = ("shadowed", "disguised", "shadowed", "lit")
_HARSH_PORTRAIT_PROBABILITY = 0.3  # That a synthetic shadow is cast on a face from --harsh.
_MATTE_LOSS_WEIGHT = 3.0
_MATTE_STRIDE = 8  # Input pixels for each pixel of the gate's matte.


@keras.saving.register_keras_serializable("tf_faces")
class GateTrainer(Trainer):
    """Trains a gate.

    A batch has:
        image: batch × size × size × 3, sRGB in [0, 1].
        label: batch × 1; 1 for a cast shadow, else 0.
        matte: batch × size/8 × size/8 × 1, in [0, 1].
        has_matte: batch; 0 where the matte is unknown, else 1.

    The `metrics` of `compile` compare `label` with the predicted probability.
    """

    supports_metrics = True

    def compute_losses(self, batch: Batch, training: bool = True) -> dict[str, Tensor]:
        outputs = self.network({"image": batch["image"]}, training=training)
        self.update_metrics(batch["label"], ops.sigmoid(outputs["logit"]))
        decision_loss = ops.mean(ops.binary_crossentropy(batch["label"], outputs["logit"], from_logits=True))
        matte_errors = ops.binary_crossentropy(batch["matte"], outputs["matte"], from_logits=True)
        matte_loss = ops.mean(ops.mean(matte_errors, axis=(1, 2, 3)) * batch["has_matte"])
        total = decision_loss + _MATTE_LOSS_WEIGHT * matte_loss
        return {"total": total, "decision": decision_loss, "matte": matte_loss}


class GateTask(Task):
    config: GateTrainingConfig

    def __init__(self, run_config: RunConfig, config: GateTrainingConfig) -> None:
        super().__init__(run_config, config)
        self._gate_config = GateConfig(config.threshold, config.whole_face_threshold)
        face_size = self._gate_config.face_size
        self._clean_portraits = PortraitSampler(run_config.data, face_size)
        self._sampler = GateExampleSampler(self._gate_config, OccluderSampler(config.silhouettes))
        self._cast_portraits = PortraitSampler(config.cast, face_size, balance_skin=False) if config.cast else None
        self._harsh_portraits = PortraitSampler(config.harsh, face_size, balance_skin=False) if config.harsh else None
        self._validation_batch = None
        if run_config.validation:
            portraits = PortraitSampler(run_config.validation, face_size)
            rng = np.random.default_rng(0)
            examples = [
                self._sample_example(rng, portraits, _VALIDATION_TYPES[index % len(_VALIDATION_TYPES)])
                for index in range(run_config.validation_size)
            ]
            self._validation_batch = stack_examples(examples)

    def create_trainer(self) -> Trainer:
        gate = Gate(self._gate_config, self.style)
        if self.config.pretrained:
            gate.encoder.load_pretrained(self.config.pretrained)
        return GateTrainer(gate)

    def load_initial_weights(self, trainer: Trainer, model_file: ModelFile) -> None:
        super().load_initial_weights(trainer, extract_screener(model_file))

    def create_batch(self, step: int, replica_index: int, batch_size: int) -> Arrays:
        rng = self.rng(step, replica_index)
        offset = int(rng.integers(len(_TRAINING_TYPES)))
        example_types = [_TRAINING_TYPES[(offset + index) % len(_TRAINING_TYPES)] for index in range(batch_size)]
        return stack_examples([self._sample_training_example(rng, example_type) for example_type in example_types])

    def run_validation(self, trainer: Trainer) -> ValidationResult:
        """Return the cross-entropy (`error`), the recall (`found`) and the false positive rate (`false_alarms`)."""
        batch = self._validation_batch
        if batch is None:
            return ValidationResult()
        logits = np.array(trainer.network({"image": batch["image"]})["logit"])
        exceeds_threshold = logits > self._gate_config.get_threshold_logit()
        has_shadow = batch["label"] > 0.5
        scores = {
            "error": float(np.logaddexp(0, np.where(has_shadow, -logits, logits)).mean()),
            "found": float(exceeds_threshold[has_shadow].mean()),
            "false_alarms": float(exceeds_threshold[~has_shadow].mean()),
        }
        return ValidationResult(scores)

    def _sample_training_example(self, rng: np.random.Generator, example_type: str) -> Arrays:
        """Choose the portraits for `example_type`. Without --cast or --harsh, a synthetic type replaces it."""
        if example_type == "cast":
            if self._cast_portraits:
                return self._sample_example(rng, self._cast_portraits, "cast")
            return self._sample_example(rng, self._clean_portraits, "shadowed")
        if example_type == "harsh":
            if self._harsh_portraits:
                return self._sample_example(rng, self._harsh_portraits, "plain", may_relight=False)
            return self._sample_example(rng, self._clean_portraits, "lit")
        if example_type == "shadowed" and self._harsh_portraits and rng.random() < _HARSH_PORTRAIT_PROBABILITY:
            return self._sample_example(rng, self._harsh_portraits, example_type, may_relight=False)
        return self._sample_example(rng, self._clean_portraits, example_type)

    def _sample_example(
        self, rng: np.random.Generator, portraits: PortraitSampler, example_type: str, may_relight: bool = True
    ) -> Arrays:
        example, has_shadow = self._sampler.sample_example(rng, portraits, example_type, may_relight)
        matte_size = self._gate_config.size // _MATTE_STRIDE
        return {
            "image": example.shadowed,
            "label": np.array([has_shadow]),
            "matte": cv2.resize(example.matte, (matte_size, matte_size), interpolation=cv2.INTER_AREA)[..., 1:2],
            "has_matte": np.array(example_type != "cast"),
        }
