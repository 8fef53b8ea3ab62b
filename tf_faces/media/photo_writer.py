"""Writing a photo: convert it to what the output format supports, and report the features that are dropped."""

import dataclasses
from pathlib import Path

import numpy as np

from tf_faces.errors import InputError
from tf_faces.files import write_atomically
from tf_faces.media.attachments import Attachments
from tf_faces.media.colour import SRGB, convert_dtype, get_full_scale
from tf_faces.media.icc import get_profile_colour_space
from tf_faces.media.media_types import PHOTO_FORMATS
from tf_faces.media.metadata import (
    Metadata,
    move_orientation_to_exif,
    remove_attachment_references,
    set_exif_orientation,
)
from tf_faces.media.photo_encoders import FORMATS, PhotoFormat
from tf_faces.media.photoshop import PATH_RESOURCES, get_iptc
from tf_faces.media.previews import remove_previews
from tf_faces.media.still_image import Photo, clip_to_unit_range


def write_photo(photo: Photo, path: Path) -> list[str]:
    """Encode a photo and write it atomically.

    Args:
        photo: The photo, at its full size.
        path: The output file. Its extension selects the format, unless it equals the source's extension: then the
            source's actual format is used.

    Returns:
        The names of the features that the file does not preserve, such as "alpha".

    Raises:
        InputError: If the extension is not a photo format's, or the photo is too large for the format.
    """
    format_name = _select_format(photo, path.suffix.lower())
    output_format = FORMATS[format_name]
    if max(photo.width, photo.height) > output_format.max_side_length:
        raise InputError(
            f"{format_name} supports at most {output_format.max_side_length} pixels a side; "
            f"the photo is {photo.width}x{photo.height}"
        )
    dropped_features = list(photo.dropped_features)
    is_same_format = format_name == photo.origin.format
    options = photo.origin.options if is_same_format else {}
    converted = photo if "sample_type" in options else convert_pixels(photo, output_format, dropped_features)
    converted = convert_metadata(converted, output_format, dropped_features, is_same_format)
    if photo.origin.is_profile_implied and is_same_format and format_name == "JPEG" and "EXIF" not in dropped_features:
        converted.metadata = dataclasses.replace(converted.metadata, profile=b"")  # EXIF declares the colour space.

    attachments = photo.attachments
    if not is_same_format or converted.orientation != photo.orientation:  # Maps are aligned with the stored pixels.
        dropped_features += attachments.names
        attachments = Attachments()
    preserved_names = [*attachments.names, "trailer"] if attachments.trailer else attachments.names
    xmp = remove_attachment_references(converted.metadata.xmp, preserved_names)
    converted.metadata = dataclasses.replace(converted.metadata, xmp=xmp)

    encoded = output_format.encode(converted, options)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(attachments.add_to_file(encoded))
    return list(dict.fromkeys(dropped_features))


def _select_format(photo: Photo, suffix: str) -> str:
    if suffix == photo.origin.suffix and photo.origin.format:
        return photo.origin.format
    if suffix not in PHOTO_FORMATS:
        raise InputError(f"a photo cannot be written as '{suffix}'; use one of {' '.join(sorted(PHOTO_FORMATS))}")
    return PHOTO_FORMATS[suffix]


def convert_pixels(photo: Photo, output_format: PhotoFormat, dropped_features: list[str]) -> Photo:
    """Convert to a colour space, channels and bit depth that `output_format` supports. Extends `dropped_features`."""
    features = output_format.features
    pixels = photo.pixels
    metadata = photo.metadata
    colour_model = photo.colour_model
    if pixels.dtype.kind == "f":
        pixels = convert_dtype(clip_to_unit_range(pixels), np.uint16)
    is_float_or_32_bit_tiff = "sample_type" in photo.origin.options
    if is_float_or_32_bit_tiff:
        dropped_features.append("bit depth")

    if metadata.colour_tags and "colour_tags" not in features:
        can_preserve_space = "profile" in features and _does_profile_match_tags(photo)
        profile = metadata.profile if can_preserve_space else b""
        metadata = dataclasses.replace(metadata, colour_tags=None, profile=profile)
    elif is_float_or_32_bit_tiff and "16 bits" not in features:
        can_preserve_space = False  # Its profile is usually linear, which causes banding in 8 bits.
    else:
        can_preserve_space = "profile" in features
    if colour_model not in features or not (can_preserve_space or photo.colour_space is SRGB):
        if photo.colour_space is not SRGB:
            dropped_features.append("CMYK" if colour_model == "CMYK" else "colour profile")
        srgb = photo.colour_space.to_srgb(convert_dtype(pixels[..., : len(colour_model)], np.float32))
        pixels = np.dstack([convert_dtype(srgb, pixels.dtype), pixels[..., len(colour_model) :]])
        colour_model = "RGB"
        metadata = dataclasses.replace(metadata, profile=b"", colour_tags=None, hdr_levels={})

    if photo.has_alpha and "alpha" not in features:
        white = get_full_scale(pixels.dtype)
        opacity = pixels[..., -1:] / np.float32(white)
        pixels = pixels[..., :-1]
        if opacity.min() < 1:
            dropped_features.append("alpha")
            pixels = convert_dtype(pixels * opacity + white * (1 - opacity), pixels.dtype, 1)
    if pixels.dtype == np.uint16 and "16 bits" not in features:
        dropped_features.append("bit depth")
        pixels = convert_dtype(pixels, np.uint8)
    return Photo(pixels, metadata, is_cmyk=colour_model == "CMYK")


def _does_profile_match_tags(photo: Photo) -> bool:
    """Whether the ICC profile alone would display `photo` as its colour tags do."""
    if not photo.metadata.profile:
        return False
    colours = np.random.default_rng(0).uniform(0.3, 0.7, (1, 64, len(photo.colour_model))).astype(np.float32)
    profile_srgb = get_profile_colour_space(photo.metadata.profile, photo.colour_model).to_srgb(colours)
    return bool(np.abs(profile_srgb - photo.colour_space.to_srgb(colours)).mean() < 0.005)


def convert_metadata(
    photo: Photo, output_format: PhotoFormat, dropped_features: list[str], is_same_format: bool
) -> Photo:
    """Remove previews, and the metadata that `output_format` cannot store. Extends `dropped_features`.

    If the format has no orientation tag, the pixels are rotated upright.
    """
    features = output_format.features
    metadata = remove_previews(photo.metadata)
    has_source_exif = bool(metadata.exif)
    if not is_same_format:
        metadata = move_orientation_to_exif(metadata)
    if "photoshop" not in features:
        if get_iptc(metadata.photoshop):
            dropped_features.append("IPTC")
        if any(resource.code in PATH_RESOURCES for resource in metadata.photoshop):
            dropped_features.append("Photoshop paths")
    blocks = {
        "exif": ("EXIF" if has_source_exif else None, metadata.exif),
        "xmp": ("XMP", metadata.xmp),
        "comment": ("comment", metadata.comment),
        "text": ("PNG text", "".join(metadata.text).encode()),
        "hdr_levels": ("HDR levels", b"".join(metadata.hdr_levels)),
    }
    for field, (label, block) in blocks.items():
        is_too_large = len(block) > output_format.max_block_sizes.get(field, len(block))
        if block and (field not in features or is_too_large):
            if label:
                dropped_features.append(label)
            metadata = dataclasses.replace(metadata, **{field: getattr(Metadata(), field)})
    pixels = photo.pixels
    orientation = photo.metadata.get_orientation()
    if "exif" not in features:
        pixels = photo.orientation.to_upright(pixels)
    elif metadata.get_orientation() != orientation:  # EXIF was too large. Face regions refer to the stored pixels.
        metadata = dataclasses.replace(metadata, exif=set_exif_orientation(b"", orientation))
    return Photo(np.ascontiguousarray(pixels), metadata, is_cmyk=photo.colour_model == "CMYK")
