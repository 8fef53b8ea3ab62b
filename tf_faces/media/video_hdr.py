"""Static HDR metadata, converted from FFmpeg's side data to encoder parameters and MP4 boxes."""

import struct
from collections.abc import Mapping

from tf_faces.media.atoms import build_atom

# The label of each side data type, for when the output cannot store it.
HDR_LABELS = {
    "MASTERING_DISPLAY_METADATA": "HDR mastering metadata",
    "CONTENT_LIGHT_LEVEL": "HDR content light level",
    "AMBIENT_VIEWING_ENVIRONMENT": "HDR ambient viewing environment",
}
# For each encoder: its option for native parameters, and its names for the mastering display and the light level.
_PARAMETER_NAMES = {
    "libx264": ("x264-params", "mastering-display", "cll"),
    "libx265": ("x265-params", "master-display", "max-cll"),
    "libsvtav1": ("svtav1-params", "mastering-display", "content-light"),
}
# The number of stored units in a CIE 1931 coordinate of 1.
_CHROMATICITY_SCALE = 50_000
# The number of stored units in 1 cd/m², or in 1 lux.
_LUMINANCE_SCALE = 10_000


class HdrMetadata:
    """The mastering display, content light level and ambient viewing environment in a frame's `side_data`."""

    def __init__(self, side_data: Mapping[str, bytes]) -> None:
        self.labels = {name: label for name, label in HDR_LABELS.items() if name in side_data}
        self._mastering_display: list[int] = []
        self._light_level: tuple[int, ...] = ()
        self._ambient_environment: list[int] = []
        if data := side_data.get("MASTERING_DISPLAY_METADATA"):
            values = _scale_rationals(data, [_CHROMATICITY_SCALE] * 8 + [_LUMINANCE_SCALE] * 2)
            # FFmpeg's order is R, G, B, white, minimum, maximum. ST 2086 has G, B, R, white, maximum, minimum.
            self._mastering_display = [values[index] for index in (2, 3, 4, 5, 0, 1, 6, 7, 9, 8)]
        if data := side_data.get("CONTENT_LIGHT_LEVEL"):
            self._light_level = tuple(min(value, 0xFFFF) for value in struct.unpack_from("2I", data))
        if data := side_data.get("AMBIENT_VIEWING_ENVIRONMENT"):
            self._ambient_environment = _scale_rationals(data, [_LUMINANCE_SCALE] + [_CHROMATICITY_SCALE] * 2)

    def add_encoder_options(self, encoder: str, options: dict[str, str]) -> dict[str, str]:
        """Return `options` with the parameters that make `encoder` write the metadata into its bitstream."""
        if encoder not in _PARAMETER_NAMES:
            return options
        option_name, display_name, level_name = _PARAMETER_NAMES[encoder]
        parameters = [options[option_name]] if option_name in options else []
        if self._mastering_display:
            scales = [_CHROMATICITY_SCALE] * 8 + [_LUMINANCE_SCALE] * 2
            decimals = [f"{value / scale:.5f}" for value, scale in zip(self._mastering_display, scales, strict=True)]
            values = decimals if encoder == "libsvtav1" else self._mastering_display
            parameters.append(display_name + "=G({},{})B({},{})R({},{})WP({},{})L({},{})".format(*values))
        if self._light_level:
            parameters.append(level_name + "={},{}".format(*self._light_level))
        return options | ({option_name: ":".join(parameters)} if parameters else {})

    def build_atoms(self) -> bytes:
        """Return the `mdcv`, `clli` and `amve` boxes for the video sample entry of an MP4 or MOV file."""
        atom_fields = (
            (b"mdcv", ">8H2I", self._mastering_display),
            (b"clli", ">2H", self._light_level),
            (b"amve", ">I2H", self._ambient_environment),
        )
        return b"".join(
            build_atom(atom_type, struct.pack(struct_format, *values))
            for atom_type, struct_format, values in atom_fields
            if values
        )


def _scale_rationals(data: bytes, scales: list[int]) -> list[int]:
    """Multiply each AVRational at the start of `data` by its scale, and clamp it to the range of its box field."""
    rationals = struct.iter_unpack("2i", data[: 8 * len(scales)])
    values = []
    for (numerator, denominator), scale in zip(rationals, scales, strict=True):
        maximum = _CHROMATICITY_SCALE if scale == _CHROMATICITY_SCALE else 0x7FFFFFFF
        values.append(min(max(0, round(numerator * scale / (denominator or 1))), maximum))
    return values
