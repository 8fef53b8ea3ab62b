"""Landmarks, crops and face maps. `reference` is the output of the paper's reference implementation."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import LinearNDInterpolator, RBFInterpolator

from tf_faces.errors import InputError
from tf_faces.geometry import head
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.landmark_files import read_landmarks
from tf_faces.geometry.landmarks import (
    CANONICAL_XY,
    MIRROR_ORDER,
    UV_XYZ,
    compute_face_size,
    compute_roll,
    mirror_landmarks,
    rotate_points,
)
from tf_faces.geometry.maps import BORDER, Mesh, compute_face_region, face_maps, get_sample_grid
from tf_faces.geometry.spline import interpolate_spline
from tf_faces.geometry.triangulation import triangulate_with_opencv

LANDMARKS = CANONICAL_XY * 200 + 50


@pytest.fixture(scope="module")
def reference(data):
    return dict(np.load(data / "parity/geometry.npz"))


def test_landmark_tables_match_reference(data):
    tables = json.loads((data / "parity/landmark_tables.json").read_text())
    np.testing.assert_allclose(UV_XYZ, tables["uv_xyz"], atol=1e-7)
    np.testing.assert_allclose(CANONICAL_XY, tables["canonical_xy"], atol=1e-7)


def test_crop_matches_reference(reference):
    landmarks = reference["landmarks"]
    crop = Crop.from_landmarks(landmarks, 1.4)
    box = [crop.left, crop.top, crop.left + crop.side_length, crop.top + crop.side_length]
    assert box == reference["box"].tolist()
    np.testing.assert_allclose(crop.to_crop(landmarks), reference["crop_landmarks"], atol=1e-6)
    np.testing.assert_allclose(crop.to_mirrored_crop(landmarks), reference["mirrored_landmarks"], atol=1e-6)
    # The outermost pixels interpolate with the image outside the box, where the reference replicates the box's edge.
    pixels = crop.extract_crop(reference["photo"] / np.float32(255), 256)
    np.testing.assert_allclose(pixels[1:-1, 1:-1], reference["crop"][1:-1, 1:-1], atol=1e-4)


@pytest.mark.parametrize("size", [256, 32, 16])
def test_face_maps_match_reference(reference, size):
    crop = Crop.from_landmarks(reference["landmarks"], 1.4)
    for index, transform in enumerate((crop.to_crop, crop.to_mirrored_crop)):
        landmarks = transform(reference["landmarks"])
        for name, values in face_maps(landmarks, size).items():
            np.testing.assert_allclose(values, cv2.resize(reference[name][index], (size, size)), atol=1e-5)
        np.testing.assert_allclose(compute_face_region(landmarks), reference["face_region"][index, ..., 0], atol=1e-5)


def test_mirror_landmarks_preserves_canonical_face():
    assert sorted(MIRROR_ORDER) == list(range(68))
    np.testing.assert_allclose(mirror_landmarks(CANONICAL_XY, 0.99), CANONICAL_XY, atol=0.006)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(-179, 179), st.floats(0.3, 5))
def test_crop_contains_face_limits_roll_and_is_invertible(degrees, scale):
    landmarks = rotate_points(LANDMARKS, degrees) * scale
    crop = Crop.from_landmarks(landmarks, 1.6)
    crop_landmarks = crop.to_crop(landmarks)
    assert crop_landmarks.min() > 0
    assert crop_landmarks.max() < 1
    assert abs(compute_roll(crop_landmarks)) < 20.01
    np.testing.assert_allclose(crop.to_image(crop_landmarks), landmarks, atol=0.01)


def test_rotate_head_moves_landmarks_with_pixels():
    landmarks = LANDMARKS - 22
    image = cv2.circle(np.zeros((256, 256), np.float32), np.rint(landmarks[30]).astype(int).tolist(), 3, 1, -1)
    height = head.estimate_head_depth(landmarks, 256) * compute_face_size(landmarks)
    (rotated_image,), rotated_landmarks = head.rotate_head([image], height, landmarks, 30)
    assert rotated_landmarks[30, 0] > landmarks[30, 0] + 10
    assert abs(np.nonzero(rotated_image > 0.5)[1].mean() - rotated_landmarks[30, 0]) < 2


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "ascii"), ("\r\n", "utf-8-sig")])
def test_read_landmarks_converts_one_based_pts_coordinates(tmp_path, newline, encoding):
    lines = ["version: 1", "n_points:  68", "{", *(f"{x + 1:.4f}\t{y + 1:.4f} " for x, y in LANDMARKS), "}", ""]
    (tmp_path / "a.pts").write_bytes(newline.join(lines).encode(encoding))
    np.testing.assert_allclose(read_landmarks(tmp_path / "a.pts"), [LANDMARKS], atol=1e-3)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(LANDMARKS[:5], id="too_few_points"),
        pytest.param(LANDMARKS / 300, id="normalised_coordinates"),
        pytest.param(LANDMARKS * np.nan, id="nan"),
        pytest.param(LANDMARKS * (1, 0), id="collinear"),
        pytest.param(LANDMARKS.astype(str), id="strings"),
        pytest.param(np.array([{}], object), id="pickled"),
    ],
)
def test_read_landmarks_rejects_invalid_array_and_names_file(tmp_path, content):
    np.save(tmp_path / "invalid.npy", content)
    with pytest.raises(InputError, match=r"invalid\.npy"):
        read_landmarks(tmp_path / "invalid.npy")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("has_border", [False, True])
def test_mesh_matches_scipy(seed, has_border):
    rng = np.random.default_rng(seed)
    vertices = rng.uniform(-0.1, 1.1, (68, 2))
    values = rng.random((68, 3))
    if has_border:  # Its points are collinear and cocircular, and grid points lie on its edges.
        vertices = np.concatenate([vertices / 2 + 0.25, BORDER])
        values = np.concatenate([values, np.zeros((len(BORDER), 3))])
    grid = get_sample_grid(256)
    expected = LinearNDInterpolator(vertices, values, fill_value=0)(grid)
    np.testing.assert_allclose(Mesh(vertices, grid, triangulate_with_opencv).interpolate(values), expected, atol=1e-6)


def test_mesh_accepts_duplicate_vertices():
    vertices = np.concatenate([CANONICAL_XY, CANONICAL_XY[60:], BORDER])
    grid = get_sample_grid(256)
    np.testing.assert_allclose(Mesh(vertices, grid, triangulate_with_opencv).interpolate(vertices), grid, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_interpolate_spline_matches_scipy(seed):
    controls, values, points = np.random.default_rng(seed).random((3, 47, 2))
    expected = RBFInterpolator(controls, values, smoothing=2e-4)(points)
    np.testing.assert_allclose(interpolate_spline(controls, values, points, 2e-4), expected, atol=1e-8)
