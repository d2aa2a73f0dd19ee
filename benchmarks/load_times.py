"""How long our CPU engine takes to plan and load a model, over ncnn's time. Both read one file of weights.

usage: load_times.py MODEL.param ...      a graph without weights gets seeded ones
"""

import statistics
import sys
import tempfile
from pathlib import Path

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.formats.write import write_model
from layerscope.engine.ir.tensor import Shape
from layerscope.engine.runners.registry import prepare

ROUNDS = 7


def load_ms(path: Path, engine: str, shapes: dict[str, Shape]) -> float:
    """The model is opened anew, so that nothing is known of it."""
    with prepare(layerscope.load(path), Config(engine), shapes) as runner:
        return runner.load_ms


def main(paths: list[str]) -> None:
    ratios = []
    for path in map(Path, paths):
        with tempfile.TemporaryDirectory() as folder:
            graph, _ = write_model(layerscope.load(path), Path(folder, "model.param"))
            info = layerscope.profile(layerscope.load(graph), baseline="none", runs=1).runs[0].info
            shapes = {blob: info.blobs[blob].shape for blob in info.inputs}
            turns = [[load_ms(graph, engine, shapes) for engine in ("cpu", "ncnn")] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*turns, strict=True))
        ratios.append(ours / theirs)
        print(f"{path.stem:24} {ours:6.1f} ms against {theirs:6.1f} ms  {ratios[-1]:4.1f}×", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.1f}×, at worst {max(ratios):.1f}×")


if __name__ == "__main__":
    main(sys.argv[1:])
