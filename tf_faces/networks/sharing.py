"""The Temporal Sharing Module: warp to the canonical face, pool over a group, warp back. It has no weights."""

import functools

import numpy as np
from keras import ops

from tf_faces.inference.config import pool_shared_features
from tf_faces.networks.blocks import Tensor, concatenate_channels


def warp_features(features: Tensor, offsets: Tensor) -> Tensor:
    """Sample bilinearly at pixel + offset, clamped to the map.

    Args:
        features: batch × size × size × channels.
        offsets: batch × size × size × 2, as (dy, dx) in units of the map's side length.

    Returns:
        A tensor with the shape of `features`.
    """
    _, size, _, channel_count = features.shape
    grid = np.indices((size, size), np.float32).transpose(1, 2, 0)
    position = ops.clip(offsets * size + grid, 0, size - 1)
    corner = ops.minimum(ops.floor(position), size - 2)
    y_fraction, x_fraction = ops.split(ops.cast(position - corner, features.dtype), 2, axis=-1)
    batch_offset = ops.reshape(ops.arange(ops.shape(features)[0], dtype="int32"), (-1, 1, 1)) * size * size
    index = batch_offset + ops.cast(corner[..., 0] * size + corner[..., 1], "int32")
    flattened = ops.reshape(features, (-1, channel_count))
    top_left, top_right, bottom_left, bottom_right = (
        ops.take(flattened, index + offset, axis=0) for offset in (0, 1, size, size + 1)
    )
    top = top_left + (top_right - top_left) * x_fraction
    bottom = bottom_left + (bottom_right - bottom_left) * x_fraction
    return top + (bottom - top) * y_fraction


def pool_groups(features: Tensor, group_size: int | None) -> Tensor:
    """Give each image the maximum and the mean of its group's features.

    Args:
        features: batch × size × size × channels, on the canonical face.
        group_size: the number of consecutive images in a group. None is the full batch.

    Returns:
        batch × size × size × (2 · channels): the maximum, then the mean.
    """
    if group_size == 1:
        return concatenate_channels(features, features)
    _, size, _, channel_count = features.shape
    image_count = ops.shape(features)[0] if group_size is None else group_size
    groups = ops.swapaxes(ops.reshape(features, (-1, image_count, size * size, channel_count)), 0, 1)
    if group_size is None:
        pooled = pool_shared_features(groups, ops)
    else:  # Pairwise: JAX's gradient of `max` divides by the count of equal values, which XLA's rounding can make 0.
        maximum = functools.reduce(ops.maximum, ops.unstack(groups, group_size))
        pooled = concatenate_channels(maximum, ops.mean(groups, axis=0))
    broadcast = ops.expand_dims(pooled, 1) + ops.zeros((image_count, 1, 1), features.dtype)
    return ops.reshape(broadcast, (-1, size, size, 2 * channel_count))
