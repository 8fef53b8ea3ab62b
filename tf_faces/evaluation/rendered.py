"""Colour lighting estimation on faces rendered from held-out heads, skins and environment maps."""

import numpy as np

from tf_faces.detection.face import Face
from tf_faces.evaluation.common import Report, Row, compute_means, compute_means_by_skin_tone
from tf_faces.geometry import light_subspace, lighting_metrics
from tf_faces.inference.lighting_estimator import LightingRuntime
from tf_faces.media.still_image import Photo
from tf_faces.synthesis.rendering import Renderer

_FACE_COUNT = 300  # Faces to render and score.


def evaluate_rendered(renderer: Renderer, estimator: LightingRuntime) -> Report:
    """Score `estimator` and the least-squares baseline on the same rendered faces.

    Args:
        renderer: renders the held-out faces.
        estimator: the lighting estimator to score.

    Returns:
        A report with one row for each face and method, and each method's mean errors overall and by skin tone.
    """
    rng = np.random.default_rng(0)
    methods = {"model": estimator, "least_squares": LightingRuntime.from_least_squares()}
    rows: list[Row] = []
    for face_index in range(_FACE_COUNT):
        light = renderer.environments.draw_sample(rng)
        face = renderer(rng, light)
        target_sh = light_subspace.compute_visible_light(light.sh)
        for name, method in methods.items():
            predicted_sh = method(Photo.from_array(face.image), Face(face.landmarks)).sh
            errors = _compute_errors(predicted_sh, target_sh)
            rows.append({"face": face_index, "method": name, "skin": face.skin_luminance, **errors})
    summary = {}
    for name in methods:
        method_rows = [row for row in rows if row["method"] == name]
        summary[name] = compute_means(method_rows) | {"by_skin": compute_means_by_skin_tone(method_rows)}
    return Report(summary, rows)


def _compute_errors(predicted_sh: np.ndarray, target_sh: np.ndarray) -> Row:
    predicted = light_subspace.fit_key_light(predicted_sh)
    target = light_subspace.fit_key_light(target_sh)
    return {
        "shading_error": lighting_metrics.compute_shading_error(predicted_sh, target_sh),
        "colour_degrees": lighting_metrics.compute_colour_error(predicted_sh, target_sh),
        "ambient_error": abs(predicted.ambient_fraction - target.ambient_fraction),
        "direction_degrees": lighting_metrics.compute_angle(predicted.apparent_direction, target.apparent_direction),
        # Signed errors: positive if the predicted light is more diffuse, or more lateral, than the target.
        "ambient_bias": predicted.ambient_fraction - target.ambient_fraction,
        "side_bias": float(abs(predicted.apparent_direction[0]) - abs(target.apparent_direction[0])),
    }
