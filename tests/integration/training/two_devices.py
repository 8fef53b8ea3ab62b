"""Compares steps on two logical devices with the same steps on one, and prints the results as JSON.

It needs its own process, since devices are configured before TensorFlow runs. Every optimizer is SGD, because Adam
would hide a gradient of the wrong scale. Tracing takes most of the time, so each one-device step runs eagerly.
"""

import functools
import json

import keras
import numpy as np
import tensorflow as tf

from tf_faces import models
from tf_faces.inference.config import FOLD_COUNT
from tf_faces.networks.blocks import LayerStyle
from tf_faces.networks.cascade_gate import FEATURE_WIDTH
from tf_faces.networks.network import Network
from tf_faces.networks.regressor import HIDDEN_UNIT_COUNT
from tf_faces.networks.trainer import Trainer
from tf_faces.papers.adaptation import STAGE_DOMAINS
from tf_faces.training.backends import TensorFlowBackend

STYLE = LayerStyle(synchronized=True)
BATCH_SIZE = 4
RNG = np.random.default_rng(0)


def create_batch(shapes):
    return {name: RNG.random((BATCH_SIZE, *shape), np.float32) for name, shape in shapes.items()}


def create_shadow_case(config, recipe):
    trainer = models.ShadowTrainer(models.Generator.create(config, STYLE), recipe, STYLE)
    shapes = trainer.network.input_shapes()
    batch = create_batch(shapes | {"clean": shapes["image"]})
    return trainer, {"step": {name: array.reshape(2, -1, *array.shape[1:]) for name, array in batch.items()}}


def create_gate_case():
    batch = create_batch({"image": (32, 32, 3), "label": (1,), "matte": (4, 4, 1), "has_matte": ()})
    return models.GateTrainer(models.Gate(models.GateConfig(size=32), STYLE)), {"step": batch}


def create_cascade_gate_case():
    batch = create_batch({"features": (FEATURE_WIDTH,), "label": (2,), "weight": (FOLD_COUNT, 2)})
    return models.CascadeGateTrainer(models.CascadeGate(models.CascadeGateConfig(0.5, -3))), {"step": batch}


def create_refiner_case():
    batch = create_batch(dict.fromkeys(("image", "change", "clean"), (32, 32, 3)))
    return models.RefinerTrainer(models.Refiner(STYLE)), {"step": batch}


def create_landmark_case():
    trainer = models.LandmarkTrainer(models.LandmarkNetwork(STYLE))
    return trainer, {"step": create_batch(trainer.network.input_shapes() | {"landmarks": (68, 2), "face": (1,)})}


def create_adaptation_case(task, method, *stages):
    if task == "lighting":
        network = models.LightingNetwork(dropout=0.5, style=STYLE)
    else:
        network = models.KeypointNetwork(16, 16, STYLE)
    shapes = network.input_shapes() | {"label": (18 if task == "lighting" else 28,)}
    batches = {}
    for stage in stages:
        domains = {domain: create_batch(shapes) for domain in STAGE_DOMAINS[stage]}
        batches[stage] = {stage: domains | create_batch({"noise": (4, HIDDEN_UNIT_COUNT)})}
    return models.AdaptationTrainer(network, models.AdaptationRecipe(method, adversarial_weight=1), STYLE), batches


# By "TASK/VARIANT": a function that returns a trainer, and its batch for each stage.
CASES = {
    "shadow/paper": functools.partial(
        create_shadow_case,
        models.GeneratorConfig("paper", sharing=True, size=32, margin=1.4, map_size=4),
        models.LossRecipe(alpha_perceptual=0),
    ),
    "shadow/compact": functools.partial(
        create_shadow_case,
        models.GeneratorConfig.named("compact"),
        models.LossRecipe(alpha_perceptual=0, alpha_adversarial=0),
    ),
    "gate/screener": create_gate_case,
    "cascade_gate/head": create_cascade_gate_case,
    "refiner/unet": create_refiner_case,
    "landmarks/default": create_landmark_case,
    "lighting/ldan": functools.partial(create_adaptation_case, "lighting", "ldan", "synthetic", "critic", "adapt"),
    "keypoints/ldan": functools.partial(create_adaptation_case, "keypoints", "ldan", "synthetic", "critic", "adapt"),
    "keypoints/model_b": functools.partial(create_adaptation_case, "keypoints", "model_b", "joint"),
    "keypoints/model_c": functools.partial(create_adaptation_case, "keypoints", "model_c", "joint"),
    "keypoints/real": functools.partial(create_adaptation_case, "keypoints", "real", "real"),
}
# These are traced, as in a run. The others are slow to trace, and run the same `train_step` eagerly on two devices.
TRACED_CASES = ("cascade_gate/head", "refiner/unet", "keypoints/ldan")


def split_batch(batch):
    return [keras.tree.map_structure(lambda array, index=index: np.split(array, 2)[index], batch) for index in (0, 1)]


def get_weights(trainer, replica_index=0):
    """Return one replica's copy of each weight that a step can change."""
    variables = [variable for name, variable in trainer.get_state_variables().items() if "/optimizer/" not in name]
    return [getattr(variable.value, "values", [variable.value])[replica_index].numpy() for variable in variables]


def set_weights(trainer, arrays):
    variables = [variable for name, variable in trainer.get_state_variables().items() if "/optimizer/" not in name]
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)


def compute_distance(first_arrays, second_arrays):
    pairs = zip(first_arrays, second_arrays, strict=True)
    return float(np.sqrt(sum(np.square(first - second, dtype=float).sum() for first, second in pairs)))


def compare_weights(trainer, initial, expected):
    """Return the larger of the replicas' errors, relative to the expected update.

    Vectors are compared separately, since the update of the batch-norm statistics would hide an error in the kernels.
    """
    errors = []
    for replica_index in (0, 1):
        actual = get_weights(trainer, replica_index)
        for is_vector in (False, True):
            groups = [
                [array for array in arrays if (array.ndim == 1) == is_vector] for arrays in (actual, expected, initial)
            ]
            errors.append(compute_distance(groups[0], groups[1]) / (compute_distance(groups[2], groups[1]) + 1e-9))
    return {"update": compute_distance(initial, expected), "relative_error": float(np.max(errors))}


def create_trainers(backend, create_case, learning_rate=0.01):
    """Return a trainer on one device and an equal one on two, their initial weights, and the batches."""
    reference, batches = create_case()
    reference.compile(keras.optimizers.SGD(learning_rate))
    with backend.create_variable_scope():
        trainer, _ = create_case()
        trainer.compile(keras.optimizers.SGD(learning_rate))
    # A layer that starts at 0 would block the gradients of the layers before it.
    initial = [array if array.any() else RNG.normal(0, 0.01, array.shape) for array in get_weights(reference)]
    return reference, trainer, [np.float32(array) for array in initial], batches


def compare_steps(backend, name):
    """Return the comparison of each stage of a case."""
    tf.config.run_functions_eagerly(name not in TRACED_CASES)
    reference, trainer, initial, batches = create_trainers(backend, CASES[name])
    run_step = backend.compile_step(trainer)
    results = {}
    for stage, batch in batches.items():
        set_weights(reference, initial)
        set_weights(trainer, initial)
        reference.reset_metrics()
        losses = reference.train_step(keras.tree.map_structure(tf.constant, batch))
        results[stage] = {"losses": run_step(split_batch(batch))}
        results[stage]["expected_losses"] = {key: float(value) for key, value in losses.items()}
        results[stage] |= compare_weights(trainer, initial, get_weights(reference))
    return results


def compare_fit(backend):
    """Compare `fit` and `evaluate`, with a compiled metric."""
    reference, trainer, initial, batches = create_trainers(backend, create_landmark_case)
    dataset = tf.data.Dataset.from_tensors(batches["step"])
    reference.compile(reference.optimizer, metrics=["mae"], run_eagerly=True)
    with backend.create_variable_scope():
        trainer.compile(trainer.optimizer, metrics=["mae"])
    results = {}
    for key, model in (("expected_losses", reference), ("losses", trainer)):
        set_weights(model, initial)
        history = model.fit(dataset, validation_data=dataset, shuffle=False, verbose=0).history
        results[key] = {name: values[0] for name, values in history.items()}
    return results | compare_weights(trainer, initial, get_weights(reference))


class LinearTrainer(Trainer):
    """Its loss is linear in `scale`, so a large one overflows the float16 gradient but not the loss."""

    def __init__(self):
        network = type("LinearNetwork", (Network,), {"kind": "linear"})()
        network.dense = keras.layers.Dense(8, name="dense")
        network.dense.build((None, 8))
        super().__init__(network)

    def compute_losses(self, batch, training=True):
        return {"total": keras.ops.mean(keras.ops.cast(self.network.dense(batch["x"]), "float32") * batch["scale"])}


def run_float16_steps(backend, optimizer_class):
    """Return the update and the loss scale after an overflow on replica 0, one on replica 1, and none."""
    keras.config.set_dtype_policy("mixed_float16")
    with backend.create_variable_scope():
        trainer = LinearTrainer()
        trainer.compile(optimizer_class(learning_rate=0.1))
    keras.config.set_dtype_policy("float32")
    run_step = backend.compile_step(trainer)
    initial = get_weights(trainer)
    results = []
    for scales in ((1e6, 1), (1, 1e6), (1, 1)):
        run_step([{"x": np.ones((2, 8), np.float32), "scale": np.float32(scale)} for scale in scales])
        updates = [compute_distance(get_weights(trainer, index), initial) for index in (0, 1)]
        results.append({"updates": updates, "loss_scale": float(trainer.optimizer.dynamic_scale.numpy())})
    return results


def run_muon_step(strategy):
    """Return a kernel of ones after one step, with a fixed gradient divided among the replicas."""
    gradient = np.random.default_rng(0).normal(size=(3, 3, 8, 16)).astype(np.float32)
    with strategy.scope():
        kernel = keras.Variable(np.ones_like(gradient))
        optimizer = models.ConvMuon(learning_rate=0.1, weight_decay=0.5)
        optimizer.build([kernel])
    replica_gradient = gradient / strategy.num_replicas_in_sync
    tf.function(strategy.run)(lambda: optimizer.apply([tf.constant(replica_gradient)], [kernel]))
    return kernel.numpy()


def compare_muon_steps(backend):
    expected = run_muon_step(tf.distribute.get_strategy())
    return {
        "update": float(np.abs(expected - 1).max()),
        "difference": float(np.abs(run_muon_step(backend.strategy) - expected).max()),
    }


def run_comparisons():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    # Each graph runs once or twice, so Grappler would cost more time than it saves.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    keras.utils.set_random_seed(0)
    # All cases share it: the collective instance keys of two strategies on the same devices collide.
    backend = TensorFlowBackend(devices=["CPU:0", "CPU:1"])
    return {
        "float16": {
            "sgd": run_float16_steps(backend, keras.optimizers.SGD),
            "muon": run_float16_steps(backend, models.ConvMuon),
        },
        "muon": compare_muon_steps(backend),
        "fit": compare_fit(backend),
        "steps": {name: compare_steps(backend, name) for name in CASES},
    }


if __name__ == "__main__":
    print(json.dumps(run_comparisons()))
