"""Shadow segmentation on a data set in SFW's layout."""

from pathlib import Path

import cv2
import numpy as np

from tf_faces.detection.face import Face
from tf_faces.errors import InputError
from tf_faces.evaluation import metrics
from tf_faces.evaluation.common import (
    Report,
    compute_means,
    extract_paper_crops,
    list_photos,
    load_photo,
    process_photo,
)
from tf_faces.geometry.landmark_files import read_landmarks
from tf_faces.inference.config import SHADOW_MASK_THRESHOLD
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.media.opencv_reader import read_with_opencv
from tf_faces.media.still_image import Photo

_CAST_SHADOW_LABEL = 2  # The value of a cast shadow in SFW's label images.


def evaluate_segmentation(directory: Path, processor: ImageProcessor) -> Report:
    """Process each labelled frame as a photo, and compare its shadow score with its labels.

    Args:
        directory: contains CLIP/N.png, CLIP/N.npy and, for labelled frames, CLIP/N_label.png.
        processor: the shadow remover to score.

    Returns:
        A report with the AUC of the shadow score, and its accuracy when thresholded at `SHADOW_MASK_THRESHOLD`.
    """
    rows = []
    for label_path in list_photos(directory, lambda path: path.name.endswith("_label.png")):
        path = label_path.with_name(label_path.name.replace("_label.png", ".png"))
        photo = load_photo(path)
        landmarks = read_landmarks(path.with_suffix(".npy"))[0]
        labels = read_with_opencv(label_path, cv2.IMREAD_GRAYSCALE)
        if labels is None or labels.shape != (photo.height, photo.width):
            raise InputError(f"{label_path} must be a label image of its frame's size, {photo.width}x{photo.height}")
        result, _ = process_photo(processor, photo, path, [Face(landmarks)])
        target_mask = Photo.from_array((labels == _CAST_SHADOW_LABEL) * np.uint8(255))
        face_mask, (before, after, target_crop) = extract_paper_crops(landmarks, photo, result, target_mask)
        shadow_score = metrics.compute_shadow_score(after, before, face_mask)
        is_shadow = target_crop[..., 0] > 0.5
        auc = metrics.compute_auc(shadow_score, is_shadow)
        accuracy = float(np.mean((shadow_score > SHADOW_MASK_THRESHOLD) == is_shadow))
        rows.append({"file": str(path.relative_to(directory)), "auc": auc, "accuracy": accuracy})
    return Report({"frames": len(rows), **compute_means(rows)}, rows)
