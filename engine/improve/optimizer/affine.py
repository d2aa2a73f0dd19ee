"""Rules for layers that multiply each channel by a constant and add another."""

from dataclasses import dataclass, replace

import numpy as np

from ...ir.tensor import Array
from ...model.graph import Layer
from ...model.rewrite import new_layer, with_settings
from ...ops.affine import BatchNorm, Bias, Scale
from ...ops.arithmetic import BinaryKind, BinaryOp, Dropout
from ...ops.convolution import Convolution, ConvolutionDepthWise
from ...ops.dense import InnerProduct
from ...ops.fused import Linear
from .constants import constant
from .draft import Draft
from .rules import Stage, rule


@dataclass(frozen=True)
class Affine:
    """The function x·scale + shift. Each has one value, or one for each entry of the outer axis."""

    source: str
    scale: Array
    shift: Array

    @property
    def channels(self) -> int:
        return max(self.scale.size, self.shift.size)

    @property
    def is_identity(self) -> bool:
        return bool((self.scale == 1).all() and not self.shift.any())


def as_affine(draft: Draft, layer: Layer) -> Affine | None:
    """Returns what the layer computes, if that is only a product with finite constants and a sum with others."""
    op, source = layer.op, layer.inputs[0] if layer.inputs else ""
    terms: tuple[Array | float, Array | float] | None = None
    if isinstance(op, BatchNorm):
        terms = op.factors(), op.read("beta") - op.read("mean") * op.factors()
    elif isinstance(op, Scale) and op.weights:
        terms = op.read("scale"), op.read("bias") if op.bias_term else 0.0
    elif isinstance(op, Bias):
        terms = 1.0, op.read("bias")
    elif isinstance(op, Dropout):
        terms = op.scale, 0.0
    elif isinstance(op, BinaryOp) and op.with_scalar:
        terms = _terms(op.operation, np.float64(op.b).reshape(1))
    elif isinstance(op, BinaryOp):
        mirrors = op.operation in (BinaryKind.ADD, BinaryKind.MULTIPLY)
        source, other = layer.inputs[::-1] if mirrors and constant(draft, source) else layer.inputs
        values, shape = constant(draft, other), draft.fixed_shape(source)
        if values and values.rank <= len(shape) and values.size == values.shape[0] == shape[0]:
            terms = _terms(op.operation, values.read().ravel())
    if terms is None or not all(np.isfinite(term).all() for term in terms):
        return None
    return Affine(source, *(np.asarray(term, np.float64).ravel() for term in terms))


def _terms(operation: BinaryKind, b: Array) -> tuple[Array | float, Array | float] | None:
    with np.errstate(divide="ignore"):
        forms: dict[BinaryKind, tuple[Array | float, Array | float]] = {
            BinaryKind.ADD: (1.0, b),
            BinaryKind.SUBTRACT: (1.0, -b),
            BinaryKind.REVERSE_SUBTRACT: (-1.0, b),
            BinaryKind.MULTIPLY: (b, 0.0),
            BinaryKind.DIVIDE: (1 / b, 0.0),
        }
    return forms.get(operation)


def _source_of(draft: Draft, layer: Layer, affine: Affine) -> Layer | None:
    return draft.sole_source(layer, layer.inputs.index(affine.source))


def _float_product(layer: Layer | None) -> Linear | None:
    op = layer.op if layer else None
    return op if isinstance(op, Linear) and "weight" in op.weights and not op.int8_scale_term else None


@rule("A batch norm, product or sum went into the layer before it")
def into_earlier(draft: Draft, layer: Layer) -> bool:
    if (affine := as_affine(draft, layer)) is None or (host := _source_of(draft, layer, affine)) is None:
        return False
    if (op := _float_product(host)) is None or op.activation:
        return False
    # The outputs of an InnerProduct of rows lie on the inner axis.
    if affine.channels > 1 and isinstance(op, InnerProduct) and draft.rank(affine.source) != 1:
        return False
    kernel = op.weights["weight"]
    if (affine.scale != 1).any():
        kernel = kernel.map(lambda values: values.reshape(op.num_output, -1) * affine.scale[:, None])
    bias = op.bias_or_zeros() * affine.scale + affine.shift
    merged = with_settings(host, {"weight": kernel, "bias": bias}, bias_term=int(bias.any()))
    return draft.swap([host, layer], [replace(merged, outputs=layer.outputs)])


@rule("A batch norm, product or sum went into the layer after it", Stage.MERGE_FORWARD)
def into_later(draft: Draft, host: Layer) -> bool:
    """Folds a scale and shift into the weights of the next layer. A shift cannot be moved past padding."""
    op = _float_product(host)
    if not isinstance(op, Convolution | ConvolutionDepthWise | InnerProduct):
        return False
    if (layer := draft.sole_source(host)) is None or (affine := as_affine(draft, layer)) is None:
        return False
    rank, groups, kernel = draft.rank(affine.source), getattr(op, "group", 1), op.weights["weight"]
    if isinstance(op, InnerProduct):
        fits = rank == 1 or affine.channels == 1
    else:
        is_padded = any(op.pads[0] + op.pads[1])
        fits = rank == 3 and not (is_padded and (affine.shift.any() or op.pad_value))
    if not fits:
        return False
    grouped = (groups, op.num_output // groups, kernel.shape[1], -1)
    scale, shift = (
        np.broadcast_to(x, groups * kernel.shape[1]).reshape(groups, 1, -1, 1) for x in (affine.scale, affine.shift)
    )
    scaled = kernel.map(lambda values: values.reshape(grouped) * scale)
    bias = kernel.map(
        lambda values: op.bias_or_zeros() + (values.reshape(grouped) * shift).sum((2, 3)).ravel(), (op.num_output,)
    )
    merged = replace(host, inputs=(affine.source,))
    has_bias = int(op.bias_term or affine.shift.any())
    return draft.swap([layer, host], [with_settings(merged, {"weight": scaled, "bias": bias}, bias_term=has_bias)])


@rule("Products and sums in a row became one layer", Stage.LAST_RESORT)
def chain(draft: Draft, layer: Layer) -> bool:
    """Merges two affine layers into a BinaryOp, or else a BatchNorm, which ncnn runs in fp16 on every engine."""
    if (second := as_affine(draft, layer)) is None or (earlier := _source_of(draft, layer, second)) is None:
        return False
    if (first := as_affine(draft, earlier)) is None:
        return False
    both = Affine(first.source, first.scale * second.scale, first.shift * second.scale + second.shift)
    channels = both.channels if both.channels > 1 else next(iter(draft.fixed_shape(layer.outputs[0])), None)
    if both.channels == 1 and (both.scale == 1 or both.shift == 0):
        kind, b = (BinaryKind.ADD, both.shift) if both.scale == 1 else (BinaryKind.MULTIPLY, both.scale)
        new = new_layer(layer, "BinaryOp", [both.source], layer.outputs, operation=int(kind), with_scalar=1, b=b.item())
    elif channels:
        ones = np.ones(channels)
        weights = {"gamma": both.scale * ones, "mean": 0 * ones, "variance": ones, "beta": both.shift * ones}
        new = new_layer(layer, "BatchNorm", [both.source], layer.outputs, weights, channels=channels)
    else:
        return False
    return draft.swap([earlier, layer], [new])


@rule("Scaled terms and their sum became an Eltwise", Stage.MERGE_FORWARD)
def weighted_sum(draft: Draft, layer: Layer) -> bool:
    op = layer.op
    if not isinstance(op, BinaryOp) or op.with_scalar or op.operation is not BinaryKind.ADD:
        return False
    old, inputs, coeffs = [layer], list(layer.inputs), [1.0, 1.0]
    for position in range(2) if draft.same_shape(*layer.inputs) else ():
        source = draft.sole_source(layer, position)
        if source and (term := as_affine(draft, source)) and term.channels == 1 and not term.shift.any():
            old.append(source)
            inputs[position], coeffs[position] = term.source, term.scale.item()
    new = new_layer(layer, "Eltwise", inputs, layer.outputs, operation=1, coeffs=tuple(coeffs))
    return len(old) > 1 and draft.swap(old, [new])
