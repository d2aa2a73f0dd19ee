"""What `case` wrote."""

from dataclasses import dataclass

from ..support.phrases import counted
from ..support.units import format_error


@dataclass(frozen=True, kw_only=True)
class Case:
    """Some layers with their real inputs, as files that stand alone."""

    files: tuple[str, ...]  # the graph, the weights, the inputs, the expected outputs and a note
    layers: tuple[int, ...]
    config: str
    error: float  # of the written files, run again under `config`
    command: str  # shows the difference

    def lines(self) -> list[str]:
        count = counted(len(self.layers), "layer")
        return [
            f"Wrote {count}, with an error of {format_error(self.error)} under {self.config}:",
            *(f"  {file}" for file in self.files),
            f"To see it again: {self.command}",
        ]
