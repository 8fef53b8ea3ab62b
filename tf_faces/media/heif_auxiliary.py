"""Copying gain maps, depth maps and mattes from one HEIC or AVIF container to another, without decoding them."""

import dataclasses

from tf_faces.media.heif_container import Container, Group, Item, Reference

_ALPHA_TYPES = (b"urn:mpeg:hevc:2015:auxid:1", b"urn:mpeg:avc:2015:auxid:1", b"auxiliary:alpha")
_MAP_TYPES = {
    "gain map": (b"gainmap",),
    "depth map": (b"auxid:2", b"depth", b"disparity"),
    "mattes": (b"aux:semantic", b"matte"),
}
_TONE_MAP = b"tmap"  # ISO 21496-1: an image derived from the primary image and a gain map.


def is_alpha(item: Item) -> bool:
    return _get_auxiliary_type(item).endswith(_ALPHA_TYPES)


def extract_maps(source: Container) -> tuple[Container | None, list[str], list[str]]:
    """Select the maps of the primary image, with their tiles and metadata.

    Args:
        source: The container of the source file.

    Returns:
        A container of those items and of an empty placeholder for the primary image, or None if there are none; the
        names of the maps; and the names of the other items that are dropped.
    """
    names = {
        item_id: "gain map"
        for item_id in source.get_sources(b"dimg", source.primary_id)
        if source.items[item_id].item_type == _TONE_MAP
    }
    metadata_ids = source.get_sources(b"cdsc", source.primary_id)
    dropped_features = ["maker's data" for item_id in metadata_ids if source.items[item_id].item_type == b"uri "]
    for item_id in source.get_sources(b"auxl", source.primary_id):
        auxiliary_type = _get_auxiliary_type(source.items[item_id])
        matches = [name for name, markers in _MAP_TYPES.items() if any(marker in auxiliary_type for marker in markers)]
        if matches:
            names[item_id] = matches[0]
        elif not is_alpha(source.items[item_id]) and b"thumbnail" not in auxiliary_type:
            dropped_features.append("extra pictures")
    if not names:
        return None, [], dropped_features

    excluded_ids = {source.primary_id, *metadata_ids}
    item_ids = list(names)
    for item_id in item_ids:  # Grows during the loop.
        dependencies = source.get_inputs(item_id) + source.get_sources(b"cdsc", item_id)
        for dependency_id in dependencies:
            if dependency_id not in excluded_ids and dependency_id not in item_ids:
                item_ids.append(dependency_id)
    items = {item_id: source.items[item_id] for item_id in sorted(item_ids)} | {source.primary_id: Item(b"")}
    return dataclasses.replace(source, items=items), list(dict.fromkeys(names.values())), dropped_features


def add_maps(target: Container, maps: Container) -> None:
    """Add the result of `extract_maps` to `target`, whose primary image must have the source's stored orientation."""
    metadata_ids = target.get_sources(b"cdsc", target.primary_id)
    new_ids = {item_id: target.add_item(item) for item_id, item in maps.items.items() if item_id != maps.primary_id}
    tone_map_ids = tuple(new_id for new_id in new_ids.values() if target.items[new_id].item_type == _TONE_MAP)
    for index, reference in enumerate(target.references):  # EXIF and XMP describe the HDR rendition too.
        if reference.source_id in metadata_ids:
            target.references[index] = reference._replace(target_ids=reference.target_ids + tone_map_ids)
    if tone_map_ids:
        target.file_type += _TONE_MAP

    new_ids[maps.primary_id] = target.primary_id
    for reference_type, source_id, target_ids in maps.references:
        new_target_ids = tuple(new_ids[item_id] for item_id in target_ids if item_id in new_ids)
        if source_id in new_ids and source_id != maps.primary_id and new_target_ids:
            target.references.append(Reference(reference_type, new_ids[source_id], new_target_ids))
    for group_type, item_ids in maps.groups:
        member_ids = tuple(new_ids[item_id] for item_id in item_ids if item_id in new_ids)
        if group_type == b"altr" and len(member_ids) > 1:
            target.groups.append(Group(group_type, member_ids))


def _get_auxiliary_type(item: Item) -> bytes:
    return item.get_property(b"auxC")[4:].partition(b"\0")[0].lower()
