"""The `photo` signature: from a photo and rectangles to the corrected photo.

It is the graph version of `inference.compositing`. It needs ops that LiteRT lacks, so only a SavedModel has it.
"""

import tensorflow as tf

from tf_faces.export.crop_ops import UNIT_SQUARE_CORNERS, CropTransform
from tf_faces.export.face_signature import PADDING_PIXEL_COORDINATE, FacePipeline
from tf_faces.geometry.crop_config import LOG_EPSILON
from tf_faces.inference.config import NEIGHBOUR_COUNT
from tf_faces.networks.blocks import Tensor, Tensors

_SAME_FACE_DISTANCE = 0.1  # The mean landmark distance, relative to the face's size, up to which two fits are one face.


def serve_photo(pipeline: FacePipeline, inputs: Tensors) -> Tensors:
    """Correct the face in each rectangle.

    Args:
        pipeline: the networks.
        inputs: those of `FacePipeline`, and `boxes`, faces × 4, each (x, y, width, height) in pixels. An empty
            `boxes` can have any shape.

    Returns:
        See `correct_photo`.
    """
    boxes = inputs["boxes"]
    boxes = tf.cond(tf.size(boxes) > 0, lambda: tf.ensure_shape(boxes, (None, 4)), lambda: tf.zeros((0, 4)))
    landmarks, is_face = tf.map_fn(
        lambda rectangle: pipeline.fit_landmarks(inputs["photo"], rectangle),
        boxes,
        fn_output_signature=(tf.TensorSpec((68, 2)), tf.TensorSpec((), tf.bool)),
    )
    return correct_photo(pipeline, inputs, landmarks, is_face)


def correct_photo(pipeline: FacePipeline, inputs: Tensors, landmarks: Tensor, is_face: Tensor) -> Tensors:
    """Correct the faces whose landmarks are given.

    Args:
        pipeline: the networks.
        inputs: those of `FacePipeline`.
        landmarks: faces × 68 × 2, in pixels.
        is_face: one boolean for each set of landmarks. False ignores that set.

    Returns:
        `photo`, corrected, as uint8 sRGB of height × width × 3; and `probability`, the gate's probability of a cast
        shadow for each set of landmarks, which is 0 where `is_face` is false.
    """
    photo = inputs["photo"]

    def correct_next_face(index: Tensor, result: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        other_landmarks = _select_neighbours(landmarks[index], tf.boolean_mask(landmarks, is_face))
        gain_minus_one, crop, logit = pipeline.compute_gain(inputs, landmarks[index], is_face[index], other_landmarks)
        has_gain = tf.reduce_any(gain_minus_one != 0)
        new_result = tf.cond(has_gain, lambda: _apply_gain(photo, result, gain_minus_one, crop), lambda: result)
        return index + 1, new_result, tf.tensor_scatter_nd_update(logits, [[index]], [logit])

    face_count = tf.shape(landmarks)[0]
    initial_state = (0, photo, tf.zeros((face_count,)))
    _, result, logits = tf.while_loop(lambda index, *_: index < face_count, correct_next_face, initial_state)
    return {"photo": result, "probability": tf.where(is_face, tf.sigmoid(logits), 0.0)}


def _select_neighbours(landmarks: Tensor, all_landmarks: Tensor) -> Tensor:
    """Return the padded landmarks of the NEIGHBOUR_COUNT nearest other faces. Two rectangles can contain one face."""
    distances = tf.reduce_mean(tf.abs(all_landmarks - landmarks), axis=(1, 2))
    face_size = tf.reduce_max(tf.reduce_max(landmarks, axis=0) - tf.reduce_min(landmarks, axis=0))
    is_other = distances > _SAME_FACE_DISTANCE * face_size
    neighbours = tf.gather(tf.boolean_mask(all_landmarks, is_other), tf.argsort(tf.boolean_mask(distances, is_other)))
    shape = (NEIGHBOUR_COUNT, 68, 2)
    neighbours = tf.concat([neighbours, tf.fill(shape, PADDING_PIXEL_COORDINATE)], axis=0)
    return tf.ensure_shape(neighbours[:NEIGHBOUR_COUNT], shape)


def _apply_gain(photo: Tensor, result: Tensor, gain_minus_one: Tensor, crop: CropTransform) -> Tensor:
    """Add one face's correction to `result`. Where two corrections overlap, only the larger is applied.

    Args:
        photo: the original, uint8 height × width × 3.
        result: `photo` with the previous faces corrected.
        gain_minus_one: size × size × 3.
        crop: the square of the photo that the gain covers.
    """
    # The region that contains the crop. These coordinates are (y, x).
    corners = crop.to_image(UNIT_SQUARE_CORNERS)[:, ::-1]
    photo_shape = tf.shape(photo)[:2]
    start = tf.clip_by_value(tf.cast(tf.reduce_min(corners, axis=0), tf.int32), 0, photo_shape - 1)
    end = tf.clip_by_value(tf.cast(tf.reduce_max(corners, axis=0), tf.int32) + 1, start + 1, photo_shape)

    size = tf.cast(tf.shape(gain_minus_one)[0], tf.float32)
    crop_to_photo = tf.concat([crop.get_matrix(size), [[0, 0, 1]]], axis=0)
    crop_to_region = crop_to_photo - tf.pad(tf.cast(start[::-1, None], tf.float32), [(0, 1), (2, 0)])
    region_gain_minus_one = tf.raw_ops.ImageProjectiveTransformV3(
        images=gain_minus_one[None],
        transforms=tf.reshape(tf.linalg.inv(crop_to_region), (1, 9))[:, :8],
        output_shape=end - start,
        fill_value=0,
        interpolation="BILINEAR",
    )[0]

    original = tf.cast(photo[start[0] : end[0], start[1] : end[1]], tf.float32)
    previous = tf.cast(result[start[0] : end[0], start[1] : end[1]], tf.float32)
    corrected = tf.round(tf.clip_by_value(original + (original + 255 * LOG_EPSILON) * region_gain_minus_one, 0, 255))
    is_larger = tf.abs(corrected - original) > tf.abs(previous - original)
    region = tf.cast(tf.where(is_larger, corrected, previous), tf.uint8)
    return tf.raw_ops.TensorStridedSliceUpdate(input=result, begin=start, end=end, strides=[1, 1], value=region)
