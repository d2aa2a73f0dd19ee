"""Runs the sensible configurations of this machine in turns, within a time budget."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from statistics import median
from time import perf_counter

from ..config import CPU, DEFAULT_BASELINE, LOCAL, NCNN_VULKAN, OPTIONS, VULKAN, Config
from ..ir.backend import Device, Unavailable
from ..judge.limits import Limit, model_figures
from ..judge.outcomes import Point, Sweep
from ..measure.sampler import sample
from ..model.graph import Model
from ..results.change import LEAST_SAMPLES
from ..runners.ncnn.masks import may_use_winograd, target, unworkable
from ..runners.registry import engine
from ..runners.runner import Blobs, Runner
from ..study.baseline import Baseline, open_baseline
from ..study.guards import judge_int8
from ..study.judging import judge_set
from ..study.workload import Refitted, Workload
from ..support.errors import Error, InputError
from ..support.host import available_bytes
from ..support.progress import Progress, portion, silent

OUT_OF_TIME = "the time budget ran out"

_VARIED = ("cores", "storage", "conv", "pack", "fuse", "weights", "threads", "coopmat", "shared")  # by their effect
_FEWER_VALUES = {"weights": ("fp16",), "threads": ("1",), "coopmat": ("off",), "shared": ("off",)}
_PREPARING = 0.7  # of the progress
_LEAST_TURN_SECONDS = 0.05
_MOST_SURPLUS = 2  # more time than this multiple of the least buys little
_MOST_RESIDENT_BYTES = 2 << 30
_MOST_ON_A_DEVICE = 256 << 20


def sweep(
    workload: Workload,
    configs: Sequence[str] = (),
    *,
    budget_s: float = 60.0,
    baseline: str | Model = DEFAULT_BASELINE,
    required: Sequence[Limit] = (),
    progress: Progress = silent,
) -> Sweep:
    """An engine with no key but `on` stands for its combinations. Without `configs`, our own engines' are tried."""
    queue = candidates(workload.model, configs, progress)
    return sweep_of(workload, queue, budget_s, open_baseline(workload, baseline), required, progress)


def sweep_of(
    workload: Workload,
    queue: list[Config],
    budget_s: float,
    against: Baseline,
    required: Sequence[Limit],
    progress: Progress,
) -> Sweep:
    """Takes configurations from `queue` for as long as the budget lasts."""
    if not budget_s > 0:
        raise InputError(f"The time budget is a number of seconds above 0, not {budget_s}.")
    started = perf_counter()
    progress("Running the baseline", 0)
    race = _Race(workload, against)
    skipped: list[tuple[str, str]] = []
    failures: list[Error] = []

    def left() -> float:
        return budget_s - (perf_counter() - started)

    def report(activity: str, share: float) -> None:
        progress(activity, min(max(share, 1 - left() / budget_s), 1))

    count, spent = len(queue), defaultdict[tuple[str, str, int | None], float](float)
    with against, race:
        while queue and not (race.entered and left() < race.seconds_needed):
            # Devices share the budget, so that a slow one does not crowd out the others.
            config = min(queue, key=lambda config: spent[config.engine, config.on, config.device])
            report(f"Preparing {config}", _PREPARING * (1 - len(queue) / count))
            queue.remove(config)
            spare = left() - race.seconds_needed
            try:
                race.enter(config)
            except Error as error:
                failures.append(error)
                skipped.append((str(config), str(error)))
            spent[config.engine, config.on, config.device] += spare - (left() - race.seconds_needed)
            if race.is_full:
                race.finish(race.seconds_needed, silent, rest_s=min(race.seconds_needed, left()))
        race.finish(left(), portion(report, _PREPARING, 1))
    skipped += [(str(config), OUT_OF_TIME) for config in queue]
    if not race.points:
        raise failures[0]
    points = tuple(sorted(race.points, key=lambda point: (point.emulated, point.time_ms)))
    int8_error, ruined = judge_int8(workload, min(point.error for point in points))
    figures = model_figures(workload.info) | {"int8_error": int8_error}
    unjudged, left_out = against.unjudged or ruined or race.unjudged, workload.left_out
    return Sweep(workload.spec, against.name, points, tuple(skipped), unjudged, figures, tuple(required), left_out)


def candidates(model: Model, configs: Sequence[str] = (), progress: Progress = silent) -> list[Config]:
    """Each precision of each device, then each of those with one other key changed: the most telling first."""
    ranked = [(0, Config.parse(text)) for text in configs if not _is_bare(text)]
    for config in map(Config.parse, filter(_is_bare, configs or (CPU.name, VULKAN.name))):
        found = engine(config.engine).devices_on(config.on, progress) if configs else engine(config.engine).devices()
        for device in [device for device in found if not device.software] or found[:1]:
            ranked += _combinations(model, device, named=len(found) > 1)
        if config.on != LOCAL and not config.on_gpu:
            with suppress(Unavailable):  # a device's GPU is one of its options, if it has one
                gpu = engine(NCNN_VULKAN.name).devices_on(config.on)[0]
                ranked += () if gpu.software else _combinations(model, gpu, named=False)
    return list(dict.fromkeys(config for _, config in sorted(ranked, key=lambda pair: pair[0])))


def _is_bare(text: str) -> bool:
    return all(pair.partition("=")[0].strip() == "on" for pair in text.split(",")[1:])


def _combinations(model: Model, device: Device, named: bool) -> Iterator[tuple[int, Config]]:
    plain = Config(device.engine, device=device.index if named else None, on=device.on)
    plain = replace(plain, fuse="on") if plain.traits.has("fuse") else plain
    for config in [plain, *_variants(model, device, plain, "precision")]:
        yield 0, config
        for rank, key in enumerate(_VARIED, 1):
            yield from ((rank, variant) for variant in _variants(model, device, config, key))


def _variants(model: Model, device: Device, config: Config, key: str) -> Iterator[Config]:
    """`config` with other values of `key`: those that the device has, and that can matter to this model."""
    more = [str(count) for count in (2, 4) if key == "threads" and count < device.cores]
    for value in (*_FEWER_VALUES.get(key, OPTIONS[key].values), *more):
        if key == "cores" and "cores=little" in device.lacks:
            continue
        if key == "weights" and config.precision != "fp32":
            continue
        if key == "conv" and not any(
            may_use_winograd(layer) if value.startswith("winograd") else layer.type == "Convolution"
            for layer in model.layers
        ):
            continue
        if key == "coopmat" and ("coopmat=on" in device.lacks or config.precision == "fp32"):
            continue
        settings = config.settings() | {key: value}
        with suppress(InputError):  # not a value of this engine, or of this device
            variant = Config.parse(",".join([config.engine, *map("=".join, settings.items())]))
            device.require(variant)
            if variant != config:
                yield variant


class _Race(ExitStack):
    """Configurations wait, prepared, until all are ready or memory is short, and are then timed together."""

    def __init__(self, workload: Workload, against: Baseline) -> None:
        super().__init__()
        self.points: list[Point] = []
        self.unjudged = ""
        self._workload, self._against = workload, against
        with against:
            self._expected = against.expected(workload.first_input)
        self._model, self._inputs = workload.model, workload.first_input
        self._waiting: list[tuple[Runner, Point]] = []
        self._room = min(available_bytes() // 4, _MOST_RESIDENT_BYTES)
        self._weight_bytes = sum(4 * block.size for layer in self._model.layers for block in layer.blocks)

    @property
    def entered(self) -> bool:
        return bool(self.points or self._waiting)

    @property
    def seconds_needed(self) -> float:
        """How long it will take to time the waiting configurations, and to judge them on the rest of the set."""
        return self._timing_seconds + (self._workload.count - 1) * sum(x.time_ms for _, x in self._waiting) / 1000

    @property
    def _timing_seconds(self) -> float:
        return LEAST_SAMPLES * sum(max(point.time_ms / 1000, _LEAST_TURN_SECONDS) for _, point in self._waiting)

    @property
    def is_full(self) -> bool:
        room = _MOST_ON_A_DEVICE if any(runner.remote for runner, _ in self._waiting) else self._room
        return sum(runner.peak_bytes or 2 * self._weight_bytes for runner, _ in self._waiting) > room

    def enter(self, config: Config) -> None:
        if layers := unworkable(self._model, config):
            raise InputError(
                f"31={layers[0].mask} on {layers[0]} does not work in {target(config)} with 16-bit storage. "
                "Sweep the model without its masks, or fix it for that engine."
            )
        runner = self.enter_context(self._workload.prepare(config))
        runner.run(self._inputs)
        point = Point(
            config=str(config),
            device=runner.device.name,
            software=runner.device.software,
            time_ms=runner.timed(self._inputs),
            samples_ms=(),
            load_ms=runner.load_ms,
            error=math.inf,
            peak_bytes=runner.peak_bytes,
            emulated=runner.emulated,
        )
        self._waiting.append((runner, point))

    def finish(self, seconds: float, progress: Progress, rest_s: float = 0) -> None:
        """A warm device may cool down for `rest_s`, and for the part of `seconds` that is not needed."""
        if self._waiting:
            runners, points = zip(*self._waiting, strict=True)
            timing_s = min(seconds, _MOST_SURPLUS * self._timing_seconds)
            timing_share = self._timing_seconds / self.seconds_needed
            rest_s += max(seconds - timing_s - (self.seconds_needed - self._timing_seconds), 0)
            timings = sample(
                runners, self._inputs, seconds=timing_s, rest_s=rest_s, progress=portion(progress, 0, timing_share)
            )
            throttled = {x.config for runner, x in self._waiting if (now := runner.conditions()) and now.throttled}
            contenders = [
                self.enter_context(Refitted(self._workload, Config.parse(point.config), runner)).run
                for runner, point in self._waiting
            ]
            judged = judge_set(self._workload, contenders, self._expected_of, portion(progress, timing_share, 1))
            self.unjudged = judged[0].grounds.unjudged
            self.points += (
                replace(
                    point,
                    time_ms=median(timing.samples_ms),
                    samples_ms=tuple(timing.samples_ms),
                    error=metrics.worst.output_error or 0,
                    top5_agreement=metrics.top5_agreement,
                    embedding_cosine=metrics.embedding_cosine,
                    metrics=metrics.figures,
                    throttled=point.config in throttled,
                )
                for point, timing, metrics in zip(points, timings, judged, strict=True)
            )
        self._waiting.clear()
        self.close()

    def _expected_of(self, inputs: Blobs) -> Blobs:
        return self._expected if inputs is self._inputs else self._against.expected(inputs)
