"""Reading directories of real pairs: checking them, finding their faces, and holding some out."""

import dataclasses
import logging
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from tf_faces.detection.face import Face
from tf_faces.detection.face_source import FaceSource
from tf_faces.errors import InputError, UsageError, prefix_errors
from tf_faces.geometry.landmark_files import find_sidecar
from tf_faces.geometry.portrait_directories import list_pair_paths
from tf_faces.media.image_buffer import ImageBuffer
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.still_image import Photo
from tf_faces.workers import map_in_parallel

_LOGGER = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Pair:
    """One face in a shadowed photo and its ground truth.

    Attributes:
        input_path: the shadowed photo.
        target_path: the ground truth, which has the same size.
        landmarks: 68 × 2, in the pixels of either photo.
    """

    input_path: Path
    target_path: Path
    landmarks: np.ndarray


class PairFaceSource(FaceSource):
    """Reads a photo's faces from its landmark sidecar, and detects them if it has none."""

    def __init__(self) -> None:
        super().__init__()
        self._sidecar_source = FaceSource("sidecar")

    def __call__(self, image: ImageBuffer, path: Path | None = None, *arguments: Any, **options: Any) -> list[Face]:
        if path and find_sidecar(path):
            return self._sidecar_source(image, path)
        return super().__call__(image, path, *arguments, **options)


def read_pairs(directories: Sequence[Path]) -> list[Pair]:
    """Check every pair in `directories`, and return one `Pair` for each face. Nothing is written.

    A pair in which no face is found is skipped with a warning.

    Raises:
        InputError: a photo is unreadable, has no ground truth or differs from it in size; or a directory has no face.
    """
    return [pair for directory in directories for pair in _read_directory(directory)]


def split_pairs(pairs: Sequence[Pair], held_out_fraction: float) -> tuple[list[Pair], list[Pair]]:
    """Split `pairs` into a training set and a held-out set, by their names alone.

    If the photos are in at least 1 / `held_out_fraction` directories, entire directories are held out, since each
    usually contains one person. Otherwise single photos are.

    Raises:
        UsageError: `held_out_fraction` is positive, and there is only one photo.
    """
    if not (pairs and held_out_fraction):
        return list(pairs), []
    directory_count = len({pair.input_path.parent for pair in pairs})
    splits_directories = directory_count * held_out_fraction >= 1
    groups = [pair.input_path.parent if splits_directories else pair.input_path for pair in pairs]
    shuffled_groups = sorted(set(groups), key=lambda path: (zlib.crc32(bytes(Path(path.name))), path))
    if len(shuffled_groups) < 2:
        raise UsageError(
            f"held_out_fraction={held_out_fraction} needs at least 2 pairs; received 1. Give --held_out_fraction=0"
        )
    held_out_groups = set(shuffled_groups[: max(1, round(held_out_fraction * len(shuffled_groups)))])
    training_pairs = [pair for pair, group in zip(pairs, groups, strict=True) if group not in held_out_groups]
    held_out_pairs = [pair for pair, group in zip(pairs, groups, strict=True) if group in held_out_groups]
    return training_pairs, held_out_pairs


def read_pair_photos(input_path: Path, target_path: Path) -> tuple[Photo, Photo]:
    """Read a shadowed photo and its ground truth. Raise InputError if they differ in size."""
    with prefix_errors(input_path):
        photo = read_photo(input_path)
    with prefix_errors(target_path):
        target = read_photo(target_path)
    if (photo.width, photo.height) != (target.width, target.height):
        raise InputError(
            f"{input_path} is {photo.width}x{photo.height}, but its ground truth {target_path} is "
            f"{target.width}x{target.height}; they must have the same size"
        )
    return photo, target


def _read_directory(directory: Path) -> list[Pair]:
    all_paths = list_pair_paths(directory)
    face_source = PairFaceSource()

    def find_faces(paths: tuple[Path, Path]) -> list[Face]:
        """Search the ground truth too, since a deep shadow can hide a face from the detector."""
        for photo, path in zip(read_pair_photos(*paths), paths, strict=True):
            with prefix_errors(path):
                if faces := face_source(photo, path):
                    return faces
        return []

    pairs = []
    results = map_in_parallel(find_faces, all_paths)
    for paths, faces in tqdm(results, "pairs", len(all_paths), unit="pair", disable=None):
        if isinstance(faces, InputError):
            raise faces
        if not faces:
            _LOGGER.warning("%s: skipped: no face was found; give it a landmark file", paths[0])
        pairs += [Pair(paths[0], paths[1], face.landmarks) for face in faces]
    if not pairs:
        raise InputError(f"no face was found in any pair of {directory}")
    return pairs
