"""The crop geometry of a network's input. `--help` imports this module, so it does not import NumPy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from tf_faces.geometry.crop import Crop

LOG_EPSILON = 0.02  # Added to sRGB values before a ratio or logarithm, so that the gain of a black pixel is finite.


class CropConfig:
    """The base of the network configs that define a crop.

    Attributes:
        size: the crop's resolution, in pixels.
        margin: the crop's side length in the image, divided by the longer side of the landmarks' bounding box.
        lift: the top extent: the distance from the centre of that box to the crop's top edge, in half side lengths.
    """

    size: int
    margin: float
    lift: float

    @property
    def face_size(self) -> int:
        """The longer side of the landmarks' bounding box, in crop pixels."""
        return round(self.size / self.margin)

    def get_crop(self, landmarks: "np.ndarray", snap_to_pixels: bool = True) -> "Crop":
        """Return the crop around 68 × 2 `landmarks` in image pixels. See `Crop.from_landmarks`."""
        from tf_faces.geometry.crop import Crop

        return Crop.from_landmarks(landmarks, self.margin, self.lift, snap_to_pixels)
