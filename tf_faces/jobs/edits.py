"""What a user decides about one photo, as validated data, and the directory in which it is stored.

A result is a function of the photo, its `Edit`, the flags and the models. Every coordinate is in full-resolution
pixels of the displayed (upright) photo, with (0, 0) at the top left corner of the first pixel. The constructors
validate their arguments, convert lists to tuples, and raise UsageError with one line. docs/edits.md has the format.
"""

import dataclasses
import json
import os
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from tf_faces.errors import InputError, UsageError
from tf_faces.files import is_file, write_text
from tf_faces.jobs.provenance import RECORD_DIRECTORY_NAME, compute_digest, compute_file_digest

FORMAT_VERSION = 1
MAX_FILE_SIZE = 4_000_000  # In bytes.
MAX_STROKE_COUNT = 1000
MAX_POINT_COUNT = 50_000  # Over all strokes of a photo.
MAX_FACE_COUNT = 500  # The length of `Edit.faces`.
MAX_RECTANGLE_COUNT = 100  # The length of `Edit.marked_faces`, and of `Edit.selection`.
MAX_COORDINATE = 1e6  # The maximum magnitude of a coordinate, in pixels.
MIN_RADIUS = 0.5  # In pixels.
MAX_RADIUS = 5000.0
MIN_RECTANGLE_SIDE = 8  # In pixels, for `Edit.marked_faces` and `Edit.selection`.

_MIN_MATCHING_IOU = 0.3  # A `FaceEdit` applies only to a face whose box has at least this IoU with its own.

EditRectangle = tuple[float, ...]
"""(x, y, width, height)."""


@dataclasses.dataclass(frozen=True)
class Stroke:
    """One drag of the brush. It scales the correction of every face that it covers.

    Attributes:
        mode: "erase" removes the correction. "restore" brings back what earlier strokes erased.
        radius: The distance from the path beyond which the stroke has no effect, in pixels.
        softness: The fraction of `radius`, in [0, 1], over which the effect fades out. 0 gives a hard edge.
        points: The (x, y) vertices of the path. A single point gives a disc.
    """

    mode: Literal["erase", "restore"]
    radius: float
    softness: float
    points: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        if self.mode not in ("erase", "restore"):
            raise _create_value_error("mode", "erase or restore", self.mode)
        points = _parse_list("points", self.points, MAX_POINT_COUNT)
        if not points:
            raise _create_value_error("points", "a list of one or more [x, y]", self.points)
        _set_fields(
            self,
            radius=_parse_number("radius", self.radius, MIN_RADIUS, MAX_RADIUS),
            softness=_parse_number("softness", self.softness, 0, 1),
            points=tuple(_parse_coordinates("point", point, 2) for point in points),
        )


@dataclasses.dataclass(frozen=True)
class FaceEdit:
    """The settings of one face. A value of None is inherited from the `Edit`, and from there from the flags.

    Attributes:
        box: The face's `Face.box`, which identifies it. If the detector finds no face there and `enabled` is set, the
            box is searched like one of `Edit.marked_faces`; so to delete a marked face, delete its `FaceEdit` too.
        enabled: If False, the face stays unchanged. If True, it is processed even outside `Edit.selection`.
        strength: As `--strength`.
        fill: As `--fill`.
        force: As `--force`.
    """

    box: EditRectangle
    enabled: bool = True
    strength: float | None = None
    fill: float | None = None
    force: bool | None = None

    def __post_init__(self) -> None:
        _check_boolean("enabled", self.enabled)
        _set_fields(self, box=_parse_rectangle("box", self.box, 1), **_parse_overrides(self))


@dataclasses.dataclass(frozen=True)
class Edit:
    """Everything that a user has decided about one photo. A value of None is inherited from the flags.

    Attributes:
        strength: Replaces `--strength` for this photo.
        fill: Replaces `--fill`.
        force: Replaces `--force`.
        threshold: Replaces `--threshold`.
        selection: Replaces `--box`: if it has rectangles, only the faces centred in them are corrected, along with
            those of `faces` and `marked_faces`.
        faces: The settings of single faces, in any order.
        marked_faces: Rectangles drawn around faces that the detector missed. Each gets a more sensitive search.
        strokes: The brush strokes, oldest first.
        reviewed: Whether the user has checked the result. It does not affect the result.
    """

    strength: float | None = None
    fill: float | None = None
    force: bool | None = None
    threshold: float | None = None
    selection: tuple[EditRectangle, ...] | None = None
    faces: tuple[FaceEdit, ...] = ()
    marked_faces: tuple[EditRectangle, ...] = ()
    strokes: tuple[Stroke, ...] = ()
    reviewed: bool = False

    def __post_init__(self) -> None:
        _check_boolean("reviewed", self.reviewed)
        _set_fields(
            self,
            threshold=None if self.threshold is None else _parse_number("threshold", self.threshold, 0, 1),
            selection=None if self.selection is None else _parse_rectangles("selection", self.selection),
            faces=_parse_objects("faces", self.faces, FaceEdit, MAX_FACE_COUNT),
            marked_faces=_parse_rectangles("marked_faces", self.marked_faces),
            strokes=_parse_objects("strokes", self.strokes, Stroke, MAX_STROKE_COUNT),
            **_parse_overrides(self),
        )
        if self.threshold == 0:
            raise _create_value_error("threshold", "above 0", self.threshold)
        point_count = sum(len(stroke.points) for stroke in self.strokes)
        if point_count > MAX_POINT_COUNT:
            raise UsageError(f"strokes must have at most {MAX_POINT_COUNT} points in all; received {point_count}")

    @classmethod
    def from_dict(cls, data: object) -> Self:
        """Validate the result of `to_dict`. `version` is required, and an unknown key is an error."""
        if not isinstance(data, dict):
            raise _create_value_error("edit", "a JSON object", data)
        version = data.get("version")
        if type(version) is not int or version != FORMAT_VERSION:
            raise _create_value_error("version", f"{FORMAT_VERSION} for this release of tf-faces", version)
        return _create_object(cls, {key: value for key, value in data.items() if key != "version"})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse and validate the content of an edit file."""
        if len(text) > MAX_FILE_SIZE:
            raise UsageError(f"an edit must have at most {MAX_FILE_SIZE} bytes")
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"not valid JSON: {error}") from error
        return cls.from_dict(data)

    def to_dict(self) -> dict[str, Any]:
        """Return `version`, and each field that differs from its default, ready for `json.dumps`."""
        return {"version": FORMAT_VERSION} | _serialise_object(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), separators=(",", ":"))

    @property
    def affects_result(self) -> bool:
        """Whether anything other than `reviewed` is set."""
        return any(name != "reviewed" for name in _serialise_object(self))

    def compute_digest(self) -> str:
        """Return a digest of every field except `reviewed`."""
        values = {name: value for name, value in self.to_dict().items() if name != "reviewed"}
        return compute_digest(json.dumps(values).encode())

    def match_face_edits(self, boxes: Sequence[Sequence[float]]) -> list[FaceEdit | None]:
        """Return the element of `faces` for each `Face.box` in `boxes`, or None. The largest overlaps pair first."""
        overlaps = [
            (iou, box_index, edit_index)
            for box_index, box in enumerate(boxes)
            for edit_index, face_edit in enumerate(self.faces)
            if (iou := _compute_iou(box, face_edit.box)) >= _MIN_MATCHING_IOU
        ]
        matches: list[FaceEdit | None] = [None] * len(boxes)
        used_edit_indexes = set()
        for _, box_index, edit_index in sorted(overlaps, reverse=True):
            if matches[box_index] is None and edit_index not in used_edit_indexes:
                matches[box_index] = self.faces[edit_index]
                used_edit_indexes.add(edit_index)
        return matches


class EditStore:
    """A directory with one file, CONTENT_KEY.json, for each edited photo. It is created by the first `save`."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory)

    def get_path(self, content_key: str) -> Path:
        if not (content_key.isascii() and content_key.isalnum()):
            raise _create_value_error("content_key", "a result of compute_content_key", content_key)
        return self.directory / f"{content_key}.json"

    def list_keys(self) -> set[str]:
        """Return the content key of every saved edit."""
        try:
            return {path.stem for path in self.directory.iterdir() if path.suffix == ".json" and path.stem.isalnum()}
        except FileNotFoundError, NotADirectoryError:
            return set()

    def load(self, content_key: str) -> Edit | None:
        """Return the saved edit, or None if there is none. Raises InputError if its file is unreadable or invalid."""
        path = self.get_path(content_key)
        if not os.path.lexists(path):
            return None
        try:
            if not is_file(path):  # Opening a pipe would block.
                raise UsageError("not a regular file")
            with path.open("rb") as file:
                return Edit.from_json(file.read(MAX_FILE_SIZE + 1))
        except (OSError, UsageError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"cannot use the edit {path}: {reason}") from error

    def save(self, content_key: str, edit: Edit) -> None:
        """Replace the saved edit atomically. To reset a photo, save `Edit()`: `remove` then remakes its result."""
        write_text(self.get_path(content_key), edit.to_json())


def compute_content_key(photo: str | os.PathLike[str] | bytes) -> str:
    """Return the key of a photo's edit, from its path or its file's bytes: 32 hexadecimal digits of its SHA-256."""
    return compute_digest(photo) if isinstance(photo, bytes) else compute_file_digest(Path(photo))


def get_default_edit_directory(output_directory: Path) -> Path:
    """Return the directory of the edits for all results under `output_directory`, including its subdirectories."""
    return output_directory / RECORD_DIRECTORY_NAME / "edits"


def _compute_iou(first: Sequence[float], second: Sequence[float]) -> float:
    width = min(first[0] + first[2], second[0] + second[2]) - max(first[0], second[0])
    height = min(first[1] + first[3], second[1] + second[3]) - max(first[1], second[1])
    intersection = max(width, 0) * max(height, 0)
    return intersection / (first[2] * first[3] + second[2] * second[3] - intersection)


def _serialise_object(instance: Any) -> dict[str, Any]:
    values = {}
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if value != field.default:
            is_nested = field.name in ("faces", "strokes")
            values[field.name] = [_serialise_object(element) for element in value] if is_nested else value
    return values


def _create_object[T](object_type: type[T], values: object) -> T:
    """Return `values` if it is an `object_type`, or else construct one from a JSON object."""
    if isinstance(values, object_type):
        return values
    if not isinstance(values, dict):
        raise _create_value_error(object_type.__name__, "a JSON object", values)
    fields = dataclasses.fields(object_type)  # type: ignore[arg-type]
    if unknown_keys := values.keys() - {field.name for field in fields}:
        raise UsageError(f"{object_type.__name__} has the unknown key {reprlib.repr(min(unknown_keys))}")
    for field in fields:
        if field.default is dataclasses.MISSING and field.name not in values:
            raise UsageError(f"{object_type.__name__} lacks the key {field.name!r}")
    return object_type(**values)


def _parse_objects[T](name: str, values: object, object_type: type[T], max_length: int) -> tuple[T, ...]:
    return tuple(_create_object(object_type, value) for value in _parse_list(name, values, max_length))


def _parse_overrides(edit: Edit | FaceEdit) -> dict[str, float | None]:
    if edit.force is not None:
        _check_boolean("force", edit.force)
    return {
        "strength": None if edit.strength is None else _parse_number("strength", edit.strength, 0, 2),
        "fill": None if edit.fill is None else _parse_number("fill", edit.fill, 0, 1),
    }


def _parse_rectangles(name: str, values: object) -> tuple[EditRectangle, ...]:
    rectangles = _parse_list(name, values, MAX_RECTANGLE_COUNT)
    return tuple(_parse_rectangle(name, rectangle, MIN_RECTANGLE_SIDE) for rectangle in rectangles)


def _parse_rectangle(name: str, values: object, min_side: float) -> EditRectangle:
    rectangle = _parse_coordinates(name, values, 4)
    if min(rectangle[2:]) < min_side:
        raise _create_value_error(name, f"[x, y, width, height], at least {min_side} wide and high", values)
    return rectangle


def _parse_coordinates(name: str, values: object, length: int) -> tuple[float, ...]:
    if not isinstance(values, list | tuple) or len(values) != length:
        raise _create_value_error(name, f"a list of {length} numbers", values)
    return tuple(_parse_number(name, value, -MAX_COORDINATE, MAX_COORDINATE) for value in values)


def _parse_list(name: str, values: object, max_length: int) -> Sequence[object]:
    if not isinstance(values, list | tuple):
        raise _create_value_error(name, "a list", values)
    if len(values) > max_length:
        raise UsageError(f"{name} must have at most {max_length} elements; received {len(values)}")
    return values


def _parse_number(name: str, value: object, minimum: float, maximum: float) -> float:
    # The range comparison is False for NaN.
    if isinstance(value, bool) or not isinstance(value, int | float) or not minimum <= value <= maximum:
        raise _create_value_error(name, f"a number from {minimum:.15g} to {maximum:.15g}", value)
    return float(value)


def _check_boolean(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise _create_value_error(name, "true or false", value)


def _create_value_error(name: str, requirement: str, value: object) -> UsageError:
    return UsageError(f"{name} must be {requirement}; received {name}={reprlib.Repr(maxlevel=2).repr(value)}")


def _set_fields(instance: object, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(instance, name, value)  # The dataclasses are frozen.
