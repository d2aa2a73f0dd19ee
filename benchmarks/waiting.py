"""How long a default profile takes to its first times and to its end, and its memory against that of one run.

usage: waiting.py MODEL SHAPE [CONFIG]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from layerscope import Report


def measure(*words: str) -> tuple[float, float, int]:
    """The seconds to the line of times and to the end, and the peak of the largest process."""
    started, first = time.perf_counter(), float("nan")
    command = [sys.executable, "-m", "layerscope", *words]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr is not None
        for line in process.stderr:
            if "an inference" in line:
                first = time.perf_counter() - started
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: layerscope {' '.join(words)}")
    return first, time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(model: str, shape: str, config: str = "cpu") -> None:
    with tempfile.TemporaryDirectory() as folder:
        words, report = (model, "--shape", shape, "-c", config), str(Path(folder, "report.json"))
        _, once, run_peak = measure("run", *words, "--out", str(Path(folder, "out.npz")))
        first, whole, peak = measure("profile", *words, "--json", report)
        inference = (Report.from_json(report).runs[0].untimed_total_ms or 0) / 1000
    print(f"an inference {inference:.3f} s; starting and loading {once - inference:.1f} s")
    for name, seconds in (("first times", first), ("the end", whole)):
        print(f"{name}: {seconds:.1f} s, or starting, loading and {(seconds - once) / inference + 1:.1f} inferences")
    print(f"peak {peak >> 20} MiB, {peak / run_peak:.2f}× a run's")


if __name__ == "__main__":
    main(*sys.argv[1:])
