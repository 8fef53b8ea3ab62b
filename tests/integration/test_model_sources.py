"""`.keras` files and live models, wherever a model is named."""

import json
import zipfile

import keras
import numpy as np
import pytest
from PIL import Image

import tf_faces
from tf_faces import models
from tf_faces.errors import InputError, UsageError
from tf_faces.inference.model_source import load_generator_file

SMALL_CONFIG = models.GeneratorConfig("paper", False, size=32, margin=1.4, map_size=4)


@pytest.fixture(scope="module")
def generator():
    """The bundled generator, whose graph needs no conversion."""
    return models.from_preset("compact")


@pytest.fixture(scope="module")
def small_network_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "keypoints.keras"
    models.KeypointNetwork(16, 16).save(path)
    return path


def replace_entry(source_path, output_path, name, content):
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(output_path, "w") as output:
        for entry_name in source.namelist():
            output.writestr(entry_name, content if entry_name == name else source.read(entry_name))
    return output_path


def test_remove_takes_a_keras_file(tmp_path, generator, python, example, remover, shadowed):
    generator.save(tmp_path / "model.keras")
    flags = [f"--model={tmp_path}/model.keras", f"--output={tmp_path}/result.png"]
    assert len(python("-m", "tf_faces", "remove", example, *flags).stderr.splitlines()) == 1
    np.testing.assert_array_equal(Image.open(tmp_path / "result.png"), remover(shadowed))


def test_shadow_remover_takes_a_live_generator_or_its_trainer(tmp_path, generator, remover, shadowed, example):
    trainer = models.ShadowTrainer(generator, models.LossRecipe(alpha_perceptual=0, alpha_adversarial=0))
    np.testing.assert_array_equal(tf_faces.ShadowRemover(generator)(shadowed), remover(shadowed))
    tf_faces.ShadowRemover(trainer).file(example, tmp_path / "result.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "result.png"), remover(shadowed))


def test_from_preset_reads_the_network_of_a_trainer_subclass(tmp_path):
    class UnregisteredTrainer(models.ShadowTrainer):
        pass

    trainer = UnregisteredTrainer(models.Generator.create(SMALL_CONFIG), models.LossRecipe(alpha_perceptual=0))
    trainer.compile("sgd")
    trainer.save(tmp_path / "trainer.keras")
    for source in (tmp_path / "trainer.keras", trainer):
        loaded = models.from_preset(source)
        assert loaded is not trainer.network
        assert loaded.to_file().compute_digest() == trainer.network.to_file().compute_digest()


def test_load_generator_file_rejects_other_models(small_network_path):
    class ModifiedGenerator(models.PaperGenerator):
        pass

    with pytest.raises(InputError, match="contains a keypoints model"):
        load_generator_file(small_network_path)
    for model in (keras.Sequential(), None, models.KeypointNetwork(16, 16), ModifiedGenerator(SMALL_CONFIG)):
        with pytest.raises(UsageError, match=f"received {type(model).__name__}"):
            load_generator_file(model)


def test_from_preset_runs_no_code_of_a_keras_file(tmp_path, small_network_path):
    marker_path = tmp_path / "marker"
    function = eval(f"lambda x: open({str(marker_path)!r}, 'w').close() or x")
    model = keras.Sequential([keras.Input((1,)), keras.layers.Lambda(function)])
    model.save(tmp_path / "lambda.keras")
    saved_network = json.loads(zipfile.Path(small_network_path, "config.json").read_text())
    saved_network["config"]["size"] = keras.saving.serialize_keras_object(model)
    replace_entry(small_network_path, tmp_path / "nested.keras", "config.json", json.dumps(saved_network))
    marker_path.unlink()
    with pytest.raises(InputError, match="must contain a tf-faces network or its trainer; received Sequential"):
        models.from_preset(tmp_path / "lambda.keras")
    with pytest.raises(InputError, match="does not have the config and weights of a KeypointNetwork"):
        models.from_preset(tmp_path / "nested.keras")
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("name", "content"), [("config.json", "[]"), ("config.json", "{"), ("model.weights.h5", "truncated")]
)
def test_from_preset_reports_a_damaged_keras_file_in_one_line(tmp_path, small_network_path, name, content):
    with pytest.raises(InputError, match=r"^[^\n]*damaged.keras [^\n]*$"):
        models.from_preset(replace_entry(small_network_path, tmp_path / "damaged.keras", name, content))
