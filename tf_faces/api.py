"""The Python interface. Everything here may be called from several threads at once."""

import contextlib
import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from tf_faces.detection.face import Face
from tf_faces.detection.face_source import FaceSource
from tf_faces.detection.options import FaceOptions
from tf_faces.errors import InputError, UsageError
from tf_faces.files import format_os_error
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.landmark_files import validate_landmarks
from tf_faces.geometry.maps import face_maps as face_maps
from tf_faces.inference.compositing import FaceResult, apply_corrections, create_shadow_mask
from tf_faces.inference.config import DEFAULT_LIGHTING_MODEL
from tf_faces.inference.face_corrector import CorrectionSettings
from tf_faces.inference.image_processor import ImageProcessor, get_corrections
from tf_faces.inference.lighting_crop import RESNET_CROP_CONFIG
from tf_faces.inference.lighting_models import load_lighting_runtime
from tf_faces.inference.lighting_result import Lighting
from tf_faces.inference.litert_backend import LiteRtBackend
from tf_faces.inference.model_source import ModelSource
from tf_faces.jobs.edit_plan import check_edit_directory, open_edit_store
from tf_faces.jobs.edited_correction import PhotoCorrector
from tf_faces.jobs.edits import Edit, compute_content_key
from tf_faces.jobs.edits import FaceEdit as FaceEdit
from tf_faces.jobs.edits import Stroke as Stroke
from tf_faces.jobs.options import RemoveOptions, parse_rectangle
from tf_faces.jobs.outcome import Outcome
from tf_faces.jobs.plan import Job
from tf_faces.jobs.removal_plan import plan_file
from tf_faces.jobs.remove_file import process_file, summarise_face, write_results
from tf_faces.media.image_buffer import Rectangle
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.still_image import Photo

FilePath = str | os.PathLike[str]
ImageLike = np.ndarray | Image.Image | bytes | FilePath
"""An RGB, RGBA or grey array (uint8, uint16, or float in [0, 1]), a PIL image, or a photo file's bytes or path."""


class FaceFinder:
    """Finds faces, with the models loaded once.

    Args:
        landmarks: "auto", "fan", "sidecar" or a landmark file, as for `--landmarks`.
        min_face_size: The smallest face to search for, in pixels: 20 or more. 0 derives it from each image's size.
    """

    def __init__(self, landmarks: str | Path = "auto", *, min_face_size: int = 0) -> None:
        self._face_source = _get_face_source(landmarks, min_face_size)

    def __call__(self, image: ImageLike) -> list[Face]:
        """Return the faces in `image`, largest first; an empty list if there is none."""
        return self._face_source(*_load_image(image))


class ShadowRemover:
    """Removes shadows, with the models loaded once.

    Args:
        model: The generator: "compact", a `.npz` or `.keras` file, a run directory, a reference checkpoint prefix, or a
            Keras generator or trainer, whose current weights are copied.
        landmarks: "auto", "fan", "sidecar" or a landmark file, as for `--landmarks`.
        gate: The shadow classifier: "gate", a model file or a run directory.
        refiner: The edge refiner: "refiner", a model file or a run directory.
        threshold: The shadow probability in (0, 1] from which a face is corrected. None uses the gate's own.
        min_face_size: The smallest face to search for, in pixels: 20 or more. 0 derives it from each image's size.
    """

    def __init__(
        self,
        model: ModelSource = "compact",
        landmarks: str | Path = "auto",
        gate: str | Path = "gate",
        refiner: str | Path = "refiner",
        *,
        threshold: float | None = None,
        min_face_size: int = 0,
    ) -> None:
        self._options = RemoveOptions(model=str(model), gate=str(gate), refiner=str(refiner), threshold=threshold)
        self._backend = LiteRtBackend.load(model, gate, refiner)
        self._face_source = _get_face_source(landmarks, min_face_size)
        self._face_options = FaceOptions(landmarks=str(landmarks), min_face_size=min_face_size)

    @overload
    def __call__(
        self,
        image: Image.Image,
        strength: float = ...,
        *,
        box: Rectangle | None = ...,
        landmarks: np.ndarray | None = ...,
        force: bool = ...,
        fill: float = ...,
        edit: Edit | None = ...,
    ) -> Image.Image: ...
    @overload
    def __call__(
        self,
        image: bytes,
        strength: float = ...,
        *,
        box: Rectangle | None = ...,
        landmarks: np.ndarray | None = ...,
        force: bool = ...,
        fill: float = ...,
        edit: Edit | None = ...,
    ) -> bytes: ...
    @overload
    def __call__(
        self,
        image: np.ndarray | FilePath,
        strength: float = ...,
        *,
        box: Rectangle | None = ...,
        landmarks: np.ndarray | None = ...,
        force: bool = ...,
        fill: float = ...,
        edit: Edit | None = ...,
    ) -> np.ndarray: ...
    def __call__(
        self,
        image: ImageLike,
        strength: float = 1.0,
        *,
        box: Rectangle | None = None,
        landmarks: np.ndarray | None = None,
        force: bool = False,
        fill: float = 0.0,
        edit: Edit | None = None,
    ) -> np.ndarray | Image.Image | bytes:
        """Remove the cast shadows from the faces in an image.

        Args:
            image: An array, a PIL image, or a photo file's bytes or path: see `ImageLike`. It is not modified.
            strength: The factor on the correction in stops, in [0, 2].
            box: (x, y, width, height) in displayed pixels. Only the faces centred in it are corrected.
            landmarks: (68, 2) or (face_count, 68, 2), x then y in pixels. If given, face detection is skipped.
            force: Whether to correct the faces even if the gate finds no shadow.
            fill: How much to soften the faces' own shadows, in [0, 1].
            edit: A saved edit, from `load_edit`. Its values take precedence over the other arguments.

        Returns:
            A PIL image for a PIL image. For bytes, a file in the same format, with its metadata. Otherwise an upright
            array with the input's layout and dtype.
        """
        return self.with_outcome(image, strength, box=box, landmarks=landmarks, force=force, fill=fill, edit=edit)[0]

    def with_outcome(
        self,
        image: ImageLike,
        strength: float = 1.0,
        *,
        box: Rectangle | None = None,
        landmarks: np.ndarray | None = None,
        force: bool = False,
        fill: float = 0.0,
        edit: Edit | None = None,
    ) -> tuple[Any, Outcome]:
        """Return the result of `__call__` with the same arguments, and what was found and changed."""
        processor = self._create_processor(strength, box, force, fill)
        if isinstance(image, bytes):
            with _write_temporary_file(image) as source:
                job = Job(source, source.with_name("result"))
                outcome = write_results(*_compute_results(source, processor, landmarks, edit), job)
                return job.result.read_bytes(), outcome
        photo, face_results = _compute_results(image, processor, landmarks, edit)
        corrections = get_corrections(face_results)
        apply_corrections(photo, corrections)
        outcome = Outcome([summarise_face(result) for result in face_results], bool(corrections), not_kept=[])
        return photo.to_pil() if isinstance(image, Image.Image) else photo.to_array(), outcome

    def mask(
        self,
        image: ImageLike,
        *,
        box: Rectangle | None = None,
        landmarks: np.ndarray | None = None,
        force: bool = False,
        fill: float = 0.0,
        edit: Edit | None = None,
    ) -> np.ndarray:
        """Compute the shadow mask of an image. The arguments are those of `__call__`.

        Returns:
            uint8 (height, width): the layer mask of the result over `image`; 0 where nothing would change.
        """
        processor = self._create_processor(1.0, box, force, fill)
        photo, face_results = _compute_results(image, processor, landmarks, edit)
        return create_shadow_mask(photo, get_corrections(face_results))

    def file(
        self,
        source: FilePath,
        output: FilePath | None = None,
        strength: float = 1.0,
        *,
        box: Rectangle | None = None,
        overwrite: bool = False,
        force: bool = False,
        fill: float = 0.0,
        edits: FilePath | None = None,
    ) -> Outcome:
        """Remove the shadows from a photo or video file, preserving its metadata and audio.

        Args:
            source: The input file, which is never modified.
            output: The output file, whose extension selects the format. The default is NAME_deshadowed.EXT.
            strength: As for `__call__`.
            box: As for `__call__`.
            overwrite: Whether `output` may exist. A modified or unrelated file is first moved to a backup name, and
                the `tf_faces` logger warns.
            force: As for `__call__`.
            fill: As for `__call__`.
            edits: As `--edits`. The default is the edits that are saved for the directory of `output`. An argument
                that differs from its default overrides the edit, as a flag does.

        Returns:
            The change to each face, and what the output could not preserve.
        """
        processor = self._create_processor(strength, box, force, fill)
        # The text of the `--box` flag, so that the command line computes the same provenance record.
        box_flags = [] if box is None else [",".join(f"{value:g}" for value in parse_rectangle(box))]
        options = dataclasses.replace(
            self._options,
            output=Path(output) if output else None,
            strength=strength,
            box=box_flags,
            overwrite=overwrite,
            force=force,
            fill=fill,
            edits=Path(edits) if edits else None,
        )
        arguments = {"strength": strength != 1, "box": box is not None, "force": force, "fill": fill != 0}
        given_flags = [name for name, is_given in arguments.items() if is_given]
        return process_file(processor, plan_file(Path(source), options, self._face_options, given_flags))

    def model_inputs(self, image: ImageLike, landmarks: np.ndarray) -> dict[str, np.ndarray]:
        """Create the inputs of this model's export for one face.

        Args:
            image: As for `__call__`.
            landmarks: (68, 2), x then y in pixels.

        Returns:
            The face's crop and maps by input name, each with a batch axis of length 1.
        """
        face_landmarks = validate_landmarks(landmarks)[0]
        photo, _ = _load_image(image)
        crop, pixels = self._backend.generator.read_crop(photo, face_landmarks)
        return self._backend.generator.create_inputs(pixels, crop.to_crop(face_landmarks))

    def _create_processor(self, strength: float, box: Rectangle | None, force: bool, fill: float) -> ImageProcessor:
        validated = RemoveOptions(strength=strength, fill=fill)
        rectangles = [] if box is None else [parse_rectangle(box)]
        settings = CorrectionSettings(validated.strength, validated.fill, force, self._options.threshold)
        return ImageProcessor(self._backend, self._face_source, settings, rectangles)


class LightEstimator:
    """Estimates lighting, with the models loaded once.

    Args:
        model: "lighting_head", "lighting", "optimiser", a model file or a run directory.
        landmarks: "auto", "fan", "sidecar" or a landmark file, as for `--landmarks`.
        shadow_model: For a lighting head saved by release 0.2, the shadow model whose encoder it was trained on.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_LIGHTING_MODEL,
        landmarks: str | Path = "auto",
        shadow_model: str | Path = "compact",
    ) -> None:
        self._runtime = load_lighting_runtime(model, shadow_model)
        self._face_source = _get_face_source(landmarks)

    def __call__(self, image: ImageLike, *, landmarks: np.ndarray | None = None) -> list[Lighting]:
        """Estimate the lighting of each face.

        Args:
            image: An RGB, RGBA or grey array (uint8, uint16, or float in [0, 1]), a PIL image or a path.
            landmarks: (68, 2) or (face_count, 68, 2), x then y in pixels. If given, face detection is skipped.

        Returns:
            One result for each face, largest detected face first; an empty list if there is no face.
        """
        photo, path = _load_image(image)
        faces = self._face_source(photo, path) if landmarks is None else _create_faces(landmarks)
        return [self._runtime(photo, face) for face in faces]

    def model_inputs(self, image: ImageLike, landmarks: np.ndarray) -> dict[str, np.ndarray]:
        """Create the input of the ResNet model's export for the face at `landmarks` (68, 2), as a batch of one."""
        crop = RESNET_CROP_CONFIG.get_crop(validate_landmarks(landmarks)[0])
        photo, _ = _load_image(image)
        return {"image": read_crop(photo, crop, RESNET_CROP_CONFIG.size)[None]}


@overload
def remove_shadows(
    image: Image.Image,
    strength: float = ...,
    *,
    box: Rectangle | None = ...,
    landmarks: np.ndarray | None = ...,
    force: bool = ...,
    fill: float = ...,
    edit: Edit | None = ...,
) -> Image.Image: ...
@overload
def remove_shadows(
    image: bytes,
    strength: float = ...,
    *,
    box: Rectangle | None = ...,
    landmarks: np.ndarray | None = ...,
    force: bool = ...,
    fill: float = ...,
    edit: Edit | None = ...,
) -> bytes: ...
@overload
def remove_shadows(
    image: np.ndarray | FilePath,
    strength: float = ...,
    *,
    box: Rectangle | None = ...,
    landmarks: np.ndarray | None = ...,
    force: bool = ...,
    fill: float = ...,
    edit: Edit | None = ...,
) -> np.ndarray: ...
def remove_shadows(
    image: ImageLike,
    strength: float = 1.0,
    *,
    box: Rectangle | None = None,
    landmarks: np.ndarray | None = None,
    force: bool = False,
    fill: float = 0.0,
    edit: Edit | None = None,
) -> np.ndarray | Image.Image | bytes:
    """Remove the cast shadows from the faces in an image, with the default models. See `ShadowRemover.__call__`."""
    return _get_default_remover()(image, strength, box=box, landmarks=landmarks, force=force, fill=fill, edit=edit)


def remove_shadows_with_outcome(
    image: ImageLike,
    strength: float = 1.0,
    *,
    box: Rectangle | None = None,
    landmarks: np.ndarray | None = None,
    force: bool = False,
    fill: float = 0.0,
    edit: Edit | None = None,
) -> tuple[Any, Outcome]:
    """Return the result of `remove_shadows` with the same arguments, and what was found and changed."""
    remover = _get_default_remover()
    return remover.with_outcome(image, strength, box=box, landmarks=landmarks, force=force, fill=fill, edit=edit)


def remove_shadows_from_file(
    source: FilePath,
    output: FilePath | None = None,
    strength: float = 1.0,
    *,
    box: Rectangle | None = None,
    overwrite: bool = False,
    force: bool = False,
    fill: float = 0.0,
    edits: FilePath | None = None,
) -> Outcome:
    """Run `tf-faces remove` on one photo or video, with the default models. See `ShadowRemover.file`."""
    return _get_default_remover().file(
        source, output, strength, box=box, overwrite=overwrite, force=force, fill=fill, edits=edits
    )


def load_edit(photo: FilePath | bytes, directory: FilePath) -> Edit | None:
    """Return the edit that is saved for a photo file, or None if it has none.

    Args:
        photo: The file's path or bytes.
        directory: As `--edits`: a directory of edits, or the output directory of a job.
    """
    check_edit_directory(Path(directory))
    return open_edit_store(Path(directory)).load(_compute_photo_key(photo))


def save_edit(photo: FilePath | bytes, directory: FilePath, edit: Edit) -> None:
    """Replace the saved edit of a photo file. The other arguments are those of `load_edit`."""
    open_edit_store(Path(directory)).save(_compute_photo_key(photo), edit)


def estimate_lighting(image: ImageLike, *, landmarks: np.ndarray | None = None) -> list[Lighting]:
    """Estimate the lighting of each face, with the default model. See `LightEstimator.__call__`."""
    return _get_default_estimator()(image, landmarks=landmarks)


def find_faces(image: ImageLike) -> list[Face]:
    """Return the faces in `image`, largest first; an empty list if there is none."""
    return FaceFinder()(image)


@functools.cache
def _get_default_remover() -> ShadowRemover:
    return ShadowRemover()


@functools.cache
def _get_default_estimator() -> LightEstimator:
    return LightEstimator()


@functools.cache
def _get_default_face_source() -> FaceSource:
    return FaceSource()


def _get_face_source(landmarks: str | Path, min_face_size: int = 0) -> FaceSource:
    if landmarks == "auto" and not min_face_size:
        return _get_default_face_source()
    validated = FaceOptions(min_face_size=min_face_size)
    return FaceSource(landmarks, min_face_size=validated.min_face_size)


def _compute_results(
    image: ImageLike, processor: ImageProcessor, landmarks: np.ndarray | None, edit: Edit | None
) -> tuple[Photo, list[FaceResult]]:
    if not isinstance(edit, Edit | None):
        raise UsageError(f"edit must be an Edit or None; received {type(edit).__name__}")
    photo, path = _load_image(image)
    faces = None if landmarks is None else _create_faces(landmarks)
    if edit and edit.affects_result:
        return photo, PhotoCorrector(processor, photo, path, faces).compute_results(edit)
    return photo, processor.process_image(photo, path, faces)


def _compute_photo_key(photo: FilePath | bytes) -> str:
    try:
        return compute_content_key(photo)
    except OSError as error:
        raise InputError(format_os_error(error)) from error


@contextlib.contextmanager
def _write_temporary_file(content: bytes) -> Iterator[Path]:
    """Yield a file with `content`, for the decoders, in a directory that only this user can read."""
    with tempfile.TemporaryDirectory(prefix="tf-faces-") as directory:
        path = Path(directory, "photo")
        path.write_bytes(content)
        yield path


def _create_faces(landmarks: np.ndarray) -> list[Face]:
    return [Face(points) for points in validate_landmarks(landmarks)]


def _load_image(image: ImageLike) -> tuple[Photo, Path | None]:
    """Return the decoded image, and its path if `image` is one."""
    if isinstance(image, np.ndarray):
        return Photo.from_array(image), None
    if isinstance(image, Image.Image):
        return Photo.from_pil(image), None
    if isinstance(image, bytes):
        with _write_temporary_file(image) as path:
            return read_photo(path), None
    if isinstance(image, str | os.PathLike):
        return read_photo(Path(image)), Path(image)
    raise UsageError(f"image must be an array, a PIL image, bytes or a path; received {type(image).__name__}")
