from pathlib import Path

from tests.serial.tables import SCHEMA
from tests.support.arm import BIN, call
from tosa_tools.serial.schema import parse_schema
from tosa_tools.spec.operators import OPERATORS

OURS = Path(__file__).parents[2] / "schema" / "tosa_1_0.fbs"


def test_arms_schema_is_an_evolution_of_ours(tmp_path):
    done = call("flatc", "--conform", OURS, BIN / "tosa.fbs", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_operator_has_a_table_with_its_declared_attributes():
    assert len(OPERATORS) == 75
    for name, spec in OPERATORS.items():
        table = SCHEMA.enums["Attribute"].names[SCHEMA.enums["Op"].numbers[name]]
        assert table.upper() == f"{name.replace('_', '')}ATTRIBUTE"
        later = {"input_unsigned"} if name == "CAST" else set()
        assert {field.name for field in SCHEMA.tables[table]} == {*spec.attributes, *later}


def test_the_parser_reads_numbers_defaults_and_unions():
    schema = parse_schema(
        'file_identifier "TEST"; enum E: uint32 { A = 3, B, Z = 0 } union U { T }'
        "table T { n: int32 = -1; // gone: bool;\n u: U; e: E = B; v: [ubyte] (force_align: 8); }"
        "root_type T;"
    )
    assert schema.enums["E"].numbers == {"A": 3, "B": 4, "Z": 0}
    assert [(field.name, field.default) for field in schema.tables["T"]] == [
        *(("n", -1), ("u_type", "NONE"), ("u", None), ("e", "B"), ("v", b""))
    ]
