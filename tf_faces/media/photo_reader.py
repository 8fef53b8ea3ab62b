"""Decoding photo files. The format is detected from the content, not from the extension."""

import dataclasses
import io
import re
import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageSequence, JpegImagePlugin, TiffImagePlugin, UnidentifiedImageError

from tf_faces.errors import InputError
from tf_faces.media import heif_metadata, photoshop, png_chunks
from tf_faces.media.attachments import find_attachments
from tf_faces.media.colour import convert_dtype
from tf_faces.media.heif_container import Item, parse_container
from tf_faces.media.icc import build_adobe_rgb_profile
from tf_faces.media.image_buffer import resize_pixels
from tf_faces.media.jpeg_layout import END_MARKER, has_all_scans, iterate_segments
from tf_faces.media.metadata import EXIF_HEADER, Metadata, is_adobe_rgb, parse_exif, select_descriptive_tags
from tf_faces.media.orientation import Orientation
from tf_faces.media.palette import pack_colours
from tf_faces.media.still_image import Photo, SourceEncoding, read_pillow_pixels
from tf_faces.media.tiff_samples import TiffHeader, normalize_samples

MAX_PIXELS = 250_000_000
_TOO_LARGE_MESSAGE = f"larger than the limit of {MAX_PIXELS // 1_000_000} megapixels"
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "AVIF")  # Those that `Image.open` may detect.
_TIFF_LAYERS_TAG = 37724  # ImageSourceData, in which Photoshop stores layers.
_TIFF_SUBFILE_TYPE_TAG = 254  # NewSubfileType. Bit 0 marks a reduced-resolution page.
_PNG_BIT_DEPTH_OFFSET = 24  # In the IHDR chunk, from the start of the file.
# Content credentials, which `find_attachments` reports, and Apple's hint for parallel decoding.
_IGNORED_PNG_CHUNKS = {b"caBX", b"iDOT"}

# Pillow's default limit is below MAX_PIXELS, and it warns of malformed metadata that the user cannot act on.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", module=r"PIL\.(Image|\w+ImagePlugin)$", category=UserWarning)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_photo(path: Path, min_side_length: int = 0) -> Photo:
    """Decode a photo file, with its metadata and attachments.

    Args:
        path: The file.
        min_side_length: If positive, a JPEG is decoded at the smallest of the scales 1, 1/2, 1/4 and 1/8 at which its
            longer side has at least this many pixels. `Photo.downscale_factor` gives the reduction.

    Returns:
        The photo.

    Raises:
        InputError: If the file is unreadable, damaged, animated, larger than `MAX_PIXELS`, or not a photo.
    """
    try:
        with path.open("rb") as file:
            header = file.read(1024)
        if not header:
            raise InputError("the file is empty")
        if header[4:8] == b"ftyp" and not re.search(b"avi[fs]", header[: int.from_bytes(header[:4])]):
            import pillow_heif

            return _decode_photo(pillow_heif.open_heif(path, convert_hdr_to_8bit=False), "HEIF", path)
        is_tiff = header.startswith(tuple(TiffImagePlugin.PREFIXES))
        with TiffHeader(path) if is_tiff else Image.open(path, formats=_PILLOW_FORMATS) as image:
            return _decode_photo(image, "JPEG" if image.format == "MPO" else str(image.format), path, min_side_length)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(_TOO_LARGE_MESSAGE) from error
    except UnidentifiedImageError as error:
        raise InputError("not a photo in a known format, or its header is damaged") from error
    except Exception as error:  # The decoders have no common exception type.
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"cannot be read: {reason}") from error


def _decode_photo(image: Any, format_name: str, path: Path, min_side_length: int = 0) -> Photo:
    """Validate and decode `image`: the file at `path`, of which Pillow or pillow-heif has read only the header."""
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise InputError(f"{width}x{height} is {_TOO_LARGE_MESSAGE}")
    if image.mode in ("F", "LAB"):
        raise InputError(f"{format_name} with pixel mode {image.mode} is not supported; save it as an RGB TIFF")
    data = path.read_bytes()
    frame_count = len(image) if format_name == "HEIF" else getattr(image, "n_frames", 1)
    is_jpeg = format_name == "JPEG"
    if frame_count > 1 and not is_jpeg and not (format_name == "TIFF" and _are_extra_pages_thumbnails(image, data)):
        raise InputError(f"an animation or multi-page file ({frame_count} frames), and all but one would be lost")
    if is_jpeg and min_side_length:
        image.draft(None, [max(length * min_side_length // max(image.size), 1) for length in image.size])

    photo = _DECODERS.get(format_name, _decode_with_pillow)(image, data)
    photo.downscale_factor = round(width / photo.pixels.shape[1]) if is_jpeg else 1
    photo.origin = dataclasses.replace(photo.origin, format=format_name, suffix=path.suffix.lower())
    if format_name in ("JPEG", "TIFF") and photo.colour_model == "RGB" and not photo.metadata.profile:
        tags = parse_exif(photo.metadata.exif) if is_jpeg else image.getexif()
        if is_adobe_rgb(tags):
            photo.metadata = dataclasses.replace(photo.metadata, profile=build_adobe_rgb_profile())
            photo.origin = dataclasses.replace(photo.origin, is_profile_implied=True)
    photo.attachments, dropped_features = find_attachments(data, format_name, image)
    photo.dropped_features = list(dict.fromkeys(photo.dropped_features + dropped_features))
    return photo


def _create_metadata(info: dict[Any, Any], **format_fields: Any) -> Metadata:
    """Combine the `info` of a Pillow or pillow-heif image with the format-specific fields of `Metadata`."""
    dpi = tuple(float(value) for value in info.get("dpi", (0, 0)))
    exif = (info.get("exif") or b"").removeprefix(EXIF_HEADER)
    xmp = info.get("xmp") or b""
    comment = info.get("comment")
    return Metadata(
        profile=info.get("icc_profile") or b"",
        exif=exif and EXIF_HEADER + exif,
        xmp=xmp.encode() if isinstance(xmp, str) else xmp,
        dpi=(dpi[0], dpi[1]) if dpi[0] > 1 and dpi[1] > 1 else None,
        comment=comment if isinstance(comment, bytes) else b"",
        **format_fields,
    )


def _decode_with_pillow(image: Any, data: bytes) -> Photo:
    """Decode a GIF or BMP file."""
    pixels = read_pillow_pixels(image)
    options = {"colours": np.unique(pack_colours(pixels))} if image.format == "GIF" and pixels.shape[2] >= 3 else {}
    return Photo(pixels, _create_metadata(image.info), SourceEncoding(options=options))


def _decode_jpeg(image: Any, data: bytes) -> Photo:
    options = {
        "qtables": image.quantization,
        "subsampling": max(JpegImagePlugin.get_sampling(image), 0),  # A layout that Pillow lacks becomes 4:4:4.
        "progressive": "progressive" in image.info,
    }
    if all(marker != END_MARKER[1] for marker, _ in iterate_segments(data)):
        data = data[: len(data.rstrip(b"\0")) + 2] + END_MARKER  # An interrupted download may be padded with zeros.
        if not has_all_scans(data, image.layers):
            raise InputError("the file is truncated")
        try:
            _open_with_vips(data, fail_on="warning").avg()  # Raises if pixels are missing. Pillow would make them grey.
        except Exception as error:  # Its type is in pyvips, which is slow to import.
            raise InputError("the file is truncated or damaged") from error
        image = Image.open(io.BytesIO(data))
    metadata = _create_metadata(image.info, photoshop=photoshop.read_jpeg_resources(data))
    return Photo(read_pillow_pixels(image), metadata, SourceEncoding(options=options), is_cmyk=image.mode == "CMYK")


def _decode_png(image: Any, data: bytes) -> Photo:
    text = dict(image.text)  # Loads the file, as chunks may follow the pixels.
    info = dict(image.info)
    text.pop("XML:com.adobe.xmp", None)
    for profile_type in ("exif", "APP1"):
        key = png_chunks.RAW_PROFILE_PREFIX + profile_type
        block = png_chunks.decode_raw_profile(text.get(key, ""))
        if block.startswith((EXIF_HEADER, b"II", b"MM")):
            info.setdefault("exif", block)
            del text[key]
    chunks = png_chunks.read_colour_chunks(data)
    hdr_levels = {name: chunks.pop(name) for name in (b"cLLI", b"mDCV") if name in chunks}
    colour_tags = (chunks[b"cICP"][0], chunks[b"cICP"][1]) if b"cICP" in chunks else None
    is_16_bit = data[_PNG_BIT_DEPTH_OFFSET] == 16
    pixels = np.array(_open_with_vips(data).numpy()) if is_16_bit else read_pillow_pixels(image)
    metadata = _create_metadata(info, text=text, colour_tags=colour_tags, hdr_levels=hdr_levels)
    private_chunk_names = {name for name, *_ in image.private_chunks} - _IGNORED_PNG_CHUNKS
    dropped_features = ["maker's data"] if private_chunk_names else []
    return Photo(pixels, metadata, SourceEncoding(options={"chunks": chunks}), dropped_features)


def _are_extra_pages_thumbnails(tiff: Any, data: bytes) -> bool:
    """Whether all pages after the first are thumbnails.

    Some scanners do not mark their thumbnail, so a second page that is a downscaled copy of the first counts as one.
    """
    headers = [(tiff.tag_v2.get(_TIFF_SUBFILE_TYPE_TAG, 0) & 1, tiff.width) for _ in ImageSequence.Iterator(tiff)]
    thumbnail_flags, widths = zip(*headers, strict=True)
    tiff.seek(0)
    if all(thumbnail_flags[1:]):
        return True
    if len(widths) > 2 or widths[1] > widths[0] / 2:
        return False
    pages = (_open_with_vips(data, page=index).colourspace("b-w")[0].numpy() for index in (0, 1))
    first_page, second_page = (resize_pixels(page.astype(np.float32), (32, 32)) for page in pages)
    return bool(np.abs(first_page - second_page).mean() < 0.15 * first_page.std())


def _decode_tiff(image: Any, data: bytes) -> Photo:
    decoded = _open_with_vips(data)
    tags = select_descriptive_tags(image.getexif())
    resources = photoshop.parse_resources(_get_blob(decoded, "photoshop-data"))
    if iptc := _get_blob(decoded, "iptc-data"):
        resources = tuple(resource for resource in resources if resource.code != photoshop.IPTC_RESOURCE)
        resources += (photoshop.Resource(photoshop.IPTC_RESOURCE, iptc),)
    info = image.info | {"exif": tags.tobytes() if tags else b""}
    metadata = _create_metadata(info, photoshop=resources)
    pixels, sample_options = normalize_samples(np.atleast_3d(np.array(decoded.numpy())), image.bits_per_sample)
    channel_count = pixels.shape[2] if image.mode == "P" else len(image.getbands())
    dropped_features = ["layers"] if _TIFF_LAYERS_TAG in image.tag_v2 else []
    if pixels.shape[2] > channel_count:
        dropped_features.append("extra channels")
    pixels = np.ascontiguousarray(pixels[..., :channel_count])
    origin = SourceEncoding(options={"compressed": info["compression"] != "raw", **sample_options})
    return Photo(pixels, metadata, origin, dropped_features, is_cmyk=image.mode == "CMYK")


def _get_blob(vips_image: Any, field: str) -> bytes:
    return bytes(vips_image.get(field)) if vips_image.get_typeof(field) else b""


def _decode_webp(image: Any, data: bytes) -> Photo:
    offset = 12  # After the RIFF header.
    while offset < len(data) and not data.startswith((b"VP8L", b"VP8 "), offset):
        chunk_size = int.from_bytes(data[offset + 4 : offset + 8], "little")
        offset += 8 + chunk_size + chunk_size % 2
    origin = SourceEncoding(options={"lossless": data.startswith(b"VP8L", offset)})
    return Photo(read_pillow_pixels(image), _create_metadata(image.info), origin)


def _decode_heif(file: Any, data: bytes) -> Photo:
    info = file.info
    container = parse_container(data)
    nclx = info.get("nclx_profile")
    metadata = _create_metadata(info, colour_tags=nclx and (nclx["color_primaries"], nclx["transfer_characteristics"]))
    metadata = heif_metadata.read_metadata(container, metadata)
    options = {key: info[key] for key in ("bit_depth", "chroma") if key in info}
    coded_ids = container.get_inputs(container.primary_id) or [container.primary_id]
    options["byte_count"] = sum(len(container.items[item_id].data) for item_id in coded_ids)
    options["properties"] = heif_metadata.get_preserved_properties(container.primary)
    pixels = _undo_transforms(np.array(file)[:, : file.size[0]], container.primary)
    if file.premultiplied_alpha:
        alpha = pixels[..., -1:]
        pixels[..., :-1] = np.minimum(pixels[..., :-1] / np.maximum(alpha, 1), 1) * np.iinfo(pixels.dtype).max + 0.5
    return Photo(pixels, metadata, SourceEncoding(options=options))


def _decode_avif(image: Any, data: bytes) -> Photo:
    container = parse_container(data)  # Pillow reports neither the bit depth, the subsampling nor the colour tags.
    primary = container.primary
    metadata = heif_metadata.read_metadata(container, _create_metadata(image.info))
    # AVIF readers ignore the EXIF orientation.
    metadata = dataclasses.replace(metadata, container_orientation=heif_metadata.get_container_orientation(primary))
    coded_id = (container.get_inputs(container.primary_id) or [container.primary_id])[0]
    flags = container.items[coded_id].get_property(b"av1C")[2]
    bit_depth = 12 if flags & 0x20 else 10 if flags & 0x40 else 8
    options = {
        "subsampling": "4:2:0" if flags & 0x04 else "4:4:4",
        "bit_depth": bit_depth,
        "properties": heif_metadata.get_preserved_properties(primary),
    }
    if bit_depth == 8 and not primary.get_property(b"clap"):  # Pillow does not crop.
        pixels = read_pillow_pixels(image)
    else:
        pixels = _undo_transforms(np.array(_open_with_vips(data).numpy()), primary)
    return Photo(pixels, metadata, SourceEncoding(options=options))


def _undo_transforms(decoded: np.ndarray, item: Item) -> np.ndarray:
    """Undo libheif's rotation and mirroring, because face regions and auxiliary images refer to the stored pixels."""
    return Orientation.from_exif(heif_metadata.get_container_orientation(item)).to_stored(decoded)


def _decode_ppm(image: Any, data: bytes) -> Photo:
    if image.mode != "RGB":
        return Photo(read_pillow_pixels(image))
    header_fields = re.sub(rb"#.*", b"", data[: 1 << 16]).split(maxsplit=4)
    max_value = int(header_fields[3])
    if max_value < 256:
        return Photo(read_pillow_pixels(image))
    if len(data) < image.width * image.height * 6:
        raise InputError("the file is truncated")
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    return Photo(convert_dtype(np.asarray(pixels), np.uint16, 65535 / max_value))


def _open_with_vips(data: bytes, fail_on: str = "error", **options: int) -> Any:
    """Open `data` with libvips. Pillow truncates 16-bit colour to 8 bits, and lets libtiff print to stderr."""
    import pyvips

    pyvips.cache_set_max(0)  # The cache would keep the last 100 files in memory.
    # From memory, because libvips parses brackets in a file name as options.
    return pyvips.Image.new_from_buffer(data, "", access="sequential", fail_on=fail_on, **options)


_DECODERS = {
    "JPEG": _decode_jpeg,
    "PNG": _decode_png,
    "TIFF": _decode_tiff,
    "WEBP": _decode_webp,
    "HEIF": _decode_heif,
    "AVIF": _decode_avif,
    "PPM": _decode_ppm,
}
