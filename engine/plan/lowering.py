"""Turns layers into primitives, and gives each layer to the first engine that can run it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..config import REFERENCE, Config, Mask
from ..ir.backend import Backend
from ..ir.primitives import Operation, Primitive
from ..ir.tensor import UNKNOWN, Constant, DType, Tensor
from ..model.evaluate import evaluate
from ..model.graph import Layer, Model
from ..model.shapes import Inference
from ..ops.builder import Builder, NotLowered

Backends = Callable[[str], Backend[Any]]
"""An engine's backend by name. It is opened when it is first asked for."""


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

    @property
    def engine(self) -> str:
        return self.config.engine

    @property
    def reads(self) -> list[Tensor]:
        """What it really reads, once for each use; fusion changes that."""
        return self.inputs if self.evaluated else [x for primitive in self.primitives for x in primitive.inputs]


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

    def add(self, layer: Layer) -> Node:
        outputs = [
            Tensor(self.inference.shapes.get(blob, (UNKNOWN,)), self.inference.dtypes.get(blob, DType.FLOAT))
            for blob in layer.outputs
        ]
        node = Node(layer, self.config.for_layer(layer.mask), [self.tensors[blob] for blob in layer.inputs], outputs)
        if layer.type == "Split":
            node.outputs = node.inputs * len(outputs)
            self._keep_rounding(node)
        elif layer.type != "Input":
            self._place(node)
        self.tensors.update(zip(layer.outputs, node.outputs, strict=True))
        return node

    def _place(self, node: Node) -> None:
        if node.config.traits.is_reference:
            node.evaluated = True
        elif self._is_constant(node):
            arrays = [
                x.read() if isinstance(x, Constant) else np.broadcast_to(np.float32(0), x.shape) for x in node.inputs
            ]
            node.outputs = [Constant.of(y) for y in evaluate(self.model, node.layer, arrays)]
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
        if any(min(tensor.shape) < 1 for tensor in node.inputs + node.outputs):
            raise NotLowered("its shapes are known only once it runs")
        builder = Builder()
        outputs = node.layer.op.lower(builder, *node.inputs)
        assert [y.shape for y in outputs] == [y.shape for y in node.outputs], f"{node.layer} is lowered to other shapes"
        self._choose_engine(node, builder.primitives)
        node.outputs, node.primitives = outputs, builder.primitives

    def _choose_engine(self, node: Node, primitives: list[Primitive]) -> None:
        if node.config.on_gpu and (reason := self._reason_to_leave_gpu(node, primitives)):
            node.config = node.config.fallback()
            node.notes.append(f"not on the GPU: {reason}")
        if not node.config.on_gpu and (reason := self._refusal(node, primitives)):
            raise NotLowered(reason)

    def _reason_to_leave_gpu(self, node: Node, primitives: list[Primitive]) -> str | None:
        if Mask.VULKAN in node.config.mask:
            return "its mask says so"
        return self.evicted.get(node.layer.index) or self._refusal(node, primitives)

    def _refusal(self, node: Node, primitives: list[Primitive]) -> str | None:
        reasons = (self.backends(node.engine).refusal(primitive, node.config) for primitive in primitives)
        return next(filter(None, reasons), None)

    def _keep_rounding(self, node: Node) -> None:
        """An input that is only split into outputs would otherwise never meet the engine's precision."""
        layer, x = node.layer, node.inputs[0]
        passes_through = self.model.producers[layer.inputs[0]].type == "Input" and x.dtype is DType.FLOAT
        if (
            passes_through
            and not node.config.traits.is_reference
            and any(blob in self.wanted for blob in layer.outputs)
        ):
            builder = Builder()
            y = builder.elementwise(Operation.COPY, x)
            if not self._refusal(node, builder.primitives):
                node.outputs, node.primitives = [y] * len(node.outputs), builder.primitives
