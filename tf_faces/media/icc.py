"""The colour space that an ICC profile describes."""

import functools
import io
import struct

import numpy as np
from PIL import Image, ImageCms

from tf_faces.media.colour import (
    SRGB,
    ColourSpace,
    DeviceCmyk,
    MatrixColourSpace,
    TransferFunction,
    convert_dtype,
    convert_srgb_to_linear,
)

_SIGNATURES = {"L": b"GRAY", "RGB": b"RGB ", "CMYK": b"CMYK"}  # The header's data colour space, by colour model.
_SRGB_TO_XYZ_D50 = np.array([[0.43607, 0.38515, 0.14307], [0.22249, 0.71687, 0.06061], [0.01392, 0.09708, 0.71410]])
_PARAMETER_COUNTS = {0: 1, 1: 3, 2: 4, 3: 5, 4: 7}  # By the function type of a parametricCurveType.


@functools.lru_cache(maxsize=8)
def get_profile_colour_space(profile: bytes, colour_model: str) -> ColourSpace:
    """Return the colour space of an ICC profile.

    Args:
        profile: The profile. It is ignored, as viewers ignore it, if it is empty, damaged or for another colour model.
        colour_model: The colour model of the pixels: "L", "RGB" or "CMYK".

    Returns:
        The colour space; the `SRGB` instance itself if no conversion is needed.
    """
    default_space = DeviceCmyk() if colour_model == "CMYK" else SRGB
    if profile[16:20] != _SIGNATURES[colour_model]:
        return default_space
    try:
        return _create_matrix_space(_parse_tags(profile), colour_model) or _LittleCmsColourSpace(profile, colour_model)
    except (struct.error, ValueError, KeyError, OSError, ImageCms.PyCMSError):  # fmt: skip
        return default_space


@functools.cache
def build_adobe_rgb_profile() -> bytes:
    """Return an ICC version 2 display profile with the primaries and gamma of Adobe RGB (1998)."""

    def encode_xyz(*values: float) -> bytes:
        return struct.pack(">4s4x3i", b"XYZ ", *(round(value * 65536) for value in values))

    description = b"Compatible with Adobe RGB (1998)\0"
    curve = struct.pack(">4s4xIH", b"curv", 1, 563)  # A gamma of 563/256.
    tags = {
        b"desc": struct.pack(">4s4xI", b"desc", len(description)) + description + bytes(78),
        b"cprt": b"text\0\0\0\0No copyright\0",
        b"wtpt": encode_xyz(0.95045, 1, 1.08905),
        b"rXYZ": encode_xyz(0.60974, 0.31111, 0.01947),
        b"gXYZ": encode_xyz(0.20528, 0.62567, 0.06087),
        b"bXYZ": encode_xyz(0.14919, 0.06322, 0.74457),
        **dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve),
    }
    table = len(tags).to_bytes(4)
    contents = b""
    contents_offset = 132 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, contents_offset + len(contents), len(content))
        contents += content + bytes(-len(content) % 4)
    size = contents_offset + len(contents)
    header = struct.pack(">I4xI12s3H6x4s28x", size, 0x02100000, b"mntrRGB XYZ ", 2000, 1, 1, b"acsp")
    illuminant = encode_xyz(0.9642, 1, 0.82491)[8:]
    return (header + illuminant).ljust(128, b"\0") + table + contents


class _LittleCmsColourSpace(ColourSpace):
    """Any profile, through LittleCMS. It is the fallback, because Pillow's transforms are 8-bit and clip to sRGB."""

    def __init__(self, profile: bytes, colour_model: str) -> None:
        native_profile = ImageCms.getOpenProfile(io.BytesIO(profile))
        srgb_profile = ImageCms.createProfile("sRGB")
        intent = ImageCms.Intent.RELATIVE_COLORIMETRIC
        flags = ImageCms.Flags.BLACKPOINTCOMPENSATION
        self._forward = ImageCms.buildTransform(native_profile, srgb_profile, colour_model, "RGB", intent, flags)
        self._inverse = ImageCms.buildTransform(srgb_profile, native_profile, "RGB", colour_model, intent, flags)

    def to_srgb(self, native: np.ndarray) -> np.ndarray:
        return _apply_transform(self._forward, native)

    def compute_native_delta(self, native: np.ndarray, source_srgb: np.ndarray, target_srgb: np.ndarray) -> np.ndarray:
        # The file's ink separation may differ from the profile's, so the result is found by fixed-point iteration.
        target = _apply_transform(self._inverse, target_srgb)
        result = native
        for _ in range(3):
            residual = target - _apply_transform(self._inverse, self.to_srgb(result))
            result = (result + residual).clip(0, 1)
        return np.asarray(result - native)


def _apply_transform(transform: ImageCms.ImageCmsTransform, values: np.ndarray) -> np.ndarray:
    height, width = values.shape[:2]
    image = Image.frombytes(transform.input_mode, (width, height), convert_dtype(values, np.uint8).tobytes())
    return convert_dtype(np.atleast_3d(np.asarray(transform.apply(image))), np.float32)


def _create_matrix_space(tags: dict[bytes, bytes], colour_model: str) -> ColourSpace | None:
    """Return the colour space of a matrix/TRC profile, or None unless all channels share one tone curve."""
    curves = {tags.get(name) for name in ([b"kTRC"] if colour_model == "L" else [b"rTRC", b"gTRC", b"bTRC"])}
    curve = curves.pop()
    if curve is None or curves:
        return None
    transfer = _parse_curve(curve)
    matrix = np.eye(3)
    if colour_model == "RGB":
        colorants = np.array([struct.unpack_from(">3i", tags[name], 8) for name in (b"rXYZ", b"gXYZ", b"bXYZ")])
        matrix = np.linalg.solve(_SRGB_TO_XYZ_D50, colorants.T / 65536)
    ramp = np.linspace(0, 1, 64)
    has_srgb_primaries = np.allclose(matrix, np.eye(3), atol=0.003)
    if has_srgb_primaries and np.allclose(transfer(ramp), convert_srgb_to_linear(ramp), atol=0.001):
        return SRGB
    return MatrixColourSpace(transfer, matrix)


def _parse_tags(profile: bytes) -> dict[bytes, bytes]:
    (tag_count,) = struct.unpack_from(">I", profile, 128)
    entries = struct.iter_unpack(">4sII", profile[132 : 132 + 12 * tag_count])
    return {name: profile[start : start + size] for name, start, size in entries}


def _parse_curve(tag: bytes) -> TransferFunction:
    """Parse a curveType or parametricCurveType. The parameter names are those of ICC.1, sections 10.6 and 10.18."""
    if tag.startswith(b"curv"):
        points = np.frombuffer(tag, ">u2", struct.unpack_from(">I", tag, 8)[0], 12)
        if len(points) > 1:
            return lambda x: np.interp(x, np.linspace(0, 1, len(points)), points / 65535)
        return lambda x: x ** (points[0] / 256 if len(points) else 1)
    (function_type,) = struct.unpack_from(">H", tag, 8)
    parameters = np.frombuffer(tag, ">i4", _PARAMETER_COUNTS[function_type], 12) / 65536
    g, a, b, c, d, e, f = parameters.tolist() + [1, 1, 0, 0, 0, 0, 0][len(parameters) :]
    if function_type == 2:  # Its fourth parameter is the offset of the power segment.
        e = c
        c = 0
    return lambda x: np.where(x >= d, np.maximum(a * x + b, 0) ** g + e, c * x + f)
