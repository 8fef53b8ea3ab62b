"""A detected or supplied face."""

import dataclasses

import numpy as np

from tf_faces.geometry.landmarks import compute_bounding_box

# Two faces are duplicates if their intersection exceeds this fraction of the smaller bounding box.
_DUPLICATE_OVERLAP_FRACTION = 0.55


@dataclasses.dataclass(frozen=True, eq=False)
class Face:
    """A face, in pixel coordinates of the image as it is displayed."""

    landmarks: np.ndarray
    """68 × 2 float32, x then y, in the iBUG order."""
    confidence: float = 1.0
    """The probability that this is a face, in [0, 1]. It is 1 for supplied landmarks."""

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The landmarks' bounding rectangle: x, y, width and height."""
        left, top, right, bottom = np.rint(compute_bounding_box(self.landmarks)).astype(int).tolist()
        return left, top, right - left, bottom - top

    def scale_landmarks(self, factor: float) -> "Face":
        """Return this face in an image that is resized by `factor`."""
        return Face(self.landmarks * factor, self.confidence)

    def is_duplicate_of(self, other: "Face") -> bool:
        """Return whether most of the smaller face's bounding box lies in that of the larger."""
        box = compute_bounding_box(self.landmarks)
        other_box = compute_bounding_box(other.landmarks)
        intersection_size = np.minimum(box[2:], other_box[2:]) - np.maximum(box[:2], other_box[:2])
        smaller_area = min((box[2:] - box[:2]).prod(), (other_box[2:] - other_box[:2]).prod())
        return bool(np.maximum(intersection_size, 0).prod() > _DUPLICATE_OVERLAP_FRACTION * smaller_area)


def remove_duplicate_faces(faces: list[Face]) -> list[Face]:
    """Return `faces` in order, without those that duplicate an earlier one."""
    unique_faces: list[Face] = []
    for face in faces:
        if not any(face.is_duplicate_of(other) for other in unique_faces):
            unique_faces.append(face)
    return unique_faces
