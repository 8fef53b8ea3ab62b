"""The base class of the networks that `AdaptationTrainer` trains."""

from tf_faces.networks.blocks import Block, Tensor, Tensors
from tf_faces.networks.network import Network

HIDDEN_UNIT_COUNT = 128  # The width of each dense layer that has dropout.


class Regressor(Network):
    """A feature network, `features`, and a `head` that maps its output to labels."""

    features: Block
    head: Block

    def create_feature_network(self, name: str) -> Block:
        """Return a new feature network with the architecture of `features`."""
        raise NotImplementedError

    def encode_inputs(self, inputs: Tensors, training: bool = False) -> Tensor:
        """Return the input of the feature network."""
        return inputs["image"]
