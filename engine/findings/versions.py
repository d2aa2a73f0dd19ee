"""What changes from one version of ncnn to another, and which version a finding is true of."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..config import Config
from ..judge.limits import ROUNDING, number_format
from ..model.behaviour import DESCRIBED_VERSION
from ..results.change import change_between
from ..results.run import Finding, Importance, Run, Step, layer_steps
from ..support.units import format_error, format_time
from . import made_up
from .evidence import Evidence, named, with_findings

_FORETOLD = {"headroom", "winograd-overflow", "accumulator", "mask"}
"""The topics that rest on `model/behaviour.py`."""

_EXPLAINED = {"nonfinite", "diverges"}
"""These are measured, and in fp16 their explanation comes from there."""

_WORTH_MENTION = 0.01  # of the run's time

_Pairs = Sequence[tuple[Step, Step]]
"""Each layer's row in the older version, and in the newer."""


def qualified(finding: Finding, evidence: Evidence) -> Finding:
    """Adds a caveat to a finding that describes another version of ncnn than the one that ran."""
    ran, in_half = evidence.run.ncnn_version, evidence.config == evidence.config.in_fp16
    describes = finding.topic in _FORETOLD or (finding.topic in _EXPLAINED and in_half)
    if ran in ("", DESCRIBED_VERSION) or not describes or finding.importance is Importance.ORDINARY:
        return finding
    caveat = f"What this says of ncnn's inner workings is known of {DESCRIBED_VERSION}, not of {ran}, which ran."
    return replace(finding, text=f"{finding.text} {caveat}")


def with_changes(run: Run, others: Iterable[Run]) -> Run:
    """Adds what has changed since the next older version, if one of the study's `others` differs only in that."""
    older = (x for x in others if "" < x.ncnn_version < run.ncnn_version and _any_version(x) == _any_version(run))
    if old := max(older, key=lambda other: other.ncnn_version, default=None):
        return with_findings(run, [*_changes(old, run), *run.findings])
    return run


def _any_version(run: Run) -> Config:
    return replace(Config.parse(run.config), version=None)


def _changes(old: Run, new: Run) -> Iterator[Finding]:
    olds = layer_steps(old)
    pairs = [(olds[index], step) for index, step in sorted(layer_steps(new).items()) if index in olds]
    between = f"From ncnn {old.ncnn_version} to {new.ncnn_version}"
    if values := _values(old, new, pairs, between):
        yield made_up.marked(values, new)
    if not (old.emulated or new.emulated):
        yield _times(old, new, pairs, between)


def _values(old: Run, new: Run, pairs: _Pairs, between: str) -> Finding | None:
    """Both have their errors against one baseline, so their values lie at least as far apart as those do."""
    rounding = ROUNDING[number_format([Config.parse(new.config)], new.is_int8)]
    distance = _output_distance(old, new)
    outputs = f" The outputs differ by about {format_error(distance)}." if distance else ""
    for before, after in pairs:
        if change := _change_of_error(before, after, rounding):
            text = f"{between}, {named(after)} is the first layer whose values changed beyond rounding: {change}."
            return Finding("version-values", Importance.NOTABLE, text + outputs, after.layer_index)
    if distance is None:
        return None
    if distance > rounding:
        text = f"{between}, the outputs changed by about {format_error(distance)}."
        return Finding("version-values", Importance.NOTABLE, f"{text} To find the layer, use --baseline {old.config}.")
    if step := next((after for before, after in pairs if before.rel_error != after.rel_error), None):
        text = f"{between}, values changed only by rounding, first at {named(step)}.{outputs}"
        return Finding("version-values", Importance.ORDINARY, text, step.layer_index)
    change = f"changed only by rounding, about {format_error(distance)}" if distance else "did not change"
    return Finding("version-values", Importance.ORDINARY, f"{between}, the outputs {change}.")


def _output_distance(old: Run, new: Run) -> float | None:
    """Estimates how far the outputs lie apart, at worst over the inputs. None if equal ones would prove nothing."""
    pairs = ((before.fingerprint, after.fingerprint) for before, after in zip(old.inputs, new.inputs, strict=False))
    distances = (
        after.outputs[blob].distance(sketch)
        for before, after in pairs
        if before and after and before.is_usable
        for blob, sketch in before.outputs.items()
    )
    return max(distances, default=None)


def _change_of_error(before: Step, after: Step, rounding: float) -> str:
    """Says how a layer's error changed, if that is more than `rounding`."""
    if before.nonfinite is not None and after.nonfinite is not None and before.nonfinite != after.nonfinite:
        return f"its non-finite values went from {before.nonfinite:,} to {after.nonfinite:,}"
    errors = ("own error", before.local_rel_error, after.local_rel_error), ("error", before.rel_error, after.rel_error)
    for name, old, new in errors:
        if old is not None and new is not None and abs(new - old) > rounding:
            return f"its {name} went from {format_error(old)} to {format_error(new)}"
    return ""


def _times(old: Run, new: Run, pairs: _Pairs, between: str) -> Finding:
    def added_ms(pair: tuple[Step, Step]) -> float:
        return (pair[1].time_ms or 0) - (pair[0].time_ms or 0)

    def described(before: Step, after: Step) -> str:
        return f"{named(after)}, from {format_time(before.time_ms or 0)} to {format_time(after.time_ms or 0)}"

    whole = change_between(old, new)
    times = f"{format_time(old.total_ms or 0)} to {format_time(new.total_ms or 0)}"
    text = f"{between}, the time went from {times}: {whole.text}."
    importance = Importance.NOTABLE if whole.clear else Importance.ORDINARY
    least_ms = _WORTH_MENTION * (old.total_ms or 0)
    changed = [pair for pair in pairs if abs(added_ms(pair)) >= least_ms and change_between(*pair).clear]
    if not changed:
        if not (old.unclocked or new.unclocked):
            text += " No layer's time changed clearly."
        return Finding("version-time", importance, text)
    first, largest = changed[0], max(changed, key=lambda pair: abs(added_ms(pair)))
    text += f" The first layer whose time changed is {described(*first)}."
    if largest is not first:
        text += f" The largest change is in {described(*largest)}."
    return Finding("version-time", importance, text, first[1].layer_index)
