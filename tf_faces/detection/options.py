"""The options that select the source of faces. Imports no NumPy, so that `--help` is fast."""

import dataclasses
from pathlib import Path

from tf_faces.errors import UsageError
from tf_faces.options import Options, option

LANDMARK_MODEL_HELP = "The landmark network: the bundled one, a model file or a run directory."
# The smallest accepted nonzero `min_face_size`, in pixels.
_MIN_FACE_SIZE_LIMIT = 20


@dataclasses.dataclass(frozen=True)
class FaceOptions(Options):
    landmarks: str = option(
        "auto",
        "auto: detect the faces. fan: fit their landmarks with face-alignment. sidecar: read NAME.npy or NAME.pts "
        "beside each photo. Or one such file, for every photo.",
    )
    landmark_model: str = option("landmarks", LANDMARK_MODEL_HELP)
    min_face_size: int = option(
        0, "The smallest face to search for, in pixels: 20 or more. 0 is 1% to 2% of the image, and at least 40."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_face_size and self.min_face_size < _MIN_FACE_SIZE_LIMIT:
            raise UsageError(
                f"min_face_size must be 0 or at least {_MIN_FACE_SIZE_LIMIT}; "
                f"received min_face_size={self.min_face_size}"
            )
        if self.landmarks not in ("auto", "fan", "sidecar") and not Path(self.landmarks).is_file():
            raise UsageError(f"landmarks must be auto, fan, sidecar or a file; received landmarks={self.landmarks!r}")
