"""The compact generator of releases 0.1 and 0.2 (`--encoder=plain`), whose model files and runs still load."""

import dataclasses
from typing import NamedTuple

import keras
from keras import ops

from tf_faces.inference.config import GeneratorConfig
from tf_faces.networks.blocks import (
    Bottleneck,
    ConvUnit,
    LayerStyle,
    Residual,
    Tensor,
    Tensors,
    apply_layers,
    concatenate_channels,
    pool_mean_and_max,
    resize_images,
    to_float32,
)
from tf_faces.networks.compact_base import FRINGE_BASIS, CompactBase, unpack_log_gain
from tf_faces.networks.encoder import Encoded, Encoder
from tf_faces.networks.generator import FaceInputs
from tf_faces.networks.losses import compute_matte_loss

_DECODER_WIDTHS = (48, 32, 16)  # Channels at strides 8, 4 and 2.
_PRESENCE_THRESHOLD = 0.004  # The weighted mean of the matte above which an example is labelled as shadowed.


class _GrayOutputs(NamedTuple):
    log_gain: Tensor  # One channel, at full resolution.
    fringe_coefficients: Tensor  # The weights of FRINGE_BASIS, at stride 2.
    masked_features: Tensor  # At stride 8.
    auxiliary_logits: Tensors  # Of the matte and of a shadow's presence. Empty except in training.


@keras.saving.register_keras_serializable("tf_faces")
class PlainCompactGenerator(CompactBase):
    """Has the outputs of `Generator` only. With `config.deep`, it has four more residual blocks."""

    def __init__(self, config: GeneratorConfig, style: LayerStyle | None = None) -> None:
        super().__init__(config)
        style = dataclasses.replace(style or LayerStyle(), negative_slope=0, zero_init_residuals=True)
        self.encoder = Encoder("plain", style)
        self.mix = ConvUnit(style, "mix", 48)
        self.down3 = ConvUnit(style, "down3", 128, stride=2)
        self.gray_stack = [Bottleneck(style, f"res_stack_{i}", 48, 128) for i in range(2)]
        self.presence = [style.create_dense(32, "presence_hidden"), style.create_dense(1, "presence")]
        self.ups = [ConvUnit(style, f"up{i}", width, upsample=True) for i, width in enumerate(_DECODER_WIDTHS, 1)]
        self.up_mixes = [ConvUnit(style, f"up{i}_mix", width) for i, width in enumerate(_DECODER_WIDTHS, 1)]
        deep_widths = (48, 128, 48, 32) if config.deep else ()
        self.deep = [Residual(style, f"deep{i}", width, 1) for i, width in enumerate(deep_widths)]
        if config.deep:
            self.deep_presence = style.create_dense(32, "deep_presence")
        self.head = ConvUnit(style, "head", 6, linear=True)
        self.matte_heads = [ConvUnit(style, f"matte{i}", 1, 1, linear=True) for i in range(3)]
        self.colour_stack = [ConvUnit(style, "clr_down", 48, stride=2), Bottleneck(style, "res_stack_2", 24, 48)]
        self.colour_head = [ConvUnit(style, "clr_up", 16, upsample=True), ConvUnit(style, "clr_head", 3, linear=True)]
        self.create_weights()

    def remove_gray(
        self, face: FaceInputs, encoded: Encoded, shared: Tensor, training: bool
    ) -> tuple[_GrayOutputs, Tensor]:
        stride2, stride4, stride8 = encoded.scales
        context = self._compute_context(face, encoded, shared)
        stride8 = apply_layers([self.mix, *self.deep[:1]], concatenate_channels(stride8, *context), training)
        x = apply_layers([self.down3, *self.gray_stack, *self.deep[1:2]], stride8, training)
        presence_features = self.presence[0](pool_mean_and_max(x))

        decoded = []
        for i, skip in enumerate((stride8, stride4, stride2)):
            x = self.ups[i](x, training=training) + skip
            x = apply_layers([self.up_mixes[i], *self.deep[2 + i : 3 + i]], x, training)
            decoded.append(x)
        if self.config.deep:
            pooled = concatenate_channels(*map(pool_mean_and_max, decoded[:2]))
            presence_features = presence_features + self.deep_presence(pooled)

        # These heads always run, so that the first call builds them.
        logits = {f"matte{i}": 5 * to_float32(head(decoded[i])) for i, head in enumerate(self.matte_heads)}
        logits["presence"] = 3 * to_float32(self.presence[1](ops.relu(presence_features)))
        packed_log_gain, fringe_coefficients = ops.split(to_float32(self.head(x)) * 0.4, [4], axis=-1)
        log_gain = unpack_log_gain(packed_log_gain)
        masked_features = self._mask_shadow_features(decoded[0], log_gain)
        outputs = _GrayOutputs(log_gain, fringe_coefficients, masked_features, logits if training else {})
        return outputs, self._select_shared_features(masked_features, encoded)

    def colourize(
        self, face: FaceInputs, encoded: Encoded, gray: _GrayOutputs, shared: Tensor, training: bool
    ) -> Tensors:
        size = self.config.size
        x = concatenate_channels(gray.masked_features, *self._compute_context(face, encoded, shared))
        x = apply_layers(self.colour_stack + self.colour_head, x, training)
        fringe = resize_images(ops.matmul(gray.fringe_coefficients, ops.convert_to_tensor(FRINGE_BASIS)), size)
        log_gain = gray.log_gain * resize_images(1 + 0.3 * to_float32(x), size) + fringe
        return self._apply_log_gains(face, gray.log_gain, log_gain) | gray.auxiliary_logits

    def compute_auxiliary_losses(self, outputs: Tensors, batch: Tensors, weights: Tensor) -> Tensors:
        if "presence" not in outputs:
            return {}
        has_shadow = ops.mean(batch["matte"] * weights, axis=(1, 2, 3)) > _PRESENCE_THRESHOLD
        label = ops.cast(has_shadow, "float32")[:, None]
        return {
            "presence": ops.mean(ops.binary_crossentropy(label, outputs["presence"], from_logits=True)),
            "matte": compute_matte_loss([outputs[f"matte{i}"] for i in range(3)], batch["matte"], weights),
        }
