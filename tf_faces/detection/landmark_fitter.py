"""Fitting landmarks to a face whose approximate position is known."""

from pathlib import Path

from tf_faces.detection.face import Face
from tf_faces.detection.landmark_crop import LANDMARK_CROP_SIZE
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.media.image_buffer import ImageBuffer
from tf_faces.runtime.graphs import GraphSpec
from tf_faces.runtime.litert import LiteRuntime, compute_sigmoid
from tf_faces.runtime.model_file import ModelFile, resolve_model_path


def load_landmark_graph_spec(model: str | Path) -> GraphSpec:
    """Load a landmark network, given a bundled model's name, a model file or a run directory."""
    model_file = ModelFile.load(resolve_model_path(model), "landmarks")
    return GraphSpec("tf_faces.networks.landmark_network:LandmarkNetwork.from_file", model_file)


class LandmarkFitter:
    """Runs the landmark network `model` on LiteRT."""

    def __init__(self, model: str | Path = "landmarks") -> None:
        self._runtime = LiteRuntime(load_landmark_graph_spec(model))

    def __call__(self, image: ImageBuffer, crop: Crop) -> Face:
        """Return the face in `crop`, in pixels of `image`. Its confidence is low if `crop` contains no face."""
        outputs = self._runtime("with_mirror", {"image": read_crop(image, crop, LANDMARK_CROP_SIZE)[None]})
        return Face(crop.to_image(outputs["landmarks"][0]), compute_sigmoid(outputs["face"].item()))
