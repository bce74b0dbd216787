"""Uploads are read in every format, and a mesh file cannot reach past its own upload."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.service.cases import GAUSSIAN, refusal

TABLES = Path(__file__).parents[1] / "problem" / "tables"
SLOPE = {"parameters": ["b"], "log_likelihood": "-(y - b*dose)**2/2"}
PLANE = {"parameters": ["x", "y"], "loss": "x**2 + y**2", "beta": 1}


@pytest.mark.parametrize("name", ["table.xlsx", "table.parquet"])
def test_a_table_shows_its_columns_and_gives_the_least_squares_slope(server, name):
    upload = server.client.post("/v1/uploads", content=(TABLES / name).read_bytes()).json()
    assert upload["columns"][-2:] == ["dose", "y"]
    result = server.result("solve", SLOPE | {"data": {"upload": upload["id"]}}, observe=["b"], order=0)
    assert result["coefficients"]["b"] == pytest.approx([2.0739623], abs=1e-6)


def test_draws_in_parquet_give_what_they_give_inline(server):
    draws = {"x": np.random.default_rng(0).normal(0, 0.73, 400).tolist()}
    upload = server.upload(pd.DataFrame(draws).to_parquet(), "draws.parquet")
    first, second = (server.result("debias", GAUSSIAN, draws=each, step=0.1) for each in (upload, draws))
    assert first == second


def test_a_mesh_cannot_include_another_upload(server):
    text = "*Node\n1,-8,-8\n2,8,-8\n3,8,8\n4,-8,8\n*Element, type=CPS4\n1,1,2,3,4\n"
    other = server.upload(text, "square.inp")
    assert server.result("solve", PLANE, mesh=other, order=0)["coefficients"]["x**2"] == pytest.approx(
        [0.5], 1e-3
    )
    for name in (
        f"../{other['upload']}",
        f"uploads/{other['upload']}",
        server.store / "uploads" / other["upload"],
    ):
        text = f"*Include, input={name}/square.inp\n"
        for mesh in (server.upload(text, "mine.inp"), {"content": text}):
            response = server.post("solve", PLANE, mesh=mesh)
            assert refusal(response) == (422, "mesh")
            assert "not in its own folder" in response.text
