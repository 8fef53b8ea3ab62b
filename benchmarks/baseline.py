"""The baseline for the network benchmarks: a direct, unoptimised port of the reference implementation."""

from keras import ops

from tf_faces.networks.blocks import Tensor
from tf_faces.papers import losses
from tf_faces.papers.generator import PaperGenerator
from tf_faces.training.shadow_trainer import ShadowTrainer


def disable_optimisations() -> None:
    """Patch the generator's grey heads and the perceptual loss, for the rest of this process."""

    def apply_gray_heads(self: PaperGenerator, x: Tensor) -> list[Tensor]:
        return [self.conv2(x), self.conv3(x)]

    def compute_perceptual_loss(self: ShadowTrainer, rgb: Tensor, clean: Tensor) -> Tensor:
        assert self.vgg is not None
        pairs = [ops.split(features, 2) for features in self.vgg(ops.concatenate([rgb, clean]))]
        return losses.perceptual_loss([pair[0] for pair in pairs], [pair[1] for pair in pairs])

    PaperGenerator._apply_gray_heads = apply_gray_heads  # type: ignore[method-assign]
    ShadowTrainer._compute_perceptual_loss = compute_perceptual_loss  # type: ignore[method-assign]
