"""MobileNetV3-Large (Howard et al. 2019) up to stride 16, which can be initialised from timm's ImageNet weights.

Batch norm is folded into the convolutions, and 1 × 1 convolutions are matrix products. Together they halve the time of
a training step on a CPU.
"""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from tf_faces.networks.blocks import IMAGENET_MEAN, IMAGENET_STD, Block, Tensor
from tf_faces.networks.hub import open_pretrained

FEATURE_SCALE = 0.125  # Scales the pretrained features to a standard deviation of about 1.
_KERNEL_RMS = 0.2  # The RMS of every output channel's stored kernel, so that one learning rate suits all of them.
_STEM_WIDTH = 16
_FIRST_HARD_SWISH_STAGE = 3  # Earlier stages use ReLU.


class _BlockConfig(NamedTuple):
    kernel_size: int
    inner_width: int
    width: int
    stride: int = 1
    squeeze_width: int = 0  # Of the squeeze-and-excitation branch; 0 omits it.


_STAGES = (
    (_BlockConfig(3, 16, 16),),
    (_BlockConfig(3, 64, 24, 2), _BlockConfig(3, 72, 24)),
    (_BlockConfig(5, 72, 40, 2, 24), _BlockConfig(5, 120, 40, 1, 32), _BlockConfig(5, 120, 40, 1, 32)),
    (_BlockConfig(3, 240, 80, 2), _BlockConfig(3, 200, 80), _BlockConfig(3, 184, 80), _BlockConfig(3, 184, 80)),
    (_BlockConfig(3, 480, 112, 1, 120), _BlockConfig(3, 672, 112, 1, 168)),
)


class MobileNet(Block):
    """Maps sRGB in about [0, 1] to features at strides 2, 4, 8 and 16, with 16, 24, 40 and 112 channels."""

    def __init__(self) -> None:
        super().__init__(name="encoder")
        self.stem = _Conv("conv_stem", (3, 3, 3, _STEM_WIDTH), "bn1", stride=2)
        blocks = []
        input_width = _STEM_WIDTH
        for stage_index, configs in enumerate(_STAGES):
            for block_index, config in enumerate(configs):
                blocks.append(_InvertedResidual(stage_index, block_index, input_width, config))
                input_width = config.width
        self.blocks = blocks

    def call(self, rgb: Tensor) -> list[Tensor]:
        x = ops.hard_silu(self.stem(ops.add(rgb, ops.cast(-IMAGENET_MEAN, rgb.dtype))))
        features_by_size = {}
        for block in self.blocks:
            x = block(x)
            features_by_size[x.shape[1]] = x
        return [FEATURE_SCALE * features for features in features_by_size.values()]

    def load_pretrained(self, source: str) -> None:
        """Load weights in timm's layout. `source` is a .safetensors file or a model name on the Hugging Face Hub."""
        with open_pretrained(source, "MobileNetV3-Large") as arrays:
            arrays["conv_stem.weight"] = arrays["conv_stem.weight"] / IMAGENET_STD[:, None, None]
            self.stem.load_timm_weights(arrays, "")
            for block in self.blocks:
                for conv in block.convs.values():
                    conv.load_timm_weights(arrays, block.name.replace("_", ".") + ".")


def apply_tone_curve(normalised: Tensor) -> Tensor:
    """Map an image in which the face is at about 1 to the range of a well-exposed photo, with brightened shadows."""
    root = ops.sqrt(ops.clip(normalised, 0, 3.5) + 0.01)
    return 0.52 * root * ops.sqrt(root)  # Two square roots give the power 0.75 at a tenth of the cost of `power`.


class _InvertedResidual(Block):
    def __init__(self, stage_index: int, block_index: int, input_width: int, config: _BlockConfig) -> None:
        super().__init__(name=f"blocks_{stage_index}_{block_index}")
        self.activation = ops.hard_silu if stage_index >= _FIRST_HARD_SWISH_STAGE else ops.relu
        self.has_shortcut = config.stride == 1 and input_width == config.width
        inner_width = config.inner_width
        norm_names = iter(("bn1", "bn2", "bn3"))
        convs = {}
        if inner_width != input_width:
            convs["expand"] = _Conv("conv_pw", (input_width, inner_width), next(norm_names))
        depthwise_shape = (config.kernel_size, config.kernel_size, inner_width, 1)
        convs["spatial"] = _Conv("conv_dw", depthwise_shape, next(norm_names), config.stride)
        if config.squeeze_width:
            convs["squeeze"] = _Conv("se.conv_reduce", (inner_width, config.squeeze_width))
            convs["excite"] = _Conv("se.conv_expand", (config.squeeze_width, inner_width))
        projection_name = "conv_pwl" if "expand" in convs else "conv_pw"
        convs["project"] = _Conv(projection_name, (inner_width, config.width), next(norm_names))
        self.convs = convs

    def call(self, x: Tensor) -> Tensor:
        convs = self.convs
        y = self.activation(convs["expand"](x)) if "expand" in convs else x
        y = self.activation(convs["spatial"](y))
        if "squeeze" in convs:
            squeezed = ops.relu(convs["squeeze"](ops.mean(y, (1, 2), keepdims=True)))
            y = y * ops.hard_sigmoid(convs["excite"](squeezed))
        y = convs["project"](y)
        return x + y if self.has_shortcut else y


class _Conv(Block):
    """A convolution with folded batch norm, and symmetric padding as in PyTorch.

    Args:
        timm_name: the convolution's name in timm.
        shape: the kernel's. Two axes give a 1 × 1 convolution, and a last axis of 1 gives a depthwise one.
        timm_norm_name: the name in timm of the batch norm that follows it, if any.
        stride: 1 or 2.
    """

    def __init__(
        self, timm_name: str, shape: tuple[int, ...], timm_norm_name: str | None = None, stride: int = 1
    ) -> None:
        super().__init__(name=timm_name.replace(".", "_"))
        self.timm_name = timm_name
        self.timm_norm_name = timm_norm_name
        self.stride = stride
        self.is_depthwise = shape[-1] == 1
        scale_shape = shape[-2:] if self.is_depthwise else shape[-1:]
        initial_scale = (np.prod(scale_shape) / np.prod(shape)) ** 0.5 / _KERNEL_RMS  # Preserves the input's variance.
        self.kernel = self.add_weight(shape, keras.initializers.RandomNormal(0.0, _KERNEL_RMS), name="kernel")
        self.scale = self.add_weight(
            scale_shape, keras.initializers.Constant(initial_scale), trainable=False, name="scale"
        )
        self.bias = self.add_weight(scale_shape[:1], "zeros", name="bias")

    def call(self, x: Tensor) -> Tensor:
        kernel = self.kernel * self.scale
        if len(kernel.shape) == 2:
            rows = ops.add(ops.matmul(ops.reshape(x, (-1, x.shape[-1])), kernel), self.bias)
            return ops.reshape(rows, (-1, *x.shape[1:-1], kernel.shape[-1]))
        convolve = ops.depthwise_conv if self.is_depthwise else ops.conv
        if self.stride == 1:
            return ops.add(convolve(x, kernel, padding="same"), self.bias)
        padding = (kernel.shape[0] // 2, kernel.shape[0] // 2 - 1)
        return ops.add(convolve(ops.pad(x, [(0, 0), padding, padding, (0, 0)]), kernel, self.stride), self.bias)

    def load_timm_weights(self, arrays: dict[str, np.ndarray], prefix: str) -> None:
        kernel = arrays[f"{prefix}{self.timm_name}.weight"]
        if self.timm_norm_name is None:
            gain = np.ones(len(kernel))
            bias = arrays[f"{prefix}{self.timm_name}.bias"]
        else:
            names = ("weight", "bias", "running_mean", "running_var")
            gamma, beta, mean, variance = (arrays[f"{prefix}{self.timm_norm_name}.{name}"] for name in names)
            gain = gamma / np.sqrt(variance + 1e-5)
            bias = beta - mean * gain
        kernel_scale = np.sqrt(np.square(kernel).mean(axis=(1, 2, 3))) / _KERNEL_RMS + 1e-12
        self.kernel.assign((kernel.transpose(2, 3, 1, 0) / kernel_scale).reshape(self.kernel.shape))
        self.scale.assign((gain * kernel_scale).reshape(self.scale.shape))
        self.bias.assign(bias)
