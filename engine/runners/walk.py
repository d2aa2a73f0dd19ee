"""Runs a plan a layer at a time, holding only the values that are still needed."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from ..ir.backend import Executable
from ..ir.stored import StoredBlobs, Values, plain, plain_blobs
from ..ir.tensor import UNKNOWN, Array, Constant, Tensor
from ..model.graph import Layer, Model
from ..plan.plan import Plan
from ..plan.schedule import Action
from ..results.run import Kind
from .runner import Blobs, Runner

Host = dict[Tensor, Array]
_Known = dict[Tensor, Values]


class Walking(Runner):
    """The half of `PlannedRunner` that looks at each layer."""

    _model: Model
    _plan: Plan
    _executables: dict[str, Executable]

    @abstractmethod
    def _perform(self, action: Action, host: Host) -> None:
        """Does one action by itself."""

    def stream(self, inputs: Blobs) -> Iterator[tuple[Layer, Blobs]]:
        return ((layer, plain_blobs(outputs)) for layer, outputs in self.stream_stored(inputs))

    def stream_stored(self, inputs: Blobs) -> Iterator[tuple[Layer, StoredBlobs]]:
        """A layer is given only when the next one's conversions are done, so that `alone` finds its slots free."""
        host = {tensor: inputs[blob] for blob, tensor in self._plan.inputs.items()}
        values: _Known = dict(host)  # each is taken when it is written; fusion and Split can name it at a later layer
        last_named = {y: action for action in self._plan.layer_actions.values() for y in action.node.outputs}
        finished: list[tuple[Layer, StoredBlobs]] = []
        for action in self._plan.actions:
            if action.kind is Kind.LAYER and finished:
                yield finished.pop()
            self._perform(action, host)
            if action.kind is Kind.LAYER:
                values |= {y: host[y] for y in action.node.outputs} if action.node.evaluated else self._written(action)
                finished.append((self._model.layers[action.layer.index], _outputs(action, values)))
                for y in action.node.outputs:
                    if last_named[y] is action:
                        values.pop(y, None)
            for tensor in self._plan.releases[action]:
                del host[tensor]
        yield from finished

    def needs(self, layer: Layer) -> list[str]:
        return [self._name(layer, x) for x in self._sources(layer) if x in self._plan.names]

    def _name(self, layer: Layer, x: Tensor) -> str:
        """A tensor's names may have different twins in another file, so the layer's own name for it comes first."""
        return next((blob for blob in layer.inputs if self._plan.tensors.get(blob) is x), self._plan.names.get(x, ""))

    def alone(self, layer: Layer, given: Blobs) -> Blobs:
        return plain_blobs(self.alone_stored(layer, given))

    def alone_stored(self, layer: Layer, given: StoredBlobs) -> StoredBlobs:
        action, values = self._plan.layer_actions[layer.index], _Known()
        for x in self._sources(layer):
            array = given.get(self._name(layer, x))
            if array is None or not (UNKNOWN in x.shape or array.shape == x.shape):
                return {}
            values[x] = array if array.dtype == x.dtype.numpy else plain(array).astype(x.dtype.numpy)
        if action.node.evaluated:
            host = {x: plain(array) for x, array in values.items()}
            self._perform(action, host)
            return _outputs(action, host)
        written = self._run_on(action, values) if action.reads else {}
        return {self._plan.names[y]: array for y, array in written.items()} | _outputs(action, values | written)

    def _sources(self, layer: Layer) -> list[Tensor]:
        """What the layer's kernels read, and what it only hands on."""
        node = self._plan.layer_actions[layer.index].node
        made = {primitive.y for primitive in node.primitives}
        handed_on = [y for y in node.outputs if y in node.inputs or layer.type == "Input"]
        return [x for x in (*node.reads, *handed_on) if x not in made and not isinstance(x, Constant)]

    def _run_on(self, action: Action, values: _Known) -> _Known:
        """What the action writes from `values`. Its own inputs are put back afterwards."""
        executable, results = self._executables[action.engine], action.writes.values()
        with ExitStack() as stack:
            for slot, x in action.reads.items():
                if not slot.constant:
                    stack.enter_context(executable.holding(slot, values[x], action.launch_range, results))
            self._perform(action, {})
            return self._written(action)

    def _written(self, action: Action) -> _Known:
        named = self._plan.names
        return {y: self._executables[action.engine].stored(slot) for y, slot in action.writes.items() if y in named}


def _outputs(action: Action, values: Mapping[Tensor, Values]) -> dict[str, Values]:
    named = zip(action.layer.outputs, action.node.outputs, strict=True)
    known = ((blob, y) for blob, y in named if isinstance(y, Constant) or y in values)
    return {blob: y.read() if isinstance(y, Constant) else values[y] for blob, y in known}
