"""XMP sidecar files: finding those of a photo or video, and adapting one to a processed copy of that file."""

import logging
from pathlib import Path
from xml.dom import minidom
from xml.parsers.expat import ExpatError

import numpy as np

from tf_faces.files import is_file
from tf_faces.media.media_types import PSD_SUFFIX, get_media_type
from tf_faces.media.metadata import Metadata, remove_xmp_properties
from tf_faces.media.orientation import Orientation
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.previews import remove_previews

_LOGGER = logging.getLogger(__name__)
_ORIENTATION = ("http://ns.adobe.com/tiff/1.0/", "Orientation")
_REGION_NAMESPACES = ("http://www.metadataworkinggroup.com/schemas/regions/", "http://ns.microsoft.com/photo/1.2/")
_DECODED_SIDE_LENGTH = 64  # Only the orientation is needed, so a JPEG is decoded at its smallest scale.


def find_sidecars(media_path: Path) -> dict[str, Path]:
    """Return the existing sidecars: NAME.EXT.xmp under the key "name", then NAME.xmp under the key "stem"."""
    sidecars: dict[str, Path] = {}
    for style, base in {"name": media_path.name, "stem": media_path.stem}.items():
        candidates = (media_path.with_name(base + suffix) for suffix in (".xmp", ".XMP"))
        path = next(filter(is_file, candidates), None)
        if path and path not in (media_path, *sidecars.values()):
            sidecars[style] = path
    return sidecars


def get_sidecar_path(media_path: Path, style: str, suffix: str = ".xmp") -> Path:
    """Return the path of the sidecar of `media_path` for `style`, a key of `find_sidecars`."""
    return media_path.with_name((media_path.stem if style == "stem" else media_path.name) + suffix)


def is_stem_shared(media_path: Path) -> bool:
    """Whether another photo, video or RAW file has the stem of `media_path`, and so shares its NAME.xmp."""
    siblings = (path for path in media_path.parent.iterdir() if path.stem == media_path.stem)
    return any(path.name != media_path.name and get_media_type(path) != "other" for path in siblings)


def adapt_sidecar(sidecar: Path, source: Path, result: Path) -> bytes:
    """Return the content of `sidecar`, which describes `source`, for `result`, a re-encoded copy of `source`.

    Previews are removed, and the orientation is adjusted if `result` stores its pixels rotated. A sidecar that needs
    neither is returned byte for byte.
    """
    content = sidecar.read_bytes()
    try:
        document = minidom.parseString(content.strip(b"\0") if content.startswith(b"<?") else content)
    except ExpatError, ValueError, LookupError:
        _LOGGER.warning("%s: not valid XML; copied unchanged, with any thumbnail or orientation in it", sidecar)
        return content
    original = document.toxml("utf-8")
    if get_media_type(source) != "video":
        _adjust_geometry(document, sidecar, source, result)
    adapted = remove_previews(Metadata(xmp=document.toxml("utf-8"))).xmp
    adapted = remove_xmp_properties(adapted, rb"GImage:Data")  # A full copy of the unedited image.
    return content if adapted == original else adapted


def _adjust_geometry(document: minidom.Document, sidecar: Path, source: Path, result: Path) -> None:
    """Adjust the orientation in `document` if `result` stores its pixels in another orientation than `source`.

    A sidecar's orientation overrides the embedded one, so it applies to the stored pixels, as its regions do.
    """
    attributes = (element.getAttributeNodeNS(*_ORIENTATION) for element in document.getElementsByTagName("*"))
    texts = (element.firstChild for element in document.getElementsByTagNameNS(*_ORIENTATION))
    nodes = [node for node in (*attributes, *texts) if node and (node.nodeValue or "").strip().isdecimal()]
    has_regions = any(document.getElementsByTagNameNS(namespace, "*") for namespace in _REGION_NAMESPACES)
    if not (nodes or has_regions):
        return
    source_orientation = read_photo(source, _DECODED_SIDE_LENGTH).orientation
    is_psd = result.suffix.lower() == PSD_SUFFIX  # It is stored upright.
    result_orientation = Orientation.from_exif(1) if is_psd else read_photo(result, _DECODED_SIDE_LENGTH).orientation
    if source_orientation == result_orientation:
        return
    if has_regions:
        _LOGGER.warning("%s: its face regions were not rotated with the pixels of %s", sidecar, result)
    for node in nodes:
        node.nodeValue = str(_convert_orientation(int(node.nodeValue or 1), source_orientation, result_orientation))


def _convert_orientation(value: int, source_orientation: Orientation, result_orientation: Orientation) -> int:
    """Return the EXIF orientation that displays the result as the orientation `value` displays the source.

    Args:
        value: The sidecar's EXIF orientation.
        source_orientation: The orientation that is embedded in the source.
        result_orientation: The orientation that is embedded in the result.
    """
    source_pixels = np.arange(6, dtype=np.uint8).reshape(2, 3)  # An image that has no symmetry.
    result_pixels = result_orientation.to_stored(source_orientation.to_upright(source_pixels))
    expected = Orientation.from_exif(value).to_upright(source_pixels)
    return next(
        candidate
        for candidate in range(1, 9)
        if np.array_equal(Orientation.from_exif(candidate).to_upright(result_pixels), expected)
    )
