"""One encoder for each photo format, and the features that each format supports.

An encoder takes a photo that has been converted to what its format supports, and the `SourceEncoding.options` of a
source of the same format (empty for any other source). It returns the content of the file.
"""

import bisect
import dataclasses
import io
import itertools
import threading
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageFile, PngImagePlugin, TiffTags
from PIL import TiffImagePlugin as tiff

from tf_faces.media import heif_metadata, photoshop, png_chunks
from tf_faces.media.heif_container import Container, parse_container, serialize_container
from tf_faces.media.metadata import Metadata, parse_exif, select_descriptive_tags
from tf_faces.media.palette import TRANSPARENT_INDEX, has_transparent_pixels, quantize_colours
from tf_faces.media.still_image import Photo, create_pillow_image
from tf_faces.media.tiff_samples import restore_samples

EncoderOptions = dict[str, Any]

_JPEG_BUFFER_LOCK = threading.Lock()  # Guards the process-wide `ImageFile.MAXBLOCK`.
_TIFF_STRIP_ROWS = 64
_SRGB_TAGS = (1, 13)  # The ITU-T H.273 primaries and transfer function of sRGB.
_HEIF_TILE_SIZE = 512  # In pixels, as phones write it.
_HEIF_QUALITIES = range(50, 82, 2)  # The candidates for matching a source's file size. The last is the default.


@dataclasses.dataclass(frozen=True)
class PhotoFormat:
    encode: Callable[[Photo, EncoderOptions], bytes]
    features: set[str]
    """What the format supports: colour models, field names of `Metadata`, "alpha" and "16 bits"."""
    max_side_length: int = 2**31 - 1
    max_block_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    """Size limits in bytes, by field name of `Metadata`."""


def _get_metadata_blocks(metadata: Metadata) -> dict[str, bytes]:
    """Return the non-empty blocks, keyed by the names of Pillow's `save` arguments."""
    blocks = {"icc_profile": metadata.profile, "exif": metadata.exif, "xmp": metadata.xmp}
    return {name: block for name, block in blocks.items() if block}


def _encode_with_pillow(photo: Photo, format_name: str, image: Image.Image | None = None, **options: Any) -> bytes:
    """Encode `image`, by default the pixels of `photo`, with the metadata of `photo`."""
    metadata = photo.metadata
    metadata_options = {**_get_metadata_blocks(metadata), "dpi": metadata.dpi, "comment": metadata.comment}
    image = image or create_pillow_image(photo.pixels, photo.colour_model)
    buffer = io.BytesIO()
    image.save(buffer, format_name, **{key: value for key, value in metadata_options.items() if value}, **options)
    return buffer.getvalue()


def _create_vips_image(photo: Photo) -> Any:
    """Wrap uint16 pixels for libvips, because Pillow does not support 16-bit colour."""
    import pyvips

    return pyvips.Image.new_from_array(photo.pixels, interpretation="grey16" if photo.colour_model == "L" else "rgb16")


def _encode_jpeg(photo: Photo, options: EncoderOptions) -> bytes:
    segments = photoshop.build_jpeg_segments(photo.metadata.photoshop)
    if not options.get("progressive"):
        return _encode_with_pillow(photo, "JPEG", extra=segments, **(options or {"quality": 95, "subsampling": 0}))
    # A progressive JPEG must fit entirely in Pillow's buffer. Pillow allows 2 bytes per pixel, and grain at quality 100
    # takes over 1 byte per sample. MAXBLOCK is the only way to enlarge the buffer.
    height, width, channel_count = photo.pixels.shape
    sample_count = (height + 16) * (width + 16) * channel_count
    blocks = [segments, photo.metadata.comment, *_get_metadata_blocks(photo.metadata).values()]
    with _JPEG_BUFFER_LOCK:
        default_size = ImageFile.MAXBLOCK
        ImageFile.MAXBLOCK = min(default_size + 2 * sample_count + sum(map(len, blocks)), 2**31 - 1)
        try:
            return _encode_with_pillow(photo, "JPEG", extra=segments, **options)
        finally:
            ImageFile.MAXBLOCK = default_size


def _encode_png(photo: Photo, options: EncoderOptions) -> bytes:
    metadata = photo.metadata
    colour_chunks = {b"cICP": bytes([*metadata.colour_tags, 0, 1])} if metadata.colour_tags else {}
    colour_chunks |= options.get("chunks", {}) | metadata.hdr_levels
    if metadata.profile:
        colour_chunks.pop(b"sRGB", None)  # PNG does not allow both.
    return png_chunks.insert_chunks(_encode_png_without_colour_chunks(photo), colour_chunks)


def _encode_png_without_colour_chunks(photo: Photo) -> bytes:
    text_chunks = PngImagePlugin.PngInfo()
    for key, value in photo.metadata.text.items():
        text_chunks.add_text(key, value)
    if photo.metadata.xmp:
        text_chunks.add(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + photo.metadata.xmp)
    if photo.pixels.dtype == np.uint8:
        return _encode_with_pillow(photo, "PNG", pnginfo=text_chunks)
    # libvips encodes the 16-bit pixels. The metadata chunks come from a 1x1 image that Pillow encodes.
    pixel_png: bytes = _create_vips_image(photo).pngsave_buffer(bitdepth=16)
    metadata_png = _encode_with_pillow(photo, "PNG", Image.new("L", (1, 1)), pnginfo=text_chunks)
    metadata_chunks = metadata_png[png_chunks.HEADER_LENGTH : metadata_png.rindex(b"IDAT") - 4]
    return pixel_png[: png_chunks.HEADER_LENGTH] + metadata_chunks + pixel_png[pixel_png.index(b"IDAT") - 4 :]


def _encode_tiff(photo: Photo, options: EncoderOptions) -> bytes:
    """Write the strips directly: Pillow has no 16-bit colour, and neither it nor libvips writes EXIF if compressing."""
    pixels = photo.pixels
    metadata = photo.metadata
    height, width, channel_count = pixels.shape
    sample_type = np.dtype(options.get("sample_type", pixels.dtype))
    is_float = sample_type.kind == "f"
    is_compressed = options.get("compressed", True)
    has_predictor = is_compressed and not is_float
    strips = []
    for top in range(0, height, _TIFF_STRIP_ROWS):
        rows = pixels[top : top + _TIFF_STRIP_ROWS]
        if "sample_type" in options:
            rows = restore_samples(rows, sample_type, options["white_level"])
        if has_predictor:
            rows = np.diff(rows, axis=1, prepend=rows.dtype.type(0))
        strips.append(zlib.compress(rows.tobytes()) if is_compressed else rows.tobytes())
    strip_sizes = tuple(map(len, strips))
    tags = {
        tiff.IMAGEWIDTH: width,
        tiff.IMAGELENGTH: height,
        tiff.BITSPERSAMPLE: (8 * sample_type.itemsize,) * channel_count,
        tiff.SAMPLEFORMAT: (3,) * channel_count if is_float else None,
        tiff.SAMPLESPERPIXEL: channel_count,
        tiff.PHOTOMETRIC_INTERPRETATION: {"L": 1, "RGB": 2, "CMYK": 5}[photo.colour_model],
        tiff.EXTRASAMPLES: 2 if photo.has_alpha else None,  # Not premultiplied.
        tiff.COMPRESSION: 8 if is_compressed else 1,  # Deflate.
        tiff.PREDICTOR: 2 if has_predictor else None,  # Horizontal differences.
        tiff.ROWSPERSTRIP: _TIFF_STRIP_ROWS,
        tiff.STRIPBYTECOUNTS: strip_sizes,
        tiff.STRIPOFFSETS: (0, *itertools.accumulate(strip_sizes[:-1])),  # Pillow adds the directory's length.
        tiff.X_RESOLUTION: metadata.dpi and metadata.dpi[0],
        tiff.Y_RESOLUTION: metadata.dpi and metadata.dpi[1],
        tiff.RESOLUTION_UNIT: metadata.dpi and 2,  # Inches.
        tiff.ICCPROFILE: metadata.profile,
        tiff.XMP: metadata.xmp,
        tiff.IPTC_NAA_CHUNK: photoshop.get_iptc(metadata.photoshop),
        tiff.PHOTOSHOP_CHUNK: photoshop.serialize_resources(metadata.photoshop),
    }
    tags = {**select_descriptive_tags(parse_exif(metadata.exif)), **tags}
    directory = tiff.ImageFileDirectory_v2()
    directory.tagtype[tiff.STRIPOFFSETS] = TiffTags.LONG
    directory.update({tag: value for tag, value in tags.items() if value})
    buffer = io.BytesIO()
    directory.save(buffer)
    return b"".join([buffer.getvalue(), *strips])


def _encode_webp(photo: Photo, options: EncoderOptions) -> bytes:
    is_lossless = options.get("lossless", False)
    quality = 50 if is_lossless else 95  # In lossless mode, it sets the compression effort.
    return _encode_with_pillow(photo, "WEBP", lossless=is_lossless, quality=quality, exact=True)


def _encode_avif(photo: Photo, options: EncoderOptions) -> bytes:
    metadata = photo.metadata
    subsampling = options.get("subsampling", "4:2:0")
    if photo.pixels.dtype == np.uint8:
        profile_only_photo = Photo(photo.pixels, Metadata(metadata.profile))
        subsampling = "4:0:0" if photo.colour_model == "L" else subsampling
        encoded = _encode_with_pillow(profile_only_photo, "AVIF", quality=90, speed=8, subsampling=subsampling)
    else:
        import pyvips

        image = _create_vips_image(photo).copy()
        if metadata.profile:
            image.set_type(pyvips.GValue.blob_type, "icc-profile-data", metadata.profile)
        encoded = image.heifsave_buffer(
            compression="av1",
            Q=90,
            effort=1,
            bitdepth=options.get("bit_depth", 12),
            subsample_mode="on" if subsampling == "4:2:0" else "off",
            keep="icc",
        )
    container = parse_container(bytes(encoded))
    if metadata.colour_tags and metadata.colour_tags != _SRGB_TAGS:
        _set_av1_colour_tags(container, metadata.colour_tags)
    heif_metadata.write_metadata(container, metadata, options.get("properties"))
    return serialize_container(container)


def _set_av1_colour_tags(container: Container, colour_tags: tuple[int, int]) -> None:
    """Neither AVIF encoder accepts colour tags. Readers take them from the container or from the sequence header."""
    import av

    item = container.primary
    heif_metadata.set_colour_tags(item, colour_tags)
    description = "av1_metadata=color_primaries={}:transfer_characteristics={}".format(*colour_tags)
    bitstream_filter = av.BitStreamFilterContext(description, "av1")
    item.data = b"".join(map(bytes, bitstream_filter.filter(av.Packet(item.data))))
    item.properties = [  # `av1C` may end with an optional copy of the old sequence header.
        entry._replace(content=entry.content[:4]) if entry.box_type == b"av1C" else entry for entry in item.properties
    ]


def _encode_heif(photo: Photo, options: EncoderOptions) -> bytes:
    import pillow_heif

    metadata = photo.metadata
    is_tiled = min(photo.width, photo.height) > _HEIF_TILE_SIZE
    mode = photo.colour_model + ("A" if photo.has_alpha else "") + (";16" if photo.pixels.dtype == np.uint16 else "")
    options = options | {"enc_params": {"preset": "ultrafast" if is_tiled else "fast"}}
    source_properties = options.pop("properties", None)

    def encode_pixels(pixels: np.ndarray, quality: int, tile_size: int = 0) -> bytes:
        buffer = io.BytesIO()
        size = (pixels.shape[1], pixels.shape[0])
        pillow_heif.encode(mode, size, pixels.tobytes(), buffer, quality=quality, tile_size=tile_size, **options)
        return buffer.getvalue()

    quality = _HEIF_QUALITIES[-1]
    if is_tiled and "byte_count" in options:
        # Find the lowest quality at which a sample of 1/16 of the pixels, in 64x64 blocks from the entire image,
        # exceeds the source's number of bytes per pixel.
        rows, columns = (np.flatnonzero(np.arange(length) // 64 % 4 == 1) for length in photo.pixels.shape[:2])
        sample = photo.pixels[rows][:, columns]
        target_size = options["byte_count"] * sample.size / photo.pixels.size
        index = bisect.bisect(_HEIF_QUALITIES[:-1], target_size, key=lambda value: len(encode_pixels(sample, value)))
        quality = _HEIF_QUALITIES[index]
    if metadata.profile:
        options["icc_profile"] = metadata.profile
    if metadata.colour_tags:
        primaries, transfer = metadata.colour_tags
        options |= {"color_primaries": primaries, "transfer_characteristics": transfer}
        options |= {"matrix_coefficients": 6, "full_range_flag": 1}
    tile_size = _HEIF_TILE_SIZE * (1 if photo.width * photo.height < 2e8 else 2)  # Readers accept at most 1000 tiles.
    container = parse_container(encode_pixels(photo.pixels, quality, tile_size if is_tiled else 0))
    if metadata.colour_tags:  # libheif omits them if there is a profile.
        heif_metadata.set_colour_tags(container.primary, metadata.colour_tags)
    heif_metadata.write_metadata(container, metadata, source_properties)
    return serialize_container(container)


def _encode_gif(photo: Photo, options: EncoderOptions) -> bytes:
    rgba = np.asarray(create_pillow_image(photo.pixels, photo.colour_model).convert("RGBA"))
    has_transparency = has_transparent_pixels(rgba)
    indices, palette = quantize_colours(rgba, has_transparency, options.get("colours"))
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes())
    return _encode_with_pillow(photo, "GIF", image, **({"transparency": TRANSPARENT_INDEX} if has_transparency else {}))


def _encode_ppm(photo: Photo, options: EncoderOptions) -> bytes:
    """Write the samples directly, because Pillow does not support 16-bit colour."""
    pixels = photo.pixels
    magic_number = "P5" if photo.colour_model == "L" else "P6"
    header = f"{magic_number}\n{photo.width} {photo.height}\n{np.iinfo(pixels.dtype).max}\n"
    return header.encode() + pixels.astype(pixels.dtype.newbyteorder(">")).tobytes()


def _encode_bmp(photo: Photo, options: EncoderOptions) -> bytes:
    return _encode_with_pillow(photo, "BMP")


_COMMON_FEATURES = {"RGB", "profile", "exif", "xmp"}
_HDR_FEATURES = {"16 bits", "colour_tags", "hdr_levels"}
_JPEG_BLOCK_SIZES = {"exif": 65533, "xmp": 65504, "comment": 65533}  # Each block must fit in one segment.
FORMATS = {
    "JPEG": PhotoFormat(
        _encode_jpeg, _COMMON_FEATURES | {"L", "CMYK", "photoshop", "comment"}, 65500, _JPEG_BLOCK_SIZES
    ),
    "PNG": PhotoFormat(_encode_png, _COMMON_FEATURES | _HDR_FEATURES | {"L", "alpha", "text"}),
    "TIFF": PhotoFormat(_encode_tiff, _COMMON_FEATURES | {"L", "CMYK", "alpha", "16 bits", "photoshop"}),
    "WEBP": PhotoFormat(_encode_webp, _COMMON_FEATURES | {"alpha"}, 16383),
    "AVIF": PhotoFormat(_encode_avif, _COMMON_FEATURES | _HDR_FEATURES | {"L", "alpha"}, 16384),
    "HEIF": PhotoFormat(_encode_heif, _COMMON_FEATURES | _HDR_FEATURES | {"L", "alpha"}, 16384),
    "GIF": PhotoFormat(_encode_gif, {"L", "RGB", "alpha", "comment"}, 65535),
    "PPM": PhotoFormat(_encode_ppm, {"L", "RGB", "16 bits"}),
    "BMP": PhotoFormat(_encode_bmp, {"L", "RGB"}),
}
