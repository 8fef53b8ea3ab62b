"""Options of the lighting and keypoint tasks. This module does not import Keras.

The defaults are those of the LDAN supplement. Checkpoints store the field names, so they must not change.
"""

import dataclasses
from pathlib import Path
from typing import Any

from tf_faces.errors import UsageError
from tf_faces.options import Options, option
from tf_faces.papers.config import AdaptationRecipe
from tf_faces.synthesis.config import RenderedHeadsConfig
from tf_faces.training.config import RunConfig
from tf_faces.training.task_configs import SHADOW_MODEL_HELP, CacheConfig


def _override_default(option_type: type[Options], name: str, default: Any) -> Any:
    """Redeclare the field `name` of `option_type` with another default, and the same help and range."""
    (field,) = (field for field in dataclasses.fields(option_type) if field.name == name)
    return dataclasses.field(default=default, metadata=field.metadata)


@dataclasses.dataclass(frozen=True)
class LightingRunConfig(RunConfig):
    """The defaults of `--task=lighting`: Algorithm 1's batch size and optimizer. The supplement gives no others."""

    steps: int = _override_default(RunConfig, "steps", 20_000)
    batch_size: int = _override_default(RunConfig, "batch_size", 128)
    optimizer: str = _override_default(RunConfig, "optimizer", "adadelta")
    learning_rate: float = _override_default(RunConfig, "learning_rate", 1.0)
    decay_factor: float = _override_default(RunConfig, "decay_factor", 1.0)
    init: str = _override_default(RunConfig, "init", "glorot")


@dataclasses.dataclass(frozen=True)
class KeypointRunConfig(RunConfig):
    """The defaults of `--task=keypoints`, from section 5. An epoch is counted as 78 batches: 4,939 images."""

    steps: int = _override_default(RunConfig, "steps", 11_700)  # 50 epochs, then 75 and the critic's steps.
    batch_size: int = _override_default(RunConfig, "batch_size", 64)
    optimizer: str = _override_default(RunConfig, "optimizer", "sgd")
    momentum: float = _override_default(RunConfig, "momentum", 0.9)
    learning_rate: float = _override_default(RunConfig, "learning_rate", 0.05)
    decay_factor: float = _override_default(RunConfig, "decay_factor", 1.0)
    init: str = _override_default(RunConfig, "init", "glorot")


@dataclasses.dataclass(frozen=True)
class RenderedTrainingConfig(AdaptationRecipe, RenderedHeadsConfig):
    """Options shared by the lighting and keypoint tasks."""


@dataclasses.dataclass(frozen=True)
class LightingTrainingConfig(RenderedTrainingConfig, CacheConfig):
    """Options of `--task=lighting`."""

    backbone: str = option(
        "resnet",
        "The paper's ResNet, the shadow encoder, or the gate's DINOv2.",
        choices=("resnet", "shadow", "dinov2"),
    )
    shadow_model: str = option("compact", SHADOW_MODEL_HELP)
    train_encoder: bool = option(False, "With --backbone=shadow: train the encoder with the head; else it is frozen.")
    dropout: float = option(0.5, "The dropout rate of the lighting network.", minimum=0, maximum=0.9)
    labels: Path | None = option(None, "Labels for --data, as `light` writes them; else a least-squares fit.")
    rendered_count: int = option(4096, "With --backbone=dinov2: the number of cached rendered faces.", minimum=2)
    real_count: int = option(2048, "With --backbone=dinov2: the number of cached crops of --data.", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.train_encoder and self.backbone == "dinov2":
            raise UsageError("train_encoder needs --backbone=shadow; received backbone=dinov2")


@dataclasses.dataclass(frozen=True)
class KeypointTrainingConfig(RenderedTrainingConfig):
    """Options of `--task=keypoints`. Eq. 3 has no feature loss, since its images are not paired."""

    first_stage_steps: int = _override_default(AdaptationRecipe, "first_stage_steps", 3900)
    feature_weight: float = _override_default(AdaptationRecipe, "feature_weight", 0.0)
    adversarial_weight: float = _override_default(AdaptationRecipe, "adversarial_weight", 0.05)
    regressor_steps: int = _override_default(AdaptationRecipe, "regressor_steps", 3)
    second_optimizer: str = _override_default(AdaptationRecipe, "second_optimizer", "adam")
    second_learning_rate: float = _override_default(AdaptationRecipe, "second_learning_rate", 1e-3)
    synthetic: Path | None = option(None, "Keypoints: images with exact points, instead of rendered faces.")
    image_size: int = option(256, "Keypoints: the input's side length, which is 16 times the features'.", minimum=16)
    feature_width: int = option(512, "Keypoints: the number of feature channels.", minimum=16)
    label_noise: float = option(
        0.0, "Keypoints: standard deviation of the noise on the points of --data, in side lengths.", minimum=0
    )
