"""The graphs and weights of the built-in samples."""

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

from ..formats.assemble import assemble
from ..formats.records import Notes, Record
from ..formats.seeded import seed_weights
from ..formats.write import format_text, with_splits, write_blocks
from ..ops import OPS
from ..ops.base import ParamValue

_Params = dict[int, ParamValue]

_LINEAR: _Params = {}
_RELU: _Params = {9: 1}
_HARD_SWISH: _Params = {9: 6, 10: (1 / 6, 0.5)}
_SIGMOID: _Params = {9: 4}
_ADD: _Params = {0: 0}
_MULTIPLY: _Params = {0: 2}
_EXP: _Params = {0: 7}
_LOG1P: _Params = {0: 27}
_GLOBAL_AVERAGE: _Params = {0: 1, 4: 1}
_HALVING_MAXIMUM: _Params = {0: 0, 1: 2, 2: 2}


@dataclass(frozen=True)
class _Blob:
    name: str
    channels: int


class _Network:
    """Builds a graph whose blobs are named after their layers."""

    def __init__(self, size: int) -> None:
        self.records: list[Record] = []
        self.image = self.add("Input", "image", {0: size, 1: size, 2: 3}, channels=3)

    def add(self, type: str, name: str, params: _Params, *inputs: _Blob, channels: int = 0) -> _Blob:
        self.records.append(Record(len(self.records), type, name, [x.name for x in inputs], [name], params))
        return _Blob(name, channels or inputs[0].channels)

    def conv(self, name: str, x: _Blob, channels: int, kernel: int, then: _Params, stride: int = 1) -> _Blob:
        params = _window(channels, x.channels, kernel, stride) | then
        return self.add("Convolution", name, params, x, channels=channels)

    def depthwise(self, name: str, x: _Blob, kernel: int, then: _Params, stride: int) -> _Blob:
        return self.add(
            "ConvolutionDepthWise", name, _window(x.channels, 1, kernel, stride) | {7: x.channels} | then, x
        )

    def dense(self, name: str, x: _Blob, channels: int, then: _Params) -> _Blob:
        params: _Params = {0: channels, 1: 1, 2: channels * x.channels}
        return self.add("InnerProduct", name, params | then, x, channels=channels)

    def concat(self, name: str, *parts: _Blob) -> _Blob:
        return self.add("Concat", name, {}, *parts, channels=sum(part.channels for part in parts))

    def classify(self, x: _Blob, classes: int) -> list[Record]:
        pooled = self.add("Pooling", "pool", _GLOBAL_AVERAGE, x)
        self.add("Softmax", "prob", {}, self.dense("logits", pooled, classes, _LINEAR))
        return self.records


def _window(outputs: int, inputs: int, kernel: int, stride: int) -> _Params:
    return {0: outputs, 1: kernel, 3: stride, 4: kernel // 2, 5: 1, 6: outputs * inputs * kernel**2}


def _mobile() -> list[Record]:
    net = _Network(96)
    x = net.conv("stem", net.image, 16, 3, _HARD_SWISH, stride=2)
    blocks = [(48, 24, 3, 2), (72, 24, 3, 1), (96, 40, 5, 2), (160, 40, 5, 1)]
    for number, (hidden, channels, kernel, stride) in enumerate(blocks, 1):
        name, activation = f"block{number}", _HARD_SWISH if kernel == 5 else _RELU
        y = net.conv(f"{name}_expand", x, hidden, 1, activation)
        y = net.depthwise(f"{name}_depthwise", y, kernel, activation, stride)
        if kernel == 5:
            gate = net.add("Pooling", f"{name}_squeeze", _GLOBAL_AVERAGE, y)
            gate = net.dense(f"{name}_reduce", gate, hidden // 4, _RELU)
            y = net.add("BinaryOp", f"{name}_excite", _MULTIPLY, y, net.dense(f"{name}_gate", gate, hidden, _SIGMOID))
        y = net.conv(f"{name}_project", y, channels, 1, _LINEAR)
        x = net.add("BinaryOp", f"{name}_add", _ADD, x, y) if stride == 1 else y
    return net.classify(net.conv("head", x, 192, 1, _HARD_SWISH), 100)


def _residual() -> list[Record]:
    net = _Network(64)
    x = net.add("Pooling", "stem_pool", _HALVING_MAXIMUM, net.conv("stem", net.image, 16, 5, _RELU))
    for number, (channels, stride) in enumerate([(16, 1), (32, 2), (32, 1), (64, 2)], 1):
        name = f"block{number}"
        y = net.conv(f"{name}_conv1", x, channels, 3, _RELU, stride)
        y = net.conv(f"{name}_conv2", y, channels, 3, _LINEAR)
        if stride > 1:
            x = net.conv(f"{name}_shortcut", x, channels, 1, _LINEAR, stride)
        x = net.add("ReLU", f"{name}_relu", {}, net.add("BinaryOp", f"{name}_add", _ADD, x, y))
    return net.classify(x, 10)


def _overflow() -> list[Record]:
    """Softplus spelt as ln(1 + eˣ), as exporters do. Its result is small, but eˣ is past fp16 from x = 11.1."""
    net = _Network(64)
    x = net.conv("stem", net.image, 16, 3, _RELU, stride=2)
    x = net.concat("mix", net.conv("mix_1x1", x, 16, 1, _RELU), net.conv("mix_3x3", x, 16, 3, _RELU))
    x = net.add("Pooling", "mix_pool", _HALVING_MAXIMUM, x)
    y = net.conv("features", x, 32, 3, _LINEAR)
    y = net.add("InstanceNorm", "norm", {0: y.channels, 1: 1e-5, 2: 0}, y)
    y = net.add("BinaryOp", "softplus_beta", _MULTIPLY | {1: 1, 2: 5.0}, y)
    # Not the types Exp and Log, which ncnn always runs in fp32: this overflows in ncnn too.
    y = net.add("UnaryOp", "softplus_log", _LOG1P, net.add("UnaryOp", "softplus_exp", _EXP, y))
    x = net.add("BinaryOp", "add", _ADD, x, net.conv("project", y, 32, 1, _LINEAR))
    x = net.add("Swish", "head_swish", {}, net.conv("head", x, 64, 3, _LINEAR, stride=2))  # ReLU could hide a NaN
    return net.classify(x, 10)


def files_of(sample: str) -> tuple[bytes, bytes]:
    """The bytes of a sample's .param and .bin. The weights are those that the graph alone would be seeded with."""
    records = with_splits({"mobile": _mobile, "residual": _residual, "overflow": _overflow}[sample]())
    layers = assemble(records, OPS, Notes(Path(sample)))
    seed_weights(layers)
    weights = BytesIO()
    write_blocks(weights, layers)
    return format_text(records).encode(), weights.getvalue()
