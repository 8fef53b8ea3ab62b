"""The base class of the generators: three stages, with temporal sharing between them."""

import dataclasses
import pkgutil
from typing import Any, NamedTuple

import keras
from keras import ops

from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.geometry.maps import MAP_CHANNELS
from tf_faces.inference.config import GeneratorConfig
from tf_faces.networks.blocks import LayerStyle, Tensor, Tensors, concatenate_channels, to_float32
from tf_faces.networks.network import Network, Signature
from tf_faces.networks.sharing import pool_groups, warp_features

_LOG_GAIN_NAMES = ("change", "fill")


class FaceInputs(NamedTuple):
    """A generator's inputs.

    Attributes:
        image: batch × size × size × 3, the sRGB crop in [0, 1].
        uv: batch × map_size × map_size × 3, the UV map.
        to_canonical: batch × map_size × map_size × 2, the offsets that warp this face to the canonical face.
        from_canonical: the offsets of the inverse warp.
    """

    image: Tensor
    uv: Tensor
    to_canonical: Tensor
    from_canonical: Tensor

    @classmethod
    def from_tensors(cls, inputs: Tensors) -> "FaceInputs":
        return cls(*(inputs[name] for name in cls._fields))


class Generator(Network):
    """Removes the cast shadow from a face crop. It may assume that there is one, since the gate decides that.

    The stages are `encode`, `remove_gray` and `colourize`. After each of the first two, features are pooled over a
    group of frames and passed to the next stage. Video runs the stages separately, so each runs once for each frame.

    Inputs:
        The fields of `FaceInputs`, as a dict.

    Outputs:
        rgb: batch × size × size × 3, the sRGB crop without its cast shadow. It is not clipped.
        gray: batch × size × size × 1, the grayscale result of the second stage.
        change: the log gain from `image` to `rgb`.
    """

    kind = "shadow"

    def __init__(self, config: GeneratorConfig) -> None:
        super().__init__()
        self.config = config

    @staticmethod
    def create(config: GeneratorConfig, style: LayerStyle | None = None) -> "Generator":
        """Return a generator of the class that `config` describes, with initial weights."""
        return pkgutil.resolve_name(config.class_name)(config, style)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Generator":
        return (cls.create if cls is Generator else cls)(GeneratorConfig(**config))

    def get_config(self) -> dict[str, Any]:
        return dataclasses.asdict(self.config)

    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        size = self.config.size
        map_size = self.config.map_size
        map_shapes = {name: (map_size, map_size, channel_count) for name, channel_count in MAP_CHANNELS.items()}
        return {"image": (size, size, 3), **map_shapes}

    def encode(self, face: FaceInputs, training: bool) -> Any:
        """Run the first stage. Its result may be any nested structure of tensors."""
        raise NotImplementedError

    def first_offer(self, encoded: Any) -> Tensor:
        """Return the features to share after `encode`, batch × map_size × map_size × channels."""
        raise NotImplementedError

    def remove_gray(self, face: FaceInputs, encoded: Any, shared: Tensor, training: bool) -> tuple[Any, Tensor]:
        """Run the second stage, which removes the shadow in grayscale.

        Args:
            face: the inputs.
            encoded: the result of `encode`.
            shared: the result of `first_offer`, pooled over the group and warped to this face.
            training: whether this is a training step.

        Returns:
            A nested structure of tensors for `colourize`, and the features to share after this stage.
        """
        raise NotImplementedError

    def colourize(self, face: FaceInputs, encoded: Any, gray: Any, shared: Tensor, training: bool) -> Tensors:
        """Run the last stage.

        Args:
            face: the inputs.
            encoded: the result of `encode`.
            gray: the first result of `remove_gray`.
            shared: its second result, pooled over the group and warped to this face.
            training: whether this is a training step.

        Returns:
            `rgb`, `gray` and any other outputs. If `change` is absent, it is computed from `rgb`.
        """
        raise NotImplementedError

    def compute_auxiliary_losses(self, outputs: Tensors, batch: Tensors, weights: Tensor) -> Tensors:
        """Return the scalar losses on outputs that only this class has, by name. `weights` are per-pixel weights."""
        return {}

    def call(self, inputs: Tensors, training: bool = False, group: int | None = 1) -> Tensors:
        """`group` is the number of consecutive images that share features. None is the full batch; 0 disables it."""
        face = FaceInputs.from_tensors(inputs)
        return self.decode(face, self.encode(face, training), training, group)

    def decode(self, face: FaceInputs, encoded: Any, training: bool = False, group: int | None = 1) -> Tensors:
        """Run the stages after `encode`. `group` and the result are as in `call`."""

        def share_features(features: Tensor) -> Tensor:
            if not self.config.sharing or group == 0:
                return concatenate_channels(features, features)
            return self._warp_pooled_features(pool_groups(warp_features(features, face.to_canonical), group), face)

        gray, features = self.remove_gray(face, encoded, share_features(self.first_offer(encoded)), training)
        return _add_default_log_gain(self.colourize(face, encoded, gray, share_features(features), training), face)

    def _warp_pooled_features(self, pooled: Tensor, face: FaceInputs) -> Tensor:
        """Warp a group's pooled features from the canonical face to `face`."""
        if self.config.shares_with_mirror:  # The canonical face is symmetric, so a flip gives the mirror's features.
            maximum, mean = ops.split(pooled, 2, axis=-1)
            symmetric_maximum = ops.maximum(maximum, ops.flip(maximum, 2))
            pooled = concatenate_channels(symmetric_maximum, maximum, (mean + ops.flip(mean, 2)) / 2)
        return warp_features(pooled, face.from_canonical)

    def predict_photo_gains(self, inputs: Tensors) -> Tensors:
        """Predict the log gains of one face in a photo. A model with sharing averages the image's and its mirror's.

        Args:
            inputs: `image` with a batch of 1, and the face maps. If the model has sharing, the maps have a batch of 2,
                and the second is of the mirrored face.

        Returns:
            `change` and, if the model has fill light, `fill`.
        """
        if not self.config.sharing:
            return _select_log_gains(self(inputs))
        # A model that mirrors its features internally would treat a mirror in its group as another video frame.
        group_size = 1 if self.config.shares_with_mirror else 2
        image = inputs["image"]
        outputs = self(inputs | {"image": ops.concatenate([image, ops.flip(image, 2)])}, group=group_size)
        return {name: (gain[:1] + ops.flip(gain[1:], 2)) / 2 for name, gain in _select_log_gains(outputs).items()}

    def get_runtime_signatures(self) -> dict[str, Signature]:
        map_count = 2 if self.config.sharing else 1
        shapes = {name: (1 if name == "image" else map_count, *shape) for name, shape in self.input_shapes().items()}
        return self._create_stage_signatures() | {"photo": (self.predict_photo_gains, shapes)}

    def _create_stage_signatures(self) -> dict[str, Signature]:
        """Return `stage0` to `stage2`, each of which runs one stage on one frame.

        The caller passes every output to the later stages, except `offer`: it pools that over the group, and passes
        the result as `pooled`. A stage's nested result is flattened to numbered tensors, such as `encoded0`.
        """
        structures: dict[str, Any] = {}

        def pack_outputs(name: str, result: Any, features: Tensor, face: FaceInputs) -> Tensors:
            structures[name] = keras.tree.map_structure(lambda _: 0, result)
            tensors = {f"{name}{index}": to_float32(leaf) for index, leaf in enumerate(keras.tree.flatten(result))}
            if self.config.sharing:
                tensors["offer"] = warp_features(features, face.to_canonical)
            return tensors

        def unpack_result(tensors: Tensors, name: str) -> Any:
            leaf_count = len(keras.tree.flatten(structures[name]))
            leaves = [tensors[f"{name}{index}"] for index in range(leaf_count)]
            return keras.tree.pack_sequence_as(structures[name], leaves)

        def get_shared_features(tensors: Tensors, face: FaceInputs) -> Tensor:
            return self._warp_pooled_features(tensors["pooled"], face) if self.config.sharing else None

        def run_encoder_stage(tensors: Tensors) -> Tensors:
            face = FaceInputs.from_tensors(tensors)
            encoded = self.encode(face, False)
            return pack_outputs("encoded", encoded, self.first_offer(encoded), face)

        def run_gray_stage(tensors: Tensors) -> Tensors:
            face = FaceInputs.from_tensors(tensors)
            encoded = unpack_result(tensors, "encoded")
            gray, features = self.remove_gray(face, encoded, get_shared_features(tensors, face), False)
            return pack_outputs("gray", gray, features, face)

        def run_colour_stage(tensors: Tensors) -> Tensors:
            face = FaceInputs.from_tensors(tensors)
            encoded = unpack_result(tensors, "encoded")
            gray = unpack_result(tensors, "gray")
            outputs = self.colourize(face, encoded, gray, get_shared_features(tensors, face), False)
            return _select_log_gains(_add_default_log_gain(outputs, face))

        # Run the stages on zeros to find their input shapes. A batch of one is slow with oneDNN; see `start_keras`.
        stage_tensors = {name: ops.zeros((2, *shape)) for name, shape in self.input_shapes().items()}
        signatures: dict[str, Signature] = {}
        for index, stage in enumerate((run_encoder_stage, run_gray_stage, run_colour_stage)):
            signatures[f"stage{index}"] = (stage, {name: (1, *x.shape[1:]) for name, x in stage_tensors.items()})
            stage_tensors = stage_tensors | stage(stage_tensors)
            if "offer" in stage_tensors:
                stage_tensors["pooled"] = pool_groups(stage_tensors.pop("offer"), 1)
        return signatures


def _add_default_log_gain(outputs: Tensors, face: FaceInputs) -> Tensors:
    return {"change": ops.log((ops.relu(outputs["rgb"]) + LOG_EPSILON) / (face.image + LOG_EPSILON))} | outputs


def _select_log_gains(outputs: Tensors) -> Tensors:
    return {name: outputs[name] for name in _LOG_GAIN_NAMES if name in outputs}
