"""Jobs that worker processes can import. They leave a trace of each run in a folder."""

import os
import time
import uuid
from pathlib import Path

import numpy as np

from poisson_fem.errors import AccuracyError


def runs(folder):
    return sorted(int(path.name.split("-")[0]) for path in Path(folder).glob("*-*"))


def square(folder, number):
    """Does what a file named stop`number` in the folder says, if there is one."""
    Path(folder, f"{number}-{uuid.uuid4().hex}").touch()
    stop = Path(folder, f"stop{number}")
    order = stop.read_text() if stop.exists() else ""
    if order == "interrupt":
        raise KeyboardInterrupt
    if order.startswith("refuse"):
        time.sleep(0.3 * order.endswith("slowly"))
        raise AccuracyError(f"Job {number} is refused.", "tol")
    if order.startswith("die"):
        if order == "die once":
            stop.unlink()
        os.kill(os.getpid(), 9)
    return {"square": number**2, "draws": np.random.default_rng(number).normal(size=3)}
