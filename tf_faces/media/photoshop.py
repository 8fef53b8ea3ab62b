"""Photoshop's image resource block, which stores IPTC captions, paths and settings in JPEG and TIFF files.

Pillow's parser is not used: it discards resource names, and resources that span several JPEG segments.
"""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from tf_faces.media.jpeg_layout import START_OF_SCAN, iterate_segments

IPTC_RESOURCE = 0x0404
PATH_RESOURCES = range(0x07D0, 0x0BB7)  # The resource codes of saved paths.
JPEG_HEADER = b"Photoshop 3.0\0"
_SIGNATURES = (b"8BIM", b"PHUT", b"DCSR", b"AgHg", b"MeSa")
_APP13 = 0xED
_SEGMENT_CAPACITY = 65533 - len(JPEG_HEADER)  # In bytes of resource data.


class Resource(NamedTuple):
    code: int
    data: bytes
    name: bytes = b""
    signature: bytes = b"8BIM"


def parse_resources(block: bytes) -> tuple[Resource, ...]:
    """Return the resources in `block`, up to the first that is damaged."""
    resources = []
    offset = 0
    while block.startswith(_SIGNATURES, offset) and offset + 12 <= len(block):
        signature, code, name_length = struct.unpack_from(">4sHB", block, offset)
        name = block[offset + 7 : offset + 7 + name_length]
        data_start = offset + 12 + name_length - name_length % 2
        data_length = int.from_bytes(block[data_start - 4 : data_start])
        if data_start + data_length > len(block):
            break
        resources.append(Resource(code, block[data_start : data_start + data_length], name, signature))
        offset = data_start + data_length + data_length % 2
    return tuple(resources)


def serialize_resources(resources: Iterable[Resource]) -> bytes:
    return b"".join(
        signature
        + code.to_bytes(2)
        + _pad_to_even(len(name).to_bytes() + name)
        + _pad_to_even(len(data).to_bytes(4) + data)
        for code, data, name, signature in resources
    )


def get_iptc(resources: Iterable[Resource]) -> bytes:
    return next((resource.data for resource in resources if resource.code == IPTC_RESOURCE), b"")


def read_jpeg_resources(jpeg: bytes) -> tuple[Resource, ...]:
    parts = []
    for marker, span in iterate_segments(jpeg):
        if marker == _APP13 and jpeg.startswith(JPEG_HEADER, span.start + 4):
            parts.append(jpeg[span][4 + len(JPEG_HEADER) :])
        elif marker == START_OF_SCAN:  # Metadata precedes the first scan.
            break
    return parse_resources(b"".join(parts))


def build_jpeg_segments(resources: Iterable[Resource]) -> bytes:
    """Encode `resources` as APP13 segments, with their markers."""
    block = serialize_resources(resources)
    parts = (
        JPEG_HEADER + block[start : start + _SEGMENT_CAPACITY] for start in range(0, len(block), _SEGMENT_CAPACITY)
    )
    return b"".join(struct.pack(">BBH", 0xFF, _APP13, len(part) + 2) + part for part in parts)


def _pad_to_even(data: bytes) -> bytes:
    return data + bytes(len(data) % 2)
