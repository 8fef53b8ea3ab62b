import contextlib
import dataclasses
import http.client
import io
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 120_000
LAUNCH_OPTIONS = {"executable_path": shutil.which("chromium"), "args": ["--disable-gpu"]}


@dataclasses.dataclass
class ServerProcess:
    process: subprocess.Popen
    port: int
    directory: Path  # The working directory. It contains `stderr`, and `temporary/`, which is the server's TMPDIR.
    token: str = ""

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"{self.origin}/#{self.token}"

    def list_files(self):
        return {path for path in self.directory.glob("temporary/tf-faces-*/**/*") if path.is_file()}

    def get_stderr_lines(self):
        """Return the lines of standard error, except the notices of model compilation."""
        return [line for line in (self.directory / "stderr").read_text().splitlines() if "compiling" not in line]

    def send_request(self, method, path, body=None, **headers):
        """Send `body` as is if it is bytes, and otherwise as JSON. A relative `path` is under the API's prefix."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_MS / 1000)
        path = path if path.startswith("/") else f"/api/{self.token}/{path}"
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request(method, path, content, {name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def request_json(self, *request):
        return json.loads(self.send_request(*request).body)


class WebPage:
    """One tab of the web UI. Other attributes are those of Playwright's `Page`."""

    def __init__(self, page):
        self.page = page

    def __getattr__(self, name):
        return getattr(self.page, name)

    def get_button(self, name):
        return self.get_by_role("button", name=name, exact=True)

    def get_number_input(self, label):
        return self.get_by_label(f"{label}, as a number")

    def get_centre(self, selector):
        rectangle = self.locator(selector).bounding_box()
        return rectangle["x"] + rectangle["width"] / 2, rectangle["y"] + rectangle["height"] / 2

    def wait_until_idle(self):
        """Wait until the open photo is displayed with all its changes."""
        expect(self.locator("#upload-progress")).to_be_hidden()
        expect(self.locator("#viewer")).to_have_attribute("aria-busy", "false")

    def upload_files(self, *paths):
        self.locator("#files").set_input_files(paths)
        self.wait_until_idle()

    def drop_files(self, *paths):
        """Simulate a drag and drop from a file manager."""
        session = self.context.new_cdp_session(self.page)
        drag_data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for event_type in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": event_type, "x": 600, "y": 400, "data": drag_data})

    def drag_mouse(self, start, end):
        self.mouse.move(*start)
        self.mouse.down()
        self.mouse.move(*end, steps=2)
        self.mouse.up()

    def download_file(self, button_name="Download this photo"):
        with self.expect_download() as download:
            self.get_button(button_name).click()
        return download.value.path().read_bytes()

    def download_image(self):
        return decode_image(self.download_file())

    def fetch_displayed_image(self, selector):
        """Return the pixels of the <img> that matches `selector`."""
        self.wait_until_idle()
        return decode_image(self.request.get(self.locator(selector).evaluate("image => image.src")).body())


def decode_image(content):
    return np.array(Image.open(io.BytesIO(content)).convert("RGB"))


@pytest.fixture(scope="session")
def server_factory(remover):
    """A context manager that runs Python with `arguments` and `--port`, in `directory`."""

    @contextlib.contextmanager
    def start_server(directory, *arguments, port=0, **environment):
        with socket.create_server(("127.0.0.1", port)) as listener:
            port = listener.getsockname()[1]
        command = [sys.executable, *map(str, arguments), f"--port={port}"]
        (directory / "temporary").mkdir(exist_ok=True)
        # The "browser" writes its arguments to standard output.
        environment = os.environ | environment | {"TMPDIR": str(directory / "temporary"), "BROWSER": "echo"}
        with (
            (directory / "stderr").open("w") as stderr,
            subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, stderr=stderr) as process,
        ):
            try:
                server = ServerProcess(process, port, directory)
                line = process.stdout.readline().decode()
                assert server.url in line, server.get_stderr_lines()
                server.token = line.rpartition("#")[2].strip()
                yield server
            finally:
                process.terminate()

    return start_server


@pytest.fixture(scope="session")
def shared_server(server_factory, tmp_path_factory):
    script = Path(__file__).with_name("instrumented_server.py")
    with server_factory(tmp_path_factory.mktemp("server"), script, "detections.log", "ui") as server:
        server.launch_url = server.process.stdout.readline().decode().strip()
        yield server


@pytest.fixture
def server(shared_server):
    """The server for dropped photos, which all tests share. Teardown empties it, and fails on error output."""
    yield shared_server
    shared_server.send_request("DELETE", "photos")
    assert shared_server.get_stderr_lines() == []
    assert shared_server.list_files() == set()


@pytest.fixture(scope="session")
def chromium():
    if not LAUNCH_OPTIONS["executable_path"]:
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture(scope="session")
def browser(chromium):
    return chromium.launch(**LAUNCH_OPTIONS)


@pytest.fixture
def open_tab(browser):
    """A function that opens a URL in a new tab. Teardown fails on a script error or an external request."""
    script_errors = []
    requested_urls = []

    def open_url(url, context=None):
        page = (context or default_context).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: script_errors.append(error))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url)
        return WebPage(page)

    with browser.new_context(viewport={"width": 1280, "height": 800}) as default_context:
        yield open_url
    assert script_errors == []
    assert [url for url in requested_urls if not url.startswith("http://127.0.0.1:")] == []


@pytest.fixture
def page(server, open_tab):
    page = open_tab(server.url)
    expect(page.get_by_text("Try the example")).to_be_visible()
    return page


@pytest.fixture
def launch_browser(chromium, tmp_path):
    """A function that starts another Chromium process. Successive ones have the same profile."""
    return lambda: chromium.launch_persistent_context(tmp_path / "profile", **LAUNCH_OPTIONS)


@pytest.fixture
def expected_file(remover, tmp_path):
    """A function that returns the bytes that `remove` writes for a path and settings."""

    def compute_expected_file(path, **settings):
        output_path = tmp_path / f"expected{path.suffix}"
        remover.file(path, output_path, overwrite=True, **settings)
        return output_path.read_bytes()

    return compute_expected_file


@pytest.fixture
def save_image(tmp_path):
    """A function that saves pixels under a path relative to `tmp_path`, and returns the full path."""

    def save_pixels(name, pixels, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, **options)
        return path

    return save_pixels
