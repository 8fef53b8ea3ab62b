"""Reading, editing and writing photos in every supported format."""

import io
import itertools
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import pyvips
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from tf_faces.errors import InputError
from tf_faces.media.media_types import get_media_type
from tf_faces.media.metadata import Metadata
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.photo_writer import write_photo
from tf_faces.media.still_image import Photo

BOX = (8, 4, 40, 24)
BOX_SLICE = np.s_[4:24, 8:40]


def create_gradient(channel_count=3, dtype=np.uint8):
    y, x = np.mgrid[:48, :64]
    planes = [0.3 + x / 200, 0.25 + y / 200, 0.2 + (x + y) / 500, 0.1 + x / 80][:channel_count]
    scale = 1 if np.dtype(dtype).kind == "f" else np.iinfo(dtype).max
    return (np.dstack(planes) * scale).astype(dtype)


def brighten_region(region):
    return region * np.float32(1.25)


def read_as_integers(photo):
    return photo.read_full_image().astype(int)


def rewrite_photo(source_path, result_path, transform=brighten_region):
    photo = read_photo(source_path)
    photo.edit_region(BOX, transform)
    return write_photo(photo, result_path)


def get_vips_profile(name):
    return pyvips.Image.black(1, 1, bands=3).copy(interpretation="srgb").icc_transform(name).get("icc-profile-data")


def create_image_with_profile(name):
    mode = "CMYK" if name == "cmyk" else "RGB"
    profile = io.BytesIO(get_vips_profile(name))
    return ImageCms.profileToProfile(
        Image.fromarray(create_gradient()), ImageCms.createProfile("sRGB"), profile, 1, mode
    )


def build_camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Make: "Acme", ExifTags.Base.Orientation: orientation})
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.LensModel: "50mm"}
    return exif.tobytes()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp", ".jpg", ".webp", ".heic", ".avif"])
def test_photo_regions_use_upright_coordinates(tmp_path, orientation, suffix):
    source_path = tmp_path / "in.png"
    result_path = tmp_path / f"out{suffix}"
    Image.fromarray(create_gradient()).save(source_path, exif=build_camera_exif(orientation))
    expected = np.array(ImageOps.exif_transpose(Image.open(source_path)), float)
    assert np.array_equal(read_photo(source_path).read_region(BOX), expected[BOX_SLICE])
    assert np.array_equal(Photo.from_pil(Image.open(source_path)).to_pil(), expected)
    assert read_photo(source_path).read_region(BOX, (8, 5)).shape == (5, 8, 3)

    ramp = np.linspace(1, 1.2, 32, dtype=np.float32)[:, None] + np.linspace(0, 0.1, 20)[:, None, None]
    rewrite_photo(source_path, result_path, lambda region: region * ramp)
    expected[BOX_SLICE] *= ramp
    assert np.abs(read_as_integers(read_photo(result_path)) - expected).mean() < (
        0.1 if suffix in (".png", ".tif", ".bmp") else 1.5
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channel_count", [0, 1, 2, 3, 4])
def test_edit_region_keeps_dtype_shape_alpha_and_unedited_pixels(dtype, channel_count):
    array = create_gradient(channel_count, dtype) if channel_count else create_gradient(1, dtype)[..., 0]
    photo = Photo.from_array(array)
    photo.edit_region((0, 0, 64, 48), np.copy)
    assert np.array_equal(photo.to_array(), array)

    edited = photo.copy()
    edited.edit_region(BOX, brighten_region)
    result = edited.to_array()
    assert result.dtype == array.dtype
    assert result.shape == array.shape
    assert np.abs(edited.read_region(BOX, (8, 8)) - 1.25 * photo.read_region(BOX, (8, 8))).max() < 2
    assert edited.to_pil().size == (64, 48)
    if channel_count in (2, 4):
        assert np.array_equal(result[..., -1], array[..., -1])


@pytest.mark.parametrize(
    "array",
    [np.zeros(5), np.zeros((0, 4)), np.zeros((3, 8, 8)), np.zeros((4, 4), int), np.eye(4) * 255, np.eye(4) * np.nan],
)
def test_from_array_rejects_invalid_arrays(array):
    with pytest.raises(InputError, match="image has"):
        Photo.from_array(array)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("suffix", "channel_count"), [*itertools.product((".png", ".tif"), (1, 2, 3, 4)), (".pgm", 1), (".ppm", 3)]
)
def test_write_photo_is_bit_exact_in_lossless_formats(tmp_path, suffix, channel_count, dtype):
    array = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (150, 31, channel_count), dtype)
    path = tmp_path / f"søn [1] 影{suffix.upper()}"
    assert write_photo(Photo.from_array(array), path) == []
    assert np.array_equal(read_photo(path).pixels, array)


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
@pytest.mark.parametrize("suffix", [".heic", ".avif"])
def test_write_photo_keeps_bit_depth_and_orientation_in_heif_and_avif(tmp_path, suffix, orientation):
    photo = Photo(create_gradient(4, np.uint16), Metadata(exif=build_camera_exif(orientation)))
    assert write_photo(photo, tmp_path / f"a{suffix}") == []
    result = read_photo(tmp_path / f"a{suffix}").to_array()
    assert result.dtype == np.uint16
    assert np.abs(result.astype(int) - photo.to_array()).mean() < 256


@pytest.mark.parametrize("name", ["p3", "cmyk", "device cmyk"])
def test_edit_region_applies_same_edit_in_other_colour_spaces(tmp_path, name):
    image = (
        Image.fromarray(create_gradient()).convert("CMYK") if name == "device cmyk" else create_image_with_profile(name)
    )
    source_path = tmp_path / "in.tif"
    result_path = tmp_path / "out.tif"
    image.save(source_path)
    before = read_as_integers(read_photo(source_path))
    assert np.abs(before - create_gradient()).mean() < (12 if name == "cmyk" else 0.6)

    assert rewrite_photo(source_path, result_path, np.copy) == []
    assert np.array_equal(Image.open(result_path), image)
    rewrite_photo(source_path, result_path)
    assert np.abs(read_photo(result_path).read_region(BOX) - 1.25 * before[BOX_SLICE]).mean() < 1.5
    assert Image.open(result_path).info.get("icc_profile") == image.info.get("icc_profile")

    assert write_photo(read_photo(source_path), tmp_path / "out.bmp") == ["colour profile" if name == "p3" else "CMYK"]
    assert np.abs(read_as_integers(read_photo(tmp_path / "out.bmp")) - before).max() <= 1


def test_edit_region_keeps_colours_outside_srgb():
    image = Image.new("RGB", (64, 48), (0, 200, 0))
    image.info["icc_profile"] = get_vips_profile("p3")
    photo = Photo.from_pil(image)
    photo.edit_region(BOX, lambda region: region * np.float32(1.1))
    assert np.abs(photo.to_array()[10, 10] - np.array([0, 220, 0])).max() <= 6


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif"])
def test_write_photo_keeps_metadata(tmp_path, suffix, dtype):
    xmp = b"<x:xmpmeta>caption</x:xmpmeta>"
    profile = get_vips_profile("p3")
    Image.fromarray(create_gradient()).save(
        tmp_path / "in.jpg", exif=build_camera_exif(), xmp=xmp, icc_profile=profile, dpi=(300, 300)
    )
    photo = read_photo(tmp_path / "in.jpg")
    photo.pixels = create_gradient(3, dtype)
    write_photo(photo, tmp_path / f"out{suffix}")

    metadata = read_photo(tmp_path / f"out{suffix}").metadata
    exif = Image.Exif()
    exif.load(metadata.exif)
    assert metadata.xmp == xmp
    assert metadata.profile == profile
    assert exif[ExifTags.Base.Make] == "Acme"
    assert exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.LensModel] == "50mm"
    if suffix in (".jpg", ".png", ".tif"):
        assert metadata.dpi == pytest.approx((300, 300), abs=0.1)


def test_write_photo_keeps_png_text_and_gamma(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Title", "影")
    chunks.add(b"gAMA", struct.pack(">I", 45455))
    Image.fromarray(create_gradient()).save(tmp_path / "in.png", pnginfo=chunks)
    assert rewrite_photo(tmp_path / "in.png", tmp_path / "out.png") == []
    assert Image.open(tmp_path / "out.png").info == {"Title": "影", "gamma": 0.45455}
    assert rewrite_photo(tmp_path / "in.png", tmp_path / "out.jpg") == ["PNG text"]


def test_write_photo_keeps_jpeg_tables_and_captions_and_drops_thumbnail(tmp_path):
    thumbnail = b"\xff\xd8stale preview\xff\xd9"
    entries = struct.pack("<H" + "HHII" * 2 + "I", 2, 513, 4, 1, 56, 514, 4, 1, len(thumbnail), 0)
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 274, 3, 1, 3, 26) + entries + thumbnail
    iptc = b"Photoshop 3.0\08BIM\4\4\0\0\0\0\0\x08\x1c\2\x78\0\3Ann"
    source_path = tmp_path / "really a jpeg.png"
    result_path = tmp_path / "out.png"
    extra = struct.pack(">HH", 0xFFED, len(iptc) + 2) + iptc
    Image.fromarray(create_gradient()).save(source_path, "JPEG", quality=61, subsampling=1, exif=exif, extra=extra)
    assert rewrite_photo(source_path, result_path) == []
    before = Image.open(source_path)
    after = Image.open(result_path)
    assert after.format == "JPEG"
    assert after.quantization == before.quantization
    assert after.layer == before.layer
    assert after.getexif()[ExifTags.Base.Orientation] == 3
    assert after.info["photoshop"] == before.info["photoshop"]
    assert b"stale preview" not in result_path.read_bytes()


def test_read_photo_tolerates_damaged_metadata(tmp_path):
    Image.fromarray(create_gradient()).save(
        tmp_path / "in.jpg", exif=b"Exif\0\0nonsense", icc_profile=bytes(16) + b"RGB junk"
    )
    assert rewrite_photo(tmp_path / "in.jpg", tmp_path / "out.jpg") == []
    assert np.abs(read_photo(tmp_path / "out.jpg").read_region(BOX) - 1.25 * create_gradient()[BOX_SLICE]).mean() < 4


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.bmp", "a.tif", "a.webp"])
@pytest.mark.parametrize("colour_count", [40, 255])
def test_write_photo_keeps_unedited_pixels_of_palette_and_lossless_webp(tmp_path, name, colour_count):
    source_path = tmp_path / name
    result_path = tmp_path / "out" / name
    transparency = {"transparency": 0} if name in ("a.gif", "a.png") else {}
    Image.fromarray(create_gradient()).quantize(colour_count).save(source_path, lossless=True, **transparency)
    assert rewrite_photo(source_path, result_path) == []
    before, after = (np.array(Image.open(path).convert("RGBA")) for path in (source_path, result_path))
    assert after[BOX_SLICE][..., :3].mean() > 1.1 * before[BOX_SLICE][..., :3].mean()
    assert np.array_equal(after[..., 3], before[..., 3])
    after[BOX_SLICE] = before[BOX_SLICE]
    assert np.array_equal(after[before[..., 3] > 0], before[before[..., 3] > 0])


def test_write_photo_reports_unsupported_features(tmp_path):
    photo = Photo.from_array(create_gradient(4, np.uint16))
    assert write_photo(photo, tmp_path / "a.jpg") == ["alpha", "bit depth"]
    with pytest.raises(InputError, match="cannot be written as"):
        write_photo(photo, tmp_path / "a.txt")
    assert [path.name for path in tmp_path.iterdir()] == ["a.jpg"]


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp", ".tif", ".avif"])
def test_read_photo_rejects_multiple_frames(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(create_gradient()).save(
        path, save_all=True, append_images=[Image.fromarray(255 - create_gradient())]
    )
    with pytest.raises(InputError, match="2 frames"):
        read_photo(path)
    assert get_media_type(path) == ("video" if suffix == ".gif" else "photo")


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")  # Pytest resets the reader's own filter.
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".heic", ".avif", ".gif", ".bmp", ".ppm"])
def test_read_photo_raises_one_line_error_for_damaged_files(tmp_path, capfd, suffix, dtype):
    path = tmp_path / f"a{suffix}"
    write_photo(Photo.from_array(create_gradient(3, dtype)), path)
    content = path.read_bytes()
    for damaged_content in (content[: len(content) * 3 // 4], content[:20], b"", b"plain text"):
        path.write_bytes(damaged_content)
        assert get_media_type(path) == "photo"
        with pytest.raises(InputError, match=r"\A.+\Z"):
            read_photo(path)
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side_length", [16000, 60000])
def test_read_photo_rejects_oversized_image_from_header(tmp_path, side_length):
    header = b"IHDR" + struct.pack(">IIBBBBB", side_length, side_length, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(InputError, match="250 megapixels"):
        read_photo(tmp_path / "a.png")


def test_get_media_type_uses_extension(tmp_path):
    media_types = [get_media_type(tmp_path / name) for name in ("a.JPG", "a.Mov", "a.CR3", "a.npy", "missing.gif")]
    assert media_types == ["photo", "video", "raw", "other", "photo"]


def test_jpeg_round_trip_imports_no_other_codec(tmp_path):
    Image.fromarray(create_gradient()).save(tmp_path / "a.jpg")
    script = (
        "import sys, pathlib; path = pathlib.Path(sys.argv[1]);"
        "from tf_faces.media.photo_reader import read_photo; from tf_faces.media.photo_writer import write_photo;"
        "write_photo(read_photo(path), path); print({'av', 'pyvips', 'pillow_heif'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.jpg"], text=True) == "set()\n"


def test_round_trip_preserves_real_files(data, tmp_path, capfd):
    expected_dropped_features = {"sugarshack.mpo": ["extra pictures"]}
    for source_path in sorted((data / "formats").iterdir()):
        if source_path.name not in ("iss634.webp", "pug.heic"):
            photo = read_photo(source_path)
            assert write_photo(photo, tmp_path / source_path.name) == expected_dropped_features.get(
                source_path.name, []
            ), source_path.name
            result = read_photo(tmp_path / source_path.name)
            assert result.pixels.shape == photo.pixels.shape, source_path.name
            assert result.pixels.dtype == photo.pixels.dtype, source_path.name
            assert result.metadata.profile == photo.metadata.profile, source_path.name
            assert result.attachments.trailer == photo.attachments.trailer, source_path.name
            assert np.abs(read_as_integers(result) - read_as_integers(photo)).mean() < 2, source_path.name
    assert read_photo(data / "formats/pug.heic").attachments.names == ("gain map", "depth map")
    assert capfd.readouterr().err == ""
