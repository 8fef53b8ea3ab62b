"""A large JPEG is classified from a downscaled decode, and decoded at full size only if it may be corrected."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from tf_faces.inference.litert_backend import LiteRtBackend
from tf_faces.media import photo_reader


@pytest.fixture
def decoded_side_lengths(monkeypatch):
    """The length of the longer side of each image that has been decoded."""
    side_lengths = []
    read_pillow_pixels = photo_reader.read_pillow_pixels

    def record_side_length(image):
        side_lengths.append(max(image.size))
        return read_pillow_pixels(image)

    monkeypatch.setattr(photo_reader, "read_pillow_pixels", record_side_length)
    return side_lengths


def write_large_jpeg(path, face, side_length):
    """Write a 1501x4001 JPEG that contains `face`, stored rotated with EXIF orientation 6, as phones store it."""
    canvas = Image.new("RGB", (1501, 4001), "grey")
    tags = Image.Exif()
    canvas.paste(Image.fromarray(face).resize((side_length, side_length)), (300, 2000))
    tags[ExifTags.Base.Orientation] = 6
    canvas.rotate(90, expand=True).save(path, quality=92, exif=tags)
    return path


def test_large_jpeg_without_shadow_is_copied_after_half_size_decode(
    tmp_path, remover, clean, landmarks, decoded_side_lengths
):
    source = write_large_jpeg(tmp_path / "a.jpg", clean, 900)
    outcome = remover.file(source, tmp_path / "b.jpg")
    assert decoded_side_lengths == [2001]
    assert (tmp_path / "b.jpg").read_bytes() == source.read_bytes()
    assert outcome.faces[0].box[:2] == pytest.approx(3 * landmarks.min(axis=0) + (300, 2000), abs=12)


@pytest.mark.parametrize("side_length", [300, 900])
def test_large_jpeg_with_shadow_is_corrected_at_full_size(tmp_path, cli, remover, shadowed, side_length):
    source = write_large_jpeg(tmp_path / "a.jpg", shadowed, side_length)
    assert remover.file(source, tmp_path / "b.jpg").changed
    assert cli("remove", source, f"--output={tmp_path}/c.jpg", "--mask").returncode == 0
    assert (tmp_path / "b.jpg").read_bytes() == (tmp_path / "c.jpg").read_bytes()
    face = np.s_[2000 : 2000 + side_length, 300 : 300 + side_length]
    before, actual = (photo_reader.read_photo(path).read_full_image() for path in (source, tmp_path / "b.jpg"))
    expected = remover(before).astype(float)
    assert np.square(actual - expected)[face].mean() < 0.1 * np.square(before - expected)[face].mean()


@pytest.mark.parametrize("flag", ["--output=b.png", "--mask", "--compare"])
def test_large_jpeg_outputs_have_full_size(tmp_path, monkeypatch, cli, clean, flag):
    monkeypatch.chdir(tmp_path)
    assert cli("remove", write_large_jpeg("a.jpg", clean, 900), flag).returncode == 0
    assert all(4001 in Image.open(path).size for path in tmp_path.glob("[ab]*"))


def test_large_jpeg_with_shadow_runs_the_classifier_once(tmp_path, remover, shadowed, monkeypatch):
    logits = []
    classify_face = LiteRtBackend.classify_face

    def record_logit(*arguments):
        logits.append(classify_face(*arguments))
        return logits[-1]

    monkeypatch.setattr(LiteRtBackend, "classify_face", record_logit)
    assert remover.file(write_large_jpeg(tmp_path / "a.jpg", shadowed, 300)).changed
    assert len(logits) == 1


def test_truncated_large_jpeg_is_rejected(tmp_path, cli, clean):
    source = write_large_jpeg(tmp_path / "a.jpg", clean, 900)
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    assert cli("remove", source).returncode == 1
    assert not (tmp_path / "a_deshadowed.jpg").exists()
