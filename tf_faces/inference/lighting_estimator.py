"""Estimating the lighting of a face in an image."""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np

from tf_faces.detection.face import Face
from tf_faces.geometry import harmonics
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.inference.least_squares import fit_lighting
from tf_faces.inference.lighting_crop import RESNET_CROP_CONFIG, LightingCropConfig
from tf_faces.inference.lighting_result import Lighting
from tf_faces.media.image_buffer import ImageBuffer
from tf_faces.runtime.graphs import GraphSpec
from tf_faces.runtime.litert import LiteRuntime, stack_examples
from tf_faces.runtime.model_file import ModelFile

Sample = tuple[np.ndarray, np.ndarray]  # An sRGB crop, size × size × 3, and its 68 × 2 landmarks in crop units.


def get_lighting_spec(model_file: ModelFile) -> GraphSpec:
    return GraphSpec("tf_faces.networks.lighting:LightingNetwork.from_file", model_file)


@dataclasses.dataclass(frozen=True)
class LightingRuntime:
    """A lighting network on LiteRT, or the least-squares estimator.

    Attributes:
        crop_config: the crop that `predict` expects.
        predict: from samples to their spherical harmonics, samples × 3 × 9, in the crop's axes.
    """

    crop_config: LightingCropConfig
    predict: Callable[[list[Sample]], np.ndarray]

    @classmethod
    def from_file(cls, model_file: ModelFile) -> Self:
        crop_config = LightingCropConfig.from_model_config(model_file.config)
        runtime = LiteRuntime(get_lighting_spec(model_file))

        def predict_lights(samples: list[Sample]) -> np.ndarray:
            inputs = stack_examples([crop_config.create_inputs(*sample) for sample in samples])
            return runtime("serving_default", inputs)["sh"]

        return cls(crop_config, predict_lights)

    @classmethod
    def from_least_squares(cls) -> Self:
        def fit_lights(samples: list[Sample]) -> np.ndarray:
            return np.array([fit_lighting(image, landmarks * len(image)) for image, landmarks in samples])

        return cls(RESNET_CROP_CONFIG, fit_lights)

    def __call__(self, image: ImageBuffer, face: Face) -> Lighting:
        """Estimate the lighting of `face`, in the axes of `image`.

        It averages the estimates for the crop and its mirror, so a mirrored photo gives the mirrored light.
        """
        crop = self.crop_config.get_crop(face.landmarks)
        pixels = read_crop(image, crop, self.crop_config.size)
        sample = (pixels, crop.to_crop(face.landmarks))
        mirrored_sample = (pixels[:, ::-1], crop.to_mirrored_crop(face.landmarks))
        light, mirrored_light = self.predict([sample, mirrored_sample])
        light_sum = light + harmonics.mirror_light(mirrored_light)
        return Lighting(face, harmonics.normalise_light(harmonics.roll_light(light_sum, crop.angle)))
