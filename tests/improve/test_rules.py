"""Each rule on the least graph that it applies to, and on its near misses. Real ncnn runs what is written."""

import random

import numpy as np
import pytest
from graphs import conv, noise, source, write_graph
from harness import assert_close
from troubled import need

import layerscope
from layerscope.engine.formats.load import load
from layerscope.engine.formats.write import write_model
from layerscope.engine.improve.optimizer import optimized, repaired, rules

SHAPE = (4, 6, 8)
C, POINT = conv("c", "x", 4, 4), conv("p", "a", 4, 6, kernel=1)
POOL, DENSE = "Pooling v x>v 0=1 4=1", "InnerProduct c x>c 0=4 2=768"
ROWS = "Reshape r x>r 0=48 1=-1", "InnerProduct c r>c 0=4 2=192"
OPEN = 2**31 - 1


def number(name, x, operation, b):
    return f"BinaryOp {name} {x}>{name} 0={'+-*/><^'.index(operation)} 1=1 2={b:e}"


def crop(name, x, axis, start):
    return f"Crop {name} {x}>{name} -23309=1,{start} -23310=1,{OPEN} -23311=1,{axis}"


RULES = [
    ("Convolution", C, "BatchNorm b c>b 0=4", "Scale s b>s 0=4 1=1", "Bias i s>i 0=4", "ReLU y i>y 0=0.1"),
    ("Convolution", C, "MemoryData m >m 0=1 1=1 2=4", "BinaryOp a m,c>a 0=2", number("y", "a", "/", 3)),
    ("MemoryData Convolution BinaryOp", "MemoryData m >m 0=8 1=1 2=1", C, "BinaryOp y c,m>y 0=2"),
    ("Convolution BatchNorm", conv("c", "x", 4, 4, more="9=1"), "BatchNorm y c>y 0=4"),
    ("Convolution Split ReLU BinaryOp", C, "ReLU a c>a", "BinaryOp y a,c>y 0=1"),
    ("Deconvolution", "Deconvolution c x>c 0=4 1=2 3=2 6=64", "BatchNorm a c>a 0=4", "HardSwish y a>y"),
    ("DeconvolutionDepthWise", "DeconvolutionDepthWise c x>c 0=4 1=2 6=16 7=4", number("y", "c", "+", 2)),
    ("InnerProduct", DENSE, "BatchNorm b c>b 0=4", "Dropout d b>d 0=0.5", "Flatten f d>f", "Sigmoid y f>y"),
    ("Reshape InnerProduct BatchNorm", *ROWS, "BatchNorm y c>y 0=4"),
    ("Convolution", "BatchNorm a x>a 0=4", POINT),
    ("ConvolutionDepthWise", "Scale a x>a 0=4", "ConvolutionDepthWise y a>y 0=6 1=3 4=1 6=108 7=2"),
    ("BatchNorm Convolution", "Scale b x>b 0=4", number("a", "b", "+", 1), conv("y", "a", 4, 4)),
    ("Convolution TanH BatchNorm", C, "TanH t c>t", number("b", "t", "*", 2), number("y", "b", "+", 1)),
    ("BinaryOp BinaryOp", number("b", "x", "*", 2), number("y", "b", "+", 1)),  # x may have any number of channels
    ("BinaryOp", number("a", "x", "*", 2), number("y", "a", "/", 5)),
    ("Convolution", "Padding a x>a 0=1 1=2 2=0 3=3 5=0.5", POINT),
    ("Padding Convolution", "Padding a x>a 0=1 1=1 2=1 3=1 4=2", POINT),
    ("Padding Convolution", "Padding a x>a 0=1 5=0.5", conv("y", "a", 4, 4)),
    ("Swish", "Sigmoid g x>g", "Eltwise y x,g>y 0=0"),
    ("Split Sigmoid TanH BinaryOp", "Sigmoid g x>g", "TanH t x>t", "BinaryOp y t,g>y 0=2"),
    ("HardSwish", "HardSigmoid g x>g 0=0.25", "BinaryOp y g,x>y 0=2"),
    ("HardSwish", number("a", "x", "+", 3), "Clip g a>g 0=0.0 1=6.0", "BinaryOp m x,g>m 0=2", number("y", "m", "/", 6)),
    ("HardSigmoid", number("a", "x", "+", 3), "Clip g a>g 0=0.0 1=6.0", number("y", "g", "/", 6)),
    ("Mish", "Softplus s x>s", "TanH g s>g", "BinaryOp y x,g>y 0=2"),
    (
        "GELU",
        *(number("a", "x", "/", 2**0.5), "Erf e a>e", number("g", "e", "+", 1)),
        *("BinaryOp m x,g>m 0=2", number("y", "m", "*", 0.5)),
    ),
    (
        "GELU",
        *("BinaryOp q x,x>q 0=2", "BinaryOp u q,x>u 0=2", number("a", "u", "*", 0.044715), "BinaryOp s x,a>s"),
        *(number("b", "s", "*", (2 / np.pi) ** 0.5), "TanH t b>t", number("g", "t", "+", 1)),
        *(number("h", "x", "*", 0.5), "BinaryOp y h,g>y 0=2"),
    ),
    ("ReLU", "PReLU y x>y 0=1"),
    ("MemoryData BinaryOp", "MemoryData m >m 0=8 1=1 2=1", "TanH t m>t", "AbsVal a t>a", "BinaryOp y x,a>y 0=4"),
    ("BinaryOp", "MemoryData m >m 0=1", "BinaryOp y m,x>y 0=1"),
    ("TanH", "Noop n x>n", "Dropout d n>d", "Pooling p d>p 1=1", "TanH t p>t", "Split s t>u", "Padding y u>y"),
    ("Noop", "Noop y x>y"),
    ("TanH", "Permute a x>a 0=3", "Permute b a>b 0=4", "TanH y b>y"),
    ("Permute", "Permute a x>a 0=1", "Permute y a>y 0=2"),
    ("Reshape", "Flatten a x>a", "Reshape y a>y 0=-1 1=2"),
    ("Reshape Reshape", "Reshape a x>a 0=2 1=-1", "Reshape y a>y 0=0 1=2 2=-1"),
    ("Reshape TanH", "Reshape a x>a 0=8 1=-1 2=4", "TanH y a>y"),  # idle at this size only
    ("Split Pooling BinaryOp", POOL, "Reshape a v>a 0=1 1=1 2=-1", "BinaryOp y x,a>y 0=2"),
    ("Pooling", "Reduction y x>y 0=3 1=0 -23303=2,1,-1 5=1"),
    ("Pooling", "Reduction a x>a 0=3 1=0 -23303=1,2 5=1", "Reduction y a>y 0=3 1=0 -23303=1,1 5=1"),
    ("Reduction", "Reduction y x>y 0=3 1=0 -23303=2,0,1 5=1"),
    ("Pooling InnerProduct", POOL, conv("y", "v", 4, 5, kernel=1, more="9=3 -23310=2,-0.1,0.1")),
    ("Split AbsVal Eltwise", "AbsVal a x>a", number("b", "a", "*", 2), number("c", "x", "*", 3), "BinaryOp y b,c>y"),
    ("Convolution", conv("c", "x", 4, 4, more="31=65"), "ReLU y c>y 31=1"),
    ("Convolution ReLU", C, "ReLU y c>y 31=19"),
    ("Convolution Dropout TanH", C, "Dropout a c>a", "TanH y a>y 31=3"),
    ("Reorg Convolution", "YoloV5Focus f x>f", conv("y", "f", 16, 4)),
    ("Permute Reorg Permute", "YoloV5Focus y x>y"),
]


def improved(folder, model, blobs=()):
    """The optimized model, read back from its files."""
    result = optimized(repaired(model, blobs).model, {"x": SHAPE}, blobs).model
    written = layerscope.load(write_model(result, folder / "better.param")[0])
    assert not [problem.message for problem in written.problems]
    return written


def outputs(model, config, shape=SHAPE):
    return layerscope.prepare(model, config, {"x": shape}).run({"x": noise(shape)})


def assert_same(model, better, config, shape=SHAPE):
    found, wanted = outputs(better, config, shape), outputs(model, "reference", shape)
    assert list(found) == list(wanted)
    for blob in wanted:
        assert_close(found[blob], wanted[blob], 2e-5, better.path.read_text())


@pytest.mark.parametrize("case", RULES, ids=lambda case: "-".join(line.split()[0] for line in case[1:]))
def test_a_rule_leaves_these_layers_and_the_same_values(tmp_path, case):
    need("ncnn")
    model = layerscope.load(write_graph(tmp_path / "net.param", source(SHAPE), *case[1:]))
    better = improved(tmp_path, model)
    assert [layer.type for layer in better.layers[1:]] == case[0].split()
    assert {layer.mask for layer in better.layers} - {0} == {max(x.mask for x in model.layers)} - {0}
    assert_same(model, better, "ncnn,threads=1,conv=direct")
    if not any(layer.type == "InnerProduct" or layer.op.weights.get("data") for layer in model.layers):
        assert_same(model, better, "reference", (4, 10, 12))


def test_every_rule_has_an_example(tmp_path):
    """The repairs have theirs below."""
    models = (load(write_graph(tmp_path / "net.param", source(SHAPE), *case[1:])) for case in RULES)
    applied = {sentence for model in models for sentence in optimized(model, {"x": SHAPE}).changes}
    assert applied >= {x for stage, found in rules.RULES.items() if stage.name != "REPAIR" for x in found.values()}


STAIRS = "Clip c x>c 0=-9.0 1=9.0", number("a", "c", "*", 8), "UnaryOp r a>r 0=18", number("b", "r", "/", 8)


@pytest.mark.parametrize(
    "lines",
    [
        ["HardSigmoid g x>g 0=-0.25", "BinaryOp y g,x>y 0=2"],
        ["HardSigmoid g x>g 0=0.0", "BinaryOp y g,x>y 0=2"],
        ["HardSigmoid g x>g 0=-0.25", "Clip y g>y 0=0.0 1=1.0"],
        [C, "HardSwish y c>y 0=-0.25"],
        [C, "Clip y c>y 0=1.0 1=-1.0"],
        ["MemoryData m >m 0=7", "HardSigmoid y m>y 0=-0.25"],
        [*STAIRS, "HardSigmoid y b>y 0=0.25"],
        ["Clip c x>c 0=-1e-9 1=1.0", "HardSigmoid y c>y 0=1e8"],
    ],
    ids=" ".join,
)
def test_what_only_looks_like_an_activation_stays(tmp_path, lines):
    model = load(write_graph(tmp_path / "net.param", source(SHAPE), *lines))
    result = optimized(model, {"x": SHAPE}).model
    assert [layer.type for layer in result.layers if layer.type != "Split"] == [layer.type for layer in model.layers]


def focus_by_crops():
    corners = {"a": (0, 0), "b": (1, 0), "c": (0, 1), "d": (1, 1)}
    pairs = ((crop(f"{n}r", "x", 1, row), crop(n, f"{n}r", 2, column)) for n, (row, column) in corners.items())
    return [*(line for pair in pairs for line in pair), "Concat y a,b,c,d>y"]


@pytest.mark.parametrize(
    ("old", "meant"),
    [
        (["Softmax y x>y 0=1"], "Softmax y x>y 0=1 1=1"),
        (["Reduction y x>y 0=4 1=0 -23303=2,1,-1"], "Reduction y x>y 0=4 1=0 -23303=2,0,2 5=1"),
        (["Interp y x>y 0=1 1=2.f 2=1.5f"], "Interp y x>y 0=1 1=2.0 2=1.5"),
        (["TanH y x,x>y,stray"], "TanH y x>y"),
        (focus_by_crops(), "YoloV5Focus y x>y"),
    ],
)
def test_what_ncnn_rejects_is_repaired(tmp_path, old, meant):
    need("ncnn")
    path = write_graph(tmp_path / "old.param", source(SHAPE), *old)
    path.write_text(path.read_text().replace(f"\n{len(old) + 1} ", "\n1 ", 1))
    right = layerscope.load(write_graph(tmp_path / "meant.param", source(SHAPE), meant))
    assert_same(right, improved(tmp_path, load(path)), "ncnn,threads=1")


def test_a_tail_that_did_not_convert_is_cut_off_and_names_survive(tmp_path):
    lines = C, "Split s c>a,b", "ReLU r a>r", "torch.topk top r,b>values"
    better = improved(tmp_path, load(write_graph(tmp_path / "net.param", source(SHAPE), *lines)), ["r", "b"])
    assert (better.inputs, sorted(better.outputs)) == (("x",), ["b", "r"])


def test_the_outputs_keep_their_order_in_ncnn_and_a_second_pass_changes_nothing(tmp_path):
    need("ncnn")
    import ncnn

    lines = "Split s x>a,b", conv("c", "a", 4, 4), conv("boxes", "b", 4, 4), "Sigmoid scores c>scores"
    model = layerscope.load(write_graph(tmp_path / "net.param", source(SHAPE), *lines))
    better, net = improved(tmp_path, model), ncnn.Net()
    assert "Sigmoid" not in [layer.type for layer in better.layers]
    net.load_param(str(better.path))
    assert net.output_names() == ["boxes", "scores"]
    assert_same(model, better, "ncnn,threads=1")
    assert not optimized(better, {"x": SHAPE}).changes


def random_graph(seed):
    dice, lines, blobs = random.Random(seed), [source(SHAPE)], ["x"]
    for step in range(14):
        x, other, y = dice.choice(blobs[-1:] * 8 + blobs), dice.choice(blobs), f"n{step}"
        lines += dice.choice(
            [
                *[[conv(y, x, 4, 4, dice.choice([1, 3]))]] * 4,
                [f"ConvolutionDepthWise {y} {x}>{y} 0=4 1=3 4=1 6=36 7=4"],
                [
                    f"Padding {y}p {x}>{y}p 0=2 2=1 3=1 5={dice.choice([0.0, 0.5])}",
                    f"Convolution {y} {y}p>{y} 0=4 1=3 6=144",
                ],
                [
                    dice.choice(["BatchNorm {} {}>{} 0=4", "Scale {} {}>{} 0=4 1=1", "PReLU {} {}>{} 0=1"]).format(
                        y, x, y
                    )
                ],
                [f"{dice.choice(['ReLU', 'HardSwish', 'Sigmoid', 'Noop', 'Dropout'])} {y} {x}>{y}"],
                *[[number(y, x, dice.choice("+-*/"), dice.choice([1, 0.7, -1.3]))]] * 2,
                [
                    f"MemoryData {y}m >{y}m {dice.choice(['0=1', '0=4', '0=1 1=1 2=4'])}",
                    f"BinaryOp {y} {y}m,{x}>{y} 0={dice.randrange(3)}",
                ],
                [f"BinaryOp {y} {x},{other}>{y} 0={dice.randrange(2)}"],
                [f"Sigmoid {y}g {x}>{y}g", f"BinaryOp {y} {other},{y}g>{y} 0=2"],
                [f"Permute {y}p {x}>{y}p 0=3", f"Permute {y} {y}p>{y} 0=4"],
                [f"Split {y} {x}>{y}a,{y}"],
            ]
        )
        blobs.append(y)
    return lines


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 1500), marks=pytest.mark.exhaustive)])
def test_random_graphs_give_the_same_in_ncnn(tmp_path, seeds):
    need("ncnn")
    saved = 0
    for seed in seeds:
        model = layerscope.load(write_graph(tmp_path / "net.param", *random_graph(seed)))
        better = improved(tmp_path, model, model.outputs)
        assert_same(model, better, "ncnn,threads=1,conv=direct", (4, 7, 9))
        saved += len(model.layers) - sum(layer.type != "Split" for layer in better.layers)
    assert saved > 3 * len(seeds)


@pytest.mark.parametrize("convolution_first", [True, False])
def test_a_very_long_row_of_products_and_sums_goes_into_one_convolution(tmp_path, convolution_first):
    count, steps = 1200, [("*", 2), ("+", 1), ("/", 2), ("-", 0.5)]
    blobs = ["c" if convolution_first else "x", *(f"s{at}" for at in range(count))]
    row = [number(blobs[at + 1], blobs[at], *steps[at % 4]) for at in range(count - 1)]
    lines = [C, *row] if convolution_first else [*row, conv("y", blobs[-2], 4, 4, kernel=1)]
    model = load(write_graph(tmp_path / "net.param", source(SHAPE), *lines))
    better = improved(tmp_path, model)
    assert [layer.type for layer in better.layers] == ["Input", "Convolution"]
    assert_same(model, better, "reference")
