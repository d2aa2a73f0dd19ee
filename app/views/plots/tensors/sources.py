"""Which tensors the selected layer offers, and what each can be compared with."""

from dataclasses import dataclass, replace

from .....engine.config import REFERENCE, baseline_name
from .....engine.ir.layouts import Element, Layout
from .....engine.ir.tensor import DType
from .....engine.model.graph import Encoding
from .....engine.model.spec import Spec
from .....engine.results.comparison import Entry, same_graph
from .....engine.results.run import LayerInfo, Run
from .....engine.tasks.tensors import BlobSource, Source, WeightSource
from ....session.state import State
from ....widgets.figures import printable

_ROUNDINGS = {"Rounded to fp16": Element.FP16, "Rounded to bf16": Element.BF16}
_HALF_PRECISIONS = ("fp16", "fp16p", "fp16s", "fp16a", "bf16")
_INTEGERS = (Encoding.INT8, Encoding.PACKED)


@dataclass(frozen=True)
class Offer:
    """A tensor that can be shown."""

    name: str  # of the blob or the weights
    title: str
    source: Source
    counterparts: dict[str, Source]  # by title
    layout: Layout | None = None  # None: how it is stored is not known


def offers(state: State, layer: LayerInfo, spec: Spec) -> dict[str, Offer]:
    """Returns the layer's outputs, weights and inputs, keyed by their entries in the list."""
    found = {f"Output {blob}": _blob(state, spec, blob) for blob in layer.outputs}
    for block in layer.weights:
        source = WeightSource(spec, layer.index, block.name)
        rounded: dict[str, Source] = {name: source._replace(rounded_to=element) for name, element in _ROUNDINGS.items()}
        seeded = state.model is not None and state.model.weights_path is None
        title = "Seeded weights" if seeded else f"In the file ({block.encoding})"
        found[f"Weights {block.name}"] = Offer(
            block.name, title, source, {} if block.encoding in _INTEGERS else rounded
        )
    found |= {f"Input {blob}": _blob(state, spec, blob) for blob in layer.inputs}
    return {printable(name, 60): offer for name, offer in found.items()}


def _blob(state: State, spec: Spec, blob: str) -> Offer:
    current = state.current
    if current is None or current.run.subject is None or not current.run.baseline:
        return Offer(blob, REFERENCE.name, BlobSource(spec, REFERENCE.name, blob), {})
    run, counterparts = current.run, dict[str, Source]()
    baseline = BlobSource(_on_input(current.run.subject, run), current.baseline, blob, is_baseline=True)
    counterparts[printable(baseline_name(current.baseline), 40)] = baseline
    for entry in (*state.comparison.entries, *reversed(state.runs)):
        other = entry.run
        has_blob = blob in other.info.blobs or same_graph(other.info, run.info)
        if entry is not current and other.subject and other.baseline and has_blob:
            counterparts[entry.label] = BlobSource(_on_input(other.subject, other, run.shown_input), other.config, blob)
    return Offer(
        blob,
        current.label,
        BlobSource(_on_input(current.run.subject, run), run.config, blob),
        counterparts,
        _layout(current, blob),
    )


def _on_input(spec: Spec, run: Run, wanted: str = "") -> Spec:
    """Returns the spec of the run as it was measured, on the `wanted` photo if it has that, or else the shown one."""
    spec = replace(spec, contents=run.contents)
    if len(run.inputs) < 2 or spec.only:
        return spec
    return replace(spec, only=wanted if any(x.name == wanted for x in run.inputs) else run.shown_input)


def _layout(entry: Entry, blob: str) -> Layout | None:
    """Returns the layout in which a blob was written, or None if unknown, as for most layers' second outputs."""
    info = entry.run.info.blobs.get(blob)
    for index, step in entry.layer_steps.items():
        layer = entry.run.info.layers[index]
        if blob in (layer.outputs if layer.type == "Split" else layer.outputs[:1]) and info and step.pack:
            half = step.precision in _HALF_PRECISIONS
            element = Element.of(info.dtype, step.precision if half else "fp32")
            if info.dtype is DType.FLOAT and step.output == blob and not half:
                # An int8 or fp32 kernel may still store halves.
                is_bf16 = entry.config is not None and entry.config.precision == "bf16"
                halves = Layout(Element.BF16 if is_bf16 else Element.FP16, step.pack)
                element = halves.element if step.output_bytes == halves.nbytes(info.shape) else element
            return Layout(element, step.pack, step.storage or "buffer")
    return None
