"""Blobs as a .npz file."""

import zipfile
from collections.abc import Mapping

import numpy as np

from ...ir.tensor import Array
from ...support.files import StrPath, replacing


def write_arrays(path: StrPath, arrays: Mapping[str, Array]) -> None:
    # np.savez takes the names as keywords, and so fails on a blob called "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values, allow_pickle=False)
