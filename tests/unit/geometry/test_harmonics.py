"""Spherical harmonics. Each conversion is compared with the shading of a sphere that is computed without it."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tf_faces.geometry import harmonics, light_subspace, mean_face
from tf_faces.geometry.harmonics import compute_shading
from tf_faces.media.colour import LUMA

NORMALS = harmonics.get_hemisphere_directions()
SEEDS = range(5)


def sample_sh(seed):
    return np.random.default_rng(seed).normal(size=(3, 9))


def sample_direction(seed):
    return NORMALS[np.random.default_rng(seed).integers(len(NORMALS))]


def get_skin_normals():
    return mean_face.load_arrays()["normals"][mean_face.get_skin_mask() > 0]


def test_compute_basis_matches_ldan_supplement():
    expected = [0.2821, 0.4886 * 0.64, 0.4886 * 0.48, 0.4886 * 0.6, 0.3154 * 0.2288]
    expected += [1.0925 * 0.3072, 1.0925 * 0.384, 0.5463 * -0.1296, 1.0925 * 0.288]
    np.testing.assert_allclose(harmonics.compute_basis(np.array([0.48, 0.6, 0.64])), expected, atol=1e-4)


def test_compute_basis_is_orthonormal():
    directions, solid_angles = harmonics.compute_environment_grid(90, 180)
    basis = harmonics.compute_basis(directions)
    np.testing.assert_allclose(np.einsum("hwi,hwj,hw->ij", basis, basis, solid_angles), np.eye(9), atol=1e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_project_directional_light_follows_lamberts_law(seed):
    direction = sample_direction(seed)
    colour = np.array([1, 0.5, 0.25])
    shading = compute_shading(harmonics.project_directional_light(3 * direction, colour), NORMALS)
    assert np.abs(shading - np.outer(np.maximum(NORMALS @ direction, 0), colour)).max() < 0.1


@pytest.mark.parametrize("seed", SEEDS)
def test_project_environment_map_matches_irradiance_integral(seed):
    radiance = np.random.default_rng(seed).random((4, 8, 3)).repeat(8, 0).repeat(8, 1) ** 4
    directions, solid_angles = harmonics.compute_environment_grid(32, 64)
    integral = np.einsum("hwn,hwc,hw->nc", np.maximum(directions @ NORMALS[::20].T, 0), radiance, solid_angles)
    shading = compute_shading(harmonics.project_environment_map(radiance), NORMALS[::20])
    assert np.abs(shading - integral).max() < 0.05 * integral.max()


@pytest.mark.parametrize(
    ("direction", "expected_pixel"), [((0, 0, 1), (16, 32)), ((1, 0, 0), (16, 48)), ((-1, 1.414, 1), (8, 24))]
)
def test_render_environment_map_peaks_at_light_direction(direction, expected_pixel):
    sh = harmonics.project_directional_light(np.array(direction), np.ones(3))
    environment = harmonics.render_environment_map(sh, 32)[..., 0]
    assert np.abs(np.subtract(np.unravel_index(environment.argmax(), (32, 64)), expected_pixel)).max() <= 1


def test_project_environment_map_inverts_rendering():
    sh = sample_sh(0)
    environment = harmonics.render_environment_map(sh, 64)
    np.testing.assert_allclose(harmonics.project_environment_map(environment), sh, atol=3e-3)


@pytest.mark.parametrize("seed", SEEDS)
def test_light_transforms_preserve_shading_of_transformed_normals(seed):
    sh = sample_sh(seed)
    rotation = Rotation.random(rng=seed).as_matrix()
    expected = compute_shading(sh, NORMALS)
    rotated_sh = harmonics.transform_light(sh, rotation)
    np.testing.assert_allclose(compute_shading(rotated_sh, NORMALS @ rotation.T), expected, atol=1e-9)
    np.testing.assert_allclose(compute_shading(harmonics.mirror_light(sh), NORMALS * (-1, 1, 1)), expected, atol=1e-9)
    # A clockwise roll of 90° maps the top of the image to its right.
    rolled_normals = NORMALS[:, [1, 0, 2]] * (1, -1, 1)
    np.testing.assert_allclose(compute_shading(harmonics.roll_light(sh, 90), rolled_normals), expected, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_convert_convention_preserves_shading_in_sfsnet_axes(seed):
    sh = sample_sh(seed)
    right, up, forward = NORMALS.T
    actual = compute_shading(harmonics.convert_convention(sh, "sfsnet"), np.column_stack([-up, right, forward]))
    np.testing.assert_allclose(actual, compute_shading(sh, NORMALS), atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_convert_convention_preserves_luminance_in_dpr_basis(seed):
    sh = sample_sh(seed)
    x, y, z = (NORMALS[:, [0, 2, 1]] * (1, -1, 1)).T
    first_band = 0.4886 * 2 * np.pi / 3 * np.array([y, z, x])
    second_band = [1.0925 * x * y, 1.0925 * y * z, 0.3154 * (3 * z * z - 1), 1.0925 * x * z, 0.5463 * (x * x - y * y)]
    dpr_basis = np.vstack([np.full_like(x, 0.2821 * np.pi), first_band, np.pi / 4 * np.array(second_band)])
    actual = harmonics.convert_convention(sh, "dpr") @ dpr_basis
    np.testing.assert_allclose(actual[0], compute_shading(sh, NORMALS) @ LUMA, atol=1e-3)


def create_key_and_ambient_light(direction):
    """Return the `sh` of a key light of strength 2 plus ambient light of 0.5."""
    sh = harmonics.project_directional_light(direction, np.full(3, 2.0))
    sh[:, 0] += 0.5 * 2 / np.sqrt(np.pi)
    return sh


@pytest.mark.parametrize("seed", SEEDS)
def test_project_to_subspace_preserves_face_shading_and_key_light(seed):
    direction = sample_direction(seed)
    sh = create_key_and_ambient_light(direction)
    coefficients = light_subspace.project_to_subspace(sh)
    reconstructed = light_subspace.reconstruct_from_subspace(coefficients)
    assert coefficients.shape == (18,)
    assert compute_shading(reconstructed - sh, get_skin_normals()).std() < 0.06
    key_light = light_subspace.fit_key_light(reconstructed)
    assert key_light.direction @ direction > np.cos(np.radians(1))
    assert (key_light.strength, key_light.ambient) == pytest.approx((2, 0.5), abs=0.03)


@pytest.mark.parametrize("seed", SEEDS)
def test_normalise_light_gives_unit_mean_luminance(seed):
    sh = harmonics.normalise_light(create_key_and_ambient_light(sample_direction(seed)))
    assert (compute_shading(sh, NORMALS) @ LUMA).mean() == pytest.approx(1, abs=1e-3)


def test_fit_light_is_robust_to_dark_outliers():
    light = harmonics.project_directional_light(np.array([0.4, 0.3, 1]), np.array([1, 0.8, 0.6]))
    sh = light_subspace.compute_visible_light(light)
    normals = get_skin_normals()
    values = compute_shading(sh, normals)
    values[::10] *= 0.2
    assert np.abs(compute_shading(light_subspace.fit_light(normals, values) - sh, normals)).mean() < 0.03


@pytest.mark.parametrize("seed", SEEDS)
def test_estimate_pose_recovers_rotation_of_mean_face(seed):
    rotation = Rotation.from_rotvec(np.random.default_rng(seed).normal(0, 0.3, 3)).as_matrix()
    landmarks = 200 + 150 * (mean_face.load_arrays()["landmarks"] @ rotation.T)[:, :2] * (1, -1)
    np.testing.assert_allclose(mean_face.estimate_pose(landmarks), rotation, atol=1e-4)
