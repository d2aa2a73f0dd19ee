"""What an app does wrong, by its dump. These findings replace those that would blame a layer for it."""

from collections.abc import Iterator

from ..config import baseline_name
from ..inputs.slips import Feeding, Numbers, Slip
from ..judge.limits import DEFAULT_MAX_ERROR
from ..model.metadata import as_exported
from ..model.spec import FITS, InputSpec, specs_by_blob
from ..results.exports.calls import float_list
from ..results.run import Finding, Importance, Run
from ..study.input_mistakes import Diagnosis
from ..support.units import format_error
from .evidence import Evidence, with_findings

_BLAME = ("diverges", "nonfinite", "rounding", "twins")
_FITTED = {"stretch": "stretches", "letterbox": "letterboxes", "crop": "crops"}
_TO_FIT = {
    "stretch": "Resize straight to the input's size: from_pixels_resize(pixels, type, w, h, width, height).",
    "letterbox": "Scale both sides alike in from_pixels_resize, and pad to the input's size with "
    "ncnn::copy_make_border(scaled, in, top, bottom, left, right, ncnn::BORDER_CONSTANT, 114.f).",
    "crop": "Cut the middle out first, with from_pixels_roi_resize.",
}
_SCALES = {
    Slip.NO_MEAN: "leaves out the mean",
    Slip.NO_NORM: "leaves out the norm",
    Slip.NOT_NORMALISED: "leaves out the mean and the norm",
    Slip.MEAN_TWICE: "subtracts the mean twice",
    Slip.NORM_TWICE: "applies the norm twice",
    Slip.NORMALISED_TWICE: "applies the mean and the norm twice",
}
_FAULTS = {
    Slip.INTERLEAVED: (
        "feeds interleaved pixels (HWC), where ncnn takes planes (CHW)",
        "Make the input with ncnn::Mat::from_pixels, not by wrapping or copying the pixels' buffer.",
    ),
    Slip.NO_STRIDE: (
        "reads a crop without its row stride",
        "Pass the whole picture's bytes per row: from_pixels_resize(roi.data, type, roi.cols, roi.rows, "
        "(int)roi.step, width, height); or clone the crop first.",
    ),
    Slip.WRITTEN_ACROSS: (
        "copies its input into the Mat in one piece, across cstep",
        "Channels are padded to 16 bytes, so copy each by itself: memcpy(in.channel(q), data + q * w * h, w * h * 4).",
    ),
    Slip.BLANK: (
        "feeds zeros",
        "Check that the pixels are read before from_pixels, and that ex.input returns 0.",
    ),
}


def restated(evidence: Evidence, run: Run) -> Run:
    """Returns the run with what its dump says of the app. If the app is at fault, no layer is blamed."""
    if (diagnosis := evidence.probes.app) is None:
        return run
    own = list(_findings(diagnosis, evidence, baseline_name(run.baseline)))
    at_fault = diagnosis.feeds_otherwise or diagnosis.read_across
    kept = [finding for finding in run.findings if not (at_fault and finding.topic in _BLAME)]
    return with_findings(run, [*own, *kept])


def _findings(diagnosis: Diagnosis, evidence: Evidence, name: str) -> Iterator[Finding]:
    producers, left = evidence.model.producers, diagnosis.output_error
    if diagnosis.feeds_otherwise:
        text = _feeding(diagnosis, evidence, name) if diagnosis.found else _unexplained(diagnosis, evidence, name)
        if diagnosis.input_error is not None and left is not None:
            if left <= DEFAULT_MAX_ERROR:
                text += f" On the app's own input, the outputs agree within {format_error(left)}: no layer is at fault."
            else:
                text += f" Even on the app's own input, the outputs differ by {format_error(left)}."
        yield Finding("app", Importance.SERIOUS, text, producers[diagnosis.input].index)
    if blob := diagnosis.read_across:
        text = (
            f'The app reads "{blob}" in one piece, across cstep. That reproduces {name}. Channels are padded to 16 '
            "bytes, so read each by itself: const float* values = mat.channel(q);"
        )
        yield Finding("app", Importance.SERIOUS, text, producers[blob].index)
    elif diagnosis.feeds_otherwise:
        return
    elif diagnosis.input_error is not None and left is None:
        text = f"The input in {name} is this run's, within {format_error(diagnosis.input_error)}."
        yield Finding("app", Importance.NOTABLE, f"{text} Dump the outputs too, to have them compared.")
    elif diagnosis.input_error is None and (left or 0) > DEFAULT_MAX_ERROR:
        text = f"{name} holds no input, so the cause may also lie in what was fed. Dump the input too."
        yield Finding("app", Importance.ORDINARY, text)


def _unexplained(diagnosis: Diagnosis, evidence: Evidence, name: str) -> str:
    text = f'The input "{diagnosis.input}" in {name} is not this run\'s: they differ by '
    text += f"{format_error(diagnosis.input_error or 0)}."
    if diagnosis.input in evidence.workload.dataset.first.made_up:
        return f"{text} This run's is made up: give the app's photo, with the preprocessing that the model needs."
    return f"{text} No usual mistake reproduces it. Is it of the same photo?"


def _feeding(diagnosis: Diagnosis, evidence: Evidence, name: str) -> str:
    assert diagnosis.found
    given = specs_by_blob(evidence.model, evidence.workload.spec.inputs)[diagnosis.input]
    given = as_exported(given, evidence.model.metadata)
    said = (_slip(slip, diagnosis.found, diagnosis.numbers, given) for slip in diagnosis.found.slips)
    faults, cures = zip(*said, strict=True)
    if diagnosis.stride:
        proof = f"In {name}, the rows of this picture lie {diagnosis.stride:,} pixels apart."
    else:
        what = "outputs" if diagnosis.input_error is None else "input"
        within = f"within {format_error(diagnosis.residue)}" if diagnosis.residue else "exactly"
        proof = f"That reproduces the {what} in {name} {within}."
    return f"The app {', and '.join(faults)}. {proof} {' '.join(cures)}"


def _slip(slip: Slip, found: Feeding, numbers: Numbers, given: InputSpec) -> tuple[str, str]:
    """Returns what the app does, as a clause, and the sentence on what to change."""
    if slip in _FAULTS:
        return _FAULTS[slip]
    if slip is Slip.SWAPPED:
        if given.bgr:
            return "feeds RGB in place of BGR", "Give from_pixels ncnn::Mat::PIXEL_RGB2BGR, or PIXEL_BGR for OpenCV's."
        return "feeds BGR in place of RGB", "Give from_pixels ncnn::Mat::PIXEL_BGR2RGB for OpenCV's pixels."
    if slip is Slip.OTHER_FIT:
        fit = given.fit or FITS[0]
        return f"{_FITTED[found.fit]} the photo, where this run {_FITTED[fit]} it", _TO_FIT[fit]
    if slip is Slip.OTHER_RESIZING:
        if given.antialias:
            return "resizes without antialiasing", "Shrink the photo first, as by cv::resize with cv::INTER_AREA."
        return "antialiases as it resizes", "Use from_pixels_resize; or, if the model was trained so, give --antialias."
    mean, norm = map(float_list, numbers)
    cure = f"Call in.substract_mean_normalize(mean, norm) once, on 0..255, with mean = {mean} and norm = {norm}."
    if slip is Slip.OTHER_NUMBERS:
        mean, norm = (", ".join(dict.fromkeys(f"{x:.4g}" for x in values)) for values in found.numbers)
        return f"has other numbers than this run: a mean of {mean} and a norm of {norm}", cure
    if slip in (Slip.NO_NORM, Slip.NOT_NORMALISED) and not any(found.numbers[0]):
        return f"{_SCALES[slip]}, and feeds 0..255", cure
    return _SCALES[slip], cure
