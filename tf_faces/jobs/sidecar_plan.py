"""Which XMP sidecars of an input are copied beside its result, and under which names."""

import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

from tf_faces.errors import InputError
from tf_faces.jobs.destinations import Destinations
from tf_faces.jobs.provenance import compute_name_digest, find_record
from tf_faces.media.xmp_sidecar import find_sidecars, get_sidecar_path, is_stem_shared


@dataclasses.dataclass(frozen=True, slots=True)
class SidecarCopy:
    """One sidecar to copy from `source` to `output`. With `replace`, `output` may exist."""

    source: Path
    output: Path
    replace: bool = False


def claim_sidecars(source: Path, result: Path, destinations: Destinations) -> list[SidecarCopy]:
    """Name a copy of each sidecar of `source`. Where NAME.xmp describes another file, NAME.EXT.xmp is used."""
    copies: dict[Path, SidecarCopy] = {}
    for style, sidecar in find_sidecars(source).items():
        output = get_sidecar_path(result, style)
        if style == "stem" and (destinations.is_claimed(output) or _describes_another_file(output, result)):
            output = get_sidecar_path(result, "name")
        if output not in copies:
            destinations.claim_output(output, source)
            copies[output] = SidecarCopy(sidecar, output)
    return list(copies.values())


def select_outdated_sidecars(copies: Iterable[SidecarCopy], result: Path) -> list[SidecarCopy]:
    """For a result that is up to date: the copies that are missing, or unmodified while their source has changed."""
    outdated = []
    for copy in copies:
        if not os.path.lexists(copy.output):
            outdated.append(copy)
        elif is_unmodified_copy(copy.output, result) and not _matches_source(copy):
            outdated.append(dataclasses.replace(copy, replace=True))
    return outdated


def resolve_sidecar(copy: SidecarCopy, result: Path, destinations: Destinations, overwrite: bool) -> SidecarCopy:
    """For a result that will be written: decide whether `copy` replaces a file, or raise InputError."""
    if not destinations.is_occupied(copy.output):
        return copy
    if not (overwrite or is_unmodified_copy(copy.output, result)):
        raise InputError(f"{copy.output} exists; write elsewhere, or use --overwrite to move it to a backup name")
    return dataclasses.replace(copy, replace=True)


def is_unmodified_copy(sidecar: Path, result: Path) -> bool:
    record = find_record(sidecar)
    return record is not None and record.result is not None and record.owner == compute_name_digest(result)


def _matches_source(copy: SidecarCopy) -> bool:
    record = find_record(copy.output)
    return record is not None and record.source.matches_file(copy.source)


def _describes_another_file(sidecar: Path, result: Path) -> bool:
    if not os.path.lexists(sidecar):
        return False
    record = find_record(sidecar)
    return (record is None or record.owner != compute_name_digest(result)) and is_stem_shared(result)
