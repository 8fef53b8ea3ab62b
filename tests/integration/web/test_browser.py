"""Reviewing photos in Chromium. Results are compared with the Python API's, so they do not depend on the weights."""

import io
import itertools
import re
import signal
import zipfile
from urllib.parse import parse_qs, urlsplit

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

import tf_faces

TIFF_LAYERS_TAG = 37724


def compute_mean_error(actual, expected):
    return np.abs(actual.astype(float) - expected).mean()


def test_example_button_loads_and_corrects_example(page, example, expected_file, shadowed, remover):
    page.get_by_text("Try the example").click()
    expect(page.locator("#status-text")).to_contain_text("Made lighter")
    for label in ("Before", "After"):
        expect(page.get_by_text(label, exact=True)).to_be_visible()
    before = page.fetch_displayed_image("#before .overview")
    after = page.fetch_displayed_image("#after .overview")
    result = remover(shadowed)
    assert compute_mean_error(before, shadowed) < compute_mean_error(before, result)
    assert compute_mean_error(after, result) < compute_mean_error(after, shadowed)
    with page.expect_download() as download:
        page.get_by_text("Download this photo").click()
    assert download.value.suggested_filename == "example_deshadowed.png"
    assert download.value.path().read_bytes() == expected_file(example)


def test_dropped_files_are_listed_in_order_and_zipped(page, expected_file, shadowed, clean, save_image, tmp_path):
    paths = [
        save_image("wall.png", np.full_like(clean, 120)),
        save_image("clean.jpg", clean),
        save_image("one.jpg", shadowed),
        save_image("day/ONE.jpg", shadowed[:, ::-1]),
        save_image("day/two.webp", shadowed[:280]),
    ]
    save_image("day/.hidden.png", clean)
    paused_routes = []
    upload_numbers = itertools.count(1)
    page.route(
        "**/uploads/*", lambda route: paused_routes.append(route) if next(upload_numbers) == 3 else route.continue_()
    )
    page.drop_files(*paths[:3], tmp_path / "day")
    expect(page.locator("#upload-progress")).to_have_text("Adding photo 3 of 5")
    expect(page.locator("#upload-progress progress")).to_have_js_property("position", 0.4)
    while not paused_routes:
        page.wait_for_timeout(50)
    paused_routes[0].continue_()
    page.wait_until_idle()

    expect(page.locator(".tile .name")).to_have_text([path.name for path in paths])
    expect(page.locator(".tile small")).to_contain_text(["No face found", "No shadow found", *["Changed, ΔE"] * 3])
    expect(page.locator("#count")).to_have_text("5 photos, 3 changed")
    page.locator(".tile").nth(2).click()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#name")).to_have_text("ONE.jpg")
    page.get_number_input("Strength").fill("0.5")

    archive = zipfile.ZipFile(io.BytesIO(page.download_file("Download all")))
    assert {name: archive.read(name) for name in archive.namelist()} == {
        "wall_deshadowed.png": paths[0].read_bytes(),
        "clean_deshadowed.jpg": paths[1].read_bytes(),
        "one_deshadowed.jpg": expected_file(paths[2]),
        "ONE_deshadowed (2).jpg": expected_file(paths[3], strength=0.5),
        "two_deshadowed.webp": expected_file(paths[4]),
    }


def test_divider_reveals_face_after_drop_and_after_edit(page, example, expected_file, shadowed, save_image):
    page.upload_files(example)
    divider = page.locator("#divider")
    outline = page.locator("#outlines button")
    page.drag_mouse(page.get_centre("#divider"), (1270, 400))
    expect(divider).to_have_attribute("aria-valuenow", "100")
    expect(page.get_by_text("After", exact=True)).to_be_hidden()

    other_path = save_image("other.png", shadowed[:, ::-1])
    page.drop_files(other_path)
    expect(page.locator("#name")).to_have_text("other.png")
    page.wait_until_idle()
    assert page.get_centre("#divider")[0] < outline.bounding_box()["x"]
    assert page.download_file() == expected_file(other_path)

    divider.press("End")
    page.get_number_input("Strength").fill("1.5")
    assert page.get_centre("#divider")[0] < outline.bounding_box()["x"]


def test_edits_apply_per_face_without_repeating_detection(page, server, expected_file, remover, shadowed, save_image):
    image = np.hstack([shadowed, shadowed[:, ::-1]])
    path = save_image("pair.png", image)
    page.upload_files(path)
    expect(page.locator(".tile small")).to_have_text("2 of 2 changed")
    detection_log = (server.directory / "detections.log").read_text()
    outlines = page.locator("#outlines button")
    faces = tf_faces.find_faces(image)
    expect(outlines).to_have_count(2)

    outlines.nth(1).click()
    page.get_number_input("Strength").fill("0.6")
    page.get_number_input("Fill light").fill("0.5")
    outlines.nth(0).click()
    expect(page.get_number_input("Strength")).to_have_value("1")
    page.wait_until_idle()
    assert (server.directory / "detections.log").read_text() == detection_log
    expected = remover(image, box=faces[0].box) + (remover(image, 0.6, fill=0.5, box=faces[1].box) - image)
    np.testing.assert_array_equal(page.download_image(), expected)

    page.get_by_label("Treat this face").uncheck()
    expect(page.locator("#status-text")).to_have_text("Left as it is")
    expect(page.locator(".tile small")).to_have_text("1 of 2 changed")
    page.reload()
    expect(page.get_number_input("Fill light")).to_have_value("0.5")
    assert page.download_file() == expected_file(path, strength=0.6, fill=0.5, box=faces[1].box)


def test_fill_light_changes_side_lit_face_and_reports_dropped_features(page, expected_file, side_lit_face, save_image):
    path = save_image("layered.tif", side_lit_face.photo, tiffinfo={TIFF_LAYERS_TAG: b"layers"})
    page.upload_files(path)
    expect(page.locator("#status")).to_contain_text(re.compile("No shadow found .* tick “Treat anyway”"))
    expect(page.locator("#warnings")).to_be_hidden()
    page.get_number_input("Fill light").fill("1")
    expect(page.locator("#status-text")).to_contain_text("Made lighter")
    expect(page.locator("#warnings")).to_have_text("Not kept in the result: layers.")
    assert page.download_file() == expected_file(path, fill=1)


def test_force_corrects_shadow_below_gate_threshold(page, expected_file, clean, shadowed, save_image, tmp_path):
    path = tmp_path / "faint.png"
    for step in range(20):
        save_image(path.name, cv2.addWeighted(shadowed, step / 20, clean, 1 - step / 20, 0))
        if expected_file(path) == path.read_bytes() != expected_file(path, force=True):
            break
    else:
        pytest.fail("no shadow opacity gives a photo that changes only with force=True")
    page.upload_files(path)
    expect(page.locator("#status-text")).to_have_text("No shadow found")
    page.get_by_label("Treat anyway").check()
    expect(page.locator("#status-text")).to_have_text(re.compile("Made|No visible change"))
    assert page.download_file() == expected_file(path, force=True)


def test_marking_rectangle_detects_missed_face(page, expected_file, shadowed, save_image):
    image = np.full((400, 6000, 3), 120, np.uint8)
    image[110:290, 2910:3090] = cv2.resize(shadowed, (180, 180), interpolation=cv2.INTER_AREA)
    path = save_image("wide.png", image)
    page.upload_files(path)
    expect(page.locator("#status")).to_contain_text("No face found")
    page.get_button("Fit").click()

    def mark_square(left, top, side_length):
        page.get_by_role("button", name="Mark a missed face").click()
        image_rectangle = page.locator("#image").bounding_box()
        x = image_rectangle["x"] + left
        y = image_rectangle["y"] + top
        page.drag_mouse((x, y), (x + side_length, y + side_length))

    mark_square(2750, 20, 70)
    expect(page.locator("#errors")).to_contain_text("no new face in that box")
    mark_square(2960, 145, 80)
    expect(page.locator("#outlines button")).to_have_count(1)
    expect(page.locator("#errors")).to_be_hidden()
    page.get_by_label("Treat anyway").check()
    actual = page.download_file()
    assert actual == expected_file(path, box=(2960, 145, 80, 80), force=True)
    assert actual != path.read_bytes()


def test_detail_preview_matches_result_pixels(page, remover, shadowed, save_image):
    """The face has a roll of 30°, and the file has an EXIF rotation."""
    image = cv2.warpAffine(shadowed, cv2.getRotationMatrix2D((150, 150), 30, 1), (300, 300))
    image = cv2.resize(image, (1500, 1500), interpolation=cv2.INTER_CUBIC)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = save_image("large.png", np.rot90(image), exif=exif, compress_level=1)
    page.upload_files(path)
    page.get_button("Fit").click()
    page.get_by_label("Treat anyway").check()
    detail = page.fetch_displayed_image("#after .detail")
    result = remover(path, force=True)

    image_rectangle = page.locator("#image").bounding_box()
    detail_rectangle = page.locator("#after .detail").bounding_box()
    left = round(detail_rectangle["x"] - image_rectangle["x"])
    top = round(detail_rectangle["y"] - image_rectangle["y"])
    height, width = detail.shape[:2]
    assert (round(detail_rectangle["width"]), round(detail_rectangle["height"])) == (width, height)
    assert min(left, top) > 0
    region = np.s_[top : top + height, left : left + width]
    assert compute_mean_error(detail, result[region]) < 1
    assert compute_mean_error(detail, image[region]) > 1

    overview = page.fetch_displayed_image("#after .overview")
    resized_result = cv2.resize(result, overview.shape[1::-1], interpolation=cv2.INTER_AREA)
    resized_image = cv2.resize(image, overview.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert compute_mean_error(overview, resized_result) < compute_mean_error(overview, resized_image)

    previous_url = page.locator("#after .detail").get_attribute("src")
    page.drag_mouse((700, 400), (600, 300))
    expect(page.locator("#after .detail")).not_to_have_attribute("src", previous_url)


def test_large_face_gets_exact_preview_after_draft(page, clean, save_image):
    image = cv2.resize(clean[20:220, 50:250], (2200, 2200), interpolation=cv2.INTER_CUBIC)
    image[:1050] //= 2  # Only a hard edge is refined beyond the draft's resolution.
    page.upload_files(save_image("large.bmp", image))
    expect(page.locator("#after .overview")).to_have_attribute("src", re.compile("exact=false"))
    page.get_button("Fit").click()
    page.get_by_label("Treat anyway").check()
    page.wait_until_idle()
    expect(page.locator("#after .detail")).to_have_attribute("src", re.compile("exact=true"))

    url = page.locator("#after .detail").evaluate("image => image.src")
    left, top, right, bottom = map(int, parse_qs(urlsplit(url).query)["box"][0].split(","))
    expected = page.download_image()[top:bottom, left:right]
    exact, draft = (
        Image.open(io.BytesIO(page.request.get(url.replace("true", value)).body())) for value in ("true", "false")
    )
    assert compute_mean_error(np.array(exact), expected) < compute_mean_error(np.array(draft), expected) < 2


def test_viewer_shows_lighting_sphere_and_original(page, example):
    page.upload_files(example)
    sphere = page.locator("#light img")
    image_rectangle = page.locator("#image").bounding_box()
    expect(sphere).to_have_js_property("naturalWidth", 128)
    expect(page.get_by_text("The arrow comes from the main light")).to_be_visible()
    assert sphere.bounding_box()["x"] > image_rectangle["x"] + image_rectangle["width"]

    page.get_by_text("Hold for before").hover()
    page.mouse.down()
    expect(page.locator("#after")).to_be_hidden()


def test_download_waits_for_pending_edit(page, example, expected_file):
    page.upload_files(example)
    paused_routes = []
    page.route("**/changes", lambda route: route.continue_() if paused_routes else paused_routes.append(route))
    with page.expect_request("**/changes"):
        page.locator("#strength").fill("0.4")
    with page.expect_download() as download:
        page.get_by_text("Download this photo").click()
        expect(page.get_by_text("Download this photo")).to_be_disabled()
        paused_routes[0].continue_()
    actual = download.value.path().read_bytes()
    assert actual == expected_file(example, strength=0.4)
    assert actual != expected_file(example)


def test_number_input_handles_empty_and_out_of_range_values(page, example, expected_file):
    page.upload_files(example)
    strength_input = page.get_number_input("Strength")
    strength_input.fill("")
    assert page.download_file() == expected_file(example)
    expect(strength_input).to_have_value("1")
    strength_input.fill("")
    strength_input.press_sequentially("0.25")
    assert page.download_file() == expected_file(example, strength=0.25)
    strength_input.fill("9")
    assert page.download_file() == expected_file(example, strength=2)
    expect(strength_input).to_have_value("2")
    expect(page.locator("#errors")).to_be_hidden()


def test_session_does_not_expire_after_24_hours(page, server, example, expected_file):
    page.clock.install()
    page.reload()
    page.upload_files(example)
    server.process.send_signal(signal.SIGUSR1)
    assert server.process.stdout.readline() == b"clocks advanced\n"
    page.clock.fast_forward("24:00:00")
    page.request.get(server.origin)  # Runs the server's event loop, so that any expired timer fires.
    assert page.download_file() == expected_file(example)
    page.get_number_input("Strength").fill("0.5")
    assert page.download_file() == expected_file(example, strength=0.5)


def test_narrow_layout_shows_result_and_sliders_without_scrolling(page, example):
    page.set_viewport_size({"width": 360, "height": 740})
    page.upload_files(example)
    tops = [page.locator(selector).bounding_box()["y"] for selector in ("#image", "#strength", "#download", "#gallery")]
    assert tops == sorted(tops)
    for selector in ("#image", "#strength", "#fill"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_mask_shows_lighter_and_darker_pixels_in_different_colours(page, example, remover, shadowed):
    page.upload_files(example)
    page.get_button("Mask").click()
    expect(page.locator("#mask-help")).to_contain_text("Made lighter Made darker")
    mask = page.fetch_displayed_image("#after .overview").astype(int)
    difference = (remover(shadowed).astype(int) - shadowed).mean(axis=2)
    red_minus_blue = mask[..., 0] - mask[..., 2]
    assert np.abs(red_minus_blue[difference == 0]).mean() < 3
    assert red_minus_blue[difference > 16].min() > 40


def test_status_reports_measured_change(page, example, remover, shadowed):
    page.upload_files(example)
    levels = int(re.search(r"Up to (\d+) levels lighter", page.locator("#hint").inner_text())[1])
    largest_increase = (remover(shadowed).astype(int) - shadowed).max()
    assert 0.6 * largest_increase <= levels <= largest_increase + 2
    page.get_number_input("Strength").fill("0.005")
    expect(page.locator("#status-text")).to_have_text("No visible change")


def test_arrow_keys_change_photo_after_click_on_slider(page, example, shadowed, save_image):
    page.upload_files(example, save_image("second.png", shadowed[:, ::-1]))
    for selector in ("#strength", "#divider"):
        page.mouse.click(*page.get_centre(selector))
        page.keyboard.press("ArrowRight")
        expect(page.locator("#name")).to_have_text("second.png")
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#name")).to_have_text(example.name)
        page.wait_until_idle()

    page.locator("#strength").press("ArrowRight")  # Focused without a click, the slider takes the key.
    expect(page.get_number_input("Strength")).to_have_value("1.05")
    expect(page.locator("#name")).to_have_text(example.name)


def test_order_is_stable_and_filters_select_photos(page, shadowed, clean, save_image):
    names = ["a.png", "b.png", "c.png"]
    page.upload_files(*map(save_image, names, (shadowed, clean, shadowed[:, ::-1]), strict=True))
    listed_names = page.locator(".tile:visible .name")
    expect(page.locator("#count")).to_have_text("3 photos, 2 changed")
    page.get_by_role("button", name="Changed 2").click()
    expect(listed_names).to_have_text(["a.png", "c.png"])

    page.get_by_label("Treat this face").uncheck()
    expect(page.locator("#count")).to_have_text("3 photos, 1 changed")
    page.get_button("Next photo").click()
    expect(page.locator("#name")).to_have_text("c.png")
    page.wait_until_idle()
    page.get_button("Previous photo").click()
    expect(page.locator("#name")).to_have_text("a.png")

    page.get_by_role("button", name="Unreviewed 1").click()
    expect(listed_names).to_have_text(["b.png"])
    expect(page.locator("#name")).to_have_text("b.png")
    page.get_by_role("checkbox", name="Reviewed").check()
    page.get_by_role("button", name="Unreviewed 0").click()
    expect(page.get_by_text("No photo matches")).to_be_visible()
    page.get_by_role("button", name="All 3").click()
    expect(listed_names).to_have_text(names)


def test_apply_to_all_sets_every_face_and_can_be_undone(page, example, expected_file, shadowed, save_image):
    other_path = save_image("other.png", shadowed[:, ::-1])
    page.upload_files(example, other_path)
    page.get_number_input("Strength").fill("1.5")
    page.get_button("Next photo").click()
    page.get_number_input("Strength").fill("0.5")
    page.get_button("Apply Strength to all photos").click()
    expect(page.locator("#notice")).to_contain_text("Strength is 0.5 for every face of 2 photos")
    page.get_number_input("Fill light").fill("0.3")
    page.get_button("Apply Fill light to all photos").click()
    expect(page.locator("#notice")).to_contain_text("Fill light is 0.3")
    page.get_button("Previous photo").click()
    assert page.download_file() == expected_file(example, strength=0.5, fill=0.3)

    page.get_button("Undo").click()
    expect(page.get_number_input("Fill light")).to_have_value("0")
    assert page.download_file() == expected_file(example, strength=0.5)


def test_older_tab_keeps_edits_of_newer_tab(page, server, open_tab, example, expected_file):
    page.upload_files(example)
    page.route("**/session?*", lambda route: None)  # The older tab never learns of the newer one's edit by polling.
    newer_page = open_tab(server.origin)
    newer_page.get_number_input("Strength").fill("0.5")
    newer_page.wait_until_idle()

    archive = zipfile.ZipFile(io.BytesIO(page.download_file("Download all")))
    assert archive.read(archive.namelist()[0]) == expected_file(example, strength=0.5)
    page.get_number_input("Fill light").fill("0.3")
    expect(newer_page.get_number_input("Fill light")).to_have_value("0.3")
    assert newer_page.download_file() == expected_file(example, strength=0.5, fill=0.3)
