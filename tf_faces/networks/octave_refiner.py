"""The refiner network of `--refiner_architecture=octaves`, which earlier refiner files hold."""

import itertools
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.geometry.images import smoothstep
from tf_faces.inference.config import PATCH_SIZE
from tf_faces.networks.blocks import (
    ConvUnit,
    LayerStyle,
    Residual,
    Tensor,
    Tensors,
    compute_luma,
    concatenate_channels,
    create_opponent_matrix,
    pad_channels,
    resize_images,
    to_float32,
)
from tf_faces.networks.network import Network

_WIDTHS = (12, 20, 32, 32)  # Channels at strides 2, 4, 8 and 16.
_EDGE_RANGE = (0.025, 0.085)  # The log gain's edge strength at which the correction goes from disabled to full.
_DEEP_SHADOW_RANGE = (0.75, 1.25)  # The log gain at which chroma noise is also removed away from edges.
_RGB_TO_OPPONENT = create_opponent_matrix(chroma_scale=2.5)
_OPPONENT_TO_RGB = np.linalg.inv(_RGB_TO_OPPONENT)


@keras.saving.register_keras_serializable("tf_faces")
class OctaveRefiner(Network):
    """A refiner on a Laplacian pyramid, with the inputs and outputs of `Refiner`.

    It splits the corrected face into four octaves. Near edges of the log gain, it predicts the fraction of each octave
    to remove and a brightness offset. Its image features are log differences, so they ignore skin tone and exposure.
    """

    kind = "refiner"

    def __init__(self, style: LayerStyle | None = None) -> None:
        super().__init__()
        style = LayerStyle((style or LayerStyle()).init, negative_slope=0, use_batch_norm=False)
        self.downs = [ConvUnit(style, f"down{i}", width, stride=2 if i else 1) for i, width in enumerate(_WIDTHS)]
        self.middle = Residual(style, "middle", _WIDTHS[-1], 1)
        self.ups = [style.create_dense(width, f"up{i}") for i, width in enumerate(_WIDTHS[:-1])]
        self.mixes = [ConvUnit(style, f"mix{i}", width) for i, width in enumerate(_WIDTHS[:-1])]
        self.shares = [style.create_dense(3 if i else 6, f"share{i}") for i in range(3)]
        self.steps = [style.create_dense(1, f"step{i}") for i in range(3)]
        self.roughness = style.create_dense(_WIDTHS[0], "roughness")
        self.broad = style.create_dense(3, "broad")
        self.create_weights()

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(("image", "change"), (PATCH_SIZE, PATCH_SIZE, 3))

    def get_config(self) -> dict[str, Any]:
        return {"architecture": "octaves"}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "OctaveRefiner":
        return cls()

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        log_gain = inputs["change"]
        log_corrected = ops.matmul(ops.log(inputs["image"] + LOG_EPSILON) + log_gain, _RGB_TO_OPPONENT)
        image_levels = _build_pyramid(log_corrected, 5)
        gain_levels = _build_pyramid(compute_luma(ops.average_pool(log_gain, 2, 2)), 4)
        finest_octave, *octaves = _compute_octaves(image_levels)
        image_high_pass = image_levels[1] - resize_images(image_levels[4], image_levels[1].shape[1])
        gain_high_pass = gain_levels[0] - resize_images(gain_levels[2], gain_levels[0].shape[1])
        high_frequency_energy = ops.tanh(25 * ops.average_pool(ops.abs(finest_octave), 2, 2))

        x = concatenate_channels(ops.tanh(3 * image_high_pass), 4 * gain_high_pass)
        skips: list[Tensor] = []
        levels = zip(self.downs, octaves, _compute_octaves(gain_levels), gain_levels, strict=False)
        for downsample, octave, gain_octave, gain in levels:
            level_features = concatenate_channels(ops.tanh(10 * octave), 10 * gain_octave, gain)
            if skips:
                x = concatenate_channels(downsample(x), level_features)
            else:
                x = downsample(concatenate_channels(x, level_features)) + self.roughness(high_frequency_energy)
            skips.append(x)
        x = self.middle(self.downs[-1](x))

        edge_strength = ops.average_pool(ops.abs(gain_high_pass), 4, 4)
        residual = None
        for level in (2, 1, 0):
            size = octaves[level].shape[1]
            x = self.mixes[level](concatenate_channels(resize_images(self.ups[level](x), size), skips[level]))
            fractions = ops.sigmoid(to_float32(self.shares[level](x)) - 2)
            coarser = 0.02 * to_float32(self.broad(x)) if residual is None else resize_images(residual, size)
            brightness_offset = to_float32(self.steps[level](x)) * resize_images(edge_strength, size)
            residual = coarser + fractions[..., :3] * octaves[level] + pad_channels(brightness_offset, 3)

        # Without these masks, the network would also smooth skin and hair in the interior of a shadow.
        luma_mask = ops.minimum(12 * ops.abs(gain_levels[2]), 1) * smoothstep(edge_strength, *_EDGE_RANGE, ops.clip)
        chroma_mask = ops.maximum(luma_mask, smoothstep(gain_levels[2], *_DEEP_SHADOW_RANGE, ops.clip))
        mask = resize_images(concatenate_channels(luma_mask, chroma_mask, chroma_mask), size)
        residual = resize_images(residual * mask, log_gain.shape[1])
        finest_fraction = resize_images(fractions[..., 3:] * mask, log_gain.shape[1])
        return {"change": log_gain - ops.matmul(residual + finest_fraction * finest_octave, _OPPONENT_TO_RGB)}


def _build_pyramid(images: Tensor, level_count: int) -> list[Tensor]:
    levels = [images]
    while len(levels) < level_count:
        levels.append(ops.average_pool(levels[-1], 4, 2, "same"))
    return levels


def _compute_octaves(levels: list[Tensor]) -> list[Tensor]:
    """Return the difference between each pyramid level and the next coarser one."""
    return [fine - resize_images(coarse, fine.shape[1]) for fine, coarse in itertools.pairwise(levels)]
