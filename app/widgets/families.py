"""Layer types in a few families, so that a type has one colour in every drawing."""

from enum import Enum
from functools import cache

from PySide6.QtGui import QColor

from .theme import theme


class Family(Enum):
    """In the order of the palette's categories."""

    CONVOLUTION = "Convolution"
    ACTIVATION = "Activation"
    POOLING = "Pooling, resampling"
    ARITHMETIC = "Arithmetic"
    DEPTHWISE = "Depthwise"
    OTHER = "Other"
    MATRIX = "Matrix, attention"
    NORMALISATION = "Normalisation"
    DATA = "Shape, data"

    @property
    def colour(self) -> QColor:
        return theme.palette.categorical(list(Family).index(self))


_MEMBERS = {
    Family.ACTIVATION: "BNLL CELU Clip Dropout ELU GELU GLU HardSigmoid HardSwish Mish PReLU ReLU SELU Shrink Sigmoid "
    "Softplus Swish TanH Threshold",
    Family.POOLING: "GridSample Interp Pooling Pooling1D Pooling3D PSROIPooling ROIAlign ROIPooling SPP "
    "StatisticsPooling",
    Family.ARITHMETIC: "AbsVal ArgMax Bias BinaryOp Cast CumulativeSum Dequantize Eltwise Erf Exp Log Power Quantize "
    "Reduction Requantize RotaryEmbed Scale UnaryOp",
    Family.MATRIX: "Einsum Embed Gemm GRU InnerProduct LSTM MatMul MultiHeadAttention RNN SDPA",
    Family.NORMALISATION: "BatchNorm GroupNorm InstanceNorm LayerNorm LRN MVN Normalize RMSNorm Softmax",
    Family.DATA: "Concat CopyTo Crop DeepCopy Diag ExpandDims Flatten Flip Fold Input MemoryData Noop Packing Padding "
    "Permute PixelShuffle Reorg Reshape ShuffleChannel Slice Split Squeeze Tile Unfold YoloV5Focus",
}


@cache
def family_of(layer_type: str) -> Family:
    if layer_type.startswith(("Convolution", "Deconvolution", "DeformableConv")):
        return Family.DEPTHWISE if "DepthWise" in layer_type else Family.CONVOLUTION
    return next((family for family, members in _MEMBERS.items() if layer_type in members.split()), Family.OTHER)
