"""Shading of a height field: normals, diffuse and specular terms, ambient occlusion and self-shadowing.

`height` is a float32 array of distances toward the camera, in pixels. `normals` are height × width × 3. `direction` is
the unit vector toward a distant light. x points to the right, y up and z toward the camera.
"""

import cv2
import numpy as np

from tf_faces.geometry.crop import warp_image
from tf_faces.geometry.images import blur_image


def compute_normals(height: np.ndarray) -> np.ndarray:
    x = cv2.Sobel(height, cv2.CV_32F, 1, 0, scale=-1 / 8)
    y = cv2.Sobel(height, cv2.CV_32F, 0, 1, scale=1 / 8)
    z = 1 / np.sqrt(1 + x * x + y * y)
    return cv2.merge([x * z, y * z, z])


def compute_diffuse_shading(normals: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Return max(normal · direction, 0) at each pixel."""
    return np.maximum(cv2.transform(normals, direction[None]), 0)


def compute_specular_shading(normals: np.ndarray, direction: np.ndarray, shininess: float) -> np.ndarray:
    """Return the Blinn-Phong highlight in (0, 1], with exp(shininess · (cos - 1)) approximating cos ** shininess."""
    halfway = direction + np.array([0, 0, 1])
    return np.exp((compute_diffuse_shading(normals, halfway / np.linalg.norm(halfway)) - 1) * np.float32(shininess))


def compute_ambient_visibility(height: np.ndarray, face_size: float) -> np.ndarray:
    """Approximate the fraction of ambient light that reaches each pixel. `face_size` is in pixels.

    It is below 1 in concave regions: in the eye sockets, beside the nose and under the chin.
    """
    concavity = np.clip(height - blur_image(height, face_size / 14), -face_size / 8, 0)
    return np.exp(concavity * (9 / face_size))


def compute_light_visibility(height: np.ndarray, direction: np.ndarray, softness: float) -> np.ndarray:
    """Compute the shadows that a square height field casts on itself.

    Args:
        softness: the distance below the shadow's boundary ray at which visibility reaches 0, in pixels.

    Returns:
        The fraction of the light that reaches each pixel, in [0, 1].
    """
    size = len(height)
    x, y, z = direction.tolist()
    planar_length = max(float(np.hypot(x, y)), 1e-3)
    # Rotate the field so that the light travels down its columns, and shear it so that the rays are horizontal. The
    # shadow's boundary is then the running maximum.
    axes = np.array([[-y, -x], [-x, y]]) / planar_length
    rotated_size = size * 5 // 4
    rotation = np.column_stack([axes, (size - 1) / 2 - axes.sum(axis=1) * (rotated_size - 1) / 2])
    sheared = warp_image(height, rotation, (rotated_size, rotated_size), cv2.BORDER_REPLICATE)
    sheared = sheared * np.float32(planar_length)
    sheared += np.arange(rotated_size, dtype=np.float32)[:, None] * np.float32(z)
    shadow_depth = np.maximum.accumulate(sheared) - sheared
    visibility = np.clip(1 - shadow_depth / np.float32(softness), 0, 1)
    return cv2.warpAffine(visibility, rotation, (size, size), borderMode=cv2.BORDER_REPLICATE)
