"""Errors of an estimated light. The estimate and the ground truth are 3 × 9 `sh`, on the same scale."""

import numpy as np

from tf_faces.geometry import harmonics, light_subspace
from tf_faces.media.colour import LUMA


def compute_angle(a: np.ndarray, b: np.ndarray) -> float:
    """Return the angle between two vectors, in degrees."""
    return float(np.degrees(np.arccos(np.clip(a @ b / np.linalg.norm(a) / np.linalg.norm(b), -1, 1))))


def compute_direction_error(sh: np.ndarray, direction: np.ndarray) -> float:
    """Return the angle, in degrees, between the apparent direction of the key light of `sh` and `direction`."""
    return compute_angle(light_subspace.fit_key_light(sh).apparent_direction, direction)


def compute_shading_error(sh: np.ndarray, true_sh: np.ndarray) -> float:
    """Return the root mean square shading difference, over the camera-facing hemisphere and the three channels."""
    difference = harmonics.compute_shading(sh - true_sh, harmonics.get_hemisphere_directions())
    return float(np.sqrt(np.mean(np.square(difference))))


def compute_colour_error(sh: np.ndarray, true_sh: np.ndarray) -> float:
    """Return the angle, in degrees, between the mean colours of the two shadings, as in colour constancy."""
    normals = harmonics.get_hemisphere_directions()
    colour = harmonics.compute_shading(sh, normals).mean(axis=0)
    true_colour = harmonics.compute_shading(true_sh, normals).mean(axis=0)
    return compute_angle(colour, true_colour)


def compute_class_ranks(lights: np.ndarray, classes: np.ndarray, subjects: np.ndarray, measure: str) -> np.ndarray:
    """Classify lights by the nearest class mean, leaving one subject out.

    Args:
        lights: n × 3 × 9.
        classes: the n class labels.
        subjects: the n subject labels.
        measure: `euclidean`, the distance between coefficients, or `q`, the correlation of shadings over the
            camera-facing hemisphere.

    Returns:
        For each light, the number of class means that are nearer than the correct one. 0 is a correct classification.
    """
    features = LUMA @ lights
    if measure == "q":
        features = harmonics.compute_shading(features, harmonics.get_hemisphere_directions()).T
        features = _normalise_rows(features - features.mean(axis=1, keepdims=True))
    ranks = np.zeros(len(features), int)
    for subject in np.unique(subjects):
        is_held_out = subjects == subject
        class_names = np.unique(classes[~is_held_out])
        means = np.array([features[~is_held_out & (classes == name)].mean(axis=0) for name in class_names])
        if measure == "q":
            means = _normalise_rows(means)
        distances = np.square(means).sum(axis=1) - 2 * features[is_held_out] @ means.T
        is_correct = classes[is_held_out, None] == class_names
        correct_distances = np.where(is_correct, distances, np.inf).min(axis=1, keepdims=True)
        ranks[is_held_out] = (distances < correct_distances).sum(axis=1)
    return ranks


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
