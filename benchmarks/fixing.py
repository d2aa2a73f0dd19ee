"""How the cost of `fix` grows with the graph: processor time on chains of 1,000 and 10,000 layers."""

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


def main(config: str = "cpu,precision=fp16a,threads=1") -> None:
    with tempfile.TemporaryDirectory() as folder:
        for count in (1_000, 10_000):
            for large in (2, count // 2):
                model, started = chain(Path(folder, "chain.param"), count, large), time.process_time()
                cure = layerscope.fix(model, {"b0": np.full((4, 2, 2), 20)}, config)
                seconds, masks = time.process_time() - started, sum(bool(x.mask) for x in cure.model.layers)
                print(f"{count:6,} layers, {large:5,} at fault: {masks:5,} masks in {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
