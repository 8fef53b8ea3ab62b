"""`tf-faces remove` on photos, and the usage errors and help of every command."""

import json
import os
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from tf_faces.cli.main import COMMANDS


@pytest.fixture
def album(tmp_path, example, clean):
    """A directory of two shadowed photos, one without a shadow, and one without a face."""
    directory = tmp_path / "album"
    (directory / "sub").mkdir(parents=True)
    shutil.copy(example, directory / "a.png")
    Image.open(example).save(directory / "sub/b.jpg", quality=92)
    Image.fromarray(clean).save(directory / "clean.jpg")
    Image.new("RGB", (80, 60), "blue").save(directory / "sky.jpg")
    return directory


def read_tree(directory):
    """Return the content of each visible file under `directory`, by relative path."""
    paths = [path for path in directory.rglob("[!.]*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_remove_mirrors_directory_and_continues_after_invalid_file(album, tmp_path, cli):
    inputs = read_tree(album)
    (album / "broken.jpg").write_bytes(inputs["sub/b.jpg"][:3000])
    (album / "raw.NEF").write_bytes(b"II*\0")
    (album / "notes.txt").write_text("not a photo")
    (album / "._a.png").write_text("a macOS resource fork")
    process = cli("remove", album, f"--output={tmp_path}/out")
    results = read_tree(tmp_path / "out")
    assert process.returncode == 1
    assert results.keys() == inputs.keys()
    assert {name for name in inputs if results[name] == inputs[name]} == {"clean.jpg", "sky.jpg"}
    lines = process.stderr.splitlines()
    expected_messages = {"broken.jpg": "", "raw.NEF": "RAW", "sky.jpg": "no face", "clean.jpg": "no shadow"}
    for name, expected in expected_messages.items():
        assert [expected in line for line in lines if line.startswith(f"{album / name}: ")] == [True]
    assert len(lines) == 5
    assert lines[-1] == "tf-faces: 2 changed, 1 failed, 1 skipped, 2 unchanged"
    assert read_tree(album).items() >= inputs.items()


def test_remove_resumes_without_reading_results_as_inputs(album, cli):
    assert cli("remove", album, "--mask").returncode == 0
    first_run = read_tree(album)
    (album / "a_deshadowed.png").unlink()
    (album / "sub/b_deshadowed.jpg").write_bytes(b"retouched")
    (album / "sub/b_deshadowed_mask.png").unlink()
    assert "2 skipped" in cli("remove", album, "--mask").stderr
    assert read_tree(album) == first_run | {"sub/b_deshadowed.jpg": b"retouched"}
    assert cli("remove", *album.glob("*.*"), album / "sub", "--overwrite").returncode == 0
    assert read_tree(album) == first_run | {"sub/b_deshadowed.backup-1.jpg": b"retouched"}


def test_remove_excludes_output_directory_inside_input(tmp_path, cli, write_image):
    source = tmp_path / "in"
    write_image(source / "a.png")
    write_image(source / "sub/b.jpg")
    for output in (source / "fixed", source / "fixed", tmp_path / "elsewhere"):
        assert cli("remove", source, f"--output={output}", "--overwrite").returncode == 0
        assert read_tree(output).keys() == {"a.png", "sub/b.jpg"}


def test_remove_never_overwrites_input(album, tmp_path, cli):
    expected = read_tree(album)
    (tmp_path / "link").symlink_to(album)
    for source, output in ((album, album), (album, tmp_path / "link"), (album / "a.png", album / "a.png")):
        process = cli("remove", source, f"--output={output}", "--overwrite")
        assert process.returncode == 1
        assert "would overwrite the input" in process.stderr
    assert read_tree(album) == expected


def test_remove_gives_each_input_distinct_outputs(album, tmp_path, cli):
    shutil.copy(album / "sky.jpg", album / "sub/clean.jpg")
    process = cli("remove", album / "clean.jpg", album / "sub/clean.jpg", f"--output={tmp_path}/out", "--overwrite")
    assert process.returncode == 1
    assert "already the result of" in process.stderr
    assert read_tree(tmp_path / "out") == {"clean.jpg": (album / "clean.jpg").read_bytes()}
    shutil.copy(album / "sub/b.jpg", album / "a.jpg")
    assert cli("remove", album / "a.jpg", album / "a.png", "--mask", f"--output={tmp_path}/masks").returncode == 0
    assert len(read_tree(tmp_path / "masks")) == 4


def test_shards_partition_the_inputs(tmp_path, cli, write_image):
    names = ["a.png", "clean.jpg", "sky.jpg", "sub/b.jpg"]
    for name in names:
        write_image(tmp_path / "in" / name)
    for shard in (1, 2, 3):
        assert cli("remove", tmp_path / "in", f"--shard={shard}/3", f"--output={tmp_path}/{shard}").returncode == 0
    partitions = [list(read_tree(tmp_path / str(shard))) for shard in (1, 2, 3)]
    assert sorted(name for partition in partitions for name in partition) == names
    assert max(map(len, partitions)) < len(names)


def test_remove_writes_mask_comparison_and_report(album, cli, remover, shadowed):
    process = cli("remove", album / "clean.jpg", album / "a.png", "--mask", "--compare", "--report")
    reported_paths = [line.split()[-1] for line in process.stdout.splitlines()]
    assert reported_paths == [str(album / "a.png"), str(album / "clean.jpg")]
    assert float(process.stdout.split()[0]) > 3
    np.testing.assert_array_equal(Image.open(album / "a_deshadowed_mask.png"), remover.mask(shadowed))
    expected_comparison = np.hstack([shadowed, remover(shadowed)])
    np.testing.assert_array_equal(Image.open(album / "a_deshadowed_compare.png"), expected_comparison)


def test_output_extension_selects_format(album, tmp_path, cli):
    for name in ("sub/b.jpg", "sky.jpg"):
        assert cli("remove", album / name, "--output", tmp_path / "out.png", "--overwrite").returncode == 0
        assert Image.open(tmp_path / "out.png").format == "PNG"
    assert "cannot be saved as .mp4" in cli("remove", album / "a.png", f"--output={tmp_path}/out.mp4").stderr


def test_remove_reads_landmark_files_only_when_requested(album, tmp_path, cli, remover, shadowed):
    row = json.loads(cli("landmarks", album / "a.png", "--sidecar").stdout)
    np.testing.assert_allclose(np.load(album / "a.npy"), row["landmarks"], atol=0.01)
    expected = remover(shadowed)
    for index, landmark_source in enumerate(("sidecar", album / "a.npy")):
        output = tmp_path / f"{index}.png"
        assert cli("remove", album / "a.png", f"--landmarks={landmark_source}", f"--output={output}").returncode == 0
        np.testing.assert_array_equal(Image.open(output), expected)
    assert "no .npy or .pts" in cli("remove", album / "sky.jpg", "--landmarks=sidecar").stderr
    assert "outside" in cli("remove", album / "sky.jpg", f"--landmarks={album}/a.npy").stderr
    (album / "a.npy").write_text("damaged")
    assert cli("remove", album / "a.png").returncode == 0


def test_model_flag_accepts_reference_checkpoint(album, tmp_path, cli, data):
    model_flag = f"--model={data}/parity/tsm/ckpt-1"
    assert cli("remove", album / "a.png", model_flag, f"--output={tmp_path}/out.png").returncode == 0
    assert cv2.imread(str(tmp_path / "out.png")).shape == (300, 300, 3)
    assert "no shadow found" in cli("remove", album / "clean.jpg", model_flag).stderr


def test_messages_escape_control_characters_in_file_names(tmp_path, cli):
    (tmp_path / os.fsdecode(b"a\n\x1b[2Jb\xff.jpg")).touch()
    process = cli("remove", tmp_path)
    assert process.returncode == 1
    assert len(process.stderr.splitlines()) == 2
    assert "\x1b" not in process.stderr


@pytest.mark.parametrize(
    ("arguments", "exit_status", "expected"),
    [
        (["remove"], 2, "no input file or directory"),
        (["remov", "a.png"], 2, "did you mean remove"),
        (["remove", "a.png", "--strenght=1"], 2, "Did you mean: strength"),
        (["remove", "a.png", "--strength=9"], 2, "strength must be at most 2; received strength=9"),
        (["remove", "a.png", "--strength=much"], 2, "strength"),
        (["remove", "a.png", "--box=1,2,3"], 2, "X,Y,W,H"),
        (["remove", "a.png", "--box=nan,0,9,9"], 2, "X,Y,W,H"),
        (["remove", "a.png", "--shard=0/2"], 2, "I/N"),
        (["remove", "a.png", "--landmarks=fann"], 2, "auto, fan"),
        (["remove", "a.png", "--output=out.jgp"], 2, "extension"),
        (["remove", ".", "--output=out.jpg"], 2, "need a directory"),
        (["remove", "absent.jpg"], 1, "no such file"),
        (["remove", "a.png", "--model=paper"], 1, "authors'"),
        (["remove", "a.png", "--model=sky.jpg"], 1, "not a tf-faces model"),
        (["remove", "a.png", "--output=sky.jpg/out.png"], 1, "sky.jpg"),
        (["eval"], 2, "--pairs"),
        (["eval", "--clean=.", "--results=."], 2, "requires --pairs"),
        (["train"], 2, "data"),
        (["train", "--flagfile=absent.flags"], 2, "absent.flags"),
    ],
)
def test_invalid_arguments_print_one_line(album, cli, monkeypatch, arguments, exit_status, expected):
    monkeypatch.chdir(album)
    process = cli(*arguments)
    assert process.returncode == exit_status
    assert expected in process.stderr
    assert len(process.stderr.splitlines()) == 1


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_only_command_flags_without_importing_numpy(python, command):
    process = python("-X", "importtime", "-m", "tf_faces", command, "--help")
    assert f"Example: tf-faces {command}" in process.stdout
    assert "numpy" not in process.stderr
    assert ("--strength" in process.stdout) == (command in ("remove", "ui"))
    assert "logtostderr" not in process.stdout
