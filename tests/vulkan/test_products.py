"""Convolutions and matrix products: each algorithm, each tiling, and the options that choose among them."""

from dataclasses import replace

import numpy as np
import pytest
from harness import Case, chain, check, conv, graph, layer, of_types

from layerscope.engine.config import Config, Mask
from layerscope.engine.ir.primitives import Convolution
from layerscope.engine.ir.tensor import Constant, DType, Tensor
from layerscope.engine.runners.registry import prepare
from layerscope.engine.vulkan import open_backend
from layerscope.engine.vulkan.kernels import convolution, deconvolution, patches, products
from layerscope.engine.vulkan.kernels.tiling import MATRIX_SCHEMES, THREAD_SCHEMES, Scheme, Tiling

THREE_BY_THREE = chain((13, 9, 11), conv(13, 22, 3, pad_left=1, activation=1))
POINTWISE = chain((72, 5, 7), conv(72, 20, 1))
GROUPED = chain((32, 7, 6), conv(32, 24, 3, group=2, stride_w=2, pad_left=1))
DECONVOLUTION = chain((10, 5, 6), conv(10, 7, 4, type="Deconvolution", stride_w=2, pad_left=1))
ROWS = layer("InnerProduct", (19, 40), num_output=26, bias_term=1, weight_data_size=40 * 26)
BATCHED = layer("MatMul", (4, 9, 21), (4, 21, 14))
TRANSPOSED = layer("MatMul", (2, 9, 24), (2, 12, 24), transpose_b=1)
INT8 = chain((40, 6, 7), conv(40, 18, 3, pad_left=1, int8_scale_term=1))
INT8_ROWS = layer("InnerProduct", (19, 40), num_output=26, weight_data_size=40 * 26, int8_scale_term=1)
RESIDUAL = graph(
    """Split fork 1 2 x a b
    Convolution first 1 1 a c 0=12 1=3 4=1 5=1 6=1296 9=1
    BinaryOp add 2 1 b c d
    Sigmoid squash 1 1 d y""",
    x=(12, 7, 9),
)


def kernel_of(case, config):
    return next(row for row in check(case, config) if row.kernel).kernel


def force(monkeypatch, scheme, splits=1):
    def tiling(problem, shared, capabilities):
        chosen = Tiling.of(scheme, problem.sums, problem.matrix, capabilities.subgroup_size)
        if not chosen.fits(capabilities):
            pytest.skip("the device has no room for this tiling")
        return replace(chosen, splits=splits if problem.batches == 1 else 1), 0

    monkeypatch.setattr(products, "best_tiling", tiling)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("conv=direct", "direct 2x2x2"),
        ("conv=gemm,shared=on", "gemm shared"),
        ("conv=gemm,shared=off,precision=fp16a,pack=8", "gemm "),
        ("conv=winograd23,precision=fp16p,storage=image", "winograd23"),
        ("conv=winograd43", "winograd43"),
        ("conv=winograd43,precision=fp16a,storage=image,coopmat=off", "winograd43 gemm"),
    ],
)
def test_the_method_asked_for_runs(options, name, need):
    kernel = kernel_of(THREE_BY_THREE, need(f"vulkan,{options}"))
    assert kernel.startswith(name)
    assert "shared=off" not in options or "shared" not in kernel


@pytest.mark.parametrize("options", ["conv=direct", "conv=gemm,storage=image", "conv=winograd43"])
def test_a_residual_and_two_activations_are_fused(options, need):
    rows = check(RESIDUAL, need(f"vulkan,fuse=on,{options}"))
    assert all("first" in row.note for row in rows[2:])


@pytest.mark.parametrize(("method", "mask"), [("gemm", Mask.GEMM), ("winograd43", Mask.WINOGRAD | Mask.GEMM)])
def test_masks_switch_methods_off(method, mask):
    masked = chain((13, 9, 11), conv(13, 22, 3, pad_left=1) + f" 31={int(mask)}")
    assert not kernel_of(masked, f"vulkan,conv={method}").startswith(method)


def test_a_masked_layer_runs_in_fp32_between_fp16_neighbours(need):
    case = chain((8, 5, 5), conv(8, 8, 1), conv(8, 8, 1) + " 31=3", conv(8, 8, 1))
    assert [row.precision for row in check(case, need("vulkan,precision=fp16a"))] == ["fp16a", "fp32", "fp16a"]


def test_the_packing_changes_inside_a_convolution():
    case = chain((3, 6, 6), conv(3, 8, 1), conv(8, 12, 1), conv(12, 5, 1))
    assert [row.pack for row in check(case, "vulkan,pack=8")] == [8, 4, 1]
    with prepare(case.model, Config.parse("vulkan,pack=8"), case.shapes) as program:
        assert "convert layer layer layer convert" in " ".join(step.kind for step in program.steps)


@pytest.mark.parametrize(("cores", "name"), [(1, "depthwise 2x1"), (64, "depthwise 1x1")])
def test_a_depthwise_thread_makes_two_cells_once_the_device_is_full(cores, name, as_gpu, pretend):
    pretend(cores=cores)
    case = chain((10, 25, 23), conv(10, 10, 3, group=10, pad_left=1))
    assert kernel_of(case, "vulkan") == name


def test_auto_splits_only_the_sums_of_a_layer_that_cannot_fill_the_device(as_gpu, pretend):
    pretend(cores=132, max_threads=1024, max_shared_bytes=49152)

    def chosen(channels, side):
        x, y = Tensor((channels, side, side), DType.FLOAT), Tensor((channels, side - 2, side - 2), DType.FLOAT)
        weights = Constant.of(np.zeros((channels, channels, 3, 3), np.float32))
        config = Config.parse("vulkan,conv=gemm")
        return open_backend(config).choose(Convolution(x=x, y=y, weights=weights), [None], config).name

    assert "split" in chosen(512, 9)
    assert "split" not in chosen(64, 226)


def test_deconvolution_goes_by_phases_unless_they_waste_work_or_a_dilation_mixes_them():
    wide = chain((4, 9, 12), conv(4, 8, 4, type="Deconvolution", stride_w=2, pad_left=1))
    one_cell = chain((10, 1, 1), conv(10, 7, 4, type="Deconvolution"))
    dilated = chain((10, 5, 6), conv(10, 7, 2, type="Deconvolution", stride_w=2, dilation_w=2))
    assert [kernel_of(case, "vulkan").split()[-1] for case in (wide, one_cell, dilated)] == ["phases", *["col2im"] * 2]
    assert kernel_of(wide, "vulkan,conv=direct").startswith("direct")


@pytest.fixture
def always_by_phases(monkeypatch):
    monkeypatch.setattr(deconvolution, "_BEARABLE_WORK", {False: np.inf, True: np.inf})


@pytest.mark.parametrize(
    ("outputs", "window", "options"),
    [
        (12, "1=2 3=2", "precision=fp16a"),
        (3, "1=4 3=2 4=3", "precision=fp16p,pack=1"),
        (9, "1=3 3=2 4=1 18=1", "precision=bf16,storage=image"),
        (8, "1=5 11=2 3=3 13=4 4=4 14=0", "precision=fp16s,pack=8"),
        (1, "1=3 2=2 4=1", "precision=fp32"),
    ],
)
def test_phases_take_any_window(outputs, window, options, always_by_phases, need):
    keys = dict(pair.split("=") for pair in window.split())
    size = 5 * outputs * int(keys["1"]) * int(keys.get("11", keys["1"]))
    case = graph(f"Deconvolution up 1 1 x y 0={outputs} {window} 5=1 6={size} 9=1", x=(5, 6, 7))
    assert kernel_of(case, need(f"vulkan,{options}")).endswith("phases")


def test_phases_are_finished_after_a_split(always_by_phases, monkeypatch, as_gpu):
    force(monkeypatch, Scheme(2, 8, 2, 1, 2, 2), splits=2)
    assert kernel_of(DECONVOLUTION, "vulkan").endswith("split 2 phases")


def test_weights_follow_their_key():
    sizes = [check(POINTWISE, f"vulkan,weights={kind}")[0].weight_bytes for kind in ("fp32", "fp16")]
    assert sizes[0] - sizes[1] == pytest.approx(72 * 20 * 2, abs=256)


@pytest.mark.parametrize("precision", ["fp16s", "fp16a"])
def test_only_half_arithmetic_overflows_in_a_sum(precision, need):
    x = np.repeat(np.float32([200, -200]), 64).reshape(128, 1, 1)
    case = Case(chain(x, conv(128, 4, 1, bias_term=0)).text, {"x0": x}, weights={"weight": np.full((4, 128), 16)})
    with prepare(case.model, Config.parse(need(f"vulkan,conv=direct,precision={precision}")), case.shapes) as program:
        y = program.run(case.inputs)["y0"]
    assert np.isinf(y).all() if precision == "fp16a" else not y.any()


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (THREE_BY_THREE, "precision=fp32"),
        (POINTWISE, "precision=fp16a,storage=image"),
        (ROWS, "precision=bf16"),
        (INT8, "precision=fp32"),
    ],
    ids=["windows", "pointwise", "rows", "int8"],
)
@pytest.mark.parametrize("scheme", [Scheme(2, 8, 2, 1, 2, 2), Scheme(2, 4, 4, 1, 1, 1, False)], ids=["staged", "not"])
def test_sums_split_within_and_between_workgroups(case, options, scheme, monkeypatch, need, as_gpu):
    force(monkeypatch, scheme, splits=3)
    assert kernel_of(case, need(f"vulkan,conv=gemm,coopmat=off,{options}")).endswith("split 3")


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (THREE_BY_THREE, "precision=fp16s,conv=gemm"),
        (THREE_BY_THREE, "precision=fp16a,conv=winograd23,storage=image"),
        (POINTWISE, "precision=fp16a"),
        (GROUPED, "precision=fp16p"),
        (DECONVOLUTION, "precision=fp16a,pack=1"),
        (ROWS, "precision=fp16s"),
        (BATCHED, "precision=fp16a,pack=4,storage=image"),
        (TRANSPOSED, "precision=fp16s"),
        (INT8, "precision=fp32"),
        (INT8_ROWS, "precision=fp16s"),
    ],
    ids=[
        "windows",
        "winograd",
        "pointwise",
        "grouped",
        "deconvolution",
        "rows",
        "batched",
        "transposed",
        "int8",
        "int8-rows",
    ],
)
@pytest.mark.parametrize("splits", [1, 2])
def test_coopmat(case, options, splits, monkeypatch, need):
    force(monkeypatch, Scheme(2, 1, splits, 1, 1, 2), splits)
    assert "coopmat" in kernel_of(case, need(f"vulkan,coopmat=on,{options}"))


PATCHED = graph(
    """Split fork 1 2 x a b
    Convolution first 1 1 a c 0=12 1=2 4=1 15=0 16=0 5=1 6=576 9=1 18=0.5
    BinaryOp add 2 1 b c y""",
    x=(12, 5, 19),
)
STRIDED = chain((10, 7, 37), conv(10, 6, 3, stride_w=2, pad_left=1))
NARROW = chain((3, 8, 39), conv(3, 10, 3, stride_w=2, pad_left=2, pad_value=0.5))


@pytest.mark.parametrize(
    ("case", "options", "scheme"),
    [
        (PATCHED, "precision=fp16a,fuse=on", (1, 2, 1, 1, True)),
        (chain((24, 5, 11), conv(24, 3, 2)), "precision=fp16s", (1, 1, 1, 2, False)),
        (STRIDED, "precision=fp16a", (1, 2, 1, 1, False)),
        (NARROW, "precision=fp16s", (1, 1, 1, 2, True)),
        (chain((56, 4, 9), conv(56, 20, 2, pad_left=1)), "precision=fp16a", (1, 1, 2, 2, True, 3)),
        (DECONVOLUTION, "precision=fp16a", (1, 2, 2, 1, True)),
        *(
            pytest.param(case, options, scheme, marks=pytest.mark.exhaustive)
            for scheme in patches.SCHEMES
            for case, options in [
                (PATCHED, "precision=fp16a,storage=image,fuse=on"),
                (THREE_BY_THREE, "precision=fp16p,pack=1"),
                (STRIDED, "precision=fp16s,pack=4"),
                (NARROW, "precision=fp16a,storage=image"),
                (DECONVOLUTION, "precision=fp16s"),
                (chain((40, 37, 21), conv(40, 70, 3, pad_left=1)), "precision=fp16s"),
            ]
        ),
    ],
)
def test_coopmat_convolves_patches(case, options, scheme, adapter, as_gpu, need, monkeypatch):
    if scheme in patches.SCHEMES and "llvmpipe" in adapter.capabilities.name:
        pytest.skip("it would compile for minutes")

    def forced(size, capabilities):
        chosen = patches.Patches(size, patches.Scheme(*scheme))
        if not chosen.fits(capabilities):
            pytest.skip("the device has no room for these patches")
        return chosen, -np.inf

    monkeypatch.setattr(convolution, "best_patches", forced)
    assert "patch" in kernel_of(case, need(f"vulkan,coopmat=on,{options}"))


def test_coopmat_says_where_it_cannot_serve(need):
    assert "no cooperative matrices" in check(POINTWISE, need("vulkan,coopmat=on"))[0].note


def test_int8_models_sum_in_integers():
    rows = [row for case in of_types("InnerProduct") if "int8" in case.name for row in check(case, "vulkan")]
    assert {row.precision for row in rows} == {"int8"}


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", [THREE_BY_THREE, ROWS, INT8], ids=["windows", "rows", "int8"])
@pytest.mark.parametrize(
    ("scheme", "options"),
    [(scheme, "coopmat=off") for scheme in THREAD_SCHEMES]
    + [(scheme, "coopmat=on,precision=fp16a") for scheme in MATRIX_SCHEMES],
    ids=str,
)
def test_every_scheme(case, scheme, options, monkeypatch, need):
    force(monkeypatch, scheme)
    check(case, need(f"vulkan,conv=gemm,{options}"))
