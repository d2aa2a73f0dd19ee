"""Times every algorithm on a grid of 3×3 convolutions, and shows what the choices of `conv=auto` lose.

    python benchmarks/convolutions.py [-c cpu,threads=1] [--int8]

The constants of engine/cpu/tuning.py are fitted to this table. The layers run one after another in one graph, so
that each finds its input in the caches and its weights outside them, as in a real network.
"""

import argparse
import statistics
import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

import layerscope
from layerscope.engine.config import OPTIONS, Config
from layerscope.engine.inputs.reading import read_inputs
from layerscope.engine.model.graph import Model
from layerscope.engine.runners.registry import prepare

CHANNELS = ((3, 32), (8, 8), (16, 16), (16, 64), (32, 32), (64, 16), (64, 64), (48, 192), (128, 128), (256, 32))
WIDE_CHANNELS = ((192, 384), (256, 256), (512, 512))
SIZES = (4, 7, 10, 14, 20, 28, 56, 112)
GRID = [(i, o, size) for (i, o), size in product(CHANNELS + WIDE_CHANNELS, SIZES) if i * o * size**2 < 2.1e8]


def grid_model(folder: Path, int8: bool) -> Model:
    lines = []
    for n, (inputs, outputs, size) in enumerate(GRID):
        lines += [
            f"Input x{n} 0 1 x{n} 0={size} 1={size} 2={inputs}",
            f"Pooling p{n} 1 1 x{n} p{n} 1=1",
            f"Convolution c{n} 1 1 p{n} c{n} 0={outputs} 1=3 4=1 5=1 6={9 * inputs * outputs} 8={2 * int8} 9=1",
            f"Pooling y{n} 1 1 c{n} y{n} 4=1",
        ]
    (folder / "grid.param").write_text("\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines, ""]))
    return layerscope.load(folder / "grid.param")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-c", "--config", default="cpu,threads=1")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = grid_model(Path(folder), options.int8)
    inputs, config = read_inputs(model, []), Config.parse(options.config)
    shapes = {blob: values.shape for blob, values in inputs.items()}
    programs = {name: prepare(model, replace(config, conv=name), shapes) for name in OPTIONS["conv"].values}
    runs = {name: np.zeros((options.runs, len(program.steps))) for name, program in programs.items()}
    for turn, name in product(range(options.runs), programs):
        programs[name].run(inputs, runs[name][turn])
    rows = {
        name: [i for i, step in enumerate(program.steps) if step.kind == "layer" and step.type == "Convolution"]
        for name, program in programs.items()
    }
    print(f"Least microseconds on {programs['auto'].device.name}\n")
    print(f"| Inputs | Outputs | Size | {' | '.join(programs)} | auto takes |\n|{'---:|' * (len(programs) + 3)}---|")
    losses = []
    for n, shape in enumerate(GRID):
        times = {name: runs[name][:, rows[name][n]].min() * 1000 for name in programs}
        taken = str(programs["auto"].steps[rows["auto"][n]].kernel).split()[-1]
        losses.append(times[taken] / min(time for name, time in times.items() if name != "auto"))
        print("|", " | ".join([*map(str, shape), *(f"{time:.1f}" for time in times.values()), taken]), "|")
    print(f"\nauto's choice takes {statistics.geometric_mean(losses):.3f}× the best time; at worst {max(losses):.2f}×.")


if __name__ == "__main__":
    main()
