"""Counting the status of each input of a job, and reporting it on standard error."""

import collections
import dataclasses
import sys
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from tf_faces.files import escape_control_characters
from tf_faces.jobs.inputs import FAILED, Input

DONE = "done"  # The status of a processed input, in the commands that do not change images.


@dataclasses.dataclass
class Summary:
    """The number of inputs with each status."""

    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    @property
    def exit_status(self) -> int:
        return 1 if self.counts[FAILED] else 0

    def report_status(self, status: str, path: Path, message: str = "") -> None:
        """Count `path` under `status`, and print `message` unless it is empty."""
        self.counts[status] += 1
        if message:
            tqdm.write(escape_control_characters(f"{path}: {message}"), file=sys.stderr)

    def report_failure(self, path: Path, message: str) -> None:
        self.report_status(FAILED, path, message)

    def report_excluded(self, inputs: Iterable[Input]) -> None:
        for item in inputs:
            self.report_status(item.status, item.path, item.reason)

    def __str__(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in sorted(self.counts.items())) or "no photos or videos"
