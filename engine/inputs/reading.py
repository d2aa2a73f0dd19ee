"""What a model is fed: images, arrays or made-up values, and the shapes that follow from them."""

import io
from collections.abc import Container, Iterable, Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np

from ..formats.content import IMAGE, NPY, ZIP, FileKind, read_head, recognise
from ..ir.tensor import MAX_RANK, Array, DType, Shape, format_shape
from ..model.graph import Model
from ..model.guess import takes_picture
from ..model.preprocessing import mended
from ..model.shapes import EMPTY, caches, declared_shapes, fits, infer, input_type, integer_reader, looks_like_hwc
from ..model.spec import RAW_SUFFIXES, InputSpec, no_such_input, specs_by_blob
from ..model.states import states
from ..support.errors import InputError, Problem, Severity
from ..support.host import available_bytes
from ..support.phrases import listed
from . import made_up
from .arrays import archived_array, as_array, check_extents, converted, map_array, raw_array
from .assumed import Assumed, assume
from .images import MODES, image_size, read_image
from .scale import PROBE_SIDE, wrong_scale

_MOST_TRIES = 8  # inputs whose leading 1 is tried alone as a batch
_SURELY_FREE = 32 << 20  # asking the system takes as long as reading a small photo


def input_shapes(model: Model, specs: Iterable[InputSpec]) -> dict[str, Shape]:
    """Those that can be known: the given shape, else the array's, else the model's, else an assumed one."""
    return shapes_and_assumption(model, specs)[0]


def shapes_and_assumption(model: Model, specs: Iterable[InputSpec]) -> tuple[dict[str, Shape], Assumed]:
    """Returns the `input_shapes`, and which of them were assumed and why."""
    known, assumed = _known_and_assumed(model, specs_by_blob(model, specs))
    shapes = known | assumed.shapes
    return {blob: shapes[blob] for blob in model.inputs if blob in shapes}, assumed


def read_inputs(
    model: Model,
    specs: Iterable[InputSpec],
    needed: Iterable[str] | None = None,
    shapes: Mapping[str, Shape] | None = None,
) -> dict[str, Array]:
    """The values of the inputs among `needed`, by default of all. `shapes` are their `input_shapes`, if known."""
    by_blob = specs_by_blob(model, specs)
    shapes = shapes or input_shapes(model, by_blob.values())
    wanted = set(model.inputs if needed is None else needed)
    blobs = [blob for blob in model.inputs if blob in wanted]
    if unknown := [blob for blob in blobs if blob not in shapes]:
        example = f"{unknown[0]}=CxHxW" if len(model.inputs) > 1 else "CxHxW"
        raise InputError(
            f"{model.path}: the model declares no shape for input {listed(unknown)}, and its layers imply none. "
            f"Give a shape, as in --shape {example}, or an image or a .npy file."
        )
    size = sum(4 * prod(shapes[blob]) for blob in blobs)
    shortage = InputError(f"The inputs need {size / 2**30:,.1f} GiB of memory, which is more than there is.")
    if size > _SURELY_FREE and size > available_bytes():
        raise shortage
    zeros = _left_at_zero(model, by_blob, shapes)
    try:
        return {
            blob: np.zeros(shapes[blob], input_type(model, blob).numpy)
            if blob in zeros
            else _read(model, blob, by_blob[blob], shapes[blob])
            for blob in blobs
        }
    except MemoryError:
        raise shortage from None


def _left_at_zero(model: Model, specs: Mapping[str, InputSpec], shapes: Mapping[str, Shape]) -> list[str]:
    """Returns the states for which the user gave neither values nor a seed."""
    unset = {blob for blob, spec in specs.items() if spec.is_made_up and spec.seed is None}
    return [blob for blob in states(model, shapes) if blob in unset] if unset else []


def shape_key(specs: Iterable[InputSpec], declared: Container[str]) -> object:
    """A cache key for `input_shapes`, which is slow. `declared` are the inputs whose shapes the model gives."""

    def own_shape(spec: InputSpec) -> object:
        if (stored := _stored_array(spec)) is not None:
            return stored.shape
        tells = not (spec.shape or spec.blob in declared) and is_image(spec)
        return image_size(Path(str(spec.file))) if tells else None

    return tuple((spec.blob, spec.shape, own_shape(spec)) for spec in specs)


def is_image(spec: InputSpec) -> bool:
    return bool(spec.file) and not _is_raw(spec) and _kind(spec) not in (NPY, ZIP)


def input_warnings(
    model: Model, specs: Iterable[InputSpec], shapes: Mapping[str, Shape] | None = None
) -> list[Problem]:
    """Where an array is taken in a way that ncnn would not take it, or the preprocessing cannot be what is meant."""
    by_blob = specs_by_blob(model, specs)
    shapes, problems = shapes or input_shapes(model, by_blob.values()), []
    for blob, spec in by_blob.items():
        unused = [name for name in ("mean", "norm", "bgr", "fit", "antialias") if getattr(spec, name)]
        if spec.file and unused and not any(map(is_image, by_blob.values())):
            message = f"An array is fed as it is, without {', '.join(f'--{name}' for name in unused)}."
            problems.append(Problem(Severity.WARNING, spec.file, message, "Those apply only to images."))
        elif (is_image(spec) or spec.is_made_up) and (mend := mended(spec)):
            meant, why = mend
            flags = (f"--{x} {','.join(map(str, getattr(meant, x)))}" for x in ("mean", "norm") if getattr(meant, x))
            problems.append(Problem(Severity.WARNING, str(model.path), why, f"Did you mean {' '.join(flags)}?"))
        elif is_image(spec) and blob in shapes:
            problems += _scale_warnings(model, spec, shapes[blob])
        if (stored := _stored_array(spec)) is not None:
            file, dtype = str(spec.file), input_type(model, blob).numpy
            if len(stored.shape) > len(shapes[blob]):
                message = f'The batch axis of {format_shape(stored.shape)} is dropped for input "{blob}".'
                problems.append(Problem(Severity.WARNING, file, message, "ncnn takes blobs without one."))
            if stored.dtype != dtype:
                message = f'The {stored.dtype} values are converted to {dtype} for input "{blob}".'
                problems.append(Problem(Severity.WARNING, file, message, "ncnn does not convert them."))
    if zeros := [blob for blob in _left_at_zero(model, by_blob, shapes) if shapes.get(blob, EMPTY) != EMPTY]:
        message = f"The state starts at zero: {listed(zeros, 4)}."
        problems.append(Problem(Severity.WARNING, str(model.path), message, "Give an array to go on from another."))
    return list(dict.fromkeys(problems))


def _scale_warnings(model: Model, spec: InputSpec, shape: Shape) -> list[Problem]:
    """Warns of photos on the wrong scale. A made-up picture stands in for them, since a photo may be flat or dark."""
    if model.weights_path is None or (model.metadata and model.metadata.task) or shape[:-2] not in ((1,), (3,), (4,)):
        return []
    if found := wrong_scale(model, spec, made_up.picture("", (shape[0], PROBE_SIDE, PROBE_SIDE))):
        advice = f"Give your app's mean and norm, likely --norm {found[1]}."
        return [Problem(Severity.WARNING, str(model.path), found[0], advice)]
    return []


def conform(model: Model, blob: str, array: object, shape: Shape | None = None) -> Array:
    """A caller's array as the model takes it: contiguous, of the input's type, and without a batch axis of 1."""
    if blob not in model.inputs:
        raise no_such_input(model, blob)
    if getattr(array, "size", None) == 0 and shape in (None, EMPTY) and blob in caches(model):
        return np.empty(EMPTY, np.float32)
    what = f'The array for input "{blob}"'
    values = as_array(array, what)
    shape = without_batch(model, {blob: values.shape})[blob] if shape is None else tuple(shape)
    _check_match(values.shape, shape, what)
    return converted(values.reshape(shape), input_type(model, blob), what)


def in_memory(blob: str, values: Array) -> InputSpec:
    file = io.BytesIO()
    np.save(file, values, allow_pickle=False)
    return InputSpec(blob, shape=values.shape, npy=file.getvalue())


def without_batch(model: Model, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Drops a leading 1 where it is a batch, which the graph has to tell, since 1x3x8x8 is also a blob of rank 4.

    A batch other than 1 is refused.
    """
    if empty := {blob for blob, shape in shapes.items() if 0 in shape} & caches(model):
        return without_batch(model, {x: shapes[x] for x in shapes if x not in empty}) | dict.fromkeys(empty, EMPTY)
    for blob, shape in shapes.items():
        if blob not in model.inputs:
            raise no_such_input(model, blob)
        check_extents(shape, f'Input "{blob}"')
    declared = declared_shapes(model)
    best = dict(shapes)
    for blob, shape in shapes.items():
        rank = len(declared.get(blob, ())) or (3 if len(shape) == MAX_RANK and takes_picture(model, blob) else 0)
        if len(shape) > MAX_RANK or (shape[0] == 1 and len(shape) - 1 == rank > 0):
            best[blob] = _one_sample(blob, shape)
    doubtful = [blob for blob, shape in best.items() if shape == shapes[blob] and len(shape) > 1]
    if not doubtful or fits(model, declared | best):
        return best

    def progress(dropped: Sequence[str]) -> tuple[bool, int]:
        inference = infer(model, declared | best | {blob: best[blob][1:] for blob in dropped})
        return not inference.problems, len(inference.shapes)

    ones = [blob for blob in doubtful if best[blob][0] == 1]
    images = [blob for blob in doubtful if len(best[blob]) == MAX_RANK]
    # In a tie the first wins, so a failing 1xHxWx3 is still explained as an image in HWC order.
    choices = [[blob for blob in images if blob in ones], [], ones, images, *([blob] for blob in ones[:_MOST_TRIES])]
    return best | {blob: _one_sample(blob, best[blob]) for blob in max(choices, key=progress)}


def _one_sample(blob: str, shape: Shape) -> Shape:
    if shape[0] != 1:
        raise InputError(
            f'Input "{blob}" has a batch of {shape[0]} ({format_shape(shape)}), and only a batch of 1 is supported. '
            f"Give one sample, {format_shape(shape[1:])}."
        )
    return shape[1:]


def _check_match(found: Shape, shape: Shape, what: str) -> None:
    if found in (shape, (1, *shape)):
        return
    advice = ""
    if found[1:] == shape:
        advice = f" It is a batch of {found[0]}, and only a batch of 1 is supported."
    elif looks_like_hwc(found[-3:]) and (found[-1], *found[-3:-1]) == shape:
        advice = " It seems to be in HWC order: put the channels first."
    raise InputError(f"{what} has shape {format_shape(found)}, not {format_shape(shape)}.{advice}")


def _stored_array(spec: InputSpec) -> Array | None:
    """From a file that also tells its shape."""
    path, kind = Path(spec.file or ""), _kind(spec)
    return map_array(path) if kind is NPY else archived_array(path, spec.blob) if kind is ZIP else None


def _is_raw(spec: InputSpec) -> bool:
    """Raw values may start with any bytes, so the name decides."""
    return str(spec.file).lower().endswith(RAW_SUFFIXES) and _kind(spec) not in (NPY, IMAGE)


def _kind(spec: InputSpec) -> FileKind | None:
    return recognise(read_head(Path(spec.file))) if spec.file else None


def _known_and_assumed(model: Model, specs: Mapping[str, InputSpec]) -> tuple[dict[str, Shape], Assumed]:
    arrays = {blob: stored for blob, spec in specs.items() if (stored := _stored_array(spec)) is not None}
    given = {blob: stored.shape for blob, stored in arrays.items()}
    given |= {blob: tuple(spec.shape) for blob, spec in specs.items() if spec.shape}
    declared, sized = declared_shapes(model), {}
    for blob, spec in specs.items():
        if blob not in (*given, *declared) and _is_raw(spec) and input_type(model, blob) is DType.INT32:
            given[blob] = (max(Path(str(spec.file)).stat().st_size // 4, 1),)  # a row of tokens
    for blob, shape in list(given.items()):
        if len(shape) == 2 and blob in arrays:
            given[blob] = arrays[blob].shape if arrays[blob].shape[-2:] == shape else shape
        elif len(shape) == 2 and len(own := declared.get(blob, ())) == 3 and own[0] > 1 and own[1] > 1:
            given[blob] = own[0], *shape
        elif len(shape) == 2 and takes_picture(model, blob) and not fits(model, declared | given):
            sized[blob] = shape[0], shape[1]
    shapes = declared | without_batch(model, {blob: shape for blob, shape in given.items() if blob not in sized})
    for blob, stored in arrays.items():
        _check_match(stored.shape, shapes[blob], f'{specs[blob].file}: the array for input "{blob}"')
    shapeless = {blob: spec for blob, spec in specs.items() if blob not in (*shapes, *sized)}
    photos = {blob: image_size(Path(str(spec.file))) for blob, spec in shapeless.items() if is_image(spec)}
    known = {blob: shape for blob, shape in shapes.items() if blob not in sized}
    return known, assume(model, known, sized, photos)


def _read(model: Model, blob: str, spec: InputSpec, shape: Shape) -> Array:
    if spec.npy and not spec.file:
        return conform(model, blob, _unpacked(spec), shape)
    if not spec.file:
        if not spec.makes_picture(shape) or integer_reader(model, blob):
            return made_up.noise(model, blob, spec.seed or 0, shape)
        levels = made_up.picture(blob, shape)
        return _normalised(levels, made_up.plausible(model, spec, levels), "The made-up picture")
    stored = raw_array(Path(spec.file), shape, input_type(model, blob)) if _is_raw(spec) else _stored_array(spec)
    values = read_picture(Path(spec.file), spec, shape) if stored is None else stored.copy()
    return converted(values.reshape(shape), input_type(model, blob), f'{spec.file}: the array for input "{blob}"')


def _unpacked(spec: InputSpec) -> object:
    try:
        return np.load(io.BytesIO(spec.npy), allow_pickle=False)
    except Exception as error:  # a report may be damaged, and NumPy raises many types
        raise InputError(f'The array that the report holds for input "{spec.blob}" is damaged.') from error


def read_picture(path: Path, spec: InputSpec, shape: Shape) -> Array:
    check_extents(shape, f'Input "{spec.blob}"')
    blob = spec.blob
    channels = shape[0] if len(shape) == 3 else 1
    if len(shape) not in (2, 3) or channels not in MODES:
        advice = " Put the channels first." if looks_like_hwc(shape) else ""
        raise InputError(
            f'{path}: an image gives 1, 3 or 4 channels (CxHxW), but input "{blob}" is {format_shape(shape)}.{advice}'
        )
    pixels = read_image(path, (channels, *shape[-2:]), spec.fit, spec.antialias)
    return _normalised(pixels, spec, f"{path}: the image").reshape(shape)


def _normalised(pixels: Array, spec: InputSpec, what: str) -> Array:
    channels = len(pixels)
    for name, values in (("mean", spec.mean), ("norm", spec.norm)):
        if len(values) not in (0, 1, channels) or not np.isfinite(values).all():
            raise InputError(
                f'The {name} for input "{spec.blob}" takes one finite value, or one a channel ({channels}).'
            )
    if spec.bgr and channels > 1:
        pixels[[0, 2]] = pixels[[2, 0]]
    mean, norm = (np.reshape(values, (-1, 1, 1)) for values in (spec.mean or 0, spec.norm or 1))
    for level in (0.0, 255.0):  # refuses what fp32 cannot hold
        converted((level - mean) * norm, DType.FLOAT, what)
    pixels -= mean.astype(np.float32)
    pixels *= norm.astype(np.float32)
    return pixels
