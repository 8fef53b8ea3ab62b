"""The atoms (ISO base media boxes) that MP4, MOV, HEIC and AVIF files consist of."""

import mmap
from collections.abc import Iterator


def iterate_atoms(data: bytes | mmap.mmap, start: int = 0) -> Iterator[tuple[bytes, slice]]:
    """Parse consecutive atoms, up to the end of `data` or an invalid size.

    Args:
        data: A file, or the content of a container atom.
        start: The offset of the first atom, in bytes.

    Yields:
        Each atom's four-character type, and the span of its content. In a truncated file, the last span ends beyond
        `data`.
    """
    while start + 8 <= len(data):
        size = int.from_bytes(data[start : start + 4])
        atom_type = data[start + 4 : start + 8]
        content_start = start + 8
        if size == 1:  # A 64-bit size follows the type.
            size = int.from_bytes(data[content_start : content_start + 8])
            content_start += 8
        end = start + size if size else len(data)
        if end < content_start:
            return
        yield atom_type, slice(content_start, end)
        start = end


def build_atom(atom_type: bytes, content: bytes) -> bytes:
    """Return `content` with an atom header."""
    return (len(content) + 8).to_bytes(4) + atom_type + content
