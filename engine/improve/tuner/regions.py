"""Finds the blobs whose channels can only be padded together, because layers hand them on one by one."""

from dataclasses import dataclass, field

from ...model.graph import Layer
from ...ops.arithmetic import BinaryKind, BinaryOp
from ...ops.dense import InnerProduct
from ...ops.slicing import Concat, Padding, Slice
from ..optimizer.draft import Draft
from .proposal import POINTWISE, float_filter, is_built_in

MOVERS = "Concat", "ShuffleChannel", "Slice"
_FINITE = {BinaryKind.ADD, BinaryKind.SUBTRACT, BinaryKind.MULTIPLY, BinaryKind.MAX, BinaryKind.MIN}


@dataclass
class Region:
    """Blobs that begin and end at dense layers, whose weights can put any channel anywhere."""

    widths: dict[str, int] = field(default_factory=dict)  # each blob's channels
    sources: set[Layer] = field(default_factory=set)  # the dense layers that write them
    inner: set[Layer] = field(default_factory=set)  # those that keep the channels apart
    sinks: set[Layer] = field(default_factory=set)  # the dense layers that read them
    exits: set[str] = field(default_factory=set)  # blobs that something else needs as they are

    @property
    def layers(self) -> list[Layer]:
        return sorted(self.sources | self.inner | self.sinks, key=lambda layer: layer.index)


def region_after(draft: Draft, layer: Layer) -> Region | None:
    """Returns the region that a dense layer writes into, if it is the first to do so and all of it can be padded."""
    if not _is_dense(draft, layer):
        return None
    region, pending = Region(), list(layer.outputs)
    while pending:
        if (blob := pending.pop()) in region.widths:
            continue
        shape, producer, readers = draft.fixed_shape(blob), draft.producer(blob), draft.readers(blob)
        if len(shape) not in (1, 3) or shape[0] is None or producer.index < layer.index:
            return None
        region.widths[blob] = shape[0]
        inner = {reader for reader in readers if _keeps_channels_apart(draft, reader)}
        sinks = {reader for reader in readers if _is_dense(draft, reader)}
        if _is_dense(draft, producer):
            region.sources.add(producer)
        elif _keeps_channels_apart(draft, producer):
            inner.add(producer)
        else:
            return None
        if not draft.is_private(blob, [*inner, *sinks]):
            if len(shape) != 3:
                return None
            region.exits.add(blob)
        pending += [other for x in inner - region.inner for other in (*x.inputs, *x.outputs)]
        region.inner |= inner
        region.sinks |= sinks
    return region


def _is_dense(draft: Draft, layer: Layer) -> bool:
    if is_built_in(layer, "InnerProduct") and isinstance(layer.op, InnerProduct):
        return not layer.op.quantizes and draft.rank(layer.inputs[0]) == 1
    return float_filter(draft, layer, "Convolution", "Deconvolution") is not None


def _keeps_channels_apart(draft: Draft, layer: Layer) -> bool:
    """Whether each output channel depends on one channel of each input, and is finite if that is."""
    op, ranks = layer.op, {draft.rank(blob) for blob in layer.inputs}
    if depthwise := float_filter(draft, layer, "ConvolutionDepthWise", "DeconvolutionDepthWise"):
        return depthwise.group == depthwise.num_output and depthwise.weights["weight"].shape[1] == 1
    if is_built_in(layer, "BinaryOp") and isinstance(op, BinaryOp):
        return op.operation in _FINITE and _have_equal_channels(draft, layer)
    if is_built_in(layer, "Eltwise", "BatchNorm", "PReLU", *POINTWISE):
        return _have_equal_channels(draft, layer)
    if is_built_in(layer, "Reshape"):  # of a vector, to scale an image with
        return ranks == {1} and dict(layer.with_mask(0).params) == {0: 1, 1: 1, 2: -1}
    if ranks != {3} or not is_built_in(layer, "Interp", "Padding", "Pooling", *MOVERS):
        return False
    if isinstance(op, Padding):
        return not (op.front or op.behind or op.per_channel_size)
    if isinstance(op, Concat | Slice):
        return op.axis in (0, -3)
    return layer.type != "Interp" or (len(layer.inputs) == 1 and not getattr(op, "size_expr", ""))


def _have_equal_channels(draft: Draft, layer: Layer) -> bool:
    channels = {draft.fixed_shape(blob)[:1] for blob in (*layer.inputs, *layer.outputs)}
    return len(channels) == 1 and channels != {(1,)}  # one channel may be meant to broadcast
