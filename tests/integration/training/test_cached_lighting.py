"""A lighting head on cached features of the gate's DINOv2."""

import dataclasses
import json

import numpy as np
import pytest

import tf_faces
from tf_faces import models
from tf_faces.errors import UsageError
from tf_faces.geometry import harmonics
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.lighting_metrics import compute_shading_error
from tf_faces.inference.lighting_crop import DINOV2_CROP_CONFIG
from tf_faces.jobs.train import create_task
from tf_faces.media.still_image import Photo
from tf_faces.training.adaptation_configs import LightingRunConfig, LightingTrainingConfig
from tf_faces.training.loop import run_training


@pytest.fixture(scope="module", autouse=True)
def small_shards():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("tf_faces.training.cached_lighting_task._SHARD_SIZE", 4)
        yield


@pytest.fixture(scope="module")
def task(tmp_path_factory, data, portraits):
    run_config = LightingRunConfig(
        tmp_path_factory.mktemp("run"), (portraits,), (portraits,), steps=3, batch_size=8, validation_size=2
    )
    config = LightingTrainingConfig(
        backbone="dinov2",
        face_model=data / "ict_facekit",
        environments=data / "hdri",
        heads=1,
        rendered_count=6,
        real_count=3,
        first_stage_steps=1,
    )
    return create_task(run_config, config)


def test_cached_batch_keeps_rendered_pairs_in_consecutive_rows(task):
    batch = task.samplers["synthetic"](np.random.default_rng(0), 64)
    pairs = np.unique(batch["label"].reshape(32, 2, 18), axis=0)
    assert len(pairs) == 3
    # Each crop and its label are rotated by a few degrees, so a pair's labels are not exactly equal.
    assert np.abs(pairs[:, 0] - pairs[:, 1]).mean() < 0.2 * np.abs(pairs[:, 0] - np.roll(pairs[:, 1], 1, 0)).mean()


def test_another_seed_and_method_reuse_the_cache(task):
    cache_directory = task.run_config.run_dir / "cache"
    cached_files = {path: path.stat().st_mtime_ns for path in cache_directory.rglob("*.npz")}
    other_task = create_task(
        dataclasses.replace(task.run_config, seed=1), dataclasses.replace(task.config, method="model_b")
    )
    assert len(cached_files) == 4
    assert {path: path.stat().st_mtime_ns for path in cache_directory.rglob("*.npz")} == cached_files
    np.testing.assert_equal(*(each.samplers["real"](np.random.default_rng(0), 4) for each in (task, other_task)))


def test_edited_labels_invalidate_the_cache(task, tmp_path, portraits):
    config = dataclasses.replace(task.config, method="real", labels=tmp_path / "labels.jsonl", cache_dir=tmp_path)
    labels = []
    for y in (0.8, -0.8):
        light = harmonics.project_directional_light(np.array([0, y, 0.6]), np.ones(3))
        config.labels.write_text(json.dumps({"file": str(portraits / "a.png"), "sh": light.tolist()}))
        real_task = create_task(dataclasses.replace(task.run_config, validation=()), config)
        labels.append(real_task.samplers["real"](np.random.default_rng(0), 2)["label"])
    assert np.abs(labels[0] - labels[1]).max() > 0.5


def test_trained_head_gives_the_same_light_from_cached_features_and_on_litert(task, clean, landmarks):
    trained_network = run_training(task).network
    crop = DINOV2_CROP_CONFIG.get_crop(landmarks)
    image = read_crop(Photo.from_array(clean), crop, DINOV2_CROP_CONFIG.size)
    network = models.from_preset(task.run_config.run_dir)
    encoded = network.encode_inputs({"image": np.array([image, image[:, ::-1]])})
    light, mirrored_light = np.array(trained_network({"encoded": encoded})["sh"])
    light_sum = harmonics.roll_light(light + harmonics.mirror_light(mirrored_light), crop.angle)

    (actual,) = tf_faces.LightEstimator(task.run_config.run_dir)(clean, landmarks=landmarks)
    assert compute_shading_error(actual.sh, harmonics.normalise_light(light_sum)) < 1e-3
    gate_kernel = models.from_preset("gate").backbone.blocks[3].qkv.kernel
    np.testing.assert_array_equal(network.encoder.backbone.blocks[-1].qkv.kernel, gate_kernel)


def test_config_rejects_training_dinov2():
    with pytest.raises(UsageError, match="train_encoder"):
        LightingTrainingConfig(backbone="dinov2", train_encoder=True)
