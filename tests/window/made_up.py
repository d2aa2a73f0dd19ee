"""Models and runs with known figures, for the views that draw them."""

from dataclasses import replace

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QTextDocumentFragment

from layerscope.app.widgets.controls import View
from layerscope.app.widgets.slices import Slicer
from layerscope.engine.ir.tensor import DType
from layerscope.engine.results.run import Allocation, BlobInfo, Kind, LayerInfo, ModelInfo, Run, Step, WeightInfo

PATIENCE_MS = 120_000
MARKUP = "<img src=x onerror=alert(1)>"


def model(*lines, shapes=None, problems=()):
    """Each line is `type name inputs > outputs`."""
    layers = []
    for index, line in enumerate(lines):
        (kind, name, *inputs), outputs = (part.split() for part in line.split(">"))
        layers.append(LayerInfo(index, kind, name, tuple(inputs), tuple(outputs)))
    written = [blob for layer in layers for blob in layer.outputs]
    read = {blob for layer in layers for blob in layer.inputs}
    blobs = {blob: BlobInfo((shapes or {}).get(blob, (8, 4, 4)), DType.FLOAT) for blob in written}
    inputs = tuple(blob for layer in layers if layer.type == "Input" for blob in layer.outputs)
    outputs = tuple(blob for blob in written if blob not in read)
    return ModelInfo("net", "net.param", None, tuple(layers), blobs, inputs, outputs, tuple(problems))


def with_layer(info, index, **changes):
    return replace(info, layers=tuple(replace(x, **changes) if x.index == index else x for x in info.layers))


def chain(length):
    return model("Input x > b0", *(f"ReLU relu{n} b{n} > b{n + 1}" for n in range(length - 1)))


def forked():
    """A stem, two branches and their sum. The right branch has a name that looks like HTML."""
    info = model(
        "Input data > data",
        "Convolution stem data > stem",
        "Split fork stem > a b",
        "Convolution left a > left",
        "Pooling right b > right",
        "BinaryOp sum left right > out",
        shapes={"data": (3, 8, 8), "stem": (8, 8, 8), "a": (8, 8, 8), "b": (8, 8, 8)},
    )
    info = with_layer(info, 1, flops=4000, weights=(WeightInfo("weight", (8, 3, 3, 3), "fp32", 864),))
    return with_layer(with_layer(info, 3, flops=9000), 4, name=MARKUP, flops=500)


def samples(time):
    return tuple(time * (1 + 0.002 * (n - 4)) for n in range(9))


def run(info, config="cpu", times=(0, 2, 0, 6, 1, 0.5), errors=(0, 1e-7, 1e-7, 1e-3, 1e-6, 2e-3), **more):
    """A run of `forked`, in which the left branch's input is converted."""
    engine, steps = config.partition(",")[0], []
    for layer, time, error in zip(info.layers, times, errors, strict=True):
        place = {"layer_index": layer.index, "layer": layer.name, "type": layer.type, "engine": engine}
        if layer.name == "left":
            moved = {"output": "a", "time_ms": 0.25, "live_bytes": 5000, "note": "pack1 to pack8"}
            steps.append(Step(kind=Kind.CONVERT, **place, **moved))
        steps.append(
            Step(
                kind=Kind.LAYER,
                **place,
                output=";".join(layer.outputs),
                time_ms=time,
                samples_ms=samples(time) if time else (),
                flops=layer.flops,
                gflops=layer.flops / time / 1e6 if layer.flops else None,
                traffic_bytes=1000,
                weight_bytes=3000 * (layer.name == "stem"),
                transformed_bytes=2000 * (layer.name == "stem"),
                output_bytes=2048 if layer.name == "stem" else 512,
                workspace_bytes=700 * (layer.name == "left"),
                live_bytes=(1000, 3000, 2000, 4500, 3000, 1500)[layer.index],
                rel_error=error,
                local_rel_error=error,
                nonfinite=5 * (error == float("inf")),
            )
        )
    allocations = (
        Allocation("stem", "main", 0, 2048, 256, 1, 5),
        Allocation("left", "main", 2048, 512, 0, 4, 6),
        Allocation("", "main", 2560, 700, 0, 4, 4, workspace=True),
    )
    figures = {"total_ms": sum(times), "samples_ms": samples(sum(times)), "peak_bytes": 9000, "baseline": "reference"}
    named = {"model": "net", "config": config, "device": "Some CPU", "info": info}
    return Run(**{**named, **figures, "steps": tuple(steps), "allocations": allocations, **more})


def settle(qtbot, widget, *workers):
    """Waits until the `workers` are idle and every view in `widget` has caught up."""

    def idle():
        views = [view for view in (widget, *widget.findChildren(View)) if isinstance(view, View)]
        busy = any(part.busy for part in (*workers, *widget.findChildren(Slicer)))
        return not busy and not any(view.behind for view in views)

    for _ in range(2):  # a layout that follows a refresh may ask for another
        qtbot.wait(1)
        qtbot.waitUntil(idle, timeout=PATIENCE_MS)


def shown(qtbot, view, size=(900, 420)):
    qtbot.addWidget(view)
    view.resize(*size)
    view.show()
    settle(qtbot, view)
    view.grab()
    return view


def plain(tip):
    """What a tooltip shows."""
    return QTextDocumentFragment.fromHtml(tip).toPlainText().replace("\xa0", " ")


def pixel_of(plot, x, y):
    return plot.mapFromScene(plot.box.mapViewToScene(QPointF(x, y)))


def click(qtbot, plot, x, y):
    qtbot.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=pixel_of(plot, x, y))


def colour_at(plot, x, y):
    return plot.viewport().grab().toImage().pixelColor(pixel_of(plot, x, y))
