"""Reading the network in a `.keras` file, without Keras's deserialisation of the objects that the file names."""

import importlib
import json
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf_faces.errors import InputError
from tf_faces.networks.startup import start_keras

if TYPE_CHECKING:
    from tf_faces.networks.network import Network

_REGISTERED_PREFIX = "tf_faces>"  # Of the names under which this package's classes are registered with Keras.
_MAXIMUM_CONFIG_BYTES = 1_000_000  # The config of a trainer with its optimizers has a few thousand.


def load_keras_network(path: Path) -> "Network":
    """Read a saved network of this package, or the network of a saved trainer.

    The file supplies only the name of a registered `Network` class, that class's JSON config, and arrays.

    Raises:
        InputError: the file is damaged, or contains any other model.
    """
    saved_model = _read_config(path)
    is_trainer = isinstance(saved_model["config"].get("network"), dict)
    saved_network = saved_model["config"]["network"] if is_trainer else saved_model
    class_name = str(saved_network.get("registered_name") or saved_network.get("class_name"))
    start_keras()
    import keras

    from tf_faces.networks.network import Network

    importlib.import_module("tf_faces.models")  # Registers every network, including those of higher layers.
    network_class = keras.saving.get_registered_object(class_name)
    is_network = isinstance(network_class, type) and issubclass(network_class, Network)
    if not (is_network and class_name.startswith(_REGISTERED_PREFIX)):
        raise InputError(f"{path} must contain a tf-faces network or its trainer; received {class_name}")
    try:
        network = network_class.from_config(saved_network["config"])
        model = network
        if is_trainer:  # A bare parent skips the optimizers, the discriminators and VGG.
            model = keras.Model()
            model.network = network
            model.built = True
        model.load_weights(path)
    except (OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} does not have the config and weights of a {network_class.__name__}") from error
    return network


def _read_config(path: Path) -> dict[str, Any]:
    """Return the archive's serialised model, whose `config` is a dict."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("config.json") as file:
            saved_model = json.loads(file.read(_MAXIMUM_CONFIG_BYTES))
        return saved_model | {"config": dict(saved_model["config"])}
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a .keras file of a tf-faces network") from error
