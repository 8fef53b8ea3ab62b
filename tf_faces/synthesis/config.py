"""The options of the face renderer. `--help` imports this module, so it does not import NumPy."""

import dataclasses
from pathlib import Path

from tf_faces.options import Options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class RenderedHeadsConfig(Options):
    """The source data and the number of rendered heads."""

    face_model: Path = option(Path("data/ict_facekit"), "ICT-FaceKit, or its FaceXModel directory.")
    environments: Path = option(Path("data/hdri"), "A directory of .hdr maps; every fourth is held out for validation.")
    skins: tuple[Path, ...] = option((), "Directories of portraits that texture the rendered heads; default: --data.")
    heads: int = option(
        1000, "The number of rendered heads, each with its own identity, expression and pose.", minimum=1
    )
