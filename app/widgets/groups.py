"""Ways to divide a model's layers into parts, so that a figure can be totalled for each part."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from ...engine.ir.tensor import Shape
from ...engine.model.blocks import find_blocks
from ...engine.results.run import LayerInfo, ModelInfo
from .families import Family, family_of
from .figures import shape_text
from .slices import Sliced

_RESIZING = (Family.CONVOLUTION, Family.DEPTHWISE, Family.POOLING)
_NEW_SIZE = 1.7  # the ratio of areas from which a map begins a new stage
_SEPARATORS = "/._"  # of a name's parts, the strongest first
WAYS = ("type", "block", "role", "stage", "name")
WAYS_EXPLAINED = """Block: a card of the graph's overview.
Role: attention, MLP, backbone, neck or heads.
Stage: a stretch of layers that work on maps of about one size.
Name: the first part of a layer's name, such as fire2 of fire2/expand."""


def by_name(model: ModelInfo) -> list[str]:
    """Each name up to the first part that differs: fire2 of fire2/expand, net.head of net.head.conv."""
    names = [layer.name for layer in model.layers if layer.type not in ("Input", "Split")]
    separator = next((mark for mark in _SEPARATORS if 4 * sum(mark in name for name in names) > len(names)), "/")
    paths = [path for name in names if len(path := name.strip(separator).split(separator)) > 1]
    shared = 0
    while paths and all(len(path) > shared + 2 and path[shared] == paths[0][shared] for path in paths):
        shared += 1
    return [
        separator.join(layer.name.strip(separator).split(separator)[: shared + 1]) or layer.name
        for layer in model.layers
    ]


@dataclass
class _Stage:
    size: Shape
    first: int
    last: int

    def takes(self, size: Shape) -> bool:
        """Also maps that a convolution without padding has trimmed."""
        ratio = math.prod(size) / math.prod(self.size)
        return not self.size or 1 / _NEW_SIZE < ratio < _NEW_SIZE

    @property
    def name(self) -> str:
        span = f"layer {self.first}" if self.first == self.last else f"layers {self.first}–{self.last}"
        return f"{shape_text(self.size)}, {span}" if self.size else span.capitalize()


def by_stage(model: ModelInfo) -> list[str]:
    """Stretches of layers that work on maps of about one size. Most converters give names that tell nothing.

    A layer may still join the stage before the latest, as the second branch of a block that halves its maps does.
    """
    stages = [_Stage((), 0, 0)]
    written_in: dict[str, int] = {}
    positions = []
    for layer in model.layers:
        latest, size = len(stages) - 1, _map_size(model, layer)
        position = max((written_in[blob] for blob in layer.inputs if blob in written_in), default=latest)
        if size and stages[latest].takes(size):
            position, stages[latest].size = latest, stages[latest].size or size
        elif size and (position < latest - 1 or not stages[position].takes(size)):
            position = len(stages)
            stages.append(_Stage(size, layer.index, layer.index))
        elif position < latest - 1:
            position = latest
        stages[position].last = layer.index
        written_in.update(dict.fromkeys(layer.outputs, position))
        positions.append(position)
    names = [stage.name for stage in stages]
    return [names[position] for position in positions]


def _map_size(model: ModelInfo, layer: LayerInfo) -> Shape:
    """Empty for a layer that cannot begin a stage, such as a reshape or a global pooling."""
    blob = model.blobs.get(layer.outputs[0]) if layer.outputs and family_of(layer.type) in _RESIZING else None
    return blob.shape[1:] if blob and math.prod(blob.shape[1:]) > 1 else ()


def groups_of(model: ModelInfo, way: str) -> Sliced[list[str]]:
    """The name of every layer's group, in one of the `WAYS`."""
    if way == "type":
        return [layer.type for layer in model.layers]
    if way in ("stage", "name"):
        return by_stage(model) if way == "stage" else by_name(model)
    outline = yield from find_blocks(model)
    names = dict(outline.roles)
    for block in outline.blocks if way == "block" else ():
        names.update(dict.fromkeys(block.layers, f"{block.name} ({block.place})"))
    return [names[layer.index] for layer in model.layers]


def worst(errors: Iterable[float]) -> float:
    return max(errors, key=lambda error: math.inf if math.isnan(error) else error)
