"""What ncnn does with each layer on a phone: on a 64-bit Arm CPU with fp16 arithmetic, and on Vulkan.

Findings, masks and `mimic` all read this table. docs/internals/mimic.md says how it is established and tested.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from math import prod

from ..config import Config, Mask
from ..ir.tensor import UNKNOWN, Shape
from ..ops.attention import SDPA, MultiHeadAttention
from ..ops.convolution import Convolution, ConvolutionDepthWise
from ..ops.deconvolution import Deconvolution, DeconvolutionDepthWise
from ..ops.dense import InnerProduct
from ..ops.filters import WithKernel
from ..ops.fused import Activation
from ..ops.gemm import Gemm
from ..ops.normalization import Normalize
from ..ops.pooling import Pooling, PoolKind
from ..ops.quantization import Cast, NumberFormat
from ..ops.rearranging import Permute
from ..ops.reduction import Reduction, ReductionKind
from .graph import Layer
from .winograd import WINOGRADS, Winograd

DESCRIBED_VERSION = "1.0.20261020"
"""The ncnn whose source this table was read from."""


class _Code(Enum):
    """What one engine's code for a layer does when fp16 is on."""

    FP32 = auto()  # it takes no 16-bit blobs; on Vulkan, there is no such code
    STORES = auto()  # 16-bit blobs, with fp32 arithmetic or none
    COMPUTES = auto()  # fp16 arithmetic too, but no long sum in it
    SUMS = auto()  # its sums are fp16
    ALWAYS_SUMS = auto()  # and some of them even without fp16 arithmetic


_TABLE = (  # Arm, Vulkan, types. All other types are fp32 only, and run on the CPU.
    (_Code.ALWAYS_SUMS, _Code.SUMS, "Softmax MultiHeadAttention SDPA"),
    (_Code.SUMS, _Code.SUMS, "Convolution Convolution1D ConvolutionDepthWise Deconvolution DeconvolutionDepthWise"),
    (_Code.SUMS, _Code.SUMS, "Gemm InnerProduct Pooling"),
    (_Code.SUMS, _Code.FP32, "GRU LSTM MatMul RNN"),
    (_Code.COMPUTES, _Code.COMPUTES, "BatchNorm BinaryOp Clip ELU Eltwise Erf GELU HardSigmoid HardSwish InstanceNorm"),
    (_Code.COMPUTES, _Code.COMPUTES, "Interp Mish PReLU Quantize ReLU RotaryEmbed SELU Sigmoid Swish TanH UnaryOp"),
    (_Code.STORES, _Code.COMPUTES, "Dequantize GroupNorm"),
    (_Code.STORES, _Code.STORES, "Cast Concat Crop Flatten LayerNorm Noop Packing Padding PixelShuffle Reshape"),
    (_Code.STORES, _Code.STORES, "RMSNorm ShuffleChannel Slice Split"),
    (_Code.FP32, _Code.SUMS, "Normalize Reduction"),
    (_Code.FP32, _Code.COMPUTES, "AbsVal CELU Dropout LRN PriorBox Requantize Scale Shrink Softplus"),
    (_Code.FP32, _Code.STORES, "DeepCopy Input MemoryData Permute Reorg Tile Unfold"),
)
_CODES = {name: (arm, vulkan) for arm, vulkan, names in _TABLE for name in names.split()}
_WITHOUT_SUMS = (ReductionKind.MAX, ReductionKind.MIN, ReductionKind.PRODUCT)


@dataclass(frozen=True)
class Behaviour:
    """Of one layer under one configuration and its own mask."""

    on_gpu: bool
    takes_16_bits: bool  # else ncnn widens its float inputs, unless it is a mask that says so
    gives_16_bits: bool
    half_arithmetic: bool
    half_sums: bool  # a sum that it takes has to fit fp16
    algorithm: str = ""  # a value of the `conv` key: of a float Convolution, or of a Deconvolution with fp16 sums
    winograd: Winograd | None = None
    wrong_column: int | None = None  # of the output, which a fault in ncnn's kernel computes from a wrong cell
    wrong_channels: bool = False  # a fault in its shader reads each channel one value later than the one before
    undefined: bool = False  # a fault in its shader multiplies by a variable that was never set, in any precision
    half_positions: bool = False  # it computes in fp16 where in its input to read

    @property
    def fault(self) -> str:
        """A note on what ncnn gets wrong here, beyond rounding. Empty if nothing."""
        if self.wrong_column:
            return f"a fault in ncnn's fp16 kernel gives wrong values in column {self.wrong_column}"
        if self.undefined:
            return "a fault in ncnn's shader leaves the result undefined, in any precision"
        return "a fault in ncnn's 16-bit shader shifts the channels' values" if self.wrong_channels else ""

    @property
    def known_cause(self) -> str:
        """A sentence on why the layer is known to diverge in ncnn, other than by its sums. Empty if it is not."""
        if self.half_positions:
            return "ncnn computes its positions in fp16, which are coarse beyond a few hundred cells."
        return f"The cause is known: {self.fault}." if self.fault else ""


def behaviour(layer: Layer, config: Config, shapes: Sequence[Shape] = ()) -> Behaviour:
    """`config` may name any engine: one on a GPU stands for ncnn's Vulkan engine, with an Arm CPU as its host.

    Without the `shapes` of its inputs, a layer is taken to work on a large image.
    """
    config = config.for_layer(layer.mask)
    on_gpu = config.on_gpu and Mask.VULKAN not in config.mask and has_vulkan_code(layer)
    code = _vulkan_code(layer, shapes) if on_gpu else _arm_code(layer, config)
    narrow = code is not _Code.FP32 and config.precision != "fp32" and (on_gpu or config.precision != "fp16p")
    asked = narrow and config.precision == "fp16a"
    always = code is _Code.ALWAYS_SUMS and narrow and config.precision != "bf16"
    arithmetic = asked and code is not _Code.STORES
    sums = always or (asked and code is _Code.SUMS and _has_float_sums(layer))
    found = Behaviour(on_gpu, narrow, narrow and (on_gpu or not _gives_fp32(layer)), arithmetic, sums)
    if layer.type == "Interp" and on_gpu and arithmetic:
        return replace(found, half_positions=True)
    if isinstance(layer.op, Normalize) and on_gpu:
        return replace(found, undefined=not (layer.op.across_spatial or layer.op.across_channel))
    if isinstance(layer.op, Permute) and on_gpu and narrow:
        return replace(found, wrong_channels=_shifts_channels(layer.op, shapes))
    if isinstance(layer.op, ConvolutionDepthWise) and sums and not on_gpu and config.pack != "1":
        return replace(found, wrong_column=_wrong_column(layer.op, shapes))
    if isinstance(layer.op, Deconvolution) and sums:
        by_taps = _allows_gemm(config) and _multiplies_by_taps(layer.op, on_gpu, shapes)
        return replace(found, algorithm="gemm" if by_taps else "direct")
    if not isinstance(layer.op, Convolution) or layer.op.quantizes:
        return found
    algorithm = (_on_vulkan if on_gpu else _on_arm)(_Sizes.of(layer.op, shapes), config)
    winograd = next((winograd for winograd in WINOGRADS.values() if winograd.name == algorithm), None)
    return replace(found, algorithm=algorithm, winograd=winograd)


def has_vulkan_code(layer: Layer) -> bool:
    """Whether ncnn has a shader for the layer, whatever its mask says. A layer without one runs on the CPU."""
    match layer.op:
        case WithKernel() as op if op.dynamic_weight or (op.quantizes and op.settings().get("pad_value")):
            return False
        case Gemm() | MultiHeadAttention() as op if op.block_format:
            return False
        case SDPA(quantizes=True) | MultiHeadAttention(quantizes=True):
            return False
    return layer.type in _CODES and _CODES[layer.type][1] is not _Code.FP32


def _arm_code(layer: Layer, config: Config) -> _Code:
    op = layer.op
    if isinstance(op, Pooling) and op.adaptive:
        return _Code.FP32
    if isinstance(op, Gemm | MultiHeadAttention) and op.block_format:
        return _Code.STORES if isinstance(op, Gemm) and op.block_format.bits == 8 else _Code.FP32
    if isinstance(op, SDPA | MultiHeadAttention) and op.quantizes and config.precision == "bf16":
        return _Code.FP32
    return _CODES[layer.type][0] if layer.type in _CODES else _Code.FP32


def _vulkan_code(layer: Layer, shapes: Sequence[Shape]) -> _Code:
    if isinstance(layer.op, SDPA) and shapes:
        queries, _, values, *_ = layer.op.parts(shapes)
        if queries[-1] % 8 == values[-1] % 8 == 0 and values[-1] <= 256:
            return _Code.STORES  # one shader, which sums in fp32
    return _CODES[layer.type][1]


def _has_float_sums(layer: Layer) -> bool:
    op = layer.op
    if isinstance(op, Pooling):
        return op.kind is PoolKind.AVERAGE and not (op.global_pooling or op.adaptive)
    if isinstance(op, Reduction):
        return op.operation not in _WITHOUT_SUMS
    return op is not None and not op.quantizes


def _gives_fp32(layer: Layer) -> bool:
    """Whether the layer gives fp32 on Arm, though it takes 16 bits."""
    match layer.op:
        case Cast(target=NumberFormat.FP32) | Gemm(output_elemtype=1) | InnerProduct(quantizes=True):
            return True
        case ConvolutionDepthWise(quantizes=True) as op:
            window = op.kernel_size, op.strides, op.dilation_h, op.dilation_w
            has_own_kernel = window in [((3, 3), (s, s), 1, 1) for s in (1, 2)] and op.activation <= Activation.RELU
            return op.kernel_shape([])[:2] == (op.group, 1) and not has_own_kernel
    return False


def _wrong_column(op: ConvolutionDepthWise, shapes: Sequence[Shape]) -> int | None:
    """Arm's fp16 kernel for 3×3 at stride 2 in packs of 8 takes columns by fours, and then a pair.

    For the second of that pair, it reads the last cell of each of the window's rows from the top row.
    """
    if not _known(shapes) or op.group % 8 or op.kernel_shape(shapes[1:]) != (op.group, 1, 3, 3):
        return None
    _, columns = axes = op.axes(op.lifted(shapes[0]), (3, 3))
    if any((axis.stride, axis.dilation) != (2, 1) for axis in axes) or columns.count % 4 < 2:
        return None
    return columns.count // 4 * 4 + 1


def _shifts_channels(op: Permute, shapes: Sequence[Shape]) -> bool:
    """The shader for packs of 4 counts the gap after a channel, which 16 bits leave after an odd one, as a value."""
    if not _known(shapes) or not op.order or len(x := shapes[0]) < 3:
        return False
    return op.transposition(x)[1][0] == 0 and x[0] % 4 == 0 and prod(x[1:]) % 2 == 1


def _multiplies_by_taps(op: Deconvolution, on_gpu: bool, shapes: Sequence[Shape]) -> bool:
    """Whether ncnn sums over the input channels for each tap apart, as a matrix product, and then adds the taps."""
    grouped = isinstance(op, DeconvolutionDepthWise)
    if op.dynamic_weight and not _known(shapes):
        return not grouped
    outputs, inputs, *kernel = op.kernel_shape(shapes[1:])
    if on_gpu:
        return not grouped and min(inputs, outputs * prod(kernel)) >= 8
    return not grouped or (outputs, inputs) != (op.group, 1)


def _known(shapes: Sequence[Shape]) -> bool:
    return bool(shapes) and all(UNKNOWN not in shape for shape in shapes)


@dataclass(frozen=True)
class _Sizes:
    """What ncnn chooses a convolution's algorithm by."""

    inputs: int
    outputs: int
    taps: int
    window: tuple[int, int] | None  # the size and the stride, if they are square and without dilation
    extent: int | None  # the longer side of the padded input

    @staticmethod
    def of(op: Convolution, shapes: Sequence[Shape]) -> "_Sizes":
        known = _known(shapes)
        if op.dynamic_weight and not known:
            return _Sizes(1, 1, 1, None, None)
        outputs, inputs, height, width = op.kernel_shape(shapes[1:])
        square = height == width and op.stride_h == op.stride_w and op.dilation_h == op.dilation_w == 1
        extent = max(axis.padded for axis in op.axes(op.lifted(shapes[0]), (height, width))) if known else None
        return _Sizes(inputs, outputs, height * width, (width, op.stride_w) if square else None, extent)


def _tiles(sizes: _Sizes, config: Config) -> list[int]:
    """The sizes of Winograd's tile that the window and the configuration allow."""
    if sizes.window != (3, 1) or Mask.WINOGRAD in config.mask:
        return []
    return [tile for tile, winograd in WINOGRADS.items() if config.conv in ("auto", winograd.name)]


def _allows_gemm(config: Config) -> bool:
    return config.conv != "direct" and Mask.GEMM not in config.mask


def _on_vulkan(sizes: _Sizes, config: Config) -> str:
    tiles = [tile for tile in _tiles(sizes, config) if tile < 6]
    if tiles and min(sizes.inputs, sizes.outputs) >= 16:
        return WINOGRADS[min(tiles) if sizes.extent and sizes.extent <= 12 else max(tiles)].name
    large = min(sizes.inputs * sizes.taps, sizes.outputs) >= 8
    return "gemm" if sizes.window == (1, 1) or (large and _allows_gemm(config)) else "direct"


def _on_arm(sizes: _Sizes, config: Config) -> str:
    if config.precision == "fp16s":
        return "direct"
    half = config.precision == "fp16a"
    fewer, more = sorted((sizes.inputs, sizes.outputs))
    tiles, enough = _tiles(sizes, config), 16 if half else 8
    if tiles and more >= enough:
        return WINOGRADS[6 if 6 in tiles and more <= 128 else 4 if 4 in tiles and fewer >= enough else 2].name
    large = more > 16 and not _has_own_kernel(sizes, 8 if half else 4)
    return "gemm" if sizes.taps == 1 or (large and _allows_gemm(config)) else "direct"


def _has_own_kernel(sizes: _Sizes, lanes: int) -> bool:
    """Whether ncnn prefers a direct kernel that is written for this window and these packings."""
    inputs, outputs, window = sizes.inputs, sizes.outputs, sizes.window
    packs = [next(pack for pack in (lanes, 4, 1) if channels % pack == 0) for channels in (inputs, outputs)]
    if packs[0] == 1 and packs[1] > 1:
        return window in ((3, 1), (3, 2), (7, 2))
    if packs == [8, 8]:
        small = {(3, 2): inputs < 64 or outputs < 128, (5, 2): inputs < 16 or outputs < 88}
        return window in ((3, 1), (5, 1)) or small.get(window or (0, 0), False)
    if packs == [4, 4] and lanes == 4:
        small = {(3, 2): outputs < 32, (5, 2): inputs < 8 or outputs < 44}
        return window == (5, 1) or small.get(window or (0, 0), False)
    return packs == [4, 4] and window == (3, 1)
