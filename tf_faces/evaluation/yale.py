"""Lighting estimation on the cropped Extended Yale Face Database B, whose file names encode the light direction."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from tf_faces.detection.face import Face
from tf_faces.errors import InputError
from tf_faces.evaluation.common import Report, Row, group_rows, list_photos, load_photo
from tf_faces.geometry import lighting_metrics
from tf_faces.geometry.landmark_files import read_landmarks
from tf_faces.inference.lighting_estimator import LightingRuntime
from tf_faces.workers import map_in_parallel

_FILENAME_PATTERN = re.compile(r"(?P<person>yaleB\d+)_P00(?P<light>A(?P<azimuth>[+-]\d+)E(?P<elevation>[+-]\d+))")
# The database's subsets, with the maximum angle in degrees between the light and the camera axis.
_SUBSET_MAX_DEGREES = {"within_12": 12, "within_25": 25, "within_51": 51, "within_78": 78}
_DISTANCE_MEASURES = ("euclidean", "q")


def evaluate_yale(directory: Path, estimator: LightingRuntime) -> Report:
    """Classify the light of each image by the nearest class mean, leaving out the image's person.

    Args:
        directory: contains the images, and one `landmarks.npy` that applies to all of them.
        estimator: the lighting estimator to score.

    Returns:
        A report with the top-k accuracies in percent and the median angular error in degrees, overall, for each
        subset and for each light.
    """
    face = Face(read_landmarks(directory / "landmarks.npy")[0])
    matches = {}
    for path in list_photos(directory):
        match = _FILENAME_PATTERN.match(path.name)
        if match and _find_subset(match):
            matches[path] = match
    person_count = len({match["person"] for match in matches.values()})
    if person_count < 2:
        raise InputError(
            f"{directory} must contain at least 2 people, in files named like yaleB01_P00A+000E+00.pgm; "
            f"found {person_count}"
        )

    rows: list[Row] = []
    coefficients = []
    for path, lighting in map_in_parallel(lambda path: estimator(load_photo(path), face), matches):
        if isinstance(lighting, InputError):
            raise lighting
        match = matches[path]
        degrees = lighting_metrics.compute_angle(lighting.direction, _parse_direction(match))
        subset = _find_subset(match)
        rows.append({"person": match["person"], "light": match["light"], "subset": subset, "degrees": degrees})
        coefficients.append(lighting.sh)

    classes = np.array([row["light"] for row in rows])
    people = np.array([row["person"] for row in rows])
    summary: dict[str, Any] = {"images": len(rows), "median_degrees": _compute_median_degrees(rows)}
    for measure in _DISTANCE_MEASURES:
        ranks = lighting_metrics.compute_class_ranks(np.array(coefficients), classes, people, measure)
        for row, rank in zip(rows, ranks, strict=True):
            row[f"rank_{measure}"] = int(rank) + 1
        summary[measure] = {f"top{k}": _compute_top_k_accuracy(rows, measure, k) for k in (1, 2, 3)}
    for column in ("subset", "light"):
        summary[f"by_{column}"] = {name: _summarise_group(group) for name, group in group_rows(rows, column).items()}
    return Report(summary, rows)


def _parse_direction(match: re.Match[str]) -> np.ndarray:
    """Return the unit vector towards the light. A positive azimuth is light from the left of the image."""
    azimuth, elevation = np.radians([int(match["azimuth"]), int(match["elevation"])])
    return np.array([-np.sin(azimuth) * np.cos(elevation), np.sin(elevation), np.cos(azimuth) * np.cos(elevation)])


def _find_subset(match: re.Match[str]) -> str | None:
    degrees = lighting_metrics.compute_angle(_parse_direction(match), np.array([0, 0, 1]))
    return next((subset for subset, maximum in _SUBSET_MAX_DEGREES.items() if degrees <= maximum + 0.01), None)


def _summarise_group(rows: list[Row]) -> Row:
    return {"top1": _compute_top_k_accuracy(rows, "q", 1), "median_degrees": _compute_median_degrees(rows)}


def _compute_top_k_accuracy(rows: list[Row], measure: str, k: int) -> float:
    return 100 * float(np.mean([row[f"rank_{measure}"] <= k for row in rows]))


def _compute_median_degrees(rows: list[Row]) -> float:
    return float(np.median([row["degrees"] for row in rows]))
