"""Lowers Einsum to transposes, sums and batched matrix products."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod

from tosa_tools.frontend import tensors as t
from tosa_tools.frontend.errors import require
from tosa_tools.frontend.registry import lowering
from tosa_tools.frontend.tensors import Tensor

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@dataclass(frozen=True)
class LabeledTensor:
    """Holds a tensor with one distinct label for each axis."""

    tensor: Tensor
    labels: list[str]

    def grouped(self, *groups: Sequence[str]) -> Tensor:
        """Return the tensor rearranged to have one axis for each group of labels.

        A label that the tensor lacks counts as size 1.
        """
        sizes = dict(zip(self.labels, self.tensor.shape, strict=True))
        perm = [self.labels.index(label) for group in groups for label in group if label in sizes]
        shape = (prod(sizes.get(label, 1) for label in group) for group in groups)
        return t.transpose(self.tensor, perm).reshape(*shape)

    def keeping(self, wanted: set[str]) -> "LabeledTensor":
        """Sum over every label that is not in `wanted`."""
        gone = [axis for axis, label in enumerate(self.labels) if label not in wanted]
        total = t.reduce("SUM", self.tensor, gone) if gone else self.tensor
        shape = (size for axis, size in enumerate(total.shape) if axis not in gone)
        return LabeledTensor(
            total.reshape(*shape), [label for label in self.labels if label in wanted]
        )


@lowering("Einsum", precise=True)
def einsum(*operands: Tensor, equation: str) -> Tensor:
    terms, output = _parse(equation, operands)
    sizes: dict[str, int] = {}
    for labels, x in zip(terms, t.alike(*operands), strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = t.broadcast_shape([sizes.get(label, 1)], [size])
    shape = [sizes[label] for label in output]
    if 0 in sizes.values():
        return t.full(shape, 0, operands[0].dtype)
    factors = [_factor(x, labels) for labels, x in zip(terms, operands, strict=True)]
    while len(factors) > 1:
        factors = _contract_cheapest(factors, output, sizes)
    return factors[0].keeping(set(output)).grouped(*([label] for label in output))


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    """Return the labels of each operand and of the result.

    The axes of an ellipsis are labelled with numbers that count from its end.
    """
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    require(len(texts) == len(operands), f"the equation needs {len(operands)} terms")
    terms = [_labels(text, x.rank) for text, x in zip(texts, operands, strict=True)]
    counts = Counter(label for labels in terms for label in labels)
    dots = sum(label.isdigit() for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(x for x in counts if x.isalpha() and counts[x] == 1))
    output = _labels(right, len(right) - 3 + dots if "..." in right else len(right))
    fits = len(set(output)) == len(output) and counts.keys() >= set(output)
    require(fits, f"the result '{right}' needs distinct labels that the operands have")
    return terms, output


def _labels(text: str, rank: int) -> list[str]:
    match = _TERM.fullmatch(text)
    require(match, f"'{text}' is not a term of an equation")
    assert match
    before, dots, after = match.groups()
    unnamed = rank - len(before) - len(after)
    require(unnamed >= 0 if dots else unnamed == 0, f"'{text}' does not fit rank {rank}")
    return [*before, *map(str, range(unnamed)[::-1]), *after]


def _factor(x: Tensor, labels: list[str]) -> LabeledTensor:
    """Take the diagonal for each repeated label, and drop the axes of size 1.

    Dropping those axes is all that broadcasting needs.
    """
    for label, count in Counter(labels).items():
        if count > 1:
            same = [axis for axis, other in enumerate(labels) if other == label]
            rest = [axis for axis, other in enumerate(labels) if other != label]
            size = x.shape[same[0]]
            require({x.shape[axis] for axis in same} == {size}, f"'{label}' has several sizes")
            flat = t.transpose(x, rest + same).reshape(*(x.shape[axis] for axis in rest), -1)
            x = t.slice_axis(flat, -1, 0, None, sum(size**power for power in range(count)))
            labels = [*(labels[axis] for axis in rest), label]
    kept = [axis for axis, size in enumerate(x.shape) if size > 1]
    return LabeledTensor(
        x.reshape(*(x.shape[axis] for axis in kept)), [labels[axis] for axis in kept]
    )


def _labels_of(factors: Iterable[LabeledTensor]) -> set[str]:
    return {label for factor in factors for label in factor.labels}


def _contract_cheapest(
    factors: list[LabeledTensor], output: list[str], sizes: dict[str, int]
) -> list[LabeledTensor]:
    """Contract the pair of factors whose result is the smallest, and return the new list."""

    def others(pair: tuple[int, int]) -> list[LabeledTensor]:
        return [factor for index, factor in enumerate(factors) if index not in pair]

    def surviving(pair: tuple[int, int]) -> set[str]:
        return _labels_of(factors[i] for i in pair) & {*output, *_labels_of(others(pair))}

    pairs = combinations(range(len(factors)), 2)
    pair = min(pairs, key=lambda pair: prod(sizes[label] for label in surviving(pair)))
    a, b, wanted = factors[pair[0]], factors[pair[1]], surviving(pair)
    a, b = a.keeping({*wanted, *b.labels}), b.keeping({*wanted, *a.labels})
    inner = [label for label in a.labels if label not in wanted]
    batch = [label for label in a.labels if label in wanted and label in b.labels]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if inner:
        labels = batch + rows + columns
        product = a.grouped(batch, rows, inner) @ b.grouped(batch, inner, columns)
    else:
        labels = a.labels + columns
        axes = [[label] for label in labels]
        product = a.grouped(*axes) * b.grouped(*axes)
    return [
        LabeledTensor(product.reshape(*(sizes[label] for label in labels)), labels),
        *others(pair),
    ]
