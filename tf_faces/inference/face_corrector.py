"""The correction of one face: gate → generator → refiner → log gain. Photos, video, the web UI and exports call it.

It is written against two protocols, so the same code runs on NumPy arrays with LiteRT and inside an exported graph.
That is why it branches with `Backend.run_branch`, and not with `if`, on any value that can be a tensor.

Images and gains are 1 × size × size × 3, and images are sRGB in [0, 1]. A log gain g maps a value v to
(v + LOG_EPSILON) · exp(g) − LOG_EPSILON. In the networks' inputs and outputs, the log gain has the key `change`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.images import smoothstep
from tf_faces.inference.config import (
    FILL_SIZE,
    LARGE_CROP_THRESHOLD,
    REFINER_SIZES,
    AnyGateConfig,
    CascadeGateConfig,
    GeneratorConfig,
)
from tf_faces.inference.tuning import TUNING

Tensor = Any
Tensors = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class CorrectionSettings:
    """What the user requests for a face. In an export, the first three are scalar tensors.

    Attributes:
        strength: the factor on the cast shadow's log gain, from 0 to 2.
        fill: the factor on the fill light's log gain, from 0 to 1, for a face in harsh light or under a cast shadow.
        force: whether to apply all of `strength` and `fill`, regardless of the gate.
        threshold: the shadow probability from which the face is corrected; None uses the gate's stored threshold.
    """

    strength: float = 1.0
    fill: float = 0.0
    force: bool = False
    threshold: float | None = None


class FaceCrops(Protocol):
    """Access to the pixels and the geometry of one face. `ImageCrops` and `GraphCrops` implement it."""

    @property
    def side_length(self) -> Tensor:
        """The side length of the generator's crop, in pixels of the photo."""

    def read_crop(self, crop_config: CropConfig, size: int) -> Tensor:
        """Return the crop that `crop_config` describes, resampled to `size`, and black outside the photo."""

    def get_generator_inputs(self) -> Tensors:
        """Return `image` and the face maps."""

    def get_landmarks(self) -> Tensors:
        """Return `landmarks`, 1 × 68 × 2, and the nearest other faces' as `others`, NEIGHBOUR_COUNT × 68 × 2.

        Both are in crop units: the generator's crop spans 0 to 1.
        """


class Backend(Protocol):
    """The networks, and the operations that differ between NumPy (`LiteRtBackend`) and a graph (`GraphBackend`)."""

    ops: Any  # `numpy` or `keras.ops`.
    gate_config: AnyGateConfig
    generator_config: GeneratorConfig

    def run_branch(self, predicate: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]) -> Tensor:
        """Return the result of the function that `predicate` selects, without running the other."""

    def resize_image(self, image: Tensor, size: int) -> Tensor:
        """Resize an image or a gain bilinearly."""

    def screen_face(self, image: Tensor) -> Tensor:
        """Return the screener's logit for the gate's crop, as a scalar."""

    def classify_face(self, image: Tensor, screener_logit: Tensor) -> Tensor:
        """Return the classifier's calibrated logit for the gate's crop, as a scalar."""

    def classify_light(self, image: Tensor) -> Tensor:
        """Return the classifier's logit that the light in the gate's crop is harsh, as a scalar."""

    def generate_gains(self, inputs: Tensors) -> Tensors:
        """Return the generator's log gains: `change` and, if the model has fill light, `fill`."""

    def refine_shadow_gain(self, inputs: Tensors, crops: Any) -> Tensor:
        """Return `change`, aligned with the edges of `image` and masked to the face.

        Args:
            inputs: `image` and `change` at one of REFINER_SIZES, and the result of `crops.get_landmarks`.
            crops: the backend's own `FaceCrops`, with which it can continue at a higher resolution. The result is
                then larger than `change`.
        """

    def refine_fill_gain(self, inputs: Tensors) -> Tensor:
        """Return `fill`, refined for `image` after `change`. `inputs` has all three at FILL_SIZE, and the landmarks."""


@dataclasses.dataclass(frozen=True)
class FaceCorrector:
    """Computes the log gain of one face. It has no state."""

    backend: Backend

    def correct_face(
        self, crops: FaceCrops, settings: CorrectionSettings, logit: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """Run the gate and then, if there is anything to correct, the generator and the refiner.

        Args:
            crops: the face.
            settings: the requested correction.
            logit: the result of `compute_logit`, if the caller already has it.

        Returns:
            The log gain over the generator's crop, which is all 0 if the face stays unchanged, and the gate's logit.
        """
        ops = self.backend.ops
        if logit is None:
            logit = self.compute_logit(crops)
        is_corrected = ops.logical_or(settings.force, logit >= self.get_threshold_logit(settings))
        strength = ops.where(is_corrected, settings.strength, 0.0)
        fill = self.backend.run_branch(
            ops.logical_and(settings.fill > 0, ops.logical_not(is_corrected)),
            if_true=lambda: settings.fill * self.compute_harshness(crops),
            if_false=lambda: settings.fill,
        )

        def compute_log_gain() -> Tensor:
            gains = self.backend.generate_gains(crops.get_generator_inputs())
            return self.refine_gains(crops, gains, strength, fill)

        log_gain = self.backend.run_branch(
            ops.logical_or(strength > 0, fill > 0),
            if_true=compute_log_gain,
            if_false=lambda: self._create_zero_gain(REFINER_SIZES[0]),
        )
        return log_gain, logit

    def compute_logit(
        self, crops: FaceCrops, classify_face: Callable[[Tensor, Tensor], Tensor] | None = None
    ) -> Tensor:
        """Run the gate. Only a face that passes the small screener is given to the large classifier.

        Args:
            crops: the face.
            classify_face: replaces `backend.classify_face`. Video uses it to classify only some frames.

        Returns:
            The logit that the face has a cast shadow, as a scalar.
        """
        classify_face = classify_face or self.backend.classify_face
        config = self.backend.gate_config
        image = crops.read_crop(config, config.size)
        screener_logit = self.backend.screen_face(image)
        return self.backend.run_branch(
            screener_logit > config.screener_threshold,
            if_true=lambda: classify_face(image, screener_logit),
            if_false=lambda: screener_logit,
        )

    def compute_harshness(self, crops: FaceCrops) -> Tensor:
        """Return the factor on fill light: 0 in soft light, 1 in harsh light, and 1 if the gate has no classifier."""
        config = self.backend.gate_config
        if not isinstance(config, CascadeGateConfig):
            return 1.0
        harsh_logit = self.backend.classify_light(crops.read_crop(config, config.size))
        return smoothstep(harsh_logit, *TUNING.harsh_logit_range, self.backend.ops.clip)

    def get_threshold_logit(self, settings: CorrectionSettings) -> float:
        """Return the gate's logit from which a face counts as shadowed."""
        return self.backend.gate_config.get_threshold_logit(settings.threshold)

    def refine_gains(self, crops: FaceCrops, gains: Tensors, strength: Tensor, fill: Tensor) -> Tensor:
        """Refine the generator's low-resolution gains, and combine them.

        Args:
            crops: the face.
            gains: the result of `backend.generate_gains`.
            strength: the factor on the shadow gain, from 0 to 2.
            fill: the factor on the fill gain, from 0 to 1.

        Returns:
            The log gain strength · shadow gain + fill · fill gain, at a resolution that follows the photo's.
        """
        backend = self.backend
        strength = backend.ops.array(strength, "float32")  # A float64 factor would convert the whole gain.
        fill = backend.ops.array(fill, "float32")

        def create_inputs(size: int, **coarse_gains: Tensor) -> Tensors:
            inputs = {name: backend.resize_image(gain, size) for name, gain in coarse_gains.items()}
            return inputs | crops.get_landmarks() | {"image": crops.read_crop(backend.generator_config, size)}

        def compute_fill_gain() -> Tensor:
            inputs = create_inputs(FILL_SIZE, change=strength * gains["change"], fill=gains["fill"])
            return fill * backend.refine_fill_gain(inputs)

        fill_gain = self._create_zero_gain(FILL_SIZE)
        if backend.generator_config.has_fill:
            fill_gain = backend.run_branch(
                fill > 0, if_true=compute_fill_gain, if_false=lambda: self._create_zero_gain(FILL_SIZE)
            )

        def compute_total_gain(size: int) -> Tensor:
            unit_gain = backend.refine_shadow_gain(create_inputs(size, change=gains["change"]), crops)
            # A large face's gain has 50 MB, so a needless multiplication costs as much as the generator.
            shadow_gain = backend.run_branch(
                strength == 1, if_true=lambda: unit_gain, if_false=lambda: strength * unit_gain
            )
            return backend.run_branch(
                fill > 0,
                if_true=lambda: shadow_gain + backend.resize_image(fill_gain, shadow_gain.shape[1]),
                if_false=lambda: shadow_gain,
            )

        def compute_gain_at_best_size() -> Tensor:
            small_size, large_size = REFINER_SIZES
            return backend.run_branch(
                crops.side_length > LARGE_CROP_THRESHOLD,
                if_true=lambda: compute_total_gain(large_size),
                if_false=lambda: compute_total_gain(small_size),
            )

        return backend.run_branch(strength > 0, if_true=compute_gain_at_best_size, if_false=lambda: fill_gain)

    def _create_zero_gain(self, size: int) -> Tensor:
        return self.backend.ops.zeros((1, size, size, 3), "float32")
