"""What `mimic` does to a plan. test_mimic_against_ncnn.py holds its values against ncnn's."""

import random

import numpy as np
import pytest
from extremes import LARGE
from harness import CASES, assert_close, chain, conv, expected, graph, layer, tolerance
from troubled import need

from layerscope.engine.config import OPTIONS, Config
from layerscope.engine.model.checks import check_request
from layerscope.engine.plan.plan import Plan
from layerscope.engine.plan.rows import Rows
from layerscope.engine.results.run import Kind
from layerscope.engine.runners.planned import backends_for
from layerscope.engine.runners.registry import open_backend, prepare

PHONE, GPU = "cpu,precision=fp16a", "vulkan,precision=fp16a,mimic=on"
FLAT = np.full((16, 12, 12), 3500, np.float32)


def run(case, config):
    """The last output, and the rows of the layers."""
    need(config)
    with prepare(case.model, Config.parse(config), case.shapes) as runner:
        rows = [step for step in runner.steps if step.kind is Kind.LAYER and step.type != "Input"]
        return [*runner.run(case.inputs).values()][-1], rows


def test_auto_is_on_only_for_half_arithmetic_on_the_cpu():
    on = [PHONE, "cpu,mimic=on", GPU]
    off = ["cpu", "cpu,precision=fp16s", f"{PHONE},mimic=off", "vulkan,precision=fp16a", "ncnn,precision=fp16a"]
    assert [text for text in on + off if Config.parse(text).mimics] == on
    assert [Config.parse(text).fallback().mimics for text in (GPU, "vulkan,precision=fp16a")] == [True, False]


@pytest.mark.parametrize(
    ("more", "mask", "ruined"),
    [
        ("", 0, True),
        ("", 1, False),
        ("", 64, False),
        (",mimic=off", 0, False),
        (",conv=gemm", 0, False),
        (",fuse=on", 0, True),
    ],
)
def test_winograd_overflows_unless_something_rules_it_out(more, mask, ruined):
    y, [row] = run(chain(FLAT, f"{conv(16, 16, 3)} 31={mask}"), PHONE + more)
    assert np.isfinite(y).all() != ruined
    assert (row.kernel == "winograd63" and row.winograd_tile == 6 and row.emulated) == ruined


@pytest.mark.parametrize("config", [PHONE, GPU])
def test_fp32_only_layers_hand_on_fp32_but_a_split_rounds(config):
    x = np.float32([1, 20])
    y, rows = run(chain(x, "Exp", "Log"), config)
    assert np.allclose(y, x)
    assert {(row.engine, row.precision, row.emulated) for row in rows} == {("cpu", "fp32", False)}
    y, _ = run(graph("Exp e 1 1 x a\nSplit s 1 1 a b\nLog l 1 1 b y", x=x), config)
    assert np.isinf(y).tolist() == [False, True]


def test_what_is_computed_while_planning_overflows_too():
    case = graph(
        "MemoryData m 0 1 a 0=2\nUnaryOp square 1 1 a b 0=4\nBinaryOp over 2 1 b x y 0=3", x=np.float32([300] * 2)
    )
    case.weights["data"] = [2, 300]
    assert np.isinf(run(case, PHONE)[0]).tolist() == [False, True]


def test_only_steps_that_stand_for_a_kernel_are_emulated_on_the_gpu():
    need(GPU)
    case = chain((16, 16, 16), conv(16, 16, 3), "Pooling 0=1 1=2", "Pooling 0=1 4=1", "Softmax")
    config = Config.parse(GPU)
    blobs, inference = check_request(case.model, case.shapes, None)
    plan = Plan(case.model, inference, blobs, config, backends_for(config, open_backend), {})  # nothing compiles
    rows = [step for step in Rows(plan).steps() if step.kind is Kind.LAYER][1:]
    assert [row.emulated for row in rows] == [False, True, False, True]
    assert rows[0].winograd_tile == 4


def test_a_layer_without_a_shader_is_computed_as_on_a_phones_cpu():
    case = layer("MatMul", (5, 40), (40, 7))
    y, [row] = run(case, GPU)
    assert (row.engine, row.precision) == ("cpu", "fp16a")
    assert "ncnn runs it on the CPU" in row.note
    assert np.array_equal(y, run(case, PHONE)[0])


def test_a_mask_without_half_arithmetic_does_not_cure_a_wide_softmax_on_arm():
    x = np.zeros((8, 4096), np.float32)
    totals = [run(chain(x, f"Softmax 0=1 1=1 31={mask}"), PHONE)[0][0].sum() for mask in (0, 1, 3)]
    assert totals == [2, 2, 1]


@pytest.mark.parametrize("every", [5, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_cases_are_still_right_on_ordinary_values(every):
    for case in [*CASES[::every], *(case for case in LARGE if "Convolution" in case.types)]:
        rng = random.Random(case.text)
        precision = rng.choice(["fp32", "fp16s", "bf16", *["fp16a"] * 6])
        config = Config(
            precision=precision, mimic="on", **{key: rng.choice(OPTIONS[key].values) for key in ("pack", "fuse")}
        )
        bound = tolerance(case, Config(precision=precision, conv="winograd63"))
        with prepare(case.model, config, case.shapes) as runner:
            for blob, found in runner.run(case.inputs).items():
                assert_close(found, expected(case)[blob], bound, f"{case.describe()} on {config}")


def test_an_int8_recurrent_layer_scales_its_input_in_half():
    """A tiny row's scale overflows, so that all its values become ±127."""
    x = np.float32([[1e-3, 2.5e-4, -1e-4, 0]])
    case = layer("RNN", x, num_output=4, weight_data_size=16, int8_scale_term=1)
    case.weights |= {"input_weight": 100 * np.eye(4, dtype=np.int8), "input_weight_scale": [1] * 4, "bias": [0] * 4}
    assert np.allclose(run(case, PHONE)[0], np.tanh(0.1 * np.sign(x)), atol=1e-3)
    assert np.allclose(run(case, "cpu,precision=fp16s,mimic=on")[0], np.tanh(100 * x), atol=1e-3)


@pytest.mark.parametrize("group", [1, 20])
def test_sums_start_from_the_bias_on_arm(group):
    """Beside 2,048, a half has no room for a term of 1/2."""
    case = chain(np.full((20, 2, 2), 0.5, np.float32), conv(20, 20, 2, group))
    case.weights |= {"weight": np.ones(80 * 20 // group), "bias": 2048 + 2 * np.arange(20)}
    assert (run(case, PHONE)[0].ravel() == case.weights["bias"]).all()
    assert (run(case, f"{PHONE},mimic=off")[0].ravel() > case.weights["bias"]).all()


@pytest.mark.parametrize("config", [PHONE, GPU])
@pytest.mark.parametrize("mask", [0, 32])
def test_a_deconvolution_sums_each_tap_apart_unless_gemm_is_masked(config, mask):
    """The middle cell has one tap with 2,048, and two with 16 quarters each. A half has no room for 1 beside 2,048."""
    x = np.full((16, 1, 3), 0.25, np.float32)
    x[:, 0, 1] = 0
    x[0, 0, 1] = 2048
    case = chain(x, f"Deconvolution 0=8 1=3 11=1 4=1 14=0 6=384 31={mask}")
    case.weights["weight"] = np.ones(384)
    y, [row] = run(case, config)
    assert (y[:, 0, 1] == 2056).all() == ("several steps" in row.note) == (not mask)


@pytest.mark.parametrize(("config", "every"), [(PHONE, 1), (GPU, 4)])
def test_deconvolutions_are_still_right_tap_by_tap(config, every):
    for case in [case for case in CASES if case.types & {"Deconvolution", "DeconvolutionDepthWise"}][::every]:
        wanted = [*expected(case).values()][-1]
        assert_close(run(case, config)[0], wanted, tolerance(case, Config.parse(config)), case.describe())


@pytest.mark.parametrize(("width", "mask", "wrong"), [(14, 0, [5]), (8, 0, []), (14, 1, [])])
def test_a_depthwise_layer_has_arms_wrong_column(width, mask, wrong):
    case = chain((8, 6, width), f"{conv(8, 8, 3, 8, stride_w=2, pad_left=1)} 31={mask}")
    y, [row] = run(case, PHONE)
    assert np.flatnonzero(np.abs(y - expected(case)["y0"]).max((0, 1)) > 0.05).tolist() == wrong
    assert ("fault" in row.note) == bool(wrong)


@pytest.mark.parametrize(
    ("config", "mask", "wrong"), [(GPU, 0, True), ("vulkan,mimic=on", 0, True), (GPU, 16, False), (PHONE, 0, False)]
)
def test_normalize_over_no_axis_is_undefined_on_vulkan(config, mask, wrong):
    ones, idle = np.ones((4, 3, 3), np.float32), f"0=0 1=1 3=1 4=0 31={mask}"
    lines = ["MemoryData m 0 1 c 0=3 1=3 2=4", f"Normalize of_constant 1 1 c a {idle}", f"Normalize n 1 1 x b {idle}"]
    case = graph("\n".join([*lines, "BinaryOp add 2 1 a b y"]), x=ones)
    case.weights["data"] = ones
    y, rows = run(case, config)
    assert (y == (0 if wrong else 2)).all()
    assert ["undefined" in row.note for row in rows if row.type == "Normalize"] == [wrong] * 2
