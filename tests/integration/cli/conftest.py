from pathlib import Path

import pytest
from PIL import Image


@pytest.fixture
def working_directory(tmp_path, monkeypatch, root):
    """Run the test, and any subprocess of it, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(root))


@pytest.fixture
def write_image():
    """A function that writes a small image without a face, which needs no correction, and returns its bytes."""

    def write_blank_image(name, colour="blue"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), colour).save(name)
        return Path(name).read_bytes()

    return write_blank_image
