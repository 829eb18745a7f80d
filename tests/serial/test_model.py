import numpy as np
import pytest

import tosa_tools
from tests.serial.tables import ABS, block, file_of, model_of, op, tensor
from tosa_tools.ir.provenance import Record


def test_an_invalid_model_is_neither_saved_nor_run(tmp_path):
    model = model_of(file_of(block(op("CLZ", "x", "y"))))
    (path := tmp_path / "m.tosa").write_bytes(old := file_of(block(ABS)))
    for attempt in (lambda: model.save(path), lambda: model.run({"x": [1, 2]})):
        with pytest.raises(tosa_tools.InvalidModelError) as raised:
            attempt()
        assert [diagnostic.code for diagnostic in raised.value.errors] == ["dtype"]
    assert path.read_bytes() == old


def test_paths_work_and_running_ignores_the_level(tmp_path):
    deep = [tensor(name, shape=(1,) * 7) for name in "xy"]
    (path := tmp_path / "m.tosa").write_bytes(file_of(block(ABS, tensors=deep)))
    assert not tosa_tools.validate(path).ok
    assert tosa_tools.run(path, {"x": np.full((1,) * 7, -2)})["y"].item() == 2


def test_variables_last_until_reset():
    steps = op("IDENTITY", "v", "old"), op("ADD", "old x", "y"), op("IDENTITY", "y", "v")
    model = model_of(file_of(block(*steps, tensors=[tensor("v", variable=True, data=bytes(8))])))
    assert [tosa_tools.run(model, {"x": [1, 1]})["y"][0] for _ in range(2)] == [1, 2]
    model.reset()
    assert model.run({"x": [1, 1]})["y"][0] == 1


@pytest.mark.parametrize(
    ("fixed", "same", "other"),
    [
        (16000, np.array([16000]), 8000),
        ([57], 57.0, [57, 57]),
        (float(np.float32(0.1)), 0.1, 0.2),
        (0.1, np.float16(0.1), "0.1"),
        (2**24 + 1, 2**24 + 1, np.float32(2**24)),
        ([np.nan], np.nan, 0.0),
    ],
)
def test_data_for_a_fixed_input_must_agree(fixed, same, other):
    model = model_of(file_of(block(ABS)))
    model.graph.record = Record(constants={"k": fixed})
    assert model.run({"x": [-1, 2], "k": same})["y"].tolist() == [1, 2]
    with pytest.raises(tosa_tools.UsageError, match=r"'k'.* (fixed to|real numbers)"):
        model.run({"x": [-1, 2], "k": other})


def test_arguments_of_the_wrong_kind():
    with pytest.raises(tosa_tools.UsageError, match="path"):
        tosa_tools.load(3)
    with pytest.raises(tosa_tools.UsageError, match="names"):
        model_of(file_of(block(ABS))).run([[1, 2]])
