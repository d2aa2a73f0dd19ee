"""Tells what a part of a network is, from its layers' types and connections."""

from collections import Counter
from collections.abc import Sequence

from .nodes import CONVOLVING, DENSE, Node

ACTIVATION, CONVOLUTION, SEPARABLE = "activation", "convolution", "separable convolution"
ATTENTION, MLP, TRANSFORMER, DECODER = "attention block", "MLP block", "transformer block", "decoder block"
CSP, FIRE, GHOST, PYRAMID, SHUFFLE = "CSP block", "fire module", "ghost module", "pyramid pooling", "shuffle unit"
EXCITATION, INVERTED, RESIDUAL = "squeeze-excitation", "inverted residual", "residual block"
DECODING, HEAD, CLASSIFIER = "decoding", "head", "classifier"

ACTIVATIONS = ("ReLU", "PReLU", "Clip", "Swish", "HardSwish", "Sigmoid", "HardSigmoid", "Mish", "GELU", "TanH", "ELU")
ELEMENTWISE = (*ACTIVATIONS, "BinaryOp", "UnaryOp", "Eltwise", "Softplus", "Erf")
_ATTENDING = ("SDPA", "MultiHeadAttention", "MatMul", "Einsum")
_TYPICAL = {
    **dict.fromkeys((ATTENTION, TRANSFORMER, DECODER), _ATTENDING),
    **dict.fromkeys((INVERTED, SHUFFLE, SEPARABLE, GHOST), ("ConvolutionDepthWise",)),
    **dict.fromkeys((PYRAMID, EXCITATION), ("Pooling",)),
    DECODING: ("Concat", "DetectionOutput", "Yolov3DetectionOutput", "Noop"),
}


def is_pointwise(node: Node) -> bool:
    return node.type == "Convolution" and node.setting("kernel_w") == node.setting("kernel_h") == "1"


def is_depthwise(node: Node) -> bool:
    return node.type == "ConvolutionDepthWise" and node.setting("group") == node.setting("num_output")


def is_activated(nodes: Sequence[Node]) -> bool:
    return any(x.type in ACTIVATIONS or x.setting("activation") not in ("", "identity") for x in nodes)


def typical_layer(kind: str, nodes: Sequence[Node]) -> int:
    """Returns the layer that shows best what a block is: the heaviest, among those of its kind's own types."""
    own = [node for node in nodes if node.type in _TYPICAL.get(kind, ())]
    return max(own or nodes, key=lambda node: node.layer.weight_bytes).index


def kind_of_region(fork: Node, nodes: Sequence[Node]) -> str:
    """Names the branches that part after `fork`, and meet again in the last of `nodes`."""
    types, join = Counter(layer.type for node in nodes for layer in node.members), nodes[-1]
    convolutions = [node for node in nodes if node.type.startswith(CONVOLVING)]
    dense = sum(types[name] for name in DENSE)
    if types["SDPA"] or types["MultiHeadAttention"] or (types["Softmax"] and types["MatMul"] + types["Einsum"] > 1):
        return TRANSFORMER if dense > 1 and is_activated(nodes) and _has_mlp(nodes) else ATTENTION
    if convolutions and (types["ShuffleChannel"] or _is_shuffled(fork, join)) and types["ConvolutionDepthWise"]:
        return SHUFFLE
    if join.type == "Concat":
        return _kind_of_concat(fork, nodes, convolutions)
    if not (convolutions or dense):
        return ACTIVATION if all(node.type in ELEMENTWISE for node in nodes) else "arithmetic"
    if join.setting("operation") == "multiply" or join.type == "Scale":
        return EXCITATION if types["Pooling"] or types["Reduction"] else "gated block"
    if not convolutions:
        return MLP
    is_inverted = sum(map(is_depthwise, nodes)) == 1 and any(map(is_pointwise, nodes)) and not types["Concat"]
    return INVERTED if is_inverted else RESIDUAL


def _has_mlp(nodes: Sequence[Node]) -> bool:
    """Whether an activation comes after the last attention."""
    last = max(at for at, node in enumerate(nodes) if node.type in (*_ATTENDING, "Softmax") or not at)
    return is_activated(nodes[last:])


def _is_shuffled(fork: Node, join: Node) -> bool:
    """Whether a ShuffleChannel stands just before the Slice that forks, or just after the Concat that joins."""
    before = fork.sources if fork.type == "Slice" else []
    return join.type == "Concat" and any(node.type == "ShuffleChannel" for node in (*before, *join.readers))


def _kind_of_concat(fork: Node, nodes: Sequence[Node], convolutions: Sequence[Node]) -> str:
    join, pools = nodes[-1], sum(node.type == "Pooling" for node in nodes)
    dilations = {node.setting("dilation_w") for node in convolutions}
    if pools > 1 or len(dilations) > 2:
        return PYRAMID
    if not convolutions:
        return "focus" if all(node.type == "Crop" for node in nodes[:-1]) else "rearranging"
    if pools and len(join.sources) > 2:
        return "inception module"
    is_cut = fork.type == "Slice" or all(node.type == "Crop" for node in nodes[:-1] if fork in node.sources)
    if fork in join.sources and not is_cut:
        return GHOST if len(convolutions) == 1 and is_depthwise(convolutions[0]) else "dense block"
    starts = [node for node in convolutions if fork in node.sources]
    if len(starts) == len(convolutions) == 2 and sum(map(is_pointwise, starts)) == 1:
        return FIRE
    if is_cut or (len(starts) == 2 and all(map(is_pointwise, starts)) and not any(x.resizing for x in nodes)):
        return CSP
    return "branching block"
