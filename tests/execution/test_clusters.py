"""A real Dask cluster on loopback."""

import socket
import sys
from functools import partial
from pickle import dumps

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.execution import executors
from poisson_fem.execution.executors import connect, run_all
from tests.cli.running import EXAMPLES, run
from tests.execution import jobs

distributed = pytest.importorskip("distributed")


def local_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster:
        yield cluster


def test_a_worker_killed_in_mid_run_changes_nothing(cluster, tmp_path):
    square = partial(jobs.square, str(tmp_path))
    (tmp_path / "stop5").write_text("die once")
    with connect(cluster.scheduler_address) as executor:
        results = run_all(square, range(12), executor, False)
    assert jobs.runs(tmp_path).count(5) >= 2
    np.testing.assert_equal(results, run_all(square, range(12), None, False))


def test_a_refusal_crosses_the_cluster_intact(cluster, tmp_path):
    (tmp_path / "stop1").write_text("refuse")
    with distributed.Client(cluster) as client, pytest.raises(pf.AccuracyError) as refusal:
        run_all(partial(jobs.square, str(tmp_path)), range(3), client.get_executor(), False)
    assert (str(refusal.value), refusal.value.field) == ("Job 1 is refused.", "tol")


def test_a_study_on_the_cluster_has_the_same_digits(cluster):
    command = "study", EXAMPLES / "double_well_minibatch.toml", "--effort", 0.01, "--json"
    remote = run(*command, "--scheduler", cluster.scheduler_address)
    assert remote.document["verdicts"] == ["as expected"] * 3
    assert remote.document == run(*command).document


def test_an_address_with_no_scheduler_is_refused():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(pf.InputError, match="No Dask scheduler answers"), connect(address, timeout=0.3):
            pass


def test_a_scheduler_with_no_workers_is_refused():
    with (
        local_cluster(0) as empty,
        pytest.raises(pf.InputError, match="no workers"),
        connect(empty.scheduler_address, timeout=2),
    ):
        pass


def test_the_missing_extra_is_named(cluster, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(pf.InputError, match="pip install distributed"), connect(cluster.scheduler_address):
        pass


def test_what_the_jobs_share_is_sent_once(cluster, monkeypatch):
    table, sent = np.random.default_rng(0).normal(size=100_000), []
    with connect(cluster.scheduler_address) as executor:
        submit = executor._client.submit

        def weighed(*call, **options):
            sent.append(len(dumps([each for each in call if not isinstance(each, distributed.Future)])))
            return submit(*call, **options)

        monkeypatch.setattr(executor._client, "submit", weighed)
        assert run_all(partial(np.take, table), range(12), executor, False) == table[:12].tolist()
    assert table.nbytes < sum(sent) < 1.1 * table.nbytes


def test_workers_with_other_sources_are_refused(cluster, monkeypatch):
    monkeypatch.setattr(executors, "source_version", lambda: "0.1.0+another")
    with connect(cluster.scheduler_address) as executor, pytest.raises(pf.Error, match="the same commit"):
        run_all(abs, [1], executor, False)
