"""Smooth random fields."""

import functools

import cv2
import numpy as np


def sample_perlin_noise(
    rng: np.random.Generator, size: int, cell_count: int, octave_count: int = 1, persistence: float = 0.5
) -> np.ndarray:
    """Sample Perlin noise.

    Args:
        cell_count: the number of lattice cells along a side in the first octave. It doubles in each further octave.
        persistence: the amplitude of each octave relative to the previous one.

    Returns:
        size × size, float32. The first octave lies in [-1, 1].
    """
    noise = np.zeros((size, size), np.float32)
    for octave in range(octave_count):
        fade, ramp = _compute_lattice_weights(size, cell_count << octave)
        angles = rng.uniform(0, 2 * np.pi, (fade.shape[1],) * 2).astype(np.float32)
        noise += persistence**octave * 2**0.5 * (fade @ np.cos(angles) @ ramp.T + ramp @ np.sin(angles) @ fade.T)
    return noise


def sample_value_noise(rng: np.random.Generator, size: int, cell_count: int) -> np.ndarray:
    """Return cell_count × cell_count standard normal values, resized bilinearly to size × size, float32."""
    return cv2.resize(rng.standard_normal((cell_count, cell_count), np.float32), (size, size))


@functools.cache
def _compute_lattice_weights(size: int, cell_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Perlin noise's separable factors: each lattice point's weight at each pixel, and that times the offset."""
    offset = np.arange(size)[:, None] * cell_count / size - np.arange(cell_count + 1)
    t = np.clip(1 - np.abs(offset), 0, 1)
    fade = t**3 * (t * (6 * t - 15) + 10)
    return fade.astype(np.float32), (fade * offset).astype(np.float32)
