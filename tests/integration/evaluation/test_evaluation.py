import json
import shutil

import cv2
import numpy as np
import pytest

from tf_faces.errors import InputError
from tf_faces.evaluation import metrics
from tf_faces.evaluation.common import list_photos
from tf_faces.geometry.portrait_directories import MASK_SUFFIX
from tf_faces.media.still_image import Photo
from tf_faces.synthesis.video_shadows import cast_shadow, sample_named_shadow


@pytest.fixture
def evaluator(cli, tmp_path):
    """A function that runs `eval` with the given flags, and returns the summary that it prints."""

    def run_eval(*flags):
        completed_process = cli("eval", *flags, f"--output={tmp_path}/scores")
        assert completed_process.returncode == 0, completed_process.stderr
        return json.loads(completed_process.stdout)

    return run_eval


def create_empty_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).touch()


def test_list_photos_sorts_files_before_subdirectories(tmp_path):
    expected_names = ["b.png", "z.JPG", "a/1.png", "a/2.png", "c/1.png"]
    create_empty_files(tmp_path, reversed(expected_names))
    assert list_photos(tmp_path) == [tmp_path / name for name in expected_names]


def test_list_photos_skips_hidden_files_masks_and_other_media_types(tmp_path):
    skipped_names = [".a.png", "._a.png", ".cache/a.png", f"a{MASK_SUFFIX}", "a.npy", "a.mp4", "a.nef"]
    create_empty_files(tmp_path, ["a.png", *skipped_names])
    assert list_photos(tmp_path) == [tmp_path / "a.png"]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("", "no photos to score"), ("missing", "no photos to score"), ("a.mp4", "video"), ("a.nef", "RAW")],
)
def test_list_photos_rejects_path_without_photos(tmp_path, name, expected_message):
    create_empty_files(tmp_path, ["a.mp4", "a.nef"])
    with pytest.raises(InputError, match=expected_message):
        list_photos(tmp_path / name)


def test_compute_auc_matches_manual_calculation():
    # With the appended pair, the positives 1, 0.8 and 0.3 outrank the negatives 0.5, 0.3 and 0 in 3 + 3 + 1.5 of 9.
    auc = metrics.compute_auc(np.array([0.8, 0.3, 0.5, 0.3]), np.array([True, True, False, False]))
    assert auc == pytest.approx(7.5 / 9)


def test_eval_pairs_writes_summary_rows_and_contact_sheet(evaluator, pairs, tmp_path, remover, shadowed, clean):
    (tmp_path / "people.json").write_text('{"eileen": "Collins"}')
    summary = evaluator(f"--pairs={pairs}", f"--people={tmp_path}/people.json")["pairs"]
    assert summary["psnr_input"] == pytest.approx(cv2.PSNR(shadowed, clean), abs=1e-3)
    assert summary["psnr"] == pytest.approx(cv2.PSNR(remover(shadowed), clean), abs=1e-3)
    assert summary["people"]["Collins"]["psnr"] == summary["psnr"]
    assert json.loads((tmp_path / "scores/pairs.jsonl").read_text())["file"] == "eileen/1.png"
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "scores/pairs.png"))[20:320, 604:904, ::-1], clean)


def test_eval_force_corrects_a_face_that_the_gate_rejects(evaluator, tmp_path, remover, clean, shadowed):
    faint = cv2.addWeighted(shadowed, 0.15, clean, 0.85, 0)
    for side in ("input", "gt"):
        (tmp_path / "faint" / side).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / "faint" / side / "1.png"), faint[..., ::-1])
    assert evaluator(f"--pairs={tmp_path}/faint")["pairs"]["psnr"] == 60
    forced_psnr = evaluator(f"--pairs={tmp_path}/faint", "--force")["pairs"]["psnr"]
    assert forced_psnr < 60
    assert forced_psnr == pytest.approx(cv2.PSNR(remover(faint, force=True), faint), abs=1e-3)


def test_eval_pairs_gives_ground_truth_maximum_scores(evaluator, pairs):
    summary = evaluator(f"--pairs={pairs}", f"--results={pairs}/gt")["pairs"]
    assert summary["ssim"] == 1
    assert summary["psnr"] == 60


def test_eval_pairs_reports_missing_result(cli, pairs, tmp_path):
    (tmp_path / "results").mkdir()
    shutil.copy(pairs / "gt/eileen/1.png", tmp_path / "results/2.png")
    completed_process = cli("eval", f"--pairs={pairs}", f"--results={tmp_path}/results")
    assert completed_process.returncode == 1
    assert "1.png" in completed_process.stderr


@pytest.mark.parametrize(("protocol", "expected_psnr", "tolerance"), [("whole", 17.89, 0.006), ("padded", 18.33, 0.04)])
def test_eval_pairs_reproduces_psnr_of_ucb_inputs(evaluator, data, protocol, expected_psnr, tolerance):
    summary = evaluator(f"--pairs={data}/ucb", f"--results={data}/ucb/input", f"--protocol={protocol}")["pairs"]
    assert summary["psnr"] == pytest.approx(expected_psnr, abs=tolerance)


def test_eval_synthetic_reports_gain_and_preserved_detail(evaluator, portraits):
    summary = evaluator(f"--synthetic={portraits}")["synthetic"]
    assert summary["images"] == 10
    assert summary["gain_db"] > 5
    assert set(summary["by_skin"]) == {"darkest", "middle", "lightest"}
    assert summary["detail_kept"] > 0.9
    assert summary["surroundings_delta_e"] < 1


def test_eval_segmentation_scores_labelled_frames(evaluator, tmp_path, clean, landmarks):
    clip_directory = tmp_path / "sfw/clip"
    clip_directory.mkdir(parents=True)
    for frame_index, occluder in enumerate(("hand", "phone", "visor")):
        photo = Photo.from_array(clean)
        matte = cast_shadow(photo, landmarks, sample_named_shadow(occluder, np.random.default_rng(frame_index)))
        cv2.imwrite(str(clip_directory / f"{frame_index}.png"), photo.to_array()[..., ::-1])
        np.save(clip_directory / f"{frame_index}.npy", landmarks)
        if frame_index > 0:
            cv2.imwrite(str(clip_directory / f"{frame_index}_label.png"), np.where(matte > 127, 2, 1).astype(np.uint8))
    summary = evaluator(f"--segmentation={tmp_path}/sfw")["segmentation"]
    assert summary["frames"] == 2
    assert summary["auc"] > 0.85
    assert summary["accuracy"] > 0.85


def test_eval_clips_scores_each_method(evaluator, write_clip, tmp_path, clean):
    clip_path = write_clip(tmp_path / "clip.mp4", [clean] * 2)
    summary = evaluator(f"--clips={clip_path}")["clips"]
    assert list(summary) == ["untouched", "frame_by_frame", "tracking", "sharing", "steadying"]
    for scores in summary.values():
        assert set(scores) == {"psnr", "auc", "flicker"}
