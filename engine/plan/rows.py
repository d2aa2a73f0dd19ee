"""What a plan says of itself in a report: everything but times and errors."""

from collections.abc import Iterable
from math import prod

from ..ir.backend import Slot
from ..ir.tensor import UNKNOWN, Constant, DType, Tensor
from ..results.run import Allocation, Kind, Step
from ..support.records import updated
from .lowering import Node
from .memory import bytes_over_time, live_bytes
from .plan import Plan
from .schedule import Action

HOST = "host"
"""The storage of NumPy arrays, which lie in no arena."""
_BLANK = Step(kind=Kind.LAYER)


class Rows:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        layers = [action for action in plan.actions if action.kind is Kind.LAYER]
        self._homes = {tensor: slot for action in layers for tensor, slot in action.writes.items()}
        self._on_host = {*plan.inputs.values(), *(y for a in layers if a.node.evaluated for y in a.node.outputs)}
        self._workspaces = {launch.workspace for launches in plan.launches.values() for launch in launches}
        self._counted: set[Slot] = set()
        self._host_live = bytes_over_time(self._host_lives(), len(plan.actions))
        self._host_weights = [_host_weight_bytes(action) for action in layers]

    def host_bytes(self, resident: bool) -> int:
        """The peak of the reference's arrays. Weights that are not `resident` are there one layer at a time."""
        weights = sum(self._host_weights) if resident else max(self._host_weights, default=0)
        return int(self._host_live.max(initial=0)) + weights

    def steps(self) -> Iterable[Step]:
        plan = self._plan
        blobs = (life for life in plan.lives if not life.slot.constant and life.slot not in self._workspaces)
        live = live_bytes(plan.actions, blobs) + self._host_live
        for action, alive in zip(plan.actions, live.tolist(), strict=True):
            row = self._layer_row(action) if action.kind is Kind.LAYER else self._move_row(action)
            yield updated(row, live_bytes=alive)

    def allocations(self) -> Iterable[Allocation]:
        actions = self._plan.actions
        names = {slot: self._plan.names.get(tensor, "") for action in actions for tensor, slot in action.writes.items()}
        for life in self._plan.lives:
            slot = life.slot
            if not slot.constant:
                padding = slot.nbytes - prod(slot.shape) * slot.layout.element.size
                place = " ".join(life.arena), slot.offset, slot.nbytes, padding
                span = life.first_action, life.last_action
                yield Allocation(names.get(slot, ""), *place, *span, workspace=slot in self._workspaces)

    def _host_lives(self) -> Iterable[tuple[int, int, int]]:
        """Of the arrays that the reference reads or writes."""
        first: dict[Tensor, int] = {}
        for position, action in enumerate(self._plan.actions):
            if action.node.evaluated:
                for tensor in action.node.inputs + action.node.outputs:
                    first.setdefault(tensor, position)
        last = self._plan.last_host_use
        return [(start, last[tensor], _host_bytes(tensor)) for tensor, start in first.items() if tensor in last]

    def _kernel_row(self, action: Action) -> Step:
        kernels = [launch.kernel for launch in action.launches]
        constants = {slot for slot in action.reads if slot.constant} - self._counted
        self._counted |= constants
        weights = sum(kernel.weight_bytes for kernel in kernels)
        touched = sum(slot.nbytes for launch in action.launches for slot in {*launch.inputs, launch.output})
        notes = action.node.notes if action.kind is Kind.LAYER else []
        return updated(
            _BLANK,
            kind=action.kind,
            layer_index=action.layer.index,
            layer=action.layer.name,
            engine=action.engine,
            kernel=" + ".join(dict.fromkeys(kernel.name for kernel in kernels)),
            precision=action.main.precision if action.main else "",
            weight_bytes=weights + sum(slot.nbytes for slot in constants),
            workspace_bytes=max((kernel.workspace_bytes for kernel in kernels), default=0),
            note="; ".join(dict.fromkeys(filter(None, [*notes, *(kernel.note for kernel in kernels)]))),
            emulated=any(kernel.emulated for kernel in kernels),
            transformed_bytes=sum(kernel.transformed_bytes for kernel in kernels),
            traffic_bytes=weights + touched,
            winograd_tile=max((kernel.winograd_tile for kernel in kernels), default=0),
        )

    def _layer_row(self, action: Action) -> Step:
        node, layer = action.node, action.layer
        row = updated(
            self._kernel_row(action).shaped(y.shape for y in node.outputs),
            type=layer.type,
            output=";".join(layer.outputs),
            idle=not (node.evaluated or action.launches),
            flops=self._plan.inference.flops.get(layer.index),
        )
        if node.emulated:
            row = updated(row, emulated=True)
            if node.mimics and (winograd := node.mimics.winograd) and not row.winograd_tile:
                row = updated(row, kernel=winograd.name, winograd_tile=winograd.tile)
        if node.evaluated:
            weights, quantized = _host_weight_bytes(action), any(block.dtype is DType.INT8 for block in layer.blocks)
            traffic = weights + sum(map(_host_bytes, node.inputs + node.outputs))
            precision = "int8" if quantized else "fp32"
            row = updated(row, kernel="numpy", precision=precision, weight_bytes=weights, traffic_bytes=traffic)
        elif node.primitives and not action.launches:
            row = updated(row, kernel="view", note=row.note or "shares its input's memory")
        elif node.merged_into and not action.launches:
            row = updated(row, precision=self._merged_precision(node.merged_into))
        if slots := [self._homes[y] for y in node.outputs if y in self._homes] or list(action.writes.values()):
            return _stored_in(row, slots)
        if all(y in self._on_host or isinstance(y, Constant) for y in node.outputs):
            return updated(row, pack=1, storage=HOST, output_bytes=sum(map(_host_bytes, node.outputs)))
        return row

    def _merged_precision(self, host: Node) -> str:
        """A merged layer computes as its host does, unless that is in int8: what follows the sums is not."""
        main = self._plan.layer_actions[host.layer.index].main
        return main.precision if main and main.precision != "int8" else ""

    def _move_row(self, action: Action) -> Step:
        """A conversion or a transfer has one tensor, in one or two slots."""
        moved = [*((tensor, slot) for slot, tensor in action.reads.items()), *action.writes.items()]
        tensor, slot = moved[-1]
        row = updated(self._kernel_row(action).shaped([tensor.shape]), output=self._plan.names.get(tensor, ""))
        if action.kind is Kind.CONVERT:
            return _stored_in(updated(row, note=f"{moved[0][1].layout} to {slot.layout}"), [slot])
        row = updated(row, kernel="copy", precision=slot.layout.element.value, traffic_bytes=2 * slot.nbytes)
        row = _stored_in(row, [slot])
        return updated(row, storage=HOST) if action.kind is Kind.DOWNLOAD else row


def _stored_in(row: Step, slots: list[Slot]) -> Step:
    layout = slots[0].layout
    return updated(row, pack=layout.pack, storage=layout.storage, output_bytes=sum(slot.nbytes for slot in slots))


def _host_bytes(tensor: Tensor) -> int:
    return 0 if UNKNOWN in tensor.shape else tensor.size * tensor.dtype.numpy.itemsize


def _host_weight_bytes(action: Action) -> int:
    op = action.layer.op
    return sum(map(_host_bytes, op.weights.values())) if op and action.node.evaluated else 0
