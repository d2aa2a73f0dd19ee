"""A model's layers, folded into named blocks within blocks.

`nodes` reduces the graph, `units` finds its smallest wholes, `sections` tells backbone, neck and heads apart, and
`folding` joins neighbours until few are left. Every block is a stretch of one line on which each layer follows those
that it reads, so folding any of them leaves a graph without cycles.
"""

from .folding import find_blocks
from .outline import MOST_UNFOLDED, Block, Outline

__all__ = ["MOST_UNFOLDED", "Block", "Outline", "find_blocks"]
