"""The generator's objective: Eq. 13 of the paper, and the auxiliary losses."""

import keras
import numpy as np
import pytest

from tf_faces import models
from tf_faces.inference.model_source import load_generator_file
from tf_faces.networks.generator import Generator
from tf_faces.training.shadow_batches import ShadowBatchSampler
from tf_faces.training.shadow_trainer import ShadowTrainer
from tf_faces.training.task_configs import ShadowTrainingConfig


@pytest.fixture(scope="module")
def vgg_weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("vgg") / "seeded.weights.h5"
    keras.utils.set_random_seed(0)
    keras.applications.VGG19(include_top=False, weights=None).save_weights(path)
    return path


@pytest.fixture
def generator():
    keras.utils.set_random_seed(0)
    return Generator.create(models.GeneratorConfig("paper", False, size=32, margin=1.4, map_size=4))


def create_random_batch(generator):
    shapes = generator.input_shapes() | dict.fromkeys(("clean", "matte"), (32, 32, 3))
    return {
        name: np.random.default_rng(seed).random((2, *shape), np.float32)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def test_total_loss_equals_the_analytic_weighted_sum(generator, vgg_weights):
    trainer = ShadowTrainer(generator, models.LossRecipe(vgg_weights=vgg_weights))
    # With every weight at 0, each network's output is its last bias, and the grey output is the input's luma.
    for weight in trainer.trainable_weights + trainer.vgg.weights:
        weight.assign(np.zeros(weight.shape))
    generator.colour_head[-1].conv.bias.assign(np.full(3, 0.2))
    for scale in trainer.discriminators.scales:
        scale.stack[-1].conv.bias.assign([0.25])
    kernel = np.zeros((3, 3, 3, 64))
    kernel[1, 1, 1] = 1  # VGG's first features are then relu(255 × green - 116.779).
    trainer.vgg.taps.get_layer("block1_conv1").kernel.assign(kernel)
    ramp = np.broadcast_to(0.5 + 0.01 * np.arange(32, dtype=np.float32)[:, None], (2, 32, 32, 3))  # Its mean is 0.655.
    batch = create_random_batch(generator)
    batch |= {"image": np.full_like(ramp, 0.4), "clean": ramp, "matte": np.zeros_like(ramp)}

    grey_loss = 0.9999 * (0.655 - 0.4)
    colour_loss = 0.655 - 0.2
    gradient_loss = 0.01 * (31 / 32 + 2 * 15 / 16 + 4 * 7 / 8 + 8 * 3 / 4)
    perceptual_loss = 255 * 0.655 - 116.779
    adversarial_loss = -3 * 0.25
    expected = 400 * grey_loss + 400 * colour_loss + 2 * gradient_loss + 0.005 * perceptual_loss + adversarial_loss
    assert float(trainer.compute_losses(batch)["total"]) == pytest.approx(expected, abs=5e-3)


def test_train_step_reduces_the_perceptual_loss_and_leaves_vgg_frozen(generator, vgg_weights):
    disabled_losses = dict.fromkeys(("alpha_gray", "alpha_colour", "alpha_gradient", "alpha_adversarial"), 0)
    trainer = ShadowTrainer(generator, models.LossRecipe(vgg_weights=vgg_weights, **disabled_losses))
    trainer.compile(keras.optimizers.Adam(1e-3))
    initial_vgg_weights = trainer.vgg.get_weights()
    batch = create_random_batch(generator)
    initial_loss = float(trainer.train_step(batch)["perceptual"])
    assert float(trainer.compute_losses(batch)["perceptual"]) < initial_loss
    np.testing.assert_equal(trainer.vgg.get_weights(), initial_vgg_weights)


def test_rendered_examples_supervise_fill_and_light_with_zero_shadow_gain(data, portraits):
    config = ShadowTrainingConfig(
        "compact",
        alpha_perceptual=0,
        alpha_adversarial=0,
        face_model=data / "ict_facekit",
        environments=data / "hdri",
        heads=2,
        rendered_share=1,
    )
    batch = ShadowBatchSampler(config, [portraits])(np.random.default_rng(0), 6, grouped=False)
    np.testing.assert_array_equal(batch["image"], batch["clean"])
    untrained_losses, bundled_losses = (
        ShadowTrainer(generator, config).compute_losses(batch, training=False)
        for generator in (
            Generator.create(config.generator_config),
            Generator.from_file(load_generator_file("compact")),
        )
    )
    assert bundled_losses["light"] < 0.5 * untrained_losses["light"]
    assert bundled_losses["fill"] < 0.7 * untrained_losses["fill"]
