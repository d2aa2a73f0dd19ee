"""Findings on where a run differs from its baseline, why, and whether that is more than rounding."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ..config import Config
from ..judge.limits import ROUNDING, accuracy_of, is_rounding, number_format
from ..measure.ranges import HALF_LEAST_NORMAL, HALF_MAX
from ..results.matrix import NOISE
from ..results.metrics import METRICS
from ..results.run import Finding, Importance, Step
from ..runners.ncnn.masks import choices, full_precision, unworkable
from ..runners.ncnn.options import target, whom
from ..support.phrases import counted
from ..support.units import Unit, format_error
from . import bad_input
from .evidence import FP16_ENDS, Evidence, also, magnitude, named, peak

_MOST_CULPRITS = 3


def findings(evidence: Evidence, wrong_in_ncnn: bool = False) -> Iterator[Finding]:
    hints, diagnosis = list(_stale_hints(evidence)), _Diagnosis(evidence)
    yield from hints
    if hints and evidence.config.traits.is_ncnn and diagnosis.reaches_outputs:  # then no layer is to blame
        return
    for finding in diagnosis.findings(reassure=not (wrong_in_ncnn or evidence.run.misread)):
        in_half = evidence.config == evidence.config.in_fp16
        yield replace(finding, text=_prefixed(whom(evidence.config), finding.text)) if in_half else finding
    yield from _broken_baseline(evidence)
    misread = unworkable(evidence.model, evidence.config)
    if doubtful := [evidence.layers[layer.index] for layer in misread if layer.index in evidence.layers]:
        yield _doubtful_masks(evidence, doubtful)


def opinions(evidence: Evidence) -> Iterator[Finding]:
    """Reports how ncnn, or our imitation of it, did on the same model. If only ncnn is wrong, it names the layer."""
    ours = _Diagnosis(evidence)
    for opinion in evidence.run.opinions:
        who, error = whom(Config.parse(opinion.config), opinion.version), opinion.figures.get("output_error", 0)
        if opinion.failure:
            yield Finding("ncnn", Importance.NOTABLE, f"{who}, the model did not run: {opinion.failure}")
        elif walk := evidence.probes.walks.get(opinion.config):
            metrics = {key: opinion.figures[key] for key in opinion.figures.keys() & METRICS}
            theirs = replace(walk, output_error=error, metrics=metrics)
            cause = next(_Diagnosis(replace(evidence, run=theirs)).findings())
            text = f"{who}, the outputs are wrong: their error is {format_error(error)}. {cause.text}"
            yield Finding("ncnn", Importance.SERIOUS, text, cause.layer_index, fixable=True)
        elif not is_rounding(opinion.figures, ours.format, evidence.run.seeded):
            text = f"{who}, the outputs are wrong too: their error is {format_error(error)}."
            yield Finding("ncnn", Importance.NOTABLE, text)
        else:
            text = f"{who}, the outputs are within {format_error(error)} of {evidence.run.baseline}."
            if ours.reaches_outputs:
                yield Finding("ncnn", Importance.NOTABLE, f"{text} So the fault is not ncnn's on this input.")
            else:
                yield Finding("ncnn", Importance.ORDINARY, text)


def _prefixed(opening: str, text: str) -> str:
    return f"{opening}, {'t' + text[1:] if text.startswith('The ') else text}"


class _Diagnosis:
    """Finds the layers to blame for a run's error, and the cause in each."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._run, self._config = evidence, evidence.run, evidence.config
        self._in_half = self._config.precision.startswith("fp16")
        self._like_ncnn = self._config.traits.is_ncnn or self._config.mimics
        self._steps = list(evidence.layers.values())
        configs = self._config, evidence.baseline
        self.format = number_format(configs, any(map(self._is_quantized, self._steps)))
        self._limit, self._float_limit = ROUNDING[self.format], ROUNDING[number_format(configs)]
        unmatched_nan = any(step.nonfinite and step.rel_error is None for step in evidence.judged)
        self.reaches_outputs = unmatched_nan or not is_rounding(accuracy_of(self._run), self.format, self._run.seeded)
        self._importance = Importance.SERIOUS if self.reaches_outputs else Importance.NOTABLE
        self._fixable = self.reaches_outputs and not self._config.traits.is_reference and bool(choices(self._config))

    def findings(self, reassure: bool = True) -> Iterator[Finding]:
        origin = self.nonfinite_origin()
        if origin:
            yield self.nonfinite(origin)
        if not (origin and self.reaches_outputs):
            culprits = [step for step in self.culprits() if step is not origin]
            yield from map(self.own_error, culprits[:_MOST_CULPRITS])
            if self._run.output_error is not None and not (culprits and self.reaches_outputs):
                yield self.inherited() if self.reaches_outputs else self.ordinary(reassure)

    def _finding(self, topic: str, step: Step, text: str) -> Finding:
        harmless = "" if self.reaches_outputs else " With this input, it does not harm the outputs."
        return Finding(topic, self._importance, text + harmless, step.layer_index, self._fixable)

    def nonfinite_origin(self) -> Step | None:
        """Returns the first layer whose NaN or infinity reaches a judged blob, or else the first that has any."""
        model, layers = self._evidence.model, self._evidence.layers
        bad = {
            index: step for index, step in layers.items() if step.nonfinite and not bad_input.is_bad_in_baseline(step)
        }
        trail = {model.producers[blob].index for blob in self._evidence.blobs} & bad.keys()
        for index in reversed(layers):
            if index in trail:
                trail |= bad.keys() & {row.layer_index for row in self._evidence.parents(layers[index])}
        return next((step for index, step in bad.items() if index in trail or (step.rel_error and not trail)), None)

    def nonfinite(self, step: Step) -> Finding:
        start = f"{named(step)} is the first layer to give NaN or infinity ({counted(step.nonfinite or 0, 'value')})."
        if step.local_rel_error is None or self._is_wrong_alone(step):
            own = "" if step.local_rel_error is None else " The error is its own."
            return self._finding("nonfinite", step, f"{start}{own} {self._cause(step)}")
        error = max((row.rel_error or 0 for row in self._evidence.parents(step)), default=0)
        text = f"{start} The error is inherited: it is right on the baseline's inputs, but its own are off by "
        return self._finding("nonfinite", step, f"{text}{format_error(error)}.{self._largest_before(step)}")

    def culprits(self) -> list[Step]:
        """Returns the layers that are wrong even on the baseline's inputs, the worst first."""
        wrong = list(filter(self._is_wrong_alone, self._steps))
        # Alone, a layer is also wrong if its input cannot be stored, which is the fault of the layer that made it.
        faulty = {id(step) for step in wrong if self._unstorable(step)}
        own = [step for step in wrong if not any(id(row) in faulty for row in self._evidence.parents(step))]
        return sorted(own, key=lambda step: -(step.local_rel_error or 0))

    def _is_quantized(self, step: Step) -> bool:
        op = self._evidence.layer(step).op
        return step.saturated_share is not None or step.precision == "int8" or bool(op and op.quantizes)

    def _is_wrong_alone(self, step: Step) -> bool:
        return (step.local_rel_error or 0) > (self._limit if self._is_quantized(step) else self._float_limit)

    def _unstorable(self, step: Step) -> bool:
        return self._in_half and (peak(step) > HALF_MAX or 0 < peak(step) < HALF_LEAST_NORMAL)

    def own_error(self, step: Step) -> Finding:
        error = format_error(step.local_rel_error or 0)
        text = f"{named(step)} diverges by itself: on the baseline's inputs, its error is {error}. {self._cause(step)}"
        return self._finding("diverges", step, text)

    def _cause(self, step: Step) -> str:
        ours_alone = self._in_half and not self._like_ncnn and step.precision != "fp32"
        kept = ours_alone and not self._evidence.behaviour(step).takes_16_bits
        return self._mechanism(step) + (" But ncnn keeps this layer in fp32, as mimic=on does." if kept else "")

    def _mechanism(self, step: Step) -> str:
        if cause := bad_input.cause(self._evidence, step):
            return cause
        in_ncnn, like_phone = self._evidence.behaviour(step), self._like_ncnn and self._in_half
        if self._like_ncnn and in_ncnn.undefined:
            return in_ncnn.known_cause
        if self._in_half:
            incoming = max(map(peak, self._evidence.parents(step)), default=0)
            if incoming > HALF_MAX:
                return f"Its input reaches {magnitude(incoming)}, {FP16_ENDS}"
            if peak(step) > HALF_MAX:
                return f"Its values reach {magnitude(peak(step))}, {FP16_ENDS}"
            if like_phone and step.largest_transformed > HALF_MAX:
                grown = magnitude(step.largest_transformed)
                return f"Its input and output fit, but Winograd's transform grows its input to {grown}, {FP16_ENDS}"
            if (step.largest_sum or 0) > HALF_MAX and (in_ncnn.half_sums or not like_phone):
                total = magnitude(step.largest_sum or 0)
                return f"Its input and output fit, but its accumulator can reach {total}, {FP16_ENDS}"
            if 0 < peak(step) < HALF_LEAST_NORMAL or 0 < incoming < HALF_LEAST_NORMAL:
                return f"Its values lie under {HALF_LEAST_NORMAL:.1e}, where fp16 loses its digits."
        if self._like_ncnn and self._config.precision != "fp32" and in_ncnn.known_cause:
            return in_ncnn.known_cause
        if step.winograd_tile or (like_phone and in_ncnn.winograd):
            return "It uses Winograd's algorithm, which magnifies values and their rounding."
        if like_phone and in_ncnn.half_sums:
            return "ncnn takes its sums in fp16, where a large total swallows small terms, or overflows."
        if self._config.precision == "fp32":
            return (
                "Unless it is unusually sensitive, this is a fault of the kernel or the driver: export a minimal case."
            )
        if step.nonfinite:
            fits = "Its input and output are in range, so either" if step.headroom else "Either"
            return f"{fits} a value inside the layer overflows, or the kernel or the driver is at fault."
        return "It is unusually sensitive to rounding, or the kernel or the driver is at fault."

    def _largest_before(self, step: Step) -> str:
        upstream = self._evidence.model.ancestors(self._evidence.layer(step).inputs)
        rows = [self._evidence.layers[layer.index] for layer in upstream]
        source = max(rows, key=lambda row: row.local_rel_error or 0, default=None)
        if not (source and source.local_rel_error and source.local_rel_error > NOISE):
            return ""
        return f" The most error before it is added by {named(source)} ({format_error(source.local_rel_error)})."

    def inherited(self) -> Finding:
        grown = next((step for step in self._steps if (step.rel_error or 0) > self._limit), None)
        off = f"The outputs are off by {format_error(self._run.error)}{self._agreement()}"
        if self._run.output_error == math.inf:
            off = "The outputs differ from the baseline's in shape"
        elif self._run.error <= self._limit:
            off = f"The outputs are within {format_error(self._run.error)}, but that changes the answers"
        elif grown is None:
            off += " in a part that is much smaller than the rest, such as scores beside boxes"
        text = f"{off}. No layer is wrong by itself: the error is inherited"
        if grown:
            text += f", and grows past {format_error(self._limit)} at {named(grown)}"
        step = grown or self._steps[-1]
        return self._finding("diverges", step, f"{text}.{self._largest_before(step)}")

    def ordinary(self, reassure: bool) -> Finding:
        error, baseline = self._run.output_error, self._run.baseline
        if self._run.unjudged:
            text = f"Agreeing with {baseline} proves nothing here: {self._run.unjudged}."
            return Finding("unjudged", Importance.NOTABLE, text)
        if not error and self._run.int8_error is not None:
            return Finding("rounding", Importance.ORDINARY, f"The outputs match {baseline}, which is in int8 too.")
        if not error:
            return Finding("rounding", Importance.ORDINARY, f"The outputs are exactly those of {baseline}.")
        text = f"The outputs are within {format_error(error)} of {baseline}{self._agreement()}."
        if reassure and self.format != "fp32":
            text += f" That is ordinary rounding for {self.format}."
        return Finding("rounding", Importance.ORDINARY, text)

    def _agreement(self) -> str:
        if self._run.embedding_cosine is not None:
            return f", and the embedding's cosine similarity is {Unit.COSINE.format(self._run.embedding_cosine)}"
        shared = self._run.top5_agreement
        return "" if shared is None else f", and {'all' if shared == 5 else f'{shared} of the'} five best classes agree"


def _stale_hints(evidence: Evidence) -> Iterator[Finding]:
    """Reports shape hints that do not fit the input, for a run on a GPU. On the CPU, ncnn ignores them."""
    run = evidence.run
    if run.info.stale_hints and evidence.config.on_gpu:
        text = "The file's shape hints do not fit this input, so ncnn's results on Vulkan are wrong, in fp32 too."
        if not evidence.config.traits.is_ncnn:
            text += " Our own engine ignores them."
        elif run.output_error:
            text += f" Here the outputs are off by {format_error(run.error)}."
        text += " ncnnoptimize wrote them for one size. fix deletes them, which costs no time."
        yield Finding("hints", Importance.SERIOUS, text, run.info.stale_hints[0], fixable=True)


def _broken_baseline(evidence: Evidence) -> Iterator[Finding]:
    """Reports NaN or infinity that the baseline's outputs have too. In inner blobs they may be intended."""
    if any(map(bad_input.is_bad_in_baseline, evidence.judged)):
        step = next(filter(bad_input.is_bad_in_baseline, evidence.layers.values()))
        text = (
            f"{named(step)} is the first layer to give NaN or infinity, and does so under {evidence.run.baseline} too. "
            f"No mask cures that. {bad_input.cause(evidence, step) or 'Check the input, its mean and norm.'}"
        )
        if step.type != "Input":  # which has a finding of its own
            yield Finding("nonfinite", Importance.SERIOUS, text, step.layer_index)


def _doubtful_masks(evidence: Evidence, steps: list[Step]) -> Finding:
    step, config = steps[0], evidence.config
    cure = "Put a Power layer without parameters before it, as fix does."
    if evidence.behaviour(step).on_gpu:
        cure = f"Use 31={int(full_precision(config))}, which runs it on the CPU."
    elif config.on_gpu:
        cure = "On an Arm host, they come from the layer before it, which runs on the CPU: give that the same mask."
    text = (
        f"31={evidence.layer(step).mask} on {named(step)} does not work in {target(config)}, which "
        f"hands the layer 16-bit blobs that it reads as fp32. {cure}{also(steps)}"
    )
    return Finding("mask", Importance.SERIOUS, text, step.layer_index, fixable=True)
