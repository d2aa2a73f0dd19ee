"""A small model with its inputs and weights, all drawn from a seed."""

import atexit
import shutil
import tempfile
import zlib
from dataclasses import dataclass, field
from functools import cache, cached_property
from math import prod
from pathlib import Path

import numpy as np

from layerscope.engine.formats.load import load
from layerscope.engine.ops import OPS
from layerscope.engine.ops.base import Role

_INT8_TAG = 0x000D4B38
_MAX_WEIGHTS = 10**7


@dataclass(eq=False)
class Case:
    """`text` holds the layers' lines, without the header and the Input layers.

    An input is a shape, which gets normal values, or an array.
    """

    text: str
    given: dict
    name: str = ""
    slack: float = 1.0  # multiplies the tolerance
    leeway: float = 0.0  # is added to it, where a value inside the layer may round to int8 the other way
    on_reference: bool = False  # the engines are expected to leave it to the reference
    unlike_ncnn: str = ""  # why it is not compared with ncnn
    weights: dict = field(default_factory=dict)  # values for blocks of that name, in place of random ones

    def __repr__(self):
        return self.name or self.lines[-1]

    def describe(self):
        shapes = ", ".join(f"{blob}={x.shape}" for blob, x in self.inputs.items())
        return "\n".join([f"{self.name} on {shapes}", *self.lines])

    @cached_property
    def lines(self):
        return [line.strip() for line in self.text.strip().splitlines()]

    @property
    def types(self):
        return {line.split()[0] for line in self.lines}

    @cached_property
    def inputs(self):
        rng = self._rng("inputs")
        return {
            blob: x if isinstance(x, np.ndarray) else coarse(rng.standard_normal(x)) for blob, x in self.given.items()
        }

    @property
    def shapes(self):
        return {blob: x.shape for blob, x in self.inputs.items()}

    @cached_property
    def path(self):
        """The .param file, with the .bin beside it."""
        lines = [*(f"Input {blob} 0 1 {blob}" for blob in self.given), *self.lines]
        path = Path(tempfile.mkdtemp(dir=_folder()), "case.param")
        path.write_text(
            "\n".join(["7767517", f"{len(lines)} {sum(int(line.split()[3]) for line in lines)}", *lines, ""]),
            newline="\n",
        )
        rng = self._rng("weights")
        blocks = [block for layer in load(path).layers if layer.op for block in layer.op.blocks()]
        if sum(prod(block.shape) for block in blocks) <= _MAX_WEIGHTS:  # else they are seeded when they are read
            path.with_suffix(".bin").write_bytes(b"".join(self._stored(block, rng) for block in blocks))
        return path

    @cached_property
    def model(self):
        return load(self.path)

    def _rng(self, purpose):
        return np.random.default_rng(zlib.crc32((purpose + self.text).encode()))

    def _stored(self, block, rng):
        values = self.weights[block.name] if block.name in self.weights else _random_weights(block, rng)
        is_int8 = np.asarray(values).dtype == np.int8
        data = np.asarray(values, "i1" if is_int8 else "<f4").tobytes()
        return (_INT8_TAG * is_int8).to_bytes(4, "little") * block.tagged + data + bytes(-len(data) % 4)


def coarse(values):
    """With 8 significant bits, which every precision stores exactly. Steps such as floor then fall alike in all."""
    fraction, exponent = np.frexp(values)
    return (np.round(np.ldexp(np.round(fraction * 256), exponent + 6)) / 2**14).astype(np.float32)


def _random_weights(block, rng):
    """Every value differs from its neighbours, scales too, so that a mixed-up index shows."""
    if block.quantized or block.role is Role.PACKED:
        return rng.integers(-127, 128, block.shape, np.int8)
    if block.role in (Role.KERNEL, Role.DATA):
        return rng.standard_normal(block.shape) / block.fan_in**0.5
    low, high = {
        Role.BIAS: (-1, 1),
        Role.GAIN: (0.5, 1.5),
        Role.SLOPE: (-0.2, 0.6),
        Role.WEIGHT_SCALE: (300, 700),
        Role.BLOB_SCALE: (20, 50),
        Role.INVERSE_SCALE: (0.001, 0.003),
    }[block.role]
    return rng.uniform(low, high, block.shape)


@cache
def _folder():
    folder = tempfile.mkdtemp(prefix="layerscope-cases-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def spell(type, **params):
    """A layer's type and its parameters as a file has them, from their names: `ReLU 0=0.1`."""
    words = [type]
    for name, value in params.items():
        declared = OPS[type].declared()[name]
        if declared.element is str:
            words.append(f'{declared.id}="{value}"')
        elif declared.is_array:
            items = [len(value), *map(declared.element, value)]
            words.append(f"{-23300 - declared.id}={','.join(map(str, items))}")
        else:
            words.append(f"{declared.id}={declared.element(value)}")
    return " ".join(words)


def line(spelt, name, inputs, outputs):
    type, *params = spelt.split()
    return " ".join(map(str, [type, name, len(inputs), len(outputs), *inputs, *outputs, *params]))


def layer(type, /, *inputs, outputs=1, **params):
    """One layer, with parameters by name: `layer("Pooling", (3, 9, 11), kernel_w=2)`."""
    given = {f"x{index}": x for index, x in enumerate(inputs)}
    return Case(line(spell(type, **params), "layer", given, [f"y{index}" for index in range(outputs)]), given)


def chain(x, *layers):
    """Layers in a row: `chain((3, 9, 11), conv(3, 8, 3), "ReLU 0=0.1")`."""
    blobs = ["x0", *(f"y{index}" for index in range(len(layers)))]
    lines = [line(spelt, f"layer{at}", [blobs[at]], [blobs[at + 1]]) for at, spelt in enumerate(layers)]
    return Case("\n".join(lines), {"x0": x}, slack=len(layers) ** 0.5)


def graph(text, **inputs):
    """Any lines of a .param file, with their inputs by name."""
    return Case(text, inputs, slack=len(text.strip().splitlines()) ** 0.5)


def conv(inputs, outputs, kernel, group=1, type=None, **params):
    """Spells a square convolution with a bias, for `chain`."""
    size = outputs * inputs // group * kernel * params.get("kernel_h", kernel)
    params = {"num_output": outputs, "kernel_w": kernel, "bias_term": 1, "weight_data_size": size} | params
    type = type or ("Convolution" if group == 1 else "ConvolutionDepthWise")
    return spell(type, **params, **({"group": group} if group > 1 else {}))
