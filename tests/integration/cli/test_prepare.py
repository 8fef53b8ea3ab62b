"""`tf-faces prepare`: the face crops, their names and the report."""

import json
import shutil

import cv2
import numpy as np

import tf_faces
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.geometry.portrait_directories import list_portrait_paths
from tf_faces.synthesis.portraits import load_portrait


def list_face_names(directory):
    return sorted(path.relative_to(directory).as_posix() for path in list_portrait_paths(directory))


def test_prepare_writes_crops_masks_and_report(tmp_path, cli, example, clean):
    photos = tmp_path / "photos"
    masks = tmp_path / "masks"
    output = tmp_path / "faces"
    for directory in (photos, masks):
        (directory / "2024").mkdir(parents=True)
    cv2.imwrite(str(photos / "2024/good.jpg"), cv2.resize(clean[..., ::-1], (900, 900)))
    cv2.imwrite(str(masks / "2024/good.png"), np.tile(np.uint8([255] * 50 + [0] * 50), (100, 1)))
    cv2.imwrite(str(photos / "small.png"), cv2.resize(clean[..., ::-1], (150, 150)))
    cv2.imwrite(str(photos / "blank.png"), np.zeros((99, 99), np.uint8))
    shutil.copy(example, photos / "shadowed.png")
    (photos / "broken.jpg").write_text("no")

    assert "2 kept" in cli("prepare", photos, f"--output={output}").stdout
    process = cli("prepare", photos, f"--output={output}", f"--masks={masks}", "--drop_shadowed")

    rows = map(json.loads, (output / "report.jsonl").read_text().splitlines())
    assert {row["file"].rsplit("/", 1)[1]: row["outcome"] for row in rows} == {
        "good.jpg": "kept",
        "small.png": "too small",
        "blank.png": "no face",
        "shadowed.png": "already shadowed",
        "broken.jpg": "unreadable",
    }
    assert process.returncode == 1
    assert "1 kept" in process.stdout
    (path,) = list_portrait_paths(output)
    saved_landmarks = np.load(path.with_suffix(".npy"))
    (face,) = tf_faces.find_faces(path)
    assert np.abs(saved_landmarks - face.landmarks).mean() < 0.02 * compute_face_size(saved_landmarks)
    person_mask = load_portrait(path, 80).rgba[..., 3]
    assert person_mask[80, 30] == 255
    assert person_mask[80, -30] == 0


def test_prepare_rejects_output_directory_with_other_files(tmp_path, cli, example):
    (tmp_path / "notes.txt").touch()
    assert cli("prepare", example, f"--output={tmp_path}").returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_prepare_keeps_faces_of_photos_with_same_name(tmp_path, cli, clean):
    directories = [tmp_path / name / "DCIM" for name in ("d1", "d2", "d3")]
    for index, directory in enumerate(directories):
        directory.mkdir(parents=True)
        cv2.imwrite(str(directory / "a.png"), clean[..., ::-1] // (index + 1))
    output = tmp_path / "faces"
    assert "2 kept" in cli("prepare", *directories[:2], f"--output={output}").stdout
    expected = {path: path.read_bytes() for path in list_portrait_paths(output)}
    assert "2 kept" in cli("prepare", directories[2], directories[1], f"--output={output}").stdout
    assert list_face_names(output) == ["DCIM/a.png-0.jpg", "DCIM/a.png~2-0.jpg", "DCIM/a.png~3-0.jpg"]
    assert len(set(expected.values())) == 2
    assert {path: path.read_bytes() for path in expected} == expected


def test_prepare_resumes_from_report_without_records(tmp_path, cli, example):
    output = tmp_path / "faces"
    for name in ("d1", "d2"):
        (tmp_path / name).mkdir()
        shutil.copy(example, tmp_path / name / "a.png")
    for _ in range(2):
        cli("prepare", tmp_path / "d1", f"--output={output}")
        shutil.rmtree(output / ".tf-faces")
    assert list_face_names(output) == ["a.png-0.jpg"]
    for _ in range(2):
        cli("prepare", tmp_path / "d2", f"--output={output}")
        assert json.loads((output / "report.jsonl").read_text())["detail"].endswith("a.png~2-0.jpg")
    assert cli("prepare", tmp_path / "typo", f"--output={output}").returncode == 1
    assert "kept" in (output / "report.jsonl").read_text()
