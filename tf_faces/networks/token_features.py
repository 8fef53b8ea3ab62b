"""The frozen DINOv2 encoder of a lighting head, and the feature network on its output."""

from keras import ops

from tf_faces.inference.lighting_crop import DINOV2_CROP_CONFIG, RESNET_CROP_CONFIG
from tf_faces.networks.blocks import (
    Block,
    LayerStyle,
    Tensor,
    concatenate_channels,
    create_opponent_matrix,
    extract_inner_crop,
)
from tf_faces.networks.dinov2 import GRID_SIZE, TOKEN_WIDTH, DinoV2
from tf_faces.networks.gate import normalise_brightness

_BLOCK_COUNT = 4  # Of DINOv2. A linear probe estimates lighting no better from later blocks.
_CELL_COUNT = 4  # Along each side of the encoder's output.
_CELL_RESOLUTION = 4  # Pixels of the log image along each side of a cell.
_INNER_CROP_SIZE = 96  # Pixels.
_FACE_BRIGHTNESS = 0.55  # The sRGB value to which each face's brightness is normalised for DINOv2.
_MAXIMUM_BRIGHTNESS = 1.3  # The normalised image is clipped to this.
_RGB_TO_OPPONENT = create_opponent_matrix(chroma_scale=3)


class TokenEncoder(Block):
    """The first blocks of the gate's DINOv2, and a low-resolution log image. Weights have their names in the gate."""

    kind = "dinov2"
    prefixes_weight_names = False

    def __init__(self) -> None:
        super().__init__(trainable=False, autocast=False)
        self.backbone = DinoV2()
        while len(self.backbone.blocks) > _BLOCK_COUNT:
            self.backbone.blocks.pop()  # Keras would still track the weights of blocks that a slice omits.

    def call(self, image: Tensor) -> Tensor:
        """Encode the face of each crop as 4 × 4 cells.

        Args:
            image: a batch of sRGB crops in [0, 1], with the geometry of DINOV2_CROP_CONFIG.

        Returns:
            batch × 16 × 432: each cell's mean token, then its 4 × 4 × 3 log pixels.
        """
        face = normalise_brightness(extract_inner_crop(image, DINOV2_CROP_CONFIG, RESNET_CROP_CONFIG, _INNER_CROP_SIZE))
        tokens = self.backbone(ops.minimum(face * _FACE_BRIGHTNESS, _MAXIMUM_BRIGHTNESS))
        token_grid = ops.reshape(tokens[:, 1:], (-1, GRID_SIZE, GRID_SIZE, TOKEN_WIDTH))
        mean_tokens = ops.reshape(_downsample(token_grid, _CELL_COUNT), (-1, _CELL_COUNT**2, TOKEN_WIDTH))
        log_image = ops.matmul(ops.log(_downsample(face, _CELL_COUNT * _CELL_RESOLUTION) + 0.08), _RGB_TO_OPPONENT)
        rows = ops.reshape(log_image, (-1, _CELL_RESOLUTION, _CELL_COUNT, 3 * _CELL_RESOLUTION))
        log_pixels = ops.reshape(ops.swapaxes(rows, 1, 2), (-1, _CELL_COUNT**2, 3 * _CELL_RESOLUTION**2))
        return concatenate_channels(mean_tokens, log_pixels)


class TokenFeatures(Block):
    """A feature network from the output of a `TokenEncoder` to batch × 128."""

    def __init__(self, style: LayerStyle, name: str) -> None:
        super().__init__(name=name)
        self.cells = style.create_dense(32, "cells")
        self.cell_norm = style.create_batch_norm("cell_norm")
        self.face = style.create_dense(128, "face")
        self.face_norm = style.create_batch_norm("face_norm")

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        cells = ops.relu(self.cell_norm(self.cells(ops.reshape(x, (-1, x.shape[-1]))), training=training))
        cells = ops.reshape(cells, (-1, x.shape[1] * cells.shape[-1]))
        return ops.relu(self.face_norm(self.face(cells), training=training))


def _downsample(images: Tensor, size: int) -> Tensor:
    pool_size = images.shape[1] // size
    return ops.average_pool(images, pool_size, pool_size)
