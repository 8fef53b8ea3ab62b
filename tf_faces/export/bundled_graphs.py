"""As a program: convert the bundled models into tf_faces/assets/graphs, so that a first run converts nothing."""

from tf_faces.detection.detector import load_detector_graph_spec
from tf_faces.detection.landmark_fitter import load_landmark_graph_spec
from tf_faces.inference.generator_runtime import get_generator_spec
from tf_faces.inference.lighting_estimator import get_lighting_spec
from tf_faces.inference.lighting_models import load_lighting_file
from tf_faces.inference.litert_backend import get_classifier_spec, get_refiner_spec, get_screener_spec
from tf_faces.inference.model_source import load_generator_file
from tf_faces.runtime.graphs import GraphSpec, bundle_graphs
from tf_faces.runtime.model_file import ModelFile, resolve_model_path


def get_bundled_graph_specs() -> dict[str, GraphSpec]:
    """Return the spec of each bundled graph, by the stem of its file name."""
    gate_file = ModelFile.load(resolve_model_path("gate"))
    return {
        "lighting": get_lighting_spec(load_lighting_file("lighting")),
        "lighting_head": get_lighting_spec(load_lighting_file("lighting_head")),
        "detector": load_detector_graph_spec(),
        "landmarks": load_landmark_graph_spec("landmarks"),
        "screener": get_screener_spec(gate_file),
        "classifier": get_classifier_spec(gate_file),
        "compact": get_generator_spec(load_generator_file("compact")),
        "refiner": get_refiner_spec(ModelFile.load(resolve_model_path("refiner"))),
    }


if __name__ == "__main__":
    bundle_graphs(get_bundled_graph_specs())
