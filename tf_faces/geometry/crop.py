"""The square crop around a face, and the transforms between crop and image coordinates."""

import dataclasses
from collections.abc import Sequence

import cv2
import numpy as np

from tf_faces.geometry.landmarks import compute_bounding_box, compute_roll, mirror_landmarks, rotate_points
from tf_faces.media.image_buffer import Box

# The networks are trained on faces with up to this much roll. A crop is rotated only by the roll beyond it.
ROLL_TOLERANCE_DEGREES = 20.0


@dataclasses.dataclass(frozen=True)
class Crop:
    """A square that is axis-aligned after the image is rotated by -`angle` about its origin.

    Attributes:
        left: the left edge in the rotated image, in pixels.
        top: the top edge in the rotated image, in pixels.
        side_length: in image pixels.
        angle: the clockwise rotation of the square, in degrees.
        unit: the length, in image pixels, that is 1 in crop coordinates: the paper's 2L before truncation. None means
            `side_length`.
    """

    left: float
    top: float
    side_length: float
    angle: float = 0.0
    unit: float | None = None

    @classmethod
    def from_landmarks(
        cls, landmarks: np.ndarray, margin: float, top_extent: float = 1.2, snap_to_pixels: bool = True
    ) -> "Crop":
        """Create the paper's crop.

        Args:
            landmarks: 68 × 2, in image pixels.
            margin: the crop's side length divided by the longer side of the landmarks' bounding box.
            top_extent: the distance from the centre of that box to the crop's top edge, in half side lengths. A value
                above 1 includes more of the forehead.
            snap_to_pixels: whether to truncate the position and size to integers.
        """
        roll = compute_roll(landmarks)
        angle = roll - float(np.clip(roll, -ROLL_TOLERANCE_DEGREES, ROLL_TOLERANCE_DEGREES))
        # float32, as in the reference implementation: the rounding error can change the truncated value.
        left, top, right, bottom = compute_bounding_box(rotate_points(landmarks, -angle)).astype(np.float32)
        exact_half_side = margin * float(max(right - left, bottom - top)) / 2
        convert = int if snap_to_pixels else float
        centre_x = convert((left + right) / 2)
        centre_y = convert((top + bottom) / 2)
        half_side = convert(exact_half_side)
        top_distance = convert(top_extent * exact_half_side)
        return cls(centre_x - half_side, centre_y - top_distance, 2 * half_side, angle, 2 * exact_half_side)

    @classmethod
    def from_centre(cls, centre: np.ndarray, side_length: float, angle: float = 0.0) -> "Crop":
        """Create a crop around `centre`, an (x, y) position in image pixels."""
        x, y = rotate_points(np.asarray(centre), -angle)
        return cls(x - side_length / 2, y - side_length / 2, side_length, angle)

    def apply_jitter(self, rng: np.random.Generator, shift: float, scale: float, degrees: float) -> "Crop":
        """Return a randomly translated, resized and rotated copy.

        Args:
            shift: the maximum translation along each axis, in half side lengths.
            scale: the maximum relative change of the side length.
            degrees: the maximum rotation.
        """
        centre = self.to_image(np.full(2, 0.5)) + rng.uniform(-shift, shift, 2) * self.side_length / 2
        side_length = self.side_length * (1 + rng.uniform(-scale, scale))
        return Crop.from_centre(centre, side_length, self.angle + rng.uniform(-degrees, degrees))

    def to_crop(self, image_points: np.ndarray) -> np.ndarray:
        """Convert ... × 2 points from image pixels to float32 crop coordinates, which span about [0, 1]."""
        offsets = rotate_points(image_points, -self.angle) - (self.left, self.top)
        return offsets.astype(np.float32) / np.float32(self.unit or self.side_length)

    def to_image(self, crop_points: np.ndarray) -> np.ndarray:
        """Convert ... × 2 points from crop coordinates to float32 image pixels."""
        rotated_points = crop_points * (self.unit or self.side_length) + (self.left, self.top)
        return rotate_points(rotated_points, self.angle).astype(np.float32)

    def to_mirrored_crop(self, landmarks: np.ndarray) -> np.ndarray:
        """Convert 68 × 2 landmarks from image pixels to the coordinates of the horizontally flipped crop."""
        offsets = dataclasses.replace(self, unit=1.0).to_crop(landmarks)
        return mirror_landmarks(offsets, self.side_length) / np.float32(self.unit or self.side_length)

    def get_bounds(self, width: int, height: int, region: Sequence[float] = (0, 0, 1, 1)) -> Box:
        """Return the box of the image that contains a region of the crop.

        Args:
            width: of the image, in pixels.
            height: of the image, in pixels.
            region: (left, top, right, bottom), as fractions of the crop's side length.

        Returns:
            The box, expanded to even coordinates and clipped to the image. It is empty if the region is outside.
        """
        unit_corners = np.array([(x, y) for x in region[::2] for y in region[1::2]])
        corners = unit_corners * self.side_length + (self.left, self.top)
        half_box = compute_bounding_box(rotate_points(corners, self.angle)) / 2
        box = 2 * np.r_[np.floor(half_box[:2]), np.ceil(half_box[2:])]
        left, top, right, bottom = np.clip(box, 0, (width, height) * 2).astype(int).tolist()
        return left, top, right, bottom

    def get_matrix(
        self, size: int, origin: tuple[float, float] = (0, 0), zoom: tuple[float, float] = (1, 1)
    ) -> np.ndarray:
        """Return the 2 × 3 affine matrix from the crop's pixel indices to those of a resized region of the image.

        Args:
            size: the crop's resolution, in pixels.
            origin: the (x, y) position of the region's top left corner in the image.
            zoom: the (x, y) factors by which the region was resized.
        """
        pixel_size = self.side_length / size
        axes = rotate_points(np.eye(2) * pixel_size, self.angle) * zoom
        first_pixel_centre = rotate_points(np.array([self.left, self.top]) + pixel_size / 2, self.angle)
        return np.column_stack([axes.T, (first_pixel_centre - origin) * zoom - 0.5])

    def extract_crop(self, image: np.ndarray, size: int) -> np.ndarray:
        """Sample the crop from `image` bilinearly, at size × size pixels. Pixels outside the image are 0."""
        return warp_image(image, self.get_matrix(size), (size, size))


def warp_image(
    image: np.ndarray, matrix: np.ndarray, size: tuple[int, int], border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    """Resample an image bilinearly.

    Args:
        matrix: the 2 × 3 affine matrix from output pixel indices to those of `image`.
        size: the output's (width, height).
        border: OpenCV's border mode, for positions outside `image`.
    """
    return cv2.warpAffine(image, matrix, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, borderMode=border)
