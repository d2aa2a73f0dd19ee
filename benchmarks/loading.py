"""How loading grows with a graph's size: time and memory at 100,000 layers, as ratios to 10,000.

Each figure comes from a new process with a recursion limit of 100 above its start, and the sizes take turns.
"""

import argparse
import inspect
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from layerscope.engine.formats.load import load
from layerscope.engine.model.shapes import declared_shapes, infer

SIZES = (10_000, 100_000)
CONVOLUTION_BYTES = 4 * (1 + 144 + 4)  # a tag, the kernel and the bias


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


def measure(path: Path) -> tuple[float, float]:
    """Loading and shape inference: their processor time in seconds, and the resident memory that they add in MB."""
    sys.setrecursionlimit(len(inspect.stack()) + 100)
    before, start = psutil.Process().memory_info().rss, time.process_time()
    model = load(path)
    inference = infer(model, declared_shapes(model))
    assert not model.problems
    assert len(inference.flops) == len(model.layers)
    return time.process_time() - start, (psutil.Process().memory_info().rss - before) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        paths = [Path(folder, f"{size}.param") for size in SIZES]
        for size, path in zip(SIZES, paths, strict=True):
            path.write_text(residual_chain(size))
            path.with_suffix(".bin").write_bytes(bytes(size // 4 * CONVOLUTION_BYTES))
        turns = [[pool.submit(measure, path).result() for path in paths] for _ in range(rounds)]
    small, large = (min(results) for results in zip(*turns, strict=True))
    for size, (seconds, megabytes) in zip(SIZES, (small, large), strict=True):
        print(f"{size:>7,} layers: {seconds:5.2f} s, {megabytes:5.1f} MB")
    print(f"10 times the layers: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.1f}x the memory")


if __name__ == "__main__":
    main()
