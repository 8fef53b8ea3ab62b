"""Loading a LiteRT graph from the package, the model file or the user's cache, or by converting the network."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

from tf_faces.errors import InputError
from tf_faces.files import write_atomically
from tf_faces.requirements import find_missing_framework
from tf_faces.runtime.embedded_graphs import (
    add_embedded_graph,
    check_builtin_operators,
    get_embedded_graph,
    remove_embedded_graphs,
)
from tf_faces.runtime.model_file import ModelFile

# Increment this when a change to the code alters what any graph computes, then run `make graphs`.
GRAPH_VERSION = 2

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_BUNDLED_GRAPHS_DIRECTORY = _PACKAGE_DIRECTORY / "assets" / "graphs"
# Maps each `GraphSpec.key` to the filename of its bundled graph.
_INDEX_FILENAME = "index.json"
# A new version of any of these distributions invalidates the cached graphs.
_CONVERTER_DISTRIBUTIONS = ("keras", "ai-edge-litert", "tensorflow")
# The length of the SHA-256 digest that ends a cache file, in bytes.
_CHECKSUM_LENGTH = 32
# A graph above this size, in bytes, is bundled without its weights, so that the package does not store them twice.
_MAX_UNSTRIPPED_GRAPH_SIZE = 2 * 2**20
# Model kinds whose weights belong to another package, and are never bundled.
_THIRD_PARTY_KINDS = ("detector",)
# An array with fewer elements is not stripped.
_MIN_STRIPPED_ELEMENT_COUNT = 16
# LiteRT's axis orders, keyed by rank. Rank 4 lists a depthwise, a standard and a transposed convolution.
_AXIS_ORDERS: dict[int, list[tuple[int, ...]]] = {1: [(0,)], 2: [(1, 0)], 4: [(0, 1, 2, 3), (3, 0, 1, 2), (2, 0, 1, 3)]}

_conversion_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class GraphSpec:
    """Identifies the graph of a network's runtime signatures.

    Attributes:
        loader: The "module:callable" that builds the Keras network from `file`. Only the converter imports it.
        file: The network's config and weights.
    """

    loader: str
    file: ModelFile

    @functools.cached_property
    def key(self) -> str:
        """A digest of the model's config and weights, and of GRAPH_VERSION."""
        description = f"{GRAPH_VERSION} {self.file.kind} {remove_embedded_graphs(self.file).compute_digest()}"
        return hashlib.sha256(description.encode()).hexdigest()[:20]


def load_graph(spec: GraphSpec) -> bytes:
    """Return the LiteRT flatbuffer for `spec`. Converts and caches it if it is not bundled, embedded or cached.

    Raises:
        InputError: The embedded graph is invalid, or the conversion failed or needs TensorFlow.
    """
    return load_bundled_graph(spec) or _load_embedded_graph(spec) or _load_cached_graph(spec)


def embed_graph(spec: GraphSpec) -> ModelFile:
    """Return `spec.file` with its graph, which replaces any embedded graphs. The weights are stored only once."""
    model_file = remove_embedded_graphs(spec.file)
    return add_embedded_graph(model_file, spec.key, strip_weights(load_graph(spec), model_file.arrays))


def load_bundled_graph(spec: GraphSpec) -> bytes | None:
    """Return the bundled flatbuffer for `spec.key`, or None if there is none or its file fails the zip checksum."""
    with contextlib.suppress(OSError, ValueError, KeyError, InputError):
        filename = json.loads((_BUNDLED_GRAPHS_DIRECTORY / _INDEX_FILENAME).read_bytes())[spec.key]
        return restore_weights(ModelFile.load(_BUNDLED_GRAPHS_DIRECTORY / filename, "graph"), spec.file.arrays)
    return None


def bundle_graphs(specs: dict[str, GraphSpec]) -> None:
    """Write each graph into the package as NAME.npz, and replace the index.

    Args:
        specs: All graphs to bundle, keyed by NAME.
    """
    for name, spec in specs.items():
        graph = load_graph(spec)
        needs_stripping = spec.file.kind in _THIRD_PARTY_KINDS or len(graph) > _MAX_UNSTRIPPED_GRAPH_SIZE
        graph_file = strip_weights(graph, spec.file.arrays if needs_stripping else {})
        graph_file.save(_BUNDLED_GRAPHS_DIRECTORY / f"{name}.npz")
    index = {spec.key: f"{name}.npz" for name, spec in specs.items()}
    (_BUNDLED_GRAPHS_DIRECTORY / _INDEX_FILENAME).write_text(json.dumps(index, indent=2) + "\n")


def strip_weights(graph: bytes, weights: dict[str, np.ndarray]) -> ModelFile:
    """Remove every occurrence of `weights` from a flatbuffer.

    Weights that the converter has folded, such as those of batch normalisation, do not occur verbatim and remain.

    Args:
        graph: A LiteRT flatbuffer.
        weights: The arrays to remove, by name. With none, the graph is stored in full.

    Returns:
        A file of kind "graph". Its array `kept` contains the remaining bytes. Its config entry `holes` lists the
        (offset in `kept`, weight name, axis order) of each removed weight.
    """
    matches = []
    for name, array in weights.items():
        if array.size < _MIN_STRIPPED_ELEMENT_COUNT:
            continue
        for axis_order in _AXIS_ORDERS.get(array.ndim, []):
            weight_bytes = _serialize_weight(weights, name, axis_order)
            start = graph.find(weight_bytes)
            while start >= 0:
                end = start + len(weight_bytes)
                matches.append((start, end, name, axis_order))
                start = graph.find(weight_bytes, end)

    remaining_bytes = bytearray()
    weight_offsets = []
    position = 0
    for start, end, name, axis_order in sorted(matches):
        if start >= position:
            remaining_bytes += graph[position:start]
            weight_offsets.append((len(remaining_bytes), name, axis_order))
            position = end
    remaining_bytes += graph[position:]
    return ModelFile("graph", {"holes": weight_offsets}, {"kept": np.frombuffer(remaining_bytes, np.uint8)})


def restore_weights(graph_file: ModelFile, weights: dict[str, np.ndarray]) -> bytes:
    """Return the flatbuffer from which `strip_weights` made `graph_file`."""
    remaining_bytes = graph_file.arrays["kept"].tobytes()
    chunks = []
    position = 0
    for offset, name, axis_order in graph_file.config["holes"]:
        chunks += [remaining_bytes[position:offset], _serialize_weight(weights, name, axis_order)]
        position = offset
    return b"".join([*chunks, remaining_bytes[position:]])


def _serialize_weight(weights: dict[str, np.ndarray], name: str, axis_order: tuple[int, ...]) -> bytes:
    """Return a weight as LiteRT stores it. The converter multiplies MobileNet's kernels by their `scale` weights."""
    scale = weights.get(name.removesuffix("kernel") + "scale")
    array = weights[name] if scale is None else weights[name] * scale
    return array.transpose(axis_order).tobytes()


def _load_embedded_graph(spec: GraphSpec) -> bytes | None:
    """Return the flatbuffer that `embed_graph` stored in `spec.file`, or None if there is none for `spec.key`."""
    try:
        graph_file = get_embedded_graph(spec.file, spec.key)
        if graph_file is None:
            return None
        graph = restore_weights(graph_file, spec.file.arrays)
        check_builtin_operators(graph)
    except (ValueError, LookupError, TypeError, AttributeError, struct.error) as error:
        raise InputError(f"the graph in the {spec.file.kind} model's file is invalid: {error}") from error
    return graph


def _load_cached_graph(spec: GraphSpec) -> bytes:
    """Return the graph from the user's cache, converting the network if the file is missing or corrupt."""
    import importlib.metadata

    import platformdirs

    if find_missing_framework():
        raise InputError(
            f"the {spec.file.kind} model is not converted for this version of tf-faces, and converting needs "
            "TensorFlow; on a full install, run `tf-faces export --model=MODEL --output=NAME.npz`, and use NAME.npz"
        )
    cache_directory = Path(os.environ.get("TF_FACES_CACHE") or platformdirs.user_cache_dir("tf-faces"))
    versions = "-".join(map(importlib.metadata.version, _CONVERTER_DISTRIBUTIONS))
    path = cache_directory / f"{spec.file.kind}-{spec.key}-{versions}.tflite"
    with _conversion_lock:
        with contextlib.suppress(OSError):
            data = path.read_bytes()
            graph = data[:-_CHECKSUM_LENGTH]
            if hashlib.sha256(graph).digest() == data[-_CHECKSUM_LENGTH:]:
                return graph
        graph = _convert_network(spec)
        try:
            with write_atomically(path) as partial_path:
                partial_path.write_bytes(graph + hashlib.sha256(graph).digest())
        except OSError:
            message = f"tf-faces: cannot write to {cache_directory}; set TF_FACES_CACHE to a writable directory"
            print(message, file=sys.stderr)
    return graph


def _convert_network(spec: GraphSpec) -> bytes:
    """Run the converter in a subprocess, which keeps TensorFlow's memory and log messages out of this process."""
    print(f"tf-faces: compiling the {spec.file.kind} model; this happens once", file=sys.stderr)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.npz")
        output_path = Path(directory, "model.tflite")
        spec.file.save(model_path)
        # -P keeps the working directory, which may contain untrusted modules, off the import path.
        command = [sys.executable, "-P", "-m", "tf_faces.export.converter"]
        command += [spec.loader, str(model_path), str(output_path)]
        environment = os.environ | {
            "KERAS_BACKEND": "tensorflow",
            "PYTHONPATH": os.pathsep.join([*filter(None, sys.path), str(_PACKAGE_DIRECTORY.parent)]),
            "CUDA_VISIBLE_DEVICES": "-1",
        }
        process = subprocess.run(
            command, env=environment, cwd=directory, capture_output=True, text=True, errors="replace"
        )
        if process.returncode:
            error_lines = process.stderr.strip().splitlines() or [f"status {process.returncode}"]
            raise InputError(f"cannot compile the {spec.file.kind} model: {error_lines[-1]}")
        return output_path.read_bytes()
