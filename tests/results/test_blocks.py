import os
import random

import pytest

from layerscope.app.session import tasks
from layerscope.engine.model.blocks import find_blocks
from layerscope.engine.model.spec import Spec
from layerscope.engine.results.run import LayerInfo, ModelInfo


class Net:
    def __init__(self):
        self.layers = []

    def add(self, kind, *inputs):
        name = f"b{len(self.layers)}"
        self.layers.append(LayerInfo(len(self.layers), kind, name, inputs, (name,)))
        return name

    def residual(self, x, *kinds, aside=()):
        y = x
        for kind in kinds:
            y = self.add(kind, y, *(aside if kind == "SDPA" else ()))
        return self.add("BinaryOp", x, y)

    @property
    def info(self):
        return ModelInfo("net", "net.param", None, tuple(self.layers), {}, (), ())


def found(info):
    """The outline, and how often the search paused."""
    search, pauses = find_blocks(info), 0
    while True:
        try:
            next(search)
        except StopIteration as stop:
            return stop.value, pauses
        pauses += 1


def decoder(depth):
    net = Net()
    x, mask = net.add("Input"), net.add("Input")
    for _ in range(depth):
        x = net.residual(x, "RMSNorm", "Gemm", "RotaryEmbed", "SDPA", "Gemm", aside=(mask, net.add("Input")))
        x = net.residual(x, "RMSNorm", "Gemm", "Swish", "Gemm")
    return net.info


def test_a_decoder_repeats_although_every_block_reads_a_mask_and_a_cache():
    outline, _ = found(decoder(9))
    assert [block.name for block in outline.blocks] == ["11 input layers", "9 × decoder block"]
    assert [part.name for part in outline.blocks[1].parts[0].parts] == ["attention block", "MLP block"]
    assert set(outline.roles.values()) == {"input", "attention", "MLP"}


def test_the_work_is_proportional_to_the_graph():
    assert found(decoder(400))[1] < 10.5 * found(decoder(40))[1]


def test_long_skips_do_not_hide_the_blocks_under_them():
    net = Net()
    x = skip = net.add("Convolution", net.add("Input"))
    for _ in range(20):
        x = net.residual(x, "Convolution", "Convolution")
    net.add("Concat", x, skip)
    assert "20 × residual block" in [block.name for block in found(net.info)[0].blocks]


def test_heads_are_told_from_the_backbone():
    net = Net()
    x = net.add("Convolution", net.add("Input"))
    net.add("Softmax", net.add("Convolution", x))
    net.add("Convolution", x)
    assert [role for _, role in sorted(found(net.info)[0].roles.items())] == ["input", "backbone", *["heads"] * 3]


@pytest.mark.parametrize("seed", range(12))
def test_any_graph_folds_into_few_blocks_that_hold_each_layer_once_and_in_order(seed):
    rng, net = random.Random(seed), Net()
    blobs = [net.add("Input")]
    for _ in range(rng.randrange(400)):
        inputs = rng.choices(blobs[-rng.choice((1, 3, 3, 3, 200)) :], k=rng.choice((0, 1, 1, 1, 2)))
        blobs.append(net.add(rng.choice(("Convolution", "ReLU", "Split", "SDPA", "Gemm", "Concat")), *inputs))
    outline, _ = found(net.info)
    assert len(outline.blocks) <= 18
    opened = frozenset(block.span for block in outline.around(len(blobs) // 2))
    order = [layer for block in outline.shown(opened) for layer in block.layers]
    assert sorted(order) == sorted(outline.roles) == list(range(len(blobs)))
    assert all(order.index(int(blob[1:])) < order.index(x.index) for x in net.layers for blob in x.inputs)


def test_a_published_decoder(shared):
    info = tasks.describe(Spec(os.fspath(shared / "models" / "graphs" / "qwen3_0_6b_decoder.param")))
    assert [block.name for block in found(info)[0].blocks] == ["5 input layers", "28 × decoder block", "RMSNorm"]
