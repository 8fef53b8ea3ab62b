"""The `face` signature: from a photo and a detector's rectangle to that face's refined gain, in one graph."""

import numpy as np
from keras import ops

from tf_faces.detection.landmark_crop import LANDMARK_CROP_SIZE
from tf_faces.export.crop_ops import CropTransform
from tf_faces.export.graph_backend import GraphBackend, GraphCrops
from tf_faces.inference.config import MINIMUM_CORRECTED_FACE_SIZE, NEIGHBOUR_COUNT
from tf_faces.inference.face_corrector import CorrectionSettings, FaceCorrector
from tf_faces.networks.blocks import Tensor, Tensors
from tf_faces.networks.cascade_gate import CascadeGate
from tf_faces.networks.gate import Gate
from tf_faces.networks.generator import Generator
from tf_faces.networks.landmark_network import LandmarkNetwork
from tf_faces.networks.network import Network
from tf_faces.networks.postprocessing import PostProcessor

PADDING_PIXEL_COORDINATE = -1e7  # The landmark coordinate of an absent neighbour, in pixels: outside any photo.
_INITIAL_CROP_SCALE = 1.25  # The first landmark crop's side length, relative to the rectangle's longer side.
_INITIAL_ANGLES = np.radians([0, 90, -90]).astype(np.float32)  # The rotations at which the first fit is tried.
_ANGLE_PENALTIES = np.array([0, 4, 4], np.float32)  # Subtracted from those fits' logits, as most faces are upright.
_FIT_ITERATION_COUNT = 4  # Further fits. A caller's rectangle can be less accurate than the library's detections.
_MINIMUM_FACE_LOGIT = -0.85  # The landmark network's logit below which the rectangle contains no face.


class FacePipeline(Network):
    """Every network of a shadow export: it fits a face's landmarks, and runs `FaceCorrector` on them.

    The `inputs` of its methods are those of the signature: `photo`, uint8 sRGB of height × width × 3, and the scalars
    `strength`, `fill` and `force`, which `CorrectionSettings` describes.
    """

    kind = "whole_face"
    crop_network: Network  # The network of the signatures on crops. As an attribute, its weights are exported too.

    def __init__(
        self,
        landmark_network: LandmarkNetwork,
        gate: Gate | CascadeGate,
        generator: Generator,
        postprocessor: PostProcessor,
    ) -> None:
        super().__init__()
        self.landmarks = landmark_network
        self.gate = gate
        self.generator = generator
        self.finisher = postprocessor
        self.built = True

    def freeze(self) -> None:
        self.generator.freeze()

    def serve_face(self, inputs: Tensors) -> Tensors:
        """Compute the gain of the face in `inputs["box"]`, which is (x, y, width, height) in pixels.

        Returns:
            `excess`, the gain minus 1, size × size × 3; `offset`, of the same shape and always 0; and `matrix`, the
            2 × 3 affine map from their pixels to the photo's.
        """
        landmarks, is_face = self.fit_landmarks(inputs["photo"], inputs["box"])
        other_landmarks = ops.full((NEIGHBOUR_COUNT, 68, 2), PADDING_PIXEL_COORDINATE)
        gain_minus_one, crop, _ = self.compute_gain(inputs, landmarks, is_face, other_landmarks)
        size = ops.shape(gain_minus_one)[0]
        # Not 0 * gain_minus_one: the LiteRT converter folds that into a constant of unknown rank, and then fails.
        offset = ops.zeros((size, size, 3))
        return {"excess": gain_minus_one, "offset": offset, "matrix": crop.get_matrix(ops.cast(size, "float32"))}

    def fit_landmarks(self, photo: Tensor, rectangle: Tensor) -> tuple[Tensor, Tensor]:
        """Fit landmarks to the face in `rectangle`, which is (x, y, width, height) in pixels.

        Returns:
            The 68 × 2 landmarks in pixels, and whether they belong to a face that is large enough to correct.
        """

        def fit_in_crop(crop: CropTransform) -> tuple[Tensor, Tensor]:
            outputs = self.landmarks.predict_with_mirror({"image": crop.extract_crop(photo, LANDMARK_CROP_SIZE)})
            return crop.to_image(outputs["landmarks"][0]), outputs["face"][0, 0]

        def refine_fit(_: Tensor, fit: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            return fit_in_crop(CropTransform.create_landmark_crop(fit[0]))

        centre = rectangle[:2] + rectangle[2:] / 2
        side_length = _INITIAL_CROP_SCALE * ops.maximum(ops.max(rectangle[2:]), 1)
        fits = [fit_in_crop(CropTransform.from_centre(centre, side_length, angle)) for angle in _INITIAL_ANGLES]
        candidates, logits = zip(*fits, strict=True)
        best_index = ops.top_k(ops.stack(logits) - _ANGLE_PENALTIES, 1)[1][0]
        initial_landmarks = ops.take(ops.stack(candidates), best_index, axis=0)
        landmarks, logit = ops.fori_loop(0, _FIT_ITERATION_COUNT, refine_fit, (initial_landmarks, logits[0]))
        width, height = ops.unstack(ops.max(landmarks, axis=0) - ops.min(landmarks, axis=0))
        is_large_enough = width * height >= MINIMUM_CORRECTED_FACE_SIZE**2
        return landmarks, ops.logical_and(logit > _MINIMUM_FACE_LOGIT, is_large_enough)

    def compute_gain(
        self, inputs: Tensors, landmarks: Tensor, is_face: Tensor, other_landmarks: Tensor
    ) -> tuple[Tensor, CropTransform, Tensor]:
        """Run `FaceCorrector` on one face.

        Args:
            inputs: the photo and the settings.
            landmarks: 68 × 2, in pixels.
            is_face: a boolean scalar. If it is false, the gain is 1 everywhere.
            other_landmarks: NEIGHBOUR_COUNT × 68 × 2, in pixels, padded with PADDING_PIXEL_COORDINATE.

        Returns:
            The gain minus 1, size × size × 3 for a size in REFINER_SIZES; the square of the photo that it covers; and
            the gate's logit.
        """
        crops = GraphCrops(inputs["photo"], landmarks, other_landmarks, self.generator.config)
        face_weight = ops.cast(is_face, "float32")
        settings = CorrectionSettings(inputs["strength"] * face_weight, inputs["fill"] * face_weight, inputs["force"])
        corrector = FaceCorrector(GraphBackend(self.gate, self.generator, self.finisher))
        log_gain, logit = corrector.correct_face(crops, settings)
        return ops.exp(log_gain[0]) - 1, crops.crop, logit
