"""The attention kernel: masks of −∞, overflow in fp16, and caches that are read where the caller has them."""

import numpy as np
import pytest
from cpu_matrix import ISAS
from harness import assert_close, check, expected, graph, layer

from layerscope.engine.config import Config
from layerscope.engine.cpu.executable import CpuExecutable
from layerscope.engine.runners.registry import prepare

PAST = (2, 300, 32)
DECODING = graph(
    "SDPA a 5 3 q k v old_k old_v y new_k new_v 7=1", q=(4, 1, 32), k=(2, 1, 32), v=(2, 1, 32), old_k=PAST, old_v=PAST
)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_whole_chunks_of_keys_may_be_masked_out(isa, queries, precision):
    mask = np.zeros((queries, 300), np.float32)
    mask[:, :200] = -np.inf
    case = layer("SDPA", (2, queries, 16), (2, 300, 16), (2, 300, 16), mask, attn_mask=1)
    (row,) = check(case, f"cpu,isa={isa},precision={precision}")
    assert row.kernel == "attention"


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize(("precision", "is_finite"), [("fp32", True), ("bf16", True), ("fp16s", False)])
def test_scores_overflow_in_fp16_as_a_blob_would(queries, precision, is_finite):
    large = np.full((1, queries, 16), 200, np.float32)
    case = layer("SDPA", large, large, large)
    with prepare(case.model, Config.parse(f"cpu,precision={precision}"), case.shapes) as program:
        (y,) = program.run(case.inputs).values()
    assert np.isfinite(y).all() == is_finite


@pytest.mark.parametrize(
    ("blobs", "order", "copies_caches"), [(["y"], "C", False), (["y"], "F", True), (["y", "new_k", "new_v"], "C", True)]
)
def test_a_cache_is_copied_only_if_it_must_be(monkeypatch, blobs, order, copies_caches):
    write, written = CpuExecutable.write, []
    monkeypatch.setattr(CpuExecutable, "write", lambda self, slot, x: (written.append(x.shape), write(self, slot, x)))
    inputs = {blob: np.array(values, order=order) for blob, values in DECODING.inputs.items()}
    with prepare(DECODING.model, Config.parse("cpu,fuse=on"), DECODING.shapes, blobs) as program:
        for blob, found in program.run(inputs).items():
            assert_close(found, expected(DECODING)[blob], 2e-5)
    assert (PAST in written) == copies_caches


def test_a_borrowed_cache_is_not_read_by_a_later_run():
    first = {blob: values + 1 for blob, values in DECODING.inputs.items()}
    copied = {blob: np.asfortranarray(values) for blob, values in DECODING.inputs.items()}
    with prepare(DECODING.model, Config.parse("cpu,fuse=on"), DECODING.shapes, ["y"]) as program:
        program.run(first)
        assert_close(program.run(copied)["y"], expected(DECODING)["y"], 2e-5)
