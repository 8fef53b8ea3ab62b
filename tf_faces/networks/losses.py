"""The auxiliary losses of the compact generators. Images are batch × side × side × channels."""

from keras import ops

from tf_faces.networks.blocks import Tensor, resize_images


def compute_forward_difference(images: Tensor, axis: int) -> Tensor:
    """Return images[i + 1] − images[i] along `axis`, with 0 at the last index."""
    # The gradient of a split is faster on a CPU than that of a slice.
    _, middle, last = ops.split(images, [1, images.shape[axis] - 1], axis)
    return ops.concatenate([middle, last, last], axis) - images


def compute_coarse_loss(prediction: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """Compute the weighted L1 loss against a low-resolution pseudo-label, whose fine detail is unreliable.

    Args:
        prediction: a log gain. It is average-pooled to the size of `target`.
        target: the pseudo-label. Its side length must divide that of `prediction`.
        weights: per-pixel weights that broadcast to `target`.

    Returns:
        A scalar.
    """
    pool_size = prediction.shape[1] // target.shape[1]
    return ops.mean(ops.abs(ops.average_pool(prediction, pool_size, pool_size) - target) * weights)


def compute_matte_loss(logits: list[Tensor], matte: Tensor, weights: Tensor) -> Tensor:
    """Compute the cross-entropy of predicted shadow mattes.

    With an L1 loss alone, an uncertain network converges to the identity. This loss makes it localise the shadow.

    Args:
        logits: one single-channel prediction for each decoder scale.
        matte: the three-channel ground truth, in [0, 1]. Its green channel is the label.
        weights: per-pixel weights, at any resolution.

    Returns:
        A scalar: the mean over the scales.
    """
    green = ops.split(matte, 3, axis=-1)[1]
    errors = (ops.binary_crossentropy(resize_images(green, x.shape[1]), x, from_logits=True) for x in logits)
    return sum(ops.mean(error * resize_images(weights, error.shape[1])) for error in errors) / len(logits)
