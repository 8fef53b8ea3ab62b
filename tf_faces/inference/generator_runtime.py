"""Running a generator without Keras: in one call for a photo, or stage by stage for a video.

A generator has three stages. After each of the first two, a frame shares features with the frames of its group.
"""

import dataclasses
import os
from typing import Self

import numpy as np

from tf_faces.geometry.crop import Crop
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.landmarks import mirror_landmarks
from tf_faces.geometry.maps import face_maps
from tf_faces.geometry.triangulation import triangulate_with_opencv, triangulate_with_scipy
from tf_faces.inference.config import GeneratorConfig, pool_shared_features
from tf_faces.inference.model_source import DEFAULT_MODEL, ModelSource, load_generator_file
from tf_faces.media.image_buffer import ImageBuffer, resize_pixels
from tf_faces.runtime.graphs import GraphSpec
from tf_faces.runtime.litert import Arrays, LiteRuntime, Runtime, stack_examples
from tf_faces.runtime.model_file import ModelFile

SHARING_STAGES = (1, 2)  # The stages that receive the group's pooled features.
_MAXIMUM_SINGLE_THREAD_SIZE = 128  # Up to this crop size, one thread is fastest: other cores decode and encode.


@dataclasses.dataclass(eq=False)
class FrameState:
    """The intermediate results of one face in one frame.

    Attributes:
        stage_tensors: the inputs, and the outputs of the completed stages.
        shared_features: what each completed stage shares with the group, warped to the canonical face.
    """

    stage_tensors: Arrays
    shared_features: list[np.ndarray] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True, eq=False)
class Prediction:
    """The generator's result for one face in one frame. The image and the gains are size × size × 3.

    Attributes:
        crop: the square of the frame that the image and the gains cover.
        landmarks: 68 × 2, in the frame's pixels.
        image: the generator's input, sRGB in [0, 1].
        log_gain: removes the cast shadow.
        fill_log_gain: softens the face's self-shadows; None if the model has no fill light.
    """

    crop: Crop
    landmarks: np.ndarray
    image: np.ndarray
    log_gain: np.ndarray
    fill_log_gain: np.ndarray | None = None


def get_generator_spec(model_file: ModelFile) -> GraphSpec:
    return GraphSpec("tf_faces.networks.generator:Generator.from_file", model_file)


def _compute_face_maps(config: GeneratorConfig, crop_landmarks: np.ndarray) -> Arrays:
    triangulate = triangulate_with_scipy if config.architecture == "paper" else triangulate_with_opencv
    return face_maps(crop_landmarks, config.map_size, triangulate)


def create_photo_inputs(config: GeneratorConfig, image: np.ndarray, crop_landmarks: np.ndarray) -> Arrays:
    """Return the inputs of the generator's `photo` signature.

    Args:
        config: the generator's config.
        image: the sRGB crop in [0, 1], size × size × 3.
        crop_landmarks: 68 × 2, in crop units.

    Returns:
        `image` as a batch of one, and the face maps. With sharing, those of the mirrored face follow.
    """
    landmark_sets = [crop_landmarks]
    if config.sharing:
        landmark_sets.append(mirror_landmarks(crop_landmarks, 1))
    maps = stack_examples([_compute_face_maps(config, landmarks) for landmarks in landmark_sets])
    return maps | {"image": image[None]}


class GeneratorRuntime:
    """A generator's config and signatures.

    Attributes:
        config: the generator's config.
        run: runs a signature by name: `photo`, `stage0`, `stage1` or `stage2`.
    """

    def __init__(self, config: GeneratorConfig, runtime: Runtime) -> None:
        self.config = config
        self.run = runtime

    @classmethod
    def load(cls, model: ModelSource = DEFAULT_MODEL) -> Self:
        """Load anything that `load_generator_file` accepts, to run on LiteRT."""
        return cls.from_file(load_generator_file(model))

    @classmethod
    def from_file(cls, model_file: ModelFile) -> Self:
        config = GeneratorConfig(**model_file.config)
        thread_count = 1 if config.size <= _MAXIMUM_SINGLE_THREAD_SIZE else os.cpu_count() or 1
        return cls(config, LiteRuntime(get_generator_spec(model_file), thread_count))

    def read_crop(self, image: ImageBuffer, landmarks: np.ndarray) -> tuple[Crop, np.ndarray]:
        """Return the generator's crop around `landmarks` (68 × 2, in pixels), and its sRGB values in [0, 1]."""
        crop = self.config.get_crop(landmarks)
        return crop, read_crop(image, crop, self.config.size)

    def predict_log_gain(self, image: np.ndarray, crop_landmarks: np.ndarray) -> np.ndarray:
        """Return the shadow's log gain, size × size × 3, for an sRGB crop at any resolution."""
        inputs = create_photo_inputs(self.config, resize_pixels(image, (self.config.size,) * 2), crop_landmarks)
        return self.run("photo", inputs)["change"][0]

    def create_inputs(self, image: np.ndarray, crop_landmarks: np.ndarray) -> Arrays:
        """Return `image` and the face maps of `crop_landmarks`, each as a batch of one."""
        inputs = {"image": image} | _compute_face_maps(self.config, crop_landmarks)
        return {name: value[None] for name, value in inputs.items()}

    def encode_crop(self, image: np.ndarray, crop_landmarks: np.ndarray) -> FrameState:
        """Run stage 0 on an sRGB crop, size × size × 3, whose landmarks are in crop units."""
        state = FrameState(self.create_inputs(image, crop_landmarks))
        self.run_stage(state, 0, [])
        return state

    def run_stage(self, state: FrameState, stage: int, group: list[FrameState]) -> None:
        """Run one stage, and update `state` in place.

        Args:
            state: the frame to run. It must have completed the previous stage.
            stage: 0, 1 or 2.
            group: the frames that share features, including `state`. Each must have completed the previous stage.
        """
        if self.config.sharing and stage in SHARING_STAGES:
            features = np.stack([member.shared_features[stage - 1] for member in group])
            state.stage_tensors["pooled"] = pool_shared_features(features, np)
        state.stage_tensors = state.stage_tensors | self.run(f"stage{stage}", state.stage_tensors)
        if "offer" in state.stage_tensors:
            state.shared_features.append(state.stage_tensors.pop("offer"))

    def create_prediction(self, state: FrameState, crop: Crop, landmarks: np.ndarray) -> Prediction:
        """Collect the last stage's outputs, and release `state.stage_tensors`. The shared features stay available."""
        outputs = state.stage_tensors
        state.stage_tensors = {}
        return Prediction(
            crop,
            landmarks,
            image=outputs["image"][0],
            log_gain=outputs["change"][0],
            fill_log_gain=outputs["fill"][0] if "fill" in outputs else None,
        )
