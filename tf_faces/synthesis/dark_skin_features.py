"""Hard negatives: dark regions of a face that are not shadows.

Each `_sample_*` function returns a mask of the portrait's size, and the RGB factor by which it multiplies the image.
"""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.images import blur_image, scale_channels, to_rgb
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.synthesis.noise import sample_perlin_noise
from tf_faces.synthesis.portraits import Portrait

Rng = np.random.Generator
_EYES = (slice(36, 42), slice(42, 48))  # The landmark indices of each eye.
_RED_BIRTHMARK_TINT = np.array([0.88, 0.55, 0.7])
_BROWN_BIRTHMARK_TINT = np.array([0.7, 0.58, 0.48])


def add_dark_feature(rng: Rng, portrait: Portrait) -> Portrait:
    """Return the portrait with sunglasses, eye make-up, a beard or a birthmark."""
    samplers = (_sample_sunglasses, _sample_make_up, _sample_beard, _sample_birthmark)
    mask, tint = samplers[rng.integers(len(samplers))](rng, portrait)
    rgba = portrait.rgba.copy()
    rgba[..., :3] = rgba[..., :3] * (1 - scale_channels(to_rgb(np.clip(mask, 0, 1)), 1 - np.clip(tint, 0, 1)))
    return dataclasses.replace(portrait, rgba=rgba)


def _sample_sunglasses(rng: Rng, portrait: Portrait) -> tuple[np.ndarray, np.ndarray]:
    mask = np.zeros(portrait.depth.shape, np.uint8)
    face_size = compute_face_size(portrait.landmarks)
    lens_radii = np.rint(face_size * rng.uniform((0.16, 0.1), (0.21, 0.16))).astype(int).tolist()
    thickness = int(face_size / 35) + 1
    cv2.polylines(mask, [np.rint(portrait.landmarks[[0, 27, 16]]).astype(np.int32)], False, (255,), thickness)
    for eye in _EYES:
        centre = np.rint(portrait.landmarks[eye].mean(axis=0) + np.array([0, face_size / 40])).astype(int).tolist()
        cv2.ellipse(mask, centre, lens_radii, 0, 0, 360, (int(rng.integers(225, 235)),), -1, cv2.LINE_AA)
        cv2.ellipse(mask, centre, lens_radii, 0, 0, 360, (255,), thickness, cv2.LINE_AA)
    return mask * np.float32(1 / 255), rng.uniform(0.02, 0.45) * np.exp(rng.normal(0, 0.15, 3))


def _sample_make_up(rng: Rng, portrait: Portrait) -> tuple[np.ndarray, np.ndarray]:
    face_size = compute_face_size(portrait.landmarks)
    eye_mask = sum(draw_hull_mask(portrait.landmarks[eye] - (0, face_size / 40), portrait.depth.shape) for eye in _EYES)
    mask = 3 * blur_image(np.asarray(eye_mask), face_size / 22)
    return mask, rng.uniform(0.35, 0.8) * np.exp(rng.normal(0, 0.15, 3))


def _sample_beard(rng: Rng, portrait: Portrait) -> tuple[np.ndarray, np.ndarray]:
    shape = portrait.depth.shape
    face_size = compute_face_size(portrait.landmarks)
    top_index = int(rng.integers(2, 7))
    jaw_mask = draw_hull_mask(portrait.landmarks[np.r_[top_index : 17 - top_index, 33]], shape)
    lip_mask = draw_hull_mask(portrait.landmarks[48:60], shape)
    mask = blur_image(jaw_mask, face_size / 25) * (1 - blur_image(lip_mask, face_size / 80))
    texture = 1 + 0.3 * blur_image(rng.standard_normal(shape, np.float32), 0.5)
    return mask * texture, rng.uniform(0.2, 0.7) * np.array([0.95, 1, 1.05])


def _sample_birthmark(rng: Rng, portrait: Portrait) -> tuple[np.ndarray, np.ndarray]:
    """The tint is red or brown, which a shadow seldom is."""
    shape = portrait.depth.shape
    face_size = compute_face_size(portrait.landmarks)
    rows, columns = np.indices(shape, np.float32)
    x, y = portrait.landmarks[rng.integers(68, size=2)].mean(axis=0).tolist()
    distance = np.hypot(columns - x, rows - y) / (face_size * rng.uniform(0.05, 0.3))
    mask = (distance + 0.9 * sample_perlin_noise(rng, shape[0], 10, 3, 0.6) < 1) * portrait.face_mask
    tint = _RED_BIRTHMARK_TINT if rng.random() < 0.5 else _BROWN_BIRTHMARK_TINT
    return blur_image(mask, face_size / 120), tint ** rng.uniform(0.5, 1.3)
