"""Layers that only move values."""

from dataclasses import replace
from math import factorial

import numpy as np

from layerscope.engine.ops.builder import with_extent
from layerscope.engine.ops.expression import axis_names

from .case import graph, layer, line, spell
from .dice import cases


def _named(pattern, values):
    return {pattern.format(name): value for name, value in zip(axis_names(len(values)), values, strict=True)}


@cases(1, "DeepCopy", "Noop")
@cases(4, "Flatten")
def plain(dice, type):
    return layer(type, dice.shape())


@cases(1)
def split(dice):
    return layer("Split", dice.shape(), outputs=3)


@cases(1)
def packing(dice):
    text = "Packing pack 1 1 x packed 0=4 \n Packing unpack 1 1 packed y 0=1"
    return graph(text, x=dice.shape())


@cases(4)
def memory_data(dice):
    shape = dice.shape()
    data = line(spell("MemoryData", **_named("{}", shape), untagged=dice.flip()), "data", [], ["stored"])
    return graph(f"{data} \n BinaryOp subtract 2 1 x stored y 0=1", x=shape)


@cases(14)
def reshape(dice):
    shape, wanted = dice.shape(), [1] * dice.randint(1, 4)
    for extent in shape:
        wanted[dice.randrange(len(wanted))] *= extent
    own = _named("{}", shape)
    params = {name: 0 if own.get(name) == size and dice.flip() else size for name, size in _named("{}", wanted).items()}
    return layer("Reshape", shape, **params | ({dice.choice(list(params)): -1} if dice.flip() else {}))


@cases(4)
def reshape_by_expression(dice):
    shape = dice.shape(3)
    text = dice.cycle("*(0w,0h),0c", "-1,1w", "0,max(0h,1),//(*(2,0c),2)", "0w,1,round(/(+(0h,0h),2.0)),-1")
    return layer("Reshape", shape, *[shape[:1]] * ("1w" in text), shape_expr=text)


@cases(2)
def reshape_with_batch(dice):
    _, height, width = shape = dice.shape(3)
    params = dice.cycle(
        {"w": width, "h": -1, "input_batch_axis": 1},
        {"w": width * height, "h": 0, "c": 1, "input_batch_axis": 0, "output_batch_axis": 0},
    )
    return layer("Reshape", shape, **params)


@cases(4)
def squeeze(dice):
    shape = tuple(dice.pick(1, extent) for extent in dice.shape())
    return layer("Squeeze", shape, **dice.pick({"axes": dice.axes(shape)}, {name: dice.flip() for name in "whdc"}))


@cases(4)
def expand_dims(dice):
    shape = dice.shape(3, 1, 2, 2)
    rank = dice.randint(len(shape) + 1, 4)
    return layer(
        "ExpandDims", shape, axes=[at - rank * dice.flip() for at in dice.sample(range(rank), rank - len(shape))]
    )


@cases(15)
def permute(dice):
    rank = dice.cycle(3, 4, 3, 4, 2)
    return layer("Permute", dice.shape(rank), order=1 + dice.turn * 7 // 3 % (factorial(rank) - 1))


@cases(6)
def shuffle_channel(dice):
    group = dice.cycle(2, 3, 2, 4)
    shape = (group * dice.pick(2, 4, 6, 8, 13), *dice.shape(3)[1:])
    return layer("ShuffleChannel", shape, group=group, reverse=dice.flip())


@cases(4)
def pixel_shuffle(dice):
    factor = dice.pick(2, 2, 3)
    shape = (factor**2 * dice.pick(1, 3, 4, 8), *dice.shape(3)[1:])
    return layer("PixelShuffle", shape, factor=factor, mode=dice.cycle(0, 1))


@cases(3)
def reorg(dice):
    return layer("Reorg", dice.shape(3, least=3), stride=dice.pick(2, 3), mode=dice.cycle(0, 1))


@cases(2)
def focus(dice):
    return layer("YoloV5Focus", dice.shape(3, least=2))


@cases(4)
def flip(dice):
    shape = dice.shape()
    return layer("Flip", shape, axes=dice.axes(shape))


@cases(6)
def tile(dice):
    shape = dice.shape()
    along = {"axis": dice.randrange(len(shape)), "tiles": dice.randint(1, 3)}
    repeats = {"repeats": [dice.pick(1, 2, 2, 3) for _ in range(dice.randint(1, 4))]}
    return layer("Tile", shape, **dice.cycle(along, repeats, repeats))


@cases(4)
def diag(dice):
    return layer("Diag", dice.shape(1, 2, least=3), diagonal=dice.randint(-2, 2))


@cases(12)
def concat(dice):
    shape = dice.shape()
    axis = dice.pick(0, dice.axis(shape))
    sizes = [dice.pick(4, 8, 16) if dice.turn % 3 == 0 else dice.extent() for _ in range(dice.randint(2, 4))]
    return layer("Concat", *(with_extent(shape, axis % len(shape), size) for size in sizes), axis=axis)


@cases(12)
def slice(dice):
    shape, count = dice.shape(), dice.randint(2, 3)
    axis = dice.pick(0, dice.axis(shape))
    sizes = [dice.pick(4, 8, 16) if dice.flip() else dice.extent() for _ in range(count)]
    cuts = [sum(sizes[:at]) - sum(sizes) * dice.flip() for at in range(1, count)]
    params = dice.cycle({"sizes": [*sizes[:-1], -233]}, {"indices": cuts}, {"sizes": [-233] * count})
    return layer("Slice", with_extent(shape, axis % len(shape), sum(sizes)), outputs=count, axis=axis, **params)


def _box(dice, shape):
    starts = [dice.randrange(extent) // dice.pick(1, 2, 99) for extent in shape]
    return starts, [dice.randint(1, extent - start) for extent, start in zip(shape, starts, strict=True)]


@cases(20)
def crop(dice):
    shape = dice.shape(least=2)
    (starts, sizes), axes = _box(dice, shape), dice.axes(shape)
    firsts = [starts[axis] - shape[axis] * dice.flip() for axis in axes]
    ends = [dice.pick(starts[axis] + sizes[axis] - shape[axis] * dice.flip(), 2**31 - 1, -233) for axis in axes]
    offsets, margins = _named("{}_offset", starts), [n - a - b for n, a, b in zip(shape, starts, sizes, strict=True)]
    terms = [f"-(0{axis_names(len(shape))[axis]},{margins[axis]})" for axis in axes]
    texts = (",".join(map(str, items)) for items in (firsts, terms, axes))
    params, *others = dice.cycle(
        ({"starts": firsts, "ends": ends, "axes": axes},),
        (offsets | _named("out_{}", sizes),),
        (offsets | _named("out_{}", [-233] * len(shape)) | _named("{}_margin", margins),),
        (offsets, tuple(sizes)),
        (dict(zip(("starts_expr", "ends_expr", "axes_expr"), texts, strict=True)),),
    )
    return layer("Crop", shape, *others, **params)


@cases(2)
def crop_by_values(dice):
    starts, sizes = _box(dice, shape := dice.shape(3, 4))
    region = np.int32([*starts[::-1], *sizes[::-1]])
    return replace(layer("Crop", shape, region, w_offset=-233), on_reference=True)


@cases(6)
def copy_to(dice):
    starts, sizes = _box(dice, shape := dice.shape(least=2))
    listed = {"starts": [start - n * dice.flip() for start, n in zip(starts, shape, strict=True)]}
    params = dice.cycle(_named("{}_offset", starts), listed | {"axes": range(len(shape))}, listed)
    return layer("CopyTo", shape, tuple(sizes), **params)


@cases(15)
def padding(dice):
    shape, border = dice.shape(3, 1, 4, 2, 3, least=3), dice.cycle(0, 1, 2)
    params = {side: dice.randint(0, 2) for side in ("top", "bottom", "left", "right", "front", "behind")}
    if len(shape) == 3 and dice.flip():
        params["front"] = params["behind"] = dice.pick(0, 4) * (border == 0)
    if len(shape) > 2 and border == 0 and dice.flip():
        params["per_channel_size"] = shape[0] + (params["front"] + params["behind"]) * (len(shape) == 3)
    return layer("Padding", shape, border=border, value=dice.pick(0, -1.5), **params)
