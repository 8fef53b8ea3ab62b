"""The `train` command on the JAX backend."""

import numpy as np

from tf_faces.inference.model_source import load_generator_file
from tf_faces.runtime.model_file import ModelFile

JAX_ENVIRONMENT = {"KERAS_BACKEND": "jax"}
# Trains with TensorFlow's import blocked. Prebuilt GPU images have Python 3.12, so the modules must parse there.
TRAIN_WITHOUT_TENSORFLOW = """
import ast, inspect, sys
sys.modules["tensorflow"] = None
from tf_faces.cli.main import main
assert main(["train", *sys.argv[1:]]) == 0
for name, module in list(sys.modules.items()):
    if name.startswith("tf_faces"):
        ast.parse(inspect.getsource(module), name, feature_version=(3, 12))
"""


def test_jax_step_equals_the_tensorflow_step(tmp_path, portraits, python, cli):
    # The backends initialise the discriminators differently, so the adversarial loss has a negligible weight.
    flags = ["--architecture=compact", "--start_from=compact", "--alpha_perceptual=0", "--alpha_adversarial=1e-6"]
    flags += ["--optimizer=sgd", "--learning_rate=3e-4", "--steps=1", "--batch_size=2"]
    flags += ["--sharing_share=1", "--clean_share=0"]
    flags += [f"--data={portraits}", f"--validation={portraits}", "--validation_size=2"]
    completed = cli("train", *flags, f"--run_dir={tmp_path}/tensorflow")
    assert completed.returncode == 0, completed.stderr
    python("-c", TRAIN_WITHOUT_TENSORFLOW, *flags, f"--run_dir={tmp_path}/jax", **JAX_ENVIRONMENT)

    initial = load_generator_file("compact").arrays
    actual = load_generator_file(tmp_path / "jax").arrays
    expected = load_generator_file(tmp_path / "tensorflow").arrays
    assert max(np.abs(actual[name] - initial[name]).max() for name in initial if name.endswith("kernel")) > 1e-4
    for name in initial:
        np.testing.assert_allclose(actual[name], expected[name], atol=2e-5, rtol=1e-4, err_msg=name)
    assert ModelFile.load(tmp_path / "jax/checkpoint.npz").arrays["discriminator/optimizer/0"] == 1


def test_jax_runs_each_ldan_stage_of_a_lighting_head(tmp_path, root, data, portraits, python, remover):
    flags = [f"--flagfile={root}/flags/ldan.flags", "--backbone=shadow", "--first_stage_steps=1", "--steps=3"]
    flags += ["--batch_size=2", f"--data={portraits}", f"--skins={portraits}", "--validation=", f"--run_dir={tmp_path}"]
    flags += ["--heads=2", f"--face_model={data}/ict_facekit", f"--environments={data}/hdri"]
    python("run_train.py", *flags, **JAX_ENVIRONMENT)
    checkpoint = ModelFile.load(tmp_path / "checkpoint.npz").arrays
    assert [checkpoint[f"{name}/optimizer/0"] for name in ("total", "critic", "adapted")] == [1, 1, 1]
    assert ModelFile.load(tmp_path / "last.npz").config["encoder"]
