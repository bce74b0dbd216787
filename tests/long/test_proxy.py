"""The service under a path of a real nginx on loopback."""

import os
import shutil
import socket
import subprocess
from types import SimpleNamespace

import httpx
import pytest

from tests.service.cases import EXACT, GAUSSIAN, TABLE, refusal
from tests.service.live import PATIENCE, eventually, serving
from tests.service.page.browsing import begin, downloaded, started
from tests.service.page.conftest import browser, page  # noqa: F401

# By default nginx sends the server's own address as the Host. $host is the browser's, without its port.
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location /fem/ {{ proxy_pass {url}/; }}
        location /named/fem/ {{ proxy_pass {url}/; proxy_set_header Host $host; }}
    }}
}}
"""
NAME = "stats.example"  # only ever a header's text


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        (pytest.fail if "CI" in os.environ else pytest.skip)("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = tmp_path_factory.mktemp("proxy")
    names = f"--allow-host={NAME}:{port}", f"--allow-host=127.0.0.1:{port}", "--allow-host=Secure.Example"
    with serving(folder / "store", "--workers=1", *names) as server:
        (folder / "nginx.conf").write_text(CONFIGURATION.format(port=port, url=server.url))
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                eventually(lambda: (folder / "nginx.pid").exists() or proxy.poll() is not None)
                assert proxy.poll() is None
                yield port
            finally:
                proxy.terminate()


@pytest.fixture(params=["fem", "named/fem"])
def client(port, request):
    headers = {"Host": f"{NAME}:{port}", "Origin": f"http://{NAME}:{port}"}
    address = f"http://127.0.0.1:{port}/{request.param}"
    with httpx.Client(base_url=address, headers=headers, timeout=PATIENCE, trust_env=False) as client:
        yield client


def test_a_job_from_the_proxys_own_page(client):
    upload = client.post("/v1/uploads", params={"name": "z.csv"}, content=TABLE).raise_for_status().json()
    problem = GAUSSIAN | {"loss": "(x - z)**2/2", "data": {"upload": upload["id"]}}
    accepted = client.post("/v1/jobs", json={"task": "solve", "problem": problem}).raise_for_status()
    job = accepted.url.join(accepted.headers["location"])
    assert eventually(lambda: client.get(job).json()["result"])["coefficients"]["x**2"] == EXACT
    companion = client.post(f"{job}/group", json={"task": "check"}).raise_for_status()
    assert client.get(companion.url.join(companion.headers["location"])).json()["task"] == "check"
    description = client.get("/openapi.json")
    assert description.url.join(description.json()["servers"][0]["url"]) == client.base_url


def test_no_other_origin_gets_in(client, port):
    assert client.get("/v1/jobs", headers={"Origin": "https://secure.example"}).status_code == 200
    others = "other.example", f"{NAME}:{port + 1}", f"x.{NAME}:{port}", "secure.example:8443", "127.0.0.1"
    for origin in "null", *(f"http://{each}" for each in others):
        assert refusal(client.get("/v1/jobs", headers={"Origin": origin})) == (403, "Origin")


def test_the_page_in_a_browser(page, port):  # noqa: F811
    """nginx has nothing outside the path, so an address that leaves it is an error in the console."""
    address = f"http://127.0.0.1:{port}/fem/"
    begin(page, SimpleNamespace(url=address), "loss", ["solve"], parameters="x", loss="x**2/2", beta="2")
    job = started(page)
    page.goto(f"{address}jobs/{job}")
    assert page.url == f"{address}?job={job}"
    assert b"<VTKFile" in downloaded(page, "#step", "VTU")
