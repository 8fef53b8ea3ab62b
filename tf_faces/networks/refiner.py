"""The network that fits a generator's coarse log gain to the shadow's edge in a crop of higher resolution."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.inference.config import PATCH_SIZE
from tf_faces.networks.blocks import (
    LayerStyle,
    Tensor,
    Tensors,
    concatenate_channels,
    create_opponent_matrix,
    depth_to_space,
    resize_images,
    to_float32,
)
from tf_faces.networks.network import Network
from tf_faces.networks.octave_refiner import OctaveRefiner

_WIDTHS = (24, 40, 56, 64)  # Channels at strides 2, 4, 8 and 16.
_RGB_TO_OPPONENT = create_opponent_matrix(chroma_scale=2.5)
_OPPONENT_TO_RGB = np.linalg.inv(_RGB_TO_OPPONENT)
_FEATURE_SCALE = 4.0  # Scales log differences across an edge to about 1.


@keras.saving.register_keras_serializable("tf_faces")
class Refiner(Network):
    """A U-Net that predicts a residual of the log gain. The residual is 0 where the gain is locally constant.

    Inputs, both batch × side × side × 3, where side is a multiple of 16:
        image: the sRGB crop, in [0, 1].
        change: the generator's log gain, resized to the crop.

    Outputs:
        change: the refined log gain.
    """

    kind = "refiner"

    def __init__(self, style: LayerStyle | None = None) -> None:
        super().__init__()
        style = LayerStyle((style or LayerStyle()).init, negative_slope=0.1)
        self.style = style
        levels = list(enumerate(_WIDTHS))
        self.downsamplers = [
            style.create_conv(width, 3 if level else 4, f"down{level}", stride=2) for level, width in levels
        ]
        self.encoders = [style.create_conv(width, 3, f"encode{level}") for level, width in levels[1:]]
        self.projections = [style.create_conv(width, 1, f"project{level}") for level, width in levels[:-1]]
        self.decoders = [style.create_conv(width, 3, f"decode{level}") for level, width in levels[:-1]]
        self.head = keras.layers.Conv2D(4 * 3, 3, padding="same", kernel_initializer="zeros", name="head")
        self.create_weights()

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("image", "change"), (PATCH_SIZE, PATCH_SIZE, 3))

    def get_config(self) -> dict[str, Any]:
        return {"architecture": "unet"}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls() if config.get("architecture") == "unet" else OctaveRefiner()

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        activate = self.style.apply_activation
        features, gain_variation = _compute_features(inputs["image"], inputs["change"])
        skips = [activate(self.downsamplers[0](features))]
        for downsample, encode in zip(self.downsamplers[1:], self.encoders, strict=True):
            x = activate(downsample(skips[-1]))
            skips.append(x + activate(encode(x)))
        x = skips.pop()
        for project, decode, skip in reversed(list(zip(self.projections, self.decoders, skips, strict=True))):
            x = skip + resize_images(project(x), skip.shape[1])
            x = x + activate(decode(x))
        residual = to_float32(self.head(x)) * resize_images(ops.tanh(8 * gain_variation), x.shape[1])
        residual = ops.matmul(depth_to_space(residual, 2), _OPPONENT_TO_RGB / _FEATURE_SCALE)
        return {"change": inputs["change"] + residual}


def _compute_features(image: Tensor, log_gain: Tensor) -> tuple[Tensor, Tensor]:
    """Return eight feature channels at full resolution, and the gain's local variation at stride 8."""
    log_image = ops.matmul(ops.log(image + LOG_EPSILON), _RGB_TO_OPPONENT)
    log_gain = ops.matmul(log_gain, _RGB_TO_OPPONENT)
    signals = concatenate_channels(log_image + log_gain, log_gain)
    local_mean = ops.average_pool(ops.average_pool(signals, 8, 8), 3, 1, "same")
    high_pass = _FEATURE_SCALE * (signals - resize_images(local_mean, signals.shape[1]))
    gain_variation = ops.max_pool(ops.average_pool(ops.abs(high_pass[..., 3:4]), 8, 8), 3, 1, "same")
    # The absolute levels indicate noise and clipping.
    return concatenate_channels(ops.clip(high_pass, -3, 3), log_gain[..., :1], log_image[..., :1] + 1), gain_variation
