"""The face renderer: its face model, lights, self-shadowing and camera."""

import dataclasses

import cv2
import numpy as np
import pytest

from tf_faces.errors import InputError
from tf_faces.geometry import harmonics, light_subspace, mean_face
from tf_faces.geometry.lighting_metrics import compute_direction_error
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.inference.least_squares import fit_lighting
from tf_faces.synthesis import height_field, rendering
from tf_faces.synthesis.camera import Camera
from tf_faces.synthesis.config import RenderedHeadsConfig
from tf_faces.synthesis.face_model import FaceModel, compute_mean_face_arrays
from tf_faces.synthesis.lights import EnvironmentSampler, Light, sample_sunlight


@pytest.fixture(scope="module")
def face_model(data):
    return FaceModel(data / "ict_facekit")


@pytest.fixture
def renderer_factory(data, portraits, face_model, monkeypatch):
    """Creates renderers that share one face model, which is slow to parse."""
    monkeypatch.setattr(rendering, "FaceModel", lambda directory: face_model)

    def create_renderer(head_count):
        config = RenderedHeadsConfig(face_model=data / "ict_facekit", environments=data / "hdri", heads=head_count)
        return rendering.Renderer(config, [portraits], 96, 1.4, held_out=False)

    return create_renderer


def test_bundled_mean_face_matches_face_model(face_model):
    for name, values in compute_mean_face_arrays(face_model).items():
        assert np.abs(values - mean_face.load_arrays()[name]).mean() < 1e-3


def test_face_model_rejects_unrelated_directory(tmp_path):
    with pytest.raises(InputError, match="not ICT-FaceKit"):
        FaceModel(tmp_path)


@pytest.mark.parametrize(
    ("direction", "shadow_end"), [((1, 0, 1), (32, 18)), ((0, 2, 1), (56, 32)), ((-1, -1, 1), (18, 46))]
)
def test_compute_light_visibility_casts_shadow_away_from_light(direction, shadow_end):
    height = np.zeros((65, 65), np.float32)
    height[28:37, 28:37] = 12
    visibility = height_field.compute_light_visibility(height, direction / np.linalg.norm(direction), 0.5)
    beyond_shadow = np.clip(np.add(shadow_end, 5 * np.sign(np.subtract(shadow_end, 32))), 0, 64)
    assert visibility[shadow_end] == 0
    assert visibility[32, 32] == 1
    assert visibility[tuple(beyond_shadow)] == 1
    assert visibility[64 - shadow_end[0], 64 - shadow_end[1]] == 1


def test_environment_sampler_partitions_maps_and_preserves_harmonics(tmp_path):
    maps = np.random.default_rng(0).random((4, 64, 128, 3), np.float32)
    maps[:, 20, 40] = 3000
    for index, radiance in enumerate(maps):
        cv2.imwrite(str(tmp_path / f"{index}.hdr"), radiance[..., ::-1] * 2**index)
    lights = EnvironmentSampler(tmp_path, held_out=False)._lights + EnvironmentSampler(tmp_path, held_out=True)._lights
    assert len(lights) == 4
    for index, light in enumerate(lights):
        np.testing.assert_allclose(light.sh / 2**index, harmonics.project_environment_map(maps[index]), atol=0.08)


def test_renderer_shading_matches_light_label(renderer_factory):
    renderer = renderer_factory(head_count=3)
    rng = np.random.default_rng(0)
    for direction in np.array([(0.7, 0, 0.71), (-0.7, 0, 0.71), (0, 0.7, 0.71), (0, -0.7, 0.71)]):
        light = Light(np.outer(np.full(3, 0.1), np.eye(9)[0]), direction[None], np.ones((1, 3)), 0.02)
        assert compute_direction_error(light_subspace.compute_visible_light(light.sh), direction) < 1.5
        faces = [renderer(rng, light) for _ in range(4)]
        errors = [compute_direction_error(fit_lighting(face.image, face.landmarks), direction) for face in faces]
        assert np.median(errors) < 30


@pytest.mark.parametrize("seed", range(5))
def test_camera_develop_image_undoes_invert_tone_curve(seed):
    rng = np.random.default_rng(seed)
    camera = dataclasses.replace(Camera.sample_settings(rng), white_balance=np.eye(3), blur_sigma=0, sharpening=0)
    srgb = rng.uniform(0.01, 1, (8, 8, 3)).astype(np.float32)
    np.testing.assert_allclose(camera.develop_image(camera.invert_tone_curve(srgb)), srgb, atol=1e-4)


def test_renderer_fill_brightens_only_unlit_cheek(renderer_factory):
    rng = np.random.default_rng(0)
    light = dataclasses.replace(sample_sunlight(rng), directions=np.array([[0.85, 0, 0.53]]))
    face = renderer_factory(head_count=1)(rng, light, with_fill=True)
    unlit_gain, lit_gain = (
        face.fill[..., 1][draw_hull_mask(face.landmarks[cheek_indices], (96, 96)) > 0]
        for cheek_indices in ([41, 31, 3, 2], [46, 35, 13, 14])
    )
    assert unlit_gain.mean() > 0.3
    assert lit_gain.mean() < 0.05
