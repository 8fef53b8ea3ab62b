"""Fill light, with the bundled weights."""

import numpy as np
import pytest
from PIL import Image

import tf_faces


def test_fill_brightens_the_dark_cheek_and_preserves_the_lit_cheek(remover, side_lit_face, landmarks):
    photo, dark_mask, lit_mask = side_lit_face
    half_result = remover(photo, 0, fill=0.5, landmarks=landmarks)
    full_result = remover(photo, 0, fill=1, landmarks=landmarks)
    assert half_result[dark_mask].mean() > 1.05 * photo[dark_mask].mean()
    assert full_result[dark_mask].mean() > half_result[dark_mask].mean()
    assert full_result[dark_mask].mean() < photo[lit_mask].mean()
    assert full_result[lit_mask].mean() == pytest.approx(photo[lit_mask].mean(), rel=0.02)


def test_fill_flag_bypasses_the_gate_on_a_photo(tmp_path, cli, remover, side_lit_face):
    photo, dark_mask, _ = side_lit_face
    Image.fromarray(photo).save(tmp_path / "a.png")
    assert cli("remove", tmp_path / "a.png", "--strength=0", "--fill=1", "--mask").returncode == 0
    np.testing.assert_array_equal(Image.open(tmp_path / "a_deshadowed.png"), remover(photo, 0, fill=1))
    assert np.array(Image.open(tmp_path / "a_deshadowed_mask.png"))[dark_mask].mean() > 100


def test_fill_bypasses_the_gate_on_a_video(tmp_path, remover, side_lit_face, write_clip):
    video_path = write_clip(tmp_path / "clip.mp4", [side_lit_face.photo] * 3)
    assert remover.file(video_path, strength=0, fill=1).changed


def test_fill_leaves_a_softly_lit_face_unless_forced(remover, clean):
    gated_change, forced_change = (
        np.abs(remover(clean, 0, fill=1, force=force).astype(int) - clean).max() for force in (False, True)
    )
    assert gated_change <= 4
    assert forced_change > 4 * gated_change


def test_fill_rejects_a_value_above_one(remover, side_lit_face):
    with pytest.raises(tf_faces.UsageError, match="fill"):
        remover(side_lit_face.photo, fill=2)


def test_release_0_2_model_runs_but_rejects_fill(root, cli, example, tmp_path):
    flags = [f"--model={root}/tests/integration/training/release_0_2/compact.npz", f"--output={tmp_path}"]
    completed_process = cli("remove", example, "--fill=1", *flags)
    assert completed_process.returncode == 2
    assert "no fill light" in completed_process.stderr
    assert cli("remove", example, *flags).returncode == 0
    assert (tmp_path / example.name).is_file()
