"""Training examples from real photos without ground truth. Their targets are pseudo-labels of the two log gains."""

import dataclasses
import functools
from collections.abc import Callable

import cv2
import numpy as np

from tf_faces.geometry import mean_face
from tf_faces.geometry.crop import ROLL_TOLERANCE_DEGREES, Crop, warp_image
from tf_faces.geometry.crop_config import LOG_EPSILON, CropConfig
from tf_faces.geometry.images import apply_log_gain, blur_image, smoothstep, to_rgb
from tf_faces.geometry.landmarks import compute_face_size
from tf_faces.geometry.maps import draw_hull_mask
from tf_faces.synthesis.examples import Example, render_example
from tf_faces.synthesis.headwear import estimate_headwear_mask
from tf_faces.synthesis.portraits import Portrait, PortraitSampler
from tf_faces.synthesis.pseudo_labels import PseudoLabeler, get_labelled_skin_mask
from tf_faces.synthesis.scene import Scene
from tf_faces.synthesis.target_exposure import SKIN_PERCENTILE, compute_excess_log_gain, compute_target_exposure

Arrays = dict[str, np.ndarray]
Rng = np.random.Generator
# From a crop and its landmarks in crop units to a generator's log gain, at the generator's resolution.
LogGainPredictor = Callable[[np.ndarray, np.ndarray], np.ndarray]

LABEL_STRIDE = 4  # Pseudo-labels are unreliable at a finer scale than this many pixels of the crop.
MAXIMUM_FILL_LOG_GAIN = 1.15  # A larger gain would amplify chroma noise.
_BACKGROUND_PROBABILITY = 0.6  # That a photo's black border is replaced by another portrait.
_SHADOWED_LOG_GAIN = 0.2  # The log gain from which skin counts as shadowed.
_BEARD_LOG_GAIN = 0.3  # Below the nose, a symmetric darkening beyond this may be a beard.
_MONOCHROME_TOLERANCE = 0.02  # An example whose channels differ by less than this on average has gray targets.
_LENS_LOG_GAIN = 0.55  # Both cheeks are darker than this just below the eyes if the face has sunglasses.
_LENS_CONTRAST = 0.3  # They are also darker than the forehead by this, unlike under a brim.
_NOSE_INDEX = 33  # The landmark at the base of the nose.
_CHIN_INDEX = 8  # The landmark at the tip of the chin.


@dataclasses.dataclass(frozen=True)
class _Labels:
    """The pseudo-labels of one portrait. All have its size; the log gains have three channels."""

    shadow_log_gain: np.ndarray
    fill_log_gain: np.ndarray
    skin_mask: np.ndarray
    head_mask: np.ndarray  # The face and the neck, without headwear. Both gains are 0 outside it.
    face_mask: np.ndarray  # Where the mean face gives a label.
    hat_mask: np.ndarray  # The headwear next to the forehead, which is the most easily mistaken for shadowed skin.

    def map_arrays(self, transform: Callable[[np.ndarray], np.ndarray]) -> "_Labels":
        return _Labels(**{name: transform(array) for name, array in vars(self).items()})


class RealLightSampler:
    """Samples real faces under a cast shadow or in hard light.

    Args:
        labeler: compares a face with the mean evenly lit face.
        backgrounds: portraits that replace a photo's black border.
        crop_config: the crop of the examples, and of `teacher`.
        teacher: an earlier generator. It corrects a cast shadow twice, and `labeler` then adds what it left.
    """

    def __init__(
        self,
        labeler: PseudoLabeler,
        backgrounds: PortraitSampler,
        crop_config: CropConfig,
        teacher: LogGainPredictor | None = None,
    ) -> None:
        self._labeler = labeler
        self._backgrounds = backgrounds
        self._crop_config = crop_config
        self._teacher = teacher
        self._get_labels = functools.lru_cache(maxsize=2000)(self._compute_labels)

    def __call__(self, rng: Rng, portrait: Portrait, has_cast_shadow: bool) -> tuple[Example, Arrays]:
        """Augment one photo.

        Returns:
            An example whose `clean` is its input, and the targets at LABEL_STRIDE: the log gains `rough_change` and
            `rough_fill`, and their loss weights `rough_weight` and `rough_fill_weight`.
        """
        size = self._crop_config.size
        labels = self._get_labels(portrait, has_cast_shadow)
        if rng.random() < 0.5:
            portrait = portrait.flip_horizontally()
            labels = labels.map_arrays(lambda array: cv2.flip(array, 1))
        crop = self._sample_crop(rng, portrait)
        labels = labels.map_arrays(lambda array: crop.extract_crop(array, size))
        portrait = portrait.extract_crop(crop, size)
        scene = Scene.sample_original_lighting(rng, portrait)
        if rng.random() < _BACKGROUND_PROBABILITY:
            portrait = self._replace_border(rng, portrait)
        example = render_example(rng, portrait, scene, None)

        shadow_log_gain, attenuation = _apply_target_exposure(example.shadowed, labels)
        outside_mask = 1 - labels.head_mask
        targets = {
            "rough_change": shadow_log_gain,
            "rough_fill": labels.fill_log_gain,
            "rough_weight": 4 * labels.face_mask + labels.head_mask + 1.5 * outside_mask + 4 * labels.hat_mask,
            "rough_fill_weight": 5 * labels.skin_mask + labels.face_mask + outside_mask + 2 * labels.hat_mask,
        }
        if np.ptp(example.shadowed[::8, ::8], axis=2).mean() < _MONOCHROME_TOLERANCE:
            targets |= {name: to_rgb(targets[name][..., 1]) for name in ("rough_change", "rough_fill")}
        label_shape = (size // LABEL_STRIDE,) * 2
        targets = {
            name: np.atleast_3d(cv2.resize(target, label_shape, interpolation=cv2.INTER_AREA))
            for name, target in targets.items()
        }
        return dataclasses.replace(example, fill=None, attenuation=attenuation), targets

    def _sample_crop(self, rng: Rng, portrait: Portrait) -> Crop:
        maximum_roll = ROLL_TOLERANCE_DEGREES * rng.random()
        return self._crop_config.get_crop(portrait.landmarks).apply_jitter(rng, 0.08, 0.1, maximum_roll)

    def _replace_border(self, rng: Rng, portrait: Portrait) -> Portrait:
        """Most of these photos are tightly cropped. The network must not identify them by their black border."""
        background = self._backgrounds.draw_sample(rng)
        background = background.extract_crop(self._sample_crop(rng, background), self._crop_config.size)
        photo_mask = cv2.erode((portrait.rgba[..., 0] > 0).astype(np.float32), np.ones((5, 5), np.uint8))
        photo_mask = np.maximum(blur_image(photo_mask, 1), draw_hull_mask(portrait.landmarks, photo_mask.shape))
        rgba = cv2.blendLinear(portrait.rgba, background.rgba, photo_mask, 1 - photo_mask)
        return dataclasses.replace(portrait, rgba=rgba)

    def _compute_labels(self, portrait: Portrait, has_cast_shadow: bool) -> _Labels:
        image = portrait.rgba[..., :3] * np.float32(1 / 255)
        size = len(image)
        face_size = compute_face_size(portrait.landmarks)
        is_in_photo = cv2.dilate(image.max(axis=2), np.ones((3, 3), np.uint8)) > 0
        person_mask = portrait.rgba[..., 3] * np.float32(1 / 255) * is_in_photo
        hat_mask = person_mask * estimate_headwear_mask(portrait)
        head_mask = person_mask - hat_mask
        skin_mask = mean_face.warp_to_face(get_labelled_skin_mask(), portrait.landmarks, size) * head_mask
        face_mask = np.maximum(draw_hull_mask(portrait.landmarks, image.shape) * head_mask, skin_mask)
        face_mask = blur_image(face_mask, face_size / 60)

        shadow_log_gain = np.zeros_like(image)
        if has_cast_shadow and self._teacher:
            shadow_log_gain = self._run_teacher(self._teacher, image, portrait.landmarks)
        corrected = cv2.convertScaleAbs(np.maximum(apply_log_gain(image, shadow_log_gain), 0), alpha=255)
        corrected_portrait = dataclasses.replace(portrait, rgba=np.dstack([corrected, portrait.rgba[..., 3]]))
        residual = self._labeler.estimate_log_gain(corrected_portrait)
        shadow_residual, fill_log_gain = (
            mean_face.warp_to_face(part, portrait.landmarks, size)
            for part in _split_log_gain(residual, has_cast_shadow)
        )
        shadow_log_gain += blur_image(shadow_residual, face_size / 50) * to_rgb(face_mask)
        shadow_log_gain -= to_rgb(compute_excess_log_gain(shadow_log_gain[..., 1]))
        shadow_log_gain += _compute_chroma_correction(image, shadow_log_gain, skin_mask, face_size)
        lens_mask = _estimate_lens_mask(self._labeler.estimate_log_gain(portrait)[..., 1])
        support = to_rgb(head_mask * (1 - mean_face.warp_to_face(lens_mask, portrait.landmarks, size)))
        return _Labels(shadow_log_gain * support, fill_log_gain * support, skin_mask, head_mask, face_mask, hat_mask)

    def _run_teacher(self, teacher: LogGainPredictor, image: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """Return the summed log gain of two passes, at the size of `image`. One pass leaves part of a real shadow."""
        crop = self._crop_config.get_crop(landmarks)
        size = self._crop_config.size
        crop_image = crop.extract_crop(image, size)
        crop_landmarks = crop.to_crop(landmarks)
        log_gain = teacher(crop_image, crop_landmarks)
        log_gain = log_gain + teacher(np.clip(apply_log_gain(crop_image, log_gain), 0, 1), crop_landmarks)
        return warp_image(log_gain, cv2.invertAffineTransform(crop.get_matrix(size)), image.shape[1::-1])


def _split_log_gain(log_gain: np.ndarray, has_cast_shadow: bool) -> tuple[np.ndarray, np.ndarray]:
    """Split a pseudo-label into the cast shadow's log gain and the fill light's.

    The gain is attributed to the cast shadow where it is large, above the nose and symmetric.

    Args:
        log_gain: mean_face.SIZE × mean_face.SIZE × 3, in the mean face's coordinates.
        has_cast_shadow: if False, all of the gain is fill light.
    """
    green_gain = np.maximum(log_gain[..., 1], 0.01)
    y = np.arange(mean_face.SIZE, dtype=np.float32)[:, None]
    nose_y, chin_y = mean_face.get_landmarks_2d()[[_NOSE_INDEX, _CHIN_INDEX], 1].tolist()
    symmetry = np.minimum(green_gain[:, ::-1] / green_gain, 1)
    beard_gain = smoothstep(y, nose_y - 4, nose_y + 2) * np.maximum(symmetry * green_gain - _BEARD_LOG_GAIN, 0)
    light_fraction = 1 - beard_gain / green_gain
    shadow_fraction = smoothstep(green_gain, 0.2, 0.45) * (1 - smoothstep(y, nose_y, chin_y)) * has_cast_shadow
    shadow_fraction *= light_fraction * (0.4 + 0.6 * symmetry)
    fill_fraction = light_fraction - shadow_fraction
    fill_fraction /= np.maximum(1, fill_fraction * green_gain / MAXIMUM_FILL_LOG_GAIN)
    return log_gain * to_rgb(shadow_fraction), log_gain * to_rgb(fill_fraction)


def _estimate_lens_mask(green_gain: np.ndarray) -> np.ndarray:
    """Return the mask of dark sunglasses on the mean face, given the green channel of the face's pseudo-label."""
    landmarks = mean_face.get_landmarks_2d()
    y, x = np.indices(green_gain.shape, np.float32)
    eye_centres = [landmarks[36:42].mean(axis=0), landmarks[42:48].mean(axis=0)]
    cheek_gain = min(np.median(green_gain[np.hypot(x - cx, y - cy - 6) < 4]) for cx, cy in eye_centres)
    centre_x, brow_y = landmarks[21:23].mean(axis=0)
    forehead_gain = float(np.median(green_gain[np.hypot(x - centre_x, y - brow_y + 3) < 4]))
    if cheek_gain < max(_LENS_LOG_GAIN, forehead_gain + _LENS_CONTRAST):
        return np.zeros_like(green_gain)
    distance = np.minimum(*(np.hypot((x - cx) / 15, (y - cy - 1) / 11) for cx, cy in eye_centres))
    return (1 - smoothstep(distance, 0.8, 1.15)).astype(np.float32)


def _compute_chroma_correction(
    image: np.ndarray, log_gain: np.ndarray, skin_mask: np.ndarray, face_size: float
) -> np.ndarray:
    """Return the log gain that moves the chroma of the brightened skin toward that of the unclipped lit skin."""
    log_corrected = np.log(image + LOG_EPSILON) + log_gain
    chroma = log_corrected - to_rgb(log_corrected.mean(axis=2))
    shadow_mask = smoothstep(log_gain[..., 1], 0.5 * _SHADOWED_LOG_GAIN, 2 * _SHADOWED_LOG_GAIN)
    lit_mask = skin_mask * (1 - shadow_mask) * (1 - smoothstep(image[..., 1], 0.8, 0.92))
    lit_area = float(lit_mask.sum())
    lit_chroma = np.tensordot(lit_mask, chroma, 2) / (lit_area + 1e-3)
    weights = to_rgb(skin_mask * shadow_mask)
    sigma = face_size / 12  # Wide enough that lips and eyes keep their own colour.
    difference = blur_image((lit_chroma - chroma) * weights, sigma) / (blur_image(weights, sigma) + 0.02)
    confidence = min(lit_area / (0.04 * face_size**2), 1)
    return (0.85 * confidence * np.clip(difference, -0.5, 0.5) * to_rgb(shadow_mask)).astype(np.float32)


def _apply_target_exposure(image: np.ndarray, labels: _Labels) -> tuple[np.ndarray, float]:
    """Return the shadow's log gain at the target exposure of the augmented `image`, and the attenuation."""
    is_skin = labels.skin_mask > 0.7
    green = image[..., 1][is_skin]
    green_gain = labels.shadow_log_gain[..., 1][is_skin]
    is_shadowed = green_gain > _SHADOWED_LOG_GAIN
    if not is_shadowed.any():
        return labels.shadow_log_gain, 0.0
    lit_level = min(float(np.percentile(apply_log_gain(green, green_gain), SKIN_PERCENTILE)), 1.0)
    shadow_level = float(np.percentile(green[is_shadowed], SKIN_PERCENTILE))
    exposure = compute_target_exposure(lit_level, shadow_level, float(is_shadowed.mean()))
    if not exposure.attenuation:
        return labels.shadow_log_gain, 0.0
    # The gain from the shadowed skin to the lit skin, with its tint, so that darkened skin takes the shadow's hue.
    full_log_gain = np.median(labels.shadow_log_gain[is_skin][is_shadowed], axis=0)
    darkening = exposure.attenuation * full_log_gain * labels.head_mask[..., None]
    # Skin that neither gain reaches, such as an ear in the shadow, must not become darker than the face.
    brightness = apply_log_gain(image[..., 1], labels.shadow_log_gain[..., 1])
    darkening *= smoothstep(blur_image(brightness, 1), 0.35 * lit_level, 0.65 * lit_level)[..., None]
    return (labels.shadow_log_gain - darkening).astype(np.float32), exposure.attenuation
