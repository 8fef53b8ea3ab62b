"""False positives: the shift in skin colour of faces that have no shadow."""

from pathlib import Path

import numpy as np

from tf_faces.evaluation import metrics
from tf_faces.evaluation.common import Report, Row, list_photos, load_photo, process_photo
from tf_faces.geometry.images import scale_channels, to_linear, to_srgb
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.inference.compositing import compute_colour_shift
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.media.colour import convert_dtype
from tf_faces.media.still_image import Photo

# Simulated illuminants, as gains in linear RGB.
ILLUMINANT_GAINS = {
    "as_is": (1, 1, 1),
    "minus_2_ev": (0.25, 0.25, 0.25),
    "blue": (0.45, 0.7, 1),
    "magenta": (1, 0.55, 0.9),
    "tungsten": (1, 0.6, 0.25),
}


def evaluate_false_positives(path: Path, processor: ImageProcessor) -> Report:
    """Process each photo under each of `ILLUMINANT_GAINS`, and measure how much it changes.

    Args:
        path: a photo without shadows, or a directory of them.
        processor: the shadow remover to score.

    Returns:
        A report with, for each illuminant, the face count, the maximum ΔE of a face's mean colour, and the mean PSNR
        of the results against their inputs.
    """
    rows: list[Row] = []
    for photo_path in list_photos(path):
        linear_image = to_linear(load_photo(photo_path).read_full_image() / np.float32(255))
        for illuminant, gains in ILLUMINANT_GAINS.items():
            before = convert_dtype(to_srgb(scale_channels(linear_image, np.array(gains, float))), np.uint8)
            result, face_results = process_photo(processor, Photo.from_array(before), photo_path)
            after = result.read_full_image()
            masks = [draw_hull_mask(face_result.face.landmarks, before.shape) for face_result in face_results]
            shifts = [compute_colour_shift(before / np.float32(255), after / np.float32(255), mask) for mask in masks]
            psnr = metrics.compute_psnr(after, before)
            rows.append({"file": str(photo_path), "light": illuminant, "psnr": psnr, "delta_e": shifts})
    summary = {}
    for illuminant in ILLUMINANT_GAINS:
        illuminant_rows = [row for row in rows if row["light"] == illuminant]
        shifts = [shift for row in illuminant_rows for shift in row["delta_e"]]
        mean_psnr = float(np.mean([row["psnr"] for row in illuminant_rows]))
        summary[illuminant] = {"faces": len(shifts), "worst_delta_e": max(shifts, default=0.0), "psnr": mean_psnr}
    return Report(summary, rows)
