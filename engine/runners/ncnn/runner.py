"""A model running in real ncnn, here or on a device."""

import math
import tempfile
from collections.abc import Container, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ...formats.binary import TYPES
from ...ir.backend import Unavailable
from ...ir.layouts import Element, widen
from ...ir.tensor import UNKNOWN, Array
from ...model.checks import check_request
from ...model.evaluate import evaluate
from ...model.graph import Layer
from ...model.liveness import last_reads
from ...results.run import Conditions, Kind, Step
from ...support.errors import EngineError, InputError
from ...support.phrases import listed
from ...support.prefetch import prefetched
from ...support.progress import Progress, silent
from ...support.usage import Usage, has_fine_thread_clock
from ..runner import Blobs, Request, Runner
from .caches import Primers, hides_caches, plain_caches
from .devices import device_for
from .dispatch import dispatch_ms
from .files import files_of
from .link import Crash, connect
from .net import ON_VULKAN, TAKES_IMAGES, Net
from .protocol import EXTRACTORS, Act, Action, Garbled, Result
from .sensors import Reading, any_of, memory, sensors, usage
from .tracer.clocks import GpuClocks, Traced, why_not_credible
from .tracer.events import Detail, Event, activities, held_bytes, pipelines_of, shaders_ms
from .tracer.installing import why_untraced

WALK_BYTES = 256 << 20
"""How much an extractor may gather in a walk before a new one carries on from the blobs that are still needed."""

_ALONE = 0  # the extractor that lasts for one request; the others serve streams
_SLOWEST_FLOPS, _SLOWEST_LOADING = 1e8, 1e6  # a second's operations, and weights

Order = tuple[Act, str, Array | None]
"""An action on a blob that goes by its name."""


class _Route(NamedTuple):
    """How to go through one inference."""

    layers: Sequence[Layer]
    taking: Act  # what is done with the wanted blobs
    stepped: Container[int]  # the layers that are asked for one by one
    detail: Detail | None = None  # of the trace, if there is one
    forgets: bool = False  # the host's copies of the stepped layers' outputs are dropped, lest they fill its memory


@dataclass
class _Walk:
    """What one inference gave."""

    known: dict[str, Array]  # the blobs that the host has seen
    total_ms: float = 0
    spent: dict[int, float] = field(default_factory=dict)  # the milliseconds of the layers that were asked for
    stored: dict[int, Result] = field(default_factory=dict)  # their first outputs, as ncnn stores them
    events: list[Event] = field(default_factory=list)
    traced: list[Traced] = field(default_factory=list)


class NcnnRunner(Runner):
    """A layer type that ncnn does not have is computed by its reference, between two parts of one inference."""

    def __init__(self, request: Request, progress: Progress = silent) -> None:
        model = self._model = request.model
        self._config = request.config
        self.blobs, self._inference = check_request(model, request.shapes, request.blobs)
        self.layers = model.ancestors(self.blobs)
        self.inputs = tuple(blob for layer in self.layers if layer.type == "Input" for blob in layer.outputs)
        self._primers = Primers(model, self.layers, self._inference.shapes)
        self._extractors = cycle(range(1, EXTRACTORS))  # of streams
        self._prefetcher = ThreadPoolExecutor(1)
        self._weighs, self._has_run = request.timed, False
        self._clocks: GpuClocks | None = None
        self._load(progress)
        self.steps, self._layouts_known = tuple(self._rows()), False
        self.threads = 1 if self.device.is_hardware_gpu else self._net.threads
        is_alone = self.threads == 1 and not (self._config.on_gpu or self._foreign)
        self.leaves_out_waits = is_alone and not self.remote and has_fine_thread_clock()

    def _load(self, progress: Progress = silent) -> None:
        model, config = self._model, self._config
        link = connect(config, progress)
        self.device = device_for(link, config)
        progress("Loading in ncnn", 0)
        self._foreign = {layer.index for layer in model.layers if not link.has_layer(layer.type)}
        cut = {layer.type for layer in self.layers if layer.index in self._foreign} & set(TYPES.values())
        if cut and config.version:
            raise Unavailable(
                f"{model.path}: ncnn {link.version} has no {listed(sorted(cut))}. Choose a later version."
            )
        if cut and link.remote:
            raise Unavailable(
                f"{model.path}: {self.device.name} was built without {listed(sorted(cut))}. "
                "Use a full build of ncnn, or one with those layer types."
            )
        self._before = sensors(link).read() if link.remote else Reading()
        self._held: dict[str, Array] = {}
        empty = memory(link) if self._weighs and not config.on_gpu else None
        self._net = net = Net(link, config, self.device.index)
        net.work_s = sum(self._inference.flops.values()) / _SLOWEST_FLOPS + len(model.layers) * config.on_gpu
        net.work_s += sum(block.size for layer in model.layers for block in layer.blocks) / _SLOWEST_LOADING
        try:
            with tempfile.TemporaryDirectory(prefix="layerscope-") as folder:
                files = self._primers.added_to(files_of(model, self.layers, self._foreign, Path(folder)))
                if not (net.load_graph(files.graph) and net.load_weights(files.weights, progress)):
                    advice = "`layerscope info` lists its problems."
                    raise InputError(f"{model.path}: ncnn cannot load this model ({link.last_words()}). {advice}")
            self._loaded_bytes = loaded[0] - empty[0] if empty and (loaded := memory(link)) else None
        except BaseException as error:
            net.close()
            raise Crash(f"{model.path}: {error}") if isinstance(error, Crash) else error from None
        self.load_ms, self._numbers = net.load_ms, files.numbers
        self.shaders_ms = shaders_ms(net.loading) if net.is_traced else None
        pairs = zip(files.outputs, net.abilities, strict=False)
        abilities = {model.producers[b].index: able for blobs, able in pairs for b in blobs if b in model.producers}
        self._off_vulkan = {index for index, able in abilities.items() if not able & ON_VULKAN}
        self._hidden: set[int] = set()  # with images, ncnn cannot extract what a layer leaves in a buffer
        if config.storage == "image":
            self._hidden = {index for index, able in abilities.items() if not able & TAKES_IMAGES} - self._off_vulkan

    def _revive(self) -> None:
        """Another model may have crashed the agent that they shared."""
        if not self._net.link.alive:
            self._load()

    def _rows(self) -> Iterator[Step]:
        for layer in self.layers:
            shapes = (self._inference.shapes.get(blob, (UNKNOWN,)) for blob in layer.outputs)
            row = Step(
                kind=Kind.LAYER,
                layer_index=layer.index,
                layer=layer.name,
                type=layer.type,
                output=";".join(layer.outputs),
                engine=self._config.engine,
                flops=self._inference.flops.get(layer.index),
            ).shaped(shapes)
            if layer.index in self._foreign:
                note = "ncnn has no such layer type"
                if self.remote:
                    note += "; computed here, and left out of the time"
                row = replace(row, engine="reference", kernel="numpy", precision="fp32", note=note)
            elif self._config.on_gpu:
                if layer.type == "Input":
                    row = replace(row, note="the host copies the input into a new Mat")
                elif layer.index in self._off_vulkan:
                    row = replace(row, engine=self._config.fallback().engine, note="ncnn runs it on the CPU")
                else:
                    storage = "buffer" if layer.index in self._hidden else self._config.storage
                    row = replace(row, precision=self._config.for_layer(layer.mask).precision, storage=storage)
            yield row

    def run(self, inputs: Blobs, times_ms: Array | None = None) -> dict[str, Array]:
        self._held = {}  # the caller may have changed the same arrays
        results = self._infer(inputs, Act.FETCH, times_ms).known
        return {blob: results[blob].astype(np.float32, copy=blob in inputs) for blob in self.blobs}

    def timed(self, inputs: Blobs, times_ms: Array | None = None) -> float:
        if not self.watch or self.remote or self._loaded_bytes is not None:  # fetching would count as its memory
            return self._infer(inputs, Act.FINISH, times_ms).total_ms
        walk = self._infer(inputs, Act.FETCH, times_ms)
        self.watch({blob: walk.known[blob].astype(np.float32, copy=False) for blob in self.blobs})
        return walk.total_ms

    def prepare_clocks(self, inputs: Blobs) -> None:
        """On Vulkan, finds the rows and their dispatches. If that fails, `unclocked` says why."""
        if not self._config.on_gpu or self._clocks or self.unclocked:
            return
        self._hold(inputs)
        if not self._net.is_traced:
            self.unclocked = why_untraced(self._net.link)
            return
        try:
            self._survey(inputs)
        except EngineError as error:  # asking for each blob takes paths through ncnn that a whole run does not
            self.unclocked = f"running the layers one by one failed. {str(error).rstrip('.')}"

    def _survey(self, inputs: Blobs) -> None:
        """Learns each layer's dispatches from a run that stops after each, and the rows from one clocked run."""
        fed = (layer.index for layer in self.layers if layer.type == "Input")
        clocks = GpuClocks(self._model, self.layers, self.blobs, {*fed, *self._foreign, *self._off_vulkan})
        each = {layer.index for layer in self.layers} - self._hidden
        survey = self._walk(inputs, _Route(clocks.order, Act.FINISH, each, Detail(0), forgets=True))
        clocks.learn(survey.traced, self._hidden)
        clocked = self._walk(inputs, _Route(clocks.order, Act.FINISH, clocks.on_host, Detail.TIMESTAMPS))
        self.unclocked = why_not_credible(clocked.traced)
        if not self.unclocked:
            self.dispatch_ms = dispatch_ms(self._net.link, self.device.index)
            self._clocks, self.steps = clocks, tuple(clocks.rows(self.steps, clocked.traced, self._config))

    def _hold(self, inputs: Blobs) -> None:
        """Gives the agent those inputs that it does not have."""
        self._revive()
        if new := {blob: inputs[blob] for blob in self.inputs if self._held.get(blob) is not inputs[blob]}:
            self._perform(self._giving(new, Act.HOLD))
            self._held |= new

    def _infer(self, inputs: Blobs, taking: Act, times_ms: Array | None) -> _Walk:
        self._hold(inputs)
        infer = self._infer_on_gpu if self._config.on_gpu else self._infer_on_cpu
        walk = infer(inputs, taking, times_ms)
        self._has_run = True
        return walk

    def _infer_on_cpu(self, inputs: Blobs, taking: Act, times_ms: Array | None) -> _Walk:
        """The first inference also measures the memory."""
        loaded, self._loaded_bytes = self._loaded_bytes, None
        idle = None if loaded is None else memory(self._net.link)
        stepped = () if times_ms is None else range(len(self._model.layers))
        walk = self._walk(inputs, _Route(self.layers, taking, stepped))
        if loaded is not None and idle and (busy := memory(self._net.link)):
            self.peak_bytes = max(loaded, 0) + max(busy[1] - idle[0], 0)
        if times_ms is not None:
            times_ms[:] = [walk.spent.get(layer.index, 0) for layer in self.layers]
            if not self._layouts_known:
                pairs = zip(self.steps, self.layers, strict=True)
                self.steps = tuple(self._as_stored(row, layer, walk.stored.get(layer.index)) for row, layer in pairs)
                self._layouts_known = True
        return walk

    def _infer_on_gpu(self, inputs: Blobs, taking: Act, times_ms: Array | None) -> _Walk:
        """The first inference without clocks also measures the GPU's memory."""
        if times_ms is not None and (clocks := self._clocks):
            walk = self._walk(inputs, _Route(clocks.order, taking, clocks.on_host, Detail.TIMESTAMPS))
            times_ms[:] = clocks.times_ms(self.steps, walk.traced)
            for position, row in enumerate(self.steps):
                if row.kind is Kind.LAYER and row.layer_index in self._foreign:
                    times_ms[position] = walk.spent[row.layer_index]
            return walk
        weighs = self._weighs and self._net.is_traced and self.peak_bytes is None
        walk = self._walk(inputs, _Route(self.layers, taking, (), Detail.MEMORY if weighs else None))
        if weighs:
            self.peak_bytes = held_bytes([*self._net.loading, *walk.events])
        if times_ms is not None:
            times_ms[:] = np.nan
        return walk

    def _walk(self, inputs: Blobs, route: _Route) -> _Walk:
        """Runs one inference. Asking for a blob runs only what is missing, so asking for each times one layer."""
        walk = _Walk(dict(inputs))
        known, primers = walk.known, self._primers
        orders: list[Order] = [(Act.BEGIN, "light", None)]
        if primers.inputs:
            orders += [(Act.FEED, blob, None) for blob in (*primers.inputs, *primers.queries)]
            self._perform(orders + [(Act.STEP, blob, None) for blob in primers.outputs])
            orders = []
        for layer in route.layers:
            if layer.type == "Input":
                fed = (blob for blob in layer.outputs if inputs[blob].size and blob not in primers.inputs)
                orders += [(Act.FEED, blob, None) for blob in fed if blob in self._numbers]
            elif layer.index in self._foreign:
                orders += [(Act.FETCH, blob, None) for blob in dict.fromkeys(layer.inputs) if blob not in known]
                self._advance(walk, orders, route.detail)
                started, outputs = perf_counter(), self._evaluate(layer, known)
                walk.spent[layer.index] = math.nan if self.remote else (perf_counter() - started) * 1000
                walk.total_ms += 0 if self.remote else walk.spent[layer.index]
                known |= outputs
                orders = self._giving(outputs)
            else:
                orders += self._asking(layer, route, known)
        self._advance(walk, [*orders, (Act.END, "", None)], route.detail)
        for layer in filter(self._shows_caches, self.layers) if route.taking is Act.FETCH else ():
            known |= plain_caches(layer, known)
        return walk

    def _advance(self, walk: _Walk, orders: Sequence[Order], detail: Detail | None) -> None:
        """Carries out `orders`, and adds what they give to `walk`."""
        # A custom layer gives the same in each run. The first keeps nothing, since that would count as its memory.
        elapsed, results, events = self._perform(orders, detail=detail, keeps=self._has_run)
        walk.total_ms += elapsed
        walk.events += events
        for (act, blob, _), result in zip(orders, results, strict=True):
            if act is Act.FETCH:
                walk.known[blob] = self._value(blob, result)
            elif act in (Act.STEP, Act.FEED):
                index = self._model.producers[blob].index
                walk.spent[index], walk.stored[index] = walk.spent.get(index, 0) + result.ms, result
        if detail is not None:
            if len(seen := activities(events, pipelines_of(self._net.loading))[-len(orders) :]) != len(orders):
                raise Garbled
            walk.traced += [Traced(*x[:2], result.ms, y) for x, result, y in zip(orders, results, seen, strict=True)]

    def _asking(self, layer: Layer, route: _Route, known: Blobs) -> list[Order]:
        """What runs a layer, and takes those of its outputs that are wanted."""
        orders: list[Order] = []
        taking, first = route.taking, layer.outputs[0]
        if taking is Act.FETCH and self._shows_caches(layer):
            orders += [(taking, blob, None) for blob in (*layer.inputs[1:3], *layer.inputs[-2:]) if blob not in known]
        if layer.index in route.stepped:
            orders.append((Act.STEP, first, None))
            # With images, any layer may fall back to the CPU, and then the host has the only copy.
            has_gpu_copy = layer.index not in self._off_vulkan and self._config.storage == "buffer"
            if route.forgets and has_gpu_copy and first not in self.blobs:
                orders.append((Act.GIVE, first, None))
        hidden = layer.outputs[1:] if hides_caches(layer) else ()
        return orders + [(Act.FINISH if y in hidden else taking, y, None) for y in layer.outputs if y in self.blobs]

    def _shows_caches(self, layer: Layer) -> bool:
        return hides_caches(layer) and any(blob in self.blobs for blob in layer.outputs[1:])

    def _as_stored(self, row: Step, layer: Layer, blob: Result | None) -> Step:
        if not (blob and blob.elements):
            return row
        precision = {8: "int8", 32: "fp32"}.get(blob.bits, self._config.for_layer(layer.mask).precision)
        precision = "int8" if layer.op and layer.op.quantizes else precision
        size = blob.elements * blob.bits // 8 if len(layer.outputs) == 1 else None
        return replace(row, pack=blob.pack, precision=precision, output_bytes=size)

    def stream(self, inputs: Blobs) -> Iterator[tuple[Layer, Blobs]]:
        self._revive()
        # A device sends the next layer's outputs while the caller measures these.
        return prefetched(self._stream(inputs), self._prefetcher) if self.remote else self._stream(inputs)

    def _stream(self, inputs: Blobs) -> Generator[tuple[Layer, Blobs], None, None]:
        values, done_with, extractor = dict(inputs), last_reads(self.layers), next(self._extractors)
        orders: list[Order] = [(Act.BEGIN, "", None)]
        gathered = 0.0
        try:
            for layer in self.layers:
                if layer.index in self._hidden:  # it runs with the layer that reads it
                    yield layer, {}
                    gathered = -math.inf  # a new extractor could not be given its outputs
                    continue
                if gathered > WALK_BYTES:
                    live = {blob: values[blob] for blob in values if self._model.producers[blob].index < layer.index}
                    orders, gathered = [(Act.BEGIN, "", None), *self._giving(live)], 0
                if (outputs := self._on_the_host(layer, values)) is None:
                    outputs, orders = self._fetch(orders, layer, values, extractor), []
                elif not self._only_shares(layer):  # ncnn has that blob already
                    orders += self._giving(outputs)
                yield layer, outputs
                gathered += sum(array.nbytes for array in outputs.values())
                values |= outputs
                for blob in done_with[layer.index]:
                    values.pop(blob, None)
        finally:
            self._net.end(extractor)

    def alone(self, layer: Layer, given: Blobs) -> Blobs:
        if layer.index in self._hidden:
            return {}
        may_be_empty = [layer.inputs[number] for number in layer.op.cache_inputs] if layer.op else []
        if not all(blob in given and (given[blob].size or blob in may_be_empty) for blob in self.needs(layer)):
            return {}
        if (outputs := self._on_the_host(layer, given)) is not None:
            return outputs
        self._revive()
        return self._fetch([(Act.BEGIN, "", None), *self._giving(given)], layer, given, _ALONE)

    def _on_the_host(self, layer: Layer, known: Blobs) -> dict[str, Array] | None:
        """The outputs of a layer that ncnn need not be asked for; None for any other layer."""
        if layer.type == "Input":
            return {blob: known[blob] for blob in layer.outputs}
        if self._only_shares(layer):
            return dict.fromkeys(layer.outputs, known[layer.inputs[0]])
        return self._evaluate(layer, known) if layer.index in self._foreign else None

    def _only_shares(self, layer: Layer) -> bool:
        """In fp32, the outputs of ncnn's Split are its input itself. In 16 bits, ncnn may round that first."""
        return layer.type == "Split" and self._config.precision == "fp32" and layer.index not in self._foreign

    def _evaluate(self, layer: Layer, known: Blobs) -> dict[str, Array]:
        return dict(zip(layer.outputs, evaluate(self._model, layer, [known[x] for x in layer.inputs]), strict=True))

    def _giving(self, values: Blobs, act: Act = Act.GIVE) -> list[Order]:
        return [
            (act, blob, np.ascontiguousarray(array, self._dtype(blob)))
            for blob, array in self._primers.with_queries(values).items()
            if blob in self._numbers and array.size
        ]

    def _fetch(self, first: list[Order], layer: Layer, known: Blobs, extractor: int) -> dict[str, Array]:
        """Returns a layer's outputs, from one request that begins with the orders `first`."""
        plain, is_split = plain_caches(layer, known) if hides_caches(layer) else {}, layer.type == "Split"
        blobs = layer.outputs[:1] if is_split else [blob for blob in layer.outputs if blob not in plain]
        orders: list[Order] = [*first, *((Act.FETCH, blob, None) for blob in blobs)]
        if extractor == _ALONE:
            orders.append((Act.END, "", None))
        results = self._perform(orders, extractor, keeps=extractor == _ALONE)[1]
        fetched = {blob: self._value(blob, x) for blob, x in zip(blobs, results[len(first) :], strict=False)}
        return dict.fromkeys(layer.outputs, fetched[blobs[0]]) if is_split else fetched | plain

    def _perform(
        self, orders: Sequence[Order], extractor: int = 0, detail: Detail | None = None, keeps: bool = False
    ) -> tuple[float, list[Result], list[Event]]:
        """Carries out `orders`. If it `keeps`, a device holds on to the values that it is given, for the next runner.

        BEGIN takes "light" for light mode. Without it, an extractor frees nothing.
        """
        path = self._model.path
        actions = [Action(act, bool(x) if act <= Act.END else self._number(x), value) for act, x, value in orders]
        try:
            elapsed, results, events = self._net.run(actions, extractor, detail, keeps)
        except Crash as crash:
            raise Crash(f"{path}: {crash}") from None
        if results and results[-1].status:
            layer = self._model.producers.get(orders[len(results) - 1][1], "its start")
            raise EngineError(f"{path}: ncnn failed at or before {layer} ({self._net.link.last_words()}).")
        return elapsed, results, events

    def _value(self, blob: str, result: Result) -> Array:
        # YOLOv2's layer works in place, so without detections its blob still holds the feature map.
        is_yolo2 = blob in self._model.producers and self._model.producers[blob].type == "YoloDetectionOutput"
        if result.value is None or (is_yolo2 and result.value.ndim == 3):
            shape = self._inference.shapes.get(blob, ())
            return np.zeros([max(extent, 0) for extent in shape] if UNKNOWN in shape else 0, np.float32)
        if result.value.itemsize == 2 and self._config.precision == "bf16":  # ncnn does not widen a cache
            return widen(result.value.view(np.uint16), Element.BF16)
        dtype = self._dtype(blob)  # ncnn widens int8 by value, and has no type for int32
        is_int32 = dtype == np.int32 and result.value.itemsize == dtype.itemsize
        return result.value.view(dtype) if is_int32 else result.value.astype(dtype, copy=False)

    def _dtype(self, blob: str) -> np.dtype[np.generic]:
        dtype = self._inference.dtypes.get(blob)
        return dtype.numpy if dtype else np.dtype(np.float32)

    def _number(self, blob: str) -> int:
        if blob not in self._numbers:
            raise EngineError(
                f'{self._model.path}: ncnn finds no blob "{blob}" in this graph. `layerscope info` lists its problems.'
            )
        return self._numbers[blob]

    def conditions(self) -> Conditions | None:
        if not self.remote:
            return None
        self._revive()
        link = self._net.link
        before, after = self._before, sensors(link).read()
        readings = before.mhz, after.mhz, before.celsius, after.celsius, any_of([before.throttled, after.throttled])
        return Conditions(link.version, link.bound_to, self._net.threads, *readings)

    def usage(self) -> Usage | None:
        self._revive()
        return usage(self._net.link)

    def cool_down(self, seconds: float) -> float:
        self._revive()
        return sensors(self._net.link).cool_down(seconds) if self.remote else 0

    def close(self) -> None:
        self._prefetcher.shutdown()  # or its last request might reach the next net in this slot
        self._net.close()
