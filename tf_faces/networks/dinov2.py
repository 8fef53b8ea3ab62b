"""DINOv2-small (Oquab et al. 2023) as a frozen feature extractor with 8-bit weights."""

import cv2
import keras
import numpy as np
from keras import ops

from tf_faces.networks.blocks import IMAGENET_MEAN, IMAGENET_STD, Block, Tensor, resize_images
from tf_faces.networks.hub import open_pretrained
from tf_faces.runtime.litert import Arrays

GRID_SIZE = 12  # The number of patches along each side of the image.
TOKEN_WIDTH = 384  # Channels.
_BLOCK_COUNT = 9  # The last three of the 12 blocks do not help to classify lighting, so they are not stored.
_PATCH_SIZE = 14  # Pixels.
_HEAD_COUNT = 6  # Attention heads.


class DinoV2(Block):
    """A vision transformer on a grid of GRID_SIZE² patches. No weight is trainable."""

    def __init__(self) -> None:
        super().__init__(name="backbone")
        self.embedding = QuantizedDense("embedding", 3 * _PATCH_SIZE**2, TOKEN_WIDTH)
        self.positions = self.add_weight((1 + GRID_SIZE**2, TOKEN_WIDTH), "zeros", trainable=False, name="positions")
        self.blocks = [_TransformerBlock(f"block{index}") for index in range(_BLOCK_COUNT)]

    def call(self, image: Tensor) -> Tensor:
        """Compute the last block's tokens.

        Args:
            image: batch × side × side × 3, sRGB in about [0, 1]. It is resized to the patch grid.

        Returns:
            batch × (1 + GRID_SIZE²) × TOKEN_WIDTH, each with zero mean and unit variance. The class token is first.
        """
        pixels = (resize_images(image, GRID_SIZE * _PATCH_SIZE) - IMAGENET_MEAN) / IMAGENET_STD
        patches = ops.swapaxes(ops.reshape(pixels, (-1, _PATCH_SIZE, GRID_SIZE, 3 * _PATCH_SIZE)), 1, 2)
        patches = ops.reshape(patches, (-1, GRID_SIZE**2, 3 * _PATCH_SIZE**2))
        tokens = ops.pad(self.embedding(patches), [(0, 0), (1, 0), (0, 0)]) + self.positions
        for block in self.blocks:
            tokens = block(tokens)
        return _standardise(tokens)

    def load_pretrained(self, source: str, revision: str) -> None:
        """Load and quantize weights in the layout of `facebook/dinov2-small`.

        Args:
            source: a `.safetensors` file, or the name of a model on the Hugging Face Hub.
            revision: the Hub commit. A local file ignores it.
        """
        with open_pretrained(source, "DINOv2-small", revision) as arrays:
            self._assign_pretrained(arrays)

    def _assign_pretrained(self, arrays: Arrays) -> None:
        prefix = "embeddings.patch_embeddings.projection"
        kernel = arrays[f"{prefix}.weight"].transpose(2, 3, 1, 0).reshape(-1, TOKEN_WIDTH)
        self.embedding.assign_quantized(kernel, arrays[f"{prefix}.bias"])
        class_position, *patch_positions = arrays["embeddings.position_embeddings"][0]
        side_length = round(len(patch_positions) ** 0.5)
        planes = np.transpose(patch_positions).reshape(TOKEN_WIDTH, side_length, side_length)
        resized = [cv2.resize(plane, (GRID_SIZE, GRID_SIZE), interpolation=cv2.INTER_CUBIC) for plane in planes]
        class_token = class_position + arrays["embeddings.cls_token"][0]
        self.positions.assign(np.vstack([class_token, np.reshape(resized, (TOKEN_WIDTH, -1)).T]))
        for index, block in enumerate(self.blocks):
            prefix = f"encoder.layer.{index}."
            block.assign_pretrained({name.removeprefix(prefix): array for name, array in arrays.items()})


class QuantizedDense(Block):
    """A frozen dense layer that computes in float32. Its kernel holds integers, and a model file stores it as int8."""

    def __init__(self, name: str, input_width: int, output_width: int) -> None:
        super().__init__(name=name)
        self.kernel = self.add_weight((input_width, output_width), "zeros", trainable=False, name="kernel")
        self.scale = self.add_weight((output_width,), "ones", trainable=False, name="scale")
        self.bias = self.add_weight((output_width,), "zeros", trainable=False, name="bias")

    def call(self, x: Tensor) -> Tensor:
        rows = ops.reshape(x, (-1, x.shape[-1]))
        rows = ops.add(ops.matmul(rows, self.kernel * self.scale), self.bias)
        return ops.reshape(rows, (-1, x.shape[1], self.kernel.shape[1]))

    def assign_quantized(self, kernel: np.ndarray, bias: np.ndarray) -> None:
        """Round `kernel` (input × output) to [-127, 127], with one scale for each output channel."""
        scale = np.maximum(np.abs(kernel).max(axis=0), 1e-12) / 127
        self.kernel.assign(np.rint(kernel / scale) + 0.0)  # Adding 0 turns -0.0 into 0.0, as int8 storage does.
        self.scale.assign(scale)
        self.bias.assign(bias)


class _TransformerBlock(Block):
    """The affine part of each layer norm, and the layer scales, are folded into the dense layers."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name)
        self.qkv = QuantizedDense("qkv", TOKEN_WIDTH, 3 * TOKEN_WIDTH)
        self.projection = QuantizedDense("projection", TOKEN_WIDTH, TOKEN_WIDTH)
        self.expansion = QuantizedDense("expansion", TOKEN_WIDTH, 4 * TOKEN_WIDTH)
        self.reduction = QuantizedDense("reduction", 4 * TOKEN_WIDTH, TOKEN_WIDTH)

    def call(self, tokens: Tensor) -> Tensor:
        token_count = tokens.shape[1]
        head_width = TOKEN_WIDTH // _HEAD_COUNT
        heads = ops.reshape(self.qkv(_standardise(tokens)), (-1, token_count, 3 * _HEAD_COUNT, head_width))
        query, key, value = ops.split(ops.swapaxes(heads, 1, 2), 3, axis=1)
        attention = ops.softmax(ops.matmul(query * head_width**-0.5, ops.swapaxes(key, 2, 3)))
        attended = ops.reshape(ops.swapaxes(ops.matmul(attention, value), 1, 2), (-1, token_count, TOKEN_WIDTH))
        tokens = tokens + self.projection(attended)
        return tokens + self.reduction(keras.activations.gelu(self.expansion(_standardise(tokens))))

    def assign_pretrained(self, arrays: Arrays) -> None:
        """`arrays` holds this block's weights, by their names in Hugging Face Transformers."""

        def assign_after_norm(layer: QuantizedDense, norm: str, sources: list[str]) -> None:
            kernel = np.vstack([arrays[f"{source}.weight"] for source in sources]).T
            bias = np.hstack([arrays[f"{source}.bias"] for source in sources])
            layer.assign_quantized(arrays[f"{norm}.weight"][:, None] * kernel, bias + arrays[f"{norm}.bias"] @ kernel)

        def assign_before_scale(layer: QuantizedDense, source: str, layer_scale: str) -> None:
            scale = arrays[f"{layer_scale}.lambda1"]
            layer.assign_quantized(arrays[f"{source}.weight"].T * scale, arrays[f"{source}.bias"] * scale)

        assign_after_norm(self.qkv, "norm1", [f"attention.attention.{part}" for part in ("query", "key", "value")])
        assign_before_scale(self.projection, "attention.output.dense", "layer_scale1")
        assign_after_norm(self.expansion, "norm2", ["mlp.fc1"])
        assign_before_scale(self.reduction, "mlp.fc2", "layer_scale2")


def _standardise(tokens: Tensor) -> Tensor:
    centred = tokens - ops.mean(tokens, axis=-1, keepdims=True)
    return centred * ops.rsqrt(ops.mean(centred * centred, axis=-1, keepdims=True) + 1e-6)
