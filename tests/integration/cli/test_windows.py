"""The behaviours of Windows that differ from POSIX, each simulated."""

import errno
import io
import os
import re
import stat
import sys
from pathlib import Path, PurePosixPath, PureWindowsPath

import cv2
import numpy as np
import pytest

from tf_faces.cli.main import main
from tf_faces.jobs.removal_plan import get_shard_index
from tf_faces.media.opencv_reader import read_with_opencv

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def windows_read_only(monkeypatch):
    """Windows neither deletes nor replaces a read-only file."""
    unlink = os.unlink
    replace = os.replace

    def check_writable(path):
        if os.path.lexists(path) and not os.lstat(path).st_mode & stat.S_IWUSR:
            raise PermissionError(errno.EACCES, "Access is denied", str(path))

    monkeypatch.setattr(os, "unlink", lambda path, **options: check_writable(path) or unlink(path, **options))
    monkeypatch.setattr(os, "replace", lambda source, target: check_writable(target) or replace(source, target))


@pytest.fixture
def zero_inodes(monkeypatch):
    """A network drive reports st_ino == 0 for every file."""
    get_status = os.stat

    def get_status_without_inode(*arguments, **options):
        fields, named_fields = get_status(*arguments, **options).__reduce__()[1]
        return os.stat_result((fields[0], 0, *fields[2:]), named_fields)

    monkeypatch.setattr(os, "stat", get_status_without_inode)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("trip [1]/*.jpg", ["a.jpg", "b.jpg"]), ("trip [1]/?.png", ["c.png"]), ("*/*.jpg", ["a.jpg", "b.jpg"])],
)
def test_wildcards_are_expanded_without_a_shell(cli, write_image, pattern, expected):
    for name in ("a.jpg", "b.jpg", "c.png", ".hidden.jpg", "../$RECYCLE.BIN/d.jpg"):
        write_image(os.path.normpath(f"trip [1]/{name}"))
    assert cli("remove", pattern, "--output=out").returncode == 0
    assert sorted(path.name for path in Path("out").iterdir() if path.is_file()) == expected


def test_wildcard_without_match_fails(cli):
    process = cli("remove", "*.jpg")
    assert process.returncode == 1
    assert process.stderr == "*.jpg: no such file\n"


def test_report_is_written_to_cp1252_stream(remover, example, monkeypatch):
    Path("写真é.png").write_bytes(example.read_bytes())
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    assert main(["remove", "写真é.png", "--report"]) == 0
    assert stream.buffer.getvalue().decode("cp1252").endswith("\\u5199\\u771fé.png\n")


def test_remove_runs_without_standard_streams(remover, write_image, monkeypatch):
    write_image("in/a.jpg")
    write_image("in/b.jpg")
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["remove", "in", "--output=out"]) == 0
    assert len(list(Path("out").glob("*.jpg"))) == 2


def test_read_only_input_leaves_no_temporary_file_and_can_be_remade(cli, write_image, windows_read_only):
    write_image("a.jpg")
    Path("a.jpg").chmod(0o444)
    for flags in (["--mask"], ["--overwrite", "--strength=0.5"]):
        assert cli("remove", "a.jpg", *flags).returncode == 0
        assert list(Path().rglob(".partial-*")) == []
        assert stat.S_IMODE(Path("a_deshadowed.jpg").stat().st_mode) == 0o444
    assert sorted(path.name for path in Path().glob("a*")) == ["a.jpg", "a_deshadowed.jpg"]


def test_zero_inodes_do_not_make_distinct_files_equal(cli, write_image, zero_inodes):
    write_image("in/a.jpg")
    write_image("in/nested/b.jpg")
    Path("out").mkdir()
    for flags in ([], ["--overwrite"]):
        assert cli("remove", "in", "--output=out", *flags).stderr.endswith("tf-faces: 2 unchanged\n")


def test_zero_inodes_still_protect_the_input(cli, write_image, zero_inodes):
    write_image("in/a.jpg")
    assert "would overwrite the input" in cli("remove", "in", "--output=in/../in", "--overwrite").stderr


def test_shard_index_is_the_same_on_every_platform():
    def get_indices(path_type, directory):
        return [get_shard_index(path_type(directory, f"{number}.jpg"), 7) for number in range(20)]

    expected = get_indices(PurePosixPath, "2024/caf\u00e9")
    assert get_indices(PureWindowsPath, "2024\\caf\u00e9") == expected
    assert get_indices(PurePosixPath, "2024/cafe\u0301") == expected  # macOS may decompose names.


@pytest.mark.parametrize("suffix", [".png", ".hdr"])
def test_read_with_opencv_opens_non_ascii_path(monkeypatch, suffix):
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH
    pixels = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    cv2.imwrite(f"a{suffix}", pixels.astype(np.float32) if suffix == ".hdr" else pixels)
    expected = cv2.imread(f"a{suffix}", flags)
    path = Path(f"a{suffix}").rename(f"写真{suffix}")
    monkeypatch.setattr(cv2, "imread", lambda *_: None)  # What Windows returns for this path.
    np.testing.assert_array_equal(read_with_opencv(path, flags), expected)


@pytest.mark.parametrize("package", ["evaluation", "synthesis", "web", "jobs", "media", "inference", "training"])
def test_package_passes_no_path_to_opencv(root, package):
    sources = list((root / "tf_faces" / package).rglob("*.py"))
    assert sources
    assert [path.name for path in sources if re.search(r"cv2\.im(read|write)\(", path.read_text("utf-8"))] == []
