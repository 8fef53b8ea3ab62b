"""The `remove` and `light` commands on photos, including startup, and `remove_shadows` on an array."""

import filecmp
import io
import os
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.common import (
    Measurement,
    measure_command,
    measure_median_seconds,
    print_row,
    run_in_subprocess,
    scale_count,
)
from benchmarks.inputs import get_photo_set
from benchmarks.lower_bounds import LOWER_BOUND_LABELS, measure_lower_bound

_LARGE_LABEL = f"{scale_count(60)} JPEGs of 12 MP"
_SMALL_LABEL = f"{scale_count(1000):,} JPEGs of 400 × 300"
_PHOTO_SET_LABELS = {
    "12mp": f"{_LARGE_LABEL}, each with a shadow",
    "thousand": f"{_SMALL_LABEL}, each with a shadow",
    "48mp": "one JPEG of 48 MP with a shadow",
    "group": "one JPEG of 12 MP with 20 shadowed faces",
}


def run_benchmarks(data_directory: Path, work_directory: Path) -> None:
    output_directory = work_directory / "results"

    def get_photos(name: str) -> Path:
        return get_photo_set(name, data_directory, work_directory)

    def measure_remove(source: Path, *flags: str, has_baseline: bool = True) -> Measurement:
        return measure_command("remove", source, *flags, output_directory=output_directory, has_baseline=has_baseline)

    single_photo = get_photos("one")
    with mock.patch.dict(os.environ, TF_FACES_CACHE=str(work_directory / "empty")):
        first_run = measure_remove(single_photo)
        second_run = measure_remove(single_photo)
    print_row("`remove`, the first photo ever, 1.2 MP", first_run, "The second run", second_run)

    reference = measure_lower_bound("remove", get_photos("clean"), include_networks=False)
    measurement = measure_remove(get_photos("clean"))
    print_row(f"`remove`, {_LARGE_LABEL} with no shadow", measurement, "Pillow's decode and encode", reference)

    measurements = {name: measure_remove(get_photos(name)) for name in _PHOTO_SET_LABELS}
    for name, label in _PHOTO_SET_LABELS.items():
        reference = measure_lower_bound("remove", get_photos(name))
        print_row(f"`remove`, {label}", measurements[name], LOWER_BOUND_LABELS["remove"], reference)

    for flag in ("--fill=1", "--gain_layer"):
        measurement = measure_remove(get_photos("12mp"), flag, has_baseline=False)
        print_row(f"`remove {flag}`, {_LARGE_LABEL}", measurement, "Without the flag", measurements["12mp"])

    source_path = get_photos("12mp") / "0000.jpg"
    measurement, reference = (
        measure_command("remove", source_path, "--force", f"--output={work_directory / name}", has_baseline=False)
        for name in ("layers.psd", "flat.jpg")
    )
    print_row("`remove`, one JPEG of 12 MP to a PSD", measurement, "To a JPEG", reference)

    heic_path = work_directory / "phone.heic"
    reference = run_in_subprocess(measure_heic_reencoding, get_photos("12mp") / "0000.jpg", heic_path)
    measurement = measure_remove(heic_path)
    if filecmp.cmp(heic_path, next(output_directory.glob("*.heic")), shallow=False):
        raise SystemExit(f"`remove` copied {heic_path} unchanged, so its time does not include encoding")
    print_row("`remove`, one HEIC of 12 MP with a shadow", measurement, "pillow-heif's recoding", reference)

    measurement = measure_command("light", get_photos("thousand"))
    reference = measure_lower_bound("light", get_photos("thousand"))
    print_row(f"`light`, {_SMALL_LABEL}", measurement, LOWER_BOUND_LABELS["light"], reference)

    measurement = run_in_subprocess(measure_python_api, single_photo)
    reference = measure_lower_bound("remove", single_photo, include_codec=False)
    print_row("`remove_shadows`, a 1.2 MP array", measurement, "The bare networks", reference)


def measure_heic_reencoding(jpeg_path: str, heic_path: str) -> dict[str, float]:
    """Convert `jpeg_path` to `heic_path`, then time decoding and re-encoding the latter."""
    import pillow_heif

    pillow_heif.from_pillow(Image.open(jpeg_path)).save(heic_path, enc_params={"preset": "ultrafast"})
    return {"seconds": measure_median_seconds(lambda: pillow_heif.open_heif(heic_path).save(io.BytesIO()), 1, 0)}


def measure_python_api(photo_directory: str) -> dict[str, float]:
    import tf_faces

    image = np.array(Image.open(f"{photo_directory}/0000.jpg"))
    return {"seconds": measure_median_seconds(lambda: tf_faces.remove_shadows(image), 9)}
