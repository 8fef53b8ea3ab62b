"""What a video's outputs show of content that is not corrected: transparent pixels and cover art."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.usefixtures("working_directory")


def write_transparent_video(path):
    """Write two 64 x 48 frames whose left half is fully transparent red, and whose right half is opaque grey."""
    pixels = np.full((48, 64, 4), (90, 90, 90, 255), np.uint8)
    pixels[:, :32] = (255, 0, 0, 0)
    with av.open(path, "w") as container:
        stream = container.add_stream("qtrle", 25, width=64, height=48, pix_fmt="argb")
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")))
        container.mux(stream.encode())


def read_frames(path):
    """Return the frames as RGB, with shape (frame_count, height, width, 3)."""
    with av.open(path) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def assert_composited_over_white(frames):
    assert frames.shape == (2, 48, 64, 3)
    assert frames[:, :, :28].min() > 240
    assert frames[:, :, 36:60].mean() == pytest.approx(90, abs=5)


def test_light_preview_hides_transparent_pixels(cli):
    write_transparent_video("a.mov")
    assert cli("light", "a.mov", "--preview=out").returncode == 0
    assert_composited_over_white(read_frames("out/a.mov.light.mp4"))


def test_comparison_hides_transparent_pixels(cli):
    write_transparent_video("a.mov")
    assert cli("remove", "a.mov", "--compare").returncode == 0
    before, after = np.split(read_frames("a_deshadowed_compare.mov"), 2, axis=2)
    assert_composited_over_white(before)
    assert_composited_over_white(after)


def test_photo_side_files_hide_transparent_pixels(cli, shadowed):
    alpha = np.full(shadowed.shape[:2], 255, np.uint8)
    alpha[-40:] = 0
    Image.fromarray(np.dstack([shadowed, alpha])).save("a.png")
    assert cli("remove", "a.png", "--compare").returncode == 0
    assert cli("light", "a.png", "--preview=previews").returncode == 0
    for path in ("a_deshadowed_compare.png", "previews/a.png.light.png"):
        assert (np.array(Image.open(path))[-30:] == 255).all()


def test_remove_reports_copied_cover(cli, write_clip, shadowed):
    write_clip("clip.mp4", [shadowed] * 2)
    Image.fromarray(shadowed).save("cover.jpg")
    cover = Path("cover.jpg").read_bytes()
    with av.open("clip.mp4") as source, av.open("a.mkv", "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        container.add_attachment("cover.jpg", "image/jpeg", cover)
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                container.mux(packet)
    process = cli("remove", "a.mkv", "--force")
    assert cover in Path("a_deshadowed.mkv").read_bytes()
    assert "its cover is kept and still has the shadow" in process.stderr
