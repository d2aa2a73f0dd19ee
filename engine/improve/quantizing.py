"""Chooses how a model is quantized: which steps of calibration help, and which layers stay in float."""

import itertools
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from ..config import CPU, Config
from ..inputs.dataset import Dataset
from ..judge.limits import Limit
from ..model.graph import Encoding, Layer, Model
from ..model.int8 import matrix_layers_of, products_of, why_float
from ..model.rewrite import Rewritten, with_encoding
from ..model.shapes import infer
from ..runners.runner import shapes_of
from ..study.baselines import Configured
from ..study.study import Study
from ..study.workload import Workload
from ..support.phrases import listed
from ..support.progress import Progress, portion
from ..support.units import format_error
from .quantizer.calibration import Calibration, Recipe
from .quantizer.layers import with_layers
from .quantizer.matrices import matrices_in_int8
from .quantizer.ranking import MOST_TRIALS, rank_layers
from .quantizer.thresholds import CALIBRATORS
from .search import Choices, Search, Test, Trials

Versions = dict[int, tuple[Layer, Layer]]
"""Each quantizable layer in float and in int8, by index."""

_RANKING_INPUTS = 6
_ENGINE = Config(CPU.name)
_STEPS: dict[str, list[dict[str, object]]] = {
    "Corrected biases": [{"corrects_biases": True}],
    "Error-compensating rounding": [{"compensates": True, "corrects_biases": True}],
    "Equalised channel ranges": [{"equalising": 0.5}, {"equalising": 0.9}],
    **{f"Thresholds by {name}": [{"calibrator": name}] for name in list(CALIBRATORS)[1:]},
}


class Quantizer:
    """Builds an int8 model. Call `calibrate` or set `versions`, then `choose_floats` if needed, then `rewrite`."""

    def __init__(self, workload: Workload, kept: tuple[str, ...], is_halved: bool = False) -> None:
        """Starts from a float model. The `kept` blobs stay in float; `is_halved` stores float weights in fp16."""
        self._model, self._kept, self._is_halved = workload.model, kept, is_halved
        self._inference = infer(self._model, shapes_of(workload.dataset.first.arrays))
        # Choices are made on our own engine, and on blobs that change smoothly, which detections do not.
        self._workload = workload.before_answers()
        self.study = Study(self._workload, Configured(self._workload, _ENGINE), repeated=True)
        self.calibration, self.recipe = Calibration(self._model, self._inference.shapes, kept), Recipe()
        self.versions: Versions = {}
        self.steps: list[str] = []

    def calibrate(self, dataset: Dataset, progress: Progress) -> None:
        """Measures the blobs' ranges, and keeps each refinement that lowers the error on samples set aside for that."""
        if products_of(self._model):
            self._choose_recipe(dataset, progress)
        self.versions = self.layers(self.recipe)

    def calibrate_roughly(self, progress: Progress) -> None:
        """Takes the scales from one sample, which is enough for timing."""
        self._observe(self.study.dataset.select([self.study.dataset.first.name]), progress)
        self.versions = self.layers(self.recipe)

    def layers(self, recipe: Recipe) -> Versions:
        """Returns both versions of every quantizable layer, by what has been observed so far."""
        matrices = {layer.index: (layer, matrices_in_int8(layer)) for layer in matrix_layers_of(self._model)}
        return self.calibration.layers(recipe) | matrices

    def _choose_recipe(self, dataset: Dataset, progress: Progress) -> None:
        seen, unseen = dataset.hold_back()
        self._observe(seen, portion(progress, 0, 0.3))
        deciding = unseen or seen
        least = self._error(self.calibration.layers(self.recipe), deciding)
        self.steps.append(f"Thresholds by {self.recipe.calibrator}: the mean error is {format_error(least)}.")
        for number, (name, variants) in enumerate(_STEPS.items()):
            progress(f"Trying: {name.lower()}", 0.3 + 0.6 * number / len(_STEPS))
            start = self.recipe
            for variant in variants:
                recipe = replace(start, **variant)  # type: ignore[arg-type]
                if (error := self._error(self.calibration.layers(recipe), deciding)) < least:
                    least, self.recipe = error, recipe
            self.steps.append(f"{name}: {'no gain' if self.recipe is start else f'kept, {format_error(least)}'}.")
        self._observe(unseen, portion(progress, 0.9, 1))

    def _observe(self, dataset: Dataset, progress: Progress) -> None:
        self.study.on(dataset).stream(
            self._workload.under(_ENGINE), self.calibration.add, lambda _, share: progress("Calibrating", share)
        )

    def _error(self, versions: Versions, dataset: Dataset, floats: Container[int] = ()) -> float:
        return self.study.on(dataset).score_model(self._mixed(versions, floats), _ENGINE).mean_error or 0

    def _mixed(self, versions: Versions, floats: Container[int]) -> Model:
        layers = {index: in_float if index in floats else in_int8 for index, (in_float, in_int8) in versions.items()}
        return with_layers(self._model, layers, self._kept)

    def rewrite(self, floats: Choices) -> Rewritten:
        """Returns the model with every quantizable layer in int8, except those in `floats`."""
        model, layers = self._mixed(self.versions, floats), self._model.layers
        total = len(products_of(self._model)) + len(matrix_layers_of(self._model))
        sentence = f"{len(self.versions) - len(floats)} of {total} layers that have an int8 form are in int8."
        if floats:
            sentence += f" In float: {listed([layers[index].name for index in floats], len(floats))}."
        model = with_encoding(model, Encoding.FP16) if self._is_halved else model
        return Rewritten(model, Rewritten.unchanged(model).places, (*self.steps, sentence, *self._left_out()))

    def _left_out(self) -> list[str]:
        """Names the layers that cannot be in int8, with a sentence for each reason."""
        names = defaultdict(list)
        for layer in self._model.layers:
            if reason := why_float(layer):
                names[reason].append(layer.name)
        return [f"Left in float, since {reason}: {listed(found, len(found))}." for reason, found in names.items()]

    def choose_floats(
        self,
        limits: Sequence[Limit],
        studies: Sequence[Study],
        config: Config,
        progress: Progress,
        floats: Choices | None = None,
    ) -> Choices:
        """Returns `floats`, and the layers that must join them for the limits to hold in each of `studies` in turn."""
        floats, order, searching = floats or {}, list[int](), portion(progress, 0.5, 1)
        for study in studies:
            if study.can_judge(limits):
                start, passes = floats, Trials(study, config, self.rewrite, limits, searching).passes
                if passes(start):
                    continue
                order = order or self._ranked(studies[0].dataset, start, portion(progress, 0, 0.5))
                floats = _more_floats(start, order, passes)
                if study is not studies[0] and not passes(floats):  # a layer that ranked as harmless may clip here
                    floats = _more_floats(start, self._ranked(study.dataset, start, searching), passes)
        return floats

    def _ranked(self, dataset: Dataset, floats: Choices, progress: Progress) -> list[int]:
        """Returns the indices of the layers not yet among `floats`, those most worth keeping in float first."""
        flops = {index: self._inference.flops.get(index, 0) for index in self.versions if index not in floats}
        few = dataset.select(dataset.names[:: -(-len(dataset) // _RANKING_INPUTS)])
        trials = itertools.count()

        def damage_of(layers: Sequence[int]) -> float:
            progress("Measuring each layer's damage", next(trials) / min(len(flops), MOST_TRIALS))
            return self._error(self.versions, few, self.versions.keys() - set(layers))

        # A float layer costs its arithmetic, of which an Embed has none, and conversions on both sides.
        conversions = max(float(np.mean([*flops.values()])), 1)
        return rank_layers({index: own + conversions for index, own in flops.items()}, damage_of)


def _more_floats(floats: Choices, order: Sequence[int], passes: Test) -> Choices:
    """Adds layers to `floats`, in `order`, until the test passes or only one layer is left in int8."""
    others = [index for index in order if index not in floats]
    option = dict.fromkeys(others[:-1], 1)
    # Trimming the list would fit it to these few samples.
    found = Search([option], passes, may_trim=lambda: False).extended(floats, others)
    return {**floats, **option} if found is None else found
