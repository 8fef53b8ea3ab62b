"""Adding and removing dropped photos, their errors, and their storage, in Chromium."""

import itertools
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect


@pytest.fixture
def three_paths(clean, save_image):
    return [save_image(name, clean) for name in ("first.png", "second.png", "third.png")]


def start_stalled_upload(page, paths):
    """Drop `paths`, and return once the first is added. The second one's request stays paused."""
    upload_numbers = itertools.count(1)
    page.route("**/uploads/*", lambda route: route.continue_() if next(upload_numbers) != 2 else None)
    page.drop_files(*paths)
    expect(page.locator("#upload-progress")).to_have_text(f"Adding photo 2 of {len(paths)}")


def list_photo_files(server):
    return [path for path in server.list_files() if path.stem == "photo"]


def test_errors_are_red_escaped_and_removed_with_their_cause(page, tmp_path, shadowed, save_image):
    markup = "<img src=x id=injected> & #?%41 ü"
    invalid_paths = [tmp_path / f"{markup}.jpg", tmp_path / "clip.mp4"]
    for path in invalid_paths:
        path.write_text("no photo")
    valid_path = save_image(f"{markup}.png", shadowed)
    page.upload_files(*invalid_paths, valid_path)

    errors = page.locator("#errors li")
    expect(errors).to_have_count(2)
    for message in (f"{markup}.jpg: not a photo", "clip.mp4: this page takes photos only"):
        expect(page.locator("#errors")).to_contain_text(message)
    red, green, blue = map(int, re.findall(r"\d+", errors.first.evaluate("item => getComputedStyle(item).color")))
    assert red > 2 * max(green, blue)
    expect(page.locator(".tile .name")).to_have_text([f"{markup}.jpg", f"{markup}.png"])
    expect(page.locator("#injected")).to_have_count(0)

    page.download_file("Download all")
    expect(page.locator("#notice")).to_contain_text(f"Not in the zip, because of an error: {markup}.jpg")
    page.get_button("Remove").click()
    expect(errors).to_have_count(1)
    page.upload_files(valid_path)
    expect(page.locator("#errors")).to_be_hidden()


def test_truncated_jpeg_has_plain_error_on_screen_at_phone_width(page, example, shadowed, save_image):
    path = save_image("truncated.jpg", shadowed)
    path.write_bytes(path.read_bytes()[:5000])
    page.set_viewport_size({"width": 360, "height": 500})
    page.upload_files(example, path)
    page.locator(".tile").last.scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 200

    expect(page.locator("#errors li")).to_have_text(re.compile(r"^truncated.jpg: the file is truncated( or damaged)?$"))
    expect(page.locator("#errors")).to_be_in_viewport(ratio=0.99)
    page.locator("#errors").get_by_text("Dismiss").click()
    expect(page.locator("#errors")).to_be_hidden()


def test_connection_error_and_unsaved_change_are_reported(page, example):
    page.upload_files(example)
    page.route("**/api/**", lambda route: route.abort())
    page.locator("#strength").fill("0.4")
    expect(page.locator("#errors")).to_contain_text("tf-faces does not answer")
    expect(page.locator("#errors")).to_contain_text("the last change was not saved")
    expect(page.get_number_input("Strength")).to_have_value("1")
    page.unroute("**/api/**")
    expect(page.locator("#errors")).not_to_contain_text("tf-faces does not answer")
    page.locator("#strength").fill("0.4")
    expect(page.locator("#errors")).to_be_hidden()


def test_double_click_removes_one_photo_and_undo_restores_it(page, server, three_paths):
    page.upload_files(*three_paths)
    page.get_number_input("Strength").fill("0.5")
    page.wait_until_idle()
    page.mouse.move(*page.get_centre("#remove"))
    for click_count in (1, 2):  # The second click comes after the next photo has opened.
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        expect(page.locator("#name")).to_have_text("second.png")
        page.wait_until_idle()
        page.mouse.move(*page.get_centre("#remove"))
    expect(page.locator("#notice")).to_contain_text("Removed first.png")

    page.get_button("Undo").click()
    expect(page.locator(".tile .name")).to_have_text([path.name for path in three_paths])
    expect(page.get_number_input("Strength")).to_have_value("0.5")

    page.get_button("Remove").click()
    with page.expect_response("**/removed/*"):
        page.get_button("Close").click()
    assert len(list_photo_files(server)) == 2


def test_clear_stops_upload_and_deletes_files(page, server, three_paths):
    start_stalled_upload(page, three_paths)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_button("Clear").click()
    expect(page.get_by_text("Try the example")).to_be_visible()
    expect(page.locator("#upload-progress")).to_be_hidden()
    expect(page.locator("#remove-all")).to_be_enabled()
    assert server.request_json("GET", "session")["keys"] == []
    assert server.list_files() == set()
    expect(page.locator("#errors")).to_be_hidden()


def test_closing_tab_during_upload_reports_missing_files(page, server, open_tab, three_paths):
    start_stalled_upload(page, three_paths)
    page.close()
    page = open_tab(server.origin)
    expect(page.locator("#interrupted")).to_contain_text(re.compile("left out . files?: (second.png, )?third.png"))
    page.upload_files(*three_paths[1:])
    expect(page.locator("#interrupted")).to_be_hidden()


def test_dropped_photos_outlive_browser_restart(launch_browser, server, open_tab, example, expected_file, three_paths):
    with launch_browser() as context:
        page = open_tab(server.url, context)
        page.upload_files(three_paths[0], example)
        page.get_button("Next photo").click()
        page.get_number_input("Strength").fill("0.5")
        page.wait_until_idle()
        assert page.url == f"{server.origin}/"
        assert context.cookies() == []
        assert page.evaluate("({...localStorage, ...sessionStorage})") == {"token": server.token}

    with launch_browser() as context:
        page = open_tab(server.origin, context)
        expect(page.locator("#name")).to_have_text(example.name)
        expect(page.locator(".tile.reviewed .name")).to_have_text(["first.png"])
        assert page.download_file() == expected_file(example, strength=0.5)


def test_page_without_token_shows_no_photo(page, server, browser, open_tab, example):
    page.upload_files(example)
    with browser.new_context() as context:
        other_page = open_tab(server.origin, context)
        expect(other_page.locator("#errors")).to_contain_text("needs the full address")
        expect(other_page.locator(".tile")).to_have_count(0)
        other_page.goto(server.url)
        expect(other_page.locator(".tile")).to_have_count(1)


def test_installed_server_loads_old_model_and_deletes_temporary_files(open_tab, server_factory, root, tmp_path, python):
    """Covers several behaviours with two servers, since each start takes several seconds."""
    shutil.copytree(root / "tf_faces", tmp_path / "source/tf_faces", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, tmp_path / "source")
    offline_flags = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    python("-m", "pip", "install", *offline_flags, f"--target={tmp_path}/site", tmp_path / "source")
    model_flag = f"--model={root}/tests/integration/training/release_0_1/compact.npz"
    arguments = ["-m", "tf_faces", "ui", "--nobrowser", model_flag]

    def add_example(server):
        page = open_tab(server.url)
        page.get_by_text("Try the example").click()
        expect(page.locator("#strength")).to_be_visible()
        expect(page.locator("#fill")).to_be_hidden()
        expect(page.locator("#progress")).to_be_hidden()
        return page

    with server_factory(tmp_path, *arguments, PYTHONPATH=str(tmp_path / "site")) as server:
        add_example(server).close()
        server.process.kill()  # As closing a terminal does on Windows.
    stale_files = server.list_files()
    assert stale_files

    with server_factory(tmp_path, *arguments, PYTHONPATH=str(tmp_path / "site")) as server:
        assert server.list_files() == set()
        page = add_example(server)
        assert server.list_files()
        for _ in range(2):  # A closing terminal and its shell each send SIGHUP.
            server.process.send_signal(signal.SIGHUP)
        server.process.wait(120)

    assert list((tmp_path / "temporary").glob("tf-faces-*")) == []
    assert server.get_stderr_lines() == ["tf-faces: stopped"]
    expect(page.locator("#errors")).to_contain_text("tf-faces does not answer")
