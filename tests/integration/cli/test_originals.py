"""No command overwrites an original, or mistakes one input's result for another's."""

import dataclasses
import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tf_faces
from tf_faces.detection.options import FaceOptions
from tf_faces.jobs.atomic_outputs import create_provenance_record, write_job_outputs
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.publishing import write_recorded_directory
from tf_faces.jobs.removal_plan import plan_removal
from tf_faces.options import option
from tf_faces.runtime.model_file import ModelFile, resolve_model_path

pytestmark = pytest.mark.usefixtures("working_directory")

OLD_TIMESTAMP_NS = 1_000_000_000_123_456_789


def list_paths():
    """Return every path in the working directory except the provenance records."""
    return sorted(str(path) for path in Path().rglob("*") if ".tf-faces" not in path.parts)


def set_old_timestamp(path):
    os.utime(path, ns=(OLD_TIMESTAMP_NS, OLD_TIMESTAMP_NS))


def assert_failure(process, *substrings):
    """Assert that the exit status is 1, and that one line of standard error contains all of `substrings`."""
    assert process.returncode == 1
    assert any(all(substring in line for substring in substrings) for line in process.stderr.splitlines())


def test_remove_preserves_original_in_output_directory_inside_input(cli, write_image):
    write_image("lib/a.jpg")
    other_input = write_image("lib/b.jpg")
    original = write_image("lib/best/a.jpg", "red")
    for _ in range(2):
        process = cli("remove", "lib", "--output=lib/best", "--overwrite")
        assert_failure(process, "lib/a.jpg: lib/best/a.jpg exists", "move")
        assert "1 unchanged" in process.stderr
        assert "lib/best/a.jpg: left out" in process.stderr
        assert "lib/best/b.jpg: " not in process.stderr
    assert Path("lib/best/a.jpg").read_bytes() == original
    assert Path("lib/best/b.jpg").read_bytes() == other_input
    replacement = write_image("lib/best/b.jpg", "green")
    assert "2 failed" in cli("remove", "lib", "--output=lib/best", "--overwrite").stderr
    assert Path("lib/best/b.jpg").read_bytes() == replacement


@pytest.mark.parametrize("name", ["a_deshadowed.jpg", "a_deshadowed_mask.png"])
@pytest.mark.parametrize("is_explicit", [True, False])
def test_remove_preserves_original_named_like_result(cli, write_image, name, is_explicit):
    write_image("a.jpg")
    original = write_image(name, "red")
    process = cli("remove", *(["a.jpg", name] if is_explicit else ["."]), "--mask", "--overwrite")
    assert_failure(process, "a.jpg: ", name)
    assert f"{name}: left out" in process.stderr
    assert Path(name).read_bytes() == original


def test_remove_preserves_result_named_as_input(cli, write_image):
    expected = write_image("a.jpg")
    cli("remove", "a.jpg")
    write_image("a.jpg", "red")
    assert_failure(cli("remove", "a.jpg", "a_deshadowed.jpg", "--overwrite"), "would overwrite the input")
    assert Path("a_deshadowed.jpg").read_bytes() == expected


def test_remove_detects_different_input_with_same_name(cli, write_image):
    first = write_image("card1/IMG_0001.JPG")
    second = write_image("card2/IMG_0001.JPG", "red")
    assert cli("remove", "card1", "--output=fixed").returncode == 0
    assert_failure(cli("remove", "card2", "--output=fixed"), "card2/IMG_0001.JPG", "another file", "--overwrite")
    assert Path("fixed/IMG_0001.JPG").read_bytes() == first
    assert cli("remove", "card2", "--output=fixed", "--overwrite").returncode == 0
    assert Path("fixed/IMG_0001.JPG").read_bytes() == second


def test_remove_detects_edit_with_same_size_and_mtime(cli, write_image):
    write_image("a.bmp")
    set_old_timestamp("a.bmp")
    cli("remove", "a.bmp")
    write_image("a.bmp", "red")
    set_old_timestamp("a.bmp")
    assert_failure(cli("remove", "a.bmp"), "edited")


def test_remove_resumes_after_directories_are_copied(cli, write_image):
    write_image("old/card/a.jpg")
    cli("remove", "old/card", "--output=old/fixed")
    shutil.copytree("old", "new", copy_function=shutil.copyfile)
    process = cli("remove", "new/card", "--output=new/fixed", "--report", "--strength=1.00")
    assert process.returncode == 0
    assert process.stderr.splitlines()[-1] == "tf-faces: 1 skipped"


@pytest.mark.parametrize("flag", ["--strength=0.5", "--strength=0", "--force", "--box=0,0,9,9", "--landmarks=sidecar"])
def test_remove_detects_changed_setting(cli, write_image, flag):
    write_image("a.jpg")
    cli("remove", "a.jpg")
    assert_failure(cli("remove", "a.jpg", flag), f"another {flag.partition('=')[0]};", "--overwrite")


def test_new_option_invalidates_record_only_when_set(cli, write_image):
    @dataclasses.dataclass(frozen=True)
    class ExtendedOptions(RemoveOptions):
        glow: float = option(0.0, "")

    write_image("a.jpg")
    cli("remove", "a.jpg")
    (without_option,) = plan_removal([Path("a.jpg")], ExtendedOptions(glow=0), FaceOptions()).excluded
    (with_option,) = plan_removal([Path("a.jpg")], ExtendedOptions(glow=1), FaceOptions()).excluded
    assert without_option.status == "skipped"
    assert with_option.status == "failed"
    assert "--glow" in with_option.reason


def test_settings_identify_model_and_landmark_files_by_content(cli, example, landmarks):
    shutil.copy(example, "a.png")
    np.save("a.npy", landmarks)
    Path("run").mkdir()
    shutil.copy(resolve_model_path("gate"), "run/best.npz")
    assert cli("remove", "a.png", "--landmarks=sidecar").returncode == 0
    assert "up to date" in cli("remove", "a.png", "--landmarks=sidecar", "--gate=run").stderr
    dataclasses.replace(ModelFile.load(resolve_model_path("gate")), arrays={}).save(Path("run/best.npz"))
    np.save("a.npy", landmarks + 1)
    assert_failure(cli("remove", "a.png", "--landmarks=sidecar", "--gate=run"), "another --gate, --landmarks")


@pytest.mark.parametrize("record", [None, "", "[]", '[{"source": 1}]'])
def test_remove_requires_overwrite_for_result_without_record(cli, write_image, record):
    write_image("card/a.jpg")
    cli("remove", "card", "--output=fixed")
    (record_path,) = Path("fixed/.tf-faces").glob("." + "?" * 32)
    if record is None:
        record_path.unlink()
    else:
        record_path.write_text(record)
    assert_failure(cli("remove", "card", "--output=fixed"), "no record", "--overwrite")
    assert cli("remove", "card", "--output=fixed", "--overwrite").returncode == 0
    assert cli("remove", "card", "--output=fixed").returncode == 0


def test_remove_reports_modified_result(cli, write_image):
    write_image("card/a.jpg")
    cli("remove", "card", "--output=fixed")
    modified = write_image("fixed/a.jpg", "red")
    assert_failure(cli("remove", "card", "--output=fixed"), "changed since")
    assert Path("fixed/a.jpg").read_bytes() == modified


def test_remove_adds_mask_only_to_result_with_same_settings(cli, shadowed):
    Image.fromarray(shadowed).save("a.jpg")
    cli("remove", "a.jpg")
    assert cli("remove", "a.jpg", "--mask", "--strength=2").returncode == 1
    assert list(Path().glob("*.png")) == []
    assert "wrote a_deshadowed_mask.png" in cli("remove", "a.jpg", "--mask").stderr


def test_remove_skips_result_of_python_interface(cli, write_image):
    write_image("a.jpg")
    tf_faces.remove_shadows_from_file("a.jpg", strength=2, box=(0, 0, 9, 9))
    assert "up to date" in cli("remove", "a.jpg", "--strength=2", "--box=0,0,9,9").stderr


def test_record_contains_only_digests(cli, write_image):
    write_image("clinic/anna.jpg")
    set_old_timestamp("clinic/anna.jpg")
    cli("remove", Path("clinic/anna.jpg").absolute(), "--output=shared/1.jpg", f"--gate={resolve_model_path('gate')}")
    (record,) = json.loads(next(Path("shared/.tf-faces").glob("." + "?" * 32)).read_text())["records"]
    assert record.pop("time_offset") == 0
    values = [record.pop("owner"), *(value for part in record.values() for value in part.values())]
    assert {len(bytes.fromhex(value)) for value in values} == {16}


def test_concurrent_jobs_with_different_inputs_do_not_share_output(write_image):
    write_image("card1/a.jpg")
    write_image("card2/a.jpg", "red")

    def create_plan(directory):
        return plan_removal([Path(directory)], RemoveOptions(Path("fixed")), FaceOptions())

    (first_job,) = create_plan("card1").pending.values()
    (second_job,) = create_plan("card2").pending.values()
    with (
        pytest.raises(OSError, match=r"fixed/a\.jpg"),
        write_job_outputs(second_job, create_provenance_record(second_job)) as slower,
    ):
        slower.result.write_text("second")
        with write_job_outputs(first_job, create_provenance_record(first_job)) as faster:
            faster.result.write_text("first")
    assert Path("fixed/a.jpg").read_text() == "first"
    assert create_plan("card1").excluded[0].status == "skipped"
    assert create_plan("card2").excluded[0].status == "failed"


def test_outputs_inherit_permissions_and_mtime(cli, write_image, example, shadowed, write_clip):
    write_image("in/private/blank.jpg")
    Path("in/private").chmod(0o700)
    shutil.copy(example, "in/face.png")
    write_clip("in/clip.mp4", [shadowed] * 2)
    modes = {"private/blank.jpg": 0o600, "face.png": 0o640, "clip.mp4": 0o400}
    for name, mode in modes.items():
        Path("in", name).chmod(mode)
        set_old_timestamp(Path("in", name))
    assert cli("remove", "in", "--output=out", "--mask", "--compare", "--force").returncode == 0
    assert cli("light", "in/face.png", "--preview=out").returncode == 0
    assert cli("prepare", "in/face.png", "--output=faces").returncode == 0
    assert cli("landmarks", "in/face.png", "--sidecar").returncode == 0
    for name, mode in modes.items():
        outputs = list(Path("out").glob(name[:-4] + "*"))
        if name == "face.png":
            outputs += [*Path("faces/in").glob("face*"), Path("in/face.npy")]
        assert len(outputs) == {"private/blank.jpg": 1, "face.png": 7, "clip.mp4": 3}[name]
        assert {stat.S_IMODE(path.stat().st_mode) for path in outputs} == {mode}
        assert {path.stat().st_mtime_ns for path in outputs} == {OLD_TIMESTAMP_NS}
    assert stat.S_IMODE(Path("out/private").stat().st_mode) == 0o700


def test_landmarks_writes_separate_sidecars_for_photos_with_same_stem(cli, clean, landmarks):
    Image.fromarray(clean).save("a.JPG")
    Image.fromarray(np.roll(clean, 40, axis=1)).save("a.png")
    np.save("a.npy", landmarks)
    assert_failure(cli("remove", "a.png", "--landmarks=sidecar"), "a.npy may belong to a.JPG", "a.png.npy")
    rows = [json.loads(line) for line in cli("landmarks", ".", "--sidecar").stdout.splitlines()]
    assert [row["file"] for row in rows] == ["a.JPG", "a.png"]
    for row in rows:
        (face,) = tf_faces.FaceFinder("sidecar")(row["file"])
        np.testing.assert_allclose(face.landmarks, row["landmarks"], atol=0.01)


def test_light_preserves_earlier_output_if_every_input_fails(cli, example):
    output = Path("l.jsonl")
    assert cli("light", example, "--output=l.jsonl").returncode == 0
    expected = output.read_text()
    Path("broken.jpg").write_text("no photo")
    for name in ("typo.jpg", "broken.jpg"):
        assert cli("light", name, "--output=l.jsonl", "--overwrite").returncode == 1
        assert output.read_text() == expected
    output.chmod(0o600)
    assert cli("light", ".", example, "--output=l.jsonl", "--overwrite", "--convention=dpr").returncode == 1
    assert "dpr" in output.read_text()
    assert stat.S_IMODE(output.stat().st_mode) == 0o600


def test_light_preserves_unrelated_files(cli, write_image, example):
    Path("in").mkdir()
    shutil.copy(example, "in/a.png")
    shutil.copy(example, "no_extension")
    Path("in/notes.txt").write_text("notes")
    original = write_image("in/a.png.light.png")
    assert cli("light", "in", "--output=in/notes.txt", "--overwrite").returncode == 2
    assert cli("light", "no_extension", "--output=no_extension", "--overwrite").returncode == 2
    assert_failure(cli("light", "in", "--preview=in", "--overwrite"), "a.png.light.png exists")
    assert Path("in/notes.txt").read_text() == "notes"
    assert Path("in/a.png.light.png").read_bytes() == original
    assert cli("light", "in/a.png", "--preview=previews").returncode == 0
    write_image("other/a.png")
    assert_failure(cli("light", "other", "--preview=previews"), "another file")


def test_output_flag_writes_through_symlink(cli, write_image, example):
    original = write_image("a.jpg")
    Path("targets").mkdir()
    for name in ("result.jpg", "l.jsonl"):
        Path(name).symlink_to(f"targets/{name}")
    assert cli("remove", "a.jpg", "--output=result.jpg").returncode == 0
    assert cli("light", example, "--output=l.jsonl").returncode == 0
    assert Path("result.jpg").is_symlink()
    assert Path("targets/result.jpg").read_bytes() == original
    assert Path("l.jsonl").is_symlink()
    assert json.loads(Path("targets/l.jsonl").read_text())["face"] == 0


def test_remove_rejects_symlink_at_default_output_path(cli, write_image):
    write_image("a.jpg")
    expected = write_image("targets/original.jpg", "red")
    Path("a_deshadowed.jpg").symlink_to("targets/original.jpg")
    assert_failure(cli("remove", "a.jpg", "--overwrite"), "a_deshadowed.jpg is a link")
    assert Path("a_deshadowed.jpg").is_symlink()
    assert Path("targets/original.jpg").read_bytes() == expected


def test_output_pipe_is_never_replaced(cli, example):
    pipes = [Path("l.jsonl"), Path("result.png"), Path("model.tflite")]
    for pipe in pipes:
        os.mkfifo(pipe)
    with os.fdopen(os.open("l.jsonl", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert cli("light", example, "--output=l.jsonl").returncode == 0
        assert json.loads(reader.read())["face"] == 0
    assert json.loads(cli("light", example, "--output=/dev/stdout").stdout)["face"] == 0
    assert_failure(cli("remove", example, "--output=result.png", "--overwrite"), "result.png is a pipe")
    assert cli("export", "--output=model.tflite", "--overwrite").returncode == 2
    assert all(pipe.is_fifo() for pipe in pipes)


def test_write_recorded_directory_replaces_only_on_success(write_image):
    with write_recorded_directory(Path("model")) as partial:
        write_image(partial / "old.png")
    with pytest.raises(FileNotFoundError, match="'model'"), write_recorded_directory(Path("model")) as partial:
        write_image(partial / "new.png")
        (partial / "absent/file").touch()
    assert list_paths() == ["model", "model/old.png"]
    with write_recorded_directory(Path("model")) as partial:
        write_image(partial / "new.png")
    assert list_paths() == ["model", "model/new.png"]


def test_export_preserves_directory_that_resembles_saved_model(cli, write_image):
    write_image("site/assets/logo.png")
    assert cli("export", "--output=site", "--overwrite").returncode == 2
    assert Path("site/assets/logo.png").exists()


@pytest.mark.parametrize(
    "command",
    [
        "remove a.jpg --output=x.jp2",
        "remove a.jpg --output=x.h5",
        "remove . --output=x.jp2",
        "remove . --output=x.zip",
        "light a.jpg --output=x.csv",
        "light a.jpg --preview=x.png",
        "prepare a.jpg --output=x.npz",
        "export --output=x.onnx",
        "export --output=x.h5",
    ],
)
def test_output_flag_rejects_unsupported_extension(cli, write_image, command):
    write_image("a.jpg")
    process = cli(*command.split())
    assert process.returncode == 2
    assert len(process.stderr.splitlines()) == 1
    assert list(Path().iterdir()) == [Path("a.jpg")]


@pytest.mark.parametrize(("source", "directory"), [("in/a.jpg", "2024.05"), ("in/a.jpg", "try.v2"), ("in", "in.fixed")])
def test_output_flag_accepts_directory_name_with_dot(cli, write_image, source, directory):
    write_image("in/a.jpg")
    assert cli("remove", source, f"--output={directory}").returncode == 0
    assert Path(directory, "a.jpg").is_file()
