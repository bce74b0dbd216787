"""Bad input is refused at once, with its field, and never tells or reaches a place on the server."""

import subprocess
import sys
from pathlib import Path

import pytest

from poisson_fem.errors import InputError
from poisson_fem.service.http.server import _listener
from tests.service.cases import GAUSSIAN, SHIFTED, TABLE, refusal, solved

MESHES = Path(__file__).parents[2] / "meshes"
PLANE = {"parameters": ["x", "y"], "loss": "x**2 + y**2"}
FOUR = {"parameters": list("wxyz"), "loss": "w**2 + x**2 + y**2 + z**2"}
BASELINE = {"coefficients": {"x": [0.0]}, "coefficient_errors": {"x": [0.0]}}
FILES = [
    ("solve", "data", {}),
    ("solve", "mesh", {}),
    ("mesh-study", "mesh", {}),
    ("solve", "baseline", {}),
    ("debias", "draws", {"step": 0.1}),
]


def post_file(server, task, field, options, file):
    if field == "data":
        return server.post(task, SHIFTED | {"data": file}, **options)
    return server.post(task, GAUSSIAN, **options, **{field: file})


@pytest.mark.parametrize(
    ("task", "keys", "options", "field"),
    [
        ("melt", {}, {}, "task"),
        (None, {}, {}, "task"),
        ("solve", {"loss": "x +"}, {}, "loss"),
        ("solve", {"loss": "__import__('os').getpid()"}, {}, "loss"),
        ("solve", {"loss": "x" + "+x" * 10**5}, {}, "loss"),
        ("solve", {"beta": -1}, {}, "beta"),
        ("solve", {"data": {"z": [1, "a"]}, "loss": "(x - z)**2"}, {}, "data"),
        ("solve", {}, {"order": "2"}, "order"),
        ("solve", {}, {"checkpoint": "here"}, "checkpoint"),
        ("solve", {}, {"observe": ["y"]}, "observe"),
        ("solve", {}, {"tol": 1e-320}, "tol"),
        ("solve", {}, {"cut": 1e4}, "cut"),
        ("solve", {}, {"baseline": BASELINE, "adapt": False}, "adapt"),
        ("solve", {}, {"baseline": BASELINE, "observe": ["x**2"]}, "baseline"),
        ("solve", {}, {"mesh": {"content": (MESHES / "disc.msh").read_text()}}, "mesh"),
        ("solve", PLANE, {"order": 7}, "order"),
        ("solve", PLANE, {"degree": 20}, "degree"),
        ("solve", FOUR, {"method": "mesh"}, "parameters"),
        ("solve", FOUR, {"order": 3}, "order"),
        ("solve", FOUR, {"degree": 3}, "degree"),
        ("solve", FOUR, {"tol": 1e-6}, "tol"),
        ("solve", {}, {"method": "polynomial", "order": 3}, "order"),
        ("solve", {}, {"method": "polynomial", "adapt": False}, "adapt"),
        ("study", FOUR, {"order": 3}, "order"),
        ("mesh-study", FOUR, {}, "parameters"),
        ("transient", FOUR, {"eta": 0.1, "start": [0.0]}, "parameters"),
        ("generalize", FOUR, {}, "parameters"),
        ("sample", {}, {}, "eta"),
        ("mesh-study", {}, {"exact": ["x", "1=x"]}, "exact"),
        ("advise", {}, {"etas": [1e-320]}, "etas"),
        ("advise", {}, {"units": "blackjax"}, "step"),
        ("advise", {}, {"step": 0.1, "temperature": 1.0}, "temperature"),
        ("debias", {}, {"step": 0.1, "draws": {"y": [0.0, 1.0]}}, "draws"),
        ("transient", PLANE, {"eta": 0.1, "start": [0.0]}, "start"),
        ("transient", {}, {"eta": 0.1, "start": [0.0], "observe": "y"}, "observe"),
        ("generalize", {}, {}, "data"),
    ],
)
def test_a_mistake_is_refused_with_its_field(server, task, keys, options, field):
    assert refusal(server.post(task, GAUSSIAN | keys, **options)) == (422, field)


@pytest.mark.parametrize(("task", "field", "options"), FILES)
def test_a_request_cannot_name_a_file(server, tmp_path, task, field, options):
    (path := tmp_path / "z.csv").write_text(TABLE)
    upload = server.upload(TABLE)["upload"]
    names = [str(path), f"uploads/{upload}/table.csv", [str(path)], {"path": str(path)}]
    names += [{"upload": each} for each in (str(tmp_path), "..", f"../uploads/{upload}", "*", "0" * 32)]
    for name in names:
        assert refusal(post_file(server, task, field, options, name)) == (422, field), name


@pytest.mark.parametrize(("task", "field", "options"), FILES)
@pytest.mark.parametrize("text", ["\0\0", "x,z\n1,one\ntwo,2\n", "$MeshFormat\n2.2 0 8\n"])
def test_an_unreadable_file_is_refused_without_its_place(server, task, field, options, text):
    for file in server.upload(text, "mine.txt"), {"content": text, "name": "../../mine.txt"}:
        response = post_file(server, task, field, options, file)
        assert refusal(response)[0] == 422
        assert refusal(response)[1] in (field, "loss")  # a table that lacks the loss's column
        assert not any(part in response.text for part in (str(server.store), "/mine.txt", "scratch"))
    assert not list(server.store.glob("**/scratch/mine.txt"))


@pytest.mark.parametrize("name", ["%2e%2e", "..%2Fstore.sqlite", "%2Fetc", "%00", "0" * 32])
def test_an_id_is_never_a_path(server, name):
    calls = [("GET", f"jobs/{name}/{part}") for part in ("request", "result", "report", "vtu", "solution")]
    calls += [("POST", f"jobs/{name}/{part}") for part in ("cancel", "evaluate")]
    calls += [(method, f"{kind}/{name}") for method in ("GET", "DELETE") for kind in ("jobs", "uploads")]
    for method, path in calls:
        assert refusal(server.client.request(method, f"/v1/{path}"))[0] == 404
    assert (server.store / "store.sqlite").exists()


def test_foreign_sites_are_refused(server):
    for header in {"Host": "other.invalid"}, {"Origin": "http://other.invalid"}, {"Origin": "null"}:
        assert refusal(server.client.get("/v1/jobs", headers=header)) == (403, *header)
    assert server.client.get("/v1/jobs", headers={"Origin": server.url}).status_code == 200


def test_other_addresses_need_a_token(monkeypatch):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it would have listened"))
    with pytest.raises(InputError, match="needs a token"):
        _listener("0.0.0.0", 0, None)


def test_bodies_must_be_small_strict_json(server):
    for body in b"[" * 10**5, b'{"task": NaN}', b'{"task": "\\ud800"}', b"\xff", b"[]", b"":
        assert refusal(server.client.post("/v1/jobs", content=body))[0] == 400
    for body in b" " * 3 * 10**6, iter([b" " * 10**6] * 3):
        assert refusal(server.client.post("/v1/jobs", content=body)) == (413, "body")
    assert refusal(server.client.post("/v1/jobs", data={"task": "solve"})) == (415, "body")


def test_uploads_are_limited_each_and_together(server):
    def post(**body):
        return server.client.post("/v1/uploads?name=large.msh", **body)

    large = b"0" * 2_600_000
    for body in {"content": 2 * large}, {"content": iter([large] * 2)}, {"files": {"file": 2 * large}}:
        assert refusal(post(**body)) == (413, "body")
    assert refusal(post(content=b"")) == refusal(post(files={"other": b"1"})) == (422, "file")
    for _ in range(2):
        first = post(content=large).json()["id"]
        assert refusal(post(content=large)) == (413, "file")
        assert server.client.delete(f"/v1/uploads/{first}").status_code == 204
    assert not list(server.store.glob("uploads/*/large.msh"))


def test_an_upload_stays_until_its_job_is_deleted(server):
    upload = server.upload(TABLE)
    job, address = solved(server, SHIFTED | {"data": upload}), f"/v1/uploads/{upload['upload']}"
    assert refusal(server.client.delete(address)) == (409, "id")
    assert server.client.delete(f"/v1/jobs/{job}").status_code == 204
    assert server.client.delete(address).status_code == 204
    assert not any((server.store / place).exists() for place in (f"jobs/{job}", address[4:]))


def test_without_the_extra_serve_says_how_to_install_it(tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['fastapi', 'starlette', 'uvicorn', 'anyio']))\n"
        "from poisson_fem.cli.main import main; main()"
    )
    command = [sys.executable, "-c", script, "serve", "--port", "0", "--store", tmp_path / "store"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 2 and "pip install fastapi" in ran.stderr and "Traceback" not in ran.stderr
    assert not (tmp_path / "store").exists()
