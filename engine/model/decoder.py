"""The base class of decoders. A model carries those of its plugins; ours are in `judge/decoders.py`."""

from collections.abc import Mapping
from typing import ClassVar

from numpy.typing import ArrayLike

from ..ir.tensor import Array

Outputs = Mapping[str, Array]


class Decoder:
    """A detector's decoding: subclass this in a plugin, and write `decode`.

    Both methods take the judged blobs by name, and the height and width of the model's input.
    """

    name: ClassVar[str] = ""
    """For `--decoder`, if that is not the class's name."""
    threshold: ClassVar[float] = 0.25
    """Boxes with a lower score are dropped."""
    overlap: ClassVar[float] = 0.45
    """So is one that a better box of its class overlaps by more than this IoU."""

    def accepts(self, outputs: Outputs, height: int, width: int) -> bool:
        """Whether these are outputs that it can decode."""
        return True

    def decode(self, outputs: Outputs, height: int, width: int) -> ArrayLike:
        """A row for each box: its class from 0, its score, and its left, top, right and bottom in input pixels."""
        raise NotImplementedError("it has no decode method")
