"""Reads inputs for a TOSA file: real values or stored ones, in either layout."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tosa_tools.data.coercion import Expected
from tosa_tools.data.reader import Sources, read_samples
from tosa_tools.data.samples import Sample, Samples, Settings
from tosa_tools.runtime.ports import Signature


def read_in_any_form(
    signature: Signature,
    expected: Sequence[Expected],
    inputs: Sources,
    optional: Collection[str],
    recorded: Settings,
    stored_first: bool = False,
) -> Samples:
    """Return real values. Where data fits both forms, `stored_first` decides."""
    ports = {port.name: port for port in signature.inputs if port.name not in signature.constants}
    forms = [ports[x.name].in_any_form(stored_first) if x.name in ports else x for x in expected]
    samples = read_samples(forms, inputs, optional, recorded=recorded)

    def read() -> Iterator[Sample]:
        for sample in samples:
            real = {n: ports[n].from_any_form(x, stored_first) for n, x in sample.arrays.items()}
            yield replace(sample, arrays=real)

    return replace(samples, read=read)


def as_raw_data(
    signature: Signature, samples: Samples, may_clip: bool, is_quantized: bool
) -> Samples:
    """Round the values of an input that takes pixels or PCM, since nothing else can reach it."""
    ports = [x for x in signature.inputs if x.encoding.pixels or (x.params and not is_quantized)]

    def read() -> Iterator[Sample]:
        for sample in samples:
            arrays = dict(sample.arrays)
            for port in (port for port in ports if port.name in arrays):
                if not may_clip:
                    port.check_pixels(arrays[port.name], sample.name)
                arrays[port.name] = port.decode(port.encode(arrays[port.name])).astype(
                    port.real_dtype
                )
            yield replace(sample, arrays=arrays)

    return replace(samples, read=read) if ports else samples
