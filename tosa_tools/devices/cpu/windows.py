"""Describes the operators that a kernel computes pixel by pixel: products, pools and RESIZE."""

from dataclasses import dataclass

from tosa_tools.devices.cpu.library import SUFFIXES
from tosa_tools.ir.graph import Operator
from tosa_tools.spec.declaration import Trait

KERNELS = {
    "CONV2D": "convolve",
    "CONV3D": "convolve",
    "DEPTHWISE_CONV2D": "convolve_depthwise",
    "TRANSPOSE_CONV2D": "convolve_transposed",
    "MATMUL": "multiply_row",
    "AVG_POOL2D": "pool_average",
    "MAX_POOL2D": "pool_maximum",
    "RESIZE": "resize",
}
_SLIDING = "CONV2D", "DEPTHWISE_CONV2D", "AVG_POOL2D", "MAX_POOL2D"


@dataclass(frozen=True)
class Axis:
    """Has the fields of `axis_t`."""

    input: int = 1
    output: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def _braced(*fields: object) -> str:
    return "{" + ", ".join(map(str, fields)) + "}"


def _axes(operator: Operator) -> list[Axis]:
    """Return the depth, the height and the width."""
    x, y, about = operator.inputs[0].shape, operator.output.shape, operator.attributes
    if operator.kind == "MATMUL":
        return [Axis(), Axis(x[1], y[1]), Axis()]
    kernel = about.get("kernel") or operator.inputs[1].shape[operator.kind != "DEPTHWISE_CONV2D" :]
    pads, gaps = about.get("pad") or about["out_pad"], about.get("dilation", (1, 1))
    found = zip(x[1:-1], y[1:-1], kernel, about["stride"], gaps, pads[::2], strict=False)
    return [Axis(), *(Axis(*fields) for fields in found)][-3:]


def sliding_rows(operator: Operator) -> Axis | None:
    """Return the height, if each row of the result needs only some rows of one picture."""
    return (
        _axes(operator)[1] if operator.kind in _SLIDING and operator.output.shape[0] == 1 else None
    )


def kernel_name(operator: Operator) -> str:
    name, dtype = KERNELS[operator.kind], operator.inputs[0].dtype
    if dtype.is_float and operator.attributes.get("nan_mode") == "IGNORE":
        return f"{name}_ignoring_nan"
    mode = f"_{operator.attributes['mode'].lower()}" if operator.kind == "RESIZE" else ""
    return f"{name}{mode}_{SUFFIXES[dtype]}"


def table_of(operator: Operator, held_rows: int | None) -> tuple[str, str]:
    """Return the type and the initialiser of the table that the kernel is given."""
    x, y = operator.inputs[0].shape, operator.output.shape
    if operator.kind == "RESIZE":
        scale, offset = operator.setting(1).tolist(), operator.setting(2).tolist()
        sides = (_braced(x[1 + i], y[1 + i], *scale[2 * i : 2 * i + 2], offset[i]) for i in (0, 1))
        return "resize_t", _braced(*sides, x[-1])
    axes = _axes(operator)
    has_biases = operator.has(Trait.CONVOLUTION) and operator.inputs[2].size > 1
    zeros = (
        [0, 0]
        if operator.kind == "MAX_POOL2D"
        else [int(operator.setting(i).item()) for i in (-2, -1)]
    )
    rest = held_rows or axes[1].input, x[-1], y[-1], int(has_biases), *zeros
    return "window_t", _braced(*(_braced(*vars(axis).values()) for axis in axes), *rest)
