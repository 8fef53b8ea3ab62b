"""Reading, editing and writing videos that PyAV generates."""

import concurrent.futures
import itertools
import os
import re
import struct
import types
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from tf_faces.errors import InputError
from tf_faces.media.media_types import get_media_type, get_skip_reason
from tf_faces.media.video_reader import VideoReader
from tf_faces.media.video_writer import VideoWriter

BOX = (8, 4, 40, 24)
BOX_SLICES = np.s_[4:24, 8:40]
TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
CONTAINERS = [".mp4", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".gif"]
HLG = (9, 1, 9, 18)
PQ = (9, 1, 9, 16)
LOCATION = b"+48.8584+002.2945/"
DATE = "2024-05-06T07:08:09.000000Z"


def create_gradient(size=(64, 48)):
    y, x = np.mgrid[: size[1], : size[0]]
    return np.dstack([110 + x, 80 + y, 60 + (x + y) // 2]).astype(np.uint8)


def create_video(
    path,
    codec="libx264",
    pixel_format="yuv420p",
    tags=(1, 1, 1, 1),
    size=(64, 48),
    times=range(0, 400, 40),
    rotation=(0, False),
    aspect=1,
    audio=None,
    options=None,
    container=None,
    metadata=None,
):
    """Write the gradient at each of `times`, in milliseconds. `tags` are H.273 codes, in the order of TAGS."""
    with av.open(path, "w", container, container_options=options or {}) as output:
        output.metadata.update({"title": "Holiday"} if metadata is None else metadata)
        encoder_options = {"crf": "4"} if codec.startswith("lib") else {}
        encoder_options |= {"x265-params": "log-level=none"} if codec == "libx265" else {}
        video_stream = output.add_stream(codec, 25, encoder_options, time_base=Fraction(1, 25 if container else 1000))
        encoder = video_stream.codec_context
        encoder.width, encoder.height = size
        encoder.pix_fmt = pixel_format
        encoder.sample_aspect_ratio = Fraction(aspect)
        video_stream.set_display_rotation(*rotation)
        for tag, value in zip(TAGS, tags, strict=True):
            setattr(encoder, tag, value)
        packets = []
        if audio:
            audio_stream = output.add_stream(
                audio, 48000, layout="stereo" if container == "dv" else "mono", bit_rate=96000
            )
            audio_stream.metadata["language"] = "eng"
            tone = np.sin(np.arange(48 * times[-1], dtype=np.float32) / 9)[None] / 2
            samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
            samples.sample_rate = 48000
            samples.pts = 0
            packets = audio_stream.encode(samples) + audio_stream.encode()
        matrix = {0: None, 1: "ITU709", 6: "ITU601", 9: "BT2020"}[tags[0]]
        for time in times:
            image = av.VideoFrame.from_ndarray(create_gradient(size), "rgb24")
            image = image.reformat(format=pixel_format, dst_colorspace=matrix, dst_color_range=tags[1])
            image.pts = time
            image.time_base = Fraction(1, 1000)
            packets += video_stream.encode(image)
        output.mux(sorted(packets + video_stream.encode(), key=lambda packet: packet.dts * packet.time_base))
    return path


def brighten_region(region):
    return region * np.float32(1.2)


def read_pixels(frame):
    return frame.read_region((0, 0, frame.width, frame.height)).astype(int)


def read_frames(path):
    with VideoReader(path) as reader:
        return list(reader)


def rewrite_video(source, target, transform=brighten_region):
    """Re-encode `source` with `transform` applied to BOX, and return the dropped features."""
    with VideoReader(source) as reader, VideoWriter(reader, target) as writer:
        for frame in reader:
            frame.edit_region(BOX, transform)
            writer.write(frame)
    return writer.dropped_features


def read_packets(path, stream_type):
    with av.open(path) as file:
        return [bytes(packet) for packet in file.demux() if packet.stream.type == stream_type and packet.size]


def assert_brightened(source, target, tolerance=2.5):
    before = read_frames(source)
    after = read_frames(target)
    assert [frame.time for frame in after] == pytest.approx([frame.time for frame in before], abs=1e-3)
    expected = read_pixels(before[-1]).astype(float)
    expected[BOX_SLICES] *= 1.2
    assert np.abs(read_pixels(after[-1]) - expected).mean() < tolerance


@pytest.mark.parametrize(
    ("pixel_format", "tags"),
    [
        ("yuv420p", (1, 1, 1, 1)),
        ("yuv420p", (6, 2, 6, 6)),
        ("yuv422p10le", (1, 1, 1, 1)),
        ("yuv444p", (9, 2, 1, 1)),
        ("yuv411p", (6, 1, 1, 1)),
        ("bgr0", (0, 2, 1, 13)),
    ],
)
@pytest.mark.parametrize("box", [BOX, (9, 5, 41, 23)])
def test_edit_region_changes_only_the_box(tmp_path, pixel_format, tags, box):
    frame = read_frames(create_video(tmp_path / "a.mkv", "ffv1", pixel_format, tags))[0]
    original = frame.copy()
    box_slices = np.s_[box[1] : box[3], box[0] : box[2]]
    assert np.abs(read_pixels(frame) - create_gradient()).mean() < 1
    assert np.abs(frame.read_region(box, (4, 2)).mean((0, 1)) - create_gradient()[box_slices].mean((0, 1))).max() < 2

    frame.edit_region(box, np.copy)
    assert np.array_equal(read_pixels(frame), read_pixels(original))
    frame.edit_region(box, brighten_region)
    assert np.abs(frame.read_region(box) - 1.2 * original.read_region(box)).mean() < 1
    changed = read_pixels(frame) != read_pixels(original)
    changed[4:24, 8 : 40 if box == BOX else 44] = False
    assert not changed.any()


def test_edit_region_does_not_affect_later_frames(tmp_path):
    with VideoReader(create_video(tmp_path / "a.mp4", times=range(0, 2000, 40))) as reader:
        for frame in reader:
            assert np.abs(read_pixels(frame) - create_gradient()).mean() < 1.5
            frame.edit_region((0, 0, 64, 48), np.zeros_like)


@pytest.mark.parametrize("size", [(64, 48), (65, 49)])
@pytest.mark.parametrize("suffix", CONTAINERS)
def test_writer_preserves_frames_and_timestamps_in_every_container(tmp_path, capfd, suffix, size):
    times = [time for time in range(0, 800, 40) if time != 40 or suffix == ".mpg"]
    source = create_video(tmp_path / "in.mkv", "ffv1", tags=(1, 2, 1, 1), size=size, times=times)
    target = tmp_path / f"a: 影{suffix.upper()}"
    assert rewrite_video(source, target) == ["tags (title)"] * (suffix in (".mpg", ".gif"))
    assert_brightened(source, target)
    assert rewrite_video(target, tmp_path / f"again{suffix}") == []
    assert_brightened(target, tmp_path / f"again{suffix}")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "tags"),
    [
        ("a.mov", "prores_ks", "yuv422p10le", (1, 1, 1, 1)),
        ("a.mkv", "ffv1", "gray", (6, 2, 1, 1)),
        ("a.mp4", "libx264", "gray", (6, 2, 1, 1)),
        ("a.mov", "mjpeg", "yuvj422p", (6, 2, 2, 2)),
        ("a.mov", "rawvideo", "uyvy422", (6, 1, 2, 2)),
        ("a.mov", "png", "rgb24", (0, 2, 2, 2)),
    ],
)
def test_writer_preserves_colours_of_other_codecs(tmp_path, name, codec, pixel_format, tags):
    source = create_video(tmp_path / name, codec, pixel_format, tags)
    assert rewrite_video(source, tmp_path / "out" / name) == []
    assert_brightened(source, tmp_path / "out" / name)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_writer_preserves_variable_rate_audio_and_tags(tmp_path, suffix):
    codec, audio = ("libvpx-vp9", "libopus") if suffix == ".webm" else ("libx264", "aac")
    times = [0, 33, 70, 200, 210, 500, 540]
    tags = (6, 2, 1, 1)
    source = create_video(tmp_path / f"in{suffix}", codec, tags=tags, times=times, audio=audio)
    assert rewrite_video(source, tmp_path / f"out{suffix}") == []
    assert_brightened(source, tmp_path / f"out{suffix}")
    assert read_packets(source, "audio") != []
    assert read_packets(tmp_path / f"out{suffix}", "audio") == read_packets(source, "audio")
    with av.open(source) as before, av.open(tmp_path / f"out{suffix}") as after:
        assert after.metadata["title"] == "Holiday"
        assert after.streams.audio[0].language == "eng"
        assert after.streams.audio[0].start_time == before.streams.audio[0].start_time
        assert after.duration == pytest.approx(before.duration, abs=40_000)
        assert tuple(getattr(next(after.decode(video=0)), tag) for tag in TAGS) == tags


def test_writer_preserves_non_utf8_title(tmp_path):
    source = create_video(tmp_path / "in.avi")
    title = "Été 99!".encode("latin-1")
    source.write_bytes(source.read_bytes().replace(b"Holiday", title))
    rewrite_video(source, tmp_path / "out.avi")
    assert title in (tmp_path / "out.avi").read_bytes()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".mpg"])
def test_writer_preserves_pixel_aspect_ratio(tmp_path, suffix):
    rewrite_video(create_video(tmp_path / "in.mp4", aspect=Fraction(4, 3)), tmp_path / f"out{suffix}")
    with av.open(tmp_path / f"out{suffix}") as result:
        assert result.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".avi"])
@pytest.mark.parametrize(("degrees", "mirrored"), [(90, False), (180, False), (270, False), (90, True)])
def test_reader_applies_rotation_and_writer_preserves_it(tmp_path, suffix, degrees, mirrored):
    source = create_video(tmp_path / "in.mp4", rotation=(degrees, mirrored))
    expected = np.rot90(create_gradient(), degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(read_pixels(read_frames(source)[0]) - expected).mean() < 1.5
    rewrite_video(source, tmp_path / f"out{suffix}")
    assert_brightened(source, tmp_path / f"out{suffix}")


@pytest.mark.parametrize("tags", [(1, 1, 1, 1), HLG, PQ])
@pytest.mark.parametrize("suffix", [".mov", ".webm"])
def test_writer_preserves_10_bit_depth_and_hdr_tags(tmp_path, capfd, suffix, tags):
    source = create_video(tmp_path / "in.mp4", "libx265", "yuv420p10le", tags, size=(64, 64))
    assert rewrite_video(source, tmp_path / f"out{suffix}", np.copy) == []
    before = read_frames(source)[-1]
    after = read_frames(tmp_path / f"out{suffix}")[-1]
    assert after.image.format.name == "yuv420p10le"
    assert tuple(getattr(after.image, tag) for tag in TAGS) == tags
    assert np.abs(read_pixels(after) - read_pixels(before)).mean() < 2
    dimmed = before.copy()
    dimmed.edit_region(BOX, lambda region: region * np.float32(0.8))
    assert np.abs(dimmed.read_region(BOX) - 0.8 * before.read_region(BOX)).mean() < 1.5
    assert capfd.readouterr().err == ""


def test_writer_reports_or_rejects_unsupported_features(tmp_path):
    source = create_video(
        tmp_path / "in.mp4", pixel_format="yuv420p10le", audio="aac", times=[0, 40, 80, 95, 160, 200, 240]
    )
    for name, audio_label in (("a.gif", "audio stream (aac)"), ("a.mpg", "audio codec (aac became stereo mp2)")):
        assert rewrite_video(source, tmp_path / name) == ["bit depth", audio_label, "exact timing", "tags (title)"]
    assert len(read_frames(tmp_path / "a.mpg")) == 7
    with pytest.raises(InputError, match="HDR"):
        rewrite_video(
            create_video(tmp_path / "hdr.mp4", pixel_format="yuv420p10le", tags=HLG), tmp_path / "out" / "a.mpg"
        )
    with pytest.raises(InputError, match="cannot be written as"):
        rewrite_video(source, tmp_path / "out" / "a.jpg")
    assert list((tmp_path / "out").iterdir()) == []


def test_writer_copies_subtitles_and_chapters(tmp_path):
    (tmp_path / "a.srt").write_text("1\n00:00:00,100 --> 00:00:00,300\nHello\n")
    source = tmp_path / "in.mkv"
    video_path = create_video(tmp_path / "video.mkv")
    chapter = {"id": 1, "start": 0, "end": 300, "time_base": Fraction(1, 1000), "metadata": {"title": "One"}}
    with av.open(video_path) as video, av.open(tmp_path / "a.srt") as text, av.open(source, "w") as output:
        output.set_chapters([chapter])
        streams = [output.add_stream_from_template(file.streams[0], opaque=True) for file in (video, text)]
        for file, stream in zip((video, text), streams, strict=True):
            for packet in filter(lambda packet: packet.size, file.demux()):
                packet.stream = stream
                output.mux(packet)
    assert rewrite_video(source, tmp_path / "out.mkv") == []
    assert read_packets(tmp_path / "out.mkv", "subtitle") == [b"Hello"]
    with av.open(tmp_path / "out.mkv") as result:
        assert [chapter["metadata"] for chapter in result.chapters()] == [{"title": "One"}]
    assert rewrite_video(source, tmp_path / "out.mp4") == ["subtitle stream (subrip)"]


def test_writer_preserves_gif_colours_transparency_delays_and_loop_count(tmp_path):
    images = [np.dstack([create_gradient() // 16 * 16 + step, np.full((48, 64), 255, np.uint8)]) for step in range(3)]
    for step, image in enumerate(images):
        image[:8, 8 * step : 8 * step + 8] = 0
    first, *rest = map(Image.fromarray, images)
    first.save(tmp_path / "in.gif", save_all=True, append_images=rest, duration=[50, 120, 300], loop=3, disposal=2)
    assert rewrite_video(tmp_path / "in.gif", tmp_path / "out.gif", np.copy) == []
    result = Image.open(tmp_path / "out.gif")
    assert result.info["loop"] == 3
    pairs = zip(ImageSequence.Iterator(Image.open(tmp_path / "in.gif")), ImageSequence.Iterator(result), strict=True)
    for original, rewritten in pairs:
        before = np.array(original.convert("RGBA"))
        after = np.array(rewritten.convert("RGBA"))
        assert rewritten.info["duration"] == original.info["duration"]
        assert np.array_equal(after[..., 3], before[..., 3])
        assert np.array_equal(after[8:], before[8:])


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_write_array_accepts_another_size_from_another_thread(tmp_path, suffix):
    source = create_video(tmp_path / "in.mp4", pixel_format="yuv420p10le", tags=HLG, rotation=(90, False), audio="aac")
    with (
        VideoReader(source) as reader,
        VideoWriter(reader, tmp_path / f"out{suffix}", size=(96, 64)) as writer,
        concurrent.futures.ThreadPoolExecutor(1) as pool,
    ):
        for future in [pool.submit(writer.write_array, create_gradient((96, 64)), frame) for frame in reader]:
            future.result()
    result = read_frames(tmp_path / f"out{suffix}")
    assert [frame.time for frame in result] == [frame.time for frame in read_frames(source)]
    assert np.abs(read_pixels(result[-1]) - create_gradient((96, 64))).mean() < 2


def test_writer_leaves_no_file_when_interrupted(tmp_path):
    with (
        VideoReader(create_video(tmp_path / "in.mp4", audio="aac")) as reader,
        pytest.raises(KeyboardInterrupt),
        VideoWriter(reader, tmp_path / "out.mp4") as writer,
    ):
        writer.write(next(iter(reader)))
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["in.mp4"]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_reader_rejects_invalid_files_with_single_line_error(tmp_path, capfd, suffix):
    source = create_video(tmp_path / "in.mkv", times=range(0, 6000, 40))
    path = tmp_path / f"a{suffix}"
    rewrite_video(source, path, brighten_region)
    content = path.read_bytes()
    with av.open(path) as file:
        middle_packet = next(itertools.islice(file.demux(video=0), 75, None))
    truncated_in_frame = content[: middle_packet.pos + middle_packet.size // 2]
    truncated_between_frames = content[: middle_packet.pos + middle_packet.size]
    for invalid_content in (truncated_in_frame, truncated_between_frames, content[:30], b"", b"plain text"):
        path.write_bytes(invalid_content)
        with pytest.raises(InputError, match=r"\A.+\Z"):
            read_frames(path)
    assert capfd.readouterr().err == ""


def test_reader_accepts_avi_with_unknown_frame_count(tmp_path):
    path = tmp_path / "piped.avi"
    with path.open("wb") as file:
        create_video(types.SimpleNamespace(name=path.name, write=file.write), codec="mpeg4")
    with VideoReader(path) as reader:
        assert len(list(reader)) == 10
        assert reader.frame_count is None


def read_audio(path):
    """Return the first audio stream as mono at 48 kHz, and its start time relative to the first video frame."""
    with av.open(path) as file:
        frames = list(file.decode(audio=0))
    resampler = av.AudioResampler("flt", "mono", 48000)
    samples = np.hstack([part.to_ndarray()[0] for frame in frames for part in resampler.resample(frame)])
    return samples, frames[0].time - read_frames(path)[0].time


def assert_has_tone(path, seconds):
    samples, start = read_audio(path)
    assert start == pytest.approx(0, abs=0.09)
    assert len(samples) / 48000 == pytest.approx(seconds, abs=0.09)
    assert np.abs(np.fft.rfft(samples, 48000)).argmax() == pytest.approx(48000 / 9 / 2 / np.pi, abs=2)


@pytest.mark.parametrize(
    ("name", "container", "codec", "audio"),
    [
        ("00001.MTS", "mpegts", "libx264", "ac3"),
        ("a.ts", "mpegts", "mpeg2video", "mp2"),
        ("a.m2ts", "mpegts", "libx265", "ac3"),
        ("a.3gp", "3gp", "mpeg4", "aac"),
        ("a.vob", "vob", "mpeg2video", "ac3"),
        ("a.MOD", "mpeg", "mpeg2video", "mp2"),
        ("a.wmv", "asf", "wmv2", "aac"),
        ("a.flv", "flv", "flv", "aac"),
        ("a.ogv", "ogv", "libvpx", "libopus"),
        ("a.mxf", "mxf", "mpeg2video", "pcm_s16le"),
        ("a.dv", "dv", "dvvideo", "pcm_s16le"),
        ("a.m2v", "mpeg2video", "mpeg2video", None),
    ],
)
def test_writer_preserves_legacy_and_broadcast_containers(tmp_path, capfd, name, container, codec, audio):
    size = (720, 576) if container == "dv" else (64, 48)
    options = {"preload": "0"} if container in ("vob", "mpeg") else {}
    source = create_video(
        tmp_path / name, codec, size=size, audio=audio, options=options, container=container, metadata={}
    )
    target = tmp_path / "out" / name
    assert get_media_type(source) == "video"
    assert rewrite_video(source, target) == ["tags (material_package_umid)"] * (container == "mxf")
    with av.open(source) as original, av.open(target) as rewritten:
        assert rewritten.format.name == original.format.name
    before = read_frames(source)
    after = read_frames(target)
    assert np.diff([frame.time for frame in after]) == pytest.approx([0.04] * (len(before) - 1))
    assert np.abs(after[-1].read_region(BOX) - 1.2 * before[-1].read_region(BOX)).mean() < 3
    if audio:
        assert_has_tone(target, 0.36)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("audio", "suffix"),
    [("aac", ".webm"), ("aac", ".mpg"), ("pcm_u8", ".mp4"), ("pcm_s16le", ".mts"), ("libopus", ".mov")],
)
def test_writer_transcodes_unsupported_audio(tmp_path, audio, suffix):
    source = create_video(tmp_path / "in.mkv", audio=audio, times=range(0, 2000, 40), metadata={})
    (label,) = rewrite_video(source, tmp_path / f"out{suffix}")
    assert label.startswith("audio codec")
    assert_has_tone(tmp_path / f"out{suffix}", 1.96)


@pytest.mark.parametrize("suffix", [".mts", ".ts"])
def test_writer_copies_m2ts_pcm_audio(tmp_path, suffix):
    source = create_video(tmp_path / "in.m2ts", audio="pcm_bluray", metadata={})
    assert rewrite_video(source, tmp_path / f"out{suffix}") == []
    expected = b"".join(read_packets(source, "audio"))
    assert expected != b""
    assert b"".join(read_packets(tmp_path / f"out{suffix}", "audio")) == expected


def test_writer_preserves_duplicated_creation_time_in_movie_header(tmp_path):
    options = {"movflags": "use_metadata_tags"}
    source = create_video(tmp_path / "in.mov", options=options, metadata={"creation_time": DATE})
    assert rewrite_video(source, tmp_path / "out.mov") == []
    before, after = (
        get_atom_content(path.read_bytes(), b"moov", b"mvhd")[4:8] for path in (source, tmp_path / "out.mov")
    )
    assert before != bytes(4)
    assert after == before


def pack_atom(atom_type, *contents):
    return struct.pack(">I4s", 8 + sum(map(len, contents)), atom_type) + b"".join(contents)


def get_atom_content(data, *path):
    """Return the content of the only atom at `path`."""
    for atom_type in path:
        matches = []
        while data:
            size = int.from_bytes(data[:4])
            if data[4:8] == atom_type:
                matches.append(data[8:size])
            data = data[size:]
        (data,) = matches
    return data


USER_DATA = (
    pack_atom(b"\xa9xyz", b"\0\x12\x15\xc7", LOCATION)
    + pack_atom(b"\xa9mak", b"\0\4\x15\xc7Acme")
    + pack_atom(b"smta", b"own")
)
APPLE_KEYS = (
    pack_atom(b"hdlr", bytes(8), b"mdta", bytes(14))
    + pack_atom(b"keys", bytes(7), b"\1", pack_atom(b"mdta", b"com.apple.quicktime.location.ISO6709"))
    + pack_atom(b"ilst", pack_atom(b"\0\0\0\1", pack_atom(b"data", b"\0\0\0\1", bytes(4), LOCATION)))
)
XMP = bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + b"<x:xmpmeta>caption</x:xmpmeta>"


def create_phone_video(path, trailing_atoms=b""):
    """Write a video with the atoms that Android and Apple devices write and FFmpeg does not."""
    data = create_video(path, audio="aac", metadata={"creation_time": DATE}).read_bytes()
    movie = get_atom_content(data, b"moov")
    tracks = movie.removesuffix(pack_atom(b"udta", get_atom_content(movie, b"udta")))
    phone_movie = pack_atom(b"moov", tracks, pack_atom(b"udta", USER_DATA), pack_atom(b"meta", APPLE_KEYS))
    media_data = data.removesuffix(pack_atom(b"moov", movie))
    path.write_bytes(media_data + phone_movie + pack_atom(b"uuid", XMP) + trailing_atoms)
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
@pytest.mark.parametrize("output_suffix", [".mp4", ".mov"])
def test_writer_copies_phone_metadata_atoms_verbatim(tmp_path, suffix, output_suffix):
    source = create_phone_video(tmp_path / f"in{suffix}")
    target = tmp_path / f"out{output_suffix}"
    assert rewrite_video(source, target) == []
    data = target.read_bytes()
    assert get_atom_content(data, b"moov", b"udta") == USER_DATA
    assert get_atom_content(data, b"moov", b"meta") == APPLE_KEYS
    assert get_atom_content(data, b"uuid") == XMP
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(target) as result:
        assert result.metadata["creation_time"] == DATE
        assert "name" not in result.streams.video[0].metadata
    assert_brightened(source, target)
    assert read_packets(target, "audio") == read_packets(source, "audio")


def test_writer_reports_dropped_metadata_and_restores_location_atom(tmp_path):
    credentials = pack_atom(b"uuid", bytes.fromhex("d8fec3d61b0e483c92975828877ec481"), b"manifest")
    source = create_phone_video(tmp_path / "in.mp4", credentials + pack_atom(b"sefd", b"slow motion"))
    assert rewrite_video(source, tmp_path / "a.mp4") == ["content credentials", "maker's data"]
    assert rewrite_video(create_phone_video(source), tmp_path / "a.mkv") == ["XMP"]
    assert re.fullmatch(r"tags \(.*location.*\)", rewrite_video(source, tmp_path / "a.avi")[0])
    rewrite_video(tmp_path / "a.mkv", tmp_path / "b.mp4")
    assert get_atom_content((tmp_path / "b.mp4").read_bytes(), b"moov", b"udta", b"\xa9xyz").endswith(LOCATION)


@pytest.mark.parametrize("include_audio", [False, True])
@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_side_file_has_no_metadata_and_optional_audio(tmp_path, suffix, include_audio):
    target = tmp_path / f"mask{suffix}"
    with (
        VideoReader(create_phone_video(tmp_path / "in.mov")) as reader,
        VideoWriter(reader, target, (64, 48), include_audio) as writer,
    ):
        for frame in reader:
            writer.write_array(create_gradient(), frame)
    assert not re.search(b"48.8584|Acme|caption", target.read_bytes())
    with av.open(target) as result:
        assert len(result.streams.audio) == include_audio
        assert not any("creation_time" in part.metadata for part in (result, *result.streams))


def read_covers(path):
    with av.open(path) as file:
        packets = [packet for packet in file.demux() if packet.size]
        return [bytes(packet) for packet in packets if packet.stream.disposition & av.stream.Disposition.attached_pic]


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_writer_copies_cover(tmp_path, suffix):
    source = tmp_path / f"in{suffix}"
    video_path = create_video(tmp_path / "video.mp4", audio="aac")
    Image.fromarray(create_gradient()).save(tmp_path / "cover.png")
    cover = (tmp_path / "cover.png").read_bytes()
    with (
        av.open(video_path) as original,
        av.open(tmp_path / "cover.png") as cover_file,
        av.open(source, "w") as rewritten,
    ):
        streams = [rewritten.add_stream_from_template(stream) for stream in original.streams]
        if suffix == ".mkv":
            rewritten.add_attachment("cover.png", "image/png", cover)
        else:
            stream = rewritten.add_stream_from_template(cover_file.streams[0])
            stream.disposition = av.stream.Disposition.attached_pic
            packet, _ = cover_file.demux()
            packet.stream = stream
            rewritten.mux(packet)
        for packet in filter(lambda packet: packet.size, original.demux()):
            packet.stream = streams[packet.stream_index]
            rewritten.mux(packet)
    for target in (tmp_path / f"out{suffix}", tmp_path / "other.mkv"):
        assert rewrite_video(source, target) == []
        assert read_covers(target) == [cover]
        assert read_packets(target, "audio") == read_packets(source, "audio")
    assert "cover (png)" in rewrite_video(source, tmp_path / "out.webm")


def create_variable_size_video(path, codec, sizes):
    """Write five frames at each size: a centred white square of half the frame height, below one-pixel stripes."""
    with av.open(path, "w") as output:
        stream = output.add_mux_stream(av.Codec(codec, "w").canonical_name, 25, width=sizes[0][0], height=sizes[0][1])
        for segment_index, (width, height) in enumerate(sizes):
            encoder = av.CodecContext.create(codec, "w")
            encoder.width = width
            encoder.height = height
            encoder.pix_fmt = "yuv420p"
            encoder.time_base = Fraction(1, 25)
            encoder.options = {"crf": "4", "b": "10M", "bf": "0"}
            pixels = np.full((height, width, 3), 100, np.uint8)
            pixels[height // 4 : -height // 4, width // 2 - height // 4 : width // 2 + height // 4] = 255
            pixels[:8, ::2] = 180
            for index in range(5):
                image = av.VideoFrame.from_ndarray(pixels, "rgb24")
                image.pts = 5 * segment_index + index
                for packet in encoder.encode(image) + (encoder.encode() if index == 4 else []):
                    packet.stream = stream
                    output.mux(packet)
    return path


@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libvpx"), ("a.webm", "libvpx-vp9"), ("a.ts", "libx264")])
@pytest.mark.parametrize(
    ("sizes", "label"),
    [
        ([(64, 48), (128, 96), (64, 48)], "scaled to 128x96"),
        ([(64, 64), (128, 96), (64, 96)], "padded to 128x96"),
        ([(64, 96), (128, 64), (64, 96)], "padded to 128x96"),
    ],
)
def test_reader_resizes_variable_size_frames_without_distortion(tmp_path, name, codec, sizes, label):
    source = create_variable_size_video(tmp_path / name, codec, sizes)
    assert rewrite_video(source, tmp_path / "out" / name, np.copy) == [f"frame size (some are {label})"]
    frames = [read_pixels(frame)[..., 1] for frame in read_frames(tmp_path / "out" / name)]
    assert [frame.shape for frame in frames] == [(96, 128)] * 15
    for frame in frames:
        assert (frame > 220).any(0).sum() == pytest.approx((frame > 220).any(1).sum(), abs=2)
    assert np.abs(np.diff(frames[7])).mean(1).max() > 70
    assert frames[0][48, 0] == pytest.approx(0 if "padded" in label else 100, abs=4)


@pytest.mark.parametrize(
    ("aspect", "degrees", "display_size"), [("20/11", 0, (116, 48)), ("1/2", 0, (64, 96)), (2, 90, (48, 128))]
)
def test_frame_stretches_non_square_pixels_and_edits_without_blur(tmp_path, aspect, degrees, display_size):
    source = create_video(tmp_path / "in.mp4", pixel_format="yuv444p", aspect=aspect, rotation=(degrees, False))
    frame = read_frames(source)[0]
    expected = Image.fromarray(np.rot90(create_gradient(), degrees // 90)).resize(
        display_size, Image.Resampling.BILINEAR
    )
    assert np.abs(read_pixels(frame) - expected).mean() < 1.5
    assert np.abs(frame.read_region(BOX) - np.array(expected, int)[BOX_SLICES]).mean() < 1.5

    np.frombuffer(frame.image.planes[0], np.uint8)[::2] += 20
    before = frame.copy()
    for top in range(0, frame.height, 7):
        frame.edit_region((0, top, frame.width, min(top + 7, frame.height)), brighten_region)
    assert np.abs(read_pixels(frame) - (1.2 * read_pixels(before)).clip(0, 255)).max() < 4

    with VideoReader(source) as reader, VideoWriter(reader, tmp_path / "side.mp4", display_size) as writer:
        writer.write_array(frame.read_full_image(), frame)
    assert read_frames(tmp_path / "side.mp4")[0].read_full_image().shape[1::-1] == display_size


@pytest.mark.parametrize("suffix", [".mkv", ".webm", ".mp4", ".avi", ".flv", ".wmv"])
def test_reader_rejects_file_truncated_between_frames(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    rewrite_video(
        create_variable_size_video(tmp_path / "in.ts", "libx264", [(640, 480), (600, 480), (560, 480), (520, 480)]),
        path,
    )
    with av.open(path) as file:
        truncated_size = next(itertools.islice(file.demux(video=0), 15, None)).pos
    path.write_bytes(path.read_bytes()[:truncated_size])
    with pytest.raises(InputError, match="truncated"):
        read_frames(path)


def test_reader_accepts_live_recording_without_declared_size(tmp_path):
    assert len(read_frames(create_video(tmp_path / "a.webm", "libvpx", options={"live": "1"}))) == 10


@pytest.mark.parametrize("side_length", [4000, 16000])
def test_reader_rejects_oversized_gif_from_header(tmp_path, side_length):
    frame = b"!\xf9\4\0\n\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0"
    (tmp_path / "a.gif").write_bytes(
        b"GIF89a" + struct.pack("<HH", side_length, side_length) + b"\x80" + bytes(8) + 2 * frame + b";"
    )
    with pytest.raises(InputError, match="10 megapixels"):
        VideoReader(tmp_path / "a.gif")


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_reader_accepts_8k_and_rejects_larger_frames(tmp_path, name):
    def create_blank_video(width, height):
        with av.open(tmp_path / name, "w") as output:
            stream = output.add_stream("libx264", 25, {"preset": "ultrafast"}, width=width, height=height)
            output.mux(stream.encode(av.VideoFrame(64, 64)) + stream.encode())
        return tmp_path / name

    assert read_frames(create_blank_video(8192, 4320))[0].width == 8192
    with pytest.raises(InputError, match="40 megapixels"):
        VideoReader(create_blank_video(8192, 5120))


def test_get_skip_reason_reports_only_unsupported_media(tmp_path):
    video_bytes = create_video(tmp_path / "a.mp4").read_bytes()
    unsupported_media = {
        "a.PSD": b"8BPS",
        "a.jxl": b"",
        "a.rmvb": b"",
        "a.dng": b"",
        "scan": b"\xff\xd8\xff\xe0",
        "a.insv": video_bytes,
    }
    other_files = {"notes.txt": b"text", "main.ts": b"let a = 1", "go.mod": b"module a", "a.m4a": b"\0\0\0\x20ftypM4A "}
    for name, content in (unsupported_media | other_files).items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    assert {path.name for path in tmp_path.iterdir() if get_skip_reason(path)} == set(unsupported_media)
    assert {get_media_type(tmp_path / name) for name in other_files} == {"other"}
    assert get_skip_reason(tmp_path / "scan", is_explicit=True) is None


def test_writer_preserves_frames_audio_and_duration_of_real_videos(data, tmp_path):
    for source in sorted((data / "video").iterdir()):
        target = tmp_path / source.name
        assert rewrite_video(source, target) == [], source.name
        assert read_packets(target, "audio") == read_packets(source, "audio"), source.name
        with VideoReader(source) as before, VideoReader(target) as after:
            for original, rewritten in zip(before, after, strict=True):
                assert rewritten.time == pytest.approx(original.time, abs=1e-3), source.name
            assert np.abs(read_pixels(rewritten) - read_pixels(original))[32:].mean() < 2, source.name
        with av.open(source) as original_file, av.open(target) as rewritten_file:
            assert abs(rewritten_file.duration - original_file.duration) <= av.time_base / before.rate, source.name
