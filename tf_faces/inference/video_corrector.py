"""Correcting the faces of a video, with temporal smoothing and, for the paper's generator, temporal sharing.

The gate runs on each frame as it arrives. The generator runs lazily, some frames later, and only on the
frames that a correction depends on. `FaceCorrector` then refines the smoothed gain, as it does for a photo.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tf_faces.detection.face import Face
from tf_faces.detection.tracker import TrackedFrame
from tf_faces.geometry.crop import Crop
from tf_faces.inference.compositing import Correction, FaceResult, create_correction
from tf_faces.inference.face_corrector import CorrectionSettings, FaceCorrector
from tf_faces.inference.generator_runtime import SHARING_STAGES, FrameState, Prediction
from tf_faces.inference.litert_backend import ImageCrops, LiteRtBackend
from tf_faces.inference.temporal_filter import CorrectedCrop, smooth_gain_temporally
from tf_faces.inference.tuning import TUNING
from tf_faces.media.image_buffer import ImageBuffer
from tf_faces.workers import map_on_shared_pool

SHARING_WINDOW_OFFSETS = (-8, -6, -4, -2, 0, 1, 3, 5, 7, 9)  # The frames that share features, as in the paper.
# The largest offset of a sharing window that is shifted at either end of a track.
_SHARING_WINDOW_EXTENT = SHARING_WINDOW_OFFSETS[-1] - SHARING_WINDOW_OFFSETS[0]
_FILTER_WINDOW_OFFSETS = range(-7, 8)  # The temporal filter's frames. A sparse window is faster, but flickers more.

_CLASSIFICATION_INTERVAL = 8  # The frames for which a track reuses the classifier's logit.
_HARSHNESS_INTERVAL = 32  # The same for its second output. Fill light moves to a new value over as many frames.

_FaceTask = Callable[[], FaceResult]  # Smooths and refines one gain. It reads no state, so any thread can run it.


@dataclasses.dataclass
class _Observation:
    """One face in one frame, and the generator's cached work on it.

    Attributes:
        image: the generator's input: the sRGB values of `crop`, size × size × 3.
        logit: the gate's logit for this frame alone.
        is_rejected: whether the screener ruled out a shadow, so that hysteresis must not correct this frame.
        harshness: the factor on fill light, from 0 to 1.
        state: None until the generator's stage 0 has run.
        completed_stage: the last stage that has run on `state`.
        result: None until the last stage has run.
    """

    face: Face
    crop: Crop
    image: np.ndarray
    logit: float
    is_rejected: bool
    harshness: float
    state: FrameState | None = None
    completed_stage: int = 0
    result: tuple[Prediction, CorrectedCrop] | None = None


@dataclasses.dataclass
class _Track:
    """The state of one face over consecutive frames. Indexes count the frames of the video.

    Attributes:
        fades_in: whether the face appeared within a scene, and not at a scene cut.
        fades_out: whether it disappeared within a scene.
        hysteresis: the factor on TUNING.hysteresis_logit, from 0 to 1.
        harshness: the last frame's factor on fill light.
        measured_harshness: the latest measurement, which `harshness` approaches.
        screened_index: the last frame that passed the screener.
        classified_index: the last frame on which the classifier ran.
        classified_logit: the classifier's result on that frame.
        observations: by frame index, for the frames that are still needed.
    """

    first_index: int
    last_index: int
    fades_in: bool
    fades_out: bool = False
    hysteresis: float = 0.0
    harshness: float = 0.0
    measured_harshness: float = 0.0
    screened_index: int | None = None
    classified_index: float = -math.inf
    classified_logit: float = 0.0
    observations: dict[int, _Observation] = dataclasses.field(default_factory=dict)

    def compute_fade_weight(self, index: int) -> float:
        """Return the factor on the correction of frame `index`, which is below 1 near the ends of the track."""
        fade_in_weight = (index - self.first_index + 1) / TUNING.fade_frame_count if self.fades_in else 1
        fade_out_weight = (self.last_index - index + 1) / TUNING.fade_frame_count if self.fades_out else 1
        return min(1, fade_in_weight, fade_out_weight)

    def compute_smoothed_logit(self, index: int, window_indexes: list[int]) -> float:
        """Return the logit of frame `index`, filtered so that no single frame switches the correction on or off."""
        adjacent_logits = [self.observations[other].logit for other in window_indexes if abs(other - index) <= 1]
        window_logits = [self.observations[other].logit for other in window_indexes]
        return float(max(np.median(adjacent_logits), np.percentile(window_logits, TUNING.logit_percentile)))


def _run_face_tasks[ImageT](frame: tuple[ImageT, list[_FaceTask]]) -> tuple[ImageT, list[FaceResult]]:
    image, tasks = frame
    return image, [task() for task in tasks]


def get_sharing_window(index: int, first_index: int, last_index: int) -> list[int]:
    """Return the indexes of the frames that share features with frame `index`, including that frame.

    The window is shifted to stay within the track, whose frames are `first_index` to `last_index` inclusive.
    """
    centre = max(min(index, last_index - SHARING_WINDOW_OFFSETS[-1]), first_index - SHARING_WINDOW_OFFSETS[0])
    return sorted({index, *(min(centre + offset, last_index) for offset in SHARING_WINDOW_OFFSETS)})


@dataclasses.dataclass
class VideoCorrector:
    """Computes the corrections of one video; create another for the next. No face runs through a stage twice.

    Attributes:
        backend: the networks.
        settings: the requested correction.
        use_sharing: whether a generator that can share features between frames does so.
        use_temporal_filter: whether the gain and the gate's decision are smoothed over time.
    """

    backend: LiteRtBackend
    settings: CorrectionSettings
    use_sharing: bool = True
    use_temporal_filter: bool = True
    _tracks: dict[int, _Track] = dataclasses.field(default_factory=dict)

    def __call__[ImageT: ImageBuffer](
        self, frames: Iterable[TrackedFrame[ImageT]]
    ) -> Iterator[tuple[ImageT, list[FaceResult]]]:
        """Yield each frame's unmodified image and its faces' results, once the frames that they depend on are read."""
        return map_on_shared_pool(_run_face_tasks, self._create_face_tasks(frames))

    def _create_face_tasks[ImageT: ImageBuffer](
        self, frames: Iterable[TrackedFrame[ImageT]]
    ) -> Iterator[tuple[ImageT, list[_FaceTask]]]:
        """Run the steps that depend on the order of the frames, and yield each frame with the remaining ones."""
        delay = _FILTER_WINDOW_OFFSETS[-1] + self._is_sharing * len(SHARING_STAGES) * _SHARING_WINDOW_EXTENT
        buffered_frames: collections.deque[TrackedFrame[ImageT]] = collections.deque()
        for input_index, input_frame in enumerate(itertools.chain(frames, [None] * delay)):
            if input_frame is not None:
                buffered_frames.append(input_frame)
                self._observe_frame(input_index, input_frame)
            index = input_index - delay
            if index >= 0:
                frame = buffered_frames.popleft()
                yield frame.image, [self._create_face_task(index, frame, number) for number in sorted(frame.faces)]
                self._evict_frame(index - delay)

    @property
    def _is_sharing(self) -> bool:
        return self.use_sharing and self.backend.generator_config.shares_between_frames

    def _observe_frame(self, index: int, frame: TrackedFrame) -> None:
        """Run the gate on each face of a new frame, and add the face to its track."""
        config = self.backend.generator_config
        for number, track in self._tracks.items():
            has_ended = track.last_index == index - 1 and number not in frame.faces
            if has_ended and not frame.is_cut:
                track.fades_out = True
        for number, face in frame.faces.items():
            track = self._tracks.setdefault(number, _Track(index, index, fades_in=not frame.is_cut))
            crops = ImageCrops(frame.image, face.landmarks, config)
            classify_face = functools.partial(self._classify_periodically, track, index)
            logit = FaceCorrector(self.backend).compute_logit(crops, classify_face)
            is_cascade = math.isfinite(self.backend.gate_config.screener_threshold)
            is_rejected = is_cascade and track.screened_index != index
            image = crops.read_crop(config, config.size)[0]
            if self.settings.fill and not self.settings.force:
                self._update_harshness(track, index, crops)
            track.observations[index] = _Observation(face, crops.crop, image, logit, is_rejected, track.harshness)
            track.last_index = index

    def _update_harshness(self, track: _Track, index: int, crops: ImageCrops) -> None:
        age = index - track.first_index
        if age % _HARSHNESS_INTERVAL == 0:
            track.measured_harshness = float(FaceCorrector(self.backend).compute_harshness(crops))
        maximum_step = 1 / _HARSHNESS_INTERVAL if age else 1
        track.harshness += float(np.clip(track.measured_harshness - track.harshness, -maximum_step, maximum_step))

    def _classify_periodically(self, track: _Track, index: int, image: np.ndarray, screener_logit: float) -> float:
        track.screened_index = index
        if index - track.classified_index >= _CLASSIFICATION_INTERVAL:
            track.classified_index = index
            track.classified_logit = self.backend.classify_face(image, screener_logit)
        return track.classified_logit

    def _create_face_task(self, index: int, frame: TrackedFrame, number: int) -> _FaceTask:
        """Run the generator for track `number` in frame `index`. It updates the track, so frames must come in order."""
        track = self._tracks[number]
        face = frame.faces[number]
        offsets = _FILTER_WINDOW_OFFSETS if self.use_temporal_filter else [0]
        window_indexes = [index + offset for offset in offsets if index + offset in track.observations]

        logit = track.compute_smoothed_logit(index, window_indexes)
        logit_margin = logit - FaceCorrector(self.backend).get_threshold_logit(self.settings)
        if self.use_temporal_filter and logit_margin >= TUNING.ramp_width:
            track.hysteresis = 1.0
        else:
            track.hysteresis = max(0.0, track.hysteresis - 1 / TUNING.hysteresis_frame_count)
        hysteresis = 0.0 if track.observations[index].is_rejected else track.hysteresis
        gate_weight = float(np.clip((logit_margin + TUNING.hysteresis_logit * hysteresis) / TUNING.ramp_width, 0, 1))
        if self.settings.force:
            gate_weight = 1.0
        fade_weight = track.compute_fade_weight(index)
        strength = self.settings.strength * fade_weight * gate_weight
        fill = self.settings.fill * fade_weight * max(gate_weight, track.observations[index].harshness)

        result = FaceResult(number, face, logit, logit_margin >= 0)
        if not (strength or fill):
            return lambda: result
        prediction, corrected_crop = self._predict_frame(track, index)
        is_smoothed = self.use_temporal_filter and strength
        window = [self._predict_frame(track, other)[1] for other in window_indexes] if is_smoothed else []

        def correct_face() -> FaceResult:
            smoothed = smooth_gain_temporally(prediction, corrected_crop, window) if window else prediction
            correction = self._refine_prediction(frame, face, smoothed, strength, fill)
            return dataclasses.replace(result, correction=correction)

        return correct_face

    def _refine_prediction(
        self, frame: TrackedFrame, face: Face, prediction: Prediction, strength: float, fill: float
    ) -> Correction | None:
        other_landmarks = [other.landmarks for other in frame.faces.values() if other is not face]
        crops = ImageCrops(frame.image, face.landmarks, self.backend.generator_config, other_landmarks)
        gains = {"change": prediction.log_gain[None]}
        if prediction.fill_log_gain is not None:
            gains["fill"] = prediction.fill_log_gain[None]
        log_gain = FaceCorrector(self.backend).refine_gains(crops, gains, strength, fill)[0]
        return create_correction(frame.image, crops.crop, face.landmarks, log_gain)

    def _predict_frame(self, track: _Track, index: int) -> tuple[Prediction, CorrectedCrop]:
        """Return the generator's cached prediction, and the corrected crop."""
        observation = track.observations[index]
        if observation.result is None:
            state = self._run_stages(track, index, SHARING_STAGES[-1])
            prediction = self.backend.generator.create_prediction(state, observation.crop, observation.face.landmarks)
            observation.result = (prediction, CorrectedCrop.from_prediction(prediction))
        return observation.result

    def _run_stages(self, track: _Track, index: int, last_stage: int) -> FrameState:
        """Run the generator on frame `index` up to `last_stage`, after the earlier stages of its sharing window."""
        observation = track.observations[index]
        if observation.state is None:
            crop_landmarks = observation.crop.to_crop(observation.face.landmarks)
            observation.state = self.backend.generator.encode_crop(observation.image, crop_landmarks)
        while observation.completed_stage < last_stage:
            indexes = get_sharing_window(index, track.first_index, track.last_index) if self._is_sharing else [index]
            group = [self._run_stages(track, other, observation.completed_stage) for other in indexes]
            observation.completed_stage += 1
            self.backend.generator.run_stage(observation.state, observation.completed_stage, group)
        return observation.state

    def _evict_frame(self, index: int) -> None:
        for track in self._tracks.values():
            track.observations.pop(index, None)
        self._tracks = {number: track for number, track in self._tracks.items() if track.observations}
