"""Replacing outputs: backups, stale side files, modification times and record versions."""

import hashlib
import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from PIL import Image

import tf_faces
from tf_faces.jobs.publishing import write_recorded_directory

pytestmark = pytest.mark.usefixtures("working_directory")

RESULT = Path("a_deshadowed.bmp")
BACKUP = Path("a_deshadowed.backup-1.bmp")


def list_backups():
    return sorted(path.as_posix() for path in Path().rglob("*.backup-*"))


def downgrade_records(directory):
    """Rewrite each record in format version 1: a bare list, with three fields in each row."""
    for path in Path(directory, ".tf-faces").glob("." + "?" * 32):
        rows = json.loads(path.read_text())["records"]
        path.write_text(json.dumps([{key: row[key] for key in ("source", "settings", "result")} for row in rows]))


@pytest.fixture
def first_run(cli, write_image):
    write_image("a.bmp")
    cli("remove", "a.bmp")


@pytest.fixture
def first_run_with_side_files(cli, shadowed):
    Image.fromarray(shadowed).save("a.bmp")
    cli("remove", "a.bmp", "--mask", "--compare")


def test_overwrite_replaces_unmodified_result_without_backup(cli, write_image, first_run):
    expected = write_image("a.bmp", "red")
    cli("remove", "a.bmp", "--overwrite")
    assert RESULT.read_bytes() == expected
    assert list_backups() == []


@pytest.mark.parametrize("mode", [0o644, 0o444])
def test_overwrite_backs_up_retouched_result(cli, write_image, first_run, mode):
    retouched = write_image(RESULT, "red")
    RESULT.chmod(mode)
    process = cli("remove", "a.bmp", "--overwrite")
    assert process.returncode == 0
    assert process.stderr.count(f"{RESULT}: moved to {BACKUP}") == 1
    assert BACKUP.read_bytes() == retouched
    assert stat.S_IMODE(BACKUP.stat().st_mode) == mode
    assert RESULT.read_bytes() == Path("a.bmp").read_bytes()


@pytest.mark.parametrize("modify", [lambda: RESULT.chmod(0o444), lambda: os.setxattr(RESULT, "user.xdg.tags", b"best")])
def test_overwrite_backs_up_protected_or_tagged_result(cli, first_run, modify):
    modify()
    cli("remove", "a.bmp", "--overwrite")
    assert list_backups() == [str(BACKUP)]


def test_overwrite_backs_up_unrelated_file_with_its_sidecars(cli, write_image):
    write_image("card/a.jpg")
    unrelated = write_image("out/a.jpg", "red")
    Path("out/a.xmp").write_text("stem")
    Path("out/a.jpg.xmp").write_text("name")
    cli("remove", "card", "--output=out", "--overwrite")
    assert Path("out/a.backup-1.jpg").read_bytes() == unrelated
    sidecars = {path.name: path.read_text() for path in Path("out").glob("*.xmp")}
    assert sidecars == {"a.backup-1.xmp": "stem", "a.backup-1.jpg.xmp": "name"}


def test_backup_is_neither_replaced_nor_used_as_input(cli, write_image, first_run):
    versions = []
    for colour in ("red", "green"):
        versions.append(write_image(RESULT, colour))
        cli("remove", ".", "--overwrite")
    assert [Path(name).read_bytes() for name in list_backups()] == versions


def test_overwrite_backs_up_result_retouched_while_the_job_runs(cli, first_run, monkeypatch):
    copy = shutil.copyfileobj

    def copy_and_retouch(source, destination):
        RESULT.write_bytes(b"retouched")
        return copy(source, destination)

    monkeypatch.setattr(shutil, "copyfileobj", copy_and_retouch)
    cli("remove", "a.bmp", "--overwrite")
    assert BACKUP.read_bytes() == b"retouched"


def test_python_overwrite_backs_up_and_logs(write_image, caplog):
    write_image("a.bmp")
    unrelated = write_image(RESULT, "red")
    tf_faces.remove_shadows_from_file("a.bmp", overwrite=True)
    assert BACKUP.read_bytes() == unrelated
    assert f"moved to {BACKUP}" in caplog.text


def test_light_overwrite_backs_up_only_modified_outputs(cli, example):
    command = ("light", example, "--output=light.jsonl", "--preview=previews", "--overwrite")
    cli(*command)
    cli(*command)
    assert list_backups() == []
    for path in (Path("light.jsonl"), *Path("previews").glob("*.png")):
        path.write_text("annotated")
    assert cli(*command).stderr.count("moved to") == 2
    assert [Path(name).read_text() for name in list_backups()] == ["annotated"] * 2


def test_write_recorded_directory_backs_up_only_modified_export(write_image):
    def write_export():
        with write_recorded_directory(Path("model")) as partial:
            write_image(partial / "assets/a.png")

    write_export()
    write_export()
    assert list_backups() == []
    Path("model/assets/labels.txt").write_text("added")
    write_export()
    assert Path("model.backup-1/assets/labels.txt").read_text() == "added"


def test_version_1_record_is_read(cli, write_image):
    def compute_digest(content):
        return hashlib.sha256(content).hexdigest()[:32]

    content = write_image("a.bmp")
    RESULT.write_bytes(content)
    fingerprint = {"content": compute_digest(content), "stamp": "0" * 32}
    Path(".tf-faces").mkdir()
    row = {"source": fingerprint, "settings": {"strength": compute_digest(b"0.5")}, "result": fingerprint}
    Path(".tf-faces", f".{compute_digest(RESULT.name.encode())}").write_text(json.dumps([row]))
    assert "was made with another" in cli("remove", "a.bmp").stderr
    assert cli("remove", "a.bmp", "--overwrite").returncode == 0
    assert list_backups() == []


def test_record_of_unknown_version_leads_to_backup(cli, first_run):
    for path in Path(".tf-faces").iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    cli("remove", "a.bmp", "--overwrite")
    assert list_backups() == [str(BACKUP)]


@pytest.mark.parametrize("record_version", [1, 2])
def test_remake_removes_stale_side_files(cli, first_run_with_side_files, record_version):
    if record_version == 1:
        downgrade_records(".")
    process = cli("remove", "a.bmp", "--strength=0.5", "--overwrite")
    assert list(Path().glob("*.png")) == []
    assert process.stderr.count(": removed") == 2


def test_remake_of_deleted_result_backs_up_retouched_stale_mask(cli, write_image, first_run_with_side_files):
    retouched = write_image("a_deshadowed_mask.png", "red")
    RESULT.unlink()
    tf_faces.remove_shadows_from_file("a.bmp", strength=0.5)
    assert {path.name: path.read_bytes() for path in Path().glob("*.png")} == {
        "a_deshadowed_mask.backup-1.png": retouched
    }


def test_remake_preserves_side_file_of_another_result(cli, shadowed):
    for name in ("a.bmp", "a.png"):
        Image.fromarray(shadowed).save(name)
    cli("remove", "a.bmp", "a.png", "--mask")
    cli("remove", "a.png", "--strength=0.5", "--overwrite")
    assert [path.name for path in Path().glob("*_mask.png")] == ["a_deshadowed_mask.png"]


@pytest.mark.parametrize("is_deleted_first", [False, True])
def test_remade_result_is_copied_by_cp_update(cli, shadowed, is_deleted_first):
    Image.fromarray(shadowed).save("a.bmp")
    os.utime("a.bmp", (10**9, 10**9))
    modification_times = []
    for strength in (1, 0.5, 1):
        if is_deleted_first:
            RESULT.unlink(missing_ok=True)
        cli("remove", "a.bmp", f"--strength={strength}", "--overwrite")
        subprocess.run(["cp", "-pu", RESULT, "copy.bmp"], check=True)
        assert Path("copy.bmp").read_bytes() == RESULT.read_bytes()
        modification_times.append(RESULT.stat().st_mtime - 10**9)
    assert modification_times == [0, 2, 4]  # rsync compares whole seconds, and FAT stores even ones.


def test_identical_remake_preserves_modification_time(cli, first_run):
    cli("remove", "a.bmp", "--overwrite")
    assert RESULT.stat().st_mtime_ns == Path("a.bmp").stat().st_mtime_ns
