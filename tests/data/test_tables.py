from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.data import open_samples, values_of
from tosa_tools import TosaToolsError, UsageError

VALUES = [[0.5, -1.25, 1234.5], [3, 0.125, -6]]
BODY = "0.5,-1.25,1234.5\n3,0.125,-6\n"
PLAIN = f"a,b,c\n{BODY}"
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


def table(text, shape=(3,), dtype=np.float32, encoding="utf-8", **keywords):
    Path("t.csv").write_bytes(text.encode(encoding))
    return open_samples("t.csv", shape, dtype, **keywords)


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        PLAIN,
        f"\ufeff{BODY}",
        f"\ufeff{PLAIN}",
        f"# {PLAIN}",
        PLAIN.rstrip(),
        *(PLAIN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,\n", "\n  \n")),
        *(PLAIN.replace(",", separator) for separator in (";", "\t", "|", ", ", " ", " ; ")),
        BODY.replace(",", ";"),
        "sep=;\r\n" + PLAIN.replace(",", ";"),
        GERMAN,
        GERMAN.replace(";", "\t"),
        GERMAN.replace("1234", "1.234"),
        GERMAN.replace("1234", "1\u00a0234"),
        PLAIN.replace("1234.5", '"1,234.5"'),
        PLAIN.replace("1234.5", "1.2345E+03"),
        PLAIN.replace("-", "\u2212"),
        '"0,5","-1,25","1234,5"\n"3","0,125","-6"\n',
    ],
)
def test_spellings_of_one_table(text):
    samples = table(text)
    assert_array_equal(values_of(samples), VALUES)
    assert samples.warnings == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    assert_array_equal(values_of(table(f"°C,µm,é\n{BODY}", encoding=encoding)), VALUES)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (f"Run 7 of 9\n\n{PLAIN}", r"line(s) 1,"),
        (f"Rate,100,\nDate,2024-01-02,\n{PLAIN}", "line(s) 1, 2,"),
        (f"Export, 1, 2\nPart, 3, 4\n{GERMAN}", "line(s) 1, 2,"),
        (f"a,b,c\nm,s,kg\n{BODY}", "line(s) 2,"),
        (f"0,1,2\n{BODY.replace('3,', '3.0,').replace('6', '6.0')}", "taken as a header"),
        ("t,a,b,c\nx,0.5,-1.25,1234.5\ny,3,0.125,-6\nTotal,3.5,,1228.5\n", "skipped line 4"),
        (",0,1,2\n0,0.5,-1.25,1234.5\n1,3,0.125,-6\n", "taken as a header"),
        (",a,b,c\n0,0.5,-1.25,1234.5\n1,3,0.125,-6\n", "column(s) 1,"),
        ('t,a,b,c,label\n9:00,0.5,-1.25,1234.5,"x;\ny"\n9:01,3,0.125,-6,\n', "'t', 'label'"),
    ],
)
def test_what_is_no_data_is_skipped_with_a_warning(text, warning):
    samples = table(text)
    assert_array_equal(values_of(samples), VALUES)
    assert warning in samples.warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b,c\n", "no row of numbers"),
        (PLAIN.replace("0.125", ""), "line 3, column 'b' is empty"),
        (PLAIN.replace("0.5", "n/a"), "'n/a' in line 2, column 'a' is not a number"),
        (BODY.replace("0.5", "#DIV/0!"), "'#DIV/0!' in line 1, column 1 is not a number"),
        (PLAIN.replace("-6", "(6)"), r"'\(6\)' in line 3"),
        (PLAIN.replace("-6", "1_0"), "'1_0' in line 3"),
        (PLAIN.replace("1234", "1,234") + "1,2,3\n", "line 2: the row has 4 cell"),
        (PLAIN + "1,2\n", "line 4: the row has 2 cell"),
        (PLAIN + '1,2,"3\n', "quote"),
        (PLAIN + PLAIN, "'a' in line 4"),
        ("1.234;2;3\n", "'1.234' in line 1, column 1 is ambiguous"),
        ('"1,234",2,3\n', "ambiguous.*decimal='point' or decimal='comma'"),
        ("0.5;0,5;1\n", "'0,5' .* decimal point, and '0.5' .* decimal comma"),
        ("0,1,2\n3,4,5\n", "could be a sample, or a header.*header=False"),
        ("t,a,b,c\n1,2,3,4\n", r"4 column\(s\) of numbers \('t', 'a', 'b', 'c'\).*`columns`"),
        ("a,b,c\n1,2,3 kg\n", "and none in 'c'"),
    ],
)
def test_what_is_ambiguous_or_no_number_is_named(text, message):
    with pytest.raises(TosaToolsError, match=message):
        values_of(table(text))


@pytest.mark.parametrize(
    ("text", "keywords", "wanted"),
    [
        ("1.234;2;3\n", {"decimal": "point"}, [[1.234, 2, 3]]),
        ("1.234;2;3\n", {"decimal": "comma"}, [[1234, 2, 3]]),
        ("1.234,2,3\n", {}, [[1.234, 2, 3]]),
        ("0,5\n1,25\n", {"decimal": "comma"}, [[0.5], [1.25]]),
        ("my value\n0.5\n\n2\n", {}, [[0.5], [2]]),
        ("0,1,2\n3,4,5\n", {"header": True}, [[3, 4, 5]]),
        ("0,1,2\n3,4,5\n", {"header": False}, [[0, 1, 2], [3, 4, 5]]),
        ("t,Accel X ,b,c\n1,2,3,4\n", {"columns": ["C", "accel_x", 1]}, [[4, 2, 1]]),
        ("1,2,3,4\n", {"columns": ["2-4"]}, [[2, 3, 4]]),
        ("w,x,y\n1,2,3\n", {}, [[2]]),
    ],
)
def test_keywords_settle_what_is_unclear(text, keywords, wanted):
    assert_array_equal(values_of(table(text, (len(wanted[0]),), **keywords)), np.float32(wanted))


@pytest.mark.parametrize(
    ("columns", "message"),
    [(["a", "b", "cc"], "did you mean 'c'"), (["2-4"], "1 to 3"), (["a"], "takes 3 values")],
)
def test_wrong_columns(columns, message):
    with pytest.raises(UsageError, match=message):
        table(PLAIN, columns=columns)


def test_a_last_row_that_may_be_a_total_is_kept_with_a_warning():
    samples = table(f"{PLAIN}3.5,-1.125,1228.5\n")
    assert (len(samples), "line 4 is the sum" in samples.warnings[0]) == (3, True)


def test_a_row_fills_the_input_in_c_order():
    assert_array_equal(values_of(table("1,2,3,4,5,6\n", (1, 2, 3))), [[[[1, 2, 3], [4, 5, 6]]]])


def test_integers_and_booleans_are_exact():
    large = 2**53 + 1
    assert values_of(table(f"{large},12.0,-1e2\n", dtype=np.int64)).tolist() == [[large, 12, -100]]
    assert values_of(table("TRUE,false,1\n", dtype=bool)).tolist() == [[True, False, True]]
    for cell in ("2.5", "1e30"):
        with pytest.raises(UsageError, match="does not fit"):
            values_of(table(f"1,{cell},3\n", dtype=np.int64))


def test_files_with_their_columns_in_another_order():
    Path("1.csv").write_text("a,b\n1,2\n")
    Path("2.TSV").write_text("B\tA\n4\t3\n")
    with pytest.raises(UsageError, match=r"a, b, but 2\.TSV has the columns b, a"):
        open_samples(".", (2,))
    assert_array_equal(values_of(open_samples(".", (2,), columns=["a", "b"])), [[1, 2], [3, 4]])
