"""Hard negatives: pale or coloured skin that is not due to lighting. Vitiligo, pale lips and face paint."""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.images import blur_image, scale_channels, to_rgb
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.media.colour import LUMA
from tf_faces.synthesis.noise import sample_perlin_noise
from tf_faces.synthesis.portraits import Portrait

Rng = np.random.Generator
# Landmark indices.
_EYES = (slice(36, 42), slice(42, 48))
_NOSE = slice(30, 36)
_OUTER_LIPS = slice(48, 60)
_INNER_LIPS = slice(60, 68)
_DEPIGMENTED_HUE = np.array([1.0, 0.8, 0.74])  # Of skin without melanin, in sRGB.


def add_vitiligo(rng: Rng, portrait: Portrait) -> Portrait:
    """Depigment from a few spots to nearly the whole face. Light skin is usually darkened around them instead."""
    patch_mask = _sample_patch_mask(rng, portrait)
    skin_mask = _compute_skin_mask(portrait)
    if portrait.skin_colour @ LUMA > 0.42 and rng.random() < 0.75:
        melanin_gain = np.exp(-rng.uniform(0.35, 1.15) * np.array([0.8, 1, 1.12]) + rng.normal(0, 0.04, 3))
        darkened = _recolour_skin(portrait, portrait.skin_colour * melanin_gain, rng.uniform(1, 1.35))
        return _blend_image(portrait, (1 - patch_mask) * skin_mask, darkened)
    return _blend_image(portrait, patch_mask * skin_mask, _depigment_image(rng, portrait))


def add_pale_lips(rng: Rng, portrait: Portrait) -> Portrait:
    """Depigment both lips, or only the lower one."""
    lips = portrait.landmarks[_OUTER_LIPS] if rng.random() < 0.6 else portrait.landmarks[np.r_[54:60, 48, 65:68]]
    sigma = compute_face_size(portrait.landmarks) * rng.uniform(0.005, 0.02)
    mask = blur_image(draw_hull_mask(lips, portrait.depth.shape), sigma)
    skin_mask = _compute_skin_mask(portrait, exclude_hair=False)
    return _blend_image(portrait, mask * skin_mask, _depigment_image(rng, portrait))


def add_face_paint(rng: Rng, portrait: Portrait) -> Portrait:
    """Add strokes, dots, or a layer of clay or cream, often symmetrically."""
    face_size = compute_face_size(portrait.landmarks)
    strokes = np.zeros(portrait.depth.shape, np.uint8)
    for _ in range(rng.integers(1, 9)):
        start = portrait.landmarks[rng.integers(68, size=2)].mean(axis=0) - (0, face_size * rng.uniform(0, 0.3))
        stroke = start + np.cumsum(rng.normal(0, face_size * rng.uniform(0.01, 0.2), (3, 2)), axis=0)
        thickness = int(face_size * rng.uniform(0.15, 0.6) ** 2) + 1
        cv2.polylines(strokes, [stroke.astype(np.int32)], False, (255,), thickness, cv2.LINE_AA)
    mask = strokes * np.float32(1 / 255)
    if rng.random() < 0.5:
        mask = np.maximum(mask, _mirror_about_nose(portrait, mask))
    if rng.random() < 0.25:
        mask = (1 - mask) * cv2.erode(portrait.face_mask, np.ones((5, 5), np.uint8))
    opacity = np.clip(1 + rng.uniform(0, 0.6) * sample_perlin_noise(rng, len(mask), 24, 2), 0, 1)
    is_white = rng.random() < 0.5
    colour = rng.uniform(0.6, 0.95) * np.exp(rng.normal(0, 0.06, 3)) if is_white else rng.random(3) ** 1.5
    painted = _recolour_skin(portrait, colour, rng.uniform(0.3, 0.8))
    skin_mask = _compute_skin_mask(portrait, exclude_hair=False)
    return _blend_image(portrait, mask * opacity * skin_mask * portrait.face_mask, painted)


def _sample_patch_mask(rng: Rng, portrait: Portrait) -> np.ndarray:
    """Return a mask that is 1 on depigmented skin: most often symmetric, and around the eyes, nose and mouth."""
    size = len(portrait.depth)
    face_size = compute_face_size(portrait.landmarks)
    field = sample_perlin_noise(rng, size, int(rng.integers(2, 9)), 2, rng.uniform(0.2, 0.8))
    if rng.random() < 0.6:
        field = field + rng.uniform(0.5, 1) * _mirror_about_nose(portrait, field)
    if rng.random() < 0.7:
        regions = [indices for indices in (*_EYES, _OUTER_LIPS, _NOSE) if rng.random() < 0.7]
        region_mask = sum(
            (draw_hull_mask(portrait.landmarks[indices], field.shape) for indices in regions), np.zeros_like(field)
        )
        field = field + rng.uniform(1, 5) * blur_image(region_mask, face_size * rng.uniform(0.04, 0.1))
    if rng.random() < 0.2:  # Segmental vitiligo stops at the midline.
        midline_offsets = np.arange(size, dtype=np.float32) - portrait.landmarks[30, 0]
        field = field - np.tanh(midline_offsets * rng.choice((-0.3, 0.3)))
    detail_amplitude = rng.uniform(0.03, 0.5)
    field = field + detail_amplitude * sample_perlin_noise(rng, size, int(rng.integers(10, 24)), 2, rng.uniform(0.3, 1))
    is_face = portrait.face_mask > 0
    threshold = np.quantile(field[is_face][::5], 1 - rng.uniform(0.03, 0.97)) if is_face.any() else 0
    mask = np.clip((field - threshold) / rng.uniform(0.01, 0.12) + 0.5, 0, 1)
    if rng.random() < 0.4:  # Small spots of repigmentation inside the patches, and of depigmentation outside them.
        spot_field = sample_perlin_noise(rng, size, int(rng.integers(20, 44))) + 0.5 * sample_perlin_noise(rng, size, 4)
        is_spot = spot_field > rng.uniform(0.35, 0.7)
        mask = np.where(is_spot, 1 - mask if rng.random() < 0.4 else 0, mask)
    return blur_image(mask.astype(np.float32), face_size * rng.uniform(0.002, 0.011))


def _depigment_image(rng: Rng, portrait: Portrait) -> np.ndarray:
    """Return the whole RGB image, in [0, 255], as if its skin had no melanin, under the same light."""
    luma = min(float(portrait.skin_colour @ LUMA) * rng.uniform(1.3, 3), rng.uniform(0.72, 0.88))
    hue = _DEPIGMENTED_HUE ** rng.uniform(0.4, 1.5) * np.exp(rng.normal(0, 0.05, 3))
    # The light's colour tints pigmented and depigmented skin alike.
    hue = hue * (np.maximum(portrait.skin_colour, 0.02) / hue) ** rng.uniform(-0.1, 0.5)
    # Specular reflection is additive, so paler skin has less contrast.
    return _recolour_skin(portrait, hue * luma / (hue @ LUMA), rng.uniform(0.2, 1))


def _recolour_skin(portrait: Portrait, colour: np.ndarray, contrast: float) -> np.ndarray:
    """Map the median skin to the sRGB `colour`, by a power curve of exponent `contrast`. Returns RGB in [0, 255]."""
    curve = 255 * colour * ((np.arange(256)[:, None, None] + 1) / (255 * portrait.skin_colour + 1)) ** contrast
    return cv2.LUT(cv2.cvtColor(portrait.rgba, cv2.COLOR_RGBA2RGB), np.minimum(curve, 255).astype(np.float32))


def _compute_skin_mask(portrait: Portrait, exclude_hair: bool = True) -> np.ndarray:
    """Return the person mask without the eyes and teeth, which a shadow would change and pigment does not."""
    eyes_and_teeth = sum(
        draw_hull_mask(portrait.landmarks[indices], portrait.depth.shape) for indices in (*_EYES, _INNER_LIPS)
    )
    mask = (1 - blur_image(np.minimum(eyes_and_teeth, 1), 0.6)) * portrait.rgba[..., 3] * np.float32(1 / 255)
    if exclude_hair:
        relative_rgb = scale_channels(portrait.rgba[..., :3].astype(np.float32), 1 / (255 * portrait.skin_colour + 1))
        mask = mask * np.clip(relative_rgb[..., 0] * 3.5 - 0.8, 0, 1)
    return mask


def _mirror_about_nose(portrait: Portrait, plane: np.ndarray) -> np.ndarray:
    nose_x = float(portrait.landmarks[27:31, 0].mean())
    return np.roll(plane[:, ::-1], round(2 * nose_x) - plane.shape[1], axis=1)


def _blend_image(portrait: Portrait, mask: np.ndarray, overlay: np.ndarray) -> Portrait:
    rgba = portrait.rgba.copy()
    rgba[..., :3] = rgba[..., :3] + (overlay - rgba[..., :3]) * to_rgb(mask.astype(np.float32))
    return dataclasses.replace(portrait, rgba=rgba)
