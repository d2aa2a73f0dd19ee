"""The bounds of the vector maths, and checks that can run on any build."""

import math

import numpy as np
from cpu_direct import run_function

from layerscope.engine.ir.layouts import Element, narrow, widen
from layerscope.engine.ir.primitives import IDENTITY, Function, Unary
from layerscope.engine.ir.tensor import DType

ULP = 2.0**-23
TINY = 2.0**-125  # subnormal results are flushed to zero
_erf, _erfc = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc))


def _sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


# The exact function, and the bounds of the relative and the absolute error; a result must meet one of them.
BOUNDS = {
    Unary.EXP: (np.exp, 2 * ULP, TINY),
    Unary.EXPM1: (np.expm1, 3 * ULP, TINY),
    Unary.LOG: (np.log, 3 * ULP, 0),
    Unary.LOG1P: (np.log1p, 4 * ULP, TINY),
    Unary.SIN: (np.sin, 2 * ULP, 1e-9),
    Unary.COS: (np.cos, 2 * ULP, 1e-9),
    Unary.TANH: (np.tanh, 3 * ULP, TINY),
    Unary.ERF: (_erf, 8 * ULP, TINY),
    Unary.SIGMOID: (_sigmoid, 3 * ULP, TINY),
    Unary.SWISH: (lambda x: x * _sigmoid(x), 3 * ULP, 1e-35),
    Unary.MISH: (lambda x: x * np.tanh(np.logaddexp(0, x)), 4 * ULP, 1e-35),
    Unary.SOFTPLUS: (lambda x: np.logaddexp(0, x), 5 * ULP, TINY),
    Unary.GELU: (lambda x: x / 2 * _erfc(-x / 2**0.5), 4 * ULP, 3e-7),
    Unary.GELU_TANH: (lambda x: x * _sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)), 4 * ULP, 1e-7),
    Unary.FLOOR: (np.floor, 0, 0),
    Unary.CEIL: (np.ceil, 0, 0),
    Unary.ROUND: (np.rint, 0, 0),
    Unary.TRUNC: (np.trunc, 0, 0),
}


def _arguments():
    sizes = [np.geomspace(1e-30, 3e38, 4000), np.linspace(0, 110, 20000), np.linspace(0, 2, 5000), np.arange(0, 9, 0.5)]
    sizes += [np.arange(1, 5000) * np.pi / 2, 2.0**23 + np.arange(-4, 4, 0.5), [2.0**31, 1e30, np.inf, np.nan]]
    return np.concatenate([sign * np.array(size) for size in sizes for sign in (1, -1)]).astype(np.float32)


ARGUMENTS = _arguments()


def check_function(kind, config):
    exact, relative, absolute = BOUNDS[kind]
    found = run_function(Function(kind), ARGUMENTS, config)
    with np.errstate(all="ignore"):
        wanted = exact(ARGUMENTS.astype(np.float64))
        same = (found == wanted.astype(np.float32)) | (np.isnan(found) & np.isnan(wanted))
        close = np.isfinite(wanted) & (np.abs(found - wanted) <= np.maximum(relative * np.abs(wanted), absolute))
    wrong = ~(same | close)
    assert not wrong.any(), f"{kind.name} of {ARGUMENTS[wrong][:5]} is {found[wrong][:5]}, not {wanted[wrong][:5]}"


def check_rounding(config):
    """Every half, the floats midway between halves and their neighbours, and the same for int8."""
    halves = np.arange(0x7C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.concatenate([(halves[1:-1] + halves[:-2]) / 2, np.arange(-0.5, 130, dtype=np.float32), [65520]])
    ties = ties.astype(np.float32)
    x = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([3e38, np.nan])])
    x = np.concatenate([x, -x])
    for precision, element in (("fp16s", Element.FP16), ("bf16", Element.BF16)):
        found = run_function(IDENTITY, x, f"{config},precision={precision}")
        np.testing.assert_array_equal(found, widen(narrow(x, element), element))
    x = x[~np.isnan(x)]
    wanted = np.copysign(np.minimum(np.floor(np.abs(x.astype(np.float64)) + 0.5), 127), x)
    np.testing.assert_array_equal(run_function(IDENTITY, x, config, DType.INT8), wanted)
