"""Fitting a refined gain to the photo's own pixels: in tiles on a large face, and by a filter on a small one."""

import functools
import itertools
from collections.abc import Callable

import cv2
import numpy as np

from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.geometry.images import apply_log_gain, blur_image, smoothstep, to_rgb
from tf_faces.inference.config import TILE_SIZE
from tf_faces.inference.tuning import TUNING

_MAXIMUM_SIZE = 2048  # The gain's largest side length, in pixels.
_TILE_MARGIN = 16  # Pixels on each side of a tile that only provide context.
_KERNEL = np.ones((3, 3), np.uint8)
_FILTER_RADIUS = 20  # Pixels around an edge that `_compute_excess_detail` reads.


def refine_in_tiles(
    log_gain: np.ndarray,
    image: np.ndarray,
    side_length: float,
    read_tile: Callable[[int, int, int], np.ndarray],
    refine_tile: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Double the gain's resolution until it resolves the photo's pixels, or has no hard edge.

    Args:
        log_gain: size × size × 3, refined at that size.
        image: the sRGB crop at the same size.
        side_length: the crop's side length, in pixels of the photo.
        read_tile: from (size, top, left) to the TILE_SIZE pixels of the sRGB crop at that size and position.
        refine_tile: from a tile's image and log gain, both TILE_SIZE × TILE_SIZE × 3, to its refined log gain.

    Returns:
        The log gain at `size` times a power of two. It is `log_gain` itself if that resolution is sufficient.
    """
    brightness = apply_log_gain(cv2.extractChannel(image, 1), cv2.extractChannel(log_gain, 1))
    visibility = smoothstep(cv2.erode(brightness, _KERNEL), *TUNING.brightness_range)
    while side_length > TUNING.maximum_enlargement * len(log_gain) and len(log_gain) < _MAXIMUM_SIZE:
        weights = _compute_edge_weights(log_gain, visibility)
        if not weights.any():
            break
        log_gain = _double_resolution(log_gain, weights, functools.partial(read_tile, 2 * len(log_gain)), refine_tile)
    return log_gain


def suppress_edge_noise(log_gain: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Reduce the result's finest detail along the gain's edges to the level of the skin nearby.

    On a small face, JPEG ringing around a shadow's edge would otherwise remain as a dotted line.

    Args:
        log_gain: size × size × 3.
        image: the sRGB crop at the photo's own resolution, black outside the photo.

    Returns:
        The log gain, at the size of `image`.
    """
    log_gain = cv2.resize(log_gain, image.shape[:2])
    steps = cv2.morphologyEx(cv2.extractChannel(log_gain, 1), cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    edge_weights = blur_image(smoothstep(steps, *TUNING.step_range), 1)
    left, top, width, height = cv2.boundingRect((edge_weights > 0).view(np.uint8))
    if width:
        rows = slice(max(top - _FILTER_RADIUS, 0), top + height + _FILTER_RADIUS)
        region = np.s_[rows, max(left - _FILTER_RADIUS, 0) : left + width + _FILTER_RADIUS]
        log_gain[region] -= _compute_excess_detail(log_gain[region], image[region], edge_weights[region])
    return log_gain


def _compute_excess_detail(log_gain: np.ndarray, image: np.ndarray, edge_weights: np.ndarray) -> np.ndarray:
    """Return the part of the log result's finest detail that exceeds the skin's, times `edge_weights`."""
    log_result = cv2.log(image + np.float32(LOG_EPSILON)) + log_gain
    smoothed = blur_image(log_result, 1)
    detail = log_result - smoothed
    energy = blur_image(np.abs(detail[..., 1]), 1) + np.float32(1e-4)
    skin_weights = (1.001 - edge_weights) / energy  # For a harmonic mean, in which eyes and hair hardly count.
    skin_energy = cv2.blur(skin_weights * energy, (25, 25)) / cv2.blur(skin_weights, (25, 25))
    excess_fraction = np.maximum(1 - skin_energy / energy, 0)

    smoothed_green = cv2.extractChannel(smoothed, 1)
    contrast = blur_image(np.abs(smoothed_green - blur_image(smoothed_green, 2.5)), 1.5)
    skin_mask = 1 - smoothstep(contrast, *TUNING.contrast_range)
    photo_mask = cv2.erode((image[..., 1] > 0).astype(np.float32), np.ones((9, 9), np.uint8))
    return detail * to_rgb(skin_mask * photo_mask * edge_weights * excess_fraction)


def _double_resolution(
    coarse_gain: np.ndarray,
    coarse_weights: np.ndarray,
    read_tile: Callable[[int, int], np.ndarray],
    refine_tile: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Enlarge `coarse_gain` twofold, and refine it in the tiles where `coarse_weights` is not 0."""
    size = 2 * len(coarse_gain)
    weights = cv2.resize(coarse_weights, (size, size))
    log_gain = cv2.resize(coarse_gain, (size, size))
    is_achromatic = np.array_equal(coarse_gain[::4, ::4, 0], coarse_gain[::4, ::4, 2])
    stride = TILE_SIZE - 2 * _TILE_MARGIN
    x, y, width, height = cv2.boundingRect((weights > 0).view(np.uint8))
    updates = []  # Applied last, since each tile reads the margins of its neighbours.
    for top, left in itertools.product(range(y, y + height, stride), range(x, x + width, stride)):
        interior = np.s_[top : top + stride, left : left + stride]
        if not weights[interior].any():
            continue
        tile_top, tile_left = np.clip([top - _TILE_MARGIN, left - _TILE_MARGIN], 0, size - TILE_SIZE).tolist()
        tile_gain = log_gain[tile_top : tile_top + TILE_SIZE, tile_left : tile_left + TILE_SIZE]
        residual = refine_tile(read_tile(tile_top, tile_left), tile_gain) - tile_gain
        residual = residual[top - tile_top :, left - tile_left :][:stride, :stride]
        if is_achromatic:  # A greyscale photo must stay grey.
            residual = to_rgb(cv2.cvtColor(residual, cv2.COLOR_RGB2GRAY))
        updates.append((interior, residual * to_rgb(weights[interior])))
    for interior, residual in updates:
        log_gain[interior] += residual
    return log_gain


def _compute_edge_weights(log_gain: np.ndarray, visibility: np.ndarray) -> np.ndarray:
    """Return 1 along the gain's hard edges, falling smoothly to 0, so that tiles leave no seams."""
    smoothed_gain = cv2.GaussianBlur(cv2.extractChannel(log_gain, 1), (3, 3), 0.6)
    curvature = cv2.absdiff(smoothed_gain, cv2.GaussianBlur(smoothed_gain, (7, 7), 1.2))
    weights = smoothstep(curvature * cv2.resize(visibility, curvature.shape), *TUNING.curvature_range)
    return cv2.GaussianBlur(cv2.dilate(weights, _KERNEL), (5, 5), 1)
