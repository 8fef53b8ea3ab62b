"""The base class of every network that is saved, compiled or exported."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import keras
import numpy as np

from tf_faces.errors import InputError
from tf_faces.networks.blocks import Tensors
from tf_faces.runtime.litert import Arrays, Runtime
from tf_faces.runtime.model_file import ModelFile

# A function from named tensors to named tensors, and each input's shape or, unless it is float32, its InputSpec.
Signature = tuple[Callable[[Tensors], Tensors], Mapping[str, Any]]


class Network(keras.Model):
    """A model that maps a dict of tensors to a dict of tensors, and converts to and from a `ModelFile`.

    Attributes:
        kind: the model type that is stored in the file's header.
    """

    kind: ClassVar[str]

    def __init__(self) -> None:
        super().__init__(name=self.kind, autocast=False)

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each input, without the batch axis."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)

    @classmethod
    def from_file(cls, model_file: ModelFile) -> Self:
        network = cls.from_config(model_file.config)
        network.assign(model_file.arrays)
        return network

    def save_to_preset(self, path: str | Path) -> None:
        """Write a `.npz` file for `from_preset` and `--model`."""
        self.to_file().save(Path(path))

    def build(self, *_: Any) -> None:
        pass

    def create_weights(self) -> None:
        # A batch of one is slow with oneDNN; see `start_keras`.
        self({name: np.zeros((2, *shape), np.float32) for name, shape in self.input_shapes().items()})

    def freeze(self) -> None:
        """Precompute constants from the weights. The converter calls this, and the weights must not change after it."""

    def get_serving_signatures(self) -> dict[str, Signature]:
        """Return the signatures of an export, by name. They accept any batch size."""
        shapes = {name: (None, *shape) for name, shape in self.input_shapes().items()}
        return {"serving_default": (lambda inputs: self(inputs), shapes)}

    def get_runtime_signatures(self) -> dict[str, Signature]:
        """Return the signatures of the LiteRT graph that the library runs, by name."""
        return self.get_serving_signatures()

    def create_eager_runtime(self) -> Runtime:
        """Return a runtime that calls the runtime signatures in Keras, for weights that are still being trained."""
        signatures = self.get_runtime_signatures()

        def run_signature(signature_name: str, arrays: Arrays) -> Arrays:
            function, shapes = signatures[signature_name]
            # A batch of one is slow with oneDNN; see `start_keras`.
            copy_count = 2 if all(shape[0] == 1 for shape in shapes.values()) else 1
            inputs = {name: keras.ops.repeat(arrays[name].astype(np.float32), copy_count, axis=0) for name in shapes}
            return {name: np.array(value)[:1] for name, value in function(inputs).items()}

        return run_signature

    def to_file(self) -> ModelFile:
        arrays = {name: np.array(variable.numpy()) for name, variable in get_named_weights(self).items()}
        return ModelFile(self.kind, self.get_config(), arrays)

    def assign(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Set every weight from `arrays`, whose keys are those of `get_named_weights`."""
        assign_variables(get_named_weights(self), arrays)


def get_named_weights(layer: keras.Layer, prefix: str = "") -> dict[str, keras.Variable]:
    """Return the weights of `layer`, keyed by `prefix` and their path of layer names, such as "up2/bnorm/gamma"."""
    attributes = [value for name, value in vars(layer).items() if not name.startswith("_")]
    children = [value for value in keras.tree.flatten(attributes) if isinstance(value, keras.Layer)]
    child_weight_ids = {id(weight) for child in children for weight in child.weights}
    weights = {prefix + weight.name: weight for weight in layer.weights if id(weight) not in child_weight_ids}
    for child in children:
        child_prefix = f"{child.name}/" if getattr(child, "prefixes_weight_names", True) else ""
        weights |= get_named_weights(child, prefix + child_prefix)
    return weights


def assign_variables(variables: Mapping[str, keras.Variable], arrays: Mapping[str, np.ndarray]) -> None:
    """Set every variable from the array of the same name, or set none. Extra arrays are ignored.

    Raises:
        InputError: an array is missing or has another shape.
    """
    for name, variable in variables.items():
        expected_shape = tuple(variable.shape)
        if name not in arrays or arrays[name].shape != expected_shape:
            received = f"shape {arrays[name].shape}" if name in arrays else "no such array"
            raise InputError(
                f"the saved weights do not fit this network: {name} must have shape {expected_shape}; "
                f"received {received}"
            )
    for name, variable in variables.items():
        variable.assign(arrays[name])
