"""What processing one file found and changed, and a saved copy from which a rerun reports the files that it skips."""

import dataclasses
import json
from pathlib import Path

from tf_faces.files import write_atomically
from tf_faces.jobs.provenance import (
    RECORD_DIRECTORY_NAME,
    Fingerprint,
    ProvenanceRecord,
    compute_name_digest,
    create_shared_directory,
)

_FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class FaceChange:
    """How much one face changed. For a video, the values are from the frame in which it changed most."""

    number: int
    """The index of the face in a photo, or of its track in a video."""
    box: tuple[int, int, int, int]
    """x, y, width and height, in displayed pixels."""
    delta_e: float
    """The distance in CIELAB between its mean colour before and after."""
    confidence: float
    """The gate's probability, in [0, 1], that the face has a cast shadow."""
    has_shadow: bool = False
    """Whether that probability reaches the threshold."""
    changed: bool = False
    """Whether the face was corrected."""


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The result of processing one file."""

    faces: list[FaceChange]
    changed: bool
    """Whether any face was corrected."""
    not_kept: list[str]
    """The features of the input that the output could not store, such as "depth map"."""
    untreated: list[str] = dataclasses.field(default_factory=list)
    """The attachments of a changed output that still show the shadow, such as "motion clip"."""


def save_outcome(result: Path, source: Path, record: ProvenanceRecord, outcome: Outcome) -> None:
    """Save the faces of `outcome` for the path `result`, which need not exist, with the permissions of `source`."""
    stored = {
        "version": _FORMAT_VERSION,
        "source": {"content": record.source.content, "stamp": record.source.stat_signature},
        "settings": record.settings,
        "faces": [dataclasses.asdict(face) for face in outcome.faces],
    }
    path = _get_outcome_path(result)
    create_shared_directory(path.parent)
    with write_atomically(path, source) as partial:
        partial.write_text(json.dumps(stored), encoding="utf-8")


def load_outcome(result: Path) -> tuple[ProvenanceRecord, Outcome] | None:
    """Return the input and settings of the last saved outcome, and its faces; None if it is missing or damaged."""
    try:
        stored = json.loads(_get_outcome_path(result).read_bytes())
        if stored["version"] != _FORMAT_VERSION:
            return None
        source = Fingerprint(stored["source"]["content"], stored["source"]["stamp"])
        faces = [_parse_face(row) for row in stored["faces"]]
        return ProvenanceRecord(source, dict(stored["settings"])), Outcome(
            faces, any(face.changed for face in faces), []
        )
    except OSError, ValueError, LookupError, TypeError:
        return None


def _parse_face(row: dict) -> FaceChange:
    x, y, width, height = map(int, row["box"])
    return FaceChange(
        number=int(row["number"]),
        box=(x, y, width, height),
        delta_e=float(row["delta_e"]),
        confidence=float(row["confidence"]),
        has_shadow=bool(row["has_shadow"]),
        changed=bool(row["changed"]),
    )


def _get_outcome_path(result: Path) -> Path:
    return result.parent / RECORD_DIRECTORY_NAME / f".{compute_name_digest(result)}.outcome"
