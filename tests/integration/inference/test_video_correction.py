"""`VideoCorrector`, the temporal filter, and the correction of video files."""

import copy
import dataclasses
from typing import NamedTuple

import av
import numpy as np
import pytest

import tf_faces
from tf_faces.detection.face import Face
from tf_faces.detection.tracker import TrackedFrame
from tf_faces.evaluation.metrics import compute_psnr
from tf_faces.geometry.images import compute_log_gain
from tf_faces.inference.compositing import apply_corrections
from tf_faces.inference.face_corrector import CorrectionSettings
from tf_faces.inference.generator_runtime import GeneratorRuntime, Prediction
from tf_faces.inference.image_processor import get_corrections
from tf_faces.inference.litert_backend import LiteRtBackend
from tf_faces.inference.temporal_filter import CorrectedCrop, smooth_gain_temporally
from tf_faces.inference.video_corrector import VideoCorrector
from tf_faces.jobs import remove_file
from tf_faces.media.still_image import Photo
from tf_faces.workers import WORKER_COUNT


class VideoProperties(NamedTuple):
    frame_count: int
    audio_packets: list[bytes]
    duration: float


def read_frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def read_video_properties(path):
    with av.open(path) as container:
        packets = container.demux(audio=0) if container.streams.audio else []
        audio_packets = [bytes(packet) for packet in packets if packet.size]
    with av.open(path) as container:
        times = [frame.time for frame in container.decode(video=0)]
    return VideoProperties(len(times), audio_packets, times[-1] - times[0])


def create_scene(images, landmarks, track_number=0):
    """Return tracked frames that start with a scene cut and contain one face."""
    return [
        TrackedFrame(Photo.from_array(image.copy()), {track_number: Face(landmarks)}, index == 0)
        for index, image in enumerate(images)
    ]


def correct_frames(backend, frames, force=False, **options):
    images = []
    for image, results in VideoCorrector(backend, CorrectionSettings(force=force), **options)(frames):
        apply_corrections(image, get_corrections(results))
        images.append(image.to_array())
    return images


def test_video_corrector_removes_a_brief_shadow_without_ghosting(backend, shadowed, clean, landmarks):
    results = correct_frames(backend, create_scene([clean] * 8 + [shadowed] * 2 + [clean] * 8, landmarks))
    assert compute_psnr(results[8], clean) > compute_psnr(shadowed, clean) + 4
    for result in results[:8] + results[10:]:
        np.testing.assert_array_equal(result, clean)


def test_compact_shares_no_features_between_frames(backend, shadowed, clean, landmarks):
    before_clean = correct_frames(backend, create_scene([shadowed, clean], landmarks), use_temporal_filter=False)[0]
    alone = correct_frames(backend, create_scene([shadowed], landmarks), use_temporal_filter=False)[0]
    np.testing.assert_array_equal(before_clean, alone)


@pytest.mark.parametrize("use_sharing", [True, False])
def test_paper_architecture_uses_other_frames_only_with_sharing(backend, shadowed, clean, landmarks, use_sharing):
    # The bundled network has the paper's stages, and runs much faster.
    config = dataclasses.replace(backend.generator_config, architecture="paper")
    paper_backend = copy.copy(backend)
    paper_backend.generator_config = config
    options = {"use_sharing": use_sharing, "use_temporal_filter": False}
    before_clean = correct_frames(paper_backend, create_scene([shadowed, clean], landmarks), **options)[0]
    before_shadowed = correct_frames(paper_backend, create_scene([shadowed, shadowed], landmarks), **options)[0]
    assert np.array_equal(before_clean, before_shadowed) != use_sharing


def test_smooth_gain_temporally_completes_a_partial_gain_from_clean_frames(backend, shadowed, clean, landmarks):
    crop, shadowed_crop = backend.generator.read_crop(Photo.from_array(shadowed), landmarks)
    _, clean_crop = backend.generator.read_crop(Photo.from_array(clean), landmarks)
    expected_gain = compute_log_gain(shadowed_crop, clean_crop)
    prediction = Prediction(crop, landmarks, shadowed_crop, 0.8 * expected_gain)
    clean_prediction = dataclasses.replace(prediction, image=clean_crop, log_gain=np.zeros_like(expected_gain))
    current = CorrectedCrop.from_prediction(prediction)
    window = [current] + [CorrectedCrop.from_prediction(clean_prediction)] * 4

    smoothed = smooth_gain_temporally(prediction, current, window)

    initial_error = np.abs(prediction.log_gain - expected_gain).mean()
    assert np.abs(smoothed.log_gain - expected_gain).mean() < 0.5 * initial_error


def test_video_corrector_keeps_no_state_across_a_scene_cut(backend, shadowed, clean, landmarks):
    both_scenes = create_scene([clean] * 5, landmarks) + create_scene([shadowed] * 4, landmarks, track_number=1)
    second_scene = create_scene([shadowed] * 4, landmarks, track_number=1)
    np.testing.assert_array_equal(correct_frames(backend, both_scenes)[5:], correct_frames(backend, second_scene))


def test_video_corrector_fades_a_face_that_enters_and_leaves(backend, shadowed, landmarks):
    frames = create_scene([shadowed] * 20, landmarks)
    indexes_without_face = [0, 1, 18, 19]
    for index in indexes_without_face:
        frames[index].faces.clear()
    increases = np.array([(result.astype(int) - shadowed).sum() for result in correct_frames(backend, frames)])
    assert not increases[indexes_without_face].any()
    assert (np.diff(increases[1:8]) > 0).all()
    assert (np.diff(increases[12:19]) < 0).all()
    assert increases[2] < 0.25 * increases[10]


@pytest.mark.parametrize("force", [True, False])
def test_video_corrector_runs_each_stage_at_most_once_and_bounds_its_buffers(
    backend, clean, landmarks, force, monkeypatch
):
    frame_count = 70
    signature_calls = []
    read_indexes = []

    def record_signature_call(signature, inputs):
        signature_calls.append(signature)
        return backend.generator.run(signature, inputs)

    def generate_frames():
        for index in range(frame_count):
            read_indexes.append(index)
            yield TrackedFrame(Photo.from_array(clean), {0: Face(landmarks)}, index == 0)

    recording_backend = LiteRtBackend(GeneratorRuntime(backend.generator_config, record_signature_call))
    monkeypatch.setattr(recording_backend, "refine_shadow_gain", lambda inputs, _: inputs["change"])  # For speed.
    corrector = VideoCorrector(recording_backend, CorrectionSettings(force=force))
    for output_index, _ in enumerate(corrector(generate_frames())):
        assert len(read_indexes) - output_index <= 9 + WORKER_COUNT
        assert len(corrector._tracks[0].observations) <= 15
    assert sorted(signature_calls) == sorted(["stage0", "stage1", "stage2"] * frame_count * force)


def test_video_corrector_classifies_every_eighth_frame_and_reuses_the_logit(backend, shadowed, landmarks, monkeypatch):
    logits = []
    classify_face = backend.classify_face

    def record_classification(*inputs):
        logits.append(classify_face(*inputs))
        return logits[-1]

    monkeypatch.setattr(backend, "classify_face", record_classification)
    corrector = VideoCorrector(backend, CorrectionSettings(strength=0))
    decisions = [results[0].has_shadow for _, results in corrector(create_scene([shadowed] * 17, landmarks))]
    assert len(logits) == 3
    assert decisions == [True] * 17


def test_remove_processes_each_face_and_writes_mask_and_comparison_videos(tmp_path, cli, write_clip, shadowed, clean):
    images = [np.roll(np.hstack([shadowed, clean]), shift, axis=1) for shift in range(8)]
    video_path = write_clip(tmp_path / "clip.mp4", images)
    completed_process = cli("remove", video_path, "--mask", "--compare", "--report")
    assert completed_process.returncode == 0
    assert len(completed_process.stdout.splitlines()) == 2

    input_frames = read_frames(video_path)
    result_frames = read_frames(tmp_path / "clip_deshadowed.mp4")
    mask_frames = read_frames(tmp_path / "clip_deshadowed_mask.mp4")
    comparison_frames = read_frames(tmp_path / "clip_deshadowed_compare.mp4")
    assert [len(result_frames), len(mask_frames), len(comparison_frames)] == [8, 8, 8]
    assert compute_psnr(result_frames[0][:, :300], clean) > compute_psnr(input_frames[0][:, :300], clean) + 3
    assert mask_frames[0][:, :300].max() > 240
    assert mask_frames[0][:, 310:].max() < 8
    assert compute_psnr(comparison_frames[0], np.hstack([input_frames[0], result_frames[0]])) > 32


def test_remove_shadows_from_file_writes_the_frames_before_the_first_shadow(tmp_path, write_clip, shadowed, clean):
    images = [np.roll(clean, shift, axis=1) for shift in range(14)] + [shadowed] * 12
    video_path = write_clip(tmp_path / "clip.mp4", images)
    assert tf_faces.remove_shadows_from_file(video_path).changed

    input_frames = read_frames(video_path)
    result_frames = read_frames(tmp_path / "clip_deshadowed.mp4")
    assert len(result_frames) == 26
    assert min(map(compute_psnr, input_frames[:14], result_frames[:14], strict=True)) > 36
    assert compute_psnr(result_frames[-1], clean) > compute_psnr(input_frames[-1], clean) + 3


def test_interrupted_remove_leaves_no_files(tmp_path, cli, write_clip, shadowed, monkeypatch):
    video_path = write_clip(tmp_path / "clip.mp4", [shadowed] * 6)
    call_count = 0

    def interrupt_fourth_call(*_):
        nonlocal call_count
        call_count += 1
        if call_count == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(remove_file, "apply_corrections", interrupt_fourth_call)
    assert cli("remove", video_path).returncode == 130
    assert list(tmp_path.iterdir()) == [video_path]


@pytest.mark.parametrize("name", ["bbaf2n.mpg", "brother.mkv"])
def test_remove_shadows_from_file_preserves_frame_count_audio_and_duration(tmp_path, data, name):
    outcome = tf_faces.remove_shadows_from_file(data / "video" / name, tmp_path / "out.mkv")
    expected = read_video_properties(data / "video" / name)
    actual = read_video_properties(tmp_path / "out.mkv")
    assert outcome.faces
    assert actual.frame_count == expected.frame_count
    assert actual.audio_packets == expected.audio_packets
    assert abs(actual.duration - expected.duration) < expected.duration / expected.frame_count
