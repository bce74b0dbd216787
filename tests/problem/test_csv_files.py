"""Files as people save them give the clean file's numbers, or a message with the cause."""

import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisson_fem.errors import InputError, LimitError
from poisson_fem.problem import limits
from poisson_fem.problem.data.files import read_table
from poisson_fem.problem.problem import Problem

CLEAN = [[1, 0.5], [0, -1.25], [1, 1500]]


@pytest.fixture
def load(tmp_path):
    def table(content, loss="x*y*u"):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Problem(["x"], loss, data=path, beta=1).table.tolist()

    return table


SAVED = {
    "clean": "y,u\n1,0.5\n0,-1.25\n1,1500\n",
    "decimal commas": "y;u\n1;0,5\n0;-1,25\n1;1,5E3",
    "semicolons and points": "y;u\n1;0.5\n0;-1.250\n1;1500\n",
    "quoted decimal commas": 'y,u\n1,"0,5"\n0,"-1,25"\n1,1500\n',
    "tabs": "y\tu\n1\t0,5\n0\t-1,25\n1\t1500\n",
    "aligned": "  y     u\n  1   0.5 \n  0 -1.25\n  1  1500\n",
    "padded": 'y , "u"\n1 , 0.5\n0 , −1.25\n+1 , 1500\n',
    "mark and CRLF": "\ufeffy,u\r\n1,0.5\r\n0,-1.25\r\n1,1500\r\n",
    "CR": "y,u\r1,0.5\r0,-1.25\r1,1500\r",
    "blank rows": "\n\ny,u\n\n1,0.5\n,\n0,-1.25\n  \n1,1500\n\n\n",
    "title": "Wells, Bangladesh\ny,u\n1,0.5\n0,-1.25\n1,1500\n",
    "padded titles": "sep=;\nSurvey of 2024;;\n;;\ny;u;\n1;0,5;\n0;-1,25;\n1;1500;\n",
    "comment header": "# made by a script\n# y u\n1 0.5\n0 -1.25\n1 1500\n",
    "R write.csv": '"","y","u"\n"1",1,0.5\n"2",0,-1.25\n"3",1,1500\n',
    "R write.csv2": '"";"y";"u"\n"1";TRUE;0,5\n"2";FALSE;-1,25\n"3";TRUE;1500\n',
    "R write.table": '"y" "u"\n"Mazda RX4" 1 0.5\n"b" 0 -1.25\n"c" 1 1500\n',
    "R write.table with commas": '"y","u"\n"1",1,0.5\n"2",0,-1.25\n"3",1,1500\n',
    "pandas index": ",y,u\n0,1,0.5\n1,0,-1.25\n2,1,1500\n",
    "unused gaps and text": 'k,y,note,u,k\n,1,"a, ""b""\nc",0.5,\nNA,0,5" nail,-1.25,2\n3,1,,1500,x\n',
    "unused Latin-1": "y,u,ort\n1,0.5,Köln\n0,-1.25,Åbo\n1,1500,Malmö\n".encode("latin-1"),
    "a year in the title": "Jahr;2024;\nort;y;u\na;1;0,5\nb;0;-1,25\nc;1;1500\n",
    "numbers in a title set apart": "2024,12\n\ny,u\n1,0.5\n0,-1.25\n1,1500\n",
    "R without quotes": "y\tu\nMazda RX4\t1\t0.5\nb\t0\t-1.25\nc\t1\t1500\n",
    "no-break spaces": "y\xa0,\xa0u\n1\xa0,0.5\n0,-1.25\n1,1500\n",
    **{
        encoding: "y\tu\r\n1\t0.5\r\n0\t−1.25\r\n1\t1500\r\n".encode(encoding)
        for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
    "numeric names": "y,u,2019,2020\n1,0.5,1,2\n0,-1.25,3,4\n1,1500,5,6\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_forms_of_one_table(load, form):
    assert load(SAVED[form]) == CLEAN


@pytest.mark.parametrize("form", ["R write.csv", "R write.table", "pandas index", "padded titles"])
def test_positions_skip_titles_and_row_names(load, form):
    assert load(SAVED[form], lambda x, z: x[0] * z[0] + z[1]) == CLEAN


@pytest.mark.parametrize(
    "content",
    ["y\n1.5\n2\n\n", "y\n1,5\n2\n", "Heights\ny\n1,5\n2,0\n", '"y"\n"1",1.5\n"2",2\n', "y\n\n1.5\n2"],
)
def test_a_single_column(load, content):
    assert load(content, "x*y") == [[1.5], [2]]


def test_another_column_settles_the_decimal_mark(load):
    assert load("y;u;w\n1;1,234;0,5\n") == [[1, 1.234]]
    assert load("y,u\n1,1.234\n") == [[1, 1.234]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("y,u\n1,2\n\n3,\n", r"line 4 \(row 2 of the data\), column 'u' has a missing value"),
        ("y,u\nNA,NA\n1,2\n", "line 2 .* missing value"),
        ("y,u\nabc,def\n1,2\n3,4\n", "line 2 .* column 'y' holds 'abc'"),
        ("y,u\n1,2\n3,inf\n", "line 3 .* not a finite number"),
        ("y,u\n1,2\ny,u\n3,4\n", "line 3 .* holds 'y'"),
        ("y,u\n1,2\n3\n4,5\n", "line 3 .* 1 cell, but the header has 2"),
        ("y,u\n1,5,2,5\n3,5,4,5\n", "line 2 .* 4 cells"),
        ("y,u\n1,2,5\n3,4,5\n", "line 2 .* 3 cells"),
        ("y,u\n1,2,5\n2,4,5\n3,1,5\n", "line 2 .* 3 cells"),
        ("y,u,y\n1,2,3\n", "more than one column named 'y'"),
        ("y;u\n1;1,234\n2;12\n", "line 2 .* decimals or thousands"),
        ("y;u\n1;1.234\n2;12\n", "decimals or thousands"),
        ("y;u\n0,5;1.234\n2;12\n", "decimals or thousands"),
        ("y\tu\n1\t1.234\n2\t1,5\n", "decimals or thousands"),
        ('y,u\n0.5,"1,234"\n', "decimals or thousands"),
        ("y;u\n1;1.5\n2;2,5\n", "line 3 .* another decimal mark"),
        ("y;u\n1;1.234,5\n", "no thousands separators"),
        ('y,u,note\n1,2,"a\n3,4,b\n5,6,c\n', "line 2 .* quotation mark"),
        ('y,u,note\n1,2,"\n3,4,b\n5,6,"\n7,8,d\n', "line 2 .* quotation mark"),
        ("name,y,u\na,1,2\nb,3,4\nTotal,4,6\n", "line 4 .* summary"),
        ("1,2\n3,4\n", "no header"),
        ("y,u\n", "no rows"),
        ("", "empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "neither plain text nor"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old .xls"),
        ("1,2\n3,4\ny,u\n5,6\n", "no header"),
        ("y,u\n1,2\n\ny,u,w\n3,4,5\n", "line 4 .* 3 cells"),
        ("y\tu\n5\t1\t7\n9\t2\t8\n", "line 2 .* 3 cells"),
        ("y\u200b,u\n1,2\n", "line 1, .* column 'y' has an invisible character, U.200B ZERO WIDTH SPACE"),
        ("Title\n\ny,\ufeffu\n1,2\n", "line 3, .* column 'u' .* U.FEFF"),
        ("y,u\n1,2\u200e\n", "line 2 .* LEFT-TO-RIGHT MARK"),
    ],
)
def test_faults_are_named(load, content, words):
    with pytest.raises(InputError, match=words) as refusal:
        load(content)
    assert refusal.value.field == "data"


@pytest.mark.parametrize("content", ["y\n1\n\n2\n", 'y\n1\n2\n""\n'])
def test_a_gap_in_a_single_column_is_not_skipped(load, content):
    with pytest.raises(InputError, match="missing value"):
        load(content, "x*y")


def test_a_long_file_is_read_in_blocks_and_limited(load, monkeypatch):
    text = "y,u\n" + "".join(f"{k},{k / 8}\n" + "\n" * (k % 2500 == 0) for k in range(6000))
    assert load(text) == [[k, k / 8] for k in range(6000)]
    with pytest.raises(InputError, match=r"line 6005 \(row 6001 "):
        load(text + "1,?\n")
    monkeypatch.setattr(limits, "ROWS", 1000)
    with pytest.raises(LimitError, match="rows"):
        load(text)


def test_messages_use_the_given_name(tmp_path):
    with pytest.raises(InputError, match=r"^Cannot read the data file upload\.csv: there is no such file"):
        read_table(tmp_path, "upload.csv")


NOTES = st.text("ab ,;\t\"'é", max_size=6)


@given(st.lists(st.tuples(st.floats(-1e9, 1e9), NOTES), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_comes_back_exactly(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("y", "note"), (0.5, ""), *rows])
    table = read_table(path)
    assert table.names == ("y", "note")
    assert table.numbers(["y"]).ravel().tolist() == [0.5, *(row[0] for row in rows)]


@given(st.text('yu12.,;"\n\r\t -', max_size=25))
def test_any_text_is_a_table_or_a_refusal(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.encode())
    try:
        table = read_table(path)
        assert np.isfinite(table.numbers(table.names)).all()
    except InputError as refusal:
        assert refusal.field == "data"


@pytest.mark.parametrize("name", ["kidiq", "wells", "kilpisjarvi"])
def test_real_files_agree_with_numpy(shared, name):
    path = shared / "data" / f"{name}.csv"
    table = read_table(path)
    np.testing.assert_array_equal(table.numbers(table.names), np.loadtxt(path, delimiter=",", skiprows=1))
