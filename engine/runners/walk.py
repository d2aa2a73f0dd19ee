"""Runs a plan a layer at a time beside a baseline, holding only the values that are still needed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from ..ir.backend import Executable
from ..ir.tensor import UNKNOWN, Array, Constant, Tensor
from ..model.evaluate import evaluate
from ..model.graph import Model
from ..plan.lowering import Node
from ..plan.plan import Plan
from ..plan.schedule import Action
from ..results.run import Kind
from .runner import Blobs, Visit

Host = dict[Tensor, Array]


class Walk:
    def __init__(
        self,
        model: Model,
        plan: Plan,
        executables: Mapping[str, Executable],
        perform: Callable[[Action, Host], None],
        inputs: Blobs,
    ) -> None:
        self._model, self._plan, self._executables, self._perform = model, plan, executables, perform
        self._host = {tensor: inputs[blob] for blob, tensor in plan.inputs.items()}
        # A value is read as soon as it is written, but fusion and Split can name it at a later layer.
        self._values = dict(self._host)
        self._alone: Host = {}
        self._truth: Host = {}

    def visits(self, baseline: Iterator[Visit] | None) -> Iterator[Visit]:
        layers = [action for action in self._plan.actions if action.kind is Kind.LAYER]
        last_named = _by_last({y: action for action in layers for y in action.node.outputs})
        last_needed = _by_last({x: action for action in layers for x in (*action.node.reads, *action.node.outputs)})
        for action in self._plan.actions:
            if action.kind is Kind.LAYER:
                expected = next(baseline).outputs if baseline else {}
                self._alone.update(self._run_alone(action) if baseline else {})
                self._values.update(self._run(action))
                yield self._visit(action, expected)
            else:
                self._perform(action, self._host)
            for tensor in self._plan.releases[action]:
                del self._host[tensor]
            for y in last_named[action]:
                self._values.pop(y, None)
            for x in last_needed[action]:
                self._truth.pop(x, None)

    def _visit(self, action: Action, expected: Blobs) -> Visit:
        outputs, alone = {}, {}
        for blob, y in zip(action.layer.outputs, action.node.outputs, strict=True):
            if isinstance(y, Constant) or y in self._values:
                outputs[blob] = y.read() if isinstance(y, Constant) else self._values[y]
            if blob in expected and (UNKNOWN in y.shape or expected[blob].shape == y.shape):
                self._truth[y] = expected[blob].astype(y.dtype.numpy, copy=False)
            if y in self._alone:
                alone[blob] = self._alone.pop(y)
            elif blob in outputs and blob in expected and _is_given(y, action.node):
                alone[blob] = expected[blob]
        return Visit(self._model.layers[action.layer.index], outputs, expected, alone)

    def _run(self, action: Action) -> Host:
        self._perform(action, self._host)
        return {y: self._host[y] for y in action.node.outputs} if action.node.evaluated else self._read_outputs(action)

    def _run_alone(self, action: Action) -> Host:
        """The layer's outputs from the baseline's inputs. The program's own inputs are put back afterwards."""
        node = action.node
        if node.evaluated:
            if not all(isinstance(x, Constant) or x in self._truth for x in node.inputs):
                return {}
            arrays = [x.read() if isinstance(x, Constant) else self._truth[x] for x in node.inputs]
            return dict(zip(node.outputs, evaluate(self._model, node.layer, arrays), strict=True))
        reads = {slot: x for slot, x in action.reads.items() if not slot.constant}
        if not reads or not all(x in self._truth for x in reads.values()):
            return {}
        executable = self._executables[node.engine]
        own = {slot: executable.read(slot) for slot in reads}
        for slot, x in reads.items():
            executable.write(slot, self._truth[x])
        self._perform(action, self._host)
        alone = self._read_outputs(action)
        for slot, values in own.items():
            executable.write(slot, values)
        return alone

    def _read_outputs(self, action: Action) -> Host:
        named = self._plan.names
        return {y: self._executables[action.engine].read(slot) for y, slot in action.writes.items() if y in named}


def _is_given(y: Tensor, node: Node) -> bool:
    """Whether the layer only hands `y` on, and so adds no error. A merged layer has no kernel either, but adds some."""
    return not node.inputs or y in node.inputs or isinstance(y, Constant)


def _by_last(last: Mapping[Tensor, Action]) -> dict[Action, list[Tensor]]:
    tensors = defaultdict(list)
    for tensor, action in last.items():
        tensors[action].append(tensor)
    return tensors
