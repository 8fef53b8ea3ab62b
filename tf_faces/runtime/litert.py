"""Running a network's signatures on LiteRT, without importing TensorFlow."""

import contextlib
import threading
from collections.abc import Callable, Sequence

import numpy as np

from tf_faces.runtime.graphs import GraphSpec, load_graph
from tf_faces.runtime.stderr import suppress_stderr

Arrays = dict[str, np.ndarray]
"""The inputs or outputs of a signature, by name."""

Runtime = Callable[[str, Arrays], Arrays]
"""Runs the named signature. Arrays that are not among its inputs are ignored."""

_interpreter_creation_lock = threading.Lock()


def stack_examples(examples: Sequence[Arrays]) -> Arrays:
    """Stack examples with the same keys and shapes into float32 arrays with a leading batch axis."""
    return {name: np.array([example[name] for example in examples], np.float32) for name in examples[0]}


def compute_sigmoid(logit: float) -> float:
    """Return the probability for `logit`, in [0, 1]. The tanh form cannot overflow."""
    return float(0.5 + 0.5 * np.tanh(logit / 2))


class LiteRuntime:
    """A thread-safe `Runtime`. Each calling thread creates its own interpreter on first use.

    Args:
        spec: The graph to run.
        thread_count: The number of CPU threads that each interpreter uses.
    """

    # The first interpreter of a process writes a message to standard error.
    _has_created_interpreter = False

    def __init__(self, spec: GraphSpec, thread_count: int = 1) -> None:
        self.spec = spec
        self._graph = load_graph(spec)
        self._thread_count = thread_count
        self._thread_state = threading.local()
        # Suppressing that message later, in a worker thread, could also suppress the output of other threads.
        if not LiteRuntime._has_created_interpreter:
            self._create_runners()

    def __call__(self, signature: str, arrays: Arrays) -> Arrays:
        """Run `signature` on its inputs from `arrays`, which are cast to float32, and return its outputs."""
        if not hasattr(self._thread_state, "runners"):
            self._create_runners()
        runner, input_names = self._thread_state.runners[signature]
        return runner(**{name: np.ascontiguousarray(arrays[name], np.float32) for name in input_names})

    def _create_runners(self) -> None:
        """Create the calling thread's interpreter, and a runner for each signature."""
        from ai_edge_litert.interpreter import Interpreter

        with (
            _interpreter_creation_lock,
            contextlib.nullcontext() if LiteRuntime._has_created_interpreter else suppress_stderr(),
        ):
            interpreter = Interpreter(model_content=self._graph, num_threads=self._thread_count)
            interpreter.allocate_tensors()
            LiteRuntime._has_created_interpreter = True
        self._thread_state.runners = {
            name: (interpreter.get_signature_runner(name), definition["inputs"])
            for name, definition in interpreter.get_signature_list().items()
        }
