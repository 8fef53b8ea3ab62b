"""The effect of `ShadowRemover` on a photo's pixels, with the bundled weights."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage.color import rgb2lab

import tf_faces
from tf_faces.evaluation.metrics import compute_psnr
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.inference.compositing import Correction, apply_corrections, compute_colour_shift
from tf_faces.inference.config import GeneratorConfig
from tf_faces.media.still_image import Photo


@pytest.fixture(scope="module")
def result(remover, shadowed):
    return remover(shadowed)


@pytest.fixture(scope="module")
def shadow_mask(shadowed, clean):
    """True where the example photo's shadow is dark."""
    return clean[..., 1] > 1.5 * shadowed[..., 1] + 10


def test_remover_removes_the_shadow(result, shadowed, clean):
    assert compute_psnr(result, clean) > compute_psnr(shadowed, clean) + 4


def test_remove_shadows_preserves_a_face_without_a_shadow(clean):
    np.testing.assert_array_equal(tf_faces.remove_shadows(clean), clean)


def test_remover_fades_out_at_the_crop_border_and_preserves_pixels_outside(result, shadowed, landmarks):
    left, top, right, bottom = GeneratorConfig.named("compact").get_crop(landmarks).get_bounds(300, 300)
    difference = np.abs(result.astype(int) - shadowed).max(axis=2)
    difference[top + 4 : bottom - 4, left + 4 : right - 4] = 0
    assert difference.max() <= 1
    difference[top - 4 : bottom + 4, left - 4 : right + 4] = 0
    assert not difference.any()


def test_strength_scales_the_correction(remover, result, shadowed):
    np.testing.assert_array_equal(remover(shadowed, 0), shadowed)
    half_increase = (remover(shadowed, 0.5).astype(int) - shadowed).sum()
    full_increase = (result.astype(int) - shadowed).sum()
    assert 0.35 < half_increase / full_increase < 0.55


def test_strength_rejects_nan(remover, shadowed):
    with pytest.raises(tf_faces.UsageError, match="strength"):
        remover(shadowed, float("nan"))


def test_apply_corrections_brightens_an_overlap_once():
    photo = Photo.from_array(np.full((100, 140, 3), 100, np.uint8))
    gain_minus_one = np.full((16, 16, 3), 0.5, np.float32)
    apply_corrections(photo, [Correction(Crop(left, 10, 80), gain_minus_one, 0) for left in (10, 50)])
    assert np.unique(photo.to_array()[20:80, 20:120]).tolist() == [153]  # (100 + 5.1) × 1.5 − 5.1


def test_remover_corrects_every_face(remover, result, shadowed):
    for half in np.hsplit(remover(np.hstack([shadowed, shadowed])), 2):
        assert compute_psnr(half, result) > 38


def test_box_selects_one_face(remover, result, shadowed):
    left_half, right_half = np.hsplit(remover(np.hstack([shadowed, shadowed]), box=(380, 50, 140, 140)), 2)
    np.testing.assert_array_equal(left_half, shadowed)
    assert compute_psnr(right_half, result) > 38


def test_box_finds_a_face_below_the_default_minimum_size(remover, shadowed):
    photo = np.full((1000, 6000, 3), 128, np.uint8)
    photo[500:710, 700:910] = cv2.resize(shadowed, (210, 210), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(remover(photo), photo)
    assert remover(photo, box=(752, 531, 105, 105)).sum() > photo.sum()


def test_remover_preserves_the_colours_of_a_surgical_mask_and_the_skin(remover, shadowed, shadow_mask, landmarks):
    covered_mask = draw_hull_mask(landmarks[np.r_[2:15, 29]], shadowed.shape) > 0
    photo = shadowed.copy()
    photo[covered_mask] = (148, 193, 226)
    result = remover(photo, landmarks=landmarks)
    assert compute_colour_shift(photo / np.float32(255), result / np.float32(255), covered_mask) < 1

    uncovered_shadow_mask = shadow_mask & ~covered_mask
    face_mask = draw_hull_mask(landmarks, shadowed.shape) > 0
    red, green, blue = result[uncovered_shadow_mask & face_mask].mean(axis=0)
    assert red > green > blue
    assert blue > photo[uncovered_shadow_mask, 2].mean()


def test_remover_preserves_a_neighbouring_face(remover, shadowed, landmarks):
    neighbour_landmarks = landmarks + np.array([95, 0], np.float32)
    result = remover(shadowed, landmarks=np.stack([landmarks, neighbour_landmarks]), box=(100, 60, 90, 120))
    changed_mask = result != shadowed
    neighbour_mask = draw_hull_mask(neighbour_landmarks + np.array([12, 0]), (300, 300)) > 0
    assert changed_mask.any()
    assert not changed_mask[neighbour_mask].any()


def test_remover_corrects_a_rotated_face_equally(remover, result, shadowed):
    assert compute_psnr(np.rot90(remover(np.rot90(shadowed)), -1), result) > 35


def test_remover_preserves_the_texture_of_a_large_face(remover, shadowed, landmarks):
    smooth_photo = cv2.resize(shadowed, (2400, 2400), interpolation=cv2.INTER_CUBIC).astype(np.float32) / 255
    noise = np.random.default_rng(0).normal(0, 0.03, (2400, 2400, 1)).astype(np.float32)
    photo = np.clip(smooth_photo * (1 + noise), 0, 1)
    result = remover(photo)
    brightened_mask = (result[..., 2] > 1.3 * photo[..., 2]) & (draw_hull_mask(landmarks * 8, photo.shape) > 0)

    def extract_texture(image):
        blue = image[..., 2]
        return (blue / (cv2.GaussianBlur(blue, (0, 0), 3) + 0.02) - 1)[brightened_mask]

    input_texture = extract_texture(photo)
    result_texture = extract_texture(result)
    assert brightened_mask.mean() > 0.005
    assert np.corrcoef(input_texture, result_texture)[0, 1] > 0.9
    assert result_texture.std() > 0.7 * input_texture.std()


def test_remover_keeps_grey_images_grey_with_one_or_three_channels(remover, shadowed):
    grey = cv2.cvtColor(shadowed, cv2.COLOR_RGB2GRAY)
    grey_result = remover(grey)
    rgb_result = remover(np.dstack([grey] * 3))
    assert grey_result.shape == grey.shape
    assert grey_result.sum() > grey.sum()
    assert not np.ptp(rgb_result, axis=2).any()
    assert compute_psnr(rgb_result[..., 0], grey_result) > 50


def test_remove_shadows_accepts_a_path(result, example):
    np.testing.assert_array_equal(tf_faces.remove_shadows(str(example)), result)


def test_remove_shadows_returns_a_pillow_image_for_a_pillow_image(result, shadowed):
    pillow_result = tf_faces.remove_shadows(Image.fromarray(shadowed))
    assert isinstance(pillow_result, Image.Image)
    np.testing.assert_array_equal(pillow_result, result)


# Floats are downscaled without rounding. That moves the landmarks slightly, which can move the crop by one pixel.
@pytest.mark.parametrize(("scale", "dtype", "minimum_psnr"), [(257, np.uint16, 55), (1 / 255, np.float32, 45)])
def test_remove_shadows_preserves_the_dtype(result, shadowed, scale, dtype, minimum_psnr):
    typed_result = tf_faces.remove_shadows((shadowed * float(scale)).astype(dtype))
    assert typed_result.dtype == dtype
    assert compute_psnr(typed_result / scale, result) > minimum_psnr


def test_remove_shadows_rejects_a_list():
    with pytest.raises(tf_faces.UsageError, match="list"):
        tf_faces.remove_shadows([1, 2])


def test_mask_is_white_in_the_shadow_and_black_where_nothing_changes(remover, result, shadowed, shadow_mask):
    mask = remover.mask(shadowed)
    assert mask.shape == (300, 300)
    assert np.median(mask[shadow_mask]) == 255
    assert np.abs(result.astype(int) - shadowed)[mask == 0].max() <= 2


def test_remover_is_thread_safe(remover, shadowed):
    images = [np.roll(shadowed, 5 * shift, axis=1) for shift in range(8)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(remover, images)), [remover(image) for image in images])


def test_compute_colour_shift_matches_cie76():
    before, after = np.random.default_rng(0).random((2, 1, 1, 3), np.float32)
    expected = np.linalg.norm(rgb2lab(before) - rgb2lab(after))
    assert compute_colour_shift(before, after, np.ones((1, 1))) == pytest.approx(expected, rel=2e-3)


def test_remove_shadows_from_file_writes_the_result_and_protects_existing_files(tmp_path, example, result):
    outcome = tf_faces.remove_shadows_from_file(example, tmp_path / "out.png")
    assert outcome.changed
    assert outcome.faces[0].delta_e > 3
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), result)
    with pytest.raises(tf_faces.InputError, match="exists"):
        tf_faces.remove_shadows_from_file(example, tmp_path / "out.png")
    with pytest.raises(tf_faces.InputError, match="overwrite the input"):
        tf_faces.remove_shadows_from_file(tmp_path / "out.png", tmp_path / "out.png", overwrite=True)


def test_remove_shadows_writes_nothing_to_stderr(python, example):
    assert python("-c", f"import tf_faces; tf_faces.remove_shadows({str(example)!r}, fill=0.5)").stderr == ""
