"""Holds the table of ncnn's behaviour against the `ncnn` package, on Vulkan and on Arm."""

from dataclasses import replace
from functools import partial

import ncnn
import numpy as np
import pytest
from cases import chain, conv
from extremes import ARM, COMPARABLE, VULKAN, is_judged, job
from ncnn_jobs import run_job, run_jobs
from troubled import need

from layerscope.engine.model.behaviour import behaviour, has_vulkan_code
from layerscope.engine.model.winograd import WINOGRADS
from layerscope.engine.ops import OPS
from layerscope.engine.ops.window import Axis


def test_the_cases_cover_every_type_that_ncnn_has():
    covered = {type for case in COMPARABLE for type in case.types}
    assert {type for type in OPS.keys() - covered if ncnn.create_layer(type)} == {"Input"}


def test_which_layers_run_on_vulkan():
    need("ncnn-vulkan")
    for case in COMPARABLE:
        net = ncnn.Net()
        net.opt.use_vulkan_compute = True
        assert net.load_param(str(case.path)) == 0
        found = [layer.support_vulkan for layer in net.layers()]
        assert [has_vulkan_code(layer) for layer in case.model.layers] == found, case.describe()


def test_which_layers_take_and_give_16_bits_on_arm(arm_python):
    cases = [case for case in COMPARABLE if is_judged(case, ARM)]
    for case, found in zip(cases, run_jobs(arm_python, [job(case, ARM, [case.inputs]) for case in cases]), strict=True):
        layers = case.model.layers
        assert [behaviour(layer, ARM).takes_16_bits for layer in layers] == found["fp16"], case.describe()
        assert behaviour(layers[-1], replace(ARM, precision="bf16")).takes_16_bits == found["bf16"][-1], case.describe()
        widths = (8, 16 if behaviour(layers[-1], ARM).gives_16_bits else 32)
        is_empty = not np.size(next(iter(found["outputs"][0].values())))  # as when nothing is detected
        assert found["bits"][0] in ((0,) if is_empty else widths), case.describe()


def check_winograd_tiles(run_all, config, sizes):
    """ncnn does not say what it picks. But only asking for that very tile leaves every bit of the result as it is."""
    for inputs, outputs, side in sizes:
        case = chain((inputs, side, side), conv(inputs, outputs, 3))
        configs = [replace(config, conv=name) for name in ("auto", "gemm", "winograd23", "winograd43")]
        first, *others = (
            found["outputs"][0]["y0"] for found in run_all([job(case, c, [case.inputs]) for c in configs])
        )
        picked, *forced = (behaviour(case.model.layers[-1], c, [(inputs, side, side)]).winograd for c in configs)
        assert [np.array_equal(first, y) for y in others] == [picked is each for each in forced], case.describe()


@pytest.mark.exhaustive
@pytest.mark.parametrize("precision", ["fp32", "fp16s", "fp16a"])
def test_the_winograd_tile_on_arm(arm_python, precision):
    sizes = [(7, 7, 8), (8, 3, 8), (15, 15, 8), (3, 16, 8), (128, 16, 8), (129, 16, 8), (129, 15, 8)]
    check_winograd_tiles(partial(run_jobs, arm_python), replace(ARM, precision=precision), sizes)


@pytest.mark.exhaustive
def test_the_winograd_tile_on_vulkan():
    need("ncnn-vulkan,precision=fp16a")
    check_winograd_tiles(
        lambda jobs: [run_job(**each) for each in jobs], VULKAN, [(16, 12, 13), (16, 16, 12), (16, 16, 13)]
    )


@pytest.mark.parametrize("tile", WINOGRADS)
def test_the_matrices_convolve_and_growth_is_that_of_an_even_image(tile):
    winograd, rng = WINOGRADS[tile], np.random.default_rng(tile)
    y, taps = (cells := rng.random(tile + 2)), rng.random(3)
    for matrix in winograd.inputs:
        y = matrix @ y
    y = y * (winograd.weights @ taps)
    for matrix in winograd.outputs:
        y = matrix @ y
    assert np.allclose(y, np.correlate(cells, taps))
    assert winograd.largest_transformed(np.ones((1, 14, 14)), [Axis(14, 3)] * 2) == pytest.approx(winograd.growth)
