"""The four losses of "Blind Removal of Facial Foreign Shadows" (supplement, Eq. 10 to 13), on any Keras backend.

Images are batch × height × width × channels, and an error is a prediction minus its ground truth.
Each loss is a scalar: the mean over the batch.
"""

# ruff: noqa: E402
from tf_faces.requirements import require_module

require_module("keras", __name__)

from tf_faces.papers.losses import (
    discriminator_hinge,
    generator_hinge,
    gradient_loss,
    perceptual_loss,
    pixel_weights,
    weighted_l1,
)
from tf_faces.papers.vgg import VggFeatures

__all__ = [
    "VggFeatures",
    "discriminator_hinge",
    "generator_hinge",
    "gradient_loss",
    "perceptual_loss",
    "pixel_weights",
    "weighted_l1",
]
