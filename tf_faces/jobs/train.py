"""The `train` job: creating the task that a config describes, and running it."""

import dataclasses
import functools

from tf_faces.errors import UsageError
from tf_faces.evaluation.pairs import evaluate_pairs
from tf_faces.inference.config import GeneratorConfig
from tf_faces.inference.face_corrector import CorrectionSettings
from tf_faces.inference.generator_runtime import GeneratorRuntime
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.inference.lighting_models import create_head_config, get_encoder_arrays
from tf_faces.inference.litert_backend import LiteRtBackend
from tf_faces.inference.model_source import load_generator_file, load_model_file
from tf_faces.networks.network import Network
from tf_faces.options import Options
from tf_faces.runtime.model_file import ModelFile, resolve_model_path
from tf_faces.training.adaptation_configs import KeypointTrainingConfig, LightingTrainingConfig
from tf_faces.training.backends import TrainingBackend, create_backend
from tf_faces.training.cached_lighting_task import CachedLightingTask
from tf_faces.training.cascade_gate_task import CascadeGateTask
from tf_faces.training.checkpoint import apply_saved_architecture, read_saved_generator_config
from tf_faces.training.config import RunConfig
from tf_faces.training.gate_task import GateTask
from tf_faces.training.keypoint_task import KeypointTask
from tf_faces.training.landmark_task import LandmarkTask
from tf_faces.training.lighting_task import LightingTask
from tf_faces.training.loop import Task, run_training
from tf_faces.training.pair_data import Pair, PairFaceSource, read_pairs
from tf_faces.training.refiner_task import RefinerTask
from tf_faces.training.shadow_task import ShadowTask
from tf_faces.training.task_configs import (
    CascadeGateTrainingConfig,
    GateTrainingConfig,
    LandmarkTrainingConfig,
    RefinerTrainingConfig,
    ShadowTrainingConfig,
)

# The `ModelFile.kind` that --start_from must have. `load_generator_file` checks a generator's.
_MODEL_TYPES: dict[type[Options], str] = {
    GateTrainingConfig: "gate",
    CascadeGateTrainingConfig: "gate",
    RefinerTrainingConfig: "refiner",
    LandmarkTrainingConfig: "landmarks",
    LightingTrainingConfig: "lighting",
    KeypointTrainingConfig: "keypoints",
}


def train_model(run_config: RunConfig, config: Options, resolved_flags: str = "") -> None:
    """Start or resume a training run.

    Args:
        run_config: the task-independent options.
        config: the task's options; its class selects the task. The architecture of the run's checkpoint, or of
            `run_config.start_from`, overrides that of `config`.
        resolved_flags: the text to write to RUN_DIR/resolved.flags.
    """
    # This comes first: TensorFlow's workers and threads cannot be configured after its runtime has started.
    backend = create_backend(run_config.threads)
    config = apply_saved_architecture(config, run_config.run_dir)
    if isinstance(config, ShadowTrainingConfig):
        _train_generator(run_config, config, resolved_flags, backend)
        return
    initial_model = None
    if run_config.start_from:
        initial_model = load_model_file(resolve_model_path(run_config.start_from), _MODEL_TYPES[type(config)])
        if isinstance(config, RefinerTrainingConfig):
            config = dataclasses.replace(config, refiner_architecture=initial_model.config["architecture"])
    task_factory = functools.partial(create_task, dataclasses.replace(run_config, validation=()), config)
    run_training(create_task(run_config, config), resolved_flags, initial_model, backend, task_factory)


def create_task(run_config: RunConfig, config: Options) -> Task:
    """Create the task for the class of `config`, and load the models that it depends on."""
    match config:
        case ShadowTrainingConfig():
            return _create_shadow_task(run_config, config, config.generator_config)
        case GateTrainingConfig():
            return GateTask(run_config, config)
        case CascadeGateTrainingConfig():
            return CascadeGateTask(run_config, config)
        case RefinerTrainingConfig():
            return _create_refiner_task(run_config, config)
        case LandmarkTrainingConfig():
            return LandmarkTask(run_config, config)
        case LightingTrainingConfig():
            return _create_lighting_task(run_config, config)
        case KeypointTrainingConfig():
            return KeypointTask(run_config, config)
    raise TypeError(f"config must be the config of a training task; received {type(config).__name__}")


def _create_lighting_task(run_config: RunConfig, config: LightingTrainingConfig) -> Task:
    if config.backbone == "resnet":
        return LightingTask(run_config, config, {"encoder": None}, {})
    if config.backbone == "dinov2":
        return CachedLightingTask(run_config, config)
    generator_file = load_generator_file(config.shadow_model)
    return LightingTask(run_config, config, create_head_config(generator_file), get_encoder_arrays(generator_file))


def _create_refiner_task(run_config: RunConfig, config: RefinerTrainingConfig) -> Task:
    generator_file = load_generator_file(config.shadow_model)
    generator = GeneratorRuntime.from_file(generator_file)
    return RefinerTask(
        run_config, config, generator.config, generator.predict_log_gain, generator_file.compute_digest()
    )


def _train_generator(
    run_config: RunConfig, config: ShadowTrainingConfig, resolved_flags: str, backend: TrainingBackend
) -> None:
    """The generator's config is that of the run's checkpoint, else of `run_config.start_from`, else of `config`."""
    generator_config = config.generator_config
    initial_model = None
    if run_config.start_from:
        initial_model = load_generator_file(run_config.start_from)
        generator_config = _get_initial_config(initial_model, config)
        architecture = {name: getattr(generator_config, name) for name in ("architecture", "encoder", "deep")}
        config = dataclasses.replace(config, **architecture, pretrained=None)
    generator_config = read_saved_generator_config(run_config.run_dir) or generator_config
    pairs = read_pairs(config.paired_data)
    worker_config = dataclasses.replace(run_config, validation=())
    task_factory = functools.partial(ShadowTask, worker_config, config, None, generator_config, pairs)
    task = _create_shadow_task(run_config, config, generator_config, pairs)
    run_training(task, resolved_flags, initial_model, backend, task_factory)


def _get_initial_config(initial_model: ModelFile, config: ShadowTrainingConfig) -> GeneratorConfig:
    """Return the generator config of `initial_model`. Only `deep` and `add_exposure_inputs` can change it.

    Raises:
        UsageError: `config` has a non-default option that `initial_model` contradicts.
    """
    initial_config = GeneratorConfig(**initial_model.config)
    initial_config = dataclasses.replace(
        initial_config,
        deep=initial_config.deep or (config.deep and initial_config.encoder == "plain"),
        exposure_inputs=initial_config.exposure_inputs or (config.add_exposure_inputs and initial_config.has_fill),
    )
    for name in ("architecture", "sharing", "deep"):
        value = getattr(config, name)
        initial_value = getattr(initial_config, name)
        if value not in (getattr(ShadowTrainingConfig, name), initial_value):
            raise UsageError(f"start_from names a model with {name}={initial_value}; received {name}={value}")
    return initial_config


def _create_shadow_task(
    run_config: RunConfig,
    config: ShadowTrainingConfig,
    generator_config: GeneratorConfig,
    pairs: list[Pair] | None = None,
) -> Task:
    pairs_directory = config.pairs
    if pairs_directory is None:
        return ShadowTask(run_config, config, None, generator_config, pairs)
    evaluate_pairs(pairs_directory, pairs_directory / "input")  # Reports a mismatch before any step has run.
    face_source = PairFaceSource()

    def score_pairs(generator: Network) -> dict[str, float]:
        backend = LiteRtBackend(GeneratorRuntime(generator_config, generator.create_eager_runtime()))
        processor = ImageProcessor(backend, face_source, CorrectionSettings(force=True))
        summary = evaluate_pairs(pairs_directory, processor).summary
        return {"pairs_psnr": summary["psnr"], "pairs_ssim": summary["ssim"]}

    return ShadowTask(run_config, config, score_pairs, generator_config, pairs)
