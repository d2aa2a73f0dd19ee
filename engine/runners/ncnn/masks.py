"""Which per-layer masks work in which of ncnn's engines. docs/findings.md has the experiment behind these rules.

ncnn never widens a 16-bit blob for a layer whose mask switches 16-bit storage off. On Vulkan such a layer must also
move to the CPU, since a download widens. On the CPU, its inputs must be fp32 already.
"""

from collections.abc import Container, Mapping

from ...config import Config, Mask
from ...model.graph import Layer, Model

Masks = Mapping[int, int]
"""By layer index, the bits that are added to those it has."""


def target(config: Config) -> str:
    return "ncnn's Vulkan engine" if config.on_gpu else "ncnn's CPU engine"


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
    return config.precision != "fp32" and bool(mask & (Mask.BF16 if config.precision == "bf16" else Mask.FP16_STORAGE))


def completed(model: Model, config: Config, masks: Masks, carriers: Container[int] = ()) -> dict[int, int]:
    """`masks`, and those without which they, or the model's own, fail in ncnn.

    `carriers` are layers that only hand on values beyond 16 bits, as a Split does: ours leave them alone, but
    ncnn would take them to the GPU and back.
    """
    result, needed = dict(masks), set[int]()
    for layer in reversed(model.layers):
        if layer.index in needed or widens(layer.mask | result.get(layer.index, 0), config):
            if added := applicable(layer, int(full_precision(config))):
                result[layer.index] = result.get(layer.index, 0) | added
            producers = (model.producers[blob].index for blob in layer.inputs if blob in model.producers)
            needed.update(index for index in producers if index in carriers or not config.on_gpu)
    return result


def unworkable(model: Model, config: Config) -> list[Layer]:
    """The layers whose masks make the targeted engine of ncnn misread a blob."""
    widened = [layer for layer in model.layers if widens(layer.mask, config) and layer.type != "Input"]
    if config.on_gpu:
        return [layer for layer in widened if not layer.mask & Mask.VULKAN]
    wide = {*model.inputs, *(blob for layer in widened for blob in layer.outputs)}
    return [layer for layer in widened if not wide.issuperset(layer.inputs)]
