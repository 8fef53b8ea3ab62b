"""Read the TensorFlow checkpoints of the paper's reference implementation."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from tf_faces.errors import InputError
from tf_faces.inference.config import GeneratorConfig
from tf_faces.networks.startup import start_keras
from tf_faces.runtime.model_file import ModelFile

_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_BOTTLENECK_KERNEL_NAME = "res_stack_0/conv1/kernel"  # The first layer that receives shared features.
_INPUT_WIDTH_WITHOUT_SHARING = 99  # That layer's input channels: 96 of the encoder and 3 of the UV map.


def read_reference_checkpoint(prefix: Path) -> dict[str, np.ndarray]:
    """Read every weight of a checkpoint, without the optimizer state.

    Args:
        prefix: the checkpoint's path without its suffixes, such as `ckpt-94`.

    Returns:
        The arrays, keyed as in `get_named_weights`: `res_stack/0/` becomes `res_stack_0/`.

    Raises:
        InputError: the checkpoint is incomplete or corrupt.
    """
    start_keras()
    import tensorflow as tf

    try:
        reader = tf.train.load_checkpoint(str(prefix))
        return {
            re.sub(r"/(\d+)/", r"_\1/", key.removesuffix(_VALUE_SUFFIX)): reader.get_tensor(key)
            for key in reader.get_variable_to_shape_map()
            if key.endswith(_VALUE_SUFFIX) and "OPTIMIZER" not in key
        }
    except (tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(f"{prefix} is not a complete TensorFlow checkpoint") from error


def load_reference_generator(prefix: Path) -> ModelFile:
    """Return the generator of the checkpoint at `prefix` as a model file. Sharing is inferred from the shapes."""
    checkpoint = read_reference_checkpoint(prefix)
    arrays = {
        key.removeprefix("generator/"): array for key, array in checkpoint.items() if key.startswith("generator/")
    }
    if _BOTTLENECK_KERNEL_NAME not in arrays:
        raise InputError(
            f"{prefix} is not a checkpoint of the authors' generator: it has no generator/{_BOTTLENECK_KERNEL_NAME}"
        )
    has_sharing = arrays[_BOTTLENECK_KERNEL_NAME].shape[2] != _INPUT_WIDTH_WITHOUT_SHARING
    return ModelFile("shadow", dataclasses.asdict(GeneratorConfig.named("paper", sharing=has_sharing)), arrays)
