"""The edit format, its store, and the rasterising of strokes."""

import json
import os

import numpy as np
import pytest

from tf_faces.errors import InputError, UsageError
from tf_faces.geometry.crop import Crop
from tf_faces.jobs import edits
from tf_faces.jobs.brush import draw_strokes
from tf_faces.jobs.edits import Edit, EditStore, FaceEdit, Stroke, compute_content_key

KEY = compute_content_key(b"photo")
STROKE = {"mode": "erase", "radius": 5, "softness": 0, "points": [[1, 2]]}
VERSION_1 = """{"version": 1, "strength": 0.8, "fill": 0.25, "force": true, "threshold": 0.5, "reviewed": true,
"selection": [[0, 0, 50, 60]], "marked_faces": [[10, 20, 30, 40]],
"faces": [{"box": [1, 2, 3, 4], "enabled": false, "strength": 2, "fill": 0, "force": false}],
"strokes": [{"mode": "restore", "radius": 5, "softness": 0.5, "points": [[1, 2], [3.5, 4]]}]}"""


def format_edit(**fields):
    return json.dumps({"version": 1} | fields)


INVALID_FILES = {
    "not valid JSON": '{"version": 1, "strok',
    "Expecting value": "",
    "utf-8": b'{"\xff": 1}',
    "must be a JSON object": "[]",
    "version=None": "{}",
    "version=2": format_edit(version=2),
    "version=True": format_edit(version=True),
    "unknown key": format_edit(**{"strenght\n\x1b" * 99: 1}),
    "strength=nan": format_edit(strength=float("nan")),
    "strength=True": format_edit(strength=True),
    "fill='1'": format_edit(fill="1"),
    "force=1": format_edit(force=1),
    "threshold must be above 0": format_edit(threshold=0),
    "JSON: .*(recursion|Stack overflow|Expecting)": "[" * 1_000_000,
    "JSON: .*digits": '{"version": ' + "9" * 100_000 + "}",
    "at most 4000000 bytes": " " * edits.MAX_FILE_SIZE + format_edit(),
    "lacks the key 'box'": format_edit(faces=[{}]),
    "at least 8 wide": format_edit(marked_faces=[[0, 0, 0, 0]]),
    "marked_faces must have at most": format_edit(marked_faces=[[0, 0, 9, 9]] * 101),
    "mode must be": format_edit(strokes=[STROKE | {"mode": ["erase"]}]),
    "radius must be": format_edit(strokes=[STROKE | {"radius": 1e9}]),
    "point must be": format_edit(strokes=[STROKE | {"points": [[1e300, 0]]}]),
    "one or more": format_edit(strokes=[STROKE | {"points": []}]),
    "at most 1000 elements": format_edit(strokes=[STROKE] * 1001),
    "at most 50000 points": format_edit(strokes=[STROKE | {"points": [[1, 2]] * 25_001}] * 2),
}


def test_version_1_file_is_read_whole_and_round_trips(tmp_path):
    edit = Edit.from_json(VERSION_1)
    store = EditStore(tmp_path / "new")
    assert store.load(KEY) is None
    store.save(KEY, edit)
    assert store.load(KEY) == edit
    assert store.list_keys() == {KEY}
    assert json.loads(store.get_path(KEY).read_text()) == json.loads(VERSION_1)


@pytest.mark.parametrize("expected", INVALID_FILES)
def test_invalid_file_raises_one_short_line(tmp_path, expected):
    store = EditStore(tmp_path)
    content = INVALID_FILES[expected]
    store.get_path(KEY).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=expected) as caught:
        store.load(KEY)
    reason = str(caught.value).partition(f"{KEY}.json: ")[2]
    assert 0 < len(reason) < 200
    assert reason.isprintable()


def test_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(EditStore(tmp_path).get_path(KEY))
    with pytest.raises(InputError, match="not a regular file"):
        EditStore(tmp_path).load(KEY)


def test_content_key_cannot_leave_the_store(tmp_path):
    with pytest.raises(UsageError, match="content_key"):
        EditStore(tmp_path).save("../a", Edit())


def test_edit_at_every_limit_fits_in_the_size_limit():
    value = -123456.78901234567
    rectangles = [(value, value, -value, -value)] * edits.MAX_RECTANGLE_COUNT
    stroke = Stroke("restore", 1 / 0.3, 1 / 3, [(value, value)] * (edits.MAX_POINT_COUNT // edits.MAX_STROKE_COUNT))
    faces = [FaceEdit(rectangles[0], False, 1 / 3, 1 / 3, False)] * edits.MAX_FACE_COUNT
    edit = Edit(selection=rectangles, marked_faces=rectangles, faces=faces, strokes=[stroke] * edits.MAX_STROKE_COUNT)
    assert len(edit.to_json()) < edits.MAX_FILE_SIZE


def test_digest_ignores_reviewed_and_the_spelling_of_numbers():
    assert Edit(strength=1, reviewed=True).compute_digest() == Edit(strength=1.0).compute_digest()
    assert Edit(strength=1).compute_digest() != Edit(strength=0.5).compute_digest()
    assert not Edit(reviewed=True).affects_result
    assert Edit(strength=0).affects_result


def test_face_edit_matches_only_the_face_that_it_overlaps_most():
    face_edit = FaceEdit((100, 0, 100, 100))
    boxes = [(0, 0, 90, 90), (140, 0, 100, 100), (95, 5, 100, 100)]
    assert Edit(faces=[face_edit]).match_face_edits(boxes) == [None, None, face_edit]


@pytest.mark.parametrize("seed", range(12))
def test_stroke_covers_the_pixels_within_its_radius_on_a_rotated_crop(seed):
    rng = np.random.default_rng(seed)
    size = 128
    crop = Crop.from_centre(np.array([500, 400]), rng.uniform(60, 900), rng.uniform(-180, 180))
    pixel_size = crop.side_length / size
    radius = pixel_size * [4, 30, 300][seed % 3]
    start = crop.to_image(rng.random(2)) + np.array([0.95 * radius, 0])  # For a large radius, outside the crop.
    end = start + rng.uniform(-40, 40, 2) * pixel_size
    weights = np.ones((size, size), np.float32)
    draw_strokes(weights, crop, [Stroke("erase", radius, 0, [start.tolist(), end.tolist()])])

    centres = crop.to_image((np.mgrid[:size, :size].T + 0.5) / size)
    fractions = ((centres - start) @ (end - start) / np.square(end - start).sum()).clip(0, 1)
    distances = np.linalg.norm(centres - start - fractions[..., None] * (end - start), axis=-1)
    tolerance = 2 * pixel_size + 0.02 * radius
    assert weights.min() == 0
    assert (weights[distances < radius - tolerance] == 0).all()
    assert (weights[distances > radius + tolerance] == 1).all()


def test_soft_stroke_fades_over_its_softness():
    weights = np.ones((100, 100), np.float32)
    draw_strokes(weights, Crop(0, 0, 100), [Stroke("erase", 40, 0.5, [(50.5, 50.5)])])
    profile = weights[50, 50:]
    assert (profile[:21] == 0).all()
    assert (np.diff(profile[20:41]) > 0).all()
    assert (profile[41:] == 1).all()
