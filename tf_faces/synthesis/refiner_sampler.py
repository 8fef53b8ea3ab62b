"""Training data for the refiner: shadowed faces with a generator's output, and patches along their shadow edges."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tf_faces.geometry.crop_config import LOG_EPSILON, CropConfig
from tf_faces.geometry.images import (
    apply_log_gain,
    blur_image,
    compute_log_gain,
    scale_channels,
    smoothstep,
    to_rgb,
    to_srgb,
)
from tf_faces.geometry.landmarks import add_forehead
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.media.image_buffer import resize_pixels
from tf_faces.synthesis.examples import Example, randomise_pose, sample_shadow
from tf_faces.synthesis.noise import sample_value_noise
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import PortraitSampler
from tf_faces.synthesis.real_light_sampler import LogGainPredictor
from tf_faces.synthesis.shadow_sampler import ShadowExampleSampler

Arrays = dict[str, np.ndarray]
Rng = np.random.Generator

# (The crop's side length in the photo, its side length at the refiner's input): probability.
_RELIT_RESOLUTIONS = {
    (176, 256): 0.14,
    (256, 256): 0.17,
    (336, 256): 0.19,
    (512, 512): 0.32,
    (704, 512): 0.13,
    (1024, 1024): 0.05,
}
_SIMPLE_RESOLUTIONS = {(256, 256): 0.12, (512, 512): 0.76, (1024, 1024): 0.12}
_MINIMUM_SHARP_SIZE = 512  # Crops of at least this many pixels need high-resolution portraits.
_PENUMBRA_RANGE = (0.0015, 0.04)  # Gaussian sigmas of relit examples, in face sizes.
_SIMPLE_PENUMBRA_RANGE = (0.0015, 0.016)  # Those of simple examples.
_GRID_SIZE = 32  # Of the map from which patch positions are drawn.
_PATCH_PADDING = 16  # Pixels around a patch that the blurs read.


@dataclasses.dataclass(frozen=True)
class _ResizedCropConfig(CropConfig):
    size: int
    margin: float
    lift: float


class RefinerExampleSampler:
    """Renders shadowed faces at several resolutions, and runs the generator on them.

    Args:
        directories: portraits for the small crops.
        sharp_directories: portraits for crops of _MINIMUM_SHARP_SIZE pixels and more.
        crop_config: the generator's crop geometry.
        predict: runs the generator.
    """

    def __init__(
        self,
        directories: Sequence[Path],
        sharp_directories: Sequence[Path],
        crop_config: CropConfig,
        predict: LogGainPredictor,
    ) -> None:
        self._predict = predict
        self._samplers = {}
        for size, _ in _RELIT_RESOLUTIONS:
            resized_config = _ResizedCropConfig(size, crop_config.margin, crop_config.lift)
            portraits = PortraitSampler(
                sharp_directories if size >= _MINIMUM_SHARP_SIZE else directories, resized_config.face_size
            )
            self._samplers[size] = ShadowExampleSampler(
                portraits, OccluderSampler(), resized_config, clean_probability=0, penumbra_range=_PENUMBRA_RANGE
            )

    def sample_relit_example(self, rng: Rng) -> Arrays:
        """Render with the generator's own synthesis: new light, skin tone, accessories and camera."""
        photo_size, input_size = _sample_resolution(rng, _RELIT_RESOLUTIONS)
        (example,) = self._samplers[photo_size](rng)
        return self._add_prediction(_add_noise_and_compression(rng, example, skip_probability=0.3), input_size)

    def sample_simple_example(self, rng: Rng) -> Arrays:
        """Cast a hard shadow on an otherwise unchanged portrait, where the faintest residual edge is visible."""
        size, _ = _sample_resolution(rng, _SIMPLE_RESOLUTIONS)
        sampler = self._samplers[size]
        shadow = None
        while shadow is None:
            portrait = randomise_pose(rng, sampler.portraits.draw_sample(rng), yaw_probability=0)
            crop = sampler.crop_config.get_crop(portrait.landmarks).apply_jitter(rng, 0.06, 0.06, 8)
            portrait = portrait.extract_crop(crop, size)
            shadow = sample_shadow(rng, portrait, sampler.occluders)
        shadow = shadow.resample_penumbra(rng, np.divide(_SIMPLE_PENUMBRA_RANGE, sampler.crop_config.margin))
        matte = shadow.compute_matte(portrait.depth, np.ones_like(portrait.depth))
        clean = portrait.rgba[..., :3] * np.float32(1 / 255)
        shadowed = np.rint(255 * clean * to_srgb(1 + scale_channels(matte, shadow.colour - 1))) / 255
        example = Example(shadowed, clean, matte, portrait.landmarks / size)
        return self._add_prediction(_add_noise_and_compression(rng, example, skip_probability=0.7), size)

    def _add_prediction(self, example: Example, input_size: int) -> Arrays:
        """Return the float16 arrays that `sample_patch` reads."""
        coarse_gain = self._predict(example.shadowed, example.landmarks)
        arrays = {
            "image": resize_pixels(example.shadowed, (input_size, input_size)),
            "clean": resize_pixels(example.clean, (input_size, input_size)),
            "coarse_gain": coarse_gain,
            "position_weights": _compute_position_weights(example, coarse_gain),
        }
        return {name: array.astype(np.float16) for name, array in arrays.items()}


def sample_patch(rng: Rng, example: Arrays, patch_size: int) -> Arrays:
    """Extract a patch, most often on a shadow's edge.

    The target keeps the generator's low-frequency error, which a patch cannot reveal. So the refiner learns to remove
    lines and to convert a residual step into a gradient, but not to change how much a region is brightened.

    Args:
        example: from a `RefinerExampleSampler`.

    Returns:
        `image`, `change` (the input log gain) and `clean` (the target), each patch_size × patch_size × 3, and
        `weight`, the loss weight of each pixel, which is highest along the shadow's edge.
    """
    crop_size = len(example["image"])
    size = patch_size + 2 * _PATCH_PADDING
    weights = np.square(example["position_weights"].astype(float).ravel())
    cell = np.array(np.divmod(rng.choice(weights.size, p=weights / weights.sum()), _GRID_SIZE))
    centre = (cell + 0.5) * crop_size / _GRID_SIZE + rng.uniform(-0.25, 0.25, 2) * patch_size
    top, left = np.clip(centre - size / 2, 0, crop_size - size).astype(int)
    image, clean = (
        example[name][top : top + size, left : left + size].astype(np.float32) for name in ("image", "clean")
    )
    true_gain = compute_log_gain(image, clean)

    scale = crop_size / len(example["coarse_gain"])
    is_later_pass = crop_size > 512 or (crop_size == 512 and rng.random() < 0.16)
    has_errors = not is_later_pass and rng.random() < 0.35
    corner = np.array([top, left], np.float32)[:, None, None]
    coordinates = (np.indices((size, size), np.float32) + corner + 0.5) / scale - 0.5
    if has_errors:  # On real shadows the generator's edge is displaced by up to one of its pixels.
        coordinates += [sample_value_noise(rng, size, 4) * rng.uniform(0, 0.5) for _ in range(2)]
    coarse_gain = example["coarse_gain"].astype(np.float32)
    gain = cv2.remap(coarse_gain, coordinates[1], coordinates[0], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    if has_errors:
        gain = _add_generator_errors(rng, gain, scale)

    target_gain = true_gain + _blur_by_brightness(gain - true_gain, clean, sigma=min(crop_size, 512) / 36)
    if is_later_pass:  # Above 512 px the input is the refiner's own output at half the resolution.
        gain = target_gain + (gain - target_gain) * np.float32(rng.uniform(0, 0.3))
        gain = cv2.resize(blur_image(resize_pixels(gain, (size // 2, size // 2)), rng.uniform(0.3, 0.9)), (size, size))

    patch = {"image": image, "change": gain, "clean": apply_log_gain(image, target_gain)}
    patch["weight"] = _compute_loss_weights(true_gain, clean)
    column_step = rng.choice([-1, 1])  # -1 flips the patch.
    return {
        name: array[_PATCH_PADDING:-_PATCH_PADDING, _PATCH_PADDING:-_PATCH_PADDING][:, ::column_step]
        for name, array in patch.items()
    }


def _sample_resolution(rng: Rng, probabilities: dict[tuple[int, int], float]) -> tuple[int, int]:
    return list(probabilities)[rng.choice(len(probabilities), p=list(probabilities.values()))]


def _compute_loss_weights(true_gain: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """Weight the band along the shadow's edge, most of all on smooth skin, where a line is easiest to see."""
    size = len(clean) // 4
    gain, image = (resize_pixels(array[..., 1].copy(), (size, size)) for array in (true_gain, clean))
    kernel = np.ones((3, 3), np.uint8)
    is_edge = smoothstep(cv2.morphologyEx(gain, cv2.MORPH_GRADIENT, kernel), 0.05, 0.25)
    smoothness = 1 / (1 + 3 * cv2.morphologyEx(np.log(image + 0.05), cv2.MORPH_GRADIENT, kernel))
    weights = blur_image(0.25 + 4 * cv2.dilate(is_edge, kernel) * smoothness, 0.8)
    return cv2.resize(weights, clean.shape[:2])[..., None]


def _blur_by_brightness(gain: np.ndarray, image: np.ndarray, sigma: float) -> np.ndarray:
    """Blur with weights, since the gain of a black pixel is arbitrary. It works at half the resolution, for speed."""
    weights = to_rgb(image[..., 1] + np.float32(LOG_EPSILON))
    half_size = (len(gain) // 2, len(gain) // 2)
    weighted_sum, weight_sum = (
        blur_image(resize_pixels(array, half_size), sigma / 2) for array in (gain * weights, weights)
    )
    return cv2.resize(weighted_sum / weight_sum, gain.shape[:2])


def _add_noise_and_compression(rng: Rng, example: Example, skip_probability: float) -> Example:
    """Most real photos are JPEGs. The target has the noise at its original amplitude, not multiplied by the gain."""
    if rng.random() < skip_probability:
        return example
    noise = rng.standard_normal(example.clean.shape[:2], np.float32) * np.float32(0.012 * rng.random() ** 2)
    noise = to_rgb(blur_image(noise, rng.uniform(0, 0.7)))
    pixels = cv2.convertScaleAbs(np.maximum(example.shadowed + noise, 0)[..., ::-1], alpha=255)
    encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(65, 98))])[1]
    decoded = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)) * np.float32(1 / 255)
    return dataclasses.replace(example, shadowed=decoded, clean=np.clip(example.clean + noise, 0, 1))


def _compute_position_weights(example: Example, coarse_gain: np.ndarray) -> np.ndarray:
    """Weight each grid cell by the step in the generator's gain, and by whether it is on the face."""
    gain = resize_pixels(coarse_gain, (_GRID_SIZE, _GRID_SIZE))[..., 1]
    steps = cv2.morphologyEx(gain, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    face_mask = draw_hull_mask(add_forehead(example.landmarks) * _GRID_SIZE, gain.shape)
    return (face_mask + 0.12) * (np.minimum(steps, 0.6) + 0.002)


def _add_generator_errors(rng: Rng, gain: np.ndarray, scale: float) -> np.ndarray:
    """Vary the edge's sharpness, depth and tint. `scale` is the size of one generator pixel, in pixels of `gain`."""
    sigma = scale * rng.uniform(0.3, 1.5)
    kernel = np.ones((round(scale) + 1,) * 2, np.uint8)
    edges = blur_image(cv2.morphologyEx(blur_image(gain[..., 1].copy(), scale / 2), cv2.MORPH_GRADIENT, kernel), sigma)
    gain = gain + (blur_image(gain, sigma) - gain) * np.float32(rng.uniform(-0.6, 0.8))
    if rng.random() < 0.4:  # On a blurry photo the gain has ripples at the generator's own resolution.
        ripples = sample_value_noise(rng, len(gain), round(len(gain) / scale))
        gain = gain + to_rgb(ripples * (0.25 * edges + 0.02 * gain[..., 1]) * np.float32(rng.random()))
    edge_offsets = rng.normal(0, 0.2) + rng.normal((-0.02, 0, 0), 0.07)
    return scale_channels(gain, rng.normal(0.97, 0.08) + rng.normal(0, 0.03, 3)) + scale_channels(
        to_rgb(edges), edge_offsets
    )
