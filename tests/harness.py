"""Runs any case on any configuration, and holds the result against the reference.

@pytest.mark.parametrize("case", CASES, ids=repr)
def test_packing(case):
    check(case, "cpu,pack=4")
"""

from functools import cache

import numpy as np
from cases import CASES, Case, chain, conv, draw, graph, layer, of_types, spell

from layerscope.engine.config import Config
from layerscope.engine.model.evaluate import evaluate
from layerscope.engine.results.run import Kind
from layerscope.engine.runners.registry import prepare

__all__ = ["CASES", "Case", "chain", "check", "conv", "draw", "expected", "graph", "layer", "of_types", "spell"]

# Of the relative L2 error. No single value may be off by more than 4 times this share of the largest.
_TOLERANCES = {"fp32": 2e-5, "fp16p": 2e-3, "fp16s": 2e-3, "fp16a": 1e-2, "bf16": 1.6e-2}
_WINOGRAD_SLACK = {"auto": 2, "winograd23": 2, "winograd43": 5, "winograd63": 10}


@cache
def expected(case):
    """Every blob of the case, from the layers' references alone."""
    blobs = dict(case.inputs)
    for step in case.model.layers:
        assert step.op, "\n".join(map(str, case.model.problems))
        if step.type != "Input":
            outputs = evaluate(case.model, step, [blobs[blob] for blob in step.inputs])
            blobs.update(zip(step.outputs, outputs, strict=True))
    return blobs


def tolerance(case, config):
    bound = max(_TOLERANCES[config.precision], _TOLERANCES["fp16s"] * (config.weights == "fp16"))
    if config.precision == "fp16a":  # each addition to a half sum rounds, so the error grows as the root of their count
        terms = (block.fan_in for step in case.model.layers for block in step.op.blocks())
        bound *= max(1, max(terms, default=1) / 2048) ** 0.5
    bound *= _WINOGRAD_SLACK.get(config.conv, 1) if "Convolution" in case.types else 1
    return bound * case.slack + case.leeway


def assert_close(found, wanted, bound, context=""):
    """Non-finite values must match exactly. int8 values may round the other way, a few of them."""
    assert found.shape == wanted.shape, f"the shape is {found.shape}, not {wanted.shape}\n{context}"
    finite = np.isfinite(wanted)
    assert np.array_equal(found[~finite], wanted[~finite], equal_nan=True), f"non-finite values differ\n{context}"
    values = np.where(finite, wanted, 0).astype(np.float64)
    errors = np.abs(np.where(finite, found, 0) - values)
    if wanted.dtype == np.int8:
        holds = errors.max() <= 1 + 127 * bound and np.count_nonzero(errors) <= 1 + errors.size * 100 * bound
    else:
        # A few values that happen to be near 0 are no measure of the terms that they are the sum of.
        norm, largest = max(np.linalg.norm(values), 0.5), np.abs(values).max(initial=0.5)
        holds = np.linalg.norm(errors) <= bound * norm and errors.max(initial=0) <= 4 * bound * largest
    if not holds:
        worst = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        relative = np.linalg.norm(errors) / max(np.linalg.norm(values), 1e-30)
        raise AssertionError(
            f"the error is {relative:.1e}, over {bound:.1e}; at {worst} of {wanted.shape} "
            f"it has {found[worst]}, not {wanted[worst]}\n{context}"
        )


def check(case, config, blobs=None, may_fall_back=False):
    """Runs the case twice, since the second run finds used memory, and returns the rows of its layers."""
    config, wanted = Config.parse(config), expected(case)
    with prepare(case.model, config, case.shapes, blobs) as program:
        rows = [step for step in program.steps if step.kind is Kind.LAYER and step.type != "Input"]
        ran = (f"{row.layer}: {row.engine} {row.kernel} {row.note}" for row in rows)
        context = "\n".join([case.describe(), f"on {config}", *ran])
        engine = "reference" if case.on_reference else config.engine
        assert may_fall_back or all(row.engine == engine for row in rows), f"a layer is not on {engine}\n{context}"
        for _ in range(2):
            for blob, found in program.run(case.inputs).items():
                assert_close(found, wanted[blob], tolerance(case, config), f"in blob {blob} of {context}")
    return rows
