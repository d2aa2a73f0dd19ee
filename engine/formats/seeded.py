"""Weights for a graph that has none: random, repeatable, and scaled so that activations stay near 1."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from math import prod, sqrt

import numpy as np

from ..ir.tensor import Array
from ..model.graph import Encoding, Layer, Weights
from ..model.rewrite import is_neutral
from ..ops.base import Block, LayerFault, Role
from .blocks import TAG_BYTES, dtype_of, natural_encoding, payload_bytes

_UNIFORM_RMS = 1 / sqrt(3)  # of values spread evenly over ±1
_BLOB_SCALE = 16.0  # int8 blobs span ±8; one figure for all, so that a layer's output scale is the next one's input's
_SPREADS = {  # centre and half-width
    Role.BIAS: (0.0, 0.4),
    Role.GAIN: (1.0, 0.2),
    Role.SLOPE: (0.2, 0.1),
    Role.DATA: (0.0, 1 / _UNIFORM_RMS),
    Role.BLOB_SCALE: (_BLOB_SCALE, 0.0),
    Role.INVERSE_SCALE: (1 / (127 * _UNIFORM_RMS * _BLOB_SCALE), 0.0),
}
_KERNELS = (Role.KERNEL, Role.PACKED)

_SUMS = (0, 1, 7)  # of BinaryOp's operations
_REARRANGERS = {"Split", "Reshape", "ExpandDims", "Permute"}

_SAMPLE_SIZE = 512
_FUSED_SIGMOID = 4
_RECTIFIERS = {"ReLU", "PReLU", "Swish", "HardSwish", "Mish", "GELU"}
_NORMALIZERS = {"LayerNorm", "RMSNorm", "GroupNorm", "InstanceNorm"}
_POINTWISE = {
    *("AbsVal", "BinaryOp", "BNLL", "CELU", "Clip", "Dropout", "Eltwise", "ELU", "Erf", "Exp", "HardSigmoid"),
    *("Log", "Power", "SELU", "Shrink", "Sigmoid", "Softplus", "TanH", "Threshold", "UnaryOp"),
}


def seed_weights(layers: Sequence[Layer]) -> bool:
    """Gives each layer weights that are made when they are read. Returns whether any needs some."""
    layers = _without_neutral(layers)
    seeder, any_weights = _Seeder(layers), False
    for layer in layers:
        if layer.op and (blocks := layer.op.blocks()):
            layer.op.weights = {block.name: seeder.weights(layer.index, blocks, block) for block in blocks}
            any_weights = True
    return any_weights


def _without_neutral(layers: Sequence[Layer]) -> Sequence[Layer]:
    """Seeds go by position, and a model that `fix` has given neutral layers must keep its weights."""
    sources = {layer.outputs[0]: layer.inputs[0] for layer in layers if is_neutral(layer)}
    if not sources:
        return layers
    kept = enumerate(layer for layer in layers if not is_neutral(layer))
    return [replace(x, index=index, inputs=tuple(sources.get(blob, blob) for blob in x.inputs)) for index, x in kept]


class _Seeder:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers

    @cached_property
    def _input_levels(self) -> dict[int, float]:
        return _estimate_levels(self._layers, self._factors)

    @cached_property
    def _factors(self) -> set[int]:
        """The MemoryData layers that others multiply or divide by. Values around 0 would not do for those."""
        blobs: set[str] = set()
        for layer in reversed(self._layers):
            is_product = layer.type == "BinaryOp" and layer.params.get(0, 0) not in _SUMS
            if is_product or (layer.type in _REARRANGERS and blobs.intersection(layer.outputs)):
                blobs.update(layer.inputs)
        return {layer.index for layer in self._layers if layer.type == "MemoryData" and blobs & {*layer.outputs}}

    def weights(self, index: int, blocks: list[Block], block: Block) -> Weights:
        encoding = natural_encoding(block)
        size = TAG_BYTES * block.tagged + payload_bytes(encoding, prod(block.shape))
        make = partial(self._values, index, blocks, block)
        return Weights(block.shape, dtype_of(encoding), make, block.name, encoding, size)

    def _values(self, index: int, blocks: list[Block], block: Block) -> Array:
        seed, count = (index, blocks.index(block)), prod(block.shape)
        encoding = natural_encoding(block)
        if encoding is Encoding.PACKED:
            return _balanced_fields(_random_integers(seed, count, "i1"), _field_bits(block), block.shape[-1])
        if encoding is Encoding.INT8:
            values = _random_integers(seed, count, "i1")
            values[values == -128] = 0
            return values
        if block.role is Role.WEIGHT_SCALE:
            kernel = _scaled_by(block, blocks)
            largest = 2 ** (_field_bits(kernel) - 1) - 1 if kernel.role is Role.PACKED else 127
            return np.full(count, largest / self._spread(index, kernel)[1], np.float32)
        centre, half_width = self._spread(index, block)
        values = np.multiply(_random_integers(seed, count, "<i2"), np.float32(half_width / 2**15), dtype=np.float32)
        if centre:
            values += np.float32(centre)
        return values

    def _spread(self, index: int, block: Block) -> tuple[float, float]:
        if block.role in _KERNELS:
            return 0.0, 1 / (_UNIFORM_RMS * sqrt(max(block.fan_in, 1)) * self._input_levels[index])
        return _SPREADS[Role.GAIN if index in self._factors else block.role]


def _random_integers(seed: tuple[int, int], count: int, dtype: str) -> Array:
    """A generator's raw bits: far quicker than its floats, and the same in every release of NumPy."""
    words = np.random.PCG64(seed).random_raw(-(-count * np.dtype(dtype).itemsize // 8))
    return np.asarray(words, "<u8").view(dtype)[:count]


def _scaled_by(scale: Block, blocks: list[Block]) -> Block:
    """A layer's scales come in the order of its kernels."""
    kernels = [block for block in blocks if block.quantized or block.role is Role.PACKED]
    kernels = kernels or [block for block in blocks if block.role in (Role.KERNEL, Role.DATA)]
    position = [block for block in blocks if block.role is Role.WEIGHT_SCALE].index(scale)
    return kernels[min(position, len(kernels) - 1)]


def _field_bits(block: Block) -> int:
    return min((4, 6, 8), key=lambda bits: abs(-(-block.fan_in * bits // 8) - block.shape[-1]))


def _balanced_fields(packed: Array, bits: int, row_bytes: int) -> Array:
    """Makes each signed field odd. Otherwise their mean is −½, which adds up over a long row."""
    lowest_bits = np.packbits(np.arange(8 * row_bytes) % bits == 0, bitorder="little").view(np.int8)
    balanced: Array = packed.reshape(-1, row_bytes) | lowest_bits
    return balanced


def _estimate_levels(layers: Sequence[Layer], factors: set[int]) -> dict[int, float]:
    """The root mean square of each weighted layer's input.

    A few hundred values stand for each blob and are sent through the graph, which needs neither shapes nor weights.
    """
    fresh = _random_integers((0, 0), 2 * _SAMPLE_SIZE * 4, "<i2").reshape(4, -1).sum(0)
    fresh = ((fresh - fresh.mean()) / fresh.std()).astype(np.float32)
    samples: dict[str, Array] = {}
    levels = {}
    with np.errstate(all="ignore"):
        for layer in layers:
            normal = fresh[layer.index * 37 % _SAMPLE_SIZE :][:_SAMPLE_SIZE]
            inputs = [samples.get(blob, normal) for blob in layer.inputs] or [normal]
            if layer.op and any(block.role in _KERNELS for block in layer.op.blocks()):
                levels[layer.index] = min(max(sqrt(np.square(inputs[0], dtype=np.float64).mean()), 1e-2), 1e3)
                output = _activated(layer, normal)
            elif layer.index in factors:
                output = np.ones_like(normal)
            else:
                output = _passed_on(layer, inputs, normal)
            samples.update(dict.fromkeys(layer.outputs, output))
    return levels


def _activated(layer: Layer, normal: Array) -> Array:
    if layer.type in ("RNN", "GRU", "LSTM"):
        return normal / 2
    activation = getattr(layer.op, "activation", 0)
    if activation == _FUSED_SIGMOID:
        sigmoid: Array = 1 / (1 + np.exp(-normal))
        return sigmoid
    return np.maximum(normal, 0) if activation else normal


def _passed_on(layer: Layer, inputs: list[Array], normal: Array) -> Array:
    """What a layer without a kernel makes of its inputs' samples."""
    x = inputs[0]
    if layer.type in _RECTIFIERS:
        # The smooth ones pass less than ReLU. Making up for that would be unstable: they pass more as values grow.
        return np.maximum(x, 0)
    if layer.type in _NORMALIZERS:
        return normal
    if layer.type in _POINTWISE and layer.op:
        with suppress(LayerFault):
            output = layer.op.reference(*inputs)[0]
            return output if np.isfinite(output).all() else normal
    if layer.type.startswith("Pooling") and not layer.params.get(0):
        largest: Array = np.maximum(x, np.roll(x, layer.index % 97 + 1))  # of two, since neighbours are alike
        return largest
    if layer.type == "Concat":
        return np.concatenate(inputs)[:: len(inputs)]
    if layer.type == "Softmax":
        return np.ones_like(x)  # weights that sum to 1 leave the level of what they multiply
    if layer.type == "MatMul":
        return max(inputs, key=np.std)
    return inputs[2] if layer.type == "SDPA" and len(inputs) > 2 else x
