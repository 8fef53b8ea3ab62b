"""The brush, undo and zoom, in Chromium."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def result(remover, shadowed):
    return remover(shadowed)


@pytest.fixture(scope="module")
def target(result, shadowed):
    """The (x, y) index of the pixel that the correction changes most."""
    difference = np.abs(result.astype(int) - shadowed).sum(axis=2)
    y, x = np.unravel_index(difference.argmax(), difference.shape)
    return int(x), int(y)


def get_client_point(page, x, y):
    """Convert a pixel of the 300 × 300 example to client coordinates."""
    rectangle = page.locator("#image").bounding_box()
    scale = rectangle["width"] / 300
    return rectangle["x"] + (x + 0.5) * scale, rectangle["y"] + (y + 0.5) * scale


def read_strokes(page, server):
    page.wait_until_idle()
    edits = [json.loads(path.read_text()) for path in server.list_files() if path.parent.name == "edits"]
    return [stroke for edit in edits for stroke in edit.get("strokes", [])]


def send_touch(session, event_type, *points):
    touch_points = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(points)]
    session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})


def test_mouse_erases_restores_undoes_and_redoes(page, example, shadowed, result, target):
    x, y = target
    page.upload_files(example)
    page.get_button("Erase").click()
    page.get_by_label("Size").fill("40")  # A radius of 10 pixels, since the example is shown at twice its size.
    page.get_by_label("Softness").fill("0")
    page.drag_mouse(get_client_point(page, x - 20, y), get_client_point(page, x + 20, y))

    inside = np.s_[y - 7 : y + 8, x - 20 : x + 21]
    preview = page.fetch_displayed_image("#after .overview").astype(int)
    assert np.abs(preview - shadowed)[inside].mean() < np.abs(preview - result)[inside].mean()
    expect(page.locator("#traces polyline")).to_have_count(0)
    erased = page.download_image()
    np.testing.assert_array_equal(erased[inside], shadowed[inside])
    for outside in (np.s_[: y - 13], np.s_[y + 14 :]):
        np.testing.assert_array_equal(erased[outside], result[outside])

    page.get_button("Restore").click()
    page.get_by_label("Size").fill("80")
    page.drag_mouse(get_client_point(page, x - 20, y), get_client_point(page, x + 20, y))
    np.testing.assert_array_equal(page.download_image(), result)
    page.keyboard.press("Control+z")
    np.testing.assert_array_equal(page.download_image(), erased)
    page.get_button("Undo the last edit").click()
    expect(page.get_button("Undo the last edit")).to_be_disabled()
    page.get_button("Redo").click()
    np.testing.assert_array_equal(page.download_image(), erased)
    page.get_button("Reset").click()
    expect(page.get_button("Redo")).to_be_disabled()
    np.testing.assert_array_equal(page.download_image(), result)


def test_slider_drag_is_one_undo_step(page, example):
    page.upload_files(example)
    x, y = page.get_centre("#strength")
    page.mouse.move(x, y)
    page.mouse.down()
    for offset in (20, 40, 60):
        page.mouse.move(x + offset, y)
        page.wait_until_idle()
    page.mouse.up()
    expect(page.get_number_input("Strength")).not_to_have_value("1")
    page.get_button("Undo the last edit").click()
    expect(page.get_number_input("Strength")).to_have_value("1")


def test_stroke_at_400_percent_has_photo_coordinates_and_softness(page, server, example):
    page.upload_files(example)
    page.get_button("Zoom in").click()
    expect(page.locator("#zoom")).to_have_text("400%")
    expect(page.get_button("Zoom in")).to_be_disabled()
    assert page.locator("#image").bounding_box()["width"] == 1200
    page.keyboard.press("e")
    page.get_by_label("Size").fill("40")
    page.get_by_label("Softness").fill("0.8")
    page.mouse.click(*get_client_point(page, 150, 120))

    (stroke,) = read_strokes(page, server)
    assert (stroke["mode"], stroke["radius"], stroke["softness"]) == ("erase", 5, 0.8)
    np.testing.assert_allclose(stroke["points"], [[150.5, 120.5]], atol=0.3)


def test_one_finger_paints_and_two_fingers_zoom(browser, server, open_tab, example, shadowed, target):
    x, y = target
    with browser.new_context(viewport={"width": 360, "height": 740}, has_touch=True, is_mobile=True) as context:
        page = open_tab(server.url, context)
        page.upload_files(example)
        page.get_button("Erase").tap()
        session = context.new_cdp_session(page.page)
        send_touch(session, "touchStart", get_client_point(page, x, y - 30))
        for offset in (0, 30):
            send_touch(session, "touchMove", get_client_point(page, x, y + offset))
        send_touch(session, "touchEnd")
        expect(page.get_button("Undo the last edit")).to_be_enabled()
        (stroke,) = read_strokes(page, server)
        endpoints = [stroke["points"][0], stroke["points"][-1]]
        np.testing.assert_allclose(endpoints, [[x + 0.5, y - 29.5], [x + 0.5, y + 30.5]], atol=1.5)

        centre_x, centre_y = page.get_centre("#image")
        for event_type, offset in (("touchStart", 10), ("touchMove", 30), ("touchMove", 90)):
            send_touch(session, event_type, (centre_x - offset, centre_y), (centre_x + offset, centre_y))
        send_touch(session, "touchEnd")
        expect(page.locator("#zoom")).to_have_text("400%")
        assert read_strokes(page, server) == [stroke]
        np.testing.assert_array_equal(page.download_image()[y, x], shadowed[y, x])
