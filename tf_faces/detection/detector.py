"""MTCNN's cascade (Zhang et al. 2016): NumPy code around P-Net, R-Net and O-Net. All scores are logits."""

import importlib.util
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tf_faces.geometry.crop import warp_image
from tf_faces.media.image_buffer import resize_pixels
from tf_faces.runtime.graphs import GraphSpec
from tf_faces.runtime.litert import Arrays, LiteRuntime
from tf_faces.runtime.model_file import ModelFile

# The side length of O-Net's input, in pixels.
ONET_SIZE = 48
# The side length of R-Net's input, in pixels.
_RNET_SIZE = 24
# The side length of P-Net's receptive field, in pixels. Its stride is 2.
_WINDOW_SIZE = 12
# The black border around each pyramid level, in pixels, for faces that cross the image's edge or fill the image.
_PADDING = 4
# The number of rows by which each P-Net call advances.
_STRIP_HEIGHT = 64
# The size ratio of consecutive pyramid levels.
_PYRAMID_FACTOR = 0.64
# Minimum scores. They are below the usual ones because shadows lower the scores; `FaceLocator` rejects false positives.
_PNET_THRESHOLD = 0.6
_RNET_THRESHOLD = -2.0
_ONET_THRESHOLD = -2.2
# A box is small if its height is below this fraction of the image's longest dimension.
_SMALL_BOX_FRACTION = 0.08
# Subtracted from the score of small boxes, which take most of the time and are nearly all false positives.
_SMALL_BOX_PENALTY = 1.2


class Detections(NamedTuple):
    boxes: np.ndarray
    """N × 4: left, top, right, bottom, in pixels."""
    scores: np.ndarray
    """N logits."""


def load_detector_graph_spec() -> GraphSpec:
    """Read the weights from the `mtcnn` package's files. Importing the package would load TensorFlow."""
    import joblib
    import lz4.frame

    package = importlib.util.find_spec("mtcnn")
    assert package and package.origin
    weights_directory = Path(package.origin).parent / "assets" / "weights"
    arrays = {}
    for network_name in ("pnet", "rnet", "onet"):
        # If joblib decompresses a file itself, it prints a traceback when the file object is finalised.
        content = lz4.frame.decompress((weights_directory / f"{network_name}.lz4").read_bytes())
        for index, array in enumerate(joblib.load(io.BytesIO(content))):
            arrays[f"{network_name}/{index:02}"] = array
    return GraphSpec("tf_faces.networks.mtcnn:MtcnnNetworks", ModelFile("detector", {}, arrays))


class FaceDetector:
    """Detects approximately upright faces."""

    def __init__(self) -> None:
        self._runtime = LiteRuntime(load_detector_graph_spec())

    def __call__(self, images: Sequence[np.ndarray], min_face_sizes: Sequence[float]) -> list[Detections]:
        """Detect faces in several images, which share one batch in each stage.

        Args:
            images: uint8 RGB, each H × W × 3.
            min_face_sizes: For each image, the smallest face to detect, in pixels.

        Returns:
            The detections of each image, in descending order of score.
        """
        detections = self._propose_boxes(images, min_face_sizes)
        stages = (("rnet", _RNET_SIZE, _RNET_THRESHOLD), ("onet", ONET_SIZE, _ONET_THRESHOLD))
        for network_name, input_size, threshold in stages:
            square_boxes = [_expand_to_squares(boxes) for boxes, _ in detections]
            crops = [
                _extract_crop(image, box, input_size)
                for image, boxes in zip(images, square_boxes, strict=True)
                for box in boxes.tolist()
            ]
            if not crops:
                break
            outputs = self._runtime(network_name, {"image": np.array(crops)})
            split_indices = np.cumsum([len(boxes) for boxes in square_boxes])[:-1]
            offsets = np.split(outputs["shifts"], split_indices)
            logits = np.split(outputs["logit"][:, 0], split_indices)
            detections = []
            for index, boxes in enumerate(square_boxes):
                scores = logits[index] - _compute_size_penalties(boxes, images[index])
                detections.append(_suppress_non_maxima(_apply_offsets(boxes, offsets[index]), scores, threshold, 0.5))
        return detections

    def score_crop(self, crop: np.ndarray) -> float:
        """Return O-Net's mean logit for a uint8 RGB crop, ONET_SIZE × ONET_SIZE × 3, and its mirror image."""
        return float(self._runtime("confirm", {"image": np.stack([crop, crop[:, ::-1]])})["logit"].mean())

    def _propose_boxes(self, images: Sequence[np.ndarray], min_face_sizes: Sequence[float]) -> list[Detections]:
        """Run P-Net on one mosaic of all pyramid levels, which is much faster than one call for each level."""
        levels = [
            (image_index, level)
            for image_index, image in enumerate(images)
            for level in _build_pyramid(image, min_face_sizes[image_index])
        ]
        proposals = [[Detections(np.zeros((0, 4)), np.zeros(0))] for _ in images]
        if levels:
            mosaic, corners = _build_mosaic([level for _, level in levels])
            outputs = self._run_pnet(mosaic)
            for (image_index, level), (x, y) in zip(levels, corners, strict=True):
                height, width = ((length + 2 * _PADDING - _WINDOW_SIZE + 3) // 2 for length in level.shape[:2])
                region = np.s_[y // 2 : y // 2 + height, x // 2 : x // 2 + width]
                logits = outputs["logit"][region][..., 0]
                rows, columns = np.nonzero(logits > _PNET_THRESHOLD)
                window_corners = np.stack([columns, rows], axis=1) * 2 - _PADDING
                scale = np.divide(images[image_index].shape[1::-1], level.shape[1::-1])
                windows = np.hstack([window_corners * scale, (window_corners + _WINDOW_SIZE) * scale])
                boxes = _apply_offsets(windows, outputs["shifts"][region][rows, columns])
                proposals[image_index].append(_suppress_non_maxima(boxes, logits[rows, columns], _PNET_THRESHOLD, 0.5))

        detections = []
        for image, level_proposals in zip(images, proposals, strict=True):
            boxes = np.concatenate([proposal.boxes for proposal in level_proposals])
            logits = np.concatenate([proposal.scores for proposal in level_proposals])
            scores = logits - _compute_size_penalties(boxes, image) / 2
            detections.append(_suppress_non_maxima(boxes, scores, _PNET_THRESHOLD, 0.6))
        return detections

    def _run_pnet(self, mosaic: np.ndarray) -> Arrays:
        """Run P-Net on strips of equal size, which fit the CPU's cache and need only one LiteRT memory plan."""
        overlap = _WINDOW_SIZE - 2
        strip_count = -(-len(mosaic) // _STRIP_HEIGHT)
        padded_height = strip_count * _STRIP_HEIGHT + overlap
        padded = cv2.copyMakeBorder(mosaic, 0, padded_height - len(mosaic), 0, 0, cv2.BORDER_CONSTANT)
        outputs = [
            self._runtime("pnet", {"image": padded[None, top : top + _STRIP_HEIGHT + overlap]})
            for top in range(0, strip_count * _STRIP_HEIGHT, _STRIP_HEIGHT)
        ]
        return {name: np.concatenate([output[name][0] for output in outputs]) for name in outputs[0]}


def _build_pyramid(image: np.ndarray, min_face_size: float) -> Iterator[np.ndarray]:
    """Yield successively smaller copies of `image`. In the first, `min_face_size` pixels fill P-Net's window."""
    size = np.array(image.shape[1::-1])
    scale = _WINDOW_SIZE / min_face_size
    level = image
    while size.min() * scale >= _WINDOW_SIZE - _PADDING:
        width, height = np.rint(size * scale).astype(int).tolist()
        # Area averaging is slow, and only a large reduction aliases without it.
        needs_averaging = level.shape[1] >= 2 * width
        level = resize_pixels(level, (width, height)) if needs_averaging else cv2.resize(level, (width, height))
        yield level
        scale *= _PYRAMID_FACTOR


def _build_mosaic(images: Sequence[np.ndarray]) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Pack images into one, tallest first, each with a black border of _PADDING pixels.

    Returns:
        The uint8 RGB mosaic, and the top left corner (x, y) of each image's border. Corners are even, to match
        P-Net's stride.
    """
    sizes = [[(length + 2 * _PADDING + 1) // 2 * 2 for length in image.shape[1::-1]] for image in images]
    mosaic_width = max(width for width, _ in sizes)
    mosaic_height = 0
    corners = [(0, 0)] * len(images)
    free_rectangles: list[tuple[int, int, int, int]] = []
    for index in sorted(range(len(images)), key=lambda index: -sizes[index][1]):
        width, height = sizes[index]
        rectangle = next((free for free in free_rectangles if free[2] >= width and free[3] >= height), None)
        if rectangle is None:
            rectangle = (0, mosaic_height, mosaic_width, height)
            mosaic_height += height
        x, y, free_width, free_height = rectangle
        free_rectangles = [free for free in free_rectangles if free != rectangle]
        free_rectangles.append((x, y + height, free_width, free_height - height))
        free_rectangles.append((x + width, y, free_width - width, height))
        corners[index] = (x, y)

    mosaic = np.zeros((mosaic_height, mosaic_width, 3), np.uint8)
    for image, (x, y) in zip(images, corners, strict=True):
        mosaic[y + _PADDING :, x + _PADDING :][: len(image), : image.shape[1]] = image
    return mosaic, corners


def _extract_crop(image: np.ndarray, square_box: list[float], size: int) -> np.ndarray:
    """Return `square_box` resampled to `size` × `size`. A large box is supersampled to limit aliasing."""
    left, top, right, _ = square_box
    sampled_size = size if right - left < 1.5 * size else 2 * size
    step = (right - left) / sampled_size
    matrix = np.array([[step, 0, left + step / 2 - 0.5], [0, step, top + step / 2 - 0.5]])
    crop = warp_image(image, matrix, (sampled_size, sampled_size))
    return crop if sampled_size == size else resize_pixels(crop, (size, size))


def _compute_size_penalties(boxes: np.ndarray, image: np.ndarray) -> np.ndarray:
    return _SMALL_BOX_PENALTY * (boxes[:, 3] - boxes[:, 1] < _SMALL_BOX_FRACTION * max(image.shape))


def _apply_offsets(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Apply bounding-box regression. `offsets` is N × 4, in units of each box's width and height."""
    return boxes + offsets * (boxes[:, [2, 3, 2, 3]] - boxes[:, [0, 1, 0, 1]])


def _expand_to_squares(boxes: np.ndarray) -> np.ndarray:
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    half_lengths = (boxes[:, 2:] - boxes[:, :2]).max(axis=1, keepdims=True) / 2
    return np.hstack([centres - half_lengths, centres + half_lengths])


def _suppress_non_maxima(boxes: np.ndarray, scores: np.ndarray, min_score: float, max_iou: float) -> Detections:
    """Drop the boxes that score `min_score` or less, or overlap a higher-scoring box by more than `max_iou`."""
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    indices = np.array(cv2.dnn.NMSBoxes(rectangles.tolist(), (scores - min_score).tolist(), 0, max_iou), int)
    return Detections(boxes[indices], scores[indices])
