"""Holds the NPU's memory, and knows which of its bytes have been written."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tosa_tools.devices.ethos_u.simulator.commands import Transfer
from tosa_tools.devices.ethos_u.simulator.layout import CONSTANTS, FeatureMap, region_name
from tosa_tools.devices.ethos_u.simulator.traps import TrapError, unknown
from tosa_tools.spec.types import Array


class _View(NamedTuple):
    place: tuple[slice, slice, slice]
    values: Array
    unwritten: Array  # An element is not zero if any of its bytes is unwritten.


def check_access(x: FeatureMap, region_bytes: Mapping[int, int], is_write: bool) -> None:
    size, where = region_bytes.get(x.region, 0), region_name(x.region)
    if is_write and x.region == CONSTANTS:
        raise TrapError("writes to the constants")
    if x.extent and not (x.extent.start >= 0 and x.extent.stop <= size):
        verb, (first, last) = "writes" if is_write else "reads", (x.extent[0], x.extent[-1])
        raise TrapError(f"{verb} bytes {first:,} to {last:,} of {where}, which has {size:,}")


class Memory:
    """Every feature map that it is given must have passed `check_access`."""

    def __init__(self, region_bytes: Mapping[int, int], constants: memoryview) -> None:
        self._bytes = {region: np.zeros(size, np.uint8) for region, size in region_bytes.items()}
        self._unwritten = {region: np.zeros_like(x) for region, x in self._bytes.items()}
        self._bytes[CONSTANTS] = np.frombuffer(constants, np.uint8)
        self._views: dict[FeatureMap, list[_View]] = {}

    def forget(self) -> None:
        """Count all but the constants as unwritten."""
        for region, flags in self._unwritten.items():
            if region != CONSTANTS:
                flags.fill(1)

    def _views_of(self, x: FeatureMap) -> list[_View]:
        if (views := self._views.get(x)) is None:
            views = self._views[x] = [
                _View(
                    place,
                    np.ndarray(shape, x.dtype, self._bytes[x.region], address, strides),
                    np.ndarray(shape, x.dtype, self._unwritten[x.region], address, strides),
                )
                for place, address, shape, strides in x.parts
            ]
        return views

    def is_written(self, x: FeatureMap) -> bool:
        if x.region == CONSTANTS:
            return True
        return not any(np.count_nonzero(view.unwritten) for view in self._views_of(x))

    def read(self, x: FeatureMap, dtype: type[Any] | np.dtype[Any] = np.int64) -> Array:
        if not self.is_written(x):
            raise TrapError(
                f"reads bytes of {region_name(x.region)} that were never written, "
                f"between {x.extent[0]:,} and {x.extent[-1]:,}"
            )
        views = self._views_of(x)
        if len(views) == 1:
            return views[0].values.astype(dtype, order="C").reshape(x.size)
        result = np.empty(x.size, dtype)
        for place, values, _ in views:
            result[place].reshape(values.shape)[...] = values
        return result

    def read_bytes(self, x: FeatureMap) -> bytes:
        return self.read(x, x.dtype).tobytes()

    def write(self, x: FeatureMap, array: Array) -> None:
        for place, values, unwritten in self._views_of(x):
            values[...] = array[place].reshape(values.shape)
            unwritten.fill(0)

    def spoil(self, x: FeatureMap) -> None:
        """Count these bytes as unwritten."""
        for view in self._views_of(x):
            view.unwritten.fill(1)

    def transfer(self, transfer: Transfer) -> None:
        """Copy bytes, whether they were written or not."""
        (source,), (destination,) = map(self._views_of, (transfer.source, transfer.destination))
        taken: Any = ...
        given: Any = ...
        if transfer.indices:
            rows = self.read(transfer.indices)[:, 0]
            count = (transfer.destination if transfer.scatters else transfer.source).size[1]
            if rows.min() < 0 or rows.max() >= count:
                raise unknown(f"has an index outside 0 to {count - 1}")
            chosen = np.arange(len(rows))[:, None], rows
            taken, given = (taken, chosen) if transfer.scatters else (chosen, given)
        destination.values[given] = source.values[taken]
        destination.unwritten[given] = source.unwritten[taken]
