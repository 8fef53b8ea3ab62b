"""A face renderer, for examples with exact lighting labels."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from tf_faces.geometry import harmonics, mean_face
from tf_faces.geometry.images import blur_image, compute_log_gain, scale_channels, smoothstep, to_rgb
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.media.colour import LUMA
from tf_faces.synthesis import height_field
from tf_faces.synthesis.albedo_textures import sample_albedo
from tf_faces.synthesis.camera import Camera
from tf_faces.synthesis.config import RenderedHeadsConfig
from tf_faces.synthesis.face_model import FaceModel, HeadView
from tf_faces.synthesis.lights import EnvironmentSampler, Light, sample_directional_lights
from tf_faces.synthesis.occluders import OccluderSampler
from tf_faces.synthesis.portraits import PortraitSampler
from tf_faces.synthesis.shadows import Shadow

Rng = np.random.Generator
_ENVIRONMENT_PROBABILITY = 0.45  # That a light comes from an environment map.
_OCCLUSION_PROBABILITY = 0.04  # That an occluder blocks part of a directional light.
# The harmonics of the fill target's light: a frontal one, broadened by attenuating the higher bands.
_FILL_LIGHT_SH = (harmonics.compute_basis(np.array([0.0, 0, 1])) * np.repeat((1, 0.85, 0.6), (1, 3, 5))).astype(
    np.float32
)


@dataclasses.dataclass(frozen=True)
class RenderedFace:
    image: np.ndarray  # size × size × 3, float32 sRGB in [0, 1].
    landmarks: np.ndarray  # 68 × 2, in pixels.
    skin_luminance: float  # Of the skin's linear albedo.
    fill: np.ndarray | None = None  # size × size × 3: the log gain to the same face under broad frontal light.


@dataclasses.dataclass(frozen=True)
class _Head:
    """The geometry of one head, which does not depend on the light or the texture."""

    view: HeadView
    albedo_coordinates: np.ndarray  # size × size × 2: each pixel's position in the albedo texture.
    background_coordinates: np.ndarray  # size × size × 2: its position in the background texture.
    radiance_transfer: np.ndarray  # size² × 9: the shading by each harmonic, with ambient occlusion.


class Renderer:
    """Renders random heads under given lights.

    Args:
        skin_directories: portraits that provide the skin textures.
        size: the image's side length, in pixels.
        margin: the margin of the crop around the head. See `Crop.from_landmarks`.
        held_out: whether to use other heads and environment maps than training does. Pass other `skin_directories` too.
    """

    def __init__(
        self, config: RenderedHeadsConfig, skin_directories: Sequence[Path], size: int, margin: float, held_out: bool
    ) -> None:
        self._model = FaceModel(config.face_model)
        self.environments = EnvironmentSampler(config.environments, held_out)
        self._portraits = PortraitSampler(skin_directories, mean_face.SIZE // 2)
        self._size = size
        self._margin = margin
        self._head_count = config.heads
        self._held_out = held_out
        self._get_head = functools.cache(self._create_head)

    def sample_light(self, rng: Rng) -> Light:
        if rng.random() < _ENVIRONMENT_PROBABILITY:
            return self.environments.draw_sample(rng)
        return sample_directional_lights(rng, is_single_light=rng.random() < 0.25)

    def __call__(self, rng: Rng, light: Light, linear_camera: bool = False, with_fill: bool = False) -> RenderedFace:
        """Render a random head under `light`.

        Args:
            linear_camera: whether to use little or no tone curve, as laboratory cameras do.
            with_fill: whether to compute `fill`. No occluder is then added.
        """
        head = self._get_head(int(rng.integers(self._head_count)))
        view = head.view
        albedo_texture, background_texture, skin_colour = sample_albedo(rng, self._portraits)
        diffuse, specular = self._compute_shading(rng, head, light, 0 if with_fill else _OCCLUSION_PROBABILITY)
        albedo = _read_texture(albedo_texture, head.albedo_coordinates)
        mean_light = np.array(cv2.mean(diffuse, view.head_mask.astype(np.uint8))[:3])
        background_light = mean_light * 2 ** rng.uniform(-3, 0.5) * np.exp(rng.normal(0, 0.1, 3))
        background = scale_channels(_read_texture(background_texture, head.background_coordinates), background_light)
        head_mask = to_rgb(view.head_mask)
        linear = blur_image((albedo * diffuse + specular) * head_mask + background * (1 - head_mask), 0.4)

        highlight_level = np.percentile(linear[::3, ::3, 1][view.head_mask[::3, ::3] > 0], 92)
        # Automatic exposure only partly compensates for dark skin, as in real photos.
        exposure = 2 ** rng.uniform(-1.9, 0.3) * min(0.7, 1.3 * np.sqrt(skin_colour[1])) / max(highlight_level, 1e-6)
        camera = Camera.sample_settings(rng)
        camera = dataclasses.replace(camera, white_balance=np.eye(3) * exposure * rng.choice((1, 1, 1, 0.3)))
        if linear_camera:
            camera = dataclasses.replace(camera, gamma=rng.uniform(1, 1.8), shoulder=rng.uniform(0, 0.5))
        noise_free = camera.develop_image(linear)
        fill_log_gain = None
        if with_fill:
            filled = linear + blur_image(albedo * _compute_fill_shading(head, diffuse) * head_mask, 0.4)
            fill_log_gain = compute_log_gain(noise_free, camera.develop_image(filled))
        image = camera.degrade_image(rng, noise_free)
        return RenderedFace(image, view.landmarks, float(skin_colour @ LUMA), fill_log_gain)

    def _compute_shading(
        self, rng: Rng, head: _Head, light: Light, occlusion_probability: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the diffuse shading and the specular reflection, each size × size × 3 in linear light."""
        view = head.view
        face_size = compute_face_size(view.landmarks)
        diffuse = np.maximum(head.radiance_transfer @ light.ambient.T.astype(np.float32), 0).reshape(view.normals.shape)
        gloss = rng.uniform(0, 0.45) ** 2
        shininess = 2 ** rng.uniform(3.5, 6.5)
        scattering = rng.uniform(0.005, 0.02)
        specular = diffuse * np.float32(0.1 * gloss)
        softness = light.softness * face_size
        for direction, colour in zip(light.directions, light.colours, strict=True):
            visibility = height_field.compute_light_visibility(view.height, direction, softness)
            visibility = blur_image(visibility, softness / 5)
            if rng.random() < occlusion_probability:
                shadow = Shadow.sample_from_occluder(rng, *OccluderSampler().draw_sample(rng, self._size))
                shadow_mask = shadow.compute_hard_mask(np.maximum(view.height, 0) / face_size)
                visibility = visibility * (1 - 0.9 * blur_image(shadow_mask, 1))
            direct = height_field.compute_diffuse_shading(view.normals, direction) * visibility
            # Subsurface scattering of red, and interreflection such as that between the cheek and the nose.
            scattered = cv2.merge([blur_image(direct, scattering * face_size), direct, direct])
            indirect = to_rgb(cv2.blur(direct, (int(face_size / 4),) * 2) * np.float32(0.04))
            diffuse += scale_channels(scattered + indirect, colour)
            highlight = height_field.compute_specular_shading(view.normals, direction, shininess)
            highlight = highlight * np.minimum(4 * direct, 1)
            highlight_colour = colour * gloss * (shininess / 30) ** 0.5 * (1.7 - 0.7 * direction[2])
            specular += scale_channels(to_rgb(highlight), highlight_colour)
        return diffuse, specular

    def _create_head(self, index: int) -> _Head:
        rng = np.random.default_rng([index, self._held_out])
        angle_sigmas = (4, 4, 2) if rng.random() < 0.6 else (25, 11, 6)  # Yaw, pitch and roll, in degrees.
        angles = np.clip(rng.normal(0, angle_sigmas), (-60, -25, -12), (60, 25, 12))
        vertices = self._model.sample_vertices(rng) * rng.lognormal(0, (0.02, 0.05, 0.09))
        vertices = vertices @ Rotation.from_euler("yxz", angles, degrees=True).as_matrix().T
        view = self._model.render_view(vertices.astype(np.float32), self._size, margin=self._margin)
        visibility = height_field.compute_ambient_visibility(
            np.maximum(view.height, 0), compute_face_size(view.landmarks)
        )
        transfer = harmonics.compute_basis(view.normals) * visibility[..., None] * harmonics.LAMBERTIAN_FACTORS
        texture_grid = np.dstack(np.meshgrid(*[np.arange(mean_face.SIZE, dtype=np.float32)] * 2))
        return _Head(
            view=view,
            albedo_coordinates=mean_face.FRAME.to_crop(view.mean_face_positions) * mean_face.SIZE - 0.5,
            background_coordinates=mean_face.warp_to_face(texture_grid, view.landmarks, self._size),
            radiance_transfer=transfer.reshape(-1, 9).astype(np.float32),
        )


def _read_texture(texture: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    return cv2.remap(texture, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _compute_fill_shading(head: _Head, diffuse: np.ndarray) -> np.ndarray:
    """Return the shading to add to `diffuse` to match a frontal light as strong as the face's brightest quarter."""
    frontal = np.maximum(head.radiance_transfer @ _FILL_LIGHT_SH, 1e-3).reshape(diffuse.shape[:2])
    green = diffuse[..., 1]
    is_face = draw_hull_mask(head.view.landmarks, frontal.shape) * head.view.head_mask > 0
    is_lit = is_face & (green >= np.percentile(green[is_face], 75))
    target = scale_channels(to_rgb(frontal), np.median(diffuse[is_lit] / frontal[is_lit, None], axis=0))
    target = np.minimum(target, np.percentile(diffuse[is_lit], 75, axis=0).astype(np.float32))
    return (target - diffuse) * to_rgb(smoothstep(1 - green / (target[..., 1] + 1e-6), 0, 0.15))
