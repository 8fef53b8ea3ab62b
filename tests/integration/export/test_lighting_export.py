"""Exports of the lighting networks."""

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tf_faces
from tf_faces import models
from tf_faces.export.crop_signatures import GatedGenerator, ShadowLightingNetwork
from tf_faces.geometry import harmonics
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.lighting_metrics import compute_shading_error
from tf_faces.inference.lighting_crop import LightingCropConfig
from tf_faces.inference.lighting_models import load_lighting_runtime
from tf_faces.media.still_image import Photo


def test_lighting_head_export_returns_shadow_and_lighting(tmp_path, cli, remover, shadowed, landmarks, monkeypatch):
    # The `photo` signature takes most of an export's time, does not use the head, and has tests in test_export.py.
    monkeypatch.setattr("tf_faces.jobs.export.serve_photo", lambda _, inputs: {"photo": inputs["photo"]})
    assert cli("export", "--model=lighting_head", f"--output={tmp_path}/model").returncode == 0
    model = tf.saved_model.load(str(tmp_path / "model"))
    inputs = remover.model_inputs(shadowed, landmarks)
    outputs = model.signatures["serving_default"](**inputs)

    runtime = load_lighting_runtime("lighting_head")
    crop = runtime.crop_config.get_crop(landmarks, snap_to_pixels=True)
    (expected_light,) = runtime.predict([(inputs["image"][0], crop.to_crop(landmarks))])
    np.testing.assert_allclose(outputs["sh"][0], expected_light, atol=1e-3)
    assert outputs["presence"] == 1
    assert np.max(outputs["change"]) > 0.4


def test_shadow_lighting_network_resamples_the_crop_for_a_different_encoder(remover, shadowed, landmarks):
    crop_config = LightingCropConfig(size=128, margin=1.75, lift=1.14)
    head = models.LightingNetwork(models.Encoder("plain"), crop_config)
    crop = crop_config.get_crop(landmarks)
    head_inputs = crop_config.create_inputs(read_crop(Photo.from_array(shadowed), crop, 128), crop.to_crop(landmarks))
    expected_light = head({name: value[None] for name, value in head_inputs.items()})["sh"][0]

    gated_generator = GatedGenerator(models.from_preset("compact"), models.from_preset("gate"))
    network = ShadowLightingNetwork(gated_generator, head, shares_encoder=False)
    actual_light = network(remover.model_inputs(shadowed, landmarks))["sh"][0]
    assert compute_shading_error(np.array(actual_light), np.array(expected_light)) < 0.1


def test_resnet_export_matches_the_library(tmp_path, cli, clean, landmarks):
    assert cli("export", "--model=lighting", f"--output={tmp_path}/light.tflite").returncode == 0
    estimator = tf_faces.LightEstimator("lighting")
    image = estimator.model_inputs(clean, landmarks)["image"]
    runner = Interpreter(f"{tmp_path}/light.tflite").get_signature_runner()
    light, mirrored_light = runner(image=np.vstack([image, image[:, :, ::-1]]))["sh"]

    (expected,) = estimator(clean, landmarks=landmarks)
    actual_light = harmonics.normalise_light(light + harmonics.mirror_light(mirrored_light))
    np.testing.assert_allclose(actual_light, expected.sh, atol=1e-3)
