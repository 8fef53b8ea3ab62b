"""LDAN's trainer, and the keypoint and lighting tasks that use it."""

import dataclasses
import json
import shutil
import types

import keras
import numpy as np
import pytest

from tf_faces.cli.main import main
from tf_faces.errors import InputError
from tf_faces.geometry import harmonics, light_subspace
from tf_faces.geometry.lighting_metrics import compute_direction_error
from tf_faces.inference.lighting_crop import RESNET_CROP_CONFIG
from tf_faces.networks.blocks import LayerStyle
from tf_faces.networks.lighting import LightingNetwork
from tf_faces.papers.adaptation import STAGE_DOMAINS, AdaptationTrainer
from tf_faces.papers.config import AdaptationRecipe
from tf_faces.runtime.model_file import ModelFile
from tf_faces.synthesis.lights import Light
from tf_faces.synthesis.rendering import Renderer
from tf_faces.training.adaptation_configs import KeypointTrainingConfig, LightingTrainingConfig
from tf_faces.training.config import RunConfig
from tf_faces.training.keypoint_task import KeypointTask
from tf_faces.training.lighting_batches import RealBatchSampler, RenderedBatchSampler
from tf_faces.training.loop import run_training

SUBNETWORK_NAMES = ("frozen", "critic", "synthetic_features", "features", "head")


def get_kernels(trainer):
    variables = trainer.get_state_variables()
    return {name: np.array(variable) for name, variable in variables.items() if name.endswith("kernel")}


def find_changed_subnetworks(initial_kernels, trainer):
    changed_paths = [
        name.split("/")
        for name, kernel in get_kernels(trainer).items()
        if not name.startswith("adapted") and not np.array_equal(kernel, initial_kernels[name])
    ]
    return {next(name for name in SUBNETWORK_NAMES if name in path) for path in changed_paths}


def create_random_batch(stage):
    rng = np.random.default_rng(0)
    shapes = {"image": (4, 64, 64, 3), "label": (4, 18)}
    domain_batches = {
        domain: {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
        for domain in STAGE_DOMAINS[stage]
    }
    return {stage: domain_batches | {"noise": rng.random((4, 4, 128), np.float32)}}


def create_lighting_trainer(method, dropout=0.5):
    style = LayerStyle("glorot")
    config = AdaptationRecipe(method, first_stage_steps=1)
    trainer = AdaptationTrainer(LightingNetwork(dropout=dropout, style=style), config, style)
    trainer.compile(keras.optimizers.Adadelta(1.0))
    return trainer


def sample_real_labels(directory, labels_path):
    return RealBatchSampler([directory], labels_path, RESNET_CROP_CONFIG)(np.random.default_rng(0), 4)["label"]


def test_get_stage_alternates_one_critic_step_with_four_regressor_steps():
    stages = [AdaptationRecipe(first_stage_steps=2).get_stage(step) for step in range(8)]
    assert stages == ["synthetic"] * 2 + ["critic"] + ["adapt"] * 4 + ["critic"]
    assert AdaptationRecipe("model_b").get_stage(1) == "joint"
    assert AdaptationRecipe(first_stage_steps=0, adversarial_weight=0).get_stage(0) == "adapt"


@pytest.mark.parametrize(("task", "flag_file"), [("lighting", "ldan"), ("keypoints", "keypoints")])
def test_task_without_a_flag_file_has_the_supplements_options(root, monkeypatch, task, flag_file):
    runs = []
    monkeypatch.setattr("tf_faces.jobs.train.train_model", lambda *arguments: runs.append(arguments))
    data_flags = ["--data=faces", "--skins=", "--validation=", "--run_dir=run"]
    data_flags += ["--label_noise=0"] if task == "keypoints" else []
    for flag in (f"--task={task}", f"--flagfile={root}/flags/{flag_file}.flags"):
        assert main(["train", flag, *data_flags]) == 0
    assert runs[0] == runs[1]


@pytest.mark.parametrize(
    ("method", "expected_by_step"),
    [
        ("ldan", [{"features", "head"}, {"critic"}, {"features"}]),
        ("model_b", [{"critic"}, {"features", "head"}]),
        ("model_c", [{"critic"}, {"features", "synthetic_features", "head"}]),
        ("real", [{"features", "head"}]),
    ],
)
def test_train_step_updates_only_the_subnetworks_of_its_stage(method, expected_by_step):
    trainer = create_lighting_trainer(method)
    for step, expected in enumerate(expected_by_step):
        initial_kernels = get_kernels(trainer)
        trainer.train_step(create_random_batch(trainer.recipe.get_stage(step)))
        assert find_changed_subnetworks(initial_kernels, trainer) == expected


def test_ldan_resumes_between_its_stages_to_the_weights_of_an_uninterrupted_run(tmp_path, portraits):
    config = KeypointTrainingConfig(
        first_stage_steps=1, feature_weight=0, synthetic=portraits, image_size=16, feature_width=16
    )
    run_config = RunConfig(data=(portraits,), validation=(portraits,), batch_size=4, validation_size=4, optimizer="sgd")

    def train_until(directory_name, step_count):
        task = KeypointTask(
            dataclasses.replace(run_config, run_dir=tmp_path / directory_name, steps=step_count), config
        )
        run_training(task)
        return ModelFile.load(tmp_path / directory_name / "checkpoint.npz").arrays

    expected = train_until("uninterrupted", 7)
    first_stage = train_until("resumed", 1)
    np.testing.assert_equal(train_until("resumed", 7), expected)
    np.testing.assert_array_equal(expected["frozen/stem/conv/kernel"], first_stage["total/features/stem/conv/kernel"])
    assert expected["critic/optimizer/0"] == 2
    assert expected["adapted/optimizer/0"] == 4


def test_model_c_copies_the_initial_weights_to_both_feature_networks(portraits):
    config = KeypointTrainingConfig(method="model_c", synthetic=portraits, image_size=16, feature_width=16)
    task = KeypointTask(RunConfig(data=(portraits,), start_from="earlier"), config)
    trainer = task.create_trainer()
    task.prepare_step(0, trainer)
    np.testing.assert_equal(trainer.synthetic_features.get_weights(), trainer.network.features.get_weights())


def test_keypoint_validation_counts_points_within_each_pck_threshold(portraits):
    config = KeypointTrainingConfig(synthetic=portraits, image_size=16)
    task = KeypointTask(RunConfig(data=(portraits,), validation=(portraits,), validation_size=4), config)
    true_points = task._validation_batch["label"].reshape(4, 14, 2)
    box_sizes = np.ptp(true_points, axis=1).max(axis=1)
    # Seven points are exact, four are off by 7% of the box size, and three by 20%.
    offsets = np.repeat([0, 0.07, 0.2], [7, 4, 3])[:, None] * (1, 0) * box_sizes[:, None, None]
    scores = task.run_validation(types.SimpleNamespace(network=lambda _: {"points": true_points + offsets})).scores
    assert scores["pck_0.05"] == pytest.approx(7 / 14)
    assert scores["pck_0.1"] == pytest.approx(11 / 14)


def test_rendered_batch_sampler_pairs_one_light_with_two_identities(data, portraits):
    config = LightingTrainingConfig(face_model=data / "ict_facekit", environments=data / "hdri", heads=4)
    batch = RenderedBatchSampler(config, [portraits], RESNET_CROP_CONFIG, held_out=False)(np.random.default_rng(0), 12)
    labels = batch["label"]
    # Each crop and its label are rotated by a few degrees, so a pair's labels are not exactly equal.
    difference_within_pairs = np.abs(labels[::2] - labels[1::2]).mean()
    difference_between_pairs = np.abs(labels[::2] - np.roll(labels[1::2], 1, 0)).mean()
    assert difference_within_pairs < 0.15 * difference_between_pairs
    assert np.abs(batch["image"][::2] - batch["image"][1::2]).mean(axis=(1, 2, 3)).min() > 0.01


def test_rendered_batch_sampler_resamples_a_light_with_an_ill_conditioned_label(data, portraits, monkeypatch):
    config = LightingTrainingConfig(face_model=data / "ict_facekit", environments=data / "hdri", heads=1)
    sampler = RenderedBatchSampler(config, [portraits], RESNET_CROP_CONFIG, held_out=False)
    # Behind the head, the mean shading of a light's visible component crosses 0.
    angles = np.radians(np.arange(90, 180))
    directions = np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)])
    lights = [Light(np.zeros((3, 9)), direction[None], np.ones((1, 3)), 0.02) for direction in directions]
    worst_light = max(lights, key=lambda light: np.linalg.norm(light_subspace.compute_visible_light(light.sh)))
    assert np.linalg.norm(light_subspace.compute_visible_light(worst_light.sh)) > 100
    queued_lights = [worst_light, lights[0]]
    monkeypatch.setattr("tf_faces.training.lighting_batches._GREY_PROBABILITY", 0)
    monkeypatch.setattr(Renderer, "sample_light", lambda *_: queued_lights.pop(0))

    labels = sampler(np.random.default_rng(0), 2)["label"]
    assert not queued_lights
    assert np.linalg.norm(labels, axis=1).max() < 10


def test_real_batch_sampler_reads_a_labels_file(tmp_path, portraits):
    direction = np.array([0, 0.8, 0.6])
    path = tmp_path / "labels.jsonl"
    light = harmonics.project_directional_light(direction, np.ones(3))
    record = {"file": str(portraits / "a.png"), "sh": light.tolist()}
    path.write_text(json.dumps(record) + "\r\n\r\n", encoding="utf-8-sig")
    for label in sample_real_labels(portraits, path):
        assert compute_direction_error(light_subspace.reconstruct_from_subspace(label), direction) < 5


def test_real_batch_sampler_rejects_labels_in_another_convention(tmp_path, portraits):
    path = tmp_path / "labels.jsonl"
    record = {"file": str(portraits / "a.png"), "sh": np.ones((3, 9)).tolist(), "convention": "sfsnet"}
    path.write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"line 1.*'sfsnet'"):
        RealBatchSampler([portraits], path, RESNET_CROP_CONFIG)


def test_real_batch_sampler_bounds_an_ill_conditioned_least_squares_label(tmp_path, data):
    for path in (data / "wild/train/clean/hard").glob("fairface_train_10799.*"):
        shutil.copy(path, tmp_path)
    assert np.abs(sample_real_labels(tmp_path, None)).max() < 50
