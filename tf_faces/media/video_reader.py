"""Decoding a video as a stream of frames."""

import contextlib
import functools
import itertools
import mmap
import re
import struct
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.container import InputContainer
from av.stream import Discard
from av.video.reformatter import VideoReformatter

from tf_faces.errors import InputError
from tf_faces.media.atoms import iterate_atoms
from tf_faces.media.colour import HLG, PQ
from tf_faces.media.frame import COLOUR_TAGS, Frame, create_filter_graph, get_planar_format, has_alpha, has_transparency
from tf_faces.media.image_buffer import Size
from tf_faces.media.orientation import Orientation
from tf_faces.media.video_fields import STREAM_FIELD_ORDERS, FieldOrder, get_field_order, set_field_order
from tf_faces.media.video_hdr import HdrMetadata
from tf_faces.media.video_timeline import CLOCK_FORMATS, Timeline

# Excludes playlist formats, with which a file that is named like a video could make FFmpeg open other files.
_ALLOWED_DEMUXERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,gif,flv,asf,ogg,mxf,dv"
# The largest frame. 8K has 35 megapixels.
_MAX_PIXEL_COUNT = 40_000_000
# A GIF of a few bytes can declare any size, and its frames take 4 bytes per pixel.
_MAX_GIF_PIXEL_COUNT = 10_000_000
_DECODER_OPTIONS: dict[str, Any] = {"max_pixels": str(_MAX_PIXEL_COUNT)}
# A video that ends more than this before its declared duration is truncated.
_DURATION_TOLERANCE_SECONDS = 1
# The frame count in the header of an AVI that was written to a pipe.
_UNKNOWN_FRAME_COUNT = 1 << 30
# The EBML ID of Matroska's Segment element.
_MATROSKA_SEGMENT_ID = b"\x18S\x80g"
# FFmpeg's own VP8 and VP9 decoders skip the alpha layer.
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
# The codecs whose frame size can change at a key frame.
_RESIZABLE_CODECS = ("h264", "hevc", "vp8", "vp9", "av1", "mpeg2video")
# Joining transport streams breaks the continuity counter, which flags up to this many packets before the key frame.
_MAX_PACKETS_BEFORE_JOIN = 2
_OPPOSITE_FIELD_ORDERS: dict[FieldOrder, FieldOrder] = {"tff": "bff", "bff": "tff"}
# The label of each side data type that no output preserves.
_DROPPED_SIDE_DATA_LABELS = {
    "DOVI_METADATA": "Dolby Vision metadata",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "SPHERICAL": "360° metadata",
    "STEREO3D": "stereo metadata",
    "ICC_PROFILE": "colour profile",
}


def open_input(path: Path) -> InputContainer:
    """Open a video with an allowed demuxer. The pixel limit applies, because FFmpeg decodes a frame to probe it."""
    # In a relative path, FFmpeg would parse the text before a colon as a protocol.
    open_file = functools.partial(av.open, str(path.absolute()), "r", options=_DECODER_OPTIONS)
    container = open_file(container_options={"format_whitelist": _ALLOWED_DEMUXERS})
    if container.format.name != "mpegts":
        return container
    container.close()
    # Continues a stream whose PID changes where two recordings are joined. Other demuxers reject the option.
    return open_file(container_options={"format_whitelist": "mpegts", "merge_pmt_versions": "1"})


def get_side_data(image: av.VideoFrame) -> dict[str, bytes]:
    """Return the side data of `image`, keyed by the name of its type."""
    return {entry.type.name: bytes(entry) for entry in image.side_data.values()}


@contextlib.contextmanager
def translate_ffmpeg_errors(output_path: Path | None = None) -> Iterator[None]:
    """Re-raise FFmpeg's errors as InputError.

    Args:
        output_path: The file being encoded, or None when decoding. When encoding, an OSError such as a full disk is
            not caused by the input, and propagates unchanged.
    """
    try:
        yield
    except av.FFmpegError as error:
        if output_path and isinstance(error, OSError):
            raise
        message = f"cannot be encoded as {output_path.suffix}" if output_path else "cannot be read as a video"
        raise InputError(f"{message}: {error.strerror}") from error


class VideoReader(contextlib.ExitStack):
    """A context manager that iterates once over the frames of a file's main video stream.

    All frames have the same size and pixel format, and strictly increasing timestamps. Opening and iterating raise
    InputError if the file is damaged, truncated or unsupported.

    Attributes:
        width: The displayed width, in pixels.
        height: The displayed height, in pixels.
        first_frame: An unedited copy of the first frame, which has the pixel format and colour tags of all frames.
        frame_count: The number of frames according to the header, or None if it has none.
        rate: The average frame rate, in frames per second.
        nominal_rate: The frame rate to declare in an output, in frames per second.
        time_base: The unit of each frame's `pts` and `duration`, in seconds.
        pixel_aspect_ratio: A stored pixel's width over its height.
        field_order: The field order, or None for progressive video.
        dropped_features: Labels of what the frames do not preserve. It is complete after the last frame.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        with translate_ffmpeg_errors(), contextlib.ExitStack() as cleanup:
            self._container = cleanup.enter_context(open_input(path))
            stream = self._container.streams.best("video")
            if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
                raise InputError("it has no video stream that can be decoded")
            self._stream = stream
            self.pixel_aspect_ratio = stream.sample_aspect_ratio or Fraction(1)
            self._header_size = (stream.codec_context.width, stream.codec_context.height)
            self._check_frame_size(*self._header_size)
            declared_size = _read_declared_file_size(path, self._container.format.name)
            actual_size = path.stat().st_size
            if declared_size > actual_size:
                raise InputError(f"the file is truncated: it has {actual_size} of {declared_size} bytes")
            self._header_side_data = stream.codec_context.coded_side_data
            self.field_order: FieldOrder | None = STREAM_FIELD_ORDERS.get(stream.codec_context.field_order)
            self.is_avi = self._container.format.name == "avi"
            self.stream_index: int = stream.index
            self.codec: str = stream.codec_context.codec.canonical_name
            self.time_base = stream.time_base or Fraction(1, 90000)
            self.nominal_rate = stream.guessed_rate or stream.average_rate or Fraction(25)
            self.rate = float(stream.average_rate or self.nominal_rate)
            self.frame_count: int | None = stream.frames if 0 < stream.frames < _UNKNOWN_FRAME_COUNT else None
            if self._container.format.name.startswith("mov") and self.frame_count:  # An edit list hides samples.
                self.frame_count = sum(not entry.is_discard for entry in stream.index_entries)
            self.timeline = Timeline(lambda: open_input(path), stream.index, Fraction(1 / self.nominal_rate))
            self._images = self._decode_images()
            self._inspect_first_image(next(self._images, None))
            self.push(cleanup.pop_all())

    def __iter__(self) -> Iterator[Frame]:
        return self._frames

    @functools.cached_property
    def has_transparency(self) -> bool:
        """Whether any frame has a pixel that is not opaque. Decodes the video up to the first such frame."""
        if not has_alpha(self.first_frame.image.format):
            return False
        with VideoReader(self.path) as reader:
            return any(has_transparency(frame.image) for frame in reader)

    def _check_frame_size(self, width: int, height: int) -> None:
        """Raise InputError if the displayed frame is too large. FFmpeg reports some oversized frames as 0 × 0."""
        limit = _MAX_GIF_PIXEL_COUNT if self._container.format.name == "gif" else _MAX_PIXEL_COUNT
        displayed_pixel_count = width * height * max(self.pixel_aspect_ratio, 1 / self.pixel_aspect_ratio)
        if not 0 < displayed_pixel_count <= limit:
            received_size = f" of {width}x{height}" if displayed_pixel_count else ""
            raise InputError(
                f"its frames{received_size} are over the limit of {limit // 10**6} megapixels, or its header is damaged"
            )

    def _inspect_first_image(self, image: av.VideoFrame | None) -> None:
        """Set the attributes that are known only after decoding a frame, such as rotation and colour tags."""
        if image is None:
            raise InputError("it has no frames")
        side_data = get_side_data(image)
        self.is_hdr = image.color_trc in (PQ, HLG)
        if "DOVI_METADATA" in side_data and not self.is_hdr:
            raise InputError("Dolby Vision without an HLG or HDR10 base layer is not supported")
        self.dropped_features = [label for name, label in _DROPPED_SIDE_DATA_LABELS.items() if name in side_data]
        self.hdr_metadata = HdrMetadata(side_data)
        codec = self._stream.codec_context.codec
        is_lossless_h264 = re.search(rb"x264 .* rc=cqp .*qp=0\b", side_data.get("SEI_UNREGISTERED", b"")) is not None
        self.is_lossless = (codec.lossless and not codec.lossy and self.codec != "gif") or is_lossless_h264
        self.field_order = get_field_order(image) or self.field_order
        matrix_bytes = side_data.get("DISPLAYMATRIX") or self._header_side_data.get("display_matrix")
        self.display_matrix = struct.unpack("9i", matrix_bytes) if matrix_bytes else None
        self.orientation = _get_orientation(self.display_matrix)
        frames = self._generate_frames(image)
        first_frame = next(frames)
        self._frames = itertools.chain([first_frame], frames)
        self.first_frame = first_frame.copy()
        self.width = first_frame.width
        self.height = first_frame.height

    def _decode_images(self) -> Iterator[av.VideoFrame]:
        """Yield the decoder's output, and raise InputError at damage or at a premature end."""
        end_time = 0.0
        decoder = _create_decoder(self._stream)
        allows_joins = self._container.format.name in CLOCK_FORMATS
        packets_since_flag: int | None = None  # Video packets since one was flagged as corrupt.
        with translate_ffmpeg_errors():
            for packet in self.timeline.demux_packets(self._container):
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None:
                    end_time = max(end_time, float((timestamp + (packet.duration or 0)) * packet.time_base))
                if packet.stream is None or packet.stream.index != self.stream_index:
                    continue
                if packets_since_flag is not None:
                    packets_since_flag = None if packet.is_keyframe else packets_since_flag + 1
                if packet.is_corrupt and packets_since_flag is None:
                    packets_since_flag = 0
                is_damaged = packets_since_flag is not None and (
                    not allows_joins or not packet.size or packets_since_flag >= _MAX_PACKETS_BEFORE_JOIN
                )
                images = decoder.decode(packet)
                if is_damaged or any(image.is_corrupt for image in images):
                    raise InputError(f"the video is damaged near {end_time:.1f} s")
                yield from images
        if allows_joins:  # These formats declare no duration, and FFmpeg's estimate is wrong across a discontinuity.
            return
        if self.is_avi:  # FFmpeg estimates an AVI's duration from the file size, which hides a truncation.
            duration = float((self.frame_count or 0) * self.time_base)
        else:
            duration = (self._container.duration or 0) / av.time_base
        if end_time < duration - _DURATION_TOLERANCE_SECONDS:
            raise InputError(f"the file is truncated: it ends at {end_time:.1f} s of {duration:.1f} s")

    def _generate_frames(self, first_image: av.VideoFrame) -> Iterator[Frame]:
        """Yield the decoded images with one size and pixel format, the header's crop, and increasing timestamps."""
        size = self._scan_key_frames(first_image)
        format_name = get_planar_format(first_image.format)
        margins = self._get_crop_margins(size)
        source_field_order = self.field_order
        swaps_fields = margins[0] % 2 == 1  # Removing an odd number of top rows puts the bottom field on top.
        if self.field_order and swaps_fields:
            self.field_order = _OPPOSITE_FIELD_ORDERS[self.field_order]
        reformatter = VideoReformatter()
        default_duration = max(1, round(1 / (self.nominal_rate * self.time_base)))
        # AVI stores only decoding timestamps, which are offset by the decoder's delay.
        delay = (first_image.dts or 0) if self.is_avi else 0
        previous_pts: int | None = None
        previous_end = 0
        for image in itertools.chain([first_image], self._images):
            timestamp = image.dts if self.is_avi else image.best_effort_timestamp
            pts = previous_end if timestamp is None else timestamp - delay
            if previous_pts is not None:
                pts = max(pts, previous_pts + 1)
            duration = image.duration or default_duration
            previous_pts = pts
            previous_end = pts + duration

            if image.format.name != format_name:
                image = reformatter.reformat(image, format=format_name)
            if (image.width, image.height) != size:
                image = self._resize_image(image, size)
            if any(margins):
                image.crop_top, image.crop_bottom, image.crop_left, image.crop_right = margins
                image.apply_cropping(unaligned=True)
            if source_field_order and (swaps_fields or not image.interlaced_frame):
                field_order = get_field_order(image) or source_field_order
                image = set_field_order(image, _OPPOSITE_FIELD_ORDERS[field_order] if swaps_fields else field_order)
            time = float(pts * self.time_base)
            yield Frame(image, self.orientation, pts, duration, time, float(self.pixel_aspect_ratio))

    def _get_crop_margins(self, size: Size) -> tuple[int, int, int, int]:
        """Return the top, bottom, left and right margins that `clap` or PixelCrop hides in a frame of `size`."""
        top, bottom, left, right = struct.unpack("<4I", self._header_side_data.get("frame_cropping", bytes(16)))
        width, height = self._header_size
        if left + right >= width or top + bottom >= height:
            raise InputError(f"its header crops {left + right}x{top + bottom} pixels from frames of {width}x{height}")
        return top * size[1] // height, bottom * size[1] // height, left * size[0] // width, right * size[0] // width

    def _scan_key_frames(self, first_image: av.VideoFrame) -> Size:
        """Return the maximum width and height of the key frames, and set `field_order` if any is interlaced.

        A recorded video call can change its frame size, and an encoder needs the size before the first frame.
        """
        width = first_image.width
        height = first_image.height
        if self.codec in _RESIZABLE_CODECS:
            with open_input(self.path) as container, contextlib.suppress(av.InvalidDataError):
                stream = cast(av.VideoStream, container.streams[self.stream_index])
                stream.discard = Discard.nonkey
                stream.codec_context.options = _DECODER_OPTIONS
                for packet in container.demux(stream):
                    if packet.size and not packet.is_keyframe:
                        continue
                    for image in stream.decode(packet):
                        width = max(width, image.width)
                        height = max(height, image.height)
                        # A broadcast can start with progressive frames and continue with interlaced ones.
                        self.field_order = self.field_order or get_field_order(image)
        self._check_frame_size(width, height)
        return width, height

    def _resize_image(self, image: av.VideoFrame, size: Size) -> av.VideoFrame:
        """Scale `image` to `size`, and pad it with black where that is needed to preserve its aspect ratio."""
        width, height = size
        scale = min(width / image.width, height / image.height)
        scaled_width = min(width, 2 * round(image.width * scale / 2))
        scaled_height = min(height, 2 * round(image.height * scale / 2))
        # A broadcast with non-square pixels changes its resolution but not its display aspect ratio.
        is_padded = self.pixel_aspect_ratio == 1 and max(width - scaled_width, height - scaled_height) > 2
        label = f"frame size (some are {'padded' if is_padded else 'scaled'} to {width}x{height})"
        if label not in self.dropped_features:
            self.dropped_features.append(label)
        scaled_size = (scaled_width, scaled_height) if is_padded else size
        image = image.reformat(*scaled_size, interpolation="BICUBIC")
        graph = create_filter_graph(image, "pad", f"{width}:{height}:-1:-1")
        graph.vpush(image)
        return graph.vpull()


def _create_decoder(stream: av.VideoStream) -> av.VideoCodecContext:
    decoder = stream.codec_context
    has_alpha_layer = any(key.lower() == "alpha_mode" and value != "0" for key, value in stream.metadata.items())
    alpha_decoder_name = _ALPHA_DECODERS.get(decoder.codec.canonical_name)
    if has_alpha_layer and alpha_decoder_name:
        decoder = cast(av.VideoCodecContext, av.CodecContext.create(alpha_decoder_name, "r"))
        for tag in COLOUR_TAGS:
            setattr(decoder, tag, getattr(stream.codec_context, tag))
    decoder.thread_type = "AUTO"
    decoder.options = _DECODER_OPTIONS
    return decoder


def _get_orientation(display_matrix: tuple[int, ...] | None) -> Orientation:
    """Return the nearest orientation to a row-major 3 × 3 display matrix. Names follow ISO/IEC 14496-12."""
    a, b, _, c, d, *_ = display_matrix or (1, 0, 0, 0, 1)
    return Orientation(True, c < 0, b < 0) if abs(b) > abs(a) else Orientation(False, a < 0, d < 0)


def _read_declared_file_size(path: Path, format_name: str) -> int:
    """Return the file size in bytes according to the header, or 0 if it is unknown, as in a live recording."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if format_name.startswith("mov"):
            ends = [span.stop for atom_type, span in iterate_atoms(data) if atom_type in (b"mdat", b"moov", b"moof")]
            return max(ends, default=0)
        segment_offset = data.find(_MATROSKA_SEGMENT_ID, 0, 1024)
        if format_name.startswith("matroska") and segment_offset >= 0:
            # The segment's size is a variable-length integer, in which all ones mean unknown.
            start = segment_offset + len(_MATROSKA_SEGMENT_ID)
            byte_count = 9 - data[start].bit_length()
            segment_size = int.from_bytes(data[start : start + byte_count]) % 128**byte_count
            return 0 if segment_size == 128**byte_count - 1 else start + byte_count + segment_size
        header = data[:4096]
    if format_name == "flv" and (match := re.search(rb"(?s)filesize\0(.{8})", header)):
        return int(struct.unpack(">d", match[1])[0])
    match = re.match(rb"(?s)RIFF(....)|0&\xb2u.*?\xa1\xdc\xab\x8c.{36}(.{8})", header)  # AVI or WMV.
    return int.from_bytes(match[1] or match[2], "little") % 0xFFFFFFFF if match else 0
