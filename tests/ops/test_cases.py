"""Every case: ncnn judges the reference, and the reference the inferred shapes."""

import numpy as np
import pytest
from cases.mutation import mutate
from harness import CASES, assert_close, draw, expected
from ops.contract import assert_lowers_soundly
from oracle import run_in_ncnn

from layerscope.engine.ir.tensor import UNKNOWN
from layerscope.engine.model.shapes import infer
from layerscope.engine.ops import OPS
from layerscope.engine.ops.base import Op
from layerscope.engine.ops.builder import NotLowered
from layerscope.engine.support.errors import ModelError, Severity


def assert_agrees_with_ncnn(case, bound):
    for blob, found in run_in_ncnn(case).items():
        assert_close(found, expected(case)[blob], bound * case.slack, case.describe())


def assert_consistent(case, inference):
    """Returns whether all layers are lowered."""
    for blob, values in expected(case).items():
        assert all(extent in (real, UNKNOWN) for extent, real in zip(inference.shapes[blob], values.shape, strict=True))
        assert blob in case.inputs or values.dtype == inference.dtypes[blob].numpy
    try:
        for layer in case.model.layers[len(case.inputs) :]:
            assert_lowers_soundly(layer, inference)
    except NotLowered:
        return False
    return True


def test_every_type_has_a_case():
    assert {type for case in CASES for type in case.types} == OPS.keys() - {"Input"}
    assert len(OPS) >= 111


def test_types_say_whether_they_stay_on_the_reference():
    declared = {name for name, op in OPS.items() if op.lower is Op.lower or op.reference_only_forms}
    assert {type for case in CASES if case.on_reference for type in case.types} == declared - {"Input"}


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_case(case):
    before = {blob: x.copy() for blob, x in case.inputs.items()}
    inference = infer(case.model, case.shapes)
    assert not inference.problems
    assert assert_consistent(case, inference) != case.on_reference
    assert all(np.array_equal(x, case.inputs[blob]) for blob, x in before.items())
    assert all(np.isfinite(y).all() for y in expected(case).values())
    if not case.unlike_ncnn:
        # On other processors, ncnn may round a value to int8 the other way.
        assert_agrees_with_ncnn(case, 1e-3 if case.leeway else 2e-5)


def _is_quantized(case):
    return "int8" in case.name or "in_blocks" in case.name


@pytest.mark.exhaustive
@pytest.mark.parametrize("round", range(1, 21))
def test_further_cases(round):
    for case in draw(round):
        assert assert_consistent(case, infer(case.model, case.shapes)) != case.on_reference
        if not case.unlike_ncnn:
            assert_agrees_with_ncnn(case, 5e-3 if _is_quantized(case) else 2e-5)


@pytest.mark.parametrize("turn", [0, 1, *(pytest.param(turn, marks=pytest.mark.exhaustive) for turn in range(2, 20))])
def test_a_mistake_is_refused_or_harmless(turn):
    """Whatever shape inference lets through has to run, and to lower to primitives that stay within bounds."""
    refused = 0
    for case in (mutate(case, turn) for case in CASES):
        inference = infer(case.model, case.shapes)
        errors = [
            problem for problem in (*case.model.problems, *inference.problems) if problem.severity is Severity.ERROR
        ]
        assert not any("suit its parameters" in error.message for error in errors), errors
        refused += bool(errors)
        tensors = [*inference.shapes.values(), *(block.shape for layer in case.model.layers for block in layer.blocks)]
        if not errors and all(abs(np.prod(shape)) < 10**6 for shape in tensors):
            try:
                assert_consistent(case, inference)
            except ModelError:
                assert case.on_reference  # a box or a region, which only a run can check
    assert len(CASES) / 5 < refused < len(CASES) * 4 / 5
