"""Says which of several runs to ship, in the task's terms."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..config import Config
from ..results.change import change_between
from ..results.matrix import NOISE, anchor_of, has_same_inputs, short_names, stands_beside
from ..results.metrics import METRICS, metrics_text
from ..results.run import Run
from ..support.phrases import counted
from ..support.units import format_error
from .limits import Limit, unmet, why_unjudged

_MOST_NAMED = 3
_MADE_UP = "The input is made up: try real ones too."


@dataclass(frozen=True)
class Advice:
    headline: str  # one sentence
    detail: str = ""
    run: Run | None = None  # the one to ship

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}".strip()


def advice(runs: Sequence[Run], limits: Sequence[Limit]) -> Advice:
    """Chooses the fastest run that keeps the limits. Real ncnn decides, if at least two of the runs are its."""
    runs = _rivals(runs)
    timed = [run for run in runs if not (run.busy or run.emulated)]
    if len(runs) < 2:
        return Advice("Run at least two configurations on the same input to see which to ship.")
    if len(timed) < 2:
        return Advice(_why_not_ranked(runs), _accuracy_alone(runs, limits))
    in_ncnn = [run for run in timed if Config.parse(run.config).traits.is_ncnn]
    pool = in_ncnn if len(in_ncnn) > 1 else timed
    names = _names(pool)
    judged = _judged(pool)
    good = [run for run in judged if not unmet(run, limits)]
    if judged and not good:
        nearest = min(judged, key=lambda run: run.error)
        return Advice(
            "None of these keeps the limit.", f"The nearest is {names[id(nearest)]}: {unmet(nearest, limits)[0]}"
        )
    fastest = min(good or pool, key=lambda run: run.time_ms)
    tied = [run for run in good or pool if not change_between(fastest, run).clear]
    best = min(tied, key=lambda run: (max(run.error, NOISE), _settings(run), run.time_ms))
    engine = Config.parse(best.config).engine
    short = {run: name.removeprefix(f"{engine} with ") for run, name in names.items()}
    ties = _some([short[id(run)] for run in tied if run is not best])
    gain = _gain(best, pool, short)
    speed = gain or (f"in speed it ties with {ties}" if ties else "")
    sentences = [f"In speed it ties with {ties}."] if ties and gain else []
    if not judged:
        reason = why_unjudged(best) or "the runs have different baselines or inputs"
        headline = f"The fastest is {names[id(best)]}: {gain}." if gain else f"The fastest is {names[id(best)]}."
        if ties and not gain:
            headline = f"It is a tie: {names[id(best)]} is as fast as {ties}."
        return Advice(headline, " ".join([*sentences, f"Accuracy cannot be judged: {reason}.", *_cautions(best, runs)]))
    if rejected := [run for run in judged if unmet(run, limits)]:
        rival = min(rejected, key=lambda run: run.time_ms)
        is_faster = rival.time_ms < best.time_ms and change_between(best, rival).clear
        verdict = "faster, but" if is_faster else "no faster, and"
        sentences.append(f"{short[id(rival)]} is {verdict} {_loss(rival, limits)}.")
    headline = f"Ship {names[id(best)]}: {', and '.join(filter(None, (speed, _kept(best))))}."
    return Advice(headline, " ".join([*sentences, *_of_emulated(best, runs, limits), *_cautions(best, runs)]), best)


def _rivals(runs: Sequence[Run]) -> list[Run]:
    """Returns the measured runs of one input size. Those on a made-up input count only while there are no others."""
    runs = [run for run in runs if run.time_ms and not run.imported]
    if not runs:
        return []
    anchor = anchor_of(runs)
    return [run for run in runs if stands_beside(run, anchor)]


def _of_emulated(best: Run, runs: Sequence[Run], limits: Sequence[Limit]) -> list[str]:
    """Says how accurate the emulated runs are. They cannot be ranked here, but may be the fastest on a device."""
    names = _names(runs)
    emulated = [run for run in runs if run.emulated and not why_unjudged(run) and has_same_inputs(run, best)]
    sentences = []
    if keeping := [names[id(run)] for run in emulated if not unmet(run, limits)]:
        sentences.append(f"The limit is also kept by {_some(keeping)}, which only a device can time.")
    if missing := [names[id(run)] for run in emulated if unmet(run, limits)]:
        sentences.append(f"The limit is missed by {_some(missing)}.")
    return sentences


def _why_not_ranked(runs: Sequence[Run]) -> str:
    if any(run.busy for run in runs):
        return "Other programs disturbed these times, so they are not ranked. Run again when the machine is quiet."
    return "These times are emulated, so they are not ranked."


def _judged(runs: Sequence[Run]) -> list[Run]:
    """Returns the runs whose errors prove something, and can be compared with each other."""
    anchor = anchor_of(sorted(runs, key=_settings))
    return [run for run in runs if not why_unjudged(run) and has_same_inputs(run, anchor)]


def _accuracy_alone(runs: Sequence[Run], limits: Sequence[Limit]) -> str:
    """Says which runs keep the limits. That holds even when their times cannot be ranked."""
    names, judged = _names(runs), _judged(runs)
    good = [run for run in judged if not unmet(run, limits)]
    rejected = [run for run in judged if unmet(run, limits)]
    sentences = []
    if good:
        which = "each of them" if len(good) == len(runs) else _some([names[id(run)] for run in good])
        worst = max(good, key=lambda run: run.error)
        sentences.append(f"The limit is kept by {which}: at worst, {_kept(worst)}.")
    if rejected:
        sentences.append(f"The limit is missed by {_some([names[id(run)] for run in rejected])}.")
    if judged and judged[0].made_up:
        sentences.append(_MADE_UP)
    return " ".join(sentences)


def _names(runs: Sequence[Run]) -> dict[int, str]:
    """Returns names such as "vulkan with fp16s image", by each run's `id`."""
    names = {}
    for run, words in zip(runs, short_names(runs), strict=True):
        engine = Config.parse(run.config).engine
        rest = [word for word in words if word != engine]
        names[id(run)] = f"{engine} with {' '.join(rest)}" if rest else engine
    return names


def _some(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"{names[0]}, {names[1]} and {len(names) - 2} more"
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def _settings(run: Run) -> int:
    """Returns how many of the run's options are not at their defaults."""
    return len(Config.parse(run.config).settings())


def _gain(best: Run, pool: Sequence[Run], names: dict[int, str]) -> str:
    """Says how much faster `best` is than its engine's plainest run; or if it is that run, than the next fastest."""
    engine, others = Config.parse(best.config).engine, [run for run in pool if run is not best]
    plain = min((run for run in pool if Config.parse(run.config).engine == engine), key=_settings)
    other = min(others, key=lambda run: run.time_ms) if plain is best else plain
    if other.time_ms > best.time_ms and change_between(best, other).clear:
        return f"{other.time_ms / best.time_ms:.1f}× as fast as {names[id(other)]}"
    return ""


def _kept(run: Run) -> str:
    """Returns a clause on how well a run keeps the baseline's answers."""
    for key, (kept, total) in run.counts.items():
        if total and (nouns := METRICS[key].counts):
            if kept < total:
                return f"{kept:,} of {counted(total, nouns[0])} are kept"
            return f"all {counted(total, nouns[0])} are kept" if total > 1 else f"the {nouns[0]} is kept"
    if run.error <= NOISE:
        return "it is as exact as the baseline"
    return f"it keeps {metrics_text(run.metrics)}" if run.metrics else f"its error is {format_error(run.error)}"


def _loss(run: Run, limits: Sequence[Limit]) -> str:
    """Returns a clause on why a run misses the limits."""
    verdict = unmet(run, limits)[0]
    if verdict.where:
        return f"it misses the limit {verdict.where}"
    for key, (kept, total) in run.counts.items():
        if kept < total:
            losses = METRICS[key].losses(kept, total)
            return losses[0].lower() + losses[1:]
    if verdict.limit.key in run.metrics:
        return f"it has only {metrics_text({verdict.limit.key: run.metrics[verdict.limit.key]})}"
    return f"its error is {format_error(run.error)}"


def _cautions(best: Run, runs: Sequence[Run]) -> list[str]:
    cautions = []
    if not Config.parse(best.config).traits.is_ncnn:
        cautions.append("The ranking is by Layerscope's own engine, and may differ in ncnn on a phone.")
    if best.software:
        cautions.append("A software driver says nothing of a real GPU's speed.")
    if busy := sum(run.busy for run in runs):
        cautions.append(f"{counted(busy, 'run')} on a busy machine {'is' if busy == 1 else 'are'} left out.")
    if best.made_up:
        cautions.append(_MADE_UP)
    return cautions
