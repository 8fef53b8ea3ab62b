"""Training the landmark network, on shadowed, rotated, blurred and grey faces, and on crops without a face."""

import dataclasses

import keras
import numpy as np
from keras import ops

from tf_faces.detection.landmark_crop import LANDMARK_CROP_SCALE, LANDMARK_CROP_SIZE, compute_landmark_crop
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.networks.blocks import Tensor
from tf_faces.networks.landmark_network import LandmarkNetwork
from tf_faces.networks.trainer import Batch, Trainer
from tf_faces.runtime.litert import Arrays, stack_examples
from tf_faces.synthesis.examples import randomise_pose, render_example, sample_shadow
from tf_faces.synthesis.non_faces import sample_non_face
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import PortraitSampler
from tf_faces.synthesis.scene import Scene
from tf_faces.training.config import RunConfig
from tf_faces.training.loop import Task
from tf_faces.training.monitor import ValidationResult
from tf_faces.training.task_configs import LandmarkTrainingConfig

_FACE_LOSS_WEIGHT = 0.04  # Of the face classification loss, relative to the landmark distance.
_BLUR_SCALE = 1.6  # Multiplies the camera's blur.


@keras.saving.register_keras_serializable("tf_faces")
class LandmarkTrainer(Trainer):
    """Trains a landmark network.

    A batch has:
        image: batch × size × size × 3, sRGB in [0, 1].
        landmarks: batch × 68 × 2, in crop units.
        face: batch × 1; 0 for a crop without a face, else 1.

    The `metrics` of `compile` compare `landmarks` with the predicted ones, in every crop.
    """

    supports_metrics = True

    def compute_losses(self, batch: Batch, training: bool = True) -> dict[str, Tensor]:
        outputs = self.network({"image": batch["image"]}, training=training)
        self.update_metrics(batch["landmarks"], outputs["landmarks"])
        distances = ops.sqrt(ops.sum(ops.square(outputs["landmarks"] - batch["landmarks"]), axis=-1) + 1e-6)
        distance_loss = ops.mean(distances * batch["face"])
        face_loss = ops.mean(ops.binary_crossentropy(batch["face"], outputs["face"], from_logits=True))
        return {"total": distance_loss + _FACE_LOSS_WEIGHT * face_loss, "distance": distance_loss, "face": face_loss}


class LandmarkTask(Task):
    config: LandmarkTrainingConfig

    def __init__(self, run_config: RunConfig, config: LandmarkTrainingConfig) -> None:
        super().__init__(run_config, config)
        face_size = round(LANDMARK_CROP_SIZE / LANDMARK_CROP_SCALE)
        self._portraits = PortraitSampler(run_config.data, face_size)
        self._occluders = OccluderSampler()
        self._validation_batch = None
        if run_config.validation:
            portraits = PortraitSampler(run_config.validation, face_size)
            self._validation_batch = self._sample_batch(np.random.default_rng(0), portraits, run_config.validation_size)

    def create_trainer(self) -> Trainer:
        return LandmarkTrainer(LandmarkNetwork(self.style))

    def create_batch(self, step: int, replica_index: int, batch_size: int) -> Arrays:
        return self._sample_batch(self.rng(step, replica_index), self._portraits, batch_size)

    def run_validation(self, trainer: Trainer) -> ValidationResult:
        """Return the mean landmark distance in face sizes (`error`), and the accuracy of the face classifier."""
        batch = self._validation_batch
        if batch is None:
            return ValidationResult()
        outputs = {name: np.array(value) for name, value in trainer.network({"image": batch["image"]}).items()}
        is_face = batch["face"][:, 0] > 0
        errors = [
            np.linalg.norm(predicted - expected, axis=1).mean() / compute_face_size(expected)
            for predicted, expected in zip(outputs["landmarks"][is_face], batch["landmarks"][is_face], strict=True)
        ]
        face_accuracy = np.mean((outputs["face"][:, 0] > 0) == is_face)
        return ValidationResult({"error": float(np.mean(errors)), "face_accuracy": float(face_accuracy)})

    def _sample_batch(self, rng: np.random.Generator, portraits: PortraitSampler, batch_size: int) -> Arrays:
        return stack_examples([self._sample_example(rng, portraits) for _ in range(batch_size)])

    def _sample_example(self, rng: np.random.Generator, portraits: PortraitSampler) -> Arrays:
        portrait = portraits.draw_sample(rng)
        scene = Scene.sample_random_lighting(rng, portrait)
        is_face = rng.random() >= self.config.non_face_share
        camera = dataclasses.replace(scene.camera, blur_sigma=_BLUR_SCALE * scene.camera.blur_sigma)
        scene = dataclasses.replace(scene, camera=camera)
        portrait = randomise_pose(rng, portrait, self.config.turned_share)
        # From near the ideal crop, as in the fitter's second pass, to as inaccurate as a detector's box.
        jitter = rng.uniform(0.25, 1)
        crop = compute_landmark_crop(portrait.landmarks).apply_jitter(rng, 0.28 * jitter, 0.28 * jitter, 45 * jitter)
        if is_face:
            cropped = portrait.extract_crop(crop, LANDMARK_CROP_SIZE)
        else:
            cropped = sample_non_face(rng, portrait, crop, LANDMARK_CROP_SIZE)
        has_shadow = is_face and rng.random() < self.config.shadowed_share
        shadow = sample_shadow(rng, cropped, self._occluders) if has_shadow else None
        example = render_example(rng, cropped, scene, shadow)
        image = _erase_random_region(rng, example.shadowed)
        return {"image": image, "landmarks": example.landmarks, "face": np.array([is_face])}


def _erase_random_region(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Modify `image` in place: in 10% of calls zero one border, as at a photo's edge, and in 10% fill a rectangle."""
    selector = rng.random()
    if selector < 0.1:
        rotated_image = np.rot90(image, int(rng.integers(4)))
        border_width = int(rng.uniform(0.05, 0.4) * LANDMARK_CROP_SIZE)
        rotated_image[:border_width] = 0
    elif selector < 0.2:
        x, y = rng.integers(0, LANDMARK_CROP_SIZE, 2)
        width, height = rng.integers(LANDMARK_CROP_SIZE // 8, LANDMARK_CROP_SIZE // 2, 2)
        image[y : y + height, x : x + width] = rng.random() * rng.uniform(0.6, 1, 3)
    return image
