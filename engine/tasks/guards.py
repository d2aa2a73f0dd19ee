"""What a profile adds to a run so that no limit passes a broken model."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ..config import CPU, Config
from ..findings.int8 import RUINED
from ..ir.backend import OutOfMemory
from ..ir.tensor import UNKNOWN
from ..measure.difference import worst_error
from ..model.rewrite import in_float
from ..results.fingerprint import Fingerprint
from ..results.run import Finding, Importance, Run
from ..runners.runner import Blobs, Runner, shapes_of
from ..support.errors import Error, TooLarge
from .workload import Workload

SHORT_OF_MEMORY = (MemoryError, OutOfMemory, TooLarge)
_MOST_TRIES = 16  # inputs of a set, in search of one with a detection


def times_alone(run: Run) -> Run:
    """What is left of a timed run if memory runs out afterwards."""
    text = "Memory ran out while comparing, so there are times but no errors. Use a smaller input, or --baseline none."
    finding = Finding("memory", Importance.NOTABLE, text)
    return replace(run, unjudged="memory ran out while comparing", findings=(finding,))


def fingerprint(workload: Workload, runner: Runner, outputs: Blobs) -> Fingerprint:
    """`outputs` are those of the first input. If nothing is detected there, a later one serves."""
    inputs, later = workload.first_input, islice(workload.inputs(), 1, _MOST_TRIES)
    while not any(values.size for values in outputs.values()) and (following := next(later, None)):
        if shapes_of(following) == shapes_of(inputs):
            inputs, outputs = following, runner.run(following)
    return Fingerprint.of(inputs, outputs)


def with_int8_error(run: Run, workload: Workload) -> Run:
    """A ruined calibration ruins the baseline alike, so a quantized model is also judged against itself in float."""
    model = workload.model
    floats = {layer.index: [twin] for layer in model.layers if (twin := in_float(layer))}
    if not floats or (model.source and not model.weights_path):  # seeded scales mean nothing
        return run
    with suppress(Error, MemoryError):  # a layer of its own may quantize, and leave the twin an int8 input
        quantized = workload.with_blobs(_before_detections(workload))
        sides = quantized, replace(quantized, model=model.rewritten(floats)[0])
        outputs, expected = (side.infer(Config(CPU.name), workload.first_input) for side in sides)
        error = worst_error(outputs, expected)
        run = replace(run, int8_error=error)
        if error > RUINED and (run.output_error or 0) < error / 2 and not run.made_up:
            run = replace(run, unjudged="int8 ruins the baseline too, as the findings say")
    return run


def _before_detections(workload: Workload) -> list[str]:
    """The judged blobs; in place of a list of detections, what it is made from."""
    blobs, pending, known = dict[str, None](), list(workload.blobs), workload.info.blobs
    while pending:
        if (blob := pending.pop()) in known and UNKNOWN not in known[blob].shape:
            blobs[blob] = None
        else:
            pending += workload.model.producers[blob].inputs
    return list(blobs)
