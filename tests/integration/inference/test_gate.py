"""The gate: its decisions, its threshold and its training."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit

import tf_faces
from tf_faces.inference.face_corrector import FaceCorrector
from tf_faces.inference.litert_backend import ImageCrops, LiteRtBackend
from tf_faces.inference.model_source import extract_screener
from tf_faces.media.still_image import Photo
from tf_faces.runtime.model_file import ModelFile, resolve_model_path
from tf_faces.training.cascade_gate_task import CascadeGateTask


def compute_logit(backend, pixels, landmarks, classify_face=None):
    crops = ImageCrops(Photo.from_array(pixels), landmarks, backend.generator_config)
    return FaceCorrector(backend).compute_logit(crops, classify_face)


def load_gate_file(name):
    return ModelFile.load(resolve_model_path(name), "gate")


def test_compute_logit_classifies_only_faces_that_pass_the_screener(backend, shadowed, landmarks):
    assert compute_logit(backend, shadowed, landmarks, lambda *_: 99) == 99
    assert compute_logit(backend, np.full_like(shadowed, 128), landmarks, lambda *_: 99) < 0


@pytest.mark.parametrize("exposure", [1, 0.4])
def test_compute_logit_separates_shadowed_from_clean_at_any_exposure(backend, shadowed, clean, landmarks, exposure):
    scale = np.float32(exposure / 255)
    threshold_logit = backend.gate_config.get_threshold_logit()
    assert compute_logit(backend, shadowed * scale, landmarks) > threshold_logit
    assert compute_logit(backend, clean * scale, landmarks) < threshold_logit


@pytest.mark.parametrize(("logit_offset", "expects_change"), [(-0.5, True), (0.5, False)])
def test_threshold_flag_determines_the_decision_and_the_report(
    cli, tmp_path, backend, example, shadowed, landmarks, logit_offset, expects_change
):
    shutil.copy(example, tmp_path / "a.png")
    np.save(tmp_path / "a.npy", landmarks)
    threshold = expit(compute_logit(backend, shadowed, landmarks) + logit_offset)
    flags = ["--landmarks=sidecar", f"--threshold={threshold}", "--report", f"--output={tmp_path}/b.png"]
    completed_process = cli("remove", tmp_path / "a.png", *flags)
    assert completed_process.returncode == 0
    assert ("no shadow found" in completed_process.stderr) != expects_change
    assert np.array_equal(Image.open(tmp_path / "b.png"), shadowed) != expects_change


@pytest.mark.parametrize("threshold", ["0", "1.5", "nan", "high"])
def test_threshold_flag_rejects_an_invalid_probability(cli, example, tmp_path, threshold):
    completed_process = cli("remove", example, f"--threshold={threshold}", f"--output={tmp_path}")
    assert completed_process.returncode == 2
    assert "threshold" in completed_process.stderr


def test_remove_reports_a_shadow_on_a_face_too_small_to_correct(cli, tmp_path, shadowed, landmarks):
    Image.fromarray(shadowed).resize((75, 75)).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", landmarks / 4)
    completed_process = cli("remove", tmp_path / "a.png", "--landmarks=sidecar", "--threshold=0.001")
    assert "shadow found, but the face is too small" in completed_process.stderr


def test_wild_evaluation_counts_changed_photos_by_directory(cli, tmp_path, example, clean, landmarks):
    for name in ("clean/mislabelled", "clean/unshadowed", "cast"):
        directory = tmp_path / "wild" / name
        directory.mkdir(parents=True)
        shutil.copy(example, directory / "a.png")
        np.save(directory / "a.npy", landmarks)
    Image.fromarray(clean).save(tmp_path / "wild/clean/unshadowed/a.png")
    scores = json.loads(cli("eval", f"--wild={tmp_path}/wild", f"--output={tmp_path}").stdout)["wild"]
    assert scores["clean/unshadowed"]["harmed"] == 0
    assert scores["clean/mislabelled"]["harmed"] == 1
    assert scores["cast"]["treated"] == 1
    assert scores["cast"]["by_skin"]["lightest"]["treated"] == 1


def test_force_corrects_a_photo_below_the_threshold(cli, tmp_path, example, shadowed, remover):
    assert "no shadow found (--force" in cli("remove", example, "--threshold=1", f"--output={tmp_path}/a.png").stderr
    assert (tmp_path / "a.png").read_bytes() == example.read_bytes()
    assert cli("remove", example, "--threshold=1", f"--output={tmp_path}/b.png", "--force").returncode == 0
    np.testing.assert_array_equal(Image.open(tmp_path / "b.png"), remover(shadowed))


def test_force_corrects_a_video_below_the_threshold(tmp_path, shadowed, write_clip):
    remover = tf_faces.ShadowRemover(threshold=1)
    video_path = write_clip(tmp_path / "clip.mp4", [shadowed] * 3)
    assert not remover.file(video_path).changed
    assert remover.file(video_path, force=True, overwrite=True).changed


def test_gate_without_a_classifier_uses_the_mean_of_its_thresholds(tmp_path, shadowed, clean, remover):
    extract_screener(load_gate_file("gate")).save(tmp_path / "gate.npz")
    assert LiteRtBackend.load(gate=tmp_path / "gate.npz").gate_config.get_threshold_logit() == 1.75
    screener_remover = tf_faces.ShadowRemover(gate=tmp_path / "gate.npz")
    np.testing.assert_array_equal(screener_remover(shadowed), remover(shadowed))
    np.testing.assert_array_equal(screener_remover(clean), clean)


def test_screener_flag_file_trains_a_gate_that_stores_its_threshold(cli, root, tmp_path, portraits):
    flags = [f"--{name}={portraits}" for name in ("data", "cast", "harsh", "validation")]
    flags += ["--pretrained=", "--start_from=gate", "--steps=2", "--batch_size=16", "--validation_size=4"]
    flags += ["--threshold=2.5", f"--run_dir={tmp_path}"]
    completed_process = cli("train", f"--flagfile={root}/flags/gate_screener.flags", *flags)
    assert completed_process.returncode == 0, completed_process.stderr

    initial_file = extract_screener(load_gate_file("gate"))
    trained_file = extract_screener(load_gate_file(tmp_path))
    assert trained_file.config["threshold"] == 2.5
    for name in ("encoder/blocks_2_1/conv_dw/kernel", "logit/kernel"):
        assert 0 < np.abs(trained_file.arrays[name] - initial_file.arrays[name]).max() < 0.02


def test_gate_flag_file_trains_only_the_head_and_caches_features(cli, root, tmp_path, portraits, pairs, monkeypatch):
    shutil.copytree(pairs / "input", tmp_path / "cast")
    flags = [f"--flagfile={root}/flags/gate.flags", f"--cast={tmp_path}/cast", "--harsh=", "--synthetic_count=3"]
    flags += [f"--data={portraits}", f"--hard_negatives={portraits}", "--batch_size=16", f"--run_dir={tmp_path}/run"]
    assert cli("train", *flags, "--steps=2").returncode == 0
    monkeypatch.setattr(CascadeGateTask, "compute_shard", lambda *_: pytest.fail("the features were not cached"))
    assert cli("train", *flags, "--steps=4").returncode == 0

    bundled_file = load_gate_file("gate")
    trained_file = load_gate_file(tmp_path / "run")
    assert trained_file.arrays["head/kernel"].any()
    assert trained_file.config["threshold"] != 0.5
    assert trained_file.config["calibration_bias"] != 0
    for name in ("backbone/block8/reduction/kernel", "gate/logit/kernel"):
        np.testing.assert_array_equal(trained_file.arrays[name], bundled_file.arrays[name], strict=True)
