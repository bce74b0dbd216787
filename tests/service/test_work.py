"""The order in which a worker gives a job's parts."""

import json

import pytest

from poisson_fem.errors import InputError
from poisson_fem.service.jobs import work
from poisson_fem.service.names import REPORT, RESULT, SOLUTION, VIEW
from tests.service.cases import GAUSSIAN, SHIFTED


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


def test_a_remedy_ends_the_settings_of_what_it_switches_off(tmp_path):
    def check(keys):
        return work.check(json.dumps({"task": "solve", "problem": keys}).encode(), tmp_path)[2]

    keys = SHIFTED | {"data": {"z": [1, 2, 4]}, "scheme": "sghmc", "friction": 1, "refresh": 5}
    keys |= {"batch_size": 1, "reshuffle": True, "drop_last": True}
    with pytest.raises(InputError) as refused:
        check(keys)
    (options,) = [each.options for each in refused.value.remedies if each.of == "problem"]
    assert options == {"scheme": "euler", "reshuffle": False} and check(keys | options)["expands"]
    for unnamed in ({}, {"scheme": None}):
        with pytest.raises(InputError, match="friction belongs to SGHMC"):
            check(GAUSSIAN | {"friction": 1} | unnamed)
