"""Measures how soon the graph of a large model is drawn, how long its frames take, and the same for the plots.

    python benchmarks/graph_view.py [MODEL.param ...]

Without models it writes residual networks of 1,000 and 10,000 layers, and a decoder of 10,000 with long fan-outs.
It uses the display if there is one, and settings of its own.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from window import Bench, write_residual_network

ZOOMS = (1.0, 0.5, 0.27, 0.1, 0.02)  # each near the costly end of a level of detail
PLOTS = ("Memory", "Totals", "Charts")
CHARTS = ("Timeline", "Roofline", "Samples", "Time, memory, error")


def write_decoder(path, layers):
    """Blocks of three branches and a shortcut, all of which read one input."""
    blocks = (layers - 3) // 10
    lines = ["Input x 0 1 x0 0=8 1=8 2=8", "Input mask 0 1 mask 0=8 1=8 2=8"]
    lines.append(f"Split masks 1 {blocks} mask {' '.join(f'm{n}' for n in range(blocks))}")
    for n in range(blocks):
        lines.append(f"Split split{n} 1 4 x{n} q{n} k{n} v{n} skip{n}")
        lines += [f"Convolution {b}{n}_conv 1 1 {b}{n} {b}{n}_ 0=8 1=1 6=64" for b in "qkv"]
        lines += [
            f"BinaryOp score{n} 2 1 q{n}_ k{n}_ score{n} 0=2",
            f"BinaryOp masked{n} 2 1 score{n} m{n} masked{n}",
            f"Sigmoid gate{n} 1 1 masked{n} gate{n}",
            f"BinaryOp mixed{n} 2 1 gate{n} v{n}_ mixed{n} 0=2",
            f"BinaryOp sum{n} 2 1 mixed{n} skip{n} sum{n}",
            f"TanH tanh{n} 1 1 sum{n} x{n + 1}",
        ]
    blobs = sum(int(line.split()[3]) for line in lines)
    path.write_text("\n".join(["7767517", f"{len(lines)} {blobs}", *lines, ""]))
    return str(path)


class PlotBench(Bench):
    def busy(self):
        return super().busy() or getattr(self.window.workbench.details.currentWidget(), "busy", False)


def frames(window, move, count=60):
    """The milliseconds that each of `count` moves takes until the canvas and the minimap are painted."""
    graph, times = window.workbench.graph, []
    for number in range(count):
        started = time.perf_counter()
        move(number)
        graph.canvas.repaint()
        graph.minimap.repaint()
        times.append(1000 * (time.perf_counter() - started))
    return times


def measure_frames(window):
    from PySide6.QtCore import QPointF

    canvas, found = window.workbench.graph.canvas, {}
    for zoom in ZOOMS:
        canvas.go_to_start()
        canvas.zoom_by(zoom / canvas.zoom)
        found[f"Pan at {zoom:.0%}"] = frames(window, lambda _: canvas.pan(QPointF(0, -60)))
    canvas.centre_on(*canvas.artist.diagram.bounds.centre)
    found["Zoom from 2% to 200%"] = frames(window, lambda _: canvas.zoom_by(1.08))
    return found


def measure_model(bench, path, repeats, with_plots):
    workbench = bench.window.workbench
    bench.figures.clear()
    workbench.graph.close_blocks()
    for _ in range(repeats):
        bench.open("Open as an overview", path)
    workbench.graph.blocks_action.setChecked(False)
    for _ in range(repeats):
        bench.open("Open, lay out and draw", path)
    print(f"\n{Path(path).name}: {len(bench.state.model.layers):,} layers, on a canvas of", end=" ")
    print(f"{workbench.graph.canvas.width()}×{workbench.graph.canvas.height()}")
    for name, times in measure_frames(bench.window).items():
        print(f"  {name:<26}{statistics.median(times):>7.1f} ms a frame, worst {max(times):.1f}")
    if with_plots:
        from layerscope.app.views.graph.colouring import Mode

        for config in ("cpu", "cpu,precision=fp16s"):
            bench.run("", config)
        for _ in range(repeats):
            for mode in (Mode.CHANGE, Mode.TYPE, Mode.TIME):
                bench.measure(f"Colour by {mode.value.lower()}", lambda mode=mode: workbench.graph.colour_by(mode))
            for name in PLOTS:
                bench.state.runs_changed.emit()
                bench.measure("", bool)
                bench.measure(f"Show {name}", lambda name=name: workbench.show_view(name))
            charts = workbench.show_view("Charts")
            for name in CHARTS:
                bench.measure(f"Show {name}", lambda name=name, charts=charts: charts.show_kind(name))
        workbench.show_view("Layers")
    for name, results in bench.figures.items():
        times, stalls = zip(*results, strict=True)
        stalled = f"stall {1000 * statistics.median(stalls):.0f} ms, worst {1000 * max(stalls):.0f}"
        print(f"  {name:<26}{statistics.median(times):>7.2f} s, worst {max(times):.2f}; {stalled}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plots", action="store_true", help="also run each model twice, and show the plots")
    flags = parser.parse_args()
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_CONFIG_HOME"], folder = name, Path(name)

        from layerscope.app.window.launch import start
        from layerscope.engine.support.process import Worker

        bench = PlotBench(start(Worker()), defaultdict(list))
        bench.window.resize(1920, 1080)
        bench.open("", write_residual_network(folder / "small.param", 9))  # the worker is still starting
        models = flags.models or [
            write_residual_network(folder / "residual_1000.param", 1000),
            write_residual_network(folder / "residual_10000.param", 10_000),
            write_decoder(folder / "decoder_10000.param", 10_003),
        ]
        for path in models:
            measure_model(bench, path, flags.repeats, flags.plots)
        bench.state.close()


if __name__ == "__main__":
    main()
