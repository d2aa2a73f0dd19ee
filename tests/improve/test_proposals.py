"""Whatever a rule of `tune` proposes computes the same in real ncnn, at sizes that it was not made at."""

import random

import numpy as np
import pytest
from graphs import conv, noise, write_graph
from harness import assert_close
from troubled import need

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.formats.write import write_model
from layerscope.engine.improve.optimizer import repaired
from layerscope.engine.improve.optimizer.draft import Draft
from layerscope.engine.improve.optimizer.extents import proven_extents
from layerscope.engine.improve.tuner import (
    applied,
    channels,
    convolutions,
    matrices,
    merging,
    pooling,
    proposals,
    upsampling,
)
from layerscope.engine.improve.tuner.masks import mask_proposals
from layerscope.engine.improve.tuner.proposal import RULES
from layerscope.engine.model.shapes import infer

CHANNELS = 8
ACTIVATIONS = "", "9=1", "9=2 -23310=1,0.1", "9=4", "9=6 -23310=2,0.2,0.5"


def window(dice, name, x, inputs, outputs, type="Convolution", kernel=(1, 3), group=1, more=None):
    """A layer with a random kernel, pads, bias and activation."""
    height, width = dice.randint(*kernel), dice.randint(*kernel)
    pads = [dice.randint(0, (size - 1) // 2) for size in (width, width, height, height)]
    text = f"0={outputs} 1={width} 4={pads[0]} 15={pads[1]} 5={dice.randint(0, 1)}"
    if type.endswith("1D"):
        height = 1
    else:
        text += f" 11={height} 14={pads[2]} 16={pads[3]}"
    text += f" 6={inputs // group * outputs * height * width}" + (f" 7={group}" if "DepthWise" in type else "")
    return f"{type} {name} {x}>{name} {text} {dice.choice(ACTIVATIONS) if more is None else more}"


def depthwise(name, x, channels):
    return f"ConvolutionDepthWise {name} {x}>{name} 0={channels} 1=3 4=1 5=1 6={9 * channels} 7={channels}"


def sequence(dice, seed):
    type = ["Convolution1D", "Deconvolution1D", "ConvolutionDepthWise1D", "DeconvolutionDepthWise1D"][seed % 4]
    group, more = dice.choice([2, 8]) if "DepthWise" in type else 1, f"2={dice.randint(1, 2)} 3={dice.randint(1, 3)}"
    more += f" 18={dice.randint(0, 1)}" if type.startswith("De") else " 18=0.5"
    return ["Reshape r x>r 0=-1 1=8", window(dice, "y", "r", 8, 8, type, (1, 5), group, f"{more} 9=1")]


def few_outputs(dice, _):
    return [window(dice, "y", "x", 8, dice.randint(1, 4), kernel=(2, 5))]


def grouped(dice, seed):
    type = ["ConvolutionDepthWise", "DeconvolutionDepthWise"][seed % 2]
    return [window(dice, "y", "x", 8, 16, type, group=dice.choice([2, 4, 8]), more=f"3={dice.randint(1, 2)} 9=1")]


def bordered(dice, _):
    outputs = dice.choice([3, 16])
    return [f"Convolution y x>y 0={outputs} 1=1 4=1 15=2 14=0 16=1 5=1 6={8 * outputs} {dice.choice(ACTIVATIONS)}"]


def resized(dice, seed):
    method, more = seed % 3 + 1, dice.choice(ACTIVATIONS) if seed % 3 == 0 else ""
    return [f"Interp i x>i 0={method} 1={dice.choice([1.5, 2.0])} 2=2.0", conv("y", "i", 8, 4, 1, more)]


def doubled(dice, seed):
    kernel, border = [(3, 0), (3, 2), (5, 1), (5, 0), (3, 1)][seed % 5]
    interp, more, pad = "Interp i x>i 0=1 1=2.0 2=2.0", dice.choice(ACTIVATIONS), kernel // 2
    if not border:
        return [interp, conv("y", "i", 8, 3, kernel, f"18={seed % 2}.0 {more}")]
    padding = f"Padding p i>p 0={pad} 1={pad} 2={pad} 3={pad} 4={border}"
    return [interp, padding, f"Convolution y p>y 0=4 1={kernel} 5=1 6={32 * kernel**2} {more}"]


def transposed(dice, seed):
    type, group = [("Deconvolution", 1), ("DeconvolutionDepthWise", 8), ("DeconvolutionDepthWise", 2)][seed % 3]
    more = f"3={dice.randint(1, 3)} 18={dice.randint(0, 2)} 19={dice.randint(0, 1)} {dice.choice(ACTIVATIONS)}"
    return [window(dice, "y", "x", 8, 8, type, (2, 5), group, more)]


def pyramid(dice, _):
    sizes = dice.sample([3, 5, 7, 9, 13], 3)
    pools = [f"Pooling p{size} x>p{size} 1={size} 3={size // 2} 5={dice.randint(0, 1)}" for size in sizes]
    pools[0] = f"Pooling p{sizes[0]} x>p{sizes[0]} 1={sizes[0]} 5=2"
    return [*pools, f"Concat y x,{','.join(f'p{size}' for size in sizes)}>y"]


def siblings(dice, _):
    kernel, more = dice.choice([1, 3]), dice.choice(ACTIVATIONS)
    alike = [conv(name, "x", 8, dice.choice([2, 4, 5, 16]), kernel, more) for name in "abc"]
    return [alike[0], "TanH t a>t", conv("other", "x", 8, 4, 5), *alike[1:]]


def linear_pair(dice, seed):
    if seed % 3 == 0:
        return [window(dice, "a", "x", 8, 6, more=f"3={dice.randint(1, 2)}"), conv("y", "a", 6, 5, 1, "9=1")]
    if seed % 3 == 1:
        return [depthwise("a", "x", 8), conv("y", "a", 8, 12, 1, dice.choice(ACTIVATIONS))]
    first = f"Convolution a x>a 0=6 1=1 5={seed % 2} 6=48"
    return [first, f"Convolution y a>y 0=4 1=3 4={1 - seed % 2} 5=1 6=216 9=1"]


def rows(dice, seed):
    outputs, activation = dice.choice([3, 8, 21]), [0, 1, 4, 5][seed % 4]
    return ["Reshape r x>r 0=8 1=-1", f"InnerProduct y r>y 0={outputs} 1={seed % 2} 2={8 * outputs} 9={activation}"]


def dense_pair(dice, seed):
    first = "Reshape v x>v 0=8 1=-1" if seed % 2 else "Pooling v x>v 0=1 4=1"
    return [first, f"InnerProduct a v>a 0=12 1={dice.randint(0, 1)} 2=96", "InnerProduct y a>y 0=4 1=1 2=48 9=4"]


def shuffled(dice, seed):
    shuffle = f"ShuffleChannel s x>s 0={dice.choice([2, 4])} 1={seed % 2}"
    return [shuffle, window(dice, "a", "s", 8, 4), window(dice, "b", "s", 8, 3)]


def sliced(dice, seed):
    between = "Swish s a>s" if seed % 2 else "ReLU s a>s"
    return [window(dice, "a", "x", 8, 12), between, f"Slice c s>u,v,w -23300=3,{dice.randint(1, 5)},-233,-233"]


def shuffle_units(dice, reverse):
    half = dice.choice([6, 14, 58])
    lines, kept = [conv("p", "x", 8, half, 1), conv("b0", "x", 8, half, 1, "9=1")], "p"
    for n in range(3):
        lines += [f"Concat j{n} {kept},b{n}>j{n}", f"ShuffleChannel s{n} j{n}>s{n} 0=2 1={reverse}"]
        lines += [f"Slice c{n} s{n}>k{n},r{n} -23300=2,{dice.choice([half, -233])},-233"]
        lines, kept = [*lines, conv(f"b{n + 1}", f"r{n}", half, half, 1, "9=1")], f"k{n}"
    return [
        *lines,
        "Concat j k2,b3>j",
        "ShuffleChannel s j>s 0=2",
        depthwise("d", "s", 2 * half),
        conv("y", "d", 2 * half, 16),
    ]


def odd_channels(dice, seed):
    width = dice.choice([3, 6, 10, 13])
    first, last = conv("a", "x", 8, width, more=dice.choice(ACTIVATIONS)), conv("y", "z", width, 16, 1)
    if seed % 5 < 2:
        return shuffle_units(dice, seed % 5)
    if seed % 5 == 2:  # a residual sum, and an output among the padded blobs
        inner = f"PReLU p a>p 0={width}", depthwise("d", "p", width), f"BatchNorm n d>n 0={width}"
        return [first, *inner, "Eltwise z n,a>z 0=1", last, "Softmax out z>out 0=0 1=1"]
    if seed % 5 == 3:  # squeeze and excitation
        gate = f"InnerProduct g v>g 0={width} 1=1 2={width**2}", "Reshape r g>r 0=1 1=1 2=-1", "HardSigmoid h r>h"
        return [first, "Pooling v a>v 0=1 4=1", *gate, "BinaryOp z a,h>z 0=2", last]
    pooled = "Pooling m a>m 1=3 3=1", "Concat j a,m,a>j", "Interp i j>i 0=2 1=2.0 2=2.0", "Padding z i>z 0=1 2=1 4=1"
    return [first, *pooled, conv("y", "z", 3 * width, 16, 1)]


def maskable(dice, _):
    return [
        conv("a", "x", 8, 32),
        window(dice, "b", "a", 32, 8, kernel=(4, 5)),
        window(dice, "y", "b", 8, 8, "Deconvolution"),
    ]


MAKERS = {
    convolutions.as_image: sequence,
    convolutions.in_blocks: few_outputs,
    convolutions.ungrouped: grouped,
    convolutions.border_afterwards: bordered,
    upsampling.before_interp: resized,
    upsampling.doubled: doubled,
    upsampling.by_phases: transposed,
    pooling.cascade: pyramid,
    pooling.separated: pyramid,
    merging.siblings: siblings,
    merging.composed: linear_pair,
    merging.composed_dense: dense_pair,
    matrices.as_gemm: rows,
    merging.shuffle: shuffled,
    merging.sliced: sliced,
    channels.padded: odd_channels,
    mask_proposals: maskable,
}
each_rule = pytest.mark.parametrize("rule", MAKERS, ids=lambda rule: rule.__name__)


def drafted(folder, *lines):
    model = repaired(layerscope.load(write_graph(folder / "net.param", "Input x >x", *lines))).model
    shapes = infer(model, {"x": (CHANNELS, 12, 12)}).shapes
    return model, Draft(model, model.outputs, proven_extents(model, shapes))


def proposed(draft, rule):
    found = proposals(draft, Config.parse("ncnn,threads=2"))
    return [x for x in found if x.sentence == RULES.get(rule) or (rule not in RULES and x.sentence.startswith("Mask"))]


def outputs(model, config, shape):
    with layerscope.prepare(model, config, {"x": shape}) as runner:
        return runner.run({"x": noise(shape)})


def check(folder, rule, seed, config, bound, most=None):
    dice = random.Random(seed)
    model, draft = drafted(folder, *MAKERS[rule](dice, seed))
    found = proposed(draft, rule)
    assert found
    sizes = [(2 * dice.randint(3, 8) + 1, 2 * dice.randint(3, 8) + 1), (dice.randint(5, 6), dice.randint(5, 14))]
    shapes = [(CHANNELS, *size) for size in sizes[:most]]
    wanted = [outputs(model, "reference", shape) for shape in shapes]
    for proposal in found[:most]:
        written = layerscope.load(write_model(applied(draft, [proposal]).model, folder / "new.param")[0])
        assert not [problem.message for problem in written.problems]
        assert written.outputs == model.outputs
        for shape, expected in zip(shapes, wanted, strict=True):
            for blob, values in outputs(written, config, shape).items():
                assert_close(values, expected[blob], bound, written.path.read_text())


def test_every_rule_has_a_maker():
    assert MAKERS.keys() == {*RULES, mask_proposals}


@each_rule
@pytest.mark.parametrize("seed", [*range(5), *(pytest.param(x, marks=pytest.mark.exhaustive) for x in range(5, 60))])
def test_a_proposal_computes_the_same_at_other_sizes(tmp_path, rule, seed):
    need("ncnn")
    check(tmp_path, rule, seed, "ncnn,threads=1", 5e-5)


@each_rule
def test_a_proposal_computes_the_same_on_vulkan(tmp_path, rule):
    need("ncnn-vulkan")
    check(tmp_path, rule, 1, "ncnn-vulkan", 5e-5, most=1)


@each_rule
def test_a_proposal_computes_the_same_on_arm_in_fp16(tmp_path, rule, arm):
    check(tmp_path, rule, 2, f"ncnn,on={arm},precision=fp16a,threads=1", 2e-2, most=1)


@pytest.mark.parametrize(
    ("rule", "lines"),
    [
        (upsampling.before_interp, ["Interp i x>i 0=2 1=2.0 2=2.0", conv("y", "i", 8, 4, 1, "9=1")]),
        (upsampling.doubled, ["Interp i x>i 0=1 3=24 4=24", conv("y", "i", 8, 4)]),  # it doubles at one size only
        (merging.composed, [conv("a", "x", 8, 8, 1), conv("y", "a", 8, 4)]),  # the border would get the bias
        (merging.composed, [conv("a", "x", 8, 8, 1, "31=64"), conv("y", "a", 8, 4, 1)]),
        (convolutions.in_blocks, [conv("y", "x", 8, 2, more="31=3")]),
        (channels.padded, [conv("a", "x", 8, 6), "Concat j a,x>j", conv("y", "j", 14, 16)]),
        (matrices.as_gemm, ["Reshape r x>r 0=-1 1=8", "InnerProduct y r>y 0=4 2=576"]),  # rows at one size only
        (pooling.separated, ["Pooling y x>y 0=1 1=5 3=2"]),
    ],
)
def test_nothing_is_proposed_that_would_change_a_value_or_lose_a_mask(tmp_path, rule, lines):
    assert proposed(drafted(tmp_path, *lines)[1], rule) == []


def test_a_blob_that_keeps_its_name_keeps_its_values(tmp_path):
    model, draft = drafted(tmp_path, *odd_channels(random.Random(0), 2))
    padded = applied(draft, proposed(draft, channels.padded)[-1:]).model
    shared, x = sorted(model.producers.keys() & padded.producers.keys()), {"x": noise((CHANNELS, 7, 9))}
    old, new = (
        layerscope.prepare(one, "reference", {"x": x["x"].shape}, blobs=shared).run(x) for one in (model, padded)
    )
    assert "z" in shared
    for blob in shared:
        np.testing.assert_allclose(new[blob], old[blob], atol=1e-5)
