"""The status messages of photos and faces. They state what was measured, not what the correction was meant to do."""

from tf_faces.jobs.outcome import Outcome
from tf_faces.web.decoded_photo import FaceDetail
from tf_faces.web.measurement import LevelChange

NO_FACE_STATUS = "No face found"
NO_FACE_HINT = "The photo is left as it is. If it has a face, choose “Mark a missed face” and draw a box around it."
_UNCHANGED_STATUS = "Left as it is"
_NO_SHADOW_STATUS = "No shadow found"
_MIN_VISIBLE_LEVELS = 4  # A smaller change, in 8-bit levels, is reported as not visible.
_MIN_DIRECTION_FRACTION = 0.25  # The status names a direction only if it reaches this fraction of the larger one.


def summarise_outcome(outcome: Outcome) -> str:
    """Return the caption of a photo's thumbnail."""
    if not outcome.faces:
        return NO_FACE_STATUS
    if not outcome.changed:
        return _UNCHANGED_STATUS if any(face.has_shadow for face in outcome.faces) else _NO_SHADOW_STATUS
    if len(outcome.faces) == 1:
        return f"Changed, ΔE\N{NO-BREAK SPACE}{outcome.faces[0].delta_e:.1f}"
    return f"{sum(face.changed for face in outcome.faces)} of {len(outcome.faces)} changed"


def list_warnings(outcome: Outcome) -> list[str]:
    """List the file features that the result drops or leaves uncorrected."""
    warnings = [f"Not kept in the result: {', '.join(outcome.not_kept)}."] if outcome.not_kept else []
    return warnings + [f"Its {name} is kept and still has the shadow." for name in outcome.untreated]


def describe_face(face: FaceDetail) -> tuple[str, str]:
    """Return a short status, and a hint that explains it."""
    settings = face.settings
    probability = f"Shadow probability {face.result.confidence:.0%}."
    if not settings.enabled:
        return _UNCHANGED_STATUS, "This face is switched off."
    if face.result.correction:
        status, measurement = describe_level_change(face.level_change)
        return status, f"{measurement} {probability}"
    if not (settings.strength or settings.fill):
        return _UNCHANGED_STATUS, "Strength is 0."
    if settings.force or settings.fill or face.result.has_shadow:
        return _UNCHANGED_STATUS, "The correction is empty or fully erased, or the face is too small."
    return _NO_SHADOW_STATUS, f"{probability} If you see one, tick “Treat anyway”."


def describe_level_change(change: LevelChange) -> tuple[str, str]:
    """Return a short status, and a sentence with the measured levels."""
    largest_levels = max(change.lighter, change.darker)
    if largest_levels < _MIN_VISIBLE_LEVELS:
        return "No visible change", f"The face changes by less than {_MIN_VISIBLE_LEVELS} levels of 255."
    levels = {"lighter": change.lighter, "darker": change.darker}
    visible_levels = {direction: count for direction, count in levels.items() if count >= _MIN_VISIBLE_LEVELS}
    directions = [name for name, count in visible_levels.items() if count >= _MIN_DIRECTION_FRACTION * largest_levels]
    measurements = [f"{count} levels {direction}" for direction, count in visible_levels.items()]
    return f"Made {' and '.join(directions)}", f"Up to {' and '.join(measurements)}, of 255."
