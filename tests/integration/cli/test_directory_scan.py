"""Which files a directory scan excludes, and the exit status when nothing can be processed."""

import os
import stat
from pathlib import Path
from types import SimpleNamespace

import pytest

import tf_faces
from tf_faces import exclusions

pytestmark = pytest.mark.usefixtures("working_directory")

MANAGED_DIRECTORIES = [
    "Photos Library.photoslibrary",
    "$RECYCLE.BIN",
    "$Recycle.Bin",
    "Catalog Previews.lrdata",
    "@eaDir",
    "#recycle",
    "Film.fcpbundle",
    "Viewer.app",
    "System Volume Information",
    "__MACOSX",
]


def list_results():
    return sorted(path.as_posix() for path in Path().rglob("*_deshadowed.*"))


@pytest.mark.parametrize("name", MANAGED_DIRECTORIES)
def test_scan_skips_managed_directory_with_one_line(cli, write_image, name):
    write_image("in/a.jpg")
    write_image(f"in/2024/{name}/originals/b.jpg")
    process = cli("remove", "in")
    assert list_results() == ["in/a_deshadowed.jpg"]
    assert process.stderr.count(f"in/2024/{name}: skipped: ") == 1
    assert process.returncode == 0


@pytest.mark.parametrize("marker", ["Contents/Info.plist", "CACHEDIR.TAG"])
def test_scan_skips_directory_with_marker_file(cli, write_image, marker):
    write_image("in/unknown/Contents/a.jpg")
    Path("in/unknown", marker).touch()
    assert "in/unknown: skipped: " in cli("remove", "in").stderr
    assert list_results() == []


@pytest.mark.parametrize("name", ["Previews", "Recycled art", "app", "lrdata notes"])
def test_scan_reads_directory_with_similar_name(cli, write_image, name):
    write_image(f"in/{name}/a.jpg")
    cli("remove", "in")
    assert list_results() == [f"in/{name}/a_deshadowed.jpg"]


def test_package_is_read_only_when_named_alone(cli, write_image):
    write_image("a.jpg")
    write_image("My.photoslibrary/b.jpg")
    assert "My.photoslibrary: skipped: " in cli("remove", "My.photoslibrary", "a.jpg").stderr
    assert list_results() == ["a_deshadowed.jpg"]
    cli("remove", "My.photoslibrary", "--output=out")
    assert Path("out/b.jpg").exists()


@pytest.mark.parametrize("platform", ["windows", "macos", "linux"])
def test_scan_skips_what_the_platform_marks_hidden(cli, write_image, monkeypatch, platform):
    for name in ("in/visible.jpg", "in/private.jpg", "in/private/a.jpg"):
        write_image(name)
    if platform == "linux":
        Path("in/.hidden").write_text("private\nprivate.jpg\n")
    else:
        flags = {"st_flags": stat.UF_HIDDEN}
        if platform == "windows":
            flags = {"st_file_attributes": stat.FILE_ATTRIBUTE_HIDDEN}
        hidden = SimpleNamespace(**flags)
        monkeypatch.setattr(
            exclusions, "get_file_status", lambda path: hidden if path.stem == "private" else os.lstat(path)
        )
    process = cli("remove", "in")
    assert list_results() == ["in/visible_deshadowed.jpg"]
    assert "in/private: skipped: a hidden directory" in process.stderr
    assert "in/private.jpg: skipped: a hidden file" in process.stderr


@pytest.mark.parametrize("command", ["remove", "light"])
@pytest.mark.parametrize("names", [["a.dng"], ["a.dng", "b.NEF"]])
def test_only_raw_inputs_fail(cli, command, names):
    for name in names:
        Path(name).write_bytes(b"II*\0")
    process = cli(command, *names)
    assert process.returncode == 1
    assert process.stderr.count("export it as TIFF or JPEG") == len(names)


def test_raw_input_beside_processed_input_succeeds(cli, write_image):
    write_image("a.jpg")
    Path("a.dng").write_bytes(b"II*\0")
    assert cli("remove", "a.dng", "a.jpg").returncode == 0


def test_python_interface_rejects_raw_input(write_image):
    Path("a.dng").write_bytes(write_image("preview.tif"))
    with pytest.raises(tf_faces.InputError, match="RAW"):
        tf_faces.remove_shadows_from_file("a.dng", "a.jpg")
