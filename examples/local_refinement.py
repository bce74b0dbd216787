"""Error against unknowns, for local beside uniform refinement, on narrow features in a wide domain.

The degree is held low, so that there are several rounds to see. The default degree needs few or none.
"""

import matplotlib.pyplot as plt
import numpy as np

import poisson_fem as pf

PRINZ = "4*(x**8 + 0.8*exp(-80*x**2) + 0.2*exp(-80*(x - 0.5)**2) + 0.5*exp(-40*(x + 0.5)**2))"
VALLEY = "x**2/2 + 5*(y - x**2)**2"
MULLER_BROWN = (
    "-200*exp(-(x - 1)**2 - 10*y**2) - 100*exp(-x**2 - 10*(y - 0.5)**2)"
    " - 170*exp(-6.5*(x + 0.5)**2 + 11*(x + 0.5)*(y - 1.5) - 6.5*(y - 1.5)**2)"
    " + 15*exp(0.7*(x + 1)**2 + 0.6*(x + 1)*(y - 1) + 0.7*(y - 1)**2)"
)
cases = {
    "Prinz potential": (pf.Problem(parameters=["x"], loss=PRINZ, beta=1), 1e-6),
    "Curved valley": (pf.Problem(parameters=["x", "y"], loss=VALLEY, beta=1), 1e-4),
    "Müller–Brown": (pf.Problem(parameters=["x", "y"], loss=MULLER_BROWN, beta=0.1), 1e-5),
}

figure, panels = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
solutions, needed = {}, {}
for axes, (name, (problem, tol)) in zip(panels, cases.items(), strict=True):
    for refinement in ("local", "uniform"):
        solution = pf.solve(problem, order=1, tol=tol, degree=4, refinement=refinement)
        unknowns, errors = np.transpose(solution.history)
        # The last round overshoots tol, so compare the two where their curves cross it.
        needed[name, refinement] = np.exp(np.interp(-np.log(tol), -np.log(errors), np.log(unknowns)))
        solutions[name, refinement] = solution
        axes.loglog(unknowns, errors, "o-", label=refinement)
        print(f"{name}, {refinement}: {needed[name, refinement]:,.0f} unknowns for an error of {tol:g}")
    axes.axhline(tol, color="0.6", linestyle=":", label="tol")
    axes.set(title=name, xlabel="unknowns")
    axes.tick_params(axis="x", which="minor", labelbottom=False)
panels[0].set(ylabel="estimated relative error of μ₁ in L¹(ρ)")
panels[0].legend()
figure.savefig("local_refinement.png", dpi=150)
