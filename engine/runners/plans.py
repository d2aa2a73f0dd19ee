"""Plans with their rows, and a place to keep those of a small model for the next toggle."""

from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

from ..model.graph import Model
from ..plan.plan import Plan
from ..plan.rows import Rows
from ..results.run import Allocation, Step

_MOST_ACTIONS = 10_000  # of all plans together
_MOST_WEIGHT_BYTES = 64 << 20  # a plan holds what was computed while planning, and the weights of layers in NumPy


@dataclass
class Planned:
    """A plan, and what it says of itself. A search prepares many runners, and reads no rows."""

    plan: Plan
    rows: Rows
    planning_ms: float

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self.rows.steps())

    @cached_property
    def allocations(self) -> tuple[Allocation, ...]:
        return tuple(self.rows.allocations())


class KeptPlans:
    """Holds the latest plans of one model, for as long as that model lives."""

    def __init__(self) -> None:
        self._plans = WeakKeyDictionary[Model, dict[object, Planned]]()

    def get(self, model: Model, key: object) -> Planned | None:
        return self._plans.get(model, {}).get(key)

    def keep(self, model: Model, key: object, planned: Planned) -> None:
        if sum(block.file_bytes for layer in model.layers for block in layer.blocks) > _MOST_WEIGHT_BYTES:
            return
        origin = model.unmasked or model
        for other in [other for other in self._plans if (other.unmasked or other) is not origin]:
            del self._plans[other]
        plans = self._plans.setdefault(model, {})
        plans[key] = planned
        while sum(len(kept.plan.actions) for kept in plans.values()) > _MOST_ACTIONS:
            del plans[next(iter(plans))]
