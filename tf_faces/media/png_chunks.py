"""The parts of a PNG file that Pillow does not expose: colour chunks, and ImageMagick's raw profiles."""

import struct
import zlib
from collections.abc import Mapping

RAW_PROFILE_PREFIX = "Raw profile type "
HEADER_LENGTH = 33  # The signature and IHDR.
_COLOUR_CHUNK_LENGTHS = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"cICP": 4, b"cLLI": 8, b"mDCV": 24}
_DRAFT_NAMES = {b"cLLi": b"cLLI", b"mDCv": b"mDCV"}  # Drafts of the third edition of PNG used other names.


def read_colour_chunks(png: bytes) -> dict[bytes, bytes]:
    """Return the content of each colour and HDR chunk of valid length that precedes the pixels, by chunk name."""
    chunks = {}
    offset = HEADER_LENGTH
    while offset + 8 <= len(png):
        length, name = struct.unpack_from(">I4s", png, offset)
        name = _DRAFT_NAMES.get(name, name)
        if name == b"IDAT":
            break
        if _COLOUR_CHUNK_LENGTHS.get(name) == length:
            chunks[name] = png[offset + 8 : offset + 8 + length]
        offset += 12 + length
    return chunks


def insert_chunks(png: bytes, chunks: Mapping[bytes, bytes]) -> bytes:
    """Insert `chunks`, a mapping from name to content, directly after IHDR."""
    encoded_chunks = [
        len(content).to_bytes(4) + name + content + zlib.crc32(name + content).to_bytes(4)
        for name, content in chunks.items()
    ]
    return b"".join([png[:HEADER_LENGTH], *encoded_chunks, png[HEADER_LENGTH:]])


def decode_raw_profile(text: str) -> bytes:
    """Decode a text chunk that consists of a type, a length and hexadecimal digits. Returns b"" if it is damaged."""
    try:
        return bytes.fromhex("".join(text.split("\n")[3:]))
    except ValueError:
        return b""


def encode_raw_profile(key: str, block: bytes) -> str:
    """Encode `block` as the value of the text chunk `key`. It is the inverse of `decode_raw_profile`."""
    digits = block.hex("\n", -36)
    return f"\n{key.removeprefix(RAW_PROFILE_PREFIX)}\n{len(block):8}\n{digits}\n"
