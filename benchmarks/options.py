"""What each option gains or costs: configurations take turns on the same graphs, from host array to host array.

    python benchmarks/options.py GRAPH... -c vulkan,precision=fp16a storage=image pack=1 coopmat=off

The first configuration is the base, and each later word changes keys of it. The graphs must declare their shapes.
"""

import argparse
import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from race import take_turns

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.inputs.reading import read_inputs
from layerscope.engine.runners.registry import open_backend


def changed(base: Config, change: str) -> str:
    settings = base.settings() | dict(pair.split("=") for pair in change.split(",") if pair)
    return ",".join([base.engine, *map("=".join, settings.items())])


def race(graph: Path, base: Config, changes: list[str], turns: int, seconds: float) -> dict[str, float]:
    model = layerscope.load(graph)
    inputs = read_inputs(model, [])
    with ExitStack() as stack:
        runners = {change: stack.enter_context(layerscope.prepare(model, changed(base, change))) for change in changes}
        runs: dict[str, Any] = {change: partial(runner.run, inputs) for change, runner in runners.items()}
        return {change: statistics.median(times) for change, times in take_turns(runs, turns, seconds).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graphs", nargs="+", type=Path)
    parser.add_argument("-c", "--configs", nargs="+", required=True)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.05, help="of one turn")
    options = parser.parse_args()
    base, changes = Config.parse(options.configs[0]), ["", *options.configs[1:]]
    columns = [race(graph, base, changes, options.turns, options.seconds) for graph in options.graphs]
    print(f"Times over those of `{base}` on {open_backend(base).device.name}.\n")
    print(f"| Change | {' | '.join(graph.stem for graph in options.graphs)} | Mean |")
    print(f"|---|{'---:|' * (len(columns) + 1)}")
    for change in changes[1:]:
        ratios = [column[change] / column[""] for column in columns]
        cells = " | ".join(f"{ratio:.2f}" for ratio in [*ratios, statistics.geometric_mean(ratios)])
        print(f"| `{change}` | {cells} |")


if __name__ == "__main__":
    main()
