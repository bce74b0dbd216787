import multiprocessing
import stat
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

import poisson_fem as pf
from poisson_fem import progress
from poisson_fem.execution import checkpoint, executors, job_keys
from poisson_fem.execution.checkpoint import Checkpoint, keeping
from poisson_fem.execution.executors import run_all
from poisson_fem.execution.records import decode
from poisson_fem.studies.step_size.chains import Length
from tests.execution import jobs


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("POISSON_FEM_CACHE", str(tmp_path_factory.mktemp("cache")))
    return checkpoint.cache_folder()


@pytest.fixture
def square(tmp_path):
    return partial(jobs.square, str(tmp_path))


def job_key(function, item):
    return job_keys.job_keys(function, [item])[0]


def processes():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("make", [partial(ThreadPoolExecutor, 3), processes])
def test_results_do_not_depend_on_the_executor(square, make):
    with make() as executor:
        results = run_all(square, range(9), executor)
    assert [each["square"] for each in results] == [0, 1, 4, 9, 16, 25, 36, 49, 64]
    np.testing.assert_equal(results, run_all(square, range(9)))


def test_progress_counts_the_jobs(square):
    heard = []
    with progress.listening(lambda *report: heard.append(report)):
        run_all(square, range(4), stage="Squaring")
    assert heard == [("Squaring", done / 4) for done in range(5)]


def test_the_first_refusal_arrives_intact_though_it_is_the_slower(square, tmp_path):
    (tmp_path / "stop1").write_text("refuse slowly")
    (tmp_path / "stop2").write_text("refuse")
    with ThreadPoolExecutor(3) as executor, pytest.raises(pf.AccuracyError) as refusal:
        run_all(square, range(5), executor)
    assert (str(refusal.value), refusal.value.field) == ("Job 1 is refused.", "tol")


def test_few_jobs_are_in_flight_and_ctrl_c_cancels_them(square):
    class Stalled(Executor):
        def submit(self, *_):
            futures.append(Future())
            return futures[-1]

    def interrupt(*_):
        if futures:
            raise KeyboardInterrupt

    futures = []
    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        run_all(square, range(5000), Stalled(), False)
    assert len(futures) == executors.IN_FLIGHT
    assert all(future.cancelled() for future in futures)


def test_a_dead_worker_is_a_refusal(square, tmp_path):
    (tmp_path / "stop1").write_text("die")
    with processes() as executor, pytest.raises(pf.Error, match="lost with its worker"):
        run_all(square, range(3), executor)


def test_an_interrupted_study_resumes_by_default(square, tmp_path, cache):
    def study():
        with keeping(None) as store:
            return run_all(square, [0, 1], None, store) + run_all(square, [2, 3, 4], None, store)

    (tmp_path / "stop3").write_text("interrupt")
    with pytest.raises(KeyboardInterrupt):
        study()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (cache, *cache.iterdir())] == [0o700] + [0o600] * 3
    (tmp_path / "stop3").unlink()
    results = study()
    assert jobs.runs(tmp_path) == [0, 1, 2, 3, 3, 4]
    assert not list(cache.iterdir())
    np.testing.assert_equal(results, run_all(square, range(5)))


def test_a_killed_script_resumes(tmp_path):
    script = (
        "import functools, sys; from poisson_fem.execution import checkpoint, executors; "
        "from tests.execution import jobs; checkpoint.PATIENCE = 0; "
        "print(executors.run_all(functools.partial(jobs.square, sys.argv[1]), range(4))[1]['square'])"
    )
    (tmp_path / "stop2").write_text("die once")
    command = [sys.executable, "-c", script, str(tmp_path)]
    launch = partial(subprocess.run, command, cwd=Path(__file__).parents[2], capture_output=True, timeout=100)
    assert launch().returncode == -9
    assert launch().stdout.strip() == b"1"
    assert jobs.runs(tmp_path) == [0, 1, 2, 2, 3]


def test_a_short_study_writes_nothing(square, cache, monkeypatch):
    monkeypatch.setattr(checkpoint, "PATIENCE", 100.0)
    run_all(square, range(3))
    assert not cache.exists()


def test_an_unwritable_cache_does_not_stop_a_study(square, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("POISSON_FEM_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr(checkpoint, "PATIENCE", -1.0)
    assert run_all(square, [3])[0]["square"] == 9


def test_a_given_folder_keeps_results_and_damage_is_recomputed(square, tmp_path):
    folder = tmp_path / "kept"
    first = run_all(square, range(4), checkpoint=folder)
    cut, flipped, swapped, sound = (folder / f"{job_key(square, number)}.npz" for number in range(4))
    cut.write_bytes(cut.read_bytes()[:-30])
    flipped.write_bytes(flipped.read_bytes().replace(first[1]["draws"].tobytes(), bytes(24)))
    swapped.write_bytes(sound.read_bytes())
    np.testing.assert_equal(run_all(square, range(4), checkpoint=folder), first)
    assert jobs.runs(tmp_path) == [0, 0, 1, 1, 2, 2, 3]


def test_a_key_depends_on_all_that_decides_the_result(square, monkeypatch):
    def make(loss="(x - z)**2", z=2.0, beta=1.0):
        return pf.Problem(["x"], loss, data={"z": [1.0, z]}, beta=beta)

    problem = make()
    items = [problem, make("(x - z)**4"), make(z=2 + 1e-15), make(beta=2), problem.changed(batch_size=1)]
    items += [
        problem.observable("x"),
        problem.observable("x**2"),
        1,
        1.0,
        "1",
        [1],
        (1,),
        np.ones(1),
        np.ones(2),
    ]
    keys = [job_key(square, item) for item in items]
    keys += [job_key(partial(jobs.square, "elsewhere"), 1), job_key(jobs.runs, 1)]
    assert job_key(square, make()) == keys[0]
    monkeypatch.setattr(job_keys, "_code", lambda: "another version")
    keys.append(job_key(square, problem))
    assert len(set(keys) - {None}) == len(keys)


def test_the_version_follows_the_sources_but_not_their_line_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("sgld_kernels.__path__", [str(tmp_path)])
    versions = []
    for source in b"a = 1\n", b"a = 1\r\n", b"a = 2\n":
        (tmp_path / "module.py").write_bytes(source)
        versions.append(job_keys.source_version.__wrapped__())
    assert versions[0] == versions[1] != versions[2]


def test_a_users_function_is_never_taken_for_another(square):
    assert job_key(square, jobs.runs) is None
    assert job_key(lambda item: item, 1) is None


_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.floats().map(np.float64)
    | st.builds(Length, st.floats(), st.integers(), st.integers(), st.integers())
    | st_numpy.arrays(st.sampled_from(["f8", "i4", "?"]), st_numpy.array_shapes(min_side=0, max_side=2)),
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | st.text(), inner)
    ),
    max_leaves=6,
)


@given(value=_values)
def test_stored_values_come_back_exactly(tmp_path_factory, value):
    store = Checkpoint(tmp_path_factory.getbasetemp() / "round-trip", lasting=True)
    store.add("0" * 64, value)
    with np.printoptions(floatmode="unique"):
        assert repr(store.find("0" * 64)) == repr([value])


def test_a_stored_name_cannot_call_a_function():
    for module, name in (("os", "getcwd"), ("poisson_fem.execution.executors", "run_all")):
        with pytest.raises(ValueError, match="not a stored value"):
            decode(["record", module, name, []], [])


@pytest.mark.parametrize("field, value", [("executor", 4), ("checkpoint", True), ("checkpoint", __file__)])
def test_bad_arguments_are_refused(square, field, value):
    with pytest.raises(pf.InputError) as refusal:
        run_all(square, [1], **{field: value})
    assert refusal.value.field == field


def test_a_kept_array_comes_back_in_its_own_layout(tmp_path):
    checkpoint, array = Checkpoint(tmp_path, lasting=True), np.arange(6.0).reshape(2, 3).T
    checkpoint.add("0" * 64, array)
    (found,) = checkpoint.find("0" * 64)
    assert (found == array).all()
    assert found.strides == array.strides
