"""Training on two devices, and on two workers."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tf_faces.cli.train import TASK_CONFIG_TYPES
from tf_faces.papers.adaptation import STAGE_DOMAINS
from tf_faces.runtime.model_file import ModelFile

TEST_DIRECTORY = Path(__file__).parent
STALL_SECONDS = 14  # Longer than TensorFlow's default heartbeat timeout of 10 seconds.


@pytest.fixture(scope="module")
def two_device_results(python):
    return json.loads(python(TEST_DIRECTORY / "two_devices.py").stdout)


def assert_equal_steps(result, name):
    assert result["update"] > 1e-4, name
    assert result["relative_error"] < 0.01, name  # Rounding can move an activation across a ReLU kink.
    assert result["losses"] == pytest.approx(result["expected_losses"], rel=1e-4, abs=1e-6), name


@pytest.mark.parametrize("task", TASK_CONFIG_TYPES)
def test_step_on_two_devices_equals_the_step_on_one(two_device_results, task):
    cases = {name: stages for name, stages in two_device_results["steps"].items() if name.startswith(f"{task}/")}
    assert cases
    for name, stages in cases.items():
        for stage, result in stages.items():
            assert_equal_steps(result, f"{name}/{stage}")


def test_two_device_cases_cover_every_adaptation_stage(two_device_results):
    assert {stage for stages in two_device_results["steps"].values() for stage in stages} >= set(STAGE_DOMAINS)


def test_fit_and_evaluate_on_two_devices_equal_those_on_one(two_device_results):
    assert {"loss", "mae", "val_loss", "val_mae"} <= set(two_device_results["fit"]["losses"])
    assert_equal_steps(two_device_results["fit"], "fit")


@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
def test_float16_overflow_on_either_replica_skips_the_step_on_both(two_device_results, optimizer):
    first_overflow, second_overflow, finite_step = two_device_results["float16"][optimizer]
    assert first_overflow == {"updates": [0, 0], "loss_scale": 2**14}
    assert second_overflow == {"updates": [0, 0], "loss_scale": 2**13}
    assert finite_step["updates"][0] == finite_step["updates"][1] > 0.01
    assert finite_step["loss_scale"] == 2**13


def test_muon_step_on_two_devices_equals_the_step_on_one(two_device_results):
    assert two_device_results["muon"]["update"] > 0.05
    assert two_device_results["muon"]["difference"] < 1e-4


def test_two_workers_end_with_equal_weights_after_one_stalls(tmp_path, portraits):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}

    def start_worker(index):
        tf_config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = [sys.executable, TEST_DIRECTORY / "worker.py", portraits, tmp_path / "run", tmp_path / f"{index}.npz"]
        return subprocess.Popen(command, env=os.environ | {"TF_CONFIG": tf_config})

    workers = [start_worker(index) for index in (0, 1)]
    try:
        while not (tmp_path / "run/resolved.flags").exists() and workers[0].poll() is None:
            time.sleep(0.05)
        workers[1].send_signal(signal.SIGSTOP)  # Simulates an overloaded machine.
        time.sleep(STALL_SECONDS)
        workers[1].send_signal(signal.SIGCONT)
        assert [worker.wait(600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    chief_arrays = ModelFile.load(tmp_path / "0.npz").arrays
    np.testing.assert_equal(ModelFile.load(tmp_path / "1.npz").arrays, chief_arrays)
    np.testing.assert_equal(ModelFile.load(tmp_path / "run/last.npz").arrays, chief_arrays)
