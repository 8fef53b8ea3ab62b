"""`remove` applies the same correction to one shadowed face in every input format and encoding."""

import cv2
import numpy as np
import pillow_heif
import pytest
import pyvips
from PIL import ExifTags, Image

from tf_faces.media.photo_reader import read_photo

# For each EXIF orientation, the `Image.Transpose` value that converts upright pixels to stored pixels.
TRANSPOSE_METHODS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}


def create_oriented_writer(orientation):
    def save_image(image, path):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        image.transpose(TRANSPOSE_METHODS[orientation]).save(path, exif=exif, quality=95)

    return save_image


def create_writer(**options):
    return lambda image, path: image.save(path, **options)


def create_converting_writer(mode, **options):
    return lambda image, path: image.convert(mode).save(path, **options)


def save_16_bit(image, path):
    cv2.imwrite(str(path), np.array(image)[..., ::-1].astype(np.uint16) * 257)


def save_display_p3(image, path):
    pixels = pyvips.Image.new_from_array(np.array(image), interpretation="srgb")
    pixels.icc_transform("p3", input_profile="srgb").write_to_file(str(path))


WRITERS = {
    "a.jpg": create_writer(quality=95),
    "a.webp": create_writer(quality=95),
    "a.tif": create_writer(),
    "a.bmp": create_writer(),
    "a.ppm": create_writer(),
    "a.avif": create_writer(quality=95),
    "a.heic": lambda image, path: pillow_heif.from_pillow(image).save(path, quality=95),
    "palette.png": lambda image, path: image.quantize(dither=Image.Dither.NONE).save(path),
    "cmyk.jpg": create_converting_writer("CMYK", quality=95),
    "alpha.png": create_converting_writer("RGBA"),
    "16_bit.png": save_16_bit,
    "16_bit.tif": save_16_bit,
    "display_p3.png": save_display_p3,
    "phone.jpg": lambda image, path: image.save(
        path, "MPO", save_all=True, append_images=[image.reduce(4)], quality=95
    ),
    "Ünï 写真.JPG": create_writer(format="JPEG", quality=95),
    "really a jpeg.png": create_writer(format="JPEG", quality=95),
    **{f"orientation{orientation}.jpg": create_oriented_writer(orientation) for orientation in TRANSPOSE_METHODS},
}


@pytest.mark.parametrize("name", WRITERS)
def test_remove_applies_same_correction_in_every_format(tmp_path, cli, remover, shadowed, name):
    WRITERS[name](Image.fromarray(shadowed), tmp_path / name)
    assert cli("remove", tmp_path / name, f"--output={tmp_path}/out").returncode == 0
    source_pixels = read_photo(tmp_path / name).read_full_image()
    actual = read_photo(tmp_path / "out" / name).read_full_image().astype(int) - source_pixels
    expected = remover(shadowed).astype(int) - shadowed
    is_brightened = expected[..., 1] > 10
    assert np.abs(actual - expected)[is_brightened].mean() < 0.15 * expected[is_brightened].mean()


def test_remove_writes_result_or_reports_error_for_every_sample_file(tmp_path, cli, data):
    process = cli("remove", data / "formats", data / "photos", f"--output={tmp_path}")
    rejected_names = {"iss634.webp"}
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    for path in [*(data / "formats").iterdir(), *(data / "photos").rglob("*.*g")]:
        result = tmp_path / path.relative_to(data)
        if path.name in rejected_names:
            assert process.stderr.count(path.name) == 1
            assert not result.exists()
        elif result.read_bytes() != path.read_bytes():
            assert "no_face" not in path.parts
            assert read_photo(result).to_array().shape == read_photo(path).to_array().shape
