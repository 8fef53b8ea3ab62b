"""The paper's image model, and subsurface scattering."""

import numpy as np

from tf_faces.geometry.images import blur_image

# The skin's diffusion profile as a sum of Gaussians: their relative sigmas, and their 3 × 6 weights for RGB.
_SCATTER_SIGMAS = (0.042, 0.22, 0.433, 0.753, 1.412, 2.722)
SCATTER_WEIGHTS = np.array(
    [[0.22, 0.101, 0.119, 0.114, 0.364, 0.08], [0.437, 0.355, 0.208, 0, 0, 0], [0.635, 0.365, 0, 0, 0, 0]], np.float32
)


def add_shadow(lit: np.ndarray, dark: np.ndarray, matte: np.ndarray, intensity: np.ndarray | float = 1.0) -> np.ndarray:
    """Blend a shadow into an image by Eq. 14. The arguments broadcast to height × width × 3.

    Args:
        lit: the shadow-free image, I^b.
        dark: the image entirely in shadow, I^b C.
        matte: B ⊙ M_ss, in [0, 1].
        intensity: M_I, the spatial variation of the shadow's brightness.
    """
    return lit + (dark * intensity - lit) * matte


def apply_scattering(light: np.ndarray, scale: float, weights: np.ndarray = SCATTER_WEIGHTS) -> np.ndarray:
    """Apply subsurface scattering, in which red travels furthest.

    Args:
        light: height × width.
        scale: the factor from _SCATTER_SIGMAS to pixels.
        weights: 3 × 6, the weight of each Gaussian in each output channel.

    Returns:
        height × width × 3.
    """
    blurs = np.stack([blur_image(light, sigma * scale) for sigma in _SCATTER_SIGMAS]).reshape(len(_SCATTER_SIGMAS), -1)
    return (blurs.T @ weights.T).reshape(*light.shape, 3)
