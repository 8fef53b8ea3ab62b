"""Run the paper's generator on a small input, with weights that depend only on their names."""

import zlib

import numpy as np

CONFIG = {"architecture": "paper", "sharing": True, "size": 32, "margin": 1.4, "map_size": 4}


def create_seeded_array(name, shape):
    noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape).astype(np.float32)
    if name.endswith("kernel"):
        return noise / np.sqrt(np.prod(shape[:-1]))
    return 0.1 * noise + name.endswith(("gamma", "variance"))


def compute_seeded_outputs(generator):
    arrays = generator.to_file().arrays
    generator.assign({name: create_seeded_array(name, array.shape) for name, array in arrays.items()})
    inputs = {name: np.abs(create_seeded_array(name, (2, *shape))) for name, shape in generator.input_shapes().items()}
    outputs = generator(inputs, group=2)
    return np.concatenate([outputs["gray"], outputs["rgb"]], axis=-1)[:, ::4, ::4]
