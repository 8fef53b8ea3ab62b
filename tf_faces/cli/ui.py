"""Open a web UI to review and correct many photos, face by face. It listens on this machine only.

With DIRECTORY, it reviews the photos there, and saves edits and results as `remove` does. Otherwise it takes dropped
photos.

Usage:   tf-faces ui [DIRECTORY] [FLAGS]
Example: tf-faces ui holiday/ --output=fixed/
"""

import dataclasses
import importlib.util
from pathlib import Path

from tf_faces.cli.flags import CommandLine
from tf_faces.detection.options import FaceOptions
from tf_faces.errors import UsageError
from tf_faces.jobs.options import RemoveOptions
from tf_faces.options import Options, option

_AS_FOR_REMOVE = "As for `remove`."
_DIRECTORY_FLAGS = ("output", "edits", "overwrite")  # They have no meaning for dropped photos.


@dataclasses.dataclass(frozen=True)
class ServerOptions(Options):
    port: int = option(7860, "The port on 127.0.0.1.", minimum=1, maximum=65535)
    browser: bool = option(True, "Open the UI in a browser; --nobrowser does not.")


@dataclasses.dataclass(frozen=True)
class ReviewOptions(Options):
    """The subset of `RemoveOptions` that the web UI takes."""

    output: Path | None = option(None, "The directory for the results and edits. Default: NAME_deshadowed.EXT.")
    edits: Path | None = option(None, _AS_FOR_REMOVE)
    overwrite: bool = option(False, _AS_FOR_REMOVE)
    strength: float = option(RemoveOptions.strength, "The strength of each face that has no edit.")
    fill: float = option(RemoveOptions.fill, "The fill light of each face that has no edit.")
    force: bool = option(False, _AS_FOR_REMOVE)
    threshold: float | None = option(None, _AS_FOR_REMOVE)
    model: str = option(RemoveOptions.model, _AS_FOR_REMOVE)
    gate: str = option(RemoveOptions.gate, _AS_FOR_REMOVE)
    refiner: str = option(RemoveOptions.refiner, _AS_FOR_REMOVE)


def run_command(arguments: list[str]) -> int:
    command_line = CommandLine(__doc__, ReviewOptions, ServerOptions, FaceOptions)
    _, *paths = command_line.parse_arguments([".", *arguments])  # The placeholder makes DIRECTORY optional.
    server_options = command_line.get_options(ServerOptions)
    options = RemoveOptions(**vars(command_line.get_options(ReviewOptions)))
    face_options = command_line.get_options(FaceOptions)
    if len(paths) > 1:
        raise UsageError(f"`ui` takes one directory; received {len(paths)} paths")
    for name in _DIRECTORY_FLAGS:
        if getattr(options, name) and not paths:
            raise UsageError(f"--{name} needs a directory to review: tf-faces ui DIRECTORY")
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise UsageError('the web UI needs the `ui` extra: pip install ".[ui]"')
    from tf_faces.web.server import serve_web_ui

    serve_web_ui(paths[0] if paths else None, options, face_options, server_options.port, server_options.browser)
    return 0
