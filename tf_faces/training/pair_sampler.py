"""Training examples from real pairs."""

import functools
from collections.abc import Sequence

import numpy as np

from tf_faces.geometry.crop import ROLL_TOLERANCE_DEGREES, Crop
from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.landmarks import mirror_landmarks
from tf_faces.media.colour import convert_dtype
from tf_faces.synthesis.examples import Example
from tf_faces.training.matte import estimate_matte
from tf_faces.training.pair_data import Pair, read_pair_photos

_MAXIMUM_SHIFT = 0.08  # Of a training crop, in half side lengths.
_MAXIMUM_SCALE_CHANGE = 0.1  # Of a training crop's side length.
_REGION_SCALE = 1.6  # The cached region's side length over the crop's. It contains every jittered crop.
_OVERSAMPLING = 1.15  # The cached region's resolution over the crop's.
_CACHE_BYTES = 2_000_000_000


class PairSampler:
    """Samples randomly cropped and mirrored pairs. It caches the region around each face.

    Args:
        pairs: the result of `read_pairs`.
        crop_config: the generator's crop geometry.
    """

    def __init__(self, pairs: Sequence[Pair], crop_config: CropConfig) -> None:
        self.pairs = pairs
        self._crop_config = crop_config
        self._region_size = round(_REGION_SCALE * _OVERSAMPLING * crop_config.size)
        self._load_region = functools.lru_cache(_CACHE_BYTES // (6 * self._region_size**2))(self._read_region)

    def __call__(self, rng: np.random.Generator, frame_count: int) -> list[Example]:
        """Return `frame_count` different crops of one pair."""
        pair = self.pairs[int(rng.integers(len(self.pairs)))]
        return [self.create_example(pair, rng) for _ in range(frame_count)]

    def create_example(self, pair: Pair, rng: np.random.Generator | None = None) -> Example:
        """Extract the same crop from both photos of `pair`. Without `rng`, it is the crop that inference uses."""
        regions, landmarks = self._load_region(pair)
        if rng and rng.random() < 0.5:
            regions = [region[:, ::-1] for region in regions]
            landmarks = mirror_landmarks(landmarks, self._region_size)
        crop = self._crop_config.get_crop(landmarks, snap_to_pixels=False)
        if rng:
            crop = crop.apply_jitter(rng, _MAXIMUM_SHIFT, _MAXIMUM_SCALE_CHANGE, ROLL_TOLERANCE_DEGREES * rng.random())
        size = self._crop_config.size
        image, clean = (convert_dtype(crop.extract_crop(region, size), np.float32) for region in regions)
        return Example(image, clean, estimate_matte(image, clean, np.clip), crop.to_crop(landmarks))

    def _read_region(self, pair: Pair) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the uint8 sRGB region of the input and of the ground truth, and the landmarks in its pixels."""
        crop = self._crop_config.get_crop(pair.landmarks, snap_to_pixels=False)
        square = Crop.from_centre(crop.to_image(np.full(2, 0.5)), _REGION_SCALE * crop.side_length, crop.angle)
        photos = read_pair_photos(pair.input_path, pair.target_path)
        regions = [convert_dtype(read_crop(photo, square, self._region_size), np.uint8) for photo in photos]
        return regions, square.to_crop(pair.landmarks) * self._region_size
