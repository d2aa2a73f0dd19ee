"""An optimized model serves every size that its original does. Each axis of each input is varied by itself."""

import random
from math import prod

import numpy as np
import pytest
from cases import CASES
from formats.tiny import run
from graphs import noise, write_graph

from layerscope.engine.formats.load import load
from layerscope.engine.improve.optimizer import optimized
from layerscope.engine.improve.optimizer.extents import proven_extents
from layerscope.engine.model.shapes import fits, infer


def variations(shapes):
    """The shapes with one extent of one input changed; and with that axis of all inputs, which may have to agree."""
    for blob, shape in shapes.items():
        for axis, extent in enumerate(shape):
            for other in sorted({1, 2, extent + 1, 2 * extent, 3 * extent, *shape} - {extent}):
                yield {**shapes, blob: (*shape[:axis], other, *shape[axis + 1 :])}
                if len(shapes) > 1:
                    yield {name: (*x[:axis], other, *x[axis + 1 :])[: len(x)] for name, x in shapes.items()}


def assert_extents_hold(model, shapes):
    proven = proven_extents(model, infer(model, shapes).shapes)
    for varied in (shapes, *variations(shapes)):
        if (inference := infer(model, varied)).problems:
            continue
        values = {}
        for blob, extents in proven.items():
            if extents:
                assert len(extents) == len(inference.shapes[blob]), (blob, varied)
            for extent, real in zip(extents, inference.shapes.get(blob, ()), strict=False):
                assert real % extent.factor == 0, (blob, varied)
                if len(extent.unknowns) == 1:
                    values.setdefault(extent.unknowns[0], real // extent.factor)
                if values.keys() >= set(extent.unknowns):
                    assert real == extent.factor * prod(map(values.get, extent.unknowns)), (blob, varied)


def assert_serves_all_sizes(model, shapes):
    """Returns the optimized model."""
    better = optimized(model, shapes).model
    for varied in (shapes, *variations(shapes)):
        if fits(model, varied):
            assert fits(better, varied), varied
            inputs = {blob: noise(shape, seed) for seed, (blob, shape) in enumerate(varied.items())}
            wanted, found = run(model, inputs), run(better, inputs)
            for blob in model.outputs:
                assert found[blob].shape == wanted[blob].shape, (blob, varied)
                np.testing.assert_allclose(found[blob], wanted[blob], 1e-3, 1e-3, err_msg=str(varied))
    return better


def test_what_is_proven_of_each_layer_type_holds():
    for case in CASES:
        assert_extents_hold(case.model, case.shapes)


SCALED = "BinaryOp t x>t 0=2 1=1 2=0.125"


@pytest.mark.parametrize(
    ("shapes", "lines"),
    [
        ({"x": (1, 8), "z": (1, 8)}, [SCALED, "BinaryOp y t,z>y"]),
        ({"x": (4, 5, 6)}, [SCALED, "BinaryOp y t>y 0=1 1=1 2=1.0"]),
        ({"x": (4, 5, 6)}, ["Squeeze s x>s 2=1", "TanH y s>y"]),
        ({"x": (4, 5, 6)}, ["Reshape r x>r 0=0 1=-1 2=4", "TanH y r>y"]),
        ({"x": (4, 5, 6), "z": (4,)}, ["Reshape r z>r 0=1 1=1 2=-1", "BinaryOp y x,r>y 0=2"]),
        ({"x": (4, 5, 4)}, ["MemoryData m >m 0=4", SCALED, "BinaryOp y t,m>y 0=2"]),
        ({"x": (2, 2)}, ["InnerProduct c x>c 0=3 2=12", "Flatten f c>f", "TanH y f>y"]),
        ({"x": (2, 5, 6, 3)}, ["Squeeze s x>s 2=1", "Reduction y s>y 0=3 1=0 -23303=2,1,2 5=1"]),
    ],
    ids=lambda value: "-".join(line.split()[0] for line in value) if isinstance(value, list) else "",
)
def test_what_holds_at_one_size_is_not_relied_on(tmp_path, shapes, lines):
    model = load(write_graph(tmp_path / "net.param", *(f"Input {blob} >{blob}" for blob in shapes), *lines))
    assert len(assert_serves_all_sizes(model, shapes).layers) == len(model.layers)


def random_step(dice, y, x, other, shape):
    """The lines of a step from `x` to `y`, with sizes that suit `shape` and are often idle at just that one."""
    channels, named = shape[0], dict(zip((0, 1, 2), shape[::-1], strict=False))
    target = {id: dice.choice([extent, extent, 0]) for id, extent in named.items()} | {dice.choice(list(named)): -1}
    axis = dice.randrange(len(shape))
    return dice.choice(
        [
            *[[f"BinaryOp {y} {x}>{y} 0={dice.randrange(3)} 1=1 2=0.7"]] * 4,
            *[[f"BinaryOp {y} {x},{other}>{y} 0={dice.choice([0, 0, 2])}"]] * 3,
            [f"MemoryData {y}m >{y}m 0={channels}", f"BinaryOp {y} {x},{y}m>{y} 0={dice.randrange(3)}"],
            [f"MemoryData {y}m >{y}m 0=1 1=1 2={dice.choice([1, channels])}", f"BinaryOp {y} {y}m,{x}>{y}"],
            [f"{dice.choice(['BatchNorm', 'Scale', 'Bias'])} {y} {x}>{y} 0={channels}"],
            [f"Convolution {y} {x}>{y} 0=2 1=1 3={dice.choice([1, 2])} 6={2 * channels}"],
            [f"Convolution {y} {x}>{y} 0={channels} 1=3 4=1 6={9 * channels**2}"],
            [f"InnerProduct {y} {x}>{y} 0=2 2={2 * dice.choice([shape[-1], prod(shape)])}"],
            *[[f"Reshape {y} {x}>{y} " + " ".join(f"{id}={extent}" for id, extent in target.items())]] * 2,
            [f"Reshape {y}r {x}>{y}r 0=1 1=1 2=-1", f"BinaryOp {y} {other},{y}r>{y} 0=2"],
            [f"Squeeze {y} {x}>{y} -23303=1,{axis}"],
            [f"ExpandDims {y} {x}>{y} -23303=1,{axis}"],
            [f"Flatten {y} {x}>{y}"],
            [f"Permute {y} {x}>{y} 0={dice.randrange(4)}"],
            [f"Pooling {y} {x}>{y} {dice.choice(['4=1', '1=1', '1=1 2=2', '7=1 8=2'])}"],
            [f"Reduction {y} {x}>{y} 0=3 1=0 -23303=1,{axis} 4={dice.randrange(2)} 5=1"],
            [f"Concat {y} {x},{other}>{y} 0={axis}"],
            [f"Slice {y} {x}>{y}s,{y} -23300=2,1,-233 1={axis}"],
            [f"Padding {y} {x}>{y} 0={dice.randrange(2)} 2={dice.randrange(2)}"],
            [f"Interp {y} {x}>{y} 0=1 {dice.choice(['1=1.0 2=2.0', '3=2 4=2'])}"],
            [f"TanH {y} {x}>{y}"],
        ]
    )


def random_model(path, seed):
    """A model of two inputs, and shapes that fit it."""
    dice = random.Random(seed)
    shapes = {"x": tuple(dice.choice([1, 2, 2, 3]) for _ in range(dice.choice([1, 2, 3, 3])))}
    shapes["z"] = dice.choice([shapes["x"], shapes["x"][:1]])
    lines, blobs, known = ["Input x >x", "Input z >z"], ["z", "x"], shapes
    for step in range(14):
        x = dice.choice(blobs[-1:] * 8 + blobs)
        more = random_step(dice, f"n{step}", x, dice.choice(blobs), known[x])
        model = load(write_graph(path, *lines, *more))
        if not model.errors and not (inference := infer(model, shapes)).problems:
            lines, blobs, known = [*lines, *more], [*blobs, f"n{step}"], inference.shapes
    return load(write_graph(path, *lines)), shapes


@pytest.mark.parametrize("seeds", [range(120), pytest.param(range(120, 1500), marks=pytest.mark.exhaustive)])
def test_random_graphs_serve_every_size(tmp_path, seeds):
    saved = 0
    for seed in seeds:
        model, shapes = random_model(tmp_path / "net.param", seed)
        assert_extents_hold(model, shapes)
        better = assert_serves_all_sizes(model, shapes)
        saved += len(model.layers) - sum(layer.type != "Split" for layer in better.layers)
    assert saved > len(seeds) / 2
