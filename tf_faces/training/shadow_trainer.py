"""The losses of a generator and its discriminators: Eq. 13 of the paper."""

import dataclasses
from typing import Any

import keras
from keras import ops

from tf_faces.errors import UsageError
from tf_faces.networks.blocks import LayerStyle, Tensor, Tensors, compute_luma, resize_images
from tf_faces.networks.encoder import estimate_skin_colour
from tf_faces.networks.generator import Generator
from tf_faces.networks.trainer import Batch, Trainer
from tf_faces.papers import losses
from tf_faces.papers.discriminator import Discriminators
from tf_faces.papers.reference_losses import compute_reference_pixel_losses
from tf_faces.papers.vgg import VggFeatures
from tf_faces.training.matte import estimate_matte
from tf_faces.training.task_configs import LossRecipe

_MINIMUM_SQUARED_ERROR = 1e-6  # Limits the PSNR to 60 dB, so that an unchanged clean face has a finite one.


@keras.saving.register_keras_serializable("tf_faces")
class ShadowTrainer(Trainer):
    """Trains any generator. `compile` takes `optimizer` and `discriminator_optimizer`.

    A batch has the face maps, and `image` and `clean`: batch × size × size × 3, sRGB in [0, 1]. `matte` has the same
    shape, and is estimated if it is omitted. In a batch of groups × frames × ..., the frames of a group share features
    and stay on one replica.

    Each step also reports `psnr`. The `metrics` of `compile` compare `clean` with the generator's `rgb`.

    Args:
        network: the generator.
        recipe: the losses and their weights; by default, the paper's.
        style: the discriminators' initializer and batch normalisation.
    """

    network: Generator
    supports_metrics = True

    def __init__(self, network: Generator, recipe: LossRecipe | None = None, style: LayerStyle | None = None) -> None:
        super().__init__(network)
        recipe = recipe or LossRecipe()
        self.recipe = recipe
        self.vgg = VggFeatures(recipe.vgg, recipe.vgg_weights) if recipe.alpha_perceptual else None
        self.discriminators = Discriminators(recipe.spectral_norm, style) if recipe.alpha_adversarial else None

    def get_config(self) -> dict[str, Any]:
        loss_options = {field.name: getattr(self.recipe, field.name) for field in dataclasses.fields(LossRecipe)}
        loss_options["vgg_weights"] = str(self.recipe.vgg_weights or "")
        return super().get_config() | {"recipe": loss_options}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ShadowTrainer":
        return cls(keras.saving.deserialize_keras_object(config["network"]), LossRecipe(**config["recipe"]))

    def get_trained_layers(self) -> dict[str, list[keras.Layer]]:
        return super().get_trained_layers() | ({"discriminator": [self.discriminators]} if self.discriminators else {})

    def run_generator(self, batch: Batch, training: bool = False) -> tuple[Tensors, Batch]:
        """Return the generator's outputs, and `batch` with its group and frame axes merged into one."""
        frame_count = 1
        if len(batch["image"].shape) == 5:
            frame_count = batch["image"].shape[1]
            batch = {name: ops.reshape(value, (-1, *value.shape[2:])) for name, value in batch.items()}
        # As in the reference implementation, sharing is off (0) for one frame, unless the generator mirrors it.
        group_size = frame_count if frame_count > 1 or self.network.config.shares_with_mirror else 0
        inputs = {name: batch[name] for name in self.network.input_shapes()}
        return self.network(inputs, training=training, group=group_size), batch

    def compute_losses(self, batch: Batch, training: bool = True) -> Tensors:
        self._check_batch_keys(batch)
        batch_of_groups = batch
        outputs, batch = self.run_generator(batch_of_groups, training)
        if not training:  # Some outputs exist only in training mode, and `fit` counts their losses.
            outputs = self._compute_training_outputs(batch_of_groups) | outputs
        self.update_metrics(batch["clean"], outputs["rgb"])
        if "matte" not in batch:
            batch = batch | {"matte": estimate_matte(batch["image"], batch["clean"], ops.clip)}
        terms = self.loss_terms(outputs, batch)
        discriminator_losses = {}
        if self.discriminators is not None:
            images = ops.concatenate([batch["clean"], outputs["rgb"]])
            mattes = ops.concatenate([batch["matte"]] * 2)
            scores = self.discriminators([images, mattes], training=training)
            real_scores = [ops.split(score, 2)[0] for score in scores]
            fake_scores = [ops.split(score, 2)[1] for score in scores]
            terms["adversarial"] = losses.generator_hinge(fake_scores)
            discriminator_losses["discriminator"] = losses.discriminator_hinge(real_scores, fake_scores)
        total = sum(getattr(self.recipe, f"alpha_{name}", 1) * value for name, value in terms.items())
        return {"total": total, **terms, **discriminator_losses, "psnr": _compute_mean_psnr(outputs["rgb"], batch)}

    def loss_terms(self, outputs: Tensors, batch: Batch) -> Tensors:
        """Compute the generator's losses. Override this to add one.

        Args:
            outputs: the generator's outputs.
            batch: the batch, with `matte` and without a group axis.

        Returns:
            Unweighted scalar losses by name. Each is then weighted by the recipe's `alpha_NAME`, or else by 1.
        """
        config = self.network.config
        clean = batch["clean"]
        has_ground_truth = batch.get("exact", 1.0)  # 0 for a pseudo-labelled example.
        head_weights = losses.create_head_weights(config.size) * has_ground_truth
        error_scale = has_ground_truth
        if self.recipe.balanced_losses:  # A dark face then counts as much as a light one.
            skin_luma = compute_luma(estimate_skin_colour(resize_images(clean, config.map_size), batch["uv"]))
            error_scale = head_weights * (0.6 / (skin_luma + 0.05))
        grey_error = (outputs["gray"] - compute_luma(clean)) * error_scale
        colour_error = (outputs["rgb"] - clean) * error_scale
        if self.recipe.losses == "paper":
            terms = losses.compute_paper_pixel_losses(grey_error, colour_error, batch["matte"])
        else:
            terms = compute_reference_pixel_losses(grey_error, colour_error, batch["matte"])
        terms |= self.network.compute_auxiliary_losses(outputs, batch, head_weights)
        if self.recipe.alpha_rms:
            terms["rms"] = losses.compute_rms_loss(colour_error)
        if self.vgg is not None:
            terms["perceptual"] = self._compute_perceptual_loss(outputs["rgb"], clean)
        return terms

    def _check_batch_keys(self, batch: Batch) -> None:
        required_keys = [*self.network.input_shapes(), "clean"]
        if not batch.keys() >= set(required_keys):
            raise UsageError(
                f"a batch must have the keys {required_keys}, as those of `shadow_dataset` do; received {list(batch)}"
            )

    def _compute_training_outputs(self, batch: Batch) -> Tensors:
        with keras.StatelessScope():  # Discards the updates of the batch-norm statistics.
            return self.run_generator(batch, training=True)[0]

    def _compute_perceptual_loss(self, rgb: Tensor, clean: Tensor) -> Tensor:
        """Run VGG twice rather than on one batch, which keeps the target out of the backward pass."""
        assert self.vgg is not None
        return self.vgg.scale * losses.perceptual_loss(self.vgg(rgb), self.vgg(clean))


def compute_psnr(images: Tensor, targets: Tensor) -> Tensor:
    """Return the PSNR in dB of each of a batch of sRGB images, after clipping them to [0, 1]."""
    squared_errors = ops.mean(ops.square(ops.clip(images, 0, 1) - targets), axis=(1, 2, 3))
    return -10 * ops.log10(ops.maximum(squared_errors, _MINIMUM_SQUARED_ERROR))


def _compute_mean_psnr(rgb: Tensor, batch: Batch) -> Tensor:
    """Average the PSNR over the examples that have ground truth."""
    psnr = compute_psnr(rgb, batch["clean"])
    if "exact" not in batch:
        return ops.mean(psnr)
    weights = ops.reshape(batch["exact"], (-1,))
    return ops.sum(weights * psnr) / ops.maximum(ops.sum(weights), 1)
