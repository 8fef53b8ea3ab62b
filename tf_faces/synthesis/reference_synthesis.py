"""The reference implementation's synthesis: in sRGB, within the face region only, for a face and its mirror image."""

import cv2
import numpy as np

from tf_faces.geometry.crop import Crop
from tf_faces.geometry.images import to_rgb
from tf_faces.geometry.landmarks import mirror_landmarks
from tf_faces.geometry.maps import compute_face_region
from tf_faces.synthesis import image_model
from tf_faces.synthesis.examples import Example
from tf_faces.synthesis.noise import sample_perlin_noise
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import Portrait

Rng = np.random.Generator


def synthesise_reference_examples(
    rng: Rng, portrait: Portrait, occluders: OccluderSampler, *, size: int, margin: float
) -> list[Example]:
    """Synthesise a pair of examples.

    Args:
        size: the crop's resolution, in pixels.
        margin: the crop's margin. See `Crop.from_landmarks`.

    Returns:
        An example and its mirror image. In 35% of pairs the second has an independent shadow.
    """
    maximum_roll = 10 if rng.random() < 0.5 else 0
    crop = Crop.from_landmarks(portrait.landmarks, margin).apply_jitter(rng, 0.1, 0.1, maximum_roll)
    portrait = portrait.extract_crop(crop, size)
    image = portrait.rgba[..., :3] * np.float32(1 / 255)
    landmarks = portrait.landmarks / size
    clean = _jitter_colours(rng, image)
    dark = _jitter_colours(rng, image)
    _, silhouette = occluders.draw_sample(rng, size)
    first = _create_example(rng, clean, dark, landmarks, silhouette)
    clean = cv2.flip(clean, 1)
    landmarks = mirror_landmarks(landmarks, 1)
    if rng.random() < 0.65:
        return [first, Example(cv2.flip(first.shadowed, 1), clean, cv2.flip(first.matte, 1), landmarks)]
    return [first, _create_example(rng, clean, cv2.flip(dark, 1), landmarks, silhouette)]


def apply_gain_curve(x: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Apply Schlick's gain function, an S-curve on [0, 1] through (0.5, 0.5). `gain` is in (0, 1); 0.5 is identity."""

    def apply_bias(t: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return t / ((1 / bias - 2) * (1 - t) + 1)

    return apply_bias(np.minimum(2 * x, 1), gain) / 2 + apply_bias(np.maximum(2 * x - 1, 0), 1 - gain) / 2


def _jitter_colours(rng: Rng, image: np.ndarray) -> np.ndarray:
    """Apply the colour matrix that best fits random per-channel gain curves, and sometimes scale the saturation."""
    pixels = image[::4, ::4].reshape(-1, 3)
    peak = max(float(image.max()), 1e-6)
    matrix = np.linalg.lstsq(pixels, peak * apply_gain_curve(pixels / peak, rng.uniform(0.2, 0.8, 3)))[0]
    image = np.clip(cv2.transform(image, matrix.T), 0, 1)
    if rng.random() < 0.5:
        hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
        hsv[..., 1] = np.minimum(hsv[..., 1] * rng.uniform(0.5, 2), 1)
        image = np.clip(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB), 0, 1)
    return image


def _create_example(
    rng: Rng, clean: np.ndarray, dark: np.ndarray, landmarks: np.ndarray, silhouette: np.ndarray
) -> Example:
    size = len(clean)
    mask = _sample_silhouette_mask(rng, silhouette, landmarks) if rng.random() < 0.6 else _sample_noise_mask(rng, size)
    visibility = 1 - mask * cv2.resize(compute_face_region(landmarks), (size, size))
    if rng.random() < 0.75:
        weights = image_model.SCATTER_WEIGHTS.copy()
        weights[0] *= rng.uniform(1.1, 1.5, 6)
        visibility = np.minimum(image_model.apply_scattering(visibility, rng.uniform(1, 15), weights) / 0.6, 1)
    else:
        visibility = to_rgb(visibility)
    mean_intensity = float(rng.choice((0.3, 0.5)))
    noise = sample_perlin_noise(rng, size, 2, 2, rng.uniform(0.05, 0.25))
    intensity = np.minimum(mean_intensity + mean_intensity * noise, 1)
    matte = 1 - visibility
    shadowed = image_model.add_shadow(clean, dark, matte, to_rgb(intensity))
    return Example(np.clip(shadowed, 0, 1), clean, matte, landmarks)


def _sample_silhouette_mask(rng: Rng, silhouette: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    size = len(silhouette)
    centre = landmarks.mean(axis=0)
    scale = 1.0
    angle = 0.0
    kernel_size = int(rng.integers(5, 8))
    if rng.random() < 0.5:
        centre = rng.choice(landmarks)
        scale = rng.uniform(1, 2.5)
        angle = rng.uniform(0, 360)
        kernel_size = int(rng.integers(10, 15))
    # The object fills about the middle half of its canvas.
    matrix = cv2.getRotationMatrix2D((size / 2, size / 2), angle, 2 * scale * float(np.ptp(landmarks, axis=0).max()))
    matrix[:, 2] = matrix[:, 2] + (centre - 0.5) * size
    mask = cv2.blur(cv2.warpAffine(silhouette, matrix, (size, size)), (kernel_size, kernel_size))
    return 1 - mask if rng.random() < 0.25 else mask


def _sample_noise_mask(rng: Rng, size: int) -> np.ndarray:
    mask = (sample_perlin_noise(rng, size, 4, 4, rng.uniform(0.05, 0.85)) > 0.15).astype(np.float32)
    if rng.random() < 0.5:
        mask = _apply_disc_blur(mask, int(rng.integers(1, 12)))
    else:  # A spatially varying blur, interpolated between three radii.
        radius = int(rng.integers(1, 3))
        blur_level = np.clip(1 + 2 * sample_perlin_noise(rng, size, 2), 0, 2)
        layers = [_apply_disc_blur(mask, radius << i) * np.maximum(1 - np.abs(blur_level - i), 0) for i in range(3)]
        mask = np.sum(layers, axis=0)
    return mask / max(float(mask.max()), 1e-6)


def _apply_disc_blur(image: np.ndarray, radius: int) -> np.ndarray:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2).astype(np.float32)
    return cv2.filter2D(image, -1, disc / disc.sum())
