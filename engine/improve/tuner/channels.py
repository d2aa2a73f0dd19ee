"""Pads channel counts to suit ncnn's packing, which needs a multiple of 4, 8 or 16.

A *layout* lists the old channel in each place of a padded blob, with `_EMPTY` for the new ones. Those hold finite
values, and the weights that read them are zero.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from ...ir.tensor import Array, Constant
from ...model.graph import Layer
from ...model.rewrite import with_settings
from ...ops.base import LayerFault
from ...ops.fused import Linear
from ..optimizer.draft import Draft
from .proposal import Changes, Replacement, rule
from .regions import MOVERS, Region, region_after

_PACKS = 4, 8, 16
_EMPTY = -1
_MOST_GROWTH = 4

Layouts = dict[str, Array]


@rule("Channels were padded to suit the packing")
def padded(draft: Draft, layer: Layer) -> Changes:
    if (region := region_after(draft, layer)) is None:
        return
    tried = [region.widths]
    for pack in _PACKS:
        widths = _padded_widths(region, pack)
        if widths is None or widths in tried or sum(widths.values()) > _MOST_GROWTH * sum(region.widths.values()):
            continue
        tried.append(widths)
        if layouts := _layouts(region, widths):
            yield region.layers, _rebuilt(draft, region, layouts)


def _padded_widths(region: Region, pack: int) -> dict[str, int] | None:
    """Returns each blob's channels if all that is made or cut is a multiple of `pack`, or None if they clash."""
    widths: dict[str, int] = {}
    for layer in region.layers:
        rounded = {blob: -(-region.widths[blob] // pack) * pack for blob in layer.outputs if blob in region.widths}
        if layer in region.sources:
            widths |= rounded
        elif layer in region.inner:
            given = [widths[blob] for blob in layer.inputs]
            if layer.type == "Slice":
                if sum(rounded.values()) > given[0]:
                    return None
                widths |= rounded
            elif layer.type == "Concat" or len(set(given)) == 1:
                widths[layer.outputs[0]] = sum(given) if layer.type == "Concat" else given[0]
            else:
                return None
    return widths


def _resized(layer: Layer, widths: Mapping[str, int]) -> Layer:
    """Returns a Slice that cuts pieces of these widths. Other movers need no change."""
    if layer.type != "Slice":
        return layer
    blank = replace(layer, params={}).with_mask(layer.mask)
    return with_settings(blank, sizes=tuple(widths[blob] for blob in layer.outputs))


def _routes(layer: Layer, widths: Mapping[str, int]) -> list[Array]:
    """Returns where each channel of each output comes from, counting through the inputs one after another."""
    sizes, op = [widths[blob] for blob in layer.inputs], _resized(layer, widths).op
    assert op is not None
    numbers = np.split(np.arange(sum(sizes)).reshape(-1, 1, 1), np.cumsum(sizes)[:-1])
    return [moved.ravel() for moved in op.reference(*numbers)]


def _fates(region: Region, widths: Mapping[str, int]) -> dict[str, list[set[str]]]:
    """Returns, for each channel of each blob, the blobs that it goes into."""
    fates = {blob: [{blob} for _ in range(width)] for blob, width in widths.items()}
    for layer in reversed([x for x in region.layers if x in region.inner]):
        if layer.type in MOVERS:
            given = [fate for blob in layer.inputs for fate in fates[blob]]
            for blob, route in zip(layer.outputs, _routes(layer, widths), strict=True):
                for origin, fate in zip(route, fates[blob], strict=True):
                    given[origin] |= fate
        else:
            for blob in layer.inputs:
                for earlier, fate in zip(fates[blob], fates[layer.outputs[0]], strict=True):
                    earlier |= fate
    return fates


def _layouts(region: Region, widths: Mapping[str, int]) -> Layouts | None:
    """Returns a layout for each blob with which every channel arrives where it did, or None if none is found.

    After a shuffle and a Slice, a channel's place decides which layers read it. So each dense layer writes a channel
    to a place that has the same fate in the padded graph, and the layouts are then followed to see that this holds.
    """
    try:
        old_fates, new_fates = _fates(region, region.widths), _fates(region, widths)
    except LayerFault:  # such as a shuffle whose groups do not divide the new width
        return None
    layouts: Layouts = {}
    for layer in region.layers:
        if layer in region.sources:
            found = [_placed(old_fates[layer.outputs[0]], new_fates[layer.outputs[0]])]
        elif layer not in region.inner:
            continue
        elif layer.type in MOVERS:
            found = _moved(layer, layouts, region.widths, widths)
        elif all(np.array_equal(layouts[blob], layouts[layer.inputs[0]]) for blob in layer.inputs):
            found = [layouts[layer.inputs[0]]]
        else:
            return None
        for blob, layout in zip(layer.outputs, found, strict=True):
            wanted = np.arange(region.widths[blob])
            present = layout[: wanted.size] if blob in region.exits else np.sort(layout[layout != _EMPTY])
            if not np.array_equal(present, wanted):
                return None
            layouts[blob] = layout
    return layouts


def _placed(old_fates: list[set[str]], new_fates: list[set[str]]) -> Array:
    """Returns a layout that gives each place the next channel with the same fate, as long as there is one."""
    waiting: dict[frozenset[str], list[int]] = defaultdict(list)
    for channel in reversed(range(len(old_fates))):
        waiting[frozenset(old_fates[channel])].append(channel)
    return np.array([queue.pop() if (queue := waiting[frozenset(fate)]) else _EMPTY for fate in new_fates])


def _moved(layer: Layer, layouts: Layouts, old: Mapping[str, int], new: Mapping[str, int]) -> list[Array]:
    """Returns the layouts of a mover's outputs. A channel that strays into the wrong output is lost."""
    starts = np.cumsum([0, *(old[blob] for blob in layer.inputs)])
    parts = zip((layouts[blob] for blob in layer.inputs), starts, strict=False)
    given = np.concatenate([np.where(layout == _EMPTY, _EMPTY, layout + start) for layout, start in parts])
    found = []
    for before, after in zip(_routes(layer, old), _routes(layer, new), strict=True):
        channels = {origin: channel for channel, origin in enumerate(before)}
        found.append(np.array([channels.get(origin, _EMPTY) for origin in given[after]]))
    return found


def _rebuilt(draft: Draft, region: Region, layouts: Layouts) -> list[Layer]:
    """Returns the region's layers for the layouts. Padded blobs get new names, and Crops give the exits."""
    changed = [blob for blob, layout in layouts.items() if not np.array_equal(layout, range(region.widths[blob]))]
    names = {blob: draft.unused_name(f"{blob}_padded") for blob in changed}
    widths, new = {blob: layout.size for blob, layout in layouts.items()}, []
    for layer in region.layers:
        if layer.type in MOVERS:
            wide = _resized(layer, widths)
        else:
            wide = _with_layouts(layer, layouts.get(layer.inputs[0]), layouts.get(layer.outputs[0]))
        inputs, outputs = (tuple(names.get(blob, blob) for blob in blobs) for blobs in (layer.inputs, layer.outputs))
        new.append(replace(wide, inputs=inputs, outputs=outputs))
        for blob in layer.outputs:
            if blob in region.exits and blob in names:
                cut = Replacement(draft, replace(layer, name=draft.unused_name(f"{layer.name}_unpadded")))
                cut.crop(names[blob], region.widths[blob])
                new += cut.finished([blob])
    return new


def _with_layouts(layer: Layer, read: Array | None, written: Array | None) -> Layer:
    """Returns the layer with its weights arranged for the layouts of its input and output, where it has them."""
    op = layer.op
    assert op is not None
    weights = dict(op.weights)
    if not weights or (layer.type == "PReLU" and prod(op.blocks()[0].shape) == 1):
        return layer
    if written is not None:
        weights = {name: _arranged(block, written, 0, float(name == "variance")) for name, block in weights.items()}
    if not isinstance(op, Linear):
        count = "channels" if layer.type == "BatchNorm" else "num_slope"
        return with_settings(layer, weights, **{count: next(iter(weights.values())).size})
    settings = {"num_output": weights["weight"].shape[0]}
    if "DepthWise" in layer.type:
        settings["group"] = settings["num_output"]
    elif read is not None:
        weights["weight"] = _arranged(weights["weight"], read, 1, 0)
    return with_settings(layer, weights, weight_data_size=weights["weight"].size, **settings)


def _arranged(block: Constant, layout: Array, axis: int, fill: float) -> Constant:
    shape = (*block.shape[:axis], layout.size, *block.shape[axis + 1 :])
    return block.map(partial(_taken, layout, axis, fill), shape)


def _taken(layout: Array, axis: int, fill: float, values: Array) -> Array:
    # `_EMPTY` counts from the end, where the filling is.
    filled = np.insert(values, values.shape[axis], fill, axis)
    return filled.take(layout, axis)
