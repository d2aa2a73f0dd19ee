"""Every case against the reference, under the engine's options."""

from itertools import cycle, product

import pytest
from cpu_matrix import ALGORITHMS, ISAS, PACKS, PRECISIONS, along_packed_axes, draw_config, large, narrow, sampled
from harness import CASES, check

from layerscope.engine.config import Config
from layerscope.engine.results.run import Kind
from layerscope.engine.runners.registry import prepare

ALONG_PACKED_AXES = list(along_packed_axes())
ALL = [*CASES, *large(), *narrow(), *ALONG_PACKED_AXES]


@sampled(3)
@pytest.mark.parametrize("turn", range(len(ALL)), ids=map(repr, ALL))
def test_a_case_holds_on_every_instruction_set(turn, step):
    """Neighbours are cases of one type, so that between them a sample reaches every instruction set."""
    check(case := ALL[turn], "cpu")
    for isa in ISAS[turn % step :: step]:
        check(case, draw_config(case, isa))


@sampled(3)
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize(("turn", "pack"), list(enumerate([4, 8, 16])))
def test_packed_blobs_are_not_unpacked_for_a_kernel(isa, turn, pack, step):
    first = (turn + ISAS.index(isa)) % step
    for case, precision in list(zip(ALONG_PACKED_AXES, cycle(PRECISIONS)))[first::step]:
        config = f"cpu,isa={isa},pack={pack},precision={precision},threads=2"
        assert not any("repack" in row.kernel for row in check(case, config)), case.describe()
        with prepare(case.model, Config.parse(config), case.shapes) as program:
            packs = [step.pack for step in program.steps if step.kind is Kind.CONVERT]
        assert packs[0] > 1, case.describe()


@pytest.mark.exhaustive
@pytest.mark.parametrize(("isa", "pack", "precision"), list(product(ISAS, PACKS, PRECISIONS)))
def test_all_cases_hold_under_every_combination(isa, pack, precision):
    for turn, case in enumerate(ALL):
        for algorithm in ("auto", *ALGORITHMS) if "Convolution" in case.types else ("auto",):
            check(case, f"cpu,isa={isa},pack={pack},precision={precision},conv={algorithm},threads={1 + turn % 3}")
