"""Finding JPEG and PNG streams inside other data by their structure, independently of any vendor's layout."""

import re
from collections.abc import Iterator

# Without the first byte of the start marker, which Minolta and Sony cameras overwrite.
_JPEG_START = re.compile(rb"\xd8\xff[\xc0-\xc4\xdb\xdd\xe0-\xef\xfe]")
_JPEG_SEGMENT = re.compile(rb"\xff+([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_JPEG_SCAN_END = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]|\Z")
_PNG_STREAM = re.compile(rb"\x89PNG\r\n\x1a\n.*?(?:IEND\xaeB`\x82|\Z)", re.DOTALL)
_START_OF_SCAN = b"\xda"


def find_embedded_images(data: bytes) -> Iterator[slice]:
    """Yield the span of each JPEG and PNG stream in `data`. A truncated stream extends to the end of `data`."""
    offset = 1
    while start_match := _JPEG_START.search(data, offset):
        end = _find_jpeg_end(data, start_match.start() + 1)
        if end:
            yield slice(start_match.start() - 1, end)
        offset = end or start_match.end()
    for png_match in _PNG_STREAM.finditer(data):
        yield slice(*png_match.span())


def _find_jpeg_end(data: bytes, offset: int) -> int | None:
    """Return the end of the JPEG stream whose first segment is at `offset`, or None if no scan follows."""
    has_scan = False
    while segment := _JPEG_SEGMENT.match(data, offset):
        offset = segment.start(2) + max(int.from_bytes(segment[2]), 2)
        if segment[1] == _START_OF_SCAN and (scan_end := _JPEG_SCAN_END.search(data, offset)):
            has_scan = True
            offset = scan_end.start()
    if not has_scan:
        return None
    return min(offset + 2 * data.startswith(b"\xff\xd9", offset), len(data))
