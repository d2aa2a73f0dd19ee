"""Whether the timed runs, which all have one input, give the same outputs."""

import numpy as np

from ..runners.runner import Blobs, Runner

_LEAST_RUNS, _MOST_BYTES = 8, 200e6  # looking at a large picture takes longer than a GPU takes to make it


class Repeats:
    """A runner's `watch`. It keeps the first outputs, and the first that differ from them in any bit."""

    def __init__(self) -> None:
        self.first: Blobs = {}
        self.other: Blobs | None = None
        self.count = self.differing = 0

    def complete(self, runner: Runner, inputs: Blobs) -> None:
        """If the outputs of the timed runs stayed on a device, it fetches those of two more."""
        while self.count < 2:
            self(runner.run(inputs))

    def __call__(self, outputs: Blobs) -> None:
        if self.count >= _LEAST_RUNS and self.count * sum(x.nbytes for x in outputs.values()) > _MOST_BYTES:
            return
        self.count += 1
        if self.count == 1:
            self.first = outputs
        elif any(not np.array_equal(x.view("u4"), self.first[blob].view("u4")) for blob, x in outputs.items()):
            self.other, self.differing = self.other or outputs, self.differing + 1
