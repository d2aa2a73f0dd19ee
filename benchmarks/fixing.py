"""How the cost of `fix` grows with the graph: processor time on chains of 1,000 and 10,000 layers.

usage: fixing.py [SHARE]      of the layers that need a mask; by default, two layers do
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import layerscope


def chain(path: Path, count: int, large: int) -> layerscope.Model:
    """`large` layers in the middle carry values beyond fp16."""
    factors = {count // 4: 1e4, count // 4 + large - 1: 1e-4}
    lines = ["Input x 0 1 b0 0=2 1=2 2=4"]
    for n in range(count):
        scaling = f"BinaryOp l{n} 1 1 b{n} b{n + 1} 0=2 1=1 2={factors.get(n, 1):e}"
        lines.append(scaling if n in factors else f"ReLU l{n} 1 1 b{n} b{n + 1}")
    path.write_text("\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines, ""]))
    return layerscope.load(path)


def main(share: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for count in (1_000, 10_000):
            model = chain(Path(folder, "chain.param"), count, max(2, int(share * count)))
            started = time.process_time()
            cure = layerscope.fix(model, {"b0": np.full((4, 2, 2), 20)}, "cpu,precision=fp16a,threads=1")
            print(f"{count:6,} layers: {time.process_time() - started:.1f} s. {str(cure).splitlines()[0]}", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 0)
