"""Notices real inputs that lie beyond what a quantised file's input can hold."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from tosa_tools.data.samples import Sample, Samples
from tosa_tools.ir.quant_params import QuantParams, Range
from tosa_tools.runtime.io_params import input_params
from tosa_tools.runtime.ports import Signature
from tosa_tools.spec.types import Array


class Clipping:
    def __init__(self, signatures: Iterable[Signature]) -> None:
        self._params: dict[str, QuantParams] = {
            port.name: params
            for signature in signatures
            for port in signature.inputs
            if (params := input_params(port, signature.graph)) and port.value.size
        }
        self._samples, self._seen = Counter[str](), dict[str, Range]()

    def add(self, inputs: Mapping[str, Array]) -> bool:
        """Count one sample, and return whether any of it is clipped by more than a step."""
        is_clipped = False
        for name in self._params.keys() & inputs.keys():
            if not self._params[name].covers(seen := Range.of_finite(inputs[name])):
                self._samples[name] += 1
                self._seen[name], is_clipped = self._seen.get(name, seen).joined(seen), True
        return is_clipped

    def clipped(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Return the inputs as far as the file can hold them."""
        return {
            name: x.clip(*params.range).astype(x.dtype) if (params := self._params.get(name)) else x
            for name, x in inputs.items()
        }

    def warnings(self, samples: int) -> Iterator[str]:
        for name, params in self._params.items():
            if count := self._samples[name]:
                seen, held = self._seen[name], params.range
                yield (
                    f"input '{name}' is clipped in {count} of {samples} samples: they go from "
                    f"{seen.low:.4g} to {seen.high:.4g}, and the file holds {held.low:.4g} to "
                    f"{held.high:.4g}; check the data's scale, or calibrate on such data"
                )


def within_range(samples: Samples, clipping: Clipping, spoiled: Collection[str]) -> Samples:
    """Clip the samples, and leave out those that this spoils, unless that is all of them.

    Far beyond the calibrated range every layer saturates, which says nothing of the conversion.
    """
    count = sum(sample.name not in spoiled for sample in samples) if spoiled else len(samples)

    def read() -> Iterator[Sample]:
        kept = (sample for sample in samples if not count or sample.name not in spoiled)
        return (Sample(sample.name, clipping.clipped(sample.arrays)) for sample in kept)

    return replace(samples, count=count or len(samples), read=read)
