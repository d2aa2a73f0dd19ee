import os
import random

import pytest
from graphs import source, write_graph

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
    assert [block.name for block in outline.blocks] == ["inputs", "9 × decoder block"]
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
    assert [block.name for block in found(info)[0].blocks] == ["inputs", "28 × decoder block", "RMSNorm"]


class Layers:
    """Writes a real graph, since kinds depend on parameters. Every map has 8 channels until a Concat."""

    def __init__(self):
        self.lines, self.channels = [source((8, 64, 64))], {"x": 8}

    def add(self, kind, *inputs, more="", name="", channels=None):
        name = name or f"{kind.lower()}_{len(self.lines)}"
        self.lines.append(f"{kind} {name} {','.join(inputs)}>{name} {more}")
        joined = sum(map(self.channels.get, inputs)) if kind == "Concat" else self.channels[inputs[0]]
        self.channels[name] = channels or joined
        return name

    def conv(self, x, kernel=1, stride=1, relu=True, name=""):
        more = f"0=8 1={kernel} 3={stride} 4={kernel // 2} 6={8 * self.channels[x] * kernel**2} 9={int(relu)}"
        return self.add("Convolution", x, more=more, name=name, channels=8)

    def depthwise(self, x, stride=1):
        return self.add("ConvolutionDepthWise", x, more=f"0=8 1=3 3={stride} 4=1 6=72 7=8")

    def halves(self, x):
        name, half = f"slice_{len(self.lines)}", self.channels[x] // 2
        self.lines.append(f"Slice {name} {x}>{name}a,{name}b -23300=2,-233,-233")
        self.channels |= {f"{name}a": half, f"{name}b": half}
        return f"{name}a", f"{name}b"

    def fire(self, x, name="fire"):
        squeezed = self.conv(x, name=f"{name}/squeeze")
        return self.add("Concat", *(self.conv(squeezed, size, name=f"{name}/expand{size}") for size in (1, 3)))

    def csp(self, x):
        first, second = self.halves(self.conv(x))
        return self.conv(self.add("Concat", first, second, self.conv(self.conv(second, 3), 3)))

    def pyramid(self, x):
        maps = [self.conv(x)]
        for _ in range(3):
            maps.append(self.add("Pooling", maps[-1], more="1=5 3=2"))
        return self.conv(self.add("Concat", *maps))

    def inverted(self, x, stride=1):
        y = self.conv(self.depthwise(self.conv(x), stride), relu=False)
        return y if stride > 1 else self.add("BinaryOp", x, y)

    def shuffle(self, x):
        kept, worked = self.halves(x)
        joined = self.add("Concat", kept, self.conv(self.depthwise(self.conv(worked))))
        return self.add("ShuffleChannel", joined, more="0=2")

    def up(self, x):
        return self.add("Interp", x, more="0=1 1=2.0 2=2.0")

    def blocks(self, folder):
        return found(tasks.describe(Spec(str(write_graph(folder / "net.param", *self.lines)))))[0].blocks


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (Layers.fire, "fire module"),
        (Layers.csp, "CSP block"),
        (Layers.pyramid, "pyramid pooling"),
        (Layers.inverted, "inverted residual"),
        (lambda net, x: net.inverted(x, 2), "inverted residual"),
        (Layers.shuffle, "shuffle unit"),
        (lambda net, x: net.conv(net.depthwise(x)), "separable convolution"),
    ],
)
def test_a_module_is_one_whole_block_of_its_kind(tmp_path, make, kind):
    net = Layers()
    net.conv(make(net, net.conv("x", 3)), 3)
    [_, _, block, _] = net.blocks(tmp_path)
    assert block.kind == kind
    assert block.place == f"layers 2–{len(net.lines) - 2}"


def test_a_block_takes_the_name_that_only_its_layers_share(tmp_path):
    net, x = Layers(), "x"
    for number, between in enumerate(("Pooling", "LRN", "Softmax"), 2):  # or the modules would fold as repeats
        x = net.add(between, net.fire(x, f"net/fire{number}"), more="1=1")
    net.conv(x)
    assert [block.name for block in net.blocks(tmp_path) if not block.is_layer] == [
        "net/fire2",
        "net/fire3",
        "net/fire4",
    ]


def test_a_detector_has_a_backbone_a_neck_and_heads(tmp_path):
    net = Layers()
    fine = net.csp(net.conv(net.conv("x", 5, 2), 3, 2))
    coarse = net.pyramid(net.csp(net.conv(fine, 7, 2)))
    levels = [net.csp(net.add("Concat", net.up(coarse), fine))]
    levels.append(net.csp(net.add("Concat", net.conv(levels[0], 3, 2), coarse)))
    branches = [[net.conv(net.conv(level, 3)) for level in levels] for _ in ("boxes", "scores")]
    net.add("Concat", *(net.add("Flatten", net.add("Concat", *pair)) for pair in zip(*branches, strict=True)))
    blocks = net.blocks(tmp_path)
    assert [(block.section, block.name) for block in blocks] == [
        *(("backbone", name) for name in ("input", "stem", "downsample + CSP", "downsample + CSP", "pyramid pooling")),
        *(("neck", name) for name in ("upsample + CSP", "downsample + CSP")),
        *(("heads", name) for name in ("head at 16×16", "head at 8×8", "decoding")),
    ]
    # The heads alternate in the file, so a range would mislead.
    assert blocks[-2].place == f"6 layers from {min(blocks[-2].layers)}"


def test_a_unet_has_an_encoder_and_a_decoder(tmp_path):
    net = Layers()
    skip = net.conv("x", 3)
    net.conv(net.add("Concat", net.up(net.conv(skip, 3, 2)), skip), 3)
    sections = {layer: block.section for block in net.blocks(tmp_path) for layer in block.layers}
    assert [sections[layer] for layer in range(6)] == ["encoder"] * 3 + ["decoder"] * 3
