"""The order in which a worker gives a job's parts."""

import json

import pytest

from poisson_fem.service.jobs import work
from poisson_fem.service.names import REPORT, RESULT, SOLUTION, VIEW
from tests.service.cases import GAUSSIAN


def parts(task, folder):
    return work.run(json.dumps({"task": task, "problem": GAUSSIAN}).encode(), folder, folder)


@pytest.mark.parametrize(("quick", "order"), [(1e9, [RESULT, SOLUTION]), (0, [SOLUTION, RESULT])])
def test_only_a_slow_solve_is_saved_before_it_is_done(tmp_path, monkeypatch, quick, order):
    monkeypatch.setattr(work, "_QUICK_SECONDS", quick)
    assert list(dict(parts("solve", tmp_path))) == order


def test_the_result_comes_before_the_plots_and_the_tables_outlive_them(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr("poisson_fem.rendering.pictures.picture", lambda plot, _: drawn.append(plot) or 1 / 0)
    given = parts("check", tmp_path)
    assert [next(given)[0], next(given)[0]] == [RESULT, VIEW] and not drawn
    page = dict(given)[REPORT]
    assert drawn and b"<table" in page and b"could not be drawn" in page
