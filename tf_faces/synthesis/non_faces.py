"""Negative examples for the landmark network: crops that a detector could mistake for an upright face."""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.crop import Crop
from tf_faces.synthesis.noise import sample_value_noise
from tf_faces.synthesis.portraits import Portrait


def sample_non_face(rng: np.random.Generator, portrait: Portrait, crop: Crop, size: int) -> Portrait:
    """Return a size × size crop of a face rotated by 80° or more, of the portrait's border, or of a distorted face.

    Args:
        crop: the crop that a positive example would have.
    """
    variant = rng.random()
    if variant < 0.25:
        centre = crop.to_image(np.full(2, 0.5))
        return portrait.extract_crop(
            Crop.from_centre(centre, crop.side_length, crop.angle + rng.uniform(80, 280)), size
        )
    if variant < 0.8:
        side_length = crop.side_length * rng.uniform(0.3, 0.6)
        centre_range = (side_length / 2, len(portrait.depth) - side_length / 2)
        centre = rng.uniform(*centre_range, 2)
        border_coordinate = rng.choice(centre_range)
        centre[rng.integers(2)] = border_coordinate
        background = portrait.extract_crop(Crop.from_centre(centre, side_length, rng.uniform(0, 360)), size)
        return dataclasses.replace(background, landmarks=crop.to_crop(portrait.landmarks) * size)
    face = portrait.extract_crop(crop, size)
    displacements = [sample_value_noise(rng, size, 5) * size / 4 for _ in range(2)]
    x, y = np.indices((size, size), np.float32)[::-1] + displacements
    return dataclasses.replace(face, rgba=cv2.remap(face.rgba, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT))
