"""A layer's parameters as a user reads them."""

from enum import Enum

import numpy as np

from .graph import HINTS_ID, MASK_ID, Layer

_MOST_VALUES = 64  # shown of one array


def settings_of(layer: Layer) -> dict[str, object]:
    """Returns the parameters by name, with their defaults; or by number, if the layer's type is unknown."""
    numbered: dict[str, object] = {str(id): x for id, x in layer.params.items() if id not in (HINTS_ID, MASK_ID)}
    return (layer.op and layer.op.settings()) or numbered


def spelt_setting(value: object, most: int | None = _MOST_VALUES) -> str:
    """Returns a parameter's value as text, with no more than `most` values of an array."""
    if isinstance(value, Enum):
        return value.name.lower().replace("_", " ")
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        more = f", … ({len(value)} values)" if most and len(value) > most else ""
        return ", ".join(map(spelt_setting, value[:most])) + more
    return f"{value:.7g}" if isinstance(value, float | np.floating) else str(value)
