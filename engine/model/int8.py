"""Which layers can become int8, and which scales are plausible."""

from ..config import Mask
from ..ops.attention import SDPA, MultiHeadAttention
from ..ops.convolution import Convolution, ConvolutionDepthWise
from ..ops.dense import Embed, InnerProduct
from ..ops.fused import Linear
from ..ops.gemm import Gemm
from ..ops.recurrent import GRU, LSTM, RNN
from .graph import Layer, Model

WILD_RATIO = 1e4  # to the median of a layer's weight scales
SANE_INPUT_SCALES = (1e-4, 1e6)

_Calibrated = Convolution | ConvolutionDepthWise | InnerProduct
_ScaledInRuns = Gemm | MultiHeadAttention | SDPA | Embed | LSTM | GRU | RNN


def products_of(model: Model) -> dict[int, Linear]:
    """Returns the float layers that can become int8 with a calibrated scale for their input, by index."""
    return {x.index: x.op for x in model.layers if isinstance(x.op, _Calibrated) and _can_become_int8(x)}


def matrix_layers_of(model: Model) -> list[Layer]:
    """Returns the float layers that can become int8 without calibration, since ncnn scales their inputs as it runs."""
    return [layer for layer in model.layers if isinstance(layer.op, _ScaledInRuns) and _can_become_int8(layer)]


def _can_become_int8(layer: Layer) -> bool:
    return not (_is_quantized(layer) or why_float(layer))


def _is_quantized(layer: Layer) -> bool:
    return bool(getattr(layer.op, "int8_scale_term", 0) or getattr(layer.op, "quantize_term", 0))


def why_float(layer: Layer) -> str:
    """Says why a float layer that multiplies by weights cannot become int8. It is empty for any other layer."""
    op = layer.op
    if not isinstance(op, Linear | _ScaledInRuns) or _is_quantized(layer):
        return ""
    if not isinstance(op, _Calibrated | _ScaledInRuns):
        return f"ncnn has no int8 {layer.type}"
    if layer.mask & Mask.FP16_STORAGE:
        return "a mask asks for fp32"
    if isinstance(op, Linear) and "weight" not in op.weights:
        return "the weights are an input"
    return "int8 cannot pad with other values than 0" if getattr(op, "pad_value", 0) else ""


def source_of(model: Model, blob: str) -> str:
    """Returns the blob that Splits have made this one a copy of, or else the blob itself."""
    while (maker := model.producers[blob]).type == "Split":
        blob = maker.inputs[0]
    return blob
