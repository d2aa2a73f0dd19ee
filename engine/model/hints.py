"""Shape hints: parameter 30, as ncnnoptimize writes it. ncnn's Vulkan layers are right only at the hinted size."""

from collections.abc import Mapping

from ..ir.tensor import UNKNOWN, Shape, format_shape
from ..ops.base import ParamValue
from ..support.errors import Problem, Remedy, Severity
from ..support.phrases import counted
from .graph import HINTS_ID, Layer, Model
from .shapes import declared_shapes, declaring


def stale_hints(model: Model, shapes: Mapping[str, Shape]) -> list[Layer]:
    """Returns the layers whose hints differ from `shapes`, which are those of all blobs."""
    return [layer for layer in model.layers if _stale_blob(layer, shapes)]


def _stale_blob(layer: Layer, shapes: Mapping[str, Shape]) -> str | None:
    known = (blob for blob in layer.hints if blob in shapes and UNKNOWN not in shapes[blob])
    return next((blob for blob in known if shapes[blob] != layer.hints[blob]), None)


def hint_warnings(model: Model, shapes: Mapping[str, Shape]) -> list[Problem]:
    """Returns a single warning, if any hints are stale."""
    if not (stale := stale_hints(model, shapes)):
        return []
    layer = stale[0]
    blob = _stale_blob(layer, shapes) or ""
    message = (
        f"The shape hints (parameter 30) of {counted(len(stale), 'layer')} do not fit this input, so ncnn's Vulkan "
        f"engine gives wrong results: {layer} has {format_shape(layer.hints[blob])} for {format_shape(shapes[blob])}."
    )
    advice = "`layerscope fix` and `optimize` delete them, which costs nothing. The CPU ignores them."
    place = layer.line, layer.offset, layer.index, layer.name
    return [Problem(Severity.WARNING, str(model.path), message, advice, *place, remedy=Remedy.OPTIMIZE)]


def deleting_hints(model: Model) -> dict[int, dict[int, ParamValue | None]]:
    """Returns the edits that delete all hints. An Input that has its shape only from them gets it as parameters."""
    declared, edits = declared_shapes(model), dict[int, dict[int, ParamValue | None]]()
    for layer in model.layers:
        if HINTS_ID in layer.params:
            edits[layer.index] = {HINTS_ID: None}
            if layer.type == "Input" and layer.outputs and not layer.params.get(0):
                edits[layer.index].update(declaring(declared.get(layer.outputs[0], ())))
    return edits
