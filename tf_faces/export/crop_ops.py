"""The graph version of `geometry.crop` and `geometry.crop_reader`: the square around a face, and its pixels.

Points are ... × 2, as (x, y). In crop units, the square spans 0 to 1.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from keras import ops

from tf_faces.detection.landmark_crop import LANDMARK_CROP_SCALE
from tf_faces.geometry.crop import ROLL_TOLERANCE_DEGREES
from tf_faces.geometry.crop_config import CropConfig
from tf_faces.geometry.landmarks import EYES, MOUTH
from tf_faces.networks.blocks import Tensor

UNIT_SQUARE_CORNERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)], np.float32)
_BOX_FILTER_WIDTH = 1.35  # In output pixels. It approximates `read_crop`'s antialiasing for large reductions.


class CropTransform(NamedTuple):
    """A rotated square in an image.

    Attributes:
        corner: the top left corner in pixels, in the image's coordinates rotated by -`angle`.
        side_length: in pixels of the image.
        angle: in radians.
    """

    corner: Tensor
    side_length: Tensor
    angle: Tensor

    @classmethod
    def from_centre(cls, centre: Tensor, side_length: Tensor, angle: Tensor) -> Self:
        return cls(_rotate_points(centre, -angle) - side_length / 2, side_length, angle)

    @classmethod
    def from_landmarks(cls, landmarks: Tensor, crop_config: CropConfig) -> Self:
        """Return the equivalent of `crop_config.get_crop(landmarks)`, for 68 × 2 landmarks in pixels."""
        roll = _compute_roll(landmarks)
        roll_tolerance = float(np.radians(ROLL_TOLERANCE_DEGREES))
        angle = roll - ops.clip(roll, -roll_tolerance, roll_tolerance)
        centre, extent = _compute_bounding_square(landmarks, angle)
        corner_offset = _truncate_values(crop_config.margin * extent / 2 * np.array([1, crop_config.lift], np.float32))
        return cls(_truncate_values(centre) - corner_offset, 2 * corner_offset[0], angle)

    @classmethod
    def create_landmark_crop(cls, landmarks: Tensor) -> Self:
        """Return the equivalent of `compute_landmark_crop(landmarks)`: the crop that the landmark network reads."""
        angle = _compute_roll(landmarks)
        centre, extent = _compute_bounding_square(landmarks, angle)
        return cls(centre - LANDMARK_CROP_SCALE * extent / 2, LANDMARK_CROP_SCALE * extent, angle)

    def to_crop(self, points: Tensor) -> Tensor:
        """Convert points from the image's pixels to crop units."""
        return (_rotate_points(points, -self.angle) - self.corner) / self.side_length

    def to_image(self, points: Tensor) -> Tensor:
        """Convert points from crop units to the image's pixels."""
        return _rotate_points(points * self.side_length + self.corner, self.angle)

    def get_matrix(self, size: Tensor) -> Tensor:
        """Return the 2 × 3 affine map from the pixel indexes of a `size` × `size` crop to those of the image."""
        pixel_centres = np.array([[0.5, 0.5], [1.5, 0.5], [0.5, 1.5]], np.float32)
        origin, right, below = ops.unstack(self.to_image(pixel_centres / size))
        return ops.stack([right - origin, below - origin, origin - 0.5], axis=1)

    def extract_crop(self, photo: Tensor, size: int) -> Tensor:
        """Resample the square. Each output pixel is a weighted sum of n × n bilinear samples.

        Up to a reduction by the factor n, the samples reproduce `read_crop`'s filter. That matters, because the
        networks amplify small differences in their input. Above it, they form a box filter that approximates it.

        Args:
            photo: uint8 sRGB, height × width × 3.
            size: the output's side length.

        Returns:
            Float sRGB in [0, 1], 1 × size × size × 3, black outside the photo.
        """
        sample_count = 4 if size <= 128 else 2  # n: for each output pixel, along each axis.
        reduction = self.side_length / size
        steps = (np.arange(size, dtype=np.float32)[:, None] + 0.5) / size
        top_edge, left_edge = (self.to_image(steps * axis) for axis in np.eye(2, dtype=np.float32))
        origin = self.to_image(ops.zeros((1, 2)))
        start, end = self._compute_bounds(photo)
        box_width = _BOX_FILTER_WIDTH * ops.sqrt(ops.relu(ops.square(reduction) - 1))
        box_offsets = (np.arange(sample_count, dtype=np.float32)[:, None] + 0.5) / sample_count - 0.5
        uses_box = ops.cast(reduction >= sample_count, "float32")

        def compute_taps(axis: int) -> tuple[Tensor, Tensor]:
            """Return the positions and weights along one axis, both n × pixels. Both filters are separable."""
            centres = ops.reshape(top_edge[None, :, axis] + left_edge[:, None, axis] - origin[0, axis], (-1,))
            positions, weights = _compute_filter_taps(centres, reduction, start[axis], end[axis])
            if sample_count == 2:
                positions, weights = _merge_tap_pairs(positions, weights)
            positions = uses_box * (centres - 0.5 + box_width * box_offsets) + (1 - uses_box) * positions
            return positions, uses_box / sample_count + (1 - uses_box) * weights

        # The pixels are the last axis of every tensor: a CPU broadcasts along a short last axis several times slower.
        (x, x_weights), (y, y_weights) = compute_taps(0), compute_taps(1)
        samples = _sample_bilinear(photo, x, y)
        if sample_count == 4:
            samples = ops.floor(samples + 0.5)  # `read_crop` rounds the halved photo to uint8.
        channels = ops.sum(samples * _combine_axes(x_weights, y_weights, ops.multiply), axis=1)
        return ops.reshape(ops.transpose(channels), (1, size, size, 3)) / 255

    def _compute_bounds(self, photo: Tensor) -> tuple[Tensor, Tensor]:
        """Return the top left and bottom right corners of the box that `Crop.get_bounds` returns."""
        height, width, _ = ops.shape(photo)
        photo_size = ops.cast(ops.stack([width, height]), "float32")
        corners = self.to_image(UNIT_SQUARE_CORNERS)
        start = 2 * ops.floor(ops.min(corners, axis=0) / 2)
        end = 2 * ops.ceil(ops.max(corners, axis=0) / 2)
        return ops.minimum(ops.relu(start), photo_size), ops.minimum(ops.relu(end), photo_size)


def _compute_filter_taps(centres: Tensor, reduction: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """Express the steps of `read_crop` as four taps on one axis, for a `reduction` below 4.

    `read_crop` halves a region if `reduction` is at least 2, blurs it with a 3 × 3 kernel, and interpolates it
    bilinearly. One output pixel therefore depends on 4 × 4 pixels of that region. A bilinear sample of the photo at
    the centre of a halved pixel equals that pixel.

    Args:
        centres: the output pixels' centres in the photo, along this axis.
        reduction: the photo's pixels for each output pixel.
        start: the region's first coordinate in the photo.
        end: its last.

    Returns:
        The taps' fractional pixel indexes in the photo, and their weights. Both are 4 × pixels.
    """
    halving_factor = 1 + ops.cast(reduction >= 2, "float32")
    extent = ops.maximum(end - start, 1)
    pixel_count = ops.ceil(extent / halving_factor)
    pixel_size = extent / pixel_count
    last_index = pixel_count - 1

    remaining_reduction = reduction / halving_factor
    sigma = 0.25 + 0.2 * remaining_reduction
    falloff = ops.exp(-0.5 / ops.square(sigma)) * ops.cast(remaining_reduction > 1.25, "float32")
    # The blur's three weights, on the first three taps.
    blur_kernel = ops.reshape(ops.stack([falloff, 1.0, falloff, 0.0]) / (1 + 2 * falloff), (4, 1))

    def compute_inside_mask(indexes: Tensor) -> Tensor:
        return ops.cast(indexes >= 0, "float32") * ops.cast(indexes <= last_index, "float32")

    coordinates = (centres - start) / pixel_size - 0.5
    lower_index = ops.floor(coordinates)
    fraction = coordinates - lower_index
    lower_weight = (1 - fraction) * compute_inside_mask(lower_index)
    upper_weight = fraction * compute_inside_mask(lower_index + 1)
    weights = blur_kernel * lower_weight + ops.flip(blur_kernel, 0) * upper_weight

    tap_indexes = lower_index + np.arange(-1, 3, dtype=np.float32)[:, None]
    reflected_indexes = ops.relu(last_index - ops.abs(last_index - ops.abs(tap_indexes)))  # The blur's border mode.
    return start + (reflected_indexes + 0.5) * pixel_size - 0.5, weights


def _merge_tap_pairs(positions: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Replace each pair of taps on adjacent pixels with one bilinear sample between them. The first axis is halved."""
    pair_weights = weights[::2] + weights[1::2]
    fraction = weights[1::2] / ops.maximum(pair_weights, 1e-12)
    return positions[::2] + fraction * (positions[1::2] - positions[::2]), pair_weights


def _sample_bilinear(image: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Interpolate an image at each combination of n fractional columns and n rows. The result is 0 outside it.

    Only the gathered pixels are converted to float, so the cost does not depend on the image's size.

    Args:
        image: height × width × 3.
        x: n × pixels, the fractional column indexes.
        y: n × pixels, the fractional row indexes.

    Returns:
        3 × n² × pixels.
    """
    height, width, _ = ops.shape(image)
    pixels = ops.reshape(image, (-1, 3))

    def compute_neighbours(positions: Tensor, length: Tensor, stride: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Return the offset in `pixels` and the weight of the two pixels around each position."""
        neighbours = []
        for index in (ops.floor(positions), ops.floor(positions) + 1):
            clipped_index = ops.minimum(ops.relu(index), ops.cast(length - 1, "float32"))
            weight = (1 - ops.abs(positions - index)) * ops.cast(ops.equal(index, clipped_index), "float32")
            neighbours.append((ops.cast(clipped_index, "int32") * stride, weight))
        return neighbours

    result = 0.0
    columns = compute_neighbours(x, width, 1)
    for (x_offset, x_weight), (y_offset, y_weight) in itertools.product(columns, compute_neighbours(y, height, width)):
        values = ops.transpose(ops.take(pixels, _combine_axes(x_offset, y_offset, ops.add), axis=0), (2, 0, 1))
        result += ops.cast(values, "float32") * _combine_axes(x_weight, y_weight, ops.multiply)
    return result


def _combine_axes(x: Tensor, y: Tensor, operation: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Apply `operation` to each pair of rows of two n × pixels tensors. Returns n² × pixels."""
    return ops.reshape(operation(x[None], y[:, None]), (x.shape[0] * y.shape[0], -1))


def _rotate_points(points: Tensor, angle: Tensor) -> Tensor:
    x = points[..., 0]
    y = points[..., 1]
    cosine = ops.cos(angle)
    sine = ops.sin(angle)
    return ops.stack([x * cosine - y * sine, x * sine + y * cosine], axis=-1)


def _compute_roll(landmarks: Tensor) -> Tensor:
    """Return the face's in-plane rotation, in radians. It is 0 if the mouth is directly below the eyes."""
    eyes_to_mouth = ops.mean(landmarks[MOUTH], axis=0) - ops.mean(landmarks[EYES], axis=0)
    return ops.arctan2(-eyes_to_mouth[0], eyes_to_mouth[1])


def _compute_bounding_square(landmarks: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centre and the longer side of the bounding box of `landmarks`, after rotating them by -`angle`."""
    upright_landmarks = _rotate_points(landmarks, -angle)
    minimum = ops.min(upright_landmarks, axis=0)
    maximum = ops.max(upright_landmarks, axis=0)
    return (minimum + maximum) / 2, ops.max(maximum - minimum)


def _truncate_values(values: Tensor) -> Tensor:
    return ops.cast(ops.cast(values, "int32"), "float32")
