"""Small models from a few lines of text. Their weights are seeded."""

import numpy as np

import layerscope
from layerscope.engine.formats.write import write_weights
from layerscope.engine.ir.tensor import DType
from layerscope.engine.results.run import BlobInfo, ModelInfo, Run


def write_graph(path, *lines):
    """Each line is `Type name inputs>outputs params`, with the blobs separated by commas."""
    rows, blobs = [], set()
    for line in lines:
        type, name, wiring, *params = line.split()
        inputs, outputs = ([blob for blob in side.split(",") if blob] for side in wiring.rsplit(">", 1))
        blobs.update(outputs)
        rows.append(" ".join([type, name, str(len(inputs)), str(len(outputs)), *inputs, *outputs, *params]))
    path.write_text("\n".join(["7767517", f"{len(rows)} {len(blobs)}", *rows, ""]), encoding="utf-8", newline="\n")
    return path


def graph(folder, *lines, **options):
    return layerscope.load(write_graph(folder / "net.param", *lines), **options)


def source(shape, name="x"):
    channels, height, width = shape
    return f"Input {name} >{name} 0={width} 1={height} 2={channels}"


def conv(name, x, inputs, outputs, kernel=3, more=""):
    size = inputs * outputs * kernel * kernel
    return f"Convolution {name} {x}>{name} 0={outputs} 1={kernel} 4={kernel // 2} 5=1 6={size} {more}"


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def layer_rows(run):
    return {step.layer: step for step in run.steps if step.kind == "layer"}


def point(config, time_ms, error=0.0, peak_bytes=None, shape=(3, 8, 8), **more):
    """A run without rows, as a sweep gives."""
    info = ModelInfo("net", "net.param", "net.bin", (), {"x": BlobInfo(shape, DType.FLOAT)}, ("x",), ())
    figures = {"total_ms": time_ms, "load_ms": 1, "output_error": error, "peak_bytes": peak_bytes}
    return Run(model="net", config=config, device="CPU", info=info, baseline="reference", **figures, **more)


def with_weights(path):
    """Writes the seeded weights of a graph beside it, so that limits on its accuracy can be judged."""
    write_weights(layerscope.load(path), path.with_suffix(".bin"))
    return path
