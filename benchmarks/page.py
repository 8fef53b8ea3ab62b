"""The web UI in Chromium, with 12 MP photos. The reported memory is the server's peak.

The viewport is 1440 × 900, with a device pixel ratio of 2.
"""

import contextlib
import itertools
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page, expect, sync_playwright

from benchmarks.common import CLI_ARGUMENTS, FRACTION, Measurement, print_row, scale_count
from benchmarks.inputs import PHOTO_SETS, get_photo_set
from benchmarks.lower_bounds import LOWER_BOUND_LABELS, measure_lower_bound

_UPLOAD_COUNT = scale_count(60)
_DIRECTORY_COUNT = 500
_REPEAT_COUNT = 9  # Of each interaction. The median is reported.
_TIMEOUT_MS = 3_600_000
# Sets `window.latency` to a promise of the seconds from the next `eventType` to the frame that shows its result.
_TIMER_SCRIPT = """eventType => {
  window.latency = new Promise((resolve) => window.addEventListener(eventType, ({ timeStamp }) => {
    const isIdle = () => document.getElementById("viewer").ariaBusy === "false";
    const poll = () => (isIdle() ? resolve((performance.now() - timeStamp) / 1000) : requestAnimationFrame(poll));
    requestAnimationFrame(poll);
  }, { once: true }));
}"""


def run_benchmarks(data_directory: Path, work_directory: Path) -> None:
    photo_directory = get_photo_set("12mp", data_directory, work_directory)
    lower_bound = measure_lower_bound("remove", photo_directory)
    for label, measurement in measure_web_ui(photo_directory, work_directory):
        fraction = measurement["photo_count"] / PHOTO_SETS["12mp"].photo_count
        reference = lower_bound | {"seconds": lower_bound["seconds"] * fraction}
        print_row(f"Web page, {label}", measurement, LOWER_BOUND_LABELS["remove"], reference)


def measure_web_ui(
    photo_directory: Path,
    work_directory: Path,
    upload_count: int = _UPLOAD_COUNT,
    directory_count: int = _DIRECTORY_COUNT,
    repeat_count: int = _REPEAT_COUNT,
) -> Iterator[tuple[str, Measurement]]:
    """Yield a label and a measurement for each scenario. Its `photo_count` is the size of its reference."""
    paths = sorted(photo_directory.glob("*.jpg"))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900}, device_scale_factor=2)
        page.set_default_timeout(_TIMEOUT_MS)
        expect.set_options(timeout=_TIMEOUT_MS)
        yield from _measure_uploads(page, list(itertools.islice(itertools.cycle(paths), upload_count)), repeat_count)
        directory = _copy_photos(paths, work_directory / "review", directory_count)
        yield from _measure_directory(page, directory, directory_count, repeat_count)


def _measure_uploads(page: Page, paths: list[Path], repeat_count: int) -> Iterator[tuple[str, Measurement]]:
    with _open_web_ui(page) as server_pid:
        expect(page.locator("#welcome")).to_be_visible()
        label = f"adding {len(paths)} JPEGs of 12 MP"
        start_time = time.perf_counter()
        page.locator("#files").set_input_files(paths)
        expect(page.locator(".tile")).to_have_count(len(paths))
        _wait_until_displayed(page)
        seconds = time.perf_counter() - start_time
        yield f"{label}, until each can be opened", _create_measurement(seconds, server_pid, len(paths))
        _wait_until_written(page)
        seconds = time.perf_counter() - start_time
        yield f"{label}, until each result is written", _create_measurement(seconds, server_pid, len(paths))

        _open_changed_photo(page)
        yield "a changed control, 12 MP", _create_measurement(_time_control(page, repeat_count), server_pid)
        yield "a brush stroke, 12 MP", _create_measurement(_time_stroke(page, repeat_count), server_pid)
        page.locator("#zoom").click()
        yield "a changed control at 100%", _create_measurement(_time_control(page, repeat_count), server_pid)
        yield "a brush stroke at 100%", _create_measurement(_time_stroke(page, repeat_count), server_pid)


def _measure_directory(
    page: Page, directory: Path, photo_count: int, repeat_count: int
) -> Iterator[tuple[str, Measurement]]:
    label = f"a directory of {photo_count} JPEGs of 12 MP"
    arguments = (str(directory), f"--output={directory}-results")
    start_time = time.perf_counter()
    with _open_web_ui(page, *arguments) as server_pid:
        _wait_until_displayed(page)
        yield f"{label}, from launch to the first", _create_measurement(time.perf_counter() - start_time, server_pid)
        _open_changed_photo(page)
        seconds = _time_stroke(page, repeat_count)
        yield "a brush stroke while results are written", _create_measurement(seconds, server_pid)
        if FRACTION < 1:
            return
        _wait_until_written(page)
        seconds = time.perf_counter() - start_time
        yield f"{label}, until each result is written", _create_measurement(seconds, server_pid, photo_count)

    start_time = time.perf_counter()
    with _open_web_ui(page, *arguments) as server_pid:
        _wait_until_displayed(page)
        _wait_until_written(page)
        yield "reopening that directory", _create_measurement(time.perf_counter() - start_time, server_pid)


@contextlib.contextmanager
def _open_web_ui(page: Page, *arguments: str) -> Iterator[int]:
    """Start a server, open it in `page`, and yield its process ID."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, *CLI_ARGUMENTS, "ui", *arguments, f"--port={port}", "--nobrowser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            page.goto(server.stdout.readline().split()[-1])
            yield server.pid
            page.goto("about:blank")
        finally:
            server.terminate()


def _copy_photos(paths: list[Path], directory: Path, photo_count: int) -> Path:
    """Repeat `paths` in a new directory. Each copy has different trailing bytes, so it has its own edit."""
    directory.mkdir()
    for index, path in zip(range(photo_count), itertools.cycle(paths)):
        (directory / f"{index:04}.jpg").write_bytes(path.read_bytes() + bytes(index + 1))
    return directory


def _wait_until_displayed(page: Page) -> None:
    expect(page.locator("#after .overview")).to_be_visible()
    page.wait_for_function("() => document.getElementById('viewer').ariaBusy === 'false'")


def _wait_until_written(page: Page) -> None:
    page.wait_for_function("() => document.getElementById('progress').hidden", polling=100)


def _open_changed_photo(page: Page) -> None:
    page.locator(".tile.changed").first.click()
    _wait_until_displayed(page)


def _time_control(page: Page, repeat_count: int) -> float:
    """Return the median seconds from a change of the strength slider to its preview."""
    durations = []
    for strength in itertools.islice(itertools.cycle((0.6, 0.8, 1.2, 1.4, 1.1)), repeat_count):
        _wait_until_displayed(page)
        page.evaluate(_TIMER_SCRIPT, "input")
        page.locator("#strength").fill(str(strength))
        durations.append(page.evaluate("window.latency"))
    return statistics.median(durations)


def _time_stroke(page: Page, repeat_count: int) -> float:
    """Return the median seconds from the end of a stroke across the face to its preview."""
    outline = page.locator("#outlines button").first
    page.get_by_role("button", name="Erase").click()
    durations = []
    for index in range(repeat_count):
        _wait_until_displayed(page)
        box = outline.evaluate("element => element.getBoundingClientRect()")
        x = box["x"] + box["width"] / 2
        y = box["y"] + box["height"] / 2 + 10 * index
        page.mouse.move(x - 80, y)
        page.mouse.down()
        page.mouse.move(x + 80, y, steps=10)
        page.evaluate(_TIMER_SCRIPT, "pointerup")
        page.mouse.up()
        durations.append(page.evaluate("window.latency"))
    page.keyboard.press("Escape")
    return statistics.median(durations)


def _create_measurement(seconds: float, server_pid: int, photo_count: int = 1) -> Measurement:
    peak_kilobytes = Path(f"/proc/{server_pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return {"seconds": seconds, "megabytes": int(peak_kilobytes) / 1024, "photo_count": photo_count}
