"""Real photos without ground truth: the number of clean faces, and of faces with a cast shadow, that change."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tf_faces.errors import InputError
from tf_faces.evaluation.common import (
    ContactSheet,
    Report,
    Row,
    group_rows,
    list_photos,
    load_photo,
    process_photo,
    split_by_skin_tone,
)
from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.geometry.landmark_files import find_sidecar, read_landmarks
from tf_faces.geometry.landmarks import add_forehead
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.inference.config import BRIGHTENED_LOG_GAIN
from tf_faces.inference.image_processor import ImageProcessor

_FALSE_POSITIVE_DELTA_E = 1.0  # A clean face counts as `harmed` above this mean ΔE.
_MIN_CHANGED_FRACTION = 0.03  # A face counts as `treated` if |log gain| > BRIGHTENED_LOG_GAIN on more of it than this.


def evaluate_wild(directory: Path, processor: ImageProcessor) -> Report:
    """Process each photo, and measure the change of the face that its landmark sidecar identifies.

    Args:
        directory: photos under `clean/` have no cast shadow, and those in any other subdirectory have one.
        processor: the shadow remover to score.

    Returns:
        A report with counts for each subdirectory, overall and by skin tone. Its contact sheet shows the photos
        that changed.
    """
    rows = []
    sheet = ContactSheet()
    for path in list_photos(directory):
        sidecar_path = find_sidecar(path)
        if sidecar_path is None:
            raise InputError(f"{path}: requires a landmark file beside it, to identify the face to score")
        relative_path = path.relative_to(directory)
        photo = load_photo(path)
        result, face_results = process_photo(processor, photo, path)
        before = photo.read_full_image()
        after = result.read_full_image()
        row: Row = {
            "file": relative_path.as_posix(),
            "folder": relative_path.parent.as_posix(),
            "faces": len(face_results),
            "confidence": max((face_result.confidence for face_result in face_results), default=0.0),
            **_measure_change(before, after, read_landmarks(sidecar_path)[0]),
        }
        rows.append(row)
        if row["delta_e"]:
            sheet.add_strip([before, after], relative_path.as_posix())
    summary = {}
    for subdirectory, group in group_rows(rows, "folder").items():
        is_clean = subdirectory.split("/")[0] == "clean"
        by_skin = {name: _count_outcomes(tertile, is_clean) for name, tertile in split_by_skin_tone(group).items()}
        summary[subdirectory] = _count_outcomes(group, is_clean) | {"by_skin": by_skin}
    return Report(summary, rows, sheet.render_image() if any(row["delta_e"] for row in rows) else None)


def _measure_change(before: np.ndarray, after: np.ndarray, landmarks: np.ndarray) -> Row:
    face_mask = draw_hull_mask(add_forehead(landmarks), before.shape) > 0
    pixels_before = before[face_mask][None] / np.float32(255)
    pixels_after = after[face_mask][None] / np.float32(255)
    lab_before = cv2.cvtColor(pixels_before, cv2.COLOR_RGB2Lab)[0]
    lab_after = cv2.cvtColor(pixels_after, cv2.COLOR_RGB2Lab)[0]
    log_gain = np.log((pixels_after.mean(axis=2) + LOG_EPSILON) / (pixels_before.mean(axis=2) + LOG_EPSILON))
    return {
        "skin": float(np.percentile(lab_before[:, 0], 75)),  # The upper quartile of L* excludes shadowed skin.
        "delta_e": float(np.linalg.norm(lab_after - lab_before, axis=1).mean()),
        "lifted_share": float((np.abs(log_gain) > BRIGHTENED_LOG_GAIN).mean()),
    }


def _count_outcomes(rows: Sequence[Row], is_clean: bool) -> dict[str, Any]:
    counts: dict[str, Any] = {"photos": len(rows), "no_face": sum(not row["faces"] for row in rows)}
    if is_clean:
        counts["harmed"] = sum(row["delta_e"] > _FALSE_POSITIVE_DELTA_E for row in rows)
        counts["worst_delta_e"] = max((row["delta_e"] for row in rows), default=0.0)
    else:
        counts["treated"] = sum(row["lifted_share"] > _MIN_CHANGED_FRACTION for row in rows)
    return counts
