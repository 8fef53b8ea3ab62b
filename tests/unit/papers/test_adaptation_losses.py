"""Eq. 2, 3 and 4 of the LDAN supplement, on networks that are small enough to evaluate by hand.

The trainer divides each sum over images by the number of images.
"""

import keras
import numpy as np
import pytest
from keras import ops

from tf_faces.networks.blocks import Block
from tf_faces.networks.regressor import Regressor
from tf_faces.papers.adaptation import AdaptationTrainer, compute_feature_loss
from tf_faces.training.adaptation_configs import KeypointTrainingConfig, LightingTrainingConfig


class Scale(Block):
    def __init__(self, name, factor):
        super().__init__(name=name)
        self.factor = self.add_weight((), keras.initializers.Constant(factor), name="factor")

    def call(self, x, noise=None):
        return self.factor * x


class ScaleRegressor(Regressor):
    """R(r) = 3r, S(s) = 2s where S is a separate network, and L(f) = f / 2."""

    kind = "scale"

    def __init__(self):
        super().__init__()
        self.features = Scale("features", 3)
        self.head = Scale("head", 0.5)

    def create_feature_network(self, name):
        return Scale(name, 2)

    def input_shapes(self):
        return {"image": (2,)}


def create_examples(images, labels):
    return {"image": ops.convert_to_tensor(images, "float32"), "label": ops.convert_to_tensor(labels, "float32")}


SYNTHETIC = create_examples([[1, 0], [0, 2], [1, 1], [1, 3]], [[1, 1], [1, 1], [0, 1], [0, 1]])
REAL = create_examples([[2, 0], [0, 2], [2, 2], [0, 0]], [[1, 0], [0, 0], [3, 2], [1, 1]])
# L(R(r)) is (3, 0), (0, 3), (3, 3) and (0, 0).
REAL_LOSS = (4 + 9 + 1 + 2) / 4
# The first components of S(s) are 2, 0, 2 and 2. Those of R(r) are 6, 0, 6 and 0.
SYNTHETIC_SCORE = 3 * np.tanh(0.2) / 4
REAL_SCORE = 2 * np.tanh(0.6) / 4


def compute_losses(config, stage, **domains):
    """Run `stage` with the critic D(f) = tanh(f₀ / 10)."""
    trainer = AdaptationTrainer(ScaleRegressor(), config)
    for dense, weight in zip(trainer.critic.dense, (1, 1, 0.1), strict=True):
        kernel = np.zeros(dense.kernel.shape, np.float32)
        kernel[0, 0] = weight
        dense.kernel.assign(kernel)
    return {name: float(value) for name, value in trainer.compute_losses({stage: domains}).items()}


def test_joint_loss_equals_equation_2():
    losses = compute_losses(LightingTrainingConfig("model_c"), "joint", synthetic=SYNTHETIC, real=REAL)
    # L(S(s)) = s. The differences within the two pairs of S(s) are (2, −4) and (0, −4).
    synthetic_sum = (1 + 2) + (1 + 5)
    feature_sum = 20 + 16
    expected = REAL_LOSS + 0.01 * (SYNTHETIC_SCORE - REAL_SCORE) + (synthetic_sum + 0.01 * feature_sum) / 4
    assert losses["total"] == pytest.approx(expected, rel=1e-6)


def test_first_keypoint_stage_equals_equation_3():
    losses = compute_losses(KeypointTrainingConfig(), "synthetic", synthetic=SYNTHETIC)
    # This stage trains `features` as S, so the predictions are (1.5, 0), (0, 3), (1.5, 1.5) and (1.5, 4.5).
    assert losses["total"] == pytest.approx((1.25 + 5 + 2.5 + 14.5) / 4, rel=1e-6)


def test_second_keypoint_stage_equals_equation_4():
    critic_losses = compute_losses(KeypointTrainingConfig(), "critic", synthetic=SYNTHETIC, real=REAL)
    assert -critic_losses["critic"] == pytest.approx(SYNTHETIC_SCORE - REAL_SCORE, rel=1e-5)
    # The score of the synthetic features does not depend on R, so R's loss omits it.
    losses = compute_losses(KeypointTrainingConfig(), "adapt", real=REAL)
    assert losses["adapted"] == pytest.approx(REAL_LOSS - 0.05 * REAL_SCORE, rel=1e-6)


@pytest.mark.parametrize("shape", [(5,), (4, 4, 3), (3, 3, 2)])
def test_feature_loss_compares_the_two_images_of_each_pair(shape):
    features = np.repeat(np.random.default_rng(0).normal(size=(3, *shape)), 2, axis=0)
    assert float(compute_feature_loss(features)) == 0
    features[1] += 2
    assert float(compute_feature_loss(features)) == pytest.approx(4 * np.prod(shape) / 6, rel=1e-5)
