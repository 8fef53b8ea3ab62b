"""A disk cache for training examples that cost much more to compute than a training step."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from tf_faces.runtime.litert import Arrays
from tf_faces.runtime.model_file import ModelFile


class ExampleCache:
    """Stores one file for each index, so that an interrupted run continues where it stopped.

    Args:
        directory: the cache directory. Runs can share one.
        key: everything besides the index that the examples depend on, as JSON values and paths.
    """

    def __init__(self, directory: Path, key: object) -> None:
        self.directory = directory / hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()[:16]

    def load_or_compute(self, index: int, compute_example: Callable[[], Arrays]) -> Arrays:
        """Return the arrays at `index`. `compute_example` must be deterministic."""
        path = self.directory / f"{index:05}.npz"
        if path.exists():
            return ModelFile.load(path, "examples").arrays
        arrays = compute_example()
        ModelFile("examples", {}, arrays).save(path)
        return arrays
