"""`fuse=on`: merges a primitive with the one that feeds it, where nothing else needs the value between them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..ir.primitives import (
    IDENTITY,
    Attention,
    Border,
    Concat,
    Convolution,
    Dense,
    Elementwise,
    Epilogue,
    Function,
    Operation,
    Pad,
    Primitive,
    Unary,
    Weighted,
)
from ..ir.tensor import Constant, DType, Tensor
from .lowering import Node

_GATED = {Unary.SIGMOID: Unary.SWISH, Unary.HARD_SIGMOID: Unary.HARD_SWISH}

Prepend = Callable[[Primitive, Primitive], Primitive | None]
"""A rule that gives the later of two primitives the work of the earlier."""
Append = Callable[[Primitive, Elementwise], Primitive | None]
"""A rule that gives the earlier of two primitives the work of the later."""


def fuse(nodes: Sequence[Node], wanted: Iterable[Tensor]) -> None:
    """Changes the nodes' primitives, and notes on each where its work went."""
    fusion = Fusion(nodes, wanted)
    fusion.merge_plain()
    fusion.annotate()


class Fusion:
    """Applies rules to the nodes. `is_welcome` says whether a node's engine wants a primitive that not all have."""

    def __init__(
        self,
        nodes: Sequence[Node],
        wanted: Iterable[Tensor],
        is_welcome: Callable[[Node, Primitive], bool] = lambda node, merged: False,
    ) -> None:
        self.readers = Counter([*wanted, *(x for node in nodes for x in node.reads)])
        self.is_welcome = is_welcome
        self._nodes = nodes
        self._positions = {y: (node.layer.index, 0) for node in nodes for y in node.outputs if node.evaluated}
        self._writers: dict[Tensor, tuple[Node, Primitive]] = {}
        self._bypassed: dict[Tensor, Tensor] = {}
        self._merged: dict[Node, Node] = {}

    def merge_plain(self) -> None:
        """Applies the rules whose results every engine can run."""
        self.merge(_prepend, _append, asking=False)

    def merge(self, prepend: Prepend, append: Append, asking: bool) -> None:
        """Goes once through the primitives. With `asking`, a rule's result is taken only where it is welcome."""
        for node in self._nodes:
            for original in list(node.primitives):
                primitive = original
                while merged := self._absorb_earlier(node, primitive, prepend, asking):
                    primitive = merged
                self._record(node, primitive)
                if isinstance(primitive, Elementwise):
                    self._join_earlier(node, primitive, append, asking)
                elif isinstance(primitive, Attention):
                    self._drop_unread_caches(node)

    def bypass(self, node: Node, primitive: Primitive, into: Node) -> None:
        """Removes a primitive whose readers will read its one input instead."""
        (self._bypassed[primitive.y],) = primitive.inputs
        self._remove(node, primitive, into)

    @staticmethod
    def are_alike(first: Node, second: Node) -> bool:
        """Whether one may do the other's work. Merging would drop the roundings of an emulated node."""
        return first.config == second.config and not (first.emulated or second.emulated)

    def _drop_unread_caches(self, node: Node) -> None:
        """Attention reads a cache and its new rows where they lie, so they are joined only for another reader."""
        for primitive in list(node.primitives):
            if isinstance(primitive, Concat) and not self.readers[primitive.y]:
                self.readers.subtract(primitive.inputs)
                node.primitives.remove(primitive)

    def _absorb_earlier(self, node: Node, primitive: Primitive, rule: Prepend, asking: bool) -> Primitive | None:
        """Gives the primitive the work of one that feeds it, if the rule allows any, and returns the result."""
        for x in primitive.inputs:
            writer = self._sole_writer(x, node)
            if writer and (merged := rule(writer[1], primitive)) and (not asking or self.is_welcome(node, merged)):
                self.readers.subtract([*writer[1].inputs, *primitive.inputs])
                self.readers.update(merged.inputs)
                self._remove(*writer, into=node)
                node.primitives[node.primitives.index(primitive)] = merged
                return merged
        return None

    def _join_earlier(self, node: Node, primitive: Elementwise, rule: Append, asking: bool) -> None:
        x = max(primitive.inputs, key=self._position)  # of a sum's terms, only the later's kernel can read the other
        if x.shape == primitive.y.shape and (writer := self._sole_writer(x, node)):
            host, earlier = writer
            if (merged := rule(earlier, primitive)) and (not asking or self.is_welcome(host, merged)):
                host.primitives[host.primitives.index(earlier)] = merged
                self._remove(node, primitive, into=host)
                self._record(host, merged)

    def _position(self, x: Tensor) -> tuple[int, int]:
        """When its values are there."""
        return self._position(self._bypassed[x]) if x in self._bypassed else self._positions.get(x, (-1, 0))

    def _sole_writer(self, x: Tensor, reader: Node) -> tuple[Node, Primitive] | None:
        writer = self._writers.get(x)
        return writer if writer and self.readers[x] == 1 and self.are_alike(writer[0], reader) else None

    def _record(self, node: Node, primitive: Primitive) -> None:
        self._writers[primitive.y] = node, primitive
        self._positions[primitive.y] = node.layer.index, node.primitives.index(primitive)

    def _remove(self, node: Node, primitive: Primitive, into: Node) -> None:
        node.primitives.remove(primitive)
        if node is not into:
            self._merged[node] = into

    def annotate(self) -> None:
        guests: dict[Node, list[str]] = {}
        for node, host in self._merged.items():
            while not host.primitives:
                host = self._merged[host]
            node.merged_into = host
            node.notes.append(f"{'partly ' if node.primitives else ''}merged into {host.layer.name}")
            guests.setdefault(host, []).append(f"part of {node.layer.name}" if node.primitives else node.layer.name)
        for host, names in guests.items():
            host.notes.append(f"includes {', '.join(names)}")


def _prepend(earlier: Primitive, later: Primitive) -> Primitive | None:
    """`later` doing the work of `earlier` too."""
    match earlier, later:
        case Pad(border=Border.CONSTANT, before=(0, top, left), value=float(value)), Convolution():
            same_channels = earlier.x.shape[0] == earlier.y.shape[0]
            if later.x is earlier.y and same_channels and value == later.pad_value and min(top, left) >= 0:
                return replace(later, x=earlier.x, pad=(later.pad[0] + top, later.pad[1] + left))
        case Elementwise(operation=Operation.COPY, operands=(x,)), Elementwise(operation=Operation.MULTIPLY):
            gate = earlier.function
            if gate.kind in _GATED and set(later.operands) == {x, earlier.y} and later.function == IDENTITY:
                function = replace(gate, kind=_GATED[gate.kind])
                return replace(later, operation=Operation.COPY, operands=(x,), function=function)
    return None


def _append(earlier: Primitive, later: Elementwise) -> Primitive | None:
    """`earlier` doing the work of `later` too."""
    if earlier.y.dtype is not DType.FLOAT:
        return None
    if later.y.dtype is DType.INT8 and isinstance(earlier, Weighted):
        return _requantize(earlier, later)
    if later.y.dtype is not DType.FLOAT:
        return None
    if isinstance(earlier, Elementwise) and earlier.function == IDENTITY and later.operation is Operation.COPY:
        return replace(earlier, y=later.y, function=later.function)
    if not isinstance(earlier, Weighted) or not later.function.is_activation:
        return None
    host = earlier if later.operation is Operation.COPY else _affine(earlier, later)
    epilogue = host.epilogue if host else with_residual(earlier.epilogue, earlier.y, later)
    epilogue = epilogue and with_activation(epilogue, later.function)
    return replace(host or earlier, y=later.y, epilogue=epilogue) if epilogue else None


def with_activation(epilogue: Epilogue, function: Function) -> Epilogue | None:
    """The epilogue and then `function`, if it has room for that."""
    if function == IDENTITY:
        return epilogue
    if epilogue.residual is None and epilogue.activation == IDENTITY:
        return replace(epilogue, activation=function)
    if epilogue.residual is not None and epilogue.after == IDENTITY:
        return replace(epilogue, after=function)
    return None


def with_residual(epilogue: Epilogue, y: Tensor, later: Elementwise) -> Epilogue | None:
    """The epilogue that ends in `y`, and then the operation of `later`, if that adds a residual."""
    if later.operation is not Operation.ADD or epilogue.residual is not None:
        return None
    (other,) = _others(y, later)
    if isinstance(other, Tensor) and other.shape == y.shape and other.dtype is DType.FLOAT:
        return replace(epilogue, residual=other)
    return None


def _others(y: Tensor, later: Elementwise) -> list[Tensor | float]:
    return [operand for operand in later.operands if operand is not y]


def _affine(host: Weighted, later: Elementwise) -> Weighted | None:
    """Folds a scale and a shift for each channel into the weights and the bias."""
    epilogue, others = host.epilogue, _others(host.y, later)
    if epilogue.activation != IDENTITY or epilogue.residual is not None:
        return None
    if later.operation is Operation.MULTIPLY_ADD and later.operands[2] is not host.y:
        terms = others
    elif later.operation in (Operation.MULTIPLY, Operation.ADD):
        terms = [others[0], 0.0] if later.operation is Operation.MULTIPLY else [1.0, others[0]]
    else:
        return None
    scale, shift = (_per_channel(term, host) for term in terms)
    if scale is None or shift is None:
        return None
    bias = epilogue.bias
    epilogue = replace(epilogue, bias=shift if bias is None else bias.map(lambda b: b * scale.read() + shift.read()))
    if epilogue.dequantize is not None:
        return replace(host, epilogue=replace(epilogue, dequantize=epilogue.dequantize.map(lambda d: d * scale.read())))
    column = scale.reshape((scale.size, *[1] * (host.weights.rank - 1)))
    return replace(host, epilogue=epilogue, weights=host.weights.map(lambda weights: weights * column.read()))


def _per_channel(term: Tensor | float, host: Weighted) -> Constant | None:
    channels = host.weights.shape[0]
    if not isinstance(term, Tensor):
        return Constant.of(np.full(channels, term, np.float32))
    axis = -1 if isinstance(host, Dense) else 0
    if isinstance(term, Constant) and term.size == term.shape[axis]:
        return term.map(lambda values: np.broadcast_to(values.ravel(), channels), (channels,), DType.FLOAT)
    return None


def _requantize(host: Weighted, later: Elementwise) -> Weighted | None:
    if host.epilogue.dequantize is None or later.operation is not Operation.MULTIPLY or later.function != IDENTITY:
        return None
    scale = _per_channel(_others(host.y, later)[0], host)
    if scale is None or len(values := np.unique(scale.read())) != 1:
        return None
    return replace(host, y=later.y, epilogue=replace(host.epilogue, requantize=float(values[0])))
