"""Casting a synthetic shadow on a face in a real photo or video frame, at its full resolution."""

import cv2
import numpy as np

from tf_faces.geometry import head
from tf_faces.geometry.crop import Crop, warp_image
from tf_faces.geometry.images import scale_channels, to_linear, to_srgb
from tf_faces.media.image_buffer import ImageBuffer
from tf_faces.synthesis.occluders import draw_shape
from tf_faces.synthesis.shadows import Shadow

SFW_OCCLUDERS = ("hand", "phone", "pen", "leaves", "visor")  # The shapes that imitate the SFW data set's occluders.
_MARGIN = 1.6  # Of the crop whose side length is the unit of a shadow's lengths.
_CROP_EXPANSION = 1.3  # The shadow is rendered on a crop this much larger, to fade out beyond the forehead and chin.


def sample_named_shadow(name: str, rng: np.random.Generator) -> Shadow:
    """Sample a shadow of the shape `name` in `occluders.SHAPES`, centred on the face."""
    shadow = Shadow.sample_from_occluder(rng, name, draw_shape(name, rng, 1024))
    return shadow.apply_offset(0.5 - shadow.centre)


def compute_sweep_offset(time: float, direction: float, period: float) -> np.ndarray:
    """Return the (x, y) offset, in crop side lengths, of an occluder that oscillates across the face.

    Args:
        time: in seconds.
        direction: the angle of its path, in radians.
        period: in seconds.
    """
    return 0.3 * np.sin(2 * np.pi * time / period) * np.array([np.cos(direction), np.sin(direction)])


def cast_shadow(
    image: ImageBuffer, landmarks: np.ndarray, shadow: Shadow, person_mask: np.ndarray | None = None
) -> np.ndarray:
    """Darken `image` in place.

    Args:
        landmarks: 68 × 2, in pixels.
        person_mask: height × width, in [0, 1]. If None, it is estimated from the landmarks.

    Returns:
        The shadow's matte: height × width, uint8.
    """
    face_crop = Crop.from_landmarks(landmarks, _MARGIN)
    centre = face_crop.to_image(np.full(2, 0.5))
    crop = Crop.from_centre(centre, round(_CROP_EXPANSION * face_crop.side_length), face_crop.angle)
    shadow = shadow.apply_scale(1 / _CROP_EXPANSION)
    size = int(crop.side_length)
    crop_landmarks = crop.to_crop(landmarks) * size
    if person_mask is None:
        receiver_mask = head.estimate_person_mask(crop_landmarks, (size, size))
    else:
        receiver_mask = crop.extract_crop(person_mask, size)
    # Fade out before the crop's border, which would otherwise be an edge of the shadow.
    border = size // 16
    window = cv2.blur(np.pad(np.ones((size - 2 * border,) * 2, np.float32), border), (size // 10,) * 2)
    matte = shadow.compute_matte(head.estimate_head_depth(crop_landmarks, size), receiver_mask * window)
    white = np.ones_like(matte)
    transmission = shadow.darken_image(white, scale_channels(white, shadow.colour), matte)

    box = crop.get_bounds(image.width, image.height)
    left, top, right, bottom = box
    box_size = (right - left, bottom - top)
    box_to_crop = cv2.invertAffineTransform(crop.get_matrix(size, (left, top)))
    attenuation = warp_image(1 - transmission, box_to_crop, box_size)

    def darken_pixels(pixels: np.ndarray) -> np.ndarray:
        return np.where(attenuation > 1e-3, to_srgb(to_linear(np.maximum(pixels, 0)) * (1 - attenuation)), pixels)

    image.edit_region(box, darken_pixels)
    mask = np.zeros((image.height, image.width), np.uint8)
    mask[top:bottom, left:right] = cv2.convertScaleAbs(
        warp_image(matte[..., 1].copy(), box_to_crop, box_size), alpha=255
    )
    return mask
