"""Writing a model file that contains its own LiteRT graphs, so that it runs without TensorFlow."""

import dataclasses
from pathlib import Path

from tf_faces.detection.landmark_fitter import load_landmark_graph_spec
from tf_faces.errors import InputError, UsageError
from tf_faces.files import get_file_status, is_file, resolve_link_target
from tf_faces.inference.config import CascadeGateConfig, parse_gate_config
from tf_faces.inference.generator_runtime import get_generator_spec
from tf_faces.inference.lighting_estimator import get_lighting_spec
from tf_faces.inference.lighting_models import load_lighting_file
from tf_faces.inference.litert_backend import get_classifier_spec, get_refiner_spec, get_screener_spec
from tf_faces.inference.model_source import load_generator_file
from tf_faces.jobs.options import ExportOptions
from tf_faces.jobs.publishing import write_recorded_file
from tf_faces.runtime.embedded_graphs import has_embedded_graph
from tf_faces.runtime.graphs import GraphSpec, embed_graph
from tf_faces.runtime.model_file import ModelFile, resolve_model_path
from tf_faces.runtime.stderr import suppress_stderr

CONVERTED_MODEL_SUFFIX = ".npz"


def convert_model(options: ExportOptions) -> None:
    """Write the weights and graphs of `options.model` to the model file `options.output`."""
    _check_output(options.output, options.overwrite)
    with suppress_stderr():  # Reading a TensorFlow checkpoint imports TensorFlow, which logs.
        spec = _load_graph_spec(options.model, options.shadow_model)
    model_file = _embed_gate_graphs(spec.file) if spec.file.kind == "gate" else embed_graph(spec)
    with write_recorded_file(resolve_link_target(options.output)) as partial:
        model_file.save(partial)


def _check_output(output: Path, overwrite: bool) -> None:
    """Raise UsageError unless `output` is unused, or is a converted model and `overwrite` is set."""
    if get_file_status(output) is None:
        return
    try:
        is_converted = is_file(output) and has_embedded_graph(ModelFile.load(output))
    except InputError:
        is_converted = False
    if not is_converted:
        raise UsageError(f"{output} exists and is not an earlier export")
    if not overwrite:
        raise UsageError(f"{output} exists; use --overwrite to replace it")


def _load_graph_spec(model: str, shadow_model: str) -> GraphSpec:
    """Return the spec that inference loads for `model`. For a gate it is the classifier's, with the full file."""
    path = resolve_model_path(model)
    if path.suffix == ".npz" and path.is_file():
        model_file = ModelFile.load(path)
        match model_file.kind:
            case "gate":
                return get_classifier_spec(model_file)
            case "refiner":
                return get_refiner_spec(model_file)
            case "landmarks":
                return load_landmark_graph_spec(model)
            case "lighting":
                return get_lighting_spec(load_lighting_file(model, shadow_model))
    return get_generator_spec(load_generator_file(model))


def _embed_gate_graphs(gate_file: ModelFile) -> ModelFile:
    """Return `gate_file` with the screener's graph and, for a cascade, the classifier's."""
    screener_file = embed_graph(get_screener_spec(gate_file))
    if not isinstance(parse_gate_config(gate_file.config), CascadeGateConfig):
        return screener_file
    cascade_file = embed_graph(get_classifier_spec(gate_file))
    # `extract_screener` selects the arrays with this prefix, so it also finds the screener's graph.
    screener_arrays = {f"gate/{name}": array for name, array in screener_file.arrays.items()}
    return dataclasses.replace(cascade_file, arrays=cascade_file.arrays | screener_arrays)
