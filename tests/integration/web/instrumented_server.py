"""instrumented_server.py LOG_PATH ARGUMENTS...: runs `tf-faces ARGUMENTS...` with two test hooks.

Each face detection on the editor's thread appends a line to LOG_PATH. SIGUSR1 advances the clocks by 24 hours.
"""

import signal
import sys
import threading
import time
from pathlib import Path

from tf_faces.cli.main import main
from tf_faces.detection.face_source import FaceSource

log_path = Path(sys.argv[1])
detect_faces = FaceSource.__call__


def detect_faces_and_log(*arguments, **keywords):
    if threading.current_thread().name.startswith("editor"):
        with log_path.open("a") as file:
            file.write("detection\n")
    return detect_faces(*arguments, **keywords)


def advance_clocks(*_):
    for name in ("time", "monotonic"):
        clock = getattr(time, name)
        setattr(time, name, lambda clock=clock: clock() + 24 * 3600)
    print("clocks advanced", flush=True)


FaceSource.__call__ = detect_faces_and_log
signal.signal(signal.SIGUSR1, advance_clocks)
sys.exit(main(sys.argv[2:]))
