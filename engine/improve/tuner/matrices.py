"""Rules that hand a product of matrices to the layer with the better kernel for it."""

from ...model.graph import Layer
from ...model.rewrite import NewWeights
from ...ops.dense import InnerProduct
from ...ops.fused import Activation
from ...ops.gemm import BiasLayout
from ..optimizer.draft import Draft
from .proposal import Changes, Replacement, is_built_in, rule

_ACTIVATION_LAYERS = {Activation.RELU: "ReLU", Activation.SIGMOID: "Sigmoid", Activation.MISH: "Mish"}


@rule("An inner product of many rows became a Gemm")
def as_gemm(draft: Draft, layer: Layer) -> Changes:
    """Gemm works in tiles that fit the caches, while InnerProduct reads all its weights again for every few rows."""
    op = layer.op
    if not (is_built_in(layer, "InnerProduct") and isinstance(op, InnerProduct)) or op.quantizes:
        return
    shape = draft.fixed_shape(layer.inputs[0])
    if len(shape) != 2 or shape[1] != op.num_input or (op.activation and op.activation not in _ACTIVATION_LAYERS):
        return
    new = Replacement(draft, layer)
    weights: NewWeights = {"b": op.weights["weight"], "c": op.bias_or_zeros()[None]}
    stored = {"transpose_b": 1, "constant_b": 1, "constant_c": 1, "c_layout": int(BiasLayout.PER_COLUMN)}
    y = new.add("Gemm", layer.inputs[0], weights=weights, n=op.num_output, k=op.num_input, **stored)
    if op.activation:
        new.add(_ACTIVATION_LAYERS[op.activation], y)
    yield [layer], new.finished()
