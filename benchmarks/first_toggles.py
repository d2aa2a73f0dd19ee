"""How soon a GPU's figures come after an option is changed for the first time, from a worker as the window has one.

    python benchmarks/first_toggles.py MODEL.param:CxHxW... [--pause 2]

Each model first runs in fp32, as it does when it is opened. Start with an empty cache folder, so that compiling counts.
"""

import argparse
import time
from pathlib import Path

from layerscope.engine.config import Config
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.support.process import Worker
from layerscope.engine.tasks.requests import Profile

TOGGLES = ["precision=fp16s", "precision=fp16a", "precision=fp16a,storage=image", "storage=image"]


def seconds(worker: Worker, spec: Spec, options: str) -> list[float]:
    """Returns the seconds until the times, until the errors, and until ncnn's opinion and the findings."""
    started, marks = time.perf_counter(), []
    request = Profile(spec, configs=[Config.parse(f"vulkan,{options}")], anticipates=True)
    worker.call(request, interim=lambda place, run: marks.append(time.perf_counter() - started))
    return [*marks[:2], time.perf_counter() - started]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--pause", type=float, default=2, help="the seconds for which the user looks at each run")
    arguments = parser.parse_args()
    print("| Model | Toggle | Times, s | Errors, s | Findings, s |\n|---|---|---:|---:|---:|")
    with Worker() as worker:
        for path, _, shape in (model.rpartition(":") for model in arguments.models):
            spec = Spec(path, inputs=(InputSpec(shape=tuple(map(int, shape.split("x")))),))
            seconds(worker, spec, "precision=fp32")
            for options in TOGGLES:
                time.sleep(arguments.pause)
                figures = " | ".join(f"{mark:.2f}" for mark in seconds(worker, spec, options))
                print(f"| {Path(path).parent.name} | {options} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
