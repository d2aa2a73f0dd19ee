"""Sets the C agent's layer times beside those that a build with NCNN_BENCHMARK prints, as a Markdown table.

    scripts/host-ncnn build/ncnn --benchmark
    python benchmarks/layer_times.py build/ncnn MODEL.param:CxHxW...

Both builds have the same kernels, and run on one thread, taking turns. A layer's time is its least in several
processes, since one process can be slow throughout. The log rounds it to 0.01 ms. The last column is the median of the
turns' ratios. On a busy machine, a layer that outlasts the scheduler's slice never runs uninterrupted: there, use
--cpu-time.
"""

import argparse
import re
import shlex
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

import layerscope
from layerscope.engine.config import Config
from layerscope.engine.ir.tensor import Shape
from layerscope.engine.runners.ncnn import link
from layerscope.engine.runners.ncnn.android.build import SOURCE
from layerscope.engine.runners.ncnn.transport import Launch, Transport
from layerscope.engine.runners.registry import prepare

TURNS = 6  # in each pair of processes
CPU_CLOCK = """#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec* now) {
  return syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, now);
}"""


class Here(Transport):
    """The C agent on this machine. What ncnn prints goes to the file `log`."""

    def __init__(self, on: str, folder: Path, library: Path) -> None:
        super().__init__(on)
        self.folder, self._library = shlex.quote(str(folder)), library

    def command(self, line: str) -> list[str]:
        return ["sh", "-c", line]

    def launch(self) -> Launch:
        return Launch(f"LD_PRELOAD=../clock.so ../agent {shlex.quote(str(self._library))} 2>>../log")


def build_agent(folder: Path, cpu_time: bool = False) -> None:
    """Builds what `Here` starts, for the folders inside `folder`."""
    subprocess.run(["cc", "-O2", "-ffreestanding", SOURCE, "-o", folder / "agent", "-ldl", "-pthread"], check=True)
    clock = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "clock.so"]
    subprocess.run(clock, input=CPU_CLOCK if cpu_time else "", text=True, check=True)


def compare(path: str, shape: Shape, processes: int, log: Path) -> str:
    model = layerscope.load(path)
    (blob,) = (layer.outputs[0] for layer in model.layers if layer.type == "Input")
    inputs = {blob: np.random.default_rng(0).random(shape, np.float32)}
    rows, untimed, text = [], [], ""
    for _ in range(processes):
        with (
            prepare(model, Config.parse("ncnn,threads=1,on=plain"), {blob: shape}) as ours,
            prepare(model, Config.parse("ncnn,threads=1,on=logging"), {blob: shape}) as logging,
        ):
            log.write_bytes(b"")  # connecting has run graphs of its own
            for _ in range(TURNS):
                rows.append(np.empty(len(ours.steps)))
                ours.timed(inputs, rows[-1])
                untimed.append(ours.timed(inputs))
                logging.timed(inputs)
        text += log.read_text()
        link.disconnect()
    printed: dict[str, list[float]] = {}
    for name, ms in re.findall(r"(?m)^\S+ +(\S+) +([\d.]+)ms", text):
        printed.setdefault(name, []).append(float(ms))
    assert {len(times) for times in printed.values()} == {len(rows)}
    theirs = np.array([min(printed.get(step.layer, [0])) for step in ours.steps])
    least = np.min(rows, axis=0)
    apart = np.abs(least / least.sum() - theirs / theirs.sum()).sum()
    over = np.median(np.sum(rows, axis=1) / untimed) - 1
    cells = f"{len(printed)} | {theirs.sum():.2f} | {least.sum():.2f} | {apart:.1%} | {over:+.1%}"
    return f"| {Path(path).parent.name}/{Path(path).name} | {cells} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("builds", type=Path, help="the folder that scripts/host-ncnn has filled")
    parser.add_argument("models", nargs="+", metavar="MODEL.param:CxHxW")
    parser.add_argument("--processes", type=int, default=8, help="on each side")
    parser.add_argument("--cpu-time", action="store_true", help="make both sides' clocks count only their own work")
    flags = parser.parse_args()
    libraries = {"plain": flags.builds / "libncnn.so", "logging": flags.builds / "benchmark" / "libncnn.so"}
    print("| Model | Layers | Log, ms | Rows, ms | Shares differ by | Rows over an untimed run |")
    print("|---|---:|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        build_agent(folder, flags.cpu_time)
        with patch.object(link, "transport_for", lambda on: Here(on, folder / on, libraries[on].resolve())):
            for path, _, shape in (model.rpartition(":") for model in flags.models):
                print(compare(path, tuple(map(int, shape.split("x"))), flags.processes, folder / "log"), flush=True)


if __name__ == "__main__":
    main()
