"""Writing a Photoshop document: the original photo, with masked parts of its result as layers above it."""

import dataclasses
import struct
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from psd_tools import PSDImage
from psd_tools.api.layers import PixelLayer
from psd_tools.constants import Resource
from psd_tools.psd.image_resources import ImageResource

from tf_faces.errors import InputError
from tf_faces.media.metadata import EXIF_HEADER, Metadata, remove_attachment_references
from tf_faces.media.photo_encoders import FORMATS
from tf_faces.media.photo_writer import convert_metadata, convert_pixels
from tf_faces.media.photoshop import IPTC_RESOURCE, PATH_RESOURCES
from tf_faces.media.still_image import Photo

_MAX_SIDE_LENGTH = 30_000  # Larger documents need the PSB format.
_FORMAT = FORMATS["TIFF"]  # It stores the same colour models, depths and metadata.


def write_psd(original: Photo, result: Photo, masks: Iterable[tuple[str, np.ndarray]], path: Path) -> list[str]:
    """Write an upright document with the colour model, bit depth and metadata of the photo.

    Args:
        original: The bottom layer.
        result: The corrected copy of `original`.
        masks: For each further layer, its name and the part of `result` that it shows: uint8, upright, full size.
        path: The output file.

    Returns:
        The names of the features that the file does not preserve.
    """
    if max(original.width, original.height) > _MAX_SIDE_LENGTH:
        raise InputError(
            f"PSD supports at most {_MAX_SIDE_LENGTH} pixels a side; the photo is {original.width}x{original.height}"
        )
    dropped_features = [*original.dropped_features, *original.attachments.names]
    original, result = (_convert_photo(photo, dropped_features) for photo in (original, result))
    result_samples = _get_samples(result)
    document = PSDImage.fromarray(result_samples, result.colour_model + "A" * result.has_alpha)
    PixelLayer.fromarray(_get_samples(original), document, "Original")
    for name, mask in masks:
        left, top, width, height = cv2.boundingRect(mask)
        if not width:
            continue
        region = np.s_[top : top + height, left : left + width]
        layer = PixelLayer.fromarray(result_samples[region][..., : len(result.colour_model)], document, name, top, left)
        layer.create_mask(Image.fromarray(mask[region]))
        layer.clipping = original.has_alpha  # A clipped layer takes the transparency of the original.
    for code, data, resource_name in _list_resources(original.metadata):
        document.image_resources[code] = ImageResource(key=code, name=resource_name, data=data)
    with path.open("wb") as file:
        document.low_level.write(file)  # `document.save` would render the preview again, which equals `result`.
    return list(dict.fromkeys(dropped_features))


def _convert_photo(photo: Photo, dropped_features: list[str]) -> Photo:
    """Return an upright photo that `_FORMAT` can store. Extends `dropped_features`."""
    photo = convert_pixels(photo, _FORMAT, dropped_features)
    metadata = dataclasses.replace(photo.metadata, container_orientation=1)  # It replaces that of EXIF and XMP.
    upright = Photo(photo.orientation.to_upright(photo.pixels), metadata, is_cmyk=photo.is_cmyk)
    return convert_metadata(upright, _FORMAT, dropped_features, is_same_format=False)


def _get_samples(photo: Photo) -> np.ndarray:
    """Return the pixels as PSD stores them: in CMYK, the maximum means no ink."""
    return np.dstack([~photo.pixels[..., :4], photo.pixels[..., 4:]]) if photo.is_cmyk else photo.pixels


def _list_resources(metadata: Metadata) -> list[tuple[int, bytes, str]]:
    """Return the code, data and name of each image resource."""
    blocks = {
        Resource.ICC_PROFILE: metadata.profile,
        Resource.EXIF_DATA_1: metadata.exif.removeprefix(EXIF_HEADER),
        Resource.XMP_METADATA: remove_attachment_references(metadata.xmp, ()),
    }
    if metadata.dpi:  # For each axis: pixels per inch in 16.16 fixed point, and two display units.
        values = (min(round(dpi * 65536), 2**31 - 1) for dpi in metadata.dpi)
        blocks[Resource.RESOLUTION_INFO] = b"".join(struct.pack(">IHH", value, 1, 1) for value in values)
    return [(code, data, "") for code, data in blocks.items() if data] + [
        (resource.code, resource.data, resource.name.decode("macroman"))
        for resource in metadata.photoshop
        if resource.code == IPTC_RESOURCE or resource.code in PATH_RESOURCES
    ]
