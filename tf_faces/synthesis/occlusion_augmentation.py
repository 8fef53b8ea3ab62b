"""Foreground occlusions, lighter or darker than the skin: hands, masks, objects, hats, glasses and other people.

Each `add_*` function returns a copy of a cropped portrait with the occlusion composited over it.
"""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.images import blur_image, scale_channels, to_rgb
from tf_faces.geometry.landmarks import compute_face_size, rotate_points
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.synthesis.noise import sample_perlin_noise
from tf_faces.synthesis.occluders import draw_shape
from tf_faces.synthesis.portraits import Portrait

Rng = np.random.Generator
_PALM_COLOUR = np.array([0.8, 0.6, 0.52])  # In sRGB. A palm is pale at every skin tone.


def add_hand(rng: Rng, portrait: Portrait) -> Portrait:
    """Add a hand whose colour is near that of the face, or that of a palm."""
    if rng.random() < 0.6:
        colour = portrait.skin_colour * rng.uniform(0.75, 1.6)
    else:
        colour = _PALM_COLOUR * rng.uniform(0.35, 1.15)
    mask = _sample_shape_mask(rng, portrait, "hand")
    return _composite_foreground(portrait, mask, _render_surface(rng, mask, colour))


def add_object(rng: Rng, portrait: Portrait, texture_source: Portrait) -> Portrait:
    """Add an object such as a phone, a microphone or a leaf, in one colour or textured with `texture_source`."""
    mask = _sample_shape_mask(rng, portrait, str(rng.choice(["phone", "pen", "blob", "blob", "leaves"])))
    if rng.random() < 0.5:
        return _composite_foreground(portrait, mask, _render_surface(rng, mask, _sample_colour(rng)))
    texture = _warp_portrait(rng, texture_source, portrait, rng.uniform(1, 3), rng.uniform(0, 360))
    return _composite_foreground(portrait, mask, texture[..., :3])


def add_person(rng: Rng, portrait: Portrait, other_portrait: Portrait) -> Portrait:
    """Add the person in `other_portrait`, beside or below the face."""
    layer = _warp_portrait(
        rng, other_portrait, portrait, rng.uniform(0.8, 1.3), rng.normal(0, 20), distance=rng.uniform(0.65, 1.1)
    )
    return _composite_foreground(portrait, np.clip(layer[..., 3] * np.float32(4 / 255) - 2, 0, 1), layer[..., :3])


def add_face_covering(rng: Rng, portrait: Portrait) -> Portrait:
    """Add a surgical mask or a veil over the lower face, or a costume mask around the eyes."""
    landmarks = portrait.landmarks
    shape = portrait.depth.shape
    face_size = compute_face_size(landmarks)
    if rng.random() < 0.75:
        top_index = int(rng.integers(1, 4))
        mask = draw_hull_mask(landmarks[np.r_[top_index : 17 - top_index, rng.choice((28, 29, 30, 33))]], shape)
    else:
        mask = draw_hull_mask(np.r_[landmarks[np.r_[0, 1, 15, 16, 29]], landmarks[17:27] - (0, 0.1 * face_size)], shape)
        eye_mask = draw_hull_mask(landmarks[36:42], shape) + draw_hull_mask(landmarks[42:48], shape)
        mask *= blur_image(eye_mask, face_size / 40) < 0.1
    colour = _sample_colour(rng)
    if rng.random() < 0.6:  # Most surgical masks are pale blue or green.
        colour = np.array([0.58, 0.77, 0.88]) * rng.uniform(0.7, 1.1) * np.exp(rng.normal(0, (0.15, 0.04, 0.08)))
    return _composite_foreground(portrait, blur_image(mask, 0.7), _render_surface(rng, mask, colour))


def add_hat(rng: Rng, portrait: Portrait, brim_row: float) -> Portrait:
    """Add a hat whose edge crosses the forehead at `brim_row`, in pixels.

    The hat is removed from the person mask, so no synthetic shadow falls on it and no target brightens it.
    """
    face_size = compute_face_size(portrait.landmarks)
    centre_x = portrait.landmarks[[0, 16], 0].mean()
    rows, columns = np.indices(portrait.depth.shape, np.float32)
    # In face sizes. y points up from the brim's curved edge.
    x = (columns - centre_x) / face_size
    y = (brim_row - rows) / face_size
    y = y + rng.uniform(-0.1, 0.5) * x * x + rng.normal(0, 0.08) * x
    brim_thickness = rng.uniform(0.06, 0.3) * np.sqrt(np.maximum(1 - np.square(x / rng.uniform(0.6, 1.1)), 0))
    is_crown = np.hypot(x / 0.58, y / 0.7) < 1
    mask = blur_image(((y > 0) & (is_crown | (y < brim_thickness))).astype(np.float32), 0.6)
    is_underside = y < brim_thickness * rng.random()
    shading = np.where(is_underside, np.float32(rng.uniform(0.15, 1)), np.float32(1))
    colour = _sample_colour(rng)
    if rng.random() < 0.3:  # Straw and khaki, which resemble shadowed skin.
        colour = portrait.skin_colour * rng.uniform(0.3, 1) * np.exp(rng.normal((-0.08, 0.03, 0), 0.08))
    surface = _render_surface(rng, mask, colour)
    if rng.random() < 0.5:  # A pattern or stripes in a second colour.
        if rng.random() < 0.5:
            pattern = sample_perlin_noise(rng, len(y), int(rng.integers(4, 24)), 2)
        else:
            pattern = np.sin(y * 30) - 0.3
        pattern_mask = to_rgb(np.clip(8 * pattern, 0, 1).astype(np.float32))
        surface += (_render_surface(rng, mask, _sample_colour(rng)) - surface) * pattern_mask
    return _composite_foreground(portrait, mask, surface * to_rgb(shading), is_person=False)


def draw_glasses_mask(rng: Rng, portrait: Portrait, tint_probability: float) -> np.ndarray:
    """Return the opacity of random glasses, of the portrait's size: 1 on the frame, and 0.67 to 1 on tinted lenses."""
    mask = np.zeros(portrait.depth.shape, np.uint8)
    landmarks = portrait.landmarks
    face_size = compute_face_size(landmarks)
    squareness = rng.uniform(1, 2.2)
    angles = np.linspace(0, 2 * np.pi, 24)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    lens = np.sign(circle) * np.abs(circle) ** (1 / squareness) * face_size * rng.uniform((0.16, 0.09), (0.2, 0.16))
    left_lens = lens + landmarks[36:42].mean(axis=0)
    right_lens = lens + landmarks[42:48].mean(axis=0)
    bridge_and_temples = np.array(
        [(left_lens[0], right_lens[12]), (left_lens[12], landmarks[0]), (right_lens[0], landmarks[16])]
    )
    lines = [np.rint(16 * line).astype(np.int32) for line in (left_lens, right_lens, *bridge_and_temples)]
    if rng.random() < tint_probability:
        cv2.fillPoly(mask, lines[:2], (rng.uniform(170, 255),), cv2.LINE_AA, shift=4)
    cv2.polylines(mask, lines, False, (255,), int(face_size * rng.uniform(0.01, 0.04)) + 1, cv2.LINE_AA, shift=4)
    return mask * np.float32(1 / 255)


def add_glasses(rng: Rng, portrait: Portrait, mask: np.ndarray) -> Portrait:
    """Add glasses of a random, usually dark, colour. `mask` is from `draw_glasses_mask`."""
    return _composite_foreground(portrait, mask, _render_surface(rng, mask, _sample_colour(rng) * rng.random() ** 3))


def _sample_shape_mask(rng: Rng, portrait: Portrait, shape_name: str) -> np.ndarray:
    """Return a silhouette at a random position over the face, most often entering from below."""
    size = len(portrait.depth)
    face_size = compute_face_size(portrait.landmarks)
    matrix = cv2.getRotationMatrix2D((size, size), rng.normal(0, 60), face_size / size * rng.uniform(1.1, 2.2))
    matrix[:, 2] += portrait.landmarks[33] - size + rng.normal((0, 0.15), 0.3) * face_size
    mask = cv2.warpAffine(draw_shape(shape_name, rng, 2 * size), matrix, (size, size))
    return blur_image(mask, rng.uniform(0.3, 1.3))


def _warp_portrait(
    rng: Rng, source: Portrait, target: Portrait, zoom: float, degrees: float, distance: float = 0.0
) -> np.ndarray:
    """Return the RGBA pixels of `source` in the frame of `target`.

    Args:
        zoom: the size of the source's face relative to the target's.
        degrees: the source's anticlockwise rotation.
        distance: between the two noses, in face sizes, in a random direction to the side or downward.
    """
    face_size = compute_face_size(target.landmarks)
    scale = zoom * face_size / compute_face_size(source.landmarks)
    matrix = cv2.getRotationMatrix2D(source.landmarks[30].tolist(), degrees, scale)
    offset = rotate_points(np.array([0, distance * face_size]), rng.uniform(-110, 110))
    matrix[:, 2] += target.landmarks[30] + offset * (1, 1.4) - source.landmarks[30]
    return cv2.warpAffine(source.rgba, matrix, target.depth.shape, borderMode=cv2.BORDER_REPLICATE)


def _sample_colour(rng: Rng) -> np.ndarray:
    return np.minimum(rng.uniform(0.05, 1) * np.exp(rng.normal(0, rng.choice((0.05, 0.4)), 3)), 1)


def _render_surface(rng: Rng, mask: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Return an RGB image in [0, 255] of the sRGB `colour`, with noise, that darkens toward the edge of `mask`."""
    size = len(mask)
    edge_darkening = rng.uniform(0.1, 0.55)
    noise = rng.uniform(0.03, 0.3) * sample_perlin_noise(rng, size, int(rng.integers(3, 12)), 3, 0.7)
    shading = (1.05 - edge_darkening + edge_darkening * blur_image(mask, size / 60)) * np.exp(noise)
    return np.minimum(scale_channels(to_rgb(shading), 255 * colour), 255)


def _composite_foreground(portrait: Portrait, mask: np.ndarray, pixels: np.ndarray, is_person: bool = True) -> Portrait:
    """Blend RGB `pixels` in [0, 255] over the portrait, and set its person mask there to `is_person`."""
    foreground = np.dstack([pixels.astype(np.float32), np.full(mask.shape, 255 * is_person, np.float32)])
    rgba = portrait.rgba + (foreground - portrait.rgba) * cv2.merge([mask.astype(np.float32)] * 4)
    return dataclasses.replace(portrait, rgba=rgba.astype(np.uint8))
