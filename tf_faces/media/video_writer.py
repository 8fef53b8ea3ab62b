"""Encoding frames into a file that preserves the source's timing, other streams and metadata."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Self, cast

import av
import cv2
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Disposition
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from PIL import Image

from tf_faces.errors import InputError
from tf_faces.files import write_atomically
from tf_faces.media.frame import BT709, COLOUR_TAGS, LIMITED_RANGE, Frame, get_bit_depth, has_alpha, has_transparency
from tf_faces.media.image_buffer import Size
from tf_faces.media.media_types import VIDEO_FORMATS
from tf_faces.media.movie_atoms import MovieAtoms
from tf_faces.media.orientation import Orientation
from tf_faces.media.palette import TRANSPARENT_INDEX, has_transparent_pixels, quantize_colours
from tf_faces.media.stream_copier import StreamCopier, select_copyable_tags
from tf_faces.media.video_codecs import choose_encoding
from tf_faces.media.video_fields import STREAM_FIELD_ORDERS, get_stream_field_order
from tf_faces.media.video_reader import VideoReader, get_side_data, open_input, translate_ffmpeg_errors

# The muxers that store a display matrix and chapters.
_ROTATION_AND_CHAPTER_CONTAINERS = ("mp4", "mov", "matroska", "webm")
_FIXED_RATE_CONTAINERS = ("avi", "mpeg", "mxf", "dv", "mpeg2video", "ogv")
_LIMITED_RANGE_ENCODERS = ("mpeg1video", "mpeg2video", "wmv2", "libvpx", "dvvideo")
# A frame whose timestamp moves by more than this is reported as "exact timing".
_TIMING_TOLERANCE_SECONDS = Fraction(1, 1000)
# The unit of GIF's frame delays, in seconds.
_GIF_TIME_BASE = Fraction(1, 100)


class VideoWriter(contextlib.ExitStack):
    """A context manager that encodes frames in order. The file is created only if the `with` block succeeds.

    Args:
        reader: The source, whose timing, other streams and metadata are copied.
        path: The output. Its suffix selects the container.
        size: The width and height of a side file, such as a mask. A side file takes its frames from `write_array`,
            and has no metadata. None re-encodes the source's frames, from `write`.
        include_audio: Whether a side file gets the source's audio.

    Attributes:
        dropped_features: Labels of what the output does not preserve. It is complete after the writer is closed.
        unprocessed_previews: Labels of the embedded images that were copied, and so show the source's pixels.
    """

    def __init__(self, reader: VideoReader, path: Path, size: Size | None = None, include_audio: bool = False) -> None:
        super().__init__()
        suffix = path.suffix.lower()
        if suffix not in VIDEO_FORMATS:
            raise InputError(f"a video cannot be written as '{path.suffix}'; use one of {' '.join(VIDEO_FORMATS)}")
        self.dropped_features: list[str] = []
        self.unprocessed_previews: list[str] = []
        self._reader = reader
        self._path = path
        self._side_file_size = size
        self._include_audio = include_audio
        self._container = VIDEO_FORMATS[suffix]
        self._is_movie = self._container in ("mp4", "mov")
        # These muxers drop frames that have no audio.
        if self._container in ("dv", "mxf") and (size or suffix != reader.path.suffix.lower()):
            content = "a side file" if size else f"a {reader.path.suffix} source"
            raise InputError(f"{path.suffix} output is only for re-encoding a {path.suffix} source; received {content}")
        needs_rotation = reader.orientation != Orientation() and self._container not in _ROTATION_AND_CHAPTER_CONTAINERS
        # Whether frames are rendered to upright 8-bit sRGB before encoding.
        self._is_rendered = size is not None or needs_rotation or self._container == "gif"
        self._reformatter = VideoReformatter()
        self._durations_by_pts: dict[int, int] = {}
        self._last_pts: int | None = None
        self._has_transparent_index = False

    def __enter__(self) -> Self:
        self.enter_context(self._open_output())
        return self

    def write(self, frame: Frame) -> None:
        """Encode a frame of the reader. It is composited over white if the output has no alpha."""
        if not self._stores_alpha and has_transparency(frame.image):
            self._record_dropped_features("alpha")
            frame = frame.flatten_alpha()
        self._encode_image(self._create_image(frame.to_rgba()) if self._is_rendered else frame.image, frame)

    def write_array(self, rgb: np.ndarray, source_frame: Frame) -> None:
        """Encode a frame of a side file.

        Args:
            rgb: Upright uint8 sRGB, H × W × 3, of the writer's `size`.
            source_frame: The frame whose timestamp and duration are used.
        """
        if (rgb.shape[1], rgb.shape[0]) != self._side_file_size:
            raise ValueError(f"rgb must have the writer's size={self._side_file_size}; received rgb.shape={rgb.shape}")
        self._encode_image(self._create_image(cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)), source_frame)

    @contextlib.contextmanager
    def _open_output(self) -> Iterator[None]:
        reader = self._reader
        with (
            translate_ffmpeg_errors(self._path),
            write_atomically(self._path) as partial_path,
            open_input(reader.path) as source,
        ):
            tags = select_copyable_tags(source.metadata)
            hdr_atoms = b"" if self._is_rendered else reader.hdr_metadata.build_atoms()
            atoms = MovieAtoms(reader.path, reader.stream_index, source.metadata, hdr_atoms)
            muxer_options = self._get_muxer_options(tags)
            with av.open(str(partial_path.absolute()), "w", self._container, container_options=muxer_options) as output:
                self._output = output
                self._stream = self._add_video_stream(output)
                if self._side_file_size:
                    audio_streams = source.streams.audio if self._include_audio else ()
                    self._copier = StreamCopier(source, reader.timeline, output, audio_streams, copy_tags=False)
                else:
                    self._copy_streams_and_metadata(source, atoms)
                _start_encoding(output)
                yield
                self._mux_image(None)
                self._copier.copy_until(math.inf, self._delay)
            if not self._side_file_size:
                self._finish_metadata(partial_path, tags, atoms)

    def _copy_streams_and_metadata(self, source: InputContainer, atoms: MovieAtoms) -> None:
        streams = list(source.streams)
        video_stream = streams.pop(self._reader.stream_index)
        self._stream.metadata.update(select_copyable_tags(video_stream.metadata))
        self._output.metadata.update(select_copyable_tags(source.metadata))
        if self._is_movie:
            self._stream.metadata["title"] = " " * atoms.reserved_size
            if source.format.name.startswith("mov"):  # Its cover is copied with the atoms.
                streams = [stream for stream in streams if not stream.disposition & Disposition.attached_pic]
        if self._container in _ROTATION_AND_CHAPTER_CONTAINERS:
            self._output.set_chapters(source.chapters())
        elif source.chapters():
            self._record_dropped_features("chapters")
        self._copier = StreamCopier(source, self._reader.timeline, self._output, streams, copy_tags=True)
        self._record_dropped_features(*self._copier.dropped_features)
        if self._copier.has_cover or (self._is_movie and atoms.has_cover):
            self.unprocessed_previews.append("cover")
        if self._is_movie and atoms.has_thumbnail:
            self.unprocessed_previews.append("thumbnail")

    def _finish_metadata(self, output_path: Path, tags: dict[str, str], atoms: MovieAtoms) -> None:
        """Write `atoms`, then read the output back, because muxers silently drop unsupported metadata."""
        if self._is_movie:
            atoms.write_metadata(output_path)
        with open_input(output_path) as result:
            stored_values = "\n".join(result.metadata.values())
            self._check_stream_metadata(result)
        dropped_keys = [key.lower() for key, value in tags.items() if value not in stored_values]
        if dropped_keys:
            self._record_dropped_features(f"tags ({', '.join(dropped_keys)})")
        self._record_dropped_features(*self._reader.dropped_features, *atoms.dropped_features)
        if atoms.has_xmp and not self._is_movie:
            self._record_dropped_features("XMP")

    def _check_stream_metadata(self, result: InputContainer) -> None:
        """Record the field order and the HDR metadata as dropped if `result` lacks them."""
        reader = self._reader
        if not (reader.field_order or reader.hdr_metadata.labels):
            return
        stream = result.streams.video[0]
        has_field_order = stream.codec_context.field_order in STREAM_FIELD_ORDERS
        image = next(result.decode(stream))
        if reader.field_order and not (has_field_order or image.interlaced_frame):
            self._record_dropped_features("interlacing")
        side_data = get_side_data(image)
        for name, label in reader.hdr_metadata.labels.items():
            if name not in side_data:
                self._record_dropped_features(label)

    def _get_muxer_options(self, tags: dict[str, str]) -> dict[str, str]:
        if self._is_movie:
            has_reverse_dns_tags = any("." in key for key in tags)  # Such as com.apple.quicktime.make.
            return {"movflags": "+faststart+use_metadata_tags" if has_reverse_dns_tags else "+faststart"}
        if self._container == "gif" and self._reader.codec == "gif":
            with Image.open(self._reader.path) as image:
                return {"loop": str(image.info.get("loop", -1))}
        if self._container == "mpegts":
            # Only M2TS can store a camcorder's PCM audio. Its packets have 192 bytes, with a sync byte at offset 4.
            is_m2ts = np.fromfile(self._reader.path, "S1", 197)[4::192].tobytes() == b"GG"
            return {"mpegts_m2ts_mode": str(int(is_m2ts))}
        return {"preload": "0"} if self._container == "mpeg" else {}

    def _add_video_stream(self, output: OutputContainer) -> av.VideoStream:
        reader = self._reader
        is_side_file = self._side_file_size is not None
        rgb_size = (self._side_file_size or (reader.width, reader.height)) if self._is_rendered else None
        template = av.VideoFrame(*rgb_size, "rgb24") if rgb_size else reader.first_frame.image
        encoder, format_name, options = choose_encoding(self._container, reader, rgb_size, is_side_file)
        self._stores_alpha = has_alpha(av.VideoFormat(format_name))
        self._needs_limited_range = encoder in _LIMITED_RANGE_ENCODERS
        if not is_side_file:
            self._check_bit_depth(av.VideoFormat(format_name))
        if not self._is_rendered:
            options = reader.hdr_metadata.add_encoder_options(encoder, options)

        rate = reader.nominal_rate
        variable_time_base = _GIF_TIME_BASE if self._container == "gif" else reader.time_base
        self._time_base = 1 / rate if self._container in _FIXED_RATE_CONTAINERS else variable_time_base
        # A program stream can start between two frame periods. All streams are delayed to the next one.
        self._delay = Fraction(0)
        if self._container == "mpeg":
            self._delay = Fraction(-reader.first_frame.pts * reader.time_base) % Fraction(1 / rate)

        stream = cast(av.VideoStream, output.add_stream(encoder, rate, options, time_base=self._time_base))
        context = stream.codec_context
        context.width = template.width
        context.height = template.height
        context.pix_fmt = format_name
        context.thread_type = "AUTO"
        context.sample_aspect_ratio = Fraction(1) if self._is_rendered else reader.pixel_aspect_ratio
        if encoder != "gif":
            converted = self._convert_image(template, format_name)
            for tag in COLOUR_TAGS:
                setattr(context, tag, getattr(converted, tag))
        if encoder == "libx265" and self._is_movie:
            context.codec_tag = "hvc1"  # Apple's players reject the default, hev1.
        if not self._is_rendered:
            stream.set_display_matrix(reader.display_matrix)
            if reader.field_order:
                context.field_order = get_stream_field_order(reader.field_order, self._container)
        return stream

    def _record_dropped_features(self, *labels: str) -> None:
        self.dropped_features = list(dict.fromkeys([*self.dropped_features, *labels]))

    def _check_bit_depth(self, output_format: av.VideoFormat) -> None:
        """Record a reduced bit depth, or raise InputError if the output cannot represent an HDR source."""
        source_depth = get_bit_depth(self._reader.first_frame.image.format)
        output_depth = 8 if self._is_rendered else get_bit_depth(output_format)
        if self._reader.is_hdr and (self._is_rendered or output_depth < min(10, source_depth)):
            raise InputError(f"this HDR video cannot be stored in {self._path.suffix}; write .mp4, .mov or .mkv")
        if output_depth < source_depth:
            self._record_dropped_features("bit depth")

    def _create_image(self, rgba: np.ndarray) -> av.VideoFrame:
        """Wrap uint8 sRGB with alpha, H × W × 4, in a PyAV frame. For a GIF, it is quantised to a palette."""
        if self._container != "gif":
            return av.VideoFrame.from_ndarray(rgba, "rgba")
        if self._last_pts is None:  # FFmpeg's encoder takes the transparent index from the first frame only.
            self._has_transparent_index = has_transparent_pixels(rgba)
        elif has_transparent_pixels(rgba) and not self._has_transparent_index:
            self._record_dropped_features("alpha")
        indices, palette = quantize_colours(rgba, self._has_transparent_index)
        argb_palette = np.insert(palette, 0, 255, axis=1)
        argb_palette[TRANSPARENT_INDEX, 0] = 0 if self._has_transparent_index else 255
        return av.VideoFrame.from_ndarray((indices, argb_palette), "pal8")

    def _convert_image(self, image: av.VideoFrame, format_name: str) -> av.VideoFrame:
        """Convert `image` to the encoder's pixel format and colour range. The result may be `image` itself."""
        is_rgb_to_yuv = image.format.is_rgb and format_name.startswith("yuv")
        needs_limited_range = is_rgb_to_yuv or self._needs_limited_range
        if image.format.name == format_name and not needs_limited_range:
            return image
        converted = self._reformatter.reformat(
            image,
            format=format_name,
            dst_colorspace=Colorspace.ITU709 if is_rgb_to_yuv else None,
            src_color_range=image.color_range,
            dst_color_range=LIMITED_RANGE if needs_limited_range else image.color_range,
            interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND,
        )
        if self._is_rendered:
            converted.color_primaries = BT709
            converted.color_trc = BT709
        return converted

    def _encode_image(self, image: av.VideoFrame, source_frame: Frame) -> None:
        """Encode `image` with the timing of `source_frame`, rounded to the output's time base."""
        time_base_ratio = self._reader.time_base / self._time_base
        exact_pts = source_frame.pts * time_base_ratio + self._delay / self._time_base
        pts = round(exact_pts) if self._last_pts is None else max(round(exact_pts), self._last_pts + 1)
        if abs(pts - exact_pts) * self._time_base > _TIMING_TOLERANCE_SECONDS:
            self._record_dropped_features("exact timing")
        self._last_pts = pts
        duration = max(1, round(exact_pts + source_frame.duration * time_base_ratio) - pts)
        self._durations_by_pts[pts] = duration
        with translate_ffmpeg_errors(self._path):
            image = self._convert_image(image, self._stream.codec_context.pix_fmt or "")
            image.pts = pts
            image.time_base = self._time_base
            image.pict_type = 0  # Otherwise the encoder would reuse the source's frame types.
            image.duration = duration
            self._mux_image(image)

    def _mux_image(self, image: av.VideoFrame | None) -> None:
        """Pass `image` to the encoder, or flush it if `image` is None, and mux the packets that it returns."""
        for packet in self._stream.encode(image):
            packet.duration = self._durations_by_pts.pop(packet.pts or 0, 0)
            if self._container == "mpeg":  # No frame is reordered, and a negative dts would delay all streams.
                packet.dts = packet.pts
            self._copier.copy_until(float((packet.dts or 0) * self._time_base), self._delay)
            self._output.mux(packet)


def _start_encoding(output: OutputContainer) -> None:
    """Open the encoders of `output` without leaving any thread with a real-time scheduling policy.

    Where it has the privilege, SVT-AV1 sets SCHED_FIFO on the thread that opens it and on its worker threads, and it
    has no option to disable that. So a temporary thread opens it, and the workers are reset to the caller's policy.
    """
    existing_thread_ids = _list_real_time_threads()
    try:
        with ThreadPoolExecutor(1) as executor:
            executor.submit(output.start_encoding).result()
    finally:
        if sys.platform == "linux":
            for thread_id in _list_real_time_threads() - existing_thread_ids:
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setscheduler(thread_id, os.sched_getscheduler(0), os.sched_getparam(0))


def _list_real_time_threads() -> set[int]:
    thread_ids = set()
    if sys.platform == "linux":
        for thread_id in (int(path.name) for path in Path("/proc/self/task").glob("*")):
            with contextlib.suppress(ProcessLookupError):
                if os.sched_getscheduler(thread_id) in (os.SCHED_FIFO, os.SCHED_RR):
                    thread_ids.add(thread_id)
    return thread_ids
