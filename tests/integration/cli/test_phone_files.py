"""The command line on files that phones, cameras and browsers write. `--force` bypasses the gate."""

import shutil

import av
import numpy as np
import pytest
import pyvips
from PIL import ExifTags, Image

from tf_faces.media.photo_reader import read_photo
from tf_faces.media.photo_writer import write_photo


@pytest.fixture
def sample_factory(data, tmp_path, shadowed):
    """Copy a sample file and insert a shadowed face, which the samples lack. Returns the path of the copy."""

    def copy_with_face(name):
        photo = read_photo(data / "cases" / name)
        face = photo.orientation.to_stored(shadowed)
        photo.pixels[:300, :300] = face
        write_photo(photo, tmp_path / name)
        return tmp_path / name

    return copy_with_face


@pytest.mark.parametrize("name", ["motion.jpg", "samsung.jpg", "real_motion.jpg", "real_motion.heic"])
def test_remove_keeps_motion_clip_and_reports_it_as_unprocessed(cli, data, tmp_path, sample_factory, name):
    process = cli("remove", sample_factory(name), f"--output={tmp_path}/out", "--force")
    original = (data / "cases" / name).read_bytes()
    assert "motion clip is kept and still has the shadow" in process.stderr
    assert original[original.rindex(b"ftyp") :][:5000] in (tmp_path / "out" / name).read_bytes()


def test_remove_reports_dropped_motion_clip(cli, data, tmp_path):
    process = cli("remove", data / "cases/motion.jpg", f"--output={tmp_path}/a.png", "--force")
    assert "not kept: motion clip" in process.stderr
    assert "is kept" not in process.stderr


def test_remove_keeps_gain_map(cli, data, tmp_path, sample_factory):
    name = "real_ultra_hdr.jpg"
    assert "wrote" in cli("remove", sample_factory(name), f"--output={tmp_path}/out", "--force").stderr
    before, after = (pyvips.Image.uhdrload(str(directory / name)) for directory in (data / "cases", tmp_path / "out"))
    assert after.get("gainmap-data") == before.get("gainmap-data")


def test_remove_processes_or_reports_unusual_files(cli, data, tmp_path):
    expected_outputs = ["00001.MTS", "cover.mkv", "grows.webm", "half_d1.mp4", "no_end_marker.jpg", "tagged.mp4"]
    expected_messages = {"flat.psd": "skipped", "cut.mkv": "truncated", "grows.webm": "scaled"}
    (tmp_path / "in").mkdir()
    for name in {*expected_outputs, *expected_messages}:
        shutil.copy(data / "cases" / name, tmp_path / "in")
    process = cli("remove", tmp_path / "in", f"--output={tmp_path}/out", "--force")
    lines = dict(line.split(": ", 1) for line in process.stderr.splitlines())
    assert process.returncode == 1
    assert lines["tf-faces"] == "6 changed, 1 failed, 1 skipped"
    for name, message in expected_messages.items():
        assert message in lines[str(tmp_path / "in" / name)]
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == expected_outputs
    with av.open(tmp_path / "in/cover.mkv") as source, av.open(tmp_path / "out/cover.mkv") as result:
        assert [stream.type for stream in result.streams] == [stream.type for stream in source.streams]
    with av.open(tmp_path / "in/tagged.mp4") as source, av.open(tmp_path / "out/tagged.mp4") as result:
        assert all(result.metadata[key] == source.metadata[key] for key in ("make", "model"))


def test_auxiliary_video_outputs_omit_location_and_mask_omits_audio(cli, tmp_path, shadowed):
    source = tmp_path / "a.mov"
    location = "+48.8577+002.2950/"
    with av.open(source, "w") as container:
        container.metadata["location"] = location
        video = container.add_stream("libx264", 25, width=300, height=300)
        audio = container.add_stream("aac", 8000)
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 1024), np.float32), "fltp", "stereo")
        silence.sample_rate = 8000
        for frame in (av.VideoFrame.from_ndarray(shadowed, "rgb24"), None):
            container.mux(video.encode(frame))
        container.mux([*audio.encode(silence), *audio.encode()])
    assert cli("remove", source, f"--output={tmp_path}/out", "--force", "--mask", "--compare").returncode == 0
    assert cli("light", source, f"--preview={tmp_path}/out").returncode == 0
    for name in ("a.mov", "a_mask.mov", "a_compare.mov", "a.mov.light.mp4"):
        path = tmp_path / "out" / name
        with av.open(path) as result:
            has_location = location.encode() in path.read_bytes() or "location" in result.metadata
            assert has_location == (name == "a.mov")
            assert bool(result.streams.audio) == (name != "a_mask.mov")


def test_auxiliary_photo_outputs_omit_metadata(cli, tmp_path, shadowed):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Anna Private"
    Image.fromarray(shadowed).save(tmp_path / "a.jpg", exif=exif, comment="Anna Private")
    cli("remove", tmp_path / "a.jpg", f"--output={tmp_path}/out", "--force", "--mask", "--compare")
    cli("light", tmp_path / "a.jpg", f"--preview={tmp_path}/out")
    has_author = {path.name: b"Anna" in path.read_bytes() for path in (tmp_path / "out").glob("a*")}
    assert has_author == {"a.jpg": True, "a_mask.png": False, "a_compare.jpg": False, "a.jpg.light.png": False}
