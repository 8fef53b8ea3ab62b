"""Loading and sampling portraits with landmarks."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tf_faces.errors import InputError
from tf_faces.geometry import head
from tf_faces.geometry.crop import Crop
from tf_faces.geometry.landmark_files import find_sidecar, read_landmarks
from tf_faces.geometry.landmarks import add_forehead, compute_face_size, mirror_landmarks
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.geometry.portrait_directories import MARGIN, MASK_SUFFIX, list_portrait_paths
from tf_faces.media.image_buffer import resize_pixels
from tf_faces.media.opencv_reader import read_with_opencv

_CACHE_PIXELS = 250_000_000  # 2 GB of decoded portraits.


@dataclasses.dataclass(frozen=True, eq=False)
class Portrait:
    """A square image of one head."""

    rgba: np.ndarray  # size × size × 4, uint8 sRGB. The fourth channel is the person mask.
    depth: np.ndarray  # size × size: the distance toward the camera, in face sizes.
    landmarks: np.ndarray  # 68 × 2, in pixels.
    angle: float = 0.0  # Set by `load_portrait`: the angle of its crop in the file, in degrees clockwise.

    @functools.cached_property
    def skin_colour(self) -> np.ndarray:
        """The median sRGB colour of the face, in [0, 1]."""
        face_pixels = self.rgba[draw_hull_mask(self.landmarks, self.rgba.shape) > 0][::7, :3]
        return np.median(face_pixels, axis=0) / 255 if len(face_pixels) else np.full(3, 0.5)

    @property
    def face_mask(self) -> np.ndarray:
        """size × size, float32: 1 on the face and forehead, else 0."""
        return draw_hull_mask(add_forehead(self.landmarks), self.depth.shape)

    def flip_horizontally(self) -> "Portrait":
        width = self.depth.shape[1]
        return Portrait(cv2.flip(self.rgba, 1), cv2.flip(self.depth, 1), mirror_landmarks(self.landmarks, width))

    def rotate_head(self, degrees: float) -> "Portrait":
        """Return a copy with the head rotated about the vertical axis, toward the image's right."""
        height = self.depth * compute_face_size(self.landmarks)
        (rgba, depth), landmarks = head.rotate_head([self.rgba, self.depth], height, self.landmarks, degrees)
        return Portrait(rgba, depth, landmarks)

    def extract_crop(self, crop: Crop, size: int) -> "Portrait":
        """Return `crop` of this portrait, at size × size pixels."""
        landmarks = crop.to_crop(self.landmarks) * size
        return Portrait(crop.extract_crop(self.rgba, size), crop.extract_crop(self.depth, size), landmarks)


def load_portrait(path: Path, face_pixels: int) -> Portrait:
    """Load the square around the head in an image. Without a mask file, the person mask is estimated.

    Args:
        face_pixels: the face size that training needs, in pixels. A larger face is downscaled to 1.15 times this.
    """
    image = read_with_opencv(path, cv2.IMREAD_COLOR_RGB)
    landmark_path = find_sidecar(path)
    if image is None or landmark_path is None:
        raise InputError(f"{path}: not a readable image with landmarks")
    landmarks = read_landmarks(landmark_path)[0]
    mask_path = path.with_name(path.stem + MASK_SUFFIX)
    mask = read_with_opencv(mask_path, cv2.IMREAD_GRAYSCALE) if mask_path.exists() else None
    zoom = min(1.0, 1.15 * face_pixels / np.ptp(landmarks, axis=0).max())
    image = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    landmarks = landmarks * zoom
    if mask is None:
        mask = (255 * head.estimate_person_mask(landmarks, image.shape)).astype(np.uint8)
    rgba = np.dstack([image, resize_pixels(mask, (image.shape[1], image.shape[0]))])
    crop = Crop.from_landmarks(landmarks, MARGIN)
    size = int(crop.side_length)
    landmarks = Crop(crop.left, crop.top, size, crop.angle).to_crop(landmarks) * size
    return Portrait(crop.extract_crop(rgba, size), head.estimate_head_depth(landmarks, size), landmarks, crop.angle)


class PortraitSampler:
    """Samples portraits, and caches them decoded.

    Args:
        directories: of prepared portraits. Each directory is equally likely, whatever its size.
        face_pixels: see `load_portrait`.
        balance_skin: whether to oversample dark skin, by rejecting up to 70% of light-skinned portraits.
    """

    def __init__(self, directories: Sequence[Path], face_pixels: int, balance_skin: bool = True) -> None:
        self._paths_by_directory = [list_portrait_paths(directory) for directory in directories]
        self._balance_skin = balance_skin
        cache = functools.lru_cache(maxsize=_CACHE_PIXELS // (2 * face_pixels) ** 2)
        self._load_portrait = cache(functools.partial(load_portrait, face_pixels=face_pixels))

    def draw_sample(self, rng: np.random.Generator) -> Portrait:
        paths = self._paths_by_directory[rng.integers(len(self._paths_by_directory))]
        while True:
            portrait = self._load_portrait(paths[rng.integers(len(paths))])
            if not self._balance_skin or rng.random() < np.interp(portrait.skin_colour[1], (0.3, 0.48), (1, 0.3)):
                return portrait
