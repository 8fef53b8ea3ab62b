"""PSNR and SSIM on real pairs: `input/` and `gt/`, matched by file name."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tf_faces.errors import InputError
from tf_faces.evaluation import metrics
from tf_faces.evaluation.common import (
    ContactSheet,
    Report,
    Row,
    compute_means,
    group_rows,
    list_photos,
    load_photo,
    process_photo,
)
from tf_faces.geometry.landmark_files import find_sidecar, read_landmarks
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.inference.image_processor import ImageProcessor


def evaluate_pairs(
    directory: Path, method: ImageProcessor | Path, protocol: str = "whole", people: Mapping[str, str] | None = None
) -> Report:
    """Score results, and the unmodified inputs, against the ground truth.

    Args:
        directory: contains `input/` and `gt/`.
        method: a processor to run, or a directory of precomputed results.
        protocol: `whole` scores full images; `padded` scores the paper's crops, and requires landmark sidecars.
        people: maps a subdirectory of `input/` to a person. By default each subdirectory is one person.

    Returns:
        A report with one row for each pair, and the mean scores overall and for each person.
    """
    input_directory = directory / "input"
    targets = _PhotoIndex(directory / "gt")
    result_source = _PhotoIndex(method) if isinstance(method, Path) else method
    rows = []
    sheet = ContactSheet()
    for path in list_photos(input_directory):
        relative_path = path.relative_to(input_directory)
        subdirectory = str(relative_path.parent)
        row: Row = {"file": relative_path.as_posix(), "person": (people or {}).get(subdirectory, subdirectory)}
        photo = load_photo(path)
        sidecar_path = find_sidecar(path)
        landmarks = read_landmarks(sidecar_path)[0] if sidecar_path else None
        if isinstance(result_source, _PhotoIndex):
            result = load_photo(result_source.find_match(relative_path))
        else:
            result, face_results = process_photo(result_source, photo, path)
            row["faces"] = len(face_results)
            if landmarks is not None and face_results and result_source.face_source.locator:
                detections = [face_result.face.landmarks for face_result in face_results]
                errors = [np.linalg.norm(detection - landmarks, axis=1).mean() for detection in detections]
                row["landmark_error"] = float(min(errors)) / compute_face_size(landmarks)
        target = load_photo(targets.find_match(relative_path))
        images = [buffer.read_full_image() for buffer in (photo, result, target)]
        if len({image.shape for image in images}) > 1:
            sizes = ", ".join(f"{image.shape[1]}x{image.shape[0]}" for image in images)
            raise InputError(f"{relative_path}: the input, result and ground truth differ in size; received {sizes}")
        if protocol == "padded":
            if landmarks is None:
                raise InputError(f"{path}: --protocol=padded requires a landmark file beside each input")
            images = [metrics.extract_padded_crop(image, landmarks) for image in images]
        row |= _compute_scores(*images)
        caption = f"{relative_path.stem}   input {row['psnr_input']:.1f} dB | result {row['psnr']:.1f} dB | truth"
        sheet.add_strip(images, caption)
        rows.append(row)
    summary = {
        "images": len(rows),
        **compute_means(rows),
        "worst_gain": min(row["psnr"] - row["psnr_input"] for row in rows),
        "people": {person: compute_means(group) for person, group in group_rows(rows, "person").items()},
    }
    return Report(summary, rows, sheet.render_image())


def _compute_scores(image: np.ndarray, result: np.ndarray, target: np.ndarray) -> Row:
    return {
        "psnr": metrics.compute_psnr(result, target),
        "ssim": metrics.compute_ssim(result, target),
        "psnr_input": metrics.compute_psnr(image, target),
        "ssim_input": metrics.compute_ssim(image, target),
    }


class _PhotoIndex:
    """The photos under a directory, indexed by file stem without the suffix `_deshadowed`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._paths_by_stem: dict[str, list[Path]] = {}
        for path in list_photos(directory):
            self._paths_by_stem.setdefault(path.stem.removesuffix("_deshadowed"), []).append(path)

    def find_match(self, relative_path: Path) -> Path:
        """Return the photo with the stem of `relative_path` in the same subdirectory, or else in any other."""
        candidates = self._paths_by_stem.get(relative_path.stem, [])
        matches = [path for path in candidates if path.parent == self._directory / relative_path.parent] or candidates
        if len(matches) != 1:
            raise InputError(f"{self._directory} has {len(matches)} photos that match {relative_path}; expected 1")
        return matches[0]
