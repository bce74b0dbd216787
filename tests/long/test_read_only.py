"""An install in which nothing can be written, with no home and no temporary folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import importlib, pathlib, tempfile
tempfile._candidate_tempdir_list = list
for path in pathlib.Path().glob("*/**/*.py"):
    if "numba" in (text := path.read_text(encoding="utf-8")) or "@kernel" in text:
        importlib.import_module(".".join(path.with_suffix("").parts))
from poisson_fem.cli.main import main
main()
"""


def test_a_solve_and_its_report(tmp_path):
    """A file in each folder's place stops root too. The mean of x² is 1/β."""
    install, blocked = tmp_path / "install", tmp_path / "blocked"
    for name in "poisson_fem", "sgld_kernels":
        shutil.copytree(Path(__file__).parents[2] / name, install / name, ignore=lambda *_: ["__pycache__"])
    for place in [blocked, *(folder / "__pycache__" for folder in install.glob("**/"))]:
        place.touch()
    (problem := tmp_path / "problem.toml").write_text('parameters = ["x"]\nloss = "x**2/2"\nbeta = 2\n')
    command = [sys.executable, "-c", SCRIPT, "solve", problem, "--order=0", "--json", "--report=../page.html"]
    environment = {"HOME": blocked, "PATH": os.defpath, "OPENBLAS_NUM_THREADS": "1"}
    ran = subprocess.run(command, cwd=install, env=environment, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["coefficients"]["x**2"] == pytest.approx([0.5])
    assert "NUMBA_CACHE_DIR" in ran.stderr and "data:image" in (tmp_path / "page.html").read_text("utf-8")
