"""The options of each job. This module must import nothing heavy, such as NumPy, because `--help` imports it."""

import dataclasses
import re
from pathlib import Path

from tf_faces.errors import UsageError
from tf_faces.inference.config import DEFAULT_LIGHTING_MODEL
from tf_faces.options import Options, option

_MIN_RECTANGLE_SIDE = 8  # The minimum width and height of a `box`, in pixels.
_MAX_COORDINATE = 1e6  # The maximum magnitude of each value of a `box`, in pixels.

_MODEL_HELP = "`compact`, a model file, a run directory, or the prefix of one of the authors' checkpoints."
_GATE_HELP = "The classifier that detects cast shadows: the bundled gate, a model file or a run directory."
_REFINER_HELP = "The network that corrects shadow edges: the bundled refiner, a model file or a run directory."
_LANDMARK_HELP = "The landmark network: the bundled one, a model file or a run directory."
_LIGHTING_HELP = "`lighting_head`, `lighting`, `optimiser` (least squares), a model file or a run directory."
_ENCODER_HELP = "For a lighting head saved by release 0.2: the shadow model whose encoder it was trained on."


@dataclasses.dataclass(frozen=True)
class RemoveOptions(Options):
    output: Path | None = option(
        None, "A file, a layered NAME.psd, or a directory to mirror the inputs in. Default: NAME_deshadowed.EXT."
    )
    strength: float = option(1.0, "How much of the shadow to remove, from 0 to 2.", minimum=0, maximum=2)
    fill: float = option(0.0, "Soften harsh light on a face: 0.5 is a reflector, 1 broad light.", minimum=0, maximum=1)
    model: str = option("compact", _MODEL_HELP)
    gate: str = option("gate", _GATE_HELP)
    refiner: str = option("refiner", _REFINER_HELP)
    threshold: float | None = option(
        None, "The shadow probability, in (0, 1], from which a face is corrected. Default: the gate's own."
    )
    force: bool = option(
        False, "Correct the selected faces regardless of the gate. It can brighten an unshadowed face."
    )
    box: list[str] = option((), "X,Y,W,H in pixels: correct only the faces centred in this box. May be repeated.")
    edits: Path | None = option(
        None, "A directory of per-photo edits, or another job's output directory. Default: this output's edits."
    )
    mask: bool = option(False, "Also write RESULT_mask: a full-size layer mask, white where the photo changed.")
    compare: bool = option(False, "Also write RESULT_compare: before and after, side by side.")
    gain_layer: bool = option(
        False, "Also write RESULT_gain.tif: a 16-bit layer that gives the result in the Linear Light blend mode."
    )
    changed_only: bool = option(False, "Write nothing for a file in which no face changes, instead of copying it.")
    dry_run: bool = option(False, "Run the models and say what would change, but write no result and no edit.")
    report_json: Path | None = option(None, "A .json file for a record of each face and the status of each file.")
    report: bool = option(False, "List each face with its change and its shadow probability, largest change first.")
    overwrite: bool = option(False, "Remake existing results. A modified or unrelated file is moved to a backup name.")
    shard: str = option("1/1", "I/N: process the I-th of N equal parts of the files, counting from 1.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise UsageError(f"threshold must be a probability in (0, 1]; received threshold={self.threshold}")
        self.rectangles  # noqa: B018 (validates `box`)

    @property
    def rectangles(self) -> list[tuple[float, ...]]:
        """Each value of `box` as (x, y, width, height)."""
        return [parse_rectangle(text.split(",")) for text in self.box]

    def parse_shard(self) -> tuple[int, int]:
        """Return the zero-based shard index and the shard count."""
        match = re.fullmatch(r"(\d+)/(\d+)", self.shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"shard must be I/N with I from 1 to N; received shard={self.shard!r}")
        return int(match[1]) - 1, int(match[2])


@dataclasses.dataclass(frozen=True)
class LightOptions(Options):
    output: Path | None = option(None, "A .jsonl file. Default: standard output.")
    preview: Path | None = option(
        None, "A directory for NAME.light.png or .mp4: a lit sphere and an arrow by each face."
    )
    model: str = option(DEFAULT_LIGHTING_MODEL, _LIGHTING_HELP)
    shadow_model: str = option("compact", _ENCODER_HELP)
    convention: str = option("tf-faces", "The axes and order of `sh`.", choices=("tf-faces", "sfsnet", "dpr"))
    overwrite: bool = option(False, "Replace an existing --output or preview. A modified one is backed up first.")


@dataclasses.dataclass(frozen=True)
class PrepareOptions(Options):
    output: Path = option(Path("prepared"), "A new or empty directory, or one that `prepare` made.")
    masks: Path | None = option(None, "Person masks, white on black, under the same names as the photos.")
    smallest_face: int = option(64, "Skip faces narrower than this, in pixels.", minimum=16)
    face_size: int = option(200, "Downscale larger faces to this size, in pixels.", minimum=32)
    drop_shadowed: bool = option(False, "Skip faces in which the bundled gate finds a cast shadow, as the paper does.")


@dataclasses.dataclass(frozen=True)
class EvalOptions(Options):
    pairs: Path | None = option(None, "A directory with input/ and gt/: PSNR and SSIM.")
    results: Path | None = option(
        None, "With --pairs: score this directory of any method's results instead of a model."
    )
    force: bool = option(False, "Correct every face regardless of the gate, which scores the generator alone.")
    protocol: str = option("whole", "Score full images, or the paper's padded crops.", choices=("whole", "padded"))
    people: Path | None = option(None, "A JSON file from subdirectory to person. Default: one person in each.")
    clean: Path | None = option(None, "Photos without shadows: the skin colour shift, also in dim and blue light.")
    wild: Path | None = option(None, "Real photos in clean/ and cast/: false and true positives, by skin tone.")
    segmentation: Path | None = option(None, "A directory in SFW's layout: AUC and accuracy of the shadow score.")
    clips: Path | None = option(None, "Videos without shadows: PSNR, AUC and flicker under synthetic moving ones.")
    clip_frames: int = option(60, "Frames of each clip to use.", minimum=2)
    synthetic: Path | None = option(None, "Portraits to cast shadows on: gain by skin tone, detail kept, and spill.")
    yale: Path | None = option(None, "Extended Yale B, cropped, with landmarks.npy: lighting classes and angles.")
    rendered: Path | None = option(None, "Portraits used as textures of rendered heads: lighting errors in colour.")
    face_model: Path = option(Path("data/ict_facekit"), "With --rendered: ICT-FaceKit.")
    environments: Path = option(Path("data/hdri"), "With --rendered: .hdr maps, of which every fourth is used.")
    model: str | None = option(None, "As for `remove`; with --yale or --rendered, as for `light`.")
    gate: str = option("gate", _GATE_HELP)
    refiner: str = option("refiner", _REFINER_HELP)
    shadow_model: str = option("compact", _ENCODER_HELP)
    output: Path = option(Path("evaluation"), "Directory for the per-image scores and the contact sheet.")

    def __post_init__(self) -> None:
        super().__post_init__()
        dataset_flags = ("pairs", "clean", "wild", "synthetic", "segmentation", "clips", "yale", "rendered")
        if self.results and not self.pairs:
            raise UsageError(f"--results={self.results} requires --pairs")
        if not any(getattr(self, name) for name in dataset_flags):
            raise UsageError(f"give one or more of --{', --'.join(dataset_flags)}")


@dataclasses.dataclass(frozen=True)
class ExportOptions(Options):
    model: str = option("compact", f"{_MODEL_HELP} Also `landmarks`, or a lighting model.")
    shadow_model: str = option("compact", "The shadow model that is exported together with a lighting head.")
    gate: str = option("gate", _GATE_HELP)
    refiner: str = option("refiner", _REFINER_HELP)
    landmark_model: str = option("landmarks", _LANDMARK_HELP)
    output: Path = option(Path("exported"), "A directory for a SavedModel, a .tflite file, or a converted .npz.")
    overwrite: bool = option(False, "Replace an earlier export. A modified one is backed up first.")


def parse_rectangle(values: object) -> tuple[float, ...]:
    """Convert the value of a `box` argument to floats.

    Args:
        values: An iterable of four numbers or numeric strings: x, y, width and height in pixels.

    Returns:
        (x, y, width, height).

    Raises:
        UsageError: If `values` is malformed, or the rectangle is too small or too far from the origin.
    """
    try:
        rectangle = tuple(float(value) for value in values)  # type: ignore[attr-defined]
    except TypeError, ValueError:
        rectangle = ()
    is_in_range = all(abs(value) <= _MAX_COORDINATE for value in rectangle)  # False for NaN.
    if len(rectangle) != 4 or not is_in_range or min(rectangle[2:]) < _MIN_RECTANGLE_SIDE:
        raise UsageError(
            f"box must be X,Y,W,H in pixels, at least {_MIN_RECTANGLE_SIDE} wide and high; received box={values!r}"
        )
    return rectangle
