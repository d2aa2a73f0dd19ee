"""The ways to colour the layers: by type, or by a figure of the current run."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from PySide6.QtGui import QColor

from ....engine.config import baseline_name
from ....engine.model.blocks import Block
from ....engine.results.comparison import Comparison
from ....engine.results.matrix import memory_of
from ....engine.results.run import ModelInfo, Step
from ....engine.support.units import format_bytes, format_error, format_operations, format_time, marked
from ...widgets.families import Family, family_of
from ...widgets.figures import added_time, run_title, signed_time
from ...widgets.groups import worst
from ...widgets.slices import Sliced
from ...widgets.theme import theme

_LEVELS = 25  # odd, so that a diverging scale has a middle
_STOPS = [level / (_LEVELS - 1) for level in range(_LEVELS)]
_LEAST_ERROR = 1e-7  # fp32's rounding


class Mode(Enum):
    TYPE = "Type"
    TIME = "Time"
    MEMORY = "Memory"
    FLOPS = "FLOPs"
    ERROR = "Error"
    OWN_ERROR = "Own error"
    CHANGE = "Change"


@dataclass(frozen=True)
class Colouring:
    title: str = ""
    colours: tuple[QColor, ...] = ()
    levels: dict[int, int] = field(default_factory=dict)  # an index into `colours`, for each layer with a figure
    figure: Callable[[int], str] = lambda layer: ""
    ticks: tuple[str, ...] = ()  # the labels of a scale's two ends
    keys: tuple[tuple[str, QColor], ...] = ()  # the label of each colour, if there is no scale
    note: str = ""
    neutral: int = 0  # the level that least deserves attention

    @property
    def is_scale(self) -> bool:
        return bool(self.ticks)


def _fold_blocks(
    figures: Mapping[int, float | None], blocks: Mapping[int, Block], total: Callable[[Iterable[float]], float] = sum
) -> dict[int, float]:
    """Returns the figures that are not None, with those of a folded block's layers combined by `total`."""
    known = {layer: figure for layer, figure in figures.items() if figure is not None}
    for shown, block in blocks.items():
        if inside := [known.pop(layer) for layer in block.layers if layer in known]:
            known[shown] = total(inside)
    return known


def _times(steps: Mapping[int, Step], blocks: Mapping[int, Block]) -> dict[int, float]:
    emulated = _fold_blocks({layer: step.emulated for layer, step in steps.items()}, blocks)
    times = _fold_blocks({layer: step.time_ms for layer, step in steps.items()}, blocks)
    return {layer: marked(time, bool(emulated[layer])) for layer, time in times.items()}


def colour(comparison: Comparison, model: ModelInfo, mode: Mode, blocks: Mapping[int, Block]) -> Sliced[Colouring]:
    steps, current = comparison.current_steps, comparison.current
    if mode is Mode.TYPE:
        return (yield from _by_type(model, _times(steps, blocks)))
    if mode is Mode.FLOPS:
        if not model.flops:
            return Colouring("FLOPs", note="Give the input's shape to count them.")
        flops = _fold_blocks({layer.index: layer.flops for layer in model.layers}, blocks)
        return (yield from _by_size("FLOPs", flops, format_operations))
    if current is None:
        return Colouring(mode.value, note="Press Run (F5) to measure it.")
    name = run_title(current)
    if mode is Mode.TIME:
        return (yield from _by_size("Time", _times(steps, blocks), format_time, name))
    if mode is Mode.MEMORY:
        sizes = _fold_blocks({index: memory_of(step) for index, step in steps.items()}, blocks)
        return (yield from _by_size("Memory", sizes, format_bytes, f"#{current.number}: weights, output and workspace"))
    if mode is Mode.CHANGE:
        if comparison.compared is None:
            return Colouring("Change in time", note="Change an option and run again.")
        return (yield from _by_change(steps, comparison.compared_steps, blocks, comparison.title))
    errors = {i: step.rel_error if mode is Mode.ERROR else step.local_rel_error for i, step in steps.items()}
    caption = f"#{current.number} against {baseline_name(current.run.baseline)}"
    return (yield from _by_error(mode.value, _fold_blocks(errors, blocks, worst), caption))


def _by_type(model: ModelInfo, times: Mapping[int, float]) -> Sliced[Colouring]:
    families = list(Family)
    levels = {}
    for layer in model.layers:
        levels[layer.index] = families.index(family_of(layer.type))
        yield
    present = sorted(set(levels.values()))
    return Colouring(
        colours=tuple(family.colour for family in families),
        levels=levels,
        figure=lambda layer: format_time(time) if (time := times.get(layer)) else "",
        keys=tuple((families[level].value, families[level].colour) for level in present),
        neutral=len(families) - 1,
    )


def _by_size(
    title: str, sizes: Mapping[int, float | None], text: Callable[[float], str], note: str = ""
) -> Sliced[Colouring]:
    """Colours by size on a square-root scale, so that one large layer does not leave all the others pale."""
    known = {layer: size for layer, size in sizes.items() if size and 0 < size < math.inf}
    most = max(known.values(), default=0)
    return _on_scale(title, known, lambda size: math.sqrt(size / most), text, ("0", text(most)), note)


def _by_error(title: str, errors: Mapping[int, float | None], note: str) -> Sliced[Colouring]:
    """Colours by error on a fixed scale: the square of its logarithmic position, so that rounding stays pale."""
    known = {layer: error for layer, error in errors.items() if error is not None}

    def share(error: float) -> float:
        return (1 - math.log(max(error, _LEAST_ERROR)) / math.log(_LEAST_ERROR)) ** 2 if error < 1 else 1

    return _on_scale(title, known, share, format_error, ("≤ 1e-07", "≥ 1"), note)


def _by_change(
    steps: Mapping[int, Step], before: Mapping[int, Step], blocks: Mapping[int, Block], note: str
) -> Sliced[Colouring]:
    changes = {}
    for layer, step in steps.items():
        if layer in before and (change := added_time(step, before[layer])) and math.isfinite(change):
            changes[layer] = change
        yield
    changes = {layer: change for layer, change in _fold_blocks(changes, blocks).items() if change}
    if not changes:
        return Colouring("Change in time", note=f"No clear change in any layer: {note}")
    most = max(map(abs, changes.values()))

    def share(change: float) -> float:
        """Places a change on the scale. Even the smallest is kept away from the neutral middle."""
        return 0.5 + math.copysign(0.1 + 0.4 * math.sqrt(abs(change) / most), change)

    ticks, note = (signed_time(-most), signed_time(most)), f"{note}; uncoloured: no clear change"
    scale = yield from _on_scale("Change in time", changes, share, signed_time, ticks, note)
    colours = tuple(theme.palette.diverging(2 * stop - 1) for stop in _STOPS)
    return replace(scale, colours=colours, neutral=_LEVELS // 2)


def _on_scale(
    title: str,
    values: Mapping[int, float],
    share: Callable[[float], float],
    text: Callable[[float], str],
    ticks: tuple[str, str],
    note: str,
) -> Sliced[Colouring]:
    """Colours layers by their values, which `share` maps to the range from 0 to 1."""
    if not values:
        return Colouring(title, note="This run has no such figures for its layers.")
    levels = {}
    for layer, value in values.items():
        levels[layer] = round(share(value) * (_LEVELS - 1))
        yield
    colours = tuple(map(theme.palette.sequential, _STOPS))
    return Colouring(title, colours, levels, lambda at: text(values[at]) if at in values else "", ticks, note=note)
