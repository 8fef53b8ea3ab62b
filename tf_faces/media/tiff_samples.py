"""TIFF samples that Pillow cannot open: floating-point, 32-bit integer, and 16-bit grey with alpha."""

from typing import Any

import numpy as np
from PIL import TiffImagePlugin as tiff

from tf_faces.errors import InputError

_UNSIGNED = 1  # The SampleFormat value of unsigned integers.
_FLOAT = 3  # The SampleFormat value of floating-point numbers.
_MAX_HDR_MEDIAN = 8  # A float image with a higher median is taken to be on an 8-bit or 16-bit scale.


class TiffHeader(tiff.TiffImageFile):
    """A TIFF file's tags, size and channel layout, for any sample depth. Its pixels must be decoded elsewhere."""

    bits_per_sample: int

    def _setup(self) -> None:
        depths = self.tag_v2.get(tiff.BITSPERSAMPLE, (1,))
        sample_format = self.tag_v2.get(tiff.SAMPLEFORMAT, (_UNSIGNED,))[0]
        is_supported = sample_format in (_UNSIGNED, _FLOAT) and (depths[0] <= 16 or depths[0] == 32)
        if not is_supported and self.tell() == 0:
            raise InputError(
                f"TIFF with SampleFormat={sample_format} and BitsPerSample={depths[0]} is not supported; "
                "save it with unsigned or floating-point samples of 8, 16 or 32 bits"
            )
        self.bits_per_sample = depths[0]
        if self.bits_per_sample >= 16:  # Pillow knows every channel layout at 8 bits.
            self.tag_v2[tiff.BITSPERSAMPLE] = (8,) * len(depths)
            self.tag_v2[tiff.SAMPLEFORMAT] = (_UNSIGNED,)
        super()._setup()


def normalize_samples(samples: np.ndarray, bits_per_sample: int) -> tuple[np.ndarray, dict[str, Any]]:
    """Convert float and uint32 `samples` to floats with white at 1, reversibly. Other types are returned as they are.

    Args:
        samples: The decoded samples, (H, W, C). Floats may be modified in place.
        bits_per_sample: The bit depth in the file, which distinguishes float16 from float32.

    Returns:
        The pixels, and the `sample_type` and `white_level` arguments of `restore_samples` if they were converted.
    """
    if samples.dtype == np.uint32:
        white_level = 2**32 - 1
        return samples / white_level, {"sample_type": "uint32", "white_level": white_level}
    if samples.dtype.kind != "f":
        return samples, {}
    subsample = np.nan_to_num(samples[::8, ::8, :3], posinf=0)
    white_level = 1
    if np.median(subsample) > _MAX_HDR_MEDIAN:
        white_level = 2**8 if subsample.max() <= 2**8 else 2**16  # Division by a power of two is exact.
        samples /= white_level
    sample_type = "float16" if bits_per_sample == 16 else "float32"
    return samples, {"sample_type": sample_type, "white_level": white_level}


def restore_samples(pixels: np.ndarray, sample_type: np.dtype, white_level: int) -> np.ndarray:
    """Invert `normalize_samples`: scale `pixels` so that white is `white_level`, and cast to `sample_type`."""
    samples = pixels * white_level
    return (samples.round() if sample_type.kind == "u" else samples).astype(sample_type)
