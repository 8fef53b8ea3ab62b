"""The keypoint network of the LDAN supplement, section 5. The supplement gives the sizes but not the layers."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_faces.networks.blocks import Block, ConvUnit, LayerStyle, Residual, Tensor, Tensors, apply_layers, to_float32
from tf_faces.networks.regressor import Regressor

KEYPOINT_COUNT = 14


class KeypointFeatures(Block):
    def __init__(self, style: LayerStyle, name: str, width: int) -> None:
        super().__init__(name=name)
        blocks = [Residual(style, f"res{i}", width // divisor, 2) for i, divisor in enumerate((4, 2, 1))]
        self.stack = [ConvUnit(style, "stem", width // 8, stride=2), *blocks]

    def call(self, image: Tensor, training: bool = False) -> Tensor:
        brightness = ops.mean(image, axis=(1, 2, 3), keepdims=True) + 0.01
        return apply_layers(self.stack, image / brightness - 1, training)


class KeypointHeads(Block):
    """A separate network for each keypoint."""

    def __init__(self, style: LayerStyle) -> None:
        super().__init__(name="head")
        self.heads = [
            (
                style.create_conv(8, 1, f"conv{i}"),
                style.create_dense(32, f"hidden{i}"),
                style.create_dense(2, f"point{i}"),
            )
            for i in range(KEYPOINT_COUNT)
        ]

    def call(self, features: Tensor, noise: Tensor = None) -> Tensor:
        """Return batch × (2 · KEYPOINT_COUNT), in (0, 1). `noise` is unused, because there is no dropout."""
        points = []
        for conv, hidden_layer, output_layer in self.heads:
            x = ops.relu(conv(features))
            x = ops.reshape(x, (-1, int(np.prod(x.shape[1:]))))
            points.append(output_layer(ops.relu(hidden_layer(x))))
        return ops.sigmoid(to_float32(ops.concatenate(points, axis=-1)))


@keras.saving.register_keras_serializable("tf_faces")
class KeypointNetwork(Regressor):
    """Maps `image` to `points`: batch × 14 × 2, as fractions of the image's width and height.

    Args:
        size: the side length of `image`, in pixels.
        width: the channel count of the last feature map, which is at stride 16.
        style: the layer hyperparameters.
    """

    kind = "keypoints"

    def __init__(self, size: int, width: int, style: LayerStyle | None = None) -> None:
        super().__init__()
        self.style = dataclasses.replace(style or LayerStyle(), negative_slope=0, momentum=0.95)
        self.size = size
        self.width = width
        self.features = self.create_feature_network("features")
        self.head = KeypointHeads(self.style)
        self.create_weights()

    def create_feature_network(self, name: str) -> Block:
        return KeypointFeatures(self.style, name, self.width)

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"image": (self.size, self.size, 3)}

    def get_config(self) -> dict[str, Any]:
        return {"size": self.size, "width": self.width}

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        coordinates = self.head(self.features(inputs["image"], training=training))
        return {"points": ops.reshape(coordinates, (-1, KEYPOINT_COUNT, 2))}
