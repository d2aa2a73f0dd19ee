"""A model's graph without what only distracts from its structure: Splits, constants, masks and states."""

import math
from dataclasses import dataclass, field

from .outline import DescribedLayer, DescribedModel, Pausing

CONVOLVING = ("Convolution", "Deconvolution", "DeformableConv")  # the starts of types
DENSE = ("InnerProduct", "Gemm")
_MULTIPLYING = (*CONVOLVING, *DENSE, "MultiHeadAttention", "LSTM", "GRU", "RNN")
_MOST_READERS = 6  # a blob with more, such as an attention mask, is read aside: it ties no layers together
_LONGEST_FEED = 5  # layers that prepare a side input for one reader
_EXPECTATION_BYTES = 160  # a YOLO's last convolution only averages its bins, with fewer weights than this


@dataclass(eq=False)
class Node:
    """A layer, with its Splits and with the few layers that prepare its side inputs."""

    layer: DescribedLayer
    members: list[DescribedLayer]
    resizing: int  # -1 if it makes its maps smaller, and 1 if larger
    sources: list["Node"] = field(default_factory=list)  # along the main stream
    asides: list["Node"] = field(default_factory=list)  # the other sources
    readers: list["Node"] = field(default_factory=list)  # of both kinds
    is_weighted: bool = False
    serves: int = 0  # a bit for each last weighted layer that depends on it; none in the model's tail
    next_join: float = math.inf  # the index of the first layer with several sources that is this one or depends on it

    @property
    def index(self) -> int:
        return self.layer.index

    @property
    def type(self) -> str:
        return self.layer.type

    @property
    def is_end(self) -> bool:
        """Whether it is one of the last weighted layers."""
        return self.is_weighted and not any(reader.serves for reader in self.readers)

    def setting(self, name: str) -> str:
        return self.layer.parameters.get(name, "")


def nodes_of(model: DescribedModel) -> Pausing[list[Node]]:
    """Returns the nodes in the file's order."""
    nodes: list[Node] = []
    writers: dict[str, Node] = {}
    for layer in model.layers:
        sources = sorted({writers[blob] for blob in layer.inputs if blob in writers}, key=lambda node: node.index)
        if layer.type == "Split" and len(sources) == 1:
            node = sources[0]
            node.members.append(layer)
        else:
            nodes.append(node := Node(layer, [layer], _resizing(model, layer), sources))
            for source in sources:
                source.readers.append(node)
        writers.update(dict.fromkeys(layer.outputs, node))
        yield
    yield from _set_aside(nodes)
    nodes = yield from _without_feeds(nodes)
    yield from _find_ends(nodes)
    return nodes


def _resizing(model: DescribedModel, layer: DescribedLayer) -> int:
    settings = layer.parameters
    is_strided = any(settings.get(key, "1") != "1" for key in ("stride_w", "stride_h"))
    if layer.type == "Interp":
        before, after = (model.blobs.get(blobs[0]) if blobs else None for blobs in (layer.inputs, layer.outputs))
        growth = after.shape[-1] - before.shape[-1] if before and after else 1
        return (growth > 0) - (growth < 0)
    if layer.type == "PixelShuffle" or (layer.type.startswith("Deconvolution") and is_strided):
        return 1
    is_whole = "yes" in (settings.get("global_pooling"), settings.get("adaptive"))
    return -1 if (is_strided and not is_whole) or layer.type in ("Reorg", "YoloV5Focus") else 0


def _set_aside(nodes: list[Node]) -> Pausing[None]:
    """Where streams from several origins meet, one goes on, and the others are read aside.

    That is one that weighted layers have worked on, if there is any, and among those the first input's.
    """
    origins: dict[Node, Node] = {}
    worked_on: set[Node] = set()
    for node in nodes:
        narrow = [source for source in node.sources if len(source.readers) <= _MOST_READERS]
        if len(narrow) < len(node.sources):  # a constant must not take the place of a wide blob
            narrow = [source for source in narrow if not _is_constant(origins[source])]
        ranks = {x: (_is_constant(origins[x]), x not in worked_on, origins[x].type != "Input") for x in narrow}
        best = min(narrow, key=lambda source: (ranks[source], origins[source].index), default=None)
        origins[node] = origins[best] if best else node
        if best in worked_on or node.type.startswith(_MULTIPLYING):
            worked_on.add(node)
        main = [source for source in narrow if origins[source] == origins[node]]
        node.sources, node.asides = main, [source for source in node.sources if source not in main]
        yield


def _is_constant(origin: Node) -> bool:
    return origin.type != "Input" and not origin.layer.inputs


def _without_feeds(nodes: list[Node]) -> Pausing[list[Node]]:
    """Makes each short chain that only prepares one side input a part of the node that reads it."""
    gone: set[Node] = set()
    for node in reversed(nodes):
        for aside in [] if node in gone else list(node.asides):
            if chain := _feed(aside):
                node.members[:0] = [layer for link in reversed(chain) for layer in link.members]
                node.asides.remove(aside)
                gone.update(chain)
                for source in (*chain[-1].sources, *chain[-1].asides):
                    source.readers.remove(chain[-1])
                    if node not in source.readers:
                        source.readers.append(node)
                        node.asides.append(source)
        yield
    return [node for node in nodes if node not in gone]


def _feed(last: Node) -> list[Node]:
    """Returns the chain of nodes with one reader that ends in `last`, from its end; nothing if that is long."""
    chain, sources = [], [last]
    while sources and len(sources[0].readers) == 1 and sources[0].type != "Input":
        link = sources[0]
        if len(sources := [*link.sources, *link.asides]) > 1:
            break
        chain.append(link)
        if len(chain) > _LONGEST_FEED:
            return []
    return chain


def _find_ends(nodes: list[Node]) -> Pausing[None]:
    ends = 0
    for node in reversed(nodes):
        for reader in node.readers:
            node.serves |= reader.serves
            node.next_join = min(node.next_join, reader.next_join)
        if len(node.sources) + len(node.asides) > 1:
            node.next_join = node.index
        is_expectation = 0 < node.layer.weight_bytes < _EXPECTATION_BYTES and _follows_softmax(node)
        node.is_weighted = node.type.startswith(_MULTIPLYING) and not is_expectation
        if node.is_weighted and not node.serves:
            node.serves, ends = 1 << ends, ends + 1
        yield


def _follows_softmax(node: Node) -> bool:
    return any(x.type == "Softmax" for source in node.sources for x in (source, *source.sources))
