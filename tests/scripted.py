"""A runner whose times, and whose machine's load, are what a test says."""

import itertools

from layerscope.engine.ir.backend import Device
from layerscope.engine.results.run import Kind, Step
from layerscope.engine.runners.runner import Runner
from layerscope.engine.support.usage import Usage


class Scripted(Runner):
    """Each run takes the next of `times_ms`. `others` are the cores that other programs take, in each watch."""

    def __init__(self, times_ms, others=(0,), threads=1, cores=4, engine="cpu", process=1):
        self.device, self.threads, self.steps = Device(engine, 0, "scripted"), threads, (Step(kind=Kind.LAYER),)
        self.clocked = []  # for each run so far, whether it had clocks
        self._times_ms, self._others = itertools.cycle(times_ms), itertools.cycle(others)
        self._cores, self._process, self._readings = cores, process, itertools.count()

    def timed(self, inputs, times_ms=None):
        self.clocked.append(times_ms is not None)
        time = next(self._times_ms)
        if times_ms is not None:
            times_ms[:] = time
        return time

    def usage(self):
        """Readings come in pairs, a second apart. Its own threads work all of that second."""
        if next(self._readings) % 2 == 0:
            return Usage(0, self._cores, 0, {self._process: 0})
        own = min(self.threads, self._cores)
        return Usage(1, self._cores, own + next(self._others), {self._process: own})

    run = stream = alone = close = None
