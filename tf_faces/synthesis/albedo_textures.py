"""Textures for rendered heads: portraits warped onto the mean face, with their shading removed."""

import functools

import cv2
import numpy as np

from tf_faces.geometry import harmonics, light_subspace, mean_face
from tf_faces.geometry.images import blur_image, scale_channels, to_linear, to_rgb
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.media.colour import LUMA
from tf_faces.synthesis.noise import sample_perlin_noise
from tf_faces.synthesis.portraits import Portrait, PortraitSampler

_MINIMUM_YAW_COSINE = np.cos(np.radians(18))  # Of a portrait that is frontal enough for a texture.
_MAXIMUM_ATTEMPTS = 20  # To draw such a portrait. After that, the last one is used.


def sample_albedo(rng: np.random.Generator, portraits: PortraitSampler) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sample a skin texture.

    Returns:
        The albedo and the source portrait, both mean_face.SIZE × mean_face.SIZE × 3, and the skin's RGB colour. All
        are in linear light.
    """
    for _ in range(_MAXIMUM_ATTEMPTS):
        portrait = portraits.draw_sample(rng)
        if mean_face.estimate_pose(portrait.landmarks)[0, 0] > _MINIMUM_YAW_COSINE:
            break
    log_albedo, background, skin_colour = _estimate_albedo(portrait)
    if rng.random() < 0.3:  # Dark skin is under-represented in the portraits. Melanin absorbs blue most.
        gain = max(2 ** -rng.uniform(0.3, 2.5), min(1, 0.025 / skin_colour[1]))
        skin_colour = skin_colour * gain ** np.array([0.93, 1, 1.06])
    gradient_weights = rng.normal((0.1, 0), (0.2, 0.06))
    feature_weights = rng.uniform(0, 1.1, 5) * (rng.random(5) < 0.4)
    weights = np.r_[gradient_weights, feature_weights].astype(np.float32)
    darkening = np.tensordot(weights, _get_darkening_basis(), 1) + 0.2 * sample_perlin_noise(rng, mean_face.SIZE, 7, 2)
    contrast = np.float32(rng.uniform(0.6, 1.3))
    albedo = scale_channels(np.exp(log_albedo * contrast - to_rgb(darkening)), skin_colour)
    if rng.random() >= 0.5:
        albedo = cv2.flip(albedo, 1)
    return albedo, background, skin_colour


@functools.cache
def _get_darkening_basis() -> np.ndarray:
    """Return 7 maps of albedo that resembles shading: y and x gradients, stubble, goatee, moustache, eyelids, brows."""
    landmarks = mean_face.get_landmarks_2d()
    shape = (mean_face.SIZE, mean_face.SIZE)
    y, x = (np.indices(shape) - landmarks[30, ::-1, None, None]) / (mean_face.SIZE / 4)

    def draw_regions(*regions: np.ndarray) -> np.ndarray:
        return sum((draw_hull_mask(landmarks[indices], shape) for indices in regions), np.zeros(shape, np.float32))

    outside_lips = 1 - draw_regions(np.r_[48:60])
    stubble = draw_regions(np.r_[2:15, 33]) * outside_lips
    goatee = draw_regions(np.r_[6:11, 48, 54, 32, 34]) * outside_lips
    moustache = draw_regions(np.r_[48, 54, 31, 35]) * outside_lips
    eyelids = draw_regions(np.r_[36:42, 19, 21], np.r_[42:48, 22, 24])
    brows = draw_regions(np.r_[17:22], np.r_[22:27])
    basis = [
        y.clip(-1.5, 1.5),
        x.clip(-1, 1),
        0.7 * blur_image(stubble, 3),
        blur_image(goatee, 1.2),
        blur_image(moustache, 1.2),
        blur_image(eyelids, 2.5),
        1.5 * blur_image(brows, 1),
    ]
    return np.array(basis, np.float32)


@functools.lru_cache(maxsize=4096)
def _estimate_albedo(portrait: Portrait) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return log(albedo / skin colour) and the linear image, both on the mean face, and the skin colour."""
    rgba = mean_face.warp_from_face(portrait.rgba, portrait.landmarks) * np.float32(1 / 255)
    image = to_linear(rgba[..., :3])
    is_skin = mean_face.get_skin_mask() > 0
    normals = mean_face.load_arrays()["normals"]
    skin_colour = np.maximum(np.median(image[is_skin], axis=0), 0.01)
    sh = light_subspace.fit_light(normals[is_skin], image[is_skin])
    shading = harmonics.compute_shading(sh, normals) @ LUMA / (skin_colour @ LUMA)
    log_albedo = np.log((image + 0.003) / skin_colour / to_rgb(blur_image(shading.clip(0.5, 2), 1)), dtype=np.float32)
    # Low-frequency asymmetry is due to lighting.
    log_albedo -= blur_image(log_albedo - cv2.flip(log_albedo, 1), 2) / 2
    # Remove highlights: only the eyes and teeth are much brighter than the skin.
    landmarks = mean_face.get_landmarks_2d()
    eyes_and_mouth = sum(
        draw_hull_mask(landmarks[indices], is_skin.shape) for indices in (slice(36, 42), slice(42, 48), slice(48, 60))
    )
    log_albedo -= to_rgb(np.maximum(log_albedo[..., 1] - 0.12, 0) * (1 - 0.6 * eyes_and_mouth))
    return log_albedo * rgba[..., 3:], image, skin_colour
