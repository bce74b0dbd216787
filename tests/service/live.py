"""The real server, in a process of its own, on a free loopback port."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

PATIENCE = 240  # seconds: a first start compiles the kernels


def eventually(condition, seconds=PATIENCE):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Server:
    def __init__(self, process, store, log):
        self.process, self.store, self._log = process, Path(store), log
        eventually(lambda: "Serving on" in self.log or process.poll() is not None)
        assert process.poll() is None, self.log
        self.url = re.search(r"http://\S+", self.log)[0]
        self.client = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)

    @property
    def log(self):
        return self._log.read_text()

    def post(self, task, problem, **options):
        return self.client.post("/v1/jobs", json={"task": task, "problem": problem, "options": options})

    def submit(self, task, problem, **options):
        response = self.post(task, problem, **options)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def upload(self, content, name="table.csv"):
        """A reference to the new upload."""
        response = self.client.post("/v1/uploads", params={"name": name}, content=content)
        return {"upload": response.raise_for_status().json()["id"]}

    def download(self, job, name):
        response = self.client.get(f"/v1/jobs/{job}/{name}")
        assert response.status_code == 200, (response.text, self.log)
        return response.content

    def evaluate(self, job, **query):
        return self.client.post(f"/v1/jobs/{job}/evaluate", json=query)

    def cancel(self, job):
        return self.client.post(f"/v1/jobs/{job}/cancel").raise_for_status().json()

    def job(self, job, wait=0):
        return self.client.get(f"/v1/jobs/{job}", params={"wait": wait}).raise_for_status().json()

    def finished(self, job):
        return eventually(lambda: (found := self.job(job, wait=30))["finished"] and found)

    def result(self, task, problem, **options):
        job = self.finished(self.submit(task, problem, **options))
        assert job["status"] == "done", (job["error"], self.log)
        return job["result"]

    def resident_bytes(self):
        members = [psutil.Process(self.process.pid), *self.family()]
        total = 0
        for member in members:
            with suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss
        return total

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill_workers(self):
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                if member.ppid() != self.process.pid:
                    member.kill()


@contextmanager
def serving(store, *arguments, environment=None):
    command = [sys.executable, "-m", "poisson_fem", "serve", "--port", "0", "--store", store, *arguments]
    inherited = {name: value for name, value in os.environ.items() if name != "POISSON_FEM_TOKEN"}
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=inherited | (environment or {})
        )
        try:
            server = Server(process, store, Path(log.name))
            with server.client:
                yield server
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
