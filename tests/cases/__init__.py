"""Seeded random cases for every layer type. ncnn judges the reference on them, and the reference the engines."""

from . import detecting, elementwise, moving, products, sliding
from .case import Case, chain, conv, graph, layer, spell
from .dice import MAKERS, Dice

__all__ = ["CASES", "Case", "chain", "conv", "draw", "graph", "layer", "of_types", "spell"]
FAMILIES = (detecting, elementwise, moving, products, sliding)


def draw(round=0):
    """Each round has as many cases as `CASES`, and different ones."""
    drawn = []
    for make, arguments, count in MAKERS:
        name = "-".join([make.__name__, *arguments])
        for turn in range(round * count, (round + 1) * count):
            case = make(Dice(name, turn), *arguments)
            case.name = f"{name}-{turn}"
            drawn.append(case)
    return drawn


CASES = draw()


def of_types(*types):
    return [case for case in CASES if case.types.intersection(types)]
