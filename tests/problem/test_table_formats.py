"""Every format gives the same numbers and labels, or a message with the cause."""

import gzip
import io
import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from poisson_fem.errors import InputError, LimitError
from poisson_fem.problem import limits
from poisson_fem.problem.data.files import read_table
from poisson_fem.problem.problem import Problem

TABLES = Path(__file__).parent / "tables"
ROWS = [[0.5, 1.2], [1.5, 2.9], [2.25, 4.4], [3, 6.5]]
HEADER = ["dose", "y"]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "dta": lambda frame, path: frame.to_stata(path, write_index=False, version=114),
    "dta.gz": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
}


def loaded(path, y="y"):
    problem = Problem(["b"], log_likelihood=f"-(`{y}` - b*dose)**2/2", data=path)
    return problem.table[:, [problem.column_names.index(name) for name in ("dose", y)]]


@pytest.fixture(params=WRITERS)
def saved(request, tmp_path):
    def write(frame):
        WRITERS[request.param](frame, path := tmp_path / f"table.{request.param}")
        return path.rename(tmp_path / "upload")  # the content decides

    write.format = request.param
    return write


@pytest.mark.parametrize("name", sorted(path.name for path in TABLES.iterdir()))
def test_files_from_other_programs_give_the_least_squares_slope(name):
    dose, y = loaded(TABLES / name, "Größe" if "1252" in name else "y").T
    assert dose @ y / (dose @ dose) == pytest.approx(2.0739623, abs=1e-7)


def test_numbers_and_labels(saved):
    frame = pd.DataFrame(ROWS, columns=HEADER, index=[7, 3, 9, 1])
    frame = frame.assign(site=["Köln", "Åbo", "Köln ", "Åbo"], ill=[True, False, False, True], z=1.234)
    table = read_table(saved(frame))
    assert (table.names, table.text_columns) == (("dose", "y", "site", "ill", "z"), {"site"})
    assert table.numbers(["ill", "y", "z"]).tolist() == frame[["ill", "y", "z"]].to_numpy(float).tolist()
    site, ill = table.labels(["site", "ill"])
    assert (site.names, site.codes.tolist()) == (("Köln", "Åbo"), [0, 1, 0, 1])
    assert ill.codes.tolist() == [1, 0, 0, 1]


@pytest.mark.filterwarnings("ignore::pandas.errors.ValueLabelTypeMismatch")
def test_categories_keep_their_order_where_the_format_has_one(saved):
    grade = pd.Categorical(["high", "low", "mid", "low"], ["low", "mid", "high", "unused"])
    table = read_table(saved(pd.DataFrame({"grade": grade, "arm": pd.Categorical([10, 2, 2, 10])})))
    (labels,) = table.labels(["grade"])
    assert [labels.names[code] for code in labels.codes] == list(grade)
    if saved.format.startswith(("parquet", "dta")):
        assert labels.names == ("low", "mid", "high")
        assert table.text_columns == {"grade", "arm"}
        assert table.labels(["arm"])[0].names == ("2", "10")


def test_stata_codes_are_numbers_and_a_few_labels_make_no_groups(tmp_path):
    labels = {"sex": {1: "male", 2: "female"}, "age": {99: "refused"}}
    frame = pd.DataFrame({"sex": [2, 1, 2], "age": [31, 99, 45]})
    frame.to_stata(tmp_path / "a.dta", write_index=False, value_labels=labels)
    table = read_table(tmp_path / "a.dta")
    assert table.text_columns == {"sex"}
    assert table.numbers(["sex", "age"]).tolist() == frame.to_numpy().tolist()


def test_a_missing_value_and_a_summary_row_are_refused(saved):
    with pytest.raises(InputError, match=r"row [23]\b.* 'y' has a missing value"):
        loaded(saved(pd.DataFrame([ROWS[0], [1, None], *ROWS[1:]], columns=HEADER)))
    with pytest.raises(InputError, match=r"row [56]\b.* holds the sum of the 4 rows above"):
        loaded(saved(pd.DataFrame([*ROWS, [7.25, 15]], columns=HEADER).astype("float32")))
    with pytest.raises(InputError, match="missing value"):
        read_table(saved(pd.DataFrame({"site": ["a", "", "b"], "y": 1}))).labels(["site"])


@pytest.mark.parametrize("form", ["parquet", "dta"])
def test_a_long_table_and_its_mean(tmp_path, form):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=HEADER)
    WRITERS[form](frame, tmp_path / "table")
    np.testing.assert_array_equal(loaded(tmp_path / "table"), frame)
    frame.loc[3000] = frame.mean()
    WRITERS[form](frame, tmp_path / "table")
    with pytest.raises(InputError, match=r"row 3001.* the mean"):
        loaded(tmp_path / "table")


def test_a_file_cut_short_is_refused(saved):
    path = saved(pd.DataFrame(ROWS, columns=HEADER))
    content = path.read_bytes()
    for length in (len(content) // 2, len(content) - 9) if saved.format != "csv" else (0,):
        path.write_bytes(content[:length])
        with pytest.raises((InputError, LimitError), match=r"cut short|empty"):
            loaded(path)


NAMES = {
    "cp1252": ["Größe", "año", "élève", "dose_µg", "°C", "m²", "Ålder", "€"],
    "cp1251": ["доза", "вес"],
    "cp1253": ["ύψος"],
    "cp1254": ["ağırlık"],
    "cp932": ["身長"],
    "gbk": ["剂量"],
}


@pytest.mark.parametrize("encoding", NAMES)
def test_a_short_file_in_a_code_page(tmp_path, encoding):
    for name in NAMES[encoding]:
        (tmp_path / "a.csv").write_bytes(f"dose;{name}\r\n0,5;1,2\r\n".encode(encoding))
        assert loaded(tmp_path / "a.csv", name).tolist() == ROWS[:1]


@pytest.mark.parametrize(("encoding", "name"), [("cp1250", "věk"), ("mac_roman", "Größe"), ("cp850", "año")])
def test_a_wrong_guess_garbles_only_the_name(tmp_path, encoding, name):
    (tmp_path / "a.csv").write_bytes(f"{name}|dose|y\r\n7|0,5|1,2\r\n".encode(encoding))
    assert loaded(tmp_path / "a.csv").tolist() == ROWS[:1]
    with pytest.raises(InputError, match="save its file as UTF-8"):
        loaded(tmp_path / "a.csv", name)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes(("g,note\n" + f"a,{'x' * 999}\n" * 1100 + "Köln,\n").encode(encoding))
    assert read_table(tmp_path / "a.csv").labels(["g"])[0].names == ("Köln", "a")


def test_invisible_characters_do_not_split_a_group(tmp_path):
    (tmp_path / "a.csv").write_text("g,y\né a,1\ne\u0301\xa0a\u200b,2\n", "utf-8")
    assert read_table(tmp_path / "a.csv").labels(["g"])[0].names == ("é a",)


def workbook(path, *sheets, hidden=None, edit=lambda xml: xml):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{number}")
        sheet.sheet_state = "hidden" if number == hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name).decode()))
    return path


def as_excel_saves(xml):
    """Each formula here is a number, which Excel stores as its value."""
    return re.sub(r"<f>(.*?)</f><v ?/?>(</v>)?", r"<f>\1</f><v>\1</v>", xml).replace('fullCalcOnLoad="1"', "")


SHEETS = {
    "titles and margins": [
        [[], ["Trial", 2024], [], [None, "dose", None, "y"], *([None, a, None, b] for a, b in ROWS), [], []]
    ],
    "blank rows and notes beside": [[HEADER, [*ROWS[0], None, "check", 3], [], *ROWS[1:], [None] * 5 + [1]]],
    "text": [[["dose ", "y"], *([f" {a}", str(b).replace(".", ",")] for a, b in ROWS)]],
    "formulas": [[HEADER, *([a, f"={b}"] for a, b in ROWS)]],
    "other sheets": [[["dose", "in mg"], ["y", "response"]], [], [["y", "n"], [1, 2]], [HEADER, *ROWS]],
}


@pytest.mark.parametrize("form", SHEETS)
def test_workbooks_as_people_save_them(tmp_path, form):
    assert loaded(workbook(tmp_path / "a.xlsx", *SHEETS[form], edit=as_excel_saves)).tolist() == ROWS


def test_alike_sheets_are_refused_until_one_is_hidden(tmp_path):
    sheets = [HEADER, *ROWS[:2]], [HEADER, *ROWS]
    with pytest.raises(InputError, match=r"'S0', 'S1' could each be the table. Hide"):
        loaded(workbook(tmp_path / "a.xlsx", *sheets))
    assert loaded(workbook(tmp_path / "a.xlsx", *sheets, hidden=0)).tolist() == ROWS


@pytest.mark.parametrize(
    ("last", "edit", "words"),
    [
        (
            [1, "=2"],
            lambda xml: re.sub("<v ?/>|<v></v>", "<v>0</v>", xml),
            "row 7, .* formula with no stored",
        ),
        ([1, "=2"], lambda xml: xml.replace('fullCalcOnLoad="1"', ""), "row 7, .* formula with no stored"),
        (["=7.25", "=15"], as_excel_saves, "sheet 'S0', row 7, the row holds the sum"),
        ([1, "#DIV/0!"], str, "row 7, column 'y' holds '#DIV/0!'"),
        ([1, pd.Timestamp("2024-05-01")], str, "holds '2024-05-01'"),
        ([1, "1,234"], str, "decimals or thousands. Convert the cells"),
    ],
)
def test_a_workbooks_faults_are_named(tmp_path, last, edit, words):
    with pytest.raises(InputError, match=words):
        loaded(workbook(tmp_path / "a.xlsx", [["Title"], HEADER, *ROWS, last], edit=edit))


def test_a_gap_in_a_sheets_only_column_is_not_skipped(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [[None, "y"], [None, 1], [], [None, 2]])
    with pytest.raises(InputError, match="missing value"):
        read_table(path).numbers(["y"])


@pytest.mark.parametrize("form", ["gzip", "gzip in parts", "xlsx"])
def test_what_unpacks_past_the_limit_is_refused_in_little_memory(tmp_path, monkeypatch, form):
    monkeypatch.setattr(limits, "GZIP_BYTES", 2**23)
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 2**23)
    path, text = tmp_path / "table", b"1,2\n" * 2**22
    if form == "xlsx":
        with zipfile.ZipFile(workbook(path, [HEADER]), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("xl/worksheets/sheet2.xml", text)
    else:
        path.write_bytes(gzip.compress(text, 1) + gzip.compress(b"1,2\n") * ("parts" in form))
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="unpack"):
            read_table(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


PROBLEM = '# a “comment”\u200b\nparameters = ["x"]\nloss = "x**2 / 2"\nbeta = 4\n'


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("beta =", "beta\xa0=", r"U\+00A0 NO-BREAK SPACE, in line 4 at character 5. Replace it with an ord"),
        ("loss", "\u200bloss", "ZERO WIDTH SPACE, in line 3"),
        ('"x**2 / 2"', "“x**2 / 2”", 'curly quote, .* line 3 at character 8. Replace it with "'),
        ('/ 2"', "/ 2”", "RIGHT DOUBLE QUOTATION MARK, in line 3"),
        ("x**2", "x\u200b**2", "ZERO WIDTH SPACE, in line 3 at character 10. Delete it"),
        ('"x**2 / 2"', '"""x**2\n/ \u20602"""', "WORD JOINER, in line 4"),
        ('["x"]', '["x\xa0"]', "NO-BREAK SPACE, in line 2"),
        ("beta = 4", 'data = "\u202aa.csv"', "LEFT-TO-RIGHT EMBEDDING, in line 4"),
        ("beta = 4", "beta = # it’s four", "not valid TOML"),
    ],
)
def test_a_deceptive_character_in_a_problem_file_is_named(tmp_path, old, new, words):
    (tmp_path / "a.toml").write_text(PROBLEM.replace(old, new), "utf-8")
    with pytest.raises(InputError, match=words):
        Problem.from_file(tmp_path / "a.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_problem_file_as_notepad_saves_it(tmp_path, encoding):
    text = 'parameters = ["Größe"]\r\nloss = "Größe**2\xa0/ 2"\r\nbeta = 4\r\n'
    (tmp_path / "a.toml").write_bytes(text.encode(encoding))
    assert Problem.from_file(tmp_path / "a.toml").parameters == ("Größe",)


def test_a_deceptive_character_in_a_formula_is_named():
    with pytest.raises(InputError, match=r"character 2: .*U\+200B ZERO WIDTH SPACE\). Delete it"):
        Problem(["x"], "x\u200b**2", beta=1)
    with pytest.raises(InputError, match=r"column \"it's\" has a curly quote"):
        Problem(["x"], "(x - `it's`)**2", data={"it’s": [1]}, beta=1)
