"""The layer types: one class a type, one file a family."""

from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules

from .base import Op

_BASES = {"base", "filters", "fused", "matrices", "window"}  # their classes are only there to be derived from
_FAMILIES = [import_module(f".{found.name}", __name__) for found in iter_modules(__path__) if found.name not in _BASES]

OPS: Mapping[str, type[Op]] = {
    name: value
    for family in _FAMILIES
    for name, value in vars(family).items()
    if isinstance(value, type) and issubclass(value, Op) and value.__module__ == family.__name__ and name[0] != "_"
}
"""Every public layer class in this folder, by its name, which is the type's name in a model."""
