"""Remove cast shadows from faces, and estimate their lighting.

Usage: tf-faces COMMAND [--help]

Commands:
  remove     Remove shadows from photos, videos or directories
  light      Estimate the lighting of each face
  landmarks  Find faces and their 68 landmarks
  ui         Open a local web UI
  prepare    Convert a directory of portraits to training data
  train      Train a model
  eval       Score a model, or any method's results
  export     Write a model as a SavedModel or for LiteRT, or convert it to run without TensorFlow

Example: tf-faces remove photo.jpg
"""

import contextlib
import difflib
import importlib
import io
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_faces.errors import InputError, UsageError
from tf_faces.files import escape_control_characters, format_os_error
from tf_faces.requirements import FULL_INSTALL_MODULES, format_install_hint

COMMANDS = ("remove", "light", "landmarks", "ui", "prepare", "train", "eval", "export")
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def main(arguments: list[str] | None = None) -> int:
    """Run the command line.

    Args:
        arguments: The command and its arguments. The default is `sys.argv[1:]`.

    Returns:
        The exit status: 0 for success, 1 if a file failed, 2 for a usage error, and 128 + N if stopped by signal N.
    """
    # The matrices are small, and idle BLAS threads busy-wait: on two cores they made synthesis several times slower.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PILLOW_BLOCKS_MAX", "6")  # Reuse image memory, to avoid page faults.
    _configure_streams()
    if arguments is None:
        arguments = sys.argv[1:]
    command, *command_arguments = arguments or [""]
    if command in ("", "-h", "--help"):
        print(__doc__, end="", file=sys.stdout if command else sys.stderr)
        return 0 if command else 2
    with _convert_signals_to_interrupts(), _log_to_stderr():
        return _dispatch_command(command, command_arguments)


def _dispatch_command(command: str, arguments: list[str]) -> int:
    try:
        if command not in COMMANDS:
            suggestions = difflib.get_close_matches(command, COMMANDS, 1)
            hint = f"did you mean {suggestions[0]}?" if suggestions else "see --help"
            raise UsageError(f"no command {command!r}; {hint}")
        return importlib.import_module(f"tf_faces.cli.{command}").run_command(arguments)
    except (UsageError, InputError, OSError) as error:
        message = format_os_error(error) if isinstance(error, OSError) else str(error)
        print(f"tf-faces: {escape_control_characters(message)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except ModuleNotFoundError as error:
        module_name = (error.name or "").partition(".")[0]
        if module_name not in FULL_INSTALL_MODULES.values():
            raise
        print(f"tf-faces: {format_install_hint(f'this `{command}` command', module_name)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        with contextlib.suppress(OSError):  # After SIGHUP there is no terminal.
            print("tf-faces: stopped", file=sys.stderr)
        return 128 + (interrupt.args[0] if interrupt.args else signal.SIGINT)


@contextlib.contextmanager
def _convert_signals_to_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP, unless the caller ignores the signal, as `nohup` does."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    signals = [number for number in _STOP_SIGNALS if is_main_thread and signal.getsignal(number) is signal.SIG_DFL]

    def set_handler(handler: Any) -> None:
        for signal_number in signals:
            signal.signal(signal_number, handler)

    def raise_interrupt(signal_number: int, _frame: object) -> None:
        set_handler(lambda *_: None)  # A closing terminal sends two signals; the second would abort the cleanup.
        raise KeyboardInterrupt(signal_number)

    set_handler(raise_interrupt)
    try:
        yield
    finally:
        set_handler(signal.SIG_DFL)


def _configure_streams() -> None:
    """Make printing safe under pythonw, which has no streams, and under a narrow encoding such as cp1252."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115 (open until exit)
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


class _LineHandler(logging.Handler):
    """Writes each log message as one line on standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(escape_control_characters(record.getMessage()), file=sys.stderr)


@contextlib.contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger = logging.getLogger("tf_faces")
    handler = _LineHandler()
    did_propagate = logger.propagate
    logger.addHandler(handler)
    logger.propagate = False  # TensorFlow adds a root handler, which would repeat each line.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = did_propagate
