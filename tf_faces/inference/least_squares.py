"""Lighting estimation without a network: spherical harmonics fitted to the normals of the warped mean face.

It replaces SIRFS, which LDAN uses, as the source of the noisy labels of real faces.
"""

import cv2
import numpy as np

from tf_faces.geometry import harmonics, light_subspace, mean_face
from tf_faces.geometry.images import to_linear

_SKIN_ALBEDO = np.array([1.0, 0.53, 0.39])  # The linear RGB of a typical portrait's skin, relative to red.
_MINIMUM_PIXEL_COUNT = 30  # The number of skin pixels that a fit needs.
_MAXIMUM_NORM = 30  # The limit on a normalised light's norm. Even a fit to a single side light stays below it.


def fit_lighting(image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Fit a light to the shading of a face's skin.

    Args:
        image: the float sRGB crop in [0, 1], size × size × 3, black outside the photo.
        landmarks: 68 × 2, in the crop's pixels.

    Returns:
        3 × 9 spherical harmonics, normalised to a mean shading of 1. They describe uniform light if the fit fails.
    """
    mean_face_maps = np.dstack([mean_face.load_arrays()["normals"], mean_face.get_skin_mask()])
    maps = mean_face.warp_to_face(mean_face_maps, landmarks, len(image))
    normals = cv2.transform(maps[..., :3].copy(), mean_face.estimate_pose(landmarks))
    valid_mask = (maps[..., 3] > 0.5) & (normals[..., 2] > 0.1) & image.any(axis=2)
    uniform_light = light_subspace.compute_visible_light(np.outer(np.ones(3), np.eye(9)[0]))
    if valid_mask.sum() < _MINIMUM_PIXEL_COUNT:
        return uniform_light
    colours = to_linear(image[valid_mask])
    is_grey = np.ptp(colours, axis=1).max() < 1e-3
    shading = colours if is_grey else colours / _SKIN_ALBEDO
    normals = normals[valid_mask] / np.linalg.norm(normals[valid_mask], axis=1, keepdims=True)
    light = harmonics.normalise_light(light_subspace.fit_light(normals, shading))
    # On a dark or occluded face, the fit can be negative at unobserved normals. Normalising then divides by about 0.
    return light if np.linalg.norm(light) < _MAXIMUM_NORM else uniform_light
