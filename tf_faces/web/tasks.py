"""Running blocking work for the web UI, with every failure as a one-line `InputError`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor

from tf_faces.errors import InputError, UsageError
from tf_faces.workers import capture_errors

_READ_ERROR_PREFIX = "cannot be read: "  # `read_photo` follows it with the message of the system or of a decoder.


def run_task[Result](task: Callable[[], Result]) -> Result:
    """Return `task()`. Any exception is raised as an InputError whose message is meant for the user."""

    def call_task(_: None) -> Result:
        try:
            return task()
        except UsageError as error:
            raise InputError(str(error)) from error

    result = capture_errors(call_task, None)
    if not isinstance(result, InputError):
        return result
    is_system_error = isinstance(result.__cause__, MemoryError) or getattr(result.__cause__, "errno", None)
    if str(result).startswith(_READ_ERROR_PREFIX) and not is_system_error:
        raise InputError("the file is truncated or damaged") from result
    raise result


async def run_in_thread[Result](task: Callable[[], Result], executor: Executor | None = None) -> Result:
    """`run_task` outside the event loop: on `executor`, or by default in the loop's thread pool."""
    return await asyncio.get_running_loop().run_in_executor(executor, run_task, task)
