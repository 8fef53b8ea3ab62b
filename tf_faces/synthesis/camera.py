"""A camera model, from linear light to 8-bit sRGB."""

import dataclasses

import cv2
import numpy as np

from tf_faces.geometry.images import blur_image, to_rgb
from tf_faces.media.colour import LUMA


@dataclasses.dataclass(frozen=True)
class Camera:
    white_balance: np.ndarray  # A 3 × 3 matrix on linear RGB. It includes the exposure.
    shoulder: float  # The highlight roll-off; 0 is none. It compresses red first, which reddens a penumbra on skin.
    gamma: float
    blur_sigma: float  # Of the lens, as a fraction of the image's side length.
    sharpening: float  # The amount of unsharp masking.
    luma_noise: float  # The standard deviation, in sRGB.
    jpeg_quality: int | None  # None is no compression.
    sharpening_sigma: float = 0.9  # In pixels.
    black_level: float = 0.0  # The sRGB value that maps to 0. A negative value models flare.
    saturation: float = 1.0
    chroma_noise: float = 0.0  # The standard deviation, in sRGB.

    @classmethod
    def sample_settings(cls, rng: np.random.Generator, maximum_underexposure: float = 3.0) -> "Camera":
        """Sample a camera. `maximum_underexposure` is in stops."""
        white_balance = np.diag(np.exp(rng.normal(0, 0.05, 3)))
        if rng.random() < 0.22:
            white_balance = np.diag(np.exp(rng.normal(0, 0.4, 3))) * 2 ** -rng.uniform(0, maximum_underexposure)
        if rng.random() < 0.04:  # Monochrome.
            white_balance = np.tile(LUMA @ white_balance, (3, 1))
        return cls(
            white_balance=white_balance,
            shoulder=rng.uniform(0, 2.3) ** 2,
            gamma=rng.uniform(1.6, 2.3),
            blur_sigma=rng.uniform(0.004, 0.014) if rng.random() < 0.17 else 0.0,
            sharpening=rng.uniform(0, 0.8) if rng.random() < 0.3 else 0.0,
            luma_noise=rng.uniform(0, 0.014) if rng.random() < 0.3 else 0.0,
            jpeg_quality=int(rng.integers(40, 96)) if rng.random() < 0.3 else None,
        )

    def add_consumer_processing(self, rng: np.random.Generator, skin_value: float) -> "Camera":
        """Return a copy with a consumer camera's black clipping, saturation, sharpening and chroma noise.

        Args:
            skin_value: the sRGB value of lit skin, in [0, 1], to which the black level is proportional.
        """
        camera = dataclasses.replace(
            self, black_level=skin_value * rng.uniform(-0.1, 0.18), saturation=rng.uniform(0.85, 1.25)
        )
        if rng.random() < 0.4:
            camera = dataclasses.replace(
                camera, sharpening=rng.uniform(0.1, 0.45), sharpening_sigma=0.7 * 7 ** rng.random()
            )
        return dataclasses.replace(camera, chroma_noise=rng.uniform(0, 0.012) * (rng.random() < 0.4))

    def apply_tone_curve(self, linear: np.ndarray) -> np.ndarray:
        """Convert exposed linear light in [0, 1] to sRGB in [0, 1]."""
        return (linear * (1 + self.shoulder) / (1 + self.shoulder * linear)) ** (1 / self.gamma)

    def invert_tone_curve(self, srgb: np.ndarray) -> np.ndarray:
        """Return the linear light that `apply_tone_curve` maps to `srgb`, which is clipped at 1."""
        compressed = np.minimum(srgb, 1) ** self.gamma
        return compressed / (1 + self.shoulder * (1 - compressed))

    def develop_image(self, linear: np.ndarray) -> np.ndarray:
        """Apply the lens blur, white balance, tone curve, sharpening, saturation and black level.

        Args:
            linear: size × size × 3, float32 linear RGB.

        Returns:
            Noise-free sRGB in [0, 1], of the same shape.
        """
        blurred = blur_image(linear, self.blur_sigma * len(linear))
        srgb = self.apply_tone_curve(np.clip(cv2.transform(blurred, self.white_balance), 1e-8, 1))
        if self.sharpening:
            low_pass = blur_image(srgb, self.sharpening_sigma)
            srgb = cv2.addWeighted(srgb, 1 + self.sharpening, low_pass, -self.sharpening, 0)
        saturation_matrix = self.saturation * np.eye(3) + (1 - self.saturation) * LUMA
        affine_matrix = np.c_[saturation_matrix, np.full(3, -self.black_level)] / (1 - self.black_level)
        return np.clip(cv2.transform(srgb, affine_matrix), 0, 1)

    def degrade_image(self, rng: np.random.Generator, srgb: np.ndarray) -> np.ndarray:
        """Add sensor noise, 8-bit quantisation and JPEG compression to a square float32 sRGB image in [0, 1]."""
        if self.luma_noise:
            srgb = srgb + to_rgb(self.luma_noise * rng.standard_normal(srgb.shape[:2], np.float32))
        if self.chroma_noise:
            noise = rng.standard_normal((len(srgb) // 3, len(srgb) // 3, 3), np.float32)
            srgb = srgb + cv2.resize(cv2.transform(noise, self.chroma_noise * (np.eye(3) - LUMA)), srgb.shape[1::-1])
        quantised = cv2.convertScaleAbs(np.maximum(srgb, 0), alpha=255)
        if self.jpeg_quality:
            encoded = cv2.imencode(".jpg", quantised, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])[1]
            quantised = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
        return quantised * np.float32(1 / 255)
