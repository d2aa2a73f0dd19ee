"""Times several runners in turns, so that a drifting machine slows them all alike."""

from collections.abc import Sequence
from time import perf_counter

from ..results.change import LEAST_SAMPLES
from ..runners.runner import Blobs, Runner
from ..support.progress import Progress
from .sampler import wall_ms

ROUNDS = 7
_TURN_MS = 40
_MOST_IN_A_TURN = 15


def take_turns(runners: Sequence[Runner], inputs: Blobs, seconds: float, progress: Progress) -> list[tuple[float, ...]]:
    """Each one's wall times. They must have run before. It overruns `seconds` only to get the fewest useful samples."""
    samples: list[list[float]] = [[] for _ in runners]
    started = perf_counter()
    for done in range(ROUNDS):
        if done >= LEAST_SAMPLES and (perf_counter() - started) * (done + 1) / done > seconds:
            break
        for position, runner in enumerate(runners):
            progress("Timing in turns", (done + position / len(runners)) / ROUNDS)
            turn = [wall_ms(runner, inputs)]
            while sum(turn) < _TURN_MS and len(turn) < _MOST_IN_A_TURN:
                turn.append(wall_ms(runner, inputs))
            samples[position] += turn[1:] or turn  # the first finds the caches filled by another runner
    return [tuple(times) for times in samples]
