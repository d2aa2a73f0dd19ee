"""A model's layers, folded into blocks within blocks.

The layers are lined up so that each branch stays together, and the line is cut wherever only one blob passes. Every
block is a stretch of that line, so folding any of them leaves a graph without cycles.
"""

import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import TypeAlias, TypeVar

from ..support.phrases import counted
from .run import ModelInfo

T = TypeVar("T")
Pausing: TypeAlias = Generator[None, None, T]

MOST_UNFOLDED = 40  # layers of a model, or of a block that does not repeat
_MOST_PARTS = 16  # of one block, other than its repeats
MOST_READERS = 4  # a blob with more, such as an attention mask, is read *aside*: it ties no layers together
_LONG_SKIP = 32  # layers
_LONGEST_PERIOD = 12  # regions
_DENSE = ("InnerProduct", "Gemm")
_CONVOLVING = ("Convolution", "Deconvolution", "DeformableConv")
_FOLLOWERS = ("BatchNorm", "Scale", "ReLU", "PReLU", "Clip", "Swish", "HardSwish", "Sigmoid", "Mish", "GELU")
INPUT = "input"
_ATTENTION, _MLP, _TRANSFORMER = "attention block", "MLP block", "transformer block"


@dataclass(frozen=True, eq=False)
class Block:
    kind: str  # what it is; if its parts differ, what most of it is
    name: str
    span: range  # of the line, on which a layer and its Splits take one place
    layers: tuple[int, ...]  # each comes after those that it reads
    parts: tuple["Block", ...] = ()  # none: it opens into its layers
    count: int = 1  # how many blocks of its kind it holds

    @property
    def is_layer(self) -> bool:
        return len(self.span) == 1

    @property
    def place(self) -> str:
        return f"layer {self.layers[0]}" if self.is_layer else f"layers {min(self.layers)}–{max(self.layers)}"


@dataclass(frozen=True)
class Outline:
    blocks: tuple[Block, ...] = ()  # the outermost
    roles: dict[int, str] = field(default_factory=dict)  # by layer: attention, MLP, backbone, heads or another kind

    def shown(self, opened: frozenset[range]) -> list[Block]:
        """What is left, in order, when the blocks with these spans give way to their parts."""
        found, pending = [], list(reversed(self.blocks))
        while pending:
            if (block := pending.pop()).parts and block.span in opened:
                pending += reversed(block.parts)
            else:
                found.append(block)
        return found

    def around(self, layer: int) -> Iterator[Block]:
        """The blocks that hold a layer, from the outermost."""
        blocks = self.blocks
        while block := next((block for block in blocks if layer in block.layers), None):
            yield block
            blocks = block.parts


def find_blocks(model: ModelInfo) -> Pausing[Outline]:
    """Pauses often, so that a window can run it between its events."""
    line = _Line(model)
    yield from line.arrange()
    inputs = [line.block(INPUT, range(at, at + 1)) for at in range(line.start)]
    if len(inputs) > 2:
        inputs = [line.block(INPUT, range(line.start), name=counted(len(inputs), "input layer"))]
    blocks = yield from line.gather((yield from line.fold(range(line.start, len(line.members)), math.inf)))
    roles, pending = {}, [*inputs, *blocks]
    while pending:
        block = pending.pop()
        if block.parts:
            pending += block.parts
        else:
            for at in block.span:
                roles.update(dict.fromkeys(line.members[at], line.role(at, block.kind)))
        yield
    return Outline((*inputs, *blocks), roles)


class _Line:
    def __init__(self, model: ModelInfo) -> None:
        self.model = model
        self.members: list[list[int]] = []  # by place: a layer, and then its Splits
        self.sources: list[list[int]] = []  # by place: the places that it reads, other than aside
        self.heads: set[int] = set()
        self.start = 0  # the first place after the inputs

    def arrange(self) -> Pausing[None]:
        import networkx as nx  # too slow to import before the first picture

        reads: nx.DiGraph[int] = nx.DiGraph()
        writer: dict[str, int] = {}
        members: dict[int, list[int]] = {}
        for layer in self.model.layers:
            sources = sorted({writer[blob] for blob in layer.inputs if blob in writer})
            owner = sources[0] if layer.type == "Split" and len(sources) == 1 else layer.index
            members.setdefault(owner, []).append(layer.index)
            writer.update(dict.fromkeys(layer.outputs, owner))
            if owner == layer.index:
                reads.add_node(owner)
                reads.add_edges_from((owner, source) for source in sources)
            yield
        readers = dict(reads.in_degree)
        inputs = [node for node in members if self.model.layers[node].type == "Input" and not reads[node]]
        aside = {node for node in inputs if readers[node] == 1} | {n for n in members if readers[n] > MOST_READERS}
        reads.add_edges_from((-1, node) for node in (*inputs, *(node for node in members if not readers[node])))
        places: dict[int, int] = {}
        for node in nx.dfs_postorder_nodes(reads, -1):
            if node >= 0:
                places[node] = len(places)
                self.members.append(members[node])
                self.sources.append([places[source] for source in reads[node] if source not in aside])
            yield
        self.start = len(inputs)
        # A head serves only some of the last layers that have weights. `serves` has a bit for each of those.
        serves, ends = dict.fromkeys(places, 0), 0
        for node in reversed(places):
            if not serves[node] and self.model.layers[node].type.startswith(_DENSE + _CONVOLVING):
                serves[node], ends = 1 << ends, ends + 1
            for source in reads[node]:
                serves[source] |= serves[node]
            yield
        self.heads = {at for node, at in places.items() if ends > 1 and serves[node].bit_count() < ends}

    def type_at(self, at: int) -> str:
        return self.model.layers[self.members[at][0]].type

    def role(self, at: int, kind: str) -> str:
        if kind in (_ATTENTION, _MLP):
            return kind.removesuffix(" block")
        if kind == INPUT or not self.heads:
            return kind
        return "heads" if at in self.heads else "backbone"

    def block(self, kind: str, span: range, parts: Iterable[Block] = (), count: int = 1, name: str = "") -> Block:
        layers = tuple(layer for at in span for layer in self.members[at])
        return Block(kind, name or kind, span, layers, tuple(parts), count)

    def regions(self, span: range, reach: float) -> Pausing[list[range]]:
        """The stretches with one way in and one way out, if connections longer than `reach` are left aside."""
        last_read: dict[int, int] = {}
        for at in span:
            last_read.update((source, at) for source in self.sources[at] if at - source <= reach)
            yield
        changes = Counter(max(source, span.start) for source in last_read)
        changes.subtract(last_read.values())
        cuts = [span.start]
        for at, passing in zip(span[1:], accumulate(changes[at] for at in span), strict=False):
            follows = self.type_at(at) in _FOLLOWERS and self.type_at(at) != self.type_at(at - 1)
            if passing <= 1 and not (follows and reach):
                cuts.append(at)
            yield
        return [range(*ends) for ends in pairwise([*cuts, span.stop]) if span]

    def fold(self, span: range, reach: float) -> Pausing[list[Block]]:
        """The regions, with those that repeat as one. A long one is cut again, across its longest connections."""
        regions = yield from self.regions(span, reach)
        known: dict[object, int] = {}
        looks = []
        for region in regions:
            layers = (self.model.layers[self.members[at][0]] for at in region)
            looks.append(known.setdefault(tuple((x.type, x.weight_bytes) for x in layers), len(known)))
            yield
        blocks, at = [], 0
        while at < len(regions):
            period, count = _repeat(looks, at)
            whole = range(regions[at].start, regions[at + period * count - 1].stop)
            if count == 1 and len(whole) > MOST_UNFOLDED:
                blocks += yield from self.fold(whole, min(reach, 2 * _LONG_SKIP) // 2)
            else:
                copies = []
                for first in range(at, at + period * count, period):
                    copies.append((yield from self.joined(regions[first : first + period])))
                kind = copies[0].kind
                blocks.append(self.block(kind, whole, copies, count, f"{count} × {kind}") if count > 1 else copies[0])
            at += period * count
        return blocks

    def joined(self, regions: Sequence[range]) -> Pausing[Block]:
        span = range(regions[0].start, regions[-1].stop)
        kind, parts = self.kind(span), []
        if len(regions) == 1 and kind == _TRANSFORMER:  # a skip around it all hides the attention and the MLP
            regions = yield from self.regions(span, len(span) // 2)
        for region in regions if len(regions) > 1 else ():
            parts.append((yield from self.joined([region])))
        yield
        return self.block(kind, span, parts)

    def kind(self, span: range) -> str:
        types = Counter(map(self.type_at, span))
        convolutions = sum(count for name, count in types.items() if name.startswith(_CONVOLVING))
        dense = sum(types[name] for name in _DENSE)
        joins = {self.type_at(at) for at in span if len(self.sources[at]) > 1}
        if len(span) == 1:
            return "convolution" if convolutions else self.type_at(span.start)
        if types["SDPA"] or types["MultiHeadAttention"] or (types["Softmax"] and types["MatMul"] > 1):
            if dense < 2 or not (types["GELU"] or types["Swish"] or types["ReLU"]):
                return _ATTENTION
            return "decoder block" if types["RotaryEmbed"] else _TRANSFORMER
        if dense > 1 and not convolutions and not types["Pooling"]:
            return _MLP
        if joins and convolutions:
            return "branching block" if "Concat" in joins else "residual block"
        return "convolution" if convolutions == 1 else "block"

    def gather(self, blocks: list[Block]) -> Pausing[list[Block]]:
        """Packs neighbours together until few are left. The first head begins a pack."""
        first_head = next((block for block in blocks if block.span.start in self.heads), None)
        packs, room = [[block] for block in blocks], max(sum(len(block.span) for block in blocks) / _MOST_PARTS / 2, 2)
        while len(packs) > _MOST_PARTS:
            packs = []
            for block in blocks:
                if packs and block.span.stop - packs[-1][0].span.start <= room and block is not first_head:
                    packs[-1].append(block)
                else:
                    packs.append([block])
                yield
            room *= 1.2
        gathered = []
        for pack in packs:
            gathered.append(self.packed((yield from self.gather(pack))) if len(pack) > 1 else pack[0])
        return gathered

    def packed(self, parts: Sequence[Block]) -> Block:
        span, sizes = range(parts[0].span.start, parts[-1].span.stop), Counter[str]()
        for part in parts:
            sizes[part.kind] += len(part.span)
        kind = max(sizes, key=sizes.__getitem__)
        count = sum(part.count for part in parts if part.kind == kind)
        name = (counted(count, kind) if count > 1 else kind) + (", …" if len(sizes) > 1 else "")
        return self.block(kind, span, parts, count, name)


def _repeat(looks: Sequence[int], start: int) -> tuple[int, int]:
    """The period and the count of the repetition from `start` that covers most; (1, 1) if there is none."""
    best = 1, 1
    for period in range(1, _LONGEST_PERIOD + 1):
        end = start + period
        while end < len(looks) and looks[end] == looks[end - period]:
            end += 1
        if (count := (end - start) // period) > 1 and period * count > math.prod(best):
            best = period, count
    return best
