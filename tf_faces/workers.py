"""Running a function over many items in a thread pool, so that one item's failure does not stop the others."""

import collections
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tf_faces.errors import InputError
from tf_faces.files import format_os_error

WORKER_COUNT = min(os.cpu_count() or 1, 4)  # Limited because each worker keeps a decoded photo in memory.
_MAX_QUEUED_COUNT = 2 * WORKER_COUNT  # Items submitted ahead of the one that the caller waits for.


def capture_errors[Item, Result](function: Callable[[Item], Result], item: Item) -> Result | InputError:
    """Return `function(item)`, or an InputError with a one-line message if it raises any exception."""
    try:
        return function(item)
    except InputError as error:
        return error
    except OSError as error:
        return InputError(format_os_error(error))
    except MemoryError:
        return InputError("not enough memory")
    except Exception as error:  # One malformed file must not abort a long job.
        return InputError(f"unexpected {type(error).__name__}: {' '.join(str(error).split())}")


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[tuple[Item, Result | InputError]]:
    """Apply `function` to each item in WORKER_COUNT threads.

    Args:
        function: A thread-safe function of one item.
        items: Consumed lazily, so memory use does not grow with their number.

    Yields:
        Each item, in the order of `items`, with its result or the error from `capture_errors`.
    """
    queue: collections.deque[tuple[Item, Future[Result | InputError]]] = collections.deque()
    pool = ThreadPoolExecutor(WORKER_COUNT)
    try:
        for item in items:
            queue.append((item, pool.submit(capture_errors, function, item)))
            if len(queue) > _MAX_QUEUED_COUNT:
                oldest_item, future = queue.popleft()
                yield oldest_item, future.result()
        for item, future in queue:
            yield item, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_on_shared_pool[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Apply `function` to parts of one file, such as its faces or frames, in WORKER_COUNT threads.

    The threads persist, and so do their LiteRT interpreters. `function` must not call this function.

    Yields:
        The results in the order of `items`, which is consumed lazily. The first exception propagates.
    """
    return _get_shared_pool().map(function, items, buffersize=WORKER_COUNT)


@functools.cache
def _get_shared_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(WORKER_COUNT)


if hasattr(os, "register_at_fork"):  # A forked process has none of its parent's threads.
    os.register_at_fork(after_in_child=_get_shared_pool.cache_clear)
