import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from poisson_fem.errors import RAISE_TOL, Error, InputError
from poisson_fem.service.jobs.database import VERSION
from poisson_fem.service.jobs.store import Store
from poisson_fem.service.settings import UPLOAD_SECONDS


def uploaded(store):
    with store.draft() as draft:
        draft.write(b"z\n1\n")
        return store.add_upload(draft, "z.csv", 10**6)["id"]


def test_a_store_is_private_has_one_server_and_is_not_newer(tmp_path):
    with closing(Store(tmp_path)), pytest.raises(InputError, match="another server"):
        Store(tmp_path)
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.iterdir())
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {VERSION + 1}")
    with pytest.raises(InputError, match="newer"):
        Store(tmp_path)


def old_store(folder, version):
    """Every row of its tables."""
    with closing(sqlite3.connect(folder / "store.sqlite")) as database:
        database.executescript(Path(__file__).with_name(f"store_v{version}.sql").read_text())
    return rows_of(folder)


def rows_of(folder):
    with closing(sqlite3.connect(folder / "store.sqlite")) as database:
        tables = "jobs", "requests", "results", "uploads", "uses"
        return [row for table in tables for row in database.execute(f"SELECT * FROM {table} ORDER BY 1")]


@pytest.mark.parametrize("version", [1, 2])
def test_a_migration_keeps_every_value_and_its_jobs_take_companions(tmp_path, version):
    before = old_store(tmp_path, version)
    Store(tmp_path).close()
    assert [new[: len(old)] for old, new in zip(before, rows_of(tmp_path), strict=True)] == before
    with closing(Store(tmp_path)) as store:
        assert [job["id"] for job in store.jobs(9, None, "X**2 solve")] == ["b" * 32]
        companion = store.add_job("check", store.request("b" * 32), {}, "b" * 32)
        assert [job["model"] for job in store.group(companion)] == ["x**2/2"] * 2
        assert sorted(store.delete_job("b" * 32)) == sorted(["b" * 32, companion])
        assert store.result("a" * 32) == b'{"spectral_gap":1.0}'


def test_a_version_2_store_names_its_jobs_and_keeps_their_remedies(tmp_path):
    old_store(tmp_path, 2)
    with closing(Store(tmp_path)) as store:
        failed = store.job("c" * 32)
        assert (failed["model"], failed["data"], failed["lead"]) == ("y ~ dose", "trial.csv", None)
        assert json.loads(failed["remedies"])[0]["options"] == {"tol": "larger"}
        assert store.uploads_of("c" * 32) == [Path("uploads", "d" * 32, "trial.csv")]


def test_a_version_1_store_opens(tmp_path):
    old_store(tmp_path, 1)
    with closing(Store(tmp_path)) as store:
        assert store.result("a" * 32) == b'{"spectral_gap":1.0}'
        assert store.unfinished() == ["b" * 32] and b"x**2/2" in store.request("b" * 32)
        assert store.job("a" * 32)["remedies"] is None
        store.end("b" * 32, "failed", 0.0, Error("Too hard.", "tol", [RAISE_TOL]))
    with closing(Store(tmp_path)) as store:
        assert json.loads(store.job("b" * 32)["remedies"])[0]["options"] == {"tol": "larger"}


def test_only_old_uploads_that_no_job_uses_expire(tmp_path, monkeypatch):
    with closing(Store(tmp_path)) as store:
        used, unused, start = uploaded(store), uploaded(store), time.time()
        store.add_job("solve", b"{}", {used: "data"})
        for age, kept in (0.9, {used, unused}), (1.1, {used}):
            monkeypatch.setattr("time.time", lambda age=age: start + age * UPLOAD_SECONDS)
            store.expire_uploads()
            assert {each["id"] for each in store.uploads()} == kept
            assert {path.name for path in (tmp_path / "uploads").iterdir()} == kept
