"""The difference between two versions of a photo, as a layer for an image editor's Linear Light blend mode."""

import cv2
import numpy as np

from tf_faces.media.colour import get_full_scale
from tf_faces.media.metadata import Metadata
from tf_faces.media.still_image import Photo, clip_to_unit_range

_MID_GREY = 32768


def create_linear_light_layer(original: Photo, result: Photo) -> Photo:
    """Return the layer that gives `result` over `original`: Linear Light computes base + 2 · layer − 1.

    Returns:
        An upright, opaque 16-bit photo in the colour space of `original`, which is mid-grey where nothing changes.
    """
    before, after = (_get_colour_channels(photo) for photo in (original, result))
    scale = 65535 / 2 / get_full_scale(before.dtype)
    pixels = cv2.addWeighted(after, scale, before, -scale, _MID_GREY, dtype=cv2.CV_16U)
    metadata = Metadata(profile=original.metadata.profile, dpi=original.metadata.dpi)
    return Photo(np.ascontiguousarray(original.orientation.to_upright(pixels)), metadata, is_cmyk=original.is_cmyk)


def _get_colour_channels(photo: Photo) -> np.ndarray:
    pixels = photo.pixels[..., : len(photo.colour_model)]
    return clip_to_unit_range(pixels) if pixels.dtype.kind == "f" else pixels
