"""The public Keras interface, `tf_faces.models`."""

import json
import re
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_faces
from tf_faces import models
from tf_faces.errors import UsageError
from tf_faces.networks.network import get_named_weights
from tf_faces.networks.trainer import Trainer

PRESET_NAMES = ("compact", "gate", "refiner", "landmarks", "lighting", "lighting_head")


def create_random_inputs(network, batch_size=2):
    rng = np.random.default_rng(0)
    return {name: rng.random((batch_size, *shape), np.float32) for name, shape in network.input_shapes().items()}


def create_small_paper_generator():
    return models.Generator.create(models.GeneratorConfig("paper", True, size=64, margin=1.4, map_size=8))


NETWORK_FACTORIES = {
    **{name: lambda name=name: models.from_preset(name) for name in PRESET_NAMES},
    "paper": create_small_paper_generator,
    "plain": lambda: models.Generator.create(models.GeneratorConfig.named("compact", encoder="plain")),
    "keypoints": lambda: models.KeypointNetwork(16, 16),
}


@pytest.mark.parametrize("name", NETWORK_FACTORIES)
def test_network_round_trips_through_keras_file_and_preset(tmp_path, name):
    network = NETWORK_FACTORIES[name]()
    network.save(tmp_path / "model.keras")
    network.save_to_preset(tmp_path / "model.npz")
    assert len(get_named_weights(network)) == len(network.weights)
    presets = map(models.from_preset, (tmp_path / "model.keras", tmp_path / "model.npz"))
    for loaded in (keras.saving.load_model(tmp_path / "model.keras"), *presets):
        assert type(loaded) is type(network)
        assert loaded.get_config() == json.loads(json.dumps(network.get_config()))
        np.testing.assert_equal(loaded.to_file().arrays, network.to_file().arrays)


def test_discriminators_round_trip_through_keras_file(tmp_path):
    network = models.Discriminators(spectral_norm=True)
    inputs = [np.ones((2, 64, 64, 3), np.float32)] * 2
    network.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(inputs)[0], network(inputs)[0])


def test_shadow_trainer_uses_compiled_optimizers_and_saves_their_state(tmp_path):
    trainer = models.ShadowTrainer(create_small_paper_generator(), models.LossRecipe(alpha_perceptual=0))
    batch = create_random_inputs(trainer.network) | {"clean": np.full((2, 64, 64, 3), 0.5, np.float32)}
    generator_kernel = trainer.network.trainable_weights[0]
    discriminator_kernel = trainer.discriminators.trainable_weights[0]
    initial_generator_kernel = generator_kernel.numpy()
    initial_discriminator_kernel = discriminator_kernel.numpy()
    trainer.compile(
        optimizer=keras.optimizers.SGD(0.0), discriminator_optimizer=keras.optimizers.Adam(0.01), metrics=["mae"]
    )
    history = trainer.fit(batch, batch_size=2, verbose=0).history
    assert set(history) == {"loss", "gray", "colour", "gradient", "adversarial", "discriminator", "psnr", "mae"}
    assert (generator_kernel.numpy() == initial_generator_kernel).all()
    assert (discriminator_kernel.numpy() != initial_discriminator_kernel).any()

    trainer.save(tmp_path / "trainer.keras")
    loaded = keras.saving.load_model(tmp_path / "trainer.keras")
    loaded_variables = loaded.get_state_variables()
    expected_variables = trainer.get_state_variables()
    assert [metric.name for metric in loaded.prediction_metrics] == ["mae"]
    assert loaded.recipe.alpha_perceptual == 0
    assert loaded_variables.keys() == expected_variables.keys()
    for name, variable in expected_variables.items():
        np.testing.assert_array_equal(loaded_variables[name], variable, name)


def test_fit_and_evaluate_report_the_same_losses_and_metrics(pairs):
    def compute_maximum_error(clean, rgb):
        return keras.ops.max(keras.ops.abs(clean - rgb), axis=(1, 2, 3))

    generator = models.from_preset("compact")
    batch = next(models.shadow_dataset(generator.config, pairs=[pairs]).batch(2).as_numpy_iterator())
    trainer = models.ShadowTrainer(generator, models.LossRecipe(alpha_perceptual=0, alpha_adversarial=0))
    metrics = [keras.metrics.MeanAbsoluteError(), compute_maximum_error]
    trainer.compile(keras.optimizers.SGD(0.0), metrics=metrics, run_eagerly=True)
    trainer.evaluate(batch | {"clean": 0 * batch["clean"]}, verbose=0)  # The next call must reset the metrics.
    scores = trainer.evaluate(batch, verbose=0, return_dict=True)
    history = trainer.fit(batch, verbose=0).history
    assert scores == pytest.approx({name: values[0] for name, values in history.items()}, rel=1e-4)
    rgb = np.array(trainer(batch)["rgb"])
    errors = np.abs(rgb - batch["clean"])
    assert scores["mean_absolute_error"] == pytest.approx(errors.mean(), rel=1e-4)
    assert scores["compute_maximum_error"] == pytest.approx(errors.max(axis=(1, 2, 3)).mean(), rel=1e-4)
    squared_errors = np.square(rgb.clip(0, 1) - batch["clean"]).mean(axis=(1, 2, 3))
    assert scores["psnr"] == pytest.approx(np.mean(-10 * np.log10(squared_errors)), rel=1e-4)


def test_trainer_rejects_unusable_batches_and_ignored_arguments():
    generator = models.Generator.create(models.GeneratorConfig("paper", False, size=32, margin=1.4, map_size=4))
    trainer = models.ShadowTrainer(generator, models.LossRecipe(alpha_perceptual=0, alpha_adversarial=0))
    trainer.compile("sgd")
    inputs = create_random_inputs(generator)
    for method in (trainer.fit, trainer.evaluate):
        with pytest.raises(UsageError, match=r"one dict .* not \(x, y\); received tuple"):
            method(tf.data.Dataset.from_tensors((inputs, inputs["image"])), verbose=0)
    with pytest.raises(UsageError, match=r"must have the keys .*'clean'"):
        trainer.fit(inputs, verbose=0)
    with pytest.raises(UsageError, match="received loss='mse'"):
        trainer.compile(loss="mse")
    with pytest.raises(UsageError, match="reports only its losses"):
        Trainer(generator).compile(metrics=["mae"])


def test_adaptation_trainer_fits_evaluates_and_saves(tmp_path):
    trainer = models.AdaptationTrainer(models.KeypointNetwork(16, 16), models.AdaptationRecipe(feature_weight=0))
    examples = create_random_inputs(trainer.network, 4) | {"label": np.full((4, 28), 0.3, np.float32)}
    batch = {"synthetic": {"synthetic": examples}}
    trainer.compile(optimizer=keras.optimizers.Adam(0.01))
    losses = trainer.fit(batch, epochs=8, verbose=0).history["loss"]
    assert losses[-1] < 0.5 * losses[0]
    trainer.save(tmp_path / "trainer.keras")
    loaded = keras.saving.load_model(tmp_path / "trainer.keras")
    expected_scores = trainer.evaluate(batch, verbose=0, return_dict=True)
    np.testing.assert_equal(models.from_preset(tmp_path / "trainer.keras").get_weights(), trainer.network.get_weights())
    assert loaded.evaluate(batch, verbose=0, return_dict=True) == pytest.approx(expected_scores)


@pytest.mark.parametrize("is_encoder_trainable", [False, True])
def test_lighting_head_updates_shared_encoder_only_if_trainable(is_encoder_trainable):
    generator = models.from_preset("compact")
    if not is_encoder_trainable:
        generator.encoder.trainable = False
    head = models.LightingNetwork(generator.encoder, generator.config)
    initial_arrays = generator.to_file().arrays
    trainer = models.AdaptationTrainer(head, models.AdaptationRecipe("real"))
    trainer.compile(optimizer=keras.optimizers.SGD(0.1))
    for _ in range(2):
        trainer.train_step({"real": {"real": create_random_inputs(head) | {"label": np.ones((2, 18), np.float32)}}})
    arrays = generator.to_file().arrays
    updated_layers = {name.split("/")[0] for name, array in arrays.items() if (array != initial_arrays[name]).any()}
    assert updated_layers == ({"encoder"} if is_encoder_trainable else set())


def test_from_preset_keeps_lighting_head_encoder_frozen():
    head = models.from_preset("lighting_head")
    encoder_weight_ids = {id(weight) for weight in head.encoder.weights}
    assert encoder_weight_ids
    assert encoder_weight_ids.isdisjoint(id(weight) for weight in head.trainable_weights)


def test_research_examples_run(root, tmp_path, monkeypatch, pairs, shadowed, remover):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pairs, "my_pairs")
    code_blocks = re.findall(r"```python\n(.*?)```", (root / "docs/research.md").read_text(), re.DOTALL)
    namespace = {}
    exec("\n".join(code_blocks), namespace)
    assert namespace["after"]["loss"] < namespace["before"]["loss"]
    assert namespace["scores"]["colour_edges"] > 0
    assert namespace["light"].encoder is namespace["generator"].encoder
    assert len(namespace["head"].trainable_weights) == 2
    assert (tf_faces.ShadowRemover("mine.npz")(shadowed) != remover(shadowed)).any()


def test_source_uses_no_private_keras_attribute(root):
    keras_objects = (keras.Model(), keras.optimizers.Muon())
    private_names = {name for instance in keras_objects for name in dir(instance) if re.match(r"_[a-z]", name)}
    for path in (root / "tf_faces").rglob("*.py"):
        source = path.read_text()
        if "keras" in source:
            assert not private_names & set(re.findall(r"\b_[a-z_]+", source)), path
