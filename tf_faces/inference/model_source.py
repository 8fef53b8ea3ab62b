"""Loading the generator that `--model` names, and extracting the screener from a gate's file."""

import dataclasses
import os
import pkgutil
import re
from pathlib import Path
from typing import Any, Protocol

from tf_faces.errors import InputError, UsageError
from tf_faces.inference.config import GateConfig, GeneratorConfig, parse_gate_config
from tf_faces.requirements import require_module
from tf_faces.runtime.model_file import ModelFile, resolve_model_path

DEFAULT_MODEL = "compact"  # The preset name of the bundled generator.
_SCREENER_PREFIX = "gate/"  # The prefix of the screener's weight names in a cascade's file.
# Resolved by name, and only for such a file, because they import TensorFlow.
_CHECKPOINT_LOADER = "tf_faces.papers.reference_checkpoint:load_reference_generator"
_KERAS_FILE_LOADER = "tf_faces.networks.keras_file:load_keras_network"


class KerasModel(Protocol):
    """A network or a trainer from `tf_faces.models`. This layer cannot import their classes."""

    def get_config(self) -> dict[str, Any]: ...


ModelSource = str | Path | KerasModel


def load_model_file(path: Path, kind: str | None = None) -> ModelFile:
    """Like `ModelFile.load`, but also read the network in a `.keras` file."""
    if path.suffix != ".keras":
        return ModelFile.load(path, kind)
    model_file = pkgutil.resolve_name(_KERAS_FILE_LOADER)(path).to_file()
    if kind not in (None, model_file.kind):
        raise InputError(f"{path} contains a {model_file.kind} model, not a {kind} model")
    return model_file


def get_network(model: object) -> Any:
    """Return `model` if it is a `Network`, or its network if it is a `Trainer`. Otherwise raise UsageError."""
    network = getattr(model, "network", model)
    if not hasattr(network, "to_file"):
        raise UsageError(
            f"model must be a name, a path, or a network or trainer of tf_faces.models; received {type(model).__name__}"
        )
    return network


def load_generator_file(model: ModelSource) -> ModelFile:
    """Load a generator's config and weights.

    Args:
        model: a preset name, a `.npz` or `.keras` file, a run directory, a TensorFlow checkpoint of the paper's
            authors, or a generator or its trainer, whose current weights are copied.

    Raises:
        InputError: if the file does not exist or is not a generator.
        UsageError: if the object is not a generator.
    """
    if not isinstance(model, str | os.PathLike):
        return _copy_generator(get_network(model))
    path = resolve_model_path(model)
    checkpoint_prefix = _find_checkpoint_prefix(path)
    if checkpoint_prefix is not None:
        require_module("tensorflow", "reading a checkpoint")
        return pkgutil.resolve_name(_CHECKPOINT_LOADER)(checkpoint_prefix)
    if model == "paper":
        raise InputError(
            "no `paper` weights are shipped; get the authors' from github.com/andrewhou1/BlindShadowRemoval "
            "and give their checkpoint's prefix, such as --model=ckpt-94"
        )
    if not path.is_file():
        raise InputError(
            f"no model at {model}: give `{DEFAULT_MODEL}`, a model file, a run directory or a checkpoint prefix"
        )
    model_file = load_model_file(path, "shadow")
    expected_keys = sorted(field.name for field in dataclasses.fields(GeneratorConfig))
    if sorted(model_file.config) != expected_keys:
        raise InputError(
            f"{path} does not describe a generator: expected the config keys {expected_keys}; "
            f"received {sorted(model_file.config)}"
        )
    return model_file


def extract_screener(gate_file: ModelFile) -> ModelFile:
    """Return a cascade's small network as a separate gate file. Any other gate file is returned unchanged."""
    if isinstance(parse_gate_config(gate_file.config), GateConfig):
        return gate_file
    arrays = {
        name.removeprefix(_SCREENER_PREFIX): array
        for name, array in gate_file.arrays.items()
        if name.startswith(_SCREENER_PREFIX)
    }
    return ModelFile("gate", dataclasses.asdict(GateConfig()), arrays)


def _copy_generator(network: Any) -> ModelFile:
    """Inference rebuilds the class that the config names, so it would ignore the code of a subclass."""
    model_file = network.to_file()
    if model_file.kind != "shadow":
        raise UsageError(f"model must be a generator; received {type(network).__name__}")
    expected_class = pkgutil.resolve_name(network.config.class_name)
    if type(network) is not expected_class:
        raise UsageError(
            f"model must be a {expected_class.__name__}, as its config says; received {type(network).__name__}"
        )
    return model_file


def _find_checkpoint_prefix(path: Path) -> Path | None:
    """Return the prefix of the checkpoint that `path` names, if any.

    `path` can be the prefix itself, one of the checkpoint's files, or a directory with exactly one checkpoint.
    """
    if path.is_dir():
        index_paths = list(path.glob("*.index"))
        return index_paths[0].with_suffix("") if len(index_paths) == 1 else None
    prefix = re.sub(r"\.(index|data-\d+-of-\d+)$", "", str(path))
    return Path(prefix) if Path(f"{prefix}.index").is_file() else None
