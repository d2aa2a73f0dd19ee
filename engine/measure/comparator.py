"""Steps through a runner and a baseline together, holding only the blobs that are still needed."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..ir.stored import StoredBlobs, Values
from ..model.graph import Layer
from ..runners.runner import Blobs, Runner
from ..support.progress import Progress, silent
from .difference import Difference, differences


@dataclass(frozen=True)
class Visit:
    """One layer. Each mapping holds those of its outputs that exist, under the runner's names."""

    layer: Layer
    outputs: StoredBlobs
    expected: StoredBlobs  # the baseline's
    alone: dict[str, Difference]  # of what the layer gives from the baseline's inputs


Stream = Iterator[tuple[Sequence[str], StoredBlobs]]
"""A baseline's steps: the blobs that each has passed, and those of them that exist."""

Observer = Callable[[Visit], None]
"""Called with each layer, in order."""


def compare(
    runner: Runner,
    baseline: Stream,
    inputs: Blobs,
    observers: Iterable[Observer],
    paired: Container[str],
    progress: Progress = silent,
) -> None:
    """`baseline` gives the `paired` blobs under the runner's names, in any order."""
    needs = [runner.needs(layer) for layer in runner.layers]
    uses = [*(layer.outputs for layer in runner.layers), *needs]
    expected = _Expected(baseline, paired, (blob for blobs in uses for blob in blobs))
    stream, alone = runner.stream_stored(inputs), dict[str, Values]()
    for position, layer in enumerate(runner.layers):
        progress("Comparing", position / len(needs))
        alone |= runner.alone_stored(layer, expected.take(needs[position]))
        theirs, producers = expected.take(layer.outputs), dict.fromkeys(layer.outputs, layer)
        # Measured and let go before the stream writes to the same place, or it would have to be copied.
        own = differences({blob: alone.pop(blob) for blob in layer.outputs if blob in alone}, theirs, producers)
        visit = Visit(layer, next(stream)[1], theirs, own)
        for observe in observers:
            observe(visit)
        del visit, theirs


class _Expected:
    """The baseline's blobs. It runs only as far as it is asked, and holds each blob until its last use."""

    def __init__(self, stream: Stream, paired: Container[str], uses: Iterable[str]) -> None:
        self._stream, self._paired = stream, paired
        self._uses = Counter(blob for blob in uses if blob in paired)
        self._passed: set[str] = set()
        self._held: dict[str, Values] = {}

    def take(self, blobs: Sequence[str]) -> dict[str, Values]:
        taken = {}
        for blob in filter(self._paired.__contains__, blobs):
            while blob not in self._passed:
                passed, outputs = next(self._stream)
                self._passed.update(passed)
                self._held |= {name: values for name, values in outputs.items() if self._uses[name]}
            self._uses[blob] -= 1
            if blob in self._held:
                taken[blob] = self._held[blob] if self._uses[blob] else self._held.pop(blob)
        return taken
