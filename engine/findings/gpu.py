"""What real ncnn spends around its shaders on Vulkan: on the host, on transfers, on dispatching and on loading."""

from collections.abc import Iterator

from ..results.run import RECORDING, SETUP, WAITING, Finding, Importance, Kind, Run, Step
from ..support.phrases import counted
from ..support.units import format_time
from .evidence import cost_of, named, share_of

_WORTH_MENTION, _NOTABLE = 0.1, 0.4  # of the run's time
_LEAST_SMALL_LAYERS = 3


def findings(run: Run) -> Iterator[Finding]:
    others = {step.layer: step for step in run.steps if step.kind is Kind.OTHER}
    if run.emulated or not others.keys() >= {SETUP, RECORDING, WAITING}:
        return
    host = _host(others[SETUP], others[RECORDING], others[WAITING], run)
    yield from filter(None, (host, _transfers(run), _small_layers(run, others[RECORDING]), _shaders(run)))


def _importance(share: float, run: Run) -> Importance:
    """A software driver's shares say little of a GPU's, so they are no reason to change the model."""
    return Importance.NOTABLE if share >= _NOTABLE and not run.software else Importance.ORDINARY


def _dispatches(run: Run) -> int:
    return sum(step.dispatches or 0 for step in run.steps)


def _host(setup: Step, recording: Step, waiting: Step, run: Run) -> Finding | None:
    if (share := share_of([setup, recording, waiting])) < _WORTH_MENTION:
        return None
    setup_time, recording_time, waiting_time = (format_time(step.time_ms or 0) for step in (setup, recording, waiting))
    text = (
        f"{share:.0%} of the run is the host's, which a faster GPU would not shorten. It spends {setup_time} setting "
        f"up, {recording_time} recording {_dispatches(run):,} dispatches, and {waiting_time} submitting and waiting. "
        "Fewer layers, fewer outputs, or more work in each inference would lower that share."
    )
    return Finding("host", _importance(share, run), text)


def _transfers(run: Run) -> Finding | None:
    steps = [step for step in run.steps if step.kind in (Kind.UPLOAD, Kind.DOWNLOAD)]
    if (share := share_of(steps)) < _WORTH_MENTION:
        return None
    step = max(steps, key=lambda step: step.time_ms or 0)
    text = (
        f"Uploads and downloads take {cost_of(steps)}. The costliest is the {step.kind} for {named(step)}, "
        f"at {format_time(step.time_ms or 0)}."
    )
    return Finding("transfer", _importance(share, run), text, step.layer_index)


def _small_layers(run: Run, recording: Step) -> Finding | None:
    """A dispatch costs the host an equal part of the recording, and the GPU what one without work does."""
    layers = [step for step in run.steps if step.kind is Kind.LAYER and step.dispatches and step.time_ms]
    if run.dispatch_ms is None or not layers:
        return None
    each_ms = [(step.time_ms or 0) / (step.dispatches or 1) for step in layers]
    launch_ms = min(run.dispatch_ms, *each_ms)  # the GPU's clock may have been lower when that was measured
    record_ms = (recording.time_ms or 0) / _dispatches(run)
    small = [step for step, ms in zip(layers, each_ms, strict=True) if ms - launch_ms < launch_ms + record_ms]
    overhead_ms = (launch_ms + record_ms) * sum(step.dispatches or 0 for step in small)
    share = overhead_ms / run.total_ms if run.total_ms else 0
    if len(small) < _LEAST_SMALL_LAYERS or share < _WORTH_MENTION:
        return None
    step = max(small, key=lambda step: step.dispatches or 0)
    text = (
        f"Each of {counted(len(small), 'small layer')}, such as {named(step)}, costs more to dispatch than to compute. "
        f"A dispatch takes the host {format_time(record_ms)} to record, and the GPU {format_time(launch_ms)} even "
        f"without work. For these layers that is {format_time(overhead_ms)}, {share:.0%} of the run."
    )
    return Finding("dispatch", _importance(share, run), text, step.layer_index, saves_ms=overhead_ms)


def _shaders(run: Run) -> Finding | None:
    if not (run.shaders_ms and run.load_ms) or run.shaders_ms < _WORTH_MENTION * run.load_ms:
        return None
    text = (
        f"Of the {format_time(run.load_ms)} of loading, the GPU's driver spends {format_time(run.shaders_ms)} on "
        "shaders. In the rest, ncnn translates them from GLSL and prepares the weights."
    )
    return Finding("shaders", Importance.ORDINARY, text)
