"""Cases with a mistake put in: an odd parameter, or an input of another shape."""

from dataclasses import replace

import numpy as np

from layerscope.engine.ops import OPS

from .case import spell
from .dice import Dice

_SMALL = (-3, -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7)
_ODD = (-234, -233, -233, 2**31 - 1, -(2**31), 100_000)
_TEXTS = ("0w", "1h,2c", "//(0w,0)", "+(1", "-1,-1", "0,0,0,0,0", "exp(1000)", "0,0", "")


def mutate(case, turn):
    """The result may well still be a sound model."""
    dice = Dice(case.name, turn)
    type = case.lines[-1].split()[0]
    if OPS[type].declared() and dice.random() < 0.6:
        name, declared = dice.choice(list(OPS[type].declared().items()))
        value = dice.choice(_ODD if dice.random() < 0.2 else _SMALL)
        if declared.element is str:
            value = dice.choice(_TEXTS)
        elif declared.is_array:
            value = [dice.pick(value, *_SMALL) for _ in range(dice.randrange(6))]
        word = spell(type, **{name: value}).split()[1]
        return replace(case, text=f"{case.text.rstrip()} {word}", weights={})
    if not case.inputs:
        return case
    blob, x = dice.choice(list(case.inputs.items()))
    shape, axis = list(x.shape), dice.randrange(x.ndim)
    shape[axis : axis + 1] = dice.pick(
        [], [1], [2], [shape[axis] + 1], [max(shape[axis] - 1, 1)], [1, shape[axis]], [2, shape[axis]]
    )
    return replace(case, given=case.inputs | {blob: np.resize(x, shape[-4:] or 1)})
