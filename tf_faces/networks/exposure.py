"""The layers through which `compact` sees the exposure, which its encoder divides out."""

from keras import ops

from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.networks.blocks import Block, LayerStyle, Tensor, compute_luma, concatenate_channels, to_float32

_INITIAL_ATTENUATION_LOGIT = -3.0  # An untrained head brightens the shadow, and hardly darkens the lit skin.


def compute_exposure_features(image: Tensor) -> Tensor:
    """Return four channels at stride 2: the luma, and how far each pixel is partly clipped, white and black."""
    pooled = ops.average_pool(image, 2, 2)
    luma = compute_luma(pooled)
    partly_clipped = ops.relu(10 * ops.max(pooled, axis=-1, keepdims=True) - 9)
    return 2 * concatenate_channels(2 * luma - 1, partly_clipped, ops.relu(5 * luma - 4), ops.relu(1 - 8 * luma))


def compute_clipped_mask(image: Tensor) -> Tensor:
    """Return one channel that rises from 0 to 1 as the green channel of an sRGB image nears white."""
    return ops.clip(5 * image[..., 1:2] - 3.9, 0, 1)


def compute_skin_colours(image: Tensor, log_image: Tensor, uv: Tensor) -> tuple[Tensor, Tensor]:
    """Average `log_image` over the bright part of the face.

    Args:
        image: sRGB in [0, 1], at the resolution of `uv`. So is `log_image`.
        uv: the UV map, whose third channel is the weight of each pixel of the face.

    Returns:
        The colour of the unclipped skin; and the offset from the whole face's colour to the skin's, which is about 0
        unless the face has a covering. Skin is told from a covering by having more red than blue. Both are
        batch × 1 × 1 × 3.
    """

    def compute_mean(weights: Tensor) -> Tensor:
        return ops.sum(log_image * weights, (1, 2), keepdims=True) / (ops.sum(weights, (1, 2), keepdims=True) + 1e-8)

    red, _, blue = ops.split(image, 3, axis=-1)
    skin_likeness = ops.clip(10 * (red - blue) / (red + blue + LOG_EPSILON) + 0.4, 0.01, 1)
    weights = uv[..., 2:] * ops.square(compute_luma(image))
    skin_weights = weights * skin_likeness
    covering_offset = compute_mean(skin_weights) - compute_mean(weights)
    return compute_mean(skin_weights * (1.001 - compute_clipped_mask(image))), covering_offset


class AttenuationHead(Block):
    """Chooses between brightening the shadow and darkening the lit skin. Any blend of the two removes the edge."""

    def __init__(self, style: LayerStyle) -> None:
        super().__init__(name="attenuation", autocast=False)
        self.style = style
        self.hidden = style.create_dense(32, "hidden")
        self.logit = style.create_dense(1, "logit")

    def call(self, image: Tensor, uv: Tensor, brightening: Tensor, darkening: Tensor) -> Tensor:
        """Return the logit of the weight of `darkening`, batch × 1 × 1 × 1.

        Args:
            image: the sRGB crop in [0, 1].
            uv: its UV map, whose third channel is the weight of each pixel of the face.
            brightening: the gray log gain that brings the shadow up to the lit skin.
            darkening: the gray log gain that brings the lit skin down to the shadow.
        """
        luma = compute_luma(image)
        log_luma = ops.log(luma + LOG_EPSILON)
        brightening = ops.stop_gradient(brightening)
        darkening = ops.stop_gradient(darkening)
        shadow_mask = ops.clip(5 * brightening - 0.5, 0, 1)
        maps = concatenate_channels(
            log_luma + 0.7,
            log_luma + brightening + 0.4,
            log_luma + darkening + 0.9,
            2 * shadow_mask - 1.2,
            ops.relu(10 * luma - 7),
            ops.relu(20 * luma - 18),
        )
        pool_size = image.shape[1] // uv.shape[1]
        weights = uv[..., 2:] / (ops.sum(uv[..., 2:], axis=(1, 2), keepdims=True) + 1e-6)
        statistics = ops.sum(ops.average_pool(maps, pool_size, pool_size) * weights, axis=(1, 2), keepdims=True)
        # The two factors let N(0, 0.02) weights reach a sharp decision within a short run.
        hidden = self.style.apply_activation(self.hidden(8 * statistics))
        return 6 * to_float32(self.logit(hidden)) + _INITIAL_ATTENUATION_LOGIT
