import cv2
import numpy as np

from tf_faces.geometry.images import compute_log_gain
from tf_faces.networks.blocks import LayerStyle
from tf_faces.networks.presets import from_preset


def test_bundled_refiner_has_no_dead_layer(monkeypatch, shadowed, clean):
    refiner = from_preset("refiner")
    active_fractions = []
    apply_activation = LayerStyle.apply_activation

    def record_activation(style, x):
        active_fractions.append(np.mean(np.array(x) > 0))
        return apply_activation(style, x)

    monkeypatch.setattr(LayerStyle, "apply_activation", record_activation)
    image = shadowed[:256, :256] / np.float32(255)
    log_gain = cv2.GaussianBlur(compute_log_gain(image, clean[:256, :256] / np.float32(255)), (0, 0), 2)
    refined = refiner({"image": image[None], "change": log_gain[None]})["change"][0]

    assert len(active_fractions) == len(refiner.downsamplers) + len(refiner.encoders) + len(refiner.decoders)
    assert min(active_fractions) > 0.001, active_fractions
    assert np.abs(refined - log_gain).max() > 0.01
