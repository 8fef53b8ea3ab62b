"""Drawing each face's lighting beside it: a shaded sphere, and an arrow from the key light."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np

from tf_faces.geometry.images import to_srgb
from tf_faces.inference.lighting_result import Lighting
from tf_faces.media.colour import convert_dtype
from tf_faces.media.image_buffer import ImageBuffer

_MAXIMUM_SIDE_LENGTH = 1600  # The preview's longer side, in pixels.
_SPHERE_RESOLUTION = 96  # The side length at which the sphere is shaded, before it is resized.
_ARROW_COLOUR = (255, 210, 0)  # RGB.
_OUTLINE_COLOUR = (0, 0, 0)  # RGB, of the arrow's outline.


def compute_preview_size(width: int, height: int) -> tuple[int, int]:
    """Return the width and height of an image's preview. Both are even, as video encoders require."""
    scale = min(1, _MAXIMUM_SIDE_LENGTH / max(width, height))
    return 2 * max(1, round(width * scale / 2)), 2 * max(1, round(height * scale / 2))


def draw_preview(image: ImageBuffer, lights: Sequence[Lighting]) -> np.ndarray:
    """Return `image` as uint8 RGB at its preview size, with a sphere beside the face of each of `lights`."""
    size = compute_preview_size(image.width, image.height)
    canvas = np.ascontiguousarray(image.read_full_image(size))
    for light in lights:
        x, y, width, height = np.array(light.face.box) * size[0] / image.width
        diameter = int(min(max(0.6 * max(width, height), 24), min(size)))
        fits_on_right = x + width + 1.2 * diameter < size[0]
        sphere_x = x + width + diameter / 8 if fits_on_right else x - 1.125 * diameter
        left, top = np.clip([sphere_x, y], 0, np.subtract(size, diameter)).astype(int).tolist()
        draw_light(canvas[top : top + diameter, left : left + diameter], light)
    return canvas


def draw_light(canvas: np.ndarray, light: Lighting) -> None:
    """Draw the sphere and the arrow in place, filling `canvas`, a square uint8 RGB array."""
    diameter = len(canvas)
    normals, alpha = _create_sphere()
    # The offset avoids colour fringes where the harmonics are negative in only some channels.
    shading = np.maximum(light.shading(normals), 0) + 0.1
    colours = to_srgb(0.9 * shading / shading[alpha > 0].max()).astype(np.float32)
    sphere = cv2.resize(colours, (diameter, diameter), interpolation=cv2.INTER_AREA)
    alpha = cv2.resize(alpha, (diameter, diameter), interpolation=cv2.INTER_AREA)
    canvas[...] = cv2.blendLinear(convert_dtype(sphere, np.uint8), canvas, alpha, 1 - alpha)

    # The arrow is the projection of the light's direction, so a light at the camera is drawn as a dot.
    offset = light.direction[:2] * (1, -1) * diameter / 2
    tail = np.rint(diameter / 2 + offset).astype(int).tolist()
    tip = np.rint(diameter / 2 + 0.25 * offset).astype(int).tolist()
    for colour, thickness in ((_OUTLINE_COLOUR, 3 + diameter // 30), (_ARROW_COLOUR, 1 + diameter // 40)):
        cv2.arrowedLine(canvas, tail, tip, colour, thickness, cv2.LINE_AA, tipLength=0.35)


@functools.cache
def _create_sphere() -> tuple[np.ndarray, np.ndarray]:
    """Return the sphere's normals, size × size × 3, and its antialiased alpha in [0, 1], size × size."""
    x, y = np.meshgrid(np.linspace(-1, 1, _SPHERE_RESOLUTION), np.linspace(1, -1, _SPHERE_RESOLUTION))
    z_squared = 1 - x * x - y * y
    normals = np.dstack([x, y, np.sqrt(np.maximum(z_squared, 0))])
    alpha = np.clip(z_squared * _SPHERE_RESOLUTION / 4, 0, 1).astype(np.float32)
    return normals, alpha
