"""Reads inputs for a TOSA file that may be real values or stored ones, in either layout."""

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
