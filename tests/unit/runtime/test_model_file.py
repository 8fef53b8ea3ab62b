import json

import numpy as np
import pytest

from tf_faces.errors import InputError
from tf_faces.runtime.model_file import ModelFile, resolve_model_path


def write_model_file(path, version, weight, kind="lighting"):
    header = json.dumps({"format": version, "kind": kind, "config": {"a": 1}})
    np.savez(path, **{"header.json": header, "weight": weight})
    return path


def test_load_reads_format_1(tmp_path):
    model_file = ModelFile.load(write_model_file(tmp_path / "model.npz", 1, np.arange(3.0)), "lighting")
    assert model_file.config == {"a": 1}
    assert model_file.arrays["weight"].tolist() == [0, 1, 2]


def test_load_adds_the_implicit_config_of_earlier_releases(tmp_path):
    model_file = ModelFile.load(write_model_file(tmp_path / "model.npz", 1, np.zeros(1), "shadow"), "shadow")
    assert model_file.config == {"a": 1, "lift": 1.2, "deep": False, "encoder": "plain", "exposure_inputs": False}


def test_load_rejects_newer_format(tmp_path):
    with pytest.raises(InputError, match="newer"):
        ModelFile.load(write_model_file(tmp_path / "model.npz", 2, np.zeros(1)))


def test_load_rejects_unexpected_kind(tmp_path):
    with pytest.raises(InputError, match="not a landmarks model"):
        ModelFile.load(write_model_file(tmp_path / "model.npz", 1, np.zeros(1)), "landmarks")


def test_load_does_not_unpickle_objects(tmp_path):
    marker_path = tmp_path / "unpickled"

    class MarkerWriter:
        def __reduce__(self):
            return marker_path.touch, ()

    with pytest.raises(InputError, match="not a tf-faces model"):
        ModelFile.load(write_model_file(tmp_path / "model.npz", 1, np.array([MarkerWriter()], object)))
    assert not marker_path.exists()


def test_resolve_model_path_prefers_best_model_of_run_directory(tmp_path):
    (tmp_path / "last.npz").touch()
    assert resolve_model_path(tmp_path).name == "last.npz"
    (tmp_path / "best.npz").touch()
    assert resolve_model_path(str(tmp_path)).name == "best.npz"
