"""The signatures on crops, for callers who extract the crops and compute the face maps themselves."""

from keras import ops

from tf_faces.errors import UsageError
from tf_faces.geometry.images import apply_log_gain
from tf_faces.networks.blocks import Tensors, extract_inner_crop
from tf_faces.networks.cascade_gate import CascadeGate
from tf_faces.networks.gate import Gate
from tf_faces.networks.generator import FaceInputs, Generator
from tf_faces.networks.lighting import LightingNetwork
from tf_faces.networks.network import Network, Signature


class GatedGenerator(Network):
    """One pass of a generator on a batch, without refinement. A face below the gate's threshold stays unchanged.

    It cannot use `FaceCorrector`, which needs one face's landmarks and its pixels at several resolutions.

    Inputs:
        The generator's: `image` and the face maps.

    Outputs:
        rgb: batch × size × size × 3, the corrected crop, unclipped.
        change: batch × size × size × 3, the log gain.
        presence: batch × 1; 1 if the gate detects a shadow, and otherwise 0.
    """

    kind = "gated"

    def __init__(self, generator: Generator, gate: Gate | CascadeGate) -> None:
        super().__init__()
        self.generator = generator
        self.gate = gate
        self.built = True

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.generator.input_shapes()

    def call(self, inputs: Tensors, group: int | None = 1) -> Tensors:
        return self.apply_gate(inputs, self.generator(inputs, group=group))

    def apply_gate(self, inputs: Tensors, generator_outputs: Tensors) -> Tensors:
        """Set the generator's log gain to 0 for each face without a shadow."""
        image = inputs["image"]
        log_gain = generator_outputs["change"]
        gate_config = self.gate.config
        gate_image = extract_inner_crop(image, self.generator.config, gate_config, gate_config.size)
        logit = self.gate({"image": gate_image})["logit"]
        has_shadow = ops.cast(logit >= gate_config.get_threshold_logit(), "float32")
        log_gain = log_gain * ops.reshape(has_shadow, (-1, 1, 1, 1))
        return {"rgb": apply_log_gain(image, log_gain, ops.exp), "change": log_gain, "presence": has_shadow}

    def get_serving_signatures(self) -> dict[str, Signature]:
        """Add `group`, in which the whole batch shares features."""
        shapes = {name: (None, *shape) for name, shape in self.input_shapes().items()}
        return super().get_serving_signatures() | {"group": (lambda inputs: self(inputs, group=None), shapes)}


class ShadowLightingNetwork(Network):
    """The outputs of a `GatedGenerator`, and a lighting head's `sh`, batch × 3 × 9, from the generator's inputs.

    Args:
        gated: the generator and the gate.
        head: a lighting network on a generator's encoder.
        shares_encoder: whether both have the same encoder weights. If so, the encoder runs once. If not, the head's
            crop is resampled from the generator's.
    """

    kind = "shadow_and_light"

    def __init__(self, gated: GatedGenerator, head: LightingNetwork, shares_encoder: bool) -> None:
        super().__init__()
        if head.crop_config.margin > gated.generator.config.margin:
            raise UsageError(
                f"this lighting model needs a wider crop (margin {head.crop_config.margin}) than --shadow_model has "
                f"(margin {gated.generator.config.margin}); name a `compact` generator"
            )
        self.gated = gated
        self.head = head
        self.shares_encoder = shares_encoder
        self.built = True

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.gated.input_shapes()

    def call(self, inputs: Tensors) -> Tensors:
        generator = self.gated.generator
        face = FaceInputs.from_tensors(inputs)
        encoded = generator.encode(face, False)
        outputs = self.gated.apply_gate(inputs, generator.decode(face, encoded))
        if self.shares_encoder:
            return outputs | self.head.predict_from_encoded(encoded, face.uv)
        head_inputs = {
            name: extract_inner_crop(inputs[name], generator.config, self.head.crop_config, shape[0])
            for name, shape in self.head.input_shapes().items()
        }
        return outputs | self.head(head_inputs)
