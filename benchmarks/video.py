"""`remove` on an upscaled real clip of a face, with a moving synthetic shadow in every frame."""

import itertools
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av

from benchmarks.common import FRACTION, measure_command, print_row, run_in_subprocess, scale_count

_FRAME_RATE = 25  # Frames per second.
_SHORT_FRAME_COUNT = 50  # The length of the short clip.
_LONG_REPEAT_COUNT = scale_count(10)  # The long clip repeats the short clip this many times.


def encode_frames(frames: Iterable[av.VideoFrame], path: Path, height: int) -> None:
    """Write `frames` as 16:9 H.264."""
    with av.open(path, "w") as container:
        options = {"preset": "medium", "crf": "18"}
        stream = container.add_stream("libx264", _FRAME_RATE, options, width=height * 16 // 9, height=height)
        stream.codec_context.thread_type = "AUTO"
        for index, frame in enumerate(frames):
            frame.pts = index
            frame.time_base = Fraction(1, _FRAME_RATE)
            frame.pict_type = av.video.frame.PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def decode_frames(path: Path) -> Iterable[av.VideoFrame]:
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        yield from container.decode(video=0)


def reencode_video(source_path: str, output_path: str, height: str) -> None:
    encode_frames(decode_frames(Path(source_path)), Path(output_path), int(height))


def write_clips(source_path: str, output_directory: str, height_argument: str) -> None:
    """Write short.mp4 and long.mp4 to `output_directory`."""
    import numpy as np

    import tf_faces
    from tf_faces.media.still_image import Photo
    from tf_faces.synthesis.video_shadows import cast_shadow, compute_sweep_offset, sample_named_shadow

    height = int(height_argument)

    def generate_shadowed_frames() -> Iterable[av.VideoFrame]:
        shadow = sample_named_shadow("hand", np.random.default_rng(0))
        for index, frame in enumerate(itertools.islice(decode_frames(Path(source_path)), _SHORT_FRAME_COUNT)):
            photo = Photo.from_array(frame.to_ndarray(width=height * 16 // 9, height=height, format="rgb24"))
            if index % 10 == 0:
                face = tf_faces.find_faces(photo.to_array())[0]
            cast_shadow(photo, face.landmarks, shadow.apply_offset(compute_sweep_offset(index / _FRAME_RATE, 0, 3)))
            yield av.VideoFrame.from_ndarray(photo.to_array(), "rgb24")

    Path(output_directory).mkdir()
    short_path = Path(output_directory, "short.mp4")
    encode_frames(generate_shadowed_frames(), short_path, height)
    _repeat_clip(short_path, Path(output_directory, "long.mp4"))


def _repeat_clip(source_path: Path, output_path: Path) -> None:
    with av.open(output_path, "w") as output:
        for repeat_index in range(_LONG_REPEAT_COUNT):
            with av.open(source_path) as source:
                source_stream = source.streams.video[0]
                if repeat_index == 0:
                    output_stream = output.add_stream_from_template(source_stream)
                offset = repeat_index * (source_stream.duration or 0)
                for packet in source.demux(source_stream):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts += offset
                        packet.dts += offset
                        packet.stream = output_stream
                        output.mux(packet)


def run_benchmarks(data_directory: Path, work_directory: Path) -> None:
    workloads = [(1080, "long.mp4", f"{_LONG_REPEAT_COUNT * _SHORT_FRAME_COUNT} frames of 1080p")]
    if FRACTION >= 1:
        workloads.append((2160, "short.mp4", f"{_SHORT_FRAME_COUNT} frames of 4K"))
    for height, filename, label in workloads:
        clip_directory = work_directory / f"{height}p"
        run_in_subprocess(write_clips, data_directory / "video/WolfgangLanger_Pexels.mp4", clip_directory, height)
        clip_path = clip_directory / filename
        measurement = measure_command("remove", clip_path, output_directory=clip_directory / "results")
        reference = run_in_subprocess(reencode_video, clip_path, clip_directory / "reference.mp4", height)
        print_row(f"`remove`, {label}", measurement, "A plain re-encode", reference)
