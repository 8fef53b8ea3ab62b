"""Landmarks in `.npy` and iBUG `.pts` files, and the sidecar file of a photo."""

import re
from pathlib import Path

import numpy as np

from tf_faces.errors import InputError
from tf_faces.files import get_file_identity, is_file, write_atomically
from tf_faces.media.media_types import PHOTO_SUFFIXES

SUFFIXES = (".npy", ".pts")  # Of sidecar files, in order of precedence.
MINIMUM_FACE_SIZE = 8  # In pixels. Landmarks that span less are in other units, such as [0, 1].


def read_landmarks(path: Path) -> np.ndarray:
    """Read and validate a landmark file. A `.npy` file may contain one face or several.

    Returns:
        faces × 68 × 2, float32 pixel coordinates.
    """
    return validate_landmarks(read_points(path), str(path))


def read_points(path: Path) -> np.ndarray:
    """Read the array in a `.npy` or `.pts` file, without validating its shape."""
    try:
        return _read_pts_file(path) if path.suffix.lower() == ".pts" else np.load(path, allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot read landmarks {path}: {error.strerror}") from error
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a .npy or .pts file with a numeric array") from error


def write_landmarks(path: Path, faces: list[np.ndarray], template: Path | None = None) -> None:
    """Write a `.npy` file: 68 × 2 for one face, as the reference implementation expects, else faces × 68 × 2.

    Args:
        faces: the 68 × 2 pixel coordinates of each face.
        template: passed to `write_atomically`.
    """
    with write_atomically(path, template) as temporary_path:
        np.save(temporary_path, np.array(faces[0] if len(faces) == 1 else faces, np.float32))


def validate_landmarks(values: object, name: str = "landmarks") -> np.ndarray:
    """Convert user-supplied landmarks to faces × 68 × 2 float32.

    Args:
        values: array-like, 68 × 2 or faces × 68 × 2, in pixels.
        name: the parameter or file to name in an error.

    Raises:
        InputError: if the dtype or shape is wrong, a value is not finite, or the points are nearly collinear.
    """
    points = np.asarray(values)
    if points.dtype.kind not in "fiu" or points.ndim not in (2, 3) or points.shape[-2:] != (68, 2):
        raise InputError(
            f"{name} must contain 68 × 2 numbers for each face; received {points.dtype} of shape {points.shape}"
        )
    faces = points.astype(np.float32).reshape(-1, 68, 2)
    is_finite = (np.abs(faces) < 1e6).all()
    # The smaller singular value measures the extent along the face's narrowest direction.
    if not is_finite or (np.linalg.svd(faces - faces[:, :1])[1][:, 1] < MINIMUM_FACE_SIZE).any():
        raise InputError(
            f"{name} must contain finite pixel coordinates that span a face in both dimensions; "
            f"received values from {faces.min():g} to {faces.max():g}"
        )
    return faces


def find_sidecar(photo_path: Path) -> Path | None:
    """Return the photo's landmark file: NAME.EXT.npy, else NAME.npy (or the `.pts` equivalents), else None."""
    for name in (photo_path.name, photo_path.stem):
        path = next(filter(is_file, (photo_path.with_name(name + suffix) for suffix in SUFFIXES)), None)
        if path and (name == photo_path.stem or not _find_conflicting_photo(photo_path, name)):
            return path
    return None


def find_unambiguous_sidecar(photo_path: Path) -> Path | None:
    """Like `find_sidecar`, but raise InputError if the file could also belong to another photo."""
    path = find_sidecar(photo_path)
    if path is None:
        return None
    other_photo = _find_conflicting_photo(photo_path, path.stem)
    if other_photo:
        raise InputError(
            f"{path} may belong to {other_photo.name}; if it is this photo's, name it {photo_path.name}{path.suffix}"
        )
    return path


def get_new_sidecar_path(photo_path: Path) -> Path | None:
    """Return the path at which to write the photo's landmarks, or None if it already has an unambiguous sidecar."""
    existing_path = find_sidecar(photo_path)
    if existing_path and not _find_conflicting_photo(photo_path, existing_path.stem):
        return None
    for name in (photo_path.stem, photo_path.name):
        other_photo = _find_conflicting_photo(photo_path, name)
        if not other_photo:
            return photo_path.with_name(f"{name}.npy")
    raise InputError(f"it would share its landmark file with {other_photo}; rename one of them")


def _find_conflicting_photo(photo_path: Path, name: str) -> Path | None:
    """Return another photo whose sidecar could be `name`.npy. Testing each name avoids listing a large directory."""
    candidates = [
        name + variant for suffix in sorted(PHOTO_SUFFIXES) for variant in (suffix, suffix.upper(), suffix.title())
    ]
    if Path(name).suffix.lower() in PHOTO_SUFFIXES:
        candidates.append(name)
    for path in map(photo_path.with_name, candidates):
        if is_file(path) and get_file_identity(path) != get_file_identity(photo_path):
            return path
    return None


def _read_pts_file(path: Path) -> np.ndarray:
    body = re.search(r"\{(.*)\}", path.read_text(encoding="utf-8-sig"), re.DOTALL)
    if body is None:
        raise ValueError(f"{path} has no list of points in braces")
    return np.array(body[1].split(), float).reshape(-1, 2) - 1  # The format's coordinates are 1-based.
