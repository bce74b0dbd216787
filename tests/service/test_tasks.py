"""Every task and every kind of input over HTTP, against the command line."""

import json
from pathlib import Path

import numpy as np
import pytest

import poisson_fem as pf
from poisson_fem.studies.registry import NAMES, task_named
from tests.cli.running import run
from tests.service.cases import EXACT, GAUSSIAN, SHIFTED, TABLE, refusal, solved
from tests.solvers.poisson.domains import interval_file

MESH = Path(__file__).parents[2] / "meshes" / "interval.msh"
DRAWS = np.random.default_rng(0).normal(0, 0.73, 400).round(6).tolist()
OPTIONS = {
    "solve": {"order": 1, "eta": 0.1, "precision": 0.01},
    "poisson": {"right_side": "x", "points": [0.5, 1.0], "exact": "0 - x"},
    "sample": {"eta": 0.2, "chains": 64, "steps": 500},
    "study": {"order": 1, "chains": False, "etas": [0.025, 0.05, 0.1]},
    "mesh-study": {"order": 1, "degree": 1, "meshes": 3},
    "advise": {"step": 0.1},
    "compare": {"batch_sizes": [1]},
    "debias": {"step": 0.1, "draws": "x\n" + "\n".join(map(str, DRAWS))},
    "transient": {"start": [1.0], "eta": 0.05, "steps": [10], "observe": "x**2", "order": 1},
    "generalize": {"sizes": [4, 8], "datasets": 10, "chains": False, "eta": 0.05},
    "check": {},
}


def on_command_line(folder, task, problem, options):
    """Each file is given as its text."""
    arguments = []
    for name, value in options.items():
        if name in ("draws", "mesh", "baseline"):
            (folder / name).write_text(value)
            value = folder / name
        for item in value if isinstance(value, list) else [value]:
            flag = name.replace("_", "-")
            arguments += [f"--no-{flag}"] if item is False else [f"--{flag}", item]
    if task_named(task).distributes:
        arguments += ["--checkpoint", folder / "checkpoint"]  # as a job has
    (folder / "z.csv").write_text(TABLE)
    keys = problem | ({"data": "z.csv"} if "data" in problem else {})
    (folder / "problem.toml").write_text("".join(f"{key} = {json.dumps(keys[key])}\n" for key in keys))
    return run(task, folder / "problem.toml", "--json", *arguments)


@pytest.mark.parametrize("task", NAMES)
def test_the_result_is_the_command_lines_document(server, tmp_path, task):
    problem, options = SHIFTED | {"data": {"z": [-1, 1]}}, OPTIONS[task]
    files = {"draws": {"content": options["draws"]}} if "draws" in options else {}
    job = server.submit(task, problem, **options | files)
    ran = on_command_line(tmp_path, task, problem, options)
    assert ran.code == 0, ran.err
    document = ran.document
    if task == "compare":  # only the command knows a file from which its code can make the problem
        document["code"] = document["code"].split("\n", 2)[2]
    assert server.finished(job)["result"] == json.loads(server.download(job, "result")) == document
    page = server.download(job, "report").decode()
    assert "<table" in page and "could not be drawn" not in page
    other = ran.document | {"task": "check" if task == "solve" else "solve"}
    assert refusal(server.post(task, problem, baseline=other, **options | files)) == (422, "baseline")


def test_a_check_of_four_parameters(server):
    problem = {"parameters": list("abcd"), "loss": "a**2 + b**2 + c**2 + 5*d**2", "beta": 1}
    job = server.submit("check", problem)
    found, page = server.finished(job)["result"], server.download(job, "report").decode()
    assert (found["condition_number"], found["stability_limit"]) == pytest.approx((5, 0.2))
    assert "stiffest direction" in page and "could not be drawn" not in page


def test_the_published_example(server):
    problem = {"parameters": ["x"], "loss": "(x - z)**2/2", "beta": 2, "data": {"z": [-1, 1]}}
    body = {"task": "solve", "problem": problem, "options": {"order": 2, "observe": ["x**2"]}}
    accepted = server.client.post("/v1/jobs", json=body)
    assert accepted.status_code == 202
    job = accepted.json()["id"]
    server.finished(job)
    for found in server.client.get(f"/v1/jobs/{job}").json(), server.cancel(job):
        assert (found["status"], found["error"]) == ("done", None)
        assert found["result"]["coefficients"] == {"x**2": EXACT}
    assert json.loads(server.download(job, "request")) == body
    assert server.client.get("/healthz").json()["status"] == "ok"


def test_a_table_as_an_upload_a_form_or_text(server):
    form = server.client.post("/v1/uploads", files={"file": ("../mes données.csv", TABLE)}).json()
    assert (form["name"], form["bytes"], form["columns"]) == ("mes données.csv", len(TABLE), ["z"])
    for data in server.upload(TABLE), {"upload": form["id"]}, {"content": TABLE, "name": "z.csv"}:
        solved(server, SHIFTED | {"data": data})


def test_a_mesh_as_an_upload_or_text(server, tmp_path):
    narrow, options = GAUSSIAN | {"beta": 16}, {"degree": 4, "adapt": False}
    expected = on_command_line(tmp_path, "solve", narrow, options | {"mesh": MESH.read_text()}).document
    assert expected["unknowns"] != server.result("solve", narrow, **options)["unknowns"]
    for mesh in server.upload(MESH.read_bytes(), MESH.name), {"content": MESH.read_text()}:
        assert server.result("solve", narrow, mesh=mesh, **options) == expected


def test_a_baseline_as_an_upload_or_the_document(server):
    document = server.result("solve", GAUSSIAN)
    for baseline in document, server.upload(json.dumps(document), "baseline.json"):
        assert server.result("solve", GAUSSIAN, baseline=baseline)["baseline"]["passed"]
    assert not server.result("solve", GAUSSIAN | {"beta": 3}, baseline=document)["baseline"]["passed"]


@pytest.mark.parametrize("task", ["solve", "poisson", "check"])
def test_a_failed_baseline_shows_in_the_result_and_its_report(server, task):
    saved = server.result(task, GAUSSIAN, **OPTIONS[task])
    job = server.submit(task, GAUSSIAN | {"loss": "x**2"}, baseline=saved, **OPTIONS[task])
    assert server.finished(job)["result"]["passed"] is False
    assert "Against the baseline" in server.download(job, "report").decode()


def test_draws_as_an_upload_or_columns(server):
    for draws in {"x": DRAWS}, server.upload(OPTIONS["debias"]["draws"]):
        mean = server.result("debias", GAUSSIAN, step=0.1, draws=draws)["mean"]["x**2"]
        assert mean == pytest.approx(np.mean(np.square(DRAWS)) - 0.25 * 0.1 - 0.125 * 0.1**2, rel=1e-6)


def test_draws_of_four_parameters_lose_their_whole_bias(server):
    four = GAUSSIAN | {"parameters": list("xabc"), "loss": "x**2 + a**2 + b**2 + c**2", "beta": 1}
    draws = np.random.default_rng(0).normal(0, np.sqrt(0.5 / 0.9), (4, 2000)).tolist()
    found = server.result("debias", four, step=0.1, draws=dict(zip("xabc", draws, strict=True)))
    assert found["bias"]["c**2"] == pytest.approx(0.5 / 0.9 - 0.5)  # the variance is 0.5/(1 − η)


@pytest.mark.parametrize(
    ("loss", "options"),
    [("x**3", {}), ("abs(x)", {}), ("x**2/2", {"eta": 3.0})],
    ids=["open", "kink", "step"],
)
def test_a_solvers_refusal_arrives_word_for_word(server, loss, options):
    problem = GAUSSIAN | {"loss": loss}
    job = server.finished(server.submit("solve", problem, **options))
    with pytest.raises(pf.Error) as raised:
        pf.solve(pf.Problem(**problem)).density(**options)
    error = raised.value
    assert (job["status"], job["cause"], len(job["remedies"])) == ("failed", error.cause, len(error.remedies))
    worded = str(error).replace("pf.sample", 'the task "sample"').replace("smoothing=", '"smoothing": ')
    assert job["error"] == worded
    assert (job["field"], job["kind"]) == (error.field, type(error).__name__)
    assert refusal(server.client.get(f"/v1/jobs/{job['id']}/report")) == (409, "id")


def test_evaluation_at_new_points_and_steps(server):
    job = solved(server)
    found = server.evaluate(job, points=[0, 99], eta=0.1).json()
    assert found["mu"][1] == [pytest.approx(-0.25, rel=1e-5), None]
    assert found["pi"] == [pytest.approx((0.95 / np.pi) ** 0.5, rel=1e-4), 0]
    assert found["density"]["mean"]["x**2"] == pytest.approx(0.5 + 0.025 + 0.00125, rel=1e-6)
    assert refusal(server.evaluate(job, eta=2.5)) == (422, "eta")
    assert refusal(server.evaluate(job, points=[[0, 1]])) == (422, "points")


def test_the_trusted_step_is_where_the_density_leaves_its_range(server):
    problem = {"parameters": ["x"], "loss": "(x**2 - 1)**2/4", "beta": 4}
    job = server.finished(server.submit("solve", problem, order=3))["id"]
    eta = server.evaluate(job).json()["trusted_eta"]
    assert server.evaluate(job, eta=eta).json()["density"]["in_range"]
    assert not server.evaluate(job, eta=1.002 * eta).json()["density"]["in_range"]


def test_a_client_can_follow_the_remedies(server):
    job = server.finished(server.submit("solve", GAUSSIAN, tol=1e-16))
    assert job["remedies"][0]["options"] == {"tol": "larger"} and '"tol"' in job["error"]
    assert max(server.result("solve", GAUSSIAN, tol=1e-10)["error_estimate"]) <= 1e-10

    options = {"eta": 0.01, "chains": 2, "steps": 100}
    [quoted] = server.result("sample", GAUSSIAN, **options)["quoted"]
    assert server.result("sample", GAUSSIAN, **options | quoted["remedies"][0]["options"])["mixed"]

    four = {"parameters": list("abcd"), "loss": "a**2 + b**2 + c**2 + d**2", "beta": 1}
    by_polynomials, by_chains = server.post("solve", four, method="mesh").json()["remedies"]
    assert server.result("solve", four, **by_polynomials["options"])["method"] == "polynomial"
    assert server.result(by_chains["task"], four, eta=0.1, steps=1000)["mixed"]
    assert server.post("mesh-study", four).json()["remedies"][-1]["task"] == "solve"


def test_an_exit_time_with_its_downloads(server, tmp_path):
    """With no loss, the mean time to reach 1 from x is (1 − x²)/2."""
    free, path = GAUSSIAN | {"loss": "0", "beta": 1}, tmp_path / "u.pfem"
    meshes = [{"content": interval_file(count)} for count in (8, 2, 4)]
    options = {"right_side": "-1", "mesh": meshes[0], "boundary": {"right": 0}}
    job = server.submit("poisson", free, points=[[0.0], [0.5]], **options)
    assert server.finished(job)["result"]["u"] == pytest.approx([0.5, 0.375])
    assert server.evaluate(job, points=[0.5]).json()["gradient"] == [pytest.approx([-0.5])]
    assert refusal(server.evaluate(job, eta=0.1)) == (422, "points")
    path.write_bytes(server.download(job, "solution"))
    assert pf.load(path)([0.5]) == pytest.approx([0.375])
    assert b'Name="gradient"' in server.download(job, "vtu")
    assert "u = 0 on right" in server.download(job, "report").decode()
    assert refusal(server.post("poisson", free, **options | {"boundary": {"rigth": 0}})) == (422, "boundary")

    options |= {"mesh": meshes, "degree": 1, "exact": ["(1 - x**2)/2"], "require_order": True}
    study = server.result("mesh-study", free, **options)
    assert study["passed"] and study["by_size"]["cells"] == [2, 4, 8]
    assert refusal(server.post("mesh-study", free, **options | {"mesh": ["a.msh"] * 3})) == (422, "mesh")
