import numpy as np
import pytest

from tf_faces import models


def test_matte_loss_ignores_an_example_without_a_matte():
    trainer = models.GateTrainer(models.Gate(models.GateConfig(size=32)))
    trainer.network.matte.kernel.assign(np.zeros(trainer.network.matte.kernel.shape))
    trainer.network.matte.bias.assign([2.0])
    batch = {
        "image": np.full((2, 32, 32, 3), 0.5, np.float32),
        "label": np.ones((2, 1), np.float32),
        "matte": np.float32([np.ones((4, 4, 1)), np.zeros((4, 4, 1))]),
        "has_matte": np.float32([1, 0]),
    }
    assert float(trainer.compute_losses(batch)["matte"]) == pytest.approx(np.log1p(np.exp(-2)) / 2, rel=1e-4)
