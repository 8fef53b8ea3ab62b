import cv2
import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from tf_faces.errors import InputError
from tf_faces.networks.mobilenet import FEATURE_SCALE, MobileNet

TIMM_MODEL_NAME = "timm/mobilenetv3_large_100.ra_in1k"


def compute_timm_features(weights, rgb):
    """Run timm's forward pass up to stride 16 in NumPy, using only the names and shapes of its weights."""

    def apply_conv(x, name, norm=None, stride=1):
        kernel = weights[f"{name}.weight"]
        kernel_size = kernel.shape[-1]
        windows = np.lib.stride_tricks.sliding_window_view(
            np.pad(x, [(0, 0), *[(kernel_size // 2,) * 2] * 2]), (kernel_size,) * 2, (1, 2)
        )
        subscripts = "chwij,cxij->chw" if "dw" in name else "chwij,ocij->ohw"
        y = np.einsum(subscripts, windows[:, ::stride, ::stride], kernel)
        if norm is None:
            return y + weights[f"{name}.bias"][:, None, None]
        parts = ("weight", "bias", "running_mean", "running_var")
        gamma, beta, mean, variance = (weights[f"{norm}.{part}"][:, None, None] for part in parts)
        return (y - mean) / np.sqrt(variance + 1e-5) * gamma + beta

    def apply_hard_sigmoid(x):
        return np.clip(x / 6 + 0.5, 0, 1)

    x = apply_conv(((rgb - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1), "conv_stem", "bn1", 2)
    x = x * apply_hard_sigmoid(x)
    x = x + apply_conv(
        np.maximum(apply_conv(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"), 0), "blocks.0.0.conv_pw", "blocks.0.0.bn2"
    )
    for stage, index in ((stage, i) for stage, count in enumerate((2, 3, 4, 2), 1) for i in range(count)):
        name = f"blocks.{stage}.{index}"
        y = x
        for part, norm, stride in (("conv_pw", "bn1", 1), ("conv_dw", "bn2", 2 if index == 0 and stage < 4 else 1)):
            y = apply_conv(y, f"{name}.{part}", f"{name}.{norm}", stride)
            y = y * apply_hard_sigmoid(y) if stage > 2 else np.maximum(y, 0)
        if f"{name}.se.conv_reduce.weight" in weights:
            squeezed = np.maximum(apply_conv(y.mean(axis=(1, 2), keepdims=True), f"{name}.se.conv_reduce"), 0)
            y = y * apply_hard_sigmoid(apply_conv(squeezed, f"{name}.se.conv_expand"))
        x = apply_conv(y, f"{name}.conv_pwl", f"{name}.bn3") + (x if index else 0)
    return x.transpose(1, 2, 0)


def test_load_pretrained_reproduces_timm_features(data, clean):
    """The `data` fixture skips this test, and its download, unless TF_FACES_DATA is set."""
    encoder = MobileNet()
    rgb = cv2.resize(clean, (64, 64)) / np.float32(255)
    encoder.load_pretrained(TIMM_MODEL_NAME)
    weights = safetensors.numpy.load_file(huggingface_hub.hf_hub_download(TIMM_MODEL_NAME, "model.safetensors"))
    np.testing.assert_allclose(
        encoder(rgb[None])[-1][0], FEATURE_SCALE * compute_timm_features(weights, rgb), atol=1e-3
    )


def test_load_pretrained_rejects_other_architecture(tmp_path):
    safetensors.numpy.save_file({"other": np.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="cannot load MobileNetV3"):
        MobileNet().load_pretrained(str(tmp_path / "other.safetensors"))
