"""Triage with `remove`: `--dry_run`, `--changed_only`, `--report` and `--report_json`."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from tf_faces.jobs import remove_batch

pytestmark = pytest.mark.usefixtures("working_directory")
COMMAND = ("remove", "in", "--output=out")


@pytest.fixture
def job_directory(working_directory, example, clean, write_image):
    write_image("in/blank.png")
    shutil.copy(example, "in/shadow.png")
    Image.fromarray(clean).save("in/clean.png")


def take_snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def list_results():
    return sorted(path.name for path in Path("out").glob("[!.]*"))


def test_dry_run_writes_nothing_and_predicts_the_run(cli, job_directory):
    Path("in/shadow.xmp").write_text("<rating/>")
    before = take_snapshot()
    dry_run = cli(*COMMAND, "--dry_run", "--report", "--mask")
    assert take_snapshot() == before
    assert "in/shadow.png: would write out/shadow.png" in dry_run.stderr
    assert dry_run.stderr.endswith("tf-faces: 1 changed, 2 unchanged (dry run)\n")
    assert cli(*COMMAND, "--report").stdout == dry_run.stdout

    Path("out/shadow.xmp").unlink()
    before = take_snapshot()
    assert "would write out/shadow.xmp" in cli(*COMMAND, "--dry_run").stderr
    assert "would save its edit" in cli("remove", "in/clean.png", "--output=out", "--force", "--dry_run").stderr
    assert take_snapshot() == before


def test_changed_only_omits_unchanged_files_and_resumes_without_models(
    cli, job_directory, write_clip, clean, monkeypatch
):
    write_clip("in/clip.mp4", [clean] * 2)
    Path("in/clean.xmp").write_text("<rating/>")
    assert cli(*COMMAND, "--changed_only", "--mask").returncode == 0
    assert list_results() == ["shadow.png", "shadow_mask.png"]
    with monkeypatch.context() as patch:
        patch.delattr(remove_batch, "create_processor")
        assert cli(*COMMAND, "--changed_only", "--mask").stderr == "tf-faces: 4 skipped\n"
    cli(*COMMAND, "--changed_only", "--strength=0", "--overwrite")
    assert list_results() == []
    cli(*COMMAND, "--strength=0")
    assert list_results() == ["blank.png", "clean.png", "clean.xmp", "clip.mp4", "shadow.png"]


@pytest.mark.parametrize("saved_outcomes", ["intact", "missing", "damaged"])
def test_reports_cover_skipped_files(cli, job_directory, saved_outcomes):
    Path("in/broken.jpg").write_text("broken")
    command = (*COMMAND, "--report", "--report_json=report.json")
    expected_rows = cli(*command).stdout
    expected = json.loads(Path("report.json").read_text())
    assert [(face["file"], face["changed"], face["delta_e"] > 0) for face in expected["faces"]] == [
        ("in/clean.png", False, False),
        ("in/shadow.png", True, True),
    ]
    assert [file["status"] for file in expected["files"]] == ["unchanged", "failed", "unchanged", "changed"]
    for path in Path("out/.tf-faces").glob("*.outcome"):
        if saved_outcomes == "missing":
            path.unlink()
        elif saved_outcomes == "damaged":
            path.write_text('{"version": 1, "faces": 3}')

    assert cli(*command).stdout == expected_rows
    actual = json.loads(Path("report.json").read_text())
    assert actual["faces"] == expected["faces"]
    assert [file["status"] for file in actual["files"]] == ["skipped", "failed", "skipped", "skipped"]


@pytest.mark.parametrize("name", ["in/blank.png", "takeout.json", "link.json"])
def test_report_json_replaces_no_other_file(cli, job_directory, name):
    Path("takeout.json").write_text('{"title": "blank.png"}')
    Path("link.json").symlink_to("in/blank.png")
    before = take_snapshot()
    assert cli(*COMMAND, f"--report_json={name}", "--overwrite").returncode == 2
    assert take_snapshot() == before
