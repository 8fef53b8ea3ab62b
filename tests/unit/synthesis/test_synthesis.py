"""Synthetic cast shadows: the image model, occluders and the example samplers."""

import dataclasses
import json

import cv2
import numpy as np
import pytest

from tf_faces.errors import InputError
from tf_faces.geometry.landmarks import CANONICAL_XY, add_forehead
from tf_faces.geometry.maps import compute_face_region, draw_hull_mask
from tf_faces.inference.config import GeneratorConfig
from tf_faces.media.still_image import Photo
from tf_faces.synthesis import image_model
from tf_faces.synthesis.examples import render_example
from tf_faces.synthesis.noise import sample_perlin_noise
from tf_faces.synthesis.occluders import SHAPES, OccluderSampler, draw_shape
from tf_faces.synthesis.portraits import PortraitSampler
from tf_faces.synthesis.reference_synthesis import apply_gain_curve, synthesise_reference_examples
from tf_faces.synthesis.scene import Scene
from tf_faces.synthesis.scene_sampling import sample_scene
from tf_faces.synthesis.shadow_sampler import ShadowExampleSampler
from tf_faces.synthesis.video_shadows import cast_shadow, sample_named_shadow

CROP_CONFIG = GeneratorConfig.named("compact")


@pytest.fixture(scope="module")
def portrait_sampler(portraits):
    return PortraitSampler([portraits], 80)


def sample_examples(portrait_sampler, seed, frame_count=1, clean_probability=0.0):
    sampler = ShadowExampleSampler(portrait_sampler, OccluderSampler(), CROP_CONFIG, clean_probability)
    return sampler(np.random.default_rng(seed), frame_count)


@pytest.mark.parametrize("seed", range(5))
def test_add_shadow_matches_ray_traced_area_light(seed):
    """The expected image sums the unoccluded samples of an area light, and so does not use Eq. 14."""
    rng = np.random.default_rng(seed)
    albedo = rng.uniform(0.05, 1, (12, 3))
    key_colour, ambient_colour = rng.uniform(0.1, 1, (2, 3))
    # A floor at height 0, a light of 10 samples at height 2, and an occluder at height 1 that covers x > 0.
    floor_positions = np.linspace(-1.1, 1.1, 12)
    light_positions = np.linspace(-0.45, 0.45, 10) + 0.01
    expected = albedo * ambient_colour
    blocked_counts = np.zeros(12)
    for index, floor_x in enumerate(floor_positions):
        for light_x in light_positions:
            if (floor_x + light_x) / 2 > 0:
                blocked_counts[index] += 1
            else:
                expected[index] += albedo[index] * key_colour / 10
    assert blocked_counts.tolist() == [0, 0, 0, 0, 2, 4, 6, 8, 10, 10, 10, 10]

    lit = albedo * (ambient_colour + key_colour)
    actual = image_model.add_shadow(lit, albedo * ambient_colour, blocked_counts[:, None] / 10)
    np.testing.assert_allclose(actual, expected)
    np.testing.assert_array_equal(actual[:4], lit[:4])
    np.testing.assert_array_less(actual[4:], lit[4:])


def test_add_shadow_applies_intensity_only_inside_shadow():
    # With lit = 0.8 and dark = 0.4, an intensity of 0.5 gives an umbra of 0.2.
    actual = image_model.add_shadow(np.full(4, 0.8), np.full(4, 0.4), np.array([0, 0.25, 0.5, 1]), 0.5)
    np.testing.assert_allclose(actual, [0.8, 0.65, 0.5, 0.2])


def test_apply_scattering_spreads_red_furthest():
    light = np.tile(np.float32(np.arange(64) < 32), (8, 1))
    red, green, blue = image_model.apply_scattering(light, 5)[4, 34]
    assert red > green > blue


def test_perlin_noise_is_zero_on_lattice_and_bounded():
    noise = sample_perlin_noise(np.random.default_rng(0), 64, 4)
    np.testing.assert_allclose(noise[::16, ::16], 0, atol=1e-6)
    assert 0.3 < np.abs(noise).max() <= 1


@pytest.mark.parametrize("name", SHAPES)
def test_draw_shape_covers_part_of_canvas(name):
    assert 0.001 < draw_shape(name, np.random.default_rng(0), 256).mean() < 0.9


@pytest.mark.parametrize("seed", range(20))
def test_render_example_target_is_darker_than_its_input_only_with_attenuation(portrait_sampler, seed):
    rng = np.random.default_rng(seed)
    source = portrait_sampler.draw_sample(rng)
    portrait = source.extract_crop(CROP_CONFIG.get_crop(source.landmarks), 128)
    scene = Scene.sample_random_lighting(rng, portrait)
    sample = sample_scene(rng, portrait, scene, OccluderSampler(), has_shadow=True)
    example = render_example(rng, sample.portrait, sample.scene, sample.shadow)
    assert example.shadowed.min() >= 0
    assert example.clean.max() <= 1
    minimum_change = cv2.blur(example.clean - example.shadowed, (5, 5)).min()
    assert minimum_change < 0 if example.attenuation else minimum_change > -0.03  # Sharpening overshoots.
    assert example.matte[draw_hull_mask(add_forehead(example.landmarks) * 128, (128, 128)) > 0].mean() < 0.95


def test_shadow_sampler_extends_shadows_beyond_face_region(portrait_sampler):
    maxima = []
    for seed in range(20):
        (example,) = sample_examples(portrait_sampler, seed)
        is_outside = cv2.resize(compute_face_region(example.landmarks), (128, 128)) == 0
        maxima.append(example.matte[is_outside].max())
    assert np.median(maxima) > 0.8


def test_shadow_sampler_target_equals_input_without_shadow(portrait_sampler):
    for seed in range(10):
        (example,) = sample_examples(portrait_sampler, seed, clean_probability=1)
        np.testing.assert_allclose(example.clean, example.shadowed, atol=1e-5)


def test_shadow_sampler_clip_is_deterministic_and_shadow_moves(portrait_sampler):
    frames = sample_examples(portrait_sampler, 1, frame_count=4)
    repeated_frames = sample_examples(portrait_sampler, 1, frame_count=4)
    np.testing.assert_array_equal(frames[3].shadowed, repeated_frames[3].shadowed)
    assert np.abs(frames[0].matte - frames[3].matte).mean() > 0.01


def test_cast_shadow_can_cover_entire_face():
    landmarks = 120 + 100 * CANONICAL_XY
    photo = Photo.from_array(np.full((340, 340, 3), 200, np.uint8))
    shadow = sample_named_shadow("visor", np.random.default_rng(0))
    shadow = dataclasses.replace(shadow, silhouette=np.ones((8, 8), np.float32))
    mask = cast_shadow(photo, landmarks, shadow, np.ones((340, 340), np.float32))
    assert mask[draw_hull_mask(add_forehead(landmarks), mask.shape) > 0].min() > 250
    assert not mask[0].any()


def test_shadow_apply_scale_preserves_shape():
    def compute_planar_matte(shadow, size):
        return shadow.compute_matte(np.full((size, size), 0.3, np.float32), np.ones((size, size), np.float32))

    shadow = sample_named_shadow("hand", np.random.default_rng(0)).apply_offset(np.array([0.1, -0.05]))
    expected = compute_planar_matte(shadow, 128)
    actual = compute_planar_matte(shadow.apply_scale(0.5), 256)[64:192, 64:192]
    assert expected.std() > 0.2
    assert np.abs(actual - expected).mean() < 0.01


def test_reference_synthesis_returns_mirrored_pair_shadowed_within_face_region(portraits):
    portrait_sampler = PortraitSampler([portraits], 180)
    mirrored_shadow_count = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        portrait = portrait_sampler.draw_sample(rng)
        first, second = synthesise_reference_examples(rng, portrait, OccluderSampler(), size=256, margin=1.4)
        np.testing.assert_array_equal(first.clean, second.clean[:, ::-1])
        assert first.matte[compute_face_region(first.landmarks) == 0].mean() < 0.01
        if np.array_equal(first.shadowed, second.shadowed[:, ::-1]):
            np.testing.assert_array_equal(first.matte, second.matte[:, ::-1])
            mirrored_shadow_count += 1
    assert 3 < mirrored_shadow_count < 12


def test_apply_gain_curve_matches_known_values():
    # bias(0.5, 0.25) = 0.5 / (2 × 0.5 + 1), and bias(0.5, 0.75) = 0.75.
    np.testing.assert_allclose(apply_gain_curve(np.array([0, 0.25, 0.5, 0.75, 1]), 0.25), [0, 0.125, 0.5, 0.875, 1])


def test_occluder_sampler_rejects_empty_directory(tmp_path):
    with pytest.raises(InputError, match="silhouettes"):
        OccluderSampler(tmp_path)


def test_occluder_sampler_includes_custom_silhouettes(tmp_path):
    cv2.imwrite(str(tmp_path / "square.png"), np.full((10, 10), 255, np.uint8))
    rng = np.random.default_rng(0)
    silhouettes = dict(OccluderSampler(tmp_path).draw_sample(rng, 64) for _ in range(10))
    assert silhouettes["custom"].mean() == pytest.approx(0.25)


def test_portrait_sampler_rejects_newer_data_format(tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(InputError, match="newer"):
        PortraitSampler([tmp_path], 80)
