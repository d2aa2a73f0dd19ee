"""Writes an int8 model. Each step is judged on inputs that calibration did not see, and kept only if it helps."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..config import CPU, Config
from ..improve.improving import Check, judging_config
from ..improve.outcome import Improvement
from ..improve.quantizer.calibration import Calibration, Recipe
from ..improve.quantizer.layers import products_of, with_layers
from ..improve.quantizer.table import layers_by_table, write_table
from ..improve.quantizer.thresholds import CALIBRATORS
from ..improve.saving import check_pair
from ..judge.limits import Limit, limits_of, unmet
from ..model.graph import Encoding, Layer, Model
from ..model.rewrite import with_encoding
from ..model.shapes import infer
from ..runners.runner import Blobs, shapes_of
from ..study.workload import Refitted, Workload
from ..support.errors import InputError
from ..support.phrases import counted, listed
from ..support.progress import Progress, portion, silent
from ..support.units import format_error
from .optimize import runnable, seeded_warning, with_fewer_layers

Choices = dict[int, tuple[Layer, Layer]]
"""By index, a product in float and in int8."""

_LEAST_STRIDE, _MOST_HELD = 4, 12  # every fourth input is held back, or fewer
_RANKING_INPUTS = 6
_ENGINE = Config(CPU.name)
_STEPS: dict[str, list[dict[str, object]]] = {
    "Corrected biases": [{"corrects_biases": True}],
    "Error-compensating rounding": [{"compensates": True, "corrects_biases": True}],
    "Equalised channel ranges": [{"equalising": 0.5}, {"equalising": 0.9}],
    **{f"Thresholds by {name}": [{"calibrator": name}] for name in list(CALIBRATORS)[1:]},
}


def quantize(
    workload: Workload,
    out: str | None = None,
    *,
    config: str | None = None,
    max_error: float | None = None,
    required: Sequence[Limit] = (),
    table: str | None = None,
    table_out: str | None = None,
    progress: Progress = silent,
) -> Improvement:
    """With limits, some layers stay in float. `max_error` is for the mean over the inputs.

    `table` has ncnn2table's scales.
    """
    judge, limits = judging_config(config), limits_of(max_error, required, key="mean_error")
    if out is not None:
        check_pair(workload, out, [table_out], [table])
    sound, steps = runnable(workload)
    if not products_of(sound.model):
        raise InputError(f"{workload.model.path}: it has no float Convolution or InnerProduct to quantize.")
    if sound.is_made_up and (table is None or limits):
        raise InputError("Quantizing needs real inputs, such as --input FOLDER with a few dozen photos.")
    search = _Search(sound, steps, fewer_layers=table is None)
    search.hold_back(calibrate=table is None, progress=portion(progress, 0, 0.2))
    choices = search.best_steps(portion(progress, 0.2, 0.5)) if table is None else layers_by_table(search.model, table)
    of_outputs = [limit for limit in limits if limit.is_of_outputs]
    order, count = search.fewest_floats(choices, of_outputs, portion(progress, 0.5, 0.8))
    with Check(workload, sound, judge, "int8") as check:
        while True:
            said = [*steps, _floats_sentence(search.model, order[:count], len(choices))]
            model = _as_compact(search.mixed(choices, order[:count]), sound.model)
            result = check.measured(model, said, limits, portion(progress, 0.8, 1))
            if count >= len(order) - 1 or not any(verdict.limit in of_outputs for verdict in result.missed):
                break
            count = min(count + 1 + count // 6, len(order) - 1)  # the other inputs, or ncnn, need more
        warnings = [*result.warnings, *seeded_warning(workload), *search.warnings]
        result = check.offered(result, out)
    if result.holds and table_out:
        plain = choices if table else search.calibration.layers(Recipe(search.recipe.calibrator))
        write_table(table_out, [pair[1] for index, pair in sorted(plain.items()) if index not in order[:count]])
        warnings.append(
            "A table holds only scales. It cannot carry equalised ranges, corrected biases or compensated rounding, "
            "and it belongs to the model that `layerscope optimize` writes."
        )
    return replace(result, warnings=tuple(warnings))


class _Search:
    """It runs on our own CPU engine, and appends what it finds to `steps`."""

    def __init__(self, sound: Workload, steps: list[str], fewer_layers: bool) -> None:
        self._steering = sound.blobs_before_detections
        self._kept = tuple(dict.fromkeys([*sound.blobs, *self._steering]))
        self.model, merges = with_fewer_layers(sound, self._kept) if fewer_layers else (sound.model, [])
        self._workload = sound.with_model(self.model).with_blobs(self._kept)
        self._judged, self._steps = sound.blobs, steps
        self._inference = infer(self.model, shapes_of(sound.first_input))
        self.calibration, self.recipe = Calibration(self.model, self._inference.shapes, self._kept), Recipe()
        self._held: list[tuple[Blobs, Blobs]] = []  # inputs, and the float model's outputs
        self.warnings: list[str] = []
        steps += merges

    def hold_back(self, calibrate: bool, progress: Progress) -> None:
        """Keeps a few inputs, and shows the others to the calibration, one at a time."""
        workload, seen = self._workload, 0
        stride = max(_LEAST_STRIDE, -(-workload.count // _MOST_HELD))
        with Refitted(workload, _ENGINE) as floats:
            for number, inputs in enumerate(workload.inputs(), 1):
                progress("Calibrating", number / workload.count)
                if number % stride == 0:
                    self._held.append((inputs, floats.run(inputs)))
                elif calibrate:
                    seen += 1
                    for _, outputs in floats.fitting(inputs).stream(inputs):
                        for blob, values in outputs.items():
                            self.calibration.add(blob, values)
            if self._held and calibrate:
                self._steps.append(f"Calibrated on {counted(seen, 'input')}; {len(self._held)} were held back.")
            elif not self._held:
                self._held = [(inputs, floats.run(inputs)) for inputs in workload.inputs()][:_MOST_HELD]
                few = "Too few inputs to hold any back, so the errors are those of the calibration's own. Give dozens."
                self.warnings += [few] * calibrate

    def mixed(self, choices: Choices, floats: Collection[int]) -> Model:
        layers = {index: in_float if index in floats else in_int8 for index, (in_float, in_int8) in choices.items()}
        return with_layers(self.model, layers, self._kept)

    def _outputs(self, model: Model, most: int | None = None) -> list[Blobs]:
        with Refitted(self._workload.with_model(model), _ENGINE) as runners:
            return [runners.run(inputs) for inputs, _ in self._held[:most]]

    def _error(self, model: Model, most: int | None = None) -> float:
        """The mean over the blobs of the relative error of all inputs together, which is steadier than the worst."""
        sums = np.zeros((2, len(self._steering)))
        for outputs, (_, expected) in zip(self._outputs(model, most), self._held, strict=False):
            for position, blob in enumerate(self._steering):
                if outputs[blob].shape == expected[blob].shape:
                    sides = outputs[blob] - expected[blob], expected[blob]
                    sums[:, position] += [np.square(x, dtype=float).sum() for x in sides]
        return float(np.nan_to_num(np.sqrt(sums[0] / (sums[1] + 1e-300)).mean(), nan=np.inf))

    def best_steps(self, progress: Progress) -> Choices:
        best = self.calibration.layers(self.recipe)
        least = self._error(self.mixed(best, ()))
        self._steps.append(f"Thresholds by {self.recipe.calibrator}: the mean error is {format_error(least)}.")
        for number, (name, variants) in enumerate(_STEPS.items()):
            progress(f"Trying: {name.lower()}", number / len(_STEPS))
            start = self.recipe
            for variant in variants:
                choices = self.calibration.layers(recipe := replace(start, **variant))  # type: ignore[arg-type]
                if (error := self._error(self.mixed(choices, ()))) < least:
                    best, least, self.recipe = choices, error, recipe
            self._steps.append(f"{name}: {'no gain' if self.recipe is start else f'kept, {format_error(least)}'}.")
        return best

    def fewest_floats(self, choices: Choices, limits: Sequence[Limit], progress: Progress) -> tuple[list[int], int]:
        """The layers in the order in which they are worth keeping in float, and how many of them the limits need."""
        if not limits:
            return list(choices), 0
        flops, worth = self._inference.flops, {}
        mean_flops = np.mean([flops.get(index, 0) for index in choices])
        for number, index in enumerate(choices):
            progress("Measuring each layer's damage", number / len(choices))
            damage = self._error(self.mixed(choices, choices.keys() - {index}), _RANKING_INPUTS)
            # Independent errors add as squares. A float layer costs its arithmetic, and conversions on both sides.
            worth[index] = damage**2 / (flops.get(index, 0) + mean_flops)
        order = sorted(worth, key=lambda index: -worth[index])
        progress("Choosing the layers to keep in float", 1)

        def passes(count: int) -> bool:
            return self._meets(self.mixed(choices, set(order[:count])), limits)

        return order, bisect_left(range(len(order) - 1), True, key=passes)

    def _meets(self, model: Model, limits: Sequence[Limit]) -> bool:
        metrics = self._workload.metrics()
        for outputs, (inputs, expected) in zip(self._outputs(model), self._held, strict=True):
            found, wanted = ({blob: side[blob] for blob in self._judged} for side in (outputs, expected))
            metrics.add("", inputs, found, wanted)
        return not unmet(limits, metrics.accuracy)


def _as_compact(model: Model, original: Model) -> Model:
    """The layers left in float are stored in fp16 if the original's were."""
    halved = any(block.encoding is Encoding.FP16 for layer in original.layers for block in layer.blocks)
    return with_encoding(model, Encoding.FP16) if halved else model


def _floats_sentence(model: Model, floats: Sequence[int], total: int) -> str:
    names = f" In float: {listed([model.layers[index].name for index in floats])}." if floats else ""
    return f"{total - len(floats)} of {len(products_of(model))} convolutions and inner products are in int8.{names}"
