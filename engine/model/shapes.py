"""Works out every blob's shape and type, and every layer's cost, without running anything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from weakref import WeakKeyDictionary

from ..ir.tensor import MAX_RANK, UNKNOWN, DType, Shape, format_shape
from ..ops.base import LayerFault, Op
from ..ops.expect import TOO_MANY_AXES
from ..ops.sources import Input
from ..support.errors import Problem
from .graph import MAX_ELEMENTS, Layer, Model

EMPTY: Shape = (0,)
_STAND_INS = (840, 2520)  # for an extent that only a run can tell; they divide by most small numbers
_known_demands: WeakKeyDictionary[Model, dict[str, tuple[Layer, DType]]] = WeakKeyDictionary()
_last_inferences: WeakKeyDictionary[Model, tuple[dict[str, Shape], "Inference"]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Inference:
    """A blob whose shape cannot be known is absent, and so is the cost of the layer that makes it."""

    shapes: Mapping[str, Shape]
    dtypes: Mapping[str, DType]
    flops: Mapping[int, int]
    problems: Sequence[Problem]  # only those that come from shapes and types


def caches(model: Model) -> set[str]:
    """The inputs that hold an attention layer's earlier keys or values."""
    read = {layer.inputs[number] for layer in model.layers if layer.op for number in layer.op.cache_inputs}
    return read.intersection(model.inputs)


def declared_shapes(model: Model) -> dict[str, Shape]:
    """Of the inputs that declare one, in their parameters or else in their shape hints. Other caches are empty."""
    shapes: dict[str, Shape] = dict.fromkeys(caches(model), EMPTY)
    for layer in model.layers:
        if isinstance(layer.op, Input):
            shape = layer.op.declared_shape
            shapes |= dict.fromkeys(layer.outputs, shape) if shape else layer.hints
    # Early converters wrote the channels first. ncnn never looks, so such models are still about.
    backwards = {blob: shape[::-1] for blob, shape in shapes.items() if looks_like_hwc(shape)}
    if backwards and not fits(model, shapes) and fits(model, shapes | backwards):
        return shapes | backwards
    return shapes


def declaring_by_name(shape: Shape) -> dict[str, int]:
    """The parameters with which an Input or a MemoryData declares a shape; none if it cannot."""
    if not 1 <= len(shape) <= MAX_RANK or min(shape) < 1:
        return {}
    return dict(zip("whdc" if len(shape) == MAX_RANK else "whc", shape[::-1], strict=False))


def declaring(shape: Shape) -> dict[int, int]:
    return {Input.declared()[name].id: extent for name, extent in declaring_by_name(shape).items()}


def infer(model: Model, input_shapes: Mapping[str, Shape]) -> Inference:
    inference = _last_walk(model, input_shapes)
    turned = {blob: (shape[2], *shape[:2]) for blob, shape in input_shapes.items() if looks_like_hwc(shape)}
    if inference.problems and turned:
        still_wrong = {problem.layer_index for problem in _walk(model, {**input_shapes, **turned}).problems}
        blob, shape = next(iter(turned.items()))
        advice = f'Input "{blob}" seems to be in HWC order: put the channels first ({format_shape(shape)}).'
        problems = [
            problem if problem.layer_index in still_wrong else replace(problem, advice=advice)
            for problem in inference.problems
        ]
        return replace(inference, problems=problems)
    return inference


def fits(model: Model, input_shapes: Mapping[str, Shape]) -> bool:
    return not _last_walk(model, input_shapes).problems


def looks_like_hwc(shape: Shape) -> bool:
    return len(shape) == 3 and shape[2] in (1, 3, 4) and shape[0] > shape[2]


def integer_reader(model: Model, blob: str) -> Layer | None:
    """The layer that takes this blob's values as integers, if one does: files do not give their inputs' types."""
    demand = _integer_demands(model).get(blob)
    return demand[0] if demand else None


def input_type(model: Model, blob: str) -> DType:
    demand = _integer_demands(model).get(blob)
    return demand[1] if demand else DType.FLOAT


def _integer_demands(model: Model) -> dict[str, tuple[Layer, DType]]:
    """For each blob that may not be float, the layer that says so and the type that it takes."""
    if model not in _known_demands:
        demands: dict[str, tuple[Layer, DType]] = {}
        for layer in reversed(model.layers):
            if layer.op is None:
                continue
            for number, blob in enumerate(layer.outputs):
                if blob in demands:
                    demands |= {layer.inputs[moved]: demands[blob] for moved in layer.op.moved_inputs(number)}
            for number, blob in enumerate(layer.inputs):
                if DType.FLOAT not in (accepted := layer.op.accepted_types(number)):
                    demands[blob] = layer, accepted[0]
        _known_demands[model] = demands
    return _known_demands[model]


def _last_walk(model: Model, input_shapes: Mapping[str, Shape]) -> Inference:
    """Walks only if the shapes differ from the last ones. Every configuration asks, and so does every set of masks."""
    origin, key = model.unmasked or model, {blob: tuple(shape) for blob, shape in input_shapes.items()}
    last = _last_inferences.get(origin)
    if last is None or last[0] != key:
        last = _last_inferences[origin] = key, _walk(model, input_shapes)
    return last[1]


def _walk(model: Model, input_shapes: Mapping[str, Shape]) -> Inference:
    shapes, dtypes, costs, problems = dict[str, Shape](), dict[str, DType](), dict[int, int](), list[Problem]()
    for layer in model.layers:
        if not all(blob in shapes for blob in layer.inputs):
            continue
        inputs = [shapes[blob] for blob in layer.inputs]
        try:
            if layer.op is None:
                outputs = _hinted(model, layer, inputs)
                types = [DType.FLOAT] * len(outputs)
            elif isinstance(layer.op, Input):
                outputs = {blob: tuple(input_shapes[blob]) for blob in layer.outputs if blob in input_shapes}
                for blob, shape in outputs.items():
                    if shape != EMPTY or blob not in caches(model):
                        _check(shape)
                types = [input_type(model, blob) for blob in outputs]
                costs[layer.index] = 0
            else:
                found, types, flops = _apply(layer.op, inputs, [dtypes[blob] for blob in layer.inputs])
                outputs = dict(zip(layer.outputs, found, strict=False))
                if outputs:
                    costs[layer.index] = flops
        except LayerFault as fault:
            problems.append(layer.explain(model.path, fault, inputs))
            continue
        shapes.update(outputs)
        dtypes.update(zip(outputs, types, strict=False))
    return Inference(shapes, dtypes, costs, problems)


def output_shapes(model: Model, layer: Layer, inputs: Sequence[Shape]) -> dict[str, Shape]:
    """Of one layer that is no Input, as far as they can be known. Types are not checked. Raises `LayerFault`."""
    if layer.op is None:
        return _hinted(model, layer, inputs)
    return dict(zip(layer.outputs, _apply(layer.op, inputs, None)[0], strict=False))


def _hinted(model: Model, layer: Layer, inputs: Sequence[Shape]) -> dict[str, Shape]:
    """The shapes noted for a layer that cannot tell them, if its inputs are as they were when the notes were made."""
    hints = layer.hints
    if not hints or [model.producers[blob].hints.get(blob) for blob in layer.inputs] != inputs:
        return {}
    return {blob: shape for blob, shape in hints.items() if prod(shape) <= MAX_ELEMENTS}


def _apply(
    op: Op, inputs: Sequence[Shape], input_types: Sequence[DType] | None
) -> tuple[list[Shape], list[DType], int]:
    try:
        if any(UNKNOWN in shape for shape in inputs):
            return _shapes_despite_unknowns(op, inputs), [] if input_types is None else op.output_types(input_types), 0
        outputs = op.output_shapes(*inputs)
        for shape in outputs:
            _check(shape, may_be_unknown=True)
        if input_types is None:
            return outputs, [], 0
        return outputs, op.output_types(input_types), max(op.flops(inputs, outputs), 0)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        found = f"{', '.join(map(format_shape, inputs))} ({error})"
        raise LayerFault("inputs that suit its parameters", found) from error


def _shapes_despite_unknowns(op: Op, inputs: Sequence[Shape]) -> list[Shape]:
    """Tries two values for the unknown extents. What differs is unknown too; what fails may yet work in a run."""
    try:
        few, many = (
            op.output_shapes(*(tuple(stand_in if n == UNKNOWN else n for n in shape) for shape in inputs))
            for stand_in in _STAND_INS
        )
    except LayerFault:
        return []
    return [
        tuple(a if a == b else UNKNOWN for a, b in zip(first, second, strict=True))
        for first, second in zip(few, many, strict=True)
    ]


def _check(shape: Shape, may_be_unknown: bool = False) -> None:
    known = [extent for extent in shape if not (may_be_unknown and extent == UNKNOWN)]
    if not 1 <= len(shape) <= MAX_RANK:
        expected, found = f"an output of rank 1 to {MAX_RANK}, without a batch", f"one of rank {len(shape)}"
        raise LayerFault(expected, found, advice=TOO_MANY_AXES if shape else "")
    if min(known, default=1) < 1:
        raise LayerFault("an output that is not empty", format_shape(shape), advice="Is the input too small?")
    if prod(known) > MAX_ELEMENTS:
        raise LayerFault(
            f"an output within the limit of {MAX_ELEMENTS:,} values",
            f"one that is too large: {format_shape(shape)} would take {4 * prod(known) / 2**30:,.1f} GiB of memory",
        )
