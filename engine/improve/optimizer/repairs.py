"""Rules for layers that today's ncnn rejects or misreads. Spellings and header counts are mended by the writer."""

from dataclasses import replace

from ...model.graph import Layer
from ...model.rewrite import new_layer, with_settings, with_weights
from ...ops.base import LayerFault
from ...ops.convolution import Convolution
from ...ops.params import AUTO
from ...ops.slicing import Crop
from .draft import Draft
from .rules import Stage, rule

_FOCUS_CORNERS = [(0, 0), (1, 0), (0, 1), (1, 1)]  # the first row and column of each quarter
_OPEN_END = 1 << 20


@rule("An old Softmax or Reduction got today's axes", Stage.REPAIR)
def old_axes(draft: Draft, layer: Layer) -> bool:
    """Updates an old Softmax, which only lacks a flag, or an old Reduction, which counted the batch as an axis."""
    if layer.op is not None:
        return False
    axes = layer.params.get(3)
    try:
        if layer.type == "Softmax" and not layer.params.get(1):
            return draft.swap([layer], [with_settings(layer, modern_axis=1)])
        if layer.type == "Reduction" and not layer.params.get(5) and isinstance(axes, tuple) and any(axes):
            modern = tuple(axis - (axis > 0) for axis in axes if axis)
            return draft.swap([layer], [with_settings(layer, axes=modern, modern_axes=1)])
    except LayerFault:
        pass  # it has another fault too, so it stays broken and is reported
    return False


@rule("Crops that had lost their step became a Focus", Stage.REPAIR)
def stepless_crops(draft: Draft, layer: Layer) -> bool:
    """Replaces four Crops and their Concat with a Focus, where an old converter dropped the step of x[::2, ::2]."""
    if layer.type != "Concat" or layer.params.get(0, 0) != 0 or len(layer.inputs) != len(_FOCUS_CORNERS):
        return False
    sources, corners = zip(*(_cropped(draft, blob) for blob in layer.inputs), strict=True)
    if len(set(sources)) > 1 or list(corners) != _FOCUS_CORNERS:
        return False
    return draft.swap([layer], [new_layer(layer, "YoloV5Focus", sources[:1], layer.outputs)])


def _cropped(draft: Draft, blob: str) -> tuple[str, tuple[int, int]]:
    """Follows open-ended Crops back from `blob`. Returns their source, and the row and column where the cut starts."""
    starts = [0, 0, 0]
    while isinstance(op := (crop := draft.producer(blob)).op, Crop) and len(op.starts) == len(op.axes) > 0:
        if not (all(end == AUTO or end >= _OPEN_END for end in op.ends) and set(op.axes) <= {1, 2}):
            break
        for axis, start in zip(op.axes, op.starts, strict=True):
            starts[axis] += start
        blob = crop.inputs[0]
    return blob, (starts[1], starts[2])


@rule("YoloV5Focus is spelt with built-in layers", Stage.REPAIR)
def focus(draft: Draft, layer: Layer) -> bool:
    """Replaces YoloV5Focus with a Reorg. The next convolution's weights, or two Permutes, put its quarters in order."""
    if layer.type != "YoloV5Focus":
        return False
    reader, *_ = draft.readers(layer.outputs[0]) or [layer]
    if isinstance(reader.op, Convolution) and draft.sole_source(reader) is layer and not reader.op.dynamic_weight:
        weights = reader.op.weights["weight"]
        swapped = weights.map(lambda kernel: kernel.reshape(len(kernel), 4, -1)[:, [0, 2, 1, 3]])
        reorg = new_layer(layer, "Reorg", layer.inputs, layer.outputs, stride=2, mode=1)
        return draft.swap([reader], [with_weights(reader, {"weight": swapped})]) and draft.swap([layer], [reorg])
    turned, gathered = (draft.unused_name(f"{layer.name}_{step}") for step in ("turned", "gathered"))
    spelt = [
        new_layer(replace(layer, name=turned), "Permute", layer.inputs, [turned], order=1),
        new_layer(replace(layer, name=gathered), "Reorg", [turned], [gathered], stride=2, mode=1),
        new_layer(layer, "Permute", [gathered], layer.outputs, order=1),
    ]
    return draft.swap([layer], spelt)
