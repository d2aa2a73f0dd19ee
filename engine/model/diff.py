"""Finds the layers that were added, removed or changed between two models. It runs neither."""

import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from ..ir.tensor import format_shape
from ..ops.base import LayerFault
from ..support.phrases import counted, listed
from ..support.progress import Progress, portion, silent
from .changes import Detail, Diff, Edit, LayerChange
from .graph import HINTS_ID, Encoding, Layer, Model, Weights
from .matching import Match, Side, best_match, match_by_places
from .settings import settings_of, spelt_setting

_IMPLIED = ("weight_data_size",)  # the weights' shapes say it better
_ROUNDING = {Encoding.FP16: (2**-11, 2**-25), Encoding.BF16: (2**-7, 0)}  # the most, relative and absolute


def diff(
    old: Model, new: Model, places: Mapping[int, Sequence[int]] | None = None, progress: Progress = silent
) -> Diff:
    """Returns what differs. `places` is the map of the rewrite that made `new`; without it, layers are matched."""
    seeded = [model.name for model in (old, new) if model.is_seeded]
    before = _side(old, not seeded, portion(progress, 0, 0.5))
    after = _side(new, not seeded, portion(progress, 0.5, 1))
    match = best_match(before, after) if places is None else match_by_places(old, new, places)
    changes, near = [], _nearest_kept(match)
    for layer in new.layers:
        if (index := match.old_of.get(layer.index)) is None:
            details = tuple(Detail(what, "", value) for what, value in _written(layer).items())
            changes.append(LayerChange(Edit.ADDED, layer.type, layer.name, None, layer.index, layer.index, details))
        elif details := tuple(_details(match, before, after, old.layers[index], layer)):
            edit = Edit.RENAMED if [detail.what for detail in details] == ["name"] else Edit.CHANGED
            changes.append(LayerChange(edit, layer.type, layer.name, index, layer.index, layer.index, details))
    for layer in old.layers:
        if layer.index not in match.new_of:
            details = tuple(Detail(what, value, "") for what, value in _written(layer).items())
            changes.append(
                LayerChange(Edit.REMOVED, layer.type, layer.name, layer.index, None, near[layer.index], details)
            )
    changes.sort(key=lambda change: change.near)
    weights = tuple(str(model.weights_path) for model in (old, new) if model.weights_path)
    return Diff(str(old.path), str(new.path), tuple(changes), match.old_of, tuple(_notes(match, seeded)), weights)


def _side(model: Model, with_weights: bool, progress: Progress) -> Side:
    forms: list[Hashable] = []
    contents: list[Hashable] = []
    for layer in model.layers:
        forms.append((layer.type, *(spelt_setting(value, None) for value in settings_of(layer).values())))
        if with_weights and layer.blocks:
            progress(f"Reading {model.name}", layer.index / len(model.layers))
        contents.append(tuple(map(_checksum, layer.blocks)) if with_weights and layer.blocks else None)
    return Side(model, forms, contents)


def _checksum(block: Weights) -> int | None:
    return None if block.encoding is Encoding.MISSING else zlib.crc32(np.ascontiguousarray(block.read()).data)


def _written(layer: Layer) -> dict[str, str]:
    """Returns the parameters that the file gives, other than at their defaults."""
    settings = settings_of(layer).items()
    return {name: spelt_setting(x) for name, x in settings if name not in _IMPLIED and not _is_default(layer, name, x)}


def _is_default(layer: Layer, name: str, value: object) -> bool:
    if layer.op is None or name not in layer.op.declared():
        return False
    try:
        return bool(value == layer.op.default_of(layer.op.declared()[name]))
    except LayerFault:  # it has no default that works
        return False


def _details(match: Match, before: Side, after: Side, old: Layer, new: Layer) -> Iterator[Detail]:
    if old.type != new.type:
        yield Detail("type", old.type, new.type)
    if old.name != new.name:
        yield Detail("name", old.name, new.name)
    if before.forms[old.index] != after.forms[new.index] or old.op is None:
        yield from _parameters(old, new)
    if old.mask != new.mask:
        yield Detail("mask", str(old.mask), str(new.mask))
    yield from _connections(match, old, new)
    has_values = None not in (before.contents[old.index], after.contents[new.index])
    is_equal = before.contents[old.index] == after.contents[new.index]
    olds, news = ({block.name: block for block in layer.blocks} for layer in (old, new))
    for name in olds | news:
        first, second = olds.get(name), news.get(name)
        if not (first and second and first.shape == second.shape):
            yield Detail(name, *(format_shape(block.shape) if block else "" for block in (first, second)))
        elif has_values:
            if first.encoding is not second.encoding:
                yield Detail(f"{name} encoding", first.encoding, second.encoding)
            if (
                not is_equal
                and first.dtype is second.dtype
                and Encoding.MISSING not in (first.encoding, second.encoding)
            ):
                yield from _values(first, second)


def _parameters(old: Layer, new: Layer) -> Iterator[Detail]:
    """Leaves out a parameter that neither file gives, such as a height that only follows its width."""
    olds, news = _written(old), _written(new)
    if old.type != new.type or bool(old.op) != bool(new.op):
        yield from (Detail(x, olds.get(x, ""), news.get(x, "")) for x in olds | news if olds.get(x) != news.get(x))
        return
    first, second = settings_of(old), settings_of(new)
    for name in olds | news:
        if spelt_setting(first.get(name, ""), None) != spelt_setting(second.get(name, ""), None):
            yield Detail(name, spelt_setting(first.get(name, "")), spelt_setting(second.get(name, "")))


def _connections(match: Match, old: Layer, new: Layer) -> Iterator[Detail]:
    """Inner blobs' names do not count. Those of the model's inputs and outputs do, since an app uses them."""
    if match.is_rewired(old, new):
        olds, news = match.sources(old, new)
        yield Detail("reads", _makers(match.old, olds), _makers(match.new, news))
    if len(old.outputs) != len(new.outputs):
        yield Detail("outputs", str(len(old.outputs)), str(len(new.outputs)))
    for first, second in zip(old.outputs, new.outputs, strict=False):
        is_output = first not in match.old.consumers and second not in match.new.consumers
        if first != second and (is_output or new.type == "Input"):
            yield Detail("blob", first, second)


def _makers(model: Model, blobs: Sequence[str]) -> str:
    """Names blobs by their layers, unless a layer makes several."""
    makers = (model.producers.get(blob) for blob in blobs)
    return ", ".join(x.name if x and len(x.outputs) == 1 else blob for blob, x in zip(blobs, makers, strict=True))


def _values(old: Weights, new: Weights) -> Iterator[Detail]:
    """Gives the value that moved furthest, unless all are equal or only rounded to another encoding."""
    first, second = old.read().astype(np.float32, copy=False), new.read().astype(np.float32, copy=False)
    rounded = [_ROUNDING.get(block.encoding, (0, 0)) for block in (old, new) if old.encoding is not new.encoding]
    relative, absolute = max(rounded, default=(0, 0))
    with np.errstate(all="ignore"):
        differs = ~np.isclose(second, first, relative, absolute, equal_nan=True)
        if not (count := np.count_nonzero(differs)):
            return
        at = np.unravel_index(np.argmax(np.where(differs, np.abs(second - first), 0)), first.shape)
    note = f"the largest change, at {','.join(map(str, at))}; {count:,} of {counted(first.size, 'value')} differ"
    yield Detail(old.name, f"{first[at]:.7g}", f"{second[at]:.7g}", note)


def _nearest_kept(match: Match) -> dict[int, int]:
    """Maps each old layer to its new self, or else to that of the nearest layer before it, or else after it."""
    old, near = match.old, dict(match.new_of)
    for layer in old.layers:
        writers = (old.producers[blob].index for blob in layer.inputs if blob in old.producers)
        if layer.index not in near and (kept := [near[index] for index in writers if index in near]):
            near[layer.index] = kept[0]
    for layer in reversed(old.layers):
        readers = (reader.index for blob in layer.outputs for reader in old.consumers.get(blob, ()))
        near.setdefault(layer.index, next((near[index] for index in readers if index in near), 0))
    return near


def _notes(match: Match, seeded: Sequence[str]) -> Iterator[str]:
    old, new = match.old, match.new
    for noun, first, second in (("inputs", old.inputs, new.inputs), ("outputs", old.outputs, new.outputs)):
        if set(first) != set(second):
            yield f"The {noun} were {listed(first)}, and are {listed(second)}."
    hints = (
        (old.layers[index].params.get(HINTS_ID), new.layers[at].params.get(HINTS_ID))
        for at, index in match.old_of.items()
    )
    if count := sum(first != second for first, second in hints):
        yield f"The shape hints of {counted(count, 'layer')} differ."
    if seeded:
        yield f"The weights' values are not compared, since {seeded[0]} has no weights file."
