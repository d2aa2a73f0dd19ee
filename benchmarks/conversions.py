"""Converts ONNX models with pnnx, checks the clean conversions, then plants faults and counts those blamed rightly.

usage: conversions.py FOLDER [--seed N] [--faults NAME=COUNT ...]     (export_originals.py fills the folder)

The faults are drawn by the seed: each kind in turn, at any layer that it fits, in the fp32 or the fp16 conversion.
"""

import argparse
import random
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import layerscope
from layerscope.engine.formats.convert import convert, find_pnnx
from layerscope.engine.model.graph import Layer
from layerscope.engine.results.run import Run

EDITS = {
    "lost activation": (r"^((?:Conv|Deconv|Inner).*) 9=\d", r"\1"),
    "other activation": (r"^(Conv.*) 9=1", r"\1 9=5"),
    "dropped layer": (r"^(?:ReLU|Swish|HardSwish|ELU|GELU|TanH)( +\S+ +1 1 \S+ \S+).*", r"Noop\1"),
    "other function": (r"^(?:ReLU|Swish|ELU|GELU)( +\S+ +1 1 \S+ \S+).*", r"Mish\1"),
    "slope": (r"-23310=1,0.2", "-23310=1,0.1"),
    "padding value": (r"^(Convolution .* 4=1 .*)", r"\1 18=1.0"),
    "padding side": (r"^(Convolution .* 3=1) 4=1 (.*)", r"\1 4=0 15=2 \2"),
    "dilation": (r"^(Convolution .*) 12=1 13=1 14=1 ", r"\1 12=2 13=1 14=2 "),
    "padding mode": (r"^(Padding .*) 4=2", r"\1 4=1"),
    "max for average": (r"^(Pooling .*) 0=1 ", r"\1 0=0 "),
    "average for max": (r"^(Pooling .*) 0=0 ", r"\1 0=1 "),
    "operator": (r"^(BinaryOp .*) 0=[02]$", r"\1 0=4"),
    "epsilon": (r"^(\w+Norm .*)=1.0+e-\d+", r"\1=0.01"),
    "resize method": (r"^(Interp .*) 0=1 ", r"\1 0=2 "),
    "aligned corners": (r"^(Interp .*) 6=1", r"\1 6=0"),
    "order of inputs": (r"^(Concat +\S+ +2 1) (\S+) (\S+)", r"\1 \3 \2"),
    "shuffle mode": (r"^(PixelShuffle .*) 1=0", r"\1 1=1"),
    "heads": (r"^(MultiHeadAttention .*) 1=12 ", r"\1 1=6 "),
}
DAMAGES: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "weights 3% too large": ("weight", lambda x: x * 1.03),
    "kernel mirrored": ("weight", lambda x: x[..., ::-1]),
    "bias lost": ("bias", lambda x: x * 0),
}


def conversions(original: Path, folder: Path) -> dict[str, Path]:
    """Layerscope's own, which has fp32 weights and the input's shape; and pnnx's default, given that shape."""
    exact, half = convert(original, "", lambda activity: None), folder / "fp16" / original.name
    half.parent.mkdir(exist_ok=True)
    shutil.copy(original, half)
    subprocess.run([str(find_pnnx()), half.name], cwd=half.parent, capture_output=True, check=True)
    graph = half.with_suffix(".ncnn.param")
    graph.write_text(re.sub(r"(?m)^Input .*", re.findall(r"(?m)^Input .*", exact.read_text())[0], graph.read_text()))
    return {"fp32": exact, "fp16": graph}


def fitting(kind: str, layers: tuple[Layer, ...]) -> list[Layer]:
    if kind in EDITS:
        return [layer for layer in layers if re.search(EDITS[kind][0], layer.text)]
    name = DAMAGES[kind][0]
    return [layer for layer in layers if any(x.name == name and x.shape[-1] > 1 for x in layer.blocks)]


def plant(kind: str, layer: Layer, graph: Path, out: Path) -> None:
    text, weights = graph.read_text(), bytearray(graph.with_suffix(".bin").read_bytes())
    if kind in EDITS:
        text = text.replace(layer.text, re.sub(*EDITS[kind], layer.text))
    else:
        name, damage = DAMAGES[kind]
        block = next(block for block in layer.blocks if block.name == name)
        data = damage(block.read()).astype(np.float16 if block.encoding == "fp16" else np.float32).tobytes()
        end = (block.offset or 0) + block.file_bytes
        weights[end - len(data) : end] = data
    out.write_text(text)
    out.with_suffix(".bin").write_bytes(weights)


def faults(graphs: dict[str, Path], count: int, dice: random.Random) -> Iterator[tuple[str, str, Layer]]:
    layers = {weights: layerscope.load(graph).layers for weights, graph in graphs.items()}
    kinds = [kind for kind in (*EDITS, *DAMAGES) if fitting(kind, layers["fp32"])]
    dice.shuffle(kinds)
    for kind, weights in islice(zip(cycle(kinds), cycle(graphs)), count):
        yield kind, weights, dice.choice(fitting(kind, layers[weights]))


def checked(graph: Path, original: Path) -> Run:
    return layerscope.profile(layerscope.load(graph), baseline=original, runs=1).runs[0]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", nargs="+", default=["decoder=16", "resnet18=10", "vit=4"])
    flags, verdicts = parser.parse_args(), []
    dice = random.Random(flags.seed)
    for name, count in (text.split("=") for text in flags.faults):
        original = flags.folder / f"{name}.onnx"
        with tempfile.TemporaryDirectory() as folder:
            graphs, faulty = conversions(original, Path(folder)), Path(folder, "faulty.param")
            for weights, graph in graphs.items():
                run = checked(graph, original)
                alarms = [x.text for x in run.findings if x.topic == "diverges" or x.importance == "serious"]
                paired = next(x.text for x in run.findings if x.topic == "twins")
                print(f"{name}, {weights}: error {run.output_error:.1e}. {paired} Alarms: {alarms or 'none'}")
            for kind, weights, layer in faults(graphs, int(count), dice):
                plant(kind, layer, graphs[weights], faulty)
                found = [x for x in checked(faulty, original).findings if x.topic == "diverges"]
                verdicts.append([x.layer_index for x in found] == [layer.index])
                said = " ".join(x.text for x in found)
                print(f"  {'ok  ' if verdicts[-1] else 'MISS'} {kind} at {layer.name}, {weights}: {said}", flush=True)
    print(f"{sum(verdicts)} of {len(verdicts)} faults are blamed on their layer, and on no other")


if __name__ == "__main__":
    main()
