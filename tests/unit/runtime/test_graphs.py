import importlib.metadata
import shutil

import numpy as np
import pytest

from tf_faces.detection.landmark_fitter import load_landmark_graph_spec
from tf_faces.export.bundled_graphs import get_bundled_graph_specs
from tf_faces.runtime import graphs
from tf_faces.runtime.model_file import ModelFile


@pytest.fixture(scope="module")
def bundled_specs():
    return get_bundled_graph_specs()


@pytest.fixture
def conversions(tmp_path, monkeypatch):
    """The specs that are passed to a stub converter. The cache starts empty."""
    converted_specs = []

    def convert_network(spec):
        converted_specs.append(spec)
        return bytes(range(256)) * 40

    monkeypatch.setattr(graphs, "_convert_network", convert_network)
    monkeypatch.setenv("TF_FACES_CACHE", str(tmp_path / "cache"))
    return converted_specs


@pytest.fixture
def graphs_directory(tmp_path, monkeypatch):
    """A writable copy of the bundled graphs, which replaces them."""
    directory = shutil.copytree(graphs._BUNDLED_GRAPHS_DIRECTORY, tmp_path / "graphs")
    monkeypatch.setattr(graphs, "_BUNDLED_GRAPHS_DIRECTORY", directory)
    return directory


@pytest.fixture
def custom_spec():
    """The spec of a model that has no bundled graph."""
    spec = load_landmark_graph_spec("landmarks")
    arrays = spec.file.arrays | {"face/bias": spec.file.arrays["face/bias"] + 1}
    return graphs.GraphSpec(spec.loader, ModelFile("landmarks", {}, arrays))


def test_load_bundled_graph_finds_every_bundled_model(bundled_specs):
    missing_names = [name for name, spec in bundled_specs.items() if not graphs.load_bundled_graph(spec)]
    assert missing_names == [], "run `make graphs`"


def test_bundled_weights_and_graphs_are_under_70_mb(root):
    paths = [path for name in ("weights", "graphs") for path in (root / "tf_faces/assets" / name).iterdir()]
    assert sum(path.stat().st_size for path in paths) < 70e6


def test_restore_weights_inverts_strip_weights(bundled_specs):
    spec = bundled_specs["classifier"]
    graph = graphs.load_graph(spec)
    graph_file = graphs.strip_weights(graph, spec.file.arrays)
    assert graph_file.arrays["kept"].size < len(graph) / 10
    assert graphs.restore_weights(graph_file, spec.file.arrays) == graph


@pytest.mark.parametrize(("name", "is_stripped"), [("detector", True), ("screener", True), ("refiner", False)])
def test_bundle_graphs_strips_only_third_party_and_large_graphs(bundled_specs, graphs_directory, name, is_stripped):
    spec = bundled_specs[name]
    expected = graphs.load_graph(spec)
    graphs.bundle_graphs({"copy": spec})
    assert bool(ModelFile.load(graphs_directory / "copy.npz").config["holes"]) == is_stripped
    assert graphs.load_bundled_graph(spec) == expected


def test_load_graph_ignores_corrupt_bundled_graph(graphs_directory, conversions):
    spec = load_landmark_graph_spec("landmarks")
    graphs.load_graph(spec)
    assert not conversions
    path = graphs_directory / "landmarks.npz"
    data = np.fromfile(path, np.uint8)
    data[len(data) // 2] ^= 1
    data.tofile(path)
    graphs.load_graph(spec)
    assert len(conversions) == 1


def test_load_graph_replaces_truncated_or_corrupt_cache_file(tmp_path, conversions, custom_spec):
    graphs.load_graph(custom_spec)
    (path,) = (tmp_path / "cache").iterdir()
    valid_data = path.read_bytes()
    corrupt_data = valid_data[:5000] + bytes(99) + valid_data[5099:]
    for expected_count, data in enumerate((valid_data, valid_data[:5000], corrupt_data, b""), 1):
        path.write_bytes(data)
        graphs.load_graph(custom_spec)
        assert len(conversions) == expected_count
        assert path.read_bytes() == valid_data


def test_load_graph_converts_again_when_library_versions_change(monkeypatch, conversions, custom_spec):
    for version in ("1", "2", "2"):
        monkeypatch.setattr(importlib.metadata, "version", lambda _, version=version: version)
        graphs.load_graph(custom_spec)
    assert len(conversions) == 2


def test_key_changes_with_the_graph_version_and_the_weights(monkeypatch, custom_spec):
    keys = {load_landmark_graph_spec("landmarks").key, custom_spec.key}
    monkeypatch.setattr(graphs, "GRAPH_VERSION", graphs.GRAPH_VERSION + 1)
    assert len(keys | {load_landmark_graph_spec("landmarks").key}) == 3
