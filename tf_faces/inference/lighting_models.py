"""Loading lighting models. A lighting head's file includes the encoder of the generator that it was trained on."""

import hashlib
from pathlib import Path
from typing import Any

from tf_faces.errors import InputError
from tf_faces.inference.config import DEFAULT_LIGHTING_MODEL, LEAST_SQUARES_MODEL, GeneratorConfig
from tf_faces.inference.lighting_estimator import LightingRuntime
from tf_faces.inference.model_source import DEFAULT_MODEL, load_generator_file
from tf_faces.runtime.litert import Arrays
from tf_faces.runtime.model_file import ModelFile, resolve_model_path

# The prefixes of the encoder's weight names, in either `compact` generator.
_ENCODER_PREFIXES = ("stem/", "down1/", "down1_mix/", "down2/", "encoder/", "fine_stem/")


def load_lighting_runtime(
    model: str | Path = DEFAULT_LIGHTING_MODEL, shadow_model: str | Path = DEFAULT_MODEL
) -> LightingRuntime:
    """Load an estimator. `model` is LEAST_SQUARES_MODEL, or anything that `load_lighting_file` accepts."""
    if model == LEAST_SQUARES_MODEL:
        return LightingRuntime.from_least_squares()
    return LightingRuntime.from_file(load_lighting_file(model, shadow_model))


def load_lighting_file(model: str | Path, shadow_model: str | Path = DEFAULT_MODEL) -> ModelFile:
    """Load a lighting network's config and weights, including its encoder's.

    Args:
        model: a preset name, a model file or a run directory.
        shadow_model: the generator that supplies the encoder of a head from release 0.2, whose file has only the
            encoder's digest. Other models ignore it.

    Raises:
        InputError: if `model` does not exist, or if its encoder is not available.
    """
    path = resolve_model_path(model)
    if not path.is_file():
        raise InputError(
            f"no model at {model}: give `lighting`, `lighting_head`, `{LEAST_SQUARES_MODEL}`, a file or a run directory"
        )
    model_file = ModelFile.load(path, "lighting")
    if not model_file.config.get("encoder") or "view" in model_file.config:
        return model_file

    # The digest must match: on another encoder's features, a head gives plausible but wrong estimates.
    expected_digest = model_file.config["encoder"]
    generator_file = load_generator_file(shadow_model)
    if expected_digest == _compute_encoder_digest(generator_file):
        arrays = model_file.arrays | get_encoder_arrays(generator_file)
        return ModelFile(model_file.kind, create_head_config(generator_file), arrays)
    legacy_encoder_file = ModelFile.load(resolve_model_path("encoder_0_2"))
    if expected_digest == _compute_encoder_digest(legacy_encoder_file):
        arrays = model_file.arrays | get_encoder_arrays(legacy_encoder_file)
        return ModelFile(model_file.kind, legacy_encoder_file.config, arrays)
    raise InputError(
        f"{model} was trained on another shadow encoder; name its generator with --shadow_model; "
        f"received shadow_model={shadow_model}"
    )


def create_head_config(generator_file: ModelFile) -> dict[str, Any]:
    """Return the model config of a lighting head on the frozen encoder of a `compact` generator."""
    config = GeneratorConfig(**generator_file.config)
    if not get_encoder_arrays(generator_file).keys() & {"stem/conv/kernel", "fine_stem/conv/kernel"}:
        raise InputError(
            "a lighting head needs the encoder of a `compact` shadow model; "
            f"received architecture={config.architecture}"
        )
    return {"encoder": config.encoder, "view": [config.size, config.margin, config.lift], "frozen": True}


def get_encoder_arrays(model_file: ModelFile) -> Arrays:
    """Return the encoder's weights from the file of a generator or a lighting head, sorted by name."""
    return {name: model_file.arrays[name] for name in sorted(model_file.arrays) if name.startswith(_ENCODER_PREFIXES)}


def has_same_encoder(first: ModelFile, second: ModelFile) -> bool:
    return _compute_encoder_digest(first) == _compute_encoder_digest(second)


def _compute_encoder_digest(model_file: ModelFile) -> str:
    weight_bytes = b"".join(array.tobytes() for array in get_encoder_arrays(model_file).values())
    return hashlib.sha256(weight_bytes).hexdigest()[:16]
