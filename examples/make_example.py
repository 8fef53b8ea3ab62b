"""Draw the example photo: scikit-image's astronaut, with a hand's shadow from our synthesis."""

import dataclasses
from pathlib import Path

import numpy as np
from skimage import data

import tf_faces
from tf_faces.geometry.landmarks import rotate_points
from tf_faces.media.photo_writer import write_photo
from tf_faces.media.still_image import Photo
from tf_faces.synthesis.video_shadows import cast_shadow, sample_named_shadow

pixels = data.astronaut()[:300, 76:376]
photo = Photo.from_array(pixels)
(face,) = tf_faces.find_faces(pixels)
shadow = dataclasses.replace(
    sample_named_shadow("hand", np.random.default_rng(4)),
    centre=np.array([0.62, 0.55]),
    axes=rotate_points(np.eye(2), 50),
    penumbra=(0.007, 0.013),
    colour=np.array([0.2, 0.21, 0.27]),
)
cast_shadow(photo, face.landmarks, shadow)
write_photo(photo, Path(__file__).with_name("astronaut_synthetic_shadow.png"))
