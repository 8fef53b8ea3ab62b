"""Reading and writing the items of a HEIC or AVIF file (ISO/IEC 23008-12), without decoding them.

pillow-heif, Pillow and libvips cannot write auxiliary images, nor orientation and EXIF independently of each other.
"""

import dataclasses
import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tf_faces.media.atoms import build_atom, iterate_atoms


class Property(NamedTuple):
    box_type: bytes
    content: bytes
    is_essential: bool = False


class Reference(NamedTuple):
    reference_type: bytes
    source_id: int
    target_ids: tuple[int, ...]


class Group(NamedTuple):
    group_type: bytes
    item_ids: tuple[int, ...]


@dataclasses.dataclass
class Item:
    item_type: bytes
    data: bytes = b""
    description: bytes = b"\0"
    """The null-terminated strings of the `infe` box: the name, then a MIME item's content type."""
    is_hidden: bool = False
    is_inline: bool = False
    """Whether `data` is stored in `idat` and not in `mdat`."""
    properties: list[Property] = dataclasses.field(default_factory=list)

    def get_property(self, box_type: bytes, prefix: bytes = b"") -> bytes:
        """Return the content of the first `box_type` property that starts with `prefix`, or b""."""
        contents = (entry.content for entry in self.properties if entry.box_type == box_type)
        return next((content for content in contents if content.startswith(prefix)), b"")


@dataclasses.dataclass
class Container:
    file_type: bytes
    """The content of the `ftyp` box."""
    primary_id: int
    items: dict[int, Item]
    references: list[Reference]
    groups: list[Group]

    @property
    def primary(self) -> Item:
        return self.items[self.primary_id]

    def get_sources(self, reference_type: bytes, target_id: int) -> list[int]:
        """Return the IDs of the items that have a `reference_type` reference to `target_id`."""
        matches = (entry for entry in self.references if entry.reference_type == reference_type)
        return [entry.source_id for entry in matches if target_id in entry.target_ids and entry.source_id in self.items]

    def get_inputs(self, item_id: int) -> list[int]:
        """Return the IDs of the images that `item_id` is derived from, such as the tiles of a grid."""
        matches = (entry for entry in self.references if entry[:2] == (b"dimg", item_id))
        return [target_id for entry in matches for target_id in entry.target_ids if target_id in self.items]

    def add_item(self, item: Item) -> int:
        """Add `item` under a new ID, and return that ID."""
        item_id = max(self.items) + 1
        self.items[item_id] = item
        return item_id


class _FieldReader(io.BytesIO):
    def read_integer(self, byte_count: int) -> int:
        field = self.read(byte_count)
        if len(field) < byte_count:
            raise ValueError(f"a HEIF box is truncated: expected a field of {byte_count} bytes, found {len(field)}")
        return int.from_bytes(field)

    def read_version_and_flags(self) -> tuple[int, int]:
        return self.read_integer(1), self.read_integer(3)


def parse_container(data: bytes) -> Container:
    """Parse the content of a HEIC or AVIF file.

    Raises:
        KeyError: If a required box is missing.
        ValueError: If a box is truncated.
    """
    top_level = dict(reversed(list(iterate_atoms(data))))  # The first of each type: an appended video has its own.
    boxes = dict(_iterate_boxes(data[top_level[b"meta"]], 4))
    items = dict(_parse_item_infos(boxes[b"iinf"]))
    _load_item_data(items, boxes[b"iloc"], data, boxes.get(b"idat", b""))
    _load_properties(items, boxes[b"iprp"])
    references = list(_parse_references(boxes.get(b"iref", bytes(4))))
    groups = list(_parse_groups(boxes.get(b"grpl", b"")))
    return Container(data[top_level[b"ftyp"]], int.from_bytes(boxes[b"pitm"][4:]), items, references, groups)


def serialize_container(container: Container) -> bytes:
    """Encode a file. Item IDs must be below 65536."""
    file_type = build_atom(b"ftyp", container.file_type)
    media_data = b"".join(item.data for item in container.items.values() if not item.is_inline)
    media_offset = len(file_type) + len(_build_meta_box(container, 0)) + 8
    return file_type + _build_meta_box(container, media_offset) + build_atom(b"mdat", media_data)


def _iterate_boxes(data: bytes, start: int = 0) -> Iterator[tuple[bytes, bytes]]:
    return ((box_type, data[span]) for box_type, span in iterate_atoms(data, start))


def _parse_item_infos(box: bytes) -> Iterator[tuple[int, Item]]:
    for _, content in _iterate_boxes(box, 8 if box[0] else 6):
        reader = _FieldReader(content)
        version, flags = reader.read_version_and_flags()
        item_id = reader.read_integer(4 if version > 2 else 2)
        reader.read_integer(2)  # The protection index.
        yield item_id, Item(reader.read(4), description=reader.read(), is_hidden=bool(flags & 1))


def _load_item_data(items: dict[int, Item], box: bytes, file_data: bytes, inline_data: bytes) -> None:
    reader = _FieldReader(box)
    version, _ = reader.read_version_and_flags()
    offset_size, length_size = divmod(reader.read_integer(1), 16)
    base_offset_size, index_size = divmod(reader.read_integer(1), 16)
    id_size = 4 if version == 2 else 2
    extent_cache: dict[tuple[bool, int, int], bytes] = {}  # Tiles may share an extent.
    remaining_bytes = 4 * len(file_data)
    for _ in range(reader.read_integer(id_size)):
        item = items.get(reader.read_integer(id_size), Item(b""))
        item.is_inline = version > 0 and reader.read_integer(2) & 15 == 1
        source = inline_data if item.is_inline else file_data
        reader.read_integer(2)  # The data reference index.
        base_offset = reader.read_integer(base_offset_size)
        extents: list[bytes] = []
        for _ in range(reader.read_integer(2)):
            reader.read_integer(index_size if version else 0)
            start = base_offset + reader.read_integer(offset_size)
            length = reader.read_integer(length_size) or len(source)
            key = (item.is_inline, start, length)
            if extents or key not in extent_cache:
                extent_cache[key] = source[start : start + length]
                remaining_bytes -= len(extent_cache[key]) + 1
            if remaining_bytes < 0:
                raise ValueError(f"the HEIF items total more than 4 times the file size of {len(file_data)} bytes")
            extents.append(extent_cache[key])
        item.data = b"".join(extents)


def _load_properties(items: dict[int, Item], box: bytes) -> None:
    properties = list(_iterate_boxes(dict(_iterate_boxes(box))[b"ipco"]))
    for reader in (_FieldReader(content) for box_type, content in _iterate_boxes(box) if box_type == b"ipma"):
        version, flags = reader.read_version_and_flags()
        index_size = 1 + (flags & 1)
        for _ in range(reader.read_integer(4)):
            item = items.get(reader.read_integer(4 if version else 2), Item(b""))
            for _ in range(reader.read_integer(1)):
                is_essential, index = divmod(reader.read_integer(index_size), 1 << (8 * index_size - 1))
                if 0 < index <= len(properties):
                    item.properties.append(Property(*properties[index - 1], bool(is_essential)))


def _parse_references(box: bytes) -> Iterator[Reference]:
    id_size = 4 if box[0] else 2
    for reference_type, content in _iterate_boxes(box, 4):
        reader = _FieldReader(content)
        source_id = reader.read_integer(id_size)
        target_count = reader.read_integer(2)
        yield Reference(reference_type, source_id, tuple(reader.read_integer(id_size) for _ in range(target_count)))


def _parse_groups(box: bytes) -> Iterator[Group]:
    for group_type, content in _iterate_boxes(box):
        reader = _FieldReader(content[8:])  # After the version, the flags and the group's ID.
        item_count = reader.read_integer(4)
        yield Group(group_type, tuple(reader.read_integer(4) for _ in range(item_count)))


def _build_meta_box(container: Container, media_offset: int) -> bytes:
    """Encode the `meta` box. `media_offset` is the file offset of the content of `mdat`."""
    items = container.items
    item_infos = b"".join(
        build_atom(b"infe", struct.pack(">B2xBH2x4s", 2, item.is_hidden, item_id, item.item_type) + item.description)
        for item_id, item in items.items()
    )
    references = b"".join(
        build_atom(reference_type, struct.pack(f">HH{len(target_ids)}H", source_id, len(target_ids), *target_ids))
        for reference_type, source_id, target_ids in container.references
    )
    groups = b"".join(
        build_atom(group_type, struct.pack(f">4xII{len(item_ids)}I", group_id, len(item_ids), *item_ids))
        for group_id, (group_type, item_ids) in enumerate(container.groups, max(items) + 1)
    )
    boxes = {
        b"hdlr": struct.pack(">8x4s13x", b"pict"),
        b"pitm": struct.pack(">4xH", container.primary_id),
        b"iinf": struct.pack(">4xH", len(items)) + item_infos,
        b"iref": references and bytes(4) + references,
        b"iprp": _build_properties(items),
        b"grpl": groups,
        b"idat": b"".join(item.data for item in items.values() if item.is_inline),
        b"iloc": _build_locations(items, media_offset),
    }
    return build_atom(
        b"meta", bytes(4) + b"".join(build_atom(box_type, content) for box_type, content in boxes.items() if content)
    )


def _build_locations(items: dict[int, Item], media_offset: int) -> bytes:
    next_offsets = {False: media_offset, True: 0}  # Keyed by `is_inline`.
    entries = [struct.pack(">B3xBxH", 1, 0x44, len(items))]  # Version 1, with 4-byte offsets and lengths.
    for item_id, item in items.items():
        entries.append(
            struct.pack(">HH2xHII", item_id, item.is_inline, 1, next_offsets[item.is_inline], len(item.data))
        )
        next_offsets[item.is_inline] += len(item.data)
    return b"".join(entries)


def _build_properties(items: dict[int, Item]) -> bytes:
    boxes = dict.fromkeys(entry[:2] for item in items.values() for entry in item.properties)
    indices = {box: index for index, box in enumerate(boxes, 1)}
    index_size = 1 if len(indices) < 128 else 2
    associations = []
    for item_id, item in sorted(items.items()):
        fields = [entry.is_essential << (8 * index_size - 1) | indices[entry[:2]] for entry in item.properties]
        if fields:
            header = struct.pack(">HB", item_id, len(fields))
            associations.append(header + b"".join(field.to_bytes(index_size) for field in fields))
    association_box = struct.pack(">II", index_size - 1, len(associations)) + b"".join(associations)
    return build_atom(b"ipco", b"".join(build_atom(*box) for box in boxes)) + build_atom(b"ipma", association_box)
