"""The `train` command and the training loop, on one device."""

import re
import shlex
import subprocess
import sys
import time

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tf_faces.cli.flags import CommandLine
from tf_faces.cli.train import TASK_CONFIG_TYPES, TaskOptions
from tf_faces.errors import InputError
from tf_faces.inference.lighting_models import has_same_encoder
from tf_faces.inference.model_source import load_generator_file
from tf_faces.runtime.model_file import ModelFile, resolve_model_path
from tf_faces.training.config import RunConfig
from tf_faces.training.landmark_task import LandmarkTask
from tf_faces.training.loop import run_training
from tf_faces.training.task_configs import LandmarkTrainingConfig, ShadowTrainingConfig


def parse_flag_file(path):
    """Return the `RunConfig` and the task's config."""
    command_line = CommandLine("", TaskOptions, RunConfig, *TASK_CONFIG_TYPES.values())
    command_line.parse_arguments(["--data=faces", f"--flagfile={path}"], takes_inputs=False)
    config_type = TASK_CONFIG_TYPES[command_line.get_options(TaskOptions).task]
    return command_line.get_options(RunConfig), command_line.get_options(config_type)


def load_arrays(path):
    return ModelFile.load(path).arrays


def test_default_options_equal_the_papers():
    config = ShadowTrainingConfig()
    loss_names = ("gray", "colour", "gradient", "perceptual", "adversarial")
    assert [getattr(config, f"alpha_{name}") for name in loss_names] == [400, 400, 2, 0.005, 1]
    run_config = RunConfig()
    assert (run_config.steps, run_config.batch_size) == (186_000, 10)
    assert (run_config.optimizer, run_config.init) == ("adam", "normal")


def test_every_flag_file_parses(root):
    assert [parse_flag_file(path) for path in (root / "flags").glob("*.flags")]


def test_documented_training_commands_use_only_flags_of_their_task(root, monkeypatch):
    monkeypatch.chdir(root)
    text = (root / "docs/training.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^python run_train.py (.*)", text, re.MULTILINE)
    assert commands
    for command in commands:
        command_line = CommandLine("", TaskOptions, RunConfig, *TASK_CONFIG_TYPES.values())
        command_line.parse_arguments(shlex.split(command), takes_inputs=False)
        config = command_line.get_options(TASK_CONFIG_TYPES[command_line.get_options(TaskOptions).task])
        command_line.reject_unused_flags(TaskOptions, RunConfig, type(config), reason=command)


def test_paper_flag_files_give_the_default_options(root):
    assert parse_flag_file(root / "flags/paper.flags")[1] == ShadowTrainingConfig()
    assert parse_flag_file(root / "flags/paper_sharing.flags")[1] == ShadowTrainingConfig(sharing=True)


def test_released_flag_file_gives_the_reference_implementations_options(root):
    run_config, config = parse_flag_file(root / "flags/released.flags")
    assert (run_config.init, run_config.decay_factor, config.alpha_gray) == ("glorot", 1, 200)
    assert (config.losses, config.synthesis) == ("released", "released")


@pytest.mark.parametrize("name", ["ldan", "ldan_model_b", "ldan_model_c", "ldan_real", "ldan_synthetic"])
def test_ldan_flag_file_gives_the_supplements_options(root, name):
    run_config, config = parse_flag_file(root / f"flags/{name}.flags")
    assert (run_config.batch_size, run_config.optimizer) == (128, "adadelta")
    assert (config.regressor_steps, config.dropout) == (4, 0.5)
    assert (config.feature_weight, config.adversarial_weight) == (0.01, 0.01)
    assert name.endswith(config.method)


def test_keypoints_flag_file_gives_the_supplements_options(root):
    run_config, config = parse_flag_file(root / "flags/keypoints.flags")
    assert (run_config.batch_size, run_config.optimizer) == (64, "sgd")
    assert (run_config.learning_rate, run_config.momentum) == (0.05, 0.9)
    assert (config.image_size, config.feature_width, config.regressor_steps) == (256, 512, 3)
    assert (config.second_optimizer, config.adversarial_weight) == ("adam", 0.05)


def test_second_stage_adds_exposure_inputs_to_an_earlier_model(tmp_path, root, cli, portraits):
    bundled = ModelFile.load(resolve_model_path("compact"))
    config = {name: value for name, value in bundled.config.items() if name != "exposure_inputs"}
    arrays = {
        name.replace("downsample/", "down/"): array
        for name, array in bundled.arrays.items()
        if not name.startswith(("exposure_", "attenuation/"))
    }
    ModelFile("shadow", config, arrays).save(tmp_path / "earlier.npz")
    flags = [f"--flagfile={root}/flags/compact_stage2.flags", f"--start_from={tmp_path}/earlier.npz"]
    flags += [f"--{name}={portraits}" for name in ("data", "cast", "harsh")]
    flags += ["--teacher=compact", "--validation=", "--rendered_share=0", "--steps=1", "--batch_size=8"]

    completed_process = cli("train", *flags, f"--run_dir={tmp_path}/run")

    assert completed_process.returncode == 0, completed_process.stderr
    trained = ModelFile.load(tmp_path / "run/last.npz")
    assert trained.config == bundled.config
    assert trained.arrays.keys() == bundled.arrays.keys()
    assert has_same_encoder(trained, bundled)
    assert 0 < np.abs(trained.arrays["head/conv/kernel"] - arrays["head/conv/kernel"]).max() < 0.01


def test_train_resumes_a_killed_run_to_the_weights_of_an_uninterrupted_run(tmp_path, root, portraits, pairs, python):
    resumed_directory = tmp_path / "resumed"
    full_directory = tmp_path / "uninterrupted"
    flags = ["--flagfile=flags/compact.flags", "--pretrained=", "--rendered_share=0", "--threads=1"]
    flags += [f"--{name}={portraits}" for name in ("data", "validation", "cast", "harsh")]
    flags += ["--batch_size=2", "--group_size=2", "--sharing_share=0", "--validation_size=2", "--log_every=2"]
    flags += ["--steps=12", "--save_every=6", "--average_over=100"]  # The average is updated at step 10.
    command = [sys.executable, "run_train.py", *flags, f"--run_dir={resumed_directory}"]
    with subprocess.Popen(command, cwd=root) as process:
        while not (resumed_directory / "checkpoint.npz").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert ModelFile.load(resumed_directory / "checkpoint.npz").config["progress"]["step"] < 12
    program = f"""
import sys
from tf_faces.cli.main import main
assert main(["train", *sys.argv[1:], "--run_dir={resumed_directory}"]) == 0
assert main(["train", *sys.argv[1:], "--run_dir={full_directory}", "--pairs={pairs}"]) == 0
"""
    stderr = python("-c", program, *flags).stderr
    checkpoint = load_arrays(full_directory / "checkpoint.npz")
    np.testing.assert_equal(load_arrays(resumed_directory / "checkpoint.npz"), checkpoint)

    assert "12/12" in stderr
    assert "training on 1 replica(s); here: " in stderr
    assert "tensorflow" not in stderr.lower()
    model_config = load_generator_file(full_directory).config
    assert (model_config["architecture"], model_config["encoder"]) == ("compact", "mobilenet")
    assert parse_flag_file(full_directory / "resolved.flags")[0].steps == 12
    tags = EventAccumulator(str(full_directory / "logs")).Reload().Tags()
    assert {"loss/gray", "psnr", "learning_rate", "images_per_second", "validation/pairs_psnr"} <= set(tags["scalars"])
    assert tags["images"]
    saved_kernel = load_arrays(full_directory / "last.npz")["mix/conv/kernel"]
    assert (saved_kernel == checkpoint["average/mix/conv/kernel"]).all()
    assert (saved_kernel != checkpoint["total/mix/conv/kernel"]).any()


def test_run_training_preserves_the_checkpoint_after_a_non_finite_loss(tmp_path, portraits, cli):
    class NanBatchTask(LandmarkTask):
        def create_batch(self, step, replica_index, batch_size):
            batch = super().create_batch(step, replica_index, batch_size)
            return {name: array * np.nan for name, array in batch.items()} if step == 2 else batch

    run_config = RunConfig(run_dir=tmp_path, data=(portraits,), steps=4, save_every=1, batch_size=4)
    with pytest.raises(InputError, match="not finite at step 3"):
        run_training(NanBatchTask(run_config, LandmarkTrainingConfig()))
    checkpoint = ModelFile.load(tmp_path / "checkpoint.npz")
    assert checkpoint.config["progress"]["step"] == 2
    assert all(np.isfinite(array).all() for array in checkpoint.arrays.values())

    # The checkpoint's settings still apply.
    completed = cli("train", "--task=landmarks", f"--data={portraits}", f"--run_dir={tmp_path}", "--batch_size=6")
    assert completed.returncode == 2
    assert "batch_size=4" in completed.stderr


def test_train_rejects_a_flag_of_another_task(portraits, cli):
    completed = cli("train", "--task=landmarks", "--alpha_gray=3", f"--data={portraits}")
    assert completed.returncode == 2
    assert "--alpha_gray is not used by --task=landmarks" in completed.stderr


def test_train_rejects_a_batch_size_that_splits_a_group(tmp_path, portraits, cli):
    completed = cli("train", "--sharing", "--batch_size=5", f"--data={portraits}", f"--run_dir={tmp_path}")
    assert completed.returncode == 2
    assert "groups of 2" in completed.stderr


@pytest.mark.parametrize("subdirectory", ["", "input"])
def test_train_rejects_real_pairs_as_data(tmp_path, pairs, cli, subdirectory):
    flags = ["--architecture=compact", "--alpha_perceptual=0", "--steps=1", "--batch_size=2"]
    completed = cli("train", *flags, f"--data={pairs / subdirectory}", f"--run_dir={tmp_path}")
    assert completed.returncode == 1
    assert "--paired_data" in completed.stderr


def test_train_builds_the_bundled_architecture_from_paired_data_alone(tmp_path, pairs, cli):
    flags = ["--architecture=compact", "--alpha_perceptual=0", "--alpha_adversarial=0", "--steps=1", "--batch_size=2"]
    completed = cli("train", *flags, "--frozen_encoder", f"--paired_data={pairs}", f"--run_dir={tmp_path}")
    assert completed.returncode == 0, completed.stderr
    assert load_generator_file(tmp_path).config == load_generator_file("compact").config


def test_refiner_flag_file_fine_tunes_the_bundled_refiner(tmp_path, root, portraits, cli):
    flags = [f"--flagfile={root}/flags/refiner.flags", "--start_from=refiner", "--steps=1", "--batch_size=2"]
    flags += [f"--{name}={portraits}" for name in ("data", "sharp_data", "validation")]
    completed = cli("train", *flags, "--validation_size=2", f"--run_dir={tmp_path}")
    assert completed.returncode == 0, completed.stderr
    before = load_arrays(resolve_model_path("refiner"))["down0/kernel"]
    after = load_arrays(tmp_path / "best.npz")["down0/kernel"]
    assert 0 < np.abs(after - before).max() < 0.02


# In float16 both optimizers must scale their loss, and they skip the first steps until the scale stops overflowing.
@pytest.mark.parametrize(
    ("precision", "step_count", "adversarial_weight"), [("mixed_bfloat16", 2, 0), ("mixed_float16", 12, 1)]
)
def test_mixed_precision_trains_float32_weights(tmp_path, portraits, cli, precision, step_count, adversarial_weight):
    flags = ["--architecture=compact", "--start_from=compact", "--batch_size=2", "--sharing_share=1"]
    flags += ["--alpha_perceptual=0", f"--alpha_adversarial={adversarial_weight}", f"--steps={step_count}"]
    completed = cli("train", *flags, f"--precision={precision}", f"--data={portraits}", f"--run_dir={tmp_path}")
    assert completed.returncode == 0, completed.stderr
    before = load_generator_file("compact").arrays["mix/conv/kernel"]
    after = load_generator_file(tmp_path).arrays["mix/conv/kernel"]
    assert after.dtype == np.float32
    assert 0 < np.abs(after - before).max() < 0.01


def test_released_flag_file_starts_from_a_reference_checkpoint(tmp_path, root, data, portraits, cli):
    checkpoint_prefix = data / "parity/tsm/ckpt-1"
    flags = [f"--flagfile={root}/flags/released.flags", "--sharing", "--sharing_share=1", "--alpha_perceptual=0"]
    flags += ["--steps=1", "--batch_size=2", "--validation=", f"--start_from={checkpoint_prefix}"]
    completed = cli("train", *flags, f"--data={portraits}", f"--run_dir={tmp_path}")
    assert completed.returncode == 0, completed.stderr
    before = load_generator_file(checkpoint_prefix).arrays["conv2/conv/kernel"]
    after = load_generator_file(tmp_path).arrays["conv2/conv/kernel"]
    assert np.abs(after - before).max() == pytest.approx(1e-4, rel=0.05)  # Adam's first step is its learning rate.
    checkpoint = load_arrays(tmp_path / "checkpoint.npz")
    assert checkpoint["total/optimizer/0"] == 1
    assert checkpoint["discriminator/optimizer/0"] == 1
