"""Layers that bring a blob into the graph, or hand one on unchanged."""

from ..tensor import Shape
from .base import Op, param


class Input(Op):
    """A blob that the caller supplies."""

    input_counts = range(1)

    w: int = param(0)
    h: int = param(1)
    d: int = param(11)
    c: int = param(2)

    @property
    def declared_shape(self) -> Shape | None:
        """None unless every extent of some rank is given."""
        rank = 4 if self.d else 3 if self.c else 2 if self.h else 1
        shape = (self.c, self.d, self.h, self.w) if rank == 4 else (self.c, self.h, self.w)[-rank:]
        return shape if min(shape) > 0 else None
