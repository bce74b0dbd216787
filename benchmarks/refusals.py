"""Whole processes that end in a refusal, against one that advises on the wells, in CPU time on one core.

Each must print the refusal that is expected of it.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inputs import COMMAND, finished, unit, written
from benchmarks.timing import pinned

Keys = dict[str, Any]


def _plain(parameters: Any, loss: str, beta: float = 1) -> Keys:
    return {"parameters": list(parameters), "loss": loss, "beta": beta}


def _regression(parameters: Any, likelihood: str, **columns: Any) -> Keys:
    prior = f"-({' + '.join(f'{name}**2' for name in parameters)})/2"
    return {"parameters": list(parameters), "log_likelihood": likelihood, "log_prior": prior, "data": columns}


def _funnel(d: int) -> Keys:
    names = [f"x{k}" for k in range(1, d)]
    squares = " + ".join(f"{name}**2" for name in names)
    return _plain(["v", *names], f"v**2/18 + {d - 1}*v/2 + exp(-v)*({squares})/2")


def _hinge(d: int, width: float) -> Keys:
    u, v, noise = np.random.default_rng(1).normal(size=(3, 1000))
    margin = " + ".join(["a", "b*u", "c*v"][:d])
    likelihood = f"-{width}*softplus((1 - y*({margin}))/{width})"
    return _regression("abc"[:d], likelihood, u=u, v=v, y=np.sign(u + v / 2 + noise))


def _network() -> Keys:
    u, noise = np.random.default_rng(0).normal(size=(2, 100))
    likelihood = "-(y - a*tanh(b*u + c) - d*tanh(f*u + g))**2/0.18"
    return _regression("abcdfg", likelihood, u=u, y=np.sin(2 * u) + 0.3 * noise) | {"batch_size": 10}


def _cases() -> list[tuple[str, Keys, str, str]]:
    """What is asked, its problem, its command, and words of its refusal."""
    wells = _plain("xy", "(x**2 - 1)**2/4 + (y - x/2)**2/2", 4)
    eight_wells = _plain("xyz", "(x**2 - 1)**2 + (y**2 - 1)**2 + (z**2 - 1)**2 + 0.3*x*y + 0.2*y*z", 3)
    return [
        ("funnel, 2-D", _funnel(2), "solve", "does not settle in the tails"),
        ("funnel, 2-D", _funnel(2), "advise", "is a funnel"),
        ("funnel, 2-D", _funnel(2), "compare", "is a funnel"),
        ("funnel, 3-D", _funnel(3), "solve", "too long and thin"),
        ("funnel, 3-D", _funnel(3), "advise", "is a funnel"),
        ("funnel, 3-D", _funnel(3), "study", "is a funnel"),
        ("funnel, 10-D", _funnel(10), "advise", "is a funnel"),
        ("two wells, 2-D", wells, "solve --tol 1e-15", "rounding errors"),
        ("two wells, 2-D", wells, "transient --start 0,0 --eta 5", "stability limit"),
        ("eight wells, 3-D", eight_wells, "solve --tol 1e-15", "rounding errors"),
        ("eight wells, 3-D", eight_wells, "solve --memory-limit 0.05", "memory limit"),
        ("1,000 hinges of width 1e-3, 2-D", _hinge(2, 1e-3), "solve", "sharp bends"),
        ("1,000 hinges of width 1e-5, 2-D", _hinge(2, 1e-5), "solve", "sharp bends"),
        ("1,000 hinges of width 1e-3, 3-D", _hinge(3, 1e-3), "solve", "sharp bends"),
        ("no variance, 2-D", _plain("xy", "1.6*log(1 + x**2 + y**2)"), "advise", "too fast in the tails"),
        ("heavy tails, 3-D", _plain("xyz", "2.1*log(1 + x**2 + y**2 + z**2)"), "solve", "does not settle"),
        ("improper, 3-D", _plain("xyz", "(x - y)**2 + z**2"), "advise", "does not confine"),
        ("tanh network, 6 parameters", _network(), "advise", "do not cross"),
    ]


def run() -> list[dict]:
    rows, one = [], unit()
    with tempfile.TemporaryDirectory() as folder, pinned(1):
        for work, keys, command, words in _cases():
            task, *flags = command.split()
            done = finished(
                *COMMAND, task, written(keys, Path(folder, "refused.toml")), *flags, may_fail=True
            )
            if words not in re.sub(r"\s+", " ", done.errors):
                raise RuntimeError(f"{command} on {work} should say {words!r}:\n{done.errors}")
            row = {"work": work, "command": f"`{command}`", "seconds": done.seconds}
            rows.append(row | {"units": done.seconds / one, "at_most": 3})
    return rows
