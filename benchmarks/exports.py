"""The SavedModel's `photo` signature, compared with the library on the same photo and face."""

from pathlib import Path

import numpy as np
from PIL import Image

import tf_faces
from benchmarks.common import CLI_ARGUMENTS, measure_median_seconds, measure_process, print_row, run_in_subprocess
from benchmarks.inputs import get_photo_set
from benchmarks.photos import measure_python_api


def run_benchmarks(data_directory: Path, work_directory: Path) -> None:
    model_directory = work_directory / "model"
    measure_process(*CLI_ARGUMENTS, "export", f"--output={model_directory}")
    photo_directory = get_photo_set("one", data_directory, work_directory)
    measurement = run_in_subprocess(measure_saved_model, model_directory, photo_directory)
    reference = run_in_subprocess(measure_python_api, photo_directory)
    print_row("SavedModel, a 1.2 MP photo and a box", measurement, "`remove_shadows`", reference)


def measure_saved_model(model_directory: str, photo_directory: str) -> dict[str, float]:
    import tensorflow as tf

    image = np.array(Image.open(f"{photo_directory}/0000.jpg"))
    model = tf.saved_model.load(model_directory)
    rectangles = np.array([face.box for face in tf_faces.find_faces(image)], np.float32)
    inputs = {"photo": image, "boxes": rectangles, "strength": 1, "fill": 0, "force": False}
    return {"seconds": measure_median_seconds(lambda: model.signatures["photo"](**inputs), 9)}
