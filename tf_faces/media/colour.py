"""Colour spaces: conversion of native values in [0, 1] to sRGB, and of an edit in sRGB back to native values."""

import functools
from collections.abc import Callable

import cv2
import numpy as np

TransferFunction = Callable[[np.ndarray], np.ndarray]
"""An elementwise mapping from encoded values to linear light, or its inverse."""

LUMA = np.array([0.2126, 0.7152, 0.0722])
"""The ITU-R BT.709 luma weights of red, green and blue."""

PQ = 16  # The ITU-T H.273 code of the perceptual quantizer transfer function.
HLG = 18  # The ITU-T H.273 code of the hybrid log-gamma transfer function.
_SDR_TRANSFERS = (1, 6, 13, 14, 15)  # The H.273 codes of sRGB's and BT.709's transfer functions.
_SRGB_PRIMARIES = 1  # The H.273 code of the primaries of sRGB and BT.709.
# The (x, y) chromaticities of red, green and blue, by H.273 code: BT.709, BT.2020 and Display P3.
_PRIMARIES = {
    1: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),
}
_D65_XYZ = (0.95046, 1, 1.08906)  # The white point of all `_PRIMARIES`.
_HDR_WHITE_NITS = 300  # Maps to 1. It exceeds HDR's reference white of 203 nits, so that sunlit skin is not clipped.
_OPENCV_DEPTHS = {np.dtype(np.uint8): cv2.CV_8U, np.dtype(np.uint16): cv2.CV_16U, np.dtype(np.float32): cv2.CV_32F}


def get_full_scale(dtype: np.dtype) -> int:
    """Return the value of white: the maximum of an unsigned integer `dtype`, or 1 for a float."""
    return int(np.iinfo(dtype).max) if dtype.kind == "u" else 1


def convert_dtype(
    values: np.ndarray, dtype: type | np.dtype, scale: float | None = None, offset: float = 0
) -> np.ndarray:
    """Compute `values * scale + offset` in one pass, rounding and saturating integer results.

    Args:
        values: An image, (H, W) or (H, W, C).
        dtype: The type of the result: uint8, uint16 or float32.
        scale: The factor. By default, the full scale of `values.dtype` maps to the full scale of `dtype`.
        offset: Added after scaling, in the units of the result.

    Returns:
        A new array with the shape of `values`.
    """
    dtype = np.dtype(dtype)
    if scale is None:
        scale = get_full_scale(dtype) / get_full_scale(values.dtype)
    return cv2.addWeighted(values, scale, values, 0, offset, dtype=_OPENCV_DEPTHS[dtype]).reshape(values.shape)


def convert_srgb_to_linear(values: np.ndarray) -> np.ndarray:
    """Apply the sRGB transfer function, extended to negative values as an odd function."""
    magnitude = np.abs(values)
    linear = np.where(magnitude <= 0.04045, magnitude / 12.92, ((magnitude + 0.055) / 1.055) ** 2.4)
    return np.asarray(np.copysign(linear, values))


class ColourSpace:
    """sRGB, in greyscale or colour, and the base class of the other colour spaces.

    Native arrays are float32 (H, W, C) in [0, 1], without alpha. sRGB arrays are float32 (H, W, 3).
    """

    def to_srgb(self, native: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(native, cv2.COLOR_GRAY2RGB) if native.shape[2] == 1 else native

    def from_srgb(self, srgb: np.ndarray) -> np.ndarray:
        return srgb

    def compute_native_delta(self, native: np.ndarray, source_srgb: np.ndarray, target_srgb: np.ndarray) -> np.ndarray:
        """Convert an edit in sRGB to a difference of native values.

        Args:
            native: The unedited native values, (H, W, C).
            source_srgb: `to_srgb(native)`, (H, W, 3).
            target_srgb: The edited sRGB values, (H, W, 3).

        Returns:
            The array to add to `native`, (H, W, C). It is exactly 0 where `source_srgb` equals `target_srgb`.
        """
        delta = self.from_srgb(target_srgb) - self.from_srgb(source_srgb)
        return cv2.transform(delta, LUMA[None])[..., None] if native.shape[2] == 1 else delta


SRGB = ColourSpace()


class MatrixColourSpace(ColourSpace):
    """A transfer function and a 3x3 matrix to linear sRGB. Colours outside sRGB convert to values outside [0, 1]."""

    def __init__(self, transfer: TransferFunction, matrix: np.ndarray) -> None:
        self._matrix = matrix
        self._inverse_matrix = np.linalg.inv(matrix)
        self._decode, self._encode = _tabulate_transfer(transfer, 0, 1)
        self._decode_srgb, self._encode_srgb = _get_srgb_tables()

    def to_srgb(self, native: np.ndarray) -> np.ndarray:
        return self._encode_srgb(cv2.transform(self._decode(super().to_srgb(native)), self._matrix))

    def from_srgb(self, srgb: np.ndarray) -> np.ndarray:
        return self._encode(cv2.transform(self._decode_srgb(srgb), self._inverse_matrix))


class DeviceCmyk(ColourSpace):
    """CMYK without a profile: R = (1 - C)(1 - K), and likewise for G and B."""

    def to_srgb(self, native: np.ndarray) -> np.ndarray:
        return np.asarray((1 - native[..., :3]) * (1 - native[..., 3:]))

    def compute_native_delta(self, native: np.ndarray, source_srgb: np.ndarray, target_srgb: np.ndarray) -> np.ndarray:
        def convert_to_cmyk(srgb: np.ndarray) -> np.ndarray:
            # K keeps its native value, unless 1 - K is below the largest sRGB channel.
            one_minus_black = np.maximum(1 - native[..., 3:], srgb.max(axis=2, keepdims=True)).clip(1e-6, 1)
            return np.asarray(1 - np.dstack([srgb / one_minus_black, one_minus_black]))

        return np.asarray(convert_to_cmyk(target_srgb) - convert_to_cmyk(source_srgb))


def are_tags_supported(primaries: int, transfer: int) -> bool:
    """Whether `get_tagged_colour_space` implements these H.273 codes, and does not merely fall back to sRGB."""
    return primaries in _PRIMARIES and transfer in (*_SDR_TRANSFERS, PQ, HLG)


@functools.cache
def get_tagged_colour_space(primaries: int, transfer: int) -> ColourSpace:
    """Return the colour space that ITU-T H.273 tags specify.

    Args:
        primaries: The ColourPrimaries code. Unsupported codes are treated as sRGB's.
        transfer: The TransferCharacteristics code. All but PQ and HLG are treated as sRGB's, as displays treat them.

    Returns:
        The colour space; the `SRGB` instance itself if no conversion is needed.
    """
    if primaries not in _PRIMARIES:
        primaries = _SRGB_PRIMARIES
    hdr_transfer = {PQ: _convert_pq_to_linear, HLG: _convert_hlg_to_linear}.get(transfer)
    if primaries == _SRGB_PRIMARIES and hdr_transfer is None:
        return SRGB
    matrix = np.linalg.solve(_compute_xyz_matrix(_SRGB_PRIMARIES), _compute_xyz_matrix(primaries))
    return MatrixColourSpace(hdr_transfer or convert_srgb_to_linear, matrix)


def _compute_xyz_matrix(primaries: int) -> np.ndarray:
    """Return the 3x3 matrix from linear RGB to CIE XYZ, for the H.273 code `primaries`."""
    columns = np.array([(x, y, 1 - x - y) for x, y in _PRIMARIES[primaries]]).T
    return np.asarray(columns * np.linalg.solve(columns, _D65_XYZ))


def _convert_pq_to_linear(values: np.ndarray) -> np.ndarray:
    """Apply ITU-R BT.2100, table 4. The result is in units of `_HDR_WHITE_NITS`."""
    power = values ** (1 / 78.84375)
    nits = 10000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    return np.asarray(nits / _HDR_WHITE_NITS)


def _convert_hlg_to_linear(values: np.ndarray) -> np.ndarray:
    """Apply ITU-R BT.2100, table 5, for a display of 1000 nits, with the system gamma applied to each channel."""
    scene = np.where(values <= 0.5, values**2 / 3, (np.exp((values - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return np.asarray(1000 * scene**1.2 / _HDR_WHITE_NITS)


def _tabulate_transfer(
    transfer: TransferFunction, minimum: float, maximum: float
) -> tuple[TransferFunction, TransferFunction]:
    """Return `transfer` and its inverse as lookup tables, with inputs and outputs clipped to [minimum, maximum]."""
    grid = np.linspace(minimum, maximum, 65536)
    linear = transfer(grid)
    decode = _create_lookup_function(linear.clip(minimum, maximum), minimum, maximum)
    encode = _create_lookup_function(np.interp(grid, linear, grid), minimum, maximum)
    return decode, encode


@functools.cache
def _get_srgb_tables() -> tuple[TransferFunction, TransferFunction]:
    return _tabulate_transfer(convert_srgb_to_linear, -1, 2)  # The range includes colours outside the sRGB gamut.


def _create_lookup_function(values: np.ndarray, minimum: float, maximum: float) -> TransferFunction:
    """Return the function that has the 65536 `values` at evenly spaced inputs from `minimum` to `maximum`."""
    table = values.astype(np.float32)
    scale = 65535 / (maximum - minimum)
    return lambda inputs: cv2.LUT(convert_dtype(inputs, np.uint16, scale, -minimum * scale), table)
