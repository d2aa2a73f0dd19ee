"""Sums up how a model's outputs differ from a baseline's over a set of inputs. It keeps no arrays."""

from typing import TypeVar

import numpy as np

from ..ir.tensor import Array
from ..model.graph import Model
from ..model.spec import AUTO
from ..results.limits import Figures, trusted
from ..results.metrics import METRICS
from ..results.run import InputResult
from ..runners.runner import Blobs
from .answers import Reader, reader_for
from .difference import embedding_cosine, top5_agreement, worst_error
from .grounds import Grounds
from .statistics import count_nonfinite

N = TypeVar("N", int, float)


class Metrics:
    """Call `add` for each input. The task is guessed from the first."""

    def __init__(self, model: Model, task: str = AUTO, decoder: str = AUTO) -> None:
        self._model, self._asked = model, (task, decoder)
        self.reader, self.is_task_given = Reader(""), (task, decoder) != (AUTO, AUTO)
        self.grounds = Grounds()
        self.inputs: list[InputResult] = []
        self.terms: dict[str, Array] = {}  # of each metric, over all inputs
        self.top5_agreement: int | None = None  # the least, as is the next
        self.embedding_cosine: float | None = None
        self._comparable, self._nonfinite = True, set[str]()

    def add(self, name: str, inputs: Blobs, outputs: Blobs, expected: Blobs, error: float | None = None) -> InputResult:
        """`expected` is empty if there is no baseline. `error` is the outputs', if that is known already."""
        if not self.reader.task:
            self.reader = reader_for(self._model, inputs, {**outputs, **expected}, *self._asked)
        self.grounds.add(expected)
        if any(map(count_nonfinite, outputs.values())):
            self._nonfinite.add(name)
        sound = not any(map(count_nonfinite, expected.values()))
        answers = self.reader.answers(inputs, outputs, expected) if sound else None
        self._comparable &= answers is not None
        own = {
            key: np.array(x.terms(*answers), float)
            for key, x in METRICS.items()
            if answers and x.task == self.reader.task
        }
        for key, terms in own.items():
            self.terms[key] = METRICS[key].combine(self.terms[key], terms) if key in self.terms else terms
        self.top5_agreement = _least(self.top5_agreement, top5_agreement(self._model, outputs, expected))
        self.embedding_cosine = _least(self.embedding_cosine, embedding_cosine(self._model, outputs, expected))
        if error is None and outputs.keys() & expected.keys():
            error = worst_error(outputs, expected, self._model)
        self.inputs.append(InputResult(name, error, _values(own)))
        return self.inputs[-1]

    @property
    def figures(self) -> dict[str, float]:
        """Over the whole set. One that could not be judged is absent."""
        figures = _values(self.terms) if self._comparable else {}
        return {} if self.reader.task == "detect" and "detection_recall" not in figures else figures

    @property
    def accuracy(self) -> Figures:
        """All that a limit on the outputs can name."""
        figures = {"top5_agreement": self.top5_agreement, "embedding_cosine": self.embedding_cosine, **self.figures}
        return trusted({"output_error": self.worst.output_error, **figures}, self.grounds.unjudged)

    @property
    def worst(self) -> InputResult:
        """The first of the inputs with the largest error; among equals, one that gives NaN or infinity."""
        return max(self.inputs, key=lambda result: (result.output_error or 0, result.name in self._nonfinite))


def _least(*figures: N | None) -> N | None:
    return min((figure for figure in figures if figure is not None), default=None)


def _values(terms: dict[str, Array]) -> dict[str, float]:
    return {key: value for key in terms if (value := METRICS[key].value(terms[key])) is not None}
