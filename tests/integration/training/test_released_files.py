"""Files saved by earlier releases. To make them compressible, each array was then filled with a distinct constant."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

from tf_faces import InputError, models
from tf_faces.inference import lighting_models
from tf_faces.networks.octave_refiner import OctaveRefiner
from tf_faces.runtime.model_file import ModelFile, resolve_model_path

RELEASE_0_1 = Path(__file__).with_name("release_0_1")
RELEASE_0_2 = Path(__file__).with_name("release_0_2")
COMMIT_0DF770F = Path(__file__).with_name("commit_0df770f")
MODEL_PATHS = [
    RELEASE_0_1 / "compact.npz",
    RELEASE_0_1 / "landmarks.npz",
    RELEASE_0_2 / "compact.npz",
    COMMIT_0DF770F / "gate.npz",
    COMMIT_0DF770F / "refiner.npz",
]


def assert_run_resumes(cli, run_directory, checkpoint_path, *flags):
    """Resume a checkpoint of step 1 for one more step."""
    shutil.copy(checkpoint_path, run_directory / "checkpoint.npz")
    # The saved flags set --threads, which TensorFlow cannot change in a process where it has already run.
    completed = cli("train", *flags, f"--run_dir={run_directory}", "--steps=2", "--threads=0")
    assert completed.returncode == 0, completed.stderr
    before = ModelFile.load(checkpoint_path)
    after = ModelFile.load(run_directory / "checkpoint.npz")
    assert after.config["progress"]["step"] == 2
    assert after.arrays["total/optimizer/0"] == 2
    assert before.arrays.keys() <= after.arrays.keys()
    for name in before.arrays:
        if name.endswith("kernel"):
            np.testing.assert_allclose(after.arrays[name], before.arrays[name], atol=0.005)


@pytest.mark.parametrize("path", MODEL_PATHS)
def test_from_preset_loads_every_array_and_config_value(path):
    saved = ModelFile.load(path)
    loaded = models.from_preset(path).to_file()
    np.testing.assert_equal(loaded.arrays, saved.arrays)
    assert saved.config.items() <= loaded.config.items()


def test_from_preset_loads_a_lighting_head_only_with_its_encoder():
    head = ModelFile.load(RELEASE_0_2 / "head.npz")
    generator = ModelFile.load(RELEASE_0_2 / "compact.npz")
    loaded = models.from_preset(RELEASE_0_2 / "head.npz", shadow_model=RELEASE_0_2 / "compact.npz").to_file()
    np.testing.assert_equal(loaded.arrays, head.arrays | lighting_models.get_encoder_arrays(generator))
    with pytest.raises(InputError, match="another shadow encoder"):
        models.from_preset(RELEASE_0_2 / "head.npz")


def test_load_lighting_file_finds_the_bundled_encoder_of_release_0_2(tmp_path):
    head = ModelFile.load(RELEASE_0_2 / "head.npz")
    ModelFile("lighting", {"encoder": "a28257ccb390444e"}, head.arrays).save(tmp_path / "head.npz")
    loaded = lighting_models.load_lighting_file(tmp_path / "head.npz")
    bundled_encoder = ModelFile.load(resolve_model_path("encoder_0_2"))
    np.testing.assert_equal(loaded.arrays, head.arrays | lighting_models.get_encoder_arrays(bundled_encoder))


@pytest.mark.parametrize("release_directory", [RELEASE_0_1, RELEASE_0_2])
def test_train_resumes_a_generator_checkpoint(tmp_path, portraits, cli, release_directory):
    flags = [f"--flagfile={release_directory}/resolved.flags", f"--data={portraits}"]
    assert_run_resumes(cli, tmp_path, release_directory / "checkpoint.npz", *flags)


def test_train_resumes_a_lighting_head_checkpoint(tmp_path, data, portraits, cli):
    flags = [f"--flagfile={RELEASE_0_2}/head.flags", f"--data={portraits}", f"--shadow_model={RELEASE_0_2}/compact.npz"]
    flags += [f"--face_model={data}/ict_facekit", f"--environments={data}/hdri"]
    assert_run_resumes(cli, tmp_path, RELEASE_0_2 / "head_checkpoint.npz", *flags)


def test_train_resumes_a_refiner_checkpoint_without_refiner_architecture_as_octaves(tmp_path, portraits, cli):
    flags = ["--task=refiner", f"--data={portraits}", "--batch_size=2", "--example_count=1"]
    completed = cli("train", *flags, "--refiner_architecture=octaves", "--steps=1", f"--run_dir={tmp_path}")
    assert completed.returncode == 0, completed.stderr
    checkpoint = ModelFile.load(tmp_path / "checkpoint.npz")
    settings = dict(checkpoint.config["settings"])
    del settings["refiner_architecture"]
    dataclasses.replace(checkpoint, config=checkpoint.config | {"settings": settings}).save(tmp_path / "legacy.npz")

    assert_run_resumes(cli, tmp_path, tmp_path / "legacy.npz", *flags)
    assert isinstance(models.from_preset(tmp_path), OctaveRefiner)
