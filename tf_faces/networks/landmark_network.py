"""The network that regresses 68 landmarks in a crop, and classifies whether the crop contains an upright face."""

import keras
import numpy as np
from keras import ops

from tf_faces.detection.landmark_crop import LANDMARK_CROP_SIZE
from tf_faces.geometry.landmarks import CANONICAL_XY, MIRROR_ORDER
from tf_faces.networks.blocks import ConvUnit, LayerStyle, Tensor, Tensors, apply_layers, to_float32
from tf_faces.networks.network import Network, Signature

_MEAN_LANDMARKS = (CANONICAL_XY - (0, 0.04)).astype(np.float32)  # In crop units. The network predicts offsets to them.
_WIDTHS_AND_STRIDES = ((16, 2), (32, 2), (32, 1), (64, 2), (64, 1), (96, 2), (96, 1))


@keras.saving.register_keras_serializable("tf_faces")
class LandmarkNetwork(Network):
    """A convolutional landmark regressor.

    Inputs:
        image: batch × LANDMARK_CROP_SIZE × LANDMARK_CROP_SIZE × 3, sRGB in [0, 1].

    Outputs:
        landmarks: batch × 68 × 2, as (x, y) in crop units.
        face: batch × 1, the logit that the crop contains an upright face.
    """

    kind = "landmarks"

    def __init__(self, style: LayerStyle | None = None) -> None:
        super().__init__()
        style = style or LayerStyle()
        self.style = style
        self.encoder = [
            ConvUnit(style, f"conv{i}", width, stride=stride) for i, (width, stride) in enumerate(_WIDTHS_AND_STRIDES)
        ]
        self.hidden = style.create_dense(160, "hidden")
        self.hidden_norm = style.create_batch_norm("hidden_norm")
        self.offsets = style.create_dense(68 * 2, "offsets")
        self.face = style.create_dense(1, "face")
        self.create_weights()

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"image": (LANDMARK_CROP_SIZE, LANDMARK_CROP_SIZE, 3)}

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        image = inputs["image"]
        brightness = ops.mean(image, axis=(1, 2, 3), keepdims=True) + 0.01
        x = apply_layers(self.encoder, ops.log(image / brightness + 0.15), training)
        x = self.hidden(ops.reshape(x, (-1, x.shape[1] * x.shape[2] * x.shape[3])))
        x = self.style.apply_activation(self.hidden_norm(x, training=training))
        offsets = ops.reshape(to_float32(self.offsets(x)), (-1, 68, 2))
        return {"landmarks": 0.1 * offsets + _MEAN_LANDMARKS, "face": to_float32(self.face(x))}

    def predict_with_mirror(self, inputs: Tensors) -> Tensors:
        """Return the mean of the outputs for one crop and for its mirror. The batch is 1."""
        outputs = self({"image": ops.concatenate([inputs["image"], ops.flip(inputs["image"], 2)])})
        landmarks = (outputs["landmarks"][0] + mirror_landmarks(outputs["landmarks"][1])) / 2
        return {"landmarks": landmarks[None], "face": ops.mean(outputs["face"], keepdims=True)}

    def get_runtime_signatures(self) -> dict[str, Signature]:
        return {"with_mirror": (self.predict_with_mirror, {"image": (1, *self.input_shapes()["image"])})}


def mirror_landmarks(landmarks: Tensor) -> Tensor:
    """Return the landmarks of the horizontally flipped crop. Both are 68 × 2, in crop units."""
    return ops.take(landmarks * np.array([-1, 1], np.float32) + np.array([1, 0], np.float32), MIRROR_ORDER, axis=0)
