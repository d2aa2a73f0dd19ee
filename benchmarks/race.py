"""Races Layerscope against ncnn on graphs, and prints a Markdown table.

    python benchmarks/race.py FOLDER_OR_GRAPH... [-c cpu,threads=1] [--only PATTERN] [--memory]

Both sides load the same files, with seeded weights where a graph has none, and are timed from host array to host
array, taking turns. They compute every head, stop at the inputs of a detection layer, and must agree.
"""

import argparse
import json
import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import ncnn
import numpy as np
import psutil

import layerscope
import layerscope.engine.api  # now, so that importing is no part of loading, as for ncnn
from layerscope.engine.config import Config
from layerscope.engine.formats.write import write_model
from layerscope.engine.inputs.reading import read_inputs
from layerscope.engine.ir.tensor import Array, Shape
from layerscope.engine.model.graph import Model
from layerscope.engine.model.shapes import declared_shapes, infer
from layerscope.engine.model.spec import InputSpec
from layerscope.engine.runners.ncnn.options import counterpart, ncnn_options
from layerscope.engine.runners.registry import open_backend
from layerscope.engine.support.host import default_threads

Run = Callable[[], list[Array]]
# Of the relative error. A rounding that flips in an int8 model spreads.
TOLERANCES = {"fp32": 2e-3, "fp16p": 1e-1, "fp16s": 1e-1, "fp16a": 2e-1, "bf16": 4e-1, "int8": 2e-1}


@dataclass(frozen=True)
class Course:
    """What both sides run."""

    graph: Path
    weights: Path
    inputs: dict[str, Array]
    heads: list[str]


@dataclass(frozen=True)
class Result:
    name: str
    is_int8: bool
    flops: int
    error: float
    times_ms: dict[str, list[float]]  # of each side, one for each turn
    load_ms: dict[str, float]
    peak_mib: dict[str, float]

    def time(self, side: str) -> float:
        return statistics.median(self.times_ms[side])

    def speed_ups(self, side: str) -> list[float]:
        return [peer / ours for peer, ours in zip(self.times_ms["ncnn"], self.times_ms[side], strict=True)]

    def speed_up(self, side: str = "on") -> float:
        return statistics.median(self.speed_ups(side))


def heads_of(model: Model, blobs: tuple[str, ...]) -> Iterator[str]:
    for blob in blobs:
        layer = model.producers[blob]
        if layer.type.endswith("DetectionOutput") or (layer.type == "Noop" and len(layer.inputs) > 1):
            yield from heads_of(model, layer.inputs)
        else:
            yield blob


def start(side: str, course: Course, config: Config) -> Run:
    """Loads the course for `ncnn`, or for us with fuse `off` or `on`."""
    if side != "ncnn":
        shapes = {blob: values.shape for blob, values in course.inputs.items()}
        model = layerscope.load(course.graph, course.weights)
        runner = layerscope.prepare(model, str(replace(config, fuse=side)), shapes, blobs=course.heads)
        return lambda: list(runner.run(course.inputs).values())
    net = ncnn.Net()  # in this process, as ours is: the `ncnn` engines would add a pipe to each inference
    net.opt.num_threads = min(net.opt.num_threads, default_threads())
    for name, value in ncnn_options(counterpart(config)).items():
        setattr(net.opt, name, value)
    if net.load_param(str(course.graph)) or net.load_model(str(course.weights)):
        raise layerscope.Error("ncnn cannot load it.")

    def run() -> list[Array]:
        with net.create_extractor() as extractor:
            for blob, values in course.inputs.items():
                extractor.input(blob, ncnn.Mat(values).clone())
            return [np.array(extractor.extract(blob)[1]) for blob in course.heads]

    return run


def take_turns(runs: Mapping[str, Run], turns: int, seconds: float) -> dict[str, list[float]]:
    medians: dict[str, list[float]] = {side: [] for side in runs}
    for _ in range(turns):
        for side, run in runs.items():
            run()
            times, end = [], time.perf_counter() + seconds
            while (started := time.perf_counter()) < end:
                run()
                times.append(time.perf_counter() - started)
            medians[side].append(statistics.median(times) * 1000)
            time.sleep(0.03)  # spinning threads fall asleep before the next side starts
    return medians


def peak_bytes() -> int:
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    if sys.platform == "linux":  # where ru_maxrss starts at the parent's
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def peak_growth_mib(side: str, course: Course, config: Config) -> float:
    before = peak_bytes()
    run = start(side, course, config)
    for _ in range(3):
        run()
    return (peak_bytes() - before) / 2**20


def in_new_process(side: str, course: Course, config: Config) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(peak_growth_mib, side, course, config).result()


def has_spread(values: Array) -> bool:
    finite = values[np.isfinite(values)]
    return finite.size > 1 and not np.allclose(finite, finite[0], rtol=1e-3, atol=0)


def relative_error(got: Array, want: Array) -> float:
    """Against the spread of the values, not their size: a softmax flattens wrong outputs into near-right ones."""
    finite = np.isfinite(want.ravel())  # in fp16 some of ncnn's prior boxes overflow
    got, want = got.ravel()[finite], want.ravel()[finite]
    centre = want.mean() if has_spread(want) else 0  # the spread of equal values is only their rounding
    return float(np.linalg.norm(got - want) / (np.linalg.norm(want - centre) or 1))


def disagreement(model: Model, course: Course, config: Config, outputs: Mapping[str, list[Array]]) -> float:
    """The worst error. A head without spread, such as a softmax over one value, hides any: its inputs count too."""
    wanted = outputs["ncnn"]
    errors = [relative_error(*pair) for ours in outputs.values() for pair in zip(ours, wanted, strict=True)]
    flat = [blob for blob, values in zip(course.heads, wanted, strict=True) if not has_spread(values)]
    if earlier := list(dict.fromkeys(source for blob in flat for source in model.producers[blob].inputs)):
        course = replace(course, heads=earlier)
        errors.append(disagreement(model, course, config, {side: start(side, course, config)() for side in outputs}))
    return float(np.max(errors))


def race(path: Path, given: Mapping[str, Shape], config: Config, folder: Path, options: argparse.Namespace) -> Result:
    """`given` has the inputs' shapes by patterns of their names."""
    model = layerscope.load(path)
    heads = list(dict.fromkeys(heads_of(model, model.outputs)))
    shapes = {blob: shape for blob in model.inputs for pattern, shape in given.items() if fnmatch(blob, pattern)}
    shapes = shapes or declared_shapes(model)
    layers = model.ancestors(heads)
    inputs = read_inputs(model, [InputSpec(blob, shape=extents) for blob, extents in shapes.items()])
    course = Course(*write_model(model, folder / "model.param", layers, shapes), inputs, heads)
    peaks = {side: in_new_process(side, course, config) for side in ("ncnn", "on") if options.memory}
    runs, loads, outputs = {}, {}, {}
    for side in ("ncnn", "on") if options.fused_only else ("ncnn", "off", "on"):
        started = time.perf_counter()
        runs[side] = start(side, course, config)
        outputs[side] = runs[side]()
        loads[side] = (time.perf_counter() - started) * 1000
    error = disagreement(model, course, config, outputs)
    is_int8 = any(getattr(layer.op, "int8_scale_term", 0) for layer in layers)
    flops = infer(model, shapes).flops
    total = sum(flops.get(layer.index, 0) for layer in layers)
    return Result(path.stem, is_int8, total, error, take_turns(runs, options.turns, options.seconds), loads, peaks)


def row(result: Result, peak_gflops: float) -> dict[str, str]:
    ratios = result.speed_ups("on")
    cells = {"Graph": result.name, "ncnn, ms": f"{result.time('ncnn'):.2f}"}
    cells |= {f"fuse={side}, ms": f"{result.time(side):.2f}" for side in result.times_ms if side != "ncnn"}
    cells["Speed-up"] = f"{result.speed_up():.2f}"
    cells["Range of turns"] = f"{min(ratios):.2f}–{max(ratios):.2f}"
    cells["Of FMA peak"] = f"{result.flops / result.time('on') / 1e6 / peak_gflops:.0%}"
    cells["Load, ms (ncnn)"] = f"{result.load_ms['on']:.0f} ({result.load_ms['ncnn']:.0f})"
    if result.peak_mib:
        cells["Peak, MiB (ncnn)"] = f"{result.peak_mib['on']:.0f} ({result.peak_mib['ncnn']:.0f})"
    return cells | {"Error": f"{result.error:.0e}"}


def summary(label: str, results: list[Result]) -> str:
    sides = [side for side in results[0].times_ms if side != "ncnn"]
    means = [f"{statistics.geometric_mean(r.speed_up(side) for r in results):.2f}× with fuse={side}" for side in sides]
    slowest = min(results, key=Result.speed_up)
    return (
        f"{len(results)} {label} graphs: {', '.join(means)}; the least is {slowest.speed_up():.2f}× ({slowest.name})."
    )


def listed_shape(graph: Path) -> Shape | None:
    """From a manifest.json one folder up, as `{FOLDER: {"shapes": {GRAPH: [C, H, W]}}}`."""
    manifest = graph.resolve().parents[1] / "manifest.json"
    section = json.loads(manifest.read_text("utf-8")).get(graph.resolve().parent.name) if manifest.exists() else None
    return tuple(section["shapes"].get(graph.stem, ())) or None if isinstance(section, dict) else None


def named_shape(text: str) -> tuple[str, Shape]:
    pattern, _, extents = text.rpartition("=")
    return pattern or "*", tuple(map(int, extents.split("x")))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help=".param files, or folders of them")
    parser.add_argument("-c", "--config", default="cpu", help="ours; ncnn gets the nearest that it has")
    parser.add_argument("--only", action="append", help="a pattern for the graphs' names; repeatable")
    parser.add_argument("--shape", nargs="+", type=named_shape, help="[BLOB=]CxHxW; default: a manifest's, or its own")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.1, help="of one turn")
    parser.add_argument("--fused-only", action="store_true", help="leave out fuse=off")
    parser.add_argument("--memory", action="store_true", help="measure peak memory, in a new process for each side")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    config = Config.parse(options.config)
    graphs = [graph for path in options.paths for graph in (sorted(path.glob("*.param")) if path.is_dir() else [path])]
    graphs = [graph for graph in graphs if any(fnmatch(graph.stem, pattern) for pattern in options.only or "*")]
    backend = open_backend(config)
    peak = backend.measure_peaks(config).gflops
    print(f"`{config}` on {backend.device.name}, against ncnn {ncnn.__version__}. FMA peak: {peak:.0f} GFLOP/s.\n")
    results: list[Result] = []
    failures = []
    for graph in graphs:
        shapes = dict(options.shape or ([("*", shape)] if (shape := listed_shape(graph)) else []))
        try:
            with tempfile.TemporaryDirectory() as folder:
                result = race(graph, shapes, config, Path(folder), options)
        except layerscope.Error as error:
            failures.append(f"{graph.stem} did not run: {error}")
            continue
        cells = row(result, peak)
        if not results:
            print(f"| {' | '.join(cells)} |\n|---|{'---:|' * (len(cells) - 1)}")
        print(f"| {' | '.join(cells.values())} |", flush=True)
        results.append(result)
        if not result.error <= max(TOLERANCES[config.precision], TOLERANCES["int8"] * result.is_int8):
            failures.append(f"{graph.stem} does not agree with ncnn: the relative error is {result.error:.1e}.")
    print()
    for label, is_int8 in (("float", False), ("int8", True)):
        if chosen := [result for result in results if result.is_int8 == is_int8]:
            print(summary(label, chosen))
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures or not results else 0


if __name__ == "__main__":
    sys.exit(main())
