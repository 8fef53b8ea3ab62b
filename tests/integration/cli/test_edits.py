"""Saved edits: how `remove`, the Python interface and a review job read and write them."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import tf_faces
from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError
from tf_faces.jobs.edited_correction import PhotoCorrector
from tf_faces.jobs.edits import Edit, EditStore, FaceEdit, Stroke, compute_content_key, get_default_edit_directory
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.remove_batch import create_processor
from tf_faces.jobs.review_job import ReviewJob
from tf_faces.media.photo_reader import read_photo

pytestmark = pytest.mark.usefixtures("working_directory")
EDIT = Edit(strength=1.3, strokes=[Stroke("erase", 15, 0.5, [(100, 90), (200, 130)])])
STORE = EditStore(get_default_edit_directory(Path("out")))


@pytest.fixture
def job_directory(working_directory, example, write_image):
    """in/day/a.png has a shadow, and in/b.png has no face."""
    write_image("in/b.png")
    Path("in/day").mkdir()
    shutil.copy(example, "in/day/a.png")


def save_edit(edit, store=STORE):
    store.save(compute_content_key("in/day/a.png"), edit)


def read_result(directory="out"):
    return Path(directory, "day/a.png").read_bytes()


def test_review_job_writes_the_same_bytes_as_remove_and_is_up_to_date(cli, job_directory):
    options = RemoveOptions(Path("out"))
    processor = create_processor(options, FaceOptions())
    job = ReviewJob([Path("in")], options, FaceOptions())
    blank, item = job.photos
    corrector = PhotoCorrector(processor, read_photo(item.path), item.path)
    assert not job.write_result(blank, Edit(), processor).changed
    for edit in (Edit(strength=0.2), EDIT):
        job.get_edit_store(item).save(compute_content_key(item.path), edit)
        assert job.write_result(item, edit, processor, corrector).changed
    assert job.write_result(item, EDIT, processor, corrector) is None
    assert cli("remove", "in", "--output=out").stderr == "tf-faces: 2 skipped\n"
    assert cli("remove", "in", "--output=other", f"--edits={STORE.directory}").returncode == 0
    assert read_result("other") == read_result()

    Image.new("RGB", (8, 8)).save(job.get_result_path(item))
    retouched = read_result()
    with pytest.raises(InputError, match="has been changed since it was written"):
        job.write_result(item, Edit(strength=0.2), processor, corrector)
    assert read_result() == retouched


def test_rerun_remakes_only_results_whose_edit_changed(cli, job_directory):
    cli("remove", "in", "--output=out")
    unedited = read_result()
    save_edit(Edit(reviewed=True))
    assert cli("remove", "in", "--output=out").stderr == "tf-faces: 2 skipped\n"
    save_edit(EDIT)
    assert cli("remove", "in", "--output=out").stderr.endswith("tf-faces: 1 changed, 1 skipped\n")
    assert read_result() != unedited
    assert cli("remove", "in/day", "--output=out/day").stderr.endswith("tf-faces: 1 skipped\n")
    save_edit(Edit())
    assert cli("remove", "in", "--output=out").returncode == 0
    assert read_result() == unedited


def test_result_is_kept_if_its_edit_is_not_found(cli, job_directory):
    save_edit(EDIT, EditStore("elsewhere"))
    cli("remove", "in", "--output=out", "--edits=elsewhere")
    edited = read_result()
    assert "name the directory of that edit with --edits" in cli("remove", "in", "--output=out").stderr
    assert cli("remove", "in", "--output=out", "--edits=typo", "--overwrite").returncode == 2
    assert read_result() == edited


def test_invalid_edit_fails_only_its_photo_and_changes_nothing(cli, job_directory):
    cli("remove", "in", "--output=out")
    expected = read_result()
    path = STORE.get_path(compute_content_key("in/day/a.png"))
    path.write_text('{"version": 1, "strength": 9}')
    for arguments in (["in"], ["in", "--overwrite"]):
        process = cli("remove", *arguments, "--output=out")
        assert process.returncode == 1
        assert "1 failed" in process.stderr
    process = cli("remove", "in/day/a.png", "--output=out/day", "--force")
    reason = "strength must be a number from 0 to 2; received strength=9"
    assert process.stderr == f"in/day/a.png: cannot use the edit {path.absolute()}: {reason}\n"
    assert read_result() == expected
    assert path.read_text() == '{"version": 1, "strength": 9}'


@pytest.mark.parametrize(
    ("job_flags", "photo_flags"),
    [([], ["--force", "--strength=0.5"]), (["--strength=0.7", "--fill=0.2"], ["--box=90,80,120,120"])],
)
def test_flags_for_one_photo_of_a_job_are_saved_as_its_edit(cli, job_directory, job_flags, photo_flags):
    cli("remove", "in/day/a.png", "--output=expected/day/a.png", *photo_flags)
    cli("remove", "in", "--output=out", *job_flags)
    assert "saved its edit" in cli("remove", "in/day/a.png", "--output=out/day/a.png", *photo_flags).stderr
    assert read_result() == read_result("expected")
    assert cli("remove", "in", "--output=out", *job_flags).stderr == "tf-faces: 2 skipped\n"
    assert cli("remove", "in", "--output=out", "--overwrite", *job_flags).returncode == 0
    assert read_result() == read_result("expected")


def test_flags_for_one_photo_keep_the_rest_of_its_edit(cli, job_directory):
    cli("remove", "in")
    box = (100, 85, 90, 90)
    tf_faces.save_edit("in/day/a.png", "in", Edit(faces=[FaceEdit(box, strength=2, fill=0.1)], strokes=EDIT.strokes))
    cli("remove", "in/day/a.png", "--strength=0.5")
    expected = Edit(strength=0.5, faces=[FaceEdit(box, fill=0.1)], strokes=EDIT.strokes)
    assert tf_faces.load_edit("in/day/a.png", "in") == expected
    assert "up to date" in cli("remove", "in/day/a.png").stderr


def test_flags_are_saved_for_a_photo_that_changed_only_omitted(cli, job_directory):
    command = ("remove", "in", "--output=out", "--changed_only", "--threshold=1")
    cli(*command)
    assert not Path("out/day/a.png").exists()
    cli("remove", "in/day/a.png", "--output=out/day", "--threshold=1", "--force")
    assert tf_faces.load_edit("in/day/a.png", "out") == Edit(force=True)
    assert cli(*command).stderr == "tf-faces: 2 skipped\n"


def test_flags_override_the_edit_without_being_saved_for_another_output_name(cli, job_directory):
    cli("remove", "in", "--output=out")
    save_edit(EDIT)
    for strength in (0.2, 0):
        cli("remove", "in/day/a.png", "--output=out/variant.png", f"--strength={strength}", "--overwrite")
    assert Path("out/variant.png").read_bytes() == Path("in/day/a.png").read_bytes()
    assert tf_faces.load_edit("in/day/a.png", "out") == EDIT


def test_flags_are_not_saved_outside_a_job(cli, write_image):
    for name in ("a.png", "b.png", "sub/c.png"):
        write_image(name)
    cli("remove", "a.png", "b.png")
    for strength in (1, 0.5):
        cli("remove", "sub/c.png", f"--strength={strength}", "--overwrite")
    assert list(Path().rglob("*.json")) == []


def test_python_applies_saved_edit_with_the_same_bytes(cli, job_directory):
    save_edit(EDIT)
    cli("remove", "in", "--output=out")
    expected = read_result()
    content = Path("in/day/a.png").read_bytes()
    assert tf_faces.remove_shadows(content, edit=tf_faces.load_edit(content, "out")) == expected
    tf_faces.remove_shadows_from_file("in/day/a.png", "other/day/a.png", edits="out")
    tf_faces.remove_shadows_from_file("in/day/a.png", "out/day/a.png", overwrite=True)
    assert read_result("other") == read_result() == expected


def test_python_arguments_for_one_photo_of_a_job_are_saved(cli, job_directory):
    cli("remove", "in", "--output=out")
    tf_faces.remove_shadows_from_file("in/day/a.png", "out/day/a.png", 0.5, overwrite=True)
    assert cli("remove", "in", "--output=out").stderr == "tf-faces: 2 skipped\n"
