"""Which masks work in which of ncnn's engines. docs/internals/rewriting.md has the experiment behind these rules.

ncnn never widens a 16-bit blob for a layer whose mask switches 16-bit storage off. So such a layer has to run on the
CPU, and each of its inputs has to be fp32 already: downloaded from the GPU, or made by a layer that gives fp32.
"""

from collections.abc import Mapping
from contextlib import suppress

from ...config import Config, Mask
from ...ir.tensor import DType
from ...model.behaviour import behaviour
from ...model.graph import Layer, Model
from ...model.rewrite import is_neutral
from ...model.shapes import input_type
from ...ops.base import LayerFault

Masks = Mapping[int, int]
"""By layer index, the bits that are added to those it has."""


def full_precision(config: Config) -> Mask:
    """The mask that makes a layer run in fp32 in the targeted engine."""
    storage = Mask.BF16 if config.precision == "bf16" else Mask.FP16_ARITHMETIC | Mask.FP16_STORAGE
    return storage | Mask.VULKAN if config.on_gpu else storage


def choices(config: Config) -> list[int]:
    """The masks that can lower the error of `config`, the cheapest first."""
    arithmetic = [0, Mask.FP16_ARITHMETIC] if config.precision == "fp16a" else [0]
    kernels = [0] if config.conv in ("direct", "gemm") else [0, Mask.WINOGRAD]
    masks = [bits | kernel for kernel in kernels for bits in arithmetic]
    if config.on_gpu or config.precision != "fp32" or config.weights == "fp16":
        masks += [full_precision(config) | kernel for kernel in kernels]
    return [int(mask) for mask in masks if mask]


def options(model: Model, config: Config) -> list[Masks]:
    """For each of `choices`, what it would add to each layer that it changes."""
    return [{x.index: added for x in model.layers if (added := applicable(x, mask))} for mask in choices(config)]


def may_use_winograd(layer: Layer) -> bool:
    settings = layer.op.settings() if layer.op and layer.type == "Convolution" else {}
    return [settings.get(name) for name in ("kernel_w", "kernel_h", "stride_w", "stride_h")] == [3, 3, 1, 1]


def applicable(layer: Layer, mask: int) -> int:
    """The bits of `mask` that would change something in this layer."""
    if mask & Mask.WINOGRAD and not may_use_winograd(layer):
        mask -= Mask.WINOGRAD
    return 0 if layer.type == "Input" else mask & ~layer.mask


def widens(mask: int, config: Config) -> bool:
    """Whether the mask takes a layer's blobs out of the 16 bits that `config` stores them in."""
    if not mask or config.precision == "fp32":
        return False
    return bool(mask & (Mask.BF16 if config.precision == "bf16" else Mask.FP16_STORAGE))


def completed(model: Model, config: Config, masks: Masks) -> dict[int, int]:
    """`masks`, with the further ones that ncnn needs for them and for the model's own to work.

    No mask mends a 16-bit blob that a masked layer reads on the CPU: `misread` finds those.
    On Vulkan, a layer that falls back to an Arm CPU gives 16 bits there, so it is masked with the layer after it.
    """
    result, needed = dict(masks), set[str]()
    for layer in reversed(model.layers):
        mask = layer.mask | result.get(layer.index, 0)
        if widens(mask, config) or (needed.intersection(layer.outputs) and _leaves_16_bits(layer, config)):
            if added := applicable(layer, int(full_precision(config))):
                result[layer.index] = result.get(layer.index, 0) | added
            needed.update(layer.inputs if config.on_gpu else ())
    return result


def misread(model: Model, config: Config) -> dict[int, list[str]]:
    """By layer index, the 16-bit blobs on the CPU that the layer's mask makes it read as fp32."""
    widened = [layer for layer in model.layers if widens(layer.mask, config)]
    floats = _float_blobs(model) if widened else set()
    read = {blob for layer in widened for blob in layer.inputs}
    narrow = {blob for blob in read & floats if _leaves_16_bits(model.producers[blob], config)}
    found = {layer.index: [blob for blob in dict.fromkeys(layer.inputs) if blob in narrow] for layer in widened}
    return {index: blobs for index, blobs in found.items() if blobs}


def unworkable(model: Model, config: Config) -> list[Layer]:
    """The layers whose masks make the targeted engine of ncnn misread a blob."""
    wrong = misread(model, config)
    widened = (layer for layer in model.layers if widens(layer.mask, config) and layer.type != "Input")
    return [layer for layer in widened if layer.index in wrong or behaviour(layer, config).on_gpu]


def _leaves_16_bits(layer: Layer, config: Config) -> bool:
    """Whether its outputs may lie on the CPU in 16 bits."""
    found = behaviour(layer, config)
    if found.on_gpu or layer.type == "Input" or widens(layer.mask, config):
        return False
    return not is_neutral(layer) if config.precision == "bf16" else found.gives_16_bits  # x86 has more bf16 than Arm


def _float_blobs(model: Model) -> set[str]:
    types = dict.fromkeys(model.producers, DType.FLOAT) | {blob: input_type(model, blob) for blob in model.inputs}
    for layer in model.layers:
        if layer.op and layer.inputs:
            with suppress(LayerFault, KeyError):  # a broken layer is among the model's problems
                types.update(zip(layer.outputs, layer.op.output_types([types[x] for x in layer.inputs]), strict=False))
    return {blob for blob, dtype in types.items() if dtype is DType.FLOAT}
