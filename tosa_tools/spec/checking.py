"""Applies an operator's declaration to one use of it, for the builder and the validator alike."""

from collections.abc import Sequence
from functools import lru_cache

from tosa_tools.spec.declaration import BY_RULE, Call, Operand, OperatorSpec, Tensor
from tosa_tools.spec.profiles import Need
from tosa_tools.spec.types import DType, Shape
from tosa_tools.support.diagnostics import Code

_ENUMS = {
    "nan_mode": ("PROPAGATE", "IGNORE"),
    "mode": ("NEAREST", "BILINEAR"),
    "rounding_mode": ("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"),
    "acc_type": ("INT32", "INT48", "FP16", "FP32"),
}


def check(spec: OperatorSpec, call: Call, outputs: Sequence[Tensor]) -> None:
    """Record in `call` every error of an operator whose outputs are already declared."""
    if spec.free_form:
        call.needs.extend(spec.types.rows.values())
        spec.rule(call)
        return
    inputs_fit = check_count(spec, call)
    if len(outputs) != len(spec.outputs):
        call.fail(Code.OPERAND_COUNT, f"has {len(outputs)} outputs, but needs {len(spec.outputs)}")
        return
    if not inputs_fit:
        return
    check_types(spec, call, [output.dtype for output in outputs], outputs)
    expected = infer_shape(spec, call)
    for operand, output in zip(spec.outputs, outputs, strict=True):
        if _check_rank(call, operand, output) and expected not in (None, output.shape):
            call.fail(
                Code.OUTPUT_SHAPE,
                f"{operand.name} has shape {list(output.shape)}, "
                f"but the operands give {list(expected or ())}",
                output,
            )


def check_count(spec: OperatorSpec, call: Call) -> bool:
    count = len(call.inputs)
    if count >= 1 if spec.variadic else count == len(spec.inputs):
        return True
    names = ", ".join(operand.name for operand in spec.inputs) or "none"
    wanted = "at least 1" if spec.variadic else f"{len(spec.inputs)} ({names})"
    call.fail(Code.OPERAND_COUNT, f"has {count} inputs, but needs {wanted}")
    return False


def infer_shape(spec: OperatorSpec, call: Call) -> Shape | None:
    """Check ranks and attributes, then run the operator's rule to get its output shape.

    Return None without running the rule if the operands are too malformed for it.
    """
    sound = True
    for operand, tensor in zip(spec.operands(len(call.inputs)), call.inputs, strict=True):
        sound &= _check_rank(call, operand, tensor)
        if (operand.type == DType.SHAPE) != (tensor.dtype is DType.SHAPE):
            sound = False
    for name in spec.attributes:
        value = call.attributes.get(name)
        if value is None:
            call.fail(Code.ATTRIBUTE, f"attribute {name} is missing")
            sound = False
        elif name in _ENUMS and value not in _ENUMS[name]:
            call.fail(Code.BAD_ENUM, f"{name} is {value}; allowed: {', '.join(_ENUMS[name])}")
    return spec.rule(call) if sound else None


def _check_rank(call: Call, operand: Operand, tensor: Tensor) -> bool:
    rank = len(tensor.shape)
    if rank < operand.min_rank or operand.rank not in (None, rank):
        wanted = f"at least {operand.min_rank}" if operand.rank is None else operand.rank
        call.fail(Code.RANK, f"{operand.name} has rank {rank}, but needs rank {wanted}", tensor)
        return False
    if operand.single and tensor.shape != (1,):
        call.fail(Code.SHAPE, f"{operand.name} has shape {list(tensor.shape)}, not [1]", tensor)
        return False
    return True


def check_types(
    spec: OperatorSpec, call: Call, results: Sequence[DType], outputs: Sequence[Tensor] = ()
) -> None:
    dtypes = (*(tensor.dtype for tensor in call.inputs), *results)
    wanted, problems = _match_row(spec, dtypes, _bound_attributes(spec, call))
    if wanted:
        call.needs.append(wanted)
    tensors = [*call.inputs, *outputs]
    for message, index in problems:
        call.fail(Code.DTYPE, message, tensors[index] if index < len(tensors) else None)


def result_type(spec: OperatorSpec, call: Call) -> DType:
    """Return the output type of the first supported type combination that fits the inputs."""
    dtypes = tuple(tensor.dtype for tensor in call.inputs)
    return _first_result(spec, dtypes, _bound_attributes(spec, call))


def _bound_attributes(spec: OperatorSpec, call: Call) -> tuple[tuple[str, str], ...]:
    columns = spec.types.columns
    return tuple(
        (name, str(call.attributes.get(name))) for name in spec.attributes if name in columns
    )


@lru_cache(maxsize=4096)
def _first_result(
    spec: OperatorSpec, dtypes: tuple[DType, ...], attributes: tuple[tuple[str, str], ...]
) -> DType:
    operands = spec.operands(len(dtypes))
    bound = dict(attributes) | {o.type: t for o, t in zip(operands, dtypes, strict=True)}
    column = spec.outputs[0].type
    for row in spec.types.rows:
        cells = dict(zip(spec.types.columns, row, strict=True))
        if all(bound.get(key, cell) == cell for key, cell in cells.items()):
            return DType(cells.get(column, column))
    return dtypes[0]


@lru_cache(maxsize=4096)
def _match_row(
    spec: OperatorSpec, dtypes: tuple[DType, ...], attributes: tuple[tuple[str, str], ...]
) -> tuple[Need | None, tuple[tuple[str, int], ...]]:
    """Return the features that these types need, and each type error with its operand's index."""
    operands = spec.operands(len(dtypes) - len(spec.outputs)) + spec.outputs
    bound, owners, problems = dict(attributes), {key: key for key, _ in attributes}, []
    for index, (operand, dtype) in enumerate(zip(operands, dtypes, strict=True)):
        if operand.type not in spec.types.columns:
            if operand.type not in (dtype, BY_RULE):
                problems.append((f"{operand.name} is {dtype}, but must be {operand.type}", index))
        elif (first := bound.setdefault(operand.type, dtype)) != dtype:
            like = f"{first} like {owners[operand.type]}"
            problems.append((f"{operand.name} is {dtype}, but must be {like}", index))
        else:
            owners.setdefault(operand.type, operand.name)
    wanted = spec.types.rows.get(tuple(bound[column] for column in spec.types.columns))
    if wanted is None:
        found = ", ".join(f"{owners[column]} {bound[column]}" for column in spec.types.columns)
        problems.append((f"{found} is not supported", 0))
    if problems:
        message, index = problems.pop()
        problems.append((f"{message}; {_list_rows(spec, owners)}", index))
    return wanted, tuple(problems)


def _list_rows(spec: OperatorSpec, owners: dict[str, str]) -> str:
    """List the supported type combinations, each written as 'inputs -> output'."""
    output, columns = spec.outputs[0], spec.types.columns
    given = [column for column in columns if owners[column] != output.name]
    listed = []
    for row in spec.types.rows:
        cells = dict(zip(columns, row, strict=True))
        result = cells.get(output.type, output.type)
        listed.append(f"{'/'.join(cells[column] for column in given)} -> {result}".strip())
    heading = "/".join(owners[column] for column in given)
    return f"allowed ({heading} -> {output.name}): {', '.join(listed)}"
