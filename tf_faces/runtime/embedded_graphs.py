"""Storing a LiteRT graph in a model file, as extra arrays beside the weights.

A graph is two uint8 arrays: `litert_graph/KEY/kept` and, as UTF-8 JSON, `litert_graph/KEY/holes`. `strip_weights`
defines both. KEY is the `GraphSpec.key`, so a graph is used only with its own weights and its own GRAPH_VERSION.
"""

import dataclasses
import json

import numpy as np

from tf_faces.runtime.model_file import ModelFile

_PREFIX = "litert_graph/"


def has_embedded_graph(model_file: ModelFile) -> bool:
    return any(_PREFIX in name for name in model_file.arrays)


def remove_embedded_graphs(model_file: ModelFile) -> ModelFile:
    """Return `model_file` with only its weights."""
    weights = {name: array for name, array in model_file.arrays.items() if _PREFIX not in name}
    return dataclasses.replace(model_file, arrays=weights)


def add_embedded_graph(model_file: ModelFile, key: str, graph_file: ModelFile) -> ModelFile:
    """Return `model_file` with `graph_file`, a result of `strip_weights`, stored under `key`."""
    graph_arrays = {
        f"{_PREFIX}{key}/kept": graph_file.arrays["kept"],
        f"{_PREFIX}{key}/holes": np.frombuffer(json.dumps(graph_file.config["holes"]).encode(), np.uint8),
    }
    return dataclasses.replace(model_file, arrays=model_file.arrays | graph_arrays)


def get_embedded_graph(model_file: ModelFile, key: str) -> ModelFile | None:
    """Return the graph file that is stored under `key`, or None if there is none."""
    if f"{_PREFIX}{key}/kept" not in model_file.arrays:
        return None
    holes = json.loads(model_file.arrays[f"{_PREFIX}{key}/holes"].tobytes())
    return ModelFile("graph", {"holes": holes}, {"kept": model_file.arrays[f"{_PREFIX}{key}/kept"]})


def check_builtin_operators(graph: bytes) -> None:
    """Raise ValueError unless `graph` is a LiteRT flatbuffer with only built-in operators.

    A custom operator could name a TensorFlow operation, and some of those read files, write files or call Python.
    """
    from ai_edge_litert.schema_py_generated import Model

    if not Model.ModelBufferHasIdentifier(graph, 0):
        raise ValueError("it is not a LiteRT flatbuffer")
    model = Model.GetRootAs(graph)
    for index in range(model.OperatorCodesLength()):
        if (name := model.OperatorCodes(index).CustomCode()) is not None:
            raise ValueError(f"it has the custom operator {name.decode(errors='replace')!r}")
