"""`PhotoCorrector`: the faces, settings and strokes of an edit, and its caches."""

import collections
import dataclasses

import numpy as np
import pytest

from tf_faces.detection.options import FaceOptions
from tf_faces.inference.compositing import apply_corrections
from tf_faces.inference.face_corrector import CorrectionSettings
from tf_faces.inference.image_processor import get_corrections
from tf_faces.jobs.edited_correction import PhotoCorrector
from tf_faces.jobs.edits import Edit, FaceEdit, Stroke
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.remove_batch import create_processor
from tf_faces.media.still_image import Photo

LEFT_HALF = np.s_[:, :300]
RIGHT_HALF = np.s_[:, 300:]


@pytest.fixture(scope="module")
def processor(model_cache):
    return create_processor(RemoveOptions(), FaceOptions())


@pytest.fixture(scope="module")
def pair(shadowed):
    return np.hstack([shadowed, shadowed])


@pytest.fixture(scope="module")
def corrector(processor, pair):
    return PhotoCorrector(processor, Photo.from_array(pair))


def apply_results(photo, results):
    photo = photo.copy()
    apply_corrections(photo, get_corrections(results))
    return photo.to_array()


def render_edit(corrector, edit):
    return apply_results(corrector.photo, corrector.compute_results(edit))


def get_left_box(corrector):
    return min(face.box for face in corrector.find_faces(Edit()))


@pytest.mark.parametrize(("strength", "fill"), [(1, 0), (0.4, 0), (0.4, 0.5), (0, 0.5), (1.7, 0.5), (1, 0.2)])
def test_cached_result_equals_that_of_image_processor(processor, corrector, strength, fill):
    processor = dataclasses.replace(processor, settings=CorrectionSettings(strength, fill))
    results = processor.process_image(corrector.photo, faces=corrector.find_faces(Edit()))
    expected = apply_results(corrector.photo, results)
    np.testing.assert_array_equal(render_edit(corrector, Edit(strength=strength, fill=fill)), expected)


def test_strength_and_strokes_run_no_network(processor, corrector, monkeypatch):
    call_counts = collections.Counter()
    for name in ("screen_face", "generate_gains", "refine_shadow_gain"):
        method = getattr(processor.backend, name)
        monkeypatch.setattr(
            processor.backend, name, lambda *arguments, m=method, n=name: call_counts.update([n]) or m(*arguments)
        )
    corrector = PhotoCorrector(processor, corrector.photo, faces=corrector.find_faces(Edit())[:1])
    for edit in (Edit(), Edit(strength=0.5), Edit(strokes=[Stroke("erase", 9, 0, [(150, 100)])])):
        corrector.compute_results(edit)
    assert call_counts == {"screen_face": 1, "generate_gains": 1, "refine_shadow_gain": 1}


def test_face_edit_applies_to_the_face_at_its_position_even_if_the_box_moves(corrector, pair):
    x, y, width, height = get_left_box(corrector)
    actual = render_edit(corrector, Edit(faces=[FaceEdit((x + 9, y - 12, width * 1.2, height * 1.2), enabled=False)]))
    np.testing.assert_array_equal(actual[LEFT_HALF], pair[LEFT_HALF])
    np.testing.assert_array_equal(actual[RIGHT_HALF], render_edit(corrector, Edit())[RIGHT_HALF])


def test_face_edit_overrides_photo_settings_and_selection(corrector):
    edit = Edit(strength=0.3, selection=[(300, 0, 300, 300)], faces=[FaceEdit(get_left_box(corrector), strength=1.5)])
    actual = render_edit(corrector, edit)
    np.testing.assert_array_equal(actual[LEFT_HALF], render_edit(corrector, Edit(strength=1.5))[LEFT_HALF])
    np.testing.assert_array_equal(actual[RIGHT_HALF], render_edit(corrector, Edit(strength=0.3))[RIGHT_HALF])


def test_erase_restores_the_original_only_under_the_stroke(corrector, pair):
    full = render_edit(corrector, Edit())
    _, y, _, height = get_left_box(corrector)
    row = y + height // 2
    actual = render_edit(corrector, Edit(strokes=[Stroke("erase", 20, 0, [(0, row), (290, row)])]))
    inside = np.s_[row - 17 : row + 17, :290]
    assert (full[inside] != pair[inside]).any()
    np.testing.assert_array_equal(actual[inside], pair[inside])
    for outside in (np.s_[: row - 23], np.s_[row + 23 :], np.s_[:, 315:]):
        np.testing.assert_array_equal(actual[outside], full[outside])


def test_full_erase_leaves_no_correction_and_restore_undoes_it(corrector):
    erase, restore = (Stroke(mode, 2000, 0.5, [(300, 150)]) for mode in ("erase", "restore"))
    assert not get_corrections(corrector.compute_results(Edit(strokes=[erase])))
    actual = render_edit(corrector, Edit(strokes=[erase, restore]))
    np.testing.assert_array_equal(actual, render_edit(corrector, Edit()))


def test_result_is_independent_of_earlier_edits(processor, corrector):
    rng = np.random.default_rng(0)
    modes = ["erase", "erase", "restore", "erase"]
    strokes = [Stroke(mode, rng.uniform(5, 40), rng.random(), rng.uniform(50, 250, (3, 2)).tolist()) for mode in modes]
    for stroke_count in (1, 2, 4, 2, 3):  # Includes an undo.
        edit = Edit(strength=stroke_count / 3, strokes=strokes[:stroke_count])
        actual = render_edit(corrector, edit)
    new_corrector = PhotoCorrector(processor, corrector.photo, faces=corrector.find_faces(edit))
    np.testing.assert_array_equal(actual, render_edit(new_corrector, edit))


@pytest.mark.parametrize("field", ["marked_faces", "faces"])
def test_face_that_the_detector_misses_is_found_from_the_edit(processor, shadowed, landmarks, field):
    face_source = type(processor.face_source)(min_face_size=280)
    corrector = PhotoCorrector(dataclasses.replace(processor, face_source=face_source), Photo.from_array(shadowed))
    box = [*landmarks.min(axis=0).tolist(), *np.ptp(landmarks, axis=0).tolist()]
    assert corrector.compute_results(Edit()) == []
    (result,) = corrector.compute_results(Edit(**{field: [box if field == "marked_faces" else FaceEdit(box)]}))
    assert result.correction
