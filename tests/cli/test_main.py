import io
import signal
import subprocess
import sys
from unittest.mock import Mock

import pytest

from poisson_fem import compiled, progress
from poisson_fem.cli import main
from poisson_fem.cli.progress import shown_progress
from poisson_fem.studies.registry import NAMES, all_tasks
from tests.cli.running import EXAMPLES, run

HEAVY = {"numpy", "scipy", "sympy", "numba", "skfem", "matplotlib", "pandas"}


def test_help_imports_no_numerics():
    script = (
        "import sys; from poisson_fem.cli.main import run\n"
        "assert run(['--help']) == run(['solve', '--help']) == 0\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "click" in done.stderr.split()
    assert not HEAVY & set(done.stderr.split())


# What a solve of a plain CSV file has no use for. Numba's are its compiler, which kept kernels do without.
UNNEEDED = {
    *(
        "formulaic",
        "jax",
        "jinja2",
        "matplotlib",
        "meshio",
        "mpmath",
        "openpyxl",
        "pandas",
        "psutil",
    ),
    *("pyarrow", "pydantic", "rich", "sympy", "unittest", "numpy.f2py.f2py2e"),
    *(
        f"scipy.{name}"
        for name in ("fft", "integrate", "interpolate", "optimize", "spatial", "special", "stats")
    ),
    *("numba.np.arrayobj", "numba.np.linalg") * compiled._IS_CHECKED,
}


def test_a_plain_solve_imports_nothing_heavy_that_it_does_not_need():
    script = (
        "import atexit, sys; from poisson_fem.cli.main import main\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    command = [sys.executable, "-c", script, "solve", EXAMPLES / "trial.toml", "--json"]
    for _ in range(2):
        words = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
        if "Compiling" not in words:
            break
    assert "skfem" in words and not UNNEEDED & set(words)


def test_what_the_command_puts_off_importing_still_works():
    script = (
        "from poisson_fem.cli.process import import_numpy; import_numpy()\n"
        "import numpy as np; from numpy.f2py import get_include; np.testing.assert_equal(1, 2)"
    )
    assert (
        "Items are not equal"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


def test_solving_and_sampling_import_no_sympy():
    script = (
        "import sys; import poisson_fem as pf; from poisson_fem.cli.main import run\n"
        "pf.solve, pf.sample, pf.advise, pf.debias, pf.exact_law\n"
        "assert run(['solve', sys.argv[1]]) == 0\n"
        "assert run(['sample', sys.argv[1], '--eta=0.05', '--chains=8', '--steps=5000']) == 0\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, str(EXAMPLES / "double_well.toml")]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "numba" in modules and "sympy" not in modules


@pytest.mark.parametrize("task", all_tasks(), ids=lambda task: task.name)
def test_every_option_is_a_flag(task):
    words = run(task.name, "--help").out.split()
    assert task.name in NAMES
    assert {f"--{name.replace('_', '-')}" for name in task.options} <= set(words)
    assert ("--scheduler" in words) == task.distributes


def test_version_and_a_missing_file():
    assert run("--version").out.startswith("poisson-fem 0.")
    ran = run("solve", "missing.toml")
    assert ran.code == 2 and "missing.toml" in ran.err


def test_ctrl_c_stops_a_long_run_without_a_traceback():
    command = ["sample", EXAMPLES / "double_well.toml", "--eta", "0.05", "--steps", "1e10"]
    listening = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(
        [
            sys.executable,
            "-c",
            f"{listening}; runpy.run_module('poisson_fem', run_name='__main__')",
            *command,
        ],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            process.stderr.readline()
            process.send_signal(signal.SIGINT)
            rest = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in rest


def test_ctrl_c_waits_for_the_compiler():
    from numba.core.compiler_lock import global_compiler_lock

    reached = []
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), shown_progress(), global_compiler_lock:
            signal.raise_signal(signal.SIGINT)
            reached.append(True)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert reached


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with shown_progress():
        progress.report("searching")
        progress.report("solving [/b]", 0.5)
    assert "Solving [/b]" in terminal.getvalue() and "50%" in terminal.getvalue()


def test_redirected_output_keeps_its_symbols_under_a_windows_code_page(monkeypatch):
    streams = {name: io.TextIOWrapper(io.BytesIO(), "cp1252") for name in ("stdout", "stderr")}
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    monkeypatch.setattr(main, "process", Mock(on_one_stack=lambda work: work()))
    for name, stream in streams.items():
        monkeypatch.setattr(sys, name, stream)
    for arguments, name in (["--help"], "stdout"), (["μ₁.toml"], "stderr"):
        monkeypatch.setattr(sys, "argv", ["poisson-fem", "solve", *arguments])
        with pytest.raises(SystemExit):
            main.main()
        streams[name].flush()
        assert "μ" in streams[name].buffer.getvalue().decode("utf-8")
