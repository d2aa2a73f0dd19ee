"""Attention, and the rotary position embedding that goes with it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from math import prod
from typing import TypeVar

import numpy as np

from ..ir.primitives import Attention, Operation
from ..ir.tensor import Array, Constant, DType, Shape, Tensor, divide_up, strides_of
from .base import Block, LayerFault, Op, Role, param
from .builder import Builder, lift
from .expect import expect_extent, expect_rank, expect_sequence, expect_shape
from .matrices import WithMatrices, dynamic_product, quantized_product, stored_int8, through_int8
from .numeric import largest_sum, quantize_dynamically, softmax

T = TypeVar("T", Shape, Array, Tensor)
_MOST_SCORES, _LEAST_QUERIES = 1 << 24, 64


def _query_blocks(queries: int, scores_of_one: int) -> list[slice]:
    """Runs of queries whose scores are held at once. So memory grows with a sequence, and not with its square."""
    blocks = divide_up(queries, max(_MOST_SCORES // scores_of_one, _LEAST_QUERIES))
    return [slice(queries * block // blocks, queries * (block + 1) // blocks) for block in range(blocks)]


def _pieces(q: Array, k: Array) -> Iterator[tuple[int, int, slice]]:
    """A head, the group of keys that it shares, and some of its queries."""
    for head, rows in product(range(len(q)), _query_blocks(q.shape[1], 8 * k.shape[1])):
        yield head, head // (len(q) // len(k)), rows


def _attend(q: Array, k: Array, v: Array, mask: Array | None, scale: float, is_int8: bool) -> Array:
    """`[H,L,E]`, `[G,S,E]` and `[G,S,Ev]` to `[H,L,Ev]`."""
    multiply: Callable[[Array, Array], Array] = dynamic_product if is_int8 else lambda a, b: a @ b.mT
    y = np.empty((*q.shape[:2], v.shape[2]), np.float32)
    for head, group, rows in _pieces(q, k):
        scores = multiply(q[head, rows], k[group]) * scale
        if mask is not None:
            scores += np.broadcast_to(mask, (*q.shape[:2], k.shape[1]))[head, rows]
        y[head, rows] = multiply(softmax(scores, 1), v[group].T)
    return y


def _largest_score_sum(q: Array, k: Array) -> float:
    return max(largest_sum(np.inner, q[head, rows], k[group]) for head, group, rows in _pieces(q, k))


def _lower_attend(
    builder: Builder,
    q: Tensor,
    keys: tuple[Tensor, ...],
    values: tuple[Tensor, ...],
    mask: Tensor | None,
    scale: float,
    is_int8: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the result, and the keys and the values with their parts joined."""
    k, v = builder.concat(keys, 1), builder.concat(values, 1)
    mask = mask and builder.reshape(mask, lift(mask.shape, 3))
    if is_int8 or not builder.has_attention:
        return _attend_in_steps(builder, q, k, v, mask, scale, is_int8), k, v
    y = Tensor((*q.shape[:2], v.shape[2]), DType.FLOAT)
    return builder.add(Attention(y=y, q=q, keys=keys, values=values, mask=mask, scale=scale)), k, v


def _attend_in_steps(
    builder: Builder, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float, is_int8: bool
) -> Tensor:
    def rounded(x: Tensor, *axes: int) -> Tensor:
        return through_int8(builder, x, axes) if is_int8 else x

    def own(x: Tensor, rows: slice) -> Tensor:
        return builder.slice(x, 1, rows.start, rows.stop) if x.shape[1] > 1 else x

    q, k, v, parts = rounded(q, 2), rounded(k, 1, 2), rounded(v, 1, 2), []
    for rows in _query_blocks(q.shape[1], q.shape[0] * k.shape[1]):
        scores = builder.matmul(own(q, rows), k, transpose_b=True, scale=scale)
        shares = builder.softmax(builder.affine(scores, shift=own(mask, rows) if mask else 0.0), 2)
        parts.append(builder.matmul(rounded(shares, 2), v))
    return builder.concat(parts, 1)


class _Attention(Op):
    """Its inputs are some sequences, then a mask if `attn_mask`, then past keys and values if `kv_cache`."""

    input_counts = range(1, 7)
    output_counts = range(1, 4)

    attn_mask: bool = param(5)
    scale: float = param(6)
    kv_cache: bool = param(7)

    def expect_sequences(self, least: int) -> None:
        extras = self.attn_mask + 2 * self.kv_cache
        self.expect_inputs(least + extras, 3 + extras)
        self.expect_outputs(3 if self.kv_cache else 1)
        self.sequences = self.input_count - extras
        self.cache_inputs = range(self.sequences + self.attn_mask, self.input_count)

    def parts(self, inputs: Sequence[T]) -> tuple[T, T, T, T | None, Sequence[T]]:
        """Queries, keys, values, the mask, and the caches unless they are empty."""
        q, k, v = (inputs[min(index, self.sequences - 1)] for index in range(3))
        past = [inputs[index] for index in self.cache_inputs]
        empty = all(0 in (cache if isinstance(cache, tuple) else cache.shape) for cache in past)
        return q, k, v, inputs[self.sequences] if self.attn_mask else None, [] if empty else past

    def expect_mask(self, mask: Shape | None, heads: int, queries: int, keys: int) -> None:
        if mask is not None and lift(mask, 3) not in list[Shape](product((1, heads), (1, queries), (keys,))):
            expect_shape(mask, (queries, keys), (heads, queries, keys), input=self.sequences)


class SDPA(_Attention):
    """Scaled dot-product attention on separate heads, which may share keys and values in groups."""

    int8_scale_term: int = param(18)

    def configure(self) -> None:
        self.expect_sequences(3)
        self.quantizes = bool(self.int8_scale_term)

    def output_shapes(self, *inputs: Shape) -> list[Shape]:
        q, k, v, mask, past = self.parts(inputs)
        for index, shape in enumerate((q, k, v)):
            expect_rank(shape, 3, input=index)
        if q[0] % k[0]:
            raise LayerFault(f"a number of heads that divides the queries' {q[0]}", k[0], 1)
        expect_extent(k, 2, q[2], "features, as the queries have", 1)
        expect_shape(v, (*k[:2], v[2]), input=2)
        earlier = lift(past[0], 3)[1] if past else 0
        for index, (cache, new) in enumerate(zip(past, (k, v), strict=False), self.input_count - 2):
            expect_shape(cache, (new[0], earlier, new[2]), input=index)
        self.expect_mask(mask, q[0], q[1], earlier + k[1])
        return [(*q[:2], v[2]), *((new[0], earlier + new[1], new[2]) for new in (k, v) if self.kv_cache)]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        q, keys = inputs[0], (outputs if self.kv_cache else inputs)[1][1]
        return 2 * q[0] * q[1] * keys * (q[2] + outputs[0][2])

    def reference(self, *inputs: Array) -> list[Array]:
        q, k, v, mask, past = self.parts(inputs)
        if past:
            k, v = np.concatenate([past[0], k], 1), np.concatenate([past[1], v], 1)
        y = _attend(q, k, v, mask, self.scale or q.shape[2] ** -0.5, self.quantizes)
        return [y, k, v][: self.output_count]

    def largest_partial_sum(self, *inputs: Array) -> float | None:
        q, k, _, _, past = self.parts(inputs)
        return None if self.int8_scale_term else _largest_score_sum(q, np.concatenate([*past[:1], k], 1))

    def lower(self, builder: Builder, *inputs: Tensor) -> list[Tensor]:
        q, k, v, mask, past = self.parts(inputs)
        keys, values, scale = (*past[:1], k), (*past[1:], v), self.scale or q.shape[2] ** -0.5
        return [*_lower_attend(builder, q, keys, values, mask, scale, self.quantizes)][: self.output_count]


class MultiHeadAttention(_Attention, WithMatrices):
    """Projects one, two or three sequences, attends in several heads, and projects the result back."""

    embed_dim: int = param(0, minimum=1)
    heads: int = param(1, 1, minimum=1)
    weight_data_size: int = param(2, minimum=1)
    key_dim: int = param(3, default_from="embed_dim", minimum=1)
    value_dim: int = param(4, default_from="embed_dim", minimum=1)

    def configure(self) -> None:
        super().configure()
        self.expect_sequences(1)
        if self.embed_dim % self.heads:
            raise self.fault("heads", f"a divisor of the {self.embed_dim} features")
        if self.weight_data_size % self.embed_dim:
            raise self.fault("weight_data_size", f"a multiple of the {self.embed_dim} features")
        self.head_dim, query_dim = self.embed_dim // self.heads, self.weight_data_size // self.embed_dim
        if not self.is_written("scale"):
            self.scale = self.head_dim**-0.5
        self._matrices: dict[str, Shape] = {
            "query": (self.embed_dim, query_dim),
            "key": (self.embed_dim, self.key_dim),
            "value": (self.embed_dim, self.value_dim),
            "output": (query_dim, self.embed_dim),
        }

    def blocks(self) -> list[Block]:
        blocks, scales = [], []
        for name, shape in self._matrices.items():
            blocks += [self.matrix_block(name, shape, shape[1]), Block(f"{name}_bias", shape[:1], Role.BIAS)]
            scales.append(Block(f"{name}_scale", (1,) if name == "output" else shape[:1], Role.WEIGHT_SCALE))
        return blocks + (scales if self.is_int8 else self.block_scales(self._matrices))

    def _projects_keys(self, past: Sequence[object]) -> bool:
        """Cross-attention uses its cache as it is."""
        return not past or self.sequences == 1

    def output_shapes(self, *inputs: Shape) -> list[Shape]:
        q, k, v, mask, past = self.parts(inputs)
        for index, (shape, matrix) in enumerate(zip((q, k, v), self._matrices.values(), strict=False)):
            expect_sequence(shape, matrix[1], min(index, self.sequences - 1))
        queries, keys = prod(q[:-1]), prod(k[:-1])
        expect_extent(lift(v, 2), -2, keys, "values, one for each key", self.sequences - 1)
        for index, cache in enumerate(past, self.input_count - 2):
            expect_shape(cache, (self.heads, lift(past[0], 2)[-2], self.head_dim), input=index)
        keys = keys * self._projects_keys(past) + (past[0][1] if past else 0)
        self.expect_mask(mask, self.heads, queries, keys)
        return [(queries, q[-1]), *[(self.heads, keys, self.head_dim)] * 2 * self.kv_cache]

    def flops(self, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
        q, k, v, _, past = self.parts(inputs)
        keys = outputs[1][1] if past else prod(k[:-1])
        projected = 2 * prod(q) + (prod(k) + prod(v)) * self._projects_keys(past)
        return 2 * self.embed_dim * (projected + 2 * outputs[0][0] * keys)

    def _project(self, name: str, x: Array) -> Array:
        x = x.reshape(-1, x.shape[-1])
        if self.is_int8:
            weights = stored_int8(self.read(name), self.read(f"{name}_scale"))
            y = quantized_product(quantize_dynamically(x, 1 if name == "output" else None), weights)
        else:
            y = self.multiply(x, name) if self.block_format else x @ self.read(name).T
        return np.asarray(y + self.read(f"{name}_bias"))

    def _heads(self, inputs: Sequence[Array]) -> list[Array]:
        """Queries, keys and values, each `[head, position, feature]`."""
        q, k, v, _, past = self.parts(inputs)
        sequences = {"query": q, "key": k, "value": v} if self._projects_keys(past) else {"query": q}
        q, *new = (
            self._project(*item).reshape(-1, self.heads, self.head_dim).swapaxes(0, 1) for item in sequences.items()
        )
        joined = [np.concatenate(pair, 1) for pair in zip(past, new, strict=False)]
        return [q * self.scale, *(joined or new or past)]

    def reference(self, *inputs: Array) -> list[Array]:
        q, k, v = self._heads(inputs)
        y = _attend(q, k, v, self.parts(inputs)[3], 1.0, self.is_int8)
        return [self._project("output", y.swapaxes(0, 1).reshape(-1, self.embed_dim)), k, v][: self.output_count]

    def largest_partial_sum(self, *inputs: Array) -> float | None:
        if self.is_int8:
            return None
        projections = (
            largest_sum(np.inner, x, self.real_matrix(name, x.shape[-1]).read())
            for name, x in zip(self._matrices, self.parts(inputs)[:3], strict=False)
        )
        return max(*projections, _largest_score_sum(*self._heads(inputs)[:2]))

    def lower(self, builder: Builder, *inputs: Tensor) -> list[Tensor]:
        def project(name: str, x: Tensor, scale: float = 1.0) -> Tensor:
            rows, bias = builder.reshape(x, lift(x.shape, 2)[-2:]), self.weights[f"{name}_bias"]
            return self.lower_product(builder, rows, name, bias, scale, scale_each_row=name == "output")

        def split(x: Tensor) -> Tensor:
            return builder.transpose(x, (1, 0, 2), (x.shape[0], self.heads, self.head_dim))

        q, k, v, mask, past = self.parts(inputs)
        q = split(project("query", q, self.scale))
        keys, values = tuple(past[:1]), tuple(past[1:])
        if self._projects_keys(past):
            keys, values = (*keys, split(project("key", k))), (*values, split(project("value", v)))
        y, k, v = _lower_attend(builder, q, keys, values, mask, 1.0, self.is_int8)
        y = builder.transpose(y, (1, 0, 2), shape=(y.shape[1], self.embed_dim))
        return [project("output", y), k, v][: self.output_count]


class RotaryEmbed(Op):
    """Rotates pairs of features by the angles whose cosines and sines are inputs 1 and 2."""

    input_counts = range(3, 4)
    flops_per_value = 3

    interleaved: bool = param(0)

    def output_shapes(self, x: Shape, *tables: Shape) -> list[Shape]:
        expect_rank(x, 2, 3)
        length, features = x[-2:]
        if features % 2:
            raise LayerFault("an even number of features", features, 0)
        rows, width = lift(tables[0], 2)[-2:]
        if prod(tables[0]) != rows * width or rows < length or width not in (features // 2, features):
            raise LayerFault(f"a table of {length}x{features // 2}", "another shape", 1, needs=(length, features // 2))
        expect_shape(tables[1], tables[0], input=2)
        return [x]

    def _views(self, x: Shape, width: int) -> tuple[Shape, Shape, int]:
        """The input and a table with an axis for the two members of a pair, and that axis."""
        heads, length, features = lift(x, 3)
        half = features // 2
        if self.interleaved:
            return (heads, length, half, 2), (1, length, half, 1), 3
        return (heads, length, 2, half), (1, length, width // half, half), 2

    def reference(self, x: Array, *tables: Array) -> list[Array]:
        view, used, axis = self._views(x.shape, tables[0].shape[-1])
        cos, sin = (np.atleast_2d(table)[..., : used[1], : prod(used[2:])].reshape(used) for table in tables)
        first, second = np.split(x.reshape(view), 2, axis)
        return [(x.reshape(view) * cos + np.concatenate([-second, first], axis) * sin).reshape(x.shape)]

    def lower(self, builder: Builder, x: Tensor, *tables: Tensor) -> list[Tensor]:
        width = tables[0].shape[-1]
        view, used, axis = self._views(x.shape, width)
        cos, sin = (builder.copy(table, used, (used[1], prod(used[2:])), (width, 1)) for table in tables)
        steps = list(strides_of(view))
        steps[axis] *= -1
        partners = builder.copy(x, view, view, tuple(steps), -steps[axis])
        signs = Constant.of([-1.0, 1.0]).reshape((1, 1, 1, 2) if self.interleaved else (1, 1, 2, 1))
        turned = builder.elementwise(Operation.MULTIPLY, partners, builder.affine(sin, signs))
        return [builder.reshape(builder.affine(builder.reshape(x, view), cos, turned), x.shape)]
