"""Import Keras without its backend's log output."""

import importlib
import logging
import os

from tf_faces.runtime.stderr import suppress_stderr


def start_keras(onednn: bool = False) -> None:
    """Configure TensorFlow and import Keras. Call this before any other import of Keras.

    Args:
        onednn: whether to enable oneDNN, unless TF_ENABLE_ONEDNN_OPTS is set. Without it, a convolution's gradient
            takes five times as long. With it, TensorFlow 2.22 convolves a batch of one image a hundred times slower
            on AVX2, so enable it only for larger batches.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", str(int(onednn)))
    with suppress_stderr():
        importlib.import_module("keras")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
