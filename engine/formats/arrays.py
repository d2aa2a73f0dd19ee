"""Reads .npy files, never unpickling them, and converts arrays to what a model takes."""

import os
import warnings
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ..ir.tensor import MAX_RANK, Array, DType, Shape, format_shape
from ..model.graph import MAX_ELEMENTS
from ..support.errors import InputError
from .content import reading

_NUMERIC = "biuf"


@dataclass(frozen=True)
class StoredArray:
    """A .npy file's header, checked against the file's size before anything is allocated."""

    path: Path
    shape: Shape
    dtype: np.dtype[Any]
    is_fortran: bool
    offset: int

    @staticmethod
    def open(path: Path) -> "StoredArray":
        with reading(path) as file:
            try:
                with warnings.catch_warnings(action="ignore"):
                    is_first_version = npy.read_magic(file) == (1, 0)
                    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                    shape, is_fortran, dtype = read_header(file)
            except Exception as error:  # the header is Python source, and its parser raises many types
                raise InputError(f"{path}: the header of the .npy file is truncated or damaged.") from error
            offset, size = file.tell(), os.fstat(file.fileno()).st_size
        if dtype.hasobject:
            raise InputError(f"{path}: the array holds pickled objects, which are never loaded. Save one of numbers.")
        if dtype.kind not in _NUMERIC:
            raise InputError(f"{path}: the array holds {dtype}, not real numbers.")
        shape = tuple(map(int, shape)) or (1,)
        check_extents(shape, f"{path}: the array")
        if (needed := offset + prod(shape) * dtype.itemsize) > size:
            raise InputError(f"{path}: the file is truncated: it has {size:,} bytes, and its array needs {needed:,}.")
        return StoredArray(path, shape, dtype, is_fortran, offset)

    def read(self) -> Array:
        with reading(self.path) as file:
            values = np.fromfile(file, self.dtype, prod(self.shape), offset=self.offset)
        if values.size < prod(self.shape):
            raise InputError(f"{self.path}: the file changed while it was being read.")
        return values.reshape(self.shape, order="F" if self.is_fortran else "C")


def check_extents(shape: Shape, what: str) -> None:
    if not shape or min(shape) < 1:
        raise InputError(f"{what} is empty: its shape is {'x'.join(map(str, shape)) or '()'}.")
    if prod(shape) > MAX_ELEMENTS:
        raise InputError(f"{what} is too large: {format_shape(shape)} is past the limit of {MAX_ELEMENTS:,} values.")
    if len(shape) > MAX_RANK + 1:  # with a batch
        raise InputError(f"{what} has {len(shape)} axes; a blob has at most {MAX_RANK}.")


def as_array(values: object, what: str) -> Array:
    try:
        array = np.atleast_1d(np.asarray(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} is not an array: {error}") from error
    if array.dtype.kind not in _NUMERIC:
        raise InputError(f"{what} holds {array.dtype}, not real numbers.")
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
