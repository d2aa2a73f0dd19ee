"""Fits the Vulkan engine's model of a tiling's time to a GPU.

    python benchmarks/tilings.py measure times.jsonl [--seconds 60] [--seed 0]
    python benchmarks/tilings.py fit times.jsonl

`measure` appends the times of many tilings of random layers. `fit` prints the weights for tiling.py and
patches.py in engine/vulkan/kernels, and how much slower than the best the chosen tiling is on layers left out of the
fit.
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
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from layerscope.engine.config import Config
from layerscope.engine.ir.backend import Executable, Launch, Slot
from layerscope.engine.ir.layouts import Element, Layout
from layerscope.engine.ir.merged import Separable
from layerscope.engine.ir.primitives import Convolution, Deconvolution, Dense, Epilogue, Function, Unary, Weighted
from layerscope.engine.ir.tensor import Array, Constant, DType, Shape, Tensor, round_up
from layerscope.engine.vulkan.backend import VulkanBackend
from layerscope.engine.vulkan.instance import adapters
from layerscope.engine.vulkan.kernels import convolution, patches, products, tiling
from layerscope.engine.vulkan.kernels.recipe import GpuKernel

CHANNELS = (16, 24, 32, 48, 64, 64, 96, 128, 128, 160, 192, 256, 256, 320, 384, 512, 512, 576, 960, 1024, 1280, 2048)
SIDES = (7, 7, 10, 13, 14, 14, 20, 28, 28, 40, 56, 56, 80, 112, 224)
LARGE_SIDES = (7, 14, 14, 20, 28, 28, 40, 56, 56, 80, 112, 135, 160, 224, 270, 320, 400, 540)
CONFIGS = ["precision=fp16a"] * 6 + ["precision=fp16s"] + ["precision=fp32"] * 3
TILINGS_OF_A_LAYER, TILINGS_BESIDE_PATCHES, BUILDERS, FOLDS = 15, 6, 6, 4
PATCHINGS_OF_A_LAYER = 13
Record = dict[str, Any]


def random_layer(dice: random.Random, matrices: bool) -> Weighted:
    """Only cooperative matrices take patches and separable convolutions."""
    makers = [_product, _product, _separable, _large_window, _large_window] if matrices else [_product]
    make = dice.choice(makers)
    while not (layer := make(dice)):
        pass
    return layer


def _product(dice: random.Random) -> Weighted | None:
    inputs, outputs, side, kind = *dice.choices(CHANNELS, k=2), dice.choice(SIDES), dice.random()
    kernel, stride = 1 if kind < 0.55 else 3, dice.choice((1, 1, 1, 1, 2))
    if kind < 0.12:
        rows = dice.choice([(), (), (50,), (145,), (400,)])
        inputs, outputs = dice.choice((inputs, 4096)), dice.choice((outputs, 1000))
        return Dense(**_parts((*rows, inputs), (*rows, outputs), (outputs, inputs)))
    size = outputs * inputs * kernel**2
    is_usual = 2e6 < size * side**2 < 3e8 * kernel**2 and size < 5e6
    return _convolution(inputs, outputs, side, kernel, stride) if is_usual else None


def _separable(dice: random.Random) -> Weighted | None:
    inputs, outputs, side = *dice.choices(CHANNELS, k=2), dice.choice(SIDES)
    if not 2e6 < inputs * outputs * side**2 < 1e8:
        return None
    first = _convolution(inputs, inputs, side, dice.choice((3, 3, 5)), dice.choice((1, 1, 2)), groups=inputs)
    return Separable(**_parts(first.y.shape, (outputs, side, side), (outputs, inputs, 1, 1)), depthwise=first)


def _large_window(dice: random.Random) -> Weighted | None:
    inputs, outputs, side, kind = *dice.choices(CHANNELS[:16], k=2), dice.choice(LARGE_SIDES), dice.random()
    kernel, stride = dice.choice([(3, 1), (3, 1), (3, 1), (3, 2), (3, 2), (2, 2), (5, 1)])
    if kind < 0.25:  # a network's first layer
        inputs, outputs, side = 3, min(outputs, 64), max(side, 112)
        kernel, stride = dice.choice([(3, 1), (3, 2), (3, 2), (7, 2), (9, 1)])
    elif kind < 0.33:  # and its last
        outputs, kernel, stride = 3, dice.choice((3, 3, 7)), 1
    if max(inputs * stride**2, outputs) * side**2 > 2e7 or inputs * outputs * (kernel * side) ** 2 > 2e10:
        return None
    if kind > 0.85:
        outputs, kernel = dice.choice([(3, 4), (outputs // 4, 4), (outputs // 4, 2), (outputs // 4, 2)])
        parts = _parts((inputs, side, side), (outputs, 2 * side, 2 * side), (outputs, inputs, kernel, kernel))
        return Deconvolution(**parts, stride=(2, 2), trim=(kernel // 2 - 1, kernel // 2 - 1))
    return _convolution(inputs, outputs, side, kernel, stride)


def _convolution(inputs: int, outputs: int, side: int, kernel: int, stride: int, groups: int = 1) -> Convolution:
    x, weights, pad = (inputs, side * stride, side * stride), (outputs, inputs // groups, kernel, kernel), kernel - 1
    parts = _parts(x, (outputs, side, side), weights)
    return Convolution(**parts, groups=groups, stride=(stride, stride), pad=(pad // 2, pad // 2))


def _parts(x: Shape, y: Shape, weights: Shape) -> dict[str, Any]:
    values = (np.random.default_rng(0).random(weights, np.float32) - 0.5) / prod(weights[1:]) ** 0.5
    epilogue = Epilogue(Constant.of(np.ones(weights[0], np.float32)), Function(Unary.RELU))
    tensors = {"x": Tensor(x, DType.FLOAT), "y": Tensor(y, DType.FLOAT)}
    return {**tensors, "weights": Constant.of(values), "epilogue": epilogue}


def variants(
    backend: VulkanBackend, layer: Weighted, config: Config, dice: random.Random
) -> tuple[list[GpuKernel], Record]:
    """Kernels for the tilings that are expected to be best and some others, then for all patches that fit."""
    capabilities = backend.capabilities

    def kernel(tiled: tiling.Tiling, patched: patches.Patches | None = None) -> GpuKernel:
        with (
            patch.object(products, "best_tiling", return_value=(tiled, 0)),
            patch.object(convolution, "best_patches", return_value=patched and (patched, -1)),
        ):
            return backend.choose(layer, [None], config)

    with (
        patch.object(products, "best_tiling", wraps=tiling.best_tiling) as asked,
        patch.object(convolution, "best_patches", return_value=None) as asked_patches,
    ):
        backend.choose(layer, [None], config)
    problem = asked.call_args.args[0]
    patchings = patches.fitting(*asked_patches.call_args.args) if asked_patches.called else []
    estimates, count = (
        tiling.estimates(problem, "auto", capabilities),
        TILINGS_BESIDE_PATCHES if patchings else TILINGS_OF_A_LAYER,
    )
    ranked, sure = sorted(estimates, key=estimates.__getitem__)[: 3 * count], count // 3
    if patchings:  # those that are far too large or small tell little
        times = {item: item.estimate(capabilities) for item in patchings}
        patchings = sorted(patchings, key=times.__getitem__)[:PATCHINGS_OF_A_LAYER]
    tilings = ranked[:sure] + dice.sample(ranked[sure:], min(len(ranked[sure:]), count - sure))

    kernels = [kernel(item) for item in tilings]
    stored = tuple((offset, encode().view) for offset, encode in kernels[0].weights)  # all store their weights alike
    kernels = [replace(item, weights=stored) for item in kernels] + [kernel(tilings[0], item) for item in patchings]
    return kernels, {
        "problem": problem,
        "matrices": bool(problem.matrix),
        "tilings": [(*item.scheme, item.splits) for item in tilings],
        "features": [tiling.features(problem, item, capabilities) for item in tilings],
        "patches": [(item.size, item.scheme) for item in patchings],
        "patch_features": [item.features(capabilities) for item in patchings],
    }


def build(backend: VulkanBackend, layer: Weighted, kernels: Sequence[GpuKernel]) -> Executable:
    """The first launch is one more, and absorbs the cost of starting."""
    workspace, x = ((max(kernel.workspace_bytes for kernel in kernels),), Layout(Element.INT8)), layer.inputs[0]
    slots, end = [], 0
    for shape, layout in ((x.shape, kernels[0].inputs[0]), (layer.y.shape, kernels[0].output), workspace):
        slots.append(Slot(shape, layout, layout.nbytes(shape), end))
        end += round_up(layout.nbytes(shape), backend.alignment)
    launches = [Launch(kernel, (slots[0],), slots[1], slots[2]) for kernel in (kernels[-1], *kernels)]
    executable = backend.build(launches, {"buffer": end}, lambda share: None)
    executable.store(slots[0], np.resize(np.random.default_rng(0).standard_normal(100_003, np.float32), x.shape))
    return executable


def measure(path: Path, seconds: float, seed: int, configs: Sequence[str]) -> None:
    """Everything is compiled first: a GPU that is left waiting lowers its clock."""
    backend, dice, end = VulkanBackend(adapters()[0]), random.Random(seed), time.monotonic() + seconds
    jobs: list[tuple[Record, Future[Executable]]] = []
    with ThreadPoolExecutor(BUILDERS) as builders:
        while time.monotonic() < end:
            config = Config.parse(f"vulkan,conv=gemm,{dice.choice(configs)}")
            if config.precision == "fp32":
                config = replace(config, conv=dice.choice(["gemm", "gemm", "winograd23", "winograd43"]))
            layer = random_layer(dice, matrices=config.precision != "fp32" and bool(backend.capabilities.matrices))
            kernels, record = variants(backend, layer, config, dice)
            jobs.append((record, builders.submit(build, backend, layer, kernels)))
            jobs[max(0, len(jobs) - BUILDERS)][1].result()
    for _ in range(2):  # the first round warms it up
        for record, job in jobs:
            times_ms = np.zeros((7, len(record["tilings"]) + len(record["patches"]) + 1))
            for row in times_ms:
                job.result().run(0, len(row), row)
            us = list(np.median(times_ms, axis=0)[1:] * 1000)
            record["us"], record["patch_us"] = us[: len(record["tilings"])], us[len(record["tilings"]) :]
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record, _ in jobs)


class Timed(NamedTuple):
    """The variants of one layer. `known` is the part of each one's estimate that is not being fitted."""

    features: Array
    us: Array
    known: Array | float = 0.0

    def loss(self, weights: Array) -> float:
        """How much slower than the best variant the one is that these weights choose."""
        return float(self.us[np.argmin(self.features @ weights + self.known)] / self.us.min() - 1)


def fitted(layers: Sequence[Timed]) -> Array:
    """Weights that are not negative, for the differences within each layer. Its faster variants count more."""
    rows, targets = [], []
    for features, us, known in layers:
        importance = us.min() ** 0.5 / us**1.5
        mean = importance**2 / (importance**2).sum()
        rows.append((features - mean @ features) * importance[:, None])
        targets.append((us - known - mean @ (us - known)) * importance)
    matrix, target = np.vstack(rows), np.concatenate(targets)
    weights, kept = np.zeros(matrix.shape[1]), np.flatnonzero(np.abs(matrix).max(axis=0) > 1e-9)
    while (solution := np.linalg.lstsq(matrix[:, kept], target)[0]).min(initial=0) < 0:
        kept = np.delete(kept, np.argmin(solution * np.abs(matrix[:, kept]).mean(axis=0)))
    weights[kept] = solution
    return weights


def reported(name: str, layers: Sequence[Timed]) -> Array | None:
    """Fits and prints one model's weights, if there are enough layers."""
    if len(layers) < FOLDS:
        return None
    losses: list[float] = []
    for fold in range(FOLDS):
        weights = fitted([layer for number, layer in enumerate(layers) if number % FOLDS != fold])
        losses += [layer.loss(weights) for layer in layers[fold::FOLDS]]
    weights = fitted(layers)
    print(f"{name} = ({', '.join(f'{weight:.2g}' for weight in weights)})")
    print(f"# {len(layers)} layers; on those left out, {np.mean(losses):.1%} slower than the best variant tried")
    return weights


def beside_best_tiling(record: Record, matrix_weights: Array) -> Timed:
    """A layer's patches, and last the tiling that they compete with. That puts both estimates on one scale."""
    estimates = np.array(record["features"]) @ matrix_weights
    features = np.pad(np.array(record["patch_features"], float), [(0, 1), (0, 0)])
    known = np.append(np.zeros(len(record["patches"])), estimates.min())
    return Timed(features, np.append(record["patch_us"], record["us"][estimates.argmin()]), known)


def fit(path: Path) -> None:
    records = [json.loads(line) for line in path.read_text().splitlines()]
    tiled: dict[bool, list[Timed]] = {True: [], False: []}
    for record in records:
        tiled[record["matrices"]].append(Timed(np.array(record["features"], float), np.array(record["us"])))
    reported("_THREAD_WEIGHTS", tiled[False])
    if (weights := reported("_MATRIX_WEIGHTS", tiled[True])) is not None:
        reported("_PATCH_WEIGHTS", [beside_best_tiling(record, weights) for record in records if record["patches"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=("measure", "fit"))
    parser.add_argument("times", type=Path)
    parser.add_argument("--seconds", type=float, default=60, help="spent compiling layers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--configs", nargs="+", default=CONFIGS, help="drawn from for each layer")
    options = parser.parse_args()
    if options.action == "measure":
        measure(options.times, options.seconds, options.seed, options.configs)
    else:
        fit(options.times)


if __name__ == "__main__":
    main()
