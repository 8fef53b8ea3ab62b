"""From the generator's coarse log gain to the log gain that is applied to a photo, in the library and in exports.

The steps are: suppress noise, refine, and mask.
"""

from typing import Self

import numpy as np
from keras import ops

from tf_faces.geometry.images import apply_log_gain, smoothstep
from tf_faces.inference.config import FILL_SIZE, NEIGHBOUR_COUNT, REFINER_SIZES, TILE_SIZE
from tf_faces.inference.tuning import TUNING
from tf_faces.networks.blocks import Tensor, Tensors, compute_luma, resize_images
from tf_faces.networks.face_masks import add_forehead_points, compute_signed_distance
from tf_faces.networks.network import Network, Signature
from tf_faces.networks.refiner import Refiner
from tf_faces.runtime.model_file import ModelFile

_NOISE_MAP_SIZE = 128  # The side length at which the magnitude of a gain is measured.
_MASK_SIZE = 64  # The side length of the border and neighbour masks.
_GREYSCALE_TOLERANCE = 1 / 255  # A crop whose channels differ by less than this on average is greyscale.


class PostProcessor(Network):
    """The refiner and the fixed steps around it, for one face at a time.

    Inputs of both `refine_` methods:
        image: 1 × side × side × 3, the sRGB crop in [0, 1].
        change: the generator's shadow log gain, resized to `image`.
        landmarks: 1 × 68 × 2, in crop units.
        others: NEIGHBOUR_COUNT × 68 × 2, the landmarks of the nearest other faces, in crop units.

    Outputs:
        change: the final log gain, with the shape of `image`.
    """

    kind = Refiner.kind

    def __init__(self, refiner: Refiner) -> None:
        super().__init__()
        self.refiner = refiner
        self.built = True

    @classmethod
    def from_file(cls, model_file: ModelFile) -> Self:
        return cls(Refiner.from_file(model_file))

    def refine_shadow_gain(self, inputs: Tensors) -> Tensors:
        log_gain = self.refiner({"image": inputs["image"], "change": _suppress_noise(inputs["change"])})["change"]
        return {"change": _mask_log_gain(log_gain, inputs)}

    def refine_fill_gain(self, inputs: Tensors) -> Tensors:
        """Refine one more input, `fill`: the generator's fill log gain, which applies after `change`."""
        brightened = apply_log_gain(inputs["image"], inputs["change"], ops.exp)
        # A small gain is reduced further, so that skin that is already lit stays as it is.
        onset_weight = ops.clip(compute_luma(inputs["fill"]) / TUNING.fill_onset, 0, 1)
        fill_log_gain = _suppress_noise(inputs["fill"] * onset_weight)
        residual = self.refiner({"image": brightened, "change": fill_log_gain})["change"] - fill_log_gain
        return {"change": _mask_log_gain(fill_log_gain + TUNING.fill_refiner_weight * onset_weight * residual, inputs)}

    def get_runtime_signatures(self) -> dict[str, Signature]:
        landmark_shapes = {"landmarks": (1, 68, 2), "others": (NEIGHBOUR_COUNT, 68, 2)}

        def get_image_shapes(size: int, *names: str) -> dict[str, tuple[int, ...]]:
            return dict.fromkeys(names, (1, size, size, 3))

        signatures: dict[str, Signature] = {
            f"shadow{size}": (self.refine_shadow_gain, get_image_shapes(size, "image", "change") | landmark_shapes)
            for size in REFINER_SIZES
        }
        fill_shapes = get_image_shapes(FILL_SIZE, "image", "change", "fill") | landmark_shapes
        signatures["fill"] = (self.refine_fill_gain, fill_shapes)
        signatures["tile"] = (lambda inputs: self.refiner(inputs), get_image_shapes(TILE_SIZE, "image", "change"))
        return signatures


def _mask_log_gain(log_gain: Tensor, inputs: Tensors) -> Tensor:
    mask = (1 - _compute_neighbour_mask(inputs["landmarks"], inputs["others"])) * _create_border_window()
    teeth_mask = _compute_teeth_mask(log_gain, inputs["landmarks"])
    mask = resize_images(mask, _NOISE_MAP_SIZE) * (1 - teeth_mask)
    return _preserve_greyscale(log_gain, inputs["image"]) * resize_images(mask, log_gain.shape[1])


def _suppress_noise(log_gain: Tensor) -> Tensor:
    magnitude = ops.abs(compute_luma(resize_images(log_gain, _NOISE_MAP_SIZE)))
    return log_gain * resize_images(smoothstep(magnitude, *TUNING.noise_range, ops.clip), log_gain.shape[1])


def _create_border_window() -> np.ndarray:
    """Return 1 × _MASK_SIZE × _MASK_SIZE × 1, which falls from 1 to 0 at the crop's border."""
    positions = np.linspace(0, 1, _MASK_SIZE, dtype=np.float32)
    end_fade = smoothstep(1 - positions, 0, TUNING.border_width)
    vertical = smoothstep(positions, 0, TUNING.top_border_width) * end_fade
    horizontal = end_fade[::-1] * end_fade
    return np.outer(vertical, horizontal)[None, ..., None]


def _compute_neighbour_mask(landmarks: Tensor, neighbour_landmarks: Tensor) -> Tensor:
    """Return 1 × _MASK_SIZE × _MASK_SIZE × 1, which is 1 inside a neighbouring face and outside this face."""
    face_distance = compute_signed_distance(add_forehead_points(landmarks), _MASK_SIZE)
    neighbour_distances = compute_signed_distance(
        add_forehead_points(neighbour_landmarks, TUNING.neighbour_scale), _MASK_SIZE
    )
    distance = ops.minimum(ops.max(neighbour_distances, axis=0, keepdims=True), -face_distance)
    return smoothstep(distance, -TUNING.neighbour_edge_width, TUNING.neighbour_edge_width, ops.clip)


def _compute_teeth_mask(log_gain: Tensor, landmarks: Tensor) -> Tensor:
    """Return the fraction of a darkening gain to drop in the open mouth, which the generator treats as skin."""
    distance = compute_signed_distance(landmarks[:, 60:68], _NOISE_MAP_SIZE) * _NOISE_MAP_SIZE
    darkening = -compute_luma(resize_images(log_gain, _NOISE_MAP_SIZE))
    mouth_mask = ops.clip(distance / TUNING.mouth_edge_width + TUNING.mouth_outline_weight, 0, 1)
    return TUNING.teeth_weight * mouth_mask * smoothstep(darkening, *TUNING.noise_range, ops.clip)


def _preserve_greyscale(log_gain: Tensor, image: Tensor) -> Tensor:
    """Remove the chroma of `log_gain` if `image` is greyscale."""
    thumbnail = resize_images(image, _MASK_SIZE)
    channel_difference = ops.mean(ops.abs(thumbnail[..., 1:] - thumbnail[..., :2]))
    has_colour = ops.cast(channel_difference >= _GREYSCALE_TOLERANCE, "float32")
    luma = compute_luma(log_gain)
    return luma + has_colour * (log_gain - luma)
