"""What the graph parsers give: layers as written, and a list of what is wrong with them."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..ops.base import LayerFault, ParamValue
from ..support.errors import ModelError, Problem, Severity

MAGIC = 7767517
IDS = range(32)  # of parameters
MAX_STRING = 255
MAX_GRAPH_BYTES = 256 << 20
MAX_LAYERS = 1_000_000

_MOST_ALIKE = 5


@dataclass(slots=True)
class Record:
    """A layer as it stands in a file, before anything is known of its type."""

    index: int
    type: str
    name: str
    inputs: list[str]
    outputs: list[str]
    params: dict[int, ParamValue] = field(default_factory=dict)
    fault: LayerFault | None = None  # the first of its parameters that could not be read
    line: int | None = None
    offset: int | None = None
    text: str = ""
    end: int = 0  # its last line, or the offset just past it

    def __str__(self) -> str:
        return f'{self.type} "{self.name}"'


Place = Record | int | None
"""A layer, a line, or the whole file."""


@dataclass
class Graph:
    records: list[Record]
    lacking: int = 0  # layers that the header promises, together with their blobs, and that are not there


class Notes:
    """Collects one file's problems. A mistake that is made on every line is listed a few times, then counted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._problems: list[Problem] = []
        self._counts: Counter[tuple[Severity, str, bool]] = Counter()

    def add(self, problem: Problem) -> None:
        blocks_one_layer = problem.severity is Severity.ERROR and problem.layer_index is not None
        if not blocks_one_layer:
            kind = (problem.severity, problem.advice, problem.breaks_ncnn)
            self._counts[kind] += 1
            if self._counts[kind] > _MOST_ALIKE:
                return
        self._problems.append(problem)

    def warn(
        self, message: str, advice: str = "", at: Place = None, expected: str = "", found: str = "", **more: Any
    ) -> None:
        problem = Problem(Severity.WARNING, str(self.path), message, advice, expected=expected, found=found, **more)
        self._add_at(at, problem)

    def misread(self, *details: Any, **more: Any) -> None:
        """Warns, as `warn` does, of something that we tolerate and that today's ncnn rejects or misreads."""
        self.warn(*details, breaks_ncnn=True, **more)

    def error(
        self, message: str, advice: str = "", at: Place = None, expected: str = "", found: str = "", **more: Any
    ) -> None:
        more.setdefault("breaks_ncnn", True)
        problem = Problem(Severity.ERROR, str(self.path), message, advice, expected=expected, found=found, **more)
        self._add_at(at, problem)

    def _add_at(self, at: Place, problem: Problem) -> None:
        if isinstance(at, Record):
            self.add(replace(problem, line=at.line, offset=at.offset, layer_index=at.index, layer=at.name))
        else:
            self.add(replace(problem, line=at))

    def problems(self) -> list[Problem]:
        """In file order."""
        listed = sorted(self._problems, key=lambda problem: problem.line or problem.offset or 0)
        for (severity, advice, breaks_ncnn), count in self._counts.items():
            if count > _MOST_ALIKE:
                message = f"The same advice applies in {count - _MOST_ALIKE:,} more places:"
                listed.append(Problem(severity, str(self.path), message, advice, breaks_ncnn=breaks_ncnn))
        return listed


def refusal(path: Path, message: str, advice: str = "") -> ModelError:
    """The error for a file that cannot be opened at all."""
    return ModelError(Problem(Severity.ERROR, str(path), message, advice))


def too_many_layers(path: Path) -> ModelError:
    return refusal(path, f"The graph has more than {MAX_LAYERS:,} layers, which is the limit.")


def quoted(text: str, length: int = 60) -> str:
    """A piece of a file, fit for a message."""
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text[:length])
    return f'"{shown}{"…" if len(text) > length else ""}"'
