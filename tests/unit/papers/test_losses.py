"""The paper's losses, against manually derived values."""

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file

from tf_faces.errors import InputError
from tf_faces.papers import losses
from tf_faces.papers.reference_losses import compute_reference_pixel_losses
from tf_faces.papers.vgg import VggFeatures


def create_zero_image(channel_count=3):
    return np.zeros((1, 16, 16, channel_count), np.float32)


def test_weighted_l1_weights_shadow_and_edge():
    # Columns 0-3 are in full shadow and column 4 is penumbra, so B is columns 0-4 and the edge columns 0-8.
    matte = create_zero_image()
    matte[:, :, :4] = 1
    matte[:, :, 4] = 0.2
    row_weight = 5 * 3 + 4 * 2 + 7 * 1
    gray_error = create_zero_image(1)
    gray_error[:, :, 0] = -0.5
    rgb_error = create_zero_image()
    rgb_error[:, :, 8, 0] = 0.3
    rgb_error[:, :, 9, 0] = 0.6
    terms = losses.compute_paper_pixel_losses(gray_error, rgb_error, matte)
    assert float(terms["gray"]) == pytest.approx(0.5 * 3 / row_weight)
    assert float(terms["colour"]) == pytest.approx((0.3 * 2 + 0.6 * 1) / (3 * row_weight))


def test_pixel_weights_are_normalised_per_example():
    mattes = np.concatenate([create_zero_image(), create_zero_image() + 1])
    errors = np.concatenate([create_zero_image() + 0.1, create_zero_image() + 0.3])
    assert float(losses.weighted_l1(errors, losses.pixel_weights(mattes))) == pytest.approx(0.2, rel=1e-5)


def test_gradient_loss_sums_scales_and_axes():
    # A ramp of 0.01 per pixel has a difference of 0.01 k at scale k, in all but the last of its 16 / k columns.
    ramp = create_zero_image() + 0.01 * np.arange(16, dtype=np.float32)[:, None]
    weights = losses.pixel_weights(create_zero_image())
    expected = 0.01 * (15 / 16 + 2 * 7 / 8 + 4 * 3 / 4 + 8 * 1 / 2)
    assert float(losses.gradient_loss(ramp, weights)) == pytest.approx(expected, rel=1e-5)
    assert float(losses.gradient_loss(ramp - ramp.swapaxes(1, 2), weights)) == pytest.approx(2 * expected, rel=1e-5)
    assert float(losses.gradient_loss(create_zero_image() + 0.4, weights)) == pytest.approx(0, abs=1e-6)


def test_rms_loss_penalises_concentrated_error_more_than_uniform_error():
    uniform = np.full((1, 10, 10, 3), 0.05, np.float32)
    patch = np.zeros((1, 10, 10, 3), np.float32)
    patch[0, 0] = 0.5
    assert float(losses.compute_rms_loss(uniform)) == pytest.approx(0.05, abs=1e-3)
    assert float(losses.compute_rms_loss(patch)) == pytest.approx(0.158, abs=1e-3)
    assert float(losses.compute_rms_loss(np.concatenate([uniform, patch]))) == pytest.approx(0.104, abs=1e-3)


def test_hinge_losses_sum_over_scales():
    real = [np.float32([2, 0.5]), np.float32([-1])]
    fake = [np.float32([-3, 0]), np.float32([0.5])]
    assert float(losses.discriminator_hinge(real, fake)) == pytest.approx((0.25 + 0.5) + (2 + 1.5))
    assert float(losses.generator_hinge(fake)) == pytest.approx(1.5 - 0.5)


def test_perceptual_loss_sums_layer_means():
    features = [np.float32([1, 3]), np.float32([5])]
    targets = [np.float32([0, 0]), np.float32([7])]
    assert float(losses.perceptual_loss(features, targets)) == 2 + 2


def test_reference_gradient_loss_is_zero_without_shadow_edge():
    noise = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    assert float(compute_reference_pixel_losses(noise[..., :1], noise, 0 * noise)["gradient"]) == 0


def test_vgg19_from_local_file_matches_keras(tmp_path):
    keras.utils.set_random_seed(0)
    reference = keras.applications.VGG19(include_top=False, weights=None)
    reference.save_weights(tmp_path / "seeded.weights.h5")
    rgb = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    feature_model = keras.Model(reference.input, [reference.get_layer(f"block{i}_conv1").output for i in range(1, 6)])
    expected = feature_model(keras.applications.vgg19.preprocess_input(rgb * 255))
    for feature, expected_feature in zip(
        VggFeatures("vgg19", tmp_path / "seeded.weights.h5")(rgb), expected, strict=True
    ):
        np.testing.assert_allclose(feature, expected_feature, rtol=1e-3, atol=1e-3)


def test_vgg16_reads_torch_layout(tmp_path):
    widths = (3, 64, 64, 128, 128, 256, 256, 256, 512, 512, 512, 512)
    rng = np.random.default_rng(0)
    tensors = {}
    for i, layer in enumerate((0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24)):
        tensors[f"features.{layer}.weight"] = 0.02 * rng.standard_normal((widths[i + 1], widths[i], 3, 3), np.float32)
        tensors[f"features.{layer}.bias"] = np.ones(widths[i + 1], np.float32)
    save_file(tensors, tmp_path / "seeded.safetensors")
    rgb = rng.random((1, 16, 16, 3), np.float32)
    features = VggFeatures("vgg16", tmp_path / "seeded.safetensors")(rgb)
    patch = (rgb[0, :3, :3] - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    np.testing.assert_allclose(
        features[0][0, 1, 1], np.einsum("yxc,ocyx->o", patch, tensors["features.0.weight"]) + 1, atol=1e-5
    )
    assert features[-1].shape[1:] == (1, 1, 512)


@pytest.mark.parametrize("network", ["vgg19", "vgg16"])
def test_vgg_features_rejects_missing_weights_file(tmp_path, network):
    with pytest.raises(InputError, match="--vgg_weights"):
        VggFeatures(network, tmp_path / "absent.h5")
