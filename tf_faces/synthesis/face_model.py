"""The ICT Face Model (Li et al. 2020), read from ICT-FaceKit's published layout, and ray casting of its heads."""

import dataclasses
import json
from pathlib import Path

import cv2
import numpy as np
from scipy import sparse

from tf_faces.errors import InputError
from tf_faces.geometry import mean_face
from tf_faces.geometry.crop import Crop

# The prefixes of the materials that are rendered. They exclude eyelashes and tear film.
_OPAQUE_MATERIALS = ("M_Face", "M_BackHead", "M_GumsTongue", "M_Teeth", "M_Sclera")
_FAR_DISTANCE = 10.0  # From the head to the ray origins, and to the background, in face widths.


@dataclasses.dataclass(frozen=True)
class HeadView:
    """The geometry at each pixel of a square crop."""

    normals: np.ndarray  # size × size × 3, with x to the right, y up and z toward the camera.
    height: np.ndarray  # size × size: the distance toward the camera, in pixels.
    mean_face_positions: np.ndarray  # size × size × 2: the same point on the mean face, in face widths, with y down.
    head_mask: np.ndarray  # size × size: 1 on the head, else 0.
    landmarks: np.ndarray  # 68 × 2, in pixels.


class FaceModel:
    """A linear model of head shape. Lengths are in face widths.

    Args:
        directory: ICT-FaceKit, or its FaceXModel directory.
    """

    def __init__(self, directory: Path) -> None:
        if (directory / "FaceXModel").is_dir():
            directory = directory / "FaceXModel"
        try:
            indices = json.loads((directory / "vertex_indices.json").read_bytes())
            neutral = _read_vertices(directory / "generic_neutral_mesh.obj")
            self.landmark_indices = np.array(indices["idx_to_landmark_verts"])
            width = np.ptp(neutral[self.landmark_indices, 0])
            offsets = {path.stem: (_read_vertices(path) - neutral) / width for path in sorted(directory.glob("*.obj"))}
            self.triangles = _read_triangles(directory / "generic_neutral_mesh.obj")
            self.identities = np.stack([offset for name, offset in offsets.items() if name.startswith("identity")])
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{directory} is not ICT-FaceKit's FaceXModel directory") from error
        self.expressions = {name: offsets[name] for name in indices["expressions"] if name in offsets}
        landmarks = neutral[self.landmark_indices]
        self.neutral = (neutral - np.array([0, landmarks[:, 1].mean(), landmarks[0, 2]], np.float32)) / width
        corners = self.triangles.ravel()
        # vertices × triangles: 1 where the vertex is a corner of the triangle.
        self._incidence = sparse.csr_array(
            (np.ones(len(corners), np.float32), (corners, np.arange(len(corners)) // 3)),
            (len(neutral), len(self.triangles)),
        )

    def sample_vertices(self, rng: np.random.Generator) -> np.ndarray:
        """Return the n × 3 vertices of a head with a random identity and expression."""
        # The variance exceeds the model's own, since its few scans cover only part of the population.
        identity = rng.standard_normal(len(self.identities), np.float32) * rng.uniform(1, 1.5)
        vertices = self.neutral + np.tensordot(identity, self.identities, 1)
        weights: dict[str, float] = {}
        for name, offsets in self.expressions.items():  # The left and right variants share a weight.
            maximum = 0.35 if name.startswith("jaw") else 1
            weight = weights.setdefault(name.split("_")[0], maximum * rng.random() * (rng.random() < 0.25))
            vertices += weight * offsets
        return vertices

    def render_view(self, vertices: np.ndarray, size: int, crop: Crop | None = None, margin: float = 1.0) -> HeadView:
        """Ray-cast a head with an orthographic camera.

        Args:
            vertices: n × 3.
            size: the resolution, in pixels.
            crop: the area to render, in face widths with y down. None is the crop around the head's landmarks.
            margin: the margin of that default crop.
        """
        try:
            from embreex import mesh_construction, rtcore_scene
        except ImportError as error:
            raise InputError("rendering heads needs embreex, which has no build for Linux on ARM") from error
        landmarks = vertices[self.landmark_indices, :2] * (1, -1)
        if crop is None:  # Scale up, because `from_landmarks` truncates to integers.
            scaled_crop = Crop.from_landmarks(1000 * landmarks, margin)
            crop = Crop(scaled_crop.left / 1000, scaled_crop.top / 1000, scaled_crop.side_length / 1000)
        steps = (np.arange(size) + 0.5) * crop.side_length / size
        x, y = np.meshgrid(crop.left + steps, -crop.top - steps)
        origins = np.stack([x, y, np.full_like(x, _FAR_DISTANCE)], axis=-1).reshape(-1, 3).astype(np.float32)
        scene = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(scene, vertices.astype(np.float32), self.triangles)
        hits = scene.run(origins, np.tile(np.array([0, 0, -1], np.float32), (len(origins), 1)), output=1)
        is_hit = (hits["primID"] >= 0).reshape(size, size)
        weights = np.stack([1 - hits["u"] - hits["v"], hits["u"], hits["v"]], axis=1)[:, None]
        # Six attributes: the normal, the position on the mean face, and z.
        vertex_attributes = np.hstack(
            [self._compute_normals(vertices), self.neutral[:, :2] * (1, -1), vertices[:, 2:]]
        ).astype(np.float32)
        attributes = (weights @ vertex_attributes[self.triangles[hits["primID"]]]).reshape(size, size, 6)
        attributes = np.where(is_hit[..., None], attributes, 0)
        normals = attributes[..., :3] / np.maximum(np.linalg.norm(attributes[..., :3], axis=-1, keepdims=True), 1e-6)
        return HeadView(
            normals=normals,
            height=np.where(is_hit, attributes[..., 5], -_FAR_DISTANCE) * np.float32(size / crop.side_length),
            mean_face_positions=attributes[..., 3:5].copy(),
            head_mask=is_hit.astype(np.float32),
            landmarks=crop.to_crop(landmarks) * size,
        )

    def _compute_normals(self, vertices: np.ndarray) -> np.ndarray:
        a, b, c = vertices[self.triangles.T]
        normals = self._incidence @ np.cross(b - a, c - a)
        return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-12)


def compute_mean_face_arrays(model: FaceModel) -> dict[str, np.ndarray]:
    """Return the contents of `assets/mean_face.npz`."""
    view = model.render_view(model.neutral, mean_face.SIZE, mean_face.FRAME)
    depth = np.maximum(view.height * (mean_face.FRAME.side_length / mean_face.SIZE), 0)
    # The model's depth is discontinuous at its contour, where real hair and clothing slope away.
    surrounding_depth = 0.6 * cv2.GaussianBlur(cv2.dilate(depth, np.ones((13, 13), np.uint8)), (0, 0), 7)
    return {
        "landmarks": model.neutral[model.landmark_indices].astype(np.float32),
        "depth": cv2.GaussianBlur(np.maximum(depth, surrounding_depth), (0, 0), 0.8).astype(np.float32),
        "normals": view.normals.astype(np.float16),
    }


def _read_vertices(path: Path) -> np.ndarray:
    lines = path.read_text(encoding="utf-8").splitlines()
    return np.loadtxt([line for line in lines if line.startswith("v ")], np.float32, usecols=(1, 2, 3))


def _read_triangles(path: Path) -> np.ndarray:
    """Return n × 3 vertex indices of the opaque surfaces in an OBJ file. All of the model's files share the order."""
    triangles = []
    is_opaque = False
    for keyword, *fields in filter(None, map(str.split, path.read_text(encoding="utf-8").splitlines())):
        if keyword == "usemtl":
            is_opaque = fields[0].startswith(_OPAQUE_MATERIALS)
        elif keyword == "f" and is_opaque:
            corners = [int(field.split("/")[0]) - 1 for field in fields]
            triangles += [(corners[0], corners[i], corners[i + 1]) for i in range(1, len(corners) - 1)]
    return np.array(triangles, np.int32)
