import runpy
from pathlib import Path

import onnx

from tosa_tools.frontend.protos import find_schema
from tosa_tools.frontend.registry import LOWERINGS

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "list_operators.py"))


def test_the_page_is_up_to_date():
    page = SCRIPT["PAGE"].read_text(encoding="utf-8")
    assert page == SCRIPT["render"](), "run `python scripts/list_operators.py`"


def test_what_it_lists_as_expanded_is_a_function_without_a_lowering():
    SCRIPT["render"]()
    for op_type in SCRIPT["EXPANDED"]:
        assert ("", op_type) not in LOWERINGS
        if schema := find_schema("", op_type, onnx.defs.onnx_opset_version()):
            assert schema.has_function or schema.has_context_dependent_function, op_type
