"""The estimated lighting of one face."""

import dataclasses

import numpy as np

from tf_faces.detection.face import Face
from tf_faces.geometry import harmonics, light_subspace


@dataclasses.dataclass(frozen=True, eq=False)
class Lighting:
    """The distant light on a face. x points to the image's right, y up and z toward the camera.

    Attributes:
        face: the face that it was estimated from.
        sh: 3 × 9 spherical harmonics of the incoming red, green and blue light, scaled to a mean shading of 1.
    """

    face: Face
    sh: np.ndarray

    @property
    def direction(self) -> np.ndarray:
        """A unit vector toward the key light, computed from `sh`. For soft light, it approaches the z axis."""
        return light_subspace.fit_key_light(self.sh).apparent_direction

    @property
    def directionality(self) -> float:
        """The key light's fraction of all the light: from 0 for uniform light to 1 for a single distant source."""
        return float(np.clip(1 - light_subspace.fit_key_light(self.sh).ambient_fraction, 0, 1))

    def in_convention(self, name: str) -> np.ndarray:
        """Convert `sh` to another project's axes and coefficient order.

        Args:
            name: `tf-faces`, `sfsnet` or `dpr`.

        Returns:
            3 × 9 coefficients; for `dpr`, 1 × 9, those of the luminance.
        """
        return harmonics.convert_convention(self.sh, name)

    def shading(self, normals: np.ndarray) -> np.ndarray:
        """Shade a white Lambertian surface.

        Args:
            normals: unit vectors, ... × 3.

        Returns:
            Linear RGB, ... × 3.
        """
        return harmonics.compute_shading(self.sh, normals)

    def environment(self, height: int = 64) -> np.ndarray:
        """Render the light as a latitude-longitude environment map, whose centre is the direction of the camera.

        Args:
            height: the map's height, in pixels.

        Returns:
            Linear RGB, height × 2 height × 3. Values can be negative.
        """
        return harmonics.render_environment_map(self.sh, height)
