"""A mean and a norm that were meant for another convention than ncnn's, (pixel − mean) × norm on 0..255."""

from dataclasses import replace

from .spec import InputSpec

_LEAST_DEVIATION, _MOST_INVERSE = 0.1, 10  # of pixels from 0 to 1


def mended(given: InputSpec) -> tuple[InputSpec, str] | None:
    """With the numbers that were probably meant, and a sentence that says why."""
    mean, norm, faults = given.mean, given.norm, []
    is_unit = bool(mean) and all(0 < value < 1 for value in mean)
    if is_unit:
        mean = tuple(255 * value for value in mean)
        faults.append("the mean seems to be for pixels from 0 to 1, as in PyTorch")
    if norm and min(norm) > _MOST_INVERSE:
        norm = tuple(1 / value for value in norm)
        faults.append("the norm seems to be a deviation, not its inverse")
    elif norm and (is_unit or len(set(norm)) > 1) and all(_LEAST_DEVIATION < value < 1 for value in norm):
        norm = tuple(1 / (255 * value) for value in norm)
        faults.append("the norm seems to be a deviation, not its inverse")
    elif is_unit and min(norm, default=1) >= 1:
        norm = tuple(value / 255 for value in norm or (1,))
    if not faults:
        return None
    mean, norm = (tuple(float(f"{value:.6g}") for value in values) for values in (mean, norm))
    return replace(given, mean=mean, norm=norm), f"Pixels go from 0 to 255 here, but {', and '.join(faults)}."
