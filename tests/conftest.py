import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
import pytest

from tf_faces.geometry.maps import draw_hull_mask

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def model_cache(tmp_path_factory):
    directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # One cache for all workers.
        directory = directory.parent
    os.environ.setdefault("TF_FACES_CACHE", str(directory / "cache"))


@pytest.fixture(scope="session")
def data():
    if "TF_FACES_DATA" not in os.environ:
        pytest.skip("TF_FACES_DATA does not name the data directory")
    return Path(os.environ["TF_FACES_DATA"])


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def example():
    """The path of the example photo, which has one face under a shadow."""
    return ROOT / "examples" / "astronaut_synthetic_shadow.png"


@pytest.fixture(scope="session")
def shadowed(example):
    pixels = cv2.imread(str(example), cv2.IMREAD_COLOR_RGB)
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def clean():
    """The example photo before its shadow."""
    from skimage import data

    return np.ascontiguousarray(data.astronaut()[:300, 76:376])


@pytest.fixture(scope="session")
def landmarks(clean, model_cache):
    import tf_faces

    return tf_faces.find_faces(clean)[0].landmarks


@pytest.fixture(scope="session")
def remover(model_cache):
    import tf_faces

    return tf_faces.ShadowRemover()


@pytest.fixture(scope="session")
def portraits(tmp_path_factory, clean, landmarks):
    """A training directory of one face and its mirror."""
    from tf_faces.geometry.landmarks import mirror_landmarks

    directory = tmp_path_factory.mktemp("portraits")
    for name, image, points in (("a", clean, landmarks), ("b", clean[:, ::-1], mirror_landmarks(landmarks, 300))):
        cv2.imwrite(str(directory / f"{name}.png"), image[..., ::-1])
        np.save(directory / f"{name}.npy", points)
    return directory


@pytest.fixture(scope="session")
def pairs(tmp_path_factory, example, clean, landmarks):
    """A directory of one pair, with landmarks."""
    directory = tmp_path_factory.mktemp("pairs")
    for side in ("input", "gt"):
        (directory / side / "eileen").mkdir(parents=True)
    shutil.copy(example, directory / "input/eileen/1.png")
    np.save(directory / "input/eileen/1.npy", landmarks)
    cv2.imwrite(str(directory / "gt/eileen/1.png"), clean[..., ::-1])
    return directory


@pytest.fixture
def cli(capfd, remover):
    """Runs a command in this process, with the models already compiled."""
    from tf_faces.cli.main import main

    def run_command(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return run_command


@pytest.fixture(scope="session")
def python():
    """Runs Python in a fresh process, which must succeed."""

    def run_python(*arguments, cwd=ROOT, **environment):
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr[-3000:]
        return process

    return run_python


@pytest.fixture(scope="session")
def write_clip():
    def write_frames(path, frames):
        with av.open(path, "w") as container:
            height, width = frames[0].shape[:2]
            stream = container.add_stream("libx264", 25, {"crf": "10"}, width=width, height=height)
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
            container.mux(stream.encode())
        return path

    return write_frames


class SideLitFace(NamedTuple):
    photo: np.ndarray
    dark_cheek_mask: np.ndarray
    lit_cheek_mask: np.ndarray


@pytest.fixture(scope="session")
def side_lit_face(clean, landmarks):
    """The clean face, darkened toward the right."""
    x = (np.arange(300) - landmarks[30, 0]) / np.ptp(landmarks[:, 0])
    head_mask = cv2.GaussianBlur(draw_hull_mask(np.r_[landmarks, landmarks - (0, 45)], clean.shape), (0, 0), 3)
    return SideLitFace(
        photo=(clean * (1 - 0.55 * head_mask * np.clip(0.2 + 2 * x, 0, 1))[..., None]).astype(np.uint8),
        dark_cheek_mask=draw_hull_mask(landmarks[[46, 35, 13, 14]], clean.shape) > 0,
        lit_cheek_mask=draw_hull_mask(landmarks[[41, 31, 3, 2]], clean.shape) > 0,
    )
