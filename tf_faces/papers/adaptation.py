"""LDAN's label-denoising adversarial training, and the variants that its paper compares it with."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tf_faces.networks.blocks import Block, LayerStyle, Tensor, Tensors, apply_dropout, to_float32
from tf_faces.networks.network import get_named_weights
from tf_faces.networks.regressor import HIDDEN_UNIT_COUNT, Regressor
from tf_faces.networks.trainer import Batch, Trainer
from tf_faces.papers.config import AdaptationRecipe

# The domains from which each stage needs examples.
STAGE_DOMAINS = {
    "synthetic": ("synthetic",),
    "real": ("real",),
    "critic": ("synthetic", "real"),
    "adapt": ("real",),
    "joint": ("synthetic", "real"),
}
_CRITIC_DROPOUT_RATE = 0.5


def compute_feature_loss(features: Tensor) -> Tensor:
    """Compute the feature loss of Eq. 2: the sum of each pair's squared distance, divided by the number of images.

    The regression losses are divided by the same number, so λ keeps the weight that it has in the equation.

    Args:
        features: batch × any shape. Rows 2i and 2i + 1 are a pair, which has one label.
    """
    pairs = ops.reshape(to_float32(features), (-1, 2, math.prod(features.shape[1:])))
    return ops.mean(ops.sum(ops.square(pairs[:, 0] - pairs[:, 1]), axis=-1)) / 2


class Critic(Block):
    """The Wasserstein critic, which scores synthetic features high. A max-norm constraint keeps it Lipschitz."""

    def __init__(self, style: LayerStyle) -> None:
        super().__init__(name="critic")
        options = {"kernel_initializer": style.create_initializer(), "kernel_constraint": keras.constraints.MaxNorm(1)}
        widths = (HIDDEN_UNIT_COUNT, HIDDEN_UNIT_COUNT, 1)
        self.dense = [keras.layers.Dense(width, name=f"dense{i}", **options) for i, width in enumerate(widths)]

    def call(self, x: Tensor, noise: Tensor = None) -> Tensor:
        """Score a batch of features.

        Args:
            x: batch × channels, or a feature map, which is pooled to about 4 × 4.
            noise: batch × 2 × HIDDEN_UNIT_COUNT, uniform in [0, 1), for dropout. None disables dropout.

        Returns:
            The mean score, a scalar in (−1, 1).
        """
        if len(x.shape) == 4:
            pool_size = max(1, x.shape[1] // 4)
            x = ops.average_pool(x, pool_size, pool_size)
            x = ops.reshape(x, (-1, math.prod(x.shape[1:])))
        for index, dense in enumerate(self.dense[:-1]):
            x = apply_dropout(ops.relu(dense(x)), _CRITIC_DROPOUT_RATE, None if noise is None else noise[:, index])
        return ops.mean(ops.tanh(to_float32(self.dense[-1](x))))


@keras.saving.register_keras_serializable("tf_faces")
class AdaptationTrainer(Trainer):
    """Trains a `Regressor` on exact synthetic labels and noisy real labels.

    A batch maps the name of a stage to a dict of:
        synthetic, real: the domains that STAGE_DOMAINS lists. Each is a dict of the network's inputs and `label`.
        noise: optional, batch × 4 × HIDDEN_UNIT_COUNT, uniform in [0, 1). It enables dropout.

    `compile` takes `optimizer`, and LDAN's `adapted_optimizer` and `critic_optimizer`.

    LDAN first trains `network.features` as the synthetic network S. `freeze_synthetic_features` then stores a copy as
    S, and `network.features` continues as the real network R, which inference uses.
    """

    network: Regressor

    def __init__(
        self, network: Regressor, recipe: AdaptationRecipe | None = None, style: LayerStyle | None = None
    ) -> None:
        super().__init__(network)
        self.recipe = recipe or AdaptationRecipe()
        if self.recipe.method in ("ldan", "model_c"):
            self.synthetic_features = network.create_feature_network("synthetic_features")
        else:
            self.synthetic_features = network.features
        zero_inputs = {name: ops.zeros((2, *shape)) for name, shape in network.input_shapes().items()}
        features = self.synthetic_features(network.encode_inputs(zero_inputs))
        if self.recipe.is_adversarial:
            self.critic = Critic(style or LayerStyle())
            self.critic(features)

    def get_config(self) -> dict[str, Any]:
        fields = dataclasses.fields(AdaptationRecipe)
        return super().get_config() | {"recipe": {field.name: getattr(self.recipe, field.name) for field in fields}}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AdaptationTrainer":
        return cls(keras.saving.deserialize_keras_object(config["network"]), AdaptationRecipe(**config["recipe"]))

    def get_trained_layers(self) -> dict[str, list[keras.Layer]]:
        layers = super().get_trained_layers()
        if self.recipe.method == "model_c":
            layers["total"].append(self.synthetic_features)
        if self.recipe.method == "ldan":
            layers["adapted"] = [self.network.features]
        if self.recipe.is_adversarial:
            layers["critic"] = [self.critic]
        return layers

    def get_state_variables(self) -> dict[str, keras.Variable]:
        frozen = get_named_weights(self.synthetic_features, "frozen/") if self.recipe.method == "ldan" else {}
        return super().get_state_variables() | frozen

    def freeze_synthetic_features(self) -> None:
        self.synthetic_features.set_weights(self.network.features.get_weights())

    def compute_losses(self, batch: Batch, training: bool = True) -> Tensors:
        stage_functions: dict[str, Callable[..., Tensors]] = {
            "synthetic": self.compute_synthetic_losses,
            "real": self.compute_real_losses,
            "critic": self.compute_critic_losses,
            "adapt": self.compute_adaptation_losses,
            "joint": self.compute_joint_losses,
        }
        losses: Tensors = {}
        for stage, arguments in batch.items():
            losses |= stage_functions[stage](training=training, **arguments)
        return losses

    def compute_synthetic_losses(self, synthetic: Batch, training: bool, noise: Tensor = None) -> Tensors:
        """LDAN's first stage, and the synthetic-only variant."""
        terms, _ = self._compute_synthetic_terms(self.network.features, synthetic, training, noise)
        return self._add_weighted_sum("total", terms)

    def compute_real_losses(self, real: Batch, training: bool, noise: Tensor = None) -> Tensors:
        """The real-only variant."""
        terms, _ = self._compute_real_terms(real, training, noise)
        return self._add_weighted_sum("total", terms)

    def compute_critic_losses(self, synthetic: Batch, real: Batch, training: bool, noise: Tensor = None) -> Tensors:
        synthetic_noise, real_noise = (None, None) if noise is None else ops.split(noise, 2, axis=1)
        synthetic_score = self.critic(self.synthetic_features(self.network.encode_inputs(synthetic)), synthetic_noise)
        real_score = self.critic(self.network.features(self.network.encode_inputs(real)), real_noise)
        return {"critic": real_score - synthetic_score}

    def compute_adaptation_losses(self, real: Batch, training: bool, noise: Tensor = None) -> Tensors:
        """LDAN's second stage: R fits the noisy labels through the frozen head, and matches the distribution of S."""
        terms, features = self._compute_real_terms(real, training, None)
        if self.recipe.is_adversarial:
            terms["adversarial"] = -self.critic(features)
        return self._add_weighted_sum("adapted", terms)

    def compute_joint_losses(self, synthetic: Batch, real: Batch, training: bool, noise: Tensor = None) -> Tensors:
        """Models B and C: all terms of Eq. 2 in one step."""
        terms, synthetic_features = self._compute_synthetic_terms(self.synthetic_features, synthetic, training, noise)
        real_terms, real_features = self._compute_real_terms(real, training, noise)
        if self.recipe.is_adversarial:
            terms["adversarial"] = self.critic(synthetic_features) - self.critic(real_features)
        return self._add_weighted_sum("total", terms | real_terms)

    def _compute_synthetic_terms(
        self, feature_network: Block, examples: Batch, training: bool, noise: Tensor
    ) -> tuple[Tensors, Tensor]:
        """Return the unweighted loss terms, and the features."""
        features = feature_network(self.network.encode_inputs(examples, training), training=training)
        prediction = self.network.head(features, None if noise is None else noise[:, 0])
        terms = {"synthetic": self._compute_regression_loss(prediction, examples["label"])}
        if self.recipe.feature_weight:
            terms["features"] = compute_feature_loss(features)
        return terms, features

    def _compute_real_terms(self, examples: Batch, training: bool, noise: Tensor) -> tuple[Tensors, Tensor]:
        """Return the unweighted loss terms, and the features."""
        features = self.network.features(self.network.encode_inputs(examples, training), training=training)
        prediction = self.network.head(features, None if noise is None else noise[:, 1])
        return {"real": self._compute_regression_loss(prediction, examples["label"])}, features

    def _add_weighted_sum(self, name: str, terms: Tensors) -> Tensors:
        """Return `terms`, with their weighted sum under `name`."""
        weights = {"features": self.recipe.feature_weight, "adversarial": self.recipe.adversarial_weight}
        return {name: sum(weights.get(term, 1) * value for term, value in terms.items()), **terms}

    def _compute_regression_loss(self, prediction: Tensor, label: Tensor) -> Tensor:
        squared_distance = ops.sum(ops.square(prediction - label), axis=-1)
        return ops.mean(squared_distance if self.recipe.regression == "squared" else ops.sqrt(squared_distance + 1e-4))
