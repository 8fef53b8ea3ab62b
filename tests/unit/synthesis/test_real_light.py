"""The synthesis of properties of real photos: hats, hard negatives, pseudo-labels and fill light."""

import dataclasses

import numpy as np
import pytest

from tf_faces.geometry import mean_face
from tf_faces.geometry.images import compute_log_gain
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.inference.config import GeneratorConfig
from tf_faces.synthesis import accessory_shadows, depigmentation
from tf_faces.synthesis.examples import render_example
from tf_faces.synthesis.headwear import estimate_headwear_mask
from tf_faces.synthesis.portraits import PortraitSampler
from tf_faces.synthesis.pseudo_labels import PseudoLabeler, get_labelled_skin_mask
from tf_faces.synthesis.real_light_sampler import RealLightSampler
from tf_faces.synthesis.scene import Scene
from tf_faces.synthesis.shadows import Shadow
from tf_faces.synthesis.target_exposure import compute_target_exposure
from tf_faces.training.shadow_batches import ShadowBatchSampler
from tf_faces.training.task_configs import ShadowTrainingConfig


@pytest.fixture(scope="module")
def portrait_sampler(portraits):
    return PortraitSampler([portraits], 70)


@pytest.fixture(scope="module")
def portrait(portrait_sampler):
    source = portrait_sampler.draw_sample(np.random.default_rng(0))
    return source.extract_crop(GeneratorConfig.named("compact").get_crop(source.landmarks), 128)


def test_add_vitiligo_varies_in_extent_and_preserves_background(portrait):
    dark = dataclasses.replace(portrait, rgba=(portrait.rgba * (0.4, 0.36, 0.33, 1)).astype(np.uint8))
    is_face = draw_hull_mask(portrait.landmarks, (128, 128)) > 0
    fractions = []
    for seed in range(30):
        result = depigmentation.add_vitiligo(np.random.default_rng(seed), dark)
        is_paler = result.rgba[..., 1] > dark.rgba[..., 1] + 8
        assert not is_paler[dark.rgba[..., 3] == 0].any()
        fractions.append(is_paler[is_face].mean())
    assert min(fractions) < 0.2
    assert max(fractions) > 0.75


@pytest.mark.parametrize("seed", range(5))
def test_brim_shadow_starts_at_brim_and_shifts_away_from_light(portrait, seed):
    brim_row = portrait.landmarks[19, 1] - 8
    right_lit_mask, left_lit_mask = (
        accessory_shadows.sample_brim_shadow_mask(np.random.default_rng(seed), portrait, key_direction, brim_row)
        for key_direction in np.array([(0.4, 0.6, 0.7), (-0.4, 0.6, 0.7)])
    )
    face_mask = portrait.face_mask
    assert right_lit_mask[int(brim_row) + 1, int(portrait.landmarks[27, 0])] == 1
    assert right_lit_mask[face_mask > 0].mean() < 0.95
    assert np.nonzero(right_lit_mask * face_mask)[1].mean() < np.nonzero(left_lit_mask * face_mask)[1].mean()


@pytest.mark.parametrize("seed", range(5))
def test_scene_fill_brightens_only_shaded_skin(portrait, seed):
    rng = np.random.default_rng(seed)
    radiance = Scene.sample_random_lighting(rng, portrait).add_side_light(rng).render_radiance(portrait)
    is_skin = (portrait.face_mask > 0.9) & (radiance.lit[..., 1] > 0)  # Includes the forehead, which is often lit.
    gain = radiance.filled[is_skin, 1] / radiance.lit[is_skin, 1]
    assert gain.min() > 0.999
    assert np.percentile(gain, 18) < 1.01
    assert gain.max() > 1.3


@pytest.mark.parametrize("seed", range(5))
def test_render_example_darkens_lit_skin_only_beside_a_large_shadow(portrait, seed):
    rows = np.indices((128, 128))[0]

    def render_shadow(edge_row):
        rng = np.random.default_rng(seed)
        shadow = Shadow.sample_from_mask(rng, (rows < edge_row).astype(np.float32), 0.2)
        scene = Scene.sample_original_lighting(rng, portrait)
        scene = dataclasses.replace(scene, camera=dataclasses.replace(scene.camera, white_balance=2.5 * np.eye(3)))
        return render_example(rng, portrait, scene, shadow)

    lip_row = portrait.landmarks[51, 1]
    example = render_shadow(lip_row)
    log_gain = compute_log_gain(example.shadowed, example.clean)[..., 1]
    is_face = (portrait.face_mask > 0) & (portrait.rgba[..., 3] == 255)
    assert example.attenuation > 0.2
    assert np.median(log_gain[is_face & (rows > lip_row + 4)]) < -0.15
    assert np.median(log_gain[is_face & (rows < lip_row - 8)]) > -0.02
    assert np.abs(log_gain[portrait.rgba[..., 3] == 0]).mean() < 0.01
    assert render_shadow(portrait.landmarks[19, 1] - 14).attenuation == 0


def test_compute_target_exposure_stays_between_the_shadow_and_the_lit_skin():
    for shadow_fraction, lit_level, coverage in np.random.default_rng(0).uniform(0.01, 1, (500, 3)):
        exposure = compute_target_exposure(lit_level, shadow_fraction * lit_level, coverage)
        assert shadow_fraction * lit_level <= exposure.level <= lit_level
        assert exposure.level == pytest.approx(lit_level * shadow_fraction**exposure.attenuation)
        if lit_level < 0.72 and coverage < 0.76:
            assert exposure.attenuation == 0


def test_estimate_headwear_mask_covers_a_hat_and_leaves_the_face(portrait):
    brim_row = int(portrait.landmarks[17:27, 1].min()) - 9
    rgba = portrait.rgba.copy()
    rgba[portrait.face_mask > 0, :3] = (120, 85, 70)
    rgba[:brim_row, :, :3] = (60, 70, 130)
    mask = estimate_headwear_mask(dataclasses.replace(portrait, rgba=rgba))
    assert mask[: brim_row - 3].min() > 0.95
    assert mask[int(portrait.landmarks[27, 1]) + 3 :].max() < 0.05
    assert mask[brim_row + 5, int(portrait.landmarks[27, 0])] < 0.3


def test_real_light_sampler_labels_a_brim_shadow_and_not_the_hat(portrait_sampler):
    source = portrait_sampler.draw_sample(np.random.default_rng(0))
    brim_row = int(source.landmarks[17:27, 1].min()) - 9
    rgba = source.rgba.copy()
    rgba[: int(source.landmarks[29, 1]), :, :3] //= 2
    rgba[:brim_row, :, :3] = (20, 25, 60)
    config = GeneratorConfig.named("compact")
    sampler = RealLightSampler(PseudoLabeler(portrait_sampler), portrait_sampler, config)

    example, targets = sampler(np.random.default_rng(1), dataclasses.replace(source, rgba=rgba), has_cast_shadow=True)

    total_gain = (targets["rough_change"] + targets["rough_fill"])[..., 1]
    column, row = (example.landmarks[27] * len(total_gain)).astype(int)
    assert targets["rough_change"][row, column, 1] > 0.25
    assert total_gain[row, column] > 0.4
    assert np.abs(total_gain[: row - 7]).max() < 0.02
    np.testing.assert_allclose(example.clean, example.shadowed, atol=1e-6)


def test_pseudo_labeler_estimates_shadow_log_gain(portrait_sampler, portrait):
    is_shadowed = np.arange(128)[:, None, None] < portrait.landmarks[29, 1]
    rgba = np.where(is_shadowed, portrait.rgba * (0.5, 0.5, 0.5, 1), portrait.rgba).astype(np.uint8)
    log_gain = PseudoLabeler(portrait_sampler).estimate_log_gain(dataclasses.replace(portrait, rgba=rgba))[..., 1]
    edge_row = int(mean_face.get_landmarks_2d()[29, 1])
    shadowed_gain, lit_gain = (
        log_gain[rows][get_labelled_skin_mask()[rows] > 0] for rows in (slice(edge_row - 3), slice(edge_row + 4, None))
    )
    assert np.median(shadowed_gain) == pytest.approx(np.log(2), abs=0.15)
    assert np.median(lit_gain) < 0.05


def test_shadow_batch_sampler_mixes_in_requested_fraction_of_pairs(portraits, pairs):
    config = ShadowTrainingConfig("compact", paired_data=(pairs,), paired_share=0.25)
    batch = ShadowBatchSampler(config, [portraits])(np.random.default_rng(0), 60, grouped=False)
    is_paired = ~batch["fill_weight"].any(axis=(1, 2, 3))
    assert 8 < is_paired.sum() < 23
    assert (batch["clean"] - batch["image"])[is_paired].mean() > 0.01
    assert batch["matte"][is_paired].max(axis=(1, 2, 3)).min() > 0.9
