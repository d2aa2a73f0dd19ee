"""Chooses kernels, and puts them in order with the conversions and transfers that they need."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..config import REFERENCE
from ..ir.backend import Kernel, Launch, Slot
from ..ir.layouts import Element, Layout
from ..ir.primitives import Attention, Concat, Copy, MatMul, Primitive, Weighted
from ..ir.tensor import Constant, Tensor, strides_of
from ..model.graph import Layer
from ..results.run import Kind
from .lowering import Backends, Node


@dataclass(eq=False)
class Action:
    """What one row of a report does: a layer, or a conversion or a transfer for the layer `node`."""

    kind: Kind
    node: Node
    launches: list[Launch[Any]] = field(default_factory=list)
    launch_range: range = range(0)  # where they stand among all the launches of its engine
    reads: dict[Slot, Tensor] = field(default_factory=dict)  # those that earlier actions wrote
    writes: dict[Tensor, Slot] = field(default_factory=dict)  # those that other actions or the user may read
    main: Kernel | None = None  # the kernel that stands for the layer

    @property
    def engine(self) -> str:
        return self.node.engine

    @property
    def layer(self) -> Layer:
        return self.node.layer


@dataclass
class Segment:
    """A stretch on one engine. Its launches run in one call, between all its uploads and all its downloads."""

    engine: str
    uploads: list[Action] = field(default_factory=list)
    body: list[Action] = field(default_factory=list)
    downloads: list[Action] = field(default_factory=list)

    @property
    def before_launches(self) -> list[Action]:
        """What Python does first: the uploads, or the layers of a segment on the reference."""
        return self.uploads + [action for action in self.body if action.node.evaluated]

    @property
    def launch_range(self) -> range:
        ranges = [action.launch_range for action in self.body if action.launches]
        return range(ranges[0].start, ranges[-1].stop) if ranges else range(0)


class Schedule:
    """Values pass between engines as host arrays."""

    def __init__(self, nodes: Sequence[Node], wanted: Iterable[Tensor], backends: Backends) -> None:
        self.segments = [Segment(REFERENCE.name)]
        self.launches: dict[str, list[Launch[Any]]] = defaultdict(list)
        self._backends = backends
        self._copies: dict[tuple[str, Tensor], list[Slot]] = defaultdict(list)  # the original first
        engines = {primitive.y: node.engine for node in nodes for primitive in node.primitives}
        foreign = (x for node in nodes for x in node.reads if engines.get(x) != node.engine)
        self._leaving = {*wanted, *foreign}
        self._named = {tensor for node in nodes for tensor in node.outputs}
        for node in nodes:
            self._add(node)
        self.actions = [action for part in self.segments for action in (*part.uploads, *part.body, *part.downloads)]

    def _add(self, node: Node) -> None:
        if (node.primitives or node.evaluated) and node.engine != self.segments[-1].engine:
            self.segments.append(Segment(node.engine))
        action = Action(Kind.LAYER, node)
        results = {primitive.y: self._run(primitive, action) for primitive in node.primitives}
        last = node.primitives[-1].y if results else None
        action.writes = {y: slot for y, slot in results.items() if y in self._named or y is last}
        self._emit(action)
        for y in filter(self._leaving.__contains__, results):
            slot = self._in_layout(y, self._backends(node.engine).download_layout(y), node)
            self.segments[-1].downloads.append(Action(Kind.DOWNLOAD, node, reads={slot: y}))

    def _emit(self, action: Action) -> None:
        if action.launches:
            start = len(self.launches[action.engine])
            action.launch_range = range(start, start + len(action.launches))
            self.launches[action.engine] += action.launches
        self.segments[-1].body.append(action)

    def _run(self, primitive: Primitive, action: Action) -> Slot:
        node = action.node
        backend = self._backends(node.engine)
        offered = [None if isinstance(x, Constant) else self._original(x, node).layout for x in primitive.inputs]
        kernel = backend.choose(primitive, offered, node.config)
        own = {earlier.y for earlier in node.primitives}
        inputs = []
        for x, layout in zip(primitive.inputs, kernel.inputs, strict=True):
            inputs.append(self._in_layout(x, layout, node, action if x in own else None))
            if x not in own:
                action.reads[inputs[-1]] = x
        output = self._new_slot(primitive.y, kernel.output, node)
        if not self._share_memory(primitive, inputs, output, node):
            action.launches.append(_launch(kernel, inputs, output))
            if action.main is None or isinstance(primitive, Weighted | MatMul | Attention):
                action.main = kernel
        return output

    def _new_slot(self, tensor: Tensor, layout: Layout, node: Node) -> Slot:
        slot = Slot(tensor.shape, layout, self._backends(node.engine).footprint(tensor.shape, layout))
        self._copies[node.engine, tensor].append(slot)
        return slot

    def _original(self, x: Tensor, node: Node) -> Slot:
        """Where `x` first lies on the node's engine; it is uploaded if it is not there yet."""
        if not self._copies[node.engine, x]:
            slot = self._new_slot(x, self._backends(node.engine).upload_layout(x.dtype), node)
            self.segments[-1].uploads.append(Action(Kind.UPLOAD, node, writes={x: slot}))
        return self._copies[node.engine, x][0]

    def _in_layout(self, x: Tensor, layout: Layout, node: Node, within: Action | None = None) -> Slot:
        """A conversion has a row of its own, unless it is between two kernels `within` one layer."""
        for slot in self._copies[node.engine, x]:
            if slot.layout == layout:
                return slot
        if isinstance(x, Constant):
            slot = self._new_slot(x, layout, node)
            slot.constant = x
            return slot
        source, slot = self._original(x, node), self._new_slot(x, layout, node)
        whole = Copy(x=x, y=x, extents=x.shape, strides=strides_of(x.shape))
        if self._backends(node.engine).view_offset(whole, source.layout, layout) is not None:
            slot.parent = source  # the packings of a vector differ only in name
            return slot
        kernel = self._backends(node.engine).convert(x.shape, source.layout, layout, node.config)
        launch = _launch(kernel, [source], slot)
        if within:
            within.launches.append(launch)
        else:
            self._emit(Action(Kind.CONVERT, node, [launch], reads={source: x}, writes={x: slot}, main=kernel))
        return slot

    def _share_memory(self, primitive: Primitive, inputs: list[Slot], output: Slot, node: Node) -> bool:
        """Makes a copy needless by laying its two sides over each other, if their layouts allow."""
        backend, fusing = self._backends(node.engine), node.config.fuse == "on"
        if isinstance(primitive, Copy) and (fusing or primitive.is_reshape):
            offset = backend.view_offset(primitive, inputs[0].layout, output.layout)
            if offset is not None:
                output.parent, output.offset_in_parent = inputs[0], offset
            return offset is not None
        if not (isinstance(primitive, Concat) and fusing and primitive.axis == 0):
            return False
        y, start, offsets = primitive.y, 0, {}
        for part, slot in zip(primitive.parts, inputs, strict=True):
            cut = Copy(x=y, y=part, extents=part.shape, strides=strides_of(y.shape), offset=start)
            offset, root = backend.view_offset(cut, output.layout, slot.layout), slot.root
            if offset is None or root in offsets or root.constant or root.nbytes != slot.nbytes:
                return False
            offsets[root], start = offset, start + part.size
        for root, offset in offsets.items():
            root.parent, root.offset_in_parent = output, offset
        return True


def _launch(kernel: Kernel, inputs: Sequence[Slot], output: Slot) -> Launch[Any]:
    size = kernel.workspace_bytes
    return Launch(kernel, tuple(inputs), output, Slot((size,), Layout(Element.INT8), size) if size else None)
