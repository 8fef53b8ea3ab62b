"""The mask, the gain layer and the PSD, composited by ImageMagick and compared with the result."""

import json
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from psd_tools import PSDImage

from tf_faces.media.icc import build_adobe_rgb_profile
from tf_faces.media.photo_reader import read_photo

pytestmark = pytest.mark.usefixtures("working_directory")
MAX_LEVEL_DIFFERENCE = 2
SOURCE_TYPES = ["two faces", "rotated Adobe RGB", "16 bits", "grey", "CMYK"]


def write_source(source_type, shadowed):
    """Write a.tif."""
    image = Image.fromarray(shadowed)
    if source_type == "16 bits":
        cv2.imwrite("a.tif", shadowed[..., ::-1] * np.uint16(256) + 77)
    elif source_type == "rotated Adobe RGB":
        tags = Image.Exif()
        tags.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "Ada"})
        rotated = image.crop((0, 0, 300, 280)).rotate(90, expand=True)
        rotated.save("a.tif", exif=tags, icc_profile=build_adobe_rgb_profile(), dpi=(240, 240))
    elif source_type == "two faces":
        Image.fromarray(np.hstack([shadowed[:, :215], shadowed[:, 80:]])).save("a.tif")
    else:
        image.convert({"grey": "L", "CMYK": "CMYK"}[source_type]).save("a.tif")


def read_levels(path):
    """Return the upright native values, in 8-bit levels."""
    pixels = read_photo(Path(path)).to_array()
    return pixels / (np.iinfo(pixels.dtype).max / 255)


def run_image_magick(*arguments):
    subprocess.run(["convert", *arguments, "-depth", "16", "composite.tif"], check=True)
    return read_levels("composite.tif")


def assert_equal_levels(actual, expected):
    assert np.abs(actual[..., : expected.shape[2]] - expected).max() <= MAX_LEVEL_DIFFERENCE


@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_mask_gain_layer_and_psd_composite_to_the_result(cli, shadowed, source_type):
    write_source(source_type, shadowed)
    assert cli("remove", "a.tif", "--output=b.tif", "--force", "--mask", "--gain_layer").returncode == 0
    assert cli("remove", "a.tif", "--output=b.psd", "--force").returncode == 0
    original, expected = read_levels("a.tif"), read_levels("b.tif")
    assert np.abs(original - expected).max() > 20

    assert_equal_levels(run_image_magick("a.tif", "b.tif", "-auto-orient", "b_mask.png", "-composite"), expected)

    layer = read_photo(Path("b_gain.tif"))
    assert layer.pixels.dtype == np.uint16
    assert layer.metadata.profile == read_photo(Path("a.tif")).metadata.profile
    assert (layer.pixels[original == expected] == 32768).all()
    blend = ["-compose", "LinearLight", "-composite"]
    assert_equal_levels(run_image_magick("a.tif", "-auto-orient", "b_gain.tif", *blend), expected)

    # Image 0 is the stored preview, and the layers follow.
    assert_equal_levels(run_image_magick("b.psd[0]"), expected)
    assert_equal_levels(run_image_magick("b.psd[1]", "-alpha", "off"), original)
    assert_equal_levels(run_image_magick("b.psd", "-delete", "0", "-flatten", "-alpha", "off"), expected)


def test_psd_has_a_masked_layer_for_each_face(cli, shadowed):
    write_source("two faces", shadowed)
    cli("remove", "a.tif", "--output=b.psd", "--force")
    document = PSDImage.open("b.psd")
    assert [(layer.name, layer.has_mask()) for layer in document] == [
        ("Original", False),
        ("Face 0", True),
        ("Face 1", True),
    ]
    is_changed = (run_image_magick("b.psd", "-delete", "0,3", "-flatten")[..., :3] != read_levels("a.tif")).any(axis=2)
    assert sorted([is_changed[:, :180].any(), is_changed[:, 260:].any()]) == [False, True]
    assert run_image_magick("b.psd[2]")[..., 3].min() == 0  # ImageMagick reads the mask as alpha.


def test_psd_keeps_metadata_and_is_upright(cli, shadowed):
    write_source("rotated Adobe RGB", shadowed)
    subprocess.run(["exiftool", "-q", "-overwrite_original", "-XMP:Rating=4", "-IPTC:City=Oslo", "a.tif"], check=True)
    subprocess.run(["exiftool", "-q", "-XMP:Orientation#=6", "a.xmp"], check=True)
    assert cli("remove", "a.tif", "--output=b.psd").stderr == "a.tif: wrote b.psd\n"
    tags, sidecar = json.loads(subprocess.check_output(["exiftool", "-json", "-n", "b.psd", "b.xmp"]))
    expected = {"Artist": "Ada", "Rating": 4, "City": "Oslo", "Orientation": 1, "XResolution": 240, "ImageHeight": 280}
    assert tags.items() >= expected.items()
    assert "ProfileDescription" in tags
    assert sidecar["Orientation"] == 1


def test_psd_keeps_transparency(cli, shadowed):
    alpha = np.full(shadowed.shape[:2], 255, np.uint8)
    alpha[150:] = 128
    Image.fromarray(np.dstack([shadowed, alpha])).save("a.png")
    cli("remove", "a.png", "--output=b.psd", "--force")
    np.testing.assert_array_equal(run_image_magick("b.psd[1]")[..., 3], alpha)
    assert [layer.clipping for layer in PSDImage.open("b.psd")] == [False, True]


def test_unchanged_photo_gets_no_side_file_and_stays_up_to_date(cli, example):
    command = ("remove", example, "--output=b.png", "--mask", "--compare", "--gain_layer")
    cli(*command)
    assert len(list(Path().glob("b*"))) == 4
    cli(*command, "--strength=0", "--overwrite")
    assert list(Path().glob("b*")) == [Path("b.png")]
    assert "up to date" in cli(*command, "--strength=0").stderr
