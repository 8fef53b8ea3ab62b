"""Refinement of the generator's gain: at the refiner's two sizes, and in tiles above them."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.inference.compositing import apply_corrections, create_correction
from tf_faces.inference.config import TILE_SIZE
from tf_faces.inference.face_corrector import FaceCorrector
from tf_faces.inference.litert_backend import ImageCrops
from tf_faces.inference.tiled_refinement import refine_in_tiles, suppress_edge_noise
from tf_faces.media.still_image import Photo
from tf_faces.runtime.model_file import ModelFile, resolve_model_path


def apply_crop_gain(pixels, crops, log_gain):
    photo = Photo.from_array(pixels.copy())
    apply_corrections(photo, [create_correction(photo, crops.crop, crops.landmarks, log_gain[0])])
    return photo.to_array()


def refine_shadow_gain(backend, crops, coarse_gain):
    return FaceCorrector(backend).refine_gains(crops, {"change": coarse_gain}, strength=1, fill=0)


@pytest.mark.parametrize("scale", [2, 6, 12])
def test_refine_gains_halves_the_residual_along_a_hard_edge(backend, clean, landmarks, scale):
    ground_truth = cv2.resize(clean, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    # The signed distance from the edge of a circular shadow, in pixels of `clean`.
    pixel_coordinates = np.dstack(np.indices(ground_truth.shape[:2])[::-1]) / scale
    distance = np.linalg.norm(pixel_coordinates - (148, -40), axis=2) - 178
    shadowed = np.rint(ground_truth * (0.55 + 0.45 * ndtr(distance / 0.25))[..., None]).astype(np.uint8)
    edge_mask = np.abs(distance) < 1.5
    edge_mask[:, : 118 * scale] = False
    edge_mask[:, 180 * scale :] = False
    crops = ImageCrops(Photo.from_array(shadowed), scale * landmarks, backend.generator_config)
    coarse_gain = backend.generate_gains(crops.get_generator_inputs())["change"]

    def measure_edge_residual(log_gain):
        error = apply_crop_gain(shadowed, crops, log_gain).astype(np.float32) - ground_truth
        return np.abs(error - cv2.GaussianBlur(error, (0, 0), 2 * scale))[edge_mask].mean()

    refined_gain = refine_shadow_gain(backend, crops, coarse_gain)
    assert measure_edge_residual(refined_gain) < 0.5 * measure_edge_residual(coarse_gain)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(value=st.floats(0.1, 1.5) | st.floats(-1, -0.1))
def test_refine_gains_preserves_a_constant_gain(backend, shadowed, landmarks, value):
    crops = ImageCrops(Photo.from_array(shadowed), landmarks, backend.generator_config)
    log_gain = refine_shadow_gain(backend, crops, np.full((1, 128, 128, 3), value, np.float32))
    size = log_gain.shape[1]
    mouth_mask = draw_hull_mask(crops.crop.to_crop(landmarks[60:68]) * size, (size, size))
    is_checked = (value > 0) | (cv2.dilate(mouth_mask, np.ones((15, 15), np.uint8)) == 0)
    np.testing.assert_allclose(log_gain[0, 40:-40, 40:-40][is_checked[40:-40, 40:-40]], value, atol=1e-3)
    if value < 0:  # Teeth are darkened less than skin.
        assert log_gain[0][mouth_mask > 0].mean() > 0.8 * value


def test_refine_gains_leaves_no_dark_line_where_the_image_border_crosses_the_face(backend, shadowed, landmarks):
    left = int(landmarks[30, 0])
    pixels = np.full_like(shadowed[:, left:], 100)
    crops = ImageCrops(Photo.from_array(pixels), landmarks - (left, 0), backend.generator_config)
    coarse_gain = np.where(crops.get_generator_inputs()["image"] > 0, np.float32(0.5), 0)
    result = apply_crop_gain(pixels, crops, refine_shadow_gain(backend, crops, coarse_gain))
    row = result[int(landmarks[30, 1]), :12, 1]
    assert row.min() > 0.9 * row[-1]
    assert 0.9 * row[-1] > 140


@pytest.mark.parametrize(("side_length", "expected_size"), [(700, 512), (1100, 1024), (2900, 2048), (9000, 2048)])
def test_refine_in_tiles_matches_the_resolution_and_refines_only_edge_tiles(side_length, expected_size):
    log_gain = np.zeros((512, 512, 3), np.float32)
    log_gain[:230] = 0.7
    tile_gains = []

    def refine_tile(image, tile_gain):
        tile_gains.append(tile_gain)
        return tile_gain + 0.1

    image = np.full_like(log_gain, 0.4)
    result = refine_in_tiles(log_gain, image, side_length, lambda *_: image[:TILE_SIZE, :TILE_SIZE], refine_tile)

    assert result.shape == (expected_size, expected_size, 3)
    assert all(np.ptp(tile_gain) > 0 for tile_gain in tile_gains)
    assert bool(tile_gains) == (expected_size > 512)
    assert np.abs(result - result[:, :1]).max() <= 1e-5  # No seams between the tiles.
    np.testing.assert_allclose(result[[0, -1], 0, 0], [0.7, 0], atol=1e-6)


def test_suppress_edge_noise_removes_ringing_and_keeps_the_skin_texture():
    log_gain = np.zeros((128, 128, 3), np.float32)
    log_gain[:64] = 0.7
    texture = np.random.default_rng(0).normal(0, 0.01, (128, 128, 1))
    texture[62:66] *= 6
    image = (0.5 * np.exp(texture - log_gain) - 0.02).astype(np.float32)

    remaining_texture = texture + suppress_edge_noise(log_gain, image) - log_gain

    assert remaining_texture[62:66].std() < 0.6 * texture[62:66].std()
    np.testing.assert_allclose(remaining_texture[:55, :, :1], texture[:55], atol=1e-6)


def test_tiled_refinement_keeps_a_grey_face_grey(remover, shadowed, landmarks):
    grey = cv2.resize(cv2.cvtColor(shadowed, cv2.COLOR_RGB2GRAY), None, fx=6, fy=6, interpolation=cv2.INTER_CUBIC)
    result = remover(cv2.merge([grey] * 3), landmarks=6 * landmarks, force=True)
    assert (result[..., 0] != grey).any()
    assert not np.ptp(result, axis=2).any()


def test_refiner_flag_file_trains_a_refiner(cli, root, tmp_path, portraits):
    flags = [f"--{name}={portraits}" for name in ("data", "sharp_data", "validation")]
    flags += ["--steps=2", "--batch_size=2", "--validation_size=2", "--example_count=2"]
    completed_process = cli("train", f"--flagfile={root}/flags/refiner.flags", *flags, f"--run_dir={tmp_path}")
    assert completed_process.returncode == 0, completed_process.stderr
    assert ModelFile.load(resolve_model_path(tmp_path), "refiner").arrays["head/kernel"].any()
