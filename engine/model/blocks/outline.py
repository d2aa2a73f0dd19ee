"""The blocks of a model, and what has to be known of a model to find them."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias, TypeVar

from ...ir.tensor import Shape

T = TypeVar("T")
Pausing: TypeAlias = Generator[None, None, T]

MOST_UNFOLDED = 40  # layers of a model
INPUT = "input"


class Shaped(Protocol):
    @property
    def shape(self) -> Shape: ...


class DescribedLayer(Protocol):
    """A layer as a saved report has it, so that blocks need no model file."""

    @property
    def index(self) -> int: ...

    @property
    def type(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def inputs(self) -> Sequence[str]: ...

    @property
    def outputs(self) -> Sequence[str]: ...

    @property
    def parameters(self) -> Mapping[str, str]: ...

    @property
    def weight_bytes(self) -> int: ...


class DescribedModel(Protocol):
    @property
    def layers(self) -> Sequence[DescribedLayer]: ...

    @property
    def blobs(self) -> Mapping[str, Shaped]: ...


@dataclass(frozen=True, eq=False)
class Block:
    kind: str  # what it is, such as "4 × shuffle unit"
    name: str  # how its layers' names begin, or else its kind
    span: range  # of the line, on which a layer takes one place with its Splits and its constants
    layers: tuple[int, ...]  # each comes after those that it reads
    place: str  # such as "layers 3–14"
    typical: int  # the layer that stands for it
    section: str = ""  # backbone, neck, heads, encoder or decoder, if the model has such parts
    parts: tuple["Block", ...] = ()  # none: it opens into its layers

    @property
    def is_layer(self) -> bool:
        return len(self.span) == 1


@dataclass(frozen=True)
class Outline:
    blocks: tuple[Block, ...] = ()  # the outermost
    roles: dict[int, str] = field(default_factory=dict)  # by layer: attention, MLP, its section, or its block's kind

    def shown(self, opened: frozenset[range]) -> list[Block]:
        """Returns what is left, in order, when the blocks with these spans give way to their parts."""
        found, pending = [], list(reversed(self.blocks))
        while pending:
            if (block := pending.pop()).parts and block.span in opened:
                pending += reversed(block.parts)
            else:
                found.append(block)
        return found

    def around(self, layer: int) -> Iterator[Block]:
        """Yields the blocks that hold a layer, from the outermost."""
        blocks = self.blocks
        while block := next((block for block in blocks if layer in block.layers), None):
            yield block
            blocks = block.parts
