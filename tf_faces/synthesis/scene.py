"""The properties of a photo that shadow removal must preserve: skin tone, lighting, background and camera."""

import dataclasses
from typing import NamedTuple

import cv2
import numpy as np

from tf_faces.geometry.images import GAMMA, blur_image, scale_channels, smoothstep, to_linear, to_rgb
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.media.colour import LUMA
from tf_faces.synthesis import height_field
from tf_faces.synthesis.camera import Camera
from tf_faces.synthesis.noise import sample_perlin_noise
from tf_faces.synthesis.portraits import Portrait
from tf_faces.synthesis.shadows import sample_shadow_colour

_SRGB_LEVELS = np.arange(256, dtype=np.float32) / 255  # The input values of an 8-bit lookup table.
# A measured shadow colour includes the red that scattering and clipping add. Rendering adds it again, so remove it.
_RED_COMPENSATION = np.array([0.94, 1, 1])


class SceneRadiance(NamedTuple):
    """A portrait in a scene. The images are size × size × 3, in linear light."""

    lit: np.ndarray  # With all lights.
    dark: np.ndarray  # Without the key light.
    person_mask: np.ndarray  # size × size, in [0, 1].
    filled: np.ndarray | None = None  # With the key's self-shadows as bright as the lit skin. None without a key.


@dataclasses.dataclass(frozen=True)
class Scene:
    """Skin tone, lights, background and camera, which are the same for all frames of a clip."""

    camera: Camera
    person_lookup_table: np.ndarray  # 256 × 1 × 3: from 8-bit sRGB to linear light at the sampled skin tone.
    skin_colour: np.ndarray  # Of lit skin, in linear RGB.
    shadow_colour: np.ndarray  # The light in a shadow divided by the light outside it, in linear RGB.
    ambient_gradient: np.ndarray  # The 3D direction of the strongest ambient light. Its length is the variation.
    key_direction: np.ndarray | None  # The unit vector toward the key light. None keeps the portrait's own shading.
    key_shading_weight: float  # In [0, 1]: the fraction of the key's shading that is applied to the portrait.
    gloss: float  # The strength of the key's specular highlight, relative to the skin's luminance.
    highlight_suppression: float  # The exponent with which the portrait's own highlights are removed in a shadow.
    ambient_occlusion: float  # The exponent of the ambient visibility; 0 is no occlusion.
    shadow_desaturation: float  # How far the sky's reflection blends shadowed lips and cheeks toward the skin's hue.
    background: np.ndarray | None  # A linear RGB image. None keeps the portrait's own.
    has_hood: bool  # Whether the background covers everything but the face, as a hood or a headscarf does.

    @classmethod
    def sample_random_lighting(cls, rng: np.random.Generator, portrait: Portrait) -> "Scene":
        """Sample a new skin tone, lighting and camera, and sometimes a new background."""
        skin_colour = np.maximum(to_linear(portrait.skin_colour), 0.01)
        luminance = float(skin_colour @ LUMA)
        is_sunlit = rng.random() < 0.6
        is_darkened = rng.random() < 0.32
        camera = Camera.sample_settings(rng, maximum_underexposure=1.2 if is_darkened else 3)
        gains = np.exp(rng.uniform(0, 1.3) * np.array([0.2, -0.03, -0.33])) if is_sunlit else np.ones(3)
        if is_darkened:
            gains = gains * max(2 ** -rng.uniform(0.5, 3.2), 0.015 / luminance) * np.exp(rng.normal(0, 0.1, 3))
        elif is_sunlit:
            gains = gains * (rng.uniform(0.22, 0.46) / luminance) ** rng.uniform(0.4, 1)
        gains = gains / max(1, (skin_colour * gains).max() / 0.85)
        shadow_colour = sample_shadow_colour(rng) * _RED_COMPENSATION
        lit_skin = camera.invert_tone_curve((skin_colour * gains) ** (1 / GAMMA))
        shadowed_skin = camera.invert_tone_curve((skin_colour * gains * shadow_colour) ** (1 / GAMMA))
        if is_sunlit and not is_darkened and rng.random() < 0.25:  # Red is clipped, which makes thin shadows brown.
            camera = dataclasses.replace(camera, white_balance=camera.white_balance * rng.uniform(1.2, 2.2))
        contrast = np.full(3, rng.uniform(0.9, 1.2))
        if is_darkened and luminance > 0.1:  # Dark skin has the same specular reflection, and less diffuse reflection.
            contrast = contrast * (1 + rng.uniform(0, 0.4) * np.array([0.6, 1, 1.15]))
        original_skin = camera.invert_tone_curve(skin_colour ** (1 / GAMMA))
        relative_levels = camera.invert_tone_curve(_SRGB_LEVELS[:, None, None]) / original_skin
        key_direction = np.array([rng.normal(0, 0.7), rng.normal(0.5, 0.4), 1])
        background_variant = rng.random()
        return cls(
            camera=camera,
            person_lookup_table=(lit_skin * relative_levels**contrast).astype(np.float32),
            skin_colour=lit_skin,
            shadow_colour=shadowed_skin / lit_skin,
            ambient_gradient=rng.normal((0, 0.05, -0.25), (0.22, 0.22, 0.2)),
            key_direction=key_direction / np.linalg.norm(key_direction) if is_sunlit or rng.random() < 0.4 else None,
            key_shading_weight=min(1, rng.uniform(0.4, 1.4)),
            gloss=rng.uniform(0, 1.6 if is_darkened else 0.55),
            highlight_suppression=rng.uniform(0, 0.55),
            ambient_occlusion=rng.uniform(0.4, 1),
            shadow_desaturation=rng.uniform(0, 0.45),
            background=_sample_background(rng) if background_variant < 0.2 else None,
            has_hood=background_variant < 0.04,
        )

    @classmethod
    def sample_original_lighting(cls, rng: np.random.Generator, portrait: Portrait) -> "Scene":
        """Keep the portrait's skin tone, lighting and background, and sample a camera and a shadow colour."""
        scene = cls.sample_random_lighting(rng, portrait)
        camera = Camera.sample_settings(rng, maximum_underexposure=1.5)
        scene = dataclasses.replace(
            scene,
            camera=camera,
            person_lookup_table=np.repeat(camera.invert_tone_curve(_SRGB_LEVELS[:, None, None]), 3, axis=2),
            skin_colour=camera.invert_tone_curve(np.maximum(portrait.skin_colour, 0.1)),
            key_direction=None,
            background=None,
            has_hood=False,
        )
        return scene.scale_exposure(rng.lognormal(0.05, 0.25)).replace_shadow_colour(sample_shadow_colour(rng))

    @property
    def skin_luminance(self) -> float:
        return float(self.skin_colour @ LUMA)

    def scale_exposure(self, gain: float) -> "Scene":
        """Return a copy whose camera's exposure is multiplied by the linear `gain`."""
        camera = dataclasses.replace(self.camera, white_balance=self.camera.white_balance * gain)
        return dataclasses.replace(self, camera=camera)

    def add_consumer_processing(self, rng: np.random.Generator) -> "Scene":
        """Return a copy with `Camera.add_consumer_processing` applied to its camera."""
        skin_value = self.camera.apply_tone_curve(np.minimum(self.camera.white_balance[1] @ self.skin_colour, 1))
        return dataclasses.replace(self, camera=self.camera.add_consumer_processing(rng, float(skin_value)))

    def add_side_light(self, rng: np.random.Generator) -> "Scene":
        """Return a copy with a hard key light from the side or from above, often as warm as a low sun."""
        direction = np.array([rng.normal(0, 1.2), rng.normal(0.45, 0.7), 1])
        tint = np.exp(rng.random() * np.array([0.1, -0.05, -0.35])).astype(np.float32)
        return dataclasses.replace(
            self,
            person_lookup_table=self.person_lookup_table * tint,
            skin_colour=self.skin_colour * tint,
            shadow_colour=self.shadow_colour / tint**0.5,
            key_direction=direction / np.linalg.norm(direction),
            key_shading_weight=rng.uniform(0.85, 1),
        )

    def replace_shadow_colour(self, colour: np.ndarray) -> "Scene":
        """Return a copy in whose developed image shadowed skin is `colour` times lit skin, after linearisation."""
        lit_srgb = self.camera.apply_tone_curve(np.minimum(self.skin_colour, 1))
        shadowed_skin = self.camera.invert_tone_curve(lit_srgb * (colour * _RED_COMPENSATION) ** (1 / GAMMA))
        return dataclasses.replace(self, shadow_colour=shadowed_skin / self.skin_colour)

    def render_radiance(self, portrait: Portrait) -> SceneRadiance:
        """Relight a cropped portrait, with and without the key light."""
        size = len(portrait.depth)
        person_mask = portrait.rgba[..., 3] * np.float32(1 / 255)
        if self.has_hood:
            person_mask = person_mask * blur_image(portrait.face_mask, size / 128)
        alpha = to_rgb(person_mask)
        image = cv2.cvtColor(portrait.rgba, cv2.COLOR_RGBA2RGB)
        if self.background is None:
            background = cv2.LUT(image, self.camera.invert_tone_curve(_SRGB_LEVELS)) * (1 - alpha)
        else:
            background = cv2.resize(self.background, (size, size)) * (1 - alpha)
        person = cv2.LUT(image, self.person_lookup_table) * alpha

        # The portrait's own highlights are due to its key light, so a shadow removes them.
        highlights = np.clip(blur_image(person[..., 1], size / 100) * np.float32(1 / self.skin_luminance), 1, 2.5)
        face_mask = blur_image(portrait.face_mask, size / 50)
        hue_shift_matrix = np.outer(self.skin_colour / self.skin_luminance, LUMA) - np.eye(3)
        hue_shift = cv2.transform(person, hue_shift_matrix) * to_rgb(self.shadow_desaturation * face_mask)
        highlight_gain = 1 + (cv2.pow(highlights, -self.highlight_suppression) - 1) * face_mask
        shadowed_person = (person + hue_shift) * to_rgb(highlight_gain)
        if self.key_direction is None:
            dark = scale_channels(background + shadowed_person, self.shadow_colour)
            return SceneRadiance(background + person, dark, person_mask)

        ambient, direct, specular = self._compute_shading(portrait, self.key_direction)
        shading = scale_channels(to_rgb(ambient), self.shadow_colour) + scale_channels(direct, 1 - self.shadow_colour)
        lit = background + person * shading + to_rgb(specular * person_mask)
        dark = scale_channels(background + shadowed_person * to_rgb(ambient), self.shadow_colour)
        green = shading[..., 1]
        is_face = face_mask[::3, ::3] > 0.9
        lit_level = float(np.percentile(green[::3, ::3][is_face], 78)) if is_face.any() else 1.0
        filled = lit + person * (lit_level - shading) * to_rgb(smoothstep(lit_level - green, 0, 0.08 * lit_level))
        return SceneRadiance(lit, dark, person_mask, filled)

    def _compute_shading(
        self, portrait: Portrait, key_direction: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the ambient shading, the key's RGB diffuse shading with self-shadows, and its specular highlight."""
        face_size = compute_face_size(portrait.landmarks)
        height = portrait.depth * face_size
        normals = height_field.compute_normals(0.75 * height)
        visibility = height_field.compute_light_visibility(height, key_direction, face_size / 50)
        ambient_offset = 1 - 0.8 * float(self.ambient_gradient[2])
        ambient = (cv2.transform(normals, self.ambient_gradient[None]) + ambient_offset).clip(0.3)
        ambient *= height_field.compute_ambient_visibility(height, face_size) ** self.ambient_occlusion
        scaled_direction = key_direction / (0.12 + 0.75 * key_direction[2])
        direct = height_field.compute_diffuse_shading(normals, scaled_direction) * visibility
        direct = direct * self.key_shading_weight + (1 - self.key_shading_weight)
        scattered = cv2.merge([blur_image(direct, face_size / 55), *[blur_image(direct, face_size / 140)] * 2])
        brightness = np.minimum(portrait.rgba[..., 1] * np.float32(1 / 150), 1)
        skin_mask = blur_image(portrait.face_mask, face_size / 25) * brightness * brightness * brightness
        highlight = height_field.compute_specular_shading(normals, key_direction, 40)
        return ambient, scattered, highlight * visibility * skin_mask * (self.gloss * self.skin_luminance)


def _sample_background(rng: np.random.Generator) -> np.ndarray:
    """Return a 64 × 64 linear RGB image of any brightness: nearly uniform, or with hard patches of shadow."""
    colour = 2 ** -rng.uniform(0, 5) * np.exp(rng.normal(0, 0.35, 3))
    noise = sample_perlin_noise(rng, 64, int(rng.integers(2, 9)), 3, 0.6)
    patches = np.where(noise > 0, 1, rng.uniform(0.03, 0.4)) if rng.random() < 0.6 else 1
    return scale_channels(to_rgb((patches * np.exp(0.4 * noise)).astype(np.float32)), colour)
