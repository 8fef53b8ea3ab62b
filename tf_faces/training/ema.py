"""An exponential moving average of a network's weights."""

import contextlib
from collections.abc import Iterator

from tf_faces.networks.network import Network
from tf_faces.runtime.litert import Arrays


class WeightAverage:
    """Averages all of a network's weights, including batch-norm statistics, which Keras's `use_ema` omits.

    Args:
        horizon: the approximate number of steps to average over; 0 disables the average.

    Attributes:
        arrays: the averaged weights by name; empty before the first update.
    """

    def __init__(self, network: Network, horizon: int) -> None:
        self._network = network
        self._horizon = horizon
        self._update_interval = max(10, horizon // 25)  # In steps. The weights of consecutive steps hardly differ.
        self.arrays: Arrays = {}

    def update_average(self, step: int) -> None:
        """Call after each step, with the number of completed steps."""
        if not self._horizon or step % self._update_interval:
            return
        horizon = min(self._horizon, step / 4)  # Shorter at first, so that the initial weights decay quickly.
        update_rate = min(1, self._update_interval / horizon)
        current_arrays = self._network.to_file().arrays
        self.arrays = {
            name: average + update_rate * (current_arrays[name] - average)
            for name, average in (self.arrays or current_arrays).items()
        }

    @contextlib.contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Assign the averaged weights to the network for the duration of the block."""
        current_arrays = self._network.to_file().arrays
        self._network.assign(current_arrays | self.arrays)
        try:
            yield
        finally:
            self._network.assign(current_arrays)
