"""What a rewritten video preserves. The system's ffmpeg, ffprobe and exiftool check the outputs."""

import json
import os
import struct
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from tf_faces.errors import InputError
from tf_faces.media.video_reader import VideoReader
from tf_faces.media.video_writer import VideoWriter

SAMPLE_RATE = 48000
TEST_PATTERN = "testsrc2=size=64x48:rate=25:duration=0.4"
# The left half is a red background that alpha hides. The right half is opaque.
TRANSPARENT_PATTERN = (
    f"{TEST_PATTERN},format=gbrap,geq=r='if(lt(X,32),255,90)':g='if(lt(X,32),0,90)':b=g(X\\,Y)/8:a='255*gte(X,32)'"
)
SAMPLE_ENTRY_PATH = (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"entry")


def run_tool(*arguments):
    return subprocess.run(list(map(str, arguments)), check=True, capture_output=True).stdout


def run_ffmpeg(*arguments):
    return run_tool("ffmpeg", "-v", "error", "-nostdin", "-y", *arguments)


def create_video(path, options="", video_source=TEST_PATTERN, audio_source=None):
    inputs = [part for source in (video_source, audio_source) if source for part in ("-f", "lavfi", "-i", source)]
    run_ffmpeg(*inputs, *options.split(), path)
    return path


def probe_entries(path, section, stream="v:0"):
    output = run_tool("ffprobe", "-v", "error", "-select_streams", stream, f"-show_{section}", "-of", "json", path)
    return json.loads(output)[section]


def decode_video(path, pixel_format="rgb24", decoder=None):
    """Return the frames as ffmpeg displays them: N x H x W x channels."""
    options = ["-c:v", decoder] if decoder else []
    data = run_ffmpeg(
        *options, "-i", path, "-vsync", "0", "-pix_fmt", pixel_format, "-f", "image2pipe", "-c:v", "pam", "-"
    )
    header, _, _ = data.partition(b"ENDHDR\n")
    width, height, channel_count = map(int, header.split()[2:7:2])
    header_size = len(header) + len(b"ENDHDR\n")
    records = np.frombuffer(data, np.uint8).reshape(-1, header_size + width * height * channel_count)
    return records[:, header_size:].reshape(-1, height, width, channel_count).astype(int)


def rewrite_video(source, output_path):
    with VideoReader(source) as reader, VideoWriter(reader, output_path) as writer:
        for frame in reader:
            frame.edit_region((0, 0, 8, 8), np.copy)
            writer.write(frame)
    return writer


def write_side_file(source, output_path):
    with VideoReader(source) as reader, VideoWriter(reader, output_path, (reader.width, reader.height), True) as writer:
        for frame in reader:
            writer.write_array(frame.read_full_image(), frame)
    return output_path


def pack_box(box_type, content):
    return struct.pack(">I4s", 8 + len(content), box_type) + content


def transform_boxes(data, box_path, transform):
    """Apply `transform` to the content of each box at `box_path`. `moov` must follow `mdat`, so no sample moves."""
    if not box_path:
        return transform(data)
    if box_path == (b"entry",):
        return data[:8] + pack_box(data[12:16], transform(data[16:]))
    result = b""
    while data:
        size, box_type = struct.unpack_from(">I4s", data)
        content = data[8:size]
        result += pack_box(
            box_type, transform_boxes(content, box_path[1:], transform) if box_type == box_path[0] else content
        )
        data = data[size:]
    return result


def append_box(path, box_path, box):
    path.write_bytes(transform_boxes(path.read_bytes(), box_path, lambda content: content + box))
    return path


def create_cropped_video(directory, suffix, crop_box, options="", rotation=0):
    """Return a 64x48 video whose header shows only `crop_box`, and the frames that it should display."""
    left, top, right, bottom = crop_box
    uncropped = create_video(directory / "full.mp4", f"-crf 4 {options}")
    expected = np.rot90(decode_video(uncropped)[:, top:bottom, left:right], rotation // 90, (1, 2))
    clap = struct.pack(">8i", right - left, 1, bottom - top, 1, left + right - 64, 2, top + bottom - 48, 2)
    append_box(uncropped, SAMPLE_ENTRY_PATH, pack_box(b"clap", clap))
    path = directory / f"cropped{suffix}"
    with av.open(uncropped) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(rotation)
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            output.mux(packet)
    return path, expected


@pytest.mark.parametrize(
    ("suffix", "output_suffix", "crop_box", "rotation"),
    [
        (".mp4", ".mp4", (0, 0, 40, 48), 0),
        (".mkv", ".mkv", (10, 4, 50, 40), 0),
        (".mov", ".mov", (10, 4, 50, 40), 90),
        (".mkv", ".avi", (10, 4, 50, 40), 270),
        (".mp4", ".mp4", (7, 3, 50, 40), 180),
    ],
)
def test_header_crop_is_applied_to_result_and_side_file(tmp_path, suffix, output_suffix, crop_box, rotation):
    options = "-pix_fmt yuv444p" if crop_box[0] % 2 else ""
    source, expected = create_cropped_video(tmp_path, suffix, crop_box, options, rotation)
    output_path = tmp_path / f"out{output_suffix}"
    rewrite_video(source, output_path)
    for path in (output_path, write_side_file(source, tmp_path / "side.mp4")):
        actual = decode_video(path)
        assert actual.shape == expected.shape
        assert np.abs(actual - expected).mean() < 12


def test_header_crop_at_odd_offset_keeps_subsampled_luma_in_position(tmp_path):
    source, expected = create_cropped_video(tmp_path, ".mp4", (7, 3, 50, 40))
    rewrite_video(source, tmp_path / "out.mp4")
    assert np.abs((decode_video(tmp_path / "out.mp4") - expected) @ (0.299, 0.587, 0.114)).mean() < 4


def get_frame_times(path):
    """Return presentation times. In an MPEG program stream, a frame without one follows the previous frame."""
    times = []
    for frame in probe_entries(path, "frames"):
        time = frame.get("best_effort_timestamp_time")
        duration = frame.get("duration_time") or frame.get("pkt_duration_time")
        times.append(float(time) if time else times[-1] + float(duration))
    return np.array(times)


def measure_tone(path, start, end):
    """Return the dominant frequency between two times, which are counted from the first video frame."""
    audio_start = float(probe_entries(path, "frames", "a:0")[0]["best_effort_timestamp_time"])
    delay = audio_start - get_frame_times(path)[0]
    resampler = f"asetpts=PTS-STARTPTS,aresample={SAMPLE_RATE}:async=1:min_hard_comp=0.01"
    samples = np.frombuffer(run_ffmpeg("-i", path, "-af", resampler, "-ac", "1", "-f", "f32le", "-"), np.float32)
    window = samples[round((start - delay) * SAMPLE_RATE) : round((end - delay) * SAMPLE_RATE)]
    return np.abs(np.fft.rfft(window, SAMPLE_RATE)).argmax()


def create_joined_video(directory, suffix, options, audio_seconds=(0.4, 0.4, 0.4), second_options=""):
    """Concatenate three recordings of 10 frames, with tones of 500, 1000 and 1500 Hz."""
    data = b""
    for index, seconds in enumerate(audio_seconds):
        tone = f"sine={500 * (index + 1)}:r={SAMPLE_RATE}:d={seconds}" if seconds else None
        part_options = f"{options} {second_options * (index == 1)}"
        data += create_video(directory / f"part{suffix}", part_options, audio_source=tone).read_bytes()
    path = directory / f"joined{suffix}"
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("has_audio", [False, True])
@pytest.mark.parametrize(
    ("suffix", "output_suffix", "options", "second_options"),
    [
        (".vob", ".vob", "-c:v mpeg2video -c:a ac3", ""),
        (".vob", ".mp4", "-c:v mpeg2video -bf 2 -c:a ac3", ""),
        (".ts", ".ts", "-c:v libx264 -c:a aac", ""),
        (".ts", ".webm", "-c:v libx264 -c:a aac", ""),
        (".ts", ".mkv", "-c:v mpeg2video -c:a mp2", "-output_ts_offset 3600"),
        (".ts", ".mp4", "-c:v libx264 -c:a aac", "-mpegts_start_pid 0x300"),
        (".m2ts", ".m2ts", "-c:v libx264 -c:a ac3", ""),
    ],
)
def test_joined_recordings_keep_frame_rate_and_sync(
    tmp_path, suffix, output_suffix, options, second_options, has_audio
):
    source = create_joined_video(tmp_path, suffix, options, [0.4 * has_audio] * 3, second_options)
    output_path = tmp_path / f"out{output_suffix}"
    rewrite_video(source, output_path)
    assert np.diff(get_frame_times(output_path)) == pytest.approx([0.04] * 29, abs=0.002)
    for index in range(3 * has_audio):
        for start in (0.4 * index + 0.03, 0.4 * index + 0.33):
            assert measure_tone(output_path, start, start + 0.04) == pytest.approx(500 * (index + 1), abs=30)


def test_joined_recordings_keep_audio_longer_than_the_video(tmp_path):
    source = create_joined_video(tmp_path, ".ts", "-c:v libx264 -c:a mp2", (0.8, 0.4, 0.4))
    rewrite_video(source, tmp_path / "out.mkv")
    frame_times = get_frame_times(tmp_path / "out.mkv")
    assert frame_times[10] - frame_times[0] == pytest.approx(0.8, abs=0.06)
    assert measure_tone(tmp_path / "out.mkv", 0.7, 0.78) == pytest.approx(500, abs=30)
    assert measure_tone(tmp_path / "out.mkv", 0.86, 0.94) == pytest.approx(1000, abs=30)


def test_joined_recordings_stay_in_sync_after_a_silent_part(tmp_path):
    source = create_joined_video(tmp_path, ".vob", "-c:v mpeg2video -c:a ac3", (0.4, 0, 0.4))
    rewrite_video(source, tmp_path / "out.mkv")
    assert measure_tone(tmp_path / "out.mkv", 0.83, 0.87) == pytest.approx(1500, abs=30)


def test_program_stream_that_starts_between_frame_periods_keeps_its_audio_offset(tmp_path):
    source = create_video(tmp_path / "in.vob", "-c:v mpeg2video -c:a ac3 -muxpreload 0.5", audio_source="sine=d=0.4")
    assert rewrite_video(source, tmp_path / "out.vob").dropped_features == []
    offsets = []
    for path in (source, tmp_path / "out.vob"):
        video_start, audio_start = (float(probe_entries(path, "streams", name)[0]["start_time"]) for name in "va")
        offsets.append(video_start - audio_start)
    assert offsets[1] == pytest.approx(offsets[0], abs=0.001)


def test_joined_recordings_do_not_accumulate_audio_drift(tmp_path):
    source = create_joined_video(tmp_path, ".ts", "-c:v libx264 -c:a aac", [0.4])
    source.write_bytes(source.read_bytes() * 12)
    rewrite_video(source, tmp_path / "out.mp4")
    packet_count = len(probe_entries(tmp_path / "out.mp4", "packets", "a:0"))
    assert packet_count * 1024 / SAMPLE_RATE == pytest.approx(12 * 0.4, abs=0.07)


def test_audio_with_jittered_timestamps_keeps_every_packet(tmp_path):
    options = "-c:v libx264 -c:a libopus -bsf:a setts=ts=TS*0.9"
    source = create_video(tmp_path / "in.mkv", options, audio_source="sine=r=48000:d=1")
    rewrite_video(source, tmp_path / "out.mkv")
    assert len(probe_entries(tmp_path / "out.mkv", "packets", "a:0")) == len(probe_entries(source, "packets", "a:0"))


def test_video_gap_is_preserved_where_audio_continues(tmp_path):
    video_source = f"{TEST_PATTERN},setpts=PTS+gte(N\\,5)*12/TB"
    source = create_video(tmp_path / "in.ts", "-vsync 0 -c:v libx264 -bf 0", video_source, "sine=r=16000:d=12.4")
    rewrite_video(source, tmp_path / "out.mkv")
    assert np.diff(get_frame_times(tmp_path / "out.mkv"))[4] == pytest.approx(12.04, abs=0.002)


def test_matroska_timestamp_reset_keeps_frame_rate(tmp_path):
    source = create_video(tmp_path / "in.mkv", "-c:v libx264 -g 5 -bf 0 -cluster_time_limit 170 -write_crc32 0")
    data = source.read_bytes()
    cluster = data.rindex(b"\x1fC\xb6u")
    source.write_bytes(data[:cluster] + data[cluster:].replace(b"\xe7\x81\xc8", b"\xe7\x81\x00", 1))
    assert float(probe_entries(source, "packets")[5]["pts_time"]) == 0
    rewrite_video(source, tmp_path / "out.mkv")
    assert np.diff(get_frame_times(tmp_path / "out.mkv")) == pytest.approx([0.04] * 9)


def test_transport_stream_with_lost_packets_is_rejected(tmp_path):
    source = create_video(tmp_path / "in.ts", "-c:v libx264 -crf 1 -bf 0")
    position = int(probe_entries(source, "packets")[4]["pos"])
    data = source.read_bytes()
    source.write_bytes(data[: position + 188] + data[position + 2 * 188 :])
    with pytest.raises(InputError, match="damaged"):
        rewrite_video(source, tmp_path / "out.ts")


def create_edited_movie(path, audio_codec, segments):
    """Return 4 seconds with an edit list of (start, duration) pairs. Luma rises per frame, pitch per second."""
    video_source = "color=size=64x48:rate=10:duration=4,geq=lum=30+5*N:cb=128:cr=128"
    audio_source = f"aevalsrc=sin(2*PI*500*(1+floor(t))*t)/2:s={SAMPLE_RATE}:d=4"
    create_video(
        path, f"-c:v libx264 -video_track_timescale {SAMPLE_RATE} -c:a {audio_codec}", video_source, audio_source
    )

    def replace_entries(content):
        (delay,) = struct.unpack_from(">i", content, 12)
        entries = [(round(length * 1000), round(start * SAMPLE_RATE) + delay, 1 << 16) for start, length in segments]
        return struct.pack(">2I", 0, len(entries)) + b"".join(struct.pack(">3I", *entry) for entry in entries)

    path.write_bytes(transform_boxes(path.read_bytes(), (b"moov", b"trak", b"edts", b"elst"), replace_entries))
    return path


@pytest.mark.parametrize(
    ("audio_codec", "suffix", "segments"),
    [
        ("aac", ".mov", [(1.1, 0.8), (3.1, 0.8)]),
        ("aac", ".mkv", [(3.1, 0.8), (1.1, 0.8)]),
        ("aac", ".webm", [(1.1, 0.8), (3.1, 0.8)]),
        ("pcm_s16le", ".mov", [(1.1, 0.8), (3.1, 0.8)]),
        ("aac", ".mp4", [(3.1, 0.8)]),
    ],
)
def test_edit_list_yields_only_displayed_frames_and_audio(tmp_path, audio_codec, suffix, segments):
    source = create_edited_movie(tmp_path / "in.mov", audio_codec, segments)
    output_path = tmp_path / f"out{suffix}"
    rewrite_video(source, output_path)
    frame_indices = np.array([round(start * 10) + index for start, _ in segments for index in range(8)])
    expected_levels = (30 + 5 * frame_indices - 16) * 255 / 219
    assert decode_video(output_path).mean((1, 2, 3)) == pytest.approx(expected_levels, abs=2.5)
    assert np.diff(get_frame_times(output_path)) == pytest.approx([0.1] * (len(frame_indices) - 1), abs=0.002)
    for index, (start, _) in enumerate(segments):
        for time in (0.8 * index + 0.03, 0.8 * index + 0.73):
            assert measure_tone(output_path, time, time + 0.04) == pytest.approx(500 * (1 + int(start)), abs=30)
    options = ["-ignore_editlist", "1"] * (suffix in (".mov", ".mp4"))
    stored_samples = run_ffmpeg(*options, "-i", output_path, "-ar", SAMPLE_RATE, "-ac", "1", "-f", "u8", "-")
    assert len(stored_samples) / SAMPLE_RATE == pytest.approx(0.8 * len(segments), abs=0.07)


def get_field_orders(path):
    frames = probe_entries(path, "frames")
    return {("tff" if frame["top_field_first"] else "bff") if frame["interlaced_frame"] else None for frame in frames}


@pytest.mark.parametrize("field_order", ["tff", "bff"])
@pytest.mark.parametrize(
    ("name", "options", "output_suffix"),
    [
        ("in.mpg", "-c:v mpeg2video -flags +ildct+ilme", ".mpg"),
        ("in.mpg", "-c:v mpeg2video -flags +ildct+ilme", ".mp4"),
        ("in.ts", "-c:v libx264 -flags +ildct", ".ts"),
        ("in.mov", "-c:v prores_ks -flags +ildct", ".mov"),
        ("in.mov", "-c:v v210", ".mp4"),
        ("in.mkv", "-c:v ffv1", ".avi"),
    ],
)
def test_field_order_is_preserved(tmp_path, name, options, output_suffix, field_order):
    options += {"tff": " -top 1 -field_order tb", "bff": " -top 0 -field_order bt"}[field_order]
    source = create_video(tmp_path / name, options, f"{TEST_PATTERN},setfield={field_order}")
    output_path = tmp_path / f"out{output_suffix}"
    assert "interlacing" not in rewrite_video(source, output_path).dropped_features
    assert get_field_orders(output_path) == {field_order}


def test_field_order_is_swapped_by_an_odd_top_crop(tmp_path):
    source, _ = create_cropped_video(tmp_path, ".mp4", (0, 1, 64, 41), "-vf setfield=tff -flags +ildct")
    rewrite_video(source, tmp_path / "out.mp4")
    assert get_field_orders(tmp_path / "out.mp4") == {"bff"}


def test_interlacing_is_reported_where_the_output_cannot_store_it(tmp_path):
    source = create_video(tmp_path / "in.mpg", "-c:v mpeg2video -flags +ildct", f"{TEST_PATTERN},setfield=tff")
    assert rewrite_video(source, tmp_path / "out.wmv").dropped_features == ["interlacing"]


def test_progressive_video_stays_progressive(tmp_path):
    rewrite_video(create_video(tmp_path / "in.mpg", "-c:v mpeg2video"), tmp_path / "out.mpg")
    assert get_field_orders(tmp_path / "out.mpg") == {None}


@pytest.mark.parametrize(
    ("name", "options", "output_suffix"),
    [
        ("in.mov", "-c:v qtrle", ".mov"),
        ("in.mov", "-c:v png", ".mov"),
        ("in.mov", "-c:v prores_ks -pix_fmt yuva444p10le", ".mov"),
        ("in.mov", "-c:v prores_ks -pix_fmt yuva444p10le", ".webm"),
        ("in.mov", "-c:v qtrle", ".mkv"),
        ("in.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p", ".webm"),
        ("in.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p", ".mov"),
        ("in.webm", "-c:v libvpx-vp9 -pix_fmt yuva420p", ".avi"),
        ("in.webm", "-c:v libvpx -pix_fmt yuva420p -auto-alt-ref 0", ".webm"),
    ],
)
def test_alpha_is_preserved(tmp_path, name, options, output_suffix):
    output_path = tmp_path / f"out{output_suffix}"
    assert (
        "alpha"
        not in rewrite_video(create_video(tmp_path / name, options, TRANSPARENT_PATTERN), output_path).dropped_features
    )
    frames = decode_video(output_path, "rgba", "libvpx-vp9" if output_suffix == ".webm" else None)
    assert len(frames) == 10
    assert frames[:, :, :30, 3].max() < 8
    assert frames[:, :, 34:, 3].min() > 247
    assert frames[:, :, 36:, :2].mean() == pytest.approx(90, abs=5)


def test_alpha_that_starts_after_the_first_frame_is_preserved(tmp_path):
    video_source = TRANSPARENT_PATTERN.replace("255*gte(X,32)", "255*lt(N,5)")
    rewrite_video(create_video(tmp_path / "in.mov", "-c:v qtrle", video_source), tmp_path / "out.mov")
    assert decode_video(tmp_path / "out.mov", "rgba")[:, 0, 0, 3].tolist() == [255] * 5 + [0] * 5


@pytest.mark.parametrize(("name", "options"), [("in.mov", "-c:v qtrle"), ("in.webm", "-pix_fmt yuva420p")])
def test_hidden_background_is_white_where_the_output_has_no_alpha(tmp_path, name, options):
    assert rewrite_video(
        create_video(tmp_path / name, options, TRANSPARENT_PATTERN), tmp_path / "out.mp4"
    ).dropped_features == ["alpha"]
    frames = decode_video(tmp_path / "out.mp4")
    assert frames[:, :, :28].min() > 240
    assert frames[:, :, 36:, :2].mean() == pytest.approx(90, abs=5)


def test_opaque_alpha_channel_does_not_change_the_encoder(tmp_path):
    source = create_video(tmp_path / "in.mov", "-c:v qtrle -pix_fmt argb", f"{TEST_PATTERN},format=rgb24")
    assert rewrite_video(source, tmp_path / "out.mov").dropped_features == []
    assert probe_entries(tmp_path / "out.mov", "streams")[0]["codec_name"] == "h264"


def get_scheduling_policies():
    """Return the policy of every thread of this process, or an empty set on a platform without `/proc`."""
    status_lines = [path.read_text() for path in Path("/proc/self/task").glob("*/stat")]
    return {int(line.rpartition(")")[2].split()[38]) for line in status_lines}


def test_av1_encoder_leaves_the_scheduling_policy_unchanged(tmp_path):
    source = create_video(tmp_path / "in.mkv", "-c:v ffv1 -pix_fmt yuv420p10le -s 64x64")
    expected = get_scheduling_policies()
    with VideoReader(source) as reader, VideoWriter(reader, tmp_path / "out.webm") as writer:
        for frame in reader:
            writer.write(frame)
        assert get_scheduling_policies() == expected
    assert expected <= {os.SCHED_OTHER, os.SCHED_BATCH, os.SCHED_IDLE}
    assert os.sched_getscheduler(0) in expected
    assert probe_entries(tmp_path / "out.webm", "streams")[0]["codec_name"] == "av1"


def create_video_with_cover(directory, suffix):
    cover_path = directory / "cover.jpg"
    Image.new("RGB", (16, 16), "red").save(cover_path)
    path = directory / f"in{suffix}"
    options = ["-i", cover_path, "-map", "0", "-map", "1", "-disposition:v:1", "attached_pic"]
    if suffix == ".mkv":
        options = ["-attach", cover_path, "-metadata:s:t", "mimetype=image/jpeg"]
    run_ffmpeg("-i", create_video(directory / "video.mp4"), *options, "-c", "copy", path)
    return path, cover_path.read_bytes()


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("output_suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_cover_is_reported_whether_copied_or_dropped(tmp_path, suffix, output_suffix):
    source, cover = create_video_with_cover(tmp_path, suffix)
    output_path = tmp_path / f"out{output_suffix}"
    writer = rewrite_video(source, output_path)
    is_copied = cover in output_path.read_bytes()
    assert writer.unprocessed_previews == ["cover"] * is_copied
    assert ("cover (mjpeg)" in writer.dropped_features) != is_copied


def test_camera_thumbnail_in_user_data_is_reported(tmp_path):
    source = create_video(tmp_path / "in.mov")
    assert rewrite_video(source, tmp_path / "out.mov").unprocessed_previews == []
    Image.new("RGB", (16, 16), "red").save(tmp_path / "thumbnail.jpg")
    thumbnail = pack_box(b"CNTH", pack_box(b"CNDA", (tmp_path / "thumbnail.jpg").read_bytes()))
    append_box(source, (b"moov", b"udta"), thumbnail)
    assert rewrite_video(source, tmp_path / "out.mov").unprocessed_previews == ["thumbnail"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-c:v libvpx-vp9 -pix_fmt yuv420p10le", ("hevc", "Main 10", "hvc1")),
        ("-c:v libaom-av1 -cpu-used 8 -pix_fmt yuv420p10le", ("hevc", "Main 10", "hvc1")),
        ("-c:v libvpx-vp9 -pix_fmt yuv420p", ("h264", "High", "avc1")),
    ],
)
def test_webm_to_mp4_uses_hevc_above_8_bits(tmp_path, options, expected):
    rewrite_video(create_video(tmp_path / "in.webm", options), tmp_path / "out.mp4")
    (stream,) = probe_entries(tmp_path / "out.mp4", "streams")
    assert (stream["codec_name"], stream["profile"], stream["codec_tag_string"]) == expected


MASTERING_BOX = pack_box(b"mdcv", struct.pack(">8H2I", 13250, 34500, 7500, 3000, 34000, 16000, 15635, 16450, 10**7, 50))
LIGHT_LEVEL_BOX = pack_box(b"clli", struct.pack(">2H", 900, 300))
AMBIENT_BOX = pack_box(b"amve", struct.pack(">I2H", 3140000, 15635, 16450))


def create_hdr_video(path, encoder="libx265"):
    tags = "-color_primaries bt2020 -color_trc smpte2084 -colorspace bt2020nc"
    create_video(path, f"-c:v {encoder} -pix_fmt yuv420p10le -s 64x64 {tags}")
    return append_box(path, SAMPLE_ENTRY_PATH, MASTERING_BOX + LIGHT_LEVEL_BOX + AMBIENT_BOX)


@pytest.mark.parametrize(
    ("encoder", "suffix"),
    [
        ("libx265", ".mov"),
        ("libx264", ".mp4"),
        ("libx265", ".mkv"),
        ("libx265", ".ts"),
        ("libx265", ".webm"),
    ],
)
def test_hdr_metadata_is_preserved_or_reported(tmp_path, encoder, suffix):
    output_path = tmp_path / f"out{suffix}"
    dropped_features = rewrite_video(create_hdr_video(tmp_path / "in.mp4", encoder), output_path).dropped_features
    is_movie = suffix in (".mov", ".mp4")
    assert [label for label in dropped_features if "HDR" in label] == ["HDR ambient viewing environment"] * (
        not is_movie
    )
    section = "streams" if encoder == "libx264" else "frames"  # Before version 6.1, ffprobe skips these SEI in H.264.
    entries = probe_entries(output_path, section)[0]["side_data_list"]
    side_data = {key: value for entry in entries for key, value in entry.items()}
    assert (side_data["max_content"], side_data["max_average"]) == (900, 300)
    expected = {"red_x": 0.68, "green_y": 0.69, "blue_x": 0.15, "max_luminance": 1000, "min_luminance": 0.005}
    actual = {key: np.divide(*map(int, side_data[key].split("/"))) for key in expected}
    assert actual == pytest.approx(expected, abs=1e-4)
    if is_movie:
        assert MASTERING_BOX + LIGHT_LEVEL_BOX + AMBIENT_BOX in output_path.read_bytes()
        assert b"amve" in run_tool("exiftool", "-v2", output_path)


def test_hdr_metadata_is_written_into_the_h264_bitstream(tmp_path):
    rewrite_video(create_hdr_video(tmp_path / "in.mp4", "libx264"), tmp_path / "out.mkv")
    bitstream = run_ffmpeg("-i", tmp_path / "out.mkv", "-c", "copy", "-f", "h264", "-").replace(b"\0\0\3", b"\0\0")
    assert bytes([137, 24]) + MASTERING_BOX[8:] in bitstream  # The SEI payload's type and size.
    assert bytes([144, 4]) + LIGHT_LEVEL_BOX[8:] in bitstream


def test_hdr_metadata_is_reported_where_the_encoder_cannot_store_it(tmp_path):
    source = create_video(tmp_path / "in.mov", "-c:v prores_ks")
    append_box(source, SAMPLE_ENTRY_PATH, MASTERING_BOX + LIGHT_LEVEL_BOX)
    assert rewrite_video(source, tmp_path / "out.mov").dropped_features == []
    assert rewrite_video(source, tmp_path / "out.mkv").dropped_features == [
        "HDR mastering metadata",
        "HDR content light level",
    ]


@pytest.mark.parametrize(
    ("name", "encoder", "pixel_format", "expected_codec"),
    [
        ("in.avi", "ffv1", "yuv420p", "ffv1"),
        ("in.avi", "ffv1", "bgr0", "ffv1"),
        ("in.avi", "ffv1", "gbrp16le", "ffv1"),
        ("in.avi", "ffv1", "gray", "ffv1"),
        ("in.avi", "huffyuv", "yuv422p", "huffyuv"),
        ("in.avi", "huffyuv", "rgb24", "huffyuv"),
        ("in.avi", "utvideo", "gbrp", "utvideo"),
        ("in.avi", "png", "rgb48be", "png"),
        ("in.avi", "rawvideo", "bgr24", "ffv1"),
        ("in.avi", "rawvideo", "yuyv422", "ffv1"),
        ("in.avi", "v210", "yuv422p10le", "ffv1"),
        ("in.avi", "libx264 -qp 0", "yuv420p", "h264"),
        ("in.avi", "libx264rgb -qp 0", "rgb24", "ffv1"),
        ("in.mkv", "ffv1 -colorspace bt709", "yuv420p", "h264"),
    ],
)
def test_lossless_video_in_avi_stays_bit_exact(tmp_path, name, encoder, pixel_format, expected_codec):
    source = create_video(tmp_path / name, f"-c:v {encoder} -pix_fmt {pixel_format} -fflags +bitexact")
    assert rewrite_video(source, tmp_path / "out.avi").dropped_features == []
    assert probe_entries(tmp_path / "out.avi", "streams")[0]["codec_name"] == expected_codec
    raw_options = ("-pix_fmt", pixel_format.replace("bgr0", "rgb24"), "-vsync", "0", "-f", "md5", "-")
    assert run_ffmpeg("-i", tmp_path / "out.avi", *raw_options) == run_ffmpeg("-i", source, *raw_options)
