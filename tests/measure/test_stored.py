"""The native statistics and conversions, against NumPy."""

import itertools

import numpy as np
import pytest

from layerscope.engine.ir.layouts import Element, Layout, decode, encode, narrow, widen
from layerscope.engine.ir.stored import Stored, convert_into, plain, sums, survey

FLOATS = (Element.FP32, Element.FP16, Element.BF16)
LAYOUTS = [Layout(element, pack) for element in FLOATS for pack in (1, 4, 8, 16)]
ODD = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, 3e-8, 6e-5, 2**-14, 65504, 65520, 1e30, -3e38])


def values(dice, shape, odd):
    found = (dice.standard_normal(shape) * 10.0 ** dice.integers(-7, 3, shape)).astype(np.float32)
    found.flat[dice.integers(0, found.size, odd)] = dice.choice(ODD, odd)
    return found


def stored(array, layout):
    """With NaN in its padding, as an engine may leave it."""
    padded = np.full((layout.groups(array.shape) * layout.pack, *array.shape[1:]), np.nan, np.float32)
    padded[: len(array)] = array
    raw = encode(padded, layout)
    return Stored(raw, array.shape, layout), decode(raw, array.shape, layout)


def surveyed(x):
    sizes = np.abs(x[np.isfinite(x)].astype(np.float64))
    return sizes.max(initial=0), x.size - sizes.size, np.count_nonzero((sizes > 0) & (sizes < 2**-14))


def summed(a, b):
    finite = np.isfinite(a) & np.isfinite(b)
    shared = np.array_equal(a[~finite], b[~finite], equal_nan=True)
    a, b = a[finite].astype(np.float64), b[finite].astype(np.float64)
    return np.abs(a - b).max(initial=0) if shared else np.inf, (a - b) @ (a - b), a @ a, b @ b, a @ b


@pytest.mark.parametrize("shape", [(1,), (7,), (16,), (1, 300), (3, 5, 7), (32, 270), (18, 1, 1), (37, 70, 90)])
def test_any_two_layouts_give_numpys_figures(shape):
    dice, pairs = np.random.default_rng(sum(shape)), list(itertools.product(LAYOUTS, repeat=2))
    for first, second in pairs[:: 1 if np.prod(shape) < 1000 else 13]:
        odd = dice.choice([0, 20])
        x = values(dice, shape, odd)
        y = x * np.float32(0.999) if dice.random() < 0.7 else values(dice, shape, odd)
        (a, plain_a), (b, plain_b) = stored(x, first), stored(y, second)
        assert survey(Stored(a.raw, shape, first)) == survey(plain_a) == surveyed(plain_a)
        assert sums(a, b) == pytest.approx(summed(plain_a, plain_b), rel=1e-9, abs=0)
        assert (a.survey, b.survey) == (surveyed(plain_a), surveyed(plain_b))
        np.testing.assert_array_equal(plain(a), plain_a)
        if first != second:
            found, expected = convert_into(b, a).raw, encode(plain_a, second)
            whole = (second.groups(shape) * second.pack, *shape[1:])
            np.testing.assert_array_equal(decode(found, whole, second), decode(expected, whole, second))


def test_every_half_is_read_and_every_tie_is_rounded_as_numpy_does():
    halves, layout = np.arange(1 << 16, dtype=np.uint16).view(np.float16), Layout(Element.FP16)
    np.testing.assert_array_equal(plain(Stored(halves.view(np.uint8), halves.shape, layout)), halves)
    ordered = np.sort(halves[np.isfinite(halves)]).astype(np.float32)
    ties = (ordered[1:] + ordered[:-1]) / 2
    for x in (ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)):
        found = convert_into(Stored(np.empty(2 * x.size, np.uint8), x.shape, layout), x)
        np.testing.assert_array_equal(found.raw, x.astype(np.float16).view(np.uint8))


@pytest.mark.parametrize("element", [Element.FP16, Element.BF16])
def test_a_large_array_is_narrowed_and_widened_as_its_rows_are(element):
    x = values(np.random.default_rng(0), (300, 70), 50).T
    narrowed = narrow(x, element)
    np.testing.assert_array_equal(narrowed, [narrow(row, element) for row in x])
    np.testing.assert_array_equal(widen(narrowed, element), [widen(row, element) for row in narrowed])


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float16, np.float64])
def test_other_types_lose_nothing(dtype):
    top = 2**30 if np.dtype(dtype).itemsize > 2 else 127
    a = np.random.default_rng(0).integers(-top - 1, top, (9, 50)).astype(dtype).T
    assert survey(a) == surveyed(a)
    assert sums(a, a + 1) == pytest.approx(summed(a, a + 1), rel=1e-12)
