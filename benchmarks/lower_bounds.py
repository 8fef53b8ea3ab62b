"""The lower bound on a photo job's time: only decoding, network calls and encoding, on the job's thread count."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from PIL import Image

from benchmarks.common import Measurement, measure_median_seconds, run_in_subprocess
from benchmarks.inputs import DISTINCT_PHOTO_COUNT
from tf_faces.runtime.litert import LiteRuntime
from tf_faces.workers import WORKER_COUNT

LOWER_BOUND_LABELS = {"remove": "Decode, the bare networks, encode", "light": "Decode, the bare networks"}
_MAX_TIMED_PHOTO_COUNT = 100  # The time for a larger directory is extrapolated linearly.
_CALLS_FILENAME = ".calls"  # The pickled network calls of each distinct photo.


def measure_lower_bound(
    command: str, photo_directory: Path, include_codec: bool = True, include_networks: bool = True
) -> Measurement:
    """Record the network calls for each photo in one process, and time their replay in another.

    Args:
        command: `remove` or `light`.
        photo_directory: a result of `get_photo_set`.
        include_codec: whether to time Pillow's decoding and, for `remove`, its encoding.
        include_networks: whether to time the network calls.

    Returns:
        The measurement, whose `seconds` covers the full directory.
    """
    run_in_subprocess(record_calls, command, photo_directory)
    stages = ["codec"] * include_codec + ["networks"] * include_networks
    return run_in_subprocess(replay_calls, command, photo_directory, *stages)


def record_calls(command: str, directory: str) -> None:
    import tf_faces

    calls_by_photo = []
    for path in sorted(Path(directory).glob("*.jpg"))[:DISTINCT_PHOTO_COUNT]:
        with mock.patch.object(LiteRuntime, "__call__", autospec=True, side_effect=LiteRuntime.__call__) as spy:
            if command == "remove":
                tf_faces.remove_shadows(path)
            else:
                tf_faces.estimate_lighting(path)
        calls_by_photo.append([(call.args[0].spec, *call.args[1:]) for call in spy.call_args_list])
    Path(directory, _CALLS_FILENAME).write_bytes(pickle.dumps(calls_by_photo))


def replay_calls(command: str, directory: str, *stages: str) -> dict[str, float]:
    paths = sorted(Path(directory).glob("*.jpg"))
    recorded_calls = pickle.loads(Path(directory, _CALLS_FILENAME).read_bytes())
    specs = {spec.key: spec for calls in recorded_calls for spec, *_ in calls}
    runtimes = {key: LiteRuntime(spec) for key, spec in specs.items()}
    calls_by_photo = [
        [(runtimes[spec.key], signature, arrays) for spec, signature, arrays in calls] for calls in recorded_calls
    ]

    def replay_photo(index: int) -> None:
        with Image.open(paths[index]) as image:
            if "codec" in stages:
                image.load()
            if "networks" in stages:
                for runtime, signature, arrays in calls_by_photo[index % DISTINCT_PHOTO_COUNT]:
                    runtime(signature, arrays)
            if "codec" in stages and command == "remove":
                image.save(io.BytesIO(), "JPEG", quality="keep")

    photo_count = min(len(paths), _MAX_TIMED_PHOTO_COUNT)
    repeat_count = 3 if photo_count == 1 else 1
    with ThreadPoolExecutor(min(WORKER_COUNT, photo_count)) as pool:
        list(pool.map(replay_photo, range(min(photo_count, DISTINCT_PHOTO_COUNT))))  # Warm-up.
        seconds = measure_median_seconds(lambda: list(pool.map(replay_photo, range(photo_count))), repeat_count, 0)
    return {"seconds": seconds * len(paths) / photo_count}
