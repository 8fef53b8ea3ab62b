"""The base class of the trainers. A subclass defines its losses, and inherits a training step for each backend."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import keras

from tf_faces.errors import UsageError
from tf_faces.networks.blocks import Tensor, Tensors
from tf_faces.networks.network import Network, get_named_weights

Batch = dict[str, Any]
type MetricIdentifier = str | keras.Metric | Callable[[Tensor, Tensor], Tensor]
_MAXIMUM_LOSS_COUNT = 16
_BATCH_STATISTIC_NAMES = ("moving_mean", "moving_variance")


class Trainer(keras.Model):
    """A Keras model around `network`, which a run saves. It supports `compile`, `fit`, `evaluate` and `save`.

    Attributes:
        supports_metrics: whether `compute_losses` calls `update_metrics`.
    """

    supports_metrics: ClassVar[bool] = False

    def __init__(self, network: Network) -> None:
        super().__init__(name="trainer", autocast=False)
        self.network = network
        self.optimizers: dict[str, keras.Optimizer] = {}
        # The metrics are allocated here because a step cannot create them. Their names are known only in a step.
        self.means = [keras.metrics.Mean(name=f"mean_{index}") for index in range(_MAXIMUM_LOSS_COUNT)]
        self.loss_names: list[str] = []
        self.prediction_metrics: list[keras.Metric] = []
        self.built = True

    def compute_losses(self, batch: Batch, training: bool = True) -> Tensors:
        """Return each loss by name, as a mean over the batch.

        `total` is the main loss. A loss of `get_trained_layers` that is absent updates no layer in this step.
        """
        raise NotImplementedError

    def get_trained_layers(self) -> dict[str, list[keras.Layer]]:
        """Return the layers that each loss trains, starting with `total`. Each loss has a separate optimizer."""
        return {"total": [self.network]}

    def update_metrics(self, targets: Tensor, predictions: Tensor) -> None:
        """Update the `metrics` of `compile` with one batch."""
        for metric in self.prediction_metrics:
            metric.update_state(targets, predictions)

    def call(self, inputs: Batch) -> Tensors:
        _check_batch_type(inputs)
        return self.network({name: inputs[name] for name in self.network.input_shapes()})

    def get_config(self) -> dict[str, Any]:
        return {"network": keras.saving.serialize_keras_object(self.network)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Trainer":
        return cls(keras.saving.deserialize_keras_object(config["network"]))

    def compile(
        self,
        optimizer: str | keras.Optimizer = "adam",
        *,
        metrics: Sequence[MetricIdentifier] | None = None,
        **options: Any,
    ) -> None:
        """Create and build the optimizers.

        Args:
            optimizer: the optimizer of the `total` loss.
            metrics: Keras metrics, their names, or functions of the targets and the predictions.
            **options: `NAME_optimizer` is the optimizer of the loss NAME, and defaults to a copy of `optimizer`. The
                rest are passed to `keras.Model.compile`.

        Raises:
            UsageError: an argument would have no effect.
        """
        for name in ("loss", "loss_weights", "weighted_metrics"):
            if options.get(name) is not None:
                raise UsageError(f"{type(self).__name__} defines its losses; received {name}={options[name]!r}")
        if metrics and not self.supports_metrics:
            raise UsageError(f"{type(self).__name__} reports only its losses; received metrics={metrics!r}")
        if not isinstance(metrics, list | tuple | None):
            raise UsageError(f"metrics must be a list; received metrics={metrics!r}")
        main_optimizer = keras.optimizers.get(optimizer)
        optimizers = {"total": main_optimizer}
        for name in list(self.get_trained_layers())[1:]:
            identifier = options.pop(f"{name}_optimizer", None)
            if identifier:
                optimizers[name] = keras.optimizers.get(identifier)
            else:
                optimizers[name] = type(main_optimizer).from_config(main_optimizer.get_config())
        needs_loss_scaling = self.dtype_policy.name == "mixed_float16"
        for name in optimizers:
            if needs_loss_scaling and not isinstance(optimizers[name], keras.optimizers.LossScaleOptimizer):
                optimizers[name] = keras.optimizers.LossScaleOptimizer(optimizers[name])
            optimizers[name].build(self._get_trained_weights(name))  # Only a built optimizer can load its saved state.
        super().compile(optimizers["total"], **{"jit_compile": False} | options)
        self.optimizers = optimizers
        self.prediction_metrics = [_create_metric(identifier) for identifier in metrics or ()]

    def get_compile_config(self) -> dict[str, Any]:
        config = {name: keras.saving.serialize_keras_object(optimizer) for name, optimizer in self.optimizers.items()}
        if self.prediction_metrics:
            config["metrics"] = [keras.saving.serialize_keras_object(metric) for metric in self.prediction_metrics]
        return config

    def compile_from_config(self, config: dict[str, Any]) -> None:
        objects = keras.saving.deserialize_keras_object(config)
        metrics = objects.pop("metrics", None)
        options = {f"{name}_optimizer": optimizer for name, optimizer in objects.items()}
        self.compile(options.pop("total_optimizer"), metrics=metrics, **options)

    def get_state_variables(self) -> dict[str, keras.Variable]:
        """Return every variable that a step changes, keyed by its name in a checkpoint."""
        variables: dict[str, keras.Variable] = {}
        for loss_name, layers in self.get_trained_layers().items():
            for layer in layers:
                prefix = f"{loss_name}/{layer.name}/" if len(layers) > 1 else f"{loss_name}/"
                variables |= get_named_weights(layer, prefix)
            for index, variable in enumerate(self.optimizers[loss_name].variables):
                variables[f"{loss_name}/optimizer/{index}"] = variable
        return variables

    def get_metrics_result(self) -> Tensors:
        return self._get_results(self.loss_names)

    def train_step(self, batch: Batch) -> Tensors:
        """Run one step on TensorFlow. Return each loss's mean since the metrics were reset, with `total` as `loss`."""
        import tensorflow as tf

        _check_batch_type(batch)
        # Gradients are summed over replicas, so each replica's loss is divided by their number.
        replica_count = tf.distribute.get_strategy().num_replicas_in_sync
        with tf.GradientTape(persistent=True) as tape:
            losses = self.compute_losses(batch)
            scaled_losses = {
                name: optimizer.scale_loss(losses[name] / replica_count)
                for name, optimizer in self.optimizers.items()
                if name in losses
            }
        gradients = {name: tape.gradient(loss, self._get_trained_weights(name)) for name, loss in scaled_losses.items()}
        for name, gradient in gradients.items():
            optimizer = self.optimizers[name]
            if replica_count > 1 and isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
                gradient = _propagate_overflow(gradient, optimizer.check_finite(gradient))
            optimizer.apply(gradient, self._get_trained_weights(name))
        if replica_count > 1:
            _average_batch_statistics([layer for name in gradients for layer in self.get_trained_layers()[name]])
        return self._update_loss_means(losses)

    def test_step(self, batch: Batch) -> Tensors:
        _check_batch_type(batch)
        return self._update_loss_means(self.compute_losses(batch, training=False))

    def run_stateless_step(self, values: list[Tensor], batch: Batch) -> tuple[Tensors, list[Tensor]]:
        """Run one step on JAX.

        Args:
            values: the values of `get_state_variables`, in its order.
            batch: the training batch.

        Returns:
            The losses of this step, with `total` as `loss`, and the updated values.
        """
        import jax

        variables = list(self.get_state_variables().values())
        state_mapping = list(zip(variables, values, strict=True))
        values_by_id = {id(variable): value for variable, value in state_mapping}

        def get_values(selected: list[keras.Variable]) -> list[Tensor]:
            return [values_by_id[id(variable)] for variable in selected]

        def set_values(selected: list[keras.Variable], new_values: list[Tensor]) -> None:
            values_by_id.update(zip(map(id, selected), new_values, strict=True))

        def compute_objective(weight_values: list[Tensor], name: str) -> tuple[Tensor, Any]:
            weight_mapping = zip(self._get_trained_weights(name), weight_values, strict=True)
            with keras.StatelessScope(state_mapping=[*state_mapping, *weight_mapping]) as scope:
                losses = self.compute_losses(batch)
                loss = self.optimizers[name].scale_loss(losses[name])
            return loss, (losses, [scope.get_current_value(variable) for variable in variables])

        # This pass only finds the loss names, so XLA removes it. XLA also merges the identical forward passes below.
        with keras.StatelessScope(state_mapping=state_mapping):
            active_names = [name for name in self.compute_losses(batch) if name in self.optimizers]
        compute_gradients = jax.grad(compute_objective, has_aux=True)
        results = [compute_gradients(get_values(self._get_trained_weights(name)), name) for name in active_names]
        _, (losses, values_after_forward_pass) = results[0]
        set_values(variables, values_after_forward_pass)
        for name, (gradients, _) in zip(active_names, results, strict=True):
            optimizer = self.optimizers[name]
            weights = self._get_trained_weights(name)
            weight_values, optimizer_values = optimizer.stateless_apply(
                get_values(optimizer.variables), gradients, get_values(weights)
            )
            set_values(weights, weight_values)
            set_values(optimizer.variables, optimizer_values)
        return {_get_metric_name(name): value for name, value in losses.items()}, get_values(variables)

    def _get_trained_weights(self, loss_name: str) -> list[keras.Variable]:
        return [weight for layer in self.get_trained_layers()[loss_name] for weight in layer.trainable_weights]

    def _update_loss_means(self, losses: Tensors) -> Tensors:
        for name, value in losses.items():
            if name not in self.loss_names:
                self.loss_names.append(name)
            self.means[self.loss_names.index(name)].update_state(value)
        return self._get_results(list(losses))

    def _get_results(self, loss_names: list[str]) -> Tensors:
        results = {_get_metric_name(name): self.means[self.loss_names.index(name)].result() for name in loss_names}
        return results | {metric.name: metric.result() for metric in self.prediction_metrics}


def _check_batch_type(batch: object) -> None:
    if not isinstance(batch, Mapping):
        raise UsageError(
            "a batch must be one dict with both the inputs and the targets, not (x, y); "
            f"received {type(batch).__name__}"
        )


def _create_metric(identifier: MetricIdentifier) -> keras.Metric:
    metric = keras.metrics.get(identifier)
    if not isinstance(metric, keras.Metric):
        metric = keras.metrics.MeanMetricWrapper(metric, name=metric.__name__)
    if isinstance(identifier, str):
        metric.name = identifier
    return metric


def _propagate_overflow(gradients: list[Tensor], is_finite: Tensor) -> list[Tensor]:
    """Return `gradients`, as NaN on every replica if `is_finite` is false on any.

    `LossScaleOptimizer` decides whether to skip a step from one replica's gradients, before they are summed.
    """
    import tensorflow as tf

    zero_or_nan = tf.distribute.get_replica_context().all_reduce("sum", tf.where(is_finite, 0.0, float("nan")))
    return [None if gradient is None else gradient + zero_or_nan for gradient in gradients]


def _average_batch_statistics(layers: list[keras.Layer]) -> None:
    """Average the moving statistics of batch normalisation, which each replica updates independently."""
    import tensorflow as tf

    statistics = [weight for layer in layers for weight in layer.weights if weight.name in _BATCH_STATISTIC_NAMES]
    if not statistics:  # `all_reduce` rejects an empty list.
        return
    means = tf.distribute.get_replica_context().all_reduce("mean", [tf.identity(weight) for weight in statistics])
    for statistic, mean in zip(statistics, means, strict=True):
        statistic.assign(mean)


def _get_metric_name(loss_name: str) -> str:
    """Report `total` as `loss`, which Keras's callbacks monitor."""
    return "loss" if loss_name == "total" else loss_name
