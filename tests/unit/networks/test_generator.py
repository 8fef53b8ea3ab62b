import dataclasses
import re

import numpy as np
import pytest

from tf_faces.errors import InputError
from tf_faces.geometry.images import compute_log_gain
from tf_faces.inference.config import GeneratorConfig
from tf_faces.inference.generator_runtime import GeneratorRuntime, create_photo_inputs
from tf_faces.inference.model_source import load_generator_file
from tf_faces.inference.tuning import TUNING
from tf_faces.inference.video_corrector import get_sharing_window
from tf_faces.media.still_image import Photo
from tf_faces.networks.generator import Generator
from tf_faces.networks.network import get_named_weights
from tf_faces.networks.presets import from_preset
from tf_faces.networks.sharing import pool_groups, warp_features
from tf_faces.papers.discriminator import Discriminators
from tf_faces.runtime.model_file import ModelFile
from tf_faces.training.config import RunConfig
from tf_faces.training.shadow_task import ShadowTask
from tf_faces.training.task_configs import ShadowTrainingConfig


@pytest.fixture(scope="module")
def compact_generator():
    return Generator.from_file(load_generator_file("compact"))


def create_compact_task(portraits, **options):
    config = ShadowTrainingConfig("compact", alpha_perceptual=0, alpha_adversarial=0, **options)
    return ShadowTask(RunConfig(data=(portraits,)), config)


def test_warp_features_samples_at_offset_and_clamps():
    features = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
    warped = warp_features(features, np.tile(np.float32([0.25, 0.125]), (1, 4, 4, 1)))
    np.testing.assert_allclose(
        warped[0, ..., 0], [[4.5, 5.5, 6.5, 7], [8.5, 9.5, 10.5, 11], *[[12.5, 13.5, 14.5, 15]] * 2]
    )


def test_pool_groups_pools_each_group_separately():
    pooled = pool_groups(np.float32([1, 3, 10, 30]).reshape(4, 1, 1, 1), 2)
    np.testing.assert_array_equal(pooled[:, 0, 0], [[3, 2], [3, 2], [30, 20], [30, 20]])


@pytest.mark.parametrize(
    ("index", "first_index", "last_index", "expected"),
    [
        (50, 0, 99, [42, 44, 46, 48, 50, 51, 53, 55, 57, 59]),
        (0, 0, 99, [0, 2, 4, 6, 8, 9, 11, 13, 15, 17]),
        (99, 0, 99, [82, 84, 86, 88, 90, 91, 93, 95, 97, 99]),
        (6, 5, 7, [5, 6, 7]),
    ],
    ids=["middle", "first frame", "last frame", "short track"],
)
def test_get_sharing_window_matches_paper_and_shifts_at_ends(index, first_index, last_index, expected):
    """The paper's frame offsets are −8, −6, −4, −2, 0, 1, 3, 5, 7 and 9."""
    assert get_sharing_window(index, first_index, last_index) == expected


def test_generator_initialises_kernels_as_in_paper():
    weights = get_named_weights(Generator.create(GeneratorConfig.named("compact")))
    kernels = [weight.numpy().ravel() for name, weight in weights.items() if re.fullmatch("(?!encoder).*kernel", name)]
    values = np.concatenate(kernels)
    assert values.std() == pytest.approx(0.02, rel=0.02)
    assert abs(values.mean()) < 1e-3


def test_compact_generator_without_exposure_inputs_ignores_exposure_and_white_balance(remover, shadowed, landmarks):
    generator = Generator.create(dataclasses.replace(GeneratorConfig.named("compact"), exposure_inputs=False))
    arrays = load_generator_file("compact").arrays
    generator.assign({name.replace("downsample/", "down/"): array for name, array in arrays.items()})
    inputs = remover.model_inputs(shadowed, landmarks)
    tinted_inputs = inputs | {"image": inputs["image"] * np.float32([0.4, 0.55, 0.7])}
    log_gain = np.array(generator(inputs)["change"])
    assert log_gain.max() > 0.4
    assert np.abs(log_gain - np.array(generator(tinted_inputs)["change"])).mean() < 0.002


def test_compact_generator_darkens_lit_skin_only_if_it_is_overexposed(compact_generator, remover, clean, landmarks):
    inputs = remover.model_inputs(clean, landmarks)
    is_shadowed = np.arange(128)[None, None, :, None] < 68
    image = inputs["image"] * np.where(is_shadowed, np.float32(0.45), 1)
    lit_cheek = np.s_[0, 72:82, 78:84, 1]
    gains = [
        np.median(np.array(compact_generator(inputs | {"image": np.minimum(image * exposure, 1)})["change"])[lit_cheek])
        for exposure in (np.float32(0.6), np.float32(1.5))
    ]
    assert abs(gains[0]) < 0.05
    assert gains[1] < -0.12


@pytest.mark.parametrize("name", ["compact", "refiner"])
def test_bundled_network_has_no_dead_layer(name, portraits, monkeypatch):
    """Each convolution and hidden dense layer must respond to its input in at least a quarter of its channels."""
    network = from_preset(name)
    batch = create_compact_task(portraits, rendered_share=0).create_batch(0, 0, 8)
    inputs = {key: value.reshape(-1, *value.shape[2:]) for key, value in batch.items()}
    inputs["change"] = compute_log_gain(inputs["image"], inputs["clean"])
    active_fractions = {}
    for layer in network._flatten_layers():
        if hasattr(layer, "kernel") and layer.kernel.shape[-1] >= 16:

            def record_outputs(x, call=layer.call, path=layer.path, **_):
                outputs = call(x)
                rows = np.array(outputs).reshape(-1, outputs.shape[-1])
                is_gate = path.endswith(("se_conv_expand", "fill_light"))  # These feed a sigmoid or a tanh.
                is_active = np.ptp(np.tanh(rows / 3), axis=0) > 0.01 if is_gate else (rows > 0).any(axis=0)
                active_fractions[path] = is_active.mean()
                return outputs

            monkeypatch.setattr(layer, "call", record_outputs)
    network({key: inputs[key] for key in network.input_shapes()})
    assert len(active_fractions) > 10
    dead_layers = {"/".join(path.split("/")[-2:]) for path, fraction in active_fractions.items() if fraction < 0.25}
    # One squeeze-and-excitation gate of the frozen encoder is constant, so it acts as a fixed scale on its block.
    assert dead_layers <= {"blocks_2_0/se_conv_expand"}


def test_at_most_30_tuned_constants_follow_the_networks():
    assert sum(np.size(value) for value in dataclasses.astuple(TUNING)) <= 30


def test_litert_generator_matches_keras(compact_generator, shadowed, landmarks):
    runtime = GeneratorRuntime.load()
    crop, image = runtime.read_crop(Photo.from_array(shadowed), landmarks)
    inputs = create_photo_inputs(runtime.config, image, crop.to_crop(landmarks))
    expected = compact_generator.create_eager_runtime()("photo", inputs)
    np.testing.assert_allclose(runtime.run("photo", inputs)["change"], expected["change"], atol=1e-3)


def test_discriminators_spectral_norm_bounds_kernel():
    network = Discriminators(spectral_norm=True)
    images = np.ones((1, 64, 64, 3), np.float32)
    kernel = next(weight for name, weight in get_named_weights(network).items() if name.endswith("kernel"))
    kernel.assign(kernel * 50)
    for _ in range(8):
        network([images, images], training=True)
    assert np.linalg.norm(kernel.numpy().reshape(-1, kernel.shape[-1]), 2) == pytest.approx(1, abs=0.1)


def test_load_generator_file_names_source_of_paper_weights():
    with pytest.raises(InputError, match="andrewhou1/BlindShadowRemoval"):
        load_generator_file("paper")


def test_release_0_1_model_keeps_its_crop_and_initialises_deep_model(tmp_path, portraits):
    config = {"architecture": "compact", "sharing": True, "size": 128, "margin": 1.6, "map_size": 16}
    arrays = Generator.from_config(config).to_file().arrays
    ModelFile("shadow", config, arrays).save(tmp_path / "legacy.npz")
    model_file = load_generator_file(tmp_path / "legacy.npz")
    legacy = Generator.from_file(model_file)
    assert legacy.config.lift == 1.2
    assert legacy.config.deep is False
    assert legacy.to_file().arrays.keys() == arrays.keys()

    task = create_compact_task(portraits, deep=True)
    trainer = task.create_trainer()
    task.load_initial_weights(trainer, model_file)
    shapes = legacy.input_shapes()
    inputs = {name: np.random.default_rng(0).random((2, *shape), np.float32) for name, shape in shapes.items()}
    np.testing.assert_allclose(trainer.network(inputs)["rgb"], legacy(inputs)["rgb"], atol=1e-5)


def test_frozen_encoder_option_excludes_encoder_from_training(portraits):
    def get_trainable_layer_names(**options):
        network = create_compact_task(portraits, encoder="mobilenet", **options).create_trainer().network
        return {name.split("/")[0] for name, weight in get_named_weights(network).items() if weight.trainable}

    assert get_trainable_layer_names() - get_trainable_layer_names(frozen_encoder=True) == {"encoder", "fine_stem"}
