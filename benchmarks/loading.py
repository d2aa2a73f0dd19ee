"""How loading grows with a graph's size: time and peak memory at 100,000 layers, as ratios to 10,000.

Each figure comes from a new process with a recursion limit of 100 above its start, and the sizes take turns.
"""

import argparse
import inspect
import multiprocessing
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from layerscope.engine.formats.load import load
from layerscope.engine.formats.write import write_model
from layerscope.engine.shapes import declared_shapes, infer

SIZES = (10_000, 100_000)


def residual_chain(layers: int) -> str:
    lines = ["Input x0 0 1 x0 0=8 1=8 2=4"]
    for n in range(layers // 4):
        lines += [
            f"Split fork{n} 1 2 x{n} a{n} b{n}",
            f"Convolution conv{n} 1 1 a{n} c{n} 0=4 1=3 4=1 5=1 6=144",
            f"BinaryOp add{n} 2 1 b{n} c{n} d{n}",
            f"ReLU relu{n} 1 1 d{n} x{n + 1}",
        ]
    return "\n".join(["7767517", f"{len(lines)} {1 + layers // 4 * 5}", *lines, ""])


def measure(path: Path, memory: bool) -> float:
    """Loading and shape inference: their peak in MB, or else their processor time in seconds."""
    sys.setrecursionlimit(len(inspect.stack()) + 100)
    if memory:
        tracemalloc.start()
    start = time.process_time()
    model = load(path)
    assert len(infer(model, declared_shapes(model)).flops) == len(model.layers)
    return tracemalloc.get_traced_memory()[1] / 1e6 if memory else time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1, None, (), 1) as pool:
        paths = [Path(folder, f"{size}.param") for size in SIZES]
        for size, path in zip(SIZES, paths, strict=True):
            path.write_text(residual_chain(size))
            write_model(load(path), path)
        turns = [[pool.apply(measure, (path, False)) for path in paths] for _ in range(rounds)]
        seconds = [min(times) for times in zip(*turns, strict=True)]
        megabytes = [pool.apply(measure, (path, True)) for path in paths]
    for size, taken, peak in zip(SIZES, seconds, megabytes, strict=True):
        print(f"{size:>7,} layers: {taken:5.2f} s, {peak:5.1f} MB")
    print(
        f"10 times the layers: {seconds[1] / seconds[0]:.1f}x the time, {megabytes[1] / megabytes[0]:.1f}x the memory"
    )


if __name__ == "__main__":
    main()
