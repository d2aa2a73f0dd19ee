"""How soon a GPU's figures come after an option is changed for the first time, through the window's own request.

    python benchmarks/first_toggles.py MODEL.param:CxHxW...

Each model first runs in fp32, as it does when it is opened. Start with an empty cache folder, so that compiling counts.
"""

import sys
import time

from layerscope.engine.config import Config
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.study.workload import Workload
from layerscope.engine.tasks.requests import Profile, opened

TOGGLES = ["precision=fp16s", "precision=fp16a", "precision=fp16a,storage=image", "storage=image"]


def seconds(workload: Workload, options: str) -> list[float]:
    """Returns the seconds until the times, until the errors, and until ncnn's opinion and the findings."""
    started, marks = time.perf_counter(), []
    request = Profile(workload, configs=[Config.parse(f"vulkan,{options}")])
    request(interim=lambda place, run: marks.append(time.perf_counter() - started))
    return [*marks[:2], time.perf_counter() - started]


def main(models: list[str]) -> None:
    print("| Model | Toggle | Times, s | Errors, s | Findings, s |\n|---|---|---:|---:|---:|")
    for path, _, shape in (model.rpartition(":") for model in models):
        workload = opened(Spec(path, inputs=(InputSpec(shape=tuple(map(int, shape.split("x")))),)))
        seconds(workload, "precision=fp32")
        for options in TOGGLES:
            figures = " | ".join(f"{mark:.2f}" for mark in seconds(workload, options))
            print(f"| {workload.model.path.parent.name} | {options} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
