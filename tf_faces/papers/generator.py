"""The paper's generator, numerically equivalent to the reference implementation."""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from tf_faces.inference.config import SHADOW_MASK_THRESHOLD, GeneratorConfig
from tf_faces.networks.blocks import (
    Bottleneck,
    ConvUnit,
    LayerStyle,
    Tensor,
    Tensors,
    apply_layers,
    compute_luma,
    concatenate_channels,
    depth_to_space,
    resize_images,
    to_float32,
)
from tf_faces.networks.generator import FaceInputs, Generator


class _Scales(NamedTuple):
    stride2: Tensor
    stride4: Tensor
    stride8: Tensor


class _GrayOutputs(NamedTuple):
    image: Tensor  # The grayscale face without its shadow.
    masked_features: Tensor  # The features, zeroed in the shadow, and the shadow mask.


@keras.saving.register_keras_serializable("tf_faces")
class PaperGenerator(Generator):
    """The generator of "Blind Removal of Facial Foreign Shadows". See `Generator` for its inputs and outputs."""

    def __init__(self, config: GeneratorConfig, style: LayerStyle | None = None) -> None:
        super().__init__(config)
        style = style or LayerStyle()
        self.conv1 = ConvUnit(style, "conv1", 32, 7)
        self.downs = [ConvUnit(style, f"down{i}", width, stride=2) for i, width in enumerate((64, 64, 96), 1)]
        self.gray_stack = [Bottleneck(style, f"res_stack_{i}", 128, 257) for i in range(3)]
        self.ups = [ConvUnit(style, f"up{i}", width, upsample=True) for i, width in enumerate((96, 64, 64), 1)]
        self.conv2 = ConvUnit(style, "conv2", 1, 7, linear=True)
        self.conv3 = ConvUnit(style, "conv3", 1, 7, linear=True)
        for head in (self.conv2, self.conv3):
            head.conv.build((None, None, None, 64))
        self._frozen_kernel: np.ndarray | None = None
        self.colour_stack = [Bottleneck(style, f"res_stack_{i}", 128, 257) for i in range(3, 6)]
        self.colour_ups = [
            ConvUnit(style, f"clr_up{i}", width, upsample=True) for i, width in enumerate((128, 96, 64), 1)
        ]
        self.colour_head = [
            ConvUnit(style, "clr_conv1", 16),
            ConvUnit(style, "clr_conv2", 16, 1),
            ConvUnit(style, "clr_conv3", 3, 1, linear=True),
        ]
        self.create_weights()

    def encode(self, face: FaceInputs, training: bool) -> _Scales:
        stride2 = self.downs[0](self.conv1(face.image, training=training), training=training)
        stride4 = self.downs[1](stride2, training=training)
        return _Scales(stride2, stride4, self.downs[2](stride4, training=training))

    def first_offer(self, encoded: _Scales) -> Tensor:
        return encoded.stride8

    def remove_gray(
        self, face: FaceInputs, encoded: _Scales, shared: Tensor, training: bool
    ) -> tuple[_GrayOutputs, Tensor]:
        x = concatenate_channels(encoded.stride8, *self._get_context(face, shared))
        features = apply_layers(self.gray_stack, x, training)
        x = self.ups[0](features, training=training)
        x = self.ups[1](concatenate_channels(x, encoded.stride4), training=training)
        x = self.ups[2](concatenate_channels(x, encoded.stride2), training=training)
        luma = compute_luma(face.image)
        scale, offset = self._apply_gray_heads(x)
        corrected = luma * (1 + ops.tanh(scale)) + offset
        difference = resize_images(corrected - luma, self.config.map_size)
        shadow_mask = ops.cast(difference > SHADOW_MASK_THRESHOLD, features.dtype)
        masked_features = features * (1 - shadow_mask)
        return _GrayOutputs(corrected, concatenate_channels(masked_features, shadow_mask)), masked_features

    def colourize(
        self, face: FaceInputs, encoded: _Scales, gray: _GrayOutputs, shared: Tensor, training: bool
    ) -> Tensors:
        x = concatenate_channels(gray.masked_features, *self._get_context(face, shared))
        x = apply_layers(self.colour_stack + self.colour_ups, x, training)
        x = apply_layers(self.colour_head, concatenate_channels(ops.cast(gray.image, x.dtype), x), training)
        return {"rgb": to_float32(x), "gray": gray.image}

    def _apply_gray_heads(self, x: Tensor) -> list[Tensor]:
        """Apply conv2 and conv3 as one strided convolution that outputs 4 × 4 pixels of each.

        The result is the same. It is faster because a CPU takes as long for one output channel as for sixteen.
        """
        heads = (self.conv2.conv, self.conv3.conv)
        kernel = self._build_fused_kernel() if self._frozen_kernel is None else self._frozen_kernel
        tiles = ops.split(to_float32(ops.conv(x, ops.cast(kernel, x.dtype), strides=4, padding="same")), 2, axis=-1)
        return [depth_to_space(tile, 4) + to_float32(head.bias) for tile, head in zip(tiles, heads, strict=True)]

    def _build_fused_kernel(self) -> Tensor:
        """Return 10 × 10 × 64 × 32: the 7 × 7 kernel of each head, shifted to each pixel of a 4 × 4 tile."""
        paddings = [[(y, 3 - y), (x, 3 - x), (0, 0), (0, 0)] for y in range(4) for x in range(4)]
        kernels = [ops.pad(head.conv.kernel, padding) for head in (self.conv2, self.conv3) for padding in paddings]
        return ops.concatenate(kernels, -1)

    def freeze(self) -> None:
        # LiteRT's fast kernels need constant weights, and its converter does not fold the padding.
        self._frozen_kernel = np.array(self._build_fused_kernel())

    def _get_context(self, face: FaceInputs, shared: Tensor) -> list[Tensor]:
        return [shared, face.uv] if self.config.sharing else [face.uv]
