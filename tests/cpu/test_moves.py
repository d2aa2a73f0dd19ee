"""Moves are exact, whatever the packing and the type."""

import random
from itertools import product
from math import prod

import numpy as np
import pytest
from cpu_direct import run_kernel, run_primitive
from cpu_matrix import ISAS, sampled

from layerscope.engine.config import Config
from layerscope.engine.cpu import open_backend
from layerscope.engine.ir.layouts import Element, Layout
from layerscope.engine.ir.primitives import Border, Concat, Copy, Pad
from layerscope.engine.ir.tensor import DType, Tensor

pytestmark = pytest.mark.parametrize("isa", ISAS)
PACKS = (1, 4, 8, 16)
_MODES = {Border.CONSTANT: "constant", Border.EDGE: "edge", Border.REFLECT: "reflect"}


def values(rng, shape, dtype):
    """Integers over their whole range; floats that every precision holds."""
    limit = 2**31 if dtype is DType.INT32 else 128
    return np.random.default_rng(rng.getrandbits(32)).integers(-limit, limit, shape).astype(dtype.numpy)


def draws(isa, count):
    for turn in range(count):
        rng = random.Random(f"{isa} {turn}")
        dtype = rng.choice([DType.FLOAT, DType.FLOAT, DType.INT8, DType.INT32])
        precision, pack = rng.choice(["fp32", "fp16s"]), rng.choice(["auto", "auto", "4", "16"])
        shape = (rng.choice([1, 3, 8, 12, 16, 21, 36]), *(rng.choice([1, 2, 4, 6, 9]) for _ in range(rng.randrange(4))))
        layout = Layout(Element.of(dtype, precision), rng.choice(PACKS) if shape[0] > 1 else 1)
        config = f"cpu,isa={isa},precision={precision},pack={pack},threads={rng.randint(1, 3)}"
        yield rng, values(rng, shape, dtype), dtype, layout, config


def divisor(rng, number):
    return rng.choice([n for n in range(1, number + 1) if number % n == 0])


def test_every_conversion(isa):
    config = Config.parse(f"cpu,isa={isa}")
    backend, x = open_backend(config), values(random.Random(0), (21, 5, 7), DType.FLOAT)
    layouts = [Layout(*pair) for pair in product((Element.FP32, Element.FP16, Element.BF16), PACKS)]
    for source, target in product(layouts, repeat=2):
        found = run_kernel(backend, backend.convert(x.shape, source, target, config), [x], x.shape)
        np.testing.assert_array_equal(found, x, err_msg=f"{source} to {target}")


@sampled(2)
def test_any_strided_copy(isa, step):
    for rng, x, dtype, layout, config in draws(isa, 400 // step):
        parts = [part for n in x.shape for first in [divisor(rng, n)] for part in (first, n // first)]
        cells = np.arange(x.size).reshape(parts)
        if rng.random() < 0.6:
            order = list(range(cells.ndim))
            start = rng.randrange(cells.ndim - 1)
            order[start:] = rng.sample(order[start:], cells.ndim - start)
            cells = cells.transpose(order)
        axis = rng.randrange(cells.ndim)
        cells = cells[(slice(None),) * axis + (rng.choice([slice(None), slice(None, None, -1), slice(-2, None)]),)]
        outer = prod(cells.shape[: rng.randint(1, cells.ndim)])
        y = Tensor((outer, cells.size // outer), dtype)
        strides = tuple(stride // cells.itemsize for stride in cells.strides)
        copy = Copy(x=Tensor(x.shape, dtype), y=y, extents=cells.shape, strides=strides, offset=int(cells.flat[0]))
        found = run_primitive(copy, [x], config, [layout])
        np.testing.assert_array_equal(found, x.ravel()[cells].reshape(y.shape), err_msg=f"{copy} {layout} {config}")


def test_any_padding(isa):
    for rng, x, dtype, layout, config in draws(isa, 100):
        border = rng.choice(list(Border))
        pads = [[rng.choice([0, 0, 1, 3, 8]) for _ in range(2)] for _ in x.shape]
        wanted = np.pad(x, pads, _MODES[border], **({"constant_values": 7} if border is Border.CONSTANT else {}))
        sides = {"x": Tensor(x.shape, dtype), "y": Tensor(wanted.shape, dtype)}
        pad = Pad(**sides, before=tuple(before for before, _ in pads), border=border, value=7.0)
        np.testing.assert_array_equal(run_primitive(pad, [x], config, [layout]), wanted, f"{pad} {layout} {config}")


def test_any_concatenation(isa):
    for rng, x, dtype, layout, config in draws(isa, 100):
        axis = rng.randrange(x.ndim)
        parts = [x, values(rng, (*x.shape[:axis], rng.randint(2, 20), *x.shape[axis + 1 :]), dtype), x]
        wanted = np.concatenate(parts, axis)
        concat = Concat(
            parts=tuple(Tensor(part.shape, dtype) for part in parts), axis=axis, y=Tensor(wanted.shape, dtype)
        )
        found = run_primitive(concat, parts, config, [layout, Layout(layout.element, rng.choice(PACKS)), layout])
        np.testing.assert_array_equal(found, wanted, err_msg=f"{concat} {layout} {config}")
