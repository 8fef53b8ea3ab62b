"""Prefetching a run's batches in threads or processes, and reusing each batch for several steps."""

import collections
import contextlib
import multiprocessing
import os
import pickle
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import cv2

from tf_faces.networks.trainer import Batch
from tf_faces.training.backends import TrainingBackend
from tf_faces.training.config import RunConfig

_REUSE_INTERVAL = 12  # The number of new batches between two uses of one batch.


class BatchSource(Protocol):
    def create_batch(self, step: int, replica_index: int, batch_size: int) -> Batch: ...


_worker_sources: list[BatchSource] = []  # In a worker process, its one source.


def compute_batch_index(step: int, use_count: int) -> int:
    """Return the index of the batch for `step`. Of every `use_count` steps, one takes a new batch."""
    newest_index, use_index = divmod(step, use_count)
    reused_index = newest_index - use_index * _REUSE_INTERVAL
    return reused_index if reused_index >= 0 else newest_index


def prefetch_batches(
    source: BatchSource,
    source_factory: Callable[[], BatchSource],
    run_config: RunConfig,
    backend: TrainingBackend,
    steps: range,
) -> Iterator[tuple[list[Batch], float]]:
    """Create batches ahead of the steps that use them.

    Args:
        source: creates the batches if `run_config.data_processes` is 0.
        source_factory: otherwise, a picklable function that each worker process calls to create its source.
        steps: the steps that remain.

    Yields:
        For each step, one batch for each local replica, and the seconds spent waiting for them.
    """
    use_count = run_config.batch_uses
    uses_processes = run_config.data_processes > 0
    worker_count = run_config.data_processes or run_config.data_threads
    replica_indexes = backend.local_replica_indexes
    batch_size = run_config.batch_size // backend.replica_count
    lookahead_steps = (worker_count + run_config.prefetch) * use_count
    with contextlib.ExitStack() as stack:
        if uses_processes:
            temporary_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tf-faces-")))
            spawn_context = multiprocessing.get_context("spawn")
            process_pool = ProcessPoolExecutor(worker_count, spawn_context, _initialise_worker, (source_factory,))
            stack.enter_context(process_pool)
        thread_pool = ThreadPoolExecutor(worker_count * 2 if uses_processes else worker_count)
        stack.callback(thread_pool.shutdown, cancel_futures=True)

        def load_batches(batch_index: int) -> list[Batch]:
            if uses_processes:
                path = temporary_directory / str(batch_index)
                process_pool.submit(_write_batches, path, batch_index, replica_indexes, batch_size).result()
                with path.open("rb") as file:
                    batches = pickle.load(file)
                path.unlink()
            else:
                batches = [source.create_batch(batch_index, index, batch_size) for index in replica_indexes]
            return [backend.transfer_to_device(batch) for batch in batches]

        futures: dict[int, Future[list[Batch]]] = {}
        queue: collections.deque[Future[list[Batch]]] = collections.deque()

        def enqueue_step(step: int) -> None:
            batch_index = compute_batch_index(step, use_count)
            if batch_index not in futures:
                futures[batch_index] = thread_pool.submit(load_batches, batch_index)
            queue.append(futures[batch_index])
            expired_index = step // use_count - (use_count - 1) * _REUSE_INTERVAL - 1
            futures.pop(expired_index, None)

        for step in steps[:lookahead_steps]:
            enqueue_step(step)
        for step in steps:
            start_time = time.perf_counter()
            batches = queue.popleft().result()
            if step + lookahead_steps < steps.stop:
                enqueue_step(step + lookahead_steps)
            yield batches, time.perf_counter() - start_time


def _initialise_worker(source_factory: Callable[[], BatchSource]) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    cv2.setNumThreads(0)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _worker_sources.append(source_factory())


def _exit_with_parent() -> None:
    """Exit when the parent process does. The workers of a killed run would otherwise block on their queue."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _write_batches(path: Path, batch_index: int, replica_indexes: range, batch_size: int) -> None:
    """Pickle one batch for each replica to `path`. A pipe is too slow for the gigabyte a second that a GPU consumes."""
    batches = [_worker_sources[0].create_batch(batch_index, index, batch_size) for index in replica_indexes]
    with path.open("wb") as file:
        pickle.dump(batches, file, protocol=5)
