"""Data that phones attach to a photo: gain maps, depth maps and motion clips. It is copied byte for byte."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

from tf_faces.media.atoms import iterate_atoms
from tf_faces.media.embedded_images import find_embedded_images
from tf_faces.media.heif_auxiliary import add_maps, extract_maps
from tf_faces.media.heif_container import Container, parse_container, serialize_container
from tf_faces.media.jpeg_layout import END_MARKER, insert_segments, iterate_segments
from tf_faces.media.previews import remove_extended_xmp_previews

MOTION_CLIP = "motion clip"
EMBEDDED_IMAGE = "embedded image"
# Byte strings that identify each type of attachment.
_SIGNATURES = {
    "gain map": (b"hdrgainmap", b"hdrgm:", b"HDRGainMap", b"iso:ts:21496"),
    "depth map": (b"GDepth:", b"depthData:", b"DepthMap", b'Semantic="Depth'),
    "mattes": (b"aux:semantic", b"effectsmatte"),
    "extended XMP": (b"ns.adobe.com/xmp/extension",),
}
# Atoms that start a motion clip: Google's, Samsung's, and the first atom of an appended MP4 file.
_CLIP_ATOMS = (b"mpvd", b"sefd", b"ftyp")
_CLIP_HEADER = re.compile(rb"ftyp(?<=\0\0\0[\x10-\x40]ftyp)")  # An `ftyp` atom of 16 to 64 bytes.
_SAMSUNG_CLIP_LABEL = b"MotionPhoto_Datampv2"  # Followed by the clip's 4-byte offset from the start of the file.
# Prefixes of the JPEG application segments that are copied, and of those that are handled elsewhere.
_COPIED_SEGMENTS = (b"http://ns.adobe.com/xmp/extension", b"urn:iso:std:iso:ts:21496", b"AROT")
_KNOWN_SEGMENTS = (b"JF", b"Exif", b"http://ns.adobe", b"ICC_PROFILE", b"MPF", b"Photoshop", b"Adobe", b"Ducky", b"JP")
_JPEG_START = b"\xff\xd8\xff"
_MP_ENTRY_TAG = 0xB002  # The list of images in a Multi-Picture Format (MPF) index.
_END_SIGNATURES = {"PNG": b"\0IEND\xaeB`\x82", "GIF": b"\0;"}


@dataclasses.dataclass(frozen=True)
class Attachments:
    """The attachments of one photo. They can be written only to a file of the source's format."""

    names: tuple[str, ...] = ()
    trailer: bytes = b""
    """The bytes after the primary image. They stay contiguous: XMP and Samsung's index locate parts by length."""
    trailer_offset: int = 0
    """The offset of `trailer` in the source file."""
    segments: bytes = b""
    """JPEG application segments, with their markers."""
    map_spans: tuple[slice, ...] = ()
    """The spans, within `trailer`, of the images that a JPEG's MPF index lists."""
    heif_maps: Container | None = None

    def get_unedited_names(self) -> list[str]:
        """Return the names of the attachments that still show the scene as it was before an edit."""
        names = [MOTION_CLIP] if MOTION_CLIP in self.names else []
        if self._has_embedded_image():
            names.append(EMBEDDED_IMAGE)
        return names

    def _has_embedded_image(self) -> bool:
        """Whether a further still image that is not a known map is attached, such as a portrait mode's original."""
        map_starts = {span.start for span in self.map_spans}
        spans = (span for span in find_embedded_images(self.trailer) if span.start not in map_starts)
        return b"GImage:Data" in self.segments or any(not _identify_attachments(self.trailer[span]) for span in spans)

    def add_to_file(self, encoded: bytes) -> bytes:
        """Return `encoded`, a complete file of the source's format, with the attachments added."""
        if self.segments or self.map_spans:
            encoded = insert_segments(encoded, remove_extended_xmp_previews(self.segments), self.map_spans)
        if self.heif_maps:
            container = parse_container(encoded)
            add_maps(container, self.heif_maps)
            encoded = serialize_container(container)
        prefix, label, suffix = self.trailer.partition(_SAMSUNG_CLIP_LABEL)
        if not label:
            return encoded + self.trailer
        clip_offset = (int.from_bytes(suffix[:4]) + len(encoded) - self.trailer_offset) % 2**32
        return encoded + prefix + label + clip_offset.to_bytes(4) + suffix[4:]


def find_attachments(data: bytes, format_name: str, image: Any) -> tuple[Attachments, list[str]]:
    """Find the attachments of a photo file.

    Args:
        data: The content of the file.
        format_name: The file's format, a key of `photo_encoders.FORMATS`.
        image: The file, as opened by Pillow or pillow-heif.

    Returns:
        The attachments that can be copied to a rewritten file, and the names of those that cannot.
    """
    image_end = _find_image_end(data, format_name)
    dropped_features = ["content credentials"] if data.find(b"jumdc2pa", 0, image_end) >= 0 else []
    copied_segments = b""
    map_data = b""
    map_spans = []
    offset = image_end  # Of the first byte that has not been classified.
    if format_name == "JPEG":
        for marker, span in iterate_segments(data):
            if data.startswith(_COPIED_SEGMENTS, span.start + 4):
                copied_segments += data[span]
            elif 0xE0 <= marker <= 0xEF and not data.startswith(_KNOWN_SEGMENTS, span.start + 4):
                dropped_features.append("maker's data")
        for span, is_thumbnail in _iterate_indexed_images(image, data, image_end):
            if _identify_attachments(data[span]) and not is_thumbnail:
                map_data += data[offset : span.stop]
                map_spans.append(slice(len(map_data) - len(data[span]), len(map_data)))
            elif not is_thumbnail:
                dropped_features.append("extra pictures")
            offset = span.stop

    trailer = map_data + data[offset:]
    xmp = image.info.get("xmp", b"") if format_name == "JPEG" and trailer.strip(b"\0") else b""
    names = _identify_attachments(trailer + xmp)
    if _CLIP_HEADER.search(trailer):
        names.append(MOTION_CLIP)
    if not names and trailer.endswith(b"SEFT"):
        names.append("Samsung's trailer")
    if not names and trailer.strip(b"\0\xff\r\n "):
        dropped_features.append("unknown trailer")
    if not names or format_name not in ("JPEG", "HEIF", "AVIF"):
        dropped_features += names
        names = []
        trailer = b""

    heif_maps = None
    if format_name in ("HEIF", "AVIF"):
        heif_maps, map_names, dropped_names = extract_maps(parse_container(data))
        names += map_names
        dropped_features += dropped_names
    attachments = Attachments(
        names=(*names, *_identify_attachments(copied_segments)),
        trailer=trailer,
        trailer_offset=offset - len(map_data),
        segments=copied_segments,
        map_spans=tuple(map_spans),
        heif_maps=heif_maps,
    )
    return attachments, dropped_features


def _identify_attachments(data: bytes) -> list[str]:
    """Return the names of the attachment types that have a signature in `data`."""
    return [name for name, signatures in _SIGNATURES.items() if any(signature in data for signature in signatures)]


def _find_image_end(data: bytes, format_name: str) -> int:
    """Return the offset at which the primary image ends and any trailer starts."""
    if format_name == "JPEG":
        return next((span.stop for marker, span in iterate_segments(data) if marker == END_MARKER[1]), len(data))
    if format_name in ("HEIF", "AVIF"):
        atoms_after_file_type = iterate_atoms(data, int.from_bytes(data[:4]))
        image_atoms = itertools.takewhile(lambda entry: entry[0] not in _CLIP_ATOMS, atoms_after_file_type)
        return max(span.stop for atom_type, span in image_atoms if atom_type in (b"meta", b"mdat", b"free", b"skip"))
    if format_name in _END_SIGNATURES:
        signature = _END_SIGNATURES[format_name]
        return data.rindex(signature) + len(signature) if signature in data else len(data)
    declared_sizes = {"WEBP": 8 + int.from_bytes(data[4:8], "little"), "BMP": int.from_bytes(data[2:6], "little")}
    return declared_sizes.get(format_name) or len(data)


def _iterate_indexed_images(image: Any, data: bytes, image_end: int) -> Iterator[tuple[slice, bool]]:
    """Yield the span in `data` of each secondary image of a JPEG's MPF index, and whether it is a thumbnail."""
    try:
        entries = image._getmp()[_MP_ENTRY_TAG][1:]  # Pillow has no public API for the index of an Ultra HDR file.
    except Exception:  # The index is absent or damaged.
        return
    for entry in sorted(entries, key=lambda entry: entry["DataOffset"]):
        start = data.find(image.info["mp"]) + entry["DataOffset"]
        if start < image_end or not data.startswith(_JPEG_START, start):
            start = image_end  # Editors move or delete images without updating the index.
        if data.startswith(_JPEG_START, start):
            image_end = start + _find_image_end(data[start:], "JPEG")
            yield slice(start, image_end), "Thumbnail" in entry["Attribute"]["MPType"]
