"""Jobs that run at the same time, and the temporary files of one that was killed."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tf_faces.detection.options import FaceOptions
from tf_faces.files import write_atomically
from tf_faces.jobs.atomic_outputs import create_provenance_record, write_job_outputs
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.removal_plan import plan_removal

pytestmark = pytest.mark.usefixtures("working_directory")

KILLED_WRITER = """
import os, pathlib
from tf_faces.files import write_atomically

with write_atomically(pathlib.Path("out/a.jpg")), write_atomically(pathlib.Path("out/.tf-faces/record")):
    os.kill(os.getpid(), 9)
"""


def list_temporary_files():
    return [*Path().rglob(".partial-*"), *Path().rglob("*lock*")]


@pytest.mark.parametrize("is_up_to_date", [False, True])
def test_rerun_removes_partials_of_killed_process(cli, write_image, is_up_to_date):
    write_image("in/a.jpg")
    if is_up_to_date:
        cli("remove", "in", "--output=out")
    subprocess.run([sys.executable, "-c", KILLED_WRITER])
    Path("out/.partial-0123456789ab.mp4").touch()  # Earlier releases created no lock file.
    assert len(list(Path().rglob(".partial-*"))) == 3
    cli("remove", "in", "--output=out")
    assert list_temporary_files() == []


def test_any_write_removes_partials_of_killed_process():
    subprocess.run([sys.executable, "-c", KILLED_WRITER])
    (abandoned,) = Path("out").glob(".partial-*")
    with write_atomically(Path("out/checkpoint.npz")):
        assert not abandoned.exists()


def test_rerun_preserves_running_job_partial_and_user_file(cli, write_image):
    write_image("a.jpg")
    Path(".partial-notes.txt").touch()
    with write_atomically(Path("other.jpg")) as partial:
        cli("remove", "a.jpg")
        assert partial.exists()
    assert Path(".partial-notes.txt").exists()


def test_identical_job_accepts_result_of_the_job_that_finished_first(write_image):
    write_image("a.jpg")

    def create_plan():
        return plan_removal([Path("a.jpg")], RemoveOptions(), FaceOptions())

    (job,) = create_plan().pending.values()
    with write_job_outputs(job, create_provenance_record(job)) as slower:
        slower.result.write_text("slower")  # Video containers differ from one run to the next.
        with write_job_outputs(job, create_provenance_record(job)) as faster:
            faster.result.write_text("faster")
    assert job.result.read_text() == "faster"
    assert [item.status for item in create_plan().excluded] == ["skipped"]


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_two_identical_processes_both_succeed(write_image, remover, shadowed, flags):
    for index in range(20):
        write_image(f"in/{index}.jpg")
        if index % 10 == 0:  # Only a photo that changes gets a mask.
            Image.fromarray(shadowed).save(f"in/{index}.jpg")
        Path(f"in/{index}.xmp").write_text("<rating/>")
    command = [sys.executable, "-m", "tf_faces", "remove", "in", "--mask", *flags]
    processes = [subprocess.Popen(command) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(list(Path("in").glob("*_deshadowed*"))) == 42
    assert list_temporary_files() == []
    assert not plan_removal([Path("in")], RemoveOptions(mask=True), FaceOptions()).pending
