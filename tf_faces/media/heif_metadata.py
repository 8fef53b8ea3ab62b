"""Orientation, colour tags, HDR levels, EXIF and XMP in a HEIC or AVIF container."""

import dataclasses
import struct
from collections.abc import Sequence

import numpy as np
from PIL import ExifTags

from tf_faces.media.colour import HLG, PQ
from tf_faces.media.heif_auxiliary import is_alpha
from tf_faces.media.heif_container import Container, Item, Property, Reference
from tf_faces.media.metadata import EXIF_HEADER, Metadata, parse_exif
from tf_faces.media.orientation import Orientation

_TRANSFORM_TYPES = (b"irot", b"imir")
# Pixel aspect ratio, viewing environment, colour volume, camera geometry, description and times.
_DESCRIPTIVE_TYPES = (b"pasp", b"amve", b"reve", b"ndwt", b"cclv", b"cmin", b"cmex", b"udes", b"altt", b"crtt")
# For each EXIF orientation: the number of counterclockwise 90-degree rotations, then the mirror axis
# (0 exchanges top and bottom).
_TRANSFORMS = {1: (0, None), 2: (0, 1), 3: (2, None), 4: (0, 0), 5: (1, 0), 6: (3, None), 7: (3, 0), 8: (1, None)}
_LIGHT_LEVEL_UNITS_PER_NIT = 10000
_UNSPECIFIED = 2  # In ITU-T H.273.


def get_container_orientation(item: Item) -> int:
    """Return the EXIF orientation that is equivalent to the `irot` and `imir` properties of `item`."""
    stored = np.arange(6, dtype=np.uint8).reshape(2, 3)
    displayed = stored
    for box_type, content, _ in item.properties:
        if box_type == b"irot":
            displayed = np.rot90(displayed, content[0] & 3)
        elif box_type == b"imir":
            displayed = np.flip(displayed, content[0] & 1)
    return next(
        value for value in _TRANSFORMS if np.array_equal(Orientation.from_exif(value).to_upright(stored), displayed)
    )


def get_preserved_properties(item: Item) -> list[Property]:
    """Return the properties that remain valid when the stored pixels of `item` are encoded again."""
    return [entry for entry in item.properties if entry.box_type in _DESCRIPTIVE_TYPES + _TRANSFORM_TYPES]


def read_metadata(container: Container, metadata: Metadata) -> Metadata:
    """Complete `metadata`, which has the ICC profile and XMP, from the primary image of `container`."""
    primary = container.primary
    metadata_items = (container.items[item_id] for item_id in container.get_sources(b"cdsc", container.primary_id))
    payload = next((item.data for item in metadata_items if item.item_type == b"Exif"), b"")
    exif = payload[4 + int.from_bytes(payload[:4]) :].removeprefix(EXIF_HEADER)
    exif = EXIF_HEADER + exif if exif.startswith((b"II", b"MM")) else metadata.exif

    colour_tags = metadata.colour_tags
    if nclx := primary.get_property(b"colr", b"nclx"):
        colour_tags = struct.unpack_from(">HH", nclx, 4)
    if metadata.profile and colour_tags and colour_tags[1] not in (PQ, HLG):  # An SDR profile has precedence.
        colour_tags = None
    if colour_tags == (_UNSPECIFIED, _UNSPECIFIED):
        colour_tags = None

    hdr_levels = {}
    levels = primary.get_property(b"clli")
    if len(levels) == 4:
        nits = struct.unpack(">2H", levels)
        hdr_levels[b"cLLI"] = struct.pack(">2I", *(value * _LIGHT_LEVEL_UNITS_PER_NIT for value in nits))
    display = primary.get_property(b"mdcv")
    if len(display) == 24:
        hdr_levels[b"mDCV"] = display[8:12] + display[:8] + display[12:]  # From green, blue, red to red, green, blue.

    orientation = None if _is_oriented_by_exif(primary, exif) else get_container_orientation(primary)
    return dataclasses.replace(
        metadata, exif=exif, colour_tags=colour_tags, hdr_levels=hdr_levels, container_orientation=orientation
    )


def write_metadata(container: Container, metadata: Metadata, source_properties: Sequence[Property] | None) -> None:
    """Add orientation, HDR levels, EXIF and XMP to the primary image of `container`.

    Args:
        container: An encoder's output for the stored pixels, which is modified in place.
        metadata: The metadata to add.
        source_properties: The result of `get_preserved_properties` for a source of the same format, so that readers
            that follow EXIF and readers that follow the container both display the result as they did the source.
            If None, the container gets the orientation of `metadata`.
    """
    properties = []
    if levels := metadata.hdr_levels.get(b"cLLI"):
        nits = (min(round(value / _LIGHT_LEVEL_UNITS_PER_NIT), 65535) for value in struct.unpack(">2I", levels))
        properties.append(Property(b"clli", struct.pack(">2H", *nits)))
    if display := metadata.hdr_levels.get(b"mDCV"):
        properties.append(Property(b"mdcv", display[4:12] + display[:4] + display[12:]))
    properties += _build_transforms(metadata.get_orientation()) if source_properties is None else source_properties
    _add_properties(container.primary, properties)
    for item_id in container.get_sources(b"auxl", container.primary_id):
        if is_alpha(container.items[item_id]):
            _add_properties(container.items[item_id], [entry for entry in properties if entry[0] in _TRANSFORM_TYPES])

    items = []
    if metadata.exif:
        payload = len(EXIF_HEADER).to_bytes(4) + EXIF_HEADER + metadata.exif.removeprefix(EXIF_HEADER)
        items.append(Item(b"Exif", payload, is_hidden=True))
    if metadata.xmp:
        items.append(Item(b"mime", metadata.xmp, b"\0application/rdf+xml\0", is_hidden=True))
    for item in items:
        container.references.append(Reference(b"cdsc", container.add_item(item), (container.primary_id,)))


def set_colour_tags(item: Item, colour_tags: tuple[int, int]) -> None:
    """Set the primaries and transfer function in the `nclx` property. Its matrix and range stay the encoder's."""
    old_content = item.get_property(b"colr", b"nclx")
    matrix_and_range = old_content[8:] or struct.pack(">HB", 6, 0x80)  # libheif's default: BT.601, full range.
    item.properties = [entry for entry in item.properties if entry[:2] != (b"colr", old_content)]
    _add_properties(item, [Property(b"colr", b"nclx" + struct.pack(">HH", *colour_tags) + matrix_and_range)])


def _add_properties(item: Item, properties: Sequence[Property]) -> None:
    """Add `properties`. Descriptive ones must precede transformative ones, whose order is significant."""
    combined = [*item.properties, *properties]
    item.properties = sorted(combined, key=lambda entry: entry.box_type in (b"clap", *_TRANSFORM_TYPES))


def _build_transforms(orientation: int) -> list[Property]:
    rotation_count, mirror_axis = _TRANSFORMS[orientation]
    transforms = [Property(b"irot", bytes([rotation_count]), True)] if rotation_count else []
    if mirror_axis is not None:
        transforms.append(Property(b"imir", bytes([mirror_axis]), True))
    return transforms


def _is_oriented_by_exif(item: Item, exif: bytes) -> bool:
    """Whether `item` is a HEIC image whose only orientation is in EXIF, as some phones write it.

    A converter that rotates the pixels may leave a stale orientation tag. The EXIF dimensions are then transposed.
    """
    if any(entry.box_type in _TRANSFORM_TYPES for entry in item.properties):
        return False
    tags = parse_exif(exif).get_ifd(ExifTags.IFD.Exif)
    exif_width = tags.get(ExifTags.Base.ExifImageWidth)
    exif_height = tags.get(ExifTags.Base.ExifImageHeight)
    extent = item.get_property(b"ispe")
    if not isinstance(exif_width, int) or not isinstance(exif_height, int) or len(extent) < 12:
        return True
    width, height = struct.unpack_from(">2I", extent, 4)
    return bool((width - height) * (exif_width - exif_height) >= 0)
