"""The inference-only install of docs/install.md, built outside the checkout. It needs the package index."""

import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image
from psd_tools import PSDImage

import tf_faces
from tf_faces.cli.main import main
from tf_faces.runtime.model_file import ModelFile, resolve_model_path

UV = Path(sys.executable).with_name("uv")
# Without PYTHONPATH, the installed package cannot import from the checkout.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "TF_FACES_CACHE")}
MAXIMUM_SIZE_BYTES = 600e6
INSTALL_HINT = "run `pip install .` in a clone"


def run_checked(*command, cwd):
    process = subprocess.run(command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, tmp_path_factory, root):
    """A virtual environment with pip and bytecode, as `python -m venv` and pip leave it. Its source is deleted."""
    directory = tmp_path_factory.mktemp(request.param)
    source = directory / "source"
    for name in run_checked("git", "ls-files", "-co", "--exclude-standard", cwd=root).splitlines():
        if (root / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, source / name)
    if request.param == "wheel":
        run_checked(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", directory, cwd=source)
        (package,) = directory.glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "core.compression=0"]
        for arguments in (["init"], ["add", "."], ["commit", "-m."]):
            run_checked(*git, *arguments, cwd=source)
        package = f"git+{source.as_uri()}"

    venv = directory / "venv"
    python = venv / "bin/python"
    install = [UV, "pip", "install", "--python", python]
    run_checked(UV, "venv", "--seed", "--no-project", "--python", sys.executable, venv, cwd=directory)
    run_checked(*install, "--no-deps", package, cwd=directory)
    shutil.rmtree(source)
    (directory / "inference.txt").write_text(run_checked(python, "-m", "tf_faces.requirements", cwd=directory))
    run_checked(*install, "-r", "inference.txt", cwd=directory)
    run_checked(python, "-m", "compileall", "-q", "-j0", venv / "lib", cwd=directory)
    yield venv
    shutil.rmtree(directory)


@pytest.fixture
def installed_cli(venv, tmp_path, example):
    """Runs the installed command in `tmp_path`, which contains photo.png and is also the home directory."""
    shutil.copy(example, tmp_path / "photo.png")

    def run_command(*arguments):
        command = [venv / "bin/tf-faces", *arguments]
        environment = ENVIRONMENT | {"HOME": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run_command


@pytest.fixture(scope="module")
def tuned_models(tmp_path_factory):
    """A directory with tuned.npz, a generator whose weights are not the bundled ones, and its converted.npz."""
    directory = tmp_path_factory.mktemp("models")
    bundled = ModelFile.load(resolve_model_path("compact"))
    arrays = {
        name: array * np.float32(0.9) if name.endswith("bias") else array for name, array in bundled.arrays.items()
    }
    ModelFile(bundled.kind, bundled.config, arrays).save(directory / "tuned.npz")
    assert main(["export", f"--model={directory / 'tuned.npz'}", f"--output={directory / 'converted.npz'}"]) == 0
    return directory


def test_install_size_is_within_limit(venv, record_property):
    size = int(run_checked("du", "-sk", venv, cwd=venv).split()[0]) * 1024
    record_property("size", size)
    assert size <= MAXIMUM_SIZE_BYTES


def test_remove_writes_layers(installed_cli, tmp_path, shadowed):
    process = installed_cli("remove", "photo.png", "--output=layers.psd")
    assert process.returncode == 0, process.stderr
    original, correction = PSDImage.open(tmp_path / "layers.psd")
    np.testing.assert_array_equal(original.topil().convert("RGB"), shadowed)
    assert correction.has_mask()


def test_remove_corrects_photos_and_video(installed_cli, tmp_path, shadowed, remover, write_clip):
    photo_suffixes = ("jpg", "tif", "webp", "avif", "heic")
    pillow_heif.register_heif_opener()
    for suffix in photo_suffixes:
        Image.fromarray(shadowed).save(tmp_path / f"photo.{suffix}")
    write_clip(tmp_path / "clip.mp4", [shadowed] * 3)

    process = installed_cli("remove", ".", "--output=results")

    assert process.returncode == 0, process.stderr
    expected = remover(shadowed)
    np.testing.assert_array_equal(Image.open(tmp_path / "results/photo.png"), expected)
    results = [np.asarray(Image.open(tmp_path / f"results/photo.{suffix}")) for suffix in photo_suffixes]
    with av.open(tmp_path / "results/clip.mp4") as container:
        results += [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(results) == len(photo_suffixes) + 3
    is_shadow = (expected.astype(int) - shadowed).mean(axis=2) > 20
    for result in results:
        assert result[is_shadow].mean() > shadowed[is_shadow].mean() + 15


@pytest.mark.parametrize("model", ["lighting_head", "optimiser"])
def test_light_matches_full_install(installed_cli, cli, example, model):
    process = installed_cli("light", "photo.png", f"--model={model}", "--preview=previews")
    assert process.returncode == 0, process.stderr
    expected = json.loads(cli("light", example, f"--model={model}").stdout)
    np.testing.assert_allclose(json.loads(process.stdout)["sh"], expected["sh"], atol=1e-3)


def test_ui_serves_page(venv, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [venv / "bin/tf-faces", "ui", "--nobrowser", f"--port={port}"]
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert url in server.stdout.readline()
            with opener.open(url, timeout=60) as response:
                assert b"main.js" in response.read()
        finally:
            server.terminate()


@pytest.mark.parametrize(
    "arguments",
    [
        ["train", "--data=.", "--run_dir=output"],
        ["export", "--output=output"],
        ["eval", "--pairs=.", "--output=output"],
        ["remove", "photo.png", "--model=ckpt-94", "--output=output"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_command_that_needs_full_install_says_so_in_one_line(installed_cli, tmp_path, arguments):
    (tmp_path / "ckpt-94.index").touch()
    process = installed_cli(*arguments)
    (message,) = process.stderr.splitlines()
    assert INSTALL_HINT in message
    assert process.returncode == 2
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize("module", ["tf_faces.models", "tf_faces.losses"])
def test_keras_interface_says_what_to_install(venv, module):
    command = [venv / "bin/python", "-c", f"import {module}"]
    process = subprocess.run(command, cwd=venv, env=ENVIRONMENT, capture_output=True, text=True)
    assert INSTALL_HINT in process.stderr.splitlines()[-1]


def test_converted_model_matches_full_install(installed_cli, tmp_path, tuned_models, shadowed, remover):
    shutil.copy(tuned_models / "converted.npz", tmp_path / "copy.npz")
    process = installed_cli("remove", "photo.png", "--model=copy.npz")
    assert process.stderr == "photo.png: wrote photo_deshadowed.png\n"
    expected = tf_faces.ShadowRemover(model=tuned_models / "tuned.npz")(shadowed)
    assert not np.array_equal(expected, remover(shadowed))
    np.testing.assert_array_equal(Image.open(tmp_path / "photo_deshadowed.png"), expected)


def test_unconverted_model_gets_conversion_command_in_one_line(installed_cli, tuned_models):
    process = installed_cli("remove", "photo.png", f"--model={tuned_models / 'tuned.npz'}")
    (message,) = process.stderr.splitlines()
    assert "tf-faces export --model=MODEL --output=NAME.npz" in message
    assert process.returncode == 1
