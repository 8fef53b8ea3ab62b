"""Gain maps, depth maps, motion clips and other data that follows the primary image of a photo file."""

import io
import struct
import zlib
from xml.etree import ElementTree

import av
import numpy as np
import pillow_heif
import pytest
import pyvips
from PIL import ExifTags, Image, ImageCms

from tf_faces.errors import InputError
from tf_faces.media.metadata import Metadata
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.photo_writer import write_photo
from tf_faces.media.still_image import Photo

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "dcterms": "http://purl.org/dc/terms/",
    "Camera": "http://ns.google.com/photos/1.0/camera/",
    "Container": "http://ns.google.com/photos/1.0/container/",
    "Item": "http://ns.google.com/photos/1.0/container/item/",
    "hdrgm": "http://ns.adobe.com/hdr-gain-map/1.0/",
}


def build_xmp(attributes="", elements="", items=()):
    entries = "".join(f'<rdf:li><Container:Item Item:Semantic="{item}"/></rdf:li>' for item in items)
    if items:
        elements += f"<Container:Directory><rdf:Seq>{entries}</rdf:Seq></Container:Directory>"
    names = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in NAMESPACES.items())
    return (
        f'<rdf:RDF {names}><rdf:Description dc:title="Ann" {attributes}>{elements}</rdf:Description></rdf:RDF>'.encode()
    )


def encode_image(pixels, name="JPEG", **options):
    buffer = io.BytesIO()
    if name == "HEIF":
        pillow_heif.from_pillow(Image.fromarray(pixels)).save(buffer, **options)
    else:
        Image.fromarray(pixels).save(buffer, name, **options)
    return buffer.getvalue()


def build_segment(marker, content):
    return struct.pack(">HH", marker, len(content) + 2) + content


def build_box(box_type, content):
    return struct.pack(">I4s", len(content) + 8, box_type) + content


def build_samsung_trailer(content):
    field = b"\0\0\x30\x0a\x10\0\0\0MotionPhoto_Data" + content
    return field + b"SEFH" + struct.pack("<II4sIII", 107, 1, field[:4], len(field), len(field), 24) + b"SEFT"


@pytest.fixture
def clip(tmp_path, write_clip, clean):
    return write_clip(tmp_path / "clip.mp4", [clean[:64, :64]] * 3).read_bytes()


@pytest.fixture
def rewriter(tmp_path):
    """Write `content` to a file, edit it, and return the names of the dropped features and the result's path."""

    def rewrite_photo(content, suffix, output_suffix=None):
        source_path = tmp_path / f"in{suffix}"
        result_path = tmp_path / f"out{output_suffix or suffix}"
        source_path.write_bytes(content)
        photo = read_photo(source_path)
        photo.edit_region((0, 0, 200, 200), lambda region: region * np.float32(0.5))
        return write_photo(photo, result_path), result_path

    return rewrite_photo


@pytest.fixture
def ultra_hdr(clean):
    linear_image = pyvips.Image.new_from_array(4 * (clean / np.float32(255)) ** 2, interpretation="scrgb")
    return linear_image.uhdrsave_buffer()


@pytest.mark.parametrize("with_clip", [False, True])
def test_write_photo_keeps_ultra_hdr_gain_map(rewriter, ultra_hdr, clip, with_clip):
    dropped_features, result_path = rewriter(ultra_hdr + clip * with_clip, ".jpg")
    before = pyvips.Image.uhdrload_buffer(ultra_hdr)
    after = pyvips.Image.uhdrload(str(result_path))
    assert dropped_features == []
    for field in ("gainmap-data", "gainmap-max-content-boost"):
        assert after.get(field) == before.get(field)
    assert after.crop(0, 0, 200, 200).avg() == pytest.approx(before.crop(0, 0, 200, 200).avg() / 2, rel=0.05)
    assert result_path.read_bytes().endswith(clip) == with_clip
    assert rewriter(ultra_hdr, ".jpg", ".webp")[0] == ["gain map"]


@pytest.mark.parametrize("is_index_stale", [False, True])
def test_write_photo_keeps_apple_maps_and_drops_other_images(rewriter, clean, is_index_stale):
    xmp_packets = [b"", b"urn:com:apple:photo:2020:aux:hdrgainmap", b"depthData:Accuracy"]
    images = [Image.fromarray(clean[::2, ::2, channel]) for channel in range(3)]
    for image, packet in zip(images, xmp_packets, strict=True):
        image.encoderinfo = {"xmp": packet}
    content = encode_image(clean, "MPO", save_all=True, append_images=images)
    if is_index_stale:  # An editor has inserted a segment after the index, without updating its offsets.
        content = content.replace(b"\xff\xdb", build_segment(0xFFFE, b"edited") + b"\xff\xdb", 1)
    dropped_features, result_path = rewriter(content, ".jpg")
    with Image.open(result_path) as result:
        assert dropped_features == ["extra pictures"]
        assert result.n_frames == 3
        for index in (1, 2):
            result.seek(index)
            assert result.info["xmp"] == xmp_packets[index]
            assert np.abs(np.array(result, int) - images[index]).mean() < 5


@pytest.mark.parametrize(("name", "suffix"), [("JPEG", ".jpg"), ("HEIF", ".heic"), ("AVIF", ".avif")])
@pytest.mark.parametrize("vendor", ["Google", "Samsung", "appended"])
def test_write_photo_keeps_motion_clip_or_removes_its_xmp(rewriter, clean, clip, name, suffix, vendor):
    packet = build_xmp('Camera:MotionPhoto="1"', "<Camera:MicroVideo>1</Camera:MicroVideo>", ["Primary", "MotionPhoto"])
    trailer = build_samsung_trailer(clip) if vendor == "Samsung" else clip
    if name != "JPEG" and vendor != "appended":
        trailer = build_box(b"sefd" if vendor == "Samsung" else b"mpvd", trailer)
    content = encode_image(clean, name, xmp=packet) + trailer
    dropped_features, result_path = rewriter(content, suffix)
    result = read_photo(result_path)
    assert dropped_features == []
    assert result.metadata.xmp == packet
    assert result.attachments.names == ("motion clip",)
    assert result_path.read_bytes().endswith(trailer)

    dropped_features, result_path = rewriter(content, suffix, ".png")
    (description,) = ElementTree.fromstring(read_photo(result_path).metadata.xmp)
    assert dropped_features == ["motion clip"]
    assert list(description.attrib.values()) == ["Ann"]
    assert list(description) == []


def test_write_photo_updates_samsung_clip_offset(rewriter, clean, clip):
    heic = encode_image(clean, "HEIF")
    index = build_box(b"sefd", build_samsung_trailer(b"mpv2" + struct.pack(">II", len(heic) + 8, len(clip))))
    data = rewriter(heic + build_box(b"mpvd", clip) + index, ".heic")[1].read_bytes()
    start, length = struct.unpack_from(">II", data, data.rindex(b"mpv2") + 4)
    with av.open(io.BytesIO(data[start : start + length])) as file:
        assert start != len(heic) + 8
        assert len(list(file.decode(video=0))) == 3


def test_write_photo_removes_xmp_of_missing_gain_map(rewriter, clean, clip):
    packet = build_xmp('hdrgm:Version="1.0" Camera:MotionPhoto="1"', items=["Primary", "GainMap", "MotionPhoto"])
    result = read_photo(
        rewriter(encode_image(clean, "HEIF", xmp=packet) + build_box(b"mpvd", clip), ".heic")[1]
    ).metadata.xmp
    items = ElementTree.fromstring(result).iterfind(".//Container:Item", NAMESPACES)
    assert [value for item in items for value in item.attrib.values()] == ["Primary", "MotionPhoto"]
    assert b"hdrgm" not in result


def test_write_photo_keeps_extended_xmp_and_reports_private_segment(rewriter, clean):
    extended = build_segment(0xFFE1, b"http://ns.adobe.com/xmp/extension/\0" + bytes(40) + b"GDepth:Data")
    dropped_features, result_path = rewriter(
        encode_image(clean, extra=extended + build_segment(0xFFE5, b"ssuniqueid")), ".jpg"
    )
    assert dropped_features == ["maker's data"]
    assert extended in result_path.read_bytes()


@pytest.mark.parametrize("name", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "BMP"])
def test_write_photo_reports_unknown_trailer(rewriter, clean, name):
    content = encode_image(clean, name)
    suffix = f".{name.lower()}"
    dropped_features, result_path = rewriter(content + build_box(b"mine", b"secret"), suffix)
    assert dropped_features == ["unknown trailer"]
    assert b"secret" not in result_path.read_bytes()
    assert rewriter(content + bytes(8), suffix)[0] == []


def test_write_photo_drops_and_reports_png_content_credentials(rewriter, clean, tmp_path):
    write_photo(Photo.from_array(clean), tmp_path / "source.png")
    png = (tmp_path / "source.png").read_bytes()
    manifest = build_box(b"jumb", build_box(b"jumd", b"c2pa" + bytes(13)))
    chunks = b"caBX" + manifest, b"iTXtXML:com.adobe.xmp" + bytes(5) + build_xmp('dcterms:provenance="self#jumbf=c2pa"')
    encoded_chunks = b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    dropped_features, result_path = rewriter(png[:33] + encoded_chunks + png[33:], ".png")
    assert dropped_features == ["content credentials"]
    assert b"Ann" in result_path.read_bytes()
    assert b"c2pa" not in result_path.read_bytes()


@pytest.mark.parametrize("progressive", [False, True])
def test_read_photo_accepts_missing_end_marker_only_if_complete(tmp_path, capfd, clean, progressive):
    path = tmp_path / "a.jpg"
    content = encode_image(clean, progressive=progressive)
    for complete_content in (content[:-2], content[:-1], content[:-2] + bytes(500)):
        path.write_bytes(complete_content)
        assert np.array_equal(read_photo(path).pixels, Image.open(io.BytesIO(content)))
    for truncated_content in (content[:-40], content[: content.rindex(b"\xff\xc4")], content[:-2000] + bytes(2000)):
        path.write_bytes(truncated_content)
        with pytest.raises(InputError):
            read_photo(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("is_marked", [False, True])
def test_read_photo_ignores_tiff_thumbnail_page(tmp_path, clean, is_marked):
    def write_two_page_tiff(second_page):
        second_page.encoderinfo = {"tiffinfo": {254: 1}} if is_marked else {}
        Image.fromarray(clean).save(tmp_path / "a.tif", save_all=True, append_images=[second_page])
        return tmp_path / "a.tif"

    assert np.array_equal(read_photo(write_two_page_tiff(Image.fromarray(clean).resize((64, 64)))).pixels, clean)
    if not is_marked:
        with pytest.raises(InputError, match="2 frames"):
            read_photo(write_two_page_tiff(Image.fromarray(clean[:64, :64])))


@pytest.mark.parametrize("quality", [52, 66])
def test_write_photo_tiles_large_heic_and_matches_source_size(rewriter, clean, quality):
    pixels = np.array(Image.fromarray(clean).resize((1301, 1101)))
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Acme"
    content = encode_image(pixels, "HEIF", quality=quality, exif=exif.tobytes(), enc_params={"preset": "ultrafast"})
    result_path = rewriter(content, ".heic")[1]
    result = pillow_heif.open_heif(result_path)
    assert result.info["tiling"]["tile_width"] == 512
    assert b"Acme" in result.info["exif"]
    assert 0.75 < result_path.stat().st_size / len(content) < 1.3
    assert np.abs(np.array(result, int) - pixels)[200:].mean() < 2


@pytest.mark.parametrize(("channels", "dtype"), [(1, np.uint8), (3, np.uint16), (4, np.uint8)])
def test_write_photo_keeps_orientation_depth_and_profile_of_tiled_heic(tmp_path, clean, channels, dtype):
    exif = Image.Exif()
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[ExifTags.Base.Orientation] = 6
    pixels = np.array(Image.fromarray(clean).convert("RGBA").resize((700, 530)))[..., :channels]
    photo = Photo(pixels.astype(dtype) * dtype(np.iinfo(dtype).max // 255), Metadata(profile, exif=exif.tobytes()))
    assert write_photo(photo, tmp_path / "a.heic") == []
    result = read_photo(tmp_path / "a.heic")
    assert result.pixels.dtype == dtype
    assert result.pixels.shape[2] == channels
    assert result.metadata.profile == profile
    assert np.abs(result.read_full_image().astype(int) - photo.read_full_image()).mean() < 2


@pytest.mark.parametrize("name", ["real_ultra_hdr.jpg", "real_motion.jpg", "samsung.jpg", "real_motion.heic"])
def test_write_photo_keeps_trailer_of_real_phone_photos(rewriter, data, name):
    content = (data / "cases" / name).read_bytes()
    dropped_features, result_path = rewriter(content, name[name.index(".") :])
    start = content.rindex(b"\xff\xd8\xff\xe0" if "hdr" in name else b"ftyp")
    assert dropped_features == []
    assert result_path.read_bytes().endswith(content[start:])
