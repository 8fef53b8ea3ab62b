"""Writing a model as a SavedModel or a LiteRT file, for use without this package."""

import functools

import keras

from tf_faces.errors import UsageError
from tf_faces.export.converter import convert_to_litert, write_saved_model
from tf_faces.export.crop_signatures import GatedGenerator, ShadowLightingNetwork
from tf_faces.export.face_signature import FacePipeline
from tf_faces.export.photo_signature import serve_photo
from tf_faces.files import resolve_link_target
from tf_faces.inference.lighting_models import has_same_encoder
from tf_faces.inference.model_source import load_model_file
from tf_faces.jobs.options import ExportOptions
from tf_faces.jobs.output_flags import check_export_output
from tf_faces.jobs.publishing import write_recorded_directory, write_recorded_file
from tf_faces.networks.cascade_gate import load_gate
from tf_faces.networks.generator import Generator
from tf_faces.networks.landmark_network import LandmarkNetwork
from tf_faces.networks.lighting import LightingNetwork
from tf_faces.networks.network import Network, Signature
from tf_faces.networks.postprocessing import PostProcessor
from tf_faces.networks.presets import from_preset
from tf_faces.runtime.model_file import ModelFile, resolve_model_path
from tf_faces.runtime.stderr import suppress_stderr


def export_model(options: ExportOptions) -> None:
    """Write `options.model` to `options.output`: for LiteRT if that ends in .tflite, and else as a SavedModel."""
    check_export_output(options.output, options.overwrite)
    output = resolve_link_target(options.output)
    is_litert = options.output.suffix == ".tflite"
    with suppress_stderr():
        network, signatures = _build_export(options, is_litert)
    # suppress_stderr() exits before the output is published, so that it does not hide the warning about a backup.
    if is_litert:
        with write_recorded_file(output) as partial, suppress_stderr():
            partial.write_bytes(convert_to_litert(network, signatures))
    else:
        with write_recorded_directory(output) as partial, suppress_stderr():
            write_saved_model(network, signatures, partial)


def _build_export(options: ExportOptions, is_litert: bool) -> tuple[Network, dict[str, Signature]]:
    """Return the network that contains every exported weight, and the signatures by name."""
    network = from_preset(options.model, options.shadow_model)
    lighting_head = network if isinstance(network, LightingNetwork) and network.encoder is not None else None
    if not (lighting_head or isinstance(network, Generator)):
        return network, network.get_serving_signatures()
    generator = from_preset(options.shadow_model) if lighting_head else network
    if not isinstance(generator, Generator):
        raise UsageError(f"shadow_model must be a shadow model; received shadow_model={options.shadow_model!r}")
    landmark_file = ModelFile.load(resolve_model_path(options.landmark_model), "landmarks")
    gate_file = load_model_file(resolve_model_path(options.gate), "gate")
    refiner_file = load_model_file(resolve_model_path(options.refiner), "refiner")
    pipeline = FacePipeline(
        LandmarkNetwork.from_file(landmark_file), load_gate(gate_file), generator, PostProcessor.from_file(refiner_file)
    )
    gated_generator = GatedGenerator(generator, pipeline.gate)
    if lighting_head:
        is_encoder_shared = has_same_encoder(lighting_head.to_file(), generator.to_file())
        pipeline.crop_network = ShadowLightingNetwork(gated_generator, lighting_head, is_encoder_shared)
    else:
        pipeline.crop_network = gated_generator
    return pipeline, pipeline.crop_network.get_serving_signatures() | _create_photo_signatures(pipeline, is_litert)


def _create_photo_signatures(pipeline: FacePipeline, is_litert: bool) -> dict[str, Signature]:
    """Return the signature that takes a full photo: `face` for LiteRT, and `photo` for a SavedModel."""
    inputs = {
        "photo": keras.InputSpec("uint8", (None, None, 3)),
        "strength": (),
        "fill": (),
        "force": keras.InputSpec("bool", ()),
    }
    if is_litert:
        return {"face": (pipeline.serve_face, inputs | {"box": (4,)})}
    # `boxes` has no fixed rank, since an empty list becomes a tensor of shape (0,).
    return {"photo": (functools.partial(serve_photo, pipeline), inputs | {"boxes": keras.InputSpec("float32")})}
