"""`FaceCorrector`'s protocols for the library: crops from OpenCV, and networks on LiteRT.

`FaceCrops` and `Backend`, in `face_corrector`, document the methods.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from tf_faces.geometry.crop import Crop
from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.inference.config import NEIGHBOUR_COUNT, PADDING_COORDINATE, TILE_SIZE, GeneratorConfig, parse_gate_config
from tf_faces.inference.generator_runtime import GeneratorRuntime, create_photo_inputs
from tf_faces.inference.model_source import DEFAULT_MODEL, ModelSource, extract_screener, load_model_file
from tf_faces.inference.tiled_refinement import refine_in_tiles, suppress_edge_noise
from tf_faces.inference.tuning import TUNING
from tf_faces.media.image_buffer import ImageBuffer
from tf_faces.runtime.graphs import GraphSpec
from tf_faces.runtime.litert import Arrays, LiteRuntime
from tf_faces.runtime.model_file import ModelFile, resolve_model_path


@dataclasses.dataclass(frozen=True, eq=False)
class ImageCrops:
    """One face of an image.

    Attributes:
        image: a photo or a video frame.
        landmarks: 68 × 2, in the image's pixels.
        generator_config: defines the generator's crop.
        other_landmarks: the landmarks of every other face in the image.
    """

    image: ImageBuffer
    landmarks: np.ndarray
    generator_config: GeneratorConfig
    other_landmarks: Sequence[np.ndarray] = ()

    @functools.cached_property
    def crop(self) -> Crop:
        """The generator's crop. Its unit is its side length, so that mirrored landmarks are exact."""
        return dataclasses.replace(self.generator_config.get_crop(self.landmarks), unit=None)

    @property
    def side_length(self) -> float:
        return self.crop.side_length

    def read_crop(self, crop_config: CropConfig, size: int) -> np.ndarray:
        return read_crop(self.image, crop_config.get_crop(self.landmarks), size)[None]

    def read_tile(self, size: int, top: int, left: int) -> np.ndarray:
        """Return TILE_SIZE × TILE_SIZE × 3 pixels at (`top`, `left`) of the generator's crop, resampled to `size`."""
        crop = self.crop
        scale = crop.side_length / size
        tile = Crop(crop.left + left * scale, crop.top + top * scale, TILE_SIZE * scale, crop.angle)
        return read_crop(self.image, tile, TILE_SIZE)

    def get_generator_inputs(self) -> Arrays:
        config = self.generator_config
        return create_photo_inputs(config, self.read_crop(config, config.size)[0], self.crop.to_crop(self.landmarks))

    def get_landmarks(self) -> Arrays:
        neighbours = [self.crop.to_crop(landmarks) for landmarks in self.other_landmarks]
        neighbours.sort(key=lambda landmarks: np.abs(landmarks - 0.5).mean())  # By distance from the crop's centre.
        neighbours += list(np.full((NEIGHBOUR_COUNT, 68, 2), PADDING_COORDINATE))
        return {"landmarks": self.crop.to_crop(self.landmarks)[None], "others": np.array(neighbours[:NEIGHBOUR_COUNT])}


class LiteRtBackend:
    """The gate, the generator and the refiner. It is thread-safe.

    Args:
        generator: the generator's runtime.
        gate: a preset name, a model file or a run directory.
        refiner: a preset name, a model file or a run directory.
    """

    ops: Any = np

    def __init__(self, generator: GeneratorRuntime, gate: str | Path = "gate", refiner: str | Path = "refiner") -> None:
        self.generator = generator
        self.generator_config = generator.config
        self._gate_file = load_model_file(resolve_model_path(gate), "gate")
        self.gate_config = parse_gate_config(self._gate_file.config)
        self._screener = LiteRuntime(get_screener_spec(self._gate_file))
        self._refiner = LiteRuntime(get_refiner_spec(load_model_file(resolve_model_path(refiner), "refiner")))
        # The classifier is loaded on first use: that takes as long as several photos, and most faces never need it.
        self._classifier: LiteRuntime | None = None
        self._classifier_lock = threading.Lock()

    @classmethod
    def load(
        cls, model: ModelSource = DEFAULT_MODEL, gate: str | Path = "gate", refiner: str | Path = "refiner"
    ) -> Self:
        """Load the three networks by name or path. `model` is the generator."""
        return cls(GeneratorRuntime.load(model), gate, refiner)

    def run_branch(self, predicate: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        return if_true() if predicate else if_false()

    def resize_image(self, image: np.ndarray, size: int) -> np.ndarray:
        return cv2.resize(image[0].astype(np.float32, copy=False), (size, size))[None]

    def screen_face(self, image: np.ndarray) -> float:
        return self._screener("screen", {"image": image})["logit"].item()

    def classify_face(self, image: np.ndarray, screener_logit: float) -> float:
        return self._run_classifier(image, screener_logit)["logit"].item()

    def classify_light(self, image: np.ndarray) -> float:
        return self._run_classifier(image, 0)["harsh_logit"].item()

    def generate_gains(self, inputs: Arrays) -> Arrays:
        return self.generator.run("photo", inputs)

    def refine_shadow_gain(self, inputs: Arrays, crops: ImageCrops) -> np.ndarray:
        size = inputs["image"].shape[1]
        log_gain = self._refiner(f"shadow{size}", inputs)["change"][0]
        if crops.side_length <= TUNING.maximum_enlargement * size:
            image = crops.read_crop(self.generator_config, round(crops.side_length))[0]
            log_gain = suppress_edge_noise(log_gain, image)
        else:
            image = inputs["image"][0]
            log_gain = refine_in_tiles(log_gain, image, crops.side_length, crops.read_tile, self._refine_tile)
        return log_gain[None]

    def refine_fill_gain(self, inputs: Arrays) -> np.ndarray:
        return self._refiner("fill", inputs)["change"]

    def _run_classifier(self, image: np.ndarray, screener_logit: float) -> Arrays:
        with self._classifier_lock:
            if self._classifier is None:
                self._classifier = LiteRuntime(get_classifier_spec(self._gate_file))
        return self._classifier("classify", {"image": image, "screener_logit": np.full((1, 1), screener_logit)})

    def _refine_tile(self, image: np.ndarray, log_gain: np.ndarray) -> np.ndarray:
        return self._refiner("tile", {"image": image[None], "change": log_gain[None]})["change"][0]


def get_screener_spec(gate_file: ModelFile) -> GraphSpec:
    return GraphSpec("tf_faces.networks.gate:Gate.from_file", extract_screener(gate_file))


def get_classifier_spec(gate_file: ModelFile) -> GraphSpec:
    return GraphSpec("tf_faces.networks.cascade_gate:CascadeGate.from_file", gate_file)


def get_refiner_spec(refiner_file: ModelFile) -> GraphSpec:
    return GraphSpec("tf_faces.networks.postprocessing:PostProcessor.from_file", refiner_file)
