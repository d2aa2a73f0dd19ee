"""Makes an int8 model, and judges it on inputs that it was not calibrated on."""

from dataclasses import replace

from ..improve import rewrites
from ..improve.checking import check_as_draft, deliver, pointing_to_tune, study_of_original, target_config
from ..improve.outcome import Outcome
from ..improve.quantizer.calibration import Recipe
from ..improve.quantizer.table import layers_by_table, write_table
from ..improve.quantizing import Quantizer
from ..improve.saving import check_destination
from ..improve.search import Choices
from ..inputs.dataset import Dataset
from ..judge.limits import limits_of, on_outputs
from ..model.int8 import matrix_layers_of, products_of
from ..model.rewrite import Rewritten
from ..runners.runner import shapes_of
from ..study.workload import Workload
from ..support.errors import InputError
from ..support.files import check_writable
from ..support.phrases import counted, listed
from ..support.progress import Progress, portion
from ..support.units import format_bytes
from .requests import Quantize

_MORE_MEMORY, _LEAST_BYTES = 1.05, 1 << 19  # less may be chance
_TYPES = "Convolution, ConvolutionDepthWise, InnerProduct, Gemm, MultiHeadAttention, SDPA, Embed, LSTM, GRU and RNN"
_TOO_FEW = "Too few inputs to hold any back, so the errors are those of the calibration's own. Give dozens."
_ONLY_SCALES = (
    "A table holds only scales. It cannot carry equalised ranges, corrected biases or compensated rounding, "
    "and it belongs to the model that `layerscope optimize` writes."
)


def quantize(request: Quantize, workload: Workload, progress: Progress) -> Outcome:
    """Calibrates and quantizes the model, keeping as many layers in float as the limits on the outputs need."""
    config, table = target_config(request.config), request.table
    limits = limits_of(request.max_error, request.required, key="mean_error")
    if request.out is not None:
        check_destination(workload, request.out, new_weights=True, spared=[table, request.table_out])
    check_writable([request.table_out], [*workload.files, table])
    result = Rewritten.unchanged(workload.model).then(rewrites.repair(workload.spec.blobs))
    repaired = workload.repaired_as(result.model)
    if not (products_of(repaired.model) or matrix_layers_of(repaired.model)):
        raise InputError(f"{workload.model.path}: it has no float layer to quantize. ncnn has int8 for {_TYPES}.")
    calibrates = table is None and bool(products_of(repaired.model))
    dataset, kept = repaired.dataset, repaired.kept_blobs
    calibrating = held = dataset
    if calibrates or limits:
        _require_real(dataset)
    if calibrates or (limits and table):
        calibrating, held = dataset.split_for_judging()
    if table is None:  # a table names the layers as they are
        result = result.then(rewrites.simplify(shapes_of(dataset.first.arrays), kept))
    quantizer = Quantizer(repaired.with_model(result.model), kept, rewrites.has_half_weights(workload.model))
    with quantizer.study, study_of_original(workload, repaired, config) as study:
        if calibrates:
            quantizer.steps.append(f"Calibrated on {counted(len(calibrating), 'input')}, and held back {len(held)}.")
        if table is None:
            quantizer.calibrate(calibrating, portion(progress, 0, 0.4))
        else:
            quantizer.versions, quantizer.steps = layers_by_table(result.model, table)
        floats: Choices = {}
        if of_outputs := on_outputs(limits):
            studies = [study.on(part) for part in dict.fromkeys([calibrating, held]) if part]
            floats = quantizer.choose_floats(of_outputs, studies, config, portion(progress, 0.4, 0.85))
        result = result.then(lambda _: quantizer.rewrite(floats))
        if calibrates and not held:
            study.baseline.unjudged = "no input could be held back from the calibration. Give dozens that differ"
        outcome = check_as_draft(
            study.on(held or calibrating), result, config, limits, "int8", portion(progress, 0.85, 1)
        )
    headline = "Quantized:" if outcome.reached else f"No int8 model was found that keeps the limits under {config}."
    outcome, warnings = deliver(pointing_to_tune(replace(outcome, headline=headline)), workload, request.out), []
    before, after = outcome.before.peak_bytes, outcome.after.peak_bytes
    if before and after and after > max(_MORE_MEMORY * before, before + _LEAST_BYTES):
        warnings.append(f"The peak memory grows, from {format_bytes(before)} to {format_bytes(after)}.")
    if calibrates and not held:
        warnings.append(_TOO_FEW)
    if outcome.reached and request.table_out:
        plain = quantizer.versions if table else quantizer.layers(Recipe(quantizer.recipe.calibrator))
        write_table(
            request.table_out, [in_int8 for index, (_, in_int8) in sorted(plain.items()) if index not in floats]
        )
        warnings.append(_ONLY_SCALES)
    return replace(outcome, warnings=(*outcome.warnings, *warnings))


def _require_real(dataset: Dataset) -> None:
    """Raises `InputError` if an input is made up, since its range would mislead. Empty inputs are allowed."""
    if dataset.is_made_up:
        raise InputError("Quantizing needs real inputs, such as --input FOLDER with a few dozen photos.")
    if made_up := [blob for blob in dataset.first.made_up if dataset.first.arrays[blob].size]:
        advice = f"Give each, as in --input {made_up[0]}=FOLDER."
        raise InputError(f"Quantizing needs real values for every input, and has none for {listed(made_up)}. {advice}")
