"""How the cost of `quantize` with a limit grows with the graph: processor time on residual networks of two depths.

usage: quantizing.py [CONVOLUTIONS]      of the smaller network; the larger has ten times as many
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import layerscope

_CHANNELS, _SIDE, _INPUTS = 16, 16, 24


def network(path: Path, count: int) -> layerscope.Model:
    """Each block adds a little to its input. Two add much more, and so are the ones to keep in float."""
    random, size = np.random.default_rng(0), 9 * _CHANNELS**2
    lines, weights = [f"Input x 0 1 b0 0={_SIDE} 1={_SIDE} 2={_CHANNELS}"], []
    for n in range(count):
        lines += [
            f"Split s{n} 1 2 b{n} kept{n} read{n}",
            f"Convolution c{n} 1 1 read{n} sum{n} 0={_CHANNELS} 1=3 4=1 6={size}",
            f"BinaryOp a{n} 2 1 kept{n} sum{n} b{n + 1}",
        ]
        gain = 1 if n in (count // 4, count // 2) else 0.1 / count**0.5
        weights += [bytes(4), random.normal(0, gain / (9 * _CHANNELS) ** 0.5, size).astype(np.float32).tobytes()]
    path.write_text("\n".join(["7767517", f"{len(lines)} {4 * count + 1}", *lines, ""]))
    path.with_suffix(".bin").write_bytes(b"".join(weights))
    return layerscope.load(path)


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (inputs := Path(folder, "inputs")).mkdir()
        for n, values in enumerate(np.random.default_rng(1).standard_normal((_INPUTS, _CHANNELS, _SIDE, _SIDE))):
            np.save(inputs / f"{n}.npy", values.astype(np.float32))
        for convolutions in (count, 10 * count):
            model, started = network(Path(folder, "net.param"), convolutions), time.process_time()
            outcome = layerscope.quantize(model, inputs, config="cpu,threads=1", max_error=0.004)
            kept = next(line for line in str(outcome).splitlines() if "in int8" in line)
            print(f"{convolutions:5,} convolutions: {time.process_time() - started:.1f} s. {kept.strip()}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
