"""Startup and shutdown of the web UI's server."""

import contextlib
import errno
import logging
import socket
import threading
import webbrowser
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from tf_faces.detection.options import FaceOptions
from tf_faces.errors import UsageError
from tf_faces.inference.lighting_models import load_lighting_runtime
from tf_faces.jobs.options import RemoveOptions
from tf_faces.jobs.remove_batch import create_processor
from tf_faces.web.access_token import AccessToken
from tf_faces.web.app import create_app
from tf_faces.web.directory_session import DirectorySession, scan_directory
from tf_faces.web.editor import Editor
from tf_faces.web.origin_middleware import LOOPBACK_ADDRESS
from tf_faces.web.photo_state import PhotoState
from tf_faces.web.result_writer import ResultWriter
from tf_faces.web.routes import ReviewRoutes
from tf_faces.web.session import ReviewSession
from tf_faces.web.temporary_directory import create_temporary_directory, remove_stale_directories
from tf_faces.web.upload_routes import UploadRoutes
from tf_faces.web.upload_session import UploadSession
from tf_faces.workers import WORKER_COUNT

_SHUTDOWN_TIMEOUT_SECONDS = 3  # How long shutdown waits for a stalled upload or download.
# The threads that write results. With 12 MP photos, each needs about 550 MB, of which its interpreters take 300.
_DIRECTORY_THREAD_COUNT = 1  # Nobody waits for these results, so a core stays free for the editor.
_UPLOAD_THREAD_COUNT = min(WORKER_COUNT, 2)
_logger = logging.getLogger(__name__)


def serve_web_ui(
    directory: Path | None, options: RemoveOptions, face_options: FaceOptions, port: int, open_browser: bool
) -> None:
    """Serve until interrupted.

    Args:
        directory: the photos to review. If None, the page takes dropped photos, whose files are deleted on exit.
        options: as for `remove`: the models, the output directory, and the settings that edits inherit.
        face_options: as for `remove`.
        port: the TCP port on the loopback address.
        open_browser: whether to open the web UI in the default browser.
    """
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_create_listener(port))
        remove_stale_directories()
        states = scan_directory(directory, options, face_options) if directory else []
        stack.callback(_report_pending_results, states)
        storage_directory = directory or stack.enter_context(create_temporary_directory())
        processor = create_processor(options, face_options)
        writer = stack.enter_context(
            ResultWriter(processor, _DIRECTORY_THREAD_COUNT if directory else _UPLOAD_THREAD_COUNT)
        )
        editor = stack.enter_context(Editor(processor, load_lighting_runtime(), writer.throttle_threads))
        session: ReviewSession
        if directory:
            session = directory_session = DirectorySession(writer, directory, states)
            first_photo = editor.preload_photo(session.get_photo(session.current_key))
            first_photo.add_done_callback(lambda _: directory_session.start_writing())
            routes = []
        else:
            session = UploadSession(writer, storage_directory, options, face_options)
            routes = UploadRoutes(session).list_routes()
        token = AccessToken()
        app = create_app([*ReviewRoutes(session, editor, processor).list_routes(), *routes], token)
        _run_server(app, listener, token, open_browser)


def _report_pending_results(states: list[PhotoState]) -> None:
    """Log how many results may be missing or out of date, unless the server never started on them."""
    pending_count = sum(state.is_pending for state in states)
    if pending_count and any(state.content_key for state in states):
        with contextlib.suppress(OSError):  # After SIGHUP there is no terminal.
            _logger.warning(
                "tf-faces: every edit is saved, but %d of %d results may be missing or out of date; "
                "run `ui` or `remove` on the same directory to write them",
                pending_count,
                len(states),
            )


def _create_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        reason = "is in use" if error.errno == errno.EADDRINUSE else "cannot be used"
        raise UsageError(f"port {port} {reason}; choose another with --port") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle's algorithm delays small responses by 40 ms.
    return listener


def _run_server(app: ASGIApp, listener: socket.socket, token: AccessToken, open_browser: bool) -> None:
    origin = f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}"
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_level="error", timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS
    )
    server = uvicorn.Server(config)
    with ThreadPoolExecutor(1) as executor:  # Outside the main thread, uvicorn does not replace the signal handlers.
        try:
            future = executor.submit(server.run, [listener])
            print(f"tf-faces: Ctrl-C stops the server; the page is at {origin}{token.page_path}", flush=True)
            if open_browser:  # With some browsers, webbrowser.open blocks until the browser exits.
                threading.Thread(target=webbrowser.open, args=[origin + token.launch_path], daemon=True).start()
            while not wait([future], timeout=1).done:  # On Windows, Ctrl-C cannot interrupt a wait without a timeout.
                pass
            future.result()
        finally:
            logging.getLogger("uvicorn.error").disabled = True  # It would log each cancelled request.
            server.should_exit = True
