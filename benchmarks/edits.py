"""Recomputing a 12 MP photo's corrections after a change to its edit, in CPU time.

Usage: python -m benchmarks.edits
"""

import statistics
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from tf_faces.detection.options import FaceOptions
from tf_faces.jobs.edited_correction import PhotoCorrector
from tf_faces.jobs.edits import Edit, Stroke
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.remove_batch import create_processor
from tf_faces.media.still_image import Photo

_EXAMPLE = Path(__file__).parent.parent / "examples" / "astronaut_synthetic_shadow.png"


def measure_median_milliseconds(corrector: PhotoCorrector, edits: Iterable[Edit]) -> float:
    durations = []
    for edit in edits:
        start = time.process_time()
        corrector.compute_results(edit)
        durations.append(time.process_time() - start)
    return 1000 * statistics.median(durations)


def main() -> None:
    processor = create_processor(RemoveOptions(force=True), FaceOptions())
    for portrait_size in (1200, 3000):
        canvas = Image.new("RGB", (4000, 3000), "grey")
        canvas.paste(Image.open(_EXAMPLE).resize((portrait_size, portrait_size)))
        corrector = PhotoCorrector(processor, Photo.from_array(np.asarray(canvas)))
        x, y, width, height = corrector.compute_results(Edit())[0].face.box
        strokes = [Stroke("erase", 40, 0.5, ((x, y + 20 * index), (x + width, y + height))) for index in range(5)]
        changes = {
            "strength": [Edit(strength=0.5 + index / 10) for index in range(5)],
            "fill": [Edit(fill=0.5 + index / 10) for index in range(5)],
            "stroke": [Edit(strokes=tuple(strokes[: index + 1])) for index in range(5)],
        }
        for name, edits in changes.items():
            print(f"face of {width} px, {name}: {measure_median_milliseconds(corrector, edits):.0f} ms")


if __name__ == "__main__":
    main()
