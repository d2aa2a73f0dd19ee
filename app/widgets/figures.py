"""Titles and tooltip lines for runs and steps, shared by the views."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ...engine.config import ENGINES
from ...engine.ir.tensor import Shape, format_shape
from ...engine.model.spec import ARRAY_SUFFIXES, INPUT_SUFFIXES, Spec
from ...engine.results.change import change_between
from ...engine.results.comparison import Entry
from ...engine.results.metrics import metrics_text
from ...engine.results.run import Kind, ModelInfo, Run, Step
from ...engine.support.phrases import counted
from ...engine.support.units import Unit, format_bytes, format_error, format_operations, format_time

BETWEEN_LAYERS = {Kind.CONVERT: "Conversion", Kind.UPLOAD: "Upload", Kind.DOWNLOAD: "Download", Kind.OTHER: "Remainder"}
MEANINGS = {
    "fp32": "full precision",
    "fp16p": "halves, stored in pairs",
    "fp16s": "stored as halves, computed in fp32",
    "fp16a": "computed in halves too, as on most phones",
    "bf16": "stored as bfloat16",
    **{name: traits.summary for name, traits in ENGINES.items()},
}
"""What each precision and engine stands for."""
_FILES_LOOKED_AT = 50


def printable(text: str, longest: int = 120) -> str:
    """Text from a file as one line that a painter, and an SVG file, can take."""
    text = text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 + 1 :]}"
    return text if text.isprintable() else "".join(letter if letter.isprintable() else "�" for letter in text)


def shape_text(shape: Shape) -> str:
    return format_shape(shape).replace("x", "×")


def flops_text(model: ModelInfo) -> str:
    """Returns the model's FLOPs as text, which is empty if a missing shape or an error leaves layers uncounted."""
    return "" if model.unshaped_inputs or model.uncounted or model.errors else format_operations(model.flops)


def added_time(step: Step, before: Step) -> float | None:
    """How many milliseconds slower `step` is: 0 within the noise of the samples, and None if one has no real time."""
    if step.time_ms is None or before.time_ms is None or step.emulated or before.emulated:
        return None
    return step.time_ms - before.time_ms if change_between(before, step).clear else 0.0


def signed_time(milliseconds: float) -> str:
    return f"{'+' if milliseconds > 0 else '−'}{format_time(abs(milliseconds))}"


def agreement_text(result: Run) -> str:
    """What the error means for the model's task."""
    if result.metrics:
        return metrics_text(result.metrics)
    if result.embedding_cosine is not None:
        return f"The embedding's cosine is {Unit.COSINE.format(result.embedding_cosine)}"
    return "" if result.top5_agreement is None else f"{result.top5_agreement} of the top 5 classes agree"


def run_title(entry: Entry) -> str:
    title = printable(entry.label)
    if entry.run.software:
        title += " (software driver)"
    if entry.run.emulated:
        title += " (emulated)"
    return title


def file_noun(names: Iterable[str]) -> str:
    """Returns the word for a member of a set with these file names: "photo", "array" or, if in doubt, "file"."""
    known = [name.lower() for name in names if name.lower().endswith((*INPUT_SUFFIXES, *ARRAY_SUFFIXES))]
    arrays = sum(name.endswith(ARRAY_SUFFIXES) for name in known)
    if not known or 0 < arrays < len(known):
        return "file"
    return "array" if arrays else "photo"


def set_size_text(model: ModelInfo, spec: Spec) -> str:
    """Returns the size of the model's set, such as "12 photos". A folder is judged by its first files."""
    names = [given.file for given in spec.all_inputs if given.file]
    for folder in list(filter(os.path.isdir, names)):
        with suppress(OSError), os.scandir(folder) as entries:
            names += [entry.name for entry in islice(entries, _FILES_LOOKED_AT)]
    return counted(model.input_count, file_noun(names))


def distinctions(run: Run, others: Iterable[Run]) -> list[str]:
    """The run's model, input shape and input file: only those in which it differs from `others`."""

    def stem(run: Run) -> str:
        return Path(run.model.removesuffix(".bin")).stem

    def shapes(run: Run) -> str:
        blobs = run.info.blobs
        return ", ".join(shape_text(blobs[blob].shape) for blob in run.info.inputs if blob in blobs)

    def source(run: Run) -> str:
        files = [given.file for given in (run.subject.inputs if run.subject else ()) if given.file]
        name = Path(files[0]).name if files else run.input_name
        return f"{name} ({run.info.input_count:,})" if run.info.input_count > 1 else name

    others = list(others)
    stems = {stem(other) for other in others if other.info.path != run.info.path}
    model = [Path(run.info.path).parent.name if stem(run) in stems else run.model] if stems else []
    twins = [other for other in others if other.info.path == run.info.path]
    said = (say(run) for say in (shapes, source) if any(say(other) not in ("", say(run)) for other in twins))
    return [printable(text, 60) for text in (*model, *said) if text]


def step_title(step: Step) -> str:
    if step.kind is Kind.LAYER:
        return printable(step.layer)
    if step.kind is Kind.OTHER:  # such as the host's recording, or the remainder
        return printable(step.layer.capitalize())
    return printable(f"{BETWEEN_LAYERS[step.kind]} of {step.output}" if step.output else BETWEEN_LAYERS[step.kind])


def step_lines(step: Step, before: Step | None = None) -> list[str]:
    """A step's figures, for a tooltip."""
    lines = []
    if step.time_ms is not None:
        share = "" if step.time_share is None else f", {step.time_share:.1%} of the run"
        lines.append(f"Time: {format_time(step.shown('time_ms'))}{share}")
    if before and before.time_ms is not None and (change := added_time(step, before)) is not None:
        verdict = signed_time(change) if change else "no clear change"
        lines.append(f"Before: {format_time(before.time_ms)} ({verdict})")
    sizes = {"weights": step.weight_bytes, "output": step.allocated_bytes, "workspace": step.workspace_bytes}
    if any(sizes.values()):
        lines.append("Memory: " + ", ".join(f"{name} {format_bytes(size)}" for name, size in sizes.items() if size))
    if step.rel_error is not None:
        own = "" if step.local_rel_error is None else f", its own {format_error(step.local_rel_error)}"
        lines.append(f"Error: {format_error(step.rel_error)}{own}")
    if step.nonfinite:
        lines.append(f"{step.nonfinite:,} values are NaN or infinite")
    return [*lines, " · ".join(filter(None, (step.engine, step.precision, step.kernel))), step.note]
