"""Writes named arrays as an .npz file."""

import zipfile
from collections.abc import Mapping

import numpy as np

from tosa_tools.files import PathLike, replacing
from tosa_tools.spec.types import Array, is_float


def write_npz(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Unlike np.savez, this takes any name (such as 'file') and gives the same bytes each time."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, savable(array), allow_pickle=False)


def savable(array: Array) -> Array:
    """The format has no name for bfloat16 or fp8, and float32 holds them exactly."""
    is_foreign = is_float(array.dtype) and not issubclass(array.dtype.type, np.floating)
    return array.astype(np.float32) if is_foreign else array
