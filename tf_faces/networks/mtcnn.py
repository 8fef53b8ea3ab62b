"""MTCNN's three networks (Zhang et al. 2016), in the form that LiteRT runs fastest."""

import functools
from collections.abc import Iterator

import numpy as np
from keras import ops

from tf_faces.networks.blocks import Tensor, Tensors
from tf_faces.networks.network import Network, Signature
from tf_faces.runtime.model_file import ModelFile

# For each convolution, the window size and padding of the max pooling that follows it.
_POOLING = {
    "pnet": ((2, "same"), None, None),
    "rnet": ((3, "same"), (3, "valid"), None),
    "onet": ((3, "same"), (3, "valid"), (2, "same"), None),
}


class MtcnnNetworks(Network):
    """P-Net, R-Net and O-Net, with their weights as constants.

    Inputs:
        image: batch × height × width × 3, RGB in [0, 255].

    Outputs, for each position of P-Net's map or each crop of the others:
        shifts: four offsets for the sides of the box.
        logit: of a face.
    """

    kind = "detector"

    def __init__(self, model_file: ModelFile) -> None:
        super().__init__()
        self.model_file = model_file
        self.built = True

    def run_network(self, name: str, inputs: Tensors) -> Tensors:
        arrays = [array for key, array in sorted(self.model_file.arrays.items()) if key.startswith(name)]
        weights = iter(arrays)
        x = (inputs["image"] - 127.5) / 128
        for pooling in _POOLING[name]:
            x = _apply_bias_and_prelu(ops.conv(x, next(weights)), weights)
            if pooling:
                window_size, padding = pooling
                x = ops.max_pool(x, window_size, 2, padding)
        if name != "pnet":
            kernel = next(weights)
            flattened = ops.reshape(ops.swapaxes(x, 1, 2), (-1, len(kernel)))  # It was trained on transposed images.
            x = _apply_bias_and_prelu(ops.matmul(flattened, kernel), weights)
        apply_kernel = ops.conv if name == "pnet" else ops.matmul
        # The difference of the two class scores replaces a softmax, which is slow on a large map.
        logit = apply_kernel(x, np.diff(arrays[-2])) + np.diff(arrays[-1])
        return {"shifts": apply_kernel(x, next(weights)) + next(weights), "logit": logit}

    def get_runtime_signatures(self) -> dict[str, Signature]:
        def create_signature(name: str, shape: tuple[int | None, ...]) -> Signature:
            return functools.partial(self.run_network, name), {"image": shape}

        return {
            "pnet": create_signature("pnet", (1, None, None, 3)),
            "rnet": create_signature("rnet", (None, 24, 24, 3)),
            "onet": create_signature("onet", (None, 48, 48, 3)),
            # A copy with a fixed batch size, because LiteRT reallocates its tensors whenever that size changes.
            "confirm": create_signature("onet", (2, 48, 48, 3)),
        }


def _apply_bias_and_prelu(x: Tensor, weights: Iterator[np.ndarray]) -> Tensor:
    """Consume two arrays of `weights`. The converter fuses this exact expression into a PReLU op."""
    x = x + next(weights)
    return ops.relu(x) + (-next(weights)) * ops.relu(-x)
