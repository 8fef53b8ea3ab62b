"""`FaceCorrector`'s protocols for exports: crops and networks inside one graph.

`FaceCrops` and `Backend`, in `inference.face_corrector`, document the methods.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tf_faces.export.crop_ops import CropTransform
from tf_faces.export.face_maps import compute_face_maps
from tf_faces.geometry.crop_config import CropConfig
from tf_faces.inference.config import PADDING_COORDINATE, GeneratorConfig
from tf_faces.inference.face_corrector import FaceCrops
from tf_faces.networks.blocks import Tensor, Tensors, resize_images
from tf_faces.networks.cascade_gate import CascadeGate
from tf_faces.networks.gate import Gate
from tf_faces.networks.generator import Generator
from tf_faces.networks.landmark_network import mirror_landmarks
from tf_faces.networks.postprocessing import PostProcessor


@dataclasses.dataclass(frozen=True, eq=False)
class GraphCrops:
    """One face of a photo.

    Attributes:
        photo: uint8 sRGB, height × width × 3.
        landmarks: 68 × 2, in the photo's pixels.
        other_landmarks: NEIGHBOUR_COUNT × 68 × 2, those of the nearest other faces.
        generator_config: defines the generator's crop.
    """

    photo: Tensor
    landmarks: Tensor
    other_landmarks: Tensor
    generator_config: GeneratorConfig

    @property
    def crop(self) -> CropTransform:
        """The generator's crop. Not cached: a tensor from one branch of a `cond` does not exist in the other."""
        return CropTransform.from_landmarks(self.landmarks, self.generator_config)

    @property
    def side_length(self) -> Tensor:
        return self.crop.side_length

    def read_crop(self, crop_config: CropConfig, size: int) -> Tensor:
        return CropTransform.from_landmarks(self.landmarks, crop_config).extract_crop(self.photo, size)

    def get_generator_inputs(self) -> Tensors:
        config = self.generator_config
        crop_landmarks = self.crop.to_crop(self.landmarks)
        landmark_sets = [crop_landmarks]
        if config.sharing:
            landmark_sets.append(mirror_landmarks(crop_landmarks))
        map_sets = [compute_face_maps(landmarks, config.map_size) for landmarks in landmark_sets]
        maps = {name: ops.concatenate([map_set[name] for map_set in map_sets]) for name in map_sets[0]}
        return maps | {"image": self.read_crop(config, config.size)}

    def get_landmarks(self) -> Tensors:
        crop = self.crop
        neighbours = ops.maximum(crop.to_crop(self.other_landmarks), PADDING_COORDINATE)
        return {"landmarks": crop.to_crop(self.landmarks)[None], "others": neighbours}


class GraphBackend:
    """The Keras networks. Unlike `LiteRtBackend`, it does not refine large faces in tiles, whose count is dynamic."""

    ops: Any = keras.ops

    def __init__(self, gate: Gate | CascadeGate, generator: Generator, postprocessor: PostProcessor) -> None:
        self._gate = gate
        self._generator = generator
        self._postprocessor = postprocessor
        self.gate_config = gate.config
        self.generator_config = generator.config

    def run_branch(self, predicate: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]) -> Tensor:
        return ops.cond(predicate, if_true, if_false)

    def resize_image(self, image: Tensor, size: int) -> Tensor:
        return resize_images(image, size)

    def screen_face(self, image: Tensor) -> Tensor:
        screener = self._gate.screener if isinstance(self._gate, CascadeGate) else self._gate
        return screener({"image": image})["logit"][0, 0]

    def classify_face(self, image: Tensor, screener_logit: Tensor) -> Tensor:
        if not isinstance(self._gate, CascadeGate):  # The branch is traced, though it never runs.
            return screener_logit
        inputs = {"image": image, "screener_logit": ops.reshape(screener_logit, (1, 1))}
        return self._gate.classify(inputs)["logit"][0, 0]

    def classify_light(self, image: Tensor) -> Tensor:
        assert isinstance(self._gate, CascadeGate)
        return self._gate.classify({"image": image, "screener_logit": ops.zeros((1, 1))})["harsh_logit"][0, 0]

    def generate_gains(self, inputs: Tensors) -> Tensors:
        return self._generator.predict_photo_gains(inputs)

    def refine_shadow_gain(self, inputs: Tensors, crops: FaceCrops) -> Tensor:
        return self._postprocessor.refine_shadow_gain(inputs)["change"]

    def refine_fill_gain(self, inputs: Tensors) -> Tensor:
        return self._postprocessor.refine_fill_gain(inputs)["change"]
