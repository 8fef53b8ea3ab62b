"""The shadows of a hat's brim, glasses and hair, cast by the scene's key light.

`key_direction` is the unit vector toward that light: x to the right, y up and z toward the camera.
"""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.synthesis.noise import sample_perlin_noise
from tf_faces.synthesis.portraits import Portrait
from tf_faces.synthesis.shadows import Shadow

Rng = np.random.Generator


def sample_brim_shadow_mask(rng: Rng, portrait: Portrait, key_direction: np.ndarray, brim_row: float) -> np.ndarray:
    """Sample the hard shadow of a brim, modelled as a superellipse that curves down at its sides.

    Args:
        brim_row: the y coordinate at which the brim meets the forehead, in pixels.

    Returns:
        A mask of the portrait's size, in [0, 1]: 1 where the ray from the face to the key light intersects the brim.
    """
    face_size = compute_face_size(portrait.landmarks)
    centre_x = portrait.landmarks[[0, 16, 27], 0].mean()
    rows, columns = np.indices(portrait.depth.shape, np.float32)
    x = (columns - centre_x) / face_size
    distance_below_brim = np.maximum((rows - brim_row) / face_size - rng.uniform(0, 0.3) * x * x, 0)
    ray_length = distance_below_brim / key_direction[1]
    forehead_depth = _get_depth_at(portrait, portrait.landmarks[27])
    # Choose the brim's length so that its shadow ends between the brows and the chin.
    shadow_end_row = np.interp(rng.beta(1.6, 2.2), (0, 1), portrait.landmarks[[19, 8], 1])
    shadow_length = (shadow_end_row - brim_row) / face_size
    brim_length = max(shadow_length, 0.05) * key_direction[2] / key_direction[1] + 0.4
    hit_x = x + ray_length * key_direction[0]
    hit_z = portrait.depth - forehead_depth + 0.4 + ray_length * key_direction[2]
    exponent = rng.uniform(2, 3.2)
    half_width = rng.uniform(0.5, 1.1)
    # The superellipse's implicit function, which is 1 on the brim's edge.
    field = np.abs(hit_x / half_width) ** exponent + (np.maximum(hit_z, 0) / brim_length) ** exponent
    field = field.astype(np.float32)
    if rng.random() < 0.25:  # Cloth and straw have a wavy edge.
        field *= np.exp(rng.uniform(0.05, 0.4) * sample_perlin_noise(rng, len(field), int(rng.integers(4, 14)), 2))
    return np.clip(0.5 + (1 - field) / (np.hypot(*np.gradient(field)) + 1e-4), 0, 1)


def add_brim_ambient_occlusion(rng: Rng, shadow: Shadow, portrait: Portrait, brim_row: float) -> Shadow:
    """Darken `shadow` toward `brim_row` (in pixels), where the brim also blocks much of the ambient light."""
    row_count = len(shadow.intensity)
    rows = (np.arange(row_count, dtype=np.float32) + 0.5) * len(portrait.depth) / row_count
    falloff_length = compute_face_size(portrait.landmarks) * rng.uniform(0.2, 0.5)
    proximity = np.exp(-np.maximum(rows - brim_row, 0) / falloff_length)
    ambient_gain = np.exp(rng.uniform(0, 1.3) * (0.25 - proximity)).astype(np.float32)
    return dataclasses.replace(shadow, intensity=shadow.intensity * ambient_gain[:, None])


def draw_hair_mask(rng: Rng, portrait: Portrait) -> np.ndarray:
    """Return a mask of the portrait's size, in [0, 1], of random strands of hair over the forehead or a cheek."""
    mask = np.zeros(portrait.depth.shape, np.uint8)
    face_size = compute_face_size(portrait.landmarks)
    origin = portrait.landmarks[27] + face_size * rng.normal((0, -0.6), (0.25, 0.05))
    t = np.linspace(0, 1, 9)[:, None]
    mean_length = rng.uniform(0.4, 1.2)
    mean_x_offset = rng.normal(0, 0.35)
    root_spread = rng.uniform(0.05, 0.3)
    for _ in range(rng.integers(4, 36)):
        root = rng.normal(0, (root_spread, 0.02))
        tip = rng.normal((mean_x_offset, mean_length), (0.1, 0.2 * mean_length))
        strand = origin + face_size * (root + tip * np.hstack([t**0.6, t]) + rng.normal(0, 0.03, 2) * t**3)
        root_thickness = int(face_size * 0.06 * rng.random() ** 2) + 1
        for point_count, thickness in ((9, 1), (7, root_thickness)):
            fixed_point = np.rint(16 * strand[:point_count]).astype(np.int32)
            cv2.polylines(mask, [fixed_point], False, (255,), thickness, cv2.LINE_AA, 4)
    return mask * np.float32(1 / 255)


def project_shadow(mask: np.ndarray, portrait: Portrait, key_direction: np.ndarray, distance: float) -> np.ndarray:
    """Project the mask of a planar occluder onto the face.

    Args:
        mask: the occluder as the camera sees it, of the portrait's size, in [0, 1].
        distance: from the bridge of the nose to the occluder's plane, in face sizes.

    Returns:
        The mask of its hard shadow.
    """
    separation = np.clip(_get_depth_at(portrait, portrait.landmarks[27]) + distance - portrait.depth, 0, 0.35)
    ray_length = separation * compute_face_size(portrait.landmarks) / key_direction[2]
    offsets = np.dstack([ray_length * key_direction[0], ray_length * -key_direction[1]]).astype(np.float32)
    return cv2.remap(mask, offsets, None, cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP)


def _get_depth_at(portrait: Portrait, point: np.ndarray) -> float:
    column, row = np.clip(point, 0, len(portrait.depth) - 1).astype(int)
    return float(portrait.depth[row, column])
