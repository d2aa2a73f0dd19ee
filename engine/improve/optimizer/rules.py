"""The registry of the rules of `optimize`.

A rule looks at one layer and those before it, changes the draft, and returns whether it did.
"""

from collections.abc import Callable
from enum import Enum, auto

from ...model.graph import Layer
from .draft import Draft

Rule = Callable[[Draft, Layer], bool]


class Stage(Enum):
    """The order in which rules apply. Each stage runs until nothing changes; its rules must work in any order."""

    REPAIR = auto()  # what it takes to run at all; shapes are not known yet
    RECOGNISE = auto()  # constants and spelt-out activations, before their products and sums go into other layers
    SIMPLIFY = auto()  # most rules
    MERGE_FORWARD = auto()  # what could not go into the layer before it
    LAST_RESORT = auto()  # what could not go into any other layer


RULES: dict[Stage, dict[Rule, str]] = {stage: {} for stage in Stage}


def rule(sentence: str, stage: Stage = Stage.SIMPLIFY) -> Callable[[Rule], Rule]:
    """Returns a decorator that registers a rule. `sentence` tells the user what was done, without a full stop."""

    def register(function: Rule) -> Rule:
        RULES[stage][function] = sentence
        return function

    return register
