"""`export` to a .npz file. tests/install runs a converted fine-tuned model in the inference-only install."""

import dataclasses

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tf_faces.detection.landmark_fitter import load_landmark_graph_spec
from tf_faces.errors import InputError
from tf_faces.inference.generator_runtime import get_generator_spec
from tf_faces.inference.lighting_estimator import get_lighting_spec
from tf_faces.inference.litert_backend import get_classifier_spec, get_refiner_spec, get_screener_spec
from tf_faces.inference.model_source import extract_screener
from tf_faces.runtime import graphs
from tf_faces.runtime.embedded_graphs import add_embedded_graph, remove_embedded_graphs
from tf_faces.runtime.model_file import ModelFile, resolve_model_path


@pytest.fixture
def disable_other_graphs(monkeypatch, tmp_path):
    """Returns a function after which only embedded graphs can be loaded."""

    def disable_graphs():
        monkeypatch.setattr(graphs, "_BUNDLED_GRAPHS_DIRECTORY", tmp_path / "missing")
        monkeypatch.setattr(graphs, "find_missing_framework", lambda: "tensorflow")

    return disable_graphs


def get_landmark_spec(model_file):
    return dataclasses.replace(load_landmark_graph_spec("landmarks"), file=model_file)


def create_custom_operator_graph():
    model = schema.ModelT()
    operator_code = schema.OperatorCodeT()
    operator_code.builtinCode = schema.BuiltinOperator.CUSTOM
    operator_code.customCode = "FlexAdd"
    model.operatorCodes = [operator_code]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    ("model", "spec_getters"),
    [
        ("compact", [get_generator_spec]),
        ("refiner", [get_refiner_spec]),
        ("landmarks", [get_landmark_spec]),
        ("lighting", [get_lighting_spec]),
        ("gate", [get_screener_spec, get_classifier_spec]),
    ],
)
def test_converted_model_contains_weights_and_every_graph(cli, tmp_path, disable_other_graphs, model, spec_getters):
    original = ModelFile.load(resolve_model_path(model))
    expected = [graphs.load_graph(get_spec(original)) for get_spec in spec_getters]
    assert cli("export", f"--model={model}", f"--output={tmp_path / 'converted.npz'}").returncode == 0
    disable_other_graphs()
    converted = ModelFile.load(tmp_path / "converted.npz")
    assert remove_embedded_graphs(converted).compute_digest() == original.compute_digest()
    assert [graphs.load_graph(get_spec(converted)) for get_spec in spec_getters] == expected


def test_converted_gate_without_cascade_contains_its_graph(cli, tmp_path, disable_other_graphs):
    screener_file = extract_screener(ModelFile.load(resolve_model_path("gate")))
    screener_file.save(tmp_path / "screener.npz")
    expected = graphs.load_graph(get_screener_spec(screener_file))
    cli("export", f"--model={tmp_path / 'screener.npz'}", f"--output={tmp_path / 'converted.npz'}")
    disable_other_graphs()
    assert graphs.load_graph(get_screener_spec(ModelFile.load(tmp_path / "converted.npz"))) == expected


def test_export_replaces_only_a_converted_model_and_only_with_overwrite(cli, tmp_path):
    model = tmp_path / "best.npz"
    content = resolve_model_path("refiner").read_bytes()
    model.write_bytes(content)
    assert "not an earlier export" in cli("export", f"--model={model}", f"--output={model}", "--overwrite").stderr
    assert model.read_bytes() == content

    output = tmp_path / "converted.npz"
    assert cli("export", f"--model={model}", f"--output={output}").returncode == 0
    digest = ModelFile.load(output).compute_digest()
    assert "use --overwrite" in cli("export", f"--model={output}", f"--output={output}").stderr
    assert cli("export", f"--model={output}", f"--output={output}", "--overwrite").returncode == 0
    assert ModelFile.load(output).compute_digest() == digest
    assert {path.name for path in tmp_path.glob("*.npz")} == {"best.npz", "converted.npz"}


@pytest.mark.parametrize("change", ["weights", "graph_version"])
def test_load_graph_ignores_stale_embedded_graph(monkeypatch, disable_other_graphs, change):
    converted = graphs.embed_graph(load_landmark_graph_spec("landmarks"))
    disable_other_graphs()
    if change == "weights":
        converted.arrays["face/bias"] = converted.arrays["face/bias"] + np.float32(1)
    else:
        monkeypatch.setattr(graphs, "GRAPH_VERSION", graphs.GRAPH_VERSION + 1)
    with pytest.raises(InputError, match="not converted for this version"):
        graphs.load_graph(get_landmark_spec(converted))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        pytest.param(create_custom_operator_graph(), "custom operator 'FlexAdd'", id="custom_operator"),
        pytest.param(create_custom_operator_graph()[:12], "is invalid", id="truncated"),
        pytest.param(bytes(100), "not a LiteRT flatbuffer", id="zeros"),
    ],
)
def test_load_graph_rejects_invalid_embedded_graph(disable_other_graphs, graph, message):
    spec = load_landmark_graph_spec("landmarks")
    model_file = add_embedded_graph(spec.file, spec.key, graphs.strip_weights(graph, {}))
    disable_other_graphs()
    with pytest.raises(InputError, match=message):
        graphs.load_graph(get_landmark_spec(model_file))
