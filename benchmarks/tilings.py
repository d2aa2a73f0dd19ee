"""Fits the Vulkan engine's model of a tiling's time to a GPU.

    python benchmarks/tilings.py measure times.jsonl [--seconds 60] [--seed 0]
    python benchmarks/tilings.py fit times.jsonl

`measure` appends the times of many tilings of random layers. `fit` prints the weights for
engine/vulkan/kernels/tiling.py, and how much slower than the best the chosen tiling is on layers left out of the fit.
"""

import argparse
import json
import random
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from layerscope.engine.config import Config
from layerscope.engine.ir.backend import Executable, Launch, Slot
from layerscope.engine.ir.layouts import Element, Layout
from layerscope.engine.ir.primitives import Convolution, Dense, Epilogue, Function, Unary, Weighted
from layerscope.engine.ir.tensor import Array, Constant, DType, Shape, Tensor, round_up
from layerscope.engine.vulkan.backend import VulkanBackend
from layerscope.engine.vulkan.instance import adapters
from layerscope.engine.vulkan.kernels import products, tiling
from layerscope.engine.vulkan.kernels.recipe import GpuKernel

CHANNELS = (16, 24, 32, 48, 64, 64, 96, 128, 128, 160, 192, 256, 256, 320, 384, 512, 512, 576, 960, 1024, 1280, 2048)
SIDES = (7, 7, 10, 13, 14, 14, 20, 28, 28, 40, 56, 56, 80, 112, 224)
CONFIGS = ["precision=fp16a"] * 6 + ["precision=fp16s"] + ["precision=fp32"] * 3
TILINGS_OF_A_LAYER, BUILDERS, FOLDS = 18, 4, 4


def random_layer(dice: random.Random) -> Weighted:
    while True:
        inputs, outputs, side, kind = *dice.choices(CHANNELS, k=2), dice.choice(SIDES), dice.random()
        kernel, stride = 1 if kind < 0.55 else 3, dice.choice((1, 1, 1, 1, 2))
        if kind > 0.95:  # a network's first layer
            inputs, outputs, side, kernel, stride = 3, min(outputs, 64), max(side, 112), dice.choice((3, 7)), 2
        if kind < 0.12:
            rows = dice.choice([(), (), (50,), (145,), (400,)])
            inputs, outputs = dice.choice((inputs, 4096)), dice.choice((outputs, 1000))
            return Dense(**_parts((*rows, inputs), (*rows, outputs), (outputs, inputs)))
        weights = (outputs, inputs, kernel, kernel)
        if 2e6 < prod(weights) * side**2 < 3e8 * kernel**2 and prod(weights) < 5e6:
            parts = _parts((inputs, side * stride, side * stride), (outputs, side, side), weights)
            return Convolution(**parts, stride=(stride, stride), pad=(kernel // 2, kernel // 2))


def _parts(x: Shape, y: Shape, weights: Shape) -> dict[str, Any]:
    values = (np.random.default_rng(0).random(weights, np.float32) - 0.5) / prod(weights[1:]) ** 0.5
    epilogue = Epilogue(Constant.of(np.ones(weights[0], np.float32)), Function(Unary.RELU))
    tensors = {"x": Tensor(x, DType.FLOAT), "y": Tensor(y, DType.FLOAT)}
    return {**tensors, "weights": Constant.of(values), "epilogue": epilogue}


def variants(backend: VulkanBackend, layer: Weighted, dice: random.Random) -> tuple[list[GpuKernel], dict[str, Any]]:
    """Kernels for the tilings that are expected to be best and for some others, and what `fit` needs of them."""
    method = dice.choice(["gemm", "gemm", "winograd23", "winograd43"])
    config = Config.parse(f"vulkan,{dice.choice(CONFIGS)}")
    config = replace(config, conv=method if config.precision == "fp32" else "gemm")
    with patch.object(products, "best_tiling", wraps=tiling.best_tiling) as asked:
        backend.choose(layer, [None], config)
    problem, capabilities = asked.call_args.args[0], backend.capabilities
    estimates = tiling.estimates(problem, "auto", capabilities)
    ranked = sorted(estimates, key=estimates.__getitem__)[: 3 * TILINGS_OF_A_LAYER]
    sure = TILINGS_OF_A_LAYER // 3
    tilings = ranked[:sure] + dice.sample(ranked[sure:], min(len(ranked[sure:]), 2 * sure))
    kernels = []
    for item in tilings:
        with patch.object(products, "best_tiling", return_value=(item, 0)):
            kernel = backend.choose(layer, [None], config)
        if not kernels:  # all store their weights alike
            stored = [(offset, encode()) for offset, encode in kernel.weights]
        kernels.append(replace(kernel, weights=tuple((offset, data.view) for offset, data in stored)))
    features = [tiling.features(problem, item, capabilities) for item in tilings]
    tried = [(*item.scheme, item.splits) for item in tilings]
    return kernels, {"problem": problem, "matrices": bool(problem.matrix), "tilings": tried, "features": features}


def build(backend: VulkanBackend, layer: Weighted, kernels: Sequence[GpuKernel]) -> Executable:
    """The first launch is one more, and absorbs the cost of starting."""
    workspace = (max(kernel.workspace_bytes for kernel in kernels),), Layout(Element.INT8)
    slots, end = [], 0
    for shape, layout in ((layer.x.shape, kernels[0].inputs[0]), (layer.y.shape, kernels[0].output), workspace):
        slots.append(Slot(shape, layout, layout.nbytes(shape), end))
        end += round_up(layout.nbytes(shape), backend.alignment)
    launches = [Launch(kernel, (slots[0],), slots[1], slots[2]) for kernel in (kernels[-1], *kernels)]
    executable = backend.build(launches, {"buffer": end}, lambda share: None)
    executable.write(slots[0], np.random.default_rng(0).standard_normal(layer.x.shape, np.float32))
    return executable


def measure(path: Path, seconds: float, seed: int) -> None:
    """Everything is compiled first: a GPU that is left waiting lowers its clock."""
    backend, dice, end = VulkanBackend(adapters()[0]), random.Random(seed), time.monotonic() + seconds
    jobs: list[tuple[dict[str, Any], Future[Executable]]] = []
    with ThreadPoolExecutor(BUILDERS) as builders:
        while time.monotonic() < end:
            layer = random_layer(dice)
            kernels, record = variants(backend, layer, dice)
            jobs.append((record, builders.submit(build, backend, layer, kernels)))
            jobs[max(0, len(jobs) - BUILDERS)][1].result()
    for _ in range(3):  # the earlier rounds warm it up
        for record, job in jobs:
            times_ms = np.zeros((9, len(record["tilings"]) + 1))
            for row in times_ms:
                job.result().run(0, len(row), row)
            record["us"] = list(np.median(times_ms, axis=0)[1:] * 1000)
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record, _ in jobs)


def fitted(layers: Sequence[tuple[Array, Array]]) -> Array:
    """Weights that are not negative, for the differences within each layer. Its faster tilings count more."""
    rows, targets = [], []
    for features, us in layers:
        importance = us.min() ** 0.5 / us**1.5
        mean = importance**2 / (importance**2).sum()
        rows.append((features - mean @ features) * importance[:, None])
        targets.append((us - mean @ us) * importance)
    matrix, target = np.vstack(rows), np.concatenate(targets)
    weights, kept = np.zeros(matrix.shape[1]), np.flatnonzero(np.abs(matrix).max(axis=0) > 1e-9)
    while (solution := np.linalg.lstsq(matrix[:, kept], target)[0]).min(initial=0) < 0:
        kept = np.delete(kept, np.argmin(solution * np.abs(matrix[:, kept]).mean(axis=0)))
    weights[kept] = solution
    return weights


def fit(path: Path) -> None:
    records = [json.loads(line) for line in path.read_text().splitlines()]
    for matrices, name in ((True, "_MATRIX_WEIGHTS"), (False, "_THREAD_WEIGHTS")):
        layers = [(np.array(r["features"], float), np.array(r["us"])) for r in records if r["matrices"] == matrices]
        if len(layers) < FOLDS:
            continue
        losses: list[float] = []
        for fold in range(FOLDS):
            weights = fitted([layer for number, layer in enumerate(layers) if number % FOLDS != fold])
            losses += [us[np.argmin(features @ weights)] / us.min() - 1 for features, us in layers[fold::FOLDS]]
        print(f"{name} = ({', '.join(f'{weight:.2g}' for weight in fitted(layers))})")
        print(f"# {len(layers)} layers; on those left out, {np.mean(losses):.1%} slower than the best tiling tried")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("measure", "fit"))
    parser.add_argument("times", type=Path)
    parser.add_argument("--seconds", type=float, default=60, help="spent compiling layers")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.action == "measure":
        measure(options.times, options.seconds, options.seed)
    else:
        fit(options.times)


if __name__ == "__main__":
    main()
