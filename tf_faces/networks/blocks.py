"""The layers and tensor operations that the networks share. Images are batch × side × side × channels.

Layer names match the authors' checkpoints. A `.keras` file addresses a weight by the attribute that holds its layer,
and by the layer's class name if that attribute is a list. Renaming either breaks saved files.
"""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from tf_faces.geometry.crop_config import CropConfig

Tensor = Any
Tensors = dict[str, Tensor]

# Rec. 601, as in `tf.image.rgb_to_grayscale`. The paper's network and the bundled weights depend on these values.
LUMA_WEIGHTS = (0.2989, 0.5870, 0.1140)
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)  # Of sRGB in [0, 1].
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
_LANCZOS_RADIUS = 3  # In source pixels.


@dataclasses.dataclass(frozen=True)
class LayerStyle:
    """A factory for layers with common hyperparameters. Only `use_batch_norm` changes which weights exist.

    Attributes:
        init: the kernel initializer: "normal" is N(0, 0.02), and any other value is Glorot uniform.
        synchronized: whether batch norm takes its statistics over all replicas.
        negative_slope: the slope of the leaky ReLU below 0; 0 gives a ReLU.
        zero_init_residuals: whether the batch norm that ends a residual branch starts with a gamma of 0.
        momentum: the momentum of batch norm's moving statistics.
        use_batch_norm: if false, `create_batch_norm` returns an identity layer.
    """

    init: str = "normal"
    synchronized: bool = False
    negative_slope: float = 0.3
    zero_init_residuals: bool = False
    momentum: float = 0.99
    use_batch_norm: bool = True

    def apply_activation(self, x: Tensor) -> Tensor:
        return ops.leaky_relu(x, self.negative_slope) if self.negative_slope else ops.relu(x)

    def create_initializer(self) -> keras.Initializer:
        if self.init == "normal":
            return keras.initializers.RandomNormal(0.0, 0.02)
        return keras.initializers.GlorotUniform()

    def create_conv(
        self, filters: int, kernel_size: int, name: str, stride: int = 1, upsample: bool = False
    ) -> layers.Layer:
        """Return a convolution with "same" padding. With `upsample`, it is transposed and has a stride of 2."""
        layer_class = layers.Conv2DTranspose if upsample else layers.Conv2D
        stride = 2 if upsample else stride
        return layer_class(
            filters, kernel_size, stride, "same", kernel_initializer=self.create_initializer(), name=name
        )

    def create_dense(self, units: int, name: str) -> layers.Layer:
        return layers.Dense(units, kernel_initializer=self.create_initializer(), name=name)

    def create_batch_norm(self, name: str, ends_residual_branch: bool = False) -> layers.Layer:
        if not self.use_batch_norm:
            return layers.Identity(name=name)
        gamma = "zeros" if ends_residual_branch and self.zero_init_residuals else "ones"
        return layers.BatchNormalization(
            momentum=self.momentum, epsilon=1e-3, gamma_initializer=gamma, synchronized=self.synchronized, name=name
        )


class Block(layers.Layer):
    """A layer made of other layers, which are built by the first call."""

    prefixes_weight_names = True  # Whether the block's name is part of its weights' paths in a model file.

    def build(self, *_: Any) -> None:
        pass


class ConvUnit(Block):
    """Convolution, batch norm and activation. With `linear`, only the convolution."""

    def __init__(
        self,
        style: LayerStyle,
        name: str,
        filters: int,
        kernel_size: int = 3,
        stride: int = 1,
        upsample: bool = False,
        linear: bool = False,
    ) -> None:
        super().__init__(name=name)
        self.style = style
        self.conv = style.create_conv(filters, kernel_size, "conv", stride, upsample)
        self.bnorm = None if linear else style.create_batch_norm("bnorm")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        x = self.conv(x, training=training)
        return x if self.bnorm is None else self.style.apply_activation(self.bnorm(x, training=training))


class Residual(Block):
    """Two 3 × 3 convolutions and a shortcut without weights (He et al. 2016, option A)."""

    def __init__(self, style: LayerStyle, name: str, width: int, stride: int) -> None:
        super().__init__(name=name)
        self.style = style
        self.stride = stride
        self.first = ConvUnit(style, "first", width, stride=stride)
        self.conv = style.create_conv(width, 3, "conv")
        self.bnorm = style.create_batch_norm("bnorm", ends_residual_branch=True)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        residual = self.bnorm(self.conv(self.first(x, training=training)), training=training)
        shortcut = x if self.stride == 1 else ops.average_pool(x, self.stride, self.stride)
        return self.style.apply_activation(residual + pad_channels(shortcut, residual.shape[-1]))


class NonLocal(Block):
    """Self-attention over all spatial positions, added to the input."""

    def __init__(self, style: LayerStyle, name: str, inner_width: int, width: int) -> None:
        super().__init__(name=name)
        self.theta = style.create_conv(inner_width, 1, "theta")
        self.phi = style.create_conv(inner_width, 1, "phi")
        self.g = style.create_conv(inner_width, 1, "g")
        self.w = style.create_conv(width, 1, "w")
        self.bnorm = style.create_batch_norm("bnorm", ends_residual_branch=True)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        _, row_count, column_count, _ = x.shape
        inner_width = self.g.filters
        sequence_shape = (-1, row_count * column_count, inner_width)
        query = ops.reshape(self.theta(x), sequence_shape)
        key = ops.reshape(self.phi(x), sequence_shape)
        value = ops.reshape(self.g(x), sequence_shape)
        attention = ops.softmax(ops.matmul(query, ops.swapaxes(key, 1, 2)))
        attended = ops.reshape(ops.matmul(attention, value), (-1, row_count, column_count, inner_width))
        return x + self.bnorm(self.w(attended), training=training)


class Bottleneck(Block):
    """A residual block of 1 × 1, 3 × 3 and 1 × 1 convolutions, followed by a non-local block."""

    def __init__(self, style: LayerStyle, name: str, inner_width: int, width: int) -> None:
        super().__init__(name=name)
        self.style = style
        self.conv1 = style.create_conv(inner_width, 1, "conv1")
        self.bnorm1 = style.create_batch_norm("bnorm1")
        self.conv2 = style.create_conv(inner_width, 3, "conv2")
        self.bnorm2 = style.create_batch_norm("bnorm2")
        self.conv3 = style.create_conv(width, 1, "conv3")
        self.bnorm3 = style.create_batch_norm("bnorm3", ends_residual_branch=True)
        self.non_local = NonLocal(style, "non_local", inner_width, width)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        residual = self.style.apply_activation(self.bnorm1(self.conv1(x), training=training))
        residual = self.style.apply_activation(self.bnorm2(self.conv2(residual), training=training))
        residual = self.non_local(self.bnorm3(self.conv3(residual), training=training), training=training)
        width = max(x.shape[-1], residual.shape[-1])
        return self.style.apply_activation(pad_channels(x, width) + pad_channels(residual, width))


def pad_channels(x: Tensor, width: int) -> Tensor:
    """Append channels of zeros until there are `width`."""
    return x if x.shape[-1] == width else ops.pad(x, [(0, 0)] * 3 + [(0, width - x.shape[-1])])


def apply_layers(blocks: list[Block], x: Tensor, training: bool) -> Tensor:
    for block in blocks:
        x = block(x, training=training)
    return x


def apply_dropout(x: Tensor, rate: float, noise: Tensor | None) -> Tensor:
    """Apply dropout with noise from the batch, so that a resumed run drops the same units.

    Args:
        x: the activations.
        rate: the probability of dropping a unit, in [0, 1).
        noise: uniform in [0, 1), with the shape of `x`. None disables dropout.

    Returns:
        `x`, with the dropped units at 0 and the others divided by 1 − rate.
    """
    if noise is None or not rate:
        return x
    return x * ops.cast(noise >= rate, x.dtype) / (1 - rate)


def concatenate_channels(*tensors: Tensor) -> Tensor:
    """Concatenate along the last axis, in the dtype of the first tensor."""
    return ops.concatenate([ops.cast(tensor, tensors[0].dtype) for tensor in tensors], axis=-1)


def pool_mean_and_max(features: Tensor) -> Tensor:
    """Return the global mean and maximum of each channel, batch × (2 · channels)."""
    return concatenate_channels(ops.mean(features, axis=(1, 2)), ops.max(features, axis=(1, 2)))


def compute_luma(rgb: Tensor) -> Tensor:
    """Reduce the last axis from 3 to 1 with LUMA_WEIGHTS. `rgb` is an image, its log, or a log gain."""
    return ops.matmul(rgb, ops.convert_to_tensor([[weight] for weight in LUMA_WEIGHTS], rgb.dtype))


def create_opponent_matrix(chroma_scale: float) -> np.ndarray:
    """Return the 3 × 3 matrix that maps a row of log RGB to brightness, R − G and B − G.

    Args:
        chroma_scale: the factor on the two differences, which gives them a variance similar to the brightness's.
    """
    return np.array([[0.3, chroma_scale, 0], [0.6, -chroma_scale, -chroma_scale], [0.1, 0, chroma_scale]], np.float32)


def resize_images(images: Tensor, size: int) -> Tensor:
    """Resize square images to `size` pixels: bilinear, with half-pixel centres and no antialiasing."""
    return images if images.shape[1] == size else ops.cast(ops.image.resize(images, (size, size)), images.dtype)


def extract_inner_crop(images: Tensor, outer: CropConfig, inner: CropConfig, size: int) -> Tensor:
    """Resample face crops to a tighter crop of the same faces, with two matrix products, which every runtime supports.

    The kernel is Lanczos, because bilinear interpolation would blur the outline of a UV map.

    Args:
        images: batch × side × side × channels, non-negative.
        outer: the crop geometry of `images`.
        inner: the crop geometry of the result. Its margin must not exceed that of `outer`.
        size: the side length of the result, in pixels.

    Returns:
        batch × size × size × channels, non-negative.
    """
    side_length = images.shape[1]
    scale = inner.margin / outer.margin
    top = (outer.lift - scale * inner.lift) / 2
    left = (1 - scale) / 2
    for start in (top, left):  # Each pass resamples axis 1, then swaps it with axis 2.
        positions = np.clip((start + scale * (np.arange(size) + 0.5) / size) * side_length - 0.5, 0, side_length - 1)
        distance = np.abs(np.arange(side_length)[:, None] - positions)
        lanczos = np.sinc(distance) * np.sinc(distance / _LANCZOS_RADIUS) * (distance < _LANCZOS_RADIUS)
        weights = (lanczos / lanczos.sum(axis=0)).astype(np.float32)
        rows_last = ops.transpose(images, (0, 2, 3, 1))
        resampled = ops.matmul(ops.reshape(rows_last, (-1, side_length)), weights)
        images = ops.transpose(ops.reshape(resampled, (-1, *rows_last.shape[1:3], size)), (0, 1, 3, 2))
    return ops.relu(images)


def depth_to_space(x: Tensor, block_size: int) -> Tensor:
    """Rearrange batch × n × n × (block_size² · c) to batch × (block_size · n) × (block_size · n) × c."""
    side_length = x.shape[1]
    channel_count = x.shape[-1] // block_size**2
    rows = ops.transpose(ops.reshape(x, (-1, side_length, block_size, block_size * channel_count)), (0, 2, 1, 3))
    return ops.reshape(rows, (-1, block_size * side_length, block_size * side_length, channel_count))


def to_float32(x: Tensor) -> Tensor:
    """Cast to float32, the dtype of outputs and losses under mixed precision."""
    return ops.cast(x, "float32")
