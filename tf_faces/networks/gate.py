"""The small network that classifies a face as shadowed or not. In a `CascadeGate` it is the screener."""

import dataclasses
from typing import Any

import keras
from keras import ops

from tf_faces.inference.config import GateConfig
from tf_faces.networks.blocks import (
    LayerStyle,
    Tensor,
    Tensors,
    compute_luma,
    concatenate_channels,
    pool_mean_and_max,
    resize_images,
    to_float32,
)
from tf_faces.networks.mobilenet import MobileNet, apply_tone_curve
from tf_faces.networks.network import Network, Signature


@keras.saving.register_keras_serializable("tf_faces")
class Gate(Network):
    """A cast-shadow classifier on MobileNet.

    Inputs:
        image: batch × size × size × 3, a tight sRGB crop in [0, 1].

    Outputs:
        logit: batch × 1, of a cast shadow.
        matte: logits of the shadow's matte, at stride 8. Only training uses them, as dense supervision.
    """

    kind = "gate"

    def __init__(self, config: GateConfig, style: LayerStyle | None = None) -> None:
        super().__init__()
        style = style or LayerStyle()
        self.config = config
        self.encoder = MobileNet()
        self.coarse = style.create_dense(128, "coarse")
        self.context = style.create_dense(32, "context")
        self.fine = style.create_conv(48, 3, "fine")
        self.matte = style.create_dense(1, "matte")
        self.hidden = style.create_dense(64, "hidden")
        self.logit = style.create_dense(1, "logit")
        self.create_weights()

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"image": (self.config.size, self.config.size, 3)}

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self.config)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Gate":
        return cls(GateConfig(**config))

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        *_, stride8, stride16 = self.encoder(apply_tone_curve(normalise_brightness(inputs["image"])))
        coarse = ops.relu(self.coarse(stride16))
        context = resize_images(self.context(coarse), stride8.shape[1])
        fine = ops.relu(self.fine(concatenate_channels(stride8, context)))
        pooled = concatenate_channels(pool_mean_and_max(coarse), pool_mean_and_max(fine))
        logit = self.logit(ops.relu(self.hidden(pooled)))
        return {"logit": to_float32(logit), "matte": to_float32(self.matte(fine))}

    def predict_with_mirror(self, inputs: Tensors) -> Tensors:
        """Return `logit`, batch × 1: the mean over each crop and its mirror."""
        image = inputs["image"]
        logits = self({"image": ops.concatenate([image, ops.flip(image, 2)])})["logit"]
        return {"logit": ops.mean(ops.reshape(logits, (2, -1, 1)), axis=0)}

    def get_serving_signatures(self) -> dict[str, Signature]:
        return {"serving_default": (self.predict_with_mirror, {"image": (None, *self.input_shapes()["image"])})}

    def get_runtime_signatures(self) -> dict[str, Signature]:
        shapes = {"image": (1, *self.input_shapes()["image"])}
        return {"screen": (lambda inputs: {"logit": self(inputs)["logit"]}, shapes)}


def normalise_brightness(image: Tensor) -> Tensor:
    """Divide each crop by the RMS luma of its centre, so that exposure and skin tone have no effect."""
    margin = image.shape[1] // 4
    centre_luma = compute_luma(image[:, margin:-margin, margin:-margin])
    return image / ops.sqrt(ops.mean(ops.square(centre_luma), axis=(1, 2, 3), keepdims=True) + 1e-4)
