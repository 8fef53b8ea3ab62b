"""The HTTP interface and the command of the web UI, tested without a browser."""

import json
import socket
import tempfile
from pathlib import Path

import pytest

from tf_faces.web.temporary_directory import create_temporary_directory, remove_stale_directories

TCP_LISTEN_STATE = "0A"  # In /proc/net/tcp.


def announce_upload(server, name, byte_count):
    return server.request_json("POST", "uploads", [{"name": name, "byteCount": byte_count}])[0]


def upload_photo(server, name, content):
    """Return the URL path of the uploaded photo, once its result is written."""
    key = server.request_json("PUT", f"uploads/{announce_upload(server, name, len(content))['id']}", content)["key"]
    server.send_request("POST", f"photos/{key}/result")
    return f"photos/{key}"


@pytest.fixture
def photo_url(server, example):
    return upload_photo(server, "a.png", example.read_bytes())


@pytest.mark.skipif(not Path("/proc/net/tcp").exists(), reason="requires /proc/net/tcp")
def test_server_listens_on_loopback_only(server):
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    addresses = [row[1] for row in rows if row[1].endswith(f":{server.port:04X}") and row[3] == TCP_LISTEN_STATE]
    assert addresses == [f"0100007F:{server.port:04X}"]


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"sec_fetch_site": "same-origin"}, 200),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "other.example"}, 400),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"sec_fetch_site": "same-site"}, 403),
        ({"sec_fetch_site": "cross-site", "sec_fetch_dest": "document"}, 403),
    ],
)
def test_api_requires_same_origin(server, headers, expected_status):
    assert server.send_request("GET", "session", **headers).status == expected_status


def test_api_requires_token(server, photo_url):
    for token in ("wrong", server.token[:-1], "%C3%BC"):
        assert server.send_request("GET", f"/api/{token}/{photo_url}/result").status == 401
    assert server.send_request("GET", f"/{photo_url}/result").status == 404


def test_browser_command_line_reveals_token_only_once(server):
    assert server.token not in server.launch_url
    path = server.launch_url.removeprefix(server.origin)
    assert [server.send_request("GET", path).headers["location"] for _ in range(2)] == [f"/#{server.token}", "/"]


def test_origin_middleware_allows_cross_site_navigation(server):
    response = server.send_request("GET", "/", sec_fetch_site="cross-site", sec_fetch_dest="document")
    assert response.status == 200
    assert response.headers["content-security-policy"].startswith("default-src 'self';")


def test_origin_middleware_rejects_cross_site_iframe(server):
    assert server.send_request("GET", "/", sec_fetch_site="cross-site", sec_fetch_dest="iframe").status == 403


def test_responses_disable_caching_and_set_no_cookie(server, photo_url):
    for path in ("/", "session", f"{photo_url}/thumbnail", f"{photo_url}/result"):
        headers = server.send_request("GET", path).headers
        assert headers["cache-control"] == "no-store"
        assert "set-cookie" not in headers


def test_upload_does_not_use_file_name_as_path(server, example):
    photo_url = upload_photo(server, "../../up.png", example.read_bytes())
    assert {path.name for path in server.directory.rglob("*.png")} == {"photo.png", "photo_deshadowed.png"}
    response = server.send_request("GET", f"{photo_url}/result")
    assert '".._.._up_deshadowed.png"' in response.headers["content-disposition"]


def test_zip_survives_head_and_range_requests(server, photo_url):
    server.send_request("POST", "zip")
    assert server.send_request("HEAD", "zip").status == 200
    parts = [server.send_request("GET", "zip", range=value) for value in ("bytes=0-99", "bytes=100-")]
    assert [part.status for part in parts] == [206, 206]
    assert parts[0].body + parts[1].body == server.send_request("GET", "zip").body


def test_clear_rejects_announced_upload(server, example):
    content = example.read_bytes()[:1000]
    upload = announce_upload(server, "a.png", len(content))
    server.send_request("DELETE", "photos")
    assert server.request_json("PUT", f"uploads/{upload['id']}", content) == {"error": "its upload was cancelled"}


@pytest.mark.parametrize(
    ("name", "byte_count", "expected_message"),
    [("a.tif", 3 * 10**9, "limit of 2 GB"), ("a.NEF", 3, "a RAW file"), ("a.mov", 3, "photos only")],
)
def test_unusable_file_is_rejected_before_upload(server, name, byte_count, expected_message):
    assert expected_message in announce_upload(server, name, byte_count)["error"]


def test_invalid_requests_return_errors_without_side_effects(server, photo_url):
    changes_url = f"{photo_url}/changes"
    stroke = {"mode": "erase", "radius": 1e9, "softness": 0, "points": [[0, 0]]}
    requests = [
        ("POST", changes_url, {"type": "face", "faceIndex": 0, "values": {"strength": 3}}, "received strength=3"),
        ("POST", changes_url, {"type": "face", "faceIndex": 0, "values": {"fill": float("nan")}}, "received fill=nan"),
        ("POST", changes_url, {"type": "face", "faceIndex": 1, "values": {}}, "no face 2"),
        ("POST", changes_url, {"type": "stroke", "stroke": stroke}, "radius must be"),
        ("POST", changes_url, {"type": "unknown"}, "must have the type"),
        ("POST", "settings", {"name": "strokes", "value": []}, "received name='strokes'"),
        ("POST", "settings", {"name": "strength", "value": -1}, "received strength=-1"),
        ("GET", f"{photo_url}/after?box=0,0,301,300&zoom=1", None, "received box=[0, 0, 301, 300]"),
        ("GET", f"{photo_url}/after?box=0,0,300,300&zoom=1000", None, "zoom=1000"),
        ("GET", "photos/unknown/result", None, "has been removed"),
    ]
    files_before = server.list_files()
    for *request, expected_message in requests:
        response = server.send_request(*request)
        assert response.status == 400
        assert expected_message in json.loads(response.body)["error"]
    assert server.list_files() == files_before


def test_stale_directory_removal_keeps_directories_in_use(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    unrelated_directory = tmp_path / "tf-faces-ui-notes"
    for directory in (unrelated_directory, tmp_path / f"tf-faces-ui-{'0' * 32}"):
        directory.mkdir()
    with create_temporary_directory() as directory:
        remove_stale_directories()
        assert {path for path in tmp_path.iterdir() if path.is_dir()} == {directory, unrelated_directory}
        assert directory.stat().st_mode & 0o077 == 0
    assert list(tmp_path.iterdir()) == [unrelated_directory]


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        (["--output=out"], 2, "--output needs a directory to review: tf-faces ui DIRECTORY"),
        (["missing"], 2, "missing is not a directory"),
        (["a", "b"], 2, "`ui` takes one directory; received 2 paths"),
        (["."], 1, ". has no photo to review"),
    ],
)
def test_ui_command_rejects_invalid_arguments(cli, tmp_path, monkeypatch, arguments, expected_status, expected_message):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    completed_process = cli("ui", *arguments, f"--port={port}", "--nobrowser")
    assert completed_process.returncode == expected_status
    assert completed_process.stderr == f"tf-faces: {expected_message}\n"
    assert list(tmp_path.iterdir()) == []


def test_ui_command_reports_port_in_use(cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        completed_process = cli("ui", f"--port={port}", "--nobrowser")
    assert completed_process.returncode == 2
    assert completed_process.stderr == f"tf-faces: port {port} is in use; choose another with --port\n"
