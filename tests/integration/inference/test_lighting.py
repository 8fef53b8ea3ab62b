"""The `light` command and `estimate_lighting`, with the bundled weights."""

import json
import shutil

import av
import cv2
import numpy as np
import pytest

import tf_faces
from tf_faces.geometry import harmonics, light_subspace
from tf_faces.geometry.landmarks import mirror_landmarks
from tf_faces.geometry.lighting_metrics import compute_angle, compute_class_ranks, compute_shading_error


@pytest.fixture(scope="module")
def light(clean, landmarks):
    return tf_faces.estimate_lighting(clean, landmarks=landmarks)[0]


def parse_records(completed_process):
    return [json.loads(line) for line in completed_process.stdout.splitlines()]


def test_estimate_lighting_mirrors_with_the_photo(clean, landmarks, light):
    (mirrored_light,) = tf_faces.estimate_lighting(clean[:, ::-1], landmarks=mirror_landmarks(landmarks, 300))
    assert compute_shading_error(mirrored_light.sh, harmonics.mirror_light(light.sh)) < 0.005
    assert compute_angle(mirrored_light.direction, light.direction * (-1, 1, 1)) < 2.5


def test_estimate_lighting_rotates_with_the_photo(clean, light):
    (rotated_light,) = tf_faces.estimate_lighting(np.rot90(clean, -1))
    assert compute_angle(rotated_light.direction, light.direction[[1, 0, 2]] * (1, -1, 1)) < 12


def test_estimate_lighting_ignores_exposure(clean, landmarks, light):
    (dim_light,) = tf_faces.estimate_lighting(clean / 255 * 0.4, landmarks=landmarks)
    assert compute_shading_error(dim_light.sh, light.sh) < 0.01


def test_estimate_lighting_detects_a_tint(clean, landmarks, light):
    (blue_light,) = tf_faces.estimate_lighting(clean / 255 * (0.75, 0.85, 1), landmarks=landmarks)
    assert blue_light.sh[2, 0] / blue_light.sh[0, 0] > 1.3 * light.sh[2, 0] / light.sh[0, 0]


def test_light_command_writes_a_record_for_each_face_and_a_preview(tmp_path, cli, clean):
    (tmp_path / "in/sub").mkdir(parents=True)
    photo = np.hstack([clean, clean[:, ::-1]])
    cv2.imwrite(str(tmp_path / "in/sub/pair.png"), photo[..., ::-1])
    cv2.imwrite(str(tmp_path / "in/blank.png"), np.zeros((60, 60), np.uint8))
    (tmp_path / "in/broken.jpg").write_text("no photo")
    expected_lights = tf_faces.estimate_lighting(photo)

    for _ in range(2):  # The second run must ignore the previews that the first wrote into the input directory.
        completed_process = cli("light", tmp_path / "in", f"--preview={tmp_path}/in/previews")
        assert completed_process.returncode == 1
        assert len(completed_process.stderr.splitlines()) == 2
        assert "blank.png: no face found" in completed_process.stderr
        records = parse_records(completed_process)
        for record, expected_light in zip(records, expected_lights, strict=True):
            assert list(record) == ["file", "face", "box", "sh", "direction", "convention", "directionality"]
            np.testing.assert_allclose(record["sh"], expected_light.sh, atol=1e-4)
            expected_direction = light_subspace.fit_key_light(np.array(record["sh"])).apparent_direction
            assert compute_angle(np.array(record["direction"]), expected_direction) < 1

    preview = cv2.imread(str(tmp_path / "in/previews/sub/pair.png.light.png"), cv2.IMREAD_COLOR_RGB)
    drawn_mask = (preview != photo).any(axis=2)
    x, y, width, height = records[0]["box"]
    assert drawn_mask[:, :300].any()
    assert drawn_mask[:, 300:].any()
    assert not drawn_mask[y : y + height, x : x + width].any()


def test_light_command_replaces_its_output_only_with_overwrite(tmp_path, cli, example):
    photo_path = shutil.copy(example, tmp_path / "photo.png")
    output_path = tmp_path / "lights.jsonl"
    assert cli("light", photo_path, f"--output={output_path}", "--convention=dpr").stdout == ""
    assert np.shape(json.loads(output_path.read_text())["sh"]) == (1, 9)
    assert cli("light", photo_path, f"--output={output_path}").returncode == 2
    assert cli("light", photo_path, f"--output={photo_path}", "--overwrite").returncode == 2
    assert cli("light", photo_path, f"--output={output_path}", "--overwrite").returncode == 0
    assert json.loads(output_path.read_text())["convention"] == "tf-faces"
    assert photo_path.read_bytes() == example.read_bytes()


def test_light_command_writes_a_record_for_each_video_frame(tmp_path, cli, clean, light, write_clip):
    records = parse_records(cli("light", write_clip(tmp_path / "clip.mp4", [clean] * 5), f"--preview={tmp_path}"))
    expected_keys = [(index, index / 25, 0) for index in range(5)]
    assert [(record["frame"], record["time"], record["face"]) for record in records] == expected_keys
    assert max(compute_angle(np.array(record["direction"]), light.direction) for record in records) < 6
    with av.open(tmp_path / "clip.mp4.light.mp4") as preview:
        assert len(list(preview.decode(video=0))) == 5


def test_release_0_2_head_rejects_another_encoder(tmp_path, root, cli, example):
    for command in (("light", example), ("export", f"--output={tmp_path}/model")):
        completed_process = cli(*command, f"--model={root}/tests/integration/training/release_0_2/head.npz")
        assert completed_process.returncode == 1
        assert "another shadow encoder" in completed_process.stderr
        assert completed_process.stdout == ""


def test_lighting_is_less_directional_and_more_frontal_with_more_ambient_light():
    side_light = harmonics.project_directional_light(np.array([1.0, 0, 0.2]), np.ones(3))
    uniform_light = np.eye(9)[0] * 2 / np.sqrt(np.pi)
    lights = [
        tf_faces.Lighting(None, light_subspace.compute_visible_light(side_light + ambient * uniform_light))
        for ambient in (0, 1, 9)
    ]
    assert [light.directionality for light in lights] == pytest.approx([1, 0.5, 0.1], abs=0.02)
    assert lights[0].direction[0] > 0.97
    assert 0 < lights[1].direction[0] < 0.6
    assert lights[2].direction[0] == 0


@pytest.mark.parametrize("measure", ["q", "euclidean"])
def test_compute_class_ranks_excludes_the_same_person(measure):
    # The last person's lights are swapped, so they rank first only if that person's faces serve as references.
    directions = np.array([(1, 0, 1), (-1, 0, 1)] * 3 + [(-1, 0, 1), (1, 0, 1)], float)
    lights = np.array([harmonics.project_directional_light(direction, np.ones(3)) for direction in directions])
    ranks = compute_class_ranks(lights, np.tile(["right", "left"], 4), np.repeat(list("abcd"), 2), measure)
    assert ranks.tolist() == [0] * 6 + [1, 1]
