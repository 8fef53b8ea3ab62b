"""Converting photos of people to training data: a crop, landmarks and an optional mask for each face."""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tf_faces.detection.face import Face
from tf_faces.detection.face_source import FaceSource
from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError, prefix_errors
from tf_faces.files import create_parent_directories, is_directory, is_file, remove_file, write_atomically, write_text
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.landmark_files import write_landmarks
from tf_faces.geometry.portrait_directories import DATA_FORMAT, MANIFEST, MARGIN, MASK_SUFFIX
from tf_faces.inference.face_corrector import CorrectionSettings
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.inference.litert_backend import LiteRtBackend
from tf_faces.jobs.inputs import FAILED, SKIPPED, Input
from tf_faces.jobs.options import PrepareOptions
from tf_faces.jobs.plan import plan_prepare
from tf_faces.jobs.provenance import Fingerprint, ProvenanceRecord, save_records
from tf_faces.media.colour import convert_dtype
from tf_faces.media.media_types import PHOTO_SUFFIXES
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.photo_writer import write_photo
from tf_faces.media.still_image import Photo
from tf_faces.workers import map_in_parallel

REPORT_FILENAME = "report.jsonl"
KEPT = "kept"  # The outcome of a face that was written.
UNREADABLE = "unreadable"  # The outcome of a photo that failed.
_ASPECT_RATIO_TOLERANCE = 0.02  # The maximum difference in width / height between a photo and its mask.


def prepare_portraits(
    paths: Sequence[Path], options: PrepareOptions, face_options: FaceOptions
) -> collections.Counter[str]:
    """Write each face with its landmarks, and a report line for each face or failed photo.

    Args:
        paths: Photos, and directories to scan.
        options: The output directory, and which faces to keep.
        face_options: How to find the faces.

    Returns:
        The number of report lines with each outcome.
    """
    report_path = options.output / REPORT_FILENAME
    plan = plan_prepare(paths, options, _read_reported_faces(report_path))
    if options.masks and not is_directory(options.masks):
        raise InputError(f"--masks={options.masks}: no such directory")
    failures = [item for item in plan.excluded if item.status == FAILED]
    if failures and not plan.pending:  # Raised before anything is written, to preserve an earlier report.
        raise InputError(f"{failures[0].path}: {failures[0].reason}")
    face_source = FaceSource.from_options(face_options)
    classifier = None
    if options.drop_shadowed:
        classifier = ImageProcessor(LiteRtBackend.load(), face_source, CorrectionSettings(strength=0))
    writer = _PortraitWriter(options, face_source, classifier, plan.pending)
    write_text(options.output / MANIFEST, json.dumps({"format": DATA_FORMAT}) + "\n")
    counts: collections.Counter[str] = collections.Counter()
    with write_atomically(report_path) as partial, partial.open("w", encoding="utf-8") as report:

        def report_outcome(path: Path, outcome: str, detail: str) -> None:
            counts[outcome] += 1
            print(json.dumps({"file": str(path), "outcome": outcome, "detail": detail}), file=report)

        for item in plan.excluded:
            outcome = UNREADABLE if item.status == FAILED else SKIPPED
            report_outcome(item.path, outcome, item.reason.removeprefix("skipped: "))
        results = map_in_parallel(writer.process_photo, plan.pending)
        for item, outcomes in tqdm(results, total=len(plan.pending), unit="photo", disable=None):
            if isinstance(outcomes, InputError):
                report_outcome(item.path, UNREADABLE, str(outcomes))
                continue
            for outcome, detail in outcomes:
                report_outcome(item.path, outcome, detail)
    return counts


@dataclasses.dataclass(frozen=True)
class _PortraitWriter:
    options: PrepareOptions
    face_source: FaceSource
    classifier: ImageProcessor | None  # At strength 0, so that it only runs the gate.
    stems: dict[Input, Path]  # The path prefix of each photo's outputs.

    def process_photo(self, item: Input) -> list[tuple[str, str]]:
        """Write the photo's faces, and return the outcome and the detail of each report line."""
        stem = self.stems[item]
        record = ProvenanceRecord(Fingerprint.from_path(item.path), {})
        photo = read_photo(item.path)
        faces = self.face_source(photo, item.path)
        mask = self._read_mask(item, photo)
        if not faces:
            return [("no face", "")]
        create_parent_directories(stem, item.path)
        save_records(stem, record)
        return [self._write_face(item.path, photo, mask, face, f"{stem}-{index}") for index, face in enumerate(faces)]

    def _write_face(self, source: Path, photo: Photo, mask: Photo | None, face: Face, stem: str) -> tuple[str, str]:
        for suffix in (".npy", ".jpg", MASK_SUFFIX):  # An earlier run may have written a face that this one skips.
            remove_file(Path(stem + suffix))
        face_size = max(face.box[2:])
        if face_size < self.options.smallest_face:
            return "too small", f"{face_size} px"
        if self.classifier and self.classifier.process_face(photo, [face], 0).has_shadow:
            return "already shadowed", ""
        crop = dataclasses.replace(Crop.from_landmarks(face.landmarks, MARGIN), unit=None)
        size = round(crop.side_length * min(1, self.options.face_size / face_size))
        images_by_suffix = {".jpg": read_crop(photo, crop, size)}
        if mask:
            images_by_suffix[MASK_SUFFIX] = read_crop(mask, crop, size)[..., 0]
        for suffix, pixels in images_by_suffix.items():
            with write_atomically(Path(stem + suffix), source) as partial:
                write_photo(Photo.from_array(convert_dtype(pixels, np.uint8)), partial)
        write_landmarks(Path(stem + ".npy"), [crop.to_crop(face.landmarks) * size], source)
        return KEPT, stem + ".jpg"

    def _read_mask(self, item: Input, photo: Photo) -> Photo | None:
        """Return the person mask beside the photo or under `--masks`, resized to the photo; None if there is none."""
        candidates = [item.path.with_name(item.path.stem + MASK_SUFFIX)]
        if self.options.masks:
            mirrored_path = self.options.masks / item.relative_path
            candidates += [mirrored_path.with_suffix(suffix) for suffix in sorted(PHOTO_SUFFIXES)]
        path = next(filter(is_file, candidates), None)
        if path is None:
            return None
        with prefix_errors(f"its mask {path}"):
            mask = read_photo(path)
            if abs(mask.width / mask.height - photo.width / photo.height) > _ASPECT_RATIO_TOLERANCE:
                raise InputError(
                    f"mask size {mask.width}x{mask.height} does not match the aspect ratio of image size "
                    f"{photo.width}x{photo.height} (tolerance {_ASPECT_RATIO_TOLERANCE})"
                )
        return Photo.from_array(mask.read_full_image((photo.width, photo.height)))


def _read_reported_faces(report_path: Path) -> set[tuple[str, str]]:
    """Return (photo path, face path) for each face in the report; empty if it is missing or malformed."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        rows = map(json.loads, report_path.read_bytes().splitlines())
        return {(row["file"], row["detail"]) for row in rows if row["outcome"] == KEPT}
    return set()
