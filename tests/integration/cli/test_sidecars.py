"""Copying an input's XMP sidecars and extended attributes to its result."""

import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

import tf_faces

pytestmark = pytest.mark.usefixtures("working_directory")

THUMBNAIL = "b2xkIHRodW1ibmFpbA=="


def write_sidecar(name, attributes='xmp:Rating="5"', elements="", encoding="utf-8"):
    Path(name).write_text(
        f"""<?xpacket begin='' id='W5M0MpCehiHzreSzNTczkc9d'?>
<x:xmpmeta xmlns:x='adobe:ns:meta/'><rdf:RDF xmlns:rdf='http://www.w3.org/1999/02/22-rdf-syntax-ns#'>
<rdf:Description xmlns:xmp='http://ns.adobe.com/xap/1.0/' xmlns:tiff='http://ns.adobe.com/tiff/1.0/'
 xmlns:img='http://ns.adobe.com/xap/1.0/g/img/' {attributes}>{elements}</rdf:Description>
</rdf:RDF></x:xmpmeta><?xpacket end='w'?>""",
        encoding,
    )
    return Path(name).read_bytes()


def read_property(sidecar, name):
    (description,) = ElementTree.parse(sidecar).findall(".//{*}Description")
    attributes = {key.rpartition("}")[2]: value for key, value in description.attrib.items()}
    return attributes.get(name) or description.findtext(f"{{*}}{name}")


def read_sidecars(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("*.xmp")}


def apply_orientation(path, orientation):
    """The stored pixels of `path`, as Pillow displays them under `orientation`."""
    image = Image.fromarray(np.asarray(Image.open(path).convert("RGB")))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("interface", ["cli", "python"])
def test_both_sidecar_styles_are_copied_under_the_result_name(cli, write_image, interface):
    write_image("a.jpg")
    expected = {"b.xmp": write_sidecar("a.XMP"), "b.png.xmp": write_sidecar("a.jpg.xmp", 'tiff:Orientation="6"')}
    if interface == "cli":
        cli("remove", "a.jpg", "--output=out/b.png")
    else:
        tf_faces.remove_shadows_from_file("a.jpg", "out/b.png")
    assert read_sidecars("out") == expected


def test_video_sidecar_is_copied(cli, write_clip):
    write_clip("a.mp4", [np.zeros((32, 32, 3), np.uint8)] * 2)
    expected = write_sidecar("a.mp4.xmp", 'tiff:Orientation="6"')
    cli("remove", "a.mp4", "--output=out/a.mkv")
    assert read_sidecars("out") == {"a.mkv.xmp": expected}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_thumbnail_is_removed_from_sidecar_of_reencoded_result(cli, write_image, encoding):
    write_image("a.jpg")
    thumbnails = f"<xmp:Thumbnails><rdf:Alt><rdf:li img:image='{THUMBNAIL}'/></rdf:Alt></xmp:Thumbnails>"
    write_sidecar("a.xmp", elements=thumbnails, encoding=encoding)
    cli("remove", "a.jpg", "--output=b.png")
    assert THUMBNAIL not in Path("b.xmp").read_text()
    assert read_property("b.xmp", "Rating") == "5"


def test_malformed_sidecar_is_copied_with_a_warning(cli, write_image):
    write_image("a.jpg")
    Path("a.xmp").write_text("<unclosed>")
    assert "a.xmp: not valid XML" in cli("remove", "a.jpg", "--output=b.png").stderr
    assert Path("b.xmp").read_text() == "<unclosed>"


@pytest.mark.parametrize("suffix", [".bmp", ".webp"])
@pytest.mark.parametrize(("embedded", "override"), [(6, 6), (6, 1), (6, 3), (5, 8), (1, 6)])
def test_sidecar_orientation_displays_result_like_source(cli, suffix, embedded, override):
    """BMP has no orientation tag, so its pixels are rotated."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = embedded
    pixels = np.zeros((16, 32, 3), np.uint8)
    pixels[:8, :8] = 255
    Image.fromarray(pixels).save("a.png", exif=exif)
    write_sidecar("a.xmp", f'tiff:Orientation="{override}"')
    write_sidecar("a.png.xmp", elements=f"<tiff:Orientation>{override}</tiff:Orientation>")
    cli("remove", "a.png", f"--output=b{suffix}")
    for sidecar in ("b.xmp", f"b{suffix}.xmp"):
        actual = apply_orientation(f"b{suffix}", int(read_property(sidecar, "Orientation")))
        np.testing.assert_array_equal(actual > 127, apply_orientation("a.png", override) > 127)


@pytest.mark.parametrize("suffix", [".jpg", ".bmp"])
def test_sidecar_orientation_of_heic_source_displays_result_upright(cli, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pillow_heif.from_pillow(Image.new("RGB", (128, 64))).save("a.heic", exif=exif.tobytes())
    write_sidecar("a.xmp", 'tiff:Orientation="6"')
    cli("remove", "a.heic", f"--output=b{suffix}")
    assert apply_orientation(f"b{suffix}", int(read_property("b.xmp", "Orientation"))).shape == (128, 64, 3)


@pytest.mark.parametrize(("suffix", "is_rotated"), [(".png", False), (".bmp", True)])
def test_sidecar_regions_get_a_warning_only_if_pixels_are_rotated(cli, suffix, is_rotated):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (32, 16)).save("a.jpg", exif=exif)
    write_sidecar("a.xmp", elements="<Regions xmlns='http://www.metadataworkinggroup.com/schemas/regions/'/>")
    assert ("face regions were not rotated" in cli("remove", "a.jpg", f"--output=b{suffix}").stderr) == is_rotated


def test_shared_sidecar_is_copied_for_each_result(cli, write_image):
    write_image("in/a.jpg")
    write_image("in/a.png")
    content = write_sidecar("in/a.xmp")
    for _ in range(2):
        assert cli("remove", "in", "--output=out").returncode == 0
        assert read_sidecars("out") == {"a.xmp": content, "a.png.xmp": content}


def test_source_sidecar_is_preserved_when_result_shares_its_stem(cli, write_image):
    write_image("a.jpg")
    content = write_sidecar("a.xmp")
    cli("remove", "a.jpg", "--output=a.png", "--overwrite")
    assert read_sidecars(".") == {"a.xmp": content, "a.png.xmp": content}


def test_rerun_updates_only_unmodified_sidecar_of_up_to_date_result(cli, write_image):
    write_image("in/a.jpg")
    cli("remove", "in", "--output=out")
    for rating in (1, 2):
        expected = write_sidecar("in/a.xmp", f'xmp:Rating="{rating}"')
        cli("remove", "in", "--output=out")
        assert read_sidecars("out") == {"a.xmp": expected}
    edited = write_sidecar("out/a.xmp", 'xmp:Rating="3"')
    write_sidecar("in/a.xmp", 'xmp:Rating="4"')
    assert cli("remove", "in", "--output=out").returncode == 0
    assert read_sidecars("out") == {"a.xmp": edited}


def test_existing_sidecar_needs_overwrite_and_is_backed_up(cli, write_image):
    write_image("a.jpg")
    content = write_sidecar("a.xmp")
    Path("out").mkdir()
    existing = write_sidecar("out/a.xmp", 'xmp:Rating="1"')
    assert cli("remove", "a.jpg", "--output=out").returncode == 1
    cli("remove", "a.jpg", "--output=out", "--overwrite")
    assert read_sidecars("out") == {"a.xmp": content, "a.backup-1.xmp": existing}


def test_remake_from_another_source_removes_previous_sidecar(cli, write_image):
    write_image("card1/a.jpg")
    write_sidecar("card1/a.xmp")
    write_image("card2/a.jpg", "red")
    cli("remove", "card1", "--output=out")
    cli("remove", "card2", "--output=out", "--overwrite")
    assert read_sidecars("out") == {}


def test_user_attributes_are_copied_except_checksums(cli, write_image):
    write_image("a.jpg")
    os.setxattr("a.jpg", "user.xdg.tags", b"family")
    os.setxattr("a.jpg", "user.checksum.sha256", b"0")
    Path("a.jpg").chmod(0o444)
    cli("remove", "a.jpg", "--output=b.png")
    names = [name for name in os.listxattr("b.png") if name.startswith("user.")]
    assert {name: os.getxattr("b.png", name) for name in names} == {"user.xdg.tags": b"family"}
