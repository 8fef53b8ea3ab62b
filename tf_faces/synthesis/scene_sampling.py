"""Sampling the content of an example: hard negatives, accessories, and the source of the cast shadow."""

import dataclasses

import numpy as np

from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.synthesis import accessory_shadows, depigmentation, occlusion_augmentation
from tf_faces.synthesis.dark_skin_features import add_dark_feature
from tf_faces.synthesis.examples import sample_shadow
from tf_faces.synthesis.headwear import estimate_headwear_mask
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import Portrait, PortraitSampler
from tf_faces.synthesis.scene import Scene
from tf_faces.synthesis.shadows import Shadow, sample_deep_shadow_colour

Rng = np.random.Generator
# The probability of each source of a shadow. `occluder` is an object outside the image.
_SHADOW_SOURCE_PROBABILITIES = {"occluder": 0.56, "hat": 0.29, "glasses": 0.09, "hair": 0.06}


@dataclasses.dataclass(frozen=True)
class SceneSample:
    """The inputs of `render_example`."""

    portrait: Portrait
    scene: Scene
    shadow: Shadow | None


def add_hard_negative(rng: Rng, portrait: Portrait, other_portraits: PortraitSampler) -> Portrait:
    """Add a feature that is not due to lighting, but resembles lit skin or a shadow.

    Args:
        other_portraits: the source of occluding people and of object textures.
    """

    def add_object(rng: Rng, portrait: Portrait) -> Portrait:
        return occlusion_augmentation.add_object(rng, portrait, other_portraits.draw_sample(rng))

    def add_person(rng: Rng, portrait: Portrait) -> Portrait:
        return occlusion_augmentation.add_person(rng, portrait, other_portraits.draw_sample(rng))

    probabilities = {
        depigmentation.add_vitiligo: 0.5,
        depigmentation.add_pale_lips: 0.05,
        depigmentation.add_face_paint: 0.08,
        occlusion_augmentation.add_hand: 0.09,
        occlusion_augmentation.add_face_covering: 0.07,
        add_object: 0.08,
        add_person: 0.08,
        add_dark_feature: 0.05,
    }
    augment = list(probabilities)[rng.choice(len(probabilities), p=list(probabilities.values()))]
    return augment(rng, portrait)


def sample_scene(
    rng: Rng, portrait: Portrait, scene: Scene, occluders: OccluderSampler, has_shadow: bool
) -> SceneSample:
    """Sample a shadow's source, and adapt a cropped portrait and its scene to it.

    Args:
        has_shadow: whether the result has the shadow. Hats and glasses are added in either case, so that they do not
            predict a shadow.
    """
    source = rng.choice(list(_SHADOW_SOURCE_PROBABILITIES), p=list(_SHADOW_SOURCE_PROBABILITIES.values()))
    if rng.random() < (0.14 if source == "occluder" else 0.75):
        scene = scene.replace_shadow_colour(sample_deep_shadow_colour(rng))
    if rng.random() < (0.3 if source == "occluder" else 0.7):
        scene = scene.add_consumer_processing(rng)
    if source == "occluder":
        return SceneSample(portrait, scene, sample_shadow(rng, portrait, occluders) if has_shadow else None)

    key_direction = np.array([rng.normal(0, 0.65), rng.uniform(0.55, 1.4), 1])
    key_direction /= np.linalg.norm(key_direction)
    if scene.key_direction is not None:
        scene = dataclasses.replace(scene, key_direction=key_direction)
    if source == "hat":
        brim_row = portrait.landmarks[17:27, 1].min() - compute_face_size(portrait.landmarks) * rng.uniform(0, 0.3)
        shadow_mask = accessory_shadows.sample_brim_shadow_mask(rng, portrait, key_direction, brim_row)
        has_synthetic_hat = rng.random() < (0.65 if has_shadow else 0.4)
        if not has_synthetic_hat:  # The portrait's own hat or hair stands for the brim, and must not be brightened.
            shadow_mask *= 1 - estimate_headwear_mask(portrait)
        shadow = Shadow.sample_from_mask(rng, shadow_mask, 1.0)
        shadow = accessory_shadows.add_brim_ambient_occlusion(rng, shadow, portrait, brim_row)
        if rng.random() < 0.12:
            glasses_mask = occlusion_augmentation.draw_glasses_mask(rng, portrait, tint_probability=0.7)
            portrait = occlusion_augmentation.add_glasses(rng, portrait, glasses_mask)
        if has_synthetic_hat:
            portrait = occlusion_augmentation.add_hat(rng, portrait, brim_row)
    elif source == "glasses":
        glasses_mask = occlusion_augmentation.draw_glasses_mask(rng, portrait, tint_probability=0.4)
        shadow_mask = accessory_shadows.project_shadow(glasses_mask, portrait, key_direction, rng.uniform(0.02, 0.1))
        shadow = Shadow.sample_from_mask(rng, shadow_mask * np.maximum(1 - 1.5 * glasses_mask, 0), 0.4)
        portrait = occlusion_augmentation.add_glasses(rng, portrait, glasses_mask)
    else:
        hair_mask = accessory_shadows.draw_hair_mask(rng, portrait)
        shadow_mask = accessory_shadows.project_shadow(hair_mask, portrait, key_direction, 0.03)
        shadow = Shadow.sample_from_mask(rng, shadow_mask, 0.4)
    return SceneSample(portrait, scene, shadow if has_shadow else None)
