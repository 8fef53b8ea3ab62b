"""Training crops of rendered heads, labelled with their lighting."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tf_faces.geometry import harmonics, light_subspace
from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.images import to_rgb
from tf_faces.geometry.landmarks import compute_bounding_box
from tf_faces.media.colour import LUMA
from tf_faces.synthesis.config import RenderedHeadsConfig
from tf_faces.synthesis.lights import sample_directional_lights, sample_sunlight
from tf_faces.synthesis.rendering import Renderer

Rng = np.random.Generator
TO_GREY = np.tile(LUMA, (3, 1))  # The colour matrix that replaces each channel with the luminance.


@dataclasses.dataclass(frozen=True)
class RenderedExample:
    image: np.ndarray  # size × size × 3, float32 sRGB in [0, 1].
    landmarks: np.ndarray  # 68 × 2, in crop coordinates.
    light: np.ndarray  # The 18 subspace coefficients.
    valid_mask: np.ndarray  # size × size: 1 where the crop lies within the image.
    fill: np.ndarray | None = None  # size × size × 3: the log gain to the same face under broad frontal light.


class RenderedFaceSampler:
    """Renders heads, and crops them for a network.

    Args:
        skin_directories: portraits that provide the skin textures.
        crop_config: the network's crop geometry.
        held_out: whether to use the validation heads and environment maps.
    """

    def __init__(
        self,
        config: RenderedHeadsConfig,
        skin_directories: Sequence[Path],
        crop_config: CropConfig,
        held_out: bool = False,
    ) -> None:
        # Render at about the crop's scale, with a margin for its jitter.
        margin = max(1.4, crop_config.margin)
        size = round(crop_config.size * margin / crop_config.margin * (1.1 if margin > crop_config.margin else 1))
        self._renderer = Renderer(config, skin_directories, size, margin, held_out)
        self._crop_config = crop_config

    def sample_pair(self, rng: Rng, grey_probability: float) -> list[RenderedExample]:
        """Render two identities under the same light. Most greyscale pairs imitate single-light laboratory data."""
        is_grey = rng.random() < grey_probability
        is_single_light = is_grey and rng.random() < 0.85
        if is_single_light:
            light = sample_directional_lights(rng, is_single_light=True)
        else:
            light = self._renderer.sample_light(rng)
        if is_grey:
            light = light.apply_colour_matrix(TO_GREY)
        faces = [self._renderer(rng, light, linear_camera=is_single_light and rng.random() < 0.8) for _ in range(2)]
        return [
            crop_rendered_example(rng, self._crop_config, face.image, face.landmarks, light.sh, is_grey)
            for face in faces
        ]

    def sample_with_fill(self, rng: Rng, grey_probability: float) -> RenderedExample:
        """Render one face, usually in sunlight, with its `fill` target."""
        is_grey = rng.random() < grey_probability
        light = sample_sunlight(rng) if rng.random() < 0.75 else self._renderer.sample_light(rng)
        if is_grey:
            light = light.apply_colour_matrix(TO_GREY)
        face = self._renderer(rng, light, with_fill=True)
        return crop_rendered_example(rng, self._crop_config, face.image, face.landmarks, light.sh, is_grey, face.fill)


def crop_rendered_example(
    rng: Rng,
    crop_config: CropConfig,
    image: np.ndarray,
    landmarks: np.ndarray,
    sh: np.ndarray,
    is_grey: bool,
    fill: np.ndarray | None = None,
) -> RenderedExample:
    """Extract a jittered crop. Some images are first masked to a box inside the face, as in laboratory data sets.

    Args:
        image: height × width × 3, float32 sRGB in [0, 1].
        landmarks: 68 × 2, in pixels.
        sh: 3 × 9, the light in the image's coordinates.
        is_grey: whether to convert to greyscale. Such images are masked far more often.
        fill: the fill light's log gain, of the same shape as `image`.
    """
    if is_grey:
        image = _convert_to_grey(image)
        fill = None if fill is None else _convert_to_grey(fill)
    valid_mask = np.ones(image.shape[:2], np.float32)
    if rng.random() < (0.7 if is_grey else 0.08):
        box = compute_bounding_box(landmarks)
        insets = rng.uniform((-0.02, -0.15, -0.02, -0.05), (0.13, 0.02, 0.13, 0.12)) * np.tile(box[2:] - box[:2], 2)
        left, top, right, bottom = np.maximum(box + insets * (1, 1, -1, -1), 0).astype(int).tolist()
        valid_mask = np.zeros_like(valid_mask)
        valid_mask[top:bottom, left:right] = 1
        image = image * to_rgb(valid_mask)
    crop = crop_config.get_crop(landmarks, snap_to_pixels=False).apply_jitter(rng, 0.07, 0.1, 4)
    visible_sh = light_subspace.compute_visible_light(harmonics.roll_light(sh, -crop.angle))
    return RenderedExample(
        image=crop.extract_crop(image, crop_config.size),
        landmarks=crop.to_crop(landmarks) + rng.normal(0, 0.008, 2),
        light=light_subspace.project_to_subspace(visible_sh),
        valid_mask=crop.extract_crop(valid_mask, crop_config.size),
        fill=None if fill is None else crop.extract_crop(fill, crop_config.size),
    )


def _convert_to_grey(image: np.ndarray) -> np.ndarray:
    return to_rgb(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
