"""Removing previews and thumbnails from metadata: they would still show the unedited image."""

import base64
import contextlib
import dataclasses
import io
import re
import struct
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, TiffImagePlugin

from tf_faces.media import photoshop
from tf_faces.media.embedded_images import find_embedded_images
from tf_faces.media.metadata import EXIF_HEADER, Metadata, get_byte_order, remove_xmp_properties
from tf_faces.media.png_chunks import RAW_PROFILE_PREFIX, decode_raw_profile, encode_raw_profile

EXTENDED_XMP_HEADER = b"http://ns.adobe.com/xmp/extension/\0"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_XMP_HEADER = b"http://ns.adobe.com/xap/1.0/\0"
_THUMBNAIL_RESOURCES = (0x0409, 0x040C)
_IPTC_PREVIEW_DATASETS = ((2, 200), (2, 201), (2, 202))
_OFFSET_AND_LENGTH_TAGS = (
    (ExifTags.Base.JpegIFOffset, ExifTags.Base.JpegIFByteCount),
    (ExifTags.Base.StripOffsets, ExifTags.Base.StripByteCounts),
    (ExifTags.Base.TileOffsets, ExifTags.Base.TileByteCounts),
)
_XMP_PREVIEW_PROPERTIES = rb"[\w.-]+:Thumbnails|\w+GImg:image"
# The first alternative matches attachments, which are not previews: depth maps and Google's second image.
_BASE64_VALUE = re.compile(
    rb"(?P<attachment>\b(?:G?Depth\w*|GImage):\w+\s*(?:=\s*[\"']|>)[^\"'<]*)"
    rb"|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{40}(?:[A-Za-z0-9+/\r\n]|&\#x?[0-9A-Fa-f]+;|(?<=\n)[ \t]+)++={0,2}"
)
_DECIMAL_BYTES = re.compile(r"\d{1,3}(?:, \d{1,3}){100,}")


def remove_previews(metadata: Metadata) -> Metadata:
    """Return `metadata` without the previews and thumbnails in any of its blocks."""
    return dataclasses.replace(
        metadata,
        exif=metadata.exif and EXIF_HEADER + _remove_exif_previews(metadata.exif.removeprefix(EXIF_HEADER)),
        xmp=_remove_xmp_previews(metadata.xmp),
        photoshop=_remove_resource_previews(metadata.photoshop),
        comment=_erase_images(metadata.comment),
        text={key: _remove_png_text_previews(key, value) for key, value in metadata.text.items()},
    )


def remove_extended_xmp_previews(jpeg_segments: bytes) -> bytes:
    """Blank the previews in an extended XMP packet, which is split over `jpeg_segments`. No length changes."""
    chunk_spans = {}
    for header in re.finditer(rb"(?s)\xff\xe1(..)%b(.{32}).{4}(.{4})" % EXTENDED_XMP_HEADER, jpeg_segments):
        packet_id_and_offset = header[2] + header[3]
        chunk_spans[packet_id_and_offset] = slice(header.end(), header.start(1) + int.from_bytes(header[1]))
    spans = [chunk_spans[key] for key in sorted(chunk_spans)]
    packet = io.BytesIO(_blank_base64_images(b"".join(jpeg_segments[span] for span in spans)))
    result = bytearray(jpeg_segments)
    for span in spans:
        result[span] = packet.read(len(result[span]))
    return bytes(result)


def _remove_block_previews(block: bytes) -> bytes:
    """Remove the previews from a metadata block whose type is known only from its content."""
    for header in (EXIF_HEADER, photoshop.JPEG_HEADER, _XMP_HEADER):
        if block.startswith(header):
            return header + _remove_block_previews(block.removeprefix(header))
    if block.startswith(_TIFF_SIGNATURES):
        return _remove_exif_previews(block)
    if resources := photoshop.parse_resources(block):
        return photoshop.serialize_resources(_remove_resource_previews(resources))
    if block.startswith((b"\x1c\x01", b"\x1c\x02")):
        return _remove_iptc_previews(block)
    if block.startswith((b"<?xpacket", b"<x:xmpmeta", b"<rdf:RDF")):
        return _remove_xmp_previews(block)
    return _erase_images(block)


def _remove_exif_previews(exif: bytes) -> bytes:
    """Overwrite previews with zeros. Nothing moves, because maker notes contain absolute offsets."""
    block = bytearray(_erase_images(exif))
    byte_order = get_byte_order(exif)
    with contextlib.suppress(struct.error):
        (directory_offset,) = struct.unpack_from(byte_order + "I", block, 4)
        (entry_count,) = struct.unpack_from(byte_order + "H", block, directory_offset)
        struct.pack_into("I", block, directory_offset + 2 + 12 * entry_count, 0)  # Unlinks IFD1.
    for span in sorted(_find_thumbnails(exif), key=lambda span: (span.start, span.stop), reverse=True):
        block[span] = bytes(len(block[span])) if span.stop < len(block) else b""
    return bytes(block)


def _find_thumbnails(exif: bytes) -> Iterator[slice]:
    """Yield the spans of the image data, compressed or not, of all directories after and below IFD0."""
    with contextlib.suppress(SyntaxError, struct.error, TypeError, ValueError):  # A damaged directory.
        file = io.BytesIO(exif)
        directory = TiffImagePlugin.ImageFileDirectory_v2(exif[:8])
        offsets = [directory.next]
        for offset in offsets:  # Grows during the loop.
            file.seek(offset)
            directory.load(file)
            children = np.atleast_1d(directory.get(ExifTags.Base.SubIFDs, ())).tolist()
            offsets += [child for child in (directory.next, *children) if child and child not in offsets]
            for tags in _OFFSET_AND_LENGTH_TAGS if offset != offsets[0] else ():
                starts, lengths = (np.atleast_1d(directory.get(tag, ())).tolist() for tag in tags)
                yield from (
                    slice(start, start + size) for start, size in zip(starts, lengths, strict=False) if start >= 8
                )


def _erase_images(block: bytes) -> bytes:
    """Overwrite embedded images, and each TIFF entry that states the length of one, without moving other bytes."""
    result = bytearray(_blank_base64_images(block))
    for span in find_embedded_images(block):
        length = span.stop - span.start
        result[span] = bytes(length)
        for layout in ("<HII", ">HII"):  # An entry's type (LONG), count and value.
            result = result.replace(struct.pack(layout, 4, 1, length), struct.pack(layout, 4, 1, 0))
    return bytes(result)


def _blank_base64_images(text: bytes) -> bytes:
    """Replace each Base64 value that contains an image by as many spaces."""

    def blank_value(value: re.Match[bytes]) -> bytes:
        if value["attachment"]:
            return value[0]
        digits = re.sub(rb"&#\w+;|[\s=]", b"", value[0])
        decoded = base64.b64decode(digits[: len(digits) // 4 * 4])
        return b" " * len(value[0]) if any(find_embedded_images(decoded)) else value[0]

    return _BASE64_VALUE.sub(blank_value, text)


def _remove_xmp_previews(xmp: bytes) -> bytes:
    return _blank_base64_images(remove_xmp_properties(xmp, _XMP_PREVIEW_PROPERTIES))


def _remove_resource_previews(resources: tuple[photoshop.Resource, ...]) -> tuple[photoshop.Resource, ...]:
    return tuple(
        resource._replace(data=_remove_block_previews(resource.data))
        for resource in resources
        if resource.code not in _THUMBNAIL_RESOURCES
    )


def _remove_iptc_previews(iptc: bytes) -> bytes:
    datasets = []
    offset = 0
    while iptc.startswith(b"\x1c", offset) and offset + 5 <= len(iptc):
        record, number, length = struct.unpack_from(">xBBH", iptc, offset)
        data_start = offset + 5
        if length & 0x8000:  # An extended dataset: the low bits give the size of the length field.
            data_start += length & 0x7FFF
            length = int.from_bytes(iptc[offset + 5 : data_start])
        if (record, number) not in _IPTC_PREVIEW_DATASETS:
            datasets.append(iptc[offset : data_start + length])
        offset = data_start + length
    return _erase_images(b"".join(datasets) + iptc[offset:])


def _remove_png_text_previews(key: str, value: str) -> str:
    if key.startswith(RAW_PROFILE_PREFIX) and (block := decode_raw_profile(value)):
        cleaned_block = _remove_block_previews(block)
        return value if cleaned_block == block else encode_raw_profile(key, cleaned_block)
    if _DECIMAL_BYTES.fullmatch(value):  # ImageMagick's copy of a binary EXIF tag, such as exif:MakerNote.
        block = bytes(int(number) % 256 for number in value.split(","))
        return ", ".join(map(str, _erase_images(block))) if any(find_embedded_images(block)) else value
    cleaned_value = _blank_base64_images(value.encode()).decode()
    return value if cleaned_value == value else cleaned_value  # `value` may carry an iTXt chunk's language.
