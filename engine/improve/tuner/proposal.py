"""The registry of the rules of `tune`, and what they build their proposals with.

A rule looks at one layer and its neighbours, and yields any number of changes. It never changes the draft.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...ir.tensor import Array, Constant
from ...model.graph import Layer
from ...model.rewrite import NewWeights, new_layer, with_settings
from ...ops import OPS
from ...ops.filters import Filter
from ...ops.fused import Linear
from ...ops.params import AUTO
from ..optimizer.draft import Draft

Changes = Iterator[tuple[Sequence[Layer], Sequence[Layer]]]
"""Each is some layers, and those that could take their place. A blob that keeps its name keeps its values."""

Rule = Callable[[Draft, Layer], Changes]
RULES: dict[Rule, str] = {}

POINTWISE = {"Clip", "ELU", "GELU", "HardSigmoid", "HardSwish", "Mish", "ReLU", "Sigmoid", "Swish", "TanH"}
"""Activations without weights, which are finite wherever their input is."""


def rule(sentence: str) -> Callable[[Rule], Rule]:
    """Returns a decorator that registers a rule. `sentence` tells the user what was done, without a full stop."""

    def register(function: Rule) -> Rule:
        RULES[function] = sentence
        return function

    return register


@dataclass(frozen=True, eq=False)
class Proposal:
    """A way to compute the same with the `new` layers in place of the `old`."""

    sentence: str
    old: Sequence[Layer]
    new: Sequence[Layer]

    @property
    def key(self) -> Hashable:
        """Identifies the proposal in a later draft, in which other layers have changed."""
        settings = tuple((layer.type, *layer.params.items()) for layer in (*self.old, *self.new))
        return self.sentence, tuple(layer.name for layer in self.old), settings

    @property
    def added_weights(self) -> int:
        """How many more weights the new layers have than the old."""
        before, after = (sum(block.size for x in layers for block in x.blocks) for layers in (self.old, self.new))
        return after - before


def is_built_in(layer: Layer, *types: str) -> bool:
    """Whether the layer has one of these types, and no plugin has redefined it."""
    return layer.type in types and type(layer.op) is OPS[layer.type]


def float_filter(draft: Draft, layer: Layer | None, *types: str) -> Filter | None:
    """Returns the layer's op if it has one of these types, stored float weights, and pads that are plain numbers."""
    if layer is None or not (is_built_in(layer, *types) and isinstance(op := layer.op, Filter)):
        return None
    if op.dynamic_weight or op.int8_scale_term or min(op.pads[0] + op.pads[1]) < 0 or getattr(op, "output_w", 0):
        return None
    return op if draft.rank(layer.inputs[0]) == op.dimensions + 1 else None


def is_one_by_one(op: Filter) -> bool:
    """Whether each output pixel depends on the input pixel in the same place alone."""
    return {*op.kernel_size, *op.strides} == {1} and not any(op.pads[0] + op.pads[1])


def activation_of(op: Linear) -> dict[str, Any]:
    """Returns the settings that give another layer the same fused activation."""
    settings = {"activation": int(op.activation), "activation_params": op.activation_params}
    return {name: value for name, value in settings.items() if value}


def window_of(op: Filter) -> dict[str, Any]:
    """Returns the strides, dilations and pads of a layer over images, as settings."""
    names = "stride_w", "stride_h", "dilation_w", "dilation_h", "pad_left", "pad_right", "pad_top", "pad_bottom"
    optional = "pad_value", "output_pad_right", "output_pad_bottom"
    return {name: getattr(op, name) for name in (*names, *optional) if hasattr(op, name)}


class Replacement:
    """Collects the layers that take one layer's place. Each method adds a layer, and returns its output."""

    def __init__(self, draft: Draft, layer: Layer) -> None:
        self._draft, self._layer = draft, layer
        self._layers: list[Layer] = []

    def add(self, type: str, *inputs: str, weights: NewWeights | None = None, **settings: Any) -> str:
        name = self._draft.unused_name(f"{self._layer.name}_{type.lower()}")
        self._layers.append(new_layer(replace(self._layer, name=name), type, inputs, [name], weights or {}, **settings))
        return name

    def filter(self, type: str, x: str, kernel: Constant, bias: Array, **settings: Any) -> str:
        """Adds a convolution or deconvolution of images, with the sizes that `kernel` has."""
        outputs, _, height, width = kernel.shape
        sizes = {"num_output": outputs, "kernel_w": width, "kernel_h": height, "weight_data_size": kernel.size}
        weights: NewWeights = {"weight": kernel, "bias": bias}
        return self.add(type, x, weights=weights, **sizes, bias_term=int(bias.any()), **settings)

    def crop(self, x: str, channels: int = AUTO, **margins: int) -> str:
        """Adds a Crop that keeps the first `channels`, and cuts fixed margins off an image of any size."""
        return self.add("Crop", x, weights=None, out_w=AUTO, out_h=AUTO, out_c=channels, **margins)

    def finished(self, outputs: Sequence[str] = ()) -> list[Layer]:
        """Returns the layers. The last gives `outputs`, by default the old ones, and the chief one has the old name."""
        *layers, last = self._layers
        layers.append(with_settings(replace(last, outputs=tuple(outputs or self._layer.outputs))))
        chief = next((layer for layer in layers if layer.blocks), layers[-1])
        return [replace(layer, name=self._layer.name) if layer is chief else layer for layer in layers]
