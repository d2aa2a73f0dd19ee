"""Seeded graphs that mix what the planner treats specially: fusion, views, masks and fall-backs."""

import random

import numpy as np
import pytest
from graphs import conv, graph, noise, source

import layerscope
from layerscope.engine.measure.difference import difference

SHAPE = (8, 5, 6)
CONFIGS = ["cpu", "cpu,fuse=on", "cpu,fuse=on,pack=1", "cpu,fuse=on,pack=8,reuse=off", "cpu,fuse=on,pack=4"]


class Halve(layerscope.CustomLayer):
    def forward(self, x):
        return x / 2


def random_graph(seed):
    choose = random.Random(seed)
    channels, lines = {"x": SHAPE[0]}, [source(SHAPE)]
    for number in range(14):
        x = choose.choice(list(channels)[-2:] if choose.random() < 0.8 else list(channels))
        y, c = f"n{number}", channels[x]
        twin = choose.choice([blob for blob in channels if channels[blob] == c])
        other, width = choose.choice(list(channels)), choose.choice([3, 4, 8, 16, 32])
        mask = choose.choice(["", "", "", "", "", "31=16", "31=3"])
        padded = f"Convolution {y} {y}p>{y} 0={width} 1=3 5=1 6={9 * c * width}"
        constant = choose.choice([f"0=1 1=1 2={c}", f"0=6 1=5 2={c}", "0=6 1=1 2=1"])
        new, channels[y] = choose.choice(
            [
                *[([conv(y, x, c, width, choose.choice([1, 3]), mask)], width)] * 4,
                ([f"ReLU {y} {x}>{y} {mask}"], c),
                ([f"ConvolutionDepthWise {y} {x}>{y} 0={c} 1=3 4=1 6={9 * c} 7={c}"], c),
                ([f"MemoryData {y}m >{y}m {constant}", f"BinaryOp {y} {y}m,{x}>{y} 0={choose.randrange(3)}"], c),
                ([f"BatchNorm {y} {x}>{y} 0={c}"], c),
                ([f"BinaryOp {y} {x}>{y} 0=2 1=1 2=0.5"], c),
                ([f"BinaryOp {y} {x},{twin}>{y} 0=0"], c),
                ([f"Eltwise {y} {twin},{x}>{y} 0=1"], c),
                ([f"Sigmoid {y}g {x}>{y}g", f"BinaryOp {y} {x},{y}g>{y} 0=2"], c),
                ([f"Padding {y}p {x}>{y}p 0=2 1=0 2=1 3=1", padded], width),
                *[([f"Concat {y} {x},{other}>{y} 0=0"], c + channels[other])] * 2,
                ([f"Slice {y} {x}>{y}a,{y} -23300=2,{c // 2},-233"], c - c // 2)
                if c > 1
                else ([f"TanH {y} {x}>{y}"], c),
                ([f"Reshape {y}r {x}>{y}r 0=-1", f"Reshape {y} {y}r>{y} 0=6 1=5 2={c}"], c),
                ([f"Split {y} {x}>{y}a,{y}"], c),
                ([f"Halve {y} {x}>{y}"], c),
            ]
        )
        lines += new
    return lines


def check(folder, seed, config):
    model = graph(folder, *random_graph(seed), plugins=[Halve])
    inputs = {"x": noise(SHAPE, seed)}
    expected = layerscope.prepare(model, "reference").run(inputs)
    with layerscope.prepare(model, config) as runner:
        runner.run({"x": np.full(SHAPE, np.nan, np.float32)})  # nothing may survive into the next run
        found = runner.run(inputs)
    assert {blob: difference(found[blob], expected[blob]).rel_error < 1e-4 for blob in expected} == dict.fromkeys(
        expected, True
    )
    (run,) = layerscope.profile(model, inputs, config, runs=1).runs
    assert run.output_error < 1e-4
    assert [step.layer for step in run.steps if max(step.rel_error or 0, step.local_rel_error or 0) > 1e-4] == []
    assert [step.layer_index for step in run.steps if step.kind == "layer"] == list(range(len(model.layers)))


@pytest.mark.parametrize("seed", range(40))
def test_cpu_plans_agree_with_the_reference(tmp_path, seed):
    check(tmp_path, seed, CONFIGS[seed % len(CONFIGS)])


@pytest.mark.parametrize(("seed", "options"), list(enumerate(["", ",fuse=on", ",fuse=on,storage=image"] * 2)))
def test_vulkan_plans_agree_with_the_reference(tmp_path, seed, options):
    check(tmp_path, seed, f"vulkan{options}")


@pytest.mark.exhaustive
@pytest.mark.parametrize("config", [*CONFIGS, "vulkan,fuse=on", "vulkan,fuse=on,pack=8,storage=image"])
def test_many_more_plans(tmp_path, config):
    for seed in range(100, 200 if config.startswith("cpu") else 130):
        check(tmp_path, seed, config)
