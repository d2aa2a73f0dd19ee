"""Layers that give the same values, in the same order, another shape."""

from math import prod

from ..ir.tensor import MAX_RANK, Array, Shape, Tensor, format_shape
from .base import MANY, LayerFault, Mover, param
from .builder import Builder
from .expect import TOO_MANY_AXES, expect_axis
from .expression import Expression, axis_names, named_extents
from .params import AUTO, Ints

_NO_BATCH_AXIS = 233


class _Reshaping(Mover):
    def reference(self, x: Array, *others: Array) -> list[Array]:
        return [x.reshape(self.output_shapes(x.shape, *(other.shape for other in others))[0])]

    def lower(self, builder: Builder, x: Tensor, *others: Tensor) -> list[Tensor]:
        return [builder.reshape(x, self.output_shapes(x.shape, *(other.shape for other in others))[0])]


class Flatten(_Reshaping):
    """To rank 1."""

    def output_shapes(self, x: Shape) -> list[Shape]:
        return [(prod(x),)]


class Reshape(_Reshaping):
    """To given extents, where 0 keeps one and −1 takes the rest. Further inputs lend their shapes to an expression."""

    input_counts = range(1, MANY)

    w: int = param(0, AUTO)
    h: int = param(1, AUTO)
    d: int = param(11, AUTO)
    c: int = param(2, AUTO)
    shape_expr: str = param(6)
    input_batch_axis: int = param(12, _NO_BATCH_AXIS)
    output_batch_axis: int = param(13, _NO_BATCH_AXIS)

    def configure(self) -> None:
        self._expression = Expression(self.shape_expr, self.input_count)
        most = MAX_RANK + (self.output_batch_axis != _NO_BATCH_AXIS)
        if self._expression.length > most:
            raise self.fault("shape_expr", f"a list of at most {most} extents", TOO_MANY_AXES)
        if not (self._expression.length or any(map(self.is_written, "whdc"))):  # a converter could not spell it
            raise LayerFault("a shape", "none", advice=f"The original probably has more axes here. {TOO_MANY_AXES}")

    @property
    def moves_batch(self) -> bool:
        """Whether it takes an axis out of the batch, or puts one into it."""
        return not self.input_batch_axis == self.output_batch_axis == _NO_BATCH_AXIS

    def _wanted(self, inputs: tuple[Shape, ...]) -> list[int]:
        if self._expression.length:
            return self._expression.evaluate(inputs)[::-1]
        rank = 1 if self.h == AUTO else 2 if self.c == AUTO else 3 if self.d == AUTO else 4
        return [getattr(self, name) for name in axis_names(rank)]

    def extent_to_free(self, x: Shape) -> str | None:
        """Returns the name of the fixed extent that counts the input's cells or positions, if there is one."""
        if self._expression.length or self.moves_batch or min(shape := self._wanted((x,))) < 1:
            return None
        cells = (x[0] * x[1], x[-2] * x[-1]) if len(x) > 2 else x
        for extent, name in sorted(zip(shape, axis_names(len(shape)), strict=True), reverse=True):
            freed, rest = divmod(prod(x) * extent, prod(shape))
            if not rest and any(freed % count == 0 for count in cells if count > 1):
                return name
        return None

    def output_shapes(self, x: Shape, *others: Shape) -> list[Shape]:
        wanted = self._wanted((x, *others))
        if not self.moves_batch:
            kept = [named_extents(x)[name] for name in axis_names(len(wanted))]
        else:
            kept = list(x)
            if self.input_batch_axis != _NO_BATCH_AXIS:
                kept.insert(expect_axis((1, *x), self.input_batch_axis), 1)
        shape = [extent or (kept[axis] if axis < len(kept) else 0) for axis, extent in enumerate(wanted)]
        if shape.count(-1) > 1 or any(extent < 1 and extent != -1 for extent in shape):
            raise LayerFault("positive extents, of which one may be -1", "x".join(map(str, wanted)))
        known = abs(prod(shape))
        if prod(x) % known if -1 in shape else prod(x) != known:
            expected = f"{known} values, for the shape {format_shape(tuple(shape))}"
            if -1 in shape:
                raise LayerFault(f"a multiple of {expected}", prod(x), 0)
            raise LayerFault(expected, prod(x), 0, needs=(known,))
        shape = [prod(x) // known if extent == -1 else extent for extent in shape]
        if self.output_batch_axis != _NO_BATCH_AXIS:
            if not -len(shape) <= self.output_batch_axis < len(shape):
                raise self.fault("output_batch_axis", f"one of its {len(shape)} axes")
            if (batch := shape.pop(self.output_batch_axis)) != 1:
                raise LayerFault("a batch of 1", f"a batch of {batch}", advice="Other batches are not supported.")
        return [tuple(shape) or (1,)]


class Squeeze(_Reshaping):
    """Drops chosen axes if their extent is 1."""

    w: bool = param(0)
    h: bool = param(1)
    d: bool = param(11)
    c: bool = param(2)
    axes: Ints = param(3)

    def output_shapes(self, x: Shape) -> list[Shape]:
        flagged = [axis for axis, name in enumerate(axis_names(len(x))) if getattr(self, name)]
        chosen = {axis + len(x) if axis < 0 else axis for axis in self.axes or flagged}
        return [tuple(extent for axis, extent in enumerate(x) if extent != 1 or axis not in chosen) or (1,)]


class ExpandDims(_Reshaping):
    """Inserts axes of extent 1."""

    axes: Ints = param(3)

    def output_shapes(self, x: Shape) -> list[Shape]:
        rank = len(x) + len(self.axes)
        if rank > MAX_RANK:
            found = f"rank {len(x)} before {len(self.axes)} more"
            raise LayerFault(f"a result of rank {MAX_RANK} at most", found, 0, TOO_MANY_AXES)
        added = {axis % rank for axis in self.axes if -rank <= axis < rank}
        if len(added) != len(self.axes):
            raise self.fault("axes", f"different axes of a result of rank {rank}")
        extents = iter(x)
        return [tuple(1 if axis in added else next(extents) for axis in range(rank))]
