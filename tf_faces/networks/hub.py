"""Pretrained weights, from the Hugging Face Hub or a local file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tf_faces.errors import InputError
from tf_faces.runtime.litert import Arrays

# The commit to download, for each model whose option has no separate revision flag.
PINNED_REVISIONS = {
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


@contextlib.contextmanager
def open_pretrained(
    source: str | Path, model_name: str, revision: str | None = None, prefix: str = ""
) -> Iterator[Arrays]:
    """Provide pretrained arrays to a block that assigns them to a network.

    Args:
        source: a `.safetensors` file, or the name of a model on the Hub. A `Path` is always a file.
        model_name: the network's name in error messages.
        revision: the Hub commit; by default, that in PINNED_REVISIONS, or else the main branch.
        prefix: only the arrays whose names start with it are read.

    Raises:
        InputError: the download failed, the file is unreadable, or the block lacks an array or gets another shape.
    """
    import huggingface_hub
    import safetensors

    message = f"cannot load {model_name} from {source}"
    is_local = isinstance(source, Path) or source.endswith(".safetensors") or Path(source).is_file()
    try:
        path = source
        if not is_local:
            revision = revision or PINNED_REVISIONS.get(str(source))
            path = huggingface_hub.hf_hub_download(str(source), "model.safetensors", revision=revision)
        with safetensors.safe_open(path, "np") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys() if name.startswith(prefix)}  # noqa: SIM118
    except Exception as error:  # The Hub's HTTP and Xet clients raise errors with no other common base class.
        raise InputError(f"{message} ({summarise_error(error)})") from error
    try:
        yield arrays
    except KeyError as error:
        raise InputError(f"{message} (it has no array {error})") from error
    except ValueError as error:
        raise InputError(f"{message} ({summarise_error(error)})") from error


def summarise_error(error: Exception) -> str:
    """Return the first line of the error's message, or else the name of its class."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
