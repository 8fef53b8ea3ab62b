"""Choosing the encoder, pixel format and encoder options for an output container."""

import os
import re
from typing import NamedTuple

import av

from tf_faces.media.frame import (
    FULL_RANGE,
    UNSPECIFIED,
    get_bit_depth,
    get_default_matrix,
    get_planar_format,
    has_alpha,
)
from tf_faces.media.image_buffer import Size
from tf_faces.media.video_reader import VideoReader

# Constant quantiser 2, for encoders that have no CRF mode.
_FIXED_QUANTIZER_OPTIONS = {"qmin": "2", "qmax": "2", "b": "100M", "bf": "0", "g": "15", "strict": "experimental"}

# Each is near libx264's CRF 18 in quality.
_ENCODER_OPTIONS = {
    "libx264": {"preset": "medium", "crf": "18"},
    "libx265": {"preset": "fast", "crf": "18", "x265-params": "log-level=none", "dolbyvision": "0"},
    "libvpx-vp9": {"crf": "20", "b": "0", "cpu-used": "4", "row-mt": "1"},
    "libsvtav1": {"crf": "20", "preset": "8"},
    **dict.fromkeys(("mpeg1video", "mpeg2video", "wmv2"), _FIXED_QUANTIZER_OPTIONS),
    "libvpx": {"crf": "6", "b": "100M", "cpu-used": "4"},
}
# Above this frame size, in pixels, each frame of lookahead takes tens of megabytes.
_LARGE_FRAME_PIXEL_COUNT = 2560 * 1440
_SHORT_LOOKAHEAD_OPTIONS = {
    "libx264": {"rc-lookahead": "6"},
    "libx265": {"x265-params": "log-level=none:rc-lookahead=6"},
}

# Keyed by muxer. The first is the default; the others preserve the source's codec, alpha, bit depth or interlacing.
_ENCODERS = {
    "mp4": ("libx264", "libx265"),
    "mov": ("libx264", "libx265", "prores_ks"),
    "matroska": ("libx264", "libx265", "libvpx-vp9", "prores_ks", "ffv1"),
    "webm": ("libvpx-vp9", "libsvtav1"),
    "mpeg": ("mpeg2video", "mpeg1video"),
    "mpegts": ("libx264", "libx265", "mpeg2video"),
    "avi": ("libx264",),
    "flv": ("libx264",),
    "asf": ("wmv2",),
    "ogv": ("libvpx",),
    "dv": ("dvvideo",),
    "mxf": ("mpeg2video",),
    "mpeg2video": ("mpeg2video",),
}
# Tried in this order, after the source's own codec. FFV1 supports the most pixel formats.
_LOSSLESS_ENCODERS = {
    **dict.fromkeys(("avi", "matroska"), ("ffv1", "huffyuv", "ffvhuff", "utvideo", "magicyuv", "png")),
    "mov": ("png", "qtrle"),
}
# The flags that make an encoder code the two fields of a frame separately.
_INTERLACING_FLAGS = {"libx264": "+ildct", "mpeg2video": "+ildct+ilme", "prores_ks": "+ildct", "dvvideo": "+ildct"}
# libx265 rejects a smaller width or height, in pixels.
_MIN_HEVC_SIDE_LENGTH = 16


class Encoding(NamedTuple):
    """An FFmpeg encoder, and the pixel format and options to open it with."""

    encoder: str
    pixel_format: str
    options: dict[str, str]


def choose_encoding(container: str, reader: VideoReader, rgb_size: Size | None, is_side_file: bool) -> Encoding:
    """Choose the encoding that preserves the most of a video.

    Args:
        container: The name of the output's muxer.
        reader: The source video.
        rgb_size: The frame size if frames are rendered to 8-bit RGB, or None if they keep the source's format.
        is_side_file: Whether the output is a mask or preview, which is opaque and need not be lossless.

    Returns:
        The encoding. It can lack alpha, bit depth or interlacing if no encoder for `container` has them.
    """
    if container == "gif":
        return Encoding("gif", "pal8", {})
    needs_alpha = not is_side_file and reader.has_transparency
    source_format = av.VideoFormat("rgb24", *rgb_size) if rgb_size else reader.first_frame.image.format
    if not is_side_file and (encoding := _choose_lossless_encoding(container, reader, rgb_size is not None)):
        return encoding
    is_interlaced = reader.field_order is not None and rgb_size is None
    encoder, pixel_format = _choose_default_encoder(container, reader.codec, source_format, needs_alpha, is_interlaced)
    options = _get_encoder_options(container, encoder, source_format)
    if is_interlaced and _can_interlace(encoder, pixel_format, source_format.height):
        options["flags"] = _INTERLACING_FLAGS[encoder]
    return Encoding(encoder, pixel_format.name, options)


def _choose_lossless_encoding(container: str, reader: VideoReader, is_rendered: bool) -> Encoding | None:
    """Return a lossless encoding for a lossless source, and for alpha in AVI, where no lossy encoder has alpha."""
    image = reader.first_frame.image
    default_matrices = (UNSPECIFIED, get_default_matrix(image.width, image.height))
    has_default_tags = image.format.is_rgb or (image.color_range != FULL_RANGE and image.colorspace in default_matrices)
    # AVI has no colour tags, so only the H.264 bitstream can carry them.
    loses_tags = container == "avi" and not reader.is_avi and (reader.is_hdr or not has_default_tags)
    if container == "avi" and reader.has_transparency and (loses_tags or is_rendered) and not reader.is_hdr:
        return Encoding("ffv1", "bgra", {})
    if not (reader.is_lossless or (container == "avi" and reader.has_transparency)):
        return None
    if is_rendered:
        return Encoding("ffv1", "bgr0", {}) if container == "avi" else None

    candidates = list(_LOSSLESS_ENCODERS.get(container, ()))
    if loses_tags or (container == "mov" and not reader.has_transparency):
        candidates = []
    candidates.sort(key=lambda name: name != reader.codec)
    if (loses_tags or reader.codec == "h264") and "libx264" in _ENCODERS[container]:
        candidates.insert(0, "libx264")
    for encoder in candidates:
        for pixel_format in av.Codec(encoder, "w").video_formats or []:
            if (
                pixel_format.has_palette
                or get_bit_depth(pixel_format) != get_bit_depth(image.format)
                or re.search("f(16|32)", pixel_format.name)
            ):
                continue
            if get_planar_format(pixel_format).replace("j", "") != image.format.name.replace("j", ""):
                continue
            if encoder != "libx264":
                return Encoding(encoder, pixel_format.name, {})
            if _has_complete_chroma(pixel_format, image.width, image.height):
                options = _get_encoder_options(container, encoder, image.format) | {"crf": "-1", "qp": "0"}
                if reader.field_order and _can_interlace(encoder, pixel_format, image.height):
                    options["flags"] = _INTERLACING_FLAGS[encoder]
                return Encoding(encoder, pixel_format.name, options)
    return None


def _choose_default_encoder(
    container: str, source_codec: str, source_format: av.VideoFormat, needs_alpha: bool, is_interlaced: bool
) -> tuple[str, av.VideoFormat]:
    """Return the encoder and pixel format of the lowest cost. The cost's terms are in descending priority."""
    # Few phones decode H.264 above 8 bits, and most decode HEVC Main 10.
    prefers_hevc = get_bit_depth(source_format) > 8
    encoders = sorted(
        _ENCODERS[container],
        key=lambda name: (av.Codec(name, "w").canonical_name != source_codec, not (prefers_hevc and name == "libx265")),
    )
    choices = [
        (encoder, pixel_format) for encoder in encoders for pixel_format in _list_pixel_formats(encoder, source_format)
    ]

    def compute_cost(choice: tuple[str, av.VideoFormat]) -> tuple[int, ...]:
        encoder, pixel_format = choice
        # Few players decode more chroma than 4:2:0, so RGB, which has no subsampling to preserve, gets that.
        chroma_sample_count = 4 if source_format.is_rgb else _count_chroma_samples(source_format)
        return (
            needs_alpha and not has_alpha(pixel_format),
            max(0, min(get_bit_depth(source_format), 10) - get_bit_depth(pixel_format)),
            is_interlaced and not _can_interlace(encoder, pixel_format, source_format.height),
            encoders.index(encoder),
            encoder != "dvvideo" or pixel_format.name != source_format.name,
            has_alpha(pixel_format) != (needs_alpha or (has_alpha(source_format) and encoder == "prores_ks")),
            abs(get_bit_depth(pixel_format) - get_bit_depth(source_format)),
            abs(_count_chroma_samples(pixel_format) - chroma_sample_count),
            pixel_format.name != source_format.name,
        )

    return min(choices, key=compute_cost)


def _get_encoder_options(container: str, encoder: str, source_format: av.VideoFormat) -> dict[str, str]:
    os.environ.setdefault("SVT_LOG", "0")  # The AV1 encoder has no option for its log level.
    options = dict(_ENCODER_OPTIONS.get(encoder, {}))
    if container == "avi":  # AVI cannot reorder frames.
        options["bf"] = "0"
    if source_format.width * source_format.height > _LARGE_FRAME_PIXEL_COUNT:
        options |= _SHORT_LOOKAHEAD_OPTIONS.get(encoder, {})
    return options


def _count_chroma_samples(pixel_format: av.VideoFormat) -> int:
    """Return the number of samples that a chroma plane has for 4 × 4 pixels."""
    return pixel_format.chroma_width(4) * pixel_format.chroma_height(4)


def _has_complete_chroma(pixel_format: av.VideoFormat, width: int, height: int) -> bool:
    """Return whether `width` and `height` are multiples of the subsampling factors."""
    return width * pixel_format.chroma_width(4) % 4 == height * pixel_format.chroma_height(4) % 4 == 0


def _can_interlace(encoder: str, pixel_format: av.VideoFormat, height: int) -> bool:
    if encoder == "libx264":  # Each field needs complete chroma rows.
        return height * pixel_format.chroma_height(4) % 8 == 0
    return encoder in _INTERLACING_FLAGS


def _list_pixel_formats(encoder: str, source_format: av.VideoFormat) -> list[av.VideoFormat]:
    def is_usable(pixel_format: av.VideoFormat) -> bool:
        if encoder == "dvvideo" and pixel_format.name == source_format.name:
            return True
        if encoder == "libx265" and min(source_format.width, source_format.height) < _MIN_HEVC_SIDE_LENGTH:
            return False
        if encoder == "libvpx-vp9" and has_alpha(pixel_format):  # Browsers decode alpha in 4:2:0 only.
            return pixel_format.name == "yuva420p"
        needs_complete_chroma = encoder in ("libx264", "libx265", "libsvtav1")
        if needs_complete_chroma and not _has_complete_chroma(pixel_format, source_format.width, source_format.height):
            return False
        # Few players decode HEVC alpha, and OGV has none.
        if encoder in ("libx265", "libvpx") and has_alpha(pixel_format):
            return False
        return bool(re.fullmatch(r"yuv[ja]?4(20|22|44)p(1\dle)?", pixel_format.name))

    return list(filter(is_usable, av.Codec(encoder, "w").video_formats or []))
