"""A run's progress bar and TensorBoard logs."""

import collections
import dataclasses
import time

import cv2
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tqdm import tqdm

from tf_faces.training.config import RunConfig
from tf_faces.training.optimizers import create_schedule


@dataclasses.dataclass
class ValidationResult:
    """What a validation logs.

    Attributes:
        scores: scalars by name. `error`, if present, selects the best model.
        images: height × width × 3 sRGB images in [0, 1], by name.
    """

    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    images: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)


class Monitor:
    """A context manager for the progress bar and the TensorBoard writer.

    Args:
        initial_step: the number of steps already completed.
        is_enabled: whether to show and write anything. Only the chief does.
    """

    def __init__(self, run_config: RunConfig, initial_step: int, is_enabled: bool) -> None:
        self._run_config = run_config
        self._progress_bar = tqdm(
            total=run_config.steps,
            initial=initial_step,
            unit="step",
            disable=not is_enabled,
            mininterval=2,
            smoothing=0.02,
        )
        self._writer = EventFileWriter(str(run_config.run_dir / "logs"), flush_secs=10) if is_enabled else None
        if self._writer:  # TensorBoard then discards what a killed run logged after its last checkpoint.
            start_event = Event(wall_time=time.time(), step=initial_step + 1, session_log=SessionLog(status="START"))
            self._writer.add_event(start_event)
        self._reset_statistics()

    def __enter__(self) -> "Monitor":
        return self

    def __exit__(self, *_: object) -> None:
        self._progress_bar.close()
        if self._writer:
            self._writer.close()

    def record_step(self, step: int, losses: dict[str, float], wait_seconds: float) -> None:
        """Accumulate one step's statistics, and log their means every `log_every` steps and at the last step."""
        self._step_count += 1
        for name, value in losses.items():
            self._losses["total" if name == "loss" else name].append(value)
        self._wait_seconds += wait_seconds
        self._progress_bar.update()
        if step % self._run_config.log_every and step != self._run_config.steps:
            return
        elapsed_seconds = time.perf_counter() - self._start_time
        mean_losses = {name: float(np.mean(values)) for name, values in self._losses.items()}
        scalars = {name if name == "psnr" else f"loss/{name}": value for name, value in mean_losses.items()}
        scalars["learning_rate"] = float(create_schedule(self._run_config)(step - 1))
        scalars["images_per_second"] = self._step_count * self._run_config.batch_size / elapsed_seconds
        scalars["input_wait_share"] = self._wait_seconds / elapsed_seconds
        self._write_summary(step, scalars, {})
        self._progress_bar.set_postfix({name: f"{value:.3g}" for name, value in mean_losses.items()}, refresh=False)
        self._reset_statistics()

    def record_validation(self, step: int, validation: ValidationResult) -> None:
        scalars = {f"validation/{name}": value for name, value in validation.scores.items()}
        self._write_summary(step, scalars, validation.images)
        formatted_scores = "".join(f", {name} {value:.4g}" for name, value in validation.scores.items())
        self._progress_bar.write(f"step {step}: saved{formatted_scores}")

    def _reset_statistics(self) -> None:
        self._losses: dict[str, list[float]] = collections.defaultdict(list)
        self._start_time = time.perf_counter()
        self._wait_seconds = 0.0
        self._step_count = 0

    def _write_summary(self, step: int, scalars: dict[str, float], images: dict[str, np.ndarray]) -> None:
        values = [Summary.Value(tag=name, simple_value=value) for name, value in scalars.items()]
        for name, image in images.items():
            bgr_pixels = cv2.convertScaleAbs(np.maximum(image[..., ::-1], 0), alpha=255)
            encoded = cv2.imencode(".png", bgr_pixels)[1].tobytes()
            values.append(Summary.Value(tag=name, image=Summary.Image(encoded_image_string=encoded)))
        if self._writer:
            self._writer.add_event(Event(wall_time=time.time(), step=step, summary=Summary(value=values)))
