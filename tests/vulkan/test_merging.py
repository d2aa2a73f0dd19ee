"""What `fuse=on` merges only on a GPU."""

import numpy as np
import pytest
from harness import check, graph

from layerscope.engine.config import Config
from layerscope.engine.ir.merged import Separable
from layerscope.engine.ir.primitives import Convolution
from layerscope.engine.ir.tensor import Constant, DType, Tensor
from layerscope.engine.vulkan import open_backend
from layerscope.engine.vulkan.capabilities import MatrixShape
from layerscope.engine.vulkan.kernels import separable

LAYOUTS = ["precision=fp32,pack=1", "precision=fp16a", "precision=bf16,storage=image", "precision=fp16p,pack=4"]


def running(case, config, blobs=None):
    """The layers that still have a kernel."""
    return [row.layer for row in check(case, config, blobs) if row.kernel]


SKIP = graph(
    """Split fork 1 2 x a b
    Convolution down 1 1 b c 0=6 1=2 3=2 5=1 6=240
    Convolution shrink 1 1 c d 0=6 1=2 5=1 6=144
    Deconvolution up 1 1 d e 0=10 1=2 3=2 5=1 6=240 9=1
    Crop crop 1 1 a f 0=2 1=1 3=10 4=8 5=10
    Eltwise add 2 1 f e y 0=1""",
    x=(10, 11, 13),
)
UPSAMPLED = graph(
    """Interp grow 1 1 x a 0=1 1=2.0 2=3.0
    Padding pad 1 1 a b 0=1 1=2 2=3 3=1 4=2
    Convolution conv 1 1 b y 0=5 1=3 4=1 5=1 6=405""",
    x=(9, 4, 3),
)


@pytest.mark.parametrize("options", LAYOUTS)
def test_a_cropped_skip_is_added_by_the_deconvolution(options, need):
    assert running(SKIP, need(f"vulkan,fuse=on,{options}")) == ["down", "shrink", "up"]


@pytest.mark.parametrize(
    "options", [*LAYOUTS, "conv=winograd23", "conv=gemm,shared=on", "precision=fp16s,coopmat=on,conv=gemm"]
)
def test_a_convolution_upsamples_and_reflects_its_input(options, need):
    assert running(UPSAMPLED, need(f"vulkan,fuse=on,{options}")) == ["conv"]


@pytest.mark.parametrize("options", LAYOUTS[:2])
def test_every_reader_finds_the_cells_itself(options, need):
    case = graph(
        """Padding pad 1 1 x a 0=2 1=0 2=1 3=3 4=1
        Split fork 1 2 a b c
        Pooling pool 1 1 b y 1=2 2=2
        BinaryOp times 2 1 c other z 0=2""",
        x=(8, 3, 4),
        other=(8, 5, 8),
    )
    assert running(case, need(f"vulkan,fuse=on,{options}")) == ["pool", "times"]


def test_a_sum_waits_for_the_source_of_its_crop():
    case = graph(
        """Convolution early 1 1 x a 0=4 1=1 6=16
        TanH late 1 1 other b
        Crop crop 1 1 b c 0=1 1=1 3=3 4=3 5=4
        BinaryOp add 2 1 a c y""",
        x=(4, 3, 3),
        other=(4, 5, 5),
    )
    assert running(case, "vulkan,fuse=on") == ["early", "late", "add"]


@pytest.mark.parametrize(
    "first",
    [
        "Interp first 1 1 x a 0=2 1=2.0 2=2.0",
        "Interp first 1 1 x a 0=1 1=1.5 2=2.0",
        "Crop first 1 1 x a 0=1 2=1 3=3 4=4 5=2",
        "Permute first 1 1 x a 0=1",
    ],
)
def test_other_moves_keep_their_kernels(first):
    assert running(graph(f"{first}\nTanH last 1 1 a y", x=(4, 4, 5)), "vulkan,fuse=on") == ["first", "last"]


def test_a_wanted_blob_is_written():
    assert running(UPSAMPLED, "vulkan,fuse=on", ["b", "y"]) == ["grow", "pad", "conv"]


@pytest.mark.parametrize("options", LAYOUTS)
def test_a_normalisation_has_an_epilogue(options, need):
    case = graph(
        """Split fork 1 2 x a b
        InstanceNorm norm 1 1 a c 0=10
        ReLU leak 1 1 c d 0=0.1
        BinaryOp add 2 1 d b e
        Swish swish 1 1 e y""",
        x=(10, 5, 7),
    )
    assert running(case, need(f"vulkan,fuse=on,{options}")) == ["norm"]


GATE = graph(
    """Split fork 1 2 z z1 z2
    BinaryOp rest 1 1 z1 a 0=7 1=1 2=1.0
    BinaryOp kept 2 1 a h b 0=2
    TanH squash 1 1 c d
    BinaryOp new 2 1 z2 d e 0=2
    BinaryOp add 2 1 b e y""",
    z=(10, 5, 7),
    h=(10, 1, 1),
    c=(1, 5, 7),
)


@pytest.mark.parametrize("options", LAYOUTS)
def test_up_to_four_elementwise_steps_are_one_formula(options, need):
    assert running(GATE, need(f"vulkan,fuse=on,{options}")) == ["new", "add"]


def test_a_formula_reads_through_an_upsampling():
    case = graph(
        """Split fork 1 2 x a b
        BinaryOp gate 2 1 a scale c 0=2
        BinaryOp skip 2 1 b c d
        Interp grow 1 1 small e 0=1 1=2.0 2=2.0
        BinaryOp add 2 1 d e y""",
        x=(8, 4, 6),
        scale=(8, 1, 1),
        small=(8, 2, 3),
    )
    assert running(case, "vulkan,fuse=on") == ["add"]


@pytest.mark.parametrize("seed", range(6))
def test_random_elementwise_graphs_keep_their_values(seed):
    rng = np.random.default_rng(seed)
    shapes = {"p": (6, 3, 5), "q": (6, 1, 1), "r": (1, 3, 5), "s": (6, 3, 5), "t": (6, 3, 1)}
    unread, lines = list(shapes), []
    for number in range(9):
        x = unread.pop(rng.integers(len(unread)))
        if unread and (rng.random() < 0.5 or len(unread) >= 9 - number):
            other = unread.pop(rng.integers(len(unread)))
            lines.append(f"BinaryOp l{number} 2 1 {x} {other} b{number} 0={rng.choice([0, 1, 2, 4, 5, 7])}")
        else:
            kind, params = rng.choice([("Sigmoid", ""), ("AbsVal", ""), ("BinaryOp", "0=7 1=1 2=0.5"), ("ReLU", "")])
            lines.append(f"{kind} l{number} 1 1 {x} b{number} {params}")
        unread.append(f"b{number}")
    assert len(running(graph("\n".join(lines), **shapes), "vulkan,fuse=on")) < 7


SEPARABLE = graph(
    """ConvolutionDepthWise filter 1 1 x a 0=21 1=3 11=2 3=2 2=2 4=1 5=1 6=126 7=21 9=4 18=0.25
    BinaryOp times 1 1 a b 0=2 1=1 2=1.5
    BinaryOp plus 1 1 b c 0=0 1=1 2=-0.5
    Convolution mix 1 1 c d 0=10 1=1 5=1 6=210 9=1
    BinaryOp add 2 1 d other y""",
    x=(21, 9, 11),
    other=(10, 5, 5),
)


@pytest.mark.parametrize("options", LAYOUTS[:2])
def test_an_epilogue_scales_and_shifts(options, need):
    assert running(SEPARABLE, need(f"vulkan,fuse=on,coopmat=off,{options}")) == ["filter", "mix"]


@pytest.mark.parametrize("options", ["precision=fp16a", "precision=fp16s,storage=image", "precision=fp16p,pack=1"])
def test_coopmat_computes_the_depthwise_convolution_before_it(options, need, monkeypatch):
    monkeypatch.setattr(separable, "pays", lambda recipe, layer: True)
    assert running(SEPARABLE, need(f"vulkan,fuse=on,coopmat=on,{options}")) == ["mix"]


@pytest.mark.parametrize(("channels", "side", "merges"), [(64, 20, True), (2048, 64, False)])
def test_a_depthwise_convolution_is_merged_unless_too_many_blocks_repeat_it(channels, side, merges, as_gpu, pretend):
    matrices = {"fp32": [MatrixShape(16, 16, 16)]}
    pretend(cores=132, subgroup_size=32, max_threads=1024, max_shared_bytes=49152, matrices=matrices)
    x, between, y = (Tensor((channels, side, side), DType.FLOAT) for _ in range(3))
    filters, weights = (Constant((channels, *rest), DType.FLOAT, np.empty) for rest in [(1, 5, 5), (channels, 1, 1)])
    depthwise = Convolution(x=x, y=between, weights=filters, groups=channels, pad=(2, 2))
    config = Config.parse("vulkan,precision=fp16p")
    merged = Separable(x=between, y=y, weights=weights, depthwise=depthwise)
    assert open_backend(config).gains_from(merged, config) == merges


def test_a_merged_layer_has_the_precision_of_its_host(need):
    rows = check(SEPARABLE, need("vulkan,fuse=on,precision=fp16a"))
    assert {row.layer: row.precision for row in rows if row.layer in ("times", "add")} == {
        "times": "fp16a",
        "add": "fp16a",
    }
