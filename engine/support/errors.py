"""What can be wrong with a model or a request, and the exceptions that carry it."""

import os
from dataclasses import dataclass
from enum import StrEnum


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class Remedy(StrEnum):
    """What the window can offer for a problem or a finding."""

    TUNE = "tune"
    OPTIMIZE = "optimize"
    QUANTIZE = "quantize"
    PLUGIN = "plugin"


@dataclass(frozen=True)
class Problem:
    """One thing wrong with a file. `message` is a whole sentence that names the layer, if there is one."""

    severity: Severity
    file: str
    message: str
    advice: str = ""
    line: int | None = None
    offset: int | None = None
    layer_index: int | None = None
    layer: str | None = None
    expected: str = ""
    found: str = ""
    remedy: Remedy | None = None
    breaks_ncnn: bool = False  # today's ncnn rejects the file for it, or reads it otherwise than we do

    @property
    def place(self) -> str:
        if self.line is not None:
            return f"{self.file}:{self.line}"
        return self.file if self.offset is None else f"{self.file}, byte {self.offset}"

    def __str__(self) -> str:
        return f"{self.place}: {self.message} {self.advice}".rstrip()


class Error(Exception):
    """The base of every error that Layerscope raises on purpose."""


class InputError(Error):
    """A file, a flag or an argument cannot be used."""


class TooLarge(InputError):
    """A run needs more memory than there is."""


class ModelError(InputError):
    """A model cannot be opened or run, for the reasons in `problems`."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class EngineError(Error):
    """An engine or its driver failed."""


def refuse_fork(owner: int, what: str) -> None:
    """`what` was started by the process `owner`. A forked child lacks its threads, and would wait for ever."""
    if os.getpid() != owner:
        advice = 'Start it after the fork, or use multiprocessing\'s "spawn" method.'
        raise EngineError(f"{what} was started before this process was forked, and cannot be used in it. {advice}")
