"""The file format of models and checkpoints: an `.npz` of arrays with a JSON header. It contains no code."""

import dataclasses
import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tf_faces.errors import InputError
from tf_faces.files import write_atomically

FORMAT_VERSION = 1
BUNDLED_WEIGHTS_DIRECTORY = Path(__file__).parent.parent / "assets" / "weights"
# In a run directory: the model with the best validation score.
BEST_FILENAME = "best.npz"
# In a run directory: the most recent model.
LAST_FILENAME = "last.npz"
# The archive entry that contains the format version, the kind and the config.
_HEADER_ENTRY = "header.json"


def resolve_model_path(name: str | Path) -> Path:
    """Return the model file that `name` refers to.

    Args:
        name: The name of a bundled model (as a string), a run directory, or a path.

    Returns:
        The bundled file; or the run directory's best model, else its last; or `name` as a path, which may not exist.
    """
    if isinstance(name, str) and name.isidentifier():
        bundled_path = BUNDLED_WEIGHTS_DIRECTORY / f"{name}.npz"
        if bundled_path.is_file():
            return bundled_path
    path = Path(name).expanduser()
    for filename in (BEST_FILENAME, LAST_FILENAME):
        if (path / filename).is_file():
            return path / filename
    return path


@dataclasses.dataclass(frozen=True)
class ModelFile:
    """The contents of a model file.

    Attributes:
        kind: The model type, such as "shadow", "gate" or "checkpoint", under its key in the header.
        config: JSON-serialisable settings, from which the network is built.
        arrays: The weights, by name.
    """

    kind: str
    config: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def compute_digest(self) -> str:
        """Return a hexadecimal SHA-256 of the config and the arrays."""
        digest = hashlib.sha256(json.dumps(self.config, sort_keys=True).encode())
        for name in sorted(self.arrays):
            digest.update(np.ascontiguousarray(self.arrays[name]).data)
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        """Write the file atomically."""
        header = json.dumps({"format": FORMAT_VERSION, "kind": self.kind, "config": self.config})
        entries: dict[str, Any] = {_HEADER_ENTRY: np.array(header), **self.arrays}
        with write_atomically(path) as partial_path, partial_path.open("wb") as file:
            np.savez(file, **entries)

    @classmethod
    def load(cls, path: Path, kind: str | None = None) -> "ModelFile":
        """Read a file of this release or an earlier one.

        Args:
            path: The `.npz` file.
            kind: The expected model type, or None to accept any.

        Raises:
            InputError: The file is unreadable, has a newer format, or is not of `kind`.
        """
        try:
            with np.load(path, allow_pickle=False) as archive:
                header = json.loads(str(archive[_HEADER_ENTRY]))
                arrays = {name: archive[name] for name in archive.files if name != _HEADER_ENTRY}
            version = header["format"]
            model_file = cls(header["kind"], header["config"], arrays)
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is not a tf-faces model file") from error
        if version > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer tf-faces (format {version}); upgrade to open it")
        if kind not in (None, model_file.kind):
            raise InputError(f"{path} contains a {model_file.kind} model, not a {kind} model")
        return _migrate_file(model_file)


def _migrate_file(file: ModelFile) -> ModelFile:
    """Add the settings that files of earlier releases leave implicit. No other code depends on those defaults."""
    config = file.config
    if file.kind == "shadow":
        config = {"lift": 1.2, "deep": False, "encoder": "plain", "exposure_inputs": False} | config
    elif file.kind == "refiner":
        config = {"architecture": "octaves"} | config
    elif file.kind == "checkpoint":
        implicit_settings = {"ShadowTask": {"encoder": "plain"}, "RefinerTask": {"refiner_architecture": "octaves"}}
        settings = config["settings"]
        config = config | {"settings": implicit_settings.get(settings.get("task"), {}) | settings}
    return dataclasses.replace(file, config=config)
