from tosa_tools.ir.builder import Builder
from tosa_tools.ir.cloning import clone
from tosa_tools.ir.editing import Editor
from tosa_tools.ir.graph import MAIN, Block, Graph, Value
from tosa_tools.serial.dump import dump
from tosa_tools.spec.types import DType


def square_of_exp():
    builder, x = Builder(), Value(DType.FP32, (2,), "x")
    power = builder.emit("EXP", x)
    square = builder.multiply(power, power)
    return Block(MAIN, [x], [square, power], builder.operators), x, power


def test_uses_follow_a_replacement():
    block, x, power = square_of_exp()
    with Editor(block) as editor:
        assert editor.use_count(power) == 3
        editor.insert_before(power.producer)
        other = editor.emit("TANH", x)
        editor.replace_all_uses(power, other)
        editor.remove(power.producer)
        assert [editor.use_count(value) for value in (x, power, other)] == [1, 0, 3]
    assert [operator.kind for operator in block.operators] == ["TANH", "MUL"]
    assert block.operators[1].inputs[:2] == [other, other] and block.outputs[1] is other


def test_a_released_operator_counts_again_when_it_gets_a_user():
    block, x, power = square_of_exp()
    block.outputs.pop()
    with Editor(block) as editor:
        square = block.operators[1]
        editor.replace_all_uses(square.output, x)
        editor.remove(square)
        assert editor.release_inputs(square) == [power.producer] and editor.use_count(x) == 1
        editor.emit("ABS", power)
        assert editor.use_count(x) == 2


def test_editing_a_clone_leaves_the_original_alone():
    block, x, power = square_of_exp()
    before = dump(graph := Graph([block]))
    copy, copies = clone(graph)
    assert dump(copy) == before
    with Editor(copy.main) as editor:
        editor.replace_all_uses(copies[power], copies[x])
    assert dump(graph) == before != dump(copy)
