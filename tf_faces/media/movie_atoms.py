"""Copying the metadata atoms of MP4 and MOV files verbatim. FFmpeg drops some, and moves others that phones read."""

import mmap
import re
from pathlib import Path
from typing import NamedTuple

from tf_faces.media.atoms import build_atom, iterate_atoms

_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_C2PA_UUID = bytes.fromhex("d8fec3d61b0e483c92975828877ec481")
# The start of a JPEG or PNG file, or an XMP thumbnail. Cameras store previews in many proprietary atoms.
_EMBEDDED_IMAGE = re.compile(rb"\xff\xd8\xff[\xc0\xc4\xdb\xe0-\xef\xfe]|\x89PNG\r\n|GImg:image")
# The atom types from `trak` down to the sample descriptions.
_SAMPLE_TABLE_PATH = (b"mdia", b"minf", b"stbl", b"stsd")
# The size of the fixed fields of a video sample entry, in bytes.
_SAMPLE_ENTRY_HEADER_SIZE = 78
# The type of the GPS location atom in `udta`.
_LOCATION_TYPE = b"\xa9xyz"
# "eng" as a packed ISO 639-2 code.
_ENGLISH_LANGUAGE_CODE = b"\x15\xc7"


class _Children(NamedTuple):
    """The child atoms of `moov` or `trak`."""

    metadata: dict[bytes, bytes]
    """The contents of `udta` and `meta`, by type."""
    tracks: list[bytes]
    """The content of each `trak`."""
    other_atoms: bytes
    """All other children, with their headers."""


class MovieAtoms:
    """The metadata of a source video, to be written into an MP4 or MOV file.

    Args:
        path: The source. If it is not MP4 or MOV, only the GPS location in `tags` is copied.
        track_index: The index of the source's video track.
        tags: The source's container metadata, as FFmpeg reads it.
        sample_entry_atoms: Atoms to append to the output's video sample entry.

    Attributes:
        dropped_features: The labels of top-level atoms that are not copied.
        reserved_size: The number of bytes that `write_metadata` needs in the output's `moov`.
    """

    def __init__(self, path: Path, track_index: int, tags: dict[str, str], sample_entry_atoms: bytes = b"") -> None:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            top_level_atoms = list(iterate_atoms(data))
            movie = _parse_children(data[dict(top_level_atoms).get(b"moov", slice(0))])
            extensions = [data[span] for atom_type, span in top_level_atoms if atom_type in (b"uuid", b"meta", b"sefd")]
        self._sample_entry_atoms = sample_entry_atoms
        self._movie_metadata = movie.metadata
        has_track = track_index < len(movie.tracks)
        self._track_metadata = _parse_children(movie.tracks[track_index]).metadata if has_track else {}
        self._location_atom = _build_location_atom(tags)

        self._xmp_atoms = b""
        self.dropped_features = []
        for content in extensions:
            if content.startswith(_XMP_UUID):
                self._xmp_atoms += build_atom(b"uuid", content)
            else:
                label = "content credentials" if content.startswith(_C2PA_UUID) else "maker's data"
                self.dropped_features.append(label)

        metadata = _build_atoms(self._movie_metadata) + _build_atoms(self._track_metadata)
        # A new `udta` and the `free` atom each need a header of 8 bytes.
        self.reserved_size = len(metadata + self._location_atom + sample_entry_atoms) + 16
        self.has_xmp = bool(self._xmp_atoms) or b"XMP_" in self._movie_metadata.get(b"udta", b"")
        self.has_cover = b"covr" in metadata
        self.has_thumbnail = len(_EMBEDDED_IMAGE.findall(metadata + self._xmp_atoms)) > self.has_cover

    def write_metadata(self, path: Path) -> None:
        """Insert the atoms into a finished MP4 or MOV file, in place.

        Args:
            path: The file. Its first track must have a placeholder title of `reserved_size` bytes. The atoms replace
                that title, so the size of `moov` and the sample offsets do not change.
        """
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
            span = dict(iterate_atoms(data))[b"moov"]
            muxer_metadata, tracks, other_atoms = _parse_children(data[span])
            video_track = _parse_children(tracks[0]).other_atoms + _build_atoms(self._track_metadata)
            tracks[0] = _extend_sample_entry(video_track, _SAMPLE_TABLE_PATH, self._sample_entry_atoms)
            metadata = muxer_metadata | self._movie_metadata
            user_data = metadata.get(b"udta", b"")
            if _LOCATION_TYPE not in user_data:
                metadata[b"udta"] = self._location_atom + user_data
            content = other_atoms + b"".join(build_atom(b"trak", track) for track in tracks) + _build_atoms(metadata)
            data[span] = content + build_atom(b"free", bytes(span.stop - span.start - len(content) - 8))
            file.seek(len(data))
            file.write(self._xmp_atoms)


def _parse_children(content: bytes) -> _Children:
    children = [(atom_type, content[span]) for atom_type, span in iterate_atoms(content)]
    metadata = {atom_type: child for atom_type, child in children if atom_type in (b"udta", b"meta")}
    tracks = [child for atom_type, child in children if atom_type == b"trak"]
    other_atoms = [
        build_atom(atom_type, child) for atom_type, child in children if atom_type not in (*metadata, b"trak")
    ]
    return _Children(metadata, tracks, b"".join(other_atoms))


def _build_location_atom(tags: dict[str, str]) -> bytes:
    """Return a `©xyz` atom for the ISO 6709 location in `tags`, or no bytes if there is none."""
    location = next((tags[key].encode() for key in tags if key.lower().endswith(("location", "iso6709"))), b"")
    if not location:
        return b""
    return build_atom(_LOCATION_TYPE, len(location).to_bytes(2) + _ENGLISH_LANGUAGE_CODE + location)


def _extend_sample_entry(content: bytes, path: tuple[bytes, ...], extension: bytes) -> bytes:
    """Return `content` with `extension` added to the only sample entry of the `stsd` atom at `path`."""
    if not path:
        entry_type, span = next(iterate_atoms(content, 8))  # After the version, the flags and the entry count.
        entry = content[span]
        children = list(iterate_atoms(entry, _SAMPLE_ENTRY_HEADER_SIZE))
        # QuickTime ends the children with 4 zero bytes, which must remain last.
        end = children[-1][1].stop if children else _SAMPLE_ENTRY_HEADER_SIZE
        return content[:8] + build_atom(entry_type, entry[:end] + extension + entry[end:])
    atoms = []
    for atom_type, span in iterate_atoms(content):
        child = _extend_sample_entry(content[span], path[1:], extension) if atom_type == path[0] else content[span]
        atoms.append(build_atom(atom_type, child))
    return b"".join(atoms)


def _build_atoms(contents_by_type: dict[bytes, bytes]) -> bytes:
    return b"".join(build_atom(atom_type, content) for atom_type, content in contents_by_type.items())
