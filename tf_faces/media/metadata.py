"""The metadata of a photo file, and operations on its EXIF and XMP blocks."""

import contextlib
import dataclasses
import re
import struct
from collections.abc import Collection

from PIL import ExifTags, Image

from tf_faces.media.photoshop import Resource

EXIF_HEADER = b"Exif\0\0"
# Names, description, camera, orientation, software, date, artist, rating, copyright, and Windows' XP tags.
_DESCRIPTIVE_TIFF_TAGS = {269, 270, 271, 272, 274, 285, 305, 306, 315, 316, 18246, 18249, 33432, *range(40091, 40096)}
_ADOBE_RGB_GREEN = (0.21, 0.71)  # The (x, y) chromaticity of the green primary.
# Patterns for the names of the XMP properties that refer to each attachment.
_ATTACHMENT_PROPERTIES = {
    "gain map": rb"(?:hdrgm|HDRGainMap):\w+|xmlns:hdrgm(?=.*hdrgm:)|xmlns:HDRGainMap",
    "depth map": rb"GDepth:\w+|Device:\w+",
    "motion clip": rb"\w+:(?:MotionPhoto|MicroVideo)\w*",
    "extended XMP": rb"\w+:HasExtendedXMP|G(?:Image|Audio):\w+",
    "trailer": rb"\w*Container\w*:Directory",
    "content credentials": rb"dcterms:provenance",
}


@dataclasses.dataclass(frozen=True)
class Metadata:
    """The metadata of a photo, independent of its file format. An absent field is empty or None."""

    profile: bytes = b""
    """The ICC profile."""
    colour_tags: tuple[int, int] | None = None
    """Primaries and transfer curve as H.273 codes, which have precedence over `profile` if they are supported."""
    exif: bytes = b""
    """`EXIF_HEADER`, followed by a TIFF structure."""
    xmp: bytes = b""
    photoshop: tuple[Resource, ...] = ()
    """Photoshop's image resources, IPTC captions among them."""
    dpi: tuple[float, float] | None = None
    comment: bytes = b""
    text: dict[str, str] = dataclasses.field(default_factory=dict)
    """PNG text chunks, by keyword."""
    hdr_levels: dict[bytes, bytes] = dataclasses.field(default_factory=dict)
    """The content light level and the mastering display, encoded as PNG's `cLLI` and `mDCV` chunks."""
    container_orientation: int | None = None
    """The orientation that a HEIC or AVIF container states, as an EXIF value. It has precedence over `exif`."""

    def get_orientation(self) -> int:
        """Return the EXIF orientation value, from 1 to 8, with which the stored pixels are displayed."""
        value = self.container_orientation or parse_exif(self.exif).get(ExifTags.Base.Orientation)
        return int(value) if value is not None and value in range(1, 9) else 1


def parse_exif(exif: bytes) -> Image.Exif:
    """Parse an EXIF block. The result is empty if the block is damaged."""
    tags = Image.Exif()
    with contextlib.suppress(SyntaxError, struct.error):
        tags.load(exif)
    return tags


def select_descriptive_tags(tags: Image.Exif) -> Image.Exif:
    """Return the tags that describe the photo, without those that describe a TIFF file's layout."""
    selected_tags = Image.Exif()
    selected_tags.update({tag: tags[tag] for tag in _DESCRIPTIVE_TIFF_TAGS if tag in tags})
    for directory_tag in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
        if directory_tag in tags:
            entries = tags.get_ifd(directory_tag).items()
            selected_tags[directory_tag] = {tag: value for tag, value in entries if tag != ExifTags.IFD.Interop}
    return selected_tags


def get_byte_order(tiff: bytes) -> str:
    """Return the `struct` prefix for the byte order that a TIFF header declares."""
    return "<" if tiff.startswith(b"II") else ">"


def is_adobe_rgb(tags: Image.Exif) -> bool:
    """Whether EXIF declares Adobe RGB in place of a profile, as cameras do under DCF 2.0."""
    with contextlib.suppress(KeyError, TypeError, ValueError, struct.error):  # A directory is absent or damaged.
        colour_space = tags.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace)
        if colour_space in (1, 2):  # sRGB, and a value for Adobe RGB that some cameras use.
            return bool(colour_space == 2)
        green = tags.get(ExifTags.Base.PrimaryChromaticities, ())[2:4]
        if tuple(round(float(value), 2) for value in green) == _ADOBE_RGB_GREEN:
            return True
        return tags.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) in ("R03", b"R03\0")
    return False


def move_orientation_to_exif(metadata: Metadata) -> Metadata:
    """Return `metadata` with `container_orientation` in EXIF and XMP, for a format that has no other field for it."""
    orientation = metadata.container_orientation
    if orientation is None:
        return metadata
    result = dataclasses.replace(metadata, container_orientation=None)
    xmp = re.sub(rb"""(tiff:Orientation\s*(?:=\s*["']|>))\d""", rb"\g<1>%d" % orientation, metadata.xmp)
    exif = metadata.exif
    if result.get_orientation() != orientation:
        exif = set_exif_orientation(exif, orientation)
    return dataclasses.replace(result, exif=exif, xmp=xmp)


def set_exif_orientation(exif: bytes, orientation: int) -> bytes:
    """Set the orientation tag without moving any value, because maker notes contain absolute offsets.

    Args:
        exif: An EXIF block. If it is empty or damaged, a new block is created.
        orientation: The EXIF orientation, from 1 to 8.

    Returns:
        The modified block, with `EXIF_HEADER`.
    """
    block = bytearray(exif.removeprefix(EXIF_HEADER) if parse_exif(exif) else b"MM\0*\0\0\0\x08" + bytes(6))
    byte_order = get_byte_order(bytes(block[:2]))
    (directory_offset,) = struct.unpack_from(byte_order + "I", block, 4)
    (old_count,) = struct.unpack_from(byte_order + "H", block, directory_offset)
    old_count = min(old_count, (len(block) - directory_offset - 2) // 12)
    entries_end = directory_offset + 2 + 12 * old_count
    entries = dict(struct.iter_unpack(byte_order + "H10s", block[directory_offset + 2 : entries_end]))
    entries[ExifTags.Base.Orientation] = struct.pack(byte_order + "HIH2x", 3, 1, orientation)  # One SHORT.
    directory = struct.pack(byte_order + "H", len(entries))
    directory += b"".join(struct.pack(byte_order + "H10s", *entry) for entry in sorted(entries.items()))
    directory += block[entries_end : entries_end + 4].ljust(4, b"\0")
    if len(entries) > old_count:  # The larger directory is appended.
        block += bytes(len(block) % 2)
        directory_offset = len(block)
        struct.pack_into(byte_order + "I", block, 4, directory_offset)
    block[directory_offset : directory_offset + len(directory)] = directory
    return EXIF_HEADER + block


def remove_attachment_references(xmp: bytes, preserved_names: Collection[str]) -> bytes:
    """Return `xmp` without the properties that refer to attachments other than `preserved_names`."""
    if "gain map" not in preserved_names:  # Remove its entry from the trailer's directory, which a clip may need.
        xmp = re.sub(rb"(?s)<rdf:li\b(?:(?!<rdf:li\b).)*?Semantic(?:=.|>)GainMap.*?</rdf:li>", b"", xmp)
    patterns = [pattern for name, pattern in _ATTACHMENT_PROPERTIES.items() if name not in preserved_names]
    return remove_xmp_properties(xmp, b"|".join(patterns))


def remove_xmp_properties(xmp: bytes, name_pattern: bytes) -> bytes:
    """Remove properties by text substitution, which preserves all other bytes and accepts malformed XML.

    Args:
        xmp: An XMP packet.
        name_pattern: A regular expression, without capturing groups, for the qualified names of the properties.

    Returns:
        The packet without the matching elements and attributes.
    """
    element_pattern = rb"<(%b)(?:\s[^>]*)?(?:/>|(?<!/)>.*?</\1>)" % name_pattern
    attribute_pattern = rb"""\s(?:%b)\s*=\s*(?:"[^"]*"|'[^']*')""" % name_pattern
    return re.sub(element_pattern + b"|" + attribute_pattern, b"", xmp, flags=re.DOTALL)
