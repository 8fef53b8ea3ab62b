"""Each network, called as the commands call it. The baseline is the paper's generator in eager float32 Keras."""

import os
from pathlib import Path

import cv2
import numpy as np

import tf_faces
from benchmarks.common import EXAMPLE_PATH, measure_median_seconds, print_row, run_in_subprocess
from tf_faces.geometry.landmarks import CANONICAL_XY
from tf_faces.inference.config import GeneratorConfig
from tf_faces.inference.face_corrector import FaceCorrector
from tf_faces.inference.generator_runtime import FrameState, GeneratorRuntime
from tf_faces.inference.litert_backend import ImageCrops, LiteRtBackend
from tf_faces.media.photo_reader import read_photo
from tf_faces.media.still_image import Photo

_BASELINE_LABEL = "The paper generator in plain Keras"


def run_benchmarks(data_directory: Path, work_directory: Path) -> None:
    baseline = run_in_subprocess(measure_baseline, work_directory)
    bundled = run_in_subprocess(measure_bundled_networks)
    for label, seconds in bundled["seconds_by_label"].items():
        print_row(label, bundled | {"seconds": seconds}, _BASELINE_LABEL, baseline)
    paper = run_in_subprocess(measure_paper_generator, work_directory)
    print_row("The `paper` generator", paper, _BASELINE_LABEL, baseline)


def measure_generator(generator: GeneratorRuntime, inputs: dict[str, np.ndarray], repeat_count: int) -> float:
    """Return the median seconds of one pass through the generator's three stages."""

    def run_stages() -> None:
        state = FrameState(inputs | {"landmarks": CANONICAL_XY[None]})
        for stage in range(3):
            generator.run_stage(state, stage, [state])

    return measure_median_seconds(run_stages, repeat_count, warmup_count=2)


def measure_bundled_networks() -> dict[str, dict[str, float]]:
    backend = LiteRtBackend.load()
    corrector = FaceCorrector(backend)
    photo = read_photo(EXAMPLE_PATH)
    landmarks = tf_faces.find_faces(EXAMPLE_PATH)[0].landmarks
    crops = ImageCrops(photo, landmarks, backend.generator_config)
    gate_image = crops.read_crop(backend.gate_config, backend.gate_config.size)
    gains = backend.generate_gains(crops.get_generator_inputs())

    def measure_refiner(face_size: int) -> float:
        scale = face_size / np.ptp(landmarks, axis=0).max()
        scaled_photo = Photo.from_array(cv2.resize(photo.read_full_image(), None, fx=scale, fy=scale))
        scaled_crops = ImageCrops(scaled_photo, scale * landmarks, backend.generator_config)
        return measure_median_seconds(lambda: corrector.refine_gains(scaled_crops, gains, 1, 0), 10)

    model_inputs = tf_faces.ShadowRemover().model_inputs(EXAMPLE_PATH, landmarks)
    seconds_by_label = {
        "The gate's screener": measure_median_seconds(lambda: backend.screen_face(gate_image), 200),
        "The gate's classifier": measure_median_seconds(lambda: backend.classify_face(gate_image, 0), 20),
        "The `compact` generator": measure_generator(backend.generator, model_inputs, 100),
        "The same for a photo: face, mirror and second pass": measure_median_seconds(
            lambda: backend.generate_gains(crops.get_generator_inputs()), 30
        ),
        **{f"The refiner, for a face of {size} px": measure_refiner(size) for size in (150, 400, 560, 1500)},
        "The refiner, for fill light": measure_median_seconds(lambda: corrector.refine_gains(crops, gains, 0, 1), 30),
    }
    return {"seconds_by_label": seconds_by_label}


def measure_baseline(work_directory: str) -> dict[str, float]:
    """Time the unoptimised generator. Also writes the paper.npz that `measure_paper_generator` loads."""
    from benchmarks.baseline import disable_optimisations
    from tf_faces.networks.generator import Generator

    generator = Generator.create(GeneratorConfig.named("paper"))
    generator.to_file().save(Path(work_directory, "paper.npz"))
    inputs = {name: np.full((1, *shape), 0.1, np.float32) for name, shape in generator.input_shapes().items()}
    disable_optimisations()
    return {"seconds": measure_median_seconds(lambda: generator(inputs)["rgb"].numpy(), 10, warmup_count=2)}


def measure_paper_generator(work_directory: str) -> dict[str, float]:
    model_path = Path(work_directory, "paper.npz")
    landmarks = tf_faces.find_faces(EXAMPLE_PATH)[0].landmarks
    os.environ["TF_FACES_CACHE"] = work_directory
    inputs = tf_faces.ShadowRemover(model_path).model_inputs(EXAMPLE_PATH, landmarks)
    return {"seconds": measure_generator(GeneratorRuntime.load(model_path), inputs, 15)}
