"""What the extra runs showed: whether results repeat, what Winograd saves, and when the GPU pays off."""

import math
from collections.abc import Iterator
from statistics import median

from ..judge.limits import is_rounding
from ..results.change import change_between
from ..results.run import OFFERED, Finding, Importance, Run
from ..study.probes import MUCH_WINOGRAD_BYTES, Rival, Unrepeatable
from ..support.phrases import counted
from ..support.units import format_bytes, format_error, format_time
from .evidence import Evidence


def findings(evidence: Evidence) -> Iterator[Finding]:
    run, probes = evidence.run, evidence.probes
    if probes.unrepeatable:
        yield _repeatability(probes.unrepeatable)
    if run.winograd_bytes >= MUCH_WINOGRAD_BYTES:
        yield _winograd(run, probes.winograd_saves_ms)
    if probes.rival and not (run.software or probes.rival.timing.busy or probes.rival.gpu_timing.busy):
        yield payoff(run, probes.rival)
    if probes.skipped_ms:
        time = format_time(float(f"{sum(probes.skipped_ms.values()):.1g}"))
        text = f"Not measured, to save roughly {time}: {'; '.join(probes.skipped_ms)}. --all-probes measures it."
        yield Finding(OFFERED, Importance.ORDINARY, text)


def _repeatability(found: Unrepeatable) -> Finding:
    where = f"They first differ at {found.layer}" if found.layer else "They agree when the layers run one at a time"
    text = (
        f"Repeated runs on one input give different outputs: {found.differing} of {found.count} do, by "
        f"{format_error(found.error)}. {where}: suspect a race, memory that is read before it is written, "
        "or sums in a changing order."
    )
    importance = Importance.NOTABLE if is_rounding({"output_error": found.error}, "fp32") else Importance.SERIOUS
    return Finding("repeatability", importance, text, found.layer.index if found.layer else None)


def _winograd(run: Run, saved_ms: float | None) -> Finding:
    steps = [step for step in run.steps if step.winograd_tile]
    largest = max(steps, key=lambda step: step.transformed_bytes)
    text = f"Winograd's algorithm adds {format_bytes(run.winograd_bytes)} of weights to {counted(len(steps), 'layer')}"
    if workspace := max(step.workspace_bytes or 0 for step in steps):
        text += f", and works in {format_bytes(workspace)} more"
    if saved_ms is None:
        text += ". Compare with conv=gemm for the time that it saves."
    elif saved_ms > 0:
        text += f". It saves {format_time(saved_ms)} of {format_time((run.total_ms or 0) + saved_ms)}."
    else:
        text += f". It costs {format_time(-saved_ms)} too." if saved_ms else ". It makes no clear change in time."
    text += f' Without it (mask 31=64), "{largest.layer}" would free {format_bytes(largest.transformed_bytes)}.'
    importance = Importance.NOTABLE if (saved_ms or 0) < 0 else Importance.ORDINARY
    return Finding("winograd", importance, text, largest.layer_index)


def payoff(run: Run, rival: Rival) -> Finding:
    """Says after how many inferences the GPU's `run` overtakes the CPU."""
    gpu_ms, cpu_ms = median(rival.gpu_timing.samples_ms), median(rival.timing.samples_ms)
    late_ms = (run.load_ms or 0) + (run.first_run_ms or 0) - rival.start_ms
    times = f"An inference takes {format_time(gpu_ms)} on {run.device}, and {format_time(cpu_ms)} on the CPU"
    if gpu_ms >= cpu_ms or not change_between(rival.timing, rival.gpu_timing).clear:
        verdict = "so Vulkan's load time never pays off" if gpu_ms >= cpu_ms else "which is no clear gain"
    elif late_ms <= 0:
        verdict = "and Vulkan is ahead from the first"
    else:
        count = 1 + math.ceil(late_ms / (cpu_ms - gpu_ms))
        verdict = f"but Vulkan starts {format_time(late_ms)} later: it pays off after {counted(count, 'inference')}"
    return Finding("payoff", Importance.ORDINARY, f"{times}, {verdict}.")
