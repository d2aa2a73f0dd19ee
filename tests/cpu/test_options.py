"""Every case against the reference, under the engine's options."""

from itertools import product

import pytest
from cpu_matrix import ALGORITHMS, ISAS, PACKS, PRECISIONS, draw_config, large
from harness import CASES, check

ALL = [*CASES, *large()]


@pytest.mark.parametrize("case", ALL, ids=repr)
def test_a_case_holds_on_every_instruction_set(case):
    check(case, "cpu")
    for isa in ISAS:
        check(case, draw_config(case, isa))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("isa", "pack", "precision"), list(product(ISAS, PACKS, PRECISIONS)))
def test_all_cases_hold_under_every_combination(isa, pack, precision):
    for turn, case in enumerate(ALL):
        for algorithm in ("auto", *ALGORITHMS) if "Convolution" in case.types else ("auto",):
            check(case, f"cpu,isa={isa},pack={pack},precision={precision},conv={algorithm},threads={1 + turn % 3}")
