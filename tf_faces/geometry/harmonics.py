"""Distant light as second-order spherical harmonics.

`sh` is a channels × 9 array of coefficients, in the order 1, z, x, y, 3z² - 1, xz, yz, x² - y², xy.
x points to the image's right, y up and z toward the camera.
"""

import functools

import numpy as np

from tf_faces.media.colour import LUMA

CONVENTION = "tf-faces"  # The name of these axes and this order.
# The factor of each coefficient that converts incoming light to Lambertian shading.
LAMBERTIAN_FACTORS = np.pi * np.repeat([1, 2 / 3, 1 / 4], [1, 3, 5])
# The factors that make the basis functions orthonormal.
_NORMALISATION = np.sqrt(np.array([1 / 4, 3 / 4, 3 / 4, 3 / 4, 5 / 16, 15 / 4, 15 / 4, 15 / 16, 15 / 4]) / np.pi)
# For each convention: its axes, as rows in this module's coordinates, and its order of the coefficients.
_CONVENTIONS = {
    CONVENTION: (np.eye(3), range(9)),
    "sfsnet": (np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), range(9)),
    "dpr": (np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]), (0, 3, 1, 2, 8, 6, 4, 5, 7)),
}


def compute_basis(directions: np.ndarray) -> np.ndarray:
    """Evaluate the basis functions (Eq. 1 of the LDAN supplement) at ... × 3 unit vectors. Returns ... × 9."""
    x, y, z = np.moveaxis(directions, -1, 0)
    terms = np.stack([np.ones_like(x), z, x, y, 3 * z * z - 1, x * z, y * z, x * x - y * y, x * y], axis=-1)
    return terms * _NORMALISATION.astype(np.result_type(terms, np.float32))


def compute_shading(sh: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the Lambertian shading, ... × channels in linear light, of surfaces with ... × 3 unit `normals`."""
    return compute_basis(normals) @ (sh * LAMBERTIAN_FACTORS).T


def project_directional_light(direction: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """Return the `sh` of one distant light.

    Args:
        direction: a vector of any length toward the light.
        colour: the linear RGB shading of a surface that faces the light.
    """
    return np.outer(colour, compute_basis(direction / np.linalg.norm(direction)))


def project_environment_map(radiance: np.ndarray) -> np.ndarray:
    """Return the `sh` of an environment map.

    Args:
        radiance: height × width × channels, a latitude-longitude map in linear light. Its top row is up, and its
            centre is the direction toward the camera.
    """
    directions, solid_angles = compute_environment_grid(*radiance.shape[:2])
    return np.einsum("hwc,hw,hwk->ck", radiance, solid_angles, compute_basis(directions), optimize=True)


def render_environment_map(sh: np.ndarray, height: int) -> np.ndarray:
    """Return the height × 2·height × channels map of `sh`. A hard light gives it some negative values."""
    directions, _ = compute_environment_grid(height, 2 * height)
    return compute_basis(directions) @ sh.T


def compute_environment_grid(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the direction (height × width × 3) and solid angle (height × width) of an environment map's pixels."""
    azimuth, polar_angle = np.meshgrid(
        (np.arange(width) + 0.5) * 2 * np.pi / width, (np.arange(height) + 0.5) * np.pi / height
    )
    radius = np.sin(polar_angle)
    directions = np.stack([-radius * np.sin(azimuth), np.cos(polar_angle), -radius * np.cos(azimuth)], axis=-1)
    return directions, radius * 2 * np.pi**2 / (height * width)


def transform_light(sh: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `sh` after a 3 × 3 rotation or reflection that maps each direction d to `matrix` · d."""
    directions, inverse_basis = _get_sample_directions()
    return sh @ (inverse_basis @ compute_basis(directions @ matrix)).T


def mirror_light(sh: np.ndarray) -> np.ndarray:
    """Return the `sh` of the horizontally flipped image."""
    return sh * np.array([1, 1, -1, 1, 1, -1, 1, 1, -1])


def roll_light(sh: np.ndarray, degrees: float) -> np.ndarray:
    """Return the `sh` of the image rotated clockwise by `degrees`."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))
    return transform_light(sh, np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]))


def convert_convention(sh: np.ndarray, name: str) -> np.ndarray:
    """Convert 3 × 9 `sh` to the axes and coefficient order of another tool.

    Args:
        name: `tf-faces`, `sfsnet` or `dpr`.

    Returns:
        3 × 9, or for `dpr` 1 × 9: the luminance.
    """
    axes, order = _CONVENTIONS[name]
    return transform_light(LUMA[None] @ sh if name == "dpr" else sh, axes)[:, list(order)]


def normalise_light(sh: np.ndarray) -> np.ndarray:
    """Scale 3 × 9 `sh` so that the camera-facing hemisphere of a white sphere has a mean luminance of 1."""
    hemisphere_means = LAMBERTIAN_FACTORS * _NORMALISATION * [1, 0.5, 0, 0, 0, 0, 0, 0, 0]
    return sh / max(float(LUMA @ sh @ hemisphere_means), 1e-9)


@functools.cache
def get_hemisphere_directions() -> np.ndarray:
    """Return 2000 × 3 unit vectors, evenly spaced over the camera-facing hemisphere by a Fibonacci lattice."""
    indices = np.arange(2000)
    z = (indices + 0.5) / len(indices)
    angles = indices * np.pi * (3 - np.sqrt(5))
    return np.column_stack([np.sqrt(1 - z * z)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]), z])


@functools.cache
def _get_sample_directions() -> tuple[np.ndarray, np.ndarray]:
    """Return 32 × 3 directions, and the 9 × 32 matrix from a light's values at them to its coefficients."""
    directions = compute_environment_grid(4, 8)[0].reshape(-1, 3)
    return directions, np.linalg.pinv(compute_basis(directions))
