"""The crop and the inputs of a lighting network."""

import dataclasses
from typing import Any

import numpy as np

from tf_faces.geometry.crop import Crop
from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.maps import compute_uv_map
from tf_faces.geometry.triangulation import triangulate_with_opencv
from tf_faces.runtime.litert import Arrays


@dataclasses.dataclass(frozen=True)
class LightingCropConfig(CropConfig):
    """The crop of a lighting network. `CropConfig` describes `size`, `margin` and `lift`.

    Attributes:
        with_uv: whether the network also takes the face's UV map.
    """

    size: int
    margin: float
    lift: float
    with_uv: bool = True

    @classmethod
    def from_model_config(cls, config: dict[str, Any]) -> "LightingCropConfig":
        """Read the `config` of a lighting model file. A head stores its size, margin and lift under the key `view`."""
        if config.get("encoder") == "dinov2":
            return DINOV2_CROP_CONFIG
        return cls(*config["view"]) if config.get("encoder") else RESNET_CROP_CONFIG

    def get_crop(self, landmarks: np.ndarray, snap_to_pixels: bool = False) -> Crop:
        """Do not snap by default: that can shift a mirrored photo's crop by a pixel, which changes its estimate."""
        return super().get_crop(landmarks, snap_to_pixels)

    def create_inputs(self, image: np.ndarray, crop_landmarks: np.ndarray) -> Arrays:
        """Return the network's inputs for one face, without a batch axis.

        Args:
            image: the sRGB crop in [0, 1], size × size × 3.
            crop_landmarks: 68 × 2, in crop units.
        """
        inputs = {"image": image}
        if self.with_uv:
            inputs["uv"] = compute_uv_map(crop_landmarks, self.size // 8, triangulate_with_opencv)
        return inputs


RESNET_CROP_CONFIG = LightingCropConfig(size=64, margin=1.15, lift=1.12, with_uv=False)  # For LDAN's ResNet.
DINOV2_CROP_CONFIG = LightingCropConfig(size=128, margin=1.9, lift=1.18, with_uv=False)  # That of `compact`.
