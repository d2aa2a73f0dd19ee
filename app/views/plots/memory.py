"""The bytes that are alive along a run, by cause, and where in its arena each blob lies."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PySide6.QtWidgets import QCheckBox

from ....engine.ir.tensor import Array
from ....engine.results.run import Allocation, Run, Step
from ....engine.support.units import format_bytes
from ...session.state import State
from ...widgets.controls import chooser, row
from ...widgets.figures import printable, step_title
from ...widgets.slices import Sliced
from ...widgets.theme import mix, theme, tooltip
from .axes import COUNTS, SIZES
from .boxes import Boxes, bars
from .panel import Empty, Panel, refill
from .plot import Plot, index_near

_COLOURS = {"Weights": 6, "Transformed weights": 3, "Blobs": 2, "Workspace": 1, "Padding": 5}  # of the palette's
_AXIS_WIDTH = 72
_LONGEST_NAME = 32


def live_by_cause(run: Run) -> dict[str, Array]:
    """The bytes in use at each step, up to the last step that ran."""
    count = max((index + 1 for index, step in enumerate(run.steps) if step.live_bytes is not None), default=0)
    steps = run.steps[:count]
    changes = np.zeros(count + 1)
    for block in run.allocations:
        if not block.workspace and 0 <= block.first_step <= block.last_step and block.first_step < count:
            changes[block.first_step] += block.padding_bytes
            changes[min(block.last_step + 1, count)] -= block.padding_bytes
    padding = changes.cumsum()[:count]
    transformed = sum(step.transformed_bytes for step in steps)
    return {
        "Weights": np.full(count, sum(step.weight_bytes or 0 for step in steps) - transformed, float),
        "Transformed weights": np.full(count, transformed, float),
        "Blobs": np.maximum(np.array([step.live_bytes or 0 for step in steps]) - padding, 0),
        "Workspace": np.array([step.workspace_bytes or 0 for step in steps], float),
        "Padding": padding,
    }


class MemoryView(Panel):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.live = Plot(COUNTS, SIZES, "Step", "Memory in use")
        self.arena = Plot(COUNTS, SIZES, "Step", "Offset in the arena")
        self.causes: dict[str, Array] = {}
        self.blocks: list[Allocation] = []
        self._steps: Sequence[Step] = ()
        self.with_weights = QCheckBox("Weights")
        self.with_weights.setChecked(True)
        self.with_weights.setToolTip(tooltip("Leave the weights out to see the blobs better."))
        self.with_weights.toggled.connect(self.invalidate)
        self.arena_box = chooser("Arena", (), self.invalidate, "An arena is one allocation in which blobs take turns.")
        self.live.follow(self.arena)
        for plot in (self.live, self.arena):
            plot.y_axis.setWidth(_AXIS_WIDTH)
        self.assemble(row(self.live, self.arena, spacing=0), self.with_weights, self.arena_box, stacks=True)
        self.arena_box.hide()

    def draw(self) -> Sliced[None]:
        run = self.need_run().run
        self.causes = live_by_cause(run)
        self._steps = run.steps[: len(self.causes["Blobs"])]
        if not self._steps:
            raise Empty("This run says nothing of its memory", "Run the model on the cpu or the vulkan engine.")
        if not self.with_weights.isChecked():
            del self.causes["Weights"], self.causes["Transformed weights"]
        yield
        allocated = run.peak_bytes if self.with_weights.isChecked() else None
        self._draw_live(allocated)
        yield
        self._draw_arena(run)
        yield
        shown = [name for name, sizes in self.causes.items() if sizes.any()]
        line = f"Dashed: peak memory, {format_bytes(allocated)} allocated" if allocated else ""
        self.key.set([*((name, theme.palette.categorical(_COLOURS[name])) for name in shown), (line, None)])

    def _draw_live(self, allocated: int | None) -> None:
        plot, palette, x = self.live, theme.palette, np.arange(len(self._steps))
        plot.begin()
        tops = np.cumsum(list(self.causes.values()), axis=0)
        for (name, sizes), top in reversed(list(zip(self.causes.items(), tops, strict=True))):
            if sizes.any():  # all start at 0 and cover each other, so that `Boxes` can skip the hidden ones
                plot.add(bars(x, 0, top, palette.categorical(_COLOURS[name]), 1))
        top = tops[-1]
        peak, ceiling = int(top.argmax()), float(top.max())
        if allocated:
            ceiling = max(ceiling, allocated)
            plot.line([-0.5, len(x)], [allocated] * 2, palette.muted, 1, dashed=True)
        plot.dots([peak], [top[peak]], palette.text, 7)
        place = printable(step_title(self._steps[peak]), _LONGEST_NAME)
        most = min(top[peak], allocated or top[peak])  # a layer's kernels may take turns in one place
        anchor = (peak + 0.5) / len(x), 1  # keeps the text inside the plot
        plot.note(f"Most in use: {format_bytes(most)} at {place}", peak, ceiling, anchor, palette.text)
        plot.frame((-0.5, len(x) - 0.5), (0, ceiling * 1.22 or 1))
        plot.respond(lambda x, y: index_near(x, len(top)), self._step_tip, self._select)

    def _draw_arena(self, run: Run) -> None:
        sizes: dict[str, int] = {}
        for block in run.allocations:
            sizes[block.arena] = max(sizes.get(block.arena, 1), block.offset + block.bytes)
        arenas = sorted(sizes, key=sizes.__getitem__, reverse=True)
        refill(self.arena_box, [printable(arena) for arena in arenas])
        self.arena_box.setVisible(len(arenas) > 1)
        self.arena.setVisible(bool(arenas))
        self.arena.begin()
        arena = arenas[self.arena_box.currentIndex()] if arenas else ""
        self.blocks = [block for block in run.allocations if block.arena == arena]
        palette = theme.palette
        shades = [mix(palette.categorical(_COLOURS["Blobs"]), palette.surface, share) for share in (0, 0.25, 0.5)]
        workspace = palette.categorical(_COLOURS["Workspace"])
        places = [(block.first_step, block.last_step, block.offset, block.bytes) for block in self.blocks]
        first, last, offset, size = np.array(places, float).reshape(-1, 4).T
        colours = [workspace if block.workspace else shades[index % 3] for index, block in enumerate(self.blocks)]
        labels = [block.name for block in self.blocks]
        self._boxes = self.arena.add(Boxes((first - 0.5, last + 0.5), (offset, offset + size), colours, labels))
        if arenas:
            end = len(self._steps) - 0.5
            self.arena.line([-0.5, end], [sizes[arena]] * 2, palette.muted, 1, dashed=True)
            self.arena.note(f"{arena}: {format_bytes(sizes[arena])}", end, sizes[arena], (1, 1))
            self.arena.frame((-0.5, end), (0, sizes[arena] * 1.22))
            find = partial(self.arena.box_at, self._boxes)
            self.arena.respond(find, self._block_tip, lambda index: self._select(self.blocks[index].first_step))

    def mark_selection(self) -> None:
        layer = self.state.layer
        step = self.state.comparison.current_steps.get(layer.index) if layer else None
        position = next((index for index, other in enumerate(self._steps) if other is step), None)
        self.live.band(position)
        self.arena.band(position)
        outputs = layer.outputs if layer else ()
        self._boxes.outline([index for index, block in enumerate(self.blocks) if block.name in outputs])

    def _select(self, position: int) -> None:
        if 0 <= position < len(self._steps):
            self.state.select(self._steps[position].layer_index)

    def _step_tip(self, position: int) -> str:
        sizes = {name: sizes[position] for name, sizes in reversed(self.causes.items()) if sizes[position]}
        lines = [f"{name}: {format_bytes(size)}" for name, size in {**sizes, "In all": sum(sizes.values())}.items()]
        return tooltip(*lines, title=f"Step {position}: {step_title(self._steps[position])}")

    def _block_tip(self, index: int) -> str:
        block = self.blocks[index]
        return tooltip(
            f"{format_bytes(block.bytes)} at offset {block.offset:,}",
            f"Padding: {format_bytes(block.padding_bytes)}" if block.padding_bytes else "",
            f"Alive from step {block.first_step} to {block.last_step}",
            title=printable(block.name) or ("Workspace" if block.workspace else "A value inside a layer"),
        )
