"""The rows and the times of a model on ncnn's Vulkan engine, from traced runs."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ....config import Config
from ....ir.timestamps import are_credible
from ....model.graph import Layer, Model
from ....results.run import RECORDING, SETUP, UNPLACED, WAITING, Kind, Step
from ..protocol import Act
from .events import Activity, Command
from .placing import Surveyed, place

_NOTES = {
    SETUP: "the host makes and frees the extractor and its command buffers, and unpacks the outputs",
    RECORDING: "the host allocates blobs and records the layers' commands",
    WAITING: "the host submits and waits, beyond the time that the GPU works",
    UNPLACED: "GPU work that could not be tied to a layer",
}
_FELL_BACK = "ncnn falls back to the CPU at this size"

Key = tuple[Kind, int | str | None]
"""A row: its kind, and its layer's index or else its name."""


class Traced(NamedTuple):
    """An action that was carried out, and what the tracer saw of it."""

    act: Act
    blob: str
    ms: float
    activity: Activity


@dataclass
class _Tally:
    """One run, row by row."""

    ms: defaultdict[Key, float] = field(default_factory=lambda: defaultdict(float))
    dispatches: Counter[Key] = field(default_factory=Counter)
    downloaded: defaultdict[int, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, key: Key, command: Command) -> None:
        self.ms[key] += command.gpu_ms + command.staging_ms
        self.dispatches[key] += bool(command.pipeline)


class GpuClocks:
    """Ties what the tracer saw to layers. It needs one survey, and can then read any number of clocked runs.

    In a clocked run, each layer on the CPU is asked for by itself. ncnn has to stop and download there anyway.
    """

    def __init__(self, model: Model, layers: Sequence[Layer], wanted: Collection[str], on_host: Iterable[int]) -> None:
        self._model, self._layers, self._wanted = model, layers, wanted
        self.on_host = set(on_host)  # inputs, and layers that run on the CPU
        self.order = self._ncnns_order()
        self._survey: list[Surveyed] = []
        self._inseparable: set[int] = set()  # layers that the survey could run only together with another

    def learn(self, survey: Iterable[Traced], skipped: Collection[int]) -> None:
        """Takes a run in which each layer but the `skipped` was asked for in turn."""
        commands: dict[int, list[Command]] = {}
        for act, blob, _, activity in survey:
            if act is Act.STEP:
                index = self._model.producers[blob].index
                commands[index] = activity.commands
                if activity.cpu_ms is not None:  # also where a blob is too large for an image
                    self.on_host.add(index)
        self.order = self._ncnns_order()
        for layer in self.order:
            sources = {self._model.producers[blob].index for blob in layer.inputs}
            is_alone = sources.union([layer.index]).isdisjoint(skipped)
            if not is_alone and layer.index not in self.on_host:
                self._inseparable.add(layer.index)
            self._survey += [Surveyed(x, layer.index if is_alone else None) for x in commands.get(layer.index, ())]

    def rows(self, layer_rows: Iterable[Step], run: Sequence[Traced], config: Config) -> Iterator[Step]:
        """Yields the layers' rows among those for the other work of a clocked run."""
        tally, engine = self._tally(run), config.engine

        def row_for(key: Key, layer: Layer, blobs: Iterable[str] = (), note: str = "") -> list[Step]:
            named = Step(kind=key[0], layer_index=layer.index, layer=layer.name, engine=engine, note=note)
            filled = replace(named, output=";".join(dict.fromkeys(blobs)), dispatches=tally.dispatches[key])
            return [filled] if key in tally.ms else []

        for layer, row in zip(self._layers, layer_rows, strict=True):
            index = layer.index
            download = row_for((Kind.DOWNLOAD, index), layer, tally.downloaded[index])
            if index in self.on_host:
                if row.engine == engine and layer.type != "Input":  # only the survey has shown it
                    row = replace(row, engine=config.fallback().engine, precision="", storage="", note=_FELL_BACK)
                yield from (*download, row)
                continue
            yield from row_for((Kind.UPLOAD, index), layer, filter(self._is_on_host, layer.inputs))
            yield from row_for((Kind.CONVERT, index), layer, note="to another packing or storage")
            yield replace(row, dispatches=tally.dispatches[Kind.LAYER, index], idle=(Kind.LAYER, index) not in tally.ms)
            yield from download
        for name, note in _NOTES.items():
            if (key := (Kind.OTHER, name)) in tally.ms:
                yield Step(kind=Kind.OTHER, layer=name, engine=engine, note=note, dispatches=tally.dispatches.get(key))

    def times_ms(self, rows: Iterable[Step], run: Sequence[Traced]) -> list[float]:
        ms = self._tally(run).ms
        return [ms[row.kind, row.layer if row.kind is Kind.OTHER else row.layer_index] for row in rows]

    def _tally(self, run: Sequence[Traced]) -> _Tally:
        tally, placing = _Tally(), []
        for act, blob, ms, activity in run:
            if act in (Act.BEGIN, Act.END):
                continue
            layer = self._model.producers[blob]
            if act in (Act.FEED, Act.GIVE):
                if layer.type == "Input":
                    tally.ms[Kind.LAYER, layer.index] += ms
                continue
            if activity.cpu_ms is not None:
                tally.ms[Kind.LAYER, layer.index] += activity.cpu_ms
            if activity.download_ms is not None:
                tally.ms[Kind.DOWNLOAD, layer.index] += activity.download_ms
                taken = layer.inputs if layer.index in self.on_host else [blob]
                tally.downloaded[layer.index] += [x for x in taken if not self._is_on_host(x)]
            for command in activity.commands:
                if command.kind is Kind.DOWNLOAD:
                    tally.add((Kind.DOWNLOAD, layer.index), command)
                else:
                    placing.append(command)
        owners, missed = place(placing, self._survey)
        for command, owner in zip(placing, owners, strict=True):
            tally.add((Kind.OTHER, UNPLACED) if owner is None else (command.kind, owner), command)
        waited_ms = sum(x.activity.waited_ms for x in run)
        tally.ms[Kind.OTHER, WAITING] = _at_least_zero(waited_ms - _gpu_ms(run).sum())
        tally.ms[Kind.OTHER, RECORDING] = _at_least_zero(sum(x.activity.recorded_ms for x in run))
        without_clocks = sum(x.ms - x.activity.clocks_ms for x in run)
        tally.ms[Kind.OTHER, SETUP] = _at_least_zero(without_clocks - sum(tally.ms.values()))
        tally.ms.update({(Kind.LAYER, index): math.nan for index in missed | self._inseparable})
        return tally

    def _is_on_host(self, blob: str) -> bool:
        return self._model.producers[blob].index in self.on_host

    def _ncnns_order(self) -> list[Layer]:
        """Returns the layers as ncnn runs them: depth first from each one that is asked for."""
        done: dict[int, Layer] = {}
        for asked in self._layers:
            if asked.index not in self.on_host and not any(blob in self._wanted for blob in asked.outputs):
                continue
            path = [asked]
            while path:
                sources = (self._model.producers[blob] for blob in path[-1].inputs)
                if missing := next((source for source in sources if source.index not in done), None):
                    path.append(missing)
                else:
                    done[path[-1].index] = path[-1]
                    path.pop()
        return list(done.values())


def why_not_credible(run: Sequence[Traced]) -> str:
    """Returns why a clocked run's GPU times cannot be used; nothing if they can."""
    times_ms = _gpu_ms(run)
    if np.isnan(times_ms).any():
        return "this GPU's driver gives no timestamps"
    if times_ms.size and not are_credible(times_ms, sum(x.activity.waited_ms for x in run)):
        return "this GPU's timestamps do not agree with the host's clock"
    return ""


def _gpu_ms(run: Iterable[Traced]) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    return np.array([command.gpu_ms for traced in run for command in traced.activity.commands], np.float64)


def _at_least_zero(ms: float) -> float:
    """Keeps NaN, which `max` would not always."""
    return 0.0 if ms < 0 else float(ms)
