"""Exports of the shadow and landmark models, compared with the library."""

import pickle
import re
from typing import NamedTuple

import cv2
import keras
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from tf_faces import face_maps, find_faces
from tf_faces.detection.landmark_fitter import LandmarkFitter
from tf_faces.evaluation.metrics import compute_psnr
from tf_faces.export.crop_signatures import GatedGenerator
from tf_faces.export.face_maps import compute_face_maps
from tf_faces.geometry.crop import Crop
from tf_faces.inference.generator_runtime import SHARING_STAGES, GeneratorRuntime
from tf_faces.media.still_image import Photo
from tf_faces.models import from_preset

# Loading the SavedModel is slow, so one process makes every call. The documented example loads it, as `model`.
SAVED_MODEL_CLIENT = """
import pathlib, pickle, sys
sys.modules["tf_faces"] = None
import tensorflow as tf

example_code, namespace, calls = pickle.loads(pathlib.Path("requests.pickle").read_bytes())
exec(example_code, namespace)
outputs = {"documented_example": namespace["result"]}
for call_name, (signature, inputs) in calls.items():
    tensors = namespace["model"].signatures[signature](**{name: tf.constant(value) for name, value in inputs.items()})
    outputs[call_name] = {name: tensor.numpy() for name, tensor in tensors.items()}
pathlib.Path("outputs.pickle").write_bytes(pickle.dumps(outputs))
"""


class PhotoCase(NamedTuple):
    photo: np.ndarray
    rectangles: list | None = None  # None detects the faces.
    strength: float = 1
    fill: float = 0
    force: bool = False


def detect_rectangles(photo):
    """Return each face's (x, y, width, height), 20% taller than its landmarks, as most detectors report it."""
    rectangles = [face.box for face in find_faces(photo)]
    return [(x, y - 0.2 * height, width, 1.2 * height) for x, y, width, height in rectangles]


def create_photo_signature_inputs(case):
    rectangles = detect_rectangles(case.photo) if case.rectangles is None else case.rectangles
    return {
        "photo": case.photo,
        "boxes": np.array(rectangles, np.float32),
        "strength": np.float32(case.strength),
        "fill": np.float32(case.fill),
        "force": case.force,
    }


def read_documented_example(root, marker):
    """Return the only Python code block of docs/export.md that contains `marker`."""
    blocks = re.findall(r"```python\n(.*?)```", (root / "docs/export.md").read_text(), re.DOTALL)
    (code,) = [block for block in blocks if marker in block]
    return code


def assert_crop_outputs(outputs, crop_inputs, expected_log_gain):
    np.testing.assert_allclose(outputs["change"][[0, 2]], [expected_log_gain] * 2, atol=1e-3)
    np.testing.assert_allclose(outputs["rgb"][1], crop_inputs["image"][1], atol=1e-6)
    assert outputs["presence"].ravel().tolist() == [1, 0, 1]


@pytest.fixture(scope="module")
def crop_inputs(remover, shadowed, clean, landmarks):
    """A batch of three: the shadowed face, the clean face, and the shadowed face again."""
    examples = [remover.model_inputs(image, landmarks) for image in (shadowed, clean, shadowed)]
    return {name: np.concatenate([example[name] for example in examples]) for name in examples[0]}


@pytest.fixture(scope="module")
def keras_log_gain(crop_inputs):
    """The shadowed face's log gain, from the Keras model."""
    return np.array(GatedGenerator(from_preset("compact"), from_preset("gate"))(crop_inputs)["change"][0])


@pytest.fixture(scope="module")
def photo_cases(shadowed, clean):
    return {
        "shadowed": PhotoCase(shadowed),
        "large": PhotoCase(cv2.resize(shadowed, (1500, 1500), interpolation=cv2.INTER_CUBIC)),
        "two_faces": PhotoCase(np.hstack([shadowed[:, :205], clean[:, 95:]])),
        "rotated": PhotoCase(np.rot90(shadowed)),
        "at_border": PhotoCase(shadowed[60:, 90:]),
        "grey": PhotoCase(cv2.cvtColor(cv2.cvtColor(shadowed, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)),
        "fill": PhotoCase(shadowed, strength=0.5, fill=1),
        "forced": PhotoCase(clean, force=True),
        "no_shadow": PhotoCase(clean),
        "no_rectangles": PhotoCase(shadowed, rectangles=[]),
        "no_face_in_rectangles": PhotoCase(shadowed, rectangles=[(0, 0, 50, 50), (900, 900, 0, 0)]),
    }


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory, python):
    """A directory with a SavedModel at the path that the documented example loads."""
    directory = tmp_path_factory.mktemp("export")
    assert python("-m", "tf_faces", "export", f"--output={directory}/serving/shadow/1").stderr == ""
    return directory


@pytest.fixture(scope="module")
def saved_model_outputs(root, export_directory, python, photo_cases, crop_inputs, shadowed):
    """The SavedModel's outputs by case or signature name, from a process that cannot import tf_faces."""
    calls = {name: ("photo", create_photo_signature_inputs(case)) for name, case in photo_cases.items()}
    calls["zero_rows"] = ("photo", calls["no_rectangles"][1] | {"boxes": np.zeros((0, 4), np.float32)})
    calls |= {signature: (signature, crop_inputs) for signature in ("serving_default", "group")}
    example_code = read_documented_example(root, 'signatures["photo"]')
    namespace = {"photo": shadowed, "box": detect_rectangles(shadowed)[0]}
    (export_directory / "requests.pickle").write_bytes(pickle.dumps((example_code, namespace, calls)))
    python("-c", SAVED_MODEL_CLIENT, cwd=export_directory)
    return pickle.loads((export_directory / "outputs.pickle").read_bytes())


@pytest.mark.parametrize("name", ["shadowed", "large", "two_faces", "rotated", "at_border", "grey", "fill", "forced"])
def test_photo_signature_matches_the_library(saved_model_outputs, photo_cases, remover, name):
    case = photo_cases[name]
    result = saved_model_outputs[name]["photo"]
    assert compute_psnr(result, remover(case.photo, case.strength, fill=case.fill, force=case.force)) > 42
    if not case.force:
        assert compute_psnr(result, case.photo) < 36


@pytest.mark.parametrize("name", ["no_shadow", "no_rectangles", "no_face_in_rectangles"])
def test_photo_signature_preserves_a_photo_without_a_shadowed_face(saved_model_outputs, photo_cases, name):
    np.testing.assert_array_equal(saved_model_outputs[name]["photo"], photo_cases[name].photo)


def test_photo_signature_returns_a_probability_for_each_rectangle(saved_model_outputs, photo_cases):
    names = [*photo_cases, "zero_rows"]
    probabilities = {name: saved_model_outputs[name]["probability"] for name in names}
    assert probabilities["shadowed"].item() > 0.9
    assert probabilities["no_shadow"].item() < 0.1
    assert probabilities["forced"].item() == probabilities["no_shadow"].item()
    assert sorted(probabilities["two_faces"] > 0.5) == [False, True]
    assert probabilities["no_face_in_rectangles"].tolist() == [0, 0]
    assert probabilities["no_rectangles"].shape == probabilities["zero_rows"].shape == (0,)


def test_documented_saved_model_example_matches_the_library(saved_model_outputs, remover, shadowed):
    assert compute_psnr(saved_model_outputs["documented_example"], remover(shadowed)) > 42


def test_default_signature_matches_keras(saved_model_outputs, crop_inputs, keras_log_gain):
    assert_crop_outputs(saved_model_outputs["serving_default"], crop_inputs, keras_log_gain)


def test_group_signature_shares_features_across_the_batch(saved_model_outputs, crop_inputs):
    shadowed_crop, clean_crop, _ = crop_inputs["image"]
    group_result = saved_model_outputs["group"]["rgb"][0]
    assert np.abs(group_result - clean_crop).mean() < np.abs(shadowed_crop - clean_crop).mean()
    assert np.abs(group_result - saved_model_outputs["serving_default"]["rgb"][0]).max() > 0.01


def test_export_command_protects_existing_directories(export_directory, cli):
    assert cli("export", f"--output={export_directory}/serving/shadow/1").returncode == 2
    assert cli("export", f"--output={export_directory}/serving", "--overwrite").returncode == 2


def test_gated_generator_approximates_the_library_generator(keras_log_gain, shadowed, landmarks):
    """They are not equal: the library derives the skin mask from the landmarks, and the export from the UV map."""
    generator = GeneratorRuntime.load()
    crop, image = generator.read_crop(Photo.from_array(shadowed), landmarks)
    state = generator.encode_crop(image, crop.to_crop(landmarks))
    for stage in SHARING_STAGES:
        generator.run_stage(state, stage, [state])
    library_log_gain = generator.create_prediction(state, crop, landmarks).log_gain
    assert np.abs(keras_log_gain - library_log_gain).mean() < 0.1 * np.abs(keras_log_gain).mean()


@pytest.mark.parametrize("seed", range(3))
def test_compute_face_maps_matches_scipy(landmarks, seed):
    points = Crop.from_landmarks(landmarks, 1.9).to_crop(landmarks)
    noisy_points = (points + np.random.default_rng(seed).normal(0, 0.01 * seed, points.shape)).astype(np.float32)
    expected_maps = face_maps(noisy_points, 16)
    for name, actual in compute_face_maps(keras.ops.convert_to_tensor(noisy_points), 16).items():
        assert np.abs(actual[0] - expected_maps[name]).mean() < 1e-4


def test_litert_export_uses_built_in_ops_and_matches_the_library(
    tmp_path, root, monkeypatch, cli, crop_inputs, keras_log_gain, remover, shadowed, clean
):
    monkeypatch.chdir(tmp_path)
    assert cli("export", "--output=shadow.tflite").returncode == 0
    assert b"Flex" not in (tmp_path / "shadow.tflite").read_bytes()
    outputs = Interpreter("shadow.tflite").get_signature_runner("serving_default")(**crop_inputs)
    assert_crop_outputs(outputs, crop_inputs, keras_log_gain)

    def run_documented_example(photo):
        namespace = {"photo": photo, "box": detect_rectangles(photo)[0]}
        exec(read_documented_example(root, 'runner("face")'), namespace)
        assert not namespace["face"]["offset"].any()
        return namespace["result"]

    for photo in (shadowed, cv2.resize(shadowed, (900, 800), interpolation=cv2.INTER_CUBIC)):
        assert compute_psnr(run_documented_example(photo), remover(photo)) > 42
    np.testing.assert_array_equal(run_documented_example(clean), clean)


def test_landmark_export_matches_the_library(tmp_path, cli, clean):
    assert cli("export", "--model=landmarks", f"--output={tmp_path}/model.tflite").returncode == 0
    crop = Crop(80, 55, 140)
    runner = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    outputs = runner(image=crop.extract_crop(clean / np.float32(255), 64)[None])
    expected_landmarks = LandmarkFitter()(Photo.from_array(clean), crop).landmarks
    assert np.abs(crop.to_image(outputs["landmarks"][0]) - expected_landmarks).mean() < 2
