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
        BODY.replace(",", ";").replace(".", ","),
        "  0.5  -1.25  1234.5\n    3  0.125      -6\n",
        f"# recorded on the bench today\n{PLAIN}",
        f"# Run 7\n# 450,550,650\n{BODY}# 2 rows\n",
        GERMAN,
        GERMAN.replace(";", "\t"),
        GERMAN.replace("1234", "1.234"),
        GERMAN.replace("1234", "1\u00a0234"),
        PLAIN.replace("1234.5", '"1,234.5"'),
        PLAIN.replace("1234.5", "1.2345E+03"),
        PLAIN.replace("-", "\u2212"),
        PLAIN.replace("0.5", "\uff10\uff0e\uff15"),
        '"0,5","-1,25","1234,5"\n"3","0,125","-6"\n',
    ],
)
def test_spellings_of_one_table(text):
    samples = table(text)
    assert_array_equal(values_of(samples), VALUES)
    assert samples.warnings == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    samples = table(f"°C,µm,é\n{BODY}", encoding=encoding, columns=["°C", "µm", "é"])
    assert_array_equal(values_of(samples), VALUES)


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis"])
def test_a_header_in_another_code_page(encoding):
    assert_array_equal(values_of(table(f"温度,湿度,表\n{BODY}", encoding=encoding)), VALUES)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (f"Run 7 of 9\n\n{PLAIN}", r"line(s) 1,"),
        (f"Rate,100,\nDate,2024-01-02,\n{PLAIN}", "line(s) 1, 2,"),
        (f"Export, 1, 2\nPart, 3, 4\n{GERMAN}", "line(s) 1, 2,"),
        (f"a,b,c\nm,s,kg\n{BODY}", "line(s) 2,"),
        ("sep=;\r\n" + PLAIN.replace(",", ";"), "line(s) 1,"),
        ("a,b,c,note\n0.5,-1.25,1234.5,x;y\n3,0.125,-6,\n", "'note'"),
        ("t,a,b,c\nx,0.5,-1.25,1234.5\ny,3,0.125,-6\nTotal,3.5,,1228.5\n", "skipped line 4"),
        (",0,1,2\n0,0.5,-1.25,1234.5\n1,3,0.125,-6\n", "column(s) 1,"),
        ('a,b,c,note\n0.5,-1.25,1234.5,"a ""b"" c"\n3,0.125,-6,the \'d\' e\n', "'note'"),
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
        (PLAIN.replace("0.125", ""), "empty cell in line 3, column 'b'"),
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
        ("1,5 250,5\n", "'5 250' in line 1, column 2 is ambiguous"),
        ("1,2,3,5 kg\n", "column 4 holds no numbers"),
        ("t,a,b,c\nx,1,(2),3\ny,1,(2),3\nx,(1),(2),(3)\ny,1,2,3\n", r"'\(2\)' in line 2"),
        ("0.5;0,5;1\n", "'0,5' .* decimal point, and '0.5' .* decimal comma"),
        ("0,1,2\n3,4,5\n", "could be a sample, or a header.*header=False"),
        ("t,a,b,c\n1,2,3,4\n", r"4 column\(s\) of numbers \('t', 'a', 'b', 'c'\).*`columns`"),
        ("a,b,c\n1,2,3 kg\n", "and none in 'c'"),
        ("a,b,flag,label\n1.5,2.5,False,5\n0.5,1,True,6\n", r"4 column.*'flag', 'label'"),
        ("a,b,size,price\n1.5,2.5,big,5.5\n", "column 'size' holds no numbers.*`columns`"),
        ("a,b,c,label\n1.5,2.5,,5.5\n", "column 'c' holds no numbers"),
        ("mass,a,b,label\n3 kg,1.5,2.5,5\n", "column 'mass' holds no numbers"),
        ("label,a,b,door\n5,1.5,2.5,Yes\n", "column 'door' holds no numbers"),
        (f"{PLAIN}3.5,-1.125,1228.5\n", "line 4 is the sum of the others; remove it"),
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
        ("a,flag,label\n1.5,TRUE,5\n2,False,6\n", {"columns": ["1-2"]}, [[1.5, 1], [2, 0]]),
        ("a,flag\n1.5,true\n", {}, [[1.5, 1]]),
        ("time,a,b\n2024-01-02 10:00,1,2\n", {}, [[1, 2]]),
        ("kind,a,b\nwalk,1.5,2.5\n", {}, [[1.5, 2.5]]),
        ("Spectra\n450,550\n1.5,2.5\n", {"header": True, "columns": ["550"]}, [[2.5]]),
        ("0,0,0\n0.5,1.5,2.5\n", {}, [[0, 0, 0], [0.5, 1.5, 2.5]]),
        ("1,2,3\n4,5,6\n", {}, [[1, 2, 3], [4, 5, 6]]),
    ],
)
def test_keywords_settle_what_is_unclear(text, keywords, wanted):
    assert_array_equal(values_of(table(text, (len(wanted[0]),), **keywords)), np.float32(wanted))


@pytest.mark.parametrize(
    ("columns", "message"),
    [(["a", "b", "cc"], "did you mean 'c'"), (["2-4"], "1 to 3"), (["a", "b"], "takes 3 value")],
)
def test_wrong_columns(columns, message):
    with pytest.raises(UsageError, match=message):
        table(PLAIN, columns=columns)


@pytest.mark.parametrize("delimiter", " ,\t;")
@pytest.mark.parametrize("header", ["a b c", "a,b,c", "a\tb\tc", "Run 7 of 9\na, b, c"])
@pytest.mark.parametrize("comments", ["# ", "## "])
def test_what_savetxt_writes(delimiter, header, comments):
    np.savetxt("t.txt", VALUES, delimiter=delimiter, header=header, footer="end", comments=comments)
    samples = open_samples("t.txt", (2,), columns=["b", "a"])
    assert_array_equal(values_of(samples), [[-1.25, 0.5], [0.125, 3]])


@pytest.mark.parametrize("header", ["% a b c", "my a b c", "# time (s) a b", "a b"])
def test_names_that_do_not_line_up_are_not_used(header):
    with pytest.raises(UsageError, match="no column 'a'; give numbers from 1 to 3"):
        table(f"{header}\n{BODY.replace(',', ' ')}", (1,), columns=["a"])


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("450,550,650", "1.5,-0.5,2.5\n0.25,3,1.5"),
        ("Spectra\n17,4,9", "11.5,6.5,12.5\n10.25,3.5,1.5"),
        ("Spectra,,\n450,550,650", "1.5,-0.5,2.5\n0.25,3,1.5"),
        ("450,550,650", "612,480,530\n470,640,510"),
        ("450.5,610.5,555.5", "0.5,0.1,0.2\n0.7,0.3,0.4\n0.2,0.6,0.3"),
        ("410,435,460,485,510,560", "500,420,530,410,470,490\n450,520,430,460,400,570"),
        ("0,1,2", "0.5,-1.25,1234.5\n3.0,0.125,-6.0"),
        ("0", "0.5\n1.5"),
    ],
)
def test_a_header_of_numbers_is_never_a_sample(header, rows):
    wanted = np.loadtxt(rows.split(), np.float32, delimiter=",", ndmin=2)
    with pytest.raises(UsageError, match="could be a sample, or a header"):
        table(f"{header}\n{rows}", wanted.shape[1:])
    assert_array_equal(values_of(table(f"{header}\n{rows}", wanted.shape[1:], header=True)), wanted)


LOG = np.arange(21).reshape(7, 3) + 0.5
LOG_TEXT = "t,x,y,z\n" + "".join(f"{t},{x},{y},{z}\n" for t, (x, y, z) in enumerate(LOG))


def test_a_log_is_cut_into_frames():
    samples = table(LOG_TEXT, (1, 2, 3), columns=["2-4"])
    assert_array_equal(values_of(samples), LOG[:6].reshape(3, 1, 2, 3))
    assert "frames of 2 with a hop of 2" in samples.preprocessing[0]
    samples = table(LOG_TEXT, (1, 3, 4), columns=["2-4"], hop=3)
    assert_array_equal(values_of(samples), [[LOG[:4].T], [LOG[3:].T]])
    assert samples.settings == {"x": {"hop": 3, "columns": ["x", "y", "z"]}}
    assert_array_equal(values_of(table(LOG_TEXT, (1, 1, 7), columns=["y"])), [[[LOG[:, 1]]]])


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        (LOG_TEXT, (1, 5, 3), "time steps of 3; choose with `columns`"),
        (LOG_TEXT, (1, 4, 4), "either of its axes could be time"),
        (BODY, (1, 3, 2), "either of its axes could be time"),
        (LOG_TEXT, (1, 8, 4), "it has 7 samples, and a frame takes 8"),
    ],
)
def test_a_log_that_does_not_fit(text, shape, message):
    with pytest.raises(UsageError, match=message):
        table(text, shape)


def test_a_row_fills_the_input_in_c_order():
    assert_array_equal(values_of(table("1,2,3,4,5,6\n", (1, 2, 3))), [[[[1, 2, 3], [4, 5, 6]]]])


def test_integers_and_booleans_are_exact():
    large = 2**53 - 1
    assert values_of(table(f"{large},12.0,-1e2\n", dtype=np.int64)).tolist() == [[large, 12, -100]]
    assert values_of(table("TRUE,false,1\n", dtype=bool)).tolist() == [[True, False, True]]
    for cell, message in {"2.5": "does not fit", 2**53 + 1: "too large to read exactly"}.items():
        with pytest.raises(UsageError, match=message):
            values_of(table(f"1,{cell},3\n", dtype=np.int64))


def test_files_with_their_columns_in_another_order():
    Path("1.csv").write_text("a,b\n1,2\n")
    Path("2.TSV").write_text("B\tA\n4\t3\n")
    with pytest.raises(UsageError, match=r"a, b, but 2\.TSV has the columns b, a"):
        open_samples(".", (2,))
    assert_array_equal(values_of(open_samples(".", (2,), columns=["a", "b"])), [[1, 2], [3, 4]])
