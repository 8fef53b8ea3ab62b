"""Silhouettes of objects that cast shadows. Each is centred on a square that is two face crops wide."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from tf_faces.errors import InputError
from tf_faces.geometry.landmarks import rotate_points
from tf_faces.media.opencv_reader import read_with_opencv
from tf_faces.synthesis.noise import sample_perlin_noise

Rng = np.random.Generator


class Canvas:
    """A square uint8 mask whose (x, y) coordinates range from -1 to 1. A face is about 0.6 wide."""

    def __init__(self, size: int) -> None:
        self.pixels = np.zeros((size, size), np.uint8)

    def fill_polygon(self, points: np.ndarray) -> None:
        cv2.fillPoly(self.pixels, [self._to_fixed_point(points)], (255,), cv2.LINE_AA, shift=4)

    def draw_polyline(self, points: np.ndarray, width: float) -> None:
        thickness = max(1, round(width * len(self.pixels) / 2))
        cv2.polylines(self.pixels, [self._to_fixed_point(points)], False, (255,), thickness, cv2.LINE_AA, shift=4)

    def _to_fixed_point(self, points: np.ndarray) -> np.ndarray:
        """Convert to pixel coordinates with 4 fractional bits."""
        return ((points + 1) * len(self.pixels) * 8).astype(np.int32)


def _compute_direction(degrees: float) -> np.ndarray:
    """Return the unit vector that is `degrees` clockwise from up."""
    return rotate_points(np.array([0.0, -1.0]), degrees)


def _create_superellipse(x_radius: float, y_radius: float, squareness: float = 1.0) -> np.ndarray:
    """Return 40 × 2 points around the origin. A `squareness` of 1 gives an ellipse."""
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.sign(circle) * np.abs(circle) ** (1 / squareness) * (x_radius, y_radius)


def _draw_hand(canvas: Canvas, rng: Rng) -> None:
    palm = np.array([0, 0.2])
    finger_spacing_degrees = rng.uniform(1, 17)
    canvas.fill_polygon(_create_superellipse(0.16, 0.19, 1.4) + palm)
    canvas.draw_polyline(np.array([palm, (rng.uniform(-0.3, 0.3), 1.2)]), 0.22)
    for finger_index, length in enumerate((0.28, 0.33, 0.3, 0.23)):
        knuckle = np.array([0.08 * finger_index - 0.12, 0.07])
        direction = _compute_direction((finger_index - 1.5) * finger_spacing_degrees + rng.normal(0, 3))
        extension = 0.3 if rng.random() < 0.2 else 1
        canvas.draw_polyline(np.array([knuckle, knuckle + direction * length * extension]), rng.uniform(0.05, 0.07))
    canvas.draw_polyline(np.array([palm + 0.06, palm + 0.35 * _compute_direction(-rng.uniform(30, 80))]), 0.08)


def _draw_phone(canvas: Canvas, rng: Rng) -> None:
    half_width = rng.uniform(0.08, 0.2)
    half_height = rng.uniform(0.18, 0.4)
    canvas.fill_polygon(_create_superellipse(half_width, half_height, 7))
    if rng.random() < 0.6:  # The arm.
        canvas.draw_polyline(np.array([(0, 0.8 * half_height), (rng.uniform(-0.5, 0.5), 1.2)]), 0.22)


def _draw_pen(canvas: Canvas, rng: Rng) -> None:
    for _ in range(rng.integers(1, 3)):
        start = rng.uniform(-0.2, 0.2, 2) - (0, 0.2)
        end = start + 1.2 * _compute_direction(rng.normal(180, 25))
        canvas.draw_polyline(np.array([start, end]), rng.uniform(0.015, 0.09))


def _draw_brim(canvas: Canvas, rng: Rng) -> None:
    y_radius = rng.uniform(0.4, 0.8)
    canvas.fill_polygon(_create_superellipse(rng.uniform(0.35, 0.9), y_radius, rng.uniform(1, 1.8)) - (0, y_radius))


def _draw_visor(canvas: Canvas, rng: Rng) -> None:
    """Draw a straight edge or a corner, as of a car's visor, a wall or a sheet of paper."""
    edge_degrees = float(rng.choice((0, 30, 90, 90)))
    canvas.fill_polygon(np.array([(0, 0), *(3 * _compute_direction(angle) for angle in (-90, -20, edge_degrees))]))


def _draw_leaves(canvas: Canvas, rng: Rng) -> None:
    leaf_length = rng.uniform(0.08, 0.3)
    t = np.linspace(0, 1, 7)
    half_leaf = np.stack([rng.uniform(0.12, 0.35) * np.sin(np.pi * t**0.8), -t], axis=1)
    leaf = np.concatenate([half_leaf, half_leaf[::-1] * (-1, 1)]) * leaf_length
    for _ in range(rng.integers(1, 5)):
        origin = rng.uniform(-0.35, 0.35, 2)
        twig = origin + np.outer(t - 0.3, _compute_direction(rng.uniform(0, 360))) * rng.uniform(0.4, 1)
        canvas.draw_polyline(twig + rng.normal(0, 0.01, twig.shape), rng.uniform(0.008, 0.03))
        for position in twig[rng.integers(0, 7, rng.integers(2, 9))]:
            canvas.fill_polygon(position + rotate_points(leaf, rng.uniform(0, 360)) * rng.uniform(0.6, 1.2))


def _draw_blinds(canvas: Canvas, rng: Rng) -> None:
    pitch = rng.uniform(0.09, 0.35)
    slat = np.array([(-1, 0), (1, 0), (1, 1), (-1, 1)]) * (1, pitch * rng.uniform(0.25, 0.7))
    for y in np.arange(-1, 1, pitch):
        canvas.fill_polygon(slat + np.array([0, y]))


def _draw_blob(canvas: Canvas, rng: Rng) -> None:
    vertex_count = rng.integers(3, 14)
    angles = (np.arange(vertex_count) + rng.uniform(0, 0.8, vertex_count)) * 2 * np.pi / vertex_count
    radii = rng.uniform(0.1, 0.45) * rng.uniform(0.45, 1.2, vertex_count)
    canvas.fill_polygon(np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii[:, None])


def _draw_thresholded_noise(canvas: Canvas, rng: Rng) -> None:
    noise = sample_perlin_noise(rng, 96, int(rng.integers(3, 10)), 3, rng.uniform(0.05, 0.7))
    canvas.pixels[cv2.resize(noise, canvas.pixels.shape) > rng.uniform(-0.2, 0.3)] = 255


def _draw_spots(canvas: Canvas, rng: Rng) -> None:
    """Draw fingertips or small leaves, whose shadows resemble the shading beside the nose, eyes and mouth."""
    for centre in rng.normal(0, 0.22, (rng.integers(5, 24), 2)):
        radius = rng.uniform(0.022, 0.07)
        spot = _create_superellipse(radius * rng.uniform(0.5, 1), radius * rng.uniform(1, 1.8), rng.uniform(0.6, 1.3))
        canvas.fill_polygon(centre + rotate_points(spot, rng.uniform(0, 180)))


# Each shape's drawing function and sampling probability.
SHAPES: dict[str, tuple[Callable[[Canvas, Rng], None], float]] = {
    "hand": (_draw_hand, 0.14),
    "phone": (_draw_phone, 0.08),
    "pen": (_draw_pen, 0.09),
    "brim": (_draw_brim, 0.1),
    "visor": (_draw_visor, 0.13),
    "leaves": (_draw_leaves, 0.12),
    "blinds": (_draw_blinds, 0.03),
    "blob": (_draw_blob, 0.1),
    "dapple": (_draw_thresholded_noise, 0.11),
    "spots": (_draw_spots, 0.1),
}


def draw_shape(name: str, rng: Rng, size: int) -> np.ndarray:
    """Return a random silhouette of the shape `name` in SHAPES: size × size, float32, 1 where it blocks the light."""
    canvas = Canvas(size)
    draw, _ = SHAPES[name]
    draw(canvas, rng)
    return canvas.pixels * np.float32(1 / 255)


class OccluderSampler:
    """Samples silhouettes.

    Args:
        directory: custom silhouettes, as images that are white on the object. If given, they are half of the samples.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self._paths: list[Path] = []
        if directory:
            self._paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in (".png", ".jpg"))
            if not self._paths:
                raise InputError(f"{directory} has no .png or .jpg silhouettes")

    def draw_sample(self, rng: Rng, size: int) -> tuple[str, np.ndarray]:
        """Return a shape's name (a key of SHAPES, or `custom`) and its silhouette: size × size, float32 in [0, 1]."""
        if self._paths and rng.random() < 0.5:
            path = self._paths[rng.integers(len(self._paths))]
            image = read_with_opencv(path, cv2.IMREAD_GRAYSCALE)
            if image is None:
                raise InputError(f"{path}: not a readable silhouette")
            resized = cv2.resize(image, (size // 2, size // 2), interpolation=cv2.INTER_AREA)
            return "custom", np.pad(resized * np.float32(1 / 255), (size // 4, size - size // 2 - size // 4))
        name = str(rng.choice(list(SHAPES), p=[probability for _, probability in SHAPES.values()]))
        silhouette = draw_shape(name, rng, size)
        if rng.random() < 0.45:  # A network easily misses a small shadow beside a large one.
            small_shape = draw_shape(str(rng.choice(["pen", "spots", "leaves"], p=[0.4, 0.45, 0.15])), rng, size)
            silhouette = np.maximum(silhouette, np.rot90(small_shape, int(rng.integers(4))))
        return name, silhouette
