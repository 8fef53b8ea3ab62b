"""The structure of a JPEG file: the segments of its primary image, and the index of the images that follow it."""

import re
import struct
from collections.abc import Iterator, Sequence

END_MARKER = b"\xff\xd9"
START_OF_SCAN = 0xDA
_APP0 = 0xE0  # The first application marker. Tables and frame headers have lower markers.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # Markers D0 to D8 have no length field, and are skipped.


def iterate_segments(data: bytes) -> Iterator[tuple[int, slice]]:
    """Yield the second marker byte and the span of each segment of the primary image, including its end marker."""
    offset = 0
    while match := _MARKER.search(data, offset):
        marker = match[0][1]
        if match[0] == END_MARKER:
            yield marker, slice(*match.span())
            return
        offset = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        yield marker, slice(match.start(), offset)


def has_all_scans(data: bytes, channel_count: int) -> bool:
    """Whether the scans code the last bit of all 64 coefficients of each channel. If not, the image decodes blurred."""
    headers = [data[span][4:] for marker, span in iterate_segments(data) if marker == START_OF_SCAN]
    coefficient_count = sum(
        component_count * (last_index - first_index + 1)
        for component_count, *_, first_index, last_index, approximation_bits in headers
        if not approximation_bits & 15
    )
    return coefficient_count >= 64 * channel_count


def insert_segments(jpeg: bytes, segments: bytes, image_spans: Sequence[slice]) -> bytes:
    """Insert application segments and a Multi-Picture Format index (CIPA DC-007) after the metadata of a JPEG.

    Args:
        jpeg: A complete JPEG file.
        segments: Encoded segments, with their markers.
        image_spans: The spans of the images that the caller will append, relative to the end of the result. If there
            are none, no index is written.

    Returns:
        The JPEG file, without the appended images.
    """
    offset = next(span.start for marker, span in iterate_segments(jpeg) if marker < _APP0)
    prefix = jpeg[:offset] + segments
    suffix = jpeg[offset:]
    if not image_spans:
        return prefix + suffix
    image_count = len(image_spans) + 1
    # A TIFF directory with the version, the number of images, and the offset of their 16-byte entries.
    tags = (0xB000, 7, 4, b"0100", 0xB001, 4, 1, image_count, 0xB002, 7, 16 * image_count, 50)
    directory = b"MM\0*" + struct.pack(">IH HHI4s HHII HHII 4x", 8, 3, *tags)
    header = struct.pack(">HH4s", 0xFFE2, 6 + len(directory) + 16 * image_count, b"MPF\0")
    end_offset = len(directory) + 16 * image_count + len(suffix)  # Relative to the start of `directory`.
    entries = [struct.pack(">III4x", 0x030000, len(prefix) + len(header) + end_offset, 0)]  # The primary image.
    entries += [struct.pack(">III4x", 0, span.stop - span.start, end_offset + span.start) for span in image_spans]
    return b"".join([prefix, header, directory, *entries, suffix])
