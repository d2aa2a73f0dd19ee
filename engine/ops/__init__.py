"""The layer types: one class a type, one file a family."""

from collections.abc import Mapping
from importlib import import_module

from .base import Op

_FAMILIES = (
    *("activation", "affine", "arithmetic", "attention", "audio", "convolution", "deconvolution", "dense"),
    *("detection", "einsum", "gemm", "interp", "normalization", "patches", "pooling", "priors", "quantization"),
    *("rearranging", "recurrent", "reduction", "regions", "reshaping", "sampling", "slicing", "sources"),
)

OPS: Mapping[str, type[Op]] = {
    name: value
    for family in (import_module(f".{name}", __name__) for name in _FAMILIES)
    for name, value in vars(family).items()
    if isinstance(value, type) and issubclass(value, Op) and value.__module__ == family.__name__ and name[0] != "_"
}
"""Every public layer class of the families, by its name, which is the type's name in a model."""
