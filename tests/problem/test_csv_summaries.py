"""Summary rows are refused at their line, and chance coincidences are data. The summaries are NumPy's."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from poisson_fem.errors import InputError
from poisson_fem.problem.data.csv_summaries import find_summary
from poisson_fem.problem.data.files import read_table

HEADER, ROWS = "site,dose,y\n", "A,0.5,1.2\nB,1.5,2.9\nC,2.25,4.4\nD,3,6.5\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("summaries") / "data.csv"

    def column(text):
        path.write_text(text, encoding="utf-8")
        return read_table(path).numbers(["y"]).ravel().tolist()

    return column


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (HEADER + ROWS + ",7.25,15\n", 6, "sum of the 4 rows above"),
        (HEADER + ROWS + "Summe,7.25,15\n", 6, "sum"),
        (HEADER + ROWS + "合計,7.25,15\n", 6, "sum"),
        (HEADER + ROWS + "E,7.25,15\n", 6, "sum"),
        (HEADER + ROWS + "\nMean,1.8125,3.75\nSD,1.07,2.25\n", 7, "mean of the 4 rows above"),
        (HEADER + ROWS + "Moyenne,1.8,3.8\n", 6, "mean"),
        (HEADER + ROWS + "n,4,4\nmin,0.5,1.2\nmax,3,6.5\nsd,1.068,2.252\n", 6, "count"),
        (HEADER + ROWS + "Ø/Σ,1.8125,15\n", 6, "(mean|sum)"),
        (HEADER + ROWS + "Médiane,1.875,3.65\n", 6, "median"),
        (HEADER + "Alle,7.25,15\n" + ROWS, 2, "sum of the 4 rows below"),
        (HEADER + ROWS + "E,7.25,15\nF,1,2.5\nG,2,3.1\nH,3,5.6\n", 6, "sum"),
        (HEADER + "N,7.25,15\n" + ROWS + "S,3.1,5.6\nF,1.4,2.5\nG,1.7,3.1\n", 7, "sum of the 2 rows below"),
        ((HEADER + ROWS + "Yhteensä,7.25,15\n").replace(",", ";").replace(".", ","), 6, "sum"),
        ("y\n1.2\n2.9\n4.4\n6.5\n15\n", 6, "sum"),
        ("y\n1.2\n2.9\n4.4\n6.5\n3.75\n2.25\n", 6, "mean"),
        ("y\n12\n15\n9\n14\n50\n", 6, "sum"),
        ("y\n10.33\n12.33\n9.33\n14.33\n46.33\n", 6, "sum"),  # of thirds, which the sheet hides
        ("k,y\n1,0\n2,1\n3,1\n4,0\n5,1\n,3\n", 7, "sum"),
        ("year,y,rate\n2021,120,0.5\n2022,135,0.4\n2023,171,0.7\nΣ,426,0.55\n", 5, "sum"),
        ("name,y\nAlice,1\nBob,2\nTotal,3\n", 4, "'Total'"),
    ],
)
def test_a_summary_is_refused_at_its_line(read, text, line, words):
    with pytest.raises(InputError, match=rf"line {line} .* {words}.* summary"):
        read(text)


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3],
        [3, 2, 1],
        [1, 3, 2],
        [10, 20, 30],
        [0.1, 0.2, 0.3],
        [1, 2, 3, 6],
        [1, 2, 3, 4, 10],
        [0, 1, 0, 1],
        [1, 1, 2, 3, 5, 8],
        [-2.5, -1.5, 1.5, 2.5, 0],
        [4.25] * 5,
        [0] * 50 + [1, 1],
        [2**k for k in range(20)],
        [round(k / 3, 4) for k in range(1, 13)],
    ],
)
def test_coincidences_are_data(read, values):
    assert read("y\n" + "".join(f"{value}\n" for value in values)) == values
    rows = (f"{chr(65 + k)},{value},{2 * value},{7 * value}\n" for k, value in enumerate(values))
    assert read("site,y,u,v\n" + "".join(rows)) == values


def test_a_questionnaire_may_end_in_a_row_of_like_answers():
    rng = np.random.default_rng(0)
    answers = (3 + rng.normal(size=(80, 1)) + rng.normal(size=(80, 12)) / 2).round().clip(1, 5)
    for answer in 1, 3, 5:
        assert find_summary(np.vstack([answers, np.full(12, answer)]), {}, ()) is None


def test_false_refusals_are_rare():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(75):
        shape = rng.integers(3, 12), rng.integers(1, 4)
        tables = rng.integers(2, size=shape), rng.poisson(3, shape), rng.lognormal(size=shape).round(1)
        refused += sum(find_summary(table.astype(float), {}, ()) is not None for table in tables)
    assert refused <= 1


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(4, 40), st.integers(-3, 6), st.sampled_from([np.sum, np.mean]))
def test_both_remedies_work(read, seed, count, decade, statistic):
    table = np.random.default_rng(seed).lognormal(size=(count, 2)) * 10.0**decade
    *rows, summary = (f"{y:.{7 - decade}f},{u:.{7 - decade}f}\n" for y, u in (*table, statistic(table, 0)))
    for line, lines in (count + 2, [*rows, summary]), (2, [summary, *rows]):
        with pytest.raises(InputError, match=f"line {line} .* move it in among the other rows"):
            read("y,u\n" + "".join(lines))
    assert len(read("y,u\n" + "".join(rows))) == count
    rows.insert(1 + seed % (count - 1), summary)
    assert len(read("y,u\n" + "".join(rows))) == count + 1


def test_a_long_file_has_its_labels_at_both_ends(read):
    values = np.random.default_rng(0).integers(100, size=40_000)
    rows, mean = "".join(f"{k},{value}\n" for k, value in enumerate(values)), f"Mittel,{values.mean():.1f}\n"
    assert read("k,y\n" + rows) == values.tolist()
    for line, text in (40_002, rows + mean), (2, mean + rows):
        with pytest.raises(InputError, match=f"line {line} .* mean of the 40,000 rows"):
            read("k,y\n" + text)


def test_a_subtotal_among_a_million_rows_is_found_quickly():
    table = np.random.default_rng(0).lognormal(size=(10**6, 2)).round(2)
    table[600_000] = table[:600_000].sum(axis=0).round(2)
    started = time.process_time()
    assert find_summary(table, {}, ()) == (600_000, "sum", 600_000, "above")
    assert time.process_time() - started < 5


@pytest.mark.parametrize("name", ["dugongs", "kidiq", "kilpisjarvi", "schools", "surgical", "wells"])
def test_real_files_hold_no_summary(shared, name):
    table = read_table(shared / "data" / f"{name}.csv")
    numbers = table.numbers(table.names)
    assert all(find_summary(column[:, None], {}, ()) is None for column in numbers.T)
