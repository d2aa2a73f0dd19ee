"""Turns layers into primitives, and gives each layer to the first engine that can run it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..config import REFERENCE, Config, Mask
from ..ir.backend import Backend
from ..ir.layouts import Element, narrow, widen
from ..ir.primitives import Operation, Primitive
from ..ir.tensor import UNKNOWN, Array, Constant, DType, Tensor
from ..model.behaviour import Behaviour, behaviour
from ..model.evaluate import evaluate
from ..model.graph import Layer, Model
from ..model.shapes import Inference
from ..ops.builder import Builder, NotLowered
from ..ops.priors import PriorBox
from ..ops.recurrent import GRU, LSTM, RNN
from . import mimic
from .mimic.faults import prior_boxes, quantized_in_half

Backends = Callable[[str], Backend[Any]]
"""An engine's backend by name. It is opened when it is first asked for."""

_MASKED = "its mask says so"


@dataclass(eq=False)
class Node:
    """One layer of a plan. With neither `primitives` nor `evaluated`, it costs nothing."""

    layer: Layer
    config: Config  # of the engine that runs it, with the layer's mask applied
    inputs: list[Tensor]
    outputs: list[Tensor]
    primitives: list[Primitive] = field(default_factory=list)
    evaluated: bool = False  # by the layer's NumPy reference
    notes: list[str] = field(default_factory=list)
    mimics: Behaviour | None = None
    rounds_to: Element = Element.FP32  # what it reads and writes, even where the reference runs it
    emulated: bool = False  # its primitives stand for ncnn's rounding, and take longer than a kernel would
    merged_into: "Node | None" = None  # which took over some or all of its primitives

    @property
    def engine(self) -> str:
        return self.config.engine

    @property
    def reads(self) -> list[Tensor]:
        """What it really reads, once for each use; fusion changes that."""
        return self.inputs if self.evaluated else [x for primitive in self.primitives for x in primitive.inputs]

    def evaluate(self, model: Model, arrays: Sequence[Array]) -> list[Array]:
        op, mimics, inputs = self.layer.op, self.mimics, list(map(self.rounded, arrays))
        if mimics and mimics.undefined:
            return [np.zeros_like(inputs[0])]
        if mimics and mimics.on_gpu and isinstance(op, PriorBox):
            return list(map(self.rounded, prior_boxes(op, mimics, arrays)))
        if mimics and mimics.half_arithmetic and isinstance(op, RNN | GRU | LSTM) and op.quantizes and inputs[0].size:
            inputs[0] = quantized_in_half(inputs[0])
        return list(map(self.rounded, evaluate(model, self.layer, inputs)))

    def rounded(self, values: Array) -> Array:
        if self.rounds_to is Element.FP32 or values.dtype.kind != "f":
            return values
        return widen(narrow(values, self.rounds_to), self.rounds_to)


@dataclass
class Lowering:
    """Lowers layers one by one, in the model's order."""

    model: Model
    inference: Inference
    config: Config
    backends: Backends
    wanted: Collection[str]
    evicted: Mapping[int, str]  # layers for which the GPU had no memory, and what it said
    tensors: dict[str, Tensor] = field(default_factory=dict)
    _narrow: set[Tensor] = field(default_factory=set)  # under `mimic`, those that have been rounded to 16 bits

    def add(self, layer: Layer) -> Node:
        outputs = [
            Tensor(self.inference.shapes.get(blob, (UNKNOWN,)), self.inference.dtypes.get(blob, DType.FLOAT))
            for blob in layer.outputs
        ]
        node = Node(layer, self.config.for_layer(layer.mask), [self.tensors[blob] for blob in layer.inputs], outputs)
        if self.config.mimics and layer.type != "Input":
            self._follow_ncnn(node)
        if layer.type == "Split":
            node.outputs = node.inputs * len(outputs)
            self._keep_rounding(node)
        elif layer.type != "Input":
            self._place(node)
        if node.mimics and node.mimics.gives_16_bits and not node.evaluated:
            self._narrow_outputs(node)
        self.tensors.update(zip(layer.outputs, node.outputs, strict=True))
        return node

    def _follow_ncnn(self, node: Node) -> None:
        node.mimics = behaviour(node.layer, self.config, [x.shape for x in node.inputs])
        node.notes += filter(None, [node.mimics.fault])
        if node.config.on_gpu and not node.mimics.on_gpu:
            _leave_gpu(node, _MASKED if Mask.VULKAN in node.config.mask else "ncnn runs it on the CPU")
        if node.config.precision != "fp32" and not node.mimics.takes_16_bits:
            node.notes.append("ncnn keeps it in fp32")
        node.config = mimic.configure(node.config, node.mimics)
        node.rounds_to = Element.of(DType.FLOAT, node.config.precision)

    def _narrow_outputs(self, node: Node) -> None:
        """ncnn rounds an fp32 blob for a layer that takes 16 bits, even if that layer only hands it on."""
        builder = Builder()
        rounded: dict[Tensor, Tensor] = {}
        for y in dict.fromkeys(node.outputs):
            if y.dtype is not DType.FLOAT or y in self._narrow:
                continue
            if isinstance(y, Constant):
                rounded[y] = y.map(node.rounded)
            elif y in node.inputs and UNKNOWN not in y.shape:
                rounded[y] = builder.elementwise(Operation.COPY, y)
        if not rounded:
            self._narrow.update(node.outputs)
        elif not self._refusal(node, builder.primitives):
            node.outputs = [rounded.get(y, y) for y in node.outputs]
            node.primitives += builder.primitives
            self._narrow.update(node.outputs)

    def _place(self, node: Node) -> None:
        if node.config.traits.is_reference:
            node.evaluated = True
        elif self._is_constant(node):
            arrays = [
                x.read() if isinstance(x, Constant) else np.broadcast_to(np.float32(0), x.shape) for x in node.inputs
            ]
            node.outputs = [Constant.of(y) for y in node.evaluate(self.model, arrays)]
            node.notes.append("computed while planning")
        else:
            try:
                self._lower(node)
            except NotLowered as reason:
                node.config, node.evaluated = Config(REFERENCE.name), True
                node.notes.append(f"on the reference: {reason}")

    def _is_constant(self, node: Node) -> bool:
        assert node.layer.op is not None
        shapes_suffice = node.layer.op.reads_shapes_only and all(UNKNOWN not in x.shape for x in node.inputs)
        return shapes_suffice or all(isinstance(x, Constant) for x in node.inputs)

    def _lower(self, node: Node) -> None:
        assert node.layer.op is not None
        filled = [x for number, x in enumerate(node.inputs) if x.size or number not in node.layer.op.cache_inputs]
        if any(min(tensor.shape) < 1 for tensor in filled + node.outputs):
            raise NotLowered("its shapes are known only once it runs")
        builder = Builder(not node.config.on_gpu and self.backends(node.engine).has_attention(node.config))
        outputs = node.layer.op.lower(builder, *node.inputs)
        assert [y.shape for y in outputs] == [y.shape for y in node.outputs], f"{node.layer} is lowered to other shapes"
        if node.mimics and node.mimics.undefined:  # a driver may give anything, and lavapipe often gives zeros
            outputs = [builder.affine(y, 0.0) for y in outputs]
        plain = builder.primitives
        primitives = mimic.rewrite(node.layer.op, plain, node.mimics) if node.mimics else plain
        self._choose_engine(node, primitives)
        node.outputs, node.primitives, node.emulated = outputs, primitives, primitives != plain
        if node.emulated:
            node.notes.append("emulated in several steps, to round where ncnn does")

    def _choose_engine(self, node: Node, primitives: list[Primitive]) -> None:
        if node.config.on_gpu and (reason := self._reason_to_leave_gpu(node, primitives)):
            _leave_gpu(node, reason)
        if not node.config.on_gpu and (reason := self._refusal(node, primitives)):
            raise NotLowered(reason)

    def _reason_to_leave_gpu(self, node: Node, primitives: list[Primitive]) -> str | None:
        if Mask.VULKAN in node.config.mask:
            return _MASKED
        return self.evicted.get(node.layer.index) or self._refusal(node, primitives)

    def _refusal(self, node: Node, primitives: list[Primitive]) -> str | None:
        for primitive in primitives:
            if reason := self.backends(node.engine).refusal(primitive, node.config):
                return reason
        return None

    def _keep_rounding(self, node: Node) -> None:
        """An input that is only split into outputs would otherwise never meet the engine's precision."""
        layer, x = node.layer, node.inputs[0]
        passes_through = self.model.producers[layer.inputs[0]].type == "Input" and x.dtype is DType.FLOAT
        is_wanted = any(blob in self.wanted for blob in layer.outputs)
        if passes_through and is_wanted and not node.config.traits.is_reference:
            builder = Builder()
            y = builder.elementwise(Operation.COPY, x)
            if not self._refusal(node, builder.primitives):
                node.outputs, node.primitives = [y] * len(node.outputs), builder.primitives


def _leave_gpu(node: Node, reason: str) -> None:
    node.config = node.config.fallback()
    node.notes.append(f"not on the GPU: {reason}")
