"""Says what goes wrong under Vulkan. The converter and the validator share it."""

from collections.abc import Sequence

from tosa_tools.ir.graph import Operator, Value


def faulty_strides(operator: Operator) -> list[int]:
    """List a TRANSPOSE_CONV2D's strides that are no power of two.

    Under Arm's emulation layer, NVIDIA's driver gives wrong results with these.
    """
    strides = operator.attributes["stride"] if operator.kind == "TRANSPOSE_CONV2D" else ()
    return [stride for stride in strides if stride & (stride - 1)]


def repeated_outputs(outputs: Sequence[tuple[str, Value]]) -> list[int]:
    """List the positions of the outputs that are an earlier output's result under another name.

    model-converter removes IDENTITY, and Arm's emulation layer then writes only one of the two.
    """
    first_names: dict[Value, str] = {}
    repeated = []
    for index, (name, value) in enumerate(outputs):
        while (identity := value.made_by("IDENTITY")) and not identity.is_stateful:
            value = identity.inputs[0]
        is_computed = value.producer is not None and value.data is None
        if is_computed and first_names.setdefault(value, name) != name:
            repeated.append(index)
    return repeated
