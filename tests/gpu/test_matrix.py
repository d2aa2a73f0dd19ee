"""Every layer case against the reference, over the options."""

from itertools import product

import pytest
from harness import CASES, check, of_types

LAYOUTS = [
    f"vulkan,precision={precision},pack={pack},storage={storage}"
    for pack, storage, precision in product(
        ["auto", 1, 4, 8], ["buffer", "image"], ["fp32", "fp16p", "fp16s", "fp16a", "bf16"]
    )
]
METHODS = [
    f"vulkan,{method},{layout}"
    for method, layout in product(
        [
            "conv=direct",
            "conv=gemm,shared=on,coopmat=off",
            "conv=gemm,shared=off",
            "conv=winograd23",
            "conv=winograd43",
        ],
        ["precision=fp32", "precision=fp16a,storage=image,pack=8", "precision=fp16s,pack=1", "weights=fp16,pack=4"],
    )
]
RUNNING = [case for case in CASES if not case.on_reference]
PRODUCTS = of_types("Convolution", "ConvolutionDepthWise", "Deconvolution", "InnerProduct", "Gemm", "MatMul")


def in_turn(cases, configs):
    return [(case, configs[number % len(configs)]) for number, case in enumerate(cases)]


def one_of_each_type(cases):
    return list({frozenset(case.types): case for case in cases}.values())


@pytest.mark.parametrize("case", RUNNING[::2], ids=repr)
def test_default(case):
    check(case, "vulkan")


@pytest.mark.parametrize(("case", "config"), in_turn(one_of_each_type(RUNNING), LAYOUTS), ids=str)
def test_layouts(case, config, need):
    check(case, need(config))


@pytest.mark.parametrize(("case", "config"), in_turn(RUNNING[1::20], LAYOUTS[::3]), ids=str)
def test_as_on_a_gpu(case, config, need, as_gpu):
    check(case, need(config))


@pytest.mark.exhaustive
@pytest.mark.parametrize("config", LAYOUTS + METHODS)
def test_every_case(config, need):
    for case in RUNNING if config in LAYOUTS else PRODUCTS:
        check(case, need(config))
