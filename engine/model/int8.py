"""Which layers can become int8, and which scales are plausible."""

from ..config import Mask
from ..ops.convolution import Convolution, ConvolutionDepthWise
from ..ops.dense import InnerProduct
from ..ops.fused import Linear
from .graph import Model

WILD_RATIO = 1e4  # to the median of a layer's weight scales
SANE_INPUT_SCALES = (1e-4, 1e6)


def products_of(model: Model) -> dict[int, Linear]:
    """Returns the float layers that can become int8, by index. None is masked to fp32, or pads with other than 0."""
    return {
        layer.index: op
        for layer in model.layers
        if isinstance(op := layer.op, Convolution | ConvolutionDepthWise | InnerProduct)
        and "weight" in op.weights
        and not (op.int8_scale_term or getattr(op, "pad_value", 0) or layer.mask & Mask.FP16_STORAGE)
    }


def source_of(model: Model, blob: str) -> str:
    """Returns the blob that Splits have made this one a copy of, or else the blob itself."""
    while (maker := model.producers[blob]).type == "Split":
        blob = maker.inputs[0]
    return blob
