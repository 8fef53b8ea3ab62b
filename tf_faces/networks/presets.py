"""Load any network by its name or path."""

import os
import pkgutil
from pathlib import Path

from tf_faces.inference.lighting_models import load_lighting_file
from tf_faces.inference.model_source import ModelSource, get_network, load_generator_file
from tf_faces.networks.cascade_gate import load_gate
from tf_faces.networks.gate import Gate
from tf_faces.networks.generator import Generator
from tf_faces.networks.keras_file import load_keras_network
from tf_faces.networks.lighting import LightingNetwork
from tf_faces.networks.network import Network
from tf_faces.runtime.model_file import ModelFile, resolve_model_path

# The class for each `ModelFile.kind` that needs no special loader. They are strings because papers/ is a higher layer.
_CLASS_NAMES = {
    "refiner": "tf_faces.networks.refiner:Refiner",
    "landmarks": "tf_faces.networks.landmark_network:LandmarkNetwork",
    "keypoints": "tf_faces.papers.keypoint_network:KeypointNetwork",
}


def from_preset(name: ModelSource, shadow_model: str | Path = "compact") -> Network:
    """Load a network with its weights.

    Args:
        name: a bundled model's name, a `.npz` or `.keras` file, a run directory, the prefix of one of the authors'
            checkpoints, or a live model, which is copied. For a trainer, the result is its network.
        shadow_model: as in `tf-faces light`. Only a lighting head that release 0.2 saved uses it, for its encoder.

    Returns:
        An instance of the class that the model file describes.

    Raises:
        InputError: `name` is not a model, or its weights do not match its config.
    """
    if not isinstance(name, str | os.PathLike):
        network = get_network(name)
        return type(network).from_file(network.to_file())
    path = resolve_model_path(name)
    if path.suffix == ".keras" and path.is_file():
        return load_keras_network(path)
    if path.suffix == ".npz" and path.is_file():
        model_file = ModelFile.load(path)
        if model_file.kind == LightingNetwork.kind:
            return LightingNetwork.from_file(load_lighting_file(name, shadow_model))
        if model_file.kind == Gate.kind:
            return load_gate(model_file)
        if model_file.kind in _CLASS_NAMES:
            return pkgutil.resolve_name(_CLASS_NAMES[model_file.kind]).from_file(model_file)
    return Generator.from_file(load_generator_file(name))
