"""Keeps a limit from passing on a run that was cut short, or on a model that int8 has ruined."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ..config import CPU, Config
from ..findings.int8 import RUINED
from ..ir.backend import OutOfMemory
from ..measure.difference import worst_error
from ..model.rewrite import in_float
from ..results.fingerprint import Fingerprint
from ..results.run import Finding, Importance, Run
from ..runners.runner import Blobs, Runner, shapes_of
from ..support.errors import Error, TooLarge
from ..support.units import format_error
from .budget import Budget, cpu_ms
from .workload import Workload

SHORT_OF_MEMORY = (MemoryError, OutOfMemory, TooLarge)
_MOST_TRIES = 16  # inputs of a set, in search of one with a detection


def times_alone(run: Run) -> Run:
    """What is left of a timed run if memory runs out afterwards."""
    text = "Memory ran out while comparing, so there are times but no errors. Use a smaller input, or --baseline none."
    finding = Finding("memory", Importance.NOTABLE, text)
    return replace(run, unjudged="memory ran out while comparing", findings=(finding,))


def times_so_far(run: Run) -> Run:
    """What is shown of a timed run until it is compared. It stays if comparing fails or is cancelled."""
    text = "The comparison with the baseline has not finished, so there are times but no errors."
    finding = Finding("unfinished", Importance.NOTABLE, text)
    return replace(run, unjudged="the comparison has not finished", findings=(finding,))


def errors_so_far(run: Run) -> Run:
    text = "The search for findings has not finished, so there are only times and errors."
    return replace(run, findings=(Finding("unfinished", Importance.NOTABLE, text),))


def fingerprint(workload: Workload, runner: Runner, outputs: Blobs) -> Fingerprint:
    """`outputs` are those of the first input. If nothing is detected there, a later one serves."""
    inputs, later = workload.first_input, islice(workload.inputs(), 1, _MOST_TRIES)
    while not any(values.size for values in outputs.values()) and (following := next(later, None)):
        if shapes_of(following) == shapes_of(inputs):
            inputs, outputs = following, runner.run(following)
    return Fingerprint.of(inputs, outputs)


def with_int8_error(run: Run, workload: Workload, budget: Budget) -> Run:
    is_quantized = any(step.precision == "int8" for step in run.steps)
    if is_quantized and not budget.allows("the error of int8 against float", 2 * ((run.load_ms or 0) + cpu_ms(run))):
        return run
    error, unjudged = judge_int8(workload, run.output_error or 0)
    return replace(run, int8_error=error, unjudged=unjudged or run.unjudged)


def judge_int8(workload: Workload, output_error: float) -> tuple[float | None, str]:
    """A quantized model's error against itself in float, and a reason to distrust `output_error`, or nothing.

    A ruined model agrees well with a baseline that is the same model, so a small `output_error` proves nothing.
    """
    model = workload.model
    floats = {layer.index: [twin] for layer in model.layers if (twin := in_float(layer))}
    if floats and (model.weights_path or not model.source):  # seeded scales mean nothing
        with suppress(Error, MemoryError):  # a layer of its own may quantize, and leave the twin an int8 input
            quantized = workload.with_blobs(workload.blobs_before_detections)
            sides = quantized, replace(quantized, model=model.rewritten(floats)[0])
            outputs, expected = (side.infer(Config(CPU.name), workload.first_input) for side in sides)
            error = worst_error(outputs, expected)
            hidden = error > RUINED and output_error < error / 2 and not workload.is_made_up
            return error, f"int8 ruins the baseline too, by {format_error(error)} against float" * hidden
    return None, ""
