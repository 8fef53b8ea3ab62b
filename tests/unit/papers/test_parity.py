"""Parity with arrays that the reference implementation produced."""

import re
import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest

from tf_faces.errors import InputError
from tf_faces.geometry.images import apply_log_gain
from tf_faces.inference.config import GeneratorConfig
from tf_faces.inference.generator_runtime import FrameState, GeneratorRuntime
from tf_faces.inference.model_source import load_generator_file
from tf_faces.networks.blocks import compute_luma
from tf_faces.networks.generator import Generator
from tf_faces.networks.network import assign_variables, get_named_weights
from tf_faces.papers import losses
from tf_faces.papers.discriminator import Discriminators
from tf_faces.papers.reference_checkpoint import read_reference_checkpoint
from tf_faces.papers.reference_losses import compute_reference_pixel_losses


@pytest.fixture(scope="module")
def reference_arrays(data):
    return dict(np.load(data / "parity/network.npz"))


@pytest.fixture(scope="module")
def inputs(data, reference_arrays):
    geometry = np.load(data / "parity/geometry.npz")
    names = ("uv", "to_canonical", "from_canonical")
    maps = {name: np.stack([cv2.resize(face_map, (32, 32)) for face_map in geometry[name]]) for name in names}
    return {"image": reference_arrays["shadowed"]} | maps


@pytest.fixture(scope="module")
def discriminator_scores(data, reference_arrays):
    network = Discriminators()
    assign_variables(get_named_weights(network), read_reference_checkpoint(data / "parity/gsc/ckpt-1"))
    images = np.concatenate([reference_arrays["clean"], reference_arrays["gsc_rgb"]])
    mattes = np.tile(reference_arrays["shadow_matte"], (2, 1, 1, 1))
    outputs = network([images, mattes])
    return {"real": [output[:2] for output in outputs], "fake": [output[2:] for output in outputs]}


@pytest.mark.parametrize(("variant", "parameter_count"), [("gsc", 3_065_441), ("tsm", 4_074_273)])
def test_paper_generator_matches_reference(data, reference_arrays, inputs, variant, parameter_count):
    model_file = load_generator_file(data / f"parity/{variant}/ckpt-1")
    generator = Generator.from_file(model_file)
    assert generator.count_params() == parameter_count
    assert sum(array.size for array in model_file.arrays.values()) == parameter_count
    outputs = generator(inputs, group=2)
    for name in ("gray", "rgb"):
        np.testing.assert_allclose(outputs[name], reference_arrays[f"{variant}_{name}"], atol=1e-3)


def test_litert_stages_match_reference(data, reference_arrays, inputs):
    runtime = GeneratorRuntime.load(data / "parity/tsm")
    frames = [FrameState({name: value[i : i + 1] for name, value in inputs.items()}) for i in (0, 1)]
    for stage_index in range(3):
        for frame in frames:
            runtime.run_stage(frame, stage_index, frames)
    rgb = apply_log_gain(inputs["image"], np.concatenate([frame.stage_tensors["change"] for frame in frames]))
    np.testing.assert_allclose(rgb, np.maximum(reference_arrays["tsm_rgb"], 0), atol=1e-3)


@pytest.mark.parametrize("variant", ["gsc", "tsm"])
def test_paper_generator_weight_names_match_reference(data, variant):
    expected_shapes = {}
    for line in (data / f"parity/{variant}/released_variables.txt").read_text().splitlines():
        if line.startswith("generator/") and "OPTIMIZER" not in line:
            path = line.partition("/.ATTR")[0].removeprefix("generator/")
            expected_shapes[re.sub(r"/(\d+)/", r"_\1/", path)] = line.partition(" ")[2]
    weights = get_named_weights(Generator.create(GeneratorConfig.named("paper", sharing=variant == "tsm")))
    assert {name: str(list(weight.shape)) for name, weight in weights.items()} == expected_shapes


def test_paper_generator_matches_stored_seeded_outputs():
    """Needs no data. The stored outputs are from release 0.2, which passed the parity tests above."""
    script_path = Path(__file__).with_name("seeded_paper.py")
    script = runpy.run_path(str(script_path))
    outputs = script["compute_seeded_outputs"](Generator.from_config(script["CONFIG"]))
    np.testing.assert_allclose(outputs, np.load(script_path.with_suffix(".npy")), atol=1e-3, rtol=1e-3)


def test_from_file_rejects_missing_weight(data):
    model_file = load_generator_file(data / "parity/gsc/ckpt-1")
    del model_file.arrays["up2/bnorm/gamma"]
    with pytest.raises(InputError, match="up2/bnorm/gamma"):
        Generator.from_file(model_file)


def test_discriminators_match_reference(reference_arrays, discriminator_scores):
    for label, outputs in discriminator_scores.items():
        for index, output in enumerate(outputs, 1):
            np.testing.assert_allclose(output, reference_arrays[f"gsc_d{index}_{label}"], atol=1e-3)


def test_reference_losses_match_reference(reference_arrays, discriminator_scores):
    clean = reference_arrays["clean"]
    matte = reference_arrays["shadow_matte"]
    np.testing.assert_array_equal(losses.compute_shadow_edge(matte), reference_arrays["edge"])
    gray_error = reference_arrays["gsc_gray"] - compute_luma(clean)
    actual = compute_reference_pixel_losses(gray_error, reference_arrays["gsc_rgb"] - clean, matte)
    actual["color"] = actual.pop("colour")
    actual["generator"] = losses.generator_hinge(discriminator_scores["fake"])
    actual["discriminator"] = losses.discriminator_hinge(**discriminator_scores)
    for name, value in actual.items():
        assert float(value) == pytest.approx(reference_arrays[f"loss_{name}"], rel=1e-3), name
