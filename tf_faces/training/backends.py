"""Backends that run a training step: TensorFlow's distribution strategies, and JAX."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import keras

from tf_faces.networks.trainer import Batch, Trainer

_HEARTBEAT_TIMEOUT_MS = 300_000  # A worker that sends no heartbeat for this long counts as failed.

# Takes one batch for each local replica, updates the weights, and returns the losses by name.
StepFunction = Callable[[list[Batch]], dict[str, float]]


class TrainingBackend:
    """The base class, with the defaults for one replica.

    Attributes:
        replica_count: the number of replicas over all workers.
        local_replica_indexes: the replicas for which this process creates batches.
        device_description: the devices, as shown to the user.
    """

    replica_count = 1
    local_replica_indexes = range(1)
    device_description: str

    @property
    def is_chief(self) -> bool:
        return 0 in self.local_replica_indexes

    def create_variable_scope(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context in which the trainer and its optimizers must be created."""
        return contextlib.nullcontext()

    def transfer_to_device(self, batch: Batch) -> Batch:
        """Return `batch` in the memory from which a step reads it. Thread-safe."""
        return batch

    def compile_step(self, trainer: Trainer) -> StepFunction:
        raise NotImplementedError

    def wait_for_workers(self) -> None:
        """Block until every worker has called this method."""


class TensorFlowBackend(TrainingBackend):
    """MirroredStrategy, or MultiWorkerMirroredStrategy when TF_CONFIG is set.

    Args:
        thread_count: the size of TensorFlow's intra-op and inter-op thread pools; 0 keeps its default.
        devices: the devices of MirroredStrategy; by default every GPU, or else the CPU.
    """

    def __init__(self, thread_count: int = 0, devices: list[str] | None = None) -> None:
        import tensorflow as tf

        if thread_count:
            tf.config.threading.set_intra_op_parallelism_threads(thread_count)
            tf.config.threading.set_inter_op_parallelism_threads(thread_count)
        is_multi_worker = "TF_CONFIG" in os.environ
        self.strategy = _create_multi_worker_strategy() if is_multi_worker else tf.distribute.MirroredStrategy(devices)
        self.replica_count = self.strategy.num_replicas_in_sync
        replica_ids = self.strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        local_ids = [int(replica_id) for replica_id in self.strategy.experimental_local_results(replica_ids)]
        self.local_replica_indexes = range(local_ids[0], local_ids[-1] + 1)
        device_types = [tf.DeviceSpec.from_string(name).device_type for name in self.strategy.extended.worker_devices]
        self.device_description = f"{self.replica_count} replica(s); here: {', '.join(device_types)}"

    def create_variable_scope(self) -> contextlib.AbstractContextManager[Any]:
        return self.strategy.scope()

    def wait_for_workers(self) -> None:
        import tensorflow as tf

        @tf.function(autograph=False)
        def count_replicas() -> Any:
            return self.strategy.reduce("sum", self.strategy.run(lambda: tf.ones(())), axis=None)

        float(count_replicas())  # The all-reduce is the barrier.

    def compile_step(self, trainer: Trainer) -> StepFunction:
        import tensorflow as tf

        def run_replica_step(batch: Batch) -> Any:
            trainer.reset_metrics()
            return trainer.train_step(batch)

        # Not `fit`: with two optimizers it fails under MultiWorkerMirroredStrategy.
        @tf.function(autograph=False)
        def run_distributed_step(distributed_batch: Any) -> Any:
            losses = self.strategy.run(run_replica_step, (distributed_batch,))
            return {name: self.strategy.reduce("mean", value, axis=None) for name, value in losses.items()}

        def run_step(batches: list[Batch]) -> dict[str, float]:
            def get_replica_batch(context: Any) -> Any:
                batch = batches[context.replica_id_in_sync_group - self.local_replica_indexes.start]
                return tf.nest.map_structure(tf.constant, batch)

            losses = run_distributed_step(self.strategy.experimental_distribute_values_from_function(get_replica_batch))
            return {name: float(value) for name, value in losses.items()}

        return run_step


class JaxBackend(TrainingBackend):
    """Trains on one device, without importing TensorFlow."""

    def __init__(self) -> None:
        import jax

        self._device = jax.devices()[0]
        self.device_description = f"{self._device.device_kind}, with JAX"

    def create_variable_scope(self) -> contextlib.AbstractContextManager[Any]:
        """Create the variables on the CPU: a GPU would compile a kernel for each initializer."""
        import jax

        return jax.default_device(jax.devices("cpu")[0])

    def transfer_to_device(self, batch: Batch) -> Batch:
        import jax

        return jax.device_put(batch, self._device)

    def compile_step(self, trainer: Trainer) -> StepFunction:
        import jax

        run_stateless_step = jax.jit(trainer.run_stateless_step)
        variables = list(trainer.get_state_variables().values())
        for variable in variables:
            variable.assign(jax.device_put(variable.value, self._device))

        def run_step(batches: list[Batch]) -> dict[str, float]:
            losses, values = run_stateless_step([variable.value for variable in variables], batches[0])
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
            return {name: float(value) for name, value in jax.device_get(losses).items()}

        return run_step


def create_backend(thread_count: int) -> TrainingBackend:
    """Return the training backend for Keras's active backend. `thread_count` applies to TensorFlow only."""
    return JaxBackend() if keras.backend.backend() == "jax" else TensorFlowBackend(thread_count)


def _create_multi_worker_strategy() -> Any:
    """Create the strategy with _HEARTBEAT_TIMEOUT_MS: a busy machine can exceed TensorFlow's default of 10 seconds."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    cluster = resolver.cluster_spec()
    jobs = [
        context.coordination_config_pb2.CoordinatedJob(name=name, num_tasks=cluster.num_tasks(name))
        for name in ("chief", "worker")
        if name in cluster.jobs
    ]
    if jobs:
        leader = f"/job:{jobs[0].name}/replica:0/task:0"
        context.context().configure_coordination_service(
            "standalone", leader, heartbeat_timeout_in_ms=_HEARTBEAT_TIMEOUT_MS, coordinated_jobs=jobs
        )
    return tf.distribute.MultiWorkerMirroredStrategy(resolver)
