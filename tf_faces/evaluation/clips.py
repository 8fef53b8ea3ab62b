"""Video evaluation: synthetic shadows move across real clips, which gives exact ground truth and shadow masks."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tf_faces.errors import InputError, prefix_errors
from tf_faces.evaluation import metrics
from tf_faces.evaluation.common import ContactSheet, Report, Row, compute_means, extract_paper_crops
from tf_faces.inference.compositing import FaceResult, apply_corrections
from tf_faces.inference.image_processor import ImageProcessor, get_corrections
from tf_faces.media.colour import convert_dtype
from tf_faces.media.frame import Frame
from tf_faces.media.media_types import get_media_type
from tf_faces.media.still_image import Photo
from tf_faces.media.video_reader import VideoReader
from tf_faces.synthesis.video_shadows import SFW_OCCLUDERS, cast_shadow, compute_sweep_offset, sample_named_shadow

FrameResults = Iterator[tuple[Frame, list[FaceResult]]]

# Each method adds one stage to the previous one. The last is what `remove` runs.
METHODS: dict[str, Callable[[ImageProcessor, Iterable[Frame]], FrameResults]] = {
    "untouched": lambda _, frames: ((frame, []) for frame in frames),
    "frame_by_frame": lambda processor, frames: ((frame, processor.process_image(frame)) for frame in frames),
    "tracking": lambda processor, frames: processor.process_video(frames, use_sharing=False, use_temporal_filter=False),
    "sharing": lambda processor, frames: processor.process_video(frames, use_temporal_filter=False),
    "steadying": lambda processor, frames: processor.process_video(frames),
}
_SWEEP_PERIODS = (1.5, 3.0, 6.0)  # Seconds for a shadow to cross the face and return.


@dataclasses.dataclass(frozen=True)
class _FrameSample:
    """A frame with a synthetic shadow, and its ground truth in the paper's 256 × 256 crop."""

    shadowed_frame: Frame
    landmarks: np.ndarray  # 68 × 2, in frame pixels, tracked before the shadow was added.
    face_mask: np.ndarray  # Boolean.
    shadow_mask: np.ndarray  # Boolean.
    target: np.ndarray  # sRGB in [0, 1].


def evaluate_clips(path: Path, processor: ImageProcessor, frame_count: int) -> Report:
    """Score each of `METHODS` on each clip. Successive clips cycle through the occluders and sweep periods.

    Args:
        path: a video without shadows, or a directory of them. A clip that does not start with a face is skipped.
        processor: the shadow remover to score.
        frame_count: the maximum number of frames to use from the start of each clip.

    Returns:
        A report with one row for each clip and method, and each method's mean `psnr`, `auc` and `flicker`.
    """
    candidate_paths = sorted(path.rglob("*")) if path.is_dir() else [path]
    clip_paths = [candidate for candidate in candidate_paths if get_media_type(candidate) == "video"]
    rows: list[Row] = []
    sheet = ContactSheet()
    for clip_index, clip_path in enumerate(clip_paths):
        occluder = SFW_OCCLUDERS[clip_index % len(SFW_OCCLUDERS)]
        samples = _create_samples(clip_path, clip_index, occluder, processor, frame_count)
        if len(samples) < 2:
            continue
        middle_crops = {}
        for name, method in METHODS.items():
            results = method(processor, (sample.shadowed_frame.copy() for sample in samples))
            scores, middle_crops[name] = _score_frames(samples, results)
            rows.append({"file": clip_path.name, "occluder": occluder, "method": name, **scores})
        crops = [middle_crops[name] for name in ("untouched", "frame_by_frame", "steadying")]
        crops.append(samples[len(samples) // 2].target)
        caption = f"{clip_path.name}: input | frame by frame | result | truth"
        sheet.add_strip([convert_dtype(crop, np.uint8) for crop in crops], caption)
    if not rows:
        raise InputError(f"{path}: no videos with a face to score")
    summary = {name: compute_means([row for row in rows if row["method"] == name]) for name in METHODS}
    return Report(summary, rows, sheet.render_image())


def _create_samples(
    path: Path, clip_index: int, occluder: str, processor: ImageProcessor, frame_count: int
) -> list[_FrameSample]:
    """Cast a moving shadow on the largest face of the first frame, until its track ends."""
    rng = np.random.default_rng(clip_index)
    shadow = sample_named_shadow(occluder, rng)
    direction = rng.uniform(0, 2 * np.pi)
    period = _SWEEP_PERIODS[clip_index % len(_SWEEP_PERIODS)]
    samples = []
    with prefix_errors(path), VideoReader(path) as reader:
        for tracked_frame in processor.face_source.track_faces(itertools.islice(reader, frame_count)):
            if 0 not in tracked_frame.faces:
                break
            frame = tracked_frame.image.copy()
            landmarks = tracked_frame.faces[0].landmarks
            offset = compute_sweep_offset(frame.time, direction, period)
            matte = cast_shadow(frame, landmarks, shadow.apply_offset(offset))
            region, (target, matte_crop) = extract_paper_crops(landmarks, tracked_frame.image, Photo.from_array(matte))
            samples.append(_FrameSample(frame, landmarks, region > 0.5, matte_crop[..., 0] > 0.5, target))
    return samples


def _score_frames(samples: Sequence[_FrameSample], results: FrameResults) -> tuple[Row, np.ndarray]:
    """Return the mean scores inside the face mask, and the corrected crop of the middle frame."""
    rows = []
    previous_error = None
    middle_crop = np.zeros(0)
    for index, (frame, face_results) in enumerate(results):
        apply_corrections(frame, get_corrections(face_results))
        sample = samples[index]
        face_mask = sample.face_mask
        _, (before, after) = extract_paper_crops(sample.landmarks, sample.shadowed_frame, frame)
        shadow_score = metrics.compute_shadow_score(after, before, face_mask)
        row = {
            "psnr": metrics.compute_psnr(255 * after[face_mask], 255 * sample.target[face_mask]),
            "auc": metrics.compute_auc(shadow_score[face_mask], sample.shadow_mask[face_mask]),
        }
        error = 255 * (after - sample.target)
        if previous_error is not None:
            row["flicker"] = float(np.abs(error - previous_error)[face_mask].mean())
        previous_error = error
        rows.append(row)
        if index == len(samples) // 2:
            middle_crop = after
    return compute_means(rows), middle_crop
