"""The subspace of lights that is observable on a face: six coefficients for each colour channel."""

import dataclasses
import functools

import numpy as np

from tf_faces.geometry import harmonics, mean_face
from tf_faces.geometry.harmonics import LAMBERTIAN_FACTORS
from tf_faces.geometry.images import smoothstep
from tf_faces.media.colour import LUMA


@dataclasses.dataclass(frozen=True)
class KeyLight:
    """One distant light plus uniform ambient light."""

    direction: np.ndarray  # The unit vector toward the light.
    strength: float  # The shading that it adds to a surface that faces it.
    ambient: float  # The shading that ambient light adds to every surface.

    @property
    def ambient_fraction(self) -> float:
        """ambient / (ambient + strength). Unlike the ratio of the two, it is bounded."""
        return self.ambient / max(self.ambient + self.strength, 1e-9)

    @property
    def apparent_direction(self) -> np.ndarray:
        """`direction`, blended toward the camera as `ambient_fraction` increases.

        On a face, uniform light and a light at the camera give similar shading. Under soft light the fit therefore
        assigns the frontal component to `ambient`, and the small residual points far to the side.
        """
        softness = smoothstep(np.array(self.ambient_fraction), 0.15, 0.75)
        blend = (1 - softness) * self.direction + softness * np.array([0, 0, 1])
        return blend / np.linalg.norm(blend)


@functools.cache
def get_basis_vectors() -> np.ndarray:
    """Return 6 × 9: the top right singular vectors of the harmonics at the normals of the mean face and its mirror."""
    normals = mean_face.load_arrays()["normals"][mean_face.get_skin_mask() > 0].astype(np.float64)
    basis = harmonics.compute_basis(np.vstack([normals, normals * (-1, 1, 1)]))
    vectors = np.linalg.svd(basis, full_matrices=False)[2][:6]
    # An SVD's signs are arbitrary, and trained weights depend on them.
    return vectors * np.sign(vectors[np.arange(6), np.abs(vectors).argmax(axis=1)])[:, None]


def project_to_subspace(sh: np.ndarray) -> np.ndarray:
    """Convert 3 × 9 `sh` to 18 subspace coefficients, in units of shading."""
    return ((sh * LAMBERTIAN_FACTORS) @ get_basis_vectors().T).ravel()


def reconstruct_from_subspace(coefficients: np.ndarray) -> np.ndarray:
    """Convert 18 subspace coefficients to 3 × 9 `sh`."""
    return coefficients.reshape(3, 6) @ get_basis_vectors() / LAMBERTIAN_FACTORS


def compute_visible_light(sh: np.ndarray) -> np.ndarray:
    """Return the normalised component of 3 × 9 `sh` in the subspace: the output of an ideal estimator."""
    return harmonics.normalise_light(reconstruct_from_subspace(project_to_subspace(sh)))


def fit_light(normals: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Fit a light by iteratively reweighted least squares, which is robust to dark marks and highlights.

    Args:
        normals: n × 3 unit vectors.
        values: n × 3, the linear RGB shading observed at them.

    Returns:
        3 × 9 `sh`.
    """
    design = harmonics.compute_basis(normals) @ get_basis_vectors().T
    weights = np.ones(len(normals))
    for _ in range(3):
        weighted_design = design.T * (weights / weights.sum())
        coefficients = np.linalg.solve(weighted_design @ design + 1e-5 * np.eye(6), weighted_design @ values)
        residuals = np.abs((design @ coefficients - values) @ LUMA)
        weights = 1 / (residuals + 0.1 * values.mean() + 1e-6)
    return reconstruct_from_subspace(coefficients.T)


def fit_key_light(sh: np.ndarray) -> KeyLight:
    """Return the key light whose shading best matches the luminance of 3 × 9 `sh`, searched on a 1° grid."""
    directions, key_coefficients, ambient_coefficients, templates = _compute_key_light_candidates()
    coefficients = (LUMA @ sh * LAMBERTIAN_FACTORS) @ get_basis_vectors().T
    best_index = int((templates @ coefficients).argmax())
    design = np.column_stack([key_coefficients[best_index], ambient_coefficients])
    strength, ambient = np.linalg.lstsq(design, coefficients)[0].tolist()
    return KeyLight(directions[best_index].copy(), strength, max(ambient, 0.0))


@functools.cache
def _compute_key_light_candidates() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Tabulate the directions from which a light can reach a face.

    Returns:
        The n × 3 directions; their n × 6 subspace coefficients; the 6 coefficients of uniform light; and n × 6 unit
        templates, the component of each direction's coefficients that is orthogonal to uniform light.
    """
    azimuth, elevation = (np.radians(grid.ravel()) for grid in np.meshgrid(np.arange(-110, 111), np.arange(-89, 90)))
    radius = np.cos(elevation)
    directions = np.column_stack([np.sin(azimuth) * radius, np.sin(elevation), np.cos(azimuth) * radius])
    keys = harmonics.compute_basis(directions) @ (get_basis_vectors() * LAMBERTIAN_FACTORS).T
    ambient = get_basis_vectors()[:, 0] * np.sqrt(4 * np.pi)
    templates = keys - np.outer(keys @ ambient, ambient) / (ambient @ ambient)
    return directions, keys, ambient, templates / np.linalg.norm(templates, axis=1, keepdims=True)
