"""`tf-faces ui DIRECTORY`, in Chromium."""

import shutil

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from tf_faces.jobs.edits import EditStore, compute_content_key, get_default_edit_directory

UI_ARGUMENTS = ("-m", "tf_faces", "ui", "photos", "--output=out", "--nobrowser")


def read_files(directory):
    """Return the content of each file under `directory`, except the hidden ones."""
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in paths.items() if ".tf-faces" not in name}


def wait_until_written(page):
    page.wait_until_idle()
    expect(page.locator("#result-path")).to_contain_text("Written to")
    expect(page.locator("#progress")).to_be_hidden()


def test_review_equals_remove_and_survives_server_restart(
    open_tab, server_factory, cli, expected_file, shadowed, clean, save_image, tmp_path
):
    first_path = save_image("photos/a.jpg", shadowed)
    second_path = save_image("photos/day/b.png", shadowed[:, ::-1])
    save_image("photos/z.jpg", clean)
    originals = read_files(tmp_path / "photos")
    edit_directory = get_default_edit_directory(tmp_path / "out")

    with server_factory(tmp_path, *UI_ARGUMENTS) as server:
        page = open_tab(server.url)
        expect(page.locator(".tile .name")).to_have_text(sorted(originals))
        for name in ("Add photos", "Clear", "Remove", "Download all"):
            expect(page.get_button(name)).to_be_hidden()
        page.get_number_input("Strength").fill("0.5")
        page.wait_until_idle()
        assert EditStore(edit_directory).load(compute_content_key(first_path)).faces[0].strength == 0.5

        page.get_button("Next photo").click()
        page.get_number_input("Fill light").fill("0.4")
        page.get_button("Erase").click()
        x, y = page.get_centre("#image")
        page.drag_mouse((x - 100, y - 60), (x + 100, y - 60))
        wait_until_written(page)
    assert server.get_stderr_lines() == ["tf-faces: stopped"]
    expect(page.locator("#errors")).to_contain_text("tf-faces does not answer")

    results = read_files(tmp_path / "out")
    assert results["a.jpg"] == expected_file(first_path, strength=0.5)
    assert results["day/b.png"] != expected_file(second_path, fill=0.4)
    assert cli("remove", tmp_path / "photos", f"--output={tmp_path}/again", f"--edits={edit_directory}").returncode == 0
    assert read_files(tmp_path / "again") == results
    assert cli("remove", tmp_path / "photos", f"--output={tmp_path}/out").stderr == "tf-faces: 3 skipped\n"

    first_result_status = (tmp_path / "out/a.jpg").stat()
    with server_factory(tmp_path, *UI_ARGUMENTS, port=server.port) as server:
        expect(page.locator("#errors")).to_contain_text("needs the full address")
        new_page = open_tab(server.url)
        for tab in (new_page, page):  # The old tab reconnects by itself.
            expect(tab.locator("#errors")).to_be_hidden()
            expect(tab.locator("#name")).to_have_text("day/b.png")
            expect(tab.get_number_input("Fill light")).to_have_value("0.4")
            expect(tab.locator(".tile.reviewed .name")).to_have_text(["a.jpg"])
            expect(tab.locator("#count")).to_have_text("3 photos, 2 changed")
        new_page.get_button("Undo the last edit").click()
        wait_until_written(new_page)
    assert (tmp_path / "out/day/b.png").read_bytes() == expected_file(second_path, fill=0.4)
    assert (tmp_path / "out/a.jpg").stat().st_ino == first_result_status.st_ino
    assert read_files(tmp_path / "photos") == originals


@pytest.fixture(scope="module")
def directory_server(server_factory, tmp_path_factory, example, remover):
    """Reviews a blank photo and four copies of the example, with a threshold near its shadow probability."""
    directory = tmp_path_factory.mktemp("directory")
    (directory / "photos").mkdir()
    for name in ("damaged_edit", "modified_result"):
        (directory / f"photos/{name}.png").write_bytes(example.read_bytes() + name.encode())
    for name in ("photos/copy1.png", "photos/copy2.png", "outside.png"):
        shutil.copy(example, directory / name)
    (directory / "photos/link.png").symlink_to(directory / "outside.png")
    cv2.imwrite(str(directory / "photos/wall.png"), np.zeros((50, 50), np.uint8))
    probability = remover.file(example, directory / "result.png").faces[0].confidence
    threshold = 1 / (1 + np.e * (1 - probability) / probability)  # One logit below it.
    with server_factory(directory, *UI_ARGUMENTS, f"--threshold={threshold}") as server:
        yield server


@pytest.fixture
def directory_page(directory_server, open_tab):
    page = open_tab(directory_server.url)
    wait_until_written(page)
    return page


def open_photo(page, name):
    page.locator(".tile", has_text=name).click()
    expect(page.locator("#name")).to_have_text(name)
    page.wait_until_idle()


def test_server_reads_only_its_directory(directory_server, directory_page, example):
    expect(directory_page.locator(".tile")).to_have_count(5)
    assert directory_server.get_stderr_lines() == ["photos/link.png: skipped: a link to a file outside photos"]
    assert directory_server.send_request("POST", "uploads", []).status == 404
    assert directory_server.send_request("GET", "photos/..%2Foutside.png").status == 404
    directory_page.drop_files(example)
    expect(directory_page.locator("#errors")).to_contain_text("takes no other photos")


def test_doubtful_filter_lists_photos_near_threshold(directory_page):
    directory_page.get_by_role("button", name="Doubtful 4").click()
    expect(directory_page.locator(".tile:visible small")).to_contain_text(["doubtful"] * 4)
    expect(directory_page.locator(".tile", has_text="wall.png")).to_be_hidden()


def test_edit_updates_result_of_identical_photo(directory_server, directory_page):
    open_photo(directory_page, "copy1.png")
    previous_result = (directory_server.directory / "out/copy2.png").read_bytes()
    directory_page.get_number_input("Strength").fill("0.5")
    wait_until_written(directory_page)
    results = read_files(directory_server.directory / "out")
    assert results["copy1.png"] == results["copy2.png"] != previous_result


def test_damaged_edit_gives_one_line_until_it_is_deleted(directory_server, directory_page):
    directory = directory_server.directory
    store = EditStore(get_default_edit_directory(directory / "out"))
    edit_path = store.get_path(compute_content_key(directory / "photos/damaged_edit.png"))
    edit_path.write_text('{"version": 1, "strength": 99}')
    open_photo(directory_page, "damaged_edit.png")
    expect(directory_page.locator("#errors li")).to_contain_text(["cannot use the edit"])
    expect(directory_page.locator("#status")).to_contain_text("received strength=99")
    assert edit_path.read_text() == '{"version": 1, "strength": 99}'
    edit_path.unlink()
    expect(directory_page.locator("#errors")).to_be_hidden()
    expect(directory_page.locator("#status-text")).to_contain_text("Made lighter")


def test_modified_result_is_kept_until_it_is_moved(directory_server, directory_page):
    result_path = directory_server.directory / "out/modified_result.png"
    result_path.write_bytes(b"retouched")
    open_photo(directory_page, "modified_result.png")
    directory_page.get_number_input("Strength").fill("0.5")
    expect(directory_page.locator("#errors")).to_contain_text("has been changed since it was written")
    assert result_path.read_bytes() == b"retouched"
    result_path.unlink()
    expect(directory_page.locator("#errors")).to_be_hidden()
    assert result_path.read_bytes().startswith(b"\x89PNG")
