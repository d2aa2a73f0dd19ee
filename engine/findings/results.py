"""Findings on what the errors mean for the model's task, and on inputs that could not be read."""

from collections.abc import Iterator

from ..judge.limits import poor_metrics
from ..model.metadata import METADATA_FILE
from ..model.spec import AUTO
from ..results.matrix import NOISE
from ..results.metrics import METRICS
from ..results.run import Finding, Importance, Run
from ..support.phrases import counted, listed
from .evidence import Evidence


def findings(evidence: Evidence) -> Iterator[Finding]:
    run, spec = evidence.run, evidence.workload.spec
    if run.unreadable:
        count = f"{len(run.unreadable):,} of {counted(len(run.unreadable) + len(run.inputs), spec.noun)}"
        text = f"{count} could not be read: {listed(list(run.unreadable))}. {next(iter(run.unreadable.values()))}"
        yield Finding("inputs", Importance.NOTABLE, text)
    if run.info.metadata:
        text = f"{METADATA_FILE} is applied where you gave nothing else: {run.info.metadata}."
        yield Finding("metadata", Importance.ORDINARY, text)
    # A seeded model's answers mean nothing, unless the user names a task.
    if run.metrics and (not run.seeded or (spec.task, spec.decoder) != (AUTO, AUTO)):
        yield _results(run, spec.noun)
    elif len(run.inputs) > 1 and run.error > NOISE:
        text = f'Of {counted(len(run.inputs), spec.noun)}, the layers\' errors are those on "{run.shown_input}".'
        yield Finding("results", Importance.ORDINARY, text)


def _results(run: Run, noun: str) -> Finding:
    """Puts the metrics into words. One that counts things, such as detections, is mentioned only if some changed."""
    is_set, every = len(run.inputs) > 1, counted(len(run.inputs), noun)
    changed, sentences = [key for key, (kept, total) in run.counts.items() if kept < total], []
    if run.counts and not changed:
        key, (_, total) = next(iter(run.counts.items()))
        thing = (METRICS[key].counts or ("",))[0]
        sentences.append(f"Both sides give the same {counted(total, thing) if total > 1 else thing}")
        if is_set:
            sentences[-1] += f" on {every}"
    for key, value in run.metrics.items():
        metric, own = METRICS[key], {x.name: x.metrics[key] for x in run.inputs if key in x.metrics}
        if key in changed:
            sentences.append(metric.losses(*run.counts[key]))
            if is_set:
                sentences[-1] += f", on {sum(share < 1 for share in own.values()):,} of {every}"
        elif key not in run.counts:
            sentences.append(f"{metric.label} is {metric.unit.format(value)}")
            if run.value_range:
                sentences[-1] += " for a range of {:.3g} to {:.3g}".format(*run.value_range)
            if is_set:
                worst = min(own, key=own.__getitem__)
                sentences[-1] += f' over {every}; the least, {metric.unit.format(own[worst])}, is on "{worst}"'
    if run.marginal:
        verb = "is" if run.marginal == 1 else "are"
        sentences.append(f"{run.marginal:,} {verb} marginal, at a threshold or in a tie, and counted as kept")
    if is_set and run.error > NOISE:
        sentences.append(f'The layers\' errors are those on "{run.shown_input}"')
    importance = Importance.NOTABLE if changed else Importance.ORDINARY
    importance = Importance.SERIOUS if poor_metrics(run.metrics) else importance
    return Finding("results", importance, ". ".join(sentences) + ".")
