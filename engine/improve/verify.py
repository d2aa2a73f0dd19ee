"""Checks a cure in ncnn. Real ncnn is given the very bytes that would be written."""

from collections.abc import Sequence

from ..config import NCNN, Config
from ..judge.outcomes import Verification
from ..runners.ncnn.loading import check_loads
from ..runners.ncnn.masks import Masks
from ..runners.ncnn.options import counterpart
from ..study.counterpart import about, why_not_here
from ..support.errors import Error
from ..support.units import format_error
from .trial import Judge


def verify(judges: Sequence[Judge], masks: Masks) -> Verification:
    """The first of `judges` is the chosen configuration, which `masks` pass. The others stand in for ncnn."""
    own, real = judges[0], next((judge for judge in judges if judge.config.traits.is_ncnn), None)
    loader = real
    if real is None and not why_not_here(Config(NCNN.name)):
        loader = own.on(Config(NCNN.name))
    try:
        doubt = check_loads(own.candidate(masks).workload.model, loader.config) if loader else ""
        for judge in filter(None, [*judges, loader]):
            if missed := judge.missed(masks):
                return Verification(f"{about(judge.config)}, {missed[0]}", False)
    except Error as failure:
        return Verification(f"It fails in real ncnn: {str(failure).rstrip('.')}.", False)
    others = [judge for judge in [*judges[1:], loader] if judge and judge is not real]
    more = "".join(f" {about(x.config)}, the error is {format_error(x.error(masks))}." for x in others)
    if real is None:
        loads = " ncnn loads the file." if loader and not doubt else ""
        reason = why_not_here(counterpart(own.config))
        return Verification(f"Not verified in {own.config.precision}: {reason}.{loads}{more}")
    who, error = about(real.config), format_error(real.error(masks))
    if doubt:
        return Verification(f"Not verified: {doubt}. {who}, the error of a tidied graph is {error}.{more}")
    return Verification(f"Verified in{who.removeprefix('In')}: error {error}{_without(real, masks)}.{more}", True)


def _without(judge: Judge, masks: Masks) -> str:
    """A clause on the error without the masks. Empty if the model came with masks that would crash ncnn."""
    untouched = judge.candidate({})
    if not masks or untouched.masks or untouched.has_new_layers:
        return ""
    try:
        return f", from {format_error(judge.error({}))} without the masks"
    except Error:
        return ""
