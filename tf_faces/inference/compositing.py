"""Applying log gains to an image, in place and at its full resolution."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from tf_faces.detection.face import Face
from tf_faces.geometry.crop import Crop, warp_image
from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.geometry.crop_reader import read_crop
from tf_faces.geometry.images import apply_log_gain
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.inference.config import MINIMUM_CORRECTED_FACE_SIZE
from tf_faces.media.colour import convert_srgb_to_linear
from tf_faces.media.image_buffer import Box, ImageBuffer, resize_pixels
from tf_faces.runtime.litert import compute_sigmoid

_STRIP_PIXEL_COUNT = 1 << 16  # Small enough for a strip's floats to stay in the CPU's cache.
# The magnitude of `gain_minus_one` from which the shadow mask is white. As a layer mask, the grey values below it lose
# at most a quarter of this from the result: one 8-bit level.
_MASK_SATURATION = 0.015
_MEASUREMENT_SIZE = 128  # The side length of the crop on which the colour shift is measured.
# From a row of linear sRGB to XYZ, relative to the D65 white point.
_RGB_TO_XYZ = np.array([[0.4339, 0.2127, 0.0178], [0.3762, 0.7152, 0.1095], [0.1898, 0.0722, 0.8728]])


@dataclasses.dataclass(frozen=True, eq=False)
class Correction:
    """The gain of one face, ready to apply to its image.

    Attributes:
        crop: the square of the image that the gain covers.
        gain_minus_one: float32 size × size × 3, exp(log gain) − 1, so that 0 leaves a pixel unchanged.
        delta_e: the CIE76 distance by which the face's mean colour moves.
    """

    crop: Crop
    gain_minus_one: np.ndarray
    delta_e: float

    @functools.cached_property
    def support_mask(self) -> np.ndarray:
        """uint8 size × size: 255 where the gain is not 1."""
        return (self.gain_minus_one[..., 1] != 0) * np.uint8(255)

    def get_bounding_box(self, image: ImageBuffer) -> Box:
        """Return the box of `image` outside which no pixel changes."""
        x, y, width, height = cv2.boundingRect(self.support_mask)
        # Bilinear interpolation spreads the gain by one more pixel on each side.
        box_in_crop = np.array([x - 1, y - 1, x + width + 1, y + height + 1]) / len(self.gain_minus_one)
        return self.crop.get_bounds(image.width, image.height, box_in_crop.tolist())

    def sample_in_box(self, box: Box, values: np.ndarray) -> np.ndarray:
        """Resample `values`, a square array that covers the crop, at the pixels of a box of the image."""
        left, top, right, bottom = box
        image_to_crop = cv2.invertAffineTransform(self.crop.get_matrix(len(values), (left, top)))
        return warp_image(values, image_to_crop, (right - left, bottom - top))

    def compute_delta(self, box: Box, pixels: np.ndarray) -> np.ndarray:
        """Return what the correction adds to `pixels`, the float32 sRGB values of a box of the image."""
        delta = pixels + np.float32(LOG_EPSILON)
        delta *= self.sample_in_box(box, self.gain_minus_one)
        return delta


@dataclasses.dataclass(frozen=True)
class FaceResult:
    """The gate's decision on one face, and the correction that follows from it.

    Attributes:
        number: in a photo, the face's index, from the largest; in a video, its track number.
        face: the face's landmarks and bounding rectangle.
        logit: the gate's logit that the face has a cast shadow.
        has_shadow: whether `logit` reaches the threshold.
        correction: None if the face stays unchanged.
    """

    number: int
    face: Face
    logit: float
    has_shadow: bool = False
    correction: Correction | None = None

    @property
    def confidence(self) -> float:
        """`logit` as a probability."""
        return compute_sigmoid(self.logit)


def create_correction(image: ImageBuffer, crop: Crop, landmarks: np.ndarray, log_gain: np.ndarray) -> Correction | None:
    """Prepare a log gain for compositing, and measure its effect on the face.

    Args:
        image: the uncorrected image.
        crop: the square of `image` that `log_gain` covers.
        landmarks: 68 × 2, in the image's pixels.
        log_gain: size × size × 3.

    Returns:
        None if `log_gain` is all 0, or if the face is smaller than MINIMUM_CORRECTED_FACE_SIZE.
    """
    if compute_face_size(landmarks) < MINIMUM_CORRECTED_FACE_SIZE or is_all_zero(log_gain):
        return None
    log_gain = log_gain.astype(np.float32, copy=False)
    before = read_crop(image, crop, _MEASUREMENT_SIZE)
    after = np.clip(apply_log_gain(before, resize_pixels(log_gain, before.shape[:2])), 0, 1)
    face_mask = draw_hull_mask(crop.to_crop(landmarks) * _MEASUREMENT_SIZE, before.shape)
    gain_minus_one = cv2.exp(log_gain)
    gain_minus_one -= 1
    return Correction(crop, gain_minus_one, compute_colour_shift(before, after, face_mask))


def is_all_zero(log_gain: np.ndarray) -> bool:
    """`not log_gain.any()`, but it stops at the first value that is not 0."""
    return not cv2.hasNonZero(log_gain.reshape(len(log_gain), -1))


def apply_corrections(image: ImageBuffer, corrections: Sequence[Correction]) -> None:
    """Edit `image` in place. Where corrections overlap, only the largest is applied, so none brightens twice."""
    for strip, strip_corrections in _iterate_strips(image, corrections):
        image.edit_region(strip, functools.partial(_correct_pixels, strip, strip_corrections))


def create_shadow_mask(image: ImageBuffer, corrections: Sequence[Correction]) -> np.ndarray:
    """Return uint8 height × width: 0 where `corrections` change nothing, and 255 from a change of _MASK_SATURATION."""
    mask = np.zeros((image.height, image.width), np.uint8)
    for strip, strip_corrections in _iterate_strips(image, corrections):
        gains = (correction.sample_in_box(strip, correction.gain_minus_one) for correction in strip_corrections)
        magnitudes = cv2.convertScaleAbs(_select_largest_magnitude(gains), alpha=255 / _MASK_SATURATION)
        left, top, right, bottom = strip
        mask[top:bottom, left:right] = np.maximum.reduce(cv2.split(magnitudes))
    return mask


def compute_colour_shift(before: np.ndarray, after: np.ndarray, mask: np.ndarray) -> float:
    """Return ΔE (CIE76) between the mean colours of two images.

    Args:
        before: float sRGB in [0, 1], height × width × 3.
        after: the same.
        mask: height × width, positive at the pixels to average.
    """
    mean_colours = [cv2.mean(image, (mask > 0).view(np.uint8))[:3] for image in (before, after)]
    # Not cv2.cvtColor: it spends 0.1 s on lookup tables before its first conversion to Lab.
    xyz = convert_srgb_to_linear(np.array(mean_colours)) @ _RGB_TO_XYZ
    compressed_xyz = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    delta_x, delta_y, delta_z = compressed_xyz[1] - compressed_xyz[0]
    return float(np.linalg.norm([116 * delta_y, 500 * (delta_x - delta_y), 200 * (delta_y - delta_z)]))


def _correct_pixels(box: Box, corrections: Sequence[Correction], pixels: np.ndarray) -> np.ndarray:
    result = _select_largest_magnitude(correction.compute_delta(box, pixels) for correction in corrections)
    result += pixels
    return result


def _select_largest_magnitude(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return functools.reduce(lambda first, second: np.where(np.abs(first) >= np.abs(second), first, second), arrays)


def _iterate_strips(image: ImageBuffer, corrections: Sequence[Correction]) -> Iterator[tuple[Box, list[Correction]]]:
    """Yield disjoint horizontal strips that cover the changed pixels, each with the corrections that overlap it.

    Strips start on even coordinates, so that none splits a video's chroma samples.
    """
    boxes = [correction.get_bounding_box(image) for correction in corrections]
    for left, top, right, bottom in _merge_boxes(boxes):
        row_count = max(2, _STRIP_PIXEL_COUNT // (right - left) // 2 * 2)
        for strip_top in range(top, bottom, row_count):
            strip_bottom = min(strip_top + row_count, bottom)
            strip = (left, strip_top, right, strip_bottom)
            overlapping = [
                correction for correction, box in zip(corrections, boxes, strict=True) if _has_overlap(box, strip)
            ]
            if not overlapping:
                continue
            # Trim the columns that stay unchanged: finding them costs less than editing them.
            masks = [correction.sample_in_box(strip, correction.support_mask) for correction in overlapping]
            x, _, width, _ = cv2.boundingRect(np.maximum.reduce(masks))
            if width:
                strip_left = left + x // 2 * 2
                strip_right = min(left + (x + width + 1) // 2 * 2, right)
                yield (strip_left, strip_top, strip_right, strip_bottom), overlapping


def _has_overlap(first: Box, second: Box) -> bool:
    overlaps_in_x = max(first[0], second[0]) < min(first[2], second[2])
    overlaps_in_y = max(first[1], second[1]) < min(first[3], second[3])
    return overlaps_in_x and overlaps_in_y


def _merge_boxes(boxes: list[Box]) -> list[Box]:
    """Return disjoint, non-empty boxes that cover `boxes`."""
    merged_boxes: list[Box] = []
    for box in boxes:
        left, top, right, bottom = box
        if right <= left or bottom <= top:
            continue
        while True:
            other = next((other for other in merged_boxes if _has_overlap(box, other)), None)
            if other is None:
                break
            merged_boxes.remove(other)
            box = (min(box[0], other[0]), min(box[1], other[1]), max(box[2], other[2]), max(box[3], other[3]))
        merged_boxes.append(box)
    return merged_boxes
