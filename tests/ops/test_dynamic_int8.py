"""Layers that take their int8 scales from their inputs, on the engines and beside ncnn."""

import numpy as np
import pytest
from harness import CASES, check, graph, layer
from oracle import run_in_ncnn
from troubled import need

import layerscope
from layerscope.engine.measure.difference import worst_error

DYNAMIC = [case for case in CASES if case.leeway and not case.on_reference]
ROWS = np.random.default_rng(0).standard_normal((4, 8), np.float32)


def error_against_ncnn(case, config):
    return worst_error(layerscope.prepare(case.model, config, case.shapes).run(case.inputs), run_in_ncnn(case))


@pytest.mark.parametrize(("config", "cases"), [("cpu", DYNAMIC), ("vulkan", DYNAMIC[::3])], ids=["cpu", "vulkan"])
def test_the_engines_round_as_ncnn_does(config, cases):
    """Without the rounding, every error would be near 0.005. With it, only a value at a half goes the other way."""
    need(config)
    errors = [error_against_ncnn(case, config) for case in cases if not case.unlike_ncnn]
    assert np.median(errors) < 1e-5


@pytest.mark.parametrize("sizes", [[0, 0, 0, 0], [0, 1, 1e-3, 1e3]])
def test_rows_of_any_size_keep_their_digits(sizes):
    case = layer("Gemm", ROWS * np.float32(sizes)[:, None], constant_b=1, n=5, k=8, quantize_term=2)
    found = layerscope.prepare(case.model, "cpu", case.shapes).run(case.inputs)
    np.testing.assert_allclose(found["y0"], run_in_ncnn(case)["y0"], rtol=1e-5)


@pytest.mark.parametrize("term", [0, 2])
def test_two_stored_factors_take_a_given_c(term):
    case = layer("Gemm", (4, 5), constant_a=1, constant_b=1, m=4, n=5, k=8, alpha=0.5, quantize_term=term)
    check(case, "cpu")


@pytest.mark.parametrize("term", [0, 2])
def test_a_constant_blob_can_be_a_factor(term):
    case = graph(f"MemoryData b 0 1 b 0=5 1=8\nGemm g 2 1 a b y 18={term}", a=ROWS)
    assert error_against_ncnn(case, "cpu") < 1e-3


def test_a_value_that_rounds_the_other_way_is_ordinary():
    case = layer("SDPA", *[(2, 40, 16)] * 3, int8_scale_term=1)
    [run] = layerscope.profile(case.model, case.inputs, "cpu,precision=fp16s", runs=1).runs
    assert "ordinary rounding for int8" in " ".join(finding.text for finding in run.findings)
