"""Options of each training task. This module does not import Keras, so the command line can load it quickly.

The defaults are those of the shadow removal paper. Checkpoints store the field names, so they must not change.
"""

import dataclasses
from pathlib import Path

from tf_faces.errors import UsageError
from tf_faces.inference.config import GateConfig, GeneratorConfig
from tf_faces.options import Options, option
from tf_faces.synthesis.config import RenderedHeadsConfig

SHADOW_MODEL_HELP = "The generator whose output a refiner refines, or whose encoder a lighting head uses."


@dataclasses.dataclass(frozen=True, kw_only=True)
class RealLightTrainingConfig(Options):
    """Options shared by the gate tasks and the shadow task."""

    cast: tuple[Path, ...] = option((), "Directories of real faces under a cast shadow, with landmarks.")
    harsh: tuple[Path, ...] = option((), "Directories of real faces in hard light, with no cast shadow.")
    pretrained: str | None = option(None, "Initial MobileNetV3-Large weights: a Hub name or a .safetensors file.")
    silhouettes: Path | None = option(None, "Directory of additional occluders: images, white where the object is.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CacheConfig(Options):
    """Options of the tasks that use an `ExampleCache`."""

    cache_dir: Path | None = option(None, "The directory of cached examples; else RUN_DIR/cache.")


@dataclasses.dataclass(frozen=True)
class GateTrainingConfig(RealLightTrainingConfig):
    """Options of `--task=gate`, which trains the screener."""

    threshold: float = option(
        GateConfig.threshold, "Gate: without a cascade, its threshold is the mean of this logit and the next."
    )
    whole_face_threshold: float = option(GateConfig.whole_face_threshold, "Gate: see --threshold.")


@dataclasses.dataclass(frozen=True)
class CascadeGateTrainingConfig(RealLightTrainingConfig, CacheConfig):
    """Options of `--task=cascade_gate`, which trains the head on DINOv2 features."""

    hard_negatives: tuple[Path, ...] = option((), "Cascade: shadow-free faces with hats, hands, paint or sheen.")
    screener: str = option("gate", "Cascade: the gate whose small network screens every face.")
    screener_threshold: float = option(-3.0, "Cascade: the screener's logit above which the classifier runs.")
    backbone: str = option("facebook/dinov2-small", "Cascade: DINOv2-small, as a Hub name or a .safetensors file.")
    backbone_revision: str = option("ed25f3a31f01632728cabb09d1542f84ab7b0056", "Cascade: its commit on the Hub.")
    synthetic_count: int = option(3600, "Cascade: the number of synthetic examples.", minimum=0)
    false_positive_rate: float = option(
        0.0015, "Cascade: the fraction of --data above the threshold.", minimum=0, maximum=1
    )


@dataclasses.dataclass(frozen=True)
class RefinerTrainingConfig(CacheConfig):
    """Options of `--task=refiner`."""

    shadow_model: str = option("compact", SHADOW_MODEL_HELP)
    refiner_architecture: str = option("unet", "Refiner: the network.", choices=("unet", "octaves"))
    sharp_data: tuple[Path, ...] = option((), "Refiner: portraits for the examples of 512 px and more; else --data.")
    example_count: int = option(1200, "Refiner: the number of faces that patches are sampled from.", minimum=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossRecipe(Options):
    """The losses of a `ShadowTrainer`, and their weights."""

    losses: str = option("paper", "The form of the pixel and gradient losses.", choices=("paper", "released"))
    balanced_losses: bool = option(False, "Weight errors toward the head, and divide them by its brightness.")
    alpha_gray: float = option(400.0, "α1, for the grey L1 loss.", minimum=0)
    alpha_colour: float = option(400.0, "α2, for the colour L1 loss.", minimum=0)
    alpha_gradient: float = option(2.0, "α3, for the multiscale gradient loss.", minimum=0)
    alpha_perceptual: float = option(0.005, "α4, for the VGG loss; 0 needs no VGG.", minimum=0)
    alpha_adversarial: float = option(1.0, "α5, for the hinge loss; 0 needs no discriminators.", minimum=0)
    alpha_presence: float = option(12.0, "Weight of the shadow classification loss of --encoder=plain.", minimum=0)
    alpha_matte: float = option(50.0, "Weight of the shadow segmentation loss of `compact`.", minimum=0)
    alpha_fill: float = option(60.0, "Weight of the fill light's L1 loss.", minimum=0)
    alpha_shade: float = option(80.0, "Weight of the loss on how far the lit skin is darkened.", minimum=0)
    alpha_light: float = option(30.0, "Weight of the loss on the lighting that conditions the fill.", minimum=0)
    alpha_rough: float = option(60.0, "Weight of the pseudo-label loss on --cast and --harsh.", minimum=0)
    alpha_rms: float = option(0.0, "Weight of each image's RMS error, which stresses small, missed shadows.", minimum=0)
    vgg: str = option("vgg19", "The perceptual loss's network.", choices=("vgg19", "vgg16"))
    vgg_weights: Path | None = option(None, "Local VGG weights (.h5 for vgg19, .safetensors for vgg16); else download.")
    spectral_norm: bool = option(False, "Spectral normalisation in the discriminators.")


@dataclasses.dataclass(frozen=True)
class ShadowTrainingConfig(RealLightTrainingConfig, LossRecipe, RenderedHeadsConfig):
    """Options of `--task=shadow`, which trains a generator."""

    architecture: str = option("paper", "The generator.", choices=("paper", "compact"))
    sharing: bool = option(False, "Build the Temporal Sharing Module into `paper`; `compact` always has it.")
    encoder: str = option(
        "mobilenet", "The encoder of `compact`: the bundled model's, or release 0.2's.", choices=("mobilenet", "plain")
    )
    frozen_encoder: bool = option(False, "Freeze the encoder of `compact`, so that a lighting head on it stays valid.")
    deep: bool = option(False, "--encoder=plain with four more residual blocks; a shallow model can initialise it.")
    add_exposure_inputs: bool = option(False, "Add the exposure's layers to a --start_from model that lacks them.")
    teacher: str | None = option(None, "A `compact` generator whose results on --cast are the basis of their targets.")
    group_size: int = option(2, "Images of one face in a sharing group.", minimum=1)
    sharing_share: float = option(0.5, "Fraction of the steps that train on groups.", minimum=0, maximum=1)
    synthesis: str = option(
        "physical", "This project's shadows, or the reference implementation's.", choices=("physical", "released")
    )
    clean_share: float = option(0.25, "Fraction of the physical examples without a shadow.", minimum=0, maximum=1)
    rendered_share: float = option(
        0.0, "Fraction of the examples that are rendered heads, for fill light.", minimum=0, maximum=1
    )
    paired_data: tuple[Path, ...] = option((), "Directories of real training pairs, each with input/ and gt/.")
    paired_share: float = option(
        0.5, "Fraction of the examples from --paired_data, if there is --data too.", minimum=0, maximum=1
    )
    held_out_fraction: float = option(
        0.0, "Fraction of --paired_data that is held out, to select the best model.", minimum=0, maximum=0.5
    )
    pairs: Path | None = option(None, "Real pairs (input/ and gt/) to score in TensorBoard.")

    @property
    def generator_config(self) -> GeneratorConfig:
        encoder = "plain" if self.deep else self.encoder
        return GeneratorConfig.named(self.architecture, self.sharing, encoder, self.deep)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.synthesis == "released" and self.group_size != 2:
            raise UsageError(
                "synthesis=released creates a face and its mirror image, so group_size must be 2; "
                f"received group_size={self.group_size}"
            )
        if self.frozen_encoder and self.architecture != "compact":
            raise UsageError(f"frozen_encoder needs --architecture=compact; received architecture={self.architecture}")
        if self.pretrained and self.generator_config.encoder != "mobilenet":
            raise UsageError(
                "pretrained needs --architecture=compact --encoder=mobilenet; "
                f"received architecture={self.architecture}, encoder={self.encoder}, deep={self.deep}"
            )


@dataclasses.dataclass(frozen=True)
class LandmarkTrainingConfig(Options):
    """Options of `--task=landmarks`."""

    shadowed_share: float = option(0.5, "Landmarks: fraction of the faces under a cast shadow.", minimum=0, maximum=1)
    turned_share: float = option(0.35, "Landmarks: fraction of the faces given a yaw rotation.", minimum=0, maximum=1)
    non_face_share: float = option(0.16, "Landmarks: fraction of the crops with no upright face.", minimum=0, maximum=1)
