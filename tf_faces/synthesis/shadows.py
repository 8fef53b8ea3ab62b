"""A random cast shadow: its shape, penumbra, colour and position."""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.images import blur_image, to_rgb
from tf_faces.geometry.landmarks import rotate_points
from tf_faces.synthesis import image_model
from tf_faces.synthesis.noise import sample_perlin_noise


@dataclasses.dataclass(frozen=True)
class Shadow:
    """A cast shadow. Lengths are fractions of the crop's side length, so it can be rendered at any resolution."""

    silhouette: np.ndarray  # A square float32 mask: 1 where the occluder blocks the light.
    centre: np.ndarray  # The (x, y) position of the silhouette's centre.
    axes: np.ndarray  # 2 × 2: from offsets in the crop to the silhouette's coordinates, which span -1 to 1.
    parallax: np.ndarray  # The (x, y) displacement of the shadow for each face size of depth.
    penumbra: tuple[float, float]  # The Gaussian sigmas for the occluder's nearest and furthest parts.
    distance: np.ndarray  # A low-resolution map in [0, 1] that interpolates between those two.
    scattering: float  # The scale of subsurface scattering.
    colour: np.ndarray  # Shadowed divided by lit, in linear RGB: the paper's C. `Scene.shadow_colour` replaces it.
    intensity: np.ndarray  # A low-resolution map of values near 1: the paper's M_I.
    ambient_occlusion: float  # How strongly a large occluder also blocks the ambient light.

    @classmethod
    def sample_from_occluder(cls, rng: np.random.Generator, name: str, silhouette: np.ndarray) -> "Shadow":
        """Sample a shadow of `silhouette` at a random position. If `name` is `brim`, it usually falls from above."""
        is_from_above = name == "brim" and rng.random() < 0.7
        if not is_from_above and rng.random() < 0.16:
            silhouette = 1 - silhouette
        angle = rng.normal(0, 12) if is_from_above else rng.uniform(0, 360)
        near_sigma = float(np.exp(rng.uniform(np.log(0.003), np.log(0.022))))
        return cls(
            silhouette=silhouette,
            centre=np.array([0.5, 0.5]) + rng.uniform(-0.25, 0.25, 2) * ((0.3, 1) if is_from_above else 1),
            axes=rotate_points(np.eye(2), angle) * rng.uniform(0.7, 1.4) * rng.uniform(0.8, 1.2, 2),
            parallax=rng.normal((0, -0.08), 0.17),
            penumbra=(near_sigma, min(near_sigma * rng.uniform(1, 3), 0.04)),
            distance=np.clip(0.5 + sample_perlin_noise(rng, 16, 2), 0, 1),
            scattering=rng.uniform(0.002, 0.016) if rng.random() < 0.85 else 0.0,
            colour=sample_shadow_colour(rng),
            intensity=np.exp(rng.uniform(0, 0.45) * sample_perlin_noise(rng, 16, 2, 2, 0.3)),
            ambient_occlusion=rng.uniform(0, 0.5),
        )

    @classmethod
    def sample_from_mask(cls, rng: np.random.Generator, mask: np.ndarray, penumbra_scale: float) -> "Shadow":
        """Sample a shadow whose hard mask is known.

        Args:
            mask: a square float32 mask in [0, 1] that covers the crop.
            penumbra_scale: multiplies the random penumbra. It is below 1 for an occluder near the skin.
        """
        shadow = cls.sample_from_occluder(rng, "mask", mask)
        return dataclasses.replace(
            shadow,
            silhouette=mask,
            penumbra=(penumbra_scale * shadow.penumbra[0], penumbra_scale * shadow.penumbra[1]),
            centre=np.full(2, 0.5),
            axes=2 * np.eye(2),
            parallax=np.zeros(2),
        )

    def resample_penumbra(self, rng: np.random.Generator, sigma_range: np.ndarray) -> "Shadow":
        """Draw the near penumbra log-uniformly from `sigma_range`, and limit the scattering in proportion."""
        sigma = float(np.exp(rng.uniform(*np.log(sigma_range))))
        penumbra = (sigma, sigma * rng.uniform(1, 2))
        scattering = min(self.scattering, sigma * rng.uniform(0.5, 4))
        return dataclasses.replace(self, penumbra=penumbra, scattering=scattering)

    def apply_offset(self, offset: np.ndarray) -> "Shadow":
        """Return a copy translated by the (x, y) `offset`."""
        return dataclasses.replace(self, centre=self.centre + offset)

    def apply_scale(self, factor: float) -> "Shadow":
        """Return a copy scaled about the centre of the crop."""
        return dataclasses.replace(
            self,
            centre=0.5 + factor * (self.centre - 0.5),
            axes=self.axes / factor,
            parallax=self.parallax * factor,
            penumbra=(self.penumbra[0] * factor, self.penumbra[1] * factor),
            scattering=self.scattering * factor,
        )

    def compute_hard_mask(self, depth: np.ndarray) -> np.ndarray:
        """Project the silhouette onto a square `depth` map in face sizes, without a penumbra. Returns a mask."""
        size = len(depth)
        silhouette_size = len(self.silhouette)
        steps = (np.arange(size, dtype=np.float32) + 0.5) / size
        axes = (self.axes * silhouette_size / 2).astype(np.float32)
        origin = (silhouette_size / 2 - (self.centre + 0.5 * self.parallax) @ axes).tolist()
        parallax = (self.parallax @ axes).tolist()
        x, y = (depth * parallax[i] + (steps * axes[0, i] + origin[i]) + (steps * axes[1, i])[:, None] for i in (0, 1))
        return cv2.remap(self.silhouette, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def compute_matte(self, depth: np.ndarray, person_mask: np.ndarray) -> np.ndarray:
        """Render the shadow with its penumbra and subsurface scattering.

        Args:
            depth: size × size, in face sizes.
            person_mask: size × size, in [0, 1]. The background is too far away to receive the shadow.

        Returns:
            size × size × 3, in [0, 1]: the fraction of the key light that is blocked.
        """
        size = len(depth)
        hard_mask = self.compute_hard_mask(depth)
        near_mask, far_mask = (blur_image(hard_mask, sigma * size) for sigma in self.penumbra)
        soft_mask = near_mask + (far_mask - near_mask) * cv2.resize(self.distance, (size, size))
        weights = image_model.SCATTER_WEIGHTS / image_model.SCATTER_WEIGHTS.sum(axis=1, keepdims=True)
        return image_model.apply_scattering(soft_mask, self.scattering * size, weights) * to_rgb(person_mask)

    def darken_image(self, lit: np.ndarray, dark: np.ndarray, matte: np.ndarray) -> np.ndarray:
        """Blend `lit` toward `dark`, the scene without its key light, by `matte`. Images are in linear light."""
        return np.minimum(image_model.add_shadow(lit, dark, matte, self.compute_ambient_intensity(matte)), lit)

    def compute_ambient_intensity(self, matte: np.ndarray) -> np.ndarray:
        """Return the ambient light's gain, of `matte`'s shape: about 1, and lower far inside the shadow."""
        small_matte = cv2.resize(matte, self.intensity.shape, interpolation=cv2.INTER_AREA)[..., 1]
        coverage = cv2.GaussianBlur(small_matte, (0, 0), 2)
        return to_rgb(cv2.resize(self.intensity * np.exp(self.ambient_occlusion * (0.5 - coverage)), matte.shape[:2]))


def sample_shadow_colour(rng: np.random.Generator) -> np.ndarray:
    """Return a shadow's light divided by the light outside it, in linear RGB, at most 0.75."""
    if rng.random() < 0.78:  # Sunlight, with blue skylight in the shadow.
        green = rng.lognormal(np.log(0.175), 0.3)
        log_red_ratio = rng.normal(-0.03, 0.08)
        log_blue_ratio = rng.normal(0.34, 0.13)
    else:  # Indoors, the shadow is lighter, and either warm or cool.
        green = rng.uniform(0.15, 0.48)
        log_red_ratio = rng.normal(0.02, 0.08)
        log_blue_ratio = rng.normal(0, 0.15)
    return np.minimum(green * np.exp([log_red_ratio, 0, log_blue_ratio]), 0.75)


def sample_deep_shadow_colour(rng: np.random.Generator) -> np.ndarray:
    """Like `sample_shadow_colour`, but as under real hats: darker, and warmer when darker, from interreflection."""
    green = float(np.clip(rng.lognormal(np.log(0.12), 0.75), 0.015, 0.45))
    warmth = -np.log(green) * rng.uniform(-0.03, 0.3)
    return np.minimum(green * np.exp([warmth + rng.normal(0, 0.05), 0, rng.normal(0.12 - 0.4 * warmth, 0.2)]), 0.75)
