import numpy as np
import pytest
from cpu_direct import run_function
from cpu_maths import BOUNDS, check_function, check_rounding
from cpu_matrix import ISAS

from layerscope.engine.ir.primitives import Function, Unary

pytestmark = pytest.mark.parametrize("isa", ISAS)


@pytest.mark.parametrize("kind", BOUNDS, ids=lambda kind: kind.name)
def test_a_function_keeps_its_bound(kind, isa):
    check_function(kind, f"cpu,isa={isa}")


def test_stored_values_are_rounded_exactly(isa):
    check_rounding(f"cpu,isa={isa}")


def test_sigmoid_saturates_exactly(isa):
    x = np.float32([-np.inf, -1e30, 1e30, np.inf])
    assert run_function(Function(Unary.SIGMOID), x, f"cpu,isa={isa}").tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 0.5, -0.75, -1, 2.5, 5])
def test_powers_follow_powf(isa, exponent):
    x = np.float32([*np.geomspace(1e-3, 1e3, 64), 0, -2, -0.5, 1, np.inf, np.nan])
    with np.errstate(all="ignore"):
        wanted = x.astype(np.float64) ** exponent
    np.testing.assert_allclose(run_function(Function(Unary.POWER, exponent), x, f"cpu,isa={isa}"), wanted, 1e-5)
