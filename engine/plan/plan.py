"""A plan: all that a run will do, and where each value will lie, before anything is allocated."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from ..config import Config
from ..ir.tensor import Constant, Tensor
from ..model.graph import Layer, Model
from ..model.shapes import Inference
from ..results.run import Kind
from .fusion import fuse
from .gpu_fusion import fuse_on_gpu
from .lowering import Backends, Lowering
from .memory import lay_out
from .schedule import Action, Schedule


class Plan:
    def __init__(
        self,
        model: Model,
        inference: Inference,
        blobs: Sequence[str],
        config: Config,
        backends: Backends,
        evicted: Mapping[int, str],
    ) -> None:
        lowering = Lowering(model, inference, config, backends, set(blobs), evicted)
        nodes = [lowering.add(layer) for layer in model.ancestors(blobs)]
        self.inference = inference
        self.tensors = lowering.tensors
        self.names = {tensor: blob for blob, tensor in reversed(self.tensors.items())}
        self.wanted = {blob: self.tensors[blob] for blob in blobs}
        self.inputs = {blob: self.tensors[blob] for blob in model.inputs if blob in self.tensors}
        if config.fuse == "on" and config.on_gpu:
            fuse_on_gpu(nodes, self.wanted.values(), backends)
        elif config.fuse == "on":
            fuse(nodes, self.wanted.values())
        schedule = Schedule(nodes, self.wanted.values(), backends)
        self.segments, self.actions, self.launches = schedule.segments, schedule.actions, schedule.launches
        self.lives, self.arenas = lay_out(self.actions, backends, config.reuse == "on")
        self.downloaded = {y for action in self.actions if action.kind is Kind.DOWNLOAD for y in action.reads.values()}

    @cached_property
    def layer_actions(self) -> dict[int, Action]:
        """By the layer's index, in order."""
        return {action.layer.index: action for action in self.actions if action.kind is Kind.LAYER}

    @cached_property
    def last_host_use(self) -> dict[Tensor, int]:
        """The position of the last action that needs each host array; wanted ones outlive all."""
        last = {}
        for position, action in enumerate(self.actions):
            if action.kind is Kind.UPLOAD:
                last.update(dict.fromkeys(action.writes, position))
            elif action.node.evaluated:
                last.update(dict.fromkeys(action.node.inputs + action.node.outputs, position))
        last.update(dict.fromkeys(self.wanted.values(), len(self.actions)))
        return {tensor: position for tensor, position in last.items() if not isinstance(tensor, Constant)}

    @cached_property
    def releases(self) -> dict[Action, tuple[Tensor, ...]]:
        """The host arrays that can go after each action."""
        releases = dict.fromkeys(self.actions, tuple[Tensor, ...]())
        for tensor, position in self.last_host_use.items():
            if position < len(self.actions):
                releases[self.actions[position]] += (tensor,)
        return releases

    def engine_bytes(self, engine: str) -> int:
        """What building this engine's launches will allocate."""
        arenas = sum(size for (owner, _), size in self.arenas.items() if owner == engine)
        return arenas + sum(launch.kernel.weight_bytes for launch in self.launches[engine])

    def layer_to_evict(self, engine: str, launch: object, storage: str) -> Layer:
        """The layer of `launch`, or else the one that writes the largest value in the arena `storage`."""
        own = [(action, item) for action in self.actions if action.engine == engine for item in action.launches]
        action, _ = max(
            own, key=lambda pair: (pair[1] is launch, pair[1].output.layout.storage == storage, pair[1].output.nbytes)
        )
        return action.layer
