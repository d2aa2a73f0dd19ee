"""The layer types: one class a type, one file a family."""

from collections.abc import Mapping

from . import sources
from .base import Op

_FAMILIES = (sources,)

OPS: Mapping[str, type[Op]] = {
    name: value
    for family in _FAMILIES
    for name, value in vars(family).items()
    if isinstance(value, type) and issubclass(value, Op) and value.__module__ == family.__name__ and name[0] != "_"
}
"""Every public layer class of the families, by its name, which is the type's name in a model."""
