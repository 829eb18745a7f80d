import ast
import inspect

from tosa_tools.frontend import lowerings
from tosa_tools.frontend.registry import LOWERINGS

# The attributes that a lowering ignores, each with the reason why it cannot change a result.
UNREAD = {
    ("BatchNormalization", "momentum"): "it is for training mode, which is refused",
    ("SequenceEmpty", "dtype"): "the tensors that go in bring their own type",
    ("TopK", "sorted"): "0 allows any order, so also a sorted one",
}


def test_a_lowering_reads_every_attribute_that_it_takes():
    lowerings.register_all()
    unread = set()
    for (_, op_type), variants in LOWERINGS.items():
        for variant in variants:
            tree = ast.parse(inspect.getsource(variant.function))
            read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            unread |= {(op_type, name) for name in variant.attributes if name not in read}
    assert unread == set(UNREAD)
