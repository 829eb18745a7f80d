"""Writes named arrays as an .npz file, or one array as an .npy file."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np

from tosa_tools.spec.types import Array, is_float
from tosa_tools.support.files import PathLike, replacing


def write_npz(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Write arrays to an .npz file.

    Unlike np.savez, this takes any name (such as 'file') and gives the same bytes each time.
    """
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, savable(array), allow_pickle=False)


def write_npy(path: PathLike, array: Array) -> None:
    content = io.BytesIO()  # numpy asks a real file for its position, which a pipe has not.
    np.save(content, savable(array), allow_pickle=False)
    with replacing(path) as file:
        file.write(content.getbuffer())


def savable(array: Array) -> Array:
    """Widen bfloat16 and fp8 to float32, which is exact, because .npy has no name for them."""
    is_foreign = is_float(array.dtype) and not issubclass(array.dtype.type, np.floating)
    return array.astype(np.float32) if is_foreign else array
