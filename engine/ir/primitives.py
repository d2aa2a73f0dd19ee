"""The whole vocabulary of the engines. Layers are lowered to these.

A primitive writes all of one new tensor `y`, and is defined on logical row-major values, whatever the packing.
Tensors have rank 1 to 4 and no empty extent. Its `inputs` live in blob memory, even those that are constant;
every other `Constant` is a weight, which the kernel stores as it likes. Only `Elementwise`, `Copy`, `Concat`,
`Pad` and where noted take integer tensors. A float becomes int8 by rounding halves away from zero and
clamping to ±127.
"""

from dataclasses import dataclass
from enum import IntEnum, auto
from math import prod

from .tensor import Constant, Shape, Tensor

Pair = tuple[int, int]
"""Along the height, then along the width."""


class _Code(IntEnum):
    """Numbered from 0. The kernels and the shaders use the same numbers."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Unary(_Code):
    IDENTITY = auto()
    RELU = auto()
    LEAKY_RELU = auto()  # a·x below 0
    CLIP = auto()  # min(max(x, a), b); the bounds may be ±FLT_MAX or infinite
    SIGMOID = auto()
    MISH = auto()
    HARD_SWISH = auto()  # x·clamp(a·x + b, 0, 1)
    HARD_SIGMOID = auto()  # clamp(a·x + b, 0, 1)
    SWISH = auto()
    GELU = auto()
    GELU_TANH = auto()
    TANH = auto()
    ERF = auto()
    ELU = auto()  # a·(e^(b·x) − 1) below 0
    SELU = auto()  # b·x, or b·a·(e^x − 1) below 0
    SOFTPLUS = auto()  # ln(1 + e^x), without overflow
    SHRINK = auto()  # x + a below −b, x − a above b, else 0
    THRESHOLD = auto()  # 1 above a, else 0
    POWER = auto()  # x^a, as C's powf
    ABS = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()  # halves to even
    TRUNC = auto()
    SIGN = auto()
    SQUARE = auto()
    SQRT = auto()
    RSQRT = auto()
    RECIPROCAL = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SIN = auto()
    COS = auto()
    TAN = auto()
    ASIN = auto()
    ACOS = auto()
    ATAN = auto()
    SINH = auto()
    COSH = auto()
    ASINH = auto()
    ACOSH = auto()
    ATANH = auto()


@dataclass(frozen=True)
class Function:
    kind: Unary = Unary.IDENTITY
    a: float = 0.0
    b: float = 0.0

    @property
    def is_activation(self) -> bool:
        """Whether an `Epilogue` may hold it."""
        return self.kind <= Unary.TANH


IDENTITY = Function()


@dataclass(frozen=True, eq=False, kw_only=True)
class Primitive:
    y: Tensor

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class _OneInput(Primitive):
    x: Tensor

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.x,)


@dataclass(frozen=True)
class Epilogue:
    """What follows a sum of products: `after(activation(sum·dequantize + bias) + residual) · requantize`.

    `dequantize` is set exactly when `x` and the weights are int8, and the sum is then an exact int32.
    `requantize` is set exactly when `y` is int8. The constants have one value for each output channel, and
    `residual` is a float tensor shaped like `y`.
    """

    bias: Constant | None = None
    activation: Function = IDENTITY
    residual: Tensor | None = None
    after: Function = IDENTITY
    dequantize: Constant | None = None
    requantize: float | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(_OneInput):
    """A sum of products with constant weights, whose first axis is the output channel."""

    weights: Constant
    epilogue: Epilogue = Epilogue()

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.x,) if self.epilogue.residual is None else (self.x, self.epilogue.residual)


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(Weighted):
    """Cross-correlation of `[I,h,w]` with weights `[O,I/groups,kh,kw]`, float or int8. Depthwise has groups = I = O.

    Output cell i reads input cells i·stride + tap·dilation − pad; any outside the input hold `pad_value`.
    """

    groups: int = 1
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pad: Pair = (0, 0)
    pad_value: float = 0.0

    @property
    def is_pointwise(self) -> bool:
        """Whether each output cell reads only the input cell at its own place."""
        window = (self.weights.shape[2:], self.stride, self.pad)
        return window == ((1, 1), (1, 1), (0, 0)) and self.x.shape[1:] == self.y.shape[1:]


@dataclass(frozen=True, eq=False, kw_only=True)
class Deconvolution(Weighted):
    """Input cell i of `[I,h,w]` adds to output cells i·stride + tap·dilation − trim, where `y` has them.

    The weights are `[O,I/groups,kh,kw]`, and float.
    """

    groups: int = 1
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    trim: Pair = (0, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Weighted):
    """`[K]` to `[N]`, or `[M,K]` to `[M,N]`, with weights `[N,K]`, float or int8."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Primitive):
    """`y[i] = scale · a[i // (B/Ba)] @ b[i // (B/Bb)]`, with a `[Ba,M,K]`, b `[Bb,K,N]` and y `[B,M,N]`.

    With `transpose_b`, b is `[Bb,N,K]`.
    """

    a: Tensor
    b: Tensor
    transpose_b: bool = False
    scale: float = 1.0

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.a, self.b)


@dataclass(frozen=True, eq=False, kw_only=True)
class Attention(Primitive):
    """`softmax(scale · q @ kᵀ + mask) @ v`, for engines that have it as one kernel; see `Backend.has_attention`.

    q is `[H,L,E]` and y `[H,L,Ev]`. k `[G,S,E]` and v `[G,S,Ev]` come in one or two parts along S, so that a cache is
    read where it lies. Head h takes group h // (H/G). The mask is `[1 or H, 1 or L, S]`.
    """

    q: Tensor
    keys: tuple[Tensor, ...]
    values: tuple[Tensor, ...]
    mask: Tensor | None = None
    scale: float = 1.0

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.q, *self.keys, *self.values, *filter(None, [self.mask]))


class Operation(_Code):
    COPY = auto()  # a
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAX = auto()
    MIN = auto()
    MULTIPLY_ADD = auto()  # a·b + c
    PRELU = auto()  # a, or a·b where a is negative
    POWER = auto()  # as C's powf
    ATAN2 = auto()
    FMOD = auto()
    REMAINDER = auto()  # IEEE: by the nearest quotient
    FLOOR_DIVIDE = auto()
    LOGADDEXP = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(Primitive):
    """`function(operation(operands))`. Tensor operands have the rank of `y`, and their extents of 1 stretch.

    Integer operands are converted to float by value; `y` may be int8. With any type but FLOAT among its
    tensors, the arithmetic is fp32.
    """

    operation: Operation
    operands: tuple[Tensor | float, ...]
    function: Function = IDENTITY

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(operand for operand in self.operands if isinstance(operand, Tensor))


class Reducer(_Code):
    SUM = auto()
    MAX = auto()
    MIN = auto()
    PRODUCT = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduce(_OneInput):
    """`scale · after(reducer(before(x)))` in fp32, over the neighbouring `axes`, which have extent 1 in `y`."""

    reducer: Reducer
    axes: range
    before: Function = IDENTITY
    after: Function = IDENTITY
    scale: float = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(_OneInput):
    """Maximum or average of `[c,h,w]`. The window of output cell i starts at input cell i·stride − pad.

    A maximum ignores cells outside the input, and of none is the lowest finite value of the storage type.
    An average takes the window's cells that lie in `counted` (rows, columns), which may reach past the input:
    there they count as 0. If `adaptive`, cell i covers ⌊i·n/out⌋ up to ⌈(i+1)·n/out⌉, and the rest is unused.
    """

    average: bool
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    pad: Pair = (0, 0)
    counted: tuple[range, range] = (range(0), range(0))
    adaptive: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Normalize(_OneInput):
    """`(x − mean) / √(variance + epsilon) · gamma + beta`, over each run of `length` row-major values.

    A run is some innermost axes, or several whole entries of axis 0. Without `center` the mean is taken as 0.
    `gamma` and `beta` have a value for each entry of axis 0 if `per_outer`, else for each position in the run.
    """

    length: int
    epsilon: float
    center: bool = True
    gamma: Constant | None = None
    beta: Constant | None = None
    per_outer: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(_OneInput):
    axis: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Copy(_OneInput):
    """`y.flat` is `x.flat[offset + Σ index·stride]`, for each index of `extents` in row-major order.

    There are at most `MAX_AXES` extents; strides may be zero or negative. This is reshape, permute, crop,
    slice, tile, flip, shuffle and unfold.
    """

    MAX_AXES = 8

    extents: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @property
    def is_contiguous(self) -> bool:
        return all(
            extent == 1 or stride == prod(self.extents[axis + 1 :])
            for axis, (extent, stride) in enumerate(zip(self.extents, self.strides, strict=True))
        )

    @property
    def is_reshape(self) -> bool:
        return self.is_contiguous and self.x.size == self.y.size


@dataclass(frozen=True, eq=False, kw_only=True)
class Concat(Primitive):
    """Any number of `parts`, of one rank and type."""

    parts: tuple[Tensor, ...]
    axis: int

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.parts


class Border(_Code):
    CONSTANT = auto()
    EDGE = auto()
    REFLECT = auto()  # without repeating the edge


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(_OneInput):
    """Puts `before[axis]` cells in front on each axis, and behind as many as the shape of `y` needs.

    A constant `value` has one fill for each entry of axis 0 of `y`.
    """

    before: Shape
    border: Border = Border.CONSTANT
    value: float | Constant = 0.0


@dataclass(frozen=True)
class Taps:
    """For each output cell along one axis, the input cells (int32) and their weights: both `[out, 1, 2 or 4]`."""

    cells: Constant
    weights: Constant


@dataclass(frozen=True, eq=False, kw_only=True)
class Resample(_OneInput):
    """Separable resizing of `[c,h,w]`. With one tap, its weight is 1."""

    rows: Taps
    columns: Taps


class Filter(_Code):
    NEAREST = auto()  # ⌊u + ½⌋
    LINEAR = auto()
    CUBIC = auto()  # Keys, a = −0.75


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(_OneInput):
    """Reads `[c,h,w]` at `positions` `[2,oh,ow]` (FLOAT32; the column, then the row, in cells) into `[c,oh,ow]`.

    A tap outside the input is 0 (CONSTANT), clamped (EDGE), or folded once at each end and then clamped
    (REFLECT): about the outermost cells' centres if `align_corners`, else about their outer edges.
    """

    positions: Tensor
    filter: Filter
    border: Border = Border.CONSTANT
    align_corners: bool = False

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.x, self.positions)


@dataclass(frozen=True, eq=False, kw_only=True)
class Gather(_OneInput):
    """The rows of `table` `[V,O]` that the int32 ids `[n]` name, clamped to 0..V−1, as `[n,O]`."""

    table: Constant


class Cell(_Code):
    RNN = auto()  # h = tanh(x + u)
    GRU = auto()  # gates r, z, n: n = tanh(xₙ + σ(xᵣ + uᵣ)·(uₙ + bias)); h = n + σ(x_z + u_z)·(h − n)
    LSTM = auto()  # gates i, f, o, g of x + u: c = σ(f)·c + σ(i)·tanh(g); h = projection @ (σ(o)·tanh(c))


@dataclass(frozen=True, eq=False, kw_only=True)
class Recurrent(_OneInput):
    """One direction of a recurrent layer. `x` `[T,gates·H]` is the input already multiplied and biased.

    Each step takes u = `weights` `[gates·H,O]` @ h. The state is h `[O]`, followed for an LSTM by c `[H]`;
    `state` is its first value, and row t of `y` is its value after step t. `bias` is `[H]`, `projection` `[O,H]`.
    """

    cell: Cell
    state: Tensor
    weights: Constant
    bias: Constant | None = None
    projection: Constant | None = None
    reverse: bool = False

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (self.x, self.state)
