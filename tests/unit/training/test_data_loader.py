import collections
import dataclasses
import functools

import numpy as np
import pytest

from tf_faces.training.backends import TrainingBackend
from tf_faces.training.config import RunConfig
from tf_faces.training.data_loader import compute_batch_index, prefetch_batches
from tf_faces.training.landmark_task import LandmarkTask
from tf_faces.training.task_configs import LandmarkTrainingConfig


class CountingSource:
    def __init__(self):
        self.call_counts = collections.Counter()

    def create_batch(self, step, replica_index, batch_size):
        self.call_counts[step] += 1
        return {"index": step}


def collect_batches(source, source_factory, run_config, steps):
    return [batches[0] for batches, _ in prefetch_batches(source, source_factory, run_config, TrainingBackend(), steps)]


@pytest.mark.parametrize("use_count", [1, 2, 4])
@pytest.mark.parametrize("first_step", [0, 7, 301])
def test_prefetch_batches_creates_each_batch_once_from_any_first_step(use_count, first_step):
    source = CountingSource()
    steps = range(first_step, 800)
    batches = collect_batches(source, CountingSource, RunConfig(batch_uses=use_count), steps)
    batch_indexes = [batch["index"] for batch in batches]
    assert batch_indexes == [compute_batch_index(step, use_count) for step in steps]
    assert set(source.call_counts.values()) == {1}
    use_positions = np.flatnonzero(np.equal(batch_indexes, 400 // use_count))
    assert len(use_positions) == use_count
    assert (np.diff(use_positions) > 10).all()


def test_prefetch_batches_gives_equal_batches_from_processes_and_threads(portraits):
    run_config = RunConfig(data=(portraits,), batch_size=2)
    task_factory = functools.partial(LandmarkTask, run_config, LandmarkTrainingConfig())
    from_threads = collect_batches(task_factory(), task_factory, run_config, range(5))
    process_config = dataclasses.replace(run_config, data_processes=1)
    from_processes = collect_batches(task_factory(), task_factory, process_config, range(5))
    assert len(from_threads) == 5
    np.testing.assert_equal(from_processes, from_threads)
