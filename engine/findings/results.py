"""What the errors mean for the model's task, and which inputs were left out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..judge.metrics import Metrics
from ..results.metrics import METRICS, are_poor
from ..results.run import Finding, Importance, Run
from ..support.phrases import counted, listed


def findings(run: Run, metrics: Metrics, unreadable: Mapping[str, str], noun: str) -> Iterator[Finding]:
    """`noun` is what one input is called. A seeded model's answers mean nothing, unless the user names a task."""
    if unreadable:
        count = f"{len(unreadable):,} of {counted(len(unreadable) + len(run.inputs), noun)}"
        text = f"{count} could not be read: {listed(list(unreadable))}. {next(iter(unreadable.values()))}"
        yield Finding("inputs", Importance.NOTABLE, text)
    if run.metrics and (run.info.weights_path or metrics.is_task_given):
        yield _results(run, metrics, noun)
    elif len(run.inputs) > 1 and run.output_error:
        text = f'Of {counted(len(run.inputs), noun)}, "{run.shown_input}" has the largest error.'
        yield Finding("results", Importance.ORDINARY, f"{text} The layers' errors are those on it.")


def _results(run: Run, metrics: Metrics, noun: str) -> Finding:
    """A metric that counts things, such as detections, is mentioned only if some of them changed."""
    is_set, every, terms = len(run.inputs) > 1, counted(len(run.inputs), noun), metrics.tally.terms
    counts = {key: words for key in run.metrics if (words := METRICS[key].counts)}
    changed, sentences = [key for key in counts if run.metrics[key] < 1], []
    if counts and not changed:
        key, (thing, _, _) = counts.popitem()
        same = counted(int(terms[key][1]), thing) if terms[key][1] > 1 else thing
        sentences.append(f"Both sides give the same {same}" + f" on {every}" * is_set)
    for key in run.metrics:
        metric, own = METRICS[key], {x.name: x.metrics[key] for x in run.inputs if key in x.metrics}
        if key in changed:
            where = f", on {sum(share < 1 for share in own.values()):,} of {every}"
            sentences.append(metric.sentence(terms[key]) + where * is_set)
        elif metric.counts is None:
            worst = min(own, key=own.__getitem__)
            where = f' over {every}; the least, {metric.unit.format(own[worst])}, is on "{worst}"'
            sentences.append(metric.sentence(terms[key]) + where * is_set)
    if is_set and run.output_error:
        sentences.append(f'The layers\' errors are those on "{run.shown_input}", which has the largest error')
    poor = are_poor(run.metrics)
    importance = Importance.NOTABLE if changed else Importance.ORDINARY
    return Finding("results", Importance.SERIOUS if poor else importance, ". ".join(sentences) + ".")


def tempered(found: Sequence[Finding]) -> list[Finding]:
    """Where the error is ordinary rounding, an answer changes only if it was a near tie."""
    if not any(x.topic == "rounding" for x in found):
        return list(found)
    alarms = [x for x in found if x.topic == "results" and x.importance is Importance.SERIOUS]
    return [replace(x, importance=Importance.NOTABLE) if x in alarms else x for x in found]
