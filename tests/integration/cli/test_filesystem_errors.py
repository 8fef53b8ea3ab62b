"""A file system error fails only its input, every skipped input is reported, and a signal leaves no partial file."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tf_faces.detection.options import FaceOptions
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.removal_plan import plan_removal

COMMANDS = [("remove", "--output=out"), ("light", "--preview=out"), ("landmarks", "--sidecar"), ("prepare",)]
# Arguments: SIGNAL SUFFIX COMMAND... The process signals itself twice just before it publishes a path that ends with
# SUFFIX, when both the temporary file and the record have been written.
SELF_SIGNALLING_PROGRAM = """
import os, sys
from tf_faces.cli.main import main

def send_signal(event, arguments):
    if event in ("os.link", "os.rename") and os.fspath(arguments[1]).endswith(sys.argv[2]):
        for _ in range(2):
            os.kill(os.getpid(), int(sys.argv[1]))

sys.addaudithook(send_signal)
sys.exit(main(sys.argv[3:]))
"""


@pytest.fixture(autouse=True)
def input_directory(working_directory, remover):
    Path("in").mkdir()
    Image.new("RGB", (16, 16)).save("in/good.jpg")


def run_python(*arguments, prefix=(), **options):
    return subprocess.run([*prefix, sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def get_messages_by_file(process):
    """Parse standard error, or for `prepare` its report."""
    if process.args[0] != "prepare":
        return dict(line.split(": ", 1) for line in process.stderr.splitlines())
    rows = map(json.loads, Path("prepared/report.jsonl").read_text().splitlines())
    return {row["file"]: f"{row['outcome']}: {row['detail']}" for row in rows}


def list_partial_files():
    return list(Path().rglob(".partial*"))


def reset_sighup_handler():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_invalid_path_fails_only_its_input(cli, command):
    Path("in/loop.jpg").symlink_to("loop.jpg")
    Path("in/loop").symlink_to("loop")
    Path("in/dangling.jpg").symlink_to("missing")
    os.mkfifo("in/pipe.gif")
    long_name = "x" * 300 + ".jpg"
    process = cli(command[0], long_name, "in/loop/a.jpg", "in", *command[1:])
    messages = get_messages_by_file(process)
    assert process.returncode == 1
    assert "no face" in messages["in/good.jpg"]
    for name in ("in/loop", "in/loop.jpg", "in/loop/a.jpg"):
        assert "symbolic links" in messages[name]
    assert "too long" in messages[long_name]
    assert "no such" in messages["in/dangling.jpg"]
    assert "regular" in messages["in/pipe.gif"]


@pytest.mark.parametrize("command", [("remove",), ("remove", "--output=out", "--mask"), ("light", "--preview=out")])
def test_overlong_output_name_fails_only_its_input(cli, example, command):
    name = shutil.copy(example, f"in/{'x' * 250}.png")
    process = cli(command[0], "in", *command[1:])
    messages = get_messages_by_file(process)
    assert process.returncode == 1
    assert "too long" in messages[name]
    assert "no face" in messages["in/good.jpg"]
    assert ".partial" not in process.stderr
    assert list_partial_files() == []


def test_permission_error_fails_only_its_directory():
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if prefix and not (shutil.which("setpriv") and run_python("-V", prefix=prefix).returncode == 0):
        pytest.skip("setpriv cannot drop root's capability to bypass file permissions")
    modes = {"no_access": 0o000, "list_only": 0o444, "read_only": 0o555}
    for name, mode in modes.items():
        Path("in", name).mkdir()
        shutil.copy("in/good.jpg", f"in/{name}/a.jpg")
        Path("in", name).chmod(mode)
    process = run_python("-m", "tf_faces", "remove", "in", prefix=prefix)
    for name in modes:
        Path("in", name).chmod(0o700)
    messages = get_messages_by_file(process)
    assert messages["tf-faces"] == "3 failed, 1 unchanged"
    assert messages["in/no_access"] == messages["in/list_only/a.jpg"]
    assert messages["in/read_only/a.jpg"] == "Permission denied: in/read_only/a_deshadowed.jpg"


def test_file_size_error_names_the_output():
    Image.new("RGB", (100, 100)).save("in/large.bmp")
    limit = (resource.RLIMIT_FSIZE, (10_000, 10_000))
    process = run_python("-B", "-m", "tf_faces", "remove", "in", preexec_fn=lambda: resource.setrlimit(*limit))
    assert get_messages_by_file(process)["in/large.bmp"] == "File too large: in/large_deshadowed.bmp"
    assert Path("in/good_deshadowed.jpg").exists()
    assert list_partial_files() == []


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_scan_reports_every_skipped_photo(cli, command):
    for name in ("in/.hidden.jpg", "in/.old/a.jpg", "in/download", "in/a.psd", "in/a.NEF", "outside/a.jpg"):
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy("in/good.jpg", name)
    Path("in/link").symlink_to("../outside")
    Path("in/alias.jpg").symlink_to("good.jpg")
    Path("in/clip.mp4").write_text("no video")
    Path("in/.git").mkdir()
    for name in ("notes.txt", "code.ts", "._good.jpg", ".git/HEAD"):
        Path("in", name).write_text("no photo")
    messages = get_messages_by_file(cli(command[0], "in", *command[1:]))
    skipped = {f"in/{name}" for name in (".hidden.jpg", ".old", "download", "a.psd", "a.NEF", "link")}
    assert messages.keys() - {"tf-faces"} == skipped | {"in/good.jpg", "in/alias.jpg", "in/clip.mp4"}
    assert all(messages[name].startswith("skipped: ") for name in skipped)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_removes_partial_files(write_clip, clean, signal_number):
    write_clip("clip.mp4", [clean[:32, :32]] * 2)
    arguments = (int(signal_number), "_mask.mp4", "remove", "clip.mp4", "--mask")
    process = run_python("-c", SELF_SIGNALLING_PROGRAM, *arguments, preexec_fn=reset_sighup_handler)
    assert process.returncode == 128 + signal_number
    assert process.stderr == "tf-faces: stopped\n"
    assert list_partial_files() == []
    assert list(Path().glob("clip_*")) == []


def test_remove_ignores_sighup_under_nohup():
    arguments = (int(signal.SIGHUP), "_deshadowed.jpg", "remove", "in")
    assert run_python("-c", SELF_SIGNALLING_PROGRAM, *arguments, prefix=["nohup"]).returncode == 0
    assert Path("in/good_deshadowed.jpg").exists()


def test_remove_resumes_after_kill_during_replacement(cli):
    command = ("remove", "in", "--output=in/out")
    cli(*command)
    Image.new("RGB", (16, 16), "red").save("in/good.jpg")
    Path("in/good.jpg").chmod(0o600)
    process = run_python("-c", SELF_SIGNALLING_PROGRAM, int(signal.SIGKILL), "out/good.jpg", *command, "--overwrite")
    assert process.returncode == -signal.SIGKILL
    assert [path.stat().st_mode & 0o077 for path in list_partial_files()] == [0]
    assert "another file" in cli(*command).stderr
    assert cli(*command, "--overwrite").returncode == 0
    assert Path("in/out/good.jpg").read_bytes() == Path("in/good.jpg").read_bytes()


def test_concurrent_shards_preserve_every_record():
    for index in range(30):
        shutil.copy("in/good.jpg", f"in/{index}.jpg")
    command = [sys.executable, "-m", "tf_faces", "remove", "in", "--output=in/out"]
    processes = [subprocess.Popen([*command, f"--shard={shard}/2"]) for shard in (1, 2)]
    assert [process.wait() for process in processes] == [0, 0]
    plan = plan_removal([Path("in")], RemoveOptions(Path("in/out")), FaceOptions())
    assert not plan.pending
    assert sorted(item.status for item in plan.excluded) == ["left out"] * 31 + ["skipped"] * 31
