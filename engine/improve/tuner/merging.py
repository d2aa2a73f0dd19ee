"""Rules that merge a convolution with its neighbours, so that fewer blobs are written and read."""

from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from ...ir.tensor import Array, Constant, DType
from ...model.graph import Layer
from ...model.rewrite import with_settings, with_weights
from ...ops.dense import InnerProduct
from ...ops.filters import Filter
from ...ops.rearranging import ShuffleChannel
from ...ops.slicing import Slice
from ..optimizer.draft import Draft
from .convolutions import dense_kernel
from .proposal import (
    POINTWISE,
    Changes,
    Replacement,
    activation_of,
    float_filter,
    is_built_in,
    is_one_by_one,
    rule,
    window_of,
)

_MOST_GROWTH = 6  # of the weights, and so of the arithmetic, that saving one pass over a blob could make up for


@rule("Convolutions of one blob became one")
def siblings(draft: Draft, layer: Layer) -> Changes:
    def form(op: Filter) -> object:
        return op.kernel_size, window_of(op), activation_of(op)

    if not (op := float_filter(draft, layer, "Convolution")):
        return
    readers = sorted(draft.readers(layer.inputs[0]), key=lambda reader: reader.index)
    alike = {x: other for x in readers if (other := float_filter(draft, x, "Convolution")) and form(other) == form(op)}
    if len(alike) < 2 or next(iter(alike)) is not layer:
        return
    kernels, sizes = [x.weights["weight"] for x in alike.values()], tuple(x.num_output for x in alike.values())
    shape = (sum(sizes), *kernels[0].shape[1:])
    kernel = Constant(shape, DType.FLOAT, lambda: np.concatenate([part.read() for part in kernels]))
    new, bias = Replacement(draft, layer), np.concatenate([x.bias_or_zeros() for x in alike.values()])
    y = new.filter("Convolution", layer.inputs[0], kernel, bias, **window_of(op), **activation_of(op))
    new.add("Slice", y, sizes=sizes)
    yield list(alike), new.finished([sibling.outputs[0] for sibling in alike])


@rule("Two linear layers in a row became one")
def composed(draft: Draft, layer: Layer) -> Changes:
    """Multiplies the weights of two convolutions, if one is 1×1 and no activation lies between them."""
    second, earlier = float_filter(draft, layer, "Convolution"), draft.sole_source(layer)
    first = float_filter(draft, earlier, "Convolution", "ConvolutionDepthWise")
    if not (second and earlier and first) or first.activation:
        return
    inner, outer = dense_kernel(first), second.weights["weight"]
    # Padding between the two would be taken for the first one's output, which is 0 only without a bias.
    pads_zeros = not first.bias_or_zeros().any() and not getattr(second, "pad_value", 0)
    if is_one_by_one(second):
        window, subscripts = first, "omyx,mihw->oihw"
    elif is_one_by_one(first) and (pads_zeros or not any(second.pads[0] + second.pads[1])):
        window, subscripts = second, "omhw,miyx->oihw"
    else:
        return
    shape = (second.num_output, inner.shape[1], *window.kernel_size)
    kernel = outer.map(lambda values: np.einsum(subscripts, values, inner.read(), optimize=True), shape)
    if kernel.size > _MOST_GROWTH * (first.weight_data_size + second.weight_data_size):
        return
    new, bias = Replacement(draft, layer), second.bias_or_zeros() + outer.read().sum((2, 3)) @ first.bias_or_zeros()
    new.filter("Convolution", earlier.inputs[0], kernel, bias, **window_of(window), **activation_of(second))
    yield [earlier, layer], new.finished()


@rule("Two inner products in a row became one")
def composed_dense(draft: Draft, layer: Layer) -> Changes:
    earlier = draft.sole_source(layer)
    if not (earlier and is_built_in(earlier, "InnerProduct") and is_built_in(layer, "InnerProduct")):
        return
    first, second = earlier.op, layer.op
    assert isinstance(first, InnerProduct)
    assert isinstance(second, InnerProduct)
    if first.activation or first.quantizes or second.quantizes or second.num_input != first.num_output:
        return
    shape, outer = (second.num_output, first.num_input), second.weights["weight"]
    kernel = outer.map(lambda values: values @ first.read("weight"), shape)
    if kernel.size < first.weight_data_size + second.weight_data_size:
        weights = {"weight": kernel, "bias": Constant.of(second.bias_or_zeros() + outer.read() @ first.bias_or_zeros())}
        merged = with_settings(
            replace(layer, inputs=earlier.inputs), weights, weight_data_size=kernel.size, bias_term=1
        )
        yield [earlier, layer], [merged]


@rule("A channel shuffle went into the weights after it")
def shuffle(draft: Draft, layer: Layer) -> Changes:
    if not (is_built_in(layer, "ShuffleChannel") and isinstance(layer.op, ShuffleChannel)):
        return
    readers = {x: op for x in draft.readers(layer.outputs[0]) if (op := float_filter(draft, x, "Convolution"))}
    if not readers or not draft.is_private(layer.outputs[0], list(readers)):
        return
    new = []
    for reader, op in readers.items():
        kernel = op.weights["weight"]
        (order,) = layer.op.reference(np.arange(kernel.shape[1]).reshape(-1, 1, 1))
        unshuffled = kernel.map(partial(np.take, indices=np.argsort(order.ravel()), axis=1))
        new.append(with_weights(replace(reader, inputs=layer.inputs), {"weight": unshuffled}))
    yield [layer, *readers], new


@rule("A Slice went into the weights before it")
def sliced(draft: Draft, layer: Layer) -> Changes:
    """Gives each piece of a convolution's channels a convolution of its own, with the activation between if any."""
    if not (is_built_in(layer, "Slice") and isinstance(layer.op, Slice) and layer.op.axis in (0, -3)):
        return
    source, activations = draft.sole_source(layer), list[Layer]()
    if source and is_built_in(source, *POINTWISE):
        activations.append(source)
        source = draft.sole_source(source)
    if not (source and (op := float_filter(draft, source, "Convolution"))):
        return
    kernel, new = op.weights["weight"], list[Layer]()
    sizes = [shape[0] for shape in layer.op.output_shapes((op.num_output, 1, 1))]
    for blob, (start, stop) in zip(layer.outputs, pairwise(accumulate(sizes, initial=0)), strict=True):
        part = kernel.map(partial(_rows, start, stop), (stop - start, *kernel.shape[1:]))
        weights = {"weight": part, "bias": Constant.of(op.bias_or_zeros()[start:stop])}
        chain = [with_settings(source, weights, num_output=stop - start, weight_data_size=part.size), *activations]
        x = source.inputs[0]
        for link in chain:
            name = draft.unused_name(link.name)
            new.append(replace(link, name=name, inputs=(x,), outputs=(blob if link is chain[-1] else name,)))
            x = name
    yield [source, *activations, layer], new


def _rows(start: int, stop: int, kernel: Array) -> Array:
    return kernel[start:stop]
