"""A small model to vary, and the least that is needed to run one."""

import numpy as np

from layerscope.engine.formats.load import load
from layerscope.engine.support.errors import Severity

GRAPH = """7767517
8 9
Input image 0 1 image 0=6 1=5 2=2
Convolution first 1 1 image wide 0=3 1=3 4=1 5=1 6=54
Split copy 1 2 wide left right
Clip bound 1 1 left bounded 0=-0.25 1=40.0
Eltwise blend 2 1 bounded right blended 0=1 -23301=2,0.5,2.0
Reshape rows 1 1 blended flat 6="*(0w,0h),0c"
Flatten all 1 1 flat vector
InnerProduct last 1 1 vector scores 0=5 1=1 2=450
"""
_random = np.random.default_rng(7)
KERNEL, BIAS, MATRIX, OFFSETS = (_random.standard_normal(count, np.float32) for count in (54, 3, 450, 5))
WEIGHTS = bytes(4) + KERNEL.tobytes() + BIAS.tobytes() + bytes(4) + MATRIX.tobytes() + OFFSETS.tobytes()
X = _random.standard_normal((2, 5, 6), np.float32)


def changed(old, new, text=GRAPH):
    assert old in text
    return text.replace(old, new, 1)


def graph_of(*lines):
    blobs = sum(int(line.split()[3]) for line in lines)
    return "\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""])


def save(folder, graph=GRAPH, weights=WEIGHTS, name="net.param"):
    path = folder / name
    path.write_bytes(graph.encode() if isinstance(graph, str) else graph)
    if weights is not None:
        (folder / "net.bin").write_bytes(weights)
    return path


def opened(folder, graph=GRAPH, weights=WEIGHTS, **options):
    return load(save(folder, graph, weights), **options)


def seeded(folder, *lines, **options):
    return opened(folder, graph_of(*lines), None, **options)


def errors(problems):
    return [problem for problem in problems if problem.severity is Severity.ERROR]


def run(model, inputs):
    """Every blob, by each layer's reference."""
    blobs = dict(inputs)
    with np.errstate(all="ignore"):
        for layer in model.layers:
            if layer.type != "Input":
                blobs.update(zip(layer.outputs, layer.op.reference(*map(blobs.get, layer.inputs)), strict=True))
    return blobs


def scores(model):
    return run(model, {model.inputs[0]: X})[model.outputs[0]]
