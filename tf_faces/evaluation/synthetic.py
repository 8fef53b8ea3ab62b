"""Synthetic shadows on real portraits: PSNR gain by skin tone, detail preservation, and changes outside the face."""

from pathlib import Path

import cv2
import numpy as np
from skimage.color import rgb2lab

from tf_faces.errors import InputError
from tf_faces.evaluation import metrics
from tf_faces.evaluation.common import (
    ContactSheet,
    Report,
    Row,
    compute_means,
    compute_means_by_skin_tone,
    list_photos,
    load_photo,
    process_photo,
)
from tf_faces.geometry.landmarks import add_forehead, compute_face_size
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.geometry.portrait_directories import MASK_SUFFIX
from tf_faces.inference.image_processor import ImageProcessor
from tf_faces.media.still_image import Photo
from tf_faces.synthesis.video_shadows import SFW_OCCLUDERS, cast_shadow, sample_named_shadow


def evaluate_synthetic(path: Path, processor: ImageProcessor) -> Report:
    """Cast the same five shadows on the largest face of each portrait, so that skin tones are comparable.

    Args:
        path: a portrait without shadows, or a directory of them, with optional person masks.
        processor: the shadow remover to score.

    Returns:
        A report with one row for each portrait and shadow, and the mean scores overall and by skin tone.
    """
    shadows = {name: sample_named_shadow(name, np.random.default_rng(seed)) for seed, name in enumerate(SFW_OCCLUDERS)}
    rows: list[Row] = []
    sheet = ContactSheet()
    for photo_index, photo_path in enumerate(list_photos(path)):
        photo = Photo.from_array(load_photo(photo_path).read_full_image())
        faces = processor.face_source(photo, photo_path)
        if not faces:
            continue
        target = photo.read_full_image()
        landmarks = faces[0].landmarks
        mask_path = photo_path.with_name(photo_path.stem + MASK_SUFFIX)
        person_mask = None
        if mask_path.exists():
            person_mask = load_photo(mask_path).read_full_image((photo.width, photo.height))[..., 0] / np.float32(255)
        for shadow_index, (occluder, shadow) in enumerate(shadows.items()):
            shadowed_photo = photo.copy()
            matte = cast_shadow(shadowed_photo, landmarks, shadow, person_mask) / np.float32(255)
            result, _ = process_photo(processor, shadowed_photo, photo_path, faces)
            before = shadowed_photo.read_full_image()
            after = result.read_full_image()
            scores = _compute_scores(before, after, target, matte, landmarks)
            rows.append({"file": str(photo_path), "occluder": occluder, **scores})
            if shadow_index == photo_index % len(shadows):
                sheet.add_strip([before, after, target], f"{photo_path.stem}: input | result | truth")
    if not rows:
        raise InputError(f"{path}: no faces to score")
    summary = {"images": len(rows), **compute_means(rows), "by_skin": compute_means_by_skin_tone(rows)}
    return Report(summary, rows, sheet.render_image())


def _compute_scores(
    before: np.ndarray, after: np.ndarray, target: np.ndarray, matte: np.ndarray, landmarks: np.ndarray
) -> Row:
    """Score one result. The images are uint8 RGB, and `matte` is in [0, 1], with 1 for full shadow."""
    face_mask = draw_hull_mask(landmarks, matte.shape) > 0
    head_mask = draw_hull_mask(add_forehead(landmarks), matte.shape) > 0
    kernel_size = int(compute_face_size(landmarks) / 12) | 1
    kernel = np.ones((kernel_size, kernel_size), np.uint8)
    umbra_mask = (cv2.erode(matte, kernel) > 0.8) & face_mask
    background_mask = (cv2.dilate(matte, kernel) < 0.05) & ~head_mask

    psnr_before = metrics.compute_psnr(before[face_mask], target[face_mask])
    psnr_after = metrics.compute_psnr(after[face_mask], target[face_mask])
    skin_lightness = float(rgb2lab(np.median(target[face_mask], axis=0) / 255)[0])
    row = {"skin": skin_lightness, "gain_db": psnr_after - psnr_before}
    if umbra_mask.any():  # Relative to the input, since detail that the shadow destroyed cannot be preserved.
        contrast_before = _compute_local_contrast(before)[umbra_mask].mean()
        contrast_after = _compute_local_contrast(after)[umbra_mask].mean()
        row["detail_kept"] = float(contrast_after / contrast_before)
    row["surroundings_delta_e"] = 0.0
    changed_mask = background_mask & (after != before).any(axis=2)
    if changed_mask.any():
        delta_e = np.linalg.norm(rgb2lab(after[changed_mask]) - rgb2lab(before[changed_mask]), axis=1)
        row["surroundings_delta_e"] = float(delta_e.sum() / background_mask.sum())
    return row


def _compute_local_contrast(image: np.ndarray) -> np.ndarray:
    """Return the magnitude of the high-pass filtered luma, divided by the local mean luma."""
    luma = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    return np.abs(luma - cv2.GaussianBlur(luma, (0, 0), 1)) / (cv2.GaussianBlur(luma, (0, 0), 3) + 1)
