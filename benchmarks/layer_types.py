"""Times every layer type in common use beside ncnn, at a small and a large size, in each precision.

    python benchmarks/layer_types.py [-c cpu,threads=1] [--precisions fp32,bf16,fp16s] [--only PATTERN]

Layers that ncnn runs in place have an edge on large blobs, since ours always write a new one.
Each layer gets seeded weights, and its inputs come from a layer that changes nothing, so that both sides find them
stored as inside a model. A time is the least of the runs; ours includes any conversion that the layer asks for.
The table gives our microseconds and ncnn's time over ours, and the ten worst by time lost come last.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import numpy as np

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.ir.tensor import Array, Shape
from layerscope.engine.results.run import Kind
from layerscope.engine.runners.ncnn.options import counterpart
from layerscope.engine.runners.registry import prepare
from layerscope.engine.runners.runner import Runner

_TURNS, _RUNS = 3, 4


class Case(NamedTuple):
    spelling: str  # the type and its parameters, as in a graph
    shapes: list[Shape]
    variant: str = ""
    outputs: int = 1

    @property
    def name(self) -> str:
        return f"{self.spelling.split()[0]} {self.variant}".strip()


def image_cases(c: int, side: int) -> Iterator[Case]:
    x, half = (c, side, side), side // 2
    for kernel, stride in ((1, 1), (3, 1), (3, 2)):
        window = f"0={c} 1={kernel} 3={stride} 4={kernel // 2} 5=1"
        yield Case(f"Convolution {window} 6={c * c * kernel**2}", [x], f"{kernel}×{kernel}/{stride}")
    for kernel, stride in ((3, 1), (3, 2), (5, 1), (7, 1)):
        window = f"0={c} 1={kernel} 3={stride} 4={kernel // 2} 5=1"
        yield Case(f"ConvolutionDepthWise {window} 6={c * kernel**2} 7={c}", [x], f"{kernel}×{kernel}/{stride}")
    yield Case(f"Deconvolution 0={c} 1=4 3=2 4=1 5=1 6={c * c * 16}", [(c, half, half)])
    yield Case(f"DeconvolutionDepthWise 0={c} 1=4 3=2 4=1 5=1 6={c * 16} 7={c}", [(c, half, half)])
    for type in ("ReLU", "Sigmoid", "TanH", "Swish", "HardSwish", "HardSigmoid", "Mish", "Clip 0=0.0 1=6.0"):
        yield Case(type, [x])
    for type in ("PReLU", "BatchNorm", "Scale", "InstanceNorm"):
        yield Case(f"{type} 0={c}", [x])
    yield Case(f"GroupNorm 0=8 1={c}", [x])
    yield Case("LRN", [x])
    yield Case("UnaryOp 0=4", [x], "square")
    yield Case("Eltwise 0=1", [x, x])
    yield Case("BinaryOp 0=0", [x, x], "alike")
    yield Case("BinaryOp 0=2", [x, (c, 1, 1)], "by channel")
    yield Case("BinaryOp 0=2", [x, (1, side, side)], "by pixel")
    yield Case("BinaryOp 0=2 1=1 2=0.5", [x], "scalar")
    yield Case("Pooling 1=2 2=2", [x], "max 2×2/2")
    yield Case("Pooling 1=3 2=2", [x], "max 3×3/2")
    yield Case("Pooling 1=5 3=2 5=1", [x], "max 5×5/1")
    yield Case("Pooling 0=1 1=2 2=2", [x], "average")
    yield Case("Pooling 0=1 4=1", [x], "global")
    yield Case("Reduction 0=3 1=0 -23303=2,1,2 4=1 5=1", [x], "of pixels")
    yield Case("Reduction 0=3 1=0 -23303=1,0 4=1 5=1", [x], "of channels")
    yield Case("Softmax 0=0 1=1", [x], "of channels")
    yield Case("Interp 0=1 1=2.0 2=2.0", [(c, half, half)], "nearest")
    yield Case("Interp 0=2 1=2.0 2=2.0", [(c, half, half)], "bilinear")
    yield Case("Concat 0=0", [x, x], "channels")
    yield Case("Concat 0=2", [x, x], "columns")
    yield Case("Slice -23300=2,-233,-233", [x], "channels", 2)
    yield Case(f"Crop 0=1 1=1 3={side - 2} 4={side - 2} 5={c}", [x])
    yield Case("Padding 0=1 1=1 2=1 3=1", [x], "zeros")
    yield Case("Padding 0=1 1=1 2=1 3=1 4=2", [x], "reflect")
    yield Case("ShuffleChannel 0=2", [x])
    yield Case("PixelShuffle 0=2", [x])
    yield Case("Permute 0=3", [x], "channels last")
    yield Case("Flatten", [x])
    yield Case(f"Reshape 0=-1 1={c // 4}", [x])


def sequence_cases(tokens: int, width: int) -> Iterator[Case]:
    x, heads = (tokens, width), (width // 64, tokens, 64)
    yield Case(f"InnerProduct 0={width} 1=1 2={width * width}", [(width,)], "vector")
    yield Case(f"InnerProduct 0={width} 1=1 2={width * width}", [x], "rows")
    yield Case(f"Gemm 3=1 5=1 6=1 8={width} 9={width} 10=-1", [x])
    yield Case("MatMul 0=1", [heads, heads])
    yield Case("SDPA", [heads] * 3)
    yield Case(f"MultiHeadAttention 0={width} 1={heads[0]} 2={width * width}", [x])
    yield Case("RotaryEmbed", [heads, (tokens, 32), (tokens, 32)])
    yield Case(f"LayerNorm 0={width}", [x])
    yield Case(f"RMSNorm 0={width}", [x], "tokens")
    yield Case("RMSNorm 0=64", [heads], "heads")
    yield Case("Softmax 0=2 1=1", [(heads[0], tokens, tokens)], "of rows")
    yield Case("GELU", [x], "erf")
    yield Case("GELU 0=1", [x], "tanh")
    yield Case("BinaryOp 0=0", [x, (1, width)], "by column")
    yield Case("Permute 0=1", [x], "matrix")
    yield Case("Permute 0=2", [heads], "heads")
    yield Case("Slice -23300=2,-233,-233 1=1", [x], "columns", 2)
    yield Case("Tile -23302=3,2,1,1", [heads])
    yield Case(f"Convolution1D 0=128 1=3 4=1 5=1 6={128 * 128 * 3}", [(128, 4 * tokens)])
    yield Case(f"Deconvolution1D 0=64 1=8 3=4 4=2 5=1 6={128 * 64 * 8}", [(128, tokens)])
    yield Case(f"LSTM 0=128 1={4 * 128 * width}", [x])
    yield Case(f"GRU 0=128 1={3 * 128 * width}", [x])


SIZES = {
    "small": [*image_cases(96, 14), *sequence_cases(32, 192)],
    "large": [*image_cases(64, 112), *sequence_cases(256, 768)],
}


def graph_of(case: Case) -> str:
    """A pooling of one cell packs an image as a convolution would. Tokens come from a layer that keeps their layout."""
    lines, (type, *params) = [], case.spelling.split()
    for n, shape in enumerate(case.shapes):
        is_image = len(shape) == 3 and shape[0] >= 64
        source = f"Pooling s{n} 1 1 x{n} a{n} 1=1" if is_image else f"ReLU s{n} 1 1 x{n} a{n}"
        lines += [f"Input i{n} 0 1 x{n}", source]
    blobs = [f"a{n}" for n in range(len(case.shapes))] + [f"y{n}" for n in range(case.outputs)]
    lines.append(" ".join([type, "timed", str(len(case.shapes)), str(case.outputs), *blobs, *params]))
    return "\n".join(["7767517", f"{len(lines)} {len(lines) + case.outputs - 1}", *lines, ""])


def layer_ms(runner: Runner, inputs: dict[str, Array]) -> float:
    """The time of the last layer, and of the conversions just before it."""
    runner.timed(inputs, times_ms := np.zeros(len(runner.steps)))
    last = first = [step.layer for step in runner.steps].index("timed")
    while runner.steps[last].kind is not Kind.LAYER:
        last += 1
    return float(times_ms[first : last + 1].sum())


def race(case: Case, config: Config, path: Path) -> tuple[float, float]:
    """Our milliseconds, and ncnn's."""
    path.write_text(graph_of(case))
    model, random = layerscope.load(path), np.random.default_rng(0)
    inputs = {f"x{n}": random.standard_normal(shape, np.float32) for n, shape in enumerate(case.shapes)}
    shapes = {blob: values.shape for blob, values in inputs.items()}
    with prepare(model, config, shapes) as ours, prepare(model, counterpart(config), shapes) as peer:
        times = [[[layer_ms(side, inputs) for _ in range(_RUNS)] for side in (ours, peer)] for _ in range(_TURNS)]
    least = np.min(times, axis=(0, 2))
    return least[0], least[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-c", "--config", default="cpu,threads=1", type=Config.parse)
    parser.add_argument("--precisions", default="fp32,bf16,fp16s", type=lambda text: text.split(","))
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of names, such as 'Pooling*'")
    options = parser.parse_args()
    columns = [f"{size}, {precision}" for size in SIZES for precision in options.precisions]
    print("| Layer |", " | ".join(columns), "|\n|---|" + "---:|" * len(columns))
    results: dict[tuple[str, str], tuple[float, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for cases in zip(*SIZES.values(), strict=True):
            if not any(fnmatch(cases[0].name, pattern) for pattern in options.only):
                continue
            configs = [replace(options.config, precision=precision) for precision in options.precisions]
            row = [race(case, config, Path(folder, "layer.param")) for case in cases for config in configs]
            results |= {(cases[0].name, column): times for column, times in zip(columns, row, strict=True)}
            print(
                f"| {cases[0].name} |", *(f"{1e3 * ours:.0f} ({peer / ours:.1f}×) |" for ours, peer in row), flush=True
            )
    means = (statistics.geometric_mean(p / o for key, (o, p) in results.items() if key[1] == x) for x in columns)
    print("| Mean |", *(f"{mean:.2f}× |" for mean in means), "\n")
    for (name, column), (ours, peer) in sorted(results.items(), key=lambda item: item[1][1] - item[1][0])[:10]:
        print(f"{name}, {column}: {1e3 * ours:.1f} µs, ncnn {1e3 * peer:.1f} µs: {peer / ours:.2f}×")


if __name__ == "__main__":
    main()
