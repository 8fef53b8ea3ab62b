"""LDAN's feature network and lighting network (supplement, section 4), and lighting heads on frozen encoders."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_faces.geometry import harmonics, light_subspace
from tf_faces.geometry.crop_config import CropConfig
from tf_faces.inference.lighting_crop import RESNET_CROP_CONFIG, LightingCropConfig
from tf_faces.networks.blocks import (
    Block,
    ConvUnit,
    LayerStyle,
    Residual,
    Tensor,
    Tensors,
    apply_dropout,
    apply_layers,
    compute_luma,
    concatenate_channels,
    create_opponent_matrix,
    resize_images,
    to_float32,
)
from tf_faces.networks.encoder import Encoded, Encoder
from tf_faces.networks.regressor import HIDDEN_UNIT_COUNT, Regressor
from tf_faces.networks.token_features import TokenEncoder, TokenFeatures

_COEFFICIENT_COUNT = 18  # Six coefficients of the lighting subspace for each colour channel.
_RGB_TO_OPPONENT = create_opponent_matrix(chroma_scale=3)


class ResNetFeatures(Block):
    """The paper's feature network: from an sRGB crop to batch × 128."""

    def __init__(self, style: LayerStyle, name: str) -> None:
        super().__init__(name=name)
        widths_and_strides = ((16, 1), (32, 2), (64, 2), (128, 2))
        self.stack = [
            ConvUnit(style, "stem", 16),
            *(Residual(style, f"res{width}", width, stride) for width, stride in widths_and_strides),
        ]

    def call(self, image: Tensor, training: bool = False) -> Tensor:
        # Normalise the brightness, so that neither exposure nor skin tone is mistaken for dim light.
        size = RESNET_CROP_CONFIG.size
        centre_luma = compute_luma(image)[:, size // 4 : -size // 4, size // 4 : -size // 4]
        image = image / ops.sqrt(ops.mean(centre_luma * centre_luma, axis=(1, 2), keepdims=True) + 1e-5)
        luma = compute_luma(image)
        # Global pooling discards position, so the pixel coordinates are inputs.
        axis = np.linspace(-1, 1, size, dtype=np.float32)
        coordinates = np.dstack(np.meshgrid(axis, axis))[None] * ops.ones_like(luma)
        opponent = ops.matmul(ops.log(image + 0.08), _RGB_TO_OPPONENT)
        x = concatenate_channels(opponent, 2 * (ops.minimum(luma, 2.5) - 1), coordinates)
        return ops.mean(apply_layers(self.stack, x, training), axis=(1, 2))


class EncoderFeatures(Block):
    """The last two blocks of `ResNetFeatures`. An `Encoder` replaces the first three."""

    def __init__(self, style: LayerStyle, name: str) -> None:
        super().__init__(name=name)
        stem = ConvUnit(style, "stem", 64, 1)
        self.stack = [stem, Residual(style, "res64", 64, 1), Residual(style, "res128", 128, 2)]

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return ops.mean(apply_layers(self.stack, x, training), axis=(1, 2))


class LightingHead(Block):
    def __init__(self, style: LayerStyle, dropout_rate: float) -> None:
        super().__init__(name="head")
        self.hidden = style.create_dense(HIDDEN_UNIT_COUNT, "hidden")
        self.numbers = style.create_dense(_COEFFICIENT_COUNT, "numbers")
        self.dropout_rate = dropout_rate

    def call(self, features: Tensor, noise: Tensor = None) -> Tensor:
        """Return batch × 18 subspace coefficients. The layers predict the offset from a frontal white light."""
        frontal_light = harmonics.project_directional_light(np.array([0.0, 0, 1]), np.ones(3))
        frontal_coefficients = light_subspace.project_to_subspace(light_subspace.compute_visible_light(frontal_light))
        hidden = apply_dropout(ops.relu(self.hidden(features)), self.dropout_rate, noise)
        return to_float32(self.numbers(hidden)) + frontal_coefficients.astype(np.float32)


@keras.saving.register_keras_serializable("tf_faces")
class LightingNetwork(Regressor):
    """Estimates the lighting of a face. Its output `sh` is batch × 3 × 9: spherical harmonics for each channel.

    Args:
        encoder: None gives the paper's ResNet, whose input is `image`. An encoder, such as a generator's, gives a head
            whose inputs are `image` and `uv`. `encoder.trainable` selects whether training updates the encoder too.
            A `TokenEncoder` needs only `image`. In place of those inputs, `encoded` may hold `encode_inputs` of them.
        crop_config: the geometry of the input crop. With a generator's encoder, pass that generator's config.
        dropout: the dropout rate of the hidden layer, in [0, 1).
        style: the layer hyperparameters.
    """

    kind = "lighting"

    def __init__(
        self,
        encoder: Encoder | TokenEncoder | None = None,
        crop_config: CropConfig = RESNET_CROP_CONFIG,
        dropout: float = 0.0,
        style: LayerStyle | None = None,
    ) -> None:
        super().__init__()
        style = style or LayerStyle()
        self.style = dataclasses.replace(style, negative_slope=0, zero_init_residuals=True, momentum=0.95)
        self.encoder = encoder
        self.crop_config = LightingCropConfig(
            crop_config.size, crop_config.margin, crop_config.lift, isinstance(encoder, Encoder)
        )
        self.features = self.create_feature_network("features")
        self.head = LightingHead(self.style, dropout)
        self.create_weights()

    def get_config(self) -> dict[str, Any]:
        config = {"encoder": None, "dropout": self.head.dropout_rate}
        if self.encoder is None:
            return config
        crop_geometry = [self.crop_config.size, self.crop_config.margin, self.crop_config.lift]
        return config | {"encoder": self.encoder.kind, "view": crop_geometry, "frozen": not self.encoder.trainable}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "LightingNetwork":
        encoder = create_encoder(config.get("encoder"), trainable=not config.get("frozen"))
        return cls(encoder, LightingCropConfig.from_model_config(config), config.get("dropout", 0.0))

    def create_feature_network(self, name: str) -> Block:
        if isinstance(self.encoder, TokenEncoder):
            return TokenFeatures(self.style, name)
        return (ResNetFeatures if self.encoder is None else EncoderFeatures)(self.style, name)

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        size = self.crop_config.size
        return {"image": (size, size, 3)} | ({"uv": (size // 8, size // 8, 3)} if self.crop_config.with_uv else {})

    def encode_inputs(self, inputs: Tensors, training: bool = False) -> Tensor:
        if "encoded" in inputs:
            return inputs["encoded"]
        if self.encoder is None:
            return inputs["image"]
        if isinstance(self.encoder, TokenEncoder):
            return self.encoder(inputs["image"])
        return _create_head_input(self.encoder(inputs["image"], inputs["uv"], training=training), inputs["uv"])

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        return self._predict_harmonics(self.encode_inputs(inputs, training), training)

    def predict_from_encoded(self, encoded: Encoded, uv: Tensor) -> Tensors:
        """Return the outputs of `call`, given the result of the encoder."""
        return self._predict_harmonics(_create_head_input(encoded, uv), False)

    def _predict_harmonics(self, x: Tensor, training: bool) -> Tensors:
        unit_vectors = np.eye(_COEFFICIENT_COUNT)
        basis = np.array([light_subspace.reconstruct_from_subspace(unit).ravel() for unit in unit_vectors], np.float32)
        coefficients = self.head(self.features(x, training=training))
        return {"sh": ops.reshape(ops.matmul(coefficients, basis), (-1, 3, 9))}


def create_encoder(encoder_type: str | None, trainable: bool) -> Encoder | TokenEncoder | None:
    """Create the encoder that a lighting model's config names. A `TokenEncoder` is never trainable."""
    if encoder_type == TokenEncoder.kind:
        return TokenEncoder()
    return Encoder(encoder_type, trainable=trainable) if encoder_type else None


def _create_head_input(encoded: Encoded, uv: Tensor) -> Tensor:
    """Concatenate features, colour and UV at stride 8. The features alone are invariant to the light's colour."""
    colour = 2 * ops.matmul(encoded.colour - compute_luma(encoded.level), _RGB_TO_OPPONENT)
    features = [resize_images(scale, uv.shape[1]) for scale in encoded.scales[2:]]
    return concatenate_channels(*features, colour, 2 * uv)
