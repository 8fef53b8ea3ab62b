"""The configs that model files store, and the constants that the networks share with inference.

`--help` imports this module, so it must not import NumPy or any other large library.
"""

import dataclasses
import math
from typing import Any

from tf_faces.geometry.crop_config import CropConfig

DEFAULT_LIGHTING_MODEL = "lighting_head"  # The preset that estimates lighting unless another model is named.
LEAST_SQUARES_MODEL = "optimiser"  # The model name that selects the least-squares lighting estimator.

SHADOW_MASK_THRESHOLD = 0.1  # The paper's β: a pixel that brightens by more than this was in shadow.
BRIGHTENED_LOG_GAIN = 0.18  # The log gain from which a pixel counts as brightened: a factor of 1.2.
MINIMUM_CORRECTED_FACE_SIZE = 28  # In pixels. Smaller faces are blurrier than any training example.
NEIGHBOUR_COUNT = 6  # The number of other faces that are masked out of a face's gain.
PADDING_COORDINATE = -9.0  # The landmark coordinate of an absent neighbour, in crop units: far outside the crop.
FOLD_COUNT = 5  # The number of cross-validation folds of the gate's classifier.

REFINER_SIZES = (256, 512)  # The side lengths of the refiner's small and large crops, in pixels.
LARGE_CROP_THRESHOLD = 362  # The crop's side length in the image above which the large size is used: 256 · √2.
TILE_SIZE = 160  # The side length of the tiles in which the refiner runs above REFINER_SIZES.
FILL_SIZE = 256  # The side length at which the fill light's gain is refined.
PATCH_SIZE = 96  # The side length of the refiner's training patches. It runs at any multiple of 16.


@dataclasses.dataclass(frozen=True)
class GeneratorConfig(CropConfig):
    """The config of a `Generator`. `CropConfig` describes `size`, `margin` and `lift`.

    Attributes:
        architecture: `paper` or `compact`.
        sharing: whether the generator has the Temporal Sharing Module.
        map_size: the side length of the face maps, in pixels.
        deep: whether a `plain` encoder has four more residual blocks.
        encoder: `mobilenet`, or `plain` for the encoder of release 0.2.
        exposure_inputs: whether a `mobilenet` generator sees the exposure, and so can darken overexposed skin.
    """

    architecture: str
    sharing: bool
    size: int
    margin: float
    map_size: int
    # Older model files lack these fields, so their defaults must not change.
    lift: float = 1.2
    deep: bool = False
    encoder: str = "plain"
    exposure_inputs: bool = False

    @classmethod
    def named(
        cls, architecture: str, sharing: bool = False, encoder: str = "mobilenet", deep: bool = False
    ) -> "GeneratorConfig":
        """Return the standard config of an architecture.

        Args:
            architecture: `paper` or `compact`.
            sharing: applies only to `paper`; `compact` always shares.
            encoder: applies only to `compact`.
            deep: applies only to `compact` with the `plain` encoder.
        """
        if architecture == "paper":
            return cls(architecture, sharing, size=256, margin=1.4, map_size=32)
        if encoder == "plain":
            return cls(architecture, sharing=True, size=128, margin=1.75, map_size=16, lift=1.14, deep=deep)
        return cls(architecture, True, 128, 1.9, map_size=16, lift=1.18, encoder=encoder, exposure_inputs=True)

    @property
    def class_name(self) -> str:
        """The generator's class, as "module:name"."""
        if self.architecture == "paper":
            return "tf_faces.papers.generator:PaperGenerator"
        if self.encoder == "plain":
            return "tf_faces.networks.plain_compact:PlainCompactGenerator"
        return "tf_faces.networks.compact:CompactGenerator"

    @property
    def has_fill(self) -> bool:
        """Whether the generator predicts a fill light gain."""
        return self.encoder == "mobilenet"

    @property
    def shares_between_frames(self) -> bool:
        """Whether video runs the Temporal Sharing Module. In `compact`, it gains little over temporal smoothing."""
        return self.sharing and self.architecture == "paper"

    @property
    def shares_with_mirror(self) -> bool:
        """Whether the generator mirrors its shared features. If not, the mirrored crop must be in its group."""
        return self.architecture == "compact"


@dataclasses.dataclass(frozen=True)
class GateConfig(CropConfig):
    """The config of a `Gate`. Without a classifier, the mean of its two thresholds decides.

    Attributes:
        threshold: the lower threshold, as a logit.
        whole_face_threshold: the upper threshold, as a logit.
    """

    threshold: float = 0.5
    whole_face_threshold: float = 3.0
    size: int = 128
    margin: float = 1.36
    lift: float = 1.24

    screener_threshold = math.inf  # Not a field. This gate has no classifier, so no face may pass on to one.

    def get_threshold_logit(self, probability: float | None = None) -> float:
        """Return the logit of `probability`, or the mean of the stored thresholds if that is None."""
        if probability is None:
            return (self.threshold + self.whole_face_threshold) / 2
        return _compute_logit(probability)


@dataclasses.dataclass(frozen=True)
class CascadeGateConfig(CropConfig):
    """The config of a `CascadeGate`.

    Attributes:
        threshold: the calibrated probability from which a face is corrected.
        screener_threshold: the screener's logit above which the classifier runs.
        calibration_scale: the factor of Platt scaling, from the classifier's score to a logit.
        calibration_bias: its offset.
    """

    threshold: float
    screener_threshold: float
    calibration_scale: float = 1.0
    calibration_bias: float = 0.0
    size: int = GateConfig.size
    margin: float = GateConfig.margin
    lift: float = GateConfig.lift

    def get_threshold_logit(self, probability: float | None = None) -> float:
        """Return the logit of `probability`, or of the stored threshold if that is None."""
        return _compute_logit(self.threshold if probability is None else probability)


AnyGateConfig = GateConfig | CascadeGateConfig


def parse_gate_config(config: dict[str, Any]) -> AnyGateConfig:
    """Convert the `config` of a gate's model file to the dataclass of its gate type."""
    return CascadeGateConfig(**config) if "screener_threshold" in config else GateConfig(**config)


def pool_shared_features(features: Any, ops: Any) -> Any:
    """Pool the Temporal Sharing Module's features over a group of frames.

    Args:
        features: frames × ... × channels.
        ops: `numpy` or `keras.ops`.

    Returns:
        ... × 2 channels: the maximum over the frames, then the mean.
    """
    return ops.concatenate([ops.max(features, axis=0), ops.mean(features, axis=0)], axis=-1)


def _compute_logit(probability: float) -> float:
    return math.log(probability / (1 - probability)) if probability < 1 else math.inf
