"""Training a lighting head on the gate's frozen DINOv2, from a fixed set of examples that is encoded once."""

import functools
import hashlib
import math

import numpy as np
from keras import ops
from tqdm import tqdm

from tf_faces.geometry.portrait_directories import list_portrait_paths
from tf_faces.networks.network import assign_variables, get_named_weights
from tf_faces.networks.token_features import TokenEncoder
from tf_faces.runtime.litert import Arrays
from tf_faces.runtime.model_file import ModelFile, resolve_model_path
from tf_faces.training.adaptation_configs import LightingTrainingConfig
from tf_faces.training.adaptation_task import BatchSampler
from tf_faces.training.config import RunConfig
from tf_faces.training.example_cache import ExampleCache
from tf_faces.training.lighting_task import LightingTask

_SHARD_SIZE = 64  # Examples in each file of the cache. It is even, so no pair is split.
_SPLIT_SEEDS = {"synthetic": 0, "real": 1, "validation": 2}


class CachedLightingTask(LightingTask):
    """Its batches have `encoded` in place of `image`.

    The examples do not depend on the run's seed or method, so the runs of a comparison can share a cache.
    """

    def __init__(self, run_config: RunConfig, config: LightingTrainingConfig) -> None:
        gate_arrays = ModelFile.load(resolve_model_path("gate"), "gate").arrays
        backbone_arrays = {name: array for name, array in gate_arrays.items() if name.startswith("backbone/")}
        super().__init__(run_config, config, {"encoder": TokenEncoder.kind}, backbone_arrays)

    def create_sampler(self, split: str) -> BatchSampler:
        if split == "real":
            return functools.partial(_sample_groups, self._load_examples(split, self.config.real_count), 1)
        return functools.partial(_sample_groups, self._load_examples(split, self.config.rendered_count), 2)

    def create_validation_batch(self) -> Arrays:
        return self._load_examples("validation", self.run_config.validation_size)

    @functools.cached_property
    def _encoder(self) -> TokenEncoder:
        encoder = TokenEncoder()
        assign_variables(get_named_weights(encoder), self._encoder_arrays)
        return encoder

    def _load_examples(self, split: str, example_count: int) -> Arrays:
        """Return `encoded` and `label`, with `example_count` rows. Shards that the cache lacks are computed."""
        cache_directory = self.config.cache_dir or self.run_config.run_dir / "cache"
        cache = ExampleCache(cache_directory, self._create_cache_key(split))
        get_image_sampler = functools.cache(functools.partial(super().create_sampler, split))

        def compute_shard(index: int) -> Arrays:
            batch = get_image_sampler()(np.random.default_rng([index, _SPLIT_SEEDS[split]]), _SHARD_SIZE)
            return {"encoded": np.array(self._encoder(ops.convert_to_tensor(batch["image"]))), "label": batch["label"]}

        shards = [
            cache.load_or_compute(index, functools.partial(compute_shard, index))
            for index in tqdm(range(math.ceil(example_count / _SHARD_SIZE)), f"{split} features", mininterval=2)
        ]
        return {name: np.concatenate([shard[name] for shard in shards])[:example_count] for name in shards[0]}

    def _create_cache_key(self, split: str) -> list[object]:
        config = self.config
        portrait_paths = [list_portrait_paths(directory) for directory in self.get_directories(split)]
        key = [split, portrait_paths, ModelFile("backbone", {}, self._encoder_arrays).compute_digest()]
        if split == "real":
            return [*key, config.labels and hashlib.sha256(config.labels.read_bytes()).hexdigest()]
        return [*key, config.face_model, config.environments, config.heads]


def _sample_groups(examples: Arrays, group_size: int, rng: np.random.Generator, batch_size: int) -> Arrays:
    """Sample `batch_size` rows of `examples`, in groups of `group_size` consecutive rows."""
    group_indexes = rng.integers(len(examples["label"]) // group_size, size=batch_size // group_size)
    rows = (group_indexes[:, None] * group_size + np.arange(group_size)).ravel()
    return {name: column[rows] for name, column in examples.items()}
