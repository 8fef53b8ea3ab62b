"""Loading pretrained weights. A function in place of the Hub's client serves the files."""

import re

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from tf_faces.errors import InputError
from tf_faces.networks.hub import PINNED_REVISIONS, open_pretrained
from tf_faces.papers.vgg import VggFeatures


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """The (name, revision) of each download. Every model is tmp_path/model.safetensors."""
    recorded_requests = []

    def download_file(name, filename, revision):
        recorded_requests.append((name, revision))
        return str(tmp_path / filename)

    safetensors.numpy.save_file({"features.0": np.ones(2), "head": np.ones(3)}, tmp_path / "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    return recorded_requests


def test_every_hub_model_in_a_flag_file_is_pinned(root):
    for path in (root / "flags").glob("*.flags"):
        assert set(re.findall(r"^--pretrained=(.+)", path.read_text(), re.MULTILINE)) <= set(PINNED_REVISIONS)


def test_open_pretrained_requests_the_given_revision_or_the_pinned_one(requests):
    name, pinned_revision = next(iter(PINNED_REVISIONS.items()))
    for revision in (None, "v2"):
        with open_pretrained(name, "network", revision, prefix="features.") as arrays:
            assert list(arrays) == ["features.0"]
    assert requests == [(name, pinned_revision), (name, "v2")]


def test_vgg16_downloads_a_pinned_revision_and_names_a_missing_array(requests):
    with pytest.raises(InputError, match=r"no array 'features.0.weight'.*--vgg_weights"):
        VggFeatures("vgg16")
    assert requests == [("timm/vgg16.tv_in1k", PINNED_REVISIONS["timm/vgg16.tv_in1k"])]


def test_open_pretrained_reports_a_missing_local_file_without_a_download(requests):
    with (
        pytest.raises(InputError, match="from weights/absent"),
        open_pretrained("weights/absent.safetensors", "network"),
    ):
        pass
    assert requests == []


def test_open_pretrained_reports_a_truncated_download(requests, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"\1\0")
    with pytest.raises(InputError, match="cannot load network from a/b"), open_pretrained("a/b", "network"):
        pass


@pytest.mark.parametrize(("error", "reason"), [(RuntimeError("\nreset\nby peer"), "reset"), (Exception(), "Exception")])
def test_open_pretrained_reports_a_failed_download_in_one_line(monkeypatch, error, reason):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_error)
    with pytest.raises(InputError) as raised, open_pretrained("a/b", "network"):
        pass
    assert str(raised.value) == f"cannot load network from a/b ({reason})"
