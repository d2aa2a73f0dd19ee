"""Every layer case against the reference, over the options."""

from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, product

import pytest
from harness import CASES, check, of_types

PACKS = ["auto", 1, 4, 8]
FORMATS = [
    f"precision={precision},storage={storage}"
    for storage, precision in product(["buffer", "image"], ["fp32", "fp16p", "fp16s", "fp16a", "bf16"])
]
LAYOUTS = [f"vulkan,{format},pack={pack}" for pack, format in product(PACKS, FORMATS)]
METHODS = [
    f"{layout},{method}"
    for layout, method in product(
        [
            "precision=fp32,fuse=on",
            "precision=fp16a,storage=image,pack=8",
            "precision=fp16s,pack=1",
            "weights=fp16,pack=4",
        ],
        [
            "conv=direct",
            "conv=gemm,shared=on,coopmat=off",
            "conv=gemm,shared=off",
            "conv=winograd23",
            "conv=winograd43",
        ],
    )
] + [f"{layout},coopmat=on" for layout in ("precision=fp16a,storage=image,pack=8", "precision=fp16s,pack=1")]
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


def by_maker(cases):
    """Cases of one maker share most of their pipelines, and compiling those is nearly all the work."""
    makers = groupby(cases, lambda case: case.name.rpartition("-")[0])
    return [pytest.param(list(made), id=maker) for maker, made in makers]


def check_all(cases, configs):
    with ThreadPoolExecutor(4) as threads:  # a case alone has too few pipelines to keep many cores compiling
        for checked in [threads.submit(check, case, config) for case, config in product(cases, configs)]:
            checked.result()


@pytest.mark.exhaustive
@pytest.mark.parametrize("cases", by_maker(RUNNING))
@pytest.mark.parametrize("format", FORMATS)
def test_every_layout(format, cases, need):
    check_all(cases, [need(f"vulkan,{format},pack={pack}") for pack in PACKS])


@pytest.mark.exhaustive
@pytest.mark.parametrize("cases", by_maker(PRODUCTS))
@pytest.mark.parametrize("method", METHODS)
def test_every_method(method, cases, need):
    check_all(cases, [need(f"vulkan,{method}")])
