"""Quantizing true colour to the 256 palette entries of a GIF."""

import numpy as np
from PIL import Image

TRANSPARENT_INDEX = 255
_MIN_OPAQUE_ALPHA = 128  # GIF transparency is binary: a lower alpha becomes transparent.


def pack_colours(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 `pixels`, (..., 3) or (..., 4), to integers 0xRRGGBB, (...)."""
    return np.asarray(pixels[..., :3] @ np.array([1 << 16, 1 << 8, 1], np.int32))


def has_transparent_pixels(rgba: np.ndarray) -> bool:
    return bool(rgba[..., 3].min() < _MIN_OPAQUE_ALPHA)


def quantize_colours(
    rgba: np.ndarray, transparent: bool, preferred_colours: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Convert an image to palette indices, without dithering. It is lossless if all colours fit in the palette.

    Args:
        rgba: uint8 pixels, (H, W, 4).
        transparent: Whether to reserve `TRANSPARENT_INDEX` for transparent pixels. If False, alpha is ignored.
        preferred_colours: Colours from `pack_colours` that stay exact, provided that they all fit in the palette.

    Returns:
        The uint8 indices, (H, W), and the uint8 RGB palette, (256, 3).
    """
    is_opaque = rgba[..., 3] >= (_MIN_OPAQUE_ALPHA if transparent else 0)
    capacity = 255 if transparent else 256
    packed_pixels = pack_colours(rgba)
    exact_colours = np.unique(packed_pixels[is_opaque])
    if len(exact_colours) > capacity:
        exact_colours = exact_colours[np.isin(exact_colours, [] if preferred_colours is None else preferred_colours)]
    if len(exact_colours) > capacity:
        exact_colours = exact_colours[:0]
    palette = (exact_colours[:, None] >> np.array([16, 8, 0])).astype(np.uint8)
    indices = np.searchsorted(exact_colours, packed_pixels).astype(np.uint8)

    is_inexact = is_opaque & ~np.isin(packed_pixels, exact_colours)
    if is_inexact.any():
        inexact_pixels = Image.fromarray(rgba[is_inexact][None, :, :3])
        free_entry_count = capacity - len(exact_colours)
        if free_entry_count > 0:
            new_entries = inexact_pixels.quantize(free_entry_count, Image.Quantize.MEDIANCUT).getpalette()
            palette = np.vstack([palette, np.array(new_entries, np.uint8).reshape(-1, 3)])
        palette_image = Image.new("P", (1, 1))
        palette_image.putpalette(palette.tobytes())
        indices[is_inexact] = np.asarray(inexact_pixels.quantize(palette=palette_image, dither=Image.Dither.NONE))[0]
    indices[~is_opaque] = TRANSPARENT_INDEX
    return indices, np.pad(palette, ((0, 256 - len(palette)), (0, 0)))
