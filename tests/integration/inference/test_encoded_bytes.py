"""`remove_shadows` on the bytes of a file, and the `Outcome` of a call."""

import io
import tempfile

import numpy as np
import pytest
from PIL import ExifTags, Image

import tf_faces


def encode_photo(pixels, format_name):
    tags = Image.Exif()
    tags[ExifTags.Base.Artist] = "Ada"
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format_name, exif=tags)
    return buffer.getvalue()


@pytest.mark.parametrize("format_name", ["JPEG", "WEBP"])
def test_bytes_give_the_file_and_outcome_of_a_path(tmp_path, remover, shadowed, format_name):
    source = tmp_path / f"a.{format_name}"
    source.write_bytes(encode_photo(shadowed, format_name))
    result, outcome = remover.with_outcome(source.read_bytes())
    assert outcome.changed
    assert outcome == remover.file(source, source.with_stem("b"))
    assert result == source.with_stem("b").read_bytes()
    image = Image.open(io.BytesIO(result))
    assert (image.format, image.getexif()[ExifTags.Base.Artist]) == (format_name, "Ada")


def test_bytes_without_shadow_come_back_unchanged(clean):
    content = encode_photo(clean, "JPEG")
    assert tf_faces.remove_shadows(content) == content
    assert len(tf_faces.find_faces(content)) == 1


@pytest.mark.parametrize("content", [b"", b"not a photo"])
def test_invalid_bytes_raise_and_leave_no_temporary_file(tmp_path, monkeypatch, remover, content):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(tf_faces.InputError, match=r"empty|not a photo"):
        remover(content)
    assert list(tmp_path.iterdir()) == []


def test_outcome_of_an_array_describes_each_face(remover, shadowed, clean):
    image = np.hstack([shadowed, clean])
    result, outcome = tf_faces.remove_shadows_with_outcome(image)
    np.testing.assert_array_equal(result, remover(image))
    assert sorted((face.box[0] < 300, face.changed) for face in outcome.faces) == [(False, False), (True, True)]
