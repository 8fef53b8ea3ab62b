import pytest

from tf_faces.inference.litert_backend import LiteRtBackend


@pytest.fixture(scope="session")
def backend(model_cache):
    """The bundled gate, generator and refiner."""
    return LiteRtBackend.load()
