import importlib.util

import cv2
import numpy as np
import pytest

import tf_faces
from tf_faces.detection.face_locator import FaceLocator
from tf_faces.detection.tracker import FaceTracker, SceneCutDetector
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.media.still_image import Photo


def compute_landmark_error(actual, expected):
    """Return the mean landmark distance, in face sizes."""
    return np.linalg.norm(actual - expected, axis=1).mean() / compute_face_size(expected)


@pytest.mark.parametrize("degrees", [0, 25, -45, 65, 90, -90, 180])
def test_find_faces_locates_rotated_face(shadowed, landmarks, degrees):
    matrix = cv2.getRotationMatrix2D((150, 130), degrees, 1)
    (face,) = tf_faces.find_faces(cv2.warpAffine(shadowed, matrix, (300, 300)))
    assert compute_landmark_error(face.landmarks, cv2.transform(landmarks[None], matrix)[0]) < 0.06


@pytest.mark.parametrize(("image_width", "face_size"), [(600, 40), (5000, 100), (1500, 400)])
def test_find_faces_locates_small_face_in_large_image(shadowed, landmarks, image_width, face_size):
    scale = face_size / compute_face_size(landmarks)
    matrix = np.array([[scale, 0, image_width / 10], [0, scale, 20]])
    image = cv2.warpAffine(shadowed, matrix, (image_width, image_width * 2 // 3), borderValue=(120,) * 3)
    (face,) = tf_faces.find_faces(image)
    assert compute_landmark_error(face.landmarks, landmarks * scale + matrix[:, 2]) < 0.06


@pytest.mark.parametrize("box", [(98, 70, 198, 180), (125, 0, 300, 300)], ids=["fills_image", "crosses_edge"])
def test_find_faces_locates_face_at_image_edge(clean, landmarks, box):
    left, top, right, bottom = box
    (face,) = tf_faces.find_faces(clean[top:bottom, left:right])
    assert compute_landmark_error(face.landmarks + np.array([left, top]), landmarks) < 0.08


def test_remove_shadows_from_file_finds_every_70_pixel_face_in_24_megapixels(tmp_path, clean, landmarks):
    scale = 70 / np.ptp(landmarks, axis=0).max()
    portrait = cv2.resize(clean, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    image = np.full((4000, 6000, 3), 120, np.uint8)
    for index in range(30):
        image[1000 + 507 * (index // 10) :, 300 + 533 * (index % 10) :][: len(portrait), : len(portrait)] = portrait
    cv2.imwrite(str(tmp_path / "class.jpg"), image[..., ::-1])
    assert len(tf_faces.remove_shadows_from_file(tmp_path / "class.jpg").faces) == 30


@pytest.mark.parametrize(("min_face_size", "expected_count"), [(0, 0), (20, 1)])
def test_min_face_size_lowers_the_limit(clean, min_face_size, expected_count):
    image = np.full((1000, 4000, 3), 120, np.uint8)
    image[500:610, 900:1010] = cv2.resize(clean, (110, 110), interpolation=cv2.INTER_AREA)
    assert len(tf_faces.FaceFinder(min_face_size=min_face_size)(image)) == expected_count


def test_find_faces_is_deterministic_and_sorts_largest_first(data):
    faces = tf_faces.find_faces(data / "photos/2007_007763.jpg")
    repeated_faces = tf_faces.find_faces(data / "photos/2007_007763.jpg")
    areas = [face.box[2] * face.box[3] for face in faces]
    assert len(faces) == 7
    assert areas == sorted(areas, reverse=True)
    np.testing.assert_array_equal([face.landmarks for face in faces], [face.landmarks for face in repeated_faces])


@pytest.mark.parametrize("name", ["photos/no_face/dogs.jpg", "photos/no_face/zebra_stripes.jpg", "formats/pug.heic"])
def test_find_faces_ignores_animals(data, name):
    assert tf_faces.find_faces(data / name) == []


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (11, 13), (200, 200)])
def test_find_faces_returns_empty_list_for_noise(shape):
    assert tf_faces.find_faces(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)) == []


def test_tracker_detects_only_at_cuts_after_lost_tracks_and_once_a_second(clean, landmarks):
    # At 10 frames/s, a moving face is occluded before frame 4 and from frame 16. Frame 13 is a scene cut.
    images = [np.roll(clean if index < 13 else clean[..., ::-1], index, axis=1) for index in range(22)]
    for index in (*range(4), *range(16, 22)):
        images[index][75:175, 100 + index : 196 + index] = images[index][135, 125 + index]
    frames = [Photo.from_array(image) for image in images]
    locator = FaceLocator()
    detection_indices = []

    def find_faces(frame):
        detection_indices.append(frames.index(frame))
        return locator(frame)

    tracker = FaceTracker(find_faces, locator.landmark_fitter)
    tracked_frames = list(tracker((frame, index / 10) for index, frame in enumerate(frames)))

    assert detection_indices == [0, 10, 13, 18]
    assert [list(frame.faces) for frame in tracked_frames] == [[]] * 2 + [[0]] * 11 + [[1]] * 5 + [[]] * 4
    for index in range(4, 13):
        expected = landmarks + np.array([index, 0])
        assert compute_landmark_error(tracked_frames[index].faces[0].landmarks, expected) < 0.04


def test_scene_cut_detector_detects_new_scene_but_not_shadow(clean, shadowed):
    cut_detector = SceneCutDetector()
    images = [clean, clean, shadowed, clean, clean[::-1], clean[::-1]]
    assert [cut_detector(Photo.from_array(image)) for image in images] == [True, False, False, False, True, False]


def test_fan_fitter_uses_cached_face_alignment_weights(tmp_path, example, python):
    program = """
import pathlib, sys, torch, tf_faces
from face_alignment.api import FAN, models_urls
torch.manual_seed(0)
directory = pathlib.Path(torch.hub.get_dir(), "checkpoints")
directory.mkdir(parents=True)
torch.save(FAN(4).state_dict(), directory / models_urls["2DFAN-4"].rsplit("/", 1)[1])
(default_face,) = tf_faces.find_faces(sys.argv[1])
(fan_face,) = tf_faces.FaceFinder("fan")(sys.argv[1])
assert fan_face.landmarks.shape == (68, 2)
assert abs(fan_face.landmarks - default_face.landmarks).mean() > 1
assert abs(fan_face.landmarks - default_face.landmarks.mean(axis=0)).max() < 1.5 * default_face.box[2]
"""
    if importlib.util.find_spec("face_alignment") is None:
        pytest.skip("the `fan` extra is not installed")
    python("-c", program, example, TORCH_HOME=str(tmp_path))
