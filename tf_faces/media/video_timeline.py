"""Mapping a file whose timestamps restart or jump, such as two joined recordings, onto one continuous timeline."""

import bisect
import contextlib
import dataclasses
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from fractions import Fraction

import av
from av.container import InputContainer

# In these formats timestamps are clock readings, so a forward jump above _MAX_GAP_SECONDS is a discontinuity too.
CLOCK_FORMATS = ("mpeg", "mpegts")
_MAX_GAP_SECONDS = 10
# A smaller backward step that is not at a video key frame is jitter.
_MAX_JITTER_SECONDS = 0.5
# Up to this much audio overlap at a join is encoder padding. A longer overlap delays the next segment.
_MAX_PADDING_SECONDS = 0.1
# These formats store sample durations, so their timestamps cannot restart.
_CONTINUOUS_FORMATS = ("mov", "avi", "gif", "mxf", "dv", "mpegvideo")


@dataclasses.dataclass
class _Run:
    """Consecutive packets of one stream with continuous timestamps. Times are in seconds, positions in bytes."""

    first_packet_index: int
    first_position: int
    starts_at_key_frame: bool
    last_position: int = 0
    start: float = math.inf
    end: float = -math.inf
    max_pts: float = -math.inf
    last_dts: float = -math.inf
    total_duration: float = 0.0
    lacks_pts: bool = False
    offset: float = 0.0

    def add_timestamps(self, pts: float, dts: float, duration: float) -> None:
        self.start = min(self.start, pts)
        self.end = max(self.end, pts + duration)
        self.max_pts = max(self.max_pts, pts)
        self.last_dts = dts

    def add_packet(self, position: int, duration: float, has_pts: bool) -> None:
        self.last_position = position
        self.total_duration += duration
        self.lacks_pts |= not has_pts
        if self.lacks_pts:  # A program stream has one timestamp for all frames that start in the same PES packet.
            self.end = max(self.end, self.start + self.total_duration)


class Timeline:
    """The timestamp offset of each packet. All streams of a segment share one offset, which keeps them in sync.

    Args:
        open_container: Opens the file to scan.
        video_index: The index of the video stream whose discontinuities delimit the segments.
        frame_period: The nominal duration of a frame, in seconds.

    Attributes:
        has_joins: Whether the video stream has more than one segment.
    """

    def __init__(self, open_container: Callable[[], InputContainer], video_index: int, frame_period: Fraction) -> None:
        self.has_joins = False
        self._video_index = video_index
        self._frame_period = float(frame_period)
        self._runs: dict[int, list[_Run]] = defaultdict(list)
        self._late_packets: dict[int, av.Packet] = {}  # Keyed by position.
        with open_container() as container:
            self._format_name = container.format.name.partition(",")[0]
            if self._format_name in _CONTINUOUS_FORMATS:
                return
            audio_indices = [stream.index for stream in container.streams.audio]
            self._scan_packets(container)
        if self._late_packets:
            self._runs.clear()
            with open_container() as container:
                self._scan_packets(container)
        self.has_joins = len(self._runs[video_index]) > 1
        if self.has_joins:
            self._assign_offsets(audio_indices)

    def demux_packets(self, container: InputContainer) -> Iterator[av.Packet]:
        """Yield the packets of `container`, a newly opened handle of the scanned file, with shifted timestamps."""
        packet_counts: dict[int, int] = defaultdict(int)
        for packet in self._read_ordered_packets(container):
            runs = self._runs.get(packet.stream_index) if packet.size else None
            if runs:
                packet_index = packet_counts[packet.stream_index]
                packet_counts[packet.stream_index] += 1
                run = runs[max(0, bisect.bisect(runs, packet_index, key=lambda run: run.first_packet_index) - 1)]
                offset = round(run.offset / float(packet.time_base))
                packet.pts = None if packet.pts is None else packet.pts + offset
                packet.dts = None if packet.dts is None else packet.dts + offset
            yield packet

    def _read_ordered_packets(self, container: InputContainer) -> Iterator[av.Packet]:
        """Yield the packets of `container`, with the late ones that an earlier pass recorded at their positions.

        Where the video PID of a transport stream changes, FFmpeg buffers the old PID's last packet until that PID is
        used again or the file ends.
        """
        pending_positions = deque(sorted(self._late_packets))
        max_position = 0
        for packet in container.demux():
            if self._format_name == "mpegts" and packet.pos and packet.stream_index == self._video_index:
                if packet.pos < max_position:
                    self._late_packets.setdefault(packet.pos, _copy_packet(packet))
                    continue
                max_position = packet.pos
                while pending_positions and pending_positions[0] < packet.pos:
                    late_packet = _copy_packet(self._late_packets[pending_positions.popleft()])
                    late_packet.stream = packet.stream
                    yield late_packet
            yield packet

    def _scan_packets(self, container: InputContainer) -> None:
        """Split each stream into runs."""
        packet_counts: dict[int, int] = defaultdict(int)
        position = 0
        for packet in _stop_at_invalid_data(self._read_ordered_packets(container)):
            if not packet.size or packet.stream is None:
                continue
            packet_index = packet_counts[packet.stream_index]
            packet_counts[packet.stream_index] += 1
            position = packet.pos or position
            time_base = float(packet.time_base)
            duration = (packet.duration or 0) * time_base or self._frame_period * (packet.stream.type == "video")
            runs = self._runs[packet.stream_index]
            if packet.pts is not None:
                pts = packet.pts * time_base
                dts = pts if packet.dts is None else packet.dts * time_base
                if not runs or self._is_discontinuity(runs[-1], packet.stream.type, packet.is_keyframe, pts, dts):
                    runs.append(_Run(packet_index, position, packet.is_keyframe or not runs))
                runs[-1].add_timestamps(pts, dts, duration)
            if runs:
                runs[-1].add_packet(position, duration, packet.pts is not None)

    def _is_discontinuity(self, run: _Run, stream_type: str, is_key_frame: bool, pts: float, dts: float) -> bool:
        if stream_type not in ("video", "audio"):  # Subtitles are too sparse to show a jump, so each is a run.
            return True
        if self._format_name in CLOCK_FORMATS and pts > run.end + _MAX_GAP_SECONDS:
            return True
        # Reordering never puts a key frame before an earlier packet, but jitter can by a frame or two.
        if is_key_frame and pts < run.max_pts - 2 * self._frame_period:
            return True
        if not run.starts_at_key_frame and dts > run.last_dts + _MAX_JITTER_SECONDS:
            return True  # The end of a few wrong timestamps.
        return max(pts, dts) < run.last_dts - _MAX_JITTER_SECONDS

    def _assign_offsets(self, audio_indices: list[int]) -> None:
        """Set the offset of every run, so that each segment starts where the previous one ends."""
        segments = self._runs[self._video_index]
        segment_ends = [segment.last_position for segment in segments[:-1]]
        runs_by_segment: list[list[tuple[int, _Run]]] = [[] for _ in segments]
        for stream_index, runs in self._runs.items():
            is_paired = len(runs) == len(segments) and stream_index in (self._video_index, *audio_indices)
            for run_index, run in enumerate(runs):
                segment_index = run_index if is_paired else bisect.bisect_left(segment_ends, run.first_position)
                runs_by_segment[segment_index].append((stream_index, run))

        offset = 0.0
        video_end = segments[0].start
        audio_ends: dict[int, float] = {}
        for segment, segment_runs in zip(segments, runs_by_segment, strict=True):
            audio_runs = [(index, run) for index, run in segment_runs if index in audio_indices]
            # Audio that continues into the segment shows that a gap in the video is intended.
            is_gap = any(video_end <= segment.start + offset <= end for end in audio_ends.values())
            if audio_runs or not is_gap:
                offset = video_end - segment.start
                overlaps = [audio_ends[index] - run.start - offset for index, run in audio_runs if index in audio_ends]
                overlap = max(overlaps, default=0)
                if overlap > _MAX_PADDING_SECONDS:
                    offset += round(overlap / self._frame_period) * self._frame_period
            for _, run in segment_runs:
                run.offset = offset
            video_end = segment.end + offset
            audio_ends |= {index: run.end + offset for index, run in audio_runs}


def _stop_at_invalid_data(packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
    with contextlib.suppress(av.InvalidDataError):  # `VideoReader` reports the error, with its time.
        yield from packets


def _copy_packet(packet: av.Packet) -> av.Packet:
    copy = av.Packet(packet.size)
    copy.update(bytes(packet))
    for name in ("pts", "dts", "duration", "time_base", "is_keyframe"):
        setattr(copy, name, getattr(packet, name))
    return copy
