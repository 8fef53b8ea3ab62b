"""The `eval` job: runs the requested evaluations and writes their reports."""

import functools
import json
from pathlib import Path
from typing import Any

from tf_faces.detection.face_source import FaceSource
from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError
from tf_faces.evaluation.clips import evaluate_clips
from tf_faces.evaluation.false_positives import evaluate_false_positives
from tf_faces.evaluation.pairs import evaluate_pairs
from tf_faces.evaluation.rendered import evaluate_rendered
from tf_faces.evaluation.segmentation import evaluate_segmentation
from tf_faces.evaluation.synthetic import evaluate_synthetic
from tf_faces.evaluation.wild import evaluate_wild
from tf_faces.evaluation.yale import evaluate_yale
from tf_faces.files import write_text
from tf_faces.inference.config import DEFAULT_LIGHTING_MODEL
from tf_faces.inference.face_corrector import CorrectionSettings
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.inference.lighting_estimator import LightingRuntime
from tf_faces.inference.lighting_models import load_lighting_runtime
from tf_faces.inference.litert_backend import LiteRtBackend
from tf_faces.jobs.options import EvalOptions
from tf_faces.media.photo_writer import write_photo
from tf_faces.media.still_image import Photo
from tf_faces.synthesis.config import RenderedHeadsConfig
from tf_faces.synthesis.rendering import Renderer

_RENDERED_HEAD_COUNT = 100  # Head shapes to sample for --rendered.
_RENDERED_IMAGE_SIZE = 160  # Pixels.
_RENDERED_CROP_SCALE = 1.7  # The side length of a rendered image, relative to the face.
_DECIMAL_COUNT = 4  # Floats in reports are rounded to this many decimals.


def run_evaluations(options: EvalOptions, face_options: FaceOptions) -> dict[str, Any]:
    """Run each evaluation whose test set is given in `options`.

    Writes each report's rows to NAME.jsonl, and its contact sheet to NAME.png, in `options.output`.

    Args:
        options: the test sets, the models and the output directory.
        face_options: how faces are located.

    Returns:
        Each evaluation's summary, keyed by the name of its flag.
    """

    @functools.cache
    def get_processor() -> ImageProcessor:
        backend = LiteRtBackend.load(options.model or "compact", options.gate, options.refiner)
        return ImageProcessor(backend, FaceSource.from_options(face_options), CorrectionSettings(force=options.force))

    @functools.cache
    def get_estimator() -> LightingRuntime:
        return load_lighting_runtime(options.model or DEFAULT_LIGHTING_MODEL, options.shadow_model)

    reports = {}
    if options.pairs:
        people = _read_people(options.people) if options.people else None
        reports["pairs"] = evaluate_pairs(options.pairs, options.results or get_processor(), options.protocol, people)
    if options.clean:
        reports["clean"] = evaluate_false_positives(options.clean, get_processor())
    if options.wild:
        reports["wild"] = evaluate_wild(options.wild, get_processor())
    if options.segmentation:
        reports["segmentation"] = evaluate_segmentation(options.segmentation, get_processor())
    if options.clips:
        reports["clips"] = evaluate_clips(options.clips, get_processor(), options.clip_frames)
    if options.synthetic:
        reports["synthetic"] = evaluate_synthetic(options.synthetic, get_processor())
    if options.yale:
        reports["yale"] = evaluate_yale(options.yale, get_estimator())
    if options.rendered:
        config = RenderedHeadsConfig(
            face_model=options.face_model, environments=options.environments, heads=_RENDERED_HEAD_COUNT
        )
        renderer = Renderer(config, [options.rendered], _RENDERED_IMAGE_SIZE, _RENDERED_CROP_SCALE, held_out=True)
        reports["rendered"] = evaluate_rendered(renderer, get_estimator())
    for name, report in reports.items():
        write_text(options.output / f"{name}.jsonl", "".join(format_json(row) + "\n" for row in report.rows))
        if report.contact_sheet is not None:
            write_photo(Photo.from_array(report.contact_sheet), options.output / f"{name}.png")
    return {name: report.summary for name, report in reports.items()}


def format_json(value: Any, indent: int | None = None) -> str:
    """Serialize `value` as JSON, with every float rounded to `_DECIMAL_COUNT` decimals."""
    rounded = json.loads(json.dumps(value), parse_float=lambda text: round(float(text), _DECIMAL_COUNT))
    return json.dumps(rounded, indent=indent)


def _read_people(path: Path) -> dict[str, str]:
    try:
        return {directory: str(person) for directory, person in json.loads(path.read_bytes()).items()}
    except (ValueError, AttributeError) as error:
        raise InputError(f'--people={path} must be a JSON object such as {{"directory": "person"}}') from error
