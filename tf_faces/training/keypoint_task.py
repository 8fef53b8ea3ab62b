"""The keypoint experiment of the LDAN supplement: exact synthetic points and noisy real ones."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tf_faces.errors import InputError
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.landmark_files import find_sidecar, read_points
from tf_faces.geometry.portrait_directories import list_portrait_paths
from tf_faces.media.opencv_reader import read_with_opencv
from tf_faces.networks.regressor import Regressor
from tf_faces.networks.trainer import Trainer
from tf_faces.papers.keypoint_network import KEYPOINT_COUNT, KeypointNetwork
from tf_faces.runtime.litert import Arrays, stack_examples
from tf_faces.synthesis.rendering import Renderer
from tf_faces.training.adaptation_configs import KeypointTrainingConfig
from tf_faces.training.adaptation_task import AdaptationTask
from tf_faces.training.config import RunConfig
from tf_faces.training.monitor import ValidationResult

# Of 68 landmarks: jaw ends and chin, brows, nose tip, eye corners, and the mouth's corners, top and bottom.
_KEYPOINT_INDEXES = [0, 8, 16, 19, 24, 30, 36, 39, 42, 45, 48, 51, 54, 57]
_PCK_THRESHOLDS = (0.05, 0.1)  # As fractions of the longer side of the true points' bounding box.
_RENDERED_MARGIN = 1.8  # The side length of a rendered image, in face sizes.
_CACHE_BYTES = 1 << 30  # For the decoded images of one `KeypointBatchSampler`.
_VALIDATION_BATCH_SIZE = 32


class KeypointBatchSampler:
    """Samples augmented batches of `image` and `label`, the points' flattened (x, y) pixel coordinates.

    Args:
        directories: images, each with NAME.npy or NAME.pts of 14 points or of 68 face landmarks.
        image_size: the side length of the output images, in pixels.
        label_noise: the standard deviation of the noise added to the points, as a fraction of `image_size`.
    """

    def __init__(self, directories: Sequence[Path], image_size: int, label_noise: float = 0.0) -> None:
        self._paths = [path for directory in directories for path in list_portrait_paths(directory)]
        self._image_size = image_size
        self._label_noise = label_noise
        cache_size = _CACHE_BYTES // (3 * image_size * image_size)
        self._load_example = functools.lru_cache(maxsize=cache_size)(self._read_example)

    def __call__(self, rng: np.random.Generator, batch_size: int) -> Arrays:
        examples = []
        for index in rng.integers(len(self._paths), size=batch_size).tolist():
            pixels, points = self._load_example(index)
            examples.append(_augment_example(rng, pixels * np.float32(1 / 255), points))
        return stack_examples(examples)

    def _read_example(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 image and its points. The noise depends on `index` only, as a labelling error would."""
        path = self._paths[index]
        image = read_with_opencv(path, cv2.IMREAD_COLOR_RGB)
        points = read_points(find_sidecar(path) or path)
        if image is None:
            raise InputError(f"{path}: not a readable image")
        if points.shape not in ((KEYPOINT_COUNT, 2), (68, 2)):
            raise InputError(f"{path}: expected {KEYPOINT_COUNT} or 68 points of (x, y); received shape {points.shape}")
        if len(points) != KEYPOINT_COUNT:
            points = points[_KEYPOINT_INDEXES]
        noise = np.random.default_rng(index).normal(0, self._label_noise, points.shape)
        normalised_points = points / image.shape[1::-1] + noise
        resized_image = cv2.resize(image, (self._image_size, self._image_size), interpolation=cv2.INTER_AREA)
        return resized_image, normalised_points * self._image_size


class KeypointTask(AdaptationTask):
    config: KeypointTrainingConfig

    def __init__(self, run_config: RunConfig, config: KeypointTrainingConfig) -> None:
        super().__init__(run_config, config)
        self.samplers["real"] = KeypointBatchSampler(run_config.data, config.image_size, config.label_noise)
        if config.synthetic:
            self.samplers["synthetic"] = KeypointBatchSampler([config.synthetic], config.image_size)
        else:
            texture_directories = config.skins or run_config.data
            self._renderer = Renderer(config, texture_directories, config.image_size, _RENDERED_MARGIN, held_out=False)
            self.samplers["synthetic"] = self._render_batch
        self._validation_batch = None
        if run_config.validation:
            sampler = KeypointBatchSampler(run_config.validation, config.image_size)
            self._validation_batch = sampler(np.random.default_rng(0), run_config.validation_size)

    def create_network(self) -> Regressor:
        return KeypointNetwork(self.config.image_size, self.config.feature_width, self.style)

    def run_validation(self, trainer: Trainer) -> ValidationResult:
        """Return the mean normalised distance, and the fraction of correct keypoints (PCK) at _PCK_THRESHOLDS."""
        batch = self._validation_batch
        if batch is None:
            return ValidationResult()
        true_points = batch["label"].reshape(-1, KEYPOINT_COUNT, 2)
        image_batches = np.array_split(batch["image"], math.ceil(len(true_points) / _VALIDATION_BATCH_SIZE))
        predicted_points = np.concatenate([trainer.network({"image": images})["points"] for images in image_batches])
        box_sizes = np.ptp(true_points, axis=1).max(axis=1, keepdims=True)
        errors = np.linalg.norm(predicted_points - true_points, axis=2) / box_sizes
        pck_scores = {f"pck_{threshold}": float(np.mean(errors < threshold)) for threshold in _PCK_THRESHOLDS}
        return ValidationResult({"error": float(errors.mean())} | pck_scores)

    def _render_batch(self, rng: np.random.Generator, batch_size: int) -> Arrays:
        examples = []
        for _ in range(batch_size):
            face = self._renderer(rng, self._renderer.sample_light(rng))
            examples.append(_augment_example(rng, face.image, face.landmarks[_KEYPOINT_INDEXES]))
        return stack_examples(examples)


def _augment_example(rng: np.random.Generator, image: np.ndarray, points: np.ndarray) -> Arrays:
    """Randomly translate, scale and rotate the example: in aligned portraits the points would hardly vary."""
    crop = Crop(0, 0, len(image)).apply_jitter(rng, 0.2, 0.2, 20)
    return {"image": crop.extract_crop(image, len(image)), "label": crop.to_crop(points).ravel()}
