"""Sums up how a model's outputs differ from a baseline's over a set of inputs. It keeps no arrays."""

from typing import TypeVar

import numpy as np

from ..ir.tensor import Array
from ..measure.difference import embedding_cosine, top5_agreement, worst_error
from ..measure.statistics import count_nonfinite
from ..model.graph import Model
from ..model.spec import AUTO
from ..results.metrics import METRICS
from ..results.run import InputResult
from ..runners.runner import Blobs
from .answers import Reader, reader_for
from .grounds import Grounds
from .limits import Figures, trusted

N = TypeVar("N", int, float)


class Tally:
    """Adds up the terms of each of a task's metrics, over the inputs of a set."""

    def __init__(self) -> None:
        self.terms: dict[str, Array] = {}

    def add(self, task: str, own: Array, expected: Array) -> dict[str, float]:
        """Takes both sides' answers for one input, and returns that input's own figures."""
        found = {key: np.array(x.terms(own, expected), float) for key, x in METRICS.items() if x.task == task}
        for key, terms in found.items():
            self.terms[key] = METRICS[key].combine(self.terms[key], terms) if key in self.terms else terms
        return _values(found)

    @property
    def figures(self) -> dict[str, float]:
        """Over all inputs. One that could not be judged is absent, and all are if the baseline detects nothing."""
        figures = _values(self.terms)
        return {} if "detection_recall" in self.terms.keys() - figures.keys() else figures


class Metrics:
    """Call `add` for each input. The task is guessed from the first."""

    def __init__(self, model: Model, task: str = AUTO, decoder: str = AUTO) -> None:
        self._model, self._asked = model, (task, decoder)
        self.reader, self.is_task_given = Reader(""), (task, decoder) != (AUTO, AUTO)
        self.grounds, self.tally = Grounds(), Tally()
        self.inputs: list[InputResult] = []
        self.top5_agreement: int | None = None  # the least, as is the next
        self.embedding_cosine: float | None = None
        self._comparable, self._nonfinite = True, set[str]()

    def add(self, name: str, inputs: Blobs, outputs: Blobs, expected: Blobs, error: float | None = None) -> None:
        """`expected` is empty if there is no baseline. `error` is that of the outputs, if it is known already."""
        if not self.reader.task:
            self.reader = reader_for(self._model, inputs, {**outputs, **expected}, *self._asked)
        self.grounds.add(expected)
        if any(map(count_nonfinite, outputs.values())):
            self._nonfinite.add(name)
        sound = not any(map(count_nonfinite, expected.values()))
        answers = self.reader.answers(inputs, outputs, expected) if sound else None
        self._comparable &= answers is not None
        self.top5_agreement = _least(self.top5_agreement, top5_agreement(self._model, outputs, expected))
        self.embedding_cosine = _least(self.embedding_cosine, embedding_cosine(self._model, outputs, expected))
        if error is None and outputs.keys() & expected.keys():
            error = worst_error(outputs, expected, self._model)
        self.inputs.append(InputResult(name, error, self.tally.add(self.reader.task, *answers) if answers else {}))

    @property
    def figures(self) -> dict[str, float]:
        """Over the whole set. There are none if some input could not be compared."""
        return self.tally.figures if self._comparable else {}

    @property
    def mean_error(self) -> float | None:
        errors = [result.output_error for result in self.inputs if result.output_error is not None]
        return sum(errors) / len(errors) if errors else None

    @property
    def accuracy(self) -> Figures:
        """All that a limit on the outputs can name."""
        figures = {"top5_agreement": self.top5_agreement, "embedding_cosine": self.embedding_cosine, **self.figures}
        errors = {"output_error": self.worst.output_error, "mean_error": self.mean_error}
        return trusted({**errors, **figures}, self.grounds.unjudged)

    @property
    def worst(self) -> InputResult:
        """The first of the inputs with the largest error; among equals, one that gives NaN or infinity."""
        return max(self.inputs, key=lambda result: (result.output_error or 0, result.name in self._nonfinite))


def _least(*figures: N | None) -> N | None:
    return min((figure for figure in figures if figure is not None), default=None)


def _values(terms: dict[str, Array]) -> dict[str, float]:
    return {key: value for key in terms if (value := METRICS[key].value(terms[key])) is not None}
