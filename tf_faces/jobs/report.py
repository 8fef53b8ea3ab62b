"""The report of `remove`: a status for each input and a record for each face, as text rows or as JSON."""

import dataclasses
import json
from pathlib import Path

from tf_faces.errors import UsageError
from tf_faces.files import (
    escape_control_characters,
    get_file_status,
    is_file,
    is_stream,
    resolve_link_target,
    write_text,
)
from tf_faces.jobs.outcome import FaceChange
from tf_faces.jobs.plan import Job
from tf_faces.jobs.summary import Summary

_FORMAT_VERSION = 1
_FORMAT_NAME = "tf-faces report"
_HEADER_SIZE = 64  # `_FORMAT_NAME` lies within this many bytes from the start of a report.


@dataclasses.dataclass
class RemovalSummary(Summary):
    """A `Summary` that also keeps the rows of the report."""

    files: list[tuple[Path, str, str]] = dataclasses.field(default_factory=list)  # Path, status and message.
    faces: list[tuple[Job, FaceChange]] = dataclasses.field(default_factory=list)

    def report_status(self, status: str, path: Path, message: str = "") -> None:
        super().report_status(status, path, message)
        self.files.append((path, status, message))

    def format_rows(self) -> list[str]:
        """Return one line for each face, largest change first."""
        lines = []
        for job, face in sorted(self.faces, key=lambda row: (-row[1].delta_e, -row[1].confidence)):
            position = f"face {face.number} at {','.join(map(str, face.box))}"
            filename = escape_control_characters(str(job.source))
            lines.append(f"{face.delta_e:5.1f} dE  {position}  shadow {face.confidence:4.0%}  {filename}")
        return lines

    def write_json(self, path: Path) -> None:
        """Write the report, sorted by input path. docs/edits.md has the format."""
        faces = [
            {
                "file": str(job.source),
                "result": str(job.result),
                "face": face.number,
                "box": face.box,
                "changed": face.changed,
                "delta_e": face.delta_e,
                "confidence": face.confidence,
                "has_shadow": face.has_shadow,
                "edited": bool(job.edit and job.edit.affects_result),
            }
            for job, face in sorted(self.faces, key=lambda row: (row[0].source, row[1].number))
        ]
        files = [{"file": str(file), "status": status, "message": text} for file, status, text in sorted(self.files)]
        report = {"format": _FORMAT_NAME, "version": _FORMAT_VERSION, "faces": faces, "files": files}
        text = json.dumps(report, indent=1) + "\n"
        if is_stream(path):
            with path.open("a", encoding="utf-8") as stream:
                stream.write(text)
        else:
            write_text(resolve_link_target(path), text)


def check_report_path(path: Path) -> None:
    """Raise UsageError unless `path` is a stream, a new or empty .json file, or an earlier report."""
    if is_stream(path):
        return
    if resolve_link_target(path).suffix.lower() != ".json" or (get_file_status(path) and not is_file(path)):
        raise UsageError(f"--report_json={path} must name a .json file")
    if is_file(path):
        with path.open("rb") as file:
            header = file.read(_HEADER_SIZE)
        if header and _FORMAT_NAME.encode() not in header:
            raise UsageError(f"--report_json={path} exists and is not an earlier report; use another name")
