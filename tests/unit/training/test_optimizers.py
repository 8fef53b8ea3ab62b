import inspect

import keras
import numpy as np
import pytest

from tf_faces.training.config import RunConfig
from tf_faces.training.optimizers import ConvMuon, create_schedule


def compute_update(gradient, weight_decay):
    """Return what one step of `ConvMuon` subtracts from a variable of ones."""
    variable = keras.Variable(np.ones(gradient.shape, np.float32))
    optimizer = ConvMuon(learning_rate=0.1, weight_decay=weight_decay)
    optimizer.apply([keras.ops.convert_to_tensor(gradient, "float32")], [variable])
    return 1 - variable.numpy()


def compute_condition_number(kernel):
    singular_values = np.linalg.svd(kernel.reshape(-1, kernel.shape[-1]), compute_uv=False)
    return singular_values.max() / singular_values.min()


def run_three_muon_steps():
    """Return the final values of a kernel and a bias, as one vector. It runs on either backend."""
    variables = [keras.Variable(np.ones(shape, np.float32)) for shape in ((3, 3, 8, 16), (16,))]
    optimizer = ConvMuon(learning_rate=0.1, weight_decay=0.5)
    optimizer.build(variables)
    rng = np.random.default_rng(0)
    values = [variable.value for variable in variables]
    slots = [variable.value for variable in optimizer.variables]
    for _ in range(3):
        gradients = [keras.ops.convert_to_tensor(rng.normal(size=variable.shape), "float32") for variable in variables]
        if keras.backend.backend() == "jax":
            values, slots = optimizer.stateless_apply(slots, gradients, values)
        else:
            optimizer.apply(gradients, variables)
    return np.concatenate([np.ravel(value) for value in values])


def test_schedule_defaults_to_the_papers_step_decay():
    schedule = create_schedule(RunConfig())
    rates = [float(schedule(step)) for step in (0, 19_999, 20_000, 40_000)]
    assert rates == pytest.approx([1e-4, 1e-4, 9e-5, 8.1e-5])


def test_schedule_is_constant_until_decay_after():
    schedule = create_schedule(RunConfig(learning_rate=1, decay_after=100, decay_every=10, decay_factor=0.5))
    assert [float(schedule(step)) for step in (0, 50, 109, 110, 125)] == [1, 1, 1, 0.5, 0.25]


@pytest.mark.parametrize("shape", [(3, 3, 8, 16), (1, 1, 8, 32), (40, 16)])
def test_muon_orthogonalises_an_ill_conditioned_gradient(shape):
    gradient = np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 30, shape[-1])
    update = compute_update(gradient, weight_decay=None)
    assert compute_condition_number(gradient) > 2
    assert compute_condition_number(update) < 2
    assert np.sqrt(np.square(update).mean()) == pytest.approx(0.1 * 0.2, rel=0.25)
    assert (update * gradient).sum() > 0


@pytest.mark.parametrize(("shape", "expected_update"), [((3, 3, 8, 16), 0.05), ((3, 3, 16, 3), 0), ((16,), 0)])
def test_muon_excludes_biases_and_output_heads_from_weight_decay(shape, expected_update):
    np.testing.assert_allclose(compute_update(np.zeros(shape), weight_decay=0.5), expected_update, atol=1e-6)


def test_muon_gives_equal_weights_on_jax_and_tensorflow(python):
    program = f"""
import keras
import numpy as np
from tf_faces.training.optimizers import ConvMuon
{inspect.getsource(run_three_muon_steps)}
print(*run_three_muon_steps())
"""
    jax_values = np.array(python("-c", program, KERAS_BACKEND="jax").stdout.split(), float)
    assert keras.backend.backend() == "tensorflow"
    assert np.abs(jax_values - 1).mean() > 0.1
    np.testing.assert_allclose(jax_values, run_three_muon_steps(), atol=1e-4)
