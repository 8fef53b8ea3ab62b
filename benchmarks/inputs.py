"""Benchmark inputs: validation portraits with synthetic shadows, pasted on a background photo, with sensor noise."""

import functools
import shutil
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.common import run_in_subprocess, scale_count
from tf_faces.media.still_image import Photo
from tf_faces.synthesis.video_shadows import SFW_OCCLUDERS, cast_shadow, sample_named_shadow


class PhotoSetConfig(NamedTuple):
    photo_count: int
    width: int
    height: int
    portrait_size: int  # The side length of each portrait, in pixels.
    portrait_count: int  # In each photo.


DISTINCT_PHOTO_COUNT = 10  # A larger set repeats this many photos.
PHOTO_SETS = {
    "one": PhotoSetConfig(1, 1280, 960, 640, 1),
    "hundred": PhotoSetConfig(100, 400, 300, 300, 1),
    "thousand": PhotoSetConfig(scale_count(1000), 400, 300, 300, 1),
    "12mp": PhotoSetConfig(scale_count(60), 4000, 3000, 1800, 1),
    "clean": PhotoSetConfig(scale_count(60), 4000, 3000, 1800, 1),
    "48mp": PhotoSetConfig(1, 8000, 6000, 3600, 1),
    "group": PhotoSetConfig(1, 4000, 3000, 700, 20),
}


@functools.cache
def get_photo_set(name: str, data_directory: Path, work_directory: Path) -> Path:
    """Return the directory of `PHOTO_SETS[name]`, whose JPEG files are written on the first call."""
    run_in_subprocess(write_photo_set, name, data_directory, work_directory / name)
    return work_directory / name


def write_photo_set(name: str, data_directory: str, output_directory: str) -> None:
    config = PHOTO_SETS[name]
    size = config.portrait_size
    rng = np.random.default_rng(0)
    portrait_paths = sorted(Path(data_directory, "faces/val/ffhq").glob("*.jpg"))
    background = cv2.imread(str(min(Path(data_directory, "photos/no_face").glob("*.jpg"))), cv2.IMREAD_COLOR_RGB)
    Path(output_directory).mkdir()
    for photo_index in range(min(config.photo_count, DISTINCT_PHOTO_COUNT)):
        image = cv2.resize(np.asarray(background), (config.width, config.height))
        for face_index in range(config.portrait_count):
            y, x = size * np.array(divmod(face_index, config.width // size))
            portrait_index = photo_index + face_index
            portrait = _load_portrait(portrait_paths[portrait_index], None if name == "clean" else 1 + portrait_index)
            image[y : y + size, x : x + size] = cv2.resize(portrait, (size, size), interpolation=cv2.INTER_CUBIC)
        noisy_image = cv2.add(image, rng.integers(0, 8, image.shape, np.uint8))
        cv2.imwrite(f"{output_directory}/{photo_index:04}.jpg", noisy_image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 92])
    for photo_index in range(DISTINCT_PHOTO_COUNT, config.photo_count):
        source_index = photo_index % DISTINCT_PHOTO_COUNT
        shutil.copy(f"{output_directory}/{source_index:04}.jpg", f"{output_directory}/{photo_index:04}.jpg")


def _load_portrait(path: Path, shadow_seed: int | None) -> np.ndarray:
    """Return the uint8 RGB portrait, with a synthetic shadow unless `shadow_seed` is None."""
    photo = Photo.from_array(np.asarray(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)))
    if shadow_seed is not None:
        occluder = SFW_OCCLUDERS[shadow_seed % len(SFW_OCCLUDERS)]
        shadow = sample_named_shadow(occluder, np.random.default_rng(shadow_seed))
        cast_shadow(photo, np.load(path.with_suffix(".npy")), shadow)
    return photo.to_array()
