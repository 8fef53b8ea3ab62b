"""A generator's training examples as a `tf.data.Dataset`, for `fit` and `evaluate`."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tf_faces.errors import UsageError
from tf_faces.inference.config import GeneratorConfig
from tf_faces.training.shadow_batches import ShadowBatchSampler
from tf_faces.training.task_configs import ShadowTrainingConfig

if TYPE_CHECKING:
    import tensorflow as tf

Directories = str | Path | Sequence[str | Path]


def shadow_dataset(
    config: GeneratorConfig, portraits: Directories = (), pairs: Directories = (), seed: int = 0
) -> "tf.data.Dataset":
    """Create an infinite, unbatched dataset for a `ShadowTrainer`.

    Args:
        config: the generator's config, which sets the crop.
        portraits: one or more directories of shadow-free portraits with landmarks, on which shadows are synthesised.
        pairs: one or more directories of real pairs, with input/ and gt/. With `portraits`, they are half of the data.
        seed: each example is a pure function of this and its index.

    Returns:
        Dicts of float32 tensors: `image`, `clean` and `matte` (size × size × 3, in [0, 1]), the face maps, and the
        auxiliary targets.
    """
    import tensorflow as tf

    if not (portraits or pairs):
        raise UsageError("portraits, pairs or both must name a directory; received neither")
    training_config = ShadowTrainingConfig(paired_data=_convert_to_paths(pairs))
    sampler = ShadowBatchSampler(training_config, _convert_to_paths(portraits), config)

    def create_example(index: int) -> dict[str, np.ndarray]:
        batch = sampler(np.random.default_rng([seed, index]), 1, grouped=False)
        return {name: array[0, 0] for name, array in batch.items()}

    specs = {name: tf.TensorSpec(array.shape) for name, array in create_example(0).items()}
    return tf.data.Dataset.from_generator(lambda: map(create_example, itertools.count()), output_signature=specs)


def _convert_to_paths(directories: Directories) -> tuple[Path, ...]:
    return (Path(directories),) if isinstance(directories, str | os.PathLike) else tuple(map(Path, directories))
