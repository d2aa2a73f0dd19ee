"""Other spellings of a model's layers, which compute the same at every size. Only timing tells which are faster."""

from collections.abc import Iterator, Sequence

from ...config import Config
from ...model.rewrite import Rewritten
from ..optimizer.draft import WIDENING, Draft
from . import channels, convolutions, matrices, merging, pooling, upsampling  # noqa: F401 - they register their rules
from .masks import mask_proposals
from .proposal import RULES, Proposal


def proposals(draft: Draft, config: Config) -> Iterator[Proposal]:
    """Yields all that the rules propose for a draft that is to run under `config`. The draft stays as it is."""
    for layer in draft.layers():
        if layer.op and layer.inputs and layer.outputs:
            found = [Proposal(text, *change) for rule, text in RULES.items() for change in rule(draft, layer)]
            yield from (x for x in (*found, *mask_proposals(layer, config)) if _keeps_masks(draft, x))


def applied(draft: Draft, chosen: Sequence[Proposal]) -> Rewritten:
    """Returns the draft's model with the `chosen` proposals, no two of which may replace the same layer."""
    changed = draft.copy()
    for proposal in chosen:
        changed.put(proposal.old, proposal.new)
    model, places, _ = changed.finished()
    return Rewritten(model, places)


def _keeps_masks(draft: Draft, proposal: Proposal) -> bool:
    """Whether every mask stays on its layer. Layers that cure an overflow, or feed such a cure, are left alone."""
    if draft.guards_a_mask(proposal.old):
        return False
    for old in proposal.old:
        heirs = [new for new in proposal.new if new.index == old.index] or proposal.new
        if old.mask & WIDENING or any(old.mask & ~new.mask for new in heirs):
            return False
    return True
