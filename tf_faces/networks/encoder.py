"""The image encoder that the compact generators and the lighting head share."""

from typing import Any, NamedTuple

import keras
from keras import ops

from tf_faces.networks.blocks import (
    Block,
    ConvUnit,
    LayerStyle,
    Tensor,
    apply_layers,
    concatenate_channels,
    create_opponent_matrix,
    resize_images,
)
from tf_faces.networks.mobilenet import MobileNet, apply_tone_curve

_TYPICAL_SKIN_COLOUR = (1.22, 0.94, 0.8)  # Restores the chroma that a pretrained backbone expects in a face.
_RGB_TO_OPPONENT = create_opponent_matrix(chroma_scale=4)


class Encoded(NamedTuple):
    """The result of an `Encoder`."""

    scales: tuple[Tensor, ...]  # Features at strides 2, 4 and 8; with the `mobilenet` backbone, also at 16.
    colour: Tensor  # The log of the image, at stride 8.
    level: Tensor  # The log of the skin colour, batch × 1 × 1 × 3.


@keras.saving.register_keras_serializable("tf_faces")
class Encoder(Block):
    """Encodes a face crop divided by its skin colour, so exposure, white balance and skin tone do not affect features.

    Args:
        backbone: "mobilenet", or "plain" for the four convolutions of models from release 0.2 and earlier.
        style: the layer hyperparameters of the "plain" backbone.
        **options: passed to `keras.Layer`.
    """

    prefixes_weight_names = False

    def __init__(self, backbone: str = "mobilenet", style: LayerStyle | None = None, **options: Any) -> None:
        super().__init__(autocast=False, **options)
        self.kind = backbone
        self.backbone = _Pretrained() if backbone == "mobilenet" else _Plain(style or LayerStyle(negative_slope=0))
        if not self.trainable:  # Keras propagates `trainable` only to the layers that exist when it is set.
            self.backbone.trainable = False

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"backbone": self.kind}

    def call(self, image: Tensor, uv: Tensor, training: bool = False) -> Encoded:
        """`image` is batch × side × side × 3, sRGB in [0, 1]. `uv` is its UV map, at stride 8."""
        downsampled = ops.average_pool(image, 8, 8)
        skin_colour = estimate_skin_colour(downsampled, uv)
        scales = self.backbone(image / skin_colour, training=training and self.trainable)
        return Encoded(tuple(scales), ops.log(downsampled + 0.04 * skin_colour), ops.log(skin_colour))

    def load_pretrained(self, source: str) -> None:
        """Load timm's weights into a `mobilenet` backbone. `source` is a Hugging Face name or a .safetensors file."""
        self.backbone.mobilenet.load_pretrained(source)


class _Pretrained(Block):
    """MobileNet, and a parallel stem for the small colour differences that ImageNet features ignore."""

    prefixes_weight_names = False

    def __init__(self) -> None:
        super().__init__()
        self.mobilenet = MobileNet()
        self.fine = ConvUnit(LayerStyle(), "fine_stem", 16, 4, stride=2, linear=True)
        # The first blocks and the depthwise kernels are the slowest to train, and benefit the least.
        blocks = self.mobilenet.blocks
        for layer in (self.mobilenet.stem, *blocks[:3], *(block.convs["spatial"] for block in blocks)):
            layer.trainable = False

    def call(self, normalised: Tensor, training: bool = False) -> list[Tensor]:
        recoloured = normalised * ops.convert_to_tensor(_TYPICAL_SKIN_COLOUR, normalised.dtype)
        stride2, *coarser_scales = self.mobilenet(apply_tone_curve(recoloured))
        fine_features = ops.relu(2 * self.fine(_decorrelate_channels(normalised)))
        return [concatenate_channels(stride2, fine_features), *coarser_scales]


class _Plain(Block):
    prefixes_weight_names = False

    def __init__(self, style: LayerStyle) -> None:
        super().__init__()
        self.stem = ConvUnit(style, "stem", 16, 4, stride=2)
        self.down1 = [ConvUnit(style, "down1", 32, stride=2), ConvUnit(style, "down1_mix", 32)]
        self.down2 = ConvUnit(style, "down2", 48, stride=2)

    def call(self, normalised: Tensor, training: bool = False) -> list[Tensor]:
        stride2 = self.stem(_decorrelate_channels(normalised), training=training)
        stride4 = apply_layers(self.down1, stride2, training)
        return [stride2, stride4, self.down2(stride4, training=training)]


def estimate_skin_colour(image: Tensor, uv: Tensor) -> Tensor:
    """Compute the RMS colour of the face, which weights lit skin more than shadowed skin.

    Args:
        image: sRGB in [0, 1], at the resolution of `uv`.
        uv: the UV map. Its third channel is the weight of each pixel.

    Returns:
        batch × 1 × 1 × 3, at least 0.01.
    """
    weights = uv[..., 2:]
    total_weight = ops.sum(weights, axis=(1, 2), keepdims=True) + 1e-6
    return ops.sqrt(ops.sum(image * image * weights, axis=(1, 2), keepdims=True) / total_weight + 1e-4)


def _decorrelate_channels(normalised: Tensor) -> Tensor:
    """Return log brightness, two colour differences and high-pass brightness, with similar variances, in (−1, 1)."""
    opponent = ops.matmul(ops.log(normalised + 0.04), ops.cast(_RGB_TO_OPPONENT, normalised.dtype))
    brightness, chroma = ops.split(opponent, [1], axis=-1)
    high_pass = brightness - resize_images(ops.average_pool(brightness, 4, 4), brightness.shape[1])
    return ops.tanh(concatenate_channels(0.8 * brightness, chroma, 4 * high_pass))
