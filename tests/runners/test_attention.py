"""A decoder's prefill and decoding, and attention over long sequences, on every engine."""

import numpy as np
import pytest
from harness import assert_close, check, graph, layer

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.ops import attention
from layerscope.engine.runners.registry import prepare

ENGINES = ["reference", "cpu", "vulkan", "ncnn", "ncnn-vulkan"]
DECODERS = {
    "SDPA": (
        """Split fork 1 3 x a b c
        Reshape queries 1 1 a q 0=4 1=4 2=-1
        Permute by_head 1 1 q qs 0=2
        Reshape keys 1 1 b k 0=8 1=2 2=-1
        Permute by_group 1 1 k kk 0=2
        Crop halve 1 1 kk ks -23309=1,0 -23310=1,4 -23311=1,2
        Reshape values 1 1 c v 0=8 1=2 2=-1
        Permute values_by_group 1 1 v vs 0=2
        SDPA attend 6 3 qs ks vs mask past_k past_v heads all_k all_v 5=1 7=1
        Permute by_position 1 1 heads y 0=2"""
    ),
    "MultiHeadAttention": "MultiHeadAttention attend 4 3 x mask past_k past_v y all_k all_v 0=16 1=2 2=256 5=1 7=1",
}
TOKENS = np.random.default_rng(0).standard_normal((22, 16), np.float32)
CAUSAL = np.triu(np.full((22, 22), -np.inf, np.float32), 1)


@pytest.fixture(params=DECODERS)
def decoder(request, tmp_path):
    lines = ["Input tokens 0 2 x mask", "Input caches 0 2 past_k past_v", *DECODERS[request.param].splitlines()]
    path = tmp_path / "decoder.param"
    path.write_text(f"7767517\n{len(lines)} {sum(int(line.split()[3]) for line in lines)}\n" + "\n".join(lines))
    return layerscope.load(path)


def step(model, config, start, stop, **caches):
    inputs = {"x": TOKENS[start:stop], "mask": CAUSAL[start:stop, :stop], **caches}
    with layerscope.prepare(model, config, {blob: values.shape for blob, values in inputs.items()}) as runner:
        return runner.run(inputs)


@pytest.mark.parametrize("config", ENGINES)
def test_decoding_continues_a_prefill(decoder, config):
    whole, first = step(decoder, "reference", 0, 22), step(decoder, config, 0, 21)
    last = step(decoder, config, 21, 22, past_k=first["all_k"], past_v=first["all_v"])
    assert_close(np.concatenate([first["y"], last["y"]]), whole["y"], 1e-4)
    assert_close(last["all_k"], whole["all_k"], 1e-4)
    assert_close(last["all_v"], whole["all_v"], 1e-4)


@pytest.mark.parametrize("earlier", [0, 21])
def test_a_decoder_is_profiled(decoder, earlier):
    shapes = {"x": (3, 16), "mask": (3, 3 + earlier)}
    if earlier:
        first = step(decoder, "reference", 0, earlier)
        shapes |= {"past_k": first["all_k"].shape, "past_v": first["all_v"].shape}
    for run in layerscope.profile(decoder, configs=["cpu", "ncnn"], shapes=shapes, runs=1).runs:
        (row,) = (row for row in run.steps if (row.kind, row.layer) == ("layer", "attend"))
        assert (row.engine, row.time_ms >= 0) == (run.config.split(",")[0], True)
        assert max(run.output_error, row.rel_error, row.local_rel_error) < 1e-4


def test_an_empty_array_is_an_empty_cache(decoder):
    empty = np.zeros((2, 0, 8), np.float32)
    assert_close(step(decoder, "cpu", 0, 5, past_k=empty, past_v=empty)["y"], step(decoder, "cpu", 0, 5)["y"], 0)


@pytest.mark.parametrize("config", ["cpu", "cpu,pack=4,fuse=on", "vulkan"])
@pytest.mark.parametrize("mask", [(11, 9), (4, 11, 9), (1, 9)])
def test_queries_are_taken_in_blocks(config, mask, monkeypatch):
    case = layer("SDPA", (4, 11, 8), (2, 9, 8), (2, 9, 6), mask, attn_mask=1)
    check(case, "reference")  # which settles what is expected, in one block
    monkeypatch.setattr(attention, "_MOST_SCORES", 1)
    monkeypatch.setattr(attention, "_LEAST_QUERIES", 4)
    check(case, "reference")
    assert ("attention" if config == "cpu" else "concat") in check(case, config)[0].kernel


def test_memory_grows_with_the_sequence_and_not_with_its_square():
    model = graph("MultiHeadAttention attend 1 1 x y 0=256 1=8 2=65536", x=(4, 256)).model

    def peak(positions):
        with prepare(model, Config("cpu"), {"x": (positions, 256)}) as runner:
            return runner.peak_bytes

    assert peak(16000) < 2 * peak(8000) < 500e6
