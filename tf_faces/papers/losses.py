"""The paper's losses (supplement, Eq. 10 to 12), and two additions to them.

Images are batch × side × side × channels. A matte has three channels in [0, 1], and is 1 in full shadow. An error is a
prediction minus its ground truth. Each loss is a scalar: the mean over the batch.
"""

import numpy as np
from keras import ops

from tf_faces.networks.blocks import Tensor, Tensors, resize_images
from tf_faces.networks.losses import compute_forward_difference


def compute_shadow_mask(matte: Tensor) -> Tensor:
    """Return the paper's B: 1 in the shadow and 0 outside it, for each channel."""
    return ops.cast(matte > 0.01, "float32")


def compute_shadow_edge(matte: Tensor) -> Tensor:
    """Return the paper's B_edge, with one channel: the penumbra, dilated twice by 5 × 5 pixels."""
    red, green, blue = ops.split(matte, 3, axis=-1)
    is_penumbra = ops.logical_and(red + green + blue > 0.03, ops.minimum(ops.minimum(red, green), blue) <= 0.3)
    edge = ops.cast(is_penumbra, "float32")
    return ops.max_pool(ops.max_pool(edge, (9, 1), 1, "same"), (1, 9), 1, "same")


def pixel_weights(matte: Tensor) -> Tensor:
    """Compute the weights (1 + B + B_edge) / R of Eq. 10 and 11.

    Args:
        matte: batch × side × side × 3, in [0, 1]; 1 is full shadow.

    Returns:
        Weights with the shape of `matte`, which sum to 1 over each example's pixels and channels.
    """
    weights = 1 + compute_shadow_mask(matte) + compute_shadow_edge(matte)
    return weights / ops.sum(weights, axis=(1, 2, 3), keepdims=True)


def weighted_l1(error: Tensor, weights: Tensor) -> Tensor:
    """Compute Eq. 10, the weighted L1 loss.

    Args:
        error: batch × side × side × 3. A single channel is broadcast to three.
        weights: the result of `pixel_weights`.

    Returns:
        A scalar.
    """
    return ops.mean(ops.sum(ops.abs(error) * weights, axis=(1, 2, 3)))


def gradient_loss(error: Tensor, weights: Tensor) -> Tensor:
    """Compute Eq. 11, the weighted L1 loss on image gradients, summed over the scales 1, 2, 4 and 8.

    Args:
        error: batch × side × side × 3. Resizing and differencing are linear, so they apply to the error directly.
        weights: the result of `pixel_weights`. They are normalised again at each scale.

    Returns:
        A scalar.
    """
    total = 0
    for scale in (1, 2, 4, 8):
        size = error.shape[1] // scale
        scaled_error = resize_images(error, size)
        scaled_weights = resize_images(weights, size)
        if scale > 1:
            scaled_weights = scaled_weights / ops.sum(scaled_weights, axis=(1, 2, 3), keepdims=True)
        total += sum(weighted_l1(compute_forward_difference(scaled_error, axis), scaled_weights) for axis in (1, 2))
    return total


def perceptual_loss(features: list[Tensor], targets: list[Tensor]) -> Tensor:
    """Sum the mean absolute difference of each layer's features.

    Args:
        features: the result of `VggFeatures` for the prediction.
        targets: the same for the ground truth.

    Returns:
        A float32 scalar.
    """
    pairs = zip(features, targets, strict=True)
    return sum(ops.mean(ops.cast(ops.abs(feature - target), "float32")) for feature, target in pairs)


def discriminator_hinge(real: list[Tensor], fake: list[Tensor]) -> Tensor:
    """Compute L_D of Eq. 12.

    Args:
        real: the result of `Discriminators` for the ground truth.
        fake: the same for the prediction.

    Returns:
        A scalar: the sum over the scales.
    """
    return sum(
        ops.mean(ops.relu(1 - real_scores)) + ops.mean(ops.relu(1 + fake_scores))
        for real_scores, fake_scores in zip(real, fake, strict=True)
    )


def generator_hinge(fake: list[Tensor]) -> Tensor:
    """Compute L_G of Eq. 12, a scalar, from the result of `Discriminators` for the prediction."""
    return -sum(ops.mean(scores) for scores in fake)


def compute_paper_pixel_losses(gray_error: Tensor, rgb_error: Tensor, matte: Tensor) -> Tensors:
    """Return the unweighted `gray`, `colour` and `gradient` terms of Eq. 13."""
    weights = pixel_weights(matte)
    return {
        "gray": weighted_l1(gray_error, weights),
        "colour": weighted_l1(rgb_error, weights),
        "gradient": gradient_loss(rgb_error, weights),
    }


def create_head_weights(size: int) -> Tensor:
    """Return 1 × size × size × 1 pixel weights, with a mean of 1, that favour the head. They are not in the paper.

    Clothing gets less weight because a shadow on it cannot be distinguished from its pattern.
    """
    y, x = np.indices((size, size), np.float32) / (size - 1)
    weights = 0.25 + np.exp(-np.square(np.square((x - 0.5) / 0.35) + np.square((y - 0.5) / 0.44)))
    return ops.convert_to_tensor(weights[None, ..., None] / weights.mean())


def compute_rms_loss(error: Tensor) -> Tensor:
    """Return the mean per-image RMS error, which penalises small missed shadows more than L1. Not in the paper."""
    return ops.mean(ops.sqrt(ops.mean(ops.square(error), axis=(1, 2, 3)) + 1e-4))
