"""The inputs of a streaming model that hold what its earlier inferences left: states and caches."""

from collections.abc import Mapping
from math import prod

from ..ir.tensor import Shape
from ..ops.base import LayerFault
from ..ops.builder import with_extent
from ..ops.convolution import Convolution, Convolution1D, ConvolutionDepthWise
from ..ops.params import AUTO
from ..ops.slicing import Concat, Crop
from .graph import Layer, Model
from .pieces import cutting_layers
from .shapes import caches, infer, output_shapes
from .spec import looks_like_picture

RECURRENT = ("LSTM", "GRU", "RNN")


def data_input(model: Model) -> str | None:
    """Returns the first input that no layer takes as its state or its cache."""
    kept = _recurrent_states(model) | caches(model)
    return next((blob for blob in model.inputs if blob not in kept), None)


def _recurrent_states(model: Model) -> set[str]:
    wanted = {blob for layer in model.layers if layer.type in RECURRENT for blob in layer.inputs[1:]}
    for layer in reversed(cutting_layers(model, model.inputs) if wanted else []):
        if wanted.intersection(layer.outputs):
            wanted.update(layer.inputs)
    return wanted.intersection(model.inputs)


def growing_caches(model: Model) -> dict[str, Layer]:
    """Returns the inputs that a Concat extends for the next inference, as older decoders do, each with its Concat."""
    found, data = {}, data_input(model)
    for blob in model.inputs:
        readers = _readers(model, blob)
        if blob != data and len(readers) == 1 and isinstance((join := readers[0]).op, Concat) and len(join.inputs) == 2:
            joined = _copies(model, join.outputs[0])
            if _readers(model, join.outputs[0]) and any(name not in model.consumers for name in joined):
                found[blob] = join
    return found


def states(model: Model, input_shapes: Mapping[str, Shape]) -> tuple[str, ...]:
    """Returns the inputs that hold a state or a cache."""
    if len(model.inputs) < 2:
        return ()
    found = _recurrent_states(model) | caches(model) | growing_caches(model).keys() | _renewed(model, input_shapes)
    return tuple(blob for blob in model.inputs if blob in found)


def _renewed(model: Model, input_shapes: Mapping[str, Shape]) -> set[str]:
    """Returns the inputs whose next value the model gives beside its result: an output of their shape that they feed.

    An input that is like the data is taken for more data, as the second frame of a pair is.
    """
    data = input_shapes.get(data_input(model) or "")
    open_to_doubt = [x for x in model.inputs if input_shapes.get(x) not in (None, data) and x not in caches(model)]
    if not open_to_doubt or len(model.outputs) < 2:
        return set()
    shapes, found, spare = infer(model, input_shapes).shapes, set(), list(model.outputs)
    feeders = {blob: 1 << number for number, blob in enumerate(open_to_doubt)}  # a bit for each input
    for layer in model.layers:
        for blob in layer.inputs:
            for output in layer.outputs:
                feeders[output] = feeders.get(output, 0) | feeders.get(blob, 0)
    for blob in open_to_doubt:
        shape = input_shapes[blob]
        alike = [x for x in spare if shapes.get(x) in (shape, shape[1:], (1, *shape)) and feeders[blob] & feeders[x]]
        if alike and len(spare) > 1 and not looks_like_picture(shape):
            spare.remove(alike[0])
            found.add(blob)
    return found


def earlier_part(model: Model, join: Layer, chunk: Shape) -> Shape:
    """Returns the shape of the cache that a Concat joins to a new `chunk`, as the layers that read the two imply it."""
    assert isinstance(join.op, Concat)
    if not -len(chunk) <= join.op.axis < len(chunk):
        return chunk
    axis = join.op.axis % len(chunk)
    readers = sorted(_readers(model, join.outputs[0]), key=lambda reader: reader.type != "Crop")
    extents = (_implied_extent(model, reader, chunk, axis) for reader in readers)
    return with_extent(chunk, axis, next((extent for extent in extents if extent > 0), chunk[axis]))


def _implied_extent(model: Model, reader: Layer, chunk: Shape, axis: int) -> int:
    """Returns how many earlier cells on `axis` a layer wants before the chunk, or 0 if it does not tell."""
    op, joined = reader.op, with_extent(chunk, axis, 2 * chunk[axis])
    if isinstance(op, Crop):  # it keeps the last cells for the next inference
        starts = dict(zip((at % len(chunk) for at in op.axes or range(len(chunk))), op.starts, strict=False))
        return 0 if starts.get(axis, AUTO) == AUTO else -starts[axis]
    if isinstance(op, Convolution1D | Convolution | ConvolutionDepthWise) and axis >= len(chunk) - op.dimensions:
        at = axis - len(chunk)  # a causal convolution needs its window, less one step
        return (op.kernel_size[at] - 1) * op.dilations[at] + 1 - op.strides[at]
    try:
        if len(reader.inputs) == 1:
            output_shapes(model, reader, [joined])
    except LayerFault as fault:
        if fault.needs:
            return prod(fault.needs) * chunk[axis] // prod(chunk) - chunk[axis]
    return 0


def _copies(model: Model, blob: str) -> list[str]:
    """Returns the blob, and the names that Splits give it."""
    names = [blob]
    for name in names:
        names += [copy for layer in model.consumers.get(name, ()) if layer.type == "Split" for copy in layer.outputs]
    return names


def _readers(model: Model, blob: str) -> list[Layer]:
    return [x for name in _copies(model, blob) for x in model.consumers.get(name, ()) if x.type != "Split"]
