"""The default generator: the paper's stages on a pretrained encoder, sized for a CPU."""

import dataclasses
from typing import NamedTuple

import keras
import numpy as np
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
    resize_images,
    to_float32,
)
from tf_faces.networks.compact_base import FRINGE_BASIS, CompactBase, unpack_log_gain
from tf_faces.networks.encoder import Encoded, Encoder
from tf_faces.networks.exposure import (
    AttenuationHead,
    compute_clipped_mask,
    compute_exposure_features,
    compute_skin_colours,
)
from tf_faces.networks.generator import FaceInputs
from tf_faces.networks.losses import compute_coarse_loss, compute_matte_loss

_DECODER_WIDTHS = (64, 32, 16)  # Channels at strides 8, 4 and 2.
_NEGATIVE_SLOPE = 0.05  # Of the leaky ReLU. With a slope of 0, whole layers stop responding during training.
# Subtracts the luma from a row of log RGB. The bundled weights were trained with these rounded LUMA_WEIGHTS.
_CHROMA_PROJECTION = (np.eye(3) - np.array([[0.3], [0.59], [0.11]])).astype(np.float32)


class _GrayOutputs(NamedTuple):
    """The result of the second stage. The three log gains have one channel, at full resolution."""

    shadow_log_gain: Tensor
    fill_log_gain: Tensor
    attenuation_log_gain: Tensor
    attenuation_logit: Tensor  # Of the weight of `attenuation_log_gain`; the rest goes to `shadow_log_gain`.
    light: Tensor
    fringe_coefficients: Tensor  # The weights of FRINGE_BASIS, at stride 2.
    masked_features: Tensor  # At stride 8.
    stride4_features: Tensor
    matte_logits: Tensors  # Empty except in training.


@keras.saving.register_keras_serializable("tf_faces")
class CompactGenerator(CompactBase):
    """The `compact` generator.

    Outputs, in addition to those of `Generator`:
        fill: a log gain that softens the face's attached shadows. It applies after `change`.
        shade: a log gain that darkens the lit skin to the shadow. `change` includes a fraction of it.
        attenuation_logit: batch × 1 × 1 × 1, the logit of that fraction.
        light: batch × 1 × 1 × 6, the estimated lighting coefficients. They condition the decoder of `fill`.
    """

    def __init__(self, config: GeneratorConfig, style: LayerStyle | None = None) -> None:
        super().__init__(config)
        negative_slope = _NEGATIVE_SLOPE if config.exposure_inputs else 0
        # Batch norm is slow on a CPU.
        style = dataclasses.replace(style or LayerStyle(), negative_slope=negative_slope, use_batch_norm=False)
        self.style = style
        levels = list(enumerate(_DECODER_WIDTHS))
        self.encoder = Encoder("mobilenet")

        self.mix = [ConvUnit(style, "mix", _DECODER_WIDTHS[0], 1), Residual(style, "mix_more", _DECODER_WIDTHS[0], 1)]
        self.down = ConvUnit(style, "downsample" if config.exposure_inputs else "down", 112, stride=2)
        self.deepest = style.create_dense(112, "deepest")
        self.gray_stack = [Bottleneck(style, f"res_stack_{i}", 48, 112) for i in range(2)]
        self.ups = [ConvUnit(style, f"up{i}", width, upsample=True, linear=True) for i, width in levels]
        self.skips = [style.create_dense(width, f"skip{i}") for i, width in levels]
        self.up_mixes = [Residual(style, f"up{i}_mix", width, 1) for i, width in levels[:2]]
        self.up_mixes.append(ConvUnit(style, "up2_mix", _DECODER_WIDTHS[2]))
        self.head = ConvUnit(style, "head", 10, linear=True)

        self.light_hidden = style.create_dense(64, "light_hidden")
        self.light_head = style.create_dense(6, "light_head")
        self.fill_light = style.create_dense(_DECODER_WIDTHS[1], "fill_light")
        self.fill_skip = style.create_dense(16, "fill_skip")
        self.fill_mix = ConvUnit(style, "fill_mix", 16)
        self.fill_up = ConvUnit(style, "fill_up", 16, upsample=True, linear=True)
        self.fill_head = ConvUnit(style, "fill_head", 4, linear=True)
        self.matte_heads = [style.create_dense(1, f"matte{i}") for i in range(3)]

        self.colour_stack = [ConvUnit(style, "clr_mix", 32, 1), Bottleneck(style, "res_stack_2", 16, 32)]
        self.colour_up = ConvUnit(style, "clr_up", 16, upsample=True)
        self.colour_skip = style.create_dense(16, "clr_skip")
        self.colour_head = style.create_dense(17, "clr_head")
        if config.exposure_inputs:
            widths = {"coarse": _DECODER_WIDTHS[0], "fine": _DECODER_WIDTHS[2], "colour": 17}
            self.exposure = {name: style.create_dense(width, f"exposure_{name}") for name, width in widths.items()}
            self.fill_hue = style.create_dense(1, "exposure_fill_hue")
            self.attenuation_head = AttenuationHead(style)
        self.create_weights()

    def _add_exposure(self, x: Tensor, name: str, face: FaceInputs) -> Tensor:
        """Add the projection `name` of the exposure features, at the resolution of `x`."""
        if not self.config.exposure_inputs:
            return x
        features = compute_exposure_features(face.image)
        pool_size = features.shape[1] // x.shape[1]
        if pool_size > 1:
            features = ops.average_pool(features, pool_size, pool_size)
        return x + ops.cast(self.exposure[name](features), x.dtype)

    def remove_gray(
        self, face: FaceInputs, encoded: Encoded, shared: Tensor, training: bool
    ) -> tuple[_GrayOutputs, Tensor]:
        activate = self.style.apply_activation
        stride2, stride4, stride8, stride16 = encoded.scales
        context = self._compute_context(face, encoded, shared)
        stride8 = apply_layers(self.mix, concatenate_channels(stride8, *context), training)
        stride8 = self._add_exposure(stride8, "coarse", face)
        x = apply_layers(self.gray_stack, self.down(stride8) + self.deepest(stride16), training)
        light = to_float32(self.light_head(activate(self.light_hidden(ops.mean(x, axis=(1, 2), keepdims=True)))))

        decoded = []
        skip_features = (stride8, stride4, stride2)
        for upsample, project, mix, features in zip(self.ups, self.skips, self.up_mixes, skip_features, strict=True):
            x = upsample(x) + project(features)
            x = mix(activate(self._add_exposure(x, "fine", face) if features is stride2 else x))
            decoded.append(x)
        shadow, attenuation, fringe_coefficients = ops.split(0.4 * to_float32(self.head(x)), [4, 8], axis=-1)

        conditioned = self.fill_mix(decoded[1] * (1 + ops.tanh(self.fill_light(light))))
        fill_features = activate(self.fill_up(conditioned) + self.fill_skip(concatenate_channels(x, stride2)))
        fill = 0.4 * to_float32(self.fill_head(fill_features))

        shadow_log_gain = unpack_log_gain(shadow)
        attenuation_log_gain = unpack_log_gain(attenuation)
        attenuation_logit = ops.full_like(light[..., :1], -30)
        if self.config.exposure_inputs:
            attenuation_logit = self.attenuation_head(face.image, face.uv, shadow_log_gain, attenuation_log_gain)
        # These heads always run, so that the first call builds them.
        matte_logits = {f"matte{i}": 2 * to_float32(head(decoded[i])) for i, head in enumerate(self.matte_heads)}
        outputs = _GrayOutputs(
            shadow_log_gain=shadow_log_gain,
            fill_log_gain=unpack_log_gain(fill),
            attenuation_log_gain=attenuation_log_gain,
            attenuation_logit=attenuation_logit,
            light=light,
            fringe_coefficients=fringe_coefficients,
            masked_features=self._mask_shadow_features(decoded[0], shadow_log_gain),
            stride4_features=decoded[1],
            matte_logits=matte_logits if training else {},
        )
        return outputs, self._select_shared_features(outputs.masked_features, encoded)

    def colourize(
        self, face: FaceInputs, encoded: Encoded, gray: _GrayOutputs, shared: Tensor, training: bool
    ) -> Tensors:
        """Add chroma to each gray gain, at stride 2. It scales with the gain, so lit skin gets no colour cast."""
        size = self.config.size
        context = self._compute_context(face, encoded, shared)
        x = apply_layers(self.colour_stack, concatenate_channels(gray.masked_features, *context), training)
        colour_features = self.colour_up(x) + self.style.apply_activation(self.colour_skip(gray.stride4_features))
        x = self.colour_head(colour_features)
        parameters = self._add_exposure(resize_images(0.3 * to_float32(x), size // 2), "colour", face)
        shadow_parameters, attenuation_parameters, fill_tint = ops.split(parameters, [7, 14], axis=-1)

        shadow = ops.average_pool(gray.shadow_log_gain, 2, 2)
        fill = ops.average_pool(gray.fill_log_gain, 2, 2)
        attenuation = ops.average_pool(gray.attenuation_log_gain, 2, 2)
        log_skin_colour = to_float32(encoded.level)
        image = ops.average_pool(face.image, 2, 2)
        log_image = ops.log(image + 0.04 * ops.exp(log_skin_colour)) - log_skin_colour
        fill_chroma = fill * fill_tint
        coarse_log_image = ops.average_pool(log_image, 4, 4)
        lit_colour, covering_offset = compute_skin_colours(ops.average_pool(image, 4, 4), coarse_log_image, face.uv)
        # The encoder's skin colour includes any covering, whose hue the corrected skin must not take.
        relative_image = log_image - covering_offset if self.config.exposure_inputs else log_image
        fringe = ops.matmul(gray.fringe_coefficients, ops.convert_to_tensor(FRINGE_BASIS))
        shadow_chroma = fringe + _compute_chroma_gain(shadow, shadow_parameters, relative_image + fringe)
        attenuation_chroma = _compute_chroma_gain(attenuation, attenuation_parameters, relative_image)

        if self.config.exposure_inputs:
            # Clipped skin has no colour of its own. Where it is darkened, it takes that of the unclipped skin.
            restored_weight = compute_clipped_mask(image) * ops.clip(-3 * attenuation, 0, 1)
            restored_chroma = ops.matmul(lit_colour - log_image, _CHROMA_PROJECTION)
            attenuation_chroma += restored_weight * (restored_chroma - 0.5 * attenuation_chroma)
            # The face's own shadows are lit by light that skin reflects, so they turn red if only brightened.
            hue_weight = resize_images(ops.sigmoid(to_float32(self.fill_hue(colour_features))), size // 2)
            hue_error = ops.matmul(lit_colour - resize_images(coarse_log_image, size // 2), _CHROMA_PROJECTION)
            hue_weight *= ops.clip(2 * fill, 0, 1) * ops.clip(1 - 2 * shadow, 0, 1)
            fill_chroma += hue_weight * (hue_error - fill_chroma)

        # The blend moves the brightness toward the shadow's by `weight`, and the chroma three times as far.
        weight = ops.sigmoid(gray.attenuation_logit)
        chroma_weight = ops.minimum(3 * weight, 1)
        gray_log_gain = (1 - weight) * gray.shadow_log_gain + weight * gray.attenuation_log_gain
        chroma = (1 - chroma_weight) * shadow_chroma + chroma_weight * attenuation_chroma
        outputs = {
            "change": gray_log_gain + resize_images(chroma, size),
            "fill": gray.fill_log_gain + resize_images(fill_chroma, size),
            "shade": gray.attenuation_log_gain + resize_images(attenuation_chroma, size),
            "attenuation_logit": gray.attenuation_logit,
            "light": gray.light,
        }
        return self._apply_log_gains(face, gray_log_gain, outputs["change"]) | outputs | gray.matte_logits

    def compute_auxiliary_losses(self, outputs: Tensors, batch: Tensors, weights: Tensor) -> Tensors:
        terms = {}
        if "matte0" in outputs:
            terms["matte"] = compute_matte_loss([outputs[f"matte{i}"] for i in range(3)], batch["matte"], weights)
        if "fill" in batch:
            terms["fill"] = ops.mean(ops.abs(outputs["fill"] - batch["fill"]) * (weights * batch["fill_weight"]))
        if "attenuation" in batch and self.config.exposure_inputs:
            error = ops.binary_crossentropy(batch["attenuation"], outputs["attenuation_logit"], from_logits=True)
            terms["shade"] = ops.mean(error)
        if "light" in batch:
            distance = ops.sqrt(ops.sum(ops.square(outputs["light"] - batch["light"]), axis=-1, keepdims=True) + 1e-4)
            terms["light"] = ops.mean(distance * batch["light_weight"])
        if "rough_weight" in batch:  # The `rough_` keys hold pseudo-labels of real photos.
            shadow_loss = compute_coarse_loss(outputs["change"], batch["rough_change"], batch["rough_weight"])
            fill_loss = compute_coarse_loss(outputs["fill"], batch["rough_fill"], batch["rough_fill_weight"])
            terms["rough"] = shadow_loss + fill_loss
        return terms


def _compute_chroma_gain(gray_log_gain: Tensor, parameters: Tensor, log_image: Tensor) -> Tensor:
    """Compute the three-channel term that is added to a gray log gain.

    The chroma of a deep shadow is mostly noise, and a clipped highlight has none. There, a predicted one replaces it.

    Args:
        gray_log_gain: one channel.
        parameters: a tint per unit of gain (3 channels), the replacement's log colour (3) and its logit (1).
        log_image: log RGB, relative to the skin colour.
    """
    tint, log_colour, replacement_logit = ops.split(parameters, [3, 6], axis=-1)
    replacement_weight = ops.sigmoid(4 * replacement_logit - 1) * ops.minimum(ops.abs(gray_log_gain), 1)
    tint_gain = gray_log_gain * tint
    return tint_gain + replacement_weight * ops.matmul(log_colour - log_image - tint_gain, _CHROMA_PROJECTION)
