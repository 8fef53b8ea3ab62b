"""Input listing, reports and aggregation shared by the evaluations."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tf_faces.detection.face import Face
from tf_faces.errors import InputError, prefix_errors
from tf_faces.exclusions import describe_managed_directory, is_hidden
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.maps import FULL_SIZE, compute_face_region
from tf_faces.geometry.portrait_directories import MASK_SUFFIX
from tf_faces.inference.compositing import FaceResult, apply_corrections
from tf_faces.inference.config import GeneratorConfig
from tf_faces.inference.image_processor import ImageProcessor, get_corrections
from tf_faces.media.image_buffer import ImageBuffer
from tf_faces.media.media_types import get_media_type, get_skip_reason
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.still_image import Photo

Row = dict[str, Any]  # One line of a report's .jsonl file.

_SHEET_COLUMN_COUNT = 2  # Strips in each row of a contact sheet.
_MAX_STRIP_COUNT = 200  # Further strips are omitted from a contact sheet.
_MAX_TILE_SIZE = 512  # Pixels, on the longer side of each image in a strip.


@dataclasses.dataclass
class Report:
    summary: dict[str, Any]
    rows: list[Row]
    contact_sheet: np.ndarray | None = None  # Height × width × 3, uint8 RGB.


class ContactSheet:
    """A grid of captioned strips, each of which shows several images side by side."""

    def __init__(self) -> None:
        self._strips: list[np.ndarray] = []

    def add_strip(self, images: Sequence[np.ndarray], caption: str) -> None:
        """Add uint8 RGB `images` of equal height, unless the sheet already has `_MAX_STRIP_COUNT` strips."""
        if len(self._strips) >= _MAX_STRIP_COUNT:
            return
        scale = min(1, _MAX_TILE_SIZE / max(images[0].shape))
        strip = cv2.resize(np.hstack(images), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        strip = cv2.copyMakeBorder(strip, 20, 4, 4, 4, cv2.BORDER_CONSTANT)
        cv2.putText(strip, caption, (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA)
        self._strips.append(strip)

    def render_image(self) -> np.ndarray:
        cell_height, cell_width = np.max([strip.shape[:2] for strip in self._strips], axis=0)
        row_count = math.ceil(len(self._strips) / _SHEET_COLUMN_COUNT)
        image = np.zeros((row_count * cell_height, _SHEET_COLUMN_COUNT * cell_width, 3), np.uint8)
        for index, strip in enumerate(self._strips):
            row, column = divmod(index, _SHEET_COLUMN_COUNT)
            top = row * cell_height
            left = column * cell_width
            image[top : top + strip.shape[0], left : left + strip.shape[1]] = strip
        return image


def _is_not_mask(path: Path) -> bool:
    return not path.name.endswith(MASK_SUFFIX)


def list_photos(path: Path, predicate: Callable[[Path], bool] = _is_not_mask) -> list[Path]:
    """List the photos of a test set.

    Args:
        path: a photo, or a directory to search recursively. The search skips hidden names, managed directories,
            files that are not photos, and links to directories.
        predicate: selects the paths to return. The default excludes person masks.

    Returns:
        The paths sorted by name, with each directory's files before its subdirectories.

    Raises:
        InputError: if there is no photo, or if a directory or file cannot be read.
    """
    paths = []
    if path.is_dir():
        paths = list(_iterate_photos(path))
    elif path.exists():
        if get_media_type(path) == "video":
            raise InputError(f"{path}: expected a photo or a directory; received a video")
        if reason := get_skip_reason(path, is_explicit=True):
            raise InputError(f"{path}: {reason}")
        paths = [path]
    for photo_path in paths:
        if not photo_path.is_file():  # Opening a named pipe would block.
            raise InputError(f"{photo_path}: {'not a regular file' if photo_path.exists() else 'no such file'}")
    paths = list(filter(predicate, paths))
    if not paths:
        raise InputError(f"{path}: no photos to score")
    return paths


def _iterate_photos(root: Path) -> Iterator[Path]:
    def raise_input_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}") from error

    for directory, subdirectory_names, file_names in root.walk(on_error=raise_input_error):
        subdirectory_names[:] = sorted(
            name
            for name in subdirectory_names
            if not is_hidden(directory / name) and not describe_managed_directory(directory / name)
        )
        for name in sorted(file_names):
            path = directory / name
            if not is_hidden(path) and not path.is_dir() and get_media_type(path) == "photo":
                yield path


def load_photo(path: Path) -> Photo:
    """Read a photo, with `path` prefixed to any error message."""
    with prefix_errors(path):
        return read_photo(path)


def process_photo(
    processor: ImageProcessor, photo: Photo, path: Path, faces: list[Face] | None = None
) -> tuple[Photo, list[FaceResult]]:
    """Remove the shadows from a copy of `photo`.

    Args:
        processor: computes the corrections.
        photo: the input, which is not modified.
        path: the photo's file, used for landmark sidecars and in error messages.
        faces: the faces to correct; None takes them from the processor's face source.

    Returns:
        The corrected photo, and the result for each face.
    """
    with prefix_errors(path):
        face_results = processor.process_image(photo, path, faces)
    result = photo.copy()
    apply_corrections(result, get_corrections(face_results))
    return result, face_results


def extract_paper_crops(landmarks: np.ndarray, *images: ImageBuffer) -> tuple[np.ndarray, list[np.ndarray]]:
    """Extract the paper's crop of one face from several images of the same size.

    Args:
        landmarks: 68 × 2, in image pixels.
        *images: the images to crop.

    Returns:
        The 256 × 256 face region mask, and a 256 × 256 × 3 sRGB crop of each image, all in [0, 1].
    """
    crop = GeneratorConfig.named("paper").get_crop(landmarks)
    return compute_face_region(crop.to_crop(landmarks)), [read_crop(image, crop, FULL_SIZE) for image in images]


def compute_means(rows: Sequence[Row]) -> dict[str, float]:
    """Return the mean of each float column, over the rows that have it."""
    columns = dict.fromkeys(column for row in rows for column, value in row.items() if isinstance(value, float))
    return {column: float(np.mean([row[column] for row in rows if column in row])) for column in columns}


def group_rows(rows: Sequence[Row], column: str) -> dict[str, list[Row]]:
    """Group `rows` by their value of `column`, with the groups sorted by that value."""
    values = sorted({row[column] for row in rows})
    return {value: [row for row in rows if row[column] == value] for value in values}


def split_by_skin_tone(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Split `rows` into tertiles of their `skin` column, which increases with lightness."""
    sorted_rows = sorted(rows, key=lambda row: row["skin"])
    bounds = [len(rows) * index // 3 for index in range(4)]
    names = ("darkest", "middle", "lightest")
    return {name: sorted_rows[bounds[index] : bounds[index + 1]] for index, name in enumerate(names)}


def compute_means_by_skin_tone(rows: Sequence[Row]) -> dict[str, dict[str, float]]:
    return {name: compute_means(tertile) for name, tertile in split_by_skin_tone(rows).items()}
