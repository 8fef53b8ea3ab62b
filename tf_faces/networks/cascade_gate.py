"""The bundled gate: a small screener for every face, then a linear head on frozen DINOv2 for those that pass."""

import dataclasses
from typing import Any

import keras
import numpy as np
from keras import ops

from tf_faces.inference.config import FOLD_COUNT, CascadeGateConfig, GateConfig, parse_gate_config
from tf_faces.networks.blocks import Block, Tensor, Tensors, concatenate_channels
from tf_faces.networks.dinov2 import GRID_SIZE, TOKEN_WIDTH, DinoV2
from tf_faces.networks.gate import Gate, normalise_brightness
from tf_faces.networks.network import Network, Signature
from tf_faces.runtime.model_file import ModelFile

FEATURE_WIDTH = 5 * TOKEN_WIDTH  # See `pool_tokens`.
SCREENER_WEIGHT = 0.5  # The two networks make different errors, so the screener's logit is added to the head's.
_FACE_BRIGHTNESS = 0.55  # The sRGB value to which each face's brightness is normalised for DINOv2.
_MAXIMUM_BRIGHTNESS = 1.3  # The normalised image is clipped to this.
_BIAS_SCALE = 30  # Lets the head's bias reach the classes' log odds at the learning rate that suits its kernel.


@keras.saving.register_keras_serializable("tf_faces")
class CascadeGate(Network):
    """Classifies whether a face has a cast shadow, and whether its light is harsh.

    Inputs:
        image: batch × 128 × 128 × 3, the sRGB crop in [0, 1].

    Outputs:
        logit: batch × 1, of a cast shadow. It is calibrated; for a face that fails the screener, it is the screener's.
        harsh_logit: batch × 1, of hard light with only attached shadows.
        matte: the screener's; see `Gate`.
    """

    kind = Gate.kind

    def __init__(self, config: CascadeGateConfig) -> None:
        super().__init__()
        self.config = config
        self.screener = Gate(GateConfig())
        self.backbone = DinoV2()
        self.head = LinearHead()
        self.built = True

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.screener.input_shapes()

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self.config)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CascadeGate":
        return cls(CascadeGateConfig(**config))

    def to_file(self) -> ModelFile:
        model_file = super().to_file()
        kernel_names = [name for name in model_file.arrays if name.startswith("backbone/") and name.endswith("/kernel")]
        kernels = {name: model_file.arrays[name].astype(np.int8) for name in kernel_names}
        return dataclasses.replace(model_file, arrays=model_file.arrays | kernels)

    def call(self, inputs: Tensors, training: bool = False) -> Tensors:
        screened = self.screener(inputs)
        outputs = self.classify({"image": inputs["image"], "screener_logit": screened["logit"]})
        logit = ops.where(screened["logit"] > self.config.screener_threshold, outputs["logit"], screened["logit"])
        return outputs | {"logit": logit, "matte": screened["matte"]}

    def classify(self, inputs: Tensors) -> Tensors:
        """Run the second stage, from `image` and `screener_logit` (batch × 1) to `logit` and `harsh_logit`."""
        fold_logits = self.head(self.extract_features(inputs["image"]))
        cast_logit, harsh_logit = ops.split(ops.mean(fold_logits, axis=1), 2, axis=-1)
        score = cast_logit + SCREENER_WEIGHT * inputs["screener_logit"]
        logit = score * self.config.calibration_scale + self.config.calibration_bias
        return {"logit": logit, "harsh_logit": harsh_logit}

    def extract_features(self, image: Tensor) -> Tensor:
        """Return the head's input, batch × FEATURE_WIDTH, for a batch of sRGB crops in [0, 1]."""
        exposed = ops.minimum(normalise_brightness(image) * _FACE_BRIGHTNESS, _MAXIMUM_BRIGHTNESS)
        return pool_tokens(self.backbone(exposed))

    def get_serving_signatures(self) -> dict[str, Signature]:
        def predict_logits(inputs: Tensors) -> Tensors:
            return {name: value for name, value in self(inputs).items() if name != "matte"}

        return {"serving_default": (predict_logits, {"image": (None, *self.input_shapes()["image"])})}

    def get_runtime_signatures(self) -> dict[str, Signature]:
        return {"classify": (self.classify, {"image": (1, *self.input_shapes()["image"]), "screener_logit": (1, 1)})}


class LinearHead(Block):
    """One logistic regression for each cross-validation fold, on standardised features. Inference averages them."""

    def __init__(self) -> None:
        super().__init__(name="head")
        self.feature_mean = self.add_weight((FEATURE_WIDTH,), "zeros", trainable=False, name="feature_mean")
        self.feature_std = self.add_weight((FEATURE_WIDTH,), "ones", trainable=False, name="feature_std")
        self.kernel = self.add_weight((FEATURE_WIDTH, 2 * FOLD_COUNT), "zeros", name="kernel")
        self.bias = self.add_weight((2 * FOLD_COUNT,), "zeros", name="bias")

    def call(self, features: Tensor) -> Tensor:
        """Return batch × FOLD_COUNT × 2: the logits of a cast shadow and of harsh light."""
        standardised = (features - self.feature_mean) / self.feature_std
        logits = ops.matmul(standardised, self.kernel) + _BIAS_SCALE * self.bias
        return ops.reshape(logits, (-1, FOLD_COUNT, 2))


def load_gate(model_file: ModelFile) -> Gate | CascadeGate:
    """Return a gate of the class that the file's config describes."""
    is_cascade = isinstance(parse_gate_config(model_file.config), CascadeGateConfig)
    return CascadeGate.from_file(model_file) if is_cascade else Gate.from_file(model_file)


def pool_tokens(tokens: Tensor) -> Tensor:
    """Return the class token, the mean token of the upper, middle and lower face, and the face's standard deviation."""
    y, x = (np.indices((GRID_SIZE, GRID_SIZE)).reshape(2, -1) + 0.5) / GRID_SIZE
    face_mask = ((x - 0.5) / 0.38) ** 2 + ((y - 0.55) / 0.44) ** 2 < 1
    band_indexes = np.digitize(y, (0.42, 0.66))

    def compute_mean(values: Tensor, mask: np.ndarray) -> Tensor:
        return ops.sum(values * (mask / mask.sum()).astype(np.float32)[:, None], axis=1)

    patch_tokens = tokens[:, 1:]
    band_means = [compute_mean(patch_tokens, face_mask & (band_indexes == index)) for index in range(3)]
    deviations = patch_tokens - compute_mean(patch_tokens, face_mask)[:, None]
    return concatenate_channels(tokens[:, 0], *band_means, ops.sqrt(compute_mean(deviations * deviations, face_mask)))
