"""Training batches for the lighting networks: rendered pairs with exact labels, and real faces with noisy ones."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tf_faces.errors import InputError
from tf_faces.geometry import harmonics
from tf_faces.geometry.landmarks import mirror_landmarks
from tf_faces.geometry.portrait_directories import list_portrait_paths
from tf_faces.inference.least_squares import fit_lighting
from tf_faces.inference.lighting_crop import LightingCropConfig
from tf_faces.runtime.litert import Arrays, stack_examples
from tf_faces.synthesis.config import RenderedHeadsConfig
from tf_faces.synthesis.portraits import Portrait, load_portrait
from tf_faces.synthesis.rendered_face_sampler import (
    TO_GREY,
    RenderedExample,
    RenderedFaceSampler,
    crop_rendered_example,
)

_GREY_PROBABILITY = 0.55  # That an example is converted to greyscale.
_PORTRAIT_CACHE_SIZE = 20_000
# A rendered label's norm is typically 5 to 8. For about one light in a thousand, the visible component has a mean
# shading near 0, and normalising it gives a norm of about 100, which would dominate a squared loss.
_MAXIMUM_LABEL_NORM = 20


class RenderedBatchSampler:
    """Samples batches of rendered faces. Rows 2i and 2i + 1 have the same light and different identities.

    Args:
        texture_directories: portraits that provide the heads' skin.
        held_out: whether to use the validation split of the environment maps.
    """

    def __init__(
        self,
        heads_config: RenderedHeadsConfig,
        texture_directories: Sequence[Path],
        crop_config: LightingCropConfig,
        held_out: bool,
    ) -> None:
        self._sampler = RenderedFaceSampler(heads_config, texture_directories, crop_config, held_out)
        self._crop_config = crop_config

    def __call__(self, rng: np.random.Generator, batch_size: int) -> Arrays:
        examples: list[RenderedExample] = []
        while len(examples) < batch_size:
            pair = self._sampler.sample_pair(rng, _GREY_PROBABILITY)
            if all(np.linalg.norm(example.light) < _MAXIMUM_LABEL_NORM for example in pair):
                examples += pair
        return _create_batch(self._crop_config, examples[:batch_size])


class RealBatchSampler:
    """Samples batches of real portraits.

    Args:
        directories: portraits with landmarks.
        labels_path: a file for `read_labels`; portraits that it omits are skipped. If None, labels are fitted by least
            squares.
    """

    def __init__(self, directories: Sequence[Path], labels_path: Path | None, crop_config: LightingCropConfig) -> None:
        self._labels = read_labels(labels_path) if labels_path else {}
        self._crop_config = crop_config
        self._paths = [path.resolve() for directory in directories for path in list_portrait_paths(directory)]
        if labels_path:
            self._paths = [path for path in self._paths if path in self._labels]
            if not self._paths:
                raise InputError(f"{labels_path} labels none of the portraits in --data")
        self._load_example = functools.lru_cache(maxsize=_PORTRAIT_CACHE_SIZE)(self._read_example)

    def __call__(self, rng: np.random.Generator, batch_size: int) -> Arrays:
        examples = []
        for index in rng.integers(len(self._paths), size=batch_size):
            portrait, light = self._load_example(self._paths[index])
            image = _get_float_image(portrait)
            landmarks = portrait.landmarks
            is_grey = rng.random() < _GREY_PROBABILITY
            if rng.random() < 0.5:
                image = cv2.flip(image, 1)
                landmarks = mirror_landmarks(landmarks, len(image))
                light = harmonics.mirror_light(light)
            if is_grey:
                light = TO_GREY @ light
            examples.append(crop_rendered_example(rng, self._crop_config, image, landmarks, light, is_grey))
        return _create_batch(self._crop_config, examples)

    def _read_example(self, path: Path) -> tuple[Portrait, np.ndarray]:
        """Return the upright portrait and its 3 × 9 spherical harmonic coefficients."""
        portrait = load_portrait(path, round(self._crop_config.size / self._crop_config.margin))
        if self._labels:
            return portrait, harmonics.roll_light(self._labels[path], -portrait.angle)
        return portrait, fit_lighting(_get_float_image(portrait), portrait.landmarks)


def read_labels(path: Path) -> dict[Path, np.ndarray]:
    """Read lighting labels, as `tf-faces light` writes them.

    Args:
        path: JSON lines with `file`, which may be relative to the working directory, and `sh`.

    Returns:
        The 3 × 9 spherical harmonic coefficients by resolved image path. An image's first line takes precedence.
    """
    labels: dict[Path, np.ndarray] = {}
    for line_number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            image_path, light = _parse_label(line)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path}, line {line_number}: expected `file`, and `sh` as 3 × 9 finite numbers in the convention "
                f"{harmonics.CONVENTION!r} ({type(error).__name__}: {error})"
            ) from error
        labels.setdefault(image_path, light)
    return labels


def _parse_label(line: str) -> tuple[Path, np.ndarray]:
    record = json.loads(line)
    light = np.array(record["sh"], float)
    if light.shape != (3, 9):
        raise ValueError(f"sh has shape {light.shape}")
    if not np.isfinite(light).all():
        raise ValueError("sh is not finite")
    if record.get("convention", harmonics.CONVENTION) != harmonics.CONVENTION:
        raise ValueError(f"convention is {record['convention']!r}")
    return Path(record["file"]).resolve(), light


def _get_float_image(portrait: Portrait) -> np.ndarray:
    return portrait.rgba[..., :3] * np.float32(1 / 255)


def _create_batch(crop_config: LightingCropConfig, examples: list[RenderedExample]) -> Arrays:
    """Return the network's inputs, and `label`: batch × 18 coefficients in the light subspace."""
    return stack_examples(
        [crop_config.create_inputs(example.image, example.landmarks) | {"label": example.light} for example in examples]
    )
