"""The generator's training examples: single images or short clips, synthesised from portraits."""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.crop import ROLL_TOLERANCE_DEGREES, Crop
from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.images import compute_log_gain, to_rgb
from tf_faces.synthesis import occlusion_augmentation
from tf_faces.synthesis.examples import Example, randomise_pose, render_example
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import PortraitSampler
from tf_faces.synthesis.pseudo_labels import PseudoLabeler, sample_evenly_lit_portrait
from tf_faces.synthesis.scene import Scene
from tf_faces.synthesis.scene_sampling import SceneSample, add_hard_negative, sample_scene
from tf_faces.synthesis.shadows import Shadow, sample_deep_shadow_colour
from tf_faces.synthesis.target_exposure import compute_excess_log_gain

Rng = np.random.Generator


@dataclasses.dataclass(frozen=True)
class ShadowExampleSampler:
    """Samples faces under synthetic cast shadows.

    Attributes:
        clean_probability: the probability that an example has no cast shadow.
        real_shadows: a labeller, and portraits with real shadows whose shapes it transfers to shadow-free faces.
        penumbra_range: the range of the penumbra's sigma, in face sizes. It replaces each shadow's own penumbra.
    """

    portraits: PortraitSampler
    occluders: OccluderSampler
    crop_config: CropConfig
    clean_probability: float
    real_shadows: tuple[PseudoLabeler, PortraitSampler] | None = None
    penumbra_range: tuple[float, float] | None = None

    def __call__(self, rng: Rng, frame_count: int = 1) -> list[Example]:
        """Return `frame_count` frames of one face. The shadow, head and exposure vary, and a hand may occlude it."""
        sample = self._sample_scene(rng)
        if sample.shadow and self.penumbra_range:
            shadow = sample.shadow.resample_penumbra(rng, np.divide(self.penumbra_range, self.crop_config.margin))
            sample = dataclasses.replace(sample, shadow=shadow)
        velocity = rng.normal(0, 0.16, 2) * rng.random()
        has_hand = frame_count > 1 and rng.random() < 0.25
        scene = _apply_auto_exposure(rng, sample)
        size = self.crop_config.size
        examples = []
        for frame_index in range(frame_count):
            portrait = sample.portrait
            if frame_index:
                portrait = portrait.extract_crop(Crop(0, 0, size).apply_jitter(rng, 0.04, 0.03, 4), size)
            if has_hand and rng.random() < 0.6:
                portrait = occlusion_augmentation.add_hand(rng, portrait)
            frame_shadow = sample.shadow and sample.shadow.apply_offset(frame_index * velocity)
            examples.append(render_example(rng, portrait, scene.scale_exposure(rng.lognormal(0, 0.04)), frame_shadow))
        # Detected landmarks have a common offset, and independent errors.
        landmark_errors = rng.normal(0, 0.008, 2) + rng.normal(0, 0.003, (frame_count, 68, 2))
        return [
            dataclasses.replace(example, clean=_compress_target_gain(example), landmarks=example.landmarks + error)
            for example, error in zip(examples, landmark_errors, strict=True)
        ]

    def _sample_scene(self, rng: Rng) -> SceneSample:
        portrait = randomise_pose(rng, sample_evenly_lit_portrait(rng, self.portraits), yaw_probability=0.16)
        maximum_roll = ROLL_TOLERANCE_DEGREES * rng.random()
        crop = self.crop_config.get_crop(portrait.landmarks).apply_jitter(rng, 0.06, 0.08, maximum_roll)
        portrait = portrait.extract_crop(crop, self.crop_config.size)
        sample_lighting = Scene.sample_random_lighting if rng.random() < 0.88 else Scene.sample_original_lighting
        scene = sample_lighting(rng, portrait)
        if rng.random() < 0.1:
            portrait = add_hard_negative(rng, portrait, self.portraits)
        if rng.random() < 0.1:  # A covering dominates the face's mean colour. Corrected skin must not take its hue.
            portrait = occlusion_augmentation.add_face_covering(rng, portrait)
        is_clean = rng.random() < self.clean_probability
        if rng.random() < (0.6 if is_clean else 0.3):
            scene = scene.add_side_light(rng)
        if is_clean:
            return sample_scene(rng, portrait, scene, self.occluders, has_shadow=False)
        if self.real_shadows and rng.random() < 0.08:
            labeler, shadowed_portraits = self.real_shadows
            shadow_mask = labeler.transfer_shadow_mask(shadowed_portraits.draw_sample(rng), portrait)
            shadow = Shadow.sample_from_mask(rng, shadow_mask, 0.6)
            return SceneSample(portrait, scene.replace_shadow_colour(sample_deep_shadow_colour(rng)), shadow)
        return sample_scene(rng, portrait, scene, self.occluders, has_shadow=True)


def _apply_auto_exposure(rng: Rng, sample: SceneSample) -> Scene:
    """Sometimes expose for the shadow and overexpose the lit skin. The more of the face is shadowed, the more often."""
    if sample.shadow is None:
        return sample.scene
    shadow_mask = sample.shadow.compute_hard_mask(sample.portrait.depth[::4, ::4])
    coverage = cv2.mean(shadow_mask, (sample.portrait.face_mask[::4, ::4] > 0).view(np.uint8))[0]
    if rng.random() > np.interp(coverage, (0.25, 0.6), (0.05, 0.45)):
        return sample.scene
    compensation = rng.uniform(0.3, 1.1) * min(coverage + 0.45, 1)
    return sample.scene.scale_exposure(float(sample.scene.shadow_colour[1]) ** -compensation)


def _compress_target_gain(example: Example) -> np.ndarray:
    """Return `example.clean`, darkened where its log gain would amplify noise."""
    log_gain = compute_log_gain(example.shadowed[..., 1], example.clean[..., 1])
    return example.clean * to_rgb(np.exp(-compute_excess_log_gain(log_gain)))
