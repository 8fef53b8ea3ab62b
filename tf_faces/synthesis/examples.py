"""Rendering one training example from a portrait, a scene and a shadow."""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.geometry.images import blur_image, compute_log_gain, to_rgb
from tf_faces.synthesis import image_model
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import Portrait
from tf_faces.synthesis.scene import Scene, SceneRadiance
from tf_faces.synthesis.shadows import Shadow
from tf_faces.synthesis.target_exposure import SKIN_PERCENTILE, compute_target_exposure

# The fraction of the skin that a shadow covers.
_MINIMUM_COVERAGE = 0.018
_MAXIMUM_COVERAGE = 0.93  # Some lit skin must remain, since it determines the target's brightness.
_LARGE_SHADOW_COVERAGE = 0.55  # The minimum for a shadow that is sampled as a large one.
_KEY_STRENGTHS = np.linspace(0, 1, 9, dtype=np.float32) ** 2  # The fractions of the key light that a target tries.


@dataclasses.dataclass(frozen=True)
class Example:
    """A training example. All images are size × size × 3, float32.

    Attributes:
        shadowed: the input, sRGB in [0, 1].
        clean: the target, sRGB in [0, 1].
        matte: the fraction of the key light that the shadow blocks.
        landmarks: 68 × 2, in crop coordinates.
        fill: the log gain from `clean` to the same face under broad frontal light, if it is known.
        attenuation: how far `clean` is darkened from the lit skin's level (0) to the shadow's (1), on a log scale.
    """

    shadowed: np.ndarray
    clean: np.ndarray
    matte: np.ndarray
    landmarks: np.ndarray
    fill: np.ndarray | None = None
    attenuation: float = 0.0


def randomise_pose(rng: np.random.Generator, portrait: Portrait, yaw_probability: float) -> Portrait:
    """Rotate the head toward a profile with `yaw_probability`, since most portraits are frontal; and flip half."""
    if rng.random() < yaw_probability:
        faces_right = portrait.landmarks[30, 0] > portrait.landmarks[[0, 16], 0].mean()
        if not faces_right:
            portrait = portrait.flip_horizontally()
        portrait = portrait.rotate_head(rng.uniform(12, 48))
    return portrait.flip_horizontally() if rng.random() < 0.5 else portrait


def sample_shadow(rng: np.random.Generator, portrait: Portrait, occluders: OccluderSampler) -> Shadow | None:
    """Sample a shadow that covers part of the skin of a cropped portrait. Returns None if no attempt succeeds."""
    depth = portrait.depth[::4, ::4]
    skin_mask = portrait.face_mask[::4, ::4] * (portrait.rgba[::4, ::4, 1] > 0.7 * 255 * portrait.skin_colour[1])
    skin_area = skin_mask.sum()
    # Large shadows are the hardest to remove, and few random shapes are large.
    minimum_coverage = _LARGE_SHADOW_COVERAGE if rng.random() < 0.2 else _MINIMUM_COVERAGE
    for _ in range(8):
        shadow = Shadow.sample_from_occluder(rng, *occluders.draw_sample(rng, 2 * len(portrait.depth)))
        for candidate in (shadow, *(shadow.apply_offset(offset) for offset in rng.normal(0, 0.15, (2, 2)))):
            shadowed_area = (candidate.compute_hard_mask(depth) * skin_mask).sum()
            if minimum_coverage * skin_area < shadowed_area < _MAXIMUM_COVERAGE * skin_area:
                return candidate
    return None


def render_example(rng: np.random.Generator, portrait: Portrait, scene: Scene, shadow: Shadow | None) -> Example:
    """Render a cropped portrait in `scene`, with and without `shadow`. If that is None, the target equals the input."""
    camera = scene.camera
    radiance = scene.render_radiance(portrait)
    clean = camera.develop_image(radiance.lit)
    fill_log_gain = None
    if radiance.filled is not None:
        fill_log_gain = compute_log_gain(clean, camera.develop_image(radiance.filled))
    attenuation = 0.0
    if shadow:
        matte = shadow.compute_matte(portrait.depth, radiance.person_mask)
        target_radiance, attenuation = _expose_target(portrait, scene, radiance, shadow, matte)
        if attenuation:
            clean = camera.develop_image(target_radiance)
            fill_log_gain = None if fill_log_gain is None else fill_log_gain * (1 - attenuation)
        noise_free = camera.develop_image(shadow.darken_image(radiance.lit, radiance.dark, matte))
    else:
        matte = np.zeros_like(clean)
        noise_free = clean
    shadowed = camera.degrade_image(rng, noise_free)

    # The target keeps the input's noise, or the network would learn to smooth skin. Only the chroma noise inside the
    # shadow is removed.
    noise = shadowed - noise_free
    noise += (to_rgb(cv2.cvtColor(noise, cv2.COLOR_RGB2GRAY)) - noise) * matte
    target = np.clip(clean + noise * (clean + LOG_EPSILON) / (noise_free + LOG_EPSILON), 0, 1)
    return Example(shadowed, target, matte, portrait.landmarks / len(clean), fill_log_gain, attenuation)


def _expose_target(
    portrait: Portrait, scene: Scene, radiance: SceneRadiance, shadow: Shadow, matte: np.ndarray
) -> tuple[np.ndarray, float]:
    """Dim the key light on the head until its skin has the level that `compute_target_exposure` chooses.

    Dimming the light, and not the image, gives clipped skin the hue and the texture that the shadowed skin has.

    Returns:
        The shadow-free scene in linear light, and the attenuation.
    """
    face_mask = portrait.face_mask
    is_skin = (face_mask * radiance.person_mask)[::4, ::4] > 0.7
    if not is_skin.any():
        return radiance.lit, 0.0
    intensity = shadow.compute_ambient_intensity(matte)
    lit_skin = radiance.lit[::4, ::4][is_skin]
    dark_skin = np.minimum((radiance.dark[::4, ::4] * intensity[::4, ::4])[is_skin], lit_skin)
    camera = dataclasses.replace(scene.camera, blur_sigma=0.0, sharpening=0.0)
    dimmed_skin = camera.develop_image(dark_skin + _KEY_STRENGTHS[:, None, None] * (lit_skin - dark_skin))
    levels = np.percentile(dimmed_skin[..., 1], SKIN_PERCENTILE, axis=1)
    coverage = float(matte[::4, ::4, 1][is_skin].mean())
    exposure = compute_target_exposure(levels[-1], levels[0], coverage)
    if not exposure.attenuation:
        return radiance.lit, 0.0
    head_mask = radiance.person_mask * np.minimum(3 * blur_image(face_mask, len(face_mask) / 14), 1)
    head_matte = np.maximum(matte, to_rgb(head_mask))
    shaded = np.minimum(image_model.add_shadow(radiance.lit, radiance.dark, head_matte, intensity), radiance.lit)
    key_strength = np.float32(np.interp(exposure.level, levels, _KEY_STRENGTHS))
    return shaded + key_strength * (radiance.lit - shaded), exposure.attenuation
