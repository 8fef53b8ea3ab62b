"""Random lights with exact spherical harmonics: environment maps, and one or two directional lights."""

import dataclasses
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from tf_faces.errors import InputError
from tf_faces.geometry import harmonics
from tf_faces.media.colour import LUMA
from tf_faces.media.opencv_reader import read_with_opencv

Rng = np.random.Generator
_LOBE_COSINE = np.cos(np.radians(14))  # Of the angular radius that is merged into one directional light.
_HOLD_OUT_INTERVAL = 4  # One environment map in this many is held out of training.


@dataclasses.dataclass(frozen=True)
class Light:
    ambient: np.ndarray  # 3 × 9: the harmonics of the smooth component.
    directions: np.ndarray  # n × 3: unit vectors toward the directional lights, which cast shadows.
    colours: np.ndarray  # n × 3: their linear RGB.
    softness: float  # Of their shadows, in face sizes.

    @property
    def sh(self) -> np.ndarray:
        """3 × 9: the harmonics of all components."""
        return self.ambient + self.colours.T @ harmonics.compute_basis(self.directions)

    def apply_colour_matrix(self, matrix: np.ndarray) -> "Light":
        """Return a copy whose colours are transformed by a 3 × 3 matrix."""
        return dataclasses.replace(self, ambient=matrix @ self.ambient, colours=self.colours @ matrix.T)


class EnvironmentSampler:
    """Samples lights from environment maps.

    Args:
        directory: contains the `.hdr` maps.
        held_out: if true, use every fourth map, in order of name; otherwise use the others.
    """

    def __init__(self, directory: Path, held_out: bool) -> None:
        paths = sorted(directory.glob("*.hdr"))
        if len(paths) < _HOLD_OUT_INTERVAL:
            raise InputError(
                f"{directory} must contain at least {_HOLD_OUT_INTERVAL} .hdr environment maps; found {len(paths)}"
            )
        self._lights = [
            _load_environment(path)
            for position, path in enumerate(paths, 1)
            if (position % _HOLD_OUT_INTERVAL == 0) == held_out
        ]

    def draw_sample(self, rng: Rng) -> Light:
        """Return a map's light with a random yaw, a small pitch and roll, and a partial white balance."""
        light = self._lights[rng.integers(len(self._lights))]
        rotation = Rotation.from_euler("yxz", [rng.uniform(0, 360), *rng.normal(0, 12, 2)], degrees=True).as_matrix()
        light = dataclasses.replace(
            light, ambient=harmonics.transform_light(light.ambient, rotation), directions=light.directions @ rotation.T
        )
        return light.apply_colour_matrix(np.diag(_sample_tint(rng, 0.08) / light.sh[:, 0] ** rng.uniform(0, 0.8)))


def sample_directional_lights(rng: Rng, is_single_light: bool) -> Light:
    """Sample a key light.

    Args:
        is_single_light: if true, the light is hard and there is almost no ambient light. Otherwise there is ambient
            light, and sometimes a second directional light.
    """
    light_count = 1 if is_single_light or rng.random() < 0.7 else 2
    directions = np.array([_sample_direction(rng) for _ in range(light_count)])
    strengths = (1, rng.uniform(0.1, 0.8))[:light_count]
    colours = np.array([_sample_tint(rng, 0.12) * strength for strength in strengths])
    sky_sh = np.r_[1, rng.normal((0, 0, 0.2), 0.2), rng.normal(0, 0.1, 5)] * 2 / np.sqrt(np.pi)
    sky_tint = _sample_tint(rng, 0.15)
    sky_strength = rng.uniform(0.003, 0.03) if is_single_light else 2 ** rng.uniform(-4, 0.5)
    softness = rng.uniform(0.01, 0.04) if is_single_light or rng.random() < 0.5 else rng.uniform(0.04, 0.2)
    return Light(np.outer(sky_tint, sky_sh) * sky_strength, directions, colours, softness)


def sample_sunlight(rng: Rng) -> Light:
    """Sample one hard light, 25° to 85° from the camera's axis and seldom from below, with weak ambient light."""
    light = sample_directional_lights(rng, is_single_light=True)
    polar_angle = np.radians(rng.uniform(25, 85))
    azimuth = rng.uniform(-0.1, 1.1) * np.pi
    direction = np.r_[np.sin(polar_angle) * np.array([np.cos(azimuth), np.sin(azimuth)]), np.cos(polar_angle)]
    return dataclasses.replace(light, ambient=10 * light.ambient, directions=direction[None])


def _sample_direction(rng: Rng) -> np.ndarray:
    z = np.cos(np.radians(rng.uniform(0, 50))) if rng.random() < 0.4 else rng.uniform(-0.1, 1)
    azimuth = rng.uniform(0, 2 * np.pi)
    return np.r_[np.sqrt(1 - z * z) * np.array([np.cos(azimuth), np.sin(azimuth)]), z]


def _sample_tint(rng: Rng, log_sigma: float) -> np.ndarray:
    """Return an RGB colour of luminance 1 that varies mostly in colour temperature. One in four varies 3× as much."""
    log_tint = rng.normal() * np.array([1, 0, -1.3]) + rng.normal(0, 0.35, 3)
    tint = np.exp(log_tint * log_sigma * rng.choice((1, 1, 1, 3)))
    return tint / (LUMA @ tint)


def _load_environment(path: Path) -> Light:
    """Convert a map's two brightest lobes to directional lights, and the remainder to harmonics."""
    pixels = read_with_opencv(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise InputError(f"{path}: not a readable environment map")
    radiance = cv2.resize(pixels, (128, 64), interpolation=cv2.INTER_AREA).astype(np.float64)
    grid, solid_angles = harmonics.compute_environment_grid(64, 128)
    directions = []
    colours = []
    for _ in range(2):
        peak_direction = grid.reshape(-1, 3)[cv2.blur(radiance @ LUMA, (3, 3)).argmax()]
        is_in_lobe = grid @ peak_direction > _LOBE_COSINE
        power = radiance[is_in_lobe] * solid_angles[is_in_lobe, None]
        mean_direction = (power @ LUMA + 1e-12) @ grid[is_in_lobe]
        directions.append(mean_direction / np.linalg.norm(mean_direction))
        colours.append(power.sum(axis=0))
        radiance[is_in_lobe] = 0
    return Light(harmonics.project_environment_map(radiance), np.array(directions), np.array(colours), 0.05)
