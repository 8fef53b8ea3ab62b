"""The three PatchGAN discriminators."""

import keras
from keras import layers, ops

from tf_faces.networks.blocks import (
    Block,
    ConvUnit,
    LayerStyle,
    Tensor,
    apply_layers,
    concatenate_channels,
    resize_images,
    to_float32,
)


class Discriminator(Block):
    def __init__(self, style: LayerStyle, name: str, spectral_norm: bool) -> None:
        super().__init__(name=name)
        self.stack = [ConvUnit(style, f"conv_stack_{i}", width, 4, 2) for i, width in enumerate((32, 32, 64, 64))]
        self.stack.append(ConvUnit(style, "conv2", 1, 4, linear=True))
        if spectral_norm:
            for unit in self.stack:
                unit.conv = layers.SpectralNormalization(unit.conv, name="spectral")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return to_float32(apply_layers(self.stack, x, training))


@keras.saving.register_keras_serializable("tf_faces")
class Discriminators(keras.Model):
    """Discriminators at full, half and quarter resolution.

    The input is the list [images, shadow mattes], both batch × side × side × 3. The output is a list of unbounded
    single-channel patch scores, at strides 16, 32 and 64.
    """

    def __init__(self, spectral_norm: bool = False, style: LayerStyle | None = None) -> None:
        super().__init__(name="discriminators")
        self.spectral_norm = spectral_norm
        self.scales = [Discriminator(style or LayerStyle(), f"discriminator_{i}", spectral_norm) for i in (1, 2, 3)]
        self([ops.zeros((2, 64, 64, 3))] * 2)

    def get_config(self) -> dict[str, bool]:
        return {"spectral_norm": self.spectral_norm}

    def call(self, inputs: list[Tensor], training: bool = False) -> list[Tensor]:
        x = concatenate_channels(*inputs)
        return [
            discriminator(resize_images(x, x.shape[1] // 2**level), training=training)
            for level, discriminator in enumerate(self.scales)
        ]
