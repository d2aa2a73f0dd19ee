"""Reads .npy, .npz and raw files, never unpickling them, and converts arrays to what a model takes."""

import warnings
from math import prod
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from ..formats.content import reading
from ..ir.tensor import MAX_RANK, Array, DType, Shape, format_shape
from ..model.graph import MAX_ELEMENTS
from ..support.errors import InputError
from ..support.phrases import listed

_NUMERIC = "biuf"
_BITS_OF_ONE = 0x3F800000  # of the float 1.0. No id or position is that large


def map_array(path: Path) -> Array:
    """A .npy file's array, mapped and not read, so that a header that lies costs no memory. Copy it to keep it."""
    with reading(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            dtype = read_header(file)[2]
            if dtype.kind in _NUMERIC:  # first, since mapping a type of zero bytes can crash NumPy
                return as_array(np.load(path, mmap_mode="r", allow_pickle=False), f"{path}: the array")
        except InputError:
            raise
        except Exception as error:  # the header is Python source, and its parser raises many types
            raise InputError(f"{path}: the .npy file is truncated or damaged. Save it again.") from error
    if dtype.hasobject:
        raise InputError(f"{path}: the array holds pickled objects, which are never loaded. Save one of numbers.")
    raise InputError(f"{path}: the array holds {dtype}, not real numbers.")


def archived_array(path: Path, name: str) -> Array:
    """The array of that name in an .npz file, or its only one."""
    try:
        with reading(path) as file, np.load(file, allow_pickle=False) as archive:
            if name not in archive.files and len(archive.files) != 1:
                raise InputError(f'{path}: there is no array "{name}". The file holds {listed(archive.files)}.')
            return as_array(archive[name if name in archive.files else archive.files[0]], f"{path}: the array")
    except InputError:
        raise
    except Exception as error:  # zipfile and NumPy raise many types
        raise InputError(f"{path}: this is no whole .npz file of numbers. Save it again.") from error


def raw_array(path: Path, shape: Shape, dtype: DType = DType.FLOAT) -> Array:
    """Reads a file without a header. For an input of integers, the file's size and values tell how it stores them."""
    with reading(path) as file:
        size, count = path.stat().st_size, prod(shape)
        widths = {4: "<f4"} if dtype is DType.FLOAT else {4: "<i4", 8: "<i8", dtype.numpy.itemsize: dtype.numpy.str}
        if size % count or size // count not in widths:
            needed = f"{format_shape(shape)} in {dtype.numpy} takes {dtype.numpy.itemsize * count:,}"
            raise InputError(f"{path}: the file has {size:,} bytes, but {needed}. Give its shape.")
        values = np.fromfile(file, widths[size // count]).reshape(shape)
    holds_floats = values.dtype == "<i4" and np.abs(values, dtype=np.int64).max() >= _BITS_OF_ONE
    return values.view("<f4") if holds_floats else values


def check_extents(shape: Shape, what: str) -> None:
    if not shape or min(shape) < 1:
        raise InputError(f"{what} is empty: its shape is {'x'.join(map(str, shape)) or '()'}.")
    if prod(shape) > MAX_ELEMENTS:
        raise InputError(f"{what} is too large: {format_shape(shape)} is past the limit of {MAX_ELEMENTS:,} values.")
    if len(shape) > MAX_RANK + 1:  # with a batch
        raise InputError(f"{what} has {len(shape)} axes, but ncnn has at most {MAX_RANK} axes, beside a batch of 1.")


def as_array(values: object, what: str) -> Array:
    try:
        array = np.atleast_1d(np.asarray(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} is not an array: {error}") from error
    if array.dtype.kind not in _NUMERIC:
        raise InputError(f"{what} holds {array.dtype}, not real numbers.")
    check_extents(array.shape, what)
    return array


def converted(array: Array, dtype: DType, what: str) -> Array:
    """By value, and without a copy if it is already right. Values that would not survive are refused."""
    if array.dtype == dtype.numpy:
        return np.ascontiguousarray(array)
    with np.errstate(all="ignore"):
        result = np.ascontiguousarray(array, dtype.numpy)
    lost = np.isinf(result) & np.isfinite(array) if dtype is DType.FLOAT else result != array
    if lost.any():
        wanted = "is past the range of fp32" if dtype is DType.FLOAT else f"is not an integer that fits {dtype}"
        raise InputError(f"{what} holds {array[lost][0]}, which {wanted}.")
    return result
