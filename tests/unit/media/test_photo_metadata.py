"""Metadata, colour and auxiliary images of rewritten photos, checked with exiftool, ImageMagick, libheif and FFmpeg."""

import base64
import io
import json
import struct
import subprocess
import zlib
from xml.etree import ElementTree

import numpy as np
import pillow_heif
import pytest
import pyvips
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, PngImagePlugin

from tf_faces.errors import InputError
from tf_faces.media.heif_container import Group, Item, Property, Reference, parse_container, serialize_container
from tf_faces.media.metadata import Metadata
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.photo_writer import write_photo
from tf_faces.media.still_image import Photo

EDITED_BOX = (0, 0, 16, 16)
ROWS, COLUMNS = np.mgrid[:64, :96]
PIXELS = np.dstack([60 + COLUMNS, 50 + 2 * ROWS, 200 - ROWS - COLUMNS]).astype(np.uint8)
NOISE = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)
XMP_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpGImg": "http://ns.adobe.com/xap/1.0/g/img/",
    "ns1": "urn:example",
}
FACE_REGION_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:mwg-rs="http://www.metadataworkinggroup.com/schemas/regions/" '
    b'xmlns:stArea="http://ns.adobe.com/xmp/sType/Area#"><mwg-rs:Regions rdf:parseType="Resource"><mwg-rs:RegionList>'
    b'<rdf:Bag><rdf:li rdf:parseType="Resource"><mwg-rs:Area stArea:x="0.75" stArea:y="0.25"/></rdf:li></rdf:Bag>'
    b"</mwg-rs:RegionList></mwg-rs:Regions></rdf:Description></rdf:RDF></x:xmpmeta>"
)


def run_tool(*arguments):
    return subprocess.run(list(map(str, arguments)), capture_output=True, check=True).stdout


def read_tags(path):
    return json.loads(run_tool("exiftool", "-json", "-n", path))[0]


def decode_with_libheif(path):
    """Return the pixels as Debian's libheif displays them."""
    output_path = path.with_name(f"{path.name}.png")
    run_tool("heif-convert", path, output_path)
    return np.asarray(Image.open(output_path), int)


def encode_image(pixels, format_name="JPEG", **options):
    buffer = io.BytesIO()
    if format_name == "HEIF":
        pillow_heif.from_pillow(Image.fromarray(pixels)).save(buffer, **options)
    else:
        Image.fromarray(pixels).save(buffer, format_name, **options)
    return buffer.getvalue()


def build_segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def build_resource(code, data, name=b""):
    pascal_name = bytes([len(name)]) + name + bytes(1 - len(name) % 2)
    return b"8BIM" + code.to_bytes(2) + pascal_name + len(data).to_bytes(4) + data + bytes(len(data) % 2)


def build_photoshop_segments(block):
    parts = (block[start : start + 60000] for start in range(0, len(block), 60000))
    return b"".join(build_segment(0xED, b"Photoshop 3.0\0" + part) for part in parts)


def build_directory(entries, next_offset=0):
    fields = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in entries.items())
    return struct.pack("<H", len(entries)) + fields + struct.pack("<I", next_offset)


def build_exif(tags=(), exif_tags=()):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Make: "Acme", **dict(tags)})
    if exif_tags:
        exif[ExifTags.IFD.Exif] = dict(exif_tags)
    return exif.tobytes()


def build_xmp(elements):
    namespaces = " ".join(f'xmlns:{prefix}="{uri}"' for prefix, uri in XMP_NAMESPACES.items())
    description = f'<rdf:Description dc:title="Ann">{elements}</rdf:Description>'
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {namespaces}>{description}</rdf:RDF></x:xmpmeta>'.encode()


def insert_png_chunks(png, chunks):
    encoded = (
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4) for name, data in chunks.items()
    )
    return png[:33] + b"".join(encoded) + png[33:]


def get_p3_profile():
    return pyvips.Image.black(1, 1, bands=3).copy(interpretation="srgb").icc_transform("p3").get("icc-profile-data")


PREVIEW = encode_image(NOISE)
PREVIEW_SCAN = PREVIEW[-60:-20]
PREVIEW_BASE64 = base64.b64encode(PREVIEW).decode()
IPTC = b"\x1c\x02\x78\0\3Ann" + b"\x1c\x02\xca" + NOISE.size.to_bytes(2) + NOISE.tobytes()


@pytest.fixture
def rewriter(tmp_path):
    """Write `content` as source.SUFFIX, edit it, and return the result's path and the names of the dropped features."""

    def rewrite_photo(content, suffix, output_suffix=None):
        source_path = tmp_path / f"source{suffix}"
        result_path = tmp_path / f"result{output_suffix or suffix}"
        source_path.write_bytes(content)
        photo = read_photo(source_path)
        photo.edit_region(EDITED_BOX, lambda region: region * np.float32(1.1))
        return result_path, write_photo(photo, result_path)

    return rewrite_photo


class TestPreviews:
    @pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"])
    def test_nikon_preview_is_erased_and_the_maker_note_stays_readable(self, rewriter, tmp_path, suffix):
        maker_note = b"Nikon\0\2\x10\0\0II*\0\x08\0\0\0" + build_directory({0x11: 38, 0xA7: 1234})
        maker_note += build_directory({0x201: 68, 0x202: len(PREVIEW)}) + PREVIEW
        exif = build_exif({ExifTags.Base.Make: "NIKON CORPORATION"}, {ExifTags.Base.MakerNote: maker_note})
        result_path, _ = rewriter(encode_image(PIXELS, exif=exif), ".jpg", suffix)
        tags = read_tags(result_path)
        assert run_tool("exiftool", "-b", "-PreviewImage", tmp_path / "source.jpg") == PREVIEW
        assert "PreviewImage" not in tags
        assert tags["ShutterCount"] == 1234
        assert PREVIEW_SCAN not in result_path.read_bytes()

    @pytest.mark.parametrize(
        "preview",
        [PREVIEW, b"\2" + PREVIEW[1:], encode_image(NOISE, progressive=True), encode_image(NOISE, "PNG")],
        ids=["baseline", "minolta", "progressive", "png"],
    )
    def test_preview_in_unknown_maker_note_is_erased_in_place(self, rewriter, preview):
        exif = build_exif(exif_tags={ExifTags.Base.MakerNote: b"before" + preview + b"after"})
        result_path, _ = rewriter(encode_image(PIXELS, exif=exif), ".jpg")
        assert Image.open(result_path).info["exif"] == exif.replace(preview, bytes(len(preview)))

    def test_preview_that_continues_outside_exif_is_erased(self, rewriter):
        result_path, _ = rewriter(encode_image(PIXELS, exif=build_exif() + PREVIEW[:-10]), ".jpg")
        assert PREVIEW_SCAN not in result_path.read_bytes()

    @pytest.mark.parametrize("tags", [(273, 279), (324, 325)], ids=["strips", "tiles"])
    @pytest.mark.parametrize("position", ["IFD1", "IFD2", "SubIFD"])
    def test_uncompressed_thumbnail_is_erased(self, rewriter, tags, position):
        first_directory = build_directory({330: 44}) if position == "SubIFD" else build_directory({274: 1}, 26)
        second_directory = build_directory({259: 1}, 44)
        if position == "IFD1":
            first_directory = build_directory({274: 1}, 44)
        thumbnail = build_directory({tags[0]: 74, tags[1]: NOISE.size}) + NOISE.tobytes()
        exif = b"Exif\0\0II*\0\x08\0\0\0" + first_directory + second_directory + thumbnail + b"other data"
        content = rewriter(encode_image(PIXELS, exif=exif), ".jpg")[0].read_bytes()
        assert bytes(NOISE.size) + b"other data" in content

    @pytest.mark.parametrize(
        "element",
        [
            "<xmp:Thumbnails><xmpGImg:image>{}</xmpGImg:image></xmp:Thumbnails>",
            '<ns1:Thumbnails><rdf:li ns1:image="{}"/></ns1:Thumbnails>',
            "<xmp:PageInfo><xmpGImg:image>{}</xmpGImg:image></xmp:PageInfo>",
            "<ns1:Preview>{}</ns1:Preview>",
        ],
    )
    def test_xmp_thumbnail_is_removed(self, rewriter, element):
        wrapped = base64.encodebytes(PREVIEW).decode().replace("\n", "&#xA;")
        result_path, _ = rewriter(encode_image(PIXELS, xmp=build_xmp(element.format(wrapped))), ".jpg")
        xmp = Image.open(result_path).info["xmp"]
        assert not any(line.encode() in xmp for line in wrapped.split("&#xA;") if len(line) > 20)
        assert ElementTree.fromstring(xmp)[0][0].get(f"{{{XMP_NAMESPACES['dc']}}}title") == "Ann"

    def test_extended_xmp_drops_thumbnail_and_keeps_depth_map(self, rewriter):
        depth_map = b'GDepth:Data="%b"' % base64.b64encode(encode_image(PIXELS[:8, :8, 0], "PNG"))
        packet = f"<xmpGImg:image>{PREVIEW_BASE64}</xmpGImg:image><a ".encode() + depth_map + b"/>"
        header = b"http://ns.adobe.com/xmp/extension/\0" + b"A" * 32 + len(packet).to_bytes(4)
        extra = build_segment(0xE1, header + (500).to_bytes(4) + packet[500:])
        extra += build_segment(0xE1, header + bytes(4) + packet[:500])
        content = rewriter(encode_image(PIXELS, extra=extra), ".jpg")[0].read_bytes()
        assert packet[20:60] not in content
        assert packet[1000:1040] not in content
        assert depth_map in content

    @pytest.mark.parametrize("suffix", [".jpg", ".tif"])
    def test_photoshop_and_iptc_previews_are_removed(self, rewriter, suffix):
        resources = {
            0x0404: IPTC,
            0x040C: bytes(28) + NOISE.tobytes(),
            0x0422: build_exif()[6:] + PREVIEW,
            0x0424: build_xmp(f"<xmpGImg:image>{PREVIEW_BASE64}</xmpGImg:image>"),
        }
        extra = build_photoshop_segments(b"".join(build_resource(*entry) for entry in resources.items()))
        result_path, _ = rewriter(encode_image(PIXELS, extra=extra), ".jpg", suffix)
        for preview in (NOISE.tobytes()[:40], PREVIEW_SCAN, PREVIEW_BASE64[-80:].encode()):
            assert preview not in result_path.read_bytes()
        assert read_tags(result_path)["Caption-Abstract"] == "Ann"

    @pytest.mark.parametrize(
        ("profile_type", "block", "expected_tag"),
        [
            ("exif", build_exif() + PREVIEW, "Make"),
            ("APP1", build_exif() + PREVIEW, "Make"),
            ("8bim", build_resource(0x0404, IPTC) + build_resource(0x040C, PREVIEW), "Caption-Abstract"),
            ("iptc", IPTC, "Caption-Abstract"),
            ("xmp", build_xmp(f"<xmpGImg:image>{PREVIEW_BASE64}</xmpGImg:image>"), "Title"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_png_raw_profile_drops_only_its_preview(self, rewriter, profile_type, block, expected_tag):
        chunks = PngImagePlugin.PngInfo()
        chunks.add_text(f"Raw profile type {profile_type}", f"\n{profile_type}\n{len(block):8}\n{block.hex()}\n", True)
        result_path, _ = rewriter(encode_image(PIXELS, "PNG", pnginfo=chunks), ".png")
        hex_digits = "".join(Image.open(result_path).text.values()).replace("\n", "") + result_path.read_bytes().hex()
        for preview in (NOISE.tobytes()[:40], PREVIEW_SCAN, PREVIEW_BASE64[-80:].encode()):
            assert preview.hex() not in hex_digits
        assert expected_tag in read_tags(result_path)

    def test_png_text_drops_only_encoded_images(self, rewriter):
        text = {
            "exif:MakerNote": ", ".join(map(str, PREVIEW)),
            "workflow": f'{{"input": "data:image/jpeg;base64,{PREVIEW_BASE64}"}}',
            "signature": base64.b64encode(NOISE).decode(),
        }
        chunks = PngImagePlugin.PngInfo()
        for key, value in text.items():
            chunks.add_text(key, value)
        actual = Image.open(rewriter(encode_image(PIXELS, "PNG", pnginfo=chunks), ".png")[0]).text
        assert set(actual["exif:MakerNote"].split(", ")) == {"0"}
        assert json.loads(actual["workflow"])["input"].strip() == "data:image/jpeg;base64,"
        assert actual["signature"] == text["signature"]

    @pytest.mark.parametrize(
        ("field", "expected"), [(PREVIEW, ["embedded image"]), (b"1700000000", [])], ids=["jpeg", "time"]
    )
    def test_image_in_a_preserved_trailer_is_reported(self, tmp_path, field, expected):
        (tmp_path / "a.jpg").write_bytes(encode_image(PIXELS) + b"DualShot_1" + field + b"SEFH" + bytes(8) + b"SEFT")
        assert read_photo(tmp_path / "a.jpg").attachments.get_unedited_names() == expected


class TestPhotoshopResources:
    @pytest.mark.parametrize("suffixes", [(".jpg", ".jpg"), (".jpg", ".tif"), (".tif", ".tif"), (".tif", ".jpg")])
    @pytest.mark.parametrize("padding_length", [0, 70001])
    def test_named_path_can_be_used_for_clipping(self, rewriter, tmp_path, suffixes, padding_length):
        knots = [(0.2, 0.2), (0.2, 0.8), (0.8, 0.5)]
        path = struct.pack(">H24x", 6) + struct.pack(">HH22x", 0, len(knots))
        path += b"".join(struct.pack(">H6i", 2, *[int(value * 2**24) for value in knot] * 3) for knot in knots)
        block = build_resource(0x0FA0, bytes(padding_length)) + build_resource(0x07D0, path, b"Outline")
        block += build_resource(0x07D1, path, b"Hair") + build_resource(
            0x03ED, struct.pack(">IHH", 300 << 16, 1, 1) * 2
        )
        content = encode_image(PIXELS, extra=build_photoshop_segments(block))
        if suffixes[0] == ".tif":
            content = encode_image(PIXELS, "TIFF", tiffinfo={34377: block})
        result_path, dropped_features = rewriter(content, *suffixes)
        assert dropped_features == []
        assert run_tool("convert", result_path, "8bim:-").replace(b"Photoshop 3.0\0", b"") == block
        run_tool("convert", result_path, "-clip-path", "Outline", "null:")

    def test_paths_are_reported_if_format_does_not_support_them(self, rewriter):
        extra = build_photoshop_segments(build_resource(0x07D0, bytes(26), b"Outline"))
        assert rewriter(encode_image(PIXELS, extra=extra), ".jpg", ".png")[1] == ["Photoshop paths"]


class TestHeifOrientation:
    @pytest.mark.parametrize("orientation", [2, 3, 5, 6, 7, 8])
    @pytest.mark.parametrize("suffix", [".heic", ".avif", ".jpg"])
    def test_stored_pixels_keep_their_orientation(self, rewriter, tmp_path, orientation, suffix):
        exif = build_exif({ExifTags.Base.Orientation: orientation})
        buffer = io.BytesIO()
        pillow_heif.encode("RGB", (96, 64), PIXELS.tobytes(), buffer, exif=exif, quality=90)
        result_path, _ = rewriter(buffer.getvalue(), ".heic", suffix)
        expected = decode_with_libheif(tmp_path / "source.heic")
        if suffix == ".jpg":
            assert Image.open(result_path).size == (96, 64)
            actual = np.asarray(ImageOps.exif_transpose(Image.open(result_path)))
        else:
            actual = decode_with_libheif(result_path)
        assert np.abs(actual - expected).mean() < 3

    @pytest.mark.parametrize("suffix", [".heic", ".avif", ".jpg", ".tif"])
    def test_face_region_refers_to_the_same_pixels(self, rewriter, suffix):
        exif = build_exif({ExifTags.Base.Orientation: 6})
        buffer = io.BytesIO()
        pillow_heif.encode("RGB", (96, 64), PIXELS.tobytes(), buffer, exif=exif, xmp=FACE_REGION_XMP)
        tags = read_tags(rewriter(buffer.getvalue(), ".heic", suffix)[0])
        assert tags["ImageSize"] == "96 64"
        assert tags["Orientation"] == 6
        assert tags["RegionAreaX"] == 0.75
        assert tags["RegionAreaY"] == 0.25

    @staticmethod
    def build_exif_only_heic(exif_size):
        """Return a HEIC file with an EXIF orientation of 6 and no `irot` property."""
        size_tags = dict(zip((ExifTags.Base.ExifImageWidth, ExifTags.Base.ExifImageHeight), exif_size, strict=True))
        upright_exif, rotated_exif = (build_exif({ExifTags.Base.Orientation: value}, size_tags) for value in (1, 6))
        buffer = io.BytesIO()
        pillow_heif.encode("RGB", (96, 64), PIXELS.tobytes(), buffer, exif=upright_exif)
        return buffer.getvalue().replace(upright_exif[6:], rotated_exif[6:])

    @pytest.mark.parametrize("exif_size", [(96, 64), (64, 96)])
    def test_exif_only_orientation_is_displayed_as_before_by_any_reader(self, rewriter, exif_size):
        result_path, _ = rewriter(self.build_exif_only_heic(exif_size), ".heic")
        assert read_tags(result_path)["Orientation"] == 6
        assert np.abs(decode_with_libheif(result_path) - PIXELS).mean() < 3

    @pytest.mark.parametrize(("exif_size", "expected"), [((96, 64), 6), ((64, 96), 1)])
    def test_exif_only_orientation_is_converted_unless_it_is_stale(self, rewriter, exif_size, expected):
        result_path, _ = rewriter(self.build_exif_only_heic(exif_size), ".heic", ".jpg")
        assert read_tags(result_path)["Orientation"] == expected

    @pytest.mark.parametrize(
        "exif", [None, build_exif(exif_tags={ExifTags.Base.LensModel: "50 mm"})], ids=["none", "lens"]
    )
    def test_container_only_orientation_is_added_to_exif(self, rewriter, exif):
        container = parse_container(encode_image(PIXELS, "HEIF", exif=exif))
        container.primary.properties.append(Property(b"irot", b"\1", True))
        tags = read_tags(rewriter(serialize_container(container), ".heic", ".jpg")[0])
        assert tags["Orientation"] == 8
        assert tags.get("LensModel") == (exif and "50 mm")

    @pytest.mark.parametrize("suffix", [".heic", ".avif"])
    def test_alpha_is_rotated_with_the_image(self, rewriter, suffix):
        pixels = np.dstack([PIXELS, 2 * COLUMNS.astype(np.uint8)])
        content = encode_image(pixels, "PNG", exif=build_exif({ExifTags.Base.Orientation: 8}))
        result_path, _ = rewriter(content, ".png", suffix)
        assert np.abs(read_photo(result_path).to_array()[..., 3] - np.rot90(2 * COLUMNS)).mean() < 2
        assert np.abs(decode_with_libheif(result_path)[..., 3] - np.rot90(2 * COLUMNS)).mean() < 2


class TestHeifMaps:
    MAP_PIXELS = np.tile(np.arange(64, dtype=np.uint8) * 4, (64, 1))

    def add_map(self, container, format_name, auxiliary_type=None):
        item = parse_container(encode_image(self.MAP_PIXELS, format_name)).primary
        item.is_hidden = True
        item_id = container.add_item(item)
        if auxiliary_type:
            item.properties.append(Property(b"auxC", bytes(4) + auxiliary_type + b"\0", True))
            container.references.append(Reference(b"auxl", item_id, (container.primary_id,)))
        return item_id

    @pytest.mark.parametrize("size", [(96, 64), (600, 530)], ids=["single", "tiled"])
    def test_apple_maps_are_copied_without_the_thumbnail(self, rewriter, tmp_path, size):
        pixels = np.asarray(Image.fromarray(PIXELS).resize(size))
        container = parse_container(encode_image(pixels, "HEIF", enc_params={"preset": "ultrafast"}))
        gain_map_id = self.add_map(container, "HEIF", b"urn:com:apple:photo:2020:aux:hdrgainmap")
        self.add_map(container, "HEIF", b"urn:mpeg:hevc:2015:auxid:2")
        self.add_map(container, "HEIF", b"tag:apple.com,2023:photo:aux:linearthumbnail")
        xmp_id = container.add_item(Item(b"mime", build_xmp(""), b"\0application/rdf+xml\0"))
        container.references.append(Reference(b"cdsc", xmp_id, (gain_map_id,)))
        content = serialize_container(container)
        result_path, dropped_features = rewriter(content, ".heic")

        source = pillow_heif.open_heif(tmp_path / "source.heic")
        result = pillow_heif.open_heif(result_path)
        assert dropped_features == []
        assert list(result.info["aux"]) == ["urn:com:apple:photo:2020:aux:hdrgainmap"]
        ((result_id,),) = result.info["aux"].values()
        assert np.array_equal(result.get_aux_image(result_id), source.get_aux_image(gain_map_id))
        assert np.array_equal(result.info["depth_images"][0], source.info["depth_images"][0])
        assert b"depth channel: yes" in run_tool("heif-info", result_path)
        assert read_tags(result_path)["Title"] == "Ann"
        assert rewriter(content, ".heic", ".jpg")[1] == ["gain map", "depth map"]

    @pytest.mark.parametrize(("format_name", "suffix"), [("HEIF", ".heic"), ("AVIF", ".avif")])
    def test_iso_gain_map_is_copied(self, rewriter, format_name, suffix):
        container = parse_container(encode_image(PIXELS, format_name))
        gain_map_id = self.add_map(container, format_name)
        parameters = struct.pack(">5xB14I", 0x40, 0, 1, 2, 1, 0, 1, 2, 1, 1, 1, 0, 1, 0, 1)
        extent = Property(b"ispe", container.primary.get_property(b"ispe"))
        tone_map_id = container.add_item(Item(b"tmap", parameters, is_inline=True, properties=[extent]))
        container.references.append(Reference(b"dimg", tone_map_id, (container.primary_id, gain_map_id)))
        container.groups.append(Group(b"altr", (tone_map_id, container.primary_id)))
        container.file_type += b"tmap"
        result_path, dropped_features = rewriter(serialize_container(container), suffix)

        content = result_path.read_bytes()
        dump = run_tool("heif-info", "--dump-boxes", result_path)
        assert dropped_features == []
        assert b"idat" + parameters in content
        assert container.items[gain_map_id].data in content
        assert b"'dimg' from ID: 3 to IDs: 1 2" in dump
        assert b"altr" + struct.pack(">4x4I", 4, 2, 3, 1) in content
        assert "tmap" in read_tags(result_path)["CompatibleBrands"]
        assert read_photo(result_path).attachments.names == ("gain map",)


class TestColour:
    HDR_CHUNKS = (
        (b"cICP", bytes([9, 16, 0, 1])),
        (b"cLLI", struct.pack(">2I", 10_000_000, 4_000_000)),
        (b"mDCV", struct.pack(">8H2I", 35400, 14600, 8500, 39850, 6550, 2300, 15635, 16450, 10_000_000, 50)),
    )

    def build_hdr_png(self):
        image = pyvips.Image.new_from_array(PIXELS * np.uint16(257), interpretation="rgb16")
        return insert_png_chunks(image.pngsave_buffer(bitdepth=16, keep="none"), dict(self.HDR_CHUNKS))

    @pytest.mark.parametrize(("pixel_format", "transfer"), [("yuv444p10le", "smpte2084"), ("yuv420p", "arib-std-b67")])
    def test_hdr_avif_keeps_its_tags_and_highlights(self, rewriter, tmp_path, pixel_format, transfer):
        def decode_with_ffmpeg(path):
            scaler = "scale=flags=accurate_rnd+full_chroma_int"
            output = run_tool("ffmpeg", "-i", path, "-vf", scaler, "-pix_fmt", "rgb48le", "-f", "rawvideo", "-")
            return np.frombuffer(output, "<u2").reshape(PIXELS.shape) / 65535

        Image.fromarray(PIXELS + np.uint8(50)).save(tmp_path / "a.png")
        options = f"-vf scale=out_color_matrix=bt2020 -pix_fmt {pixel_format} -cpu-used 8 -crf 5"
        options += f" -color_primaries bt2020 -color_trc {transfer} -colorspace bt2020nc"
        run_tool("ffmpeg", "-i", tmp_path / "a.png", *options.split(), tmp_path / "a.avif")
        result_path, dropped_features = rewriter((tmp_path / "a.avif").read_bytes(), ".avif")
        frame = json.loads(run_tool("ffprobe", "-of", "json", "-show_frames", result_path))["frames"][0]
        tags = read_tags(result_path)
        assert dropped_features == []
        assert frame["pix_fmt"] == pixel_format
        assert frame["color_primaries"] == "bt2020"
        assert frame["color_transfer"] == transfer
        assert tags["ColorPrimaries"] == 9
        assert tags["TransferCharacteristics"] == (16 if transfer == "smpte2084" else 18)
        assert np.abs(decode_with_ffmpeg(result_path) - decode_with_ffmpeg(tmp_path / "a.avif"))[16:].mean() < 0.01

    @pytest.mark.parametrize("suffix", [".png", ".avif", ".heic"])
    def test_round_trip_preserves_hdr_levels(self, rewriter, suffix):
        intermediate_path, dropped_features = rewriter(self.build_hdr_png(), ".png", suffix)
        content = rewriter(intermediate_path.read_bytes(), suffix, ".png")[0].read_bytes()
        assert dropped_features == []
        for name, data in self.HDR_CHUNKS:
            assert content.count(name + data) == 1

    def test_hdr_levels_are_converted_for_heic(self, rewriter):
        info = pillow_heif.open_heif(rewriter(self.build_hdr_png(), ".png", ".heic")[0]).info
        assert info["content_light_level"] == {"max_content_light_level": 1000, "max_pic_average_light_level": 400}
        assert tuple(info["mastering_display_colour_volume"]["display_primaries_x"]) == (8500, 6550, 35400)

    @pytest.mark.parametrize("tags", [(9, 16), (1, 13)])
    def test_cicp_has_precedence_over_iccp(self, rewriter, tags):
        chunks = {b"cICP": bytes([*tags, 0, 1])}
        with_profile = insert_png_chunks(encode_image(PIXELS, "PNG", icc_profile=get_p3_profile()), chunks)
        without_profile = insert_png_chunks(encode_image(PIXELS, "PNG"), chunks)
        expected = rewriter(without_profile, ".png", ".jpg")[0].read_bytes()
        assert rewriter(with_profile, ".png", ".jpg")[0].read_bytes() == expected
        result_path, _ = rewriter(with_profile, ".png")
        assert Image.open(result_path).info["icc_profile"] == get_p3_profile()
        assert read_tags(result_path)["TransferCharacteristics"] == tags[1]

    @pytest.mark.parametrize("tags", [(12, 13), (2, 2)], ids=["matching", "unspecified"])
    def test_profile_that_does_not_contradict_cicp_is_converted(self, rewriter, tags):
        content = encode_image(PIXELS, "PNG", icc_profile=get_p3_profile())
        result_path, dropped_features = rewriter(
            insert_png_chunks(content, {b"cICP": bytes([*tags, 0, 1])}), ".png", ".jpg"
        )
        assert dropped_features == []
        assert Image.open(result_path).info["icc_profile"] == get_p3_profile()

    @staticmethod
    def build_dcf_jpeg(path, colour_space, interoperability_index):
        Image.new("RGB", (32, 32), (180, 100, 60)).save(path, quality=100, subsampling=0)
        run_tool("exiftool", f"-ColorSpace#={colour_space}", f"-InteropIndex#={interoperability_index}", path)
        return path

    @pytest.mark.parametrize(
        ("colour_space", "index", "expected"),
        # Adobe RGB (180, 100, 60) is sRGB (203, 100, 54), by the matrices of the two specifications.
        [
            (65535, "R03", (203, 100, 54)),
            (2, "R98", (203, 100, 54)),
            (65535, "R98", (180, 100, 60)),
            (1, "R03", (180, 100, 60)),
        ],
    )
    def test_dcf_tags_select_the_colour_space(self, tmp_path, colour_space, index, expected):
        photo = read_photo(self.build_dcf_jpeg(tmp_path / "a.jpg", colour_space, index))
        assert np.abs(photo.read_full_image()[0, 0] - np.array(expected)).max() <= 2

    def test_dcf_adobe_rgb_becomes_a_profile_in_other_formats_only(self, rewriter, tmp_path):
        content = self.build_dcf_jpeg(tmp_path / "a.jpg", 65535, "R03").read_bytes()
        tags = read_tags(rewriter(content, ".jpg")[0])
        assert tags["InteropIndex"] == "R03"
        assert "ProfileDescription" not in tags
        for suffix in (".tif", ".png", ".webp"):
            image = Image.open(rewriter(content, ".jpg", suffix)[0])
            profile = io.BytesIO(image.info["icc_profile"])
            srgb = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"))
            assert np.abs(np.asarray(srgb)[-1, -1] - np.array([203, 100, 54])).max() <= 3


class TestEncoding:
    @pytest.mark.parametrize("mode", ["RGB", "CMYK"])
    def test_noisy_progressive_jpeg_at_quality_100_is_saved(self, rewriter, tmp_path, capfd, mode):
        grain = np.random.default_rng(0).integers(0, 2, (256, 256, len(mode)), np.uint8) * np.uint8(255)
        Image.frombytes(mode, (256, 256), grain.tobytes()).save(tmp_path / "a.jpg", quality=100, subsampling=0)
        run_tool("convert", tmp_path / "a.jpg", "-interlace", "JPEG", "-quality", 100, tmp_path / "a.jpg")
        default_buffer_size = ImageFile.MAXBLOCK
        result_path, _ = rewriter((tmp_path / "a.jpg").read_bytes(), ".jpg")
        assert run_tool("identify", "-format", "%[interlace] %Q", result_path) == b"JPEG 100"
        assert default_buffer_size == ImageFile.MAXBLOCK
        assert capfd.readouterr().err == ""

    @pytest.mark.parametrize("channel_count", [1, 3, 4])
    @pytest.mark.parametrize(
        ("sample_type", "white_level"),
        [("f4", 1), (">f4", 255), ("f4", 65535), ("f2", 1), ("u4", 2**32 - 1)],
    )
    def test_float_or_32_bit_tiff_keeps_sample_type_and_unedited_samples(
        self, rewriter, tmp_path, channel_count, sample_type, white_level
    ):
        pixels = np.dstack([PIXELS, PIXELS])[..., :channel_count]
        samples = (pixels / 255 * white_level).astype(sample_type)
        options = {"photometric": "minisblack" if channel_count == 1 else "rgb", "compression": "zlib"}
        buffer = io.BytesIO()
        tifffile.imwrite(buffer, samples.squeeze(), **options)
        result_path, dropped_features = rewriter(buffer.getvalue(), ".tif")
        actual = np.atleast_3d(tifffile.imread(result_path))
        assert dropped_features == []
        assert np.abs(read_photo(tmp_path / "source.tif").read_full_image() - pixels[..., :3].astype(int)).max() <= 1
        assert actual.dtype.name == samples.dtype.name
        assert np.array_equal(actual[16:], samples[16:])
        assert np.allclose(actual[:16, :16, :3], 1.1 * samples[:16, :16, :3], rtol=0.002)

    def test_float_tiff_keeps_values_outside_the_unit_range(self, rewriter):
        samples = (PIXELS / 255).astype(np.float32)
        samples[0, :3] = np.array([[7.5], [np.inf], [np.nan]])
        buffer = io.BytesIO()
        tifffile.imwrite(buffer, samples, photometric="rgb")
        actual = tifffile.imread(rewriter(buffer.getvalue(), ".tif")[0])
        assert np.array_equal(actual[0, :3], samples[0, :3], equal_nan=True)
        result_path, dropped_features = rewriter(buffer.getvalue(), ".tif", ".png")
        assert dropped_features == ["bit depth"]
        assert np.abs(np.asarray(Image.open(result_path), int) - PIXELS)[16:].max() <= 1

    @pytest.mark.parametrize(("sample_type", "reason"), [("int32", "SampleFormat=2"), ("float64", "BitsPerSample=64")])
    def test_unsupported_tiff_is_rejected_with_the_reason(self, tmp_path, sample_type, reason):
        tifffile.imwrite(tmp_path / "a.tif", PIXELS.astype(sample_type), photometric="rgb")
        with pytest.raises(InputError, match=reason):
            read_photo(tmp_path / "a.tif")

    def test_orientation_is_preserved_if_oversized_exif_is_dropped(self, tmp_path):
        exif = build_exif({ExifTags.Base.Orientation: 6}, {ExifTags.Base.MakerNote: bytes(70000)})
        assert write_photo(Photo(PIXELS, Metadata(exif=exif)), tmp_path / "a.jpg") == ["EXIF"]
        tags = read_tags(tmp_path / "a.jpg")
        assert tags["ImageSize"] == "96 64"
        assert tags["Orientation"] == 6
