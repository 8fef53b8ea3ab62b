"""The fixed set of examples on which the cascade gate's head is trained and cross-validated."""

import dataclasses
import enum
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.portrait_directories import list_portrait_paths
from tf_faces.inference.config import FOLD_COUNT
from tf_faces.synthesis.gate_sampler import GateExampleSampler, sample_real_crop
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import PortraitSampler


class ExampleType(enum.IntEnum):
    """The source of an example. Cached examples and their cache key store the values."""

    CLEAN = 0
    HARD_NEGATIVE = 1
    HARSH = 2
    CAST = 3
    SYNTHETIC_SHADOW = 4
    SYNTHETIC_NEGATIVE = 5
    SYNTHETIC_VITILIGO = 6


# The number of augmented crops of each real photo. The rare classes are oversampled.
CROP_COUNTS = {ExampleType.CLEAN: 1, ExampleType.HARD_NEGATIVE: 1, ExampleType.HARSH: 2, ExampleType.CAST: 8}
# The cycle of `GateExampleSampler` types among the synthetic examples without vitiligo.
_SYNTHETIC_TYPES = ("shadowed", "disguised", "shadowed", "disguised", "shadowed", "lit")


@dataclasses.dataclass(frozen=True)
class GateExample:
    image: np.ndarray  # A float32 sRGB crop.
    example_type: ExampleType
    fold: int  # All crops of one photo are in the same fold.


class GateExamples:
    """A sequence of examples in which each is a pure function of the seed and its index.

    Args:
        directories: the directories of real photos with landmarks, by type.
        synthetic_count: the number of synthetic examples. The last third have vitiligo and no shadow.
        crop_config: the gate's crop geometry.
    """

    def __init__(
        self,
        directories: Mapping[ExampleType, Sequence[Path]],
        synthetic_count: int,
        crop_config: CropConfig,
        occluders: OccluderSampler,
        seed: int,
    ) -> None:
        self.real_photos = [
            (path, example_type)
            for example_type, type_directories in directories.items()
            for directory in type_directories
            for path in list_portrait_paths(directory)
            for _ in range(CROP_COUNTS[example_type])
        ]
        self._synthetic_count = synthetic_count
        self._sampler = GateExampleSampler(crop_config, occluders)
        self._portraits = PortraitSampler(directories[ExampleType.CLEAN], crop_config.face_size)
        all_negatives = [*directories[ExampleType.CLEAN], *directories[ExampleType.HARD_NEGATIVE]]
        self._vitiligo_portraits = PortraitSampler(all_negatives, crop_config.face_size)
        self._seed = seed

    def __len__(self) -> int:
        return len(self.real_photos) + self._synthetic_count

    def __getitem__(self, index: int) -> GateExample:
        rng = np.random.default_rng([self._seed, index])
        if index < len(self.real_photos):
            path, example_type = self.real_photos[index]
            fold = zlib.crc32(path.name.encode()) % FOLD_COUNT
            return GateExample(sample_real_crop(rng, path, self._sampler.crop_config), example_type, fold)
        if index >= len(self) - self._synthetic_count // 3:
            example, _ = self._sampler.sample_example(rng, self._vitiligo_portraits, "vitiligo")
            return GateExample(example.shadowed, ExampleType.SYNTHETIC_VITILIGO, index % FOLD_COUNT)
        synthetic_type = _SYNTHETIC_TYPES[index % len(_SYNTHETIC_TYPES)]
        example, has_shadow = self._sampler.sample_example(rng, self._portraits, synthetic_type)
        example_type = ExampleType.SYNTHETIC_SHADOW if has_shadow else ExampleType.SYNTHETIC_NEGATIVE
        return GateExample(example.shadowed, example_type, index % FOLD_COUNT)
