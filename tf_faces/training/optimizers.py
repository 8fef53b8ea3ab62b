"""Optimizers and learning-rate schedules: the paper's step decay, and Muon for convolutions."""

import math
from typing import Any

import keras
from keras import ops

from tf_faces.networks.blocks import Tensor
from tf_faces.training.config import RunConfig

_MINIMUM_OUTPUT_CHANNELS = 8  # For Muon. A narrower layer is an output head, which Adam trains better.
_MUON_MOMENTUM = 0.95
_MUON_UPDATE_RMS = 0.2  # The RMS of a kernel's update, as a multiple of the learning rate.
_NEWTON_SCHULZ_STEP_COUNT = 5
_ADAM_LEARNING_RATE_SCALE = 0.3  # Adam's learning rate, as a multiple of the optimizer's.
_ADAM_BETA_1 = 0.9  # The decay rate of the first moment.
_ADAM_BETA_2 = 0.999  # The decay rate of the second moment.
_EPSILON = 1e-7  # Prevents division by zero.


def create_schedule(run_config: RunConfig) -> "StepDecay":
    return StepDecay(run_config.learning_rate, run_config.decay_every, run_config.decay_factor, run_config.decay_after)


def create_optimizer(run_config: RunConfig) -> keras.Optimizer:
    arguments = {"learning_rate": create_schedule(run_config), "weight_decay": run_config.weight_decay or None}
    if run_config.optimizer == "muon":
        return ConvMuon(**arguments)
    if run_config.optimizer == "sgd":
        arguments["momentum"] = run_config.momentum
    return keras.optimizers.get({"class_name": run_config.optimizer, "config": arguments})


@keras.saving.register_keras_serializable("tf_faces")
class StepDecay(keras.optimizers.schedules.LearningRateSchedule):
    """The learning rate `rate * factor ** (max(step - after, 0) // every)`.

    Args:
        rate: the initial learning rate.
        every: the number of steps between decays.
        factor: the multiplier at each decay.
        after: the number of steps before `every` starts to count.
    """

    def __init__(self, rate: float = 1e-4, every: int = 20_000, factor: float = 0.9, after: int = 0) -> None:
        self.rate = float(rate)
        self.every = every
        self.factor = float(factor)
        self.after = after

    def __call__(self, step: Tensor) -> Tensor:
        decay_count = ops.maximum(ops.cast(step, "int32") - self.after, 0) // self.every
        return self.rate * ops.power(self.factor, ops.cast(decay_count, "float32"))

    def get_config(self) -> dict[str, Any]:
        return {"rate": self.rate, "every": self.every, "factor": self.factor, "after": self.after}


@keras.saving.register_keras_serializable("tf_faces")
class ConvMuon(keras.Optimizer):
    """Muon (Jordan et al. 2024), which orthogonalises each kernel's update. Keras's Muon takes dense kernels only.

    A kernel is reshaped to a matrix with a column for each channel of its last axis. Other weights are updated by Adam,
    without weight decay.
    """

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        adam_variables = [variable for variable in variables if not _is_matrix(variable)]
        if adam_variables:
            self.exclude_from_weight_decay(adam_variables)
        super().build(variables)
        # A closure, since Keras would track the variables in a list attribute as the optimizer's.
        self._get_model_variables = lambda: variables
        # Muon has one slot, the momentum. Adam has two, the first and second moments.
        self.slots = [
            [self.add_variable_from_reference(variable) for _ in range(1 if _is_matrix(variable) else 2)]
            for variable in variables
        ]

    def apply(self, grads: list[Tensor], trainable_variables: list[keras.Variable] | None = None) -> None:
        """Compute the directions from the gradients summed over replicas. The base class sums them again."""
        variables = trainable_variables or self._get_model_variables()  # The JAX step does not pass them.
        self.build(variables)
        gradients = [
            ops.zeros_like(variable) if gradient is None else gradient
            for gradient, variable in zip(grads, variables, strict=True)
        ]
        replica_count = 1
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            replica_count = tf.distribute.get_strategy().num_replicas_in_sync
            if replica_count > 1:
                gradients = tf.distribute.get_replica_context().all_reduce("sum", gradients)
        directions = []
        for gradient, slots in zip(gradients, self.slots, strict=True):
            if len(slots) == 1:
                direction = self._compute_muon_direction(gradient, *slots)
            else:
                direction = self._compute_adam_direction(gradient, *slots)
            directions.append(direction / replica_count)
        super().apply(directions, variables)

    def update_step(self, direction: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        self.assign_sub(variable, learning_rate * direction)

    def _compute_muon_direction(self, gradient: Tensor, momentum: keras.Variable) -> Tensor:
        """Update `momentum`, and return the orthogonalised Nesterov direction."""
        new_momentum = _MUON_MOMENTUM * momentum + gradient
        momentum.assign(new_momentum)
        return _MUON_UPDATE_RMS * _orthogonalise_update(gradient + _MUON_MOMENTUM * new_momentum)

    def _compute_adam_direction(
        self, gradient: Tensor, first_moment: keras.Variable, second_moment: keras.Variable
    ) -> Tensor:
        """Update both moments, and return the bias-corrected direction."""
        mean = first_moment + (1 - _ADAM_BETA_1) * (gradient - first_moment)
        mean_square = second_moment + (1 - _ADAM_BETA_2) * (ops.square(gradient) - second_moment)
        first_moment.assign(mean)
        second_moment.assign(mean_square)
        step_count = ops.cast(self.iterations + 1, "float32")
        first_correction = 1 - ops.power(_ADAM_BETA_1, step_count)
        second_correction = 1 - ops.power(_ADAM_BETA_2, step_count)
        scale = _ADAM_LEARNING_RATE_SCALE * ops.sqrt(second_correction) / first_correction
        return scale * mean / (ops.sqrt(mean_square) + _EPSILON)


def _is_matrix(variable: keras.Variable) -> bool:
    return len(variable.shape) > 1 and variable.shape[-1] >= _MINIMUM_OUTPUT_CHANNELS


def _orthogonalise_update(update: Tensor) -> Tensor:
    """Return `update` with nearly equal singular values and an RMS of about 1, by Newton-Schulz iteration."""
    row_count = math.prod(update.shape[:-1])
    column_count = update.shape[-1]
    is_transposed = row_count > column_count  # Keeps the Gram matrix small.
    matrix = ops.reshape(update, (row_count, column_count))
    norm = ops.sqrt(ops.sum(matrix * matrix))
    matrix = (ops.transpose(matrix) if is_transposed else matrix) / (norm + _EPSILON)
    for _ in range(_NEWTON_SCHULZ_STEP_COUNT):
        gram = ops.matmul(matrix, ops.transpose(matrix))
        matrix = 3.4445 * matrix + ops.matmul(2.0315 * ops.matmul(gram, gram) - 4.775 * gram, matrix)
    if is_transposed:
        matrix = ops.transpose(matrix)
    return ops.reshape(matrix, update.shape) * math.sqrt(max(row_count, column_count))
