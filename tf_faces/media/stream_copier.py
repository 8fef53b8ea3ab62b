"""Copying a video's audio, subtitle and attachment streams to the output, and transcoding audio where necessary."""

import collections
import contextlib
import io
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, cast

import av
import av.filter
from av.container import InputContainer, OutputContainer
from av.stream import Discard, Disposition, Stream

from tf_faces.errors import InputError
from tf_faces.media.video_timeline import Timeline

# Tags that describe the encoded file. The muxer writes new ones.
_STALE_TAG_PATTERN = "(?i)major_brand|minor_version|compatible_brands|encoder|duration|bps|number_of_|_stat|alpha_mode"
# The encoder for audio that a muxer does not support. For other muxers it is AAC.
_AUDIO_ENCODERS = {
    "webm": "libopus",
    "ogv": "libopus",
    "mpeg": "mp2",
    "asf": "wmav2",
    "mxf": "pcm_s16le",
    "dv": "pcm_s16le",
}
# The MPEG muxers accept any stream, but record the codec only for these.
_MPEG_CODECS = {
    "mpeg": {"mp2", "mp3", "ac3", "dts", "pcm_dvd"},
    "mpegts": {"mp2", "mp3", "ac3", "dts", "aac", "aac_latm", "eac3", "opus", "pcm_bluray"},
}
# The sample rate of transcoded audio, in hertz.
_SAMPLE_RATE = 48000
# An AAC encoder's priming takes up to this many packets. More hidden packets are audio that an edit list cuts.
_MAX_PRIMING_PACKETS = 3


def select_copyable_tags(tags: dict[str, str]) -> dict[str, str]:
    """Return the tags that remain valid after re-encoding."""
    copyable_tags = {key: value for key, value in tags.items() if not re.match(_STALE_TAG_PATTERN, key)}
    if "creation_time" in copyable_tags:  # FFmpeg joins duplicate values with ";".
        copyable_tags["creation_time"] = copyable_tags["creation_time"].partition(";")[0]
    return copyable_tags


class StreamCopier:
    """Adds streams to an output, and muxes their packets interleaved with the video's.

    Args:
        source: A newly opened handle of the source. It must not be the reader's, which another thread may use.
        timeline: The timestamp offsets of the source.
        output: The output, whose header is not yet written.
        streams: The streams of `source` to copy.
        copy_tags: Whether to copy each stream's metadata.

    Attributes:
        dropped_features: A label for each stream that is dropped or transcoded.
        has_cover: Whether a cover image is copied.
    """

    def __init__(
        self,
        source: InputContainer,
        timeline: Timeline,
        output: OutputContainer,
        streams: Sequence[Stream],
        copy_tags: bool,
    ) -> None:
        self.dropped_features: list[str] = []
        self.has_cover = False
        self._has_joins = timeline.has_joins
        self._output = output
        self._converters: dict[int, _AudioTranscoder | _PacketFilter] = {}
        self._supports_audio = output.default_audio_codec != "none"
        for stream in source.streams:
            output_stream = self._add_stream(stream) if stream in streams else None
            if output_stream:
                output_stream.disposition = stream.disposition
                output_stream.metadata.update(select_copyable_tags(stream.metadata) if copy_tags else {})
            elif not stream.disposition & Disposition.attached_pic:
                stream.discard = Discard.all
        if self._supports_audio and not output.streams.audio and any(stream.type == "audio" for stream in streams):
            raise InputError(f"its audio cannot be decoded, and the {output.format.name} container cannot store it")
        self._packets = self._convert_packets(timeline.demux_packets(source)) if self._converters else iter(())
        self._pending_packet: av.Packet | None = None

    def copy_until(self, end_time: float, delay: Fraction) -> None:
        """Mux the next packets. Calling this before each video packet keeps the muxer's buffer small.

        Args:
            end_time: The latest decoding timestamp to mux, in seconds.
            delay: The offset to add to each timestamp, in seconds.
        """
        while packet := self._pending_packet or next(self._packets, None):
            if (packet.dts or 0) * packet.time_base > end_time:
                self._pending_packet = packet
                return
            self._pending_packet = None
            offset = round(delay / packet.time_base) if delay else 0
            packet.pts = None if packet.pts is None else packet.pts + offset
            packet.dts = None if packet.dts is None else packet.dts + offset
            self._output.mux(packet)

    def _add_stream(self, stream: Any) -> Stream | None:
        """Return the output stream for `stream`, or None if it is dropped or stored as a Matroska cover."""
        container = self._output.format.name
        codec = stream.codec_context and stream.codec_context.codec.canonical_name
        is_cover = bool(stream.disposition & Disposition.attached_pic)
        if is_cover and container == "matroska":
            cover_packet = next(stream.container.demux(stream))
            filename = stream.metadata.get("filename", f"cover.{codec}")
            mime_type = stream.metadata.get("mimetype") or f"image/{codec.removeprefix('m')}"
            self._output.add_attachment(filename, mime_type, bytes(cover_packet))
            self.has_cover = True
            return None
        if _can_copy_stream(container, stream, codec):
            self.has_cover |= stream.type == "attachment" and (stream.mimetype or "").startswith("image/")
            output_stream = self._output.add_stream_from_template(stream)
            self._converters[stream.index] = _PacketFilter(output_stream, self._has_joins)
            return output_stream
        if stream.type == "audio" and codec and self._supports_audio:
            return self._add_transcoded_stream(stream, codec)
        label = "cover" if is_cover else f"{stream.type} stream"
        self.dropped_features.append(f"{label} ({codec})" if codec else label)
        return None

    def _add_transcoded_stream(self, stream: av.AudioStream, codec: str) -> av.AudioStream:
        encoder = _AUDIO_ENCODERS.get(self._output.format.name, "aac")
        channel_count = stream.codec_context.channels
        layout = {1: "mono", 6: "5.1"}.get(channel_count, "stereo") if encoder in ("aac", "libopus") else "stereo"
        self.dropped_features.append(f"audio codec ({codec} became {layout} {encoder.removeprefix('lib')})")
        bit_rate = 384000 if channel_count > 2 else 192000
        output_stream = cast(
            av.AudioStream, self._output.add_stream(encoder, _SAMPLE_RATE, layout=layout, bit_rate=bit_rate)
        )
        # Other timestamps can have jitter, and following that would add clicks.
        has_exact_timestamps = self._has_joins or stream.container.format.name.startswith("mov")
        self._converters[stream.index] = _AudioTranscoder(output_stream, 0.01 if has_exact_timestamps else 0.1)
        return output_stream

    def _convert_packets(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        for packet in packets:
            if converter := self._converters.get(cast(Stream, packet.stream).index):
                yield from converter.convert_packet(packet)


class _PacketFilter:
    """Passes packets to `output_stream`, except those that an edit list cuts and those that overlap at a join."""

    def __init__(self, output_stream: Stream, is_spliced: bool) -> None:
        self._is_spliced = is_spliced
        self._output_stream = output_stream
        self._preroll: collections.deque[av.Packet] = collections.deque(maxlen=_MAX_PRIMING_PACKETS + 1)
        self._last_dts: int | None = None
        self._end_timestamp: int | None = None
        # The duration by which the copied audio exceeds its timestamps. Players that ignore those lag by this much.
        self._excess_duration = 0

    def convert_packet(self, packet: av.Packet) -> Iterator[av.Packet]:
        if not packet.size:
            return
        is_audio = self._output_stream.type == "audio"
        if packet.is_discard:
            if is_audio and self._last_dts is None:
                self._preroll.append(packet)
            else:
                self._is_spliced = True
            return
        if is_audio and not self._advance_clock(packet):
            return
        # The decoder needs the packet before the first audible one, even where that is not priming.
        preroll = list(self._preroll)[-1 if len(self._preroll) > _MAX_PRIMING_PACKETS else 0 :]
        self._preroll.clear()
        for output_packet in (*preroll, packet):
            output_packet.stream = self._output_stream
            yield output_packet

    def _advance_clock(self, packet: av.Packet) -> bool:
        """Account for the duration of an audio packet, or return False if it overlaps earlier ones too far."""
        if packet.dts is None:
            return True
        duration = packet.duration or 0
        if self._last_dts is not None and self._end_timestamp is not None:
            if packet.dts < self._last_dts:
                return False
            if self._is_spliced:  # Elsewhere an overlap is only jitter or rounding in the timestamps.
                excess_duration = max(-duration, self._excess_duration + self._end_timestamp - packet.dts)
                if duration and (packet.dts == self._last_dts or excess_duration >= duration):
                    return False
                self._excess_duration = excess_duration
        self._last_dts = packet.dts
        self._end_timestamp = packet.dts + duration
        return True


class _AudioTranscoder:
    """Encodes audio for `output_stream`, filling gaps and trimming overlaps so that it follows its timestamps."""

    def __init__(self, output_stream: av.AudioStream, max_drift_seconds: float) -> None:
        self._max_drift_seconds = max_drift_seconds
        self._output_stream = output_stream
        self._graph: av.filter.Graph | None = None
        self._input_format: tuple[str, str, int] | None = None

    def convert_packet(self, packet: av.Packet) -> Iterator[av.Packet]:
        for frame in cast(list[av.AudioFrame], packet.decode()):
            input_format = (frame.format.name, frame.layout.name, frame.sample_rate)
            if input_format != self._input_format:  # Joined recordings can differ in it.
                yield from self._encode_frame(None)
                self._input_format = input_format
                self._graph = self._create_graph(frame)
            yield from self._encode_frame(frame)
        if not packet.size:  # An empty packet ends the stream.
            yield from self._encode_frame(None)
            yield from self._output_stream.encode(None)

    def _create_graph(self, frame: av.AudioFrame) -> av.filter.Graph:
        graph = av.filter.Graph()
        encoder = self._output_stream.codec_context
        source = graph.add_abuffer(
            format=frame.format, sample_rate=frame.sample_rate, layout=frame.layout, time_base=frame.time_base
        )
        resampler = graph.add("aresample", f"{encoder.sample_rate}:async=1:min_hard_comp={self._max_drift_seconds}")
        sample_format = cast(av.AudioFormat, encoder.format).name
        converter = graph.add("aformat", f"sample_fmts={sample_format}:channel_layouts={encoder.layout.name}")
        return graph.link_nodes(source, resampler, converter, graph.add("abuffersink"))

    def _encode_frame(self, frame: av.AudioFrame | None) -> Iterator[av.Packet]:
        """Encode `frame`, or flush the filter graph if it is None."""
        if self._graph is None:
            return
        self._graph.push(frame)
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield from self._output_stream.encode(cast(av.AudioFrame, self._graph.pull()))


def _can_copy_stream(container: str, stream: Stream, codec: str | None) -> bool:
    """Return whether a muxer supports `stream`. Most report that only when they write a header, so one is written."""
    stream_types = ("audio", "subtitle", "attachment") if container == "matroska" else ("audio", "subtitle")
    if stream.type not in stream_types or codec not in _MPEG_CODECS.get(container, [codec]):
        return False
    if container in ("mxf", "dv"):  # These write no header without a video stream.
        return codec in ("pcm_s16le", "pcm_s24le")
    try:
        with av.open(io.BytesIO(), "w", format=container) as probe_output:
            probe_output.add_stream_from_template(stream)
            probe_output.start_encoding()
    except ValueError, av.FFmpegError:
        return False
    return True
