"""Proposes the masks that change a layer's algorithm or its threads, and never its precision."""

from collections.abc import Iterator

from ...config import Config, Mask
from ...model.graph import Layer
from ...runners.ncnn.masks import may_use_winograd
from ..outcome import mask_effect
from .proposal import Proposal


def mask_proposals(layer: Layer, config: Config) -> Iterator[Proposal]:
    masks = []
    if may_use_winograd(layer):
        masks += [Mask.WINOGRAD, Mask.WINOGRAD | Mask.GEMM]
    elif _may_use_gemm(layer, config):
        masks.append(Mask.GEMM)
    if config.threads != 1 and not config.on_gpu and layer.type != "Split":
        masks.append(Mask.THREADS)
    for mask in masks:
        if mask & ~layer.mask:
            yield Proposal(f"Masked to run {mask_effect(mask)}", [layer], [layer.with_mask(layer.mask | mask)])


def _may_use_gemm(layer: Layer, config: Config) -> bool:
    """Whether ncnn has a choice. On the CPU, it multiplies matrices for a 1×1 convolution whatever the mask."""
    if layer.type == "Convolution":
        return config.on_gpu or getattr(layer.op, "kernel_size", None) != (1, 1)
    return layer.type == "Deconvolution"
