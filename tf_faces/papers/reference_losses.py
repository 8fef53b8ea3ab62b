"""The pixel and gradient losses of the reference implementation, including its deviations from the paper."""

import numpy as np
from keras import ops

from tf_faces.networks.blocks import Tensor, Tensors, resize_images
from tf_faces.networks.losses import compute_forward_difference
from tf_faces.papers.losses import compute_shadow_edge, compute_shadow_mask

_RGB_TO_YUV = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]], np.float32).T
_SHADOW_WEIGHT = 30  # Of the error in the shadow, relative to the error over the full image.
_EDGE_WEIGHT = 10  # Of the error at the shadow's edge.
_TOTAL_WEIGHT = 1 + _SHADOW_WEIGHT + _EDGE_WEIGHT


def compute_reference_pixel_losses(gray_error: Tensor, rgb_error: Tensor, matte: Tensor) -> Tensors:
    """Return the `gray`, `colour` and `gradient` terms. The arguments are those of `compute_paper_pixel_losses`."""
    mask = compute_shadow_mask(matte)
    edge = compute_shadow_edge(matte)
    yuv_error = ops.sum(ops.abs(ops.matmul(rgb_error, _RGB_TO_YUV)), axis=-1, keepdims=True) / 2
    rgb_loss = _combine_region_means(ops.abs(rgb_error), mask, edge)
    yuv_loss = _combine_region_means(yuv_error, mask, edge)
    return {
        "gray": _combine_region_means(ops.abs(gray_error), mask, edge),
        "colour": (rgb_loss + yuv_loss) / 2,
        "gradient": _compute_gradient_loss(rgb_error, mask, edge),
    }


def _combine_region_means(error: Tensor, mask: Tensor, edge: Tensor) -> Tensor:
    """Return the weighted average of the mean error over the image, the shadow and the edge."""

    def compute_region_mean(region: Tensor) -> Tensor:
        # It divides by the channel count even if `region` has channels, so the RGB mean over B is 1/3 of its value.
        return ops.sum(error * region) / (ops.sum(region) + 1e-6) / error.shape[-1]

    total = ops.mean(error) + _SHADOW_WEIGHT * compute_region_mean(mask) + _EDGE_WEIGHT * compute_region_mean(edge)
    return total / _TOTAL_WEIGHT


def _compute_gradient_loss(error: Tensor, mask: Tensor, edge: Tensor) -> Tensor:
    size = error.shape[1]
    total = 0
    for scale in (1, 2, 4, 8, 16):
        scaled_error = resize_images(error, size // scale)
        gradient = compute_forward_difference(scaled_error, 1) + compute_forward_difference(scaled_error, 2)
        total += ops.abs(resize_images(5 * gradient, size))
    weighted = total * (1 + _SHADOW_WEIGHT * mask + _EDGE_WEIGHT * edge) / _TOTAL_WEIGHT
    # The reference implementation divides by 1e-6 if a batch has no edge. Here the loss of such a batch is 0.
    return ops.divide_no_nan(ops.sum(weighted), ops.sum(edge))
