"""Races a language model's decoder against ncnn: a prefill, and then one token with the caches that it left.

    python benchmarks/decoder.py GRAPH [-c cpu,threads=2,fuse=on] [--tokens 256] [--widths 1024,64]

The graph is one of those in ncnn's benchmark/models/llm. Its inputs are the tokens' features, a mask, the cosines and
sines of their positions, and the caches. ncnn has its caches in place before its clock starts, as in an application.
Our time includes taking them from host arrays, which is also printed alone.
"""

import argparse
from pathlib import Path

import numpy as np
from race import TOLERANCES, relative_error

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.ir.tensor import Array
from layerscope.engine.measure.sampler import sample
from layerscope.engine.model.graph import Model
from layerscope.engine.model.shapes import caches, infer
from layerscope.engine.results.run import Kind
from layerscope.engine.runners.ncnn.options import counterpart
from layerscope.engine.runners.registry import prepare
from layerscope.engine.runners.runner import shapes_of


def made_up(model: Model, earlier: int, tokens: int, features: int, angles: int) -> dict[str, Array]:
    random, positions = np.random.default_rng(0), np.arange(earlier + tokens, dtype=np.float32)
    turns = np.outer(positions[earlier:], np.geomspace(1, 1e-4, angles, dtype=np.float32))
    mask = np.where(positions <= positions[earlier:, None], np.float32(0), np.float32(-1e4))
    values = random.standard_normal((tokens, features), np.float32), mask, np.cos(turns), np.sin(turns)
    inputs = dict(zip(model.inputs, values, strict=False)) | dict.fromkeys(caches(model), np.empty(0, np.float32))
    shapes = infer(model, shapes_of(inputs) | {model.inputs[1]: (tokens, tokens)}).shapes
    for layer in (layer for layer in model.layers if earlier and layer.op.cache_inputs):
        for past, (heads, _, width) in zip(layer.inputs[-2:], map(shapes.get, layer.outputs[1:]), strict=True):
            inputs[past] = random.standard_normal((heads, earlier, width), np.float32)
    return inputs


def race(label: str, model: Model, config: Config, inputs: dict[str, Array], runs: int) -> Array:
    head, shapes = model.layers[-1].outputs[0], shapes_of(inputs)
    with prepare(model, config, shapes, [head]) as ours, prepare(model, counterpart(config), shapes, [head]) as peer:
        if (
            not (error := relative_error(ours.run(inputs)[head], peer.run(inputs)[head]))
            <= TOLERANCES[config.precision]
        ):
            raise SystemExit(f"The {label} does not agree with ncnn's: the relative error is {error:.1e}.")
        times = np.array([np.median(timing.samples_ms) for timing in sample([ours, peer], inputs, runs=runs)])
        ours.run(inputs, steps_ms := np.zeros(len(ours.steps)))
        taking = steps_ms[[step.kind in (Kind.UPLOAD, Kind.CONVERT) for step in ours.steps]].sum()
    print(
        f"{label}: {times[0]:.1f} ms ({taking:.1f} for its inputs), ncnn {times[1]:.1f} ms: {times[1] / times[0]:.2f}×"
    )
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graph", type=Path)
    parser.add_argument("-c", "--config", default="cpu,fuse=on", type=Config.parse)
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--widths", default="1024,64", help="of a token's features, and of its cosines")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    model, widths = layerscope.load(options.graph), list(map(int, options.widths.split(",")))
    steps = {"prefill": (0, options.tokens), "decoding": (options.tokens, 1)}
    ours, peer = sum(race(x, model, options.config, made_up(model, *steps[x], *widths), options.runs) for x in steps)
    print(f"both: {peer / ours:.2f}×")


if __name__ == "__main__":
    main()
