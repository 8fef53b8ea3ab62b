"""The frozen network of the perceptual loss."""

from pathlib import Path

import keras
import numpy as np
from keras import ops

from tf_faces.errors import InputError
from tf_faces.networks.blocks import IMAGENET_MEAN, IMAGENET_STD, Block, Tensor
from tf_faces.networks.hub import open_pretrained, summarise_error

# The ratio of Caffe-style input (0 to 255) to Torch-style input. A ReLU network's activations scale with its input.
_TORCH_TO_CAFFE_SCALE = 255 * float(IMAGENET_STD.mean())
_VGG16_HUB_NAME = "timm/vgg16.tv_in1k"
_VGG16_CONV_INDEXES = (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24)  # In timm's `features`, up to block5_conv1.


class VggFeatures(Block):
    """Maps RGB in [0, 1] to a list of five feature maps: the output of the first convolution of each block.

    Args:
        network: "vgg19", with Keras's weights, or "vgg16", with timm's.
        weights: a local file: .h5 for "vgg19", .safetensors for "vgg16". None downloads the weights.

    Raises:
        InputError: the weights cannot be loaded.
    """

    def __init__(self, network: str = "vgg19", weights: Path | None = None) -> None:
        super().__init__(name=network, trainable=False)
        try:
            self.taps = _load_vgg19(weights) if network == "vgg19" else _load_vgg16(weights)
        except InputError as error:
            advice = "give --vgg_weights=FILE, choose another --vgg, or set --alpha_perceptual=0"
            raise InputError(f"{error}; {advice}") from error
        self.taps.trainable = False
        self.built = True

    def call(self, rgb: Tensor) -> list[Tensor]:
        if self.name == "vgg19":
            return self.taps(keras.applications.vgg19.preprocess_input(255 * rgb))
        return self.taps((rgb - ops.cast(IMAGENET_MEAN, rgb.dtype)) / ops.cast(IMAGENET_STD, rgb.dtype))

    @property
    def scale(self) -> float:
        """The factor that converts a loss on these features to VGG19's scale, which the paper's α4 assumes."""
        return 1.0 if self.name == "vgg19" else _TORCH_TO_CAFFE_SCALE


def _load_vgg19(path: Path | None) -> keras.Model:
    try:
        return _select_features(keras.applications.VGG19(include_top=False, weights=str(path or "imagenet")))
    except Exception as error:  # Keras's download raises a bare Exception.
        raise InputError(f"cannot load VGG19 from {path or 'the internet'} ({summarise_error(error)})") from error


def _load_vgg16(path: Path | None) -> keras.Model:
    with open_pretrained(Path(path) if path else _VGG16_HUB_NAME, "VGG16", prefix="features.") as arrays:
        weights: list[np.ndarray] = []
        for index in _VGG16_CONV_INDEXES:
            weights += [arrays[f"features.{index}.weight"].transpose(2, 3, 1, 0), arrays[f"features.{index}.bias"]]
        model = _select_features(keras.applications.VGG16(include_top=False, weights=None))
        model.set_weights(weights)
    return model


def _select_features(model: keras.Model) -> keras.Model:
    return keras.Model(model.input, [model.get_layer(f"block{i}_conv1").output for i in range(1, 6)])
