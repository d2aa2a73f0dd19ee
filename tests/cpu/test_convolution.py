from itertools import cycle, product

import numpy as np
import pytest
from cpu_matrix import (
    ALGORITHMS,
    CHANNELS_OF_PACK,
    ISAS,
    PRECISIONS,
    depthwise_widths,
    large,
    narrow,
    quantized,
    remainders,
    sampled,
    winograd_edges,
)
from harness import Case, chain, check, conv

from layerscope.engine.config import Config, Mask
from layerscope.engine.cpu import library, open_backend
from layerscope.engine.cpu.recipe import EMULATED
from layerscope.engine.runners.registry import prepare

PACK_PAIRS = {
    (source, target): chain((inputs, 7, 9), conv(inputs, outputs, 3, pad_left=1))
    for (source, inputs), (target, outputs) in product(CHANNELS_OF_PACK.items(), repeat=2)
}
REMAINDERS = {spell: [*remainders(spell), *depthwise_widths(spell)] for spell in (conv, quantized)}
EDGES = {spell: list(winograd_edges(spell)) for spell in (conv, quantized)}
LARGE = [case for case in large() if any("onvolution" in type for type in case.types)]
SQUARE = chain((32, 14, 14), conv(32, 32, 3, pad_left=1))


def run(case, config):
    with prepare(case.model, Config.parse(config), case.shapes) as program:
        (result,) = program.run(case.inputs).values()
    return result


def with_weights(case, values):
    return Case(case.text, case.given, weights={case.model.layers[1].blocks[0].name: values})


@sampled(3)
@pytest.mark.parametrize(("isa", "algorithm"), list(product(ISAS, ALGORITHMS)))
def test_every_pair_of_packs(isa, algorithm, step):
    for ((_, target), case), precision in list(product(PACK_PAIRS.items(), PRECISIONS))[ISAS.index(isa) % step :: step]:
        (row,) = check(case, f"cpu,isa={isa},pack=16,conv={algorithm},precision={precision}")
        assert (row.kernel, row.pack, row.precision) == (algorithm, target, precision.split(",")[0])


@sampled(3)
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("turn", "precision"), list(enumerate(["fp32", "fp16s", "bf16"])))
def test_every_remainder_of_a_tile_in_floats(isa, turn, precision, step):
    for case in REMAINDERS[conv][turn % step :: step]:
        check(case, f"cpu,isa={isa},threads=1,precision={precision}")


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("spell", "precision"), [(conv, "fp16a,mimic=off"), (quantized, "fp32")], ids=["half", "int8"])
def test_every_remainder_of_a_tile_in_other_arithmetic(isa, spell, precision):
    for case in REMAINDERS[spell]:
        check(case, f"cpu,isa={isa},threads=1,precision={precision}")


@pytest.mark.parametrize("isa", ISAS)
def test_few_outputs_get_vectors_of_inputs(isa):
    options = cycle(("fuse=on", "precision=fp16s", "weights=fp16,threads=3", "pack=16", "precision=bf16,fuse=on"))
    for case, option in zip(narrow(), options, strict=False):
        kernel = check(case, f"cpu,isa={isa},{option}")[0].kernel
        assert "narrow" in kernel or library.usable()[isa].lanes == 4, case.describe()


@pytest.mark.parametrize(("isa", "tile"), list(product(ISAS, (2, 4, 6))))
def test_winograd_at_every_edge(isa, tile):
    for spell, largest in ((conv, 6), (quantized, 4)):
        for turn, case in enumerate(EDGES[spell]):
            (row,) = check(case, f"cpu,isa={isa},conv=winograd{tile}3,threads={1 + turn % 3}")
            assert row.kernel.endswith(f"winograd{min(tile, largest)}3")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_threads_do_not_change_a_bit(algorithm):
    for case in LARGE:
        alone, *shared = (run(case, f"cpu,conv={algorithm},threads={count}") for count in (1, 2, 5, 8))
        for found in shared:
            np.testing.assert_array_equal(alone, found, err_msg=case.describe())


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("channels", "kernel"), [(224, "winograd43"), (256, "winograd23")])
def test_the_largest_int8_sums_are_exact(isa, channels, kernel):
    x = np.full((channels, 6, 6), 100, np.float32)
    case = with_weights(chain(x, quantized(channels, 2, 3, bias_term=0)), np.repeat(np.int8([127, -127]), channels * 9))
    (row,) = check(case, f"cpu,isa={isa},conv=winograd43")
    assert row.kernel.endswith(kernel)
    assert ("exact" in row.note) == (kernel != "winograd43")
    np.testing.assert_array_equal(run(case, f"cpu,isa={isa},conv=winograd43"), run(case, f"cpu,isa={isa},conv=direct"))


@pytest.mark.parametrize(
    ("algorithm", "mask"), [("gemm", Mask.GEMM), ("winograd43", Mask.WINOGRAD), ("auto", Mask.WINOGRAD)]
)
def test_a_mask_switches_an_algorithm_off(algorithm, mask):
    assert check(SQUARE, f"cpu,conv={algorithm}")[0].kernel != "direct"
    assert check(Case(f"{SQUARE.text} 31={mask}", SQUARE.given), f"cpu,conv={algorithm}")[0].kernel == "direct"


def test_a_mask_keeps_a_layer_on_one_thread():
    for mask, threads in ((0, 3), (Mask.THREADS, 1)):
        case = Case(f"{SQUARE.text} 31={mask}", SQUARE.given)
        with prepare(case.model, Config.parse("cpu,threads=3"), case.shapes) as program:
            assert program._executables["cpu"].threads == threads


def test_weights_are_reported_as_they_are_stored():
    def weight_bytes(options):
        return check(SQUARE, f"cpu,{options}")[0].weight_bytes - 4 * 32

    taps = 32 * 32
    assert weight_bytes("conv=direct") == weight_bytes("conv=direct,precision=bf16,weights=fp32") == 4 * 9 * taps
    assert weight_bytes("conv=direct,weights=fp16") == weight_bytes("conv=direct,precision=bf16") == 2 * 9 * taps
    assert [weight_bytes(f"conv=winograd{tile}3") for tile in (2, 4, 6)] == [4 * n * taps for n in (16, 36, 64)]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("group", [1, 2])
def test_half_arithmetic_overflows_where_half_storage_does_not(isa, group):
    x = np.tile(np.float32([60000, 60000, -60000, -60000, 1]), (group, 1, 1))
    case = with_weights(chain(x, conv(group, group, 5, group, kernel_h=1, bias_term=0)), np.ones(5 * group))
    assert (run(case, f"cpu,isa={isa},precision=fp16s") == 1).all()
    assert np.isinf(run(case, f"cpu,isa={isa},precision=fp16a,mimic=off")).all()


def test_emulated_half_arithmetic_says_so():
    emulated = not [*library.usable().values()][-1].native_halves
    assert (EMULATED in check(SQUARE, "cpu,precision=fp16a,mimic=off")[0].note) == emulated
    assert ("emulated" in open_backend(Config.parse("cpu,precision=fp16a,mimic=off")).device.name) == emulated
    assert "emulated" not in open_backend(Config.parse("cpu,precision=fp16s")).device.name


@pytest.mark.parametrize(
    ("spelt", "reason"),
    [
        (conv(1, 1, 3, type="Deconvolution", stride_w=70), "phases"),
        (conv(1, 1, 3, pad_left=1100, dilation_w=1100), "padding"),
    ],
)
def test_an_absurd_window_is_left_to_the_reference(spelt, reason):
    (row,) = check(chain((1, 2, 2), spelt), "cpu", may_fall_back=True)
    assert row.engine == "reference"
    assert reason in row.note


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("algorithm", ["direct", "gemm", "winograd23,mimic=on"])
def test_pairs_of_bfloat16_round_no_more_than_floats(isa, algorithm):
    """With weights that every format holds exactly, only the order of the sums may differ."""
    case = with_weights(SQUARE, np.random.default_rng(0).integers(-2, 3, 32 * 32 * 9).astype(np.float32))
    config = f"cpu,isa={isa},precision=bf16,conv={algorithm}"
    assert np.mean(run(case, config) != run(case, f"{config},weights=fp32")) < 0.01
