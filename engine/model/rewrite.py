"""Rewrites of a model, and the new layers that they are made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from ..ir.tensor import Array, Constant, DType
from ..ops import OPS
from ..ops.arithmetic import Power
from ..ops.base import Op
from ..ops.fused import Linear
from ..ops.numeric import inverse
from ..support.errors import Severity
from .graph import HINTS_ID, Encoding, Layer, Model, Weights

NewWeights = Mapping[str, Constant | Array]
_NONE: NewWeights = {}
_MOST_BOXES = 2000


@dataclass(frozen=True)
class Rewritten:
    """A changed model, with the map from the old model's layers to its own."""

    model: Model
    places: Mapping[int, Sequence[int]]  # for each old layer's index, the indices of the layers in its place
    steps: tuple[str, ...] = ()  # what was done, as sentences

    @staticmethod
    def unchanged(model: Model) -> "Rewritten":
        return Rewritten(*model.rewritten({}))

    def then(self, rewrite: "Rewrite") -> "Rewritten":
        """Applies a further rewrite. The map still starts from the first model."""
        later = rewrite(self.model)
        places = {old: [new for at in between for new in later.places[at]] for old, between in self.places.items()}
        return Rewritten(later.model, places, (*self.steps, *later.steps))


Rewrite = Callable[[Model], Rewritten]


def new_layer(
    like: Layer, type: str, inputs: Sequence[str], outputs: Sequence[str], weights: NewWeights = _NONE, **settings: Any
) -> Layer:
    """Returns a layer with the index, name and mask of `like`. `settings` are its parameters, by name."""
    blank = Layer(like.index, type, like.name, tuple(inputs), tuple(outputs)).with_mask(like.mask)
    return with_settings(blank, weights, **settings)


def with_settings(layer: Layer, weights: NewWeights = _NONE, **settings: Any) -> Layer:
    """A copy with these parameters, by name, and with `weights` in place of the blocks of those names."""
    kind = type(layer.op) if layer.op else OPS[layer.type]
    params = {id: value for id, value in layer.params.items() if id != HINTS_ID}
    params |= {kind.declared()[name].id: value for name, value in settings.items()}
    op = kind(params, len(layer.inputs), len(layer.outputs))
    op.weights = _blocks(op, {**(layer.op.weights if layer.op else {}), **weights})
    return replace(layer, params=params, op=op, text="")


def without_suppression(model: Model, blob: str, slack: float) -> Model:
    """Returns the model in which the detection layer of `blob` keeps every box down to `slack` under its threshold."""
    layer = model.producers[blob]
    threshold = getattr(layer.op, "confidence_threshold", 0.0)
    loose: dict[str, Any] = {"confidence_threshold": max(threshold - slack, threshold / 2), "nms_threshold": 1.0}
    loose |= {name: _MOST_BOXES for name in ("nms_top_k", "keep_top_k") if hasattr(layer.op, name)}
    return model.rewritten({layer.index: [with_settings(layer, **loose)]})[0]


def with_weights(layer: Layer, weights: NewWeights) -> Layer:
    assert layer.op is not None
    op = copy(layer.op)
    op.weights = _blocks(op, {**op.weights, **weights})
    return replace(layer, op=op)


def _blocks(op: Op, weights: NewWeights) -> dict[str, Constant]:
    blocks: dict[str, Constant] = {}
    for block in op.blocks():
        given = weights[block.name]
        if isinstance(given, Weights):
            blocks[block.name] = replace(given, shape=block.shape, name=block.name)
            continue
        values = given if isinstance(given, Constant) else Constant.of(given)
        encoding = Encoding.INT8 if values.dtype is DType.INT8 else Encoding.FP32
        size = 4 * block.tagged + -(-values.size * values.dtype.numpy.itemsize // 4) * 4
        blocks[block.name] = Weights(block.shape, values.dtype, values.source, block.name, encoding, size)
    return blocks


def in_float(layer: Layer) -> Layer | None:
    """The same layer without its calibrated int8, if it has that. Weights that are stored in int8 stay rounded."""
    op = layer.op
    if not (isinstance(op, Linear) and op.int8_scale_term):
        return None

    def unscaled(kernel: Array) -> Array:
        scales = inverse(op.read("weight_scale"))
        return (kernel.reshape(scales.size, -1) * scales[:, None]).reshape(kernel.shape)

    kernel = op.weights["weight"]
    floats = {"weight": kernel.map(unscaled, dtype=DType.FLOAT)} if kernel.dtype is DType.INT8 else {}
    return with_settings(layer, floats, int8_scale_term=0)


def neutral(blob: str, name: str) -> Layer:
    """A layer that changes no value. ncnn has it only in fp32 and on the CPU, so it widens `blob` into `name`."""
    return Layer(0, "Power", name, (blob,), (name,), op=Power({}, 1, 1))


def is_neutral(layer: Layer) -> bool:
    return isinstance(layer.op, Power) and not layer.with_mask(0).params and bool(layer.inputs)


def with_encoding(model: Model, encoding: Encoding) -> Model:
    """Returns a copy whose float weights will be written in `encoding`, wherever the format allows a choice."""
    changes = {}
    for layer in model.layers:
        if floats := {x.name: replace(x, encoding=encoding) for x in layer.blocks if x.dtype is DType.FLOAT}:
            changes[layer.index] = [with_weights(layer, floats)]
    return model.rewritten(changes)[0]


def starting_at(model: Model, names: Iterable[str]) -> Model:
    """Returns the model with the inner blobs among `names` as inputs, without the layers that only led to them."""
    fed = {name for name in names if name in model.producers and name not in model.inputs}
    if not fed:
        return model
    wanted, changes = set(model.outputs), {}
    for layer in reversed(model.layers):
        sources = [Layer(0, "Input", blob, (), (blob,)) for blob in layer.outputs if blob in fed]
        changes[layer.index] = [with_settings(source) for source in sources]
        if wanted.intersection(layer.outputs) - fed:
            wanted.update(layer.inputs)
            outputs = tuple(f"{blob}_replaced" if blob in fed else blob for blob in layer.outputs)
            changes[layer.index].insert(0, replace(layer, outputs=outputs))
    cut = model.rewritten(changes)[0]
    warnings = (x for x in model.problems if x.layer_index is None and x.severity is Severity.WARNING)
    return replace(cut, problems=(*warnings, *cut.problems), uncut=model)
