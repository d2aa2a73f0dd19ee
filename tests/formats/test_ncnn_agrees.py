"""`Problem.breaks_ncnn` is set exactly where real ncnn rejects a file, or computes something else than we do."""

import struct
import sys

import numpy as np
import pytest
from formats.test_text import FORGIVEN, REFUSED
from formats.tiny import GRAPH, WEIGHTS, X, changed, graph_of, opened, run, save
from ncnn_jobs import run_jobs
from troubled import need

from layerscope.engine.formats.load import load
from layerscope.engine.formats.write import write_model

FP32 = {f"use_{name}": False for name in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage")}


def alone(*lines):
    return graph_of("Input image 0 1 image", *lines), b""


def with_constant(*lines):
    return alone("MemoryData m 0 1 m 0=1", *lines)[0], struct.pack("<f", 3)


UNKNOWN_TYPES = ("misspelt type", "type in lower case", "unconverted operator")
CASES = {
    **{name: (text, WEIGHTS) for name, (text, *_) in (FORGIVEN | REFUSED).items() if name not in UNKNOWN_TYPES},
    "sound": (GRAPH, WEIGHTS),
    "comment after the last layer": (GRAPH + "# the end\n", WEIGHTS),
    "comment on the last layer": (GRAPH.rstrip() + " # the end\n", WEIGHTS),
    "comment between layers": (changed("Split", "// two ways\nSplit"), WEIGHTS),
    "comment after names": (changed("left right", "left right # two ways"), WEIGHTS),
    "last line wrapped": (changed(" 2=450", "\n 2=450"), WEIGHTS),
    "CRCRLF": (GRAPH.replace("\n", "\r\r\n"), WEIGHTS),
    "C float": (changed("40.0", "40.f"), WEIGHTS),
    "long name": (GRAPH.replace("left", "l" * 300), WEIGHTS),
    "integer last in an array": (changed("0.5,2.0", "0.5,2"), WEIGHTS),
    "integer first in an array": (changed("0.5,2.0", "3,0.5"), WEIGHTS),
    "integers for an array of floats": (changed("0.5,2.0", "3,2"), WEIGHTS),
    "zero first in an array": (changed("0.5,2.0", "0,0.5"), WEIGHTS),
    "zero last in an array": (changed("0.5,2.0", "0.5,0"), WEIGHTS),
    "integer first in a comma array": (changed("-23301=2,0.5,2.0", "1=3,0.5"), WEIGHTS),
    "integer last in a comma array": (changed("-23301=2,0.5,2.0", "1=0.5,2"), WEIGHTS),
    "float for an operation": alone("BinaryOp y 1 1 image y 0=2.0 1=1 2=2.0"),
    "float zero for an operation": alone("BinaryOp y 1 1 image y 0=0.0 1=1 2=2.0"),
    "float for a default stride": alone("Pooling y 1 1 image y 1=2 2=1.0"),
    "float zero for a flag": alone("Reduction y 1 1 image y 1=0.0 -23303=1,1 5=1"),
    "float for a mask": alone("TanH y 1 1 image y 31=1.0"),
    "floats for axes": alone("Reduction y 1 1 image y 1=0 -23303=1,1.0 5=1"),
    "number for an array": alone("Reduction y 1 1 image y 1=0 3=1 5=1"),
    "array for a number": alone("ReLU y 1 1 image y -23300=1,0.5"),
    "quoted number": alone('ReLU y 1 1 image y 0="0.5"'),
    "number for a string": alone("Reshape y 1 1 image y 6=30,2"),
    "two for a flag": alone("Pooling y 1 1 image y 0=1 4=2"),
    "two for a strict flag": alone("Split s 1 2 image a b", "Interp y 2 1 a b y 0=1 5=2"),
    "float for what must be given": (changed("0=5 ", "0=5.0 "), WEIGHTS),
    "two for a bias": (changed("5=1", "5=2"), WEIGHTS),
    "two for a scalar": alone("BinaryOp y 1 1 image y 0=2 1=2 2=2.0"),
    "two for a reduction": alone("Reduction y 1 1 image y 1=0 -23303=1,1 4=2 5=1"),
    "minus infinity": alone("Clip y 1 1 image y 0=-inf 1=0.5"),
    "infinity for a slope": alone("ReLU y 1 1 image y 0=inf"),
    "a float beyond fp32": alone("Clip y 1 1 image y 0=0.0 1=1e39"),
    "the largest float": alone("Clip y 1 1 image y 0=0.0 1=3.402823466e+38"),
    "an integer beyond 32 bits": alone("Clip y 1 1 image y 0=0.0 1=10000000000"),
    "quoted default": alone('ReLU y 1 1 image y 0="0"'),
    "integer for a slope": alone("ReLU y 1 1 image y 0=2"),
    "old Softmax": alone("Softmax y 1 1 image y 0=1"),
    "surplus output": alone("TanH y 1 2 image y stray"),
    "surplus input": with_constant("TanH y 2 1 image m y"),
    "one blob read twice by a layer": alone("BinaryOp y 2 1 image image y 0=2"),
    "no Split after an input": alone("TanH t 1 1 image t", "BinaryOp y 2 1 t image y"),
    "no Split after a constant": with_constant("BinaryOp t 2 1 image m t", "BinaryOp y 2 1 t m y 0=2"),
    "short weights": (GRAPH, WEIGHTS[:-8]),
    "empty weights": (GRAPH, b""),
    "a few bytes more": (GRAPH, WEIGHTS + bytes(8)),
    "shifted weights": (GRAPH, WEIGHTS[4:]),
    "a web page for weights": (GRAPH, b"<!DOCTYPE html><html></html>"),
    "many mistakes": alone("Noop n 1 1 image 0", *(f"UnaryOp u{n} 1 1 {n} {n + 1} 0=16.0" for n in range(9))),
}
BINARY = {
    "sound": lambda data: data,
    "trailing bytes": lambda data: data + bytes(4),
    "too few blobs": lambda data: data[:8] + struct.pack("<i", 4) + data[12:],
    "truncated": lambda data: data[:-8],
}


def ncnn_agrees(path, model):
    """Whether ncnn runs the files, and gives what we do. Nothing agrees with a model that we cannot run."""
    if model.errors:
        return False
    source, blob = model.inputs[0], model.outputs[-1]
    job = {"graph": path, "weights": model.weights_path, "options": FP32, "inputs": [{source: X}], "blobs": [blob]}
    (result,) = run_jobs(sys.executable, [job])
    if result is None:
        return False
    found, wanted = result["outputs"][0][blob], run(model, {source: X})[blob]
    return found.shape == wanted.shape and np.allclose(found, wanted, rtol=1e-3, atol=1e-3)


def is_flagged(model):
    return any(problem.breaks_ncnn for problem in model.problems)


@pytest.mark.parametrize("case", CASES)
def test_a_text_graph_is_flagged_if_ncnn_departs(tmp_path, case):
    need("ncnn")
    model = load(path := save(tmp_path, *CASES[case]))
    assert is_flagged(model) != ncnn_agrees(path, model), [str(problem) for problem in model.problems]


@pytest.mark.parametrize("case", BINARY)
def test_a_binary_graph_is_flagged_if_ncnn_departs(tmp_path, case):
    need("ncnn")
    path = write_model(opened(tmp_path), tmp_path / "packed.param.bin")[0]
    path.write_bytes(BINARY[case](path.read_bytes()))
    model = load(path)
    assert is_flagged(model) != ncnn_agrees(path, model), [str(problem) for problem in model.problems]


def test_a_custom_layer_and_seeded_weights_are_not_flagged(tmp_path):
    model = opened(tmp_path, changed("Clip", "Mystery"), None)
    assert len(model.problems) == 2
    assert not is_flagged(model)
