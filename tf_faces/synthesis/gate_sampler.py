"""Training crops for the gate: real photos with augmentation, and synthetic shadows and hard negatives."""

import dataclasses
from pathlib import Path

import cv2
import numpy as np

from tf_faces.geometry.crop import ROLL_TOLERANCE_DEGREES
from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.landmark_files import find_sidecar, read_landmarks
from tf_faces.geometry.landmarks import mirror_landmarks
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.still_image import Photo
from tf_faces.synthesis.depigmentation import add_vitiligo
from tf_faces.synthesis.examples import Example, randomise_pose, render_example
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import Portrait, PortraitSampler
from tf_faces.synthesis.scene import Scene
from tf_faces.synthesis.scene_sampling import add_hard_negative, sample_scene

# The range of the fraction of a face that a synthetic shadow must darken to count as one.
_SHADOWED_FRACTION_RANGE = (0.015, 0.88)
# For each example type, the probability of replacing the portrait's lighting. It is 0 for the other types.
_RELIGHTING_PROBABILITIES = {"shadowed": 0.45, "lit": 0.85, "disguised": 0.15, "vitiligo": 0.2}


def sample_real_crop(rng: np.random.Generator, path: Path, crop_config: CropConfig) -> np.ndarray:
    """Read the crop of a photo with landmarks, with augmentations that must not change the gate's decision.

    Returns:
        crop_config.size × crop_config.size × 3, float32 sRGB in [0, 1].
    """
    landmark_path = find_sidecar(path)
    assert landmark_path is not None
    image = read_photo(path).read_full_image()
    landmarks = read_landmarks(landmark_path)[0]
    if rng.random() < 0.5:
        image = cv2.flip(image, 1)
        landmarks = mirror_landmarks(landmarks, image.shape[1])
    face_size = float(np.ptp(landmarks, axis=0).max())
    if rng.random() < 0.3:
        scale = min(rng.uniform(45, 100) / face_size, 1)
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        landmarks = landmarks * scale
    if rng.random() < 0.4:  # A photo that ends at the chin must be classified like one that continues.
        padding = round(face_size / 2)
        border = cv2.BORDER_CONSTANT if rng.random() < 0.6 else cv2.BORDER_REPLICATE
        image = cv2.copyMakeBorder(image, padding, padding, padding, padding, border, value=[rng.uniform(40, 255)] * 3)
        landmarks = landmarks + padding
    crop = crop_config.get_crop(landmarks).apply_jitter(rng, 0.05, 0.06, 4)
    pixels = read_crop(Photo.from_array(image), crop, crop_config.size)
    if rng.random() < 0.4:
        pixels = pixels ** rng.lognormal(0, 0.1) * rng.lognormal(0, 0.04, 3)
    return np.clip(pixels, 0, 1).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class GateExampleSampler:
    """Renders positive and negative examples for the gate."""

    crop_config: CropConfig
    occluders: OccluderSampler

    def sample_example(
        self, rng: np.random.Generator, portraits: PortraitSampler, example_type: str, can_relight: bool = True
    ) -> tuple[Example, bool]:
        """Render one example.

        Args:
            example_type: one of the following.
                `shadowed`: with a synthetic cast shadow. It can fall back to `lit` if the shadow's area is unsuitable.
                `lit`: the same scenes without the shadow.
                `vitiligo`: with synthetic vitiligo.
                `disguised`: with any hard negative, such as vitiligo, paint or a foreground object.
                `plain`, `cast`: the unmodified portrait through a random camera. With `cast` it has a real shadow.
            can_relight: whether the portrait's lighting and skin tone may be replaced.

        Returns:
            The example, and whether it has a cast shadow.
        """
        source = randomise_pose(rng, portraits.draw_sample(rng), yaw_probability=0.04)
        maximum_roll = ROLL_TOLERANCE_DEGREES * rng.random()
        crop = self.crop_config.get_crop(source.landmarks).apply_jitter(rng, 0.08, 0.1, maximum_roll)
        original = source.extract_crop(crop, self.crop_config.size)
        portrait = original
        is_shadowed = example_type == "shadowed"
        if example_type == "disguised" or (is_shadowed and rng.random() < 0.12):
            portrait = add_hard_negative(rng, portrait, portraits)
        if example_type == "vitiligo":
            portrait = add_vitiligo(rng, portrait)
        is_relit = rng.random() < _RELIGHTING_PROBABILITIES.get(example_type, 0) * can_relight
        sample_lighting = Scene.sample_random_lighting if is_relit else Scene.sample_original_lighting
        scene = sample_lighting(rng, original)
        if is_relit and is_shadowed and rng.random() < 0.3:
            scene = scene.add_side_light(rng)
        shadow = None
        if example_type in ("shadowed", "lit"):
            sample = sample_scene(rng, portrait, scene, self.occluders, has_shadow=is_shadowed)
            portrait = sample.portrait
            scene = sample.scene
            shadow = sample.shadow
        if rng.random() < 0.12:  # Exposed for the shadow, or overexposed.
            scene = scene.scale_exposure(rng.uniform(1.3, 3 if shadow else 2))
        example = render_example(rng, portrait, scene, shadow)
        minimum, maximum = _SHADOWED_FRACTION_RANGE
        if is_shadowed and not minimum < _compute_shadowed_fraction(example, portrait) < maximum:
            return self.sample_example(rng, portraits, example_type if rng.random() < 0.9 else "lit", can_relight)
        return example, example_type in ("cast", "shadowed")


def _compute_shadowed_fraction(example: Example, portrait: Portrait) -> float:
    is_face = (portrait.face_mask[::2, ::2] > 0) & (portrait.rgba[::2, ::2, 3] > 200)
    clean, shadowed = (image[::2, ::2, 1][is_face] + 0.05 for image in (example.clean, example.shadowed))
    return float((shadowed < 0.8 * clean).sum() / max(is_face.sum(), 1))
