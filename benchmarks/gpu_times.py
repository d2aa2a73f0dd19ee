"""Holds the tracer's view of ncnn on Vulkan against ncnn without it, as a Markdown table.

    python benchmarks/gpu_times.py MODEL.param:CxHxW[:CxHxW]... [-c ncnn-vulkan,precision=fp16a] [--peer libncnn.so]

For each model: its dispatches and how many could not be placed; whether the outputs are the same to the bit without the
tracer; and how much longer a clocked run is than one in a process without the tracer. All take turns, and each time is
a median. The peer is a build of the same ncnn with NCNN_VULKAN and NCNN_BENCHMARK. Its log counts a layer's conversions
to the layer, so ours are added; and it omits some layers where ncnn submits in mid-run, so those are left out.
"""

import argparse
import re
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
from layer_times import Here, build_agent

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.results.run import RECORDING, SETUP, UNPLACED, WAITING, Kind, Step
from layerscope.engine.runners.ncnn import link
from layerscope.engine.runners.ncnn.protocol import Code
from layerscope.engine.runners.ncnn.transport import Transport
from layerscope.engine.runners.registry import prepare
from layerscope.engine.runners.runner import Blobs, Runner

SETTLING_MS = 25


def untraced(transport: Transport) -> link.Link:
    agent = link.Link(transport)
    agent.once(Code.TRACER, lambda: "it was left out")
    return agent


def settled_ms(runner: Runner, inputs: Blobs, row: np.ndarray | None = None) -> float:
    """Times one run after some others, since a GPU is slow to turn from one process to another."""
    spent_ms = 0.0
    while spent_ms < SETTLING_MS:
        spent_ms += runner.timed(inputs, row)
    return runner.timed(inputs, row)


def shares_apart(steps: tuple[Step, ...], medians: np.ndarray, log: str) -> str:
    printed: dict[str, list[float]] = {}
    for name, us in re.findall(r"(?m)^\S+ +(\S+) +([\d.]+)us", log):
        printed.setdefault(name, []).append(float(us) / 1000)
    rows: Counter[str] = Counter()
    for step, ms in zip(steps, medians, strict=True):
        if step.kind in (Kind.LAYER, Kind.CONVERT):
            rows[step.layer] += ms
    ours, theirs = np.array([(rows[name], np.median(times)) for name, times in printed.items()]).T
    apart = np.abs(ours / ours.sum() - theirs / theirs.sum()).sum()
    return f"{len(printed)} | {theirs.sum():.3f} | {ours.sum():.3f} | {apart:.1%}"


def compare(argument: str, config: Config, others: list[link.Link], turns: int, log: Path) -> str:
    path, *sizes = argument.split(":")
    model, dice = layerscope.load(path), np.random.default_rng(0)
    shapes = {blob: tuple(map(int, size.split("x"))) for blob, size in zip(model.inputs, sizes, strict=True)}
    inputs = {blob: dice.random(shape, np.float32) for blob, shape in shapes.items()}
    with ExitStack() as stack:
        ours, runners = stack.enter_context(prepare(model, config, shapes)), []
        for agent in others:
            with patch("layerscope.engine.runners.ncnn.runner.connect", return_value=agent):
                runners.append(stack.enter_context(prepare(model, config, shapes)))
        plain, *peers = runners
        expected = plain.run(inputs)
        ours.prepare_clocks(inputs)
        assert not ours.unclocked, ours.unclocked
        found = [ours.run(inputs), ours.run(inputs, np.empty(len(ours.steps)))]
        is_equal = all(x[blob].tobytes() == expected[blob].tobytes() for x in found for blob in expected)
        rows, totals = np.empty((turns, len(ours.steps))), []
        for peer in peers:
            peer.timed(inputs)
        log.write_bytes(b"")
        for row in rows:
            totals.append([settled_ms(ours, inputs, row), *(settled_ms(runner, inputs) for runner in runners)])
    (clocked, unclocked, *_), medians = np.median(totals, axis=0), np.median(rows, axis=0)
    host = sum(ms for x, ms in zip(ours.steps, medians, strict=True) if x.layer in (SETUP, RECORDING, WAITING))
    cells = [
        Path(path).parent.name,
        sum(step.dispatches or 0 for step in ours.steps),
        sum(step.dispatches or 0 for step in ours.steps if (step.kind, step.layer) == (Kind.OTHER, UNPLACED)),
        "yes" if is_equal else "no",
        f"{unclocked:.3f}",
        f"{clocked / unclocked - 1:+.1%}",
        f"{host / clocked:.0%}",
    ]
    if peers:
        cells.append(shares_apart(ours.steps, medians, log.read_text()))
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL.param:CxHxW")
    parser.add_argument("-c", "--config", type=Config.parse, default="ncnn-vulkan")
    parser.add_argument("--peer", type=Path, help="a libncnn.so with NCNN_BENCHMARK")
    parser.add_argument("--turns", type=int, default=15)
    flags = parser.parse_args()
    heads = ["Model", "Dispatches", "Unplaced", "Bit-equal", "Untraced, ms", "Clocks add", "Host's share"]
    with tempfile.TemporaryDirectory() as name:
        folder, others = Path(name), [untraced(link.connect(flags.config).transport)]
        if flags.peer:
            build_agent(folder)
            others.append(untraced(Here("peer", folder / "peer", flags.peer.resolve())))
            heads += ["Layers logged", "Log, ms", "Rows, ms", "Shares differ by"]
        print(f"| {' | '.join(heads)} |\n|---|{'---:|' * (len(heads) - 1)}")
        for model in flags.models:
            print(compare(model, flags.config, others, flags.turns, folder / "log"), flush=True)
        for agent in others:
            agent.close()


if __name__ == "__main__":
    main()
