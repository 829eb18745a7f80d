"""Implements MATMUL and the Fourier transforms."""

import numpy as np

from tosa_tools.executor.kernels.common import integer
from tosa_tools.executor.kernels.packing import packer
from tosa_tools.executor.kernels.products import Factor, Product, for_blas
from tosa_tools.executor.kernels.registry import Kernel, kernel, wide_scratch
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.types import Array, DType


@kernel("MATMUL")
def _matmul(operator: Operator) -> Kernel:
    source, result = operator.inputs[0].dtype, operator.output.dtype
    if source is DType.FP32:
        dense = packer(operator.inputs[1], operator.kind, for_blas)
        return lambda a, b: for_blas(a) @ dense(b)
    left, right = Factor(source, integer(operator, 2)), Factor(source, integer(operator, 3))
    recipe = operator.kind, left, right, result
    packed = packer(operator.inputs[1], recipe, lambda b: Product(right.centered(b), left, result))

    def run(a: Array, b: Array) -> Array:
        product = packed(b)
        return product(left.centered(a, product.working)).astype(result.numpy, copy=False)

    return run


def _parts(signal: Array, spectrum: Array) -> tuple[Array, Array]:
    # Each result depends on every input of its image, which a fast transform can hide.
    spectrum[~np.isfinite(signal).all((1, 2))] = complex(np.nan, np.nan)
    return spectrum.real.astype(np.float32), spectrum.imag.astype(np.float32)


@kernel("FFT2D", scratch=lambda operator: 2 * wide_scratch(operator))
def _fft(operator: Operator) -> Kernel:
    inverse = operator.attributes["inverse"]

    def run(real: Array, imaginary: Array) -> tuple[Array, Array]:
        signal = real.astype(np.complex128)
        signal.imag = imaginary
        # TOSA scales neither direction.
        spectrum = np.fft.ifft2(signal, norm="forward") if inverse else np.fft.fft2(signal)
        return _parts(signal, spectrum)

    return run


@kernel("RFFT2D", scratch=wide_scratch)
def _real_fft(operator: Operator) -> Kernel:
    return lambda signal: _parts(signal, np.fft.rfft2(signal.astype(np.float64)))
