"""Measures how soon the window starts, opens and answers, and how long its event loop stalls meanwhile.

    python benchmarks/window.py SQUEEZENET.param

It uses the display if there is one, and settings of its own. Each figure is the median and the worst of `--repeats`.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

FIRST_PICTURE = """
import os, sys
from layerscope.app.cli import main as cli

def start_and_tell(*arguments):
    shown = start(*arguments)
    shown.workbench.graph.drawn.connect(lambda: (shown.repaint(), print(flush=True), os._exit(0)))
    return shown

def open_and_tell(flags):
    global start
    from layerscope.app.window import launch
    start, launch.start = launch.start, start_and_tell
    return open_window(flags)

open_window, cli._open = cli._open, open_and_tell
cli.main(sys.argv[1:])
"""


def time_to_first_picture(model):
    """From starting the command to a painted graph."""
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", FIRST_PICTURE, model], stdout=subprocess.PIPE) as command:
        if not command.stdout.readline():
            raise SystemExit("The window drew nothing.")
        return time.perf_counter() - started


def write_residual_network(path, layers):
    lines, x = ["Input data 0 1 data 0=8 1=8 2=8"], "data"
    for block in range((layers - 1) // 4):
        a, b, conv, tanh, y = (f"{name}{block}" for name in ("a", "b", "conv", "tanh", "sum"))
        lines += [
            f"Split split{block} 1 2 {x} {a} {b}",
            f"Convolution {conv} 1 1 {a} {conv} 0=8 1=3 4=1 5=1 6=576",
            f"TanH {tanh} 1 1 {conv} {tanh}",
            f"BinaryOp {y} 2 1 {b} {tanh} {y}",
        ]
        x = y
    while len(lines) < layers:
        lines.append(f"Sigmoid tail{len(lines)} 1 1 {x} {(x := x + '_')}")
    blobs = sum(int(line.split()[3]) for line in lines)
    path.write_text("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]))
    return str(path)


class Bench:
    def __init__(self, window, figures):
        self.window, self.figures = window, figures
        self.session, self.state = window.session, window.state

    def busy(self):
        parts = self.state.main_lane, self.state.side_lane, self.window.workbench.graph, self.window.documents
        return any(part.busy for part in parts)

    def measure(self, name, act, also_busy=bool):
        """Notes the time until all is drawn, and the longest gap between the ticks of a 1 ms timer."""
        from PySide6.QtCore import QEventLoop, Qt, QTimer

        loop, timer = QEventLoop(), QTimer(interval=1, timerType=Qt.TimerType.PreciseTimer)
        ticks, idle = [time.perf_counter()], 0

        def tick():
            nonlocal idle
            ticks.append(time.perf_counter())
            idle = 0 if self.busy() or also_busy() else idle + 1
            if idle == 5:
                loop.quit()

        timer.timeout.connect(tick)
        timer.start()
        QTimer.singleShot(0, act)
        loop.exec()
        timer.stop()
        if notice := self.window.notices.shown.get("error"):
            raise SystemExit(notice.text)
        if name:
            self.figures[name].append((ticks[-1] - ticks[0], max(b - a for a, b in pairwise(ticks))))

    def open(self, name, path):
        self.measure("", self.session.close_all)
        self.measure(name, lambda: self.window.documents.open(path))

    def run(self, name, config):
        from layerscope.engine.config import Config

        self.measure(name, lambda: (self.session.choose(Config.parse(config)), self.session.run()))

    def first_plot_and_theme(self, model):
        from layerscope.app.window.preload import Preloader

        importer = self.window.findChild(Preloader).importer
        self.measure("Import the plots, while idle", bool, lambda: not importer.ident or importer.is_alive())
        self.open("", model)
        self.run("", "cpu")
        self.measure("Open the first plot", lambda: self.window.workbench.show_view("Charts"))
        self.measure("", lambda: self.window.workbench.show_view("Layers"))
        for name in ("Dark", "Light"):
            self.measure("Change the theme", self.window.menus.entries[name].trigger)

    def large_model(self, folder, layers):
        size, report = f"{layers:,} layers", str(folder / "runs.json")
        self.open(f"Open and lay out {size}", write_residual_network(folder / "net.param", layers))
        self.run("", "cpu")
        self.run(f"Run and compare {size}", "cpu,precision=fp16s")
        self.measure(f"Select one of {size}", lambda: self.state.select(layers // 2))
        self.measure(f"Sort {size}", lambda: self.window.workbench.table.table.sort_by("time_ms"))
        self.window.documents.report_path = report
        self.measure(f"Save two runs of {size}", self.window.documents.save)
        self.open(f"Reopen two runs of {size}", report)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="SqueezeNet, or another model that declares its input's shape")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--layers", type=int, nargs="*", default=[1000, 10_000])
    flags = parser.parse_args()
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = folder
        time_to_first_picture(flags.model)  # fills the disk's cache
        figures["Start to a drawn graph"] = [(time_to_first_picture(flags.model), None) for _ in range(flags.repeats)]

        from layerscope.app.window.launch import start
        from layerscope.engine.support.process import Worker

        bench = Bench(start(Worker()), figures)
        bench.first_plot_and_theme(flags.model)
        for _ in range(flags.repeats):
            bench.open("", flags.model)
            bench.run("", "cpu")
            bench.run("Toggle to results, on cpu", "cpu,precision=fp16s")
            for layers in flags.layers:
                bench.large_model(Path(folder), layers)
        bench.state.close()
    print(f"{'Work':<36}{'Seconds':>9}{'worst':>8}{'Stall, ms':>12}{'worst':>8}")
    for name, results in figures.items():
        times, stalls = zip(*results, strict=True)
        stalled = "" if None in stalls else f"{1000 * statistics.median(stalls):>12.0f}{1000 * max(stalls):>8.0f}"
        print(f"{name:<36}{statistics.median(times):>9.2f}{max(times):>8.2f}{stalled}")


if __name__ == "__main__":
    main()
