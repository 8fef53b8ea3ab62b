"""The base class of the two compact generators, which hold an `Encoder` and predict a log gain."""

from keras import ops

from tf_faces.geometry.images import apply_log_gain
from tf_faces.inference.config import SHADOW_MASK_THRESHOLD
from tf_faces.networks.blocks import (
    Tensor,
    Tensors,
    compute_luma,
    concatenate_channels,
    depth_to_space,
    resize_images,
    to_float32,
)
from tf_faces.networks.encoder import Encoded, Encoder
from tf_faces.networks.generator import FaceInputs, Generator

_SHARED_CHANNEL_COUNT = 13  # The learned channels that a frame shares, in addition to its log colour.
_MAXIMUM_LOG_GAIN = 3.0
# Two log RGB basis vectors for the colour fringe that subsurface scattering adds to a shadow's edge.
FRINGE_BASIS = ((0.3, -0.15, 0.0), (0.0, -0.06, 0.3))


class CompactBase(Generator):
    encoder: Encoder

    def encode(self, face: FaceInputs, training: bool) -> Encoded:
        return self.encoder(face.image, face.uv, training=training)

    def first_offer(self, encoded: Encoded) -> Tensor:
        return self._select_shared_features(encoded.scales[2], encoded)

    def _select_shared_features(self, features: Tensor, encoded: Encoded) -> Tensor:
        """The log colour is not normalised, so that its maximum over a group is the colour of the lit skin."""
        return concatenate_channels(to_float32(features[..., :_SHARED_CHANNEL_COUNT]), encoded.colour)

    def _compute_context(self, face: FaceInputs, encoded: Encoded, shared: Tensor) -> list[Tensor]:
        """Return a stage's additional inputs at stride 8. All colours are relative, so they ignore exposure."""
        statistics = ops.split(shared, 3, axis=-1)  # The symmetric maximum, the maximum and the symmetric mean.
        learned = [statistic[..., :_SHARED_CHANNEL_COUNT] for statistic in (statistics[0], statistics[2])]
        colour_differences = [statistic[..., _SHARED_CHANNEL_COUNT:] - encoded.colour for statistic in statistics]
        return [*learned, *colour_differences, encoded.colour - encoded.level, face.uv]

    def _mask_shadow_features(self, features: Tensor, gray_log_gain: Tensor) -> Tensor:
        """Zero the features in the shadow, as the paper does, and append the mask and the downsampled gain.

        The paper applies its threshold β to a difference. Here it applies to the log gain, which ignores exposure.
        """
        gain_map = ops.stop_gradient(resize_images(gray_log_gain, self.config.map_size))
        shadow_mask = ops.cast(gain_map > SHADOW_MASK_THRESHOLD, features.dtype)
        return concatenate_channels(features * (1 - shadow_mask), shadow_mask, gain_map)

    def _apply_log_gains(self, face: FaceInputs, gray_log_gain: Tensor, log_gain: Tensor) -> Tensors:
        return {
            "rgb": apply_log_gain(face.image, log_gain, ops.exp),
            "gray": apply_log_gain(compute_luma(face.image), gray_log_gain, ops.exp),
        }


def unpack_log_gain(head_output: Tensor) -> Tensor:
    """Convert four channels at stride 2 to one channel at full resolution, clipped to ±_MAXIMUM_LOG_GAIN."""
    return ops.clip(depth_to_space(head_output, 2), -_MAXIMUM_LOG_GAIN, _MAXIMUM_LOG_GAIN)
