"""Training batches for a generator: synthetic shadows, real pairs, rendered heads and pseudo-labelled real photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf_faces.geometry.images import to_rgb
from tf_faces.geometry.maps import face_maps
from tf_faces.inference.config import GeneratorConfig
from tf_faces.inference.generator_runtime import GeneratorRuntime
from tf_faces.media.colour import LUMA
from tf_faces.runtime.litert import Arrays, stack_examples
from tf_faces.synthesis.examples import Example
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import PortraitSampler
from tf_faces.synthesis.pseudo_labels import PseudoLabeler
from tf_faces.synthesis.real_light_sampler import LABEL_STRIDE, MAXIMUM_FILL_LOG_GAIN, RealLightSampler
from tf_faces.synthesis.reference_synthesis import synthesise_reference_examples
from tf_faces.synthesis.rendered_face_sampler import RenderedExample, RenderedFaceSampler
from tf_faces.synthesis.shadow_sampler import ShadowExampleSampler
from tf_faces.training.pair_data import Pair, read_pairs
from tf_faces.training.pair_sampler import PairSampler
from tf_faces.training.task_configs import ShadowTrainingConfig

Rng = np.random.Generator
_CAST_PROBABILITY = 0.12  # That an ungrouped example comes from --cast.
_HARSH_PROBABILITY = 0.14  # That any other ungrouped example comes from --harsh.
_GREY_PROBABILITY = 0.35  # That a rendered head is converted to greyscale.
_RENDERED_FILL_WEIGHT = 2.5  # A rendered head's ground truth is exact, and a relit photo's is not.
_UNLIT_FILL_WEIGHT = 0.25  # Without a synthetic key light, a portrait's fill is only assumed to be 0.


class ShadowBatchSampler:
    """Samples the batches of a `ShadowTrainer`.

    Args:
        directories: shadow-free portraits. It may be empty if `config.paired_data` is not.
        generator_config: by default, that of `config`.
        pairs: the real pairs; by default, all those in `config.paired_data`.
    """

    def __init__(
        self,
        config: ShadowTrainingConfig,
        directories: Sequence[Path],
        generator_config: GeneratorConfig | None = None,
        pairs: Sequence[Pair] | None = None,
    ) -> None:
        self._config = config
        self._generator_config = generator_config or config.generator_config
        face_size = self._generator_config.face_size

        pairs = read_pairs(config.paired_data) if pairs is None else pairs
        self._pair_sampler = PairSampler(pairs, self._generator_config)
        self._pair_probability = 0.0
        if pairs:
            self._pair_probability = config.paired_share if directories else 1.0

        portraits = PortraitSampler(directories, face_size, balance_skin=config.synthesis == "physical")
        self._cast_portraits = PortraitSampler(config.cast, face_size, balance_skin=False) if config.cast else None
        self._harsh_portraits = PortraitSampler(config.harsh, face_size, balance_skin=False) if config.harsh else None
        has_real_light = self._cast_portraits or self._harsh_portraits
        labeler = PseudoLabeler(portraits) if directories and has_real_light else None
        real_shadows = (labeler, self._cast_portraits) if labeler and self._cast_portraits else None
        self._real_sampler = None
        if labeler:
            teacher = GeneratorRuntime.load(config.teacher).predict_log_gain if config.teacher else None
            self._real_sampler = RealLightSampler(labeler, portraits, self._generator_config, teacher)
        self._shadow_sampler = ShadowExampleSampler(
            portraits,
            OccluderSampler(config.silhouettes),
            self._generator_config,
            config.clean_share,
            real_shadows,
        )
        self._rendered_sampler = None
        if config.rendered_share:
            self._rendered_sampler = RenderedFaceSampler(config, config.skins or directories, self._generator_config)

    def __call__(self, rng: Rng, batch_size: int, grouped: bool) -> Arrays:
        """Sample `batch_size` images.

        Args:
            grouped: whether a group has `config.group_size` frames of one face, rather than one frame.

        Returns:
            Float32 arrays of groups × frames × ..., with the keys of `_convert_example`.
        """
        frame_count = self._config.group_size if grouped else 1
        examples: list[Arrays] = []
        while len(examples) < batch_size:
            examples += self._sample_group(rng, frame_count)
        batch = stack_examples(examples[:batch_size])
        return {name: array.reshape(-1, frame_count, *array.shape[1:]) for name, array in batch.items()}

    def _sample_group(self, rng: Rng, frame_count: int) -> list[Arrays]:
        if rng.random() < self._pair_probability:
            return [self._convert_example(example) for example in self._pair_sampler(rng, frame_count)]
        if frame_count == 1 and self._rendered_sampler and rng.random() < self._config.rendered_share:
            return [self._convert_rendered_example(self._rendered_sampler.sample_with_fill(rng, _GREY_PROBABILITY))]
        if frame_count == 1 and self._real_sampler:
            if self._cast_portraits and rng.random() < _CAST_PROBABILITY:
                return [self._sample_pseudo_labelled_example(rng, self._cast_portraits, has_cast_shadow=True)]
            if self._harsh_portraits and rng.random() < _HARSH_PROBABILITY:
                return [self._sample_pseudo_labelled_example(rng, self._harsh_portraits, has_cast_shadow=False)]
        if self._config.synthesis == "released":
            examples = synthesise_reference_examples(
                rng,
                self._shadow_sampler.portraits.draw_sample(rng),
                self._shadow_sampler.occluders,
                size=self._generator_config.size,
                margin=self._generator_config.margin,
            )
        else:
            examples = self._shadow_sampler(rng, frame_count)
        return [self._convert_example(example, _UNLIT_FILL_WEIGHT) for example in examples]

    def _convert_rendered_example(self, rendered: RenderedExample) -> Arrays:
        """A rendered head has only self-shadows, so its shadow gain is 0, and it supervises the fill and the light."""
        assert rendered.fill is not None
        fill_gain = rendered.fill / to_rgb(np.maximum(1, rendered.fill[..., 1] / MAXIMUM_FILL_LOG_GAIN))
        example = Example(rendered.image, rendered.image, np.zeros_like(fill_gain), rendered.landmarks, fill_gain)
        return self._convert_example(example) | {
            "fill_weight": _RENDERED_FILL_WEIGHT * (rendered.valid_mask[..., None] > 0.5),
            "light": (LUMA @ rendered.light.reshape(3, 6))[None, None],
            "light_weight": np.ones((1, 1, 1)),
        }

    def _sample_pseudo_labelled_example(self, rng: Rng, portraits: PortraitSampler, has_cast_shadow: bool) -> Arrays:
        assert self._real_sampler
        example, targets = self._real_sampler(rng, portraits.draw_sample(rng), has_cast_shadow)
        return self._convert_example(example) | targets | {"exact": np.zeros((1, 1, 1))}

    def _convert_example(self, example: Example, zero_fill_weight: float = 0.0) -> Arrays:
        """Return the example's arrays and face maps. A target that it lacks is filled with zeros and has weight 0.

        Args:
            zero_fill_weight: the weight of those zeros, if the missing target is the fill light.
        """
        arrays = {
            "image": example.shadowed,
            "clean": example.clean,
            "matte": example.matte,
            "fill": np.zeros_like(example.clean) if example.fill is None else example.fill,
            "fill_weight": np.full((*example.clean.shape[:2], 1), zero_fill_weight if example.fill is None else 1),
            "attenuation": np.full((1, 1, 1), example.attenuation),
        }
        if self._rendered_sampler:
            arrays |= {"light": np.zeros((1, 1, 6)), "light_weight": np.zeros((1, 1, 1))}
        if self._real_sampler:
            label_size = self._generator_config.size // LABEL_STRIDE
            zeros = np.zeros((label_size, label_size, 3), np.float32)
            arrays |= {"exact": np.ones((1, 1, 1)), "rough_change": zeros, "rough_fill": zeros}
            arrays |= {"rough_weight": zeros[..., :1], "rough_fill_weight": zeros[..., :1]}
        return arrays | face_maps(example.landmarks, self._generator_config.map_size)
