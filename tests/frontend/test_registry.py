import ast
import inspect

from tosa_tools.frontend import lowerings
from tosa_tools.frontend.registry import LOWERINGS

# The attributes that a lowering ignores, each with the reason why it cannot change a result.
UNREAD = {
    ("Attention", "rotary_embedding_dim"): "it is for do_rotary, which is refused",
    ("EmbedLayerNormalization", "mask_index_type"): "it serves only shape inference",
    ("FloatQuant", "has_nan"): "it matters only without saturation, which is refused",
    ("FloatQuant", "has_subnormal"): "QONNX always keeps subnormal numbers",
    ("GroupQueryAttention", "qk_norm_epsilon"): "the inputs that it is for are refused",
    ("LinearClassifier", "multi_class"): "it only says how the model was trained",
    ("MatMulBnb4", "training_mode"): "it only keeps weights for a backward pass",
    ("MultiThreshold", "out_dtype"): "it only annotates the result, which stays float",
    **{(name, "output_sequence"): "it only makes Y optional" for name in ("GRU", "LSTM", "RNN")},
    **{
        (f"Random{name}", "seed"): "no number is drawn"
        for name in ("Normal", "NormalLike", "Uniform", "UniformLike")
    },
    ("BatchNormalization", "momentum"): "it is for training mode, which is refused",
    ("SequenceEmpty", "dtype"): "the tensors that go in bring their own type",
    **{
        (f"TreeEnsemble{kind}", f"nodes_hitrates{form}"): "it is only a hint for speed"
        for kind in ("", "Classifier", "Regressor")
        for form in ("", "_as_tensor")[: 1 + bool(kind)]
    },
    ("LabelEncoder", "default_string"): "strings are refused",
    **{("ZipMap", f"classlabels_{x}"): "the keys are dropped" for x in ("int64s", "strings")},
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


def test_an_operator_needs_no_later_module_for_a_newer_opset():
    """The search for a lowering imports no more modules once it has found one."""
    lowerings.register_all()
    for (_, op_type), (newest, *older) in LOWERINGS.items():
        is_legacy = [".legacy." in each.function.__module__ for each in (newest, *older)]
        assert is_legacy == sorted(is_legacy), op_type
        modules = {each.function.__module__ for each in (newest, *older)}
        assert sum(".legacy." not in name for name in modules) <= 1, op_type
