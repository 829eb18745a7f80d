"""Lowers MatMul and Gemm."""

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import Unsupported, require
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor


@lowering("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@lowering("Gemm", since=7)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.rank and b.rank == 2, "A needs an axis, and B must be a matrix")
    if not a.is_float and (alpha % 1 or beta % 1):
        raise Unsupported("alpha and beta must be whole numbers for integer matrices")
    a = t.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    product = a @ (t.transpose(b, (1, 0)) if transB else b)
    shape = product.shape
    product = product.with_rank(3) * alpha  # Rank 3 is MATMUL's own, which saves a RESHAPE.
    if c is not None and beta:
        fits = t.broadcast_shape(c.shape, shape) == shape
        require(fits, f"C of shape {list(c.shape)} does not broadcast to the product")
        product += c * beta
    return product.reshape(*shape)
