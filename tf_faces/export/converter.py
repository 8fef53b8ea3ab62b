"""Converting a network's signatures to a SavedModel or a LiteRT model.

As a program, it converts the runtime signatures of a model file. Its arguments are LOADER MODEL.npz OUTPUT.tflite.
"""

import contextlib
import io
import pkgutil
import sys
import tempfile
from pathlib import Path

import tensorflow as tf
from keras import InputSpec, export

from tf_faces.errors import InputError
from tf_faces.networks.network import Network, Signature
from tf_faces.runtime.model_file import ModelFile


def write_saved_model(network: Network, signatures: dict[str, Signature], directory: Path) -> None:
    """Write a SavedModel.

    Args:
        network: must own every weight that the signatures use. This call freezes it.
        signatures: each endpoint's function and input shapes, by name.
        directory: the SavedModel's directory.
    """
    network.freeze()
    archive = export.ExportArchive()
    archive.track(network)
    for name, signature in signatures.items():
        archive.add_endpoint(name, _trace_signature(signature))
    archive.write_out(str(directory), verbose=False)


def convert_to_litert(network: Network, signatures: dict[str, Signature]) -> bytes:
    """Return the content of a .tflite file with built-in ops only. The arguments are as for `write_saved_model`.

    The converter folds batch normalisation into the convolutions.
    """
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        write_saved_model(network, signatures, Path(directory))
        converter = tf.lite.TFLiteConverter.from_saved_model(directory, signature_keys=list(signatures))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
        return converter.convert()


def _trace_signature(signature: Signature) -> object:
    """Return a traced `tf.function` with a keyword argument for each input, as the callers of a signature expect."""
    function, shapes = signature
    specs = {name: _create_tensor_spec(name, shape) for name, shape in shapes.items()}
    traced_function = tf.function(lambda **inputs: function(inputs), autograph=False)
    traced_function.get_concrete_function(**specs)
    return traced_function


def _create_tensor_spec(name: str, shape: tuple[int | None, ...] | InputSpec) -> tf.TensorSpec:
    spec = shape if isinstance(shape, InputSpec) else InputSpec("float32", shape)
    return tf.TensorSpec(spec.shape, spec.dtype, name)


def convert_model_file(loader: str, model_path: str, output_path: str) -> None:
    """Write a model file's runtime signatures as a .tflite file. Exit with a one-line message if the file is invalid.

    Args:
        loader: "module:function", a function from a `ModelFile` to its `Network`.
        model_path: the .npz file to read.
        output_path: the .tflite file to write.
    """
    try:
        network = pkgutil.resolve_name(loader)(ModelFile.load(Path(model_path)))
    except InputError as error:
        sys.exit(str(error))
    Path(output_path).write_bytes(convert_to_litert(network, network.get_runtime_signatures()))


if __name__ == "__main__":
    convert_model_file(*sys.argv[1:])
