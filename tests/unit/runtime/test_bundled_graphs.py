"""The bundled LiteRT graphs against the Keras code. A change to a network needs a new GRAPH_VERSION to pass."""

import json
import pkgutil
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest

import tf_faces
from tf_faces.detection.landmark_crop import compute_landmark_crop
from tf_faces.export.bundled_graphs import get_bundled_graph_specs
from tf_faces.runtime.graphs import load_bundled_graph
from tf_faces.runtime.litert import LiteRuntime

INDEX_PATH = Path(tf_faces.__file__).parent / "assets/graphs/index.json"
GRAPH_NAMES = sorted(Path(filename).stem for filename in json.loads(INDEX_PATH.read_text()).values())
# The largest accepted difference, as a fraction of an output's largest magnitude, or of 1 if that is smaller.
TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def bundled_specs():
    return get_bundled_graph_specs()


@pytest.fixture(scope="module")
def face_crops(shadowed, clean, landmarks):
    """The example face's crop in [0, 1], the log gain that removes its shadow, and its landmarks in crop units."""
    crop = compute_landmark_crop(landmarks)
    image = crop.extract_crop(shadowed.astype(np.float32) / 255, 256)
    target = crop.extract_crop(clean.astype(np.float32) / 255, 256)
    return image, np.log((target + 0.02) / (image + 0.02)), crop.to_crop(landmarks)


def create_input(name, shape, face_crops, rng):
    """Return a plausible float32 value for a signature's input. Inputs without a natural value are uniform noise."""
    image, log_gain, landmarks = face_crops
    shape = (shape[0] or 2, *(length or 64 for length in shape[1:]))
    if name in ("image", "change", "fill"):
        source = {"image": image, "change": log_gain, "fill": log_gain[:, ::-1] / 2}[name]
        value = cv2.resize(source, shape[2:0:-1], interpolation=cv2.INTER_AREA) * rng.uniform(0.98, 1, shape)
    elif name == "landmarks":
        value = np.broadcast_to(landmarks, shape)
    elif name == "others":  # Neighbouring faces that overlap the crop's edge.
        value = landmarks + rng.uniform(0.6, 0.9, (shape[0], 1, 2))
    else:
        value = rng.uniform(0, 1, shape)
    return value.astype(np.float32)


@pytest.mark.parametrize("graph_name", GRAPH_NAMES)
def test_bundled_graph_matches_keras_network(bundled_specs, face_crops, graph_name):
    spec = bundled_specs[graph_name]
    assert load_bundled_graph(spec), "run `make graphs`"
    runtime = LiteRuntime(spec)
    network = pkgutil.resolve_name(spec.loader)(spec.file)
    signatures = network.get_runtime_signatures()
    network.freeze()
    rng = np.random.default_rng(0)
    stage_outputs = {}
    for signature_name, (function, shapes) in signatures.items():
        inputs = {name: create_input(name, shape, face_crops, rng) for name, shape in shapes.items()}
        if graph_name == "detector":
            inputs["image"] *= 255
        if signature_name.startswith("stage"):  # Each stage of a generator reads the earlier stages' outputs.
            inputs |= {name: value for name, value in stage_outputs.items() if name in shapes}

        actual = runtime(signature_name, inputs)
        expected = function({name: keras.ops.convert_to_tensor(value) for name, value in inputs.items()})

        assert actual.keys() == expected.keys(), signature_name
        for name, tensor in expected.items():
            value = keras.ops.convert_to_numpy(tensor)
            np.testing.assert_allclose(
                actual[name],
                value,
                rtol=0,
                atol=TOLERANCE * max(1, np.abs(value).max()),
                equal_nan=False,
                strict=True,
                err_msg=f"{signature_name}/{name} differs: increment GRAPH_VERSION and run `make graphs`",
            )
        stage_outputs |= actual
