"""What a folder of photos costs: memory beside that of ten, and processor time beside the bare work.

    python benchmarks/sets.py [MODEL.param] [--photos 1000] [--config cpu,precision=bf16] [--baseline cpu]

The bare work reads each photo with `read_image` and runs both sides on it. The model must declare its input's shape;
by default it is the sample "mobile". Each figure comes from a process of its own, and the two kinds take turns.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # waiting threads would count as work

import numpy as np
from PIL import Image

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.inputs.made_up import picture
from layerscope.engine.model.shapes import declared_shapes
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.samples import write_sample
from layerscope.engine.tasks.requests import Profile

NORM = 1 / 255


def write_photos(folder: Path, count: int) -> Path:
    """Ten JPEG files of 640x480, and links to those."""
    folder.mkdir()
    for number in range(count):
        if number < 10:
            pixels = picture(str(number), (3, 480, 640)).transpose(1, 2, 0).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)
        else:
            os.link(folder / f"{number % 10}.jpg", folder / f"{number}.jpg")
    return folder


def profiled(model: str, folder: Path, configs: list[str]) -> None:
    spec, (config, baseline) = Spec(model, inputs=(InputSpec(file=str(folder), norm=(NORM,)),)), configs
    (run,) = Profile(spec, configs=[Config.parse(config)], baseline=baseline)().runs
    assert len(run.inputs) == len(os.listdir(folder))


def bare(model: str, folder: Path, configs: list[str]) -> None:
    opened = layerscope.load(model)
    ((blob, shape),) = declared_shapes(opened).items()
    runners = [layerscope.prepare(opened, config) for config in configs]
    for path in folder.iterdir():
        inputs = {blob: layerscope.read_image(path, shape, norm=NORM)}
        for runner in runners:
            runner.run(inputs)


def cost(work, *arguments) -> tuple[float, float]:
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(*arguments) -> tuple[float, float]:
    """Seconds of the processor, and the peak of memory in MiB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(cost, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--config", default="cpu,precision=bf16,threads=1")
    parser.add_argument("--baseline", default="cpu,threads=1")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, configs = options.model or str(write_sample("mobile", folder)), [options.config, options.baseline]
        few, many = write_photos(Path(folder, "few"), 10), write_photos(Path(folder, "many"), options.photos)
        turns = [[apart(work, model, many, configs) for work in (profiled, bare)] for _ in range(options.turns)]
        small, large = apart(profiled, model, few, configs)[1], max(ours[1] for ours, _ in turns)
    print(f"Memory: {large:.0f} MiB for {options.photos:,} photos, {small:.0f} MiB for 10: {large / small:.2f}x")
    times = ", ".join(f"{ours[0]:.1f} s against {theirs[0]:.1f} s" for ours, theirs in turns)
    print(f"Time: {median(ours[0] / theirs[0] for ours, theirs in turns):.2f}x the bare work ({times})")


if __name__ == "__main__":
    main()
