"""Time and memory measurement. Each workload runs in a separate process, which isolates its peak memory."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Measurement = dict[str, Any]  # Contains at least `seconds` and `megabytes`.

EXAMPLE_PATH = Path(__file__).parent.parent / "examples" / "astronaut_synthetic_shadow.png"
CLI_ARGUMENTS = ("-m", "tf_faces")  # The interpreter arguments that start `tf-faces`.
# The factor on each workload's number of photos or frames, for a shorter run.
FRACTION = float(os.environ.get("TF_FACES_BENCHMARK_FRACTION", "1"))
# A checkout of another commit, on which each command is timed too.
_BASELINE_DIRECTORY = os.environ.get("TF_FACES_BENCHMARK_BASELINE")
# Calls the function named by argv[1] with the remaining arguments, and prints its result as JSON.
_CALL_PROGRAM = "import json, pkgutil, sys; print(json.dumps(pkgutil.resolve_name(sys.argv[1])(*sys.argv[2:]) or {}))"


def scale_count(count: int) -> int:
    return max(round(FRACTION * count), 1)


def measure_median_seconds(function: Callable[[], object], repeat_count: int, warmup_count: int = 1) -> float:
    """Return the median wall time of `repeat_count` calls, which follow `warmup_count` untimed calls."""
    durations = []
    for _ in range(warmup_count + repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations[warmup_count:])


def measure_process(*arguments: object, directory: str | None = None) -> Measurement:
    """Run Python with `arguments` in `directory`. Returns its wall time, peak resident memory and `output_lines`."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=directory) as process:
        assert process.stdout
        output_lines = process.stdout.read().splitlines()
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(f"command failed with wait status {process.returncode}: {' '.join(command)}")
    return {"seconds": time.perf_counter() - start, "megabytes": usage.ru_maxrss / 1024, "output_lines": output_lines}


def measure_command(*arguments: object, output_directory: Path | None = None, has_baseline: bool = True) -> Measurement:
    """Time `tf-faces` with `arguments`, and the baseline as `baseline_seconds`. Each run clears its output."""

    def run_command(directory: str | None) -> Measurement:
        if output_directory is None:
            return measure_process(*CLI_ARGUMENTS, *arguments, directory=directory)
        shutil.rmtree(output_directory, ignore_errors=True)
        return measure_process(*CLI_ARGUMENTS, *arguments, f"--output={output_directory}/", directory=directory)

    baseline = {}
    if has_baseline and _BASELINE_DIRECTORY:
        baseline["baseline_seconds"] = run_command(_BASELINE_DIRECTORY)["seconds"]
    return run_command(None) | baseline


def run_in_subprocess(function: Callable[..., Any], *arguments: object) -> Measurement:
    """Call a function in a new process.

    Args:
        function: a module-level function that returns None or a JSON-serializable dictionary.
        *arguments: passed to `function` as strings.

    Returns:
        The measurement of the process, updated with the dictionary that `function` returned.
    """
    measurement = measure_process("-c", _CALL_PROGRAM, f"{function.__module__}:{function.__name__}", *arguments)
    return measurement | json.loads(measurement["output_lines"][-1])


def print_row(label: str, measurement: Measurement, reference_label: str, reference: Measurement) -> None:
    cells = [
        label,
        _format_duration(measurement["seconds"]),
        f"{measurement['megabytes']:.0f}",
        reference_label,
        _format_duration(reference["seconds"]),
        f"{measurement['seconds'] / reference['seconds']:.3g}",
        _format_duration(measurement["baseline_seconds"]) if "baseline_seconds" in measurement else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def _format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"
