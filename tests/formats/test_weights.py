import os
import re
import struct

import numpy as np
import pytest
from formats.tiny import BIAS, GRAPH, KERNEL, MATRIX, WEIGHTS, changed, errors, graph_of, opened, run, seeded

from layerscope.engine.formats.load import load
from layerscope.engine.inputs.reading import read_inputs
from layerscope.engine.model.graph import Encoding
from layerscope.engine.support.errors import ModelError, Severity

VALUES = np.array([1.5, -2, 0.25], np.float32)
DENSE = graph_of("Input x 0 1 x", "InnerProduct y 1 1 x y 0=1 1=1 2=3")
CODEBOOK = np.arange(-128, 128, dtype="<f4") / 4


def tag(number):
    return struct.pack("<I", number)


@pytest.mark.parametrize(
    ("encoding", "stored"),
    [
        (Encoding.FP32, tag(0) + VALUES.tobytes()),
        (Encoding.FP32, tag(0x0002C056) + VALUES.tobytes()),
        (Encoding.FP16, tag(0x01306B47) + bytes.fromhex("003e 00c0 0034 0000")),
        (Encoding.BF16, tag(0x01348B83) + bytes.fromhex("c03f 00c0 803e 0000")),
        (Encoding.CODEBOOK, tag(1) + CODEBOOK.tobytes() + bytes([134, 120, 129, 0])),
        (Encoding.CODEBOOK, tag(0xDEADBEEF) + CODEBOOK.tobytes() + bytes([134, 120, 129, 0])),
    ],
    ids=range(6),
)
def test_encodings(tmp_path, encoding, stored):
    model = opened(tmp_path, DENSE, stored + struct.pack("<f", 9))
    kernel, bias = model.layers[1].blocks
    assert model.problems == ()
    assert (kernel.encoding, kernel.file_bytes, bias.offset) == (encoding, len(stored), len(stored))
    assert kernel.read().tolist() == [VALUES.tolist()]
    assert bias.read().tolist() == [9]


def test_int8_stays_int8_and_needs_a_quantized_layer(tmp_path):
    stored = tag(0x000D4B38) + bytes([1, 255, 127, 0]) + struct.pack("<f", 9)
    kernel = opened(tmp_path, changed("2=3", "2=3 8=2", DENSE), stored + bytes(8)).layers[1].blocks[0].read()
    assert (kernel.dtype, kernel.tolist()) == (np.int8, [[1, -1, 127]])
    assert "not quantized" in errors(opened(tmp_path, DENSE, stored).problems)[0].message


@pytest.mark.parametrize("old_tag", [b"", tag(0x000D4B38)], ids=["untagged", "tagged"])
def test_block_quantized_weights_in_both_layouts(tmp_path, old_tag):
    graph = graph_of("Input x 0 1 x", "Gemm y 1 1 x y 3=1 5=1 8=1 9=32 18=400")
    model = opened(tmp_path, graph, old_tag + b"\xf3" * 16 + struct.pack("<f", 2))
    assert len(model.problems) == bool(old_tag)
    assert run(model, {"x": np.ones((1, 32), np.float32)})["y"].tolist() == [[16 * (3 - 1) / 2]]


OTHER_MODEL = np.random.default_rng(1).standard_normal(3000, np.float32).tobytes()


@pytest.mark.parametrize(
    ("weights", "index", "message"),
    [
        (WEIGHTS[:-4], 7, r'truncated.*4 too few.*"last"'),
        (WEIGHTS[:100], 1, r'truncated.*"first"'),
        (b"", None, "empty"),
        (bytes(4) + OTHER_MODEL, None, r"another model's.*\"last\""),
        (WEIGHTS + OTHER_MODEL, None, "another model's"),
        (GRAPH.encode(), None, "swapped"),
        (b"version https://git-lfs.github.com/spec/v1\n", None, "LFS"),
        (b"<html>" + b"x" * 5000, None, "web page"),
        (b"PK\x03\x04" + WEIGHTS, None, "zip"),
    ],
    ids=range(9),
)
def test_wrong_weights_are_refused(tmp_path, weights, index, message):
    model = opened(tmp_path, weights=weights)
    (problem,) = model.problems
    assert (problem.severity, problem.layer_index, problem.file) == (Severity.ERROR, index, str(tmp_path / "net.bin"))
    assert re.search(message, str(problem))


def test_a_truncated_file_keeps_its_whole_blocks(tmp_path):
    model = opened(tmp_path, weights=WEIGHTS[:300])
    np.testing.assert_array_equal(model.layers[1].blocks[1].read(), BIAS)
    assert model.layers[7].blocks[0].encoding is Encoding.MISSING
    with pytest.raises(ModelError, match="truncated"):
        model.layers[7].blocks[0].read()


def test_layers_cut_from_the_end_leave_only_a_warning(tmp_path):
    model = opened(tmp_path, changed("8 9", "7 8", GRAPH[: GRAPH.index("InnerProduct")]))
    (problem,) = model.problems
    assert problem.severity is Severity.WARNING
    assert "1,824 bytes" in problem.message


def test_weights_after_an_unknown_layer(tmp_path):
    graph = changed("Clip", "Mystery")
    proven = opened(tmp_path, graph)
    assert "misplaced" not in str(proven.problems)
    np.testing.assert_array_equal(proven.layers[7].blocks[0].read().ravel(), MATRIX)
    doubtful = opened(tmp_path, graph, WEIGHTS[:232] + BIAS.tobytes() + WEIGHTS[232:])
    assert "may be misplaced" in doubtful.problems[-1].message
    assert [problem.layer_index for problem in errors(doubtful.problems)] == [3]
    np.testing.assert_array_equal(doubtful.layers[1].blocks[0].read().ravel(), KERNEL)
    with pytest.raises(ModelError, match="misplaced"):
        doubtful.layers[7].blocks[0].read()


def test_a_file_that_changes_or_vanishes_is_noticed(tmp_path):
    kernel, path = opened(tmp_path).layers[1].blocks[0], tmp_path / "net.bin"
    path.write_bytes(bytes(len(WEIGHTS)))
    os.utime(path, (1, 1))
    with pytest.raises(ModelError, match="changed"):
        kernel.read()
    path.unlink()
    with pytest.raises(ModelError, match="no such file"):
        kernel.read()


def test_weights_that_were_named_are_never_replaced_by_seeded_ones(tmp_path):
    model = load(opened(tmp_path).path, tmp_path / "typo.bin")
    assert "no such file" in str(errors(model.problems)[0])
    with pytest.raises(ModelError):
        model.layers[1].blocks[0].read()


def test_seeded_weights_are_announced_and_repeatable(tmp_path):
    one, other = opened(tmp_path, weights=None), opened(tmp_path, weights=None)
    assert one.weights_path is None
    assert "seeded" in one.problems[0].message
    assert sum(block.file_bytes for layer in one.layers for block in layer.blocks) == len(WEIGHTS)
    for block, twin in zip(one.layers[7].blocks, other.layers[7].blocks, strict=True):
        np.testing.assert_array_equal(block.read(), twin.read())


def convolution(x, y, more=""):
    return f"Convolution {y} 1 1 {x} {y} 0=24 1=3 4=1 5=1 6={24 * 24 * 9} {more}"


STAGES = {
    "plain": lambda x, y: [convolution(x, y, "9=1")],
    "linear": lambda x, y: [convolution(x, y)],
    "swish": lambda x, y: [convolution(x, f"{y}c"), f"Swish {y} 1 1 {y}c {y}"],
    "scaled": lambda x, y: [convolution(x, f"{y}c"), f"BinaryOp {y} 1 1 {y}c {y} 0=2 1=1 2=5.0"],
    "int8": lambda x, y: [convolution(x, f"{y}c", "8=102 9=1"), convolution(f"{y}c", y, "8=2 9=1")],
    "residual": lambda x, y: [
        convolution(x, f"{y}a", "9=1"),
        convolution(f"{y}a", f"{y}b"),
        f"BinaryOp {y}s 2 1 {x} {y}b {y}s",
        f"ReLU {y} 1 1 {y}s {y}",
    ],
}


@pytest.mark.parametrize("stage", STAGES)
def test_seeded_activations_stay_in_range_at_depth(tmp_path, stage):
    lines = [line for n in range(60) for line in STAGES[stage](f"x{n}", f"x{n + 1}")]
    model = seeded(tmp_path, "Input x0 0 1 x0 0=8 1=8 2=24", *lines)
    blobs = run(model, read_inputs(model, []))
    levels = [np.sqrt(np.mean(np.square(blobs[f"x{n}"]))) for n in range(61)]
    assert 0.05 < min(levels) <= max(levels) < 50


def test_a_seeded_divisor_stays_away_from_zero(tmp_path):
    lines = ["Input x 0 1 x", "MemoryData std 0 1 std 0=500", "Split s 1 1 std copy", "BinaryOp y 2 1 x copy y 0=3"]
    assert seeded(tmp_path, *lines).layers[1].blocks[0].read().min() > 0.5
