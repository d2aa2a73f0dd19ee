"""Retakes the pictures in docs/images from the built-in samples: python docs/screenshots.py [NAME...]

The picture of a device needs the emulated one that `make arm-device` sets up.
"""

import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import platformdirs
from PIL import Image
from PySide6.QtCore import QEventLoop, QTimer
from PySide6.QtWidgets import QApplication

import layerscope
from layerscope.app.session import improving
from layerscope.app.session.devices import run_on
from layerscope.app.session.opening import open_model, open_sample
from layerscope.app.views.graph.colouring import Mode
from layerscope.app.window import style
from layerscope.app.window.launch import start
from layerscope.engine.config import Config
from layerscope.engine.formats.write import write_model
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.runners.ncnn import places
from layerscope.engine.samples import write_sample
from layerscope.engine.support.process import Worker

IMAGES = Path(__file__).resolve().parent / "images"
ARM_ROOT = os.environ.get("LAYERSCOPE_ARM_ROOT") or platformdirs.user_cache_path("layerscope") / "arm-root"


def settle(window):
    parts = window.state.main_lane, window.state.side_lane, window.workbench.graph, window.documents
    while True:
        busy, loop = any(part.busy for part in parts), QEventLoop()
        QTimer.singleShot(300, loop.quit)
        loop.exec()
        if not busy:
            return


def save(window, name):
    settle(window)
    if notice := window.notices.shown.get("error"):
        raise SystemExit(notice.text)
    path = IMAGES / f"{name}.png"
    window.grab().save(str(path))
    with Image.open(path) as picture:
        opaque = picture.convert("RGB")
    opaque.save(path, optimize=True)


def with_weights(sample, name):
    """Writes a sample with its seeded weights, as a user's model would have them."""
    return write_model(layerscope.load(write_sample(sample)), Path(name).resolve())[0]


def run(window, spec, *configs, baseline="auto"):
    open_model(window.session, spec)
    settle(window)
    window.session.choose_baseline(baseline)
    for config in configs:
        window.session.choose(Config.parse(config))
        window.session.run()
        settle(window)


def select(window, layer):
    window.state.select(next(other.index for other in window.state.model.layers if other.name == layer))


def window_(window):
    open_sample(window.session, "residual")
    settle(window)
    select(window, "block1_conv1")
    window.workbench.graph.colour_by(Mode.TIME)


def compare(window):
    run(window, Spec(str(with_weights("residual", "net.param"))))
    view = window.workbench.show_view("Compare")
    settle(window)
    view.picks.boxes["storage"]["image"].click()
    for engine, box in view.picks.boxes["engine"].items():
        if box.isChecked() != (engine == "vulkan"):
            box.click()
    view.run()


def slow(window):
    run(window, Spec(str(write_sample("mobile"))), "cpu,threads=1")
    window.workbench.findings.toggle_ordinary()
    window.workbench.show_view("Totals")


def overflow(window):
    style.install(QApplication.instance(), "dark")
    open_sample(window.session, "overflow")
    settle(window)
    select(window, "softplus_exp")
    window.workbench.graph.colour_by(Mode.TYPE)
    window.workbench.show_view("Charts")


def device(window):
    places.add("arm", ["env", f"PATH={ARM_ROOT}/bin:/usr/bin:/bin", "sh", "-c"])
    run(window, Spec(str(write_sample("residual"))), "ncnn,threads=1")
    run_on(window.session, Config.parse("ncnn,on=arm"))
    settle(window)
    window.session.choose(Config.parse("ncnn,on=arm,precision=fp16a"))
    window.session.run()


def conversion(window):
    original, converted = with_weights("residual", "original.param"), with_weights("residual", "net.param")
    lines = converted.read_text().splitlines()
    lines = [line.replace(" 9=1", "") if " block2_conv1 " in line[:60] else line for line in lines]
    converted.write_text("\n".join(lines))
    run(window, Spec(str(converted)), "cpu,threads=1", baseline=str(original))
    select(window, "block2_conv1")


def quantized(window):
    Path("photos").mkdir()
    for number in range(12):
        left = -1.6 + 0.13 * number
        bands = [Image.effect_mandelbrot((256, 256), (left, -0.9, left + 0.9, 0), depth) for depth in (12, 24, 80)]
        Image.merge("RGB", bands).save(f"photos/{number}.png")
    photos = InputSpec(file=str(Path("photos").resolve()), norm=(1 / 255,))
    run(window, Spec(str(with_weights("residual", "net.param")), inputs=(photos,)), "ncnn,threads=1")
    improving.quantize(window.session)
    settle(window)
    window.workbench.show_view("Results")


def guard(window):
    model = layerscope.load(with_weights("residual", "net.param"))
    masked = model.path.read_text().replace(" 9=1", " 9=1 31=64")  # without Winograd, those layers are slower
    layerscope.profile(model, configs="ncnn,threads=1").to_json("trusted.json")
    model.path.write_text(masked)
    layerscope.profile(layerscope.load(model.path), configs="ncnn,threads=1").to_json("new.json")
    for report in ("trusted.json", "new.json"):
        window.documents.drop([report])
        settle(window)
    window.workbench.graph.colour_by(Mode.CHANGE)
    window.workbench.show_view("Charts")


SCENES = {
    scene.__name__.rstrip("_"): scene
    for scene in (window_, compare, slow, overflow, device, conversion, quantized, guard)
}


def take(name):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ.update(QT_QPA_PLATFORM="offscreen", XDG_CONFIG_HOME=folder)
        window = start(Worker())
        style.install(QApplication.instance(), "light")
        try:
            window.resize(1440, 900)
            settle(window)
            SCENES[name](window)
            save(window, name)
        finally:
            window.state.close()
            window.hide()


if __name__ == "__main__":
    for name in sys.argv[1:] or SCENES:
        take(name)
