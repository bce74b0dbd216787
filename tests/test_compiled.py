"""Kept kernels, in a process that has not loaded Numba's compiler."""

import subprocess
import sys

KERNELS = """
import numpy as np
from poisson_fem.compiled import kernel

@kernel()
def filled(size, value):
    values = np.empty(size)
    for i in range(size):
        values[i] = value
    return values

@kernel()
def doubled(size, value):
    return filled(size, 2 * value)
"""
LATER = """
import sys, pytest
from kernels import doubled, filled
from poisson_fem.compiled import _IS_CHECKED
assert filled(2, 1.5).tolist() == [1.5, 1.5]
with pytest.raises(ValueError, match="negative dimensions"):
    filled(-1, 1.5)
assert not (_IS_CHECKED and "numba.np.arrayobj" in sys.modules)
assert doubled(2, 1.5).tolist() == [3, 3] and not filled.stats.cache_misses
"""


def test_a_kept_kernel_runs_raises_and_links_into_a_new_one(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    for script in "import kernels; kernels.filled(2, 1.5)", LATER:
        script = f"import sys; sys.path.append({str(tmp_path)!r})\n{script}"
        subprocess.run([sys.executable, "-c", script], check=True)
