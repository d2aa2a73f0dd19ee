"""Small models with a known numeric trouble, each as a `Spec` with its input."""

import os
from contextlib import suppress

import asking
import numpy as np
import psutil
import pytest
from graphs import conv, noise, source, write_graph

from layerscope.engine.ir.backend import Unavailable
from layerscope.engine.model.spec import InputSpec, Spec
from layerscope.engine.runners import registry
from layerscope.engine.runners.ncnn.net import Net

FP32_TAG, INT8_TAG = bytes(4), (0x000D4B38).to_bytes(4, "little")


def need(config):
    """Skips the test unless the configuration's engine has a device with its precision.

    CI installs every engine, so there a missing one fails the test.
    """
    engine, *settings = config.split(",")
    devices = registry.engine(engine).devices()
    assert devices or not os.environ.get("CI"), f"{engine} has no device here"
    if not devices or any(setting in devices[0].lacks for setting in settings):
        pytest.skip(f"{config} cannot run here")


def hide_ncnn(monkeypatch):
    def missing(*_):
        raise Unavailable("The ncnn package is not installed. Add it with: pip install ncnn")

    monkeypatch.setattr(registry, "ncnn_devices", missing)


def crash_ncnn(monkeypatch):
    """ncnn's process dies whenever it is given a model's weights."""
    load = Net.load_weights

    def dying(net, weights, *more):
        if weights:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):  # on Windows, the real Python ends with the one that started it
                    if any(word.endswith("agent.py") for word in process.cmdline()):
                        process.kill()
        return load(net, weights, *more)

    monkeypatch.setattr(Net, "load_weights", dying)


def open_model(spec):
    return asking.opened(spec).model


def saved_model(folder, x, *lines, weights=()):
    """The graph reads the input `x`. `weights` are the parts of the .bin: tags and arrays."""
    path = write_graph(folder / "net.param", source(x.shape), *lines)
    if weights:
        path.with_suffix(".bin").write_bytes(b"".join(map(bytes, weights)))
    np.save(folder / "x.npy", x.astype(np.float32))
    return Spec(str(path), inputs=(InputSpec(file=str(folder / "x.npy")),))


def scale(name, x, factor):
    return f"BinaryOp {name} {x}>{name} 0=2 1=1 2={factor:e}"


def big_sum(folder):
    """A sum that reaches 2e6 and is scaled down two layers later."""
    return saved_model(
        folder,
        2000 + noise((4, 32, 32)),
        "ReLU before x>before",
        "Reduction sum before>sum 0=0 1=0 -23303=2,1,2 4=1 5=1",
        "ReLU between sum>between",
        scale("down", "between", 1e-4),
        "UnaryOp after down>after 0=5",
    )


def big_product(folder):
    """The sum inside a convolution passes 65504, and its bias brings it back."""
    kernel, bias = np.repeat(np.float32([40, -40]), 32)[None].repeat(8, 0), np.ones(8, np.float32)
    kernel[:, -1] = -30
    return saved_model(
        folder,
        np.full((64, 4, 4), 256),
        "ReLU before x>before",
        conv("dot", "before", 64, 8, kernel=1),
        "ReLU after dot>after 0=-1.0",
        weights=[FP32_TAG, kernel, bias],
    )


def loud_convolution(folder, level=3500):
    """Its input and output fit fp16, and Winograd's F(6,3) transform of its input does not."""
    return saved_model(
        folder,
        level + 50 * noise((16, 12, 12)),
        conv("conv", "x", 16, 16),
        weights=[FP32_TAG, 0.02 * noise(2304), np.zeros(16, np.float32)],
    )


def quantized(folder, weight_scales, input_scale=30.0, dead=()):
    """An int8 convolution from 8 channels to one for each scale. The weights of those in `dead` are all zero."""
    count = len(weight_scales)
    kernel = np.random.default_rng(0).integers(-127, 128, (count, 8), np.int8)
    kernel[list(dead)] = 0
    return saved_model(
        folder,
        noise((8, 12, 12)),
        conv("q", "x", 8, count, kernel=1, more="8=2"),
        weights=[INT8_TAG, kernel, np.ones(count, np.float32), np.float32(weight_scales), np.float32([input_scale])],
    )
